"""Reading stored telemetry: one series as JSON, or everything as frames."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse, StreamingResponse

from rackwatch.api.parameters import TimeMs
from rackwatch.core import frames
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError
from rackwatch.core.records import MAX_NAME_LENGTH, Item
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.service import Service

_DEFAULT_RANGE_MS = 3_600_000
_CHUNK_BYTES = 2**20

Name = Annotated[str, Query(min_length=1, max_length=MAX_NAME_LENGTH)]


class Frames(StreamingResponse):
    """A response that streams telemetry as binary frames."""

    media_type = "application/octet-stream"


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    @router.get("/series")
    def series(
        device: Name,
        metric: Name,
        start: TimeMs | None = None,
        end: TimeMs | None = None,
        step: float | None = None,
    ) -> Response:
        """One metric of one device, raw unless `step` gives the seconds to average over."""
        if start is None:
            start = (service_ms() if end is None else end) - _DEFAULT_RANGE_MS
        if end is None:
            end = max(start, service.site.store.latest_ms(service_ms()))
        points = service.store.series(device, metric, start, end, step)
        times_ms = np.array([time_ms for time_ms, _ in points], "datetime64[ms]")
        times = np.datetime_as_string(times_ms).tolist()  # As `to_iso`, for all at once.
        pairs = [(f"{at}+00:00", value) for at, (_, value) in zip(times, points, strict=True)]
        return JSONResponse({"points": pairs})

    @router.get("/history", response_class=Frames)
    def history(
        start: TimeMs | None = None,
        end: TimeMs | None = None,
        owner: Annotated[list[str] | None, Query()] = None,
    ) -> Response:
        """Frames of everything from `start` to just before `end`, of these nodes, racks or CDUs."""
        start, end = start or 0, LATEST_MS if end is None else end
        if end < start:
            raise InputError("`end` is before `start`")
        return stream_frames(service.store.history(start, end, owner or ()))

    return router


def stream_frames(items: Iterator[Item]) -> Response:
    """An error before the first chunk gets its status. A later one breaks the connection off."""
    encoded = (frame for item in items for _, frame in frames.encode(item))
    chunks = map(b"".join, frames.batches(encoded, _CHUNK_BYTES))
    first = next(chunks, b"")
    return Frames(chain([first], chunks))
