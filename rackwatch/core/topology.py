"""Which node is in which rack, which CDU cools it, and whose settings apply."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

from rackwatch.core.devices import PLANT_KINDS, owner_of
from rackwatch.core.findings import Place
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.names import Listing, host_of
from rackwatch.core.settings.site import Nodes, Rack, RuleOverrides, Site, built_in_profiles


class Topology:
    """An index of the site file: each node's rack, each rack's CDU, and whose settings apply."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.racks = {rack.name: rack for rack in site.racks}
        self.rack_of_node = {node: rack for rack in site.racks for node in rack.nodes}
        self.racks_of_cdu: dict[str, list[Rack]] = {name: [] for name in sorted(site.cdu_names)}
        for rack in site.racks:
            if rack.cdu:
                self.racks_of_cdu[rack.cdu].append(rack)
        self._node_sections: dict[str, list[Nodes]] = defaultdict(list)
        racked = Listing(self.rack_of_node, site.dns_domains)
        for section in site.nodes:
            for node in section.name:
                self._node_sections[racked.name_of(node)].append(section)
        owners = (*self.racks, *self.rack_of_node, *self.racks_of_cdu, *self._node_sections)
        self.listing = Listing((*owners, *site.scheduler_names), site.dns_domains)
        self.log_key = lru_cache(maxsize=2**16)(self._log_key)  # The door asks for each frame.

    def _log_key(self, owner: str) -> str:
        """Telemetry with one key stays in order and meets one detector, however it is spelt."""
        name = self.listing.name_of(owner)
        if rack := self.rack_of_node.get(name):
            return rack.name
        return name if name in self.racks or name in self.racks_of_cdu else host_of(name)

    def state_of(self, node: str) -> str:
        states = [each.state for each in self._node_sections.get(node, []) if each.state]
        return states[-1] if states else "active"

    def is_active(self, node: str) -> bool:
        return self.state_of(node) == "active"

    def scheduler_of(self, name: str) -> str:
        """The name of a node's or a rack's scheduler, however the node is spelt."""
        if not self.site.schedulers:
            return DEFAULT_SCHEDULER
        name = self.listing.name_of(name)
        rack = self.rack_of_node.get(name) or self.racks.get(name)
        return (rack and rack.scheduler) or DEFAULT_SCHEDULER

    def schedulers_changed(self, before: "Topology") -> set[str]:
        """Those that have gained or lost a node."""
        nodes = self.rack_of_node.keys() | before.rack_of_node.keys()
        moves = {(before.scheduler_of(node), self.scheduler_of(node)) for node in nodes}
        return {name for old, new in moves if old != new for name in (old, new)}

    def names(self) -> set[str]:
        """Every node, rack, CDU, domain and switch that the site file names."""
        shared = [name for rack in self.site.racks for name in (rack.domain, rack.switch)]
        shared += [name for each in self.site.nodes for name in (each.switch, *each.rails.values())]
        return {*self.listing.names, *filter(None, shared)}

    def domain(self, rack: str) -> str:
        """The NVLink domain of a rack, which is the rack itself unless the site says otherwise."""
        return (rack in self.racks and self.racks[rack].domain) or rack

    def place(self, device: str, kind: str, rack_hint: str = "") -> Place:
        place = self._place_of_owner(owner_of(device), kind, rack_hint)
        return replace(place, switch=self._switch(device, place)) if kind == "link" else place

    def _switch(self, port: str, place: Place) -> str:
        """A port is named `NODE/ADAPTER` or `NODE/ADAPTER:NUMBER`."""
        adapter = port.partition("/")[2].partition(":")[0]
        for section in reversed(self._node_sections.get(place.node, [])):
            if switch := section.rails.get(adapter) or section.switch:
                return switch
        return (place.rack in self.racks and self.racks[place.rack].switch) or ""

    def _place_of_owner(self, owner: str, kind: str, rack_hint: str) -> Place:
        if rack := self.rack_of_node.get(owner):
            return Place(owner, rack.name, rack.cdu or "")
        if owner in self.racks_of_cdu:
            return Place(cdu=owner)
        if owner in self.racks or kind in PLANT_KINDS:
            node, rack_name = "", owner
        else:
            node, rack_name = owner, rack_hint
        rack = self.racks.get(rack_name)
        return Place(node, rack_name, (rack and rack.cdu) or "")

    def rule_layers(self, place: Place) -> list[RuleOverrides]:
        """The rule settings that apply at a place, from the widest to the narrowest."""
        site = self.site
        rack = self.racks.get(place.rack)
        sections = self._node_sections.get(place.node, [])
        if place.rack or not place.cdu:
            profiles = [rack.profile if rack else None, *(section.profile for section in sections)]
            own = [*([rack.rules] if rack else []), *(section.rules for section in sections)]
        else:
            profiles = [cooled.profile for cooled in self.racks_of_cdu[place.cdu][:1]]
            own = [cdu.rules for cdu in site.cdus if cdu.name == place.cdu]
        lineage = site.lineage(next((name for name in reversed(profiles) if name), site.profile))
        shipped = built_in_profiles()
        return [
            *(shipped[name].rules for name in lineage if name in shipped),
            site.rules,
            *(site.profiles[name].rules for name in lineage if name in site.profiles),
            *own,
        ]
