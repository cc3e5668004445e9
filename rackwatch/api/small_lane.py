"""Gathers the agents' bodies, so that a thread and a sync are spent on many at once."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.frames import cut
from rackwatch.core.scopes import SenderScope
from rackwatch.pipeline.ingest import Checked, Ingest, Sender

Outcome = Checked | BaseException

_Waiting = tuple[bytes, SenderScope | None, Callable[[Outcome], None]]

_GATHER_S = 0.02  # Small bodies that arrive this close together share one sync.
_GATHER_EACH_S, _MAX_GATHER_S = 0.001, 0.1  # A crowd waits longer, and so shares more.
_GATHERED = 512
_GATHERED_FRAMES = 20_000  # Each costs memory until the reply, however little it holds.


class SmallLane:
    """The queue of small bodies of frames. Only the event loop may call it."""

    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._thread = ThreadPoolExecutor(1, "ingest")
        self._waiting: deque[_Waiting] = deque()
        self._task: asyncio.Task[None] | None = None

    def add(self, body: bytes, scope: SenderScope | None, tell: Callable[[Outcome], None]) -> None:
        """`tell` is called once the body's good frames are durable, or cannot be."""
        self._waiting.append((body, scope, tell))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())

    async def take(self, body: bytes, scope: SenderScope | None) -> Outcome:
        told: asyncio.Queue[Outcome] = asyncio.Queue()
        self.add(body, scope, told.put_nowait)
        return await told.get()

    async def _drain(self) -> None:
        while self._waiting:
            batch = list(islice(self._waiting, _GATHERED))
            done = asyncio.wrap_future(self._thread.submit(self._take_first, batch))
            await asyncio.wait([done])
            outcomes = [error] * len(batch) if (error := done.exception()) else done.result()
            for outcome in outcomes:
                _, _, tell = self._waiting.popleft()
                tell(outcome)
            # A lone sender never waits for company, and neither does a full batch.
            if (len(batch) > 1 or self._waiting) and len(self._waiting) < _GATHERED:
                await asyncio.sleep(min(max(len(batch) * _GATHER_EACH_S, _GATHER_S), _MAX_GATHER_S))

    def _take_first(self, batch: Sequence[_Waiting]) -> Sequence[Outcome]:
        """Of as many bodies as are not too much at once."""
        senders: list[Sender] = []
        frame_count = 0
        for body, scope, _ in batch:
            senders.append((frames := list(cut(body)), scope))
            if (frame_count := frame_count + len(frames)) >= _GATHERED_FRAMES:
                break
        outcomes: Sequence[Outcome]
        try:
            outcomes = self._ingest.check_together(senders)
        except LimitError:
            outcomes = [self._check_alone(sender) for sender in senders]
        self._ingest.keep([each for each in outcomes if isinstance(each, Checked)])
        return outcomes

    def _check_alone(self, sender: Sender) -> Outcome:
        try:
            return self._ingest.check(*sender)
        except InputError as error:
            return error
