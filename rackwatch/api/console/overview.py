"""The data of the front page."""

import gzip
import json

from fastapi import APIRouter, Request, Response

from rackwatch.api.console.cache import Cache
from rackwatch.api.console.fleet import read_fleet
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.nodes import reported_racks


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    def packed_fleet(_: str) -> bytes:
        document = read_fleet(service.store.database, service.topology, said.get(), now_ms())
        return gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 1)

    said = Cache(60, lambda _: reported_racks(service.store.database))
    fleets = Cache(3, packed_fleet)

    @router.get("/fleet")
    def fleet(request: Request) -> Response:
        """Each GPU's latest readings."""
        packed, headers = fleets.get(), {"Vary": "Accept-Encoding"}
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(gzip.decompress(packed), 200, headers, "application/json")
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, "application/json")

    return router
