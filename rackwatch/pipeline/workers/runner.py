"""Runs a worker in a thread, waits out outages, and reports anything else as a failure."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Protocol, TypeVar

from rackwatch.core.errors import InputError, UnavailableError

logger = logging.getLogger(__name__)

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 3.0

T = TypeVar("T")


class Worker(Protocol):
    """One job of a service, done in short steps on one thread."""

    def step(self) -> object:
        """Blocks for about half a second at most. After `UnavailableError` it is called again."""

    def lag(self) -> int:
        """Records that it has yet to read. Other threads call this."""

    def close(self) -> None: ...


class PeriodicWorker(Worker):
    """A worker that the clock drives. It reads no log, so it never lags and holds nothing open."""

    def lag(self) -> int:
        return 0

    def close(self) -> None:
        pass


class _Stopped(Exception):
    """The runner was told to stop while it waited out an outage."""


class Runner:
    """The thread that keeps one worker going.

    `make` runs in the thread too, so that one worker's slow start holds up no other.
    """

    def __init__(
        self, name: str, make: Callable[[], Worker], fail: Callable[[BaseException], None]
    ) -> None:
        self.name = name
        self.worker: Worker | None = None
        self.trouble: str | None = None  # Why it cannot work now.
        self._make, self._fail = make, fail
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def started(self) -> bool:
        return self.worker is not None or self.trouble is not None

    def lag(self) -> int | None:
        try:
            return self.worker.lag() if self.worker else None
        except UnavailableError:  # The worker's next step reports it.
            return None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self, timeout_s: float) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _run(self) -> None:
        try:
            with closing(self._patiently(self._make)) as worker:
                self.worker = worker
                while not self._stopping.is_set():
                    self._patiently(worker.step)
        except (_Stopped, UnavailableError) as error:
            logger.warning("%s stopped in an outage and will resume later: %s", self.name, error)
        except InputError as error:
            self._fail(error)
        except BaseException as error:
            logger.exception("%s failed", self.name)
            self._fail(error)

    def _patiently(self, attempt: Callable[[], T]) -> T:
        wait_s = _FIRST_RETRY_S
        while True:
            try:
                result = attempt()
            except UnavailableError as error:
                if self.trouble is None:
                    logger.warning("%s is waiting: %s", self.name, error)
                self.trouble = str(error)
                if self._stopping.wait(wait_s):
                    raise _Stopped(self.trouble) from None
                wait_s = min(2 * wait_s, _LONGEST_RETRY_S)
            else:
                if self.trouble is not None:
                    logger.info("%s is working again", self.name)
                    self.trouble = None
                return result
