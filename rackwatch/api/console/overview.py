"""The data of the front page."""

import gzip
import json

from fastapi import APIRouter, Request, Response

from rackwatch.api.console.cache import Cache
from rackwatch.api.console.fleet import Roll, read_fleet
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.nodes import reported_racks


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

    return router
