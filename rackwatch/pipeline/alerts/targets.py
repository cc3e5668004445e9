"""What an alert is about, by the names that the rest of Rackwatch uses."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from rackwatch.collectors.formats.series import Identity, identify, owner_name
from rackwatch.core.devices import gpu_name
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Place
from rackwatch.core.names import Names
from rackwatch.core.topology import Topology
from rackwatch.pipeline.alerts.notifications import SiteAlert
from rackwatch.pipeline.store import spellings
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.nodes import racks_named_by

logger = logging.getLogger(__name__)


class Target(NamedTuple):
    """A GPU, a node, a rack, a CDU or the whole site."""

    name: str
    place: Place
    has_namesake: bool = False
    is_certain: bool = True  # False if it is too much of a guess to drain on.


SITE = Target("site", Place())


def identity_of(alert: SiteAlert) -> Identity:
    """As for a series, except that `node` comes first: a rule sets that label on purpose."""
    labels, node = dict(alert.labels), alert.labels.get("node", "")
    if node.isdecimal() and len(node) < 3 and "instance" in labels:
        del labels["node"]  # node_exporter's number for a NUMA node.
    identity = identify(alert.name, labels)
    return replace(identity, node=owner_name(node)) if labels.get("node") else identity


class Targets:
    """The namer of one notification's targets.

    It asks the store only about names that the site file lacks, and does without if that is down.
    """

    def __init__(
        self, topology: Topology, database: Callable[[], Database], identities: Iterable[Identity]
    ) -> None:
        self._topology, listing = topology, topology.listing
        self._names = Names(listing)
        self._racks: dict[str, str] = {}
        said = {name for each in identities for name in (_host(each), each.rack, each.cdu)}
        if unlisted := said - listing.names - {""}:
            try:
                self._names = spellings.known(database(), listing, unlisted)
                self._racks = racks_named_by(database())
            except UnavailableError as error:
                logger.warning("naming alerts' targets by the site file alone: %s", error)

    def of(self, identity: Identity) -> Target:
        plant, host = self._plant(identity), _host(identity)
        if not host:
            return plant or SITE
        # An unknown `instance` is likely the plant's exporter, but may be a node's address.
        listed = self._topology.listing.names
        if plant and plant.name in listed and not identity.node and not self._is_known(host):
            return plant._replace(is_certain=False)
        in_its_cluster = f"{host}.{identity.cluster.casefold()}"
        is_shared = in_its_cluster in listed or in_its_cluster in self._names.settled
        return self._on(self._names.of(in_its_cluster if is_shared else host), identity)

    def ever_of(self, identity: Identity) -> list[Target]:
        """Also those that it may have had when it fired, when less was known."""
        host = _host(identity)
        found = [self.of(identity), self._plant(identity), host and self._on(host, identity)]
        return list({each.name: each for each in found if each}.values())

    def _is_known(self, host: str) -> bool:
        name = self._names.of(host)
        return name in self._topology.listing.names or name in self._names.settled

    def _plant(self, identity: Identity) -> Target | None:
        if not (spelling := identity.rack or identity.cdu):
            return None
        name = self._names.of(spelling)
        return Target(
            name, self._topology.place(name, "loop") if identity.rack else Place(cdu=name)
        )

    def _on(self, node: str, identity: Identity) -> Target:
        rack = self._racks.get(node) or (identity.rack and self._names.of(identity.rack))
        place = self._topology.place(node, "host", rack)
        index = identity.gpu.index if identity.gpu and place.node else None
        return Target(
            node if index is None else gpu_name(node, index),
            place,
            has_namesake=bool(self._names.namesakes(node)),
            is_certain=bool(identity.node) or not identity.address_passes or self._is_known(node),
        )


def _host(identity: Identity) -> str:
    return identity.node or identity.address
