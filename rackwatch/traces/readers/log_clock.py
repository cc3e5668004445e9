"""Gives a time to every line of a saved log, without ever asking what the time is now."""

import re
from datetime import datetime, timedelta, tzinfo

from rackwatch.collectors.formats.log_lines import ASSUMED_YEAR, LogLine, split_stamp, wall_ms

_JOURNAL_END = re.compile(r"-- (?:Logs|Journal) begins? at .* ends? at (.*?)\.? --")
_DATE = re.compile(r"(2[01][0-9]{2})[-/]([0-9]{2})[-/]([0-9]{2})")
_AUDIT_TIME = re.compile(r"audit\((1[0-9]{9})\.")
_SLACK = timedelta(days=2)  # For time zones, and for clocks that have been set back.

# A line's place in time until the whole log has been seen: its date if any, the number of New
# Years before it if the date has no year, and the milliseconds to add.
Moment = tuple[datetime | None, int | None, int]


def _in_year(wall: datetime, year: int) -> datetime:
    return wall.replace(year=year, day=1) + timedelta(days=wall.day - 1)


def _naive(wall: datetime) -> datetime:
    return wall.replace(tzinfo=None)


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
        self._last: Moment = (None, None, -interval_ms)
        self._has_times = False
        self._boots_ms: dict[tuple[str, str], tuple[int, int]] = {}  # The last boot and line.

    def observe(self, line: LogLine, log: str = "") -> Moment:
        """`log` tells apart the logs in one file, each of which has its own uptime."""
        if line.wall and line.has_year:
            self._dated = line.wall
            self._last = line.wall, None, 0
        elif line.wall:
            self._count_new_years(line.wall)
            self._look_for_year(line.wall, line.message)
            self._last = line.wall, self._new_years, 0
        elif line.uptime_ms is not None:
            self._last = None, None, self._since_first_boot(line, log, line.uptime_ms)
        else:
            if (end := _JOURNAL_END.match(line.message)) and (stamp := split_stamp(end[1])):
                self.written = stamp[0]
            if not self._has_times:
                self._last = None, None, self._last[2] + self._interval_ms
            return self._last
        self._has_times = True
        # dmesg without a clock set says 1970, which is no guide to its neighbours' year.
        if self._first_year is None and self._yearless and self._dated and self._dated.year > 1970:
            self._take_year(self._yearless, self._dated)
        return self._last

    def _since_first_boot(self, line: LogLine, log: str, uptime_ms: int) -> int:
        """Uptime starts again at each boot, but a later boot's lines must stay later."""
        boot_ms, last_ms = self._boots_ms.get((log, line.host), (0, 0))
        restarted = line.after_boot_marker or line.message.startswith("Linux version")
        if restarted and boot_ms + uptime_ms < last_ms:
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
        wall, new_years, _ = moment
        if wall is None or new_years is None:
            return wall
        if self.written:
            dated = _in_year(wall, self.written.year)
            too_late = _naive(dated) > _naive(self.written) + _SLACK
            return _in_year(wall, self.written.year - too_late)
        self.assumed_year |= self._first_year is None
        return _in_year(wall, min(max((self._first_year or ASSUMED_YEAR) + new_years, 1970), 2199))

    def time_ms(self, moment: Moment) -> int:
        wall = self.date(moment)
        return wall_ms(wall, self._zone) if wall else moment[2]
