"""One rack or CDU: its nodes, its coolant and its power."""

from typing import Any

from fastapi import APIRouter

from rackwatch.api.parameters import TimeMs
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.rack import Rack
from rackwatch.api.places.readings import Span
from rackwatch.pipeline.service import Service


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/racks/{name:path}")
    def rack(
        name: str,
        start: TimeMs | None = None,
        end: TimeMs | None = None,
        brief: bool = False,
        plots: bool = False,
    ) -> dict[str, Any]:
        """A rack or a CDU: its nodes now, and its heat, power and incidents in the last hour.

        `brief` gives only how it stands, and `plots` adds the readings over time.
        """
        span, found = Span.asked(start, end), Rack(Directory(service), name)
        return found.present() | ({} if brief else found.past(span, plots))

    return router
