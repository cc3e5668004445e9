"""Lets ingest, the detectors and the writer of one process unpack a frame once between them."""

import threading
import time
from collections import deque
from collections.abc import Callable

from rackwatch.core import frames

KEPT_S = 8  # The writer's longest wait between inserts, unless it is behind.
MAX_BYTES = 256 * 2**20  # That wait, at three million samples a second.

_ENTRY_BYTES = 300  # Python's own, which is most of a small frame's cost.


class FrameCache:
    """The frames of the last few seconds, unpacked. Safe to share between threads."""

    def __init__(
        self, max_bytes: int = MAX_BYTES, clock_s: Callable[[], float] = time.monotonic
    ) -> None:
        self.held_bytes = 0
        self._max_bytes, self._clock_s = max_bytes, clock_s
        self._unpack = frames.Unpacker().unpack
        self._held: dict[bytes, frames.Unpacked] = {}
        self._arrivals: deque[tuple[float, int, bytes]] = deque()  # Times, sizes and frames.
        self._lock = threading.Lock()

    def unpack(self, frame: bytes) -> frames.Unpacked:
        """Gives what `Unpacker.unpack` would."""
        if held := self._held.get(frame):
            return held
        unpacked, now_s, arrivals = self._unpack(frame), self._clock_s(), self._arrivals
        with self._lock:
            if self._held.setdefault(frame, unpacked) is unpacked:
                arrivals.append((now_s, size := _ENTRY_BYTES + len(frame) + unpacked[-1], frame))
                self.held_bytes += size
            while self.held_bytes > self._max_bytes or (
                arrivals and arrivals[0][0] < now_s - KEPT_S
            ):
                _, size, oldest = arrivals.popleft()
                self.held_bytes -= size
                del self._held[oldest]
        return unpacked
