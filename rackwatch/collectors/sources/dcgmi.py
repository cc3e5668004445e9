"""Follows `dcgmi dmon`, for nodes that run DCGM's host engine and no exporter."""

import os
import subprocess
import threading
import time
from collections import deque

from rackwatch.collectors.formats.dcgmi import ROW, Dmon
from rackwatch.collectors.handover import Yielding
from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.feed import Feed
from rackwatch.core.aliases import aliases
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import DcgmiSettings
from rackwatch.core.times import now_ms as clock_ms
from rackwatch.core.times import to_iso

_FROZEN_S = 120
_ROUND_S = 0.2  # A round's rows all come within this.


class _Process:
    """A running `dcgmi dmon`. Its rows carry no time, so a thread stamps them as they come."""

    def __init__(self, command: list[str]) -> None:
        self.rows: deque[str] = deque(maxlen=100_000)
        self.said: deque[str] = deque(maxlen=3)
        self.spoke = threading.Event()
        self.heard_s = time.monotonic()
        terminal, theirs = os.openpty()  # Into a pipe, the C library would hold rows back.
        try:
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs
            )
        except OSError:
            os.close(terminal)
            raise
        finally:
            os.close(theirs)
        self._thread = threading.Thread(target=self._follow, args=(terminal,), daemon=True)
        self._thread.start()

    def _follow(self, terminal: int) -> None:
        try:
            with open(terminal, errors="replace") as output:
                for line in map(str.strip, output):
                    if line.startswith("GPU ") and ROW.fullmatch(line):
                        self.rows.append(f"{to_iso(clock_ms())} {line}")
                        self.heard_s = time.monotonic()
                        self.spoke.set()
                    elif line and not line.startswith(("#", "ID", "Id")):
                        self.said.append(line)
        except OSError:
            pass  # EIO is how a terminal says that its program has ended.
        finally:
            self.spoke.set()

    @property
    def talking(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> bool:
        """Gently first, as killing a DCGM client can freeze a GPU. False if it will not die."""
        for end in (self.child.terminate, self.child.kill):
            end()
            try:
                self.child.wait(2)
            except subprocess.TimeoutExpired:
                continue
            return True
        return False


class Dcgmi:
    """The source that reads GPUs by following a `dcgmi dmon` process."""

    def __init__(self, settings: DcgmiSettings, node: str, patience_s: float = 10) -> None:
        self._settings, self._node = settings, node
        self._patience_s = patience_s + 2 * settings.interval_s
        self._process: _Process | None = None
        self._feed: Feed | None = None
        # Columns are taken by number, since their tags change between versions.
        self._parser = Dmon(headings=map(str, settings.fields))
        self._series_count = 0

    def read(self, now_ms: int) -> list[Item]:
        process = self._process or self._start()
        rows = [process.rows.popleft() for _ in range(len(process.rows))]
        if not rows:
            self._check(process)
            return []
        samples = self._parser.feed(rows)
        if not len(samples.series):
            raise UnavailableError(f"dcgmi's rows do not fit `fields`: {rows[0]!r}")
        feed = self._feed = self._feed or Feed("dcgmi", self._node, aliases(), _FROZEN_S)
        if self._series_count != len(self._parser.series):
            self._series_count = len(self._parser.series)
            feed.learn(list(self._parser.series))
        items = feed.items(samples, now_ms)
        if feed.is_frozen(now_ms):
            self.close()
            raise UnavailableError("dcgmi repeats the same values; restart DCGM's host engine")
        return items

    def _start(self) -> _Process:
        settings = self._settings
        fields, delay_ms = ",".join(map(str, settings.fields)), round(1000 * settings.interval_s)
        try:
            self._process = _Process([*settings.command, "dmon", "-e", fields, "-d", str(delay_ms)])
        except FileNotFoundError:
            raise AbsentError(f"{settings.command[0]} is not installed") from None
        except OSError as error:
            raise UnavailableError(f"cannot run {settings.command[0]}: {error.strerror}") from None
        self._process.spoke.wait(self._patience_s)
        time.sleep(_ROUND_S)
        return self._process

    def _check(self, process: _Process) -> None:
        """Ends a process that has stopped or stalled, so that the next reading starts another."""
        if not process.talking:
            problem = "has ended"
        elif time.monotonic() - process.heard_s > self._patience_s:
            problem = f"has printed no row for {self._patience_s:.0f} s"
        else:
            return
        self.close()
        said = f" ({' '.join(process.said)})" if process.said else ""
        raise UnavailableError(f"dcgmi dmon {problem}{said}; check DCGM's host engine")

    def close(self) -> None:
        # One that is stuck in the driver is kept, so that no others pile up behind it.
        if self._process and self._process.stop():
            self._process = None


def make(setup: Setup) -> list[Polled]:
    if setup.is_standby:
        return []
    settings = setup.site.agent.dcgmi
    source = Yielding(Dcgmi(settings, setup.node), setup.state_dir)
    return [Polled("dcgmi", source, settings.interval_s)]
