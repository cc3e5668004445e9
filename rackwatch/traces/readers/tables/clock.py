"""A table's time column as instants: epochs in any unit, dates in any order, local time."""

import re
from contextlib import suppress
from datetime import UTC, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.errors import InputError
from rackwatch.core.times import LATEST_MS, to_datetime
from rackwatch.traces.readers.base import DateOrder, Hints, Warn
from rackwatch.traces.readers.tables.cells import NumberReader, floats, is_numeric, tidy
from rackwatch.traces.readers.tables.dates import DAY_MS, TIME_OF_DAY, Dates
from rackwatch.traces.readers.tables.units import Unit

_HOUR_MS = 3_600_000
_QUARTER_MS = _HOUR_MS // 4  # Clocks are only ever changed on a quarter hour.
_SPREADSHEET_EPOCH_DAY = 25_569
_SPREADSHEET_DAYS = (40_000, 60_000)  # 2009 to 2064.
_LEAST_EPOCH_S = 1e8  # 1973. A smaller number is time since the start.
_EPOCH = re.compile(r"\+?(?!20\d{12}$)\d+([.,]\d*)?([eE]\+?\d+)?")
_YEAR_FIRST = re.compile(r"\d{4}[-/]")


class AmbiguousDatesError(InputError):
    """The error for dates that so far read as well day first as month first.

    Later rows may settle it.
    """


class _LocalTime:
    """The hour that autumn repeats is told apart by the step back in the rows' order."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._last_ms = np.nan
        self._was_repeated = self._second_pass = self._backwards = False

    def _offset_ms(self, wall_ms: float, fold: int) -> float:
        moment = to_datetime(int(wall_ms)).replace(tzinfo=self._zone, fold=fold)
        return (moment.utcoffset() or timedelta()) / timedelta(milliseconds=1)

    def to_utc(self, wall_ms: Floats) -> Floats:
        rows = (wall_ms >= 0) & (wall_ms <= LATEST_MS)
        if self._zone is UTC or not rows.any():
            return wall_ms
        wall = wall_ms[rows]
        quarters, which = np.unique(wall // _QUARTER_MS * _QUARTER_MS, return_inverse=True)
        early, late = (np.array([self._offset_ms(q, f) for q in quarters])[which] for f in (0, 1))
        utc_ms = wall_ms.copy()
        utc_ms[rows] -= np.where(self._in_second_pass(wall, early > late), late, early)
        return utc_ms

    def _in_second_pass(self, wall_ms: Floats, repeated: Bools) -> Bools:
        step = np.diff(wall_ms, prepend=self._last_ms)
        entering = repeated & ~np.r_[self._was_repeated, repeated[:-1]]
        turns = np.flatnonzero(entering | (repeated & (abs(step) >= _HOUR_MS / 2)))
        passes = [self._second_pass]
        for row in turns:
            if entering[row]:  # A file with its newest rows first meets the second pass first.
                self._second_pass = self._backwards = bool(-_HOUR_MS <= step[row] < 0)
            elif (step[row] < 0) != self._backwards:
                self._second_pass = not self._backwards
            passes.append(self._second_pass)
        self._last_ms, self._was_repeated = wall_ms[-1], repeated[-1]
        in_second: Bools = np.repeat(passes, np.diff(turns, prepend=0, append=len(wall_ms)))
        return repeated & in_second


class Clock:
    """A reader of a table's time column.

    It reads batch after batch, since one batch may need another to be understood.
    """

    def __init__(self, hints: Hints, warn: Warn, order: DateOrder | None = None) -> None:
        order = order or hints.date_order
        self._warn = warn
        self._zone_given = hints.timezone is not UTC
        self._local = _LocalTime(hints.timezone)
        self._orders = [order] if order else list(DateOrder)
        self._last_wall_ms = dict.fromkeys(DateOrder, np.nan)
        self._in_days: bool | None = None
        self._day, self._last_time_of_day = 0, np.nan

    @property
    def order(self) -> DateOrder | None:
        """The order of day and month, once it is settled."""
        return self._orders[0] if len(self._orders) == 1 else None

    def read(self, cells: pa.Array, unit: Unit | None) -> Floats:
        """Whole milliseconds since the epoch, or NaN for a cell that is not a time."""
        if pa.types.is_timestamp(cells.type):
            time_ms = _timestamps_ms(cells)
            if cells.type.tz is None:
                time_ms = self._local.to_utc(time_ms)
        elif is_numeric(cells):
            time_ms = self._from_numbers(floats(cells), unit)
        else:
            time_ms = self._from_texts(cells.cast(pa.string()), unit)
        return np.where((time_ms >= 0) & (time_ms <= LATEST_MS), time_ms, np.nan)

    def _from_texts(self, cells: pa.Array, unit: Unit | None) -> Floats:
        runs = pc.run_end_encode(cells)  # The devices of one sweep often share their time.
        texts = pc.ascii_trim_whitespace(runs.values)
        rows = np.repeat(np.arange(len(texts)), np.diff(runs.run_ends.to_numpy(), prepend=0))
        samples = [tidy(text) for text in texts[:50].to_pylist()]
        sample = next((text for text in samples if text[:1].isdigit()), "")
        if _EPOCH.fullmatch(sample):
            return self._from_numbers(_epochs(texts, sample), unit)[rows]
        if _YEAR_FIRST.match(sample):
            iso = pc.replace_substring(texts, "/", "-") if "/" in sample else texts
            zone = "UTC" if re.search(r":.*(Z|[-+][\d:]+)$", sample) else None
            with suppress(pa.ArrowInvalid):  # Then the general way finds the odd cells.
                return self.read(iso.cast(pa.timestamp("ns", zone)), None)[rows]
        dates = Dates.of(texts)
        wall_ms = self._in_settled_order(dates, sample)
        if TIME_OF_DAY.fullmatch(sample):
            wall_ms = self._over_midnight(wall_ms)
        if dates.zone_names and not self._zone_given:
            self._warn(f"times in {dates.zone_names[0]} are read as UTC; give --timezone")
        is_local = np.isnan(dates.offset_ms)
        local_ms = self._local.to_utc(np.where(is_local, wall_ms, np.nan))
        return np.where(is_local, local_ms, wall_ms - dates.offset_ms)[rows]

    def _from_numbers(self, numbers: Floats, unit: Unit | None) -> Floats:
        numbers = np.where(abs(numbers) < 1e20, numbers, np.nan)
        if self._in_days is None:
            self._in_days = unit is None and _are_spreadsheet_days(numbers)
        if self._in_days:
            return self._local.to_utc(np.round((numbers - _SPREADSHEET_EPOCH_DAY) * DAY_MS))
        elapsed_scale = unit.size / 1e6 if unit else 1e3
        epoch_scale = np.select(
            [numbers > 1e17, numbers > 1e14, numbers > 1e11], [1e-6, 1e-3, 1], 1e3
        )
        is_elapsed = numbers * elapsed_scale < _LEAST_EPOCH_S * 1e3
        # Cut to the millisecond as dates are, allowing for a float's error.
        return np.floor(numbers * np.where(is_elapsed, elapsed_scale, epoch_scale) + 5e-4)

    def _in_settled_order(self, dates: Dates, sample: str) -> Floats:
        fits = {order: int(np.isfinite(dates.wall_ms[order]).sum()) for order in self._orders}
        self._orders = [order for order in self._orders if fits[order] == max(fits.values())]
        if re.match(r"\d\d?\.\d", sample) and DateOrder.DMY in self._orders:
            self._orders = [DateOrder.DMY]  # Nobody puts the month first with dots.
        leaps_ms = {}
        for order in self._orders:
            times = np.r_[self._last_wall_ms[order], dates.wall_ms[order]]
            times = times[np.isfinite(times)]
            leaps_ms[order] = abs(np.diff(times)).max(initial=0)
            self._last_wall_ms[order] = times[-1] if len(times) else np.nan
        if min(leaps_ms.values()) < DAY_MS:  # Midnight, read in the wrong order, skips a month.
            self._orders = [order for order in self._orders if leaps_ms[order] < 20 * DAY_MS]
        first, *others = (dates.wall_ms[order] for order in self._orders)
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            flags = " or ".join(f"--date-order {order}" for order in self._orders)
            raise AmbiguousDatesError(f"the day and month in {sample!r} are unclear; give {flags}")
        return first

    def _over_midnight(self, time_of_day_ms: Floats) -> Floats:
        self._warn("the times have no date, so they start on 1970-01-02")
        rows = np.isfinite(time_of_day_ms)
        times = time_of_day_ms[rows]
        day = self._day + np.cumsum(np.diff(times, prepend=self._last_time_of_day) < -DAY_MS / 2)
        if len(times):
            self._day, self._last_time_of_day = int(day[-1]), times[-1]
        time_of_day_ms[rows] += (day + 1) * DAY_MS  # A day late, so that no zone precedes 1970.
        return time_of_day_ms


def _timestamps_ms(cells: pa.Array) -> Floats:
    return floats(cells.cast(pa.timestamp("ms", cells.type.tz), safe=False).cast(pa.int64()))


def _epochs(texts: pa.Array, sample: str) -> Floats:
    if re.fullmatch(r"\d[.,]\d{1,5}E\+\d+", sample) and len(pc.unique(texts)) < 3:
        raise InputError(
            f"a spreadsheet has rounded the timestamps to {sample}; use the original file,"
            " or format the column as a number before saving"
        )
    with suppress(pa.ArrowInvalid):
        return floats(texts)
    return NumberReader(None, None, None).read(texts, "").values


def _are_spreadsheet_days(numbers: Floats) -> bool:
    days = np.unique(numbers[np.isfinite(numbers)])
    if not len(days) or days[0] < _SPREADSHEET_DAYS[0] or days[-1] > _SPREADSHEET_DAYS[1]:
        return False
    return bool(np.median(np.diff(days)) < 0.005 if len(days) > 1 else days[0] % 1)
