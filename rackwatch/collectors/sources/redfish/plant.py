"""Everything but leaks: finds the equipment now and then, and polls only what it found."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial

from rackwatch.collectors.formats.series import owner_name
from rackwatch.collectors.setup import PartialError
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.readings import Reading, as_blocks
from rackwatch.collectors.sources.redfish import probes
from rackwatch.collectors.sources.redfish.discovery import RETRY_S, Discovery, Equipment, chassis_of
from rackwatch.collectors.sources.redfish.documents import id_of, titled
from rackwatch.core.connections.redfish import Client
from rackwatch.core.connections.redfish_documents import (
    Get,
    link,
    members,
    resources,
    section,
    text,
)
from rackwatch.core.devices import DeviceKind
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import RedfishSettings

# A device's kind and name, and how to read it.
Probe = tuple[DeviceKind, str, Callable[[Get], probes.Values]]

_SAME_INSTANT_S = 2


def _cooling_unit(discovery: Discovery, unit: Equipment) -> Iterator[Probe]:
    path, _, owner = unit
    secondary = discovery.parts(unit, "SecondaryCoolantConnectors")
    # The detectors hold the loop that bears the unit's name to its racks' limits.
    yield "loop", owner, partial(probes.unit, path=path, connectors=secondary)
    for each in secondary if len(secondary) > 1 else ():
        name = titled("secondary", id_of(each))
        yield "loop", f"{owner}/{name}", partial(probes.loop, paths=[each])
    if primary := discovery.parts(unit, "PrimaryCoolantConnectors"):
        yield "loop", f"{owner}/primary", partial(probes.loop, paths=primary)
    for each in discovery.parts(unit, "Pumps"):
        yield "pump", f"{owner}/{titled('pump', id_of(each))}", partial(probes.pump, path=each)
    for each in discovery.parts(unit, "Reservoirs"):
        name = titled("reservoir", id_of(each))
        yield "loop", f"{owner}/{name}", partial(probes.reservoir, path=each)


def _shelf(discovery: Discovery, shelf: Equipment, part: str) -> Probe:
    supplies = discovery.members(shelf.document, "PowerSupplies")
    for path, chassis in resources(discovery.get, [] if supplies else chassis_of(shelf.document)):
        listed = link(discovery.get(link(chassis, "PowerSubsystem")), "PowerSupplies")
        # The standard fixes the path, which helps where a link is wrong.
        supplies += members(discovery.get, listed or f"{path}/PowerSubsystem/PowerSupplies")
    placement = section(section(shelf.document, "Location"), "Placement")
    rack = discovery.owner or owner_name(text(placement, "Rack"))[:100] or shelf.owner
    metrics = link(shelf.document, "Metrics")
    device = f"{rack}/{part or titled('shelf', id_of(shelf.path))}"
    return "power", device, partial(probes.shelf, metrics_path=metrics, supply_paths=supplies)


def _switch_ports(discovery: Discovery) -> Iterator[Probe]:
    fabrics = resources(discovery.get, discovery.members(discovery.root, "Fabrics"))
    paths = [path for _, fabric in fabrics for path in discovery.members(fabric, "Switches")]
    for switch in discovery.named(paths, "switch"):
        for path, port in resources(discovery.get, discovery.members(switch.document, "Ports")):
            read = partial(probes.port, path=path, metrics_path=link(port, "Metrics"))
            yield "link", f"{switch.owner}/{id_of(path)}", read


def _chassis(discovery: Discovery, chassis: Equipment) -> Iterator[Probe]:
    """A tray's connectors; or, where it has none, those of its sensors that measure coolant."""
    thermal = discovery.get(link(chassis.document, "ThermalSubsystem"))
    device = f"{chassis.owner}/{id_of(chassis.path)}"
    for each in discovery.members(thermal, "Pumps"):
        yield "pump", f"{device}-{titled('pump', id_of(each))}", partial(probes.pump, path=each)
    if connectors := discovery.members(thermal, "CoolantConnectors"):
        yield "loop", device, partial(probes.loop, paths=connectors)
        return
    paths: dict[str, str] = {}
    for path, sensor in resources(discovery.get, discovery.members(chassis.document, "Sensors")):
        if metric := probes.coolant_metric(sensor):
            paths[f"{metric}_{id_of(path)}" if metric in paths else metric] = path
    if paths:
        yield "loop", device, partial(probes.coolant_sensors, paths=paths)


def _find(discovery: Discovery, wanted: str | None) -> Iterator[Probe]:
    units = discovery.cooling_units()
    for unit in units:
        yield from _cooling_unit(discovery, unit)
    power = discovery.get(link(discovery.root, "PowerEquipment"))
    shelves = discovery.named(discovery.members(power, "PowerShelves"), "shelf")
    for shelf in shelves:
        yield _shelf(discovery, shelf, discovery.part if len(shelves) == 1 else "")
    yield from _switch_ports(discovery)
    piped = [unit for unit in units if discovery.parts(unit, "SecondaryCoolantConnectors")]
    covered = {path for each in (*piped, *shelves) for path in chassis_of(each.document)}
    for chassis in discovery.chassis(units):
        if chassis.path not in covered:
            yield from _chassis(discovery, chassis)
        listed = discovery.members(chassis.document, "Sensors") if wanted else []
        if paths := {id_of(each): each for each in listed if re.search(wanted or "", id_of(each))}:
            device = f"{chassis.owner}/{id_of(chassis.path)}-sensors"
            yield "host", device, partial(probes.other_sensors, paths=paths)


class Plant:
    """The source for all of a Redfish service's equipment but its leak detectors.

    It searches for equipment now and then, and polls only what it found.
    """

    def __init__(self, client: Client, settings: RedfishSettings) -> None:
        self._client, self._settings = client, settings
        self._probes: dict[str, Probe] = {}
        self._search_due_s = 0.0

    def read(self, now_ms: int) -> list[Item]:
        started_s = time.monotonic()
        troubles = self._search() if started_s >= self._search_due_s else []
        discovery = Discovery(self._client, self._settings.name)
        # A pass over a slow BMC takes minutes, so each stretch of it keeps its own time.
        stretches: dict[int, list[Reading]] = {}
        try:
            for kind, device, probe in self._probes.values():
                reading = Reading(kind, device, probe(discovery.get))
                late_s = int(time.monotonic() - started_s) // _SAME_INSTANT_S * _SAME_INSTANT_S
                stretches.setdefault(now_ms + 1000 * late_s, []).append(reading)
        except UnavailableError as error:
            troubles.append(str(error))
        items = [item for each in stretches.items() for item in as_blocks("redfish", *each)]
        if troubles := troubles + discovery.failures:
            raise PartialError(troubles[0], items)
        if not self._probes:
            raise AbsentError(f"{self._client.url} has no cooling unit, power shelf or switch")
        if not items:
            self._search_due_s = min(self._search_due_s, started_s + RETRY_S)
            raise UnavailableError(f"none of the equipment of {self._client.url} gives a reading")
        return items

    def _search(self) -> list[str]:
        """Its errors. A search that met any replaces nothing, as it may have missed a connector."""
        discovery = Discovery(self._client, self._settings.name)
        found: dict[str, Probe] = {}
        try:
            for probe in _find(discovery, self._settings.sensors):
                found[probe[1]] = probe
        except UnavailableError as error:
            discovery.failures.insert(0, str(error))
        if discovery.failures:
            self._probes = found | self._probes
            pause_s = RETRY_S if self._probes else 0.0
        else:
            self._probes, pause_s = found, self._settings.discover_s
        self._search_due_s = time.monotonic() + pause_s
        return discovery.failures

    def close(self) -> None:
        self._client.close()
