"""`POST /api/v1/ingest`."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate

from fastapi import HTTPException, Response
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rackwatch.api.access import INGEST_PATH, SENDER_SCOPE
from rackwatch.api.errors import REFUSALS, refusal
from rackwatch.api.sent_bodies import MAX_BODY_BYTES, SMALL_BYTES, Bodies, too_large
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.frames import MAGIC, cut
from rackwatch.core.scopes import SenderScope
from rackwatch.pipeline.ingest import Checked, Ingest, Sender
from rackwatch.traces.readers.detect import read_csv_body

_GATHER_S = 0.02  # Small bodies that arrive this close together share one sync.
_GATHER_EACH_S, _MAX_GATHER_S = 0.001, 0.1  # A crowd waits longer, and so shares more.
_GATHERED = 512
_GATHERED_FRAMES = 20_000  # Each costs memory until the reply, however little it holds.


class IngestRoute:
    """The handler of `POST /api/v1/ingest`, which passes every other path on.

    It stands before FastAPI, whose routing would cost as much as all the rest of a request.
    """

    def __init__(self, others: ASGIApp, ingest: Ingest, bodies: Bodies) -> None:
        self._others, self._ingest = others, ingest
        self._bodies, self._small = bodies, _SmallLane(ingest)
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

    async def _take(self, scope: Scope, receive: Receive) -> Checked:
        if scope["method"] != "POST":
            raise HTTPException(405, "send telemetry with POST", {"Allow": "POST"})
        headers = dict(scope["headers"])
        is_csv = headers.get(b"content-type", b"").partition(b";")[0].strip().lower() == b"text/csv"
        encoding = headers.get(b"content-encoding", b"identity").strip().lower()
        if encoding not in (b"identity", b"gzip"):
            raise HTTPException(415, "the Content-Encoding must be gzip or identity")
        zipped = encoding == b"gzip"
        limit: SenderScope | None = scope[SENDER_SCOPE]
        body = await self._bodies.read(receive, int(headers.get(b"content-length", 0)))
        try:
            if is_csv or zipped or len(body) > SMALL_BYTES:
                job = self._heavy.submit(take_alone, self._ingest, body, limit, is_csv, zipped)
                return await asyncio.wrap_future(job)
            return await self._small.take(_framed(body), limit)
        finally:
            self._bodies.release(body)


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


def _reply(checked: Checked) -> Response:
    if not checked.refused:
        return _accepted(checked.samples, checked.rejected)
    refused = [{"frame": at, "reason": str(error)} for at, (_, error) in checked.refused.items()]
    if not checked.accepted:
        _, first = next(iter(checked.refused.values()))
        return refusal(first, refused=refused)
    return JSONResponse(
        {"samples": checked.samples, "rejected": checked.rejected, "refused": refused}
    )


def _fitting(bodies: Iterable[bytes]) -> int:
    """How many of them to take at once."""
    totals = accumulate(body.count(MAGIC) for body in bodies)
    return max(1, sum(total <= _GATHERED_FRAMES for total in totals))


class _SmallLane:
    """Gathers the agents' bodies, so that a thread and a sync are spent on many at once."""

    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._thread = ThreadPoolExecutor(1, "ingest")
        self._waiting: list[tuple[bytes, SenderScope | None, asyncio.Future[Checked]]] = []
        self._task: asyncio.Task[None] | None = None

    async def take(self, body: bytes, scope: SenderScope | None) -> Checked:
        outcome: asyncio.Future[Checked] = asyncio.get_running_loop().create_future()
        self._waiting.append((body, scope, outcome))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await outcome

    async def _drain(self) -> None:
        while self._waiting:
            count = _fitting(body for body, _, _ in self._waiting[:_GATHERED])
            batch, self._waiting = self._waiting[:count], self._waiting[count:]
            job = self._thread.submit(self._take_all, [(body, scope) for body, scope, _ in batch])
            await asyncio.wait([done := asyncio.wrap_future(job)])
            results = [error] * len(batch) if (error := done.exception()) else done.result()
            for (_, _, outcome), result in zip(batch, results, strict=True):
                if outcome.cancelled():
                    continue
                if isinstance(result, BaseException):
                    outcome.set_exception(result)
                else:
                    outcome.set_result(result)
            # A lone sender never waits for company, and neither does a full batch.
            if (len(batch) > 1 or self._waiting) and len(self._waiting) < _GATHERED:
                await asyncio.sleep(min(max(len(batch) * _GATHER_EACH_S, _GATHER_S), _MAX_GATHER_S))

    def _take_all(
        self, bodies: list[tuple[bytes, SenderScope | None]]
    ) -> list[Checked | InputError]:
        senders = [(list(cut(body)), scope) for body, scope in bodies]
        results: list[Checked | InputError]
        try:
            results = [*self._ingest.check_together(senders)]
        except LimitError:
            results = [self._check_alone(sender) for sender in senders]
        self._ingest.keep([result for result in results if isinstance(result, Checked)])
        return results

    def _check_alone(self, sender: Sender) -> Checked | InputError:
        try:
            return self._ingest.check(*sender)
        except InputError as error:
            return error
