"""Finds a node, a rack or a CDU by any spelling, and knows where it is."""

import difflib
from collections.abc import Iterable
from functools import cached_property

from fastapi import HTTPException

from rackwatch.api.places.readings import Reader
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Place
from rackwatch.core.hostlist import natural_order
from rackwatch.core.names import host_of
from rackwatch.core.records import MAX_NAME_LENGTH
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import nodes, place_history, spellings


class Directory:
    """The site file's places, and those that only telemetry names. It serves one request."""

    def __init__(self, service: Service) -> None:
        self.service, self.topology = service, service.topology
        self.database = service.store.database
        self._spellings: dict[str, list[str]] = {}  # By name, for those that were asked about.

    @cached_property
    def _said_racks(self) -> dict[str, str]:
        return nodes.racks_named_by(self.database)

    def name_of(self, spelling: str) -> str | None:
        """None if neither the site file nor the store has met it."""
        if not spelling.strip() or len(spelling) > MAX_NAME_LENGTH:
            return None
        owner, listing = owner_of(spelling), self.topology.listing
        names = spellings.known(self.database, listing, [owner])
        name = names.of(owner)
        if host_of(name) == host_of(owner):  # Then the store was asked about all its spellings.
            settled = names.settled.items()
            self._spellings[name] = [name, *(each for each, own in settled if own == name)]
        return name if name in listing.names or name in names.settled.values() else None

    def is_plant(self, name: str) -> bool:
        """Whether it is known to be a rack or a CDU."""
        if name in self.topology.rack_of_node:
            return False
        listed = name in self.topology.racks or name in self.topology.racks_of_cdu
        if listed or name in self._said_racks.values():
            return True
        return name not in self._said_racks and place_history.is_plant_alone(self.database, name)

    def place_of(self, node: str) -> Place:
        said = "" if node in self.topology.rack_of_node else self._said_racks.get(node, "")
        return self.topology.place(node, "gpu", said)

    def nodes_of(self, rack: str) -> list[str]:
        if (listed := self.topology.racks.get(rack)) and listed.nodes:
            return list(listed.nodes)
        told = {node for node, said in self._said_racks.items() if said == rack}
        return sorted(told - self.topology.rack_of_node.keys(), key=natural_order)

    def spellings_of(self, names: Iterable[str]) -> dict[str, str]:
        """Each spelling under which their history may be stored, with its name."""
        wanted = set(names)
        if new := {name: [name] for name in wanted - self._spellings.keys()}:
            settled = spellings.known(self.database, self.topology.listing, new).settled
            for spelling, name in settled.items():
                new.get(name, []).append(spelling)
            self._spellings |= new
        return {spelling: name for name in wanted for spelling in self._spellings[name]}

    def reader(self, names: Iterable[str]) -> Reader:
        return Reader(self.service, self.spellings_of(names))

    def refusal(self, noun: str, spelling: str) -> HTTPException:
        """For a "node" or a "rack" that there is not."""
        spelling, topology = spelling[:MAX_NAME_LENGTH], self.topology
        plant = {*topology.racks, *topology.racks_of_cdu, *self._said_racks.values()}
        cause = f"there is no {noun} {spelling!r}"
        if name := self.name_of(spelling):
            other = "a node" if noun == "rack" else "a rack or a CDU"
            return HTTPException(404, f"{cause}; {name!r} is {other}")
        known = plant
        if noun == "node":
            stored = self.service.store.names(topology.listing).values()
            known = {*topology.rack_of_node, *stored} - plant
        by_host = {host_of(name): name for name in sorted(known, reverse=True)}
        close = difflib.get_close_matches(host_of(spelling), by_host, 1)
        return HTTPException(
            404, f"{cause}; did you mean {by_host[close[0]]!r}?" if close else cause
        )
