"""The data of the front page."""

import gzip
import json

from fastapi import APIRouter, Request, Response

from rackwatch.api.console.cache import Cache
from rackwatch.api.console.fleet import Roll, read_fleet
from rackwatch.core.clock import service_ms
from rackwatch.core.incident_accounts import IncidentAccount, Records
from rackwatch.core.silences import maintenance_of
from rackwatch.core.times import now_ms, to_iso
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import MAX_PAGE
from rackwatch.pipeline.store.nodes import reported_racks
from rackwatch.pipeline.store.operations import list_silences, open_incidents


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    def packed_fleet(_: str) -> bytes:
        database, topology = service.store.database, service.topology
        document = read_fleet(database, topology, said.get(), now_ms(), absent.get())
        return gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 1)

    said = Cache(60, lambda _: reported_racks(service.store.database))
    roll = Roll()
    absent = Cache(10, lambda _: roll.call(service.store.database, now_ms()))
    fleets = Cache(3, packed_fleet)

    @router.get("/fleet")
    def fleet(request: Request) -> Response:
        """Each GPU's latest readings."""
        packed, headers = fleets.get(), {"Vary": "Accept-Encoding"}
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(gzip.decompress(packed), 200, headers, "application/json")
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, "application/json")

    @router.get("/silenced")
    def silenced() -> dict[str, str]:
        """Until when each open incident is silenced, for those that are."""
        database, at_ms = service.store.database, service_ms()
        made = list_silences(database, MAX_PAGE, None, at_ms).items
        silences = [*made, *maintenance_of(service.site.actions)]
        records = Records(at_ms, silences=silences)
        return {
            incident.id: to_iso(max(each.end_ms for each in in_force))
            for incident in (open_incidents(database) if silences else ())
            if (in_force := IncidentAccount(incident, records).silences)
        }

    return router
