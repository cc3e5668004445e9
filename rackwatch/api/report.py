"""The weekly report's figures."""

from typing import Any

from fastapi import APIRouter

from rackwatch.api.parameters import TimeMs
from rackwatch.core.errors import InputError
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.reliability import read_period
from rackwatch.traces.reliability.figures import summarise


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/report")
    def report(start: TimeMs, end: TimeMs | None = None) -> dict[str, Any]:
        """The figures of `rackwatch report`, from `start` until `end` or now."""
        if start >= (at_ms := now_ms()):
            raise InputError("`start` must be in the past")
        if end is not None and end <= start:
            raise InputError("`end` must come after `start`")
        wanted = start, end or at_ms
        return summarise(read_period(service.store.database, service.topology, wanted, at_ms))

    return router
