"""How the service itself is doing, and for Prometheus, how the fleet is."""

import asyncio
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from rackwatch.api.errors import error_response
from rackwatch.api.fleet_metrics import FleetMetrics
from rackwatch.pipeline.service import Service

_PARTS = ("controller", "detectors", "log", "paging", "rules")
_COUNTERS = {
    "ingest_samples": "Samples acknowledged, repeats included",
    "ingest_rejected_values": "Values outside physical bounds",
    "ingest_frames": "Frames acknowledged",
    "ingest_refused_frames": "Frames that were corrupt, oversized or out of time",
    "ingest_failed_appends": "Appends that the log refused for now",
    "ignored_series": (
        "Series of remote write that were passed over as not about the cluster's machines"
    ),
    "stored_samples": "Samples written to the store, repeats included",
    "values_rejected": "Values that the writer dropped as outside physical bounds",
    "frames_set_aside": "Frames that the writer set aside as unreadable or out of time",
    "failed_pages": "Attempts to deliver a page that failed or were refused",
    "failed_drains": "Calls to drain or release that failed or were refused",
    "judged_rows": "Rows that the detectors have read",
    "late_rows": "Rows that came too late to be judged",
}


def routes(service: Service) -> APIRouter:
    router = APIRouter()
    registry = CollectorRegistry()
    registry.register(_ServiceMetrics(service))
    ProcessCollector(registry=registry)

    # These three are async so that slow queries, which hold the thread pool, cannot delay them.
    @router.get("/healthz")
    async def healthz() -> Response:
        if service.failure:
            return error_response(503, "a worker has failed; see the service's log")
        return JSONResponse({"status": "ok"})

    @router.get("/readyz")
    async def readyz() -> Response:
        if not service.ready:
            return error_response(503, "the workers are not all running, or the log takes nothing")
        return JSONResponse({"status": "ready"})

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        page = await asyncio.to_thread(generate_latest, registry)
        return Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/api/v1/status")
    def status() -> dict[str, Any]:
        return service.status()

    return router


class _ServiceMetrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        # Other roles may have no login to the store.
        self._fleet = FleetMetrics(service) if "api" in service.roles else None

    def collect(self) -> Iterator[Metric]:
        status = self._service.status()
        for name, count in status["counters"].items():
            yield CounterMetricFamily(f"rackwatch_{name}", _COUNTERS[name], count)
        up = GaugeMetricFamily("rackwatch_worker_up", "0 during an outage", labels=["worker"])
        lag = GaugeMetricFamily("rackwatch_worker_lag_records", "Not yet read", labels=["worker"])
        for name, worker in status["workers"].items():
            up.add_metric([name], worker["lag"] is not None and not worker["trouble"])
            if worker["lag"] is not None:
                lag.add_metric([name], worker["lag"])
        trouble = GaugeMetricFamily(
            "rackwatch_trouble", "1 while this part stops the heartbeat", labels=["part"]
        )
        for part in _PARTS:
            trouble.add_metric([part], part in status["troubles"])
        yield from (up, lag, trouble)
        settings = status["settings"]
        yield CounterMetricFamily(
            "rackwatch_settings_reloads", "Reloads that worked", settings["reloads"]
        )
        yield GaugeMetricFamily(
            "rackwatch_settings_ok", "0 if the last reload failed", not settings["error"]
        )
        yield GaugeMetricFamily(
            "rackwatch_settings_need_restart",
            "Changed settings that wait for a restart",
            len(settings["needs_restart"]),
        )
        if self._fleet:
            yield from self._fleet.collect(status)
