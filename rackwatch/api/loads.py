"""A rack under a test's load, for `rackwatch accept`."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, HTTPException

from rackwatch.api.parameters import TimeMs
from rackwatch.control.cluster_view import BLIND_MS
from rackwatch.control.incidents.active_findings import FOLD_MS, MAX_INTERVAL_MS
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError
from rackwatch.core.times import to_iso
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import loads
from rackwatch.traces.acceptance.load import describe, interval_ms

_LONGEST_MS = 2 * 86_400_000
_TRANSIT_MS = 5000  # From a reading to a detector's finding, when nothing is behind.
_ON_THE_WAY = ("detector", "controller", "history")  # From the log to a stored incident.


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/loads/{rack:path}")
    def load(rack: str, start: TimeMs | None = None, end: TimeMs | None = None) -> dict[str, Any]:
        """Each node's figures and faults from `start` to `end`, which are both now by default.

        The faults are complete only once `not_judged`, which says what they wait for, is null.
        """
        if not (found := service.topology.racks.get(rack)) or not found.nodes:
            raise HTTPException(404, f"the service's site file has no rack {rack!r} with nodes")
        end = service_ms() if end is None else end
        start = end if start is None else start
        if not 0 <= end - start <= _LONGEST_MS:
            raise InputError("`end` must be from none to two days after `start`")
        database = service.store.database
        gpus = loads.gpu_loads(database, found.nodes, start, end)
        not_judged = _why_not_judged(service, gpus, end)  # Before the incidents are read.
        seen = describe(found, gpus, loads.incidents_since(database, start), start, end)
        return {"start": to_iso(start), "end": to_iso(end), "not_judged": not_judged, **seen}

    return router


def _why_not_judged(service: Service, gpus: Sequence[loads.GpuLoad], end_ms: int) -> str | None:
    """Any process hears of a detector that is far behind. Only its own knows that one is not."""
    troubles, waited_ms = service.troubles(), service_ms() - end_ms
    if parts := sorted(troubles.keys() - {"paging"}):
        return troubles[parts[0]]
    slowest_ms = min(max(map(interval_ms, gpus), default=0), MAX_INTERVAL_MS)
    settled_ms = _TRANSIT_MS + FOLD_MS + (2 * slowest_ms if slowest_ms > FOLD_MS else 0)
    lags = {name: runner.lag() for name, runner in service.runners.items() if name in _ON_THE_WAY}
    if lags.get("history", 0) != 0:
        return "the latest incidents are not stored yet"
    is_idle = not service.site.kafka.brokers and all(lags.get(name) == 0 for name in _ON_THE_WAY)
    if waited_ms < settled_ms + (0 if is_idle else BLIND_MS):
        return "the detectors may not have judged the end of it yet"
    return None
