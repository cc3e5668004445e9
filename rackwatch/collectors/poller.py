"""One source and the one thread that reads it, so that it fails and blocks alone."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from rackwatch.collectors.setup import PartialError, Polled
from rackwatch.collectors.source import AbsentError
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.times import now_ms

State = Literal["starting", "up", "down", "absent"]
Deliver = Callable[[str, list[Item]], bool]  # Returns whether the events would survive a crash.

_ABSENT_RETRY_S = 60
_LONGEST_WAIT_S = 1  # So that a source that waits for news also sees that it must stop.

log = logging.getLogger(__name__)


class Status(NamedTuple):
    """A source's state, with how long its reading took and the cause of any failure."""

    state: State
    duration_s: float = 0
    cause: str = ""
    hung: bool = False


def until_next(interval_s: float, phase_s: float = 0) -> float:
    """Seconds to the next multiple on the wall clock, so that a fleet samples together."""
    margin_s = interval_s / 100  # Waking a little early must not give the same turn twice.
    return interval_s - (time.time() - phase_s + margin_s) % interval_s + margin_s


class Poller:
    """One source and the one thread that reads it, so that it fails and blocks alone."""

    def __init__(self, polled: Polled, least_interval_s: float, deliver: Deliver) -> None:
        self.name = polled.name
        self._polled, self._deliver = polled, deliver
        self._interval_s = max(polled.interval_s, least_interval_s)
        self._status = Status("starting")
        self._has_worked = False
        self._reading_since: float | None = None
        self._has_read = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def status(self) -> Status:
        since = self._reading_since
        if since is not None and (taken_s := time.monotonic() - since) >= self._polled.deadline_s:
            cause = f"a reading has not ended in {self._polled.deadline_s:g} s"
            return Status("down", taken_s, cause, hung=True)
        return self._status

    def start(self, stop: threading.Event) -> None:
        """It reads once even if `stop` is already set."""
        self._reading_since = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=[stop], name=self.name, daemon=True)
        self._thread.start()

    def wait_for_reading(self, timeout_s: float | None = None) -> None:
        """Waits for the first reading; by default, until that has hung."""
        since = self._reading_since or time.monotonic()
        self._has_read.wait(timeout_s or since + self._polled.deadline_s - time.monotonic())

    def join(self, timeout_s: float) -> None:
        if self._thread:
            self._thread.join(max(0, timeout_s))

    def _run(self, stop: threading.Event) -> None:
        absent_s = 0.0
        while True:
            self._poll()
            self._has_read.set()
            if self._status.state == "absent":  # It may only be late, as a driver is at a boot.
                absent_s = min(2 * absent_s + self._interval_s, _ABSENT_RETRY_S)
                stop.wait(absent_s)
            elif not (self._polled.wait and self._status.state == "up"):
                stop.wait(until_next(self._interval_s))
            if stop.is_set():
                return self._polled.source.close()

    def _poll(self) -> None:
        began = time.monotonic()
        try:
            if self._polled.wait and self._status.state == "up":
                self._polled.wait(min(self._interval_s, _LONGEST_WAIT_S))
            began = self._reading_since = time.monotonic()
            items, state, cause = self._read()
            duration_s = time.monotonic() - began
            if items and self._deliver(self.name, items) and self._polled.commit:
                self._polled.commit()
        except Exception as error:  # A bug in one source must not stop the others.
            state, cause = "down", f"{type(error).__name__}: {error}"
            duration_s = time.monotonic() - began
            if self._status.state != "down":
                log.exception("source %s has failed", self.name)
        if state != self._status.state:
            if state == "down":
                log.warning("source %s is down: %s", self.name, cause)
            elif self._status.state == "down":
                log.info("source %s is %s", self.name, "up again" if state == "up" else state)
        self._has_worked |= state == "up"
        self._status, self._reading_since = Status(state, duration_s, cause), None

    def _read(self) -> tuple[list[Item], State, str]:
        try:
            return self._polled.source.read(now_ms()), "up", ""
        except AbsentError as error:
            return [], "down" if self._has_worked else "absent", str(error)  # It has vanished.
        except (UnavailableError, InputError) as error:
            return error.items if isinstance(error, PartialError) else [], "down", str(error)
