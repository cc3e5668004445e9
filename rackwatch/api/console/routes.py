"""The console's files, and the data that only it reads."""

import gzip
import json
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from rackwatch.api.console import files
from rackwatch.api.console.fleet import read_fleet
from rackwatch.api.console.plots import Plotter
from rackwatch.api.incidents import find_incident
from rackwatch.api.runbooks import runbook_of
from rackwatch.core.incidents import Incident
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import MAX_PAGE
from rackwatch.pipeline.store.nodes import reported_racks
from rackwatch.pipeline.store.operations import list_audit, list_holds

T = TypeVar("T")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_AUDITED_TARGETS = 4  # Each costs a query.


class _Cache(Generic[T]):
    """However many people watch, one makes the answer and the rest share it.

    An answer that was slow to make lasts longer, so that watchers ease off a busy store.
    """

    def __init__(self, lasts_s: float, make: Callable[[str], T]) -> None:
        self._lasts_s, self._make = lasts_s, make
        self._kept: OrderedDict[str, tuple[float, T]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str = "") -> T:
        # Waiting has an end, so that a hung store cannot use up the threads that commands need.
        if not self._lock.acquire(timeout=10):
            raise HTTPException(503, "the store is slow to answer")
        try:
            began = time.monotonic()
            if key not in self._kept or self._kept[key][0] < began:
                value, ended = self._make(key), time.monotonic()
                self._kept[key] = ended + max(self._lasts_s, min(10 * (ended - began), 30)), value
            self._kept.move_to_end(key)
            if len(self._kept) > 32:
                self._kept.popitem(last=False)
            return self._kept[key][1]
        finally:
            self._lock.release()


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["console"])
    router.include_router(_files())
    router.include_router(_data(service), prefix="/api/v1/console")
    return router


def _files() -> APIRouter:
    router = APIRouter()

    def page(root: str) -> Response:
        """Its links are relative, so that a proxy can serve it below any path."""
        html = files()["index.html"].replace("{root}", root)
        return HTMLResponse(html, headers=_HEADERS)

    @router.get("/", response_class=HTMLResponse)
    def overview_page() -> Response:
        return page("./")

    @router.get("/incidents/{incident_id:path}", response_class=HTMLResponse)
    def incident_page(incident_id: str) -> Response:
        """The address for a pager's links. A storm's has an empty id, and shows the overview."""
        if "/" in incident_id:
            raise HTTPException(404, "an incident's address ends with its id")
        return page("../")

    @router.get("/console/{name}", response_class=Response)
    def asset(name: str) -> Response:
        media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
        if not media_type or name not in files():
            raise HTTPException(404, "the console has no such file")
        return Response(files()[name], 200, _HEADERS, media_type)

    return router


def _data(service: Service) -> APIRouter:
    """Their shapes follow the console, and may change with any release."""
    router = APIRouter()

    def packed_fleet(_: str) -> bytes:
        document = read_fleet(service.store.database, service.topology, said.get(), now_ms())
        return gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 1)

    said = _Cache(60, lambda _: reported_racks(service.store.database))
    fleets = _Cache(3, packed_fleet)
    plotted = _Cache(5, lambda key: _plots(service, find_incident(service, key)))

    @router.get("/fleet")
    def fleet(request: Request) -> Response:
        """Each GPU's latest readings."""
        packed, headers = fleets.get(), {"Vary": "Accept-Encoding"}
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(gzip.decompress(packed), 200, headers, "application/json")
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, "application/json")

    @router.get("/incidents/{incident_id}")
    def story(incident_id: str) -> dict[str, Any]:
        """An incident with its actions, drains, operators' commands and runbook."""
        return _story(service, find_incident(service, incident_id))

    @router.get("/incidents/{incident_id}/plots")
    def plots(incident_id: str) -> dict[str, Any]:
        """Its evidence against peers and limits."""
        return plotted.get(incident_id)

    return router


def _story(service: Service, incident: Incident) -> dict[str, Any]:
    database = service.store.database
    holds = [
        hold
        for hold in list_holds(database, MAX_PAGE).items
        if incident.id in hold.incidents
        or (hold.target in incident.holds and not incident.resolved_ms)
    ]
    targets = dict.fromkeys((incident.id, incident.target, *incident.holds[:_AUDITED_TARGETS]))
    receipts = chain.from_iterable(list_audit(database, target=target).items for target in targets)
    return {
        "incident": {**incident.to_dict(), "merged_into": incident.merged_into},
        "shadow": incident.shadow,
        "actions": [each.to_dict() for each in service.store.actions(200, None, incident.id).items],
        "drains": [hold.to_dict() for hold in holds],
        "audit": [each.to_dict() for each in receipts if each.at_ms >= incident.opened_ms],
        "runbook": runbook_of(incident.kind),
    }


def _plots(service: Service, incident: Incident) -> dict[str, Any]:
    topology = service.topology
    plotter = Plotter(incident, topology, last_ms=now_ms())
    items = service.store.evidence(incident.id, topology)
    # Kept evidence has no other racks' loops, so those are shown only while raw samples last.
    racks = {peer for panel in plotter.panels for peer in panel.peers if peer in topology.racks}
    if racks := racks - {incident.place.rack}:
        items = chain(items, service.store.history(plotter.start_ms, plotter.end_ms, sorted(racks)))
    for item in items:
        plotter.add(item)
    return plotter.to_dict()
