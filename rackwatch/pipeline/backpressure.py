"""Keeps fast senders from outrunning the workers, so that what is acknowledged is soon readable."""

import threading
import time
from collections import deque
from collections.abc import Callable

_TICKS = 5  # Records that may be unread although they never came this way.
_RECORD_BYTES = 1024  # The work of one record, however small, in bytes of samples.


class Backpressure:
    """The gate that makes appends wait while the workers have much to read.

    If waiting does not help, a worker is in an outage. Holding telemetry back would then blind the
    others, so the gate stays open until every worker has caught up.
    """

    def __init__(
        self, lag: Callable[[], int], max_unread_bytes: int = 2**27, patience_s: float = 5
    ) -> None:
        self._lag, self._max_unread_bytes, self._patience_s = lag, max_unread_bytes, patience_s
        # The records and bytes of the newest appends that together fit the allowance.
        self._newest: deque[tuple[int, int]] = deque()
        self._records = self._bytes = 0
        self._suspended = True  # A backlog from before the start is an outage's too.
        self._lock = threading.Lock()

    def admit(self, records: int, decoded_bytes: int) -> None:
        with self._lock:
            deadline = time.monotonic() + self._patience_s
            while (behind := self._lag() > self._records + _TICKS) and not self._suspended:
                time.sleep(0.02)
                self._suspended = time.monotonic() > deadline
            self._suspended = behind
            size = decoded_bytes + records * _RECORD_BYTES
            self._newest.append((records, size))
            self._records, self._bytes = self._records + records, self._bytes + size
            while self._bytes > self._max_unread_bytes:
                records, size = self._newest.popleft()
                self._records, self._bytes = self._records - records, self._bytes - size
