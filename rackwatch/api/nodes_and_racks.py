"""One node, rack or CDU: how it stands, and what it has been through."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter

from rackwatch.api.parameters import TimeMs
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.node import Node
from rackwatch.api.places.rack import Rack
from rackwatch.api.places.readings import Span, beside
from rackwatch.pipeline.service import Service

_OF_A_NODE = "How it stands now, and its GPUs, jobs, events, incidents and holds in the last hour."
_OF_A_RACK = "A rack or a CDU: its nodes now, and its heat, power and incidents in the last hour."
_OF_EITHER = "`brief` gives only how it stands, and `plots` adds the readings over time."


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")
    for noun, place, about in (("node", Node, _OF_A_NODE), ("rack", Rack, _OF_A_RACK)):
        path, description = f"/{noun}s/{{name:path}}", f"{about}\n\n{_OF_EITHER}"
        router.add_api_route(path, _handler(service, place), name=noun, description=description)
    return router


def _handler(service: Service, place: type[Node | Rack]) -> Callable[..., dict[str, Any]]:
    def answer(
        name: str,
        start: TimeMs | None = None,
        end: TimeMs | None = None,
        brief: bool = False,
        plots: bool = False,
    ) -> dict[str, Any]:
        span, found = Span.asked(start, end), place(Directory(service), name)
        if brief:
            return found.present()
        present, past = beside(found.present), found.past(span, plots)
        return present.result() | past

    return answer
