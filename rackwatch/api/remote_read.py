"""`POST /api/v1/read`: Prometheus remote read, answered with samples."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from google.protobuf.message import DecodeError

from rackwatch.api.bodies import read_body
from rackwatch.api.read_hints import Hints
from rackwatch.api.selectors import Matcher, is_ours
from rackwatch.api.stored_series import Query, Series, SeriesReader
from rackwatch.core.errors import InputError, LimitError, UnavailableError
from rackwatch.core.protobuf import messages, snappy, unsnappy
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.service import Service

MAX_REQUEST_BYTES = 2**20
MAX_MATCHERS = 100  # In a selector of ours.
TIMEOUT_S = 30

MESSAGES = messages(
    "remote_read",
    {
        "Request": "repeated Query queries = 1; repeated int32 accepted_response_types = 2",
        "Query": """int64 start_ms = 1; int64 end_ms = 2; repeated Matcher matchers = 3;
            Hints hints = 4""",
        "Matcher": "int32 type = 1; string name = 2; string value = 3",
        "Hints": """int64 step_ms = 1; string func = 2; int64 start_ms = 3; int64 end_ms = 4;
            int64 range_ms = 7""",
        "Response": "repeated Result results = 1",
        "Result": "repeated bytes series = 1",
        "Series": "repeated Label labels = 1; repeated Sample samples = 2",
        "Label": "string name = 1; string value = 2",
        "Sample": "double value = 1; int64 time_ms = 2",
    },
)

_SAMPLES = 0  # The type of response that every client can take, unless it says otherwise.
_MATCHER_TYPES = {0: (False, False), 1: (False, True), 2: (True, False), 3: (True, True)}
# A `Sample` in a `Series`, with its time padded to 7 bytes so that all are of one size.
_SAMPLE = np.dtype([("tags", "S3"), ("value", "<f8"), ("time_tag", "S1"), ("time", "u1", 7)])
_NARROW = "choose fewer nodes or racks, a shorter range, or a step of whole minutes"


class Protobuf(Response):
    """A response that is a message of Protocol Buffers."""

    media_type = "application/x-protobuf"


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")
    # A dashboard's queries wait here, and leave the other threads and the store's memory alone.
    readers = ThreadPoolExecutor(2, "remote-read")

    def answer(queries: Sequence[Query | None], deadline_s: float) -> bytes:
        reader = SeriesReader(service.store, service.topology, deadline_s)
        try:
            return _encode([list(reader.read(query)) if query else [] for query in queries])
        except LimitError as error:
            raise LimitError(f"{error}, which is the limit; {_NARROW}") from None

    @router.post("/read", response_class=Protobuf)
    async def remote_read(request: Request) -> Response:
        """Stored telemetry for Prometheus's `remote_read`, as `rackwatch_KIND_METRIC`."""
        queries = _decode(await read_body(request, MAX_REQUEST_BYTES))
        if not any(queries):  # Prometheus sends every query that it is asked.
            return Protobuf(_encode([[]] * len(queries)), headers={"Content-Encoding": "snappy"})
        job = readers.submit(answer, queries, time.monotonic() + TIMEOUT_S)
        try:
            body = await asyncio.wait_for(asyncio.wrap_future(job), TIMEOUT_S)
        except TimeoutError:
            raise UnavailableError(f"the store took over {TIMEOUT_S} s; {_NARROW}") from None
        return Protobuf(body, headers={"Content-Encoding": "snappy"})

    return router


def _decode(body: bytes) -> list[Query | None]:
    """None stands for a query that nothing here can answer."""
    try:
        request = MESSAGES["Request"].FromString(unsnappy(body, MAX_REQUEST_BYTES))
    except DecodeError:
        raise InputError("the body is not a ReadRequest of Prometheus's remote read") from None
    if _SAMPLES not in (request.accepted_response_types or [_SAMPLES]):
        raise InputError("the answer is of the type SAMPLES, which the request does not accept")
    return list(map(_query, request.queries))


def _query(message: Any) -> Query | None:
    if any(each.type not in _MATCHER_TYPES for each in message.matchers):
        raise InputError("a matcher's type is not =, !=, =~ or !~")
    matchers = [Matcher(m.name, m.value, *_MATCHER_TYPES[m.type]) for m in message.matchers]
    if not is_ours(matchers):
        return None
    if len(matchers) > MAX_MATCHERS:
        raise LimitError(f"a selector has more than {MAX_MATCHERS} matchers")
    # The query's own times span every selector of the expression, and the hints' only this one.
    hinted = message.hints if message.hints.end_ms else message
    numbers = (hinted.start_ms, hinted.end_ms, message.hints.step_ms, message.hints.range_ms)
    start_ms, end_ms, step_ms, range_ms = (min(max(each, 0), LATEST_MS) for each in numbers)
    hints = Hints(start_ms, end_ms, step_ms, range_ms, message.hints.func)
    start_ms, end_ms = max(start_ms, message.start_ms), min(end_ms, message.end_ms)
    return Query(matchers, start_ms, end_ms, hints) if start_ms <= end_ms else None


def _encode(results: Sequence[Sequence[Series]]) -> bytes:
    response = MESSAGES["Response"]()
    for found in results:
        response.results.add(series=map(_encode_series, sorted(found, key=_labels)))
    return snappy(response.SerializeToString())


def _labels(series: Series) -> list[tuple[str, str]]:
    return sorted(label for label in series.labels.items() if label[1])


def _encode_series(series: Series) -> bytes:
    """Encoded fields may be joined, so no Python runs for a sample."""
    labels = [{"name": name, "value": value} for name, value in _labels(series)]
    samples = np.empty(len(series.values), _SAMPLE)
    samples["tags"], samples["time_tag"] = b"\x12\x11\x09", b"\x10"
    samples["value"] = series.values
    samples["time"] = series.times_ms[:, None] >> np.arange(0, 49, 7) & 127
    samples["time"][:, :-1] |= 128
    return bytes(MESSAGES["Series"](labels=labels).SerializeToString()) + samples.tobytes()
