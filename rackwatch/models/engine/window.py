"""What a rule sees: grids with a row for each second that has data and a column for each device.

Whatever looks back in time goes through a method here that takes a `name`, and carries on from the
window before. So a rule's result does not depend on where the stream was cut. Grids are shared
between rules, and must not be written to.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.models.engine import seating
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.table import RACKS, Table
from rackwatch.models.missing import LOOP_ROWS, fill_down, filled, finite

if TYPE_CHECKING:
    from rackwatch.models.engine.census import Census

EVERY_METRIC = ("*",)
HEARD_S = "heard_s"
RESTING = "resting at "  # With a metric: its value, where the last two readings were the same.
_SKIPPED_S = "skipped at "  # Likewise: the time of its last reading at rest.
_WAKE_EVERY_S = 120  # So that `sight` goes on seeing that a resting metric is judged.
_UNKNOWN_PERIOD_S = 300.0  # The slowest scrape that anyone uses.
_MARKS = 10  # How many earlier levels `lowest_lately` keeps.

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Readings:
    """One source's samples within a window."""

    columns: dict[str, int]
    cells: Ints  # Each sample's place in a flattened grid. They are in order of row.
    values: Floats  # Metrics by samples.

    def between(self, first: int, end: int) -> "Readings":
        kept = slice(*np.searchsorted(self.cells, [first, end]))
        return Readings(self.columns, self.cells[kept] - first, self.values[:, kept])


class Window:
    """A rule's view of some seconds: grids with a row for each second and a column for each device.

    Only seconds that have data get a row. Whatever looks back in time goes through a method that
    takes a `name`, and carries on from the window before.
    """

    def __init__(
        self,
        table: Table,
        slots: Ints,
        steps_s: Ints,
        readings: Sequence[Readings],
        related: Mapping[str, "Window"],
    ) -> None:
        self.related = related  # The other tables' windows, on the same seconds.
        self.table = table
        self.kind = table.kind
        self.slots = slots
        # Slots are sorted, so when all are here a slice does, and indexing copies nothing.
        self.at: Ints | slice = slice(None) if len(slots) == len(table.names) else slots
        self.steps_s = steps_s
        self.time_s: Floats = steps_s.astype(float)[:, None]
        self.shape = (len(steps_s), len(slots))
        self.metrics = frozenset(name for each in readings for name in each.columns)
        self.readings = readings
        self._grids: dict[tuple[str, str], Any] = {}
        # Where a rule before this one has found a fault in the plant: no baseline learns there.
        self.faulty = np.zeros(self.shape, bool)
        # Whether arrivals are known, as they are in a live stream and not in a replay.
        self.live = False
        # The metrics that open episodes follow. They never rest.
        self.troubled: set[str] = set()
        # The runtime points this at the settings of the rule that it is about to call.
        self.setting: Callable[[str], Floats]
        # Whether the GPU in a slot is compared within its job at a time, in seconds.
        self.has_partners: Callable[[int, int], bool]
        self.census: Census  # For the rules that watch owners.

    def has_any(self, metrics: tuple[str, ...]) -> bool:
        """Whether a rule that watches these has anything to see."""
        if metrics in ((), EVERY_METRIC):
            return bool(self.shape[1])
        return not self.metrics.isdisjoint(metrics)

    def _cached(self, how: str, name: str, make: Callable[[], T]) -> T:
        found: T | None = self._grids.get((how, name))
        if found is None:
            found = self._grids[how, name] = make()
        return found

    def awake(self, metrics: Iterable[str]) -> list[str]:
        """Those of these metrics that the window has, less those that rest.

        A metric rests while no device's reading of it changes and no episode follows it. A rule
        may pass it over if only a change in it can make a condition bad, and if it looks back on
        it through nothing but `increase`, `rate_per_min` and the methods that ignore time.
        """
        present = filter(self.metrics.__contains__, metrics)
        return [m for m in present if not self._cached("rests", m, partial(self._rests, m))]

    def _rests(self, metric: str) -> bool:
        value, resting = self.peak(metric), self.table.column(RESTING + metric)
        same = value == resting[self.at]
        others = value.size - np.count_nonzero(same)
        if others and others > np.count_nonzero(unread := np.isnan(value)):
            # Two like readings come first, so that `increase` has remembered a change of zero.
            level = np.fmax(resting[self.at], np.fmax.reduce(value))
            level[~(unread | (value == self.previous(metric, value))).all(axis=0)] = np.nan
            resting[self.at] = level
            return False
        if metric in self.troubled or self._is_waking:
            return False
        skipped_s = self.table.column(_SKIPPED_S + metric)
        if not others:
            skipped_s[self.at] = self.time_s[-1]
        else:
            skipped_s[self.at] = np.fmax(skipped_s[self.at], self._last_s(same))
        return True

    def _last_s(self, where: Bools) -> Floats:
        """The last time in each column at which this holds, or NaN."""
        times_s = np.where(where, self.time_s, np.nan)
        last_s: Floats = times_s[0] if len(times_s) == 1 else np.fmax.reduce(times_s)
        return last_s

    @cached_property
    def _is_waking(self) -> bool:
        return self.live and bool(self.beats(_WAKE_EVERY_S).any())

    def shared(self, compute: Callable[["Window"], T]) -> T:
        """Something that several rules need, computed once."""
        return self._cached(compute.__module__, compute.__qualname__, lambda: compute(self))

    def seated(self, compute: Callable[[Table, Ints], T]) -> T:
        """Something that follows from the devices' places alone, kept while they stay the same."""
        if compute not in self._seating:
            self._seating[compute] = compute(self.table, self.slots)
        found: T = self._seating[compute]
        return found

    @cached_property
    def _seating(self) -> dict[Any, Any]:
        return self.table.seating(self.slots)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether no cell has more than one sample."""
        return len(self.readings) <= 1 and not self._crowded

    @cached_property
    def _unread(self) -> Floats:
        return np.full(self.shape, np.nan)

    @cached_property
    def _is_in_order(self) -> bool:
        return all((each.cells[1:] > each.cells[:-1]).all() for each in self.readings)

    @cached_property
    def _crowded(self) -> bool:
        """Whether a source has several samples in one cell, as at 10 Hz."""
        return not self._is_in_order and any(np.bincount(r.cells).max() > 1 for r in self.readings)

    def _grid(self, metric: str, mean: bool, test: Callable[[Ints], Bools] | None) -> Floats:
        size = self.shape[0] * self.shape[1]
        found = [
            (r.cells, r.values[r.columns[metric]]) for r in self.readings if metric in r.columns
        ]
        if not found:
            return self._unread
        cells, values = (
            found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        )
        if test:
            values = np.where(np.isnan(values), np.nan, test(_bits(values)))
        is_plain = len(found) == 1 and not self._crowded
        if is_plain and len(cells) == size and self._is_in_order:
            return values.reshape(self.shape)
        grid = self._unread.flatten()
        if is_plain:
            grid[cells] = values
        elif mean:
            present = ~np.isnan(values)
            count = np.bincount(cells, present, size)
            total = np.bincount(cells, np.where(present, values, 0), size)
            np.divide(total, count, out=grid, where=count > 0)
        else:
            np.fmax.at(grid, cells, values)
        return grid.reshape(self.shape)

    def mean(self, metric: str) -> Floats:
        if self._is_plain:
            return self.peak(metric)
        return self._cached("mean", metric, lambda: self._grid(metric, True, None))

    def peak(self, metric: str) -> Floats:
        return self._cached("peak", metric, lambda: self._grid(metric, False, None))

    def share(self, metric: str, any_of: int, none_of: int = 0) -> Floats:
        """The share of a bit mask's samples in each second that have such bits."""

        def test(bits: Ints) -> Bools:
            return np.asarray((bits & any_of != 0) & (bits & none_of == 0))

        if self._is_plain:
            mask = self.peak(metric)
            bits, zero = self._cached("bits", metric, lambda: (_bits(mask), mask * 0))
            return zero + test(bits) if np.bitwise_or.reduce(bits, axis=None) & any_of else zero
        return self._grid(metric, True, test)

    def previous(self, name: str, grid: Floats) -> Floats:
        """For each cell, the last number above it. `name` must stand for this series alone."""

        def make() -> Floats:
            column = self.table.column(name)
            before = np.empty(grid.shape)
            before[0] = column[self.at]
            if len(grid) > 1:
                before[1:] = grid[:-1]
                before = fill_down(before)
            column[self.at] = filled(grid[-1], before[-1])
            return before

        return self._cached("previous", name, make)

    def latest(self, name: str, grid: Floats) -> Floats:
        """The grid, with each gap filled by the last number above it."""
        return filled(grid, self.previous(name, grid))

    def highest(self, name: str, grid: Floats) -> Floats:
        """The greatest number so far in each column."""
        return self._cached("running", name, lambda: self._running(name, np.fmax, grid, np.nan))

    def lowest_lately(self, name: str, grid: Floats, within_s: Floats) -> Floats:
        """The least of each reading and of its levels at each tenth of the last `within_s`.

        Each tenth has a mark, which is set again once in every `within_s`. A level is the last
        reading before its time, unless that came before an outage.
        """
        gap_s, read = self.gap_s(name, grid), ~np.isnan(grid)
        follows = (gap_s > 0) & (gap_s <= np.maximum(within_s, 2 * _UNKNOWN_PERIOD_S))
        level = np.where(follows, self.previous(name, grid), grid)
        tenth, tenth_before = ((self.time_s - s) * _MARKS // within_s for s in (0, gap_s))
        marks, lowest = self.table.column(f"{name} marks", _MARKS), grid
        for mark in range(_MARKS):
            is_due = (tenth - mark) // _MARKS != (tenth_before - mark) // _MARKS
            levels = np.where(read & (is_due | ~follows), level, np.nan)
            levels = fill_down(np.vstack([marks[self.at, mark], levels]))
            marks[self.at, mark], lowest = levels[-1], np.minimum(lowest, levels[1:])
        return lowest

    def total(self, name: str, grid: Floats | Bools) -> Floats:
        """The sum so far in each column. The grid may not hold NaN."""
        return self._cached("running", name, lambda: self._running(name, np.add, grid, 0))

    def _running(self, name: str, combine: np.ufunc, grid: Floats | Bools, start: float) -> Floats:
        column = self.table.column(name)
        before = filled(column[self.at], start)
        running: Floats = np.empty(grid.shape)
        if len(grid) >= LOOP_ROWS:
            running = combine.accumulate(np.vstack([before, grid]))[1:]
        else:
            for row in range(len(grid)):
                before = combine(before, grid[row], out=running[row])
        column[self.at] = finite(running[-1])
        return running

    def smoothed(self, name: str, keep: Floats, add: Floats) -> Floats:
        """The series `y = keep * y_before + add`, from zero. Neither grid may hold NaN."""
        column = self.table.column(name)
        return self._cached("smoothed", name, lambda: _smooth(column, self.at, keep, add))

    def gap_s(self, name: str, grid: Floats) -> Floats:
        """For each cell, the time since the latest number before it.

        What nodes share can be shown a time that it has passed, from one node's backlog or slow
        clock. There the gap is not positive, and the latest time stays as it was.
        """

        def make() -> Floats:
            column = self.table.column(f"{name} read_s")
            reached_s = column[self.at].copy()
            before_s = self.previous(f"{name} read_s", self._times_s(np.isnan(grid)))
            if np.count_nonzero(reached_s >= self.time_s[0]):
                before_s = np.fmax(before_s, reached_s)
                column[self.at] = np.fmax(column[self.at], reached_s)
            return self.time_s - before_s

        return self._cached("gap", name, make)

    def _times_s(self, missing: Bools) -> Floats:
        """A grid of each cell's time, but NaN where it is missing."""
        return np.where(missing, np.nan, self.time_s)

    def average(
        self, name: str, grid: Floats, over_s: float, *, readings: float = 1, start: bool = True
    ) -> Floats:
        """An exponential average over about `over_s` and at least about `readings` readings.

        It starts at the first reading, or else from zero, and holds its value through gaps.
        """
        gap_s = self.gap_s(name, grid)
        unread = np.isnan(grid) | (gap_s <= 0)
        keep = np.maximum(np.exp(gap_s / -over_s), 1 - 1 / readings)
        first = np.isnan(keep)
        keep[first] = 0 if start else 1
        keep[unread] = 1
        add = (1 - keep) * grid
        add[unread] = 0
        mean = self.smoothed(f"{name} {over_s}", keep, add)
        return np.where(never, np.nan, mean) if np.count_nonzero(never := first & unread) else mean

    def beats(self, every_s: int) -> Bools:
        """Each device's first report in each stretch of `every_s`: where slow models look."""
        before = np.floor((self.time_s - self.quiet_s) / every_s)  # `//` takes ten times as long.
        new: Bools = self.time_s // every_s != before
        return self.heard & new

    def spread(self, rows: Ints, values: Floats) -> Floats:
        """A whole grid from some of its rows."""
        grid = np.full(self.shape, np.nan)
        grid[rows] = values
        return grid

    def increase(self, metric: str) -> Floats:
        """How much a counter rose: NaN at first, and 0 for a reset or the end of one low blip."""

        def make() -> Floats:
            value = self.peak(metric)
            change = value - self.previous(metric, value)
            before = self.previous(f"{metric} change", change)
            if not np.count_nonzero(np.fmin(change, before) < 0):
                return change
            return np.where((change < 0) | (change == -before), 0, change)

        return self._cached("increase", metric, make)

    def rate_per_min(self, metric: str, over_s: float) -> Floats:
        """A counter's rate of rise, averaged over about `over_s` or its own slower interval."""
        name = f"{metric} rate {over_s}"

        def make() -> Floats:
            rise, value = self.increase(metric), self.peak(metric)
            gap_s, rate, rising = self.gap_s(metric, value), value * 0, (rise > 0).any(axis=0)
            if name not in self.table.memory and not rising.any():
                return rate
            column = self.table.column(name)
            some = np.flatnonzero(rising | (column[self.at] > 0))  # The others' stay at zero.
            slots, rise, gap_s = self.slots[some], rise[:, some], gap_s[:, some]
            keep = filled(np.exp((gap_s + rise * 0) / -over_s), 1)
            # The rate has faded all through a rest, but a rise came after the rest's last reading.
            rise_s = np.fmin(gap_s, self.time_s - self.table.column(_SKIPPED_S + metric)[slots])
            add = filled((1 - np.exp(rise_s / -over_s)) * 60 * rise / rise_s, 0)
            rate[:, some] += _smooth(column, slots, keep, add)
            return rate

        return self._cached("rate", name, make)

    @cached_property
    def heard(self) -> Bools:
        """Where a device reported anything at all."""
        heard = np.zeros(self.shape[0] * self.shape[1], bool)
        for each in self.readings:
            heard[each.cells] = True
        return heard.reshape(self.shape)

    @cached_property
    def quiet_s(self) -> Floats:
        """The time since a device last reported before this second."""
        return self.time_s - self.previous(HEARD_S, self._times_s(~self.heard))

    @cached_property
    def period_s(self) -> Floats:
        """How often a device reports: the longer of its last two intervals."""
        gap_s = np.where(self.heard, self.quiet_s, np.nan)
        longer_s = np.fmax(gap_s, self.previous("gap_s", gap_s))
        period_s = self.previous("period_s", np.where(self.heard, longer_s, np.nan))
        return filled(period_s, _UNKNOWN_PERIOD_S)

    @cached_property
    def overdue(self) -> Bools:
        """Where a device has missed a report."""
        return ~self.heard & (self.quiet_s > 1.5 * self.period_s)

    @cached_property
    def newest(self) -> Bools:
        """Where a node reported for the last time in this window."""
        return np.asarray(self.time_s == self._last_s(self.nodes.total(self.heard) > 0))

    @cached_property
    def nodes(self) -> Groups:
        return self.seated(seating.nodes)

    @cached_property
    def rack_groups(self) -> Groups:
        return self.seated(seating.rack_groups)

    @cached_property
    def rack_column(self) -> Ints:
        """Each device's column in the window of racks."""
        return np.searchsorted(self.related[RACKS].slots, self.table.group[self.slots])

    def by_rack(self, grid: Floats, combine: np.ufunc = np.fmax) -> Floats:
        """Rows of a grid with each rack's devices combined, laid out as the window of racks is."""
        laid = np.full((len(grid), self.related[RACKS].shape[1]), np.nan)
        if self.shape[1]:
            order, racks, starts = self.seated(seating.rack_runs)
            columns = self.related[RACKS].slots.searchsorted(racks)
            laid[:, columns] = combine.reduceat(grid.take(order, axis=1), starts, axis=1)
        return laid

    @cached_property
    def racks(self) -> Floats:
        """How many racks each device stands for: 1, a CDU's number, or NaN for a mere part."""
        racks = self.table.racks[self.slots]
        return np.where(racks > 0, racks, np.nan)

    @cached_property
    def on_node(self) -> Bools:
        return self.seated(seating.on_node)

    @cached_property
    def on_cdu(self) -> Bools:
        return self.seated(seating.on_cdu)


def _bits(values: Floats) -> Ints:
    return filled(values, 0).astype(np.int64)


def _smooth(column: Floats, at: Ints | slice, keep: Floats, add: Floats) -> Floats:
    """The series of `Window.smoothed`, on from `column[at]`, which it brings up to date."""
    factor, result = keep.copy() if len(keep) > 1 else keep, add.copy()
    result[0] += factor[0] * filled(column[at], 0)
    stride = 1
    while stride < len(result):  # A prefix scan: log2(rows) passes in place of a loop.
        result[stride:] += factor[stride:] * result[:-stride]
        factor[stride:] *= factor[:-stride]
        stride *= 2
    column[at] = finite(result[-1])
    return result
