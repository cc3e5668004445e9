"""Decides which node each labelled series is from."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rackwatch.collectors.formats.series import Identity


def _folded(cluster: str) -> str:
    return unicodedata.normalize("NFKC", cluster).casefold()


class Clusters:
    """The host names that several clusters use, each for a machine of its own."""

    def __init__(self) -> None:
        self._uuids: dict[str, dict[str, set[str]]] = defaultdict(dict)  # By host and cluster.
        self._shared: set[str] = set()

    def meet(self, seen: Iterable[tuple[str, str, str]]) -> None:
        """Takes host names, each with its cluster and a GPU's UUID, where those are known."""
        hosts = set()
        for host, cluster, uuid in seen:
            if cluster:
                known = self._uuids[host].setdefault(_folded(cluster), set())
                known.update(filter(None, [uuid]))
                hosts.add(host)
        for host in hosts:
            uuids = list(self._uuids[host].values())
            # The same GPUs under two labels are one machine, whose cluster was renamed.
            with_gpus = [each for each in uuids if each]
            is_renamed = len(with_gpus) > 1 and set.intersection(*with_gpus)
            if len(uuids) > 1 and not is_renamed:
                self._shared.add(host)

    @property
    def shared(self) -> int:
        return len(self._shared)

    def name(self, host: str, cluster: str) -> str:
        return f"{host}.{_folded(cluster)[:40]}" if cluster and host in self._shared else host


class HostNames:
    """The namer of the nodes of one stream of series.

    `default` is for series that name none; with `overrides`, also for the only host that they name.
    With no default, the series are of many machines, and one that names none is left so.
    """

    def __init__(self, default: str, overrides: bool) -> None:
        self._default, self._overrides = default, overrides
        self._clusters = Clusters()
        self._host_of: dict[str, str] = {}  # By a GPU's UUID.
        self._at_address: dict[tuple[str, str], str] = {}  # By a cluster and a lasting address.

    @property
    def namesakes(self) -> int:
        return self._clusters.shared

    def nodes(self, identities: Sequence[Identity]) -> list[str]:
        """Series are named together, because one's labels can fill the gaps in another's."""
        hosts = self._hosts(identities)
        pairs = list(zip(hosts, identities, strict=True))
        self._clusters.meet({(host, each.cluster, each.uuid) for host, each in pairs if host})
        nodes = [self._clusters.name(host, each.cluster) for host, each in pairs]
        named = set(nodes) - {""}
        if len(named) == 1 and self._default:
            return [self._default if self._overrides else named.pop()] * len(nodes)
        return [node or self._default for node in nodes]

    def _hosts(self, identities: Sequence[Identity]) -> list[str]:
        told = [each for each in identities if each.address and each.node]
        self._at_address |= {(i.cluster, i.address): i.node for i in told if not i.address_passes}
        at_address = self._at_address | {(i.cluster, i.address): i.node for i in told}
        passing: dict[tuple[str, str], set[str]] = defaultdict(set)
        for each in identities:
            place = each.cluster, each.address
            if not each.uuid:
                continue
            if each.address_passes and not (each.node or place in at_address):
                passing[place].add(each.uuid)
            elif host := each.node or at_address.get(place, each.address):
                self._host_of[each.uuid] = host
        # A pod is on the host that has most of its GPUs. One card alone may have been moved.
        for place, uuids in passing.items():
            votes = Counter(self._host_of[uuid] for uuid in uuids if uuid in self._host_of)
            agreed = (host for host, count in votes.items() if 2 * count > len(uuids))
            host = at_address[place] = next(agreed, place[1])
            self._host_of.update(dict.fromkeys(uuids, host))
        return [i.node or at_address.get((i.cluster, i.address), i.address) for i in identities]
