"""Gives a time to every line of a saved log, without ever asking what the time is now."""

import itertools
import re
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from rackwatch.collectors.formats.log_lines import ASSUMED_YEAR, LogLine, split_stamp, wall_ms

_JOURNAL_END = re.compile(r"-- (?:Logs|Journal) begins? at .* ends? at (.*?)\.? --")
_DATE = re.compile(r"(2[01][0-9]{2})[-/]([0-9]{2})[-/]([0-9]{2})")
_AUDIT_TIME = re.compile(r"audit\((1[0-9]{9})\.")
_SLACK = timedelta(days=2)  # For time zones, and for clocks that have been set back.

# A clock is put right soon after a boot, by as much as any two time zones differ.
_YOUNG = timedelta(minutes=10)
_MAX_STEP = timedelta(hours=26)


class Moment(NamedTuple):
    """A line's place in time until the whole log has been seen."""

    wall: datetime | None = None
    new_years: int | None = None  # How many came before it, if its date has no year.
    offset_ms: int = 0  # For a line with no date.
    is_uptime: bool = False
    boot: int | None = None  # The number of its boot, if the clock may yet be set back in it.


@dataclass
class _Host:
    """How the dates of one host's lines have run so far."""

    last: datetime
    uptime_ms: int | None = None
    boot: int | None = None
    booted: datetime | None = None
    forward: int = 0  # Steps forward, less steps back. `journalctl -r` makes it negative.


def _in_year(wall: datetime, year: int) -> datetime:
    return wall.replace(year=year, day=1) + timedelta(days=wall.day - 1)


def _naive(wall: datetime) -> datetime:
    return wall.replace(tzinfo=None)


def _is_boot(line: LogLine) -> bool:
    return line.after_boot_marker or line.message.startswith("Linux version")


def _is_same_boot(before_ms: int | None, after_ms: int | None, step: timedelta) -> bool:
    """Whether a step back is the clock's, and not the start of an older file that was appended."""
    if before_ms is None or after_ms is None:
        return -step <= _MAX_STEP
    return timedelta() <= timedelta(milliseconds=after_ms - before_ms) < _YOUNG


class LogClock:
    """The clock that gives a time to every line of a saved log.

    `observe` every line in order, and only then ask for dates and times.
    """

    def __init__(self, zone: tzinfo, interval_ms: int) -> None:
        self.written: datetime | None = None  # No line is later than this.
        self.assumed_year = False
        self._zone, self._interval_ms = zone, interval_ms
        self._first_year: int | None = None
        self._new_years = 0
        self._yearless: datetime | None = None
        self._dated: datetime | None = None
        self._last = Moment(offset_ms=-interval_ms)
        self.has_times = False
        self._boots_ms: dict[tuple[str, str], tuple[int, int]] = {}  # The last boot and line.
        self._dates: tuple[Moment, Moment] | None = None  # The first and the last.
        self._top_uptime_ms = 0
        self._hosts: dict[tuple[str, str], _Host] = {}
        self._boot_numbers = itertools.count()
        self._steps: dict[int, tuple[timedelta, _Host]] = {}  # By boot.

    @property
    def has_dates(self) -> bool:
        return self._dates is not None

    def observe(self, line: LogLine, log: str = "") -> Moment:
        """`log` tells apart the logs in one file, each of which has its own uptime."""
        if line.wall:
            if line.has_year:
                self._dated = line.wall
            else:
                self._count_new_years(line.wall)
                self._look_for_year(line.wall, line.message)
            new_years = None if line.has_year else self._new_years
            running = _naive(line.wall) + timedelta(days=366 * (new_years or 0))
            self._last = Moment(line.wall, new_years, boot=self._young_boot(line, log, running))
            self._dates = (self._dates[0] if self._dates else self._last), self._last
        elif line.uptime_ms is not None:
            uptime_ms = self._since_first_boot(line, log, line.uptime_ms)
            self._top_uptime_ms = max(self._top_uptime_ms, uptime_ms)
            self._last = Moment(offset_ms=uptime_ms, is_uptime=True)
        else:
            if (end := _JOURNAL_END.match(line.message)) and (stamp := split_stamp(end[1])):
                self.written = stamp[0]
            if not self.has_times:
                self._last = Moment(offset_ms=self._last.offset_ms + self._interval_ms)
            return self._last
        self.has_times = True
        # dmesg without a clock set says 1970, which is no guide to its neighbours' year.
        if self._first_year is None and self._yearless and self._dated and self._dated.year > 1970:
            self._take_year(self._yearless, self._dated)
        return self._last

    def _young_boot(self, line: LogLine, log: str, wall: datetime) -> int | None:
        """Notes a step back to before the boot, which would then end the faults after it."""
        host = self._hosts.setdefault((log, line.host), _Host(wall))
        step = wall - host.last
        host.forward += (step > timedelta()) - (step < timedelta())
        if _is_boot(line):
            if not (host.booted and host.boot is not None and wall == host.booted):
                host.boot, host.booted = next(self._boot_numbers), wall
        elif host.booted and host.boot is not None:
            if wall < host.booted and _is_same_boot(host.uptime_ms, line.uptime_ms, step):
                self._steps[host.boot] = step, host
                host.forward += 1
            if not host.booted <= wall < host.booted + _YOUNG:
                host.boot = None
        host.last = wall
        host.uptime_ms = line.uptime_ms
        return host.boot

    def step_ms(self, moment: Moment) -> int:
        """How far the clock was moved after this line, early in its boot."""
        if moment.boot not in self._steps:
            return 0
        step, host = self._steps[moment.boot]
        return 0 if host.forward < 0 else step // timedelta(milliseconds=1) - 1

    def _since_first_boot(self, line: LogLine, log: str, uptime_ms: int) -> int:
        """Uptime starts again at each boot, but a later boot's lines must stay later."""
        boot_ms, last_ms = self._boots_ms.get((log, line.host), (0, 0))
        if _is_boot(line) and boot_ms + uptime_ms < last_ms:
            boot_ms = last_ms + 1
        self._boots_ms[log, line.host] = boot_ms, max(last_ms, boot_ms + uptime_ms)
        return boot_ms + uptime_ms

    def _count_new_years(self, wall: datetime) -> None:
        months = wall.month - (self._yearless or wall).month
        # Hosts' lines interleave, so December can also come just after January.
        self._new_years += (months < -5) - (months > 9)
        self._yearless = wall

    def _look_for_year(self, wall: datetime, message: str) -> None:
        if self._first_year is not None:
            return
        date = _DATE.search(message)
        if date and (int(date[2]), int(date[3])) == (wall.month, wall.day):
            self._first_year = int(date[1]) - self._new_years
        elif audit := _AUDIT_TIME.search(message):
            self._take_year(wall, datetime.fromtimestamp(int(audit[1]), self._zone))

    def _take_year(self, wall: datetime, near: datetime) -> None:
        years = (near.year - 1, near.year, near.year + 1)
        year = min(years, key=lambda year: abs(_naive(_in_year(wall, year)) - _naive(near)))
        self._first_year = year - self._new_years

    def date(self, moment: Moment) -> datetime | None:
        wall, new_years = moment.wall, moment.new_years
        if wall is None or new_years is None:
            return wall
        if self.written:
            dated = _in_year(wall, self.written.year)
            too_late = _naive(dated) > _naive(self.written) + _SLACK
            return _in_year(wall, self.written.year - too_late)
        self.assumed_year |= self._first_year is None
        return _in_year(wall, min(max((self._first_year or ASSUMED_YEAR) + new_years, 1970), 2199))

    def time_ms(self, moment: Moment) -> int:
        """With no date, it counts from zero."""
        wall = self.date(moment)
        return (
            max(0, wall_ms(wall, self._zone) + self.step_ms(moment)) if wall else moment.offset_ms
        )

    def nearest_ms(self, moment: Moment) -> int:
        """Like `time_ms`, but a line with no date goes beside those that have one."""
        if moment.wall or not self._dates:
            return self.time_ms(moment)
        first, last = self._dates
        if moment.is_uptime:
            return max(0, self.time_ms(last) - self._top_uptime_ms + moment.offset_ms)
        return self.time_ms(first)
