"""`scontrol show topology`, `scontrol show nodes`, topology.conf and slurm.conf, in any mix."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackwatch.cli.topology.found import Node, Warn, by_host_name
from rackwatch.core import hostlist
from rackwatch.core.errors import InputError

COMMANDS = (("scontrol", "show", "topology"), ("scontrol", "--oneliner", "show", "nodes"))

_START = re.compile(r"^[ \t]*(?:switchname|blockname|aggregatedblock|nodename)[ \t]*=", re.I | re.M)
_PAIR = re.compile(r'(\w+)[ \t]*=(?:[ \t]+(?!\w+=))?(?:"([^"]*)"|(\S*))')
_GPU_GRES = re.compile(r"\b[gn]pu(?::([^:,(]*[^0-9:,(][^:,(]*))?(?::([0-9]{1,9}))?\b")
_INCLUDE = re.compile(r"^[ \t]*include[ \t]+(\S+)", re.I | re.M)


def recognises(text: str) -> bool:
    return bool(_START.search(text))


def _records(name: str, text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each one's place and its values. A record runs on until another starts."""
    text = re.sub(r"#.*", "", text)
    starts = [match.start() for match in _START.finditer(text)]
    line = 1
    for before, start, end in zip([0, *starts], starts, [*starts[1:], len(text)], strict=False):
        line += text.count("\n", before, start)
        record: dict[str, str] = {}
        for key, quoted, bare in _PAIR.findall(re.sub(r"\\[ \t]*\r?\n", "", text[start:end])):
            record.setdefault(key.lower(), "" if bare == "(null)" else quoted or bare)
        yield f"{name}: line {line}", record


class _Cluster:
    def __init__(self) -> None:
        self.switches: dict[str, list[str]] = defaultdict(list)
        self.blocks: dict[str, str] = {}
        self.hosts: dict[str, str] = {}
        self.addresses: dict[str, str] = {}
        self.gpus: dict[str, list[tuple[str, str]]] = {}  # Each type, and its count if it has one.
        self._default_gres = ""

    def add(self, record: dict[str, str]) -> None:
        kind, name = next(iter(record.items()))
        if kind == "nodename":
            self._add_nodes(name, record)
        elif kind == "blockname" and "," not in name:
            self.blocks |= dict.fromkeys(hostlist.expand(record.get("nodes", "")), name)
        # scontrol also lists, under a spine, all the nodes below it.
        elif (
            kind == "switchname" and record.get("level", "0") == "0" and not record.get("switches")
        ):
            for node in hostlist.expand(record.get("nodes", "")):
                if name not in self.switches[node]:
                    self.switches[node].append(name)

    def _add_nodes(self, name: str, record: dict[str, str]) -> None:
        gres = record.get("gres", self._default_gres)
        if name.upper() == "DEFAULT":
            self._default_gres = gres
            return
        names = hostlist.expand(name)
        hosts = hostlist.expand(record.get("nodehostname", "")) or names
        hosts = hosts * len(names) if len(hosts) == 1 else hosts
        if len(hosts) != len(names):
            raise InputError(f"NodeName has {len(names)} names and NodeHostname {len(hosts)}")
        self.hosts |= zip(names, hosts, strict=True)
        self.gpus |= dict.fromkeys(names, _GPU_GRES.findall(gres))
        if len(addresses := hostlist.expand(record.get("nodeaddr", ""))) == len(names):
            self.addresses |= zip(names, addresses, strict=True)


def read(files: Sequence[tuple[str, str]], short: bool, warn: Warn) -> list[Node]:
    """`files` are names and texts."""
    cluster = _Cluster()
    for name, text in files:
        for included in _INCLUDE.findall(text):
            warn(f"{name} includes {included}, which is read only if you name it too")
        for place, record in _records(name, text):
            try:
                cluster.add(record)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
    names = list({**cluster.switches, **cluster.blocks, **cluster.hosts})
    if any(cluster.gpus.values()):
        names = [name for name in names if cluster.gpus.get(name, True)]
    pairs = []
    for name in names:
        leaves, block = cluster.switches.get(name, []), cluster.blocks.get(name, "")
        node = Node(name, domain=block, likely_rack=block or (leaves[0] if leaves else ""))
        # Slurm does not say which adapter goes to which of a node's several leaves.
        node.switch = leaves[0] if len(leaves) == 1 else ""
        node.addresses = {cluster.addresses.get(name, name)}
        node.gpus = sum(int(count or 1) for _, count in cluster.gpus.get(name, ()))
        node.model = " and ".join(model for model, _ in cluster.gpus.get(name, ()) if model)
        pairs.append((node, cluster.hosts.get(name, name)))
    return by_host_name(pairs, short, warn)
