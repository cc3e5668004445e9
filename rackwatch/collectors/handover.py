"""How the driver's users let go of it for a reset, and take it up again.

It rests on two file locks in the agent's directory, so it ends with the reset, however that dies.
A reset asks by holding the first. Each user shares the second, so once the reset has that too,
all have let go.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from rackwatch.collectors.source import Source
from rackwatch.collectors.state import as_owner, try_lock
from rackwatch.core.records import Item

_ASKING, _USING = "handover.lock", "driver.lock"
_LONGEST_S = 900  # More than a reset allows itself. One that is frozen must not blind the agent.

log = logging.getLogger(__name__)


@contextmanager
def driver_to_ourselves(directory: Path, wait_s: float) -> Iterator[bool]:
    """Asks the driver's users to stay away until the block ends. Gives whether they have let go."""
    with ExitStack() as stack:
        with as_owner(directory):
            locks = (try_lock(directory / name, wait_s) for name in (_ASKING, _USING))
            is_ours = all(lock and stack.enter_context(lock) for lock in locks)
        yield is_ours


class Lease:
    """One user's leave to have the driver open."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._lock: IO[bytes] | None = None
        self._has_warned = False

    def renew(self) -> bool:
        """False while a reset wants the driver: close that, and then `give_up`."""
        if self._directory is None:
            return True
        try:
            if not (probe := try_lock(self._directory / _ASKING, shared=True)):
                return False
            probe.close()
            self._lock = self._lock or try_lock(self._directory / _USING, shared=True)
        except OSError as error:  # A failing disk is no reason to stop watching the GPUs.
            if not self._has_warned:
                log.warning("a reset cannot ask for the driver: %s", error)
            self._has_warned = True
            return True
        return self._lock is not None

    def give_up(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None


class Yielding:
    """A source that holds the driver open, but is closed and silent while a reset wants it."""

    def __init__(self, source: Source, directory: Path | None) -> None:
        self._source, self._lease = source, Lease(directory)
        self._asked_at = math.inf

    def read(self, now_ms: int) -> list[Item]:
        if self._lease.renew():
            self._asked_at = math.inf
        elif self._asked_at == math.inf:
            log.info("letting go of the driver for a reset")
            self._asked_at = time.monotonic()
            self.close()
        if 0 <= time.monotonic() - self._asked_at < _LONGEST_S:
            return []
        return self._source.read(now_ms)

    def close(self) -> None:
        self._source.close()
        self._lease.give_up()
