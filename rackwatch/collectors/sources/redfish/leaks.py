"""Leak detectors, polled apart from everything else so that nothing slow stands before them."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from rackwatch.collectors.setup import PartialError
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.readings import Reading, as_blocks
from rackwatch.collectors.sources.redfish.detector_states import Said, metrics, said_by
from rackwatch.collectors.sources.redfish.discovery import RETRY_S, Discovery, Equipment
from rackwatch.collectors.sources.redfish.documents import id_of
from rackwatch.core.connections.redfish import Client
from rackwatch.core.connections.redfish_documents import (
    Document,
    entries,
    link,
    members,
    section,
    text,
)
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import RedfishSettings

_REQUESTS_AT_ONCE = 4

Devices = dict[str, str]  # For each detector that a resource shows, its device.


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
        self._asked: dict[str, Future[dict[str, Said]]] = {}
        self._said: dict[str, dict[str, Said]] = {}  # Each resource's last word on each device.
        self._fitted: set[str] = set()  # The devices that should give a state.

    def read(self, now_ms: int) -> list[Item]:
        troubles = self._keep_searching()
        found = dict(self._found)
        for path in [path for path in found if path not in self._asked]:
            self._asked[path] = self._pool.submit(self._ask, path)
        wait(self._asked.values(), self._patience_s)
        heard: set[str] = set()
        for path in [path for path, asked in self._asked.items() if asked.done()]:
            try:
                words = self._asked.pop(path).result()
            except UnavailableError as error:
                troubles.append(str(error))
                words = {}
            self._said[path] = {name: words.get(i, Said.NOTHING) for i, name in found[path].items()}
            heard.update(found[path].values())
        known = self._known()
        self._fitted.update(known)
        readings = (Reading("loop", name, known[name]) for name in known if name in heard)
        items = as_blocks("redfish", now_ms, readings)
        if self._said and self._search is None and not known:
            troubles.append(f"no leak detector of {self._client.url} gives its state")
        if silent := sorted(self._fitted - known.keys()):
            troubles.append(f"{', '.join(silent)} cannot tell of a leak; check its BMC")
        if troubles:
            raise PartialError(troubles[0], items)
        if not found and self._search is None:
            raise AbsentError(f"{self._client.url} has no leak detector")
        return items

    def _ask(self, path: str) -> dict[str, Said]:
        document = self._client.get(path)
        copies = {i: self._confirmed(copy) for i, copy in _grouped(document).items()}
        return {"": said_by(document), **copies}

    def _confirmed(self, copy: Document) -> Said:
        """A group's copy has no status, so only the detector itself can tell wet from broken."""
        said, source = said_by(copy), text(copy, "DataSourceUri")
        if said is not Said.TRIPPED or not source:
            return said
        try:
            return said_by(copy | {"Status": section(self._client.get(source), "Status")})
        except UnavailableError:  # In doubt it is a leak, which must not be lost with this error.
            return said

    def _known(self) -> dict[str, dict[str, float]]:
        """The metrics of each detector that is known to work, or known not to."""
        words: dict[str, set[Said]] = defaultdict(set)
        for said in self._said.values():
            for device, word in said.items():
                words[device].add(word)
        found = {name: metrics(said, name in self._fitted) for name, said in words.items()}
        return {
            name: each for name, each in found.items() if not all(map(math.isnan, each.values()))
        }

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
