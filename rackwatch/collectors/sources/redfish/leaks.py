"""Leak detectors, polled apart from everything else so that nothing slow stands before them."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from rackwatch.collectors.setup import PartialError
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.readings import Reading, as_blocks
from rackwatch.collectors.sources.redfish.client import Client
from rackwatch.collectors.sources.redfish.discovery import RETRY_S, Discovery, Equipment
from rackwatch.collectors.sources.redfish.documents import (
    Document,
    entries,
    health,
    id_of,
    link,
    members,
    state,
    text,
)
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import RedfishSettings

_STATES = {"OK": 0.0, "Warning": 1.0, "Critical": 1.0}
_REQUESTS_AT_ONCE = 4

Devices = dict[str, str]  # For each detector that a resource shows, its device.


def _leak(detector: Document) -> float:
    if "DetectorState" in detector:
        return _STATES.get(text(detector, "DetectorState"), math.nan)
    # Early firmware gives only the health.
    return min(health(detector), 1) if state(detector) in ("Enabled", "Degraded") else math.nan


def _grouped(detection: Document) -> dict[str, Document]:
    """The detectors that a LeakDetection resource copies, by id."""
    return {
        id_of(text(each, "DataSourceUri") or text(each, "DeviceName") or f"{row}-{column}"): each
        for row, group in enumerate(entries(detection, "LeakDetectorGroups"), 1)
        for column, each in enumerate(entries(group, "Detectors"), 1)
    }


def _holders(discovery: Discovery) -> Iterator[tuple[Equipment, str]]:
    """Everything that may have detectors, with the path of its LeakDetection resource."""
    units = discovery.cooling_units()
    for unit in units:
        yield unit, link(unit.document, "LeakDetection")
    for chassis in discovery.chassis(units):
        thermal = discovery.get(link(chassis.document, "ThermalSubsystem"))
        yield chassis, link(thermal, "LeakDetection")


def _find(discovery: Discovery) -> Iterator[tuple[str, Devices]]:
    """A service may show one detector in three places. They are one device, wet if any says so."""
    first_holder: dict[tuple[str, str], str] = {}

    def device(holder: Equipment, identifier: str) -> str:
        is_unit = "/ThermalEquipment/" in holder.path
        first = first_holder.setdefault((holder.owner, identifier), "" if is_unit else holder.path)
        prefix = "" if first in ("", holder.path) else f"{id_of(holder.path)}-"
        return f"{holder.owner}/leak-{prefix}{identifier}"

    for holder, path in _holders(discovery):
        detection = discovery.get(path)
        if grouped := _grouped(detection):
            yield path, {identifier: device(holder, identifier) for identifier in grouped}
        listed = link(detection, "LeakDetectors") or (f"{path}/LeakDetectors" if detection else "")
        for collection in (listed, link(holder.document, "LeakDetectors")):
            for detector in members(discovery.get, collection):
                yield detector, {"": device(holder, id_of(detector))}


class Leaks:
    """The source for a Redfish service's leak detectors.

    The search runs in the background, and each detector is polled as soon as it is found.

    A reading waits `patience_s` for replies and leaves later ones to the next. With None it waits
    for the whole search and for every reply.
    """

    def __init__(self, client: Client, settings: RedfishSettings, patience_s: float | None) -> None:
        self._client, self._settings, self._patience_s = client, settings, patience_s
        self._pool = ThreadPoolExecutor(1 + _REQUESTS_AT_ONCE, "redfish")
        self._search: Future[None] | None = None
        self._search_due_s = 0.0
        self._found: dict[str, Devices] = {}
        self._asked: dict[str, Future[Document]] = {}
        self._said: dict[str, dict[str, float]] = {}  # Each resource's last word on each device.
        self._fitted: set[str] = set()  # The devices that should give a state.

    def read(self, now_ms: int) -> list[Item]:
        troubles = self._keep_searching()
        found = dict(self._found)
        for path in [path for path in found if path not in self._asked]:
            self._asked[path] = self._pool.submit(self._client.get, path)
        wait(self._asked.values(), self._patience_s)
        heard: set[str] = set()
        for path in [path for path, asked in self._asked.items() if asked.done()]:
            try:
                document = self._asked.pop(path).result()
            except UnavailableError as error:
                troubles.append(str(error))
                document = {}
            detectors = {"": document, **_grouped(document)}
            devices = found[path]
            self._said[path] = {name: _leak(detectors.get(i, {})) for i, name in devices.items()}
            for identifier, name in devices.items():
                is_broken = text(detectors.get(identifier, {}), "DetectorState") == "Unavailable"
                if is_broken or not math.isnan(self._said[path][name]):
                    self._fitted.add(name)
            heard.update(devices.values())
        items = as_blocks("redfish", now_ms, self._readings(heard))
        states = [leak for said in self._said.values() for leak in said.values()]
        if states and self._search is None and all(map(math.isnan, states)):
            troubles.append(f"no leak detector of {self._client.url} gives its state")
        seeing = {n for said in self._said.values() for n in said if not math.isnan(said[n])}
        if blind := sorted(self._fitted - seeing):
            troubles.append(f"{', '.join(blind)} cannot tell of a leak; check the sensor's cable")
        if troubles:
            raise PartialError(troubles[0], items)
        if not found and self._search is None:
            raise AbsentError(f"{self._client.url} has no leak detector")
        return items

    def _readings(self, heard: set[str]) -> Iterator[Reading]:
        words: dict[str, list[float]] = defaultdict(list)
        for said in self._said.values():
            for device, leak in said.items():
                if device in heard and not math.isnan(leak):
                    words[device].append(leak)
        return (Reading("loop", device, {"leak": max(leaks)}) for device, leaks in words.items())

    def _keep_searching(self) -> list[str]:
        """Starts a search if one is due, and gives the error of one that has ended."""
        patience_s = 0 if self._found else self._patience_s  # Before a search can add to it.
        if self._search is None and time.monotonic() >= self._search_due_s:
            self._search = self._pool.submit(self._look)
        if self._search is None:
            return []
        wait([self._search], patience_s)
        if not self._search.done():
            return []
        search, self._search = self._search, None
        try:
            search.result()
        except UnavailableError as error:
            self._search_due_s = time.monotonic() + (RETRY_S if self._found else 0)
            return [str(error)]
        return []

    def _look(self) -> None:
        """Forgets no detector, since a BMC that has just restarted lists them late."""
        discovery = Discovery(self._client, self._settings.name)
        for path, devices in _find(discovery):
            self._found[path] = devices | self._found.get(path, {})
        if discovery.failures:
            raise UnavailableError(discovery.failures[0])
        self._search_due_s = time.monotonic() + self._settings.discover_s

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._client.close()
