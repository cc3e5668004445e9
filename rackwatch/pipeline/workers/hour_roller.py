"""Decides when a writer rolls up which hour, in time that it can spare."""

import time
from collections.abc import Iterator

from rackwatch.pipeline.store import Store, hours
from rackwatch.pipeline.store.database import HOUR_MS, MINUTE_MS

LOOK_MS = 2 * MINUTE_MS  # An hour that is being written to changes at least once a minute.
STRETCH_S = 0.2  # No further piece is begun after this long.
REST = 2  # After a stretch, this many times its length is left to other work.


class HourRoller:
    """Rolls up the hours that have stopped changing, the newest first.

    It may be late or early, or be stopped at any point: readers take minutes until an hour is done.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changes: dict[int, int] = {}  # By hour, at the last look.
        self._due: list[int] = []
        self._pieces: Iterator[None] | None = None
        self._looked_ms = self._worked_ms = self._rest_ms = 0

    def step(self, now_ms: int) -> None:
        if not 0 <= now_ms - self._looked_ms < LOOK_MS:
            self._look(now_ms)
        if 0 <= now_ms - self._worked_ms < self._rest_ms:
            return
        began_s = time.monotonic()
        try:
            while self._work() and time.monotonic() - began_s < STRETCH_S:
                pass
        finally:
            took_ms = round(1000 * (time.monotonic() - began_s))
            self._worked_ms, self._rest_ms = now_ms, (1 + REST) * took_ms

    def _look(self, now_ms: int) -> None:
        self._looked_ms = now_ms
        before, self._changes = self._changes, hours.waiting(self._store.database)
        still = (hour for hour, count in self._changes.items() if count == before.get(hour, 0))
        self._due = sorted(hour for hour in still if not 0 <= now_ms - hour < HOUR_MS)

    def _work(self) -> bool:
        """Does one piece, if there is any. An hour that fails waits for the next look."""
        pieces, self._pieces = self._pieces, None
        if not pieces:
            if not self._due:
                return False
            pieces = hours.roll_up(self._store.database, self._due.pop())
        for _ in pieces:
            self._pieces = pieces
            break
        return True
