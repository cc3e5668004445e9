"""The service's own time."""

import logging
import threading
import time
from collections.abc import Callable

from rackwatch.core import times

logger = logging.getLogger(__name__)

SMALL_STEP_MS = 2000
PROOF_MS = 120_000


class SteadyClock:
    """The wall clock, less its jumps.

    When the wall clock jumps, this one goes on from the monotonic clock, and follows only once the
    new time has lasted for `PROOF_MS`. `stepped_ms` adds up the jumps that it has followed, so that
    a timer can leave them out. Safe to share between threads.
    """

    def __init__(
        self,
        wall_ms: Callable[[], int] = times.now_ms,
        monotonic_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self.stepped_ms = 0
        self._wall_ms, self._monotonic_s = wall_ms, monotonic_s
        self._lock = threading.Lock()
        self._offset_ms = self._proposed_ms = wall_ms() - int(monotonic_s() * 1000)
        self._proposed_at_ms = 0

    def __call__(self) -> int:
        with self._lock:
            running_ms = int(self._monotonic_s() * 1000)
            offset_ms = self._wall_ms() - running_ms
            step_ms = offset_ms - self._offset_ms
            if abs(step_ms) <= SMALL_STEP_MS:
                self._offset_ms = self._proposed_ms = offset_ms
            elif abs(offset_ms - self._proposed_ms) > SMALL_STEP_MS:
                logger.warning(
                    "the clock has jumped by %+d s; ignoring that for now", step_ms / 1e3
                )
                self._proposed_ms, self._proposed_at_ms = offset_ms, running_ms
            elif running_ms - self._proposed_at_ms >= PROOF_MS:
                logger.warning("following the clock's jump of %+d s", step_ms / 1e3)
                self.stepped_ms += step_ms
                self._offset_ms = offset_ms
            return running_ms + self._offset_ms


service_ms = SteadyClock()
