"""`POST /api/v1/ingest`."""

import asyncio
import gzip
import io
import logging
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

from fastapi import HTTPException, Response
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rackwatch.api.access import INGEST_PATH, SENDER_SCOPE, Headers
from rackwatch.api.errors import REFUSALS, error_response, refusal
from rackwatch.api.sent_bodies import MAX_BODY_BYTES, SMALL_BYTES, Bodies, too_large
from rackwatch.api.small_lane import Outcome, small_lane
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.frames import MAGIC, cut
from rackwatch.core.scopes import SenderScope
from rackwatch.pipeline.ingest import Checked, Ingest

logger = logging.getLogger(__name__)

Answer = Callable[[Response], None]


class IngestRoute:
    """The handler of `POST /api/v1/ingest`, which passes every other path on.

    It stands before FastAPI, whose routing would cost as much as all the rest of a request.
    """

    def __init__(self, others: ASGIApp, ingest: Ingest, bodies: Bodies) -> None:
        self._others, self._ingest = others, ingest
        self._bodies, self._small = bodies, small_lane(ingest)
        # One at a time: parsing takes many times a body's size in memory.
        self._heavy = ThreadPoolExecutor(1, "ingest-heavy")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._others
        if scope["path"] == INGEST_PATH:
            try:
                app = _reply(await self._take(scope, receive))
            except REFUSALS as error:
                app = refusal(error)
        await app(scope, receive, send)

    def take_small(self, body: bytes, scope: SenderScope | None, answer: Answer) -> None:
        """For a whole body that `is_small`. Raises one of `REFUSALS`, or calls `answer` later."""
        self._bodies.hold(_framed(body))
        self._small.add((body, scope), partial(self._answer, body, answer))

    def _answer(self, body: bytes, answer: Answer, outcome: Outcome) -> None:
        self._bodies.release(body)
        answer(_reply(outcome))

    async def _take(self, scope: Scope, receive: Receive) -> Outcome:
        if scope["method"] != "POST":
            raise HTTPException(405, "send telemetry with POST", {"Allow": "POST"})
        headers = dict(scope["headers"])
        if _encoding(headers) not in (b"identity", b"gzip"):
            raise HTTPException(415, "the Content-Encoding must be gzip or identity")
        limit: SenderScope | None = scope[SENDER_SCOPE]
        body = await self._bodies.read(receive, int(headers.get(b"content-length", 0)))
        try:
            if is_small(headers, len(body)):
                return await self._small.take((_framed(body), limit))
            form = _is_csv(headers), _encoding(headers) == b"gzip"
            job = self._heavy.submit(take_alone, self._ingest, body, limit, *form)
            return await asyncio.wrap_future(job)
        finally:
            self._bodies.release(body)


def is_small(headers: Headers, size_bytes: int) -> bool:
    """Whether a body is as an agent's, and so cheap enough to gather with others."""
    return size_bytes <= SMALL_BYTES and _encoding(headers) == b"identity" and not _is_csv(headers)


def _encoding(headers: Headers) -> bytes:
    return headers.get(b"content-encoding", b"identity").strip().lower()


def _is_csv(headers: Headers) -> bool:
    return headers.get(b"content-type", b"").partition(b";")[0].strip().lower() == b"text/csv"


def _framed(body: bytes) -> bytes:
    if MAGIC not in body:
        raise InputError("the body has no frames; send a CSV with Content-Type: text/csv")
    return body


def take_alone(
    ingest: Ingest, body: bytes, scope: SenderScope | None, is_csv: bool, zipped: bool
) -> Checked:
    """Checks and keeps a body that is too costly to gather with others."""
    if zipped:
        body = _unzip(body)
    if is_csv:
        # Few sites post CSV, and the readers of files bring 20 MB of libraries.
        from rackwatch.traces.readers.detect import read_csv_body

        return ingest.send(read_csv_body(body), scope)
    checked = ingest.check(cut(_framed(body)), scope)
    ingest.keep([checked])
    return checked


def _unzip(body: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(body)) as file:
            body = file.read(MAX_BODY_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the body is not whole gzip: {error}") from None
    if len(body) > MAX_BODY_BYTES:
        raise LimitError(f"decompressed, {too_large()}")
    return body


@lru_cache(maxsize=1024)
def _accepted(samples: int, rejected: int) -> Response:
    """An agent gets the same answer every second."""
    return JSONResponse({"samples": samples, "rejected": rejected, "refused": []})


def _reply(outcome: Outcome) -> Response:
    if isinstance(outcome, Checked):
        return _verdicts(outcome)
    if isinstance(outcome, REFUSALS):
        return refusal(outcome)
    logger.error("ingest failed", exc_info=outcome)
    return error_response(500, "ingest failed; the service's log has the cause")


def _verdicts(checked: Checked) -> Response:
    if not checked.refused:
        return _accepted(checked.samples, checked.rejected)
    refused = [{"frame": at, "reason": str(error)} for at, (_, error) in checked.refused.items()]
    if not checked.accepted:
        _, first = next(iter(checked.refused.values()))
        return refusal(first, refused=refused)
    return JSONResponse(
        {"samples": checked.samples, "rejected": checked.rejected, "refused": refused}
    )
