"""One node: whether it is fit, and what it has been through."""

from typing import Any

from fastapi import APIRouter

from rackwatch.api.parameters import TimeMs
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.node import Node
from rackwatch.api.places.readings import Span, beside
from rackwatch.pipeline.service import Service


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/nodes/{name:path}")
    def node(
        name: str,
        start: TimeMs | None = None,
        end: TimeMs | None = None,
        brief: bool = False,
        plots: bool = False,
    ) -> dict[str, Any]:
        """How it stands now, and its GPUs, jobs, events, incidents and holds in the last hour.

        `brief` gives only how it stands, and `plots` adds the readings over time.
        """
        span, found = Span.asked(start, end), Node(Directory(service), name)
        if brief:
            return found.present()
        present, past = beside(found.present), found.past(span, plots)
        return present.result() | past

    return router
