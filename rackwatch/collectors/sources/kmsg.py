"""The kernel log, from the start of the boot: /dev/kmsg, or a file that grows."""

import logging
import os
import re
import select
import stat
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from rackwatch.collectors.boot import REREAD_FILE, this_boot
from rackwatch.collectors.formats.kernel_messages import KernelMessages, kernel_message
from rackwatch.collectors.formats.log_lines import LineParser, LogLine
from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.state import recall, remember
from rackwatch.core.errors import UnavailableError
from rackwatch.core.kernel_patterns import pattern_table
from rackwatch.core.records import Event, Inventory, Item
from rackwatch.core.times import LATEST_MS, to_datetime

DEVICE = Path("/dev/kmsg")

_POLL_S = 0.05
_CHUNK_BYTES = 2**16  # The device refuses a read that its next record would not fit.
_MAX_LINES = 2000  # Of interest, in one reading.
_MAX_DRIFT_MS = 2000
_MAX_ZEROS = 1000
_RECORD = re.compile(rb"[0-9]+,([0-9]{1,19}),")
_PROPERTIES = (b" SUBSYSTEM=", b" DEVICE=")  # What the device adds under a record.

log = logging.getLogger(__name__)


def make(setup: Setup) -> list[Polled]:
    source = KernelLog(setup)
    return [Polled("kmsg", source, wait=source.wait, commit=source.commit)]


@dataclass(frozen=True)
class Cursor:
    """The place reached in the kernel log, which is saved so that a restart can carry on."""

    boot_id: str
    stream: str  # The boot's id for the device, and a checksum of the first line for a file.
    zero_ms: int  # The time at which the log's clock read zero.
    position: int = 0  # The first sequence number, or byte of a file, that is not yet dealt with.
    boot_position: int = 0  # Where this boot began, in a file that outlives boots.
    rewound_from: int = 0
    earlier_zeros: tuple[tuple[int, int], ...] = ()  # Each after the last position that it dated.
    version: Literal[1] = 1

    @property
    def dated_position(self) -> int:
        """How far lines have been given their times."""
        return max(self.position, self.rewound_from)

    def zero_ms_at(self, position: int) -> int:
        return next((ms for last, ms in self.earlier_zeros if position <= last), self.zero_ms)


class _Lines:
    """An open log. Each line comes with the position of the one after it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self.position = 0
        self._rest, self._at_end = b"", False
        self._ready = select.poll()
        self._ready.register(self._descriptor, select.POLLIN)

    def close(self) -> None:
        os.close(self._descriptor)

    def first_line_checksum(self) -> str:
        first, newline, _ = os.pread(self._descriptor, _CHUNK_BYTES, 0).partition(b"\n")
        return str(zlib.crc32(first)) if newline else ""

    def was_replaced(self) -> bool:
        held = os.fstat(self._descriptor)
        moved = self._path.exists() and not os.path.samestat(held, self._path.stat())
        return moved or held.st_size < self.position

    def has_more(self, timeout_s: float) -> bool:
        if not self._at_end:
            return bool(self._ready.poll(timeout_s * 1000))
        deadline = time.monotonic() + timeout_s  # At its end a file always polls as ready.
        while os.fstat(self._descriptor).st_size <= self.position + len(self._rest):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_S)
        return True

    def chunks(self, whole: bool) -> Iterator[list[tuple[int, bytes]]]:
        """With `whole`, a last line that has no end is taken as it is."""
        while True:
            try:
                data = os.read(self._descriptor, _CHUNK_BYTES)
            except BlockingIOError:
                self._at_end = False
                return
            except BrokenPipeError:
                continue  # The ring has overtaken us. The next record's number shows by how much.
            self._at_end = not data
            if not data and not (whole and self._rest):
                return
            *lines, self._rest = (self._rest + (data or b"\n")).split(b"\n")
            if len(self._rest) > _CHUNK_BYTES:  # No line is this long, and memory is bounded.
                lines, self._rest = [*lines, self._rest[:-1]], b""
            yield [(self._advance(line), line) for line in lines]

    def _advance(self, line: bytes) -> int:
        if self.is_file:
            self.position += len(line) + 1
        elif record := _RECORD.match(line):
            if self.position and (missed := int(record[1]) - self.position) > 0:
                log.warning("the kernel overwrote %d lines of its log before we read them", missed)
            self.position = int(record[1]) + 1
        return self.position


class KernelLog:
    """The source that follows the kernel log from the start of the boot."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._path = setup, setup.flags.kmsg or DEVICE
        self._file = setup.state_file("kmsg.json")
        self._reread_file = setup.state_file(REREAD_FILE)
        self._boot_ms = 0
        self._lines: _Lines | None = None
        self._cursor = Cursor("", "", 0)
        self._handed_over = 0  # The position after the last line that gave an event.
        self._caught_up = False
        self._table = pattern_table(setup.site.kernel_patterns)
        self._parser, self._messages = LineParser(), KernelMessages(self._table)

    def read(self, now_ms: int) -> list[Item]:
        try:
            if self._reread_file and self._reread_file.exists():
                self._rewind(self._reread_file)
            lines = self._lines or self._open()
            if lines.is_file and not self._cursor.stream:
                self._recall_cursor(lines)
            items = self._items(now_ms, lines)
            if lines.is_file and self._caught_up and lines.was_replaced():
                self.close()
        except OSError as error:
            self.close()
            if isinstance(error, FileNotFoundError) and not self._setup.flags.kmsg:
                raise AbsentError(f"there is no {DEVICE}; mount it into a container") from None
            cure = "; the agent needs CAP_SYSLOG" if isinstance(error, PermissionError) else ""
            raise UnavailableError(f"{self._path}: {error.strerror}{cure}") from None
        return items

    def wait(self, timeout_s: float) -> bool:
        # Also lets a burst gather, so that a storm of lines is not a storm of readings.
        time.sleep(min(timeout_s, _POLL_S) if self._lines else timeout_s)
        return bool(self._lines and self._lines.has_more(max(0, timeout_s - _POLL_S)))

    def commit(self) -> None:
        if self._handed_over > self._cursor.position:
            self._cursor = replace(self._cursor, position=self._handed_over)
            remember(self._cursor, self._file)

    def close(self) -> None:
        if self._lines:
            self._lines.close()
        self._lines = None

    def _open(self) -> _Lines:
        lines = self._lines = _Lines(self._path)
        self._parser, self._messages = LineParser(), KernelMessages(self._table)
        self._caught_up = False
        self._recall_cursor(lines)
        return lines

    def _rewind(self, request: Path) -> None:
        """Goes back to the boot, because its events were lost or it has been dated afresh."""
        self.close()
        self._open()
        old = self._cursor
        self._cursor = replace(old, position=old.boot_position, rewound_from=old.dated_position)
        self._handed_over = old.boot_position
        remember(self._cursor, self._file)
        request.unlink()

    def _recall_cursor(self, lines: _Lines) -> None:
        boot = this_boot(self._setup)
        stream = lines.first_line_checksum() if lines.is_file else boot.id
        cursor = recall(Cursor, self._file)
        if not cursor or cursor.stream != stream or self._is_past_the_end(cursor, lines):
            cursor = Cursor(boot.id, stream, boot.time_ms)
        elif cursor.boot_id != boot.id:
            cursor = Cursor(boot.id, stream, boot.time_ms, cursor.position, cursor.position)
        self._cursor, self._handed_over, self._boot_ms = cursor, cursor.position, boot.time_ms

    def _is_past_the_end(self, cursor: Cursor, lines: _Lines) -> bool:
        return lines.is_file and cursor.position > self._path.stat().st_size

    def _items(self, now_ms: int, lines: _Lines) -> list[Item]:
        live, self._caught_up = self._caught_up, True
        found: list[tuple[int, LogLine, str]] = []
        for chunk in lines.chunks(whole=self._file is None):
            for position, text in chunk:
                if text.startswith(_PROPERTIES):
                    continue
                line = self._parser.parse(text.decode(errors="replace"))
                if line and (message := kernel_message(line, self._table)):
                    found.append((position, line, message))
            if len(found) >= _MAX_LINES and self._file:
                self._caught_up = False
                break
        if found and found[-1][0] > self._cursor.dated_position and not found[-1][1].wall:
            self._follow_the_clock(now_ms - _uptime_ms(*found[-1][:2]), live)
        items: list[Item] = []
        for position, line, message in found:
            time_ms = min(max(0, self._time_ms(now_ms, position, line)), LATEST_MS)
            # Lines that were dealt with are fed too, since later ones depend on them.
            made = list(self._messages.feed(time_ms, self._setup.node, message, line.count))
            if position > self._cursor.position and (fresh := list(filter(_is_ours, made))):
                items += fresh
                self._handed_over = position
        return items

    def _follow_the_clock(self, zero_ms: int, live: bool) -> None:
        """The log's clock drifts from the wall's, which may also be set. `zero_ms` fits it to now.

        The new zero is on disk before any event uses it, and the lines that used the old one keep
        that, so a line that is read again gets the same time.
        """
        drift_ms = zero_ms - self._cursor.zero_ms
        wrong = drift_ms < -_MAX_DRIFT_MS or (live and drift_ms > _MAX_DRIFT_MS)
        if wrong:
            old = max(self._handed_over, self._cursor.dated_position), self._cursor.zero_ms
            earlier = (*self._cursor.earlier_zeros, old)[-_MAX_ZEROS:]
            moved = replace(self._cursor, zero_ms=zero_ms, earlier_zeros=earlier)
            if remember(moved, self._file):
                self._cursor = moved

    def _time_ms(self, now_ms: int, position: int, line: LogLine) -> int:
        if line.wall is None:
            uptime_ms = _uptime_ms(position, line)
            time_ms = self._cursor.zero_ms_at(position) + uptime_ms
            # A boot that has been dated afresh would end the faults that it has overtaken.
            return self._boot_ms + uptime_ms if time_ms < self._boot_ms <= now_ms else time_ms
        wall = line.wall if line.has_year else _latest_such_date(line.wall, to_datetime(now_ms))
        return round(wall.timestamp() * 1000)  # With no zone, it is this machine's time.


def _uptime_ms(position: int, line: LogLine) -> int:
    return position if line.uptime_ms is None else line.uptime_ms  # Any steady count will do.


def _latest_such_date(wall: datetime, now: datetime) -> datetime:
    days = timedelta(days=wall.day - 1)
    this_year, last_year = (wall.replace(year=now.year - back, day=1) + days for back in (0, 1))
    return last_year if this_year.timestamp() > now.timestamp() + 86_400 else this_year


def _is_ours(item: Event | Inventory) -> bool:
    return not isinstance(item, Event) or item.code != "node.boot"  # The agent announces the boot.
