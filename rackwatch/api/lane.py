"""Gathers senders' requests, so that a thread and a sync are spent on many at once."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Lane(Generic[T, R]):
    """A queue of requests, and the thread that serves it. Only the event loop may call it.

    `serve` gets up to `most` requests, and gives the outcomes of one or more from the first on.
    `wait_s` says how long to wait for company after a batch of some size.
    """

    def __init__(
        self,
        name: str,
        serve: Callable[[list[T]], Sequence[R | BaseException]],
        most: int,
        wait_s: Callable[[int], float],
    ) -> None:
        self._serve, self._most, self._wait_s = serve, most, wait_s
        self._thread = ThreadPoolExecutor(1, name)
        self._waiting: deque[tuple[T, Callable[[R | BaseException], None]]] = deque()
        self._task: asyncio.Task[None] | None = None

    def add(self, request: T, tell: Callable[[R | BaseException], None]) -> None:
        """`tell` is called with the outcome, or with what `serve` has raised."""
        self._waiting.append((request, tell))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())

    async def take(self, request: T) -> R | BaseException:
        told: asyncio.Future[R | BaseException] = asyncio.Future()
        self.add(request, lambda outcome: None if told.cancelled() else told.set_result(outcome))
        return await told

    async def _drain(self) -> None:
        while self._waiting:
            batch = [request for request, _ in islice(self._waiting, self._most)]
            done = asyncio.wrap_future(self._thread.submit(self._serve, batch))
            await asyncio.wait([done])
            for outcome in [error] * len(batch) if (error := done.exception()) else done.result():
                self._waiting.popleft()[1](outcome)
            # A lone sender never waits for company, and neither does a full batch.
            if (len(batch) > 1 or self._waiting) and len(self._waiting) < self._most:
                await asyncio.sleep(self._wait_s(len(batch)))
