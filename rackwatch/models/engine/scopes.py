"""Where each device is, and so whose settings apply. Like settings share a numbered scope."""

from functools import partial

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Place
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import OWNERS, RACKS
from rackwatch.models.registry import resolve
from rackwatch.models.rule import RuleSettings


class Scopes:
    """The rule settings for each place in a site, numbered so that like settings share a scope."""

    def __init__(self, site: Site) -> None:
        self.topology = Topology(site)
        self.settings: list[dict[str, RuleSettings]] = []
        self._by_place: dict[Place, int] = {}
        self._by_layers: dict[str, int] = {}
        self._numbers: dict[tuple[str, str], Floats] = {}

    def place(self, device: str, kind: str, identities: Identities) -> Place:
        return self.topology.place(device, kind, identities.racks.get(owner_of(device), ""))

    def locate(self, state: State) -> None:
        """Places the devices that are new. Owners and racks take their names from them."""
        owners, groups = state.table(OWNERS), state.table(RACKS)
        nodes: set[str] = set()

        def of_device(kind: str, device: str) -> tuple[Place, int, int, int, int]:
            owner, place = owner_of(device), self.place(device, kind, state.identities)
            nodes.add(place.node)
            cooled = self.topology.racks_of_cdu.get(device, ())
            racks = 0 if place.node or device != owner else max(1, len(cooled))
            group = groups.slot(place.rack or place.cdu or owner)
            return place, owners.slot(owner), group, self.of(place), racks

        def of_owner(name: str) -> tuple[Place, int, int, int, int]:
            place = self.place(name, "host" if name in nodes else "loop", state.identities)
            return place, 0, 0, self.of(place), 0

        for table in state.tables.values():
            if table not in (owners, groups):
                table.locate(partial(of_device, table.kind))
        owners.locate(of_owner)
        groups.locate(of_owner)

    def of(self, place: Place) -> int:
        if place not in self._by_place:
            layers = [layer for layer in self.topology.rule_layers(place) if layer]
            scope = self._by_layers.setdefault(repr(layers), len(self.settings))
            if scope == len(self.settings):
                self.settings.append(resolve(layers, self.topology.site.site_rules))
                self._numbers.clear()
            self._by_place[place] = scope
        return self._by_place[place]

    def is_on(self, rule: str) -> Bools:
        """Whether a rule runs, in every scope."""
        return np.array([settings[rule].mode != "off" for settings in self.settings])

    def numbers(self, rule: str, name: str) -> Floats:
        """One setting in every scope. Where it is unset it is NaN, which no comparison passes."""
        if (rule, name) not in self._numbers:
            values = [getattr(settings[rule], name) for settings in self.settings]
            self._numbers[rule, name] = numbers = np.array(values, float)
            numbers.flags.writeable = False
        return self._numbers[rule, name]
