"""What a rule sees: grids with a row for each second that has data and a column for each device.

Whatever looks back in time goes through a method here that takes a `name`, and carries on from the
window before. So a rule's result does not depend on where the stream was cut. Grids are shared
between rules, and must not be written to.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.table import RACKS, Table

if TYPE_CHECKING:
    from rackwatch.models.engine.census import Census

EVERY_METRIC = ("*",)
HEARD_S = "heard_s"
_UNKNOWN_PERIOD_S = 300.0  # The slowest scrape that anyone uses.
_LOOP_ROWS = 16  # Up to this many rows, a loop over them beats numpy's accumulate.
_MARKS = 10  # How many earlier levels `lowest_lately` keeps.

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Readings:
    """One source's samples within a window."""

    columns: dict[str, int]
    cells: Ints  # Each sample's place in a flattened grid, in order.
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
        if (how, name) not in self._grids:
            self._grids[how, name] = make()
        found: T = self._grids[how, name]
        return found

    def shared(self, compute: Callable[["Window"], T]) -> T:
        """Something that several rules need, computed once."""
        return self._cached(compute.__module__, compute.__qualname__, lambda: compute(self))

    @cached_property
    def _crowded(self) -> bool:
        """Whether a source has several samples in one cell, as at 10 Hz."""
        return any((each.cells[1:] == each.cells[:-1]).any() for each in self.readings)

    def _grid(self, metric: str, mean: bool, test: Callable[[Floats], Bools] | None) -> Floats:
        size = self.shape[0] * self.shape[1]
        found = [
            (r.cells, r.values[r.columns[metric]]) for r in self.readings if metric in r.columns
        ]
        if not found:
            return np.full(self.shape, np.nan)
        cells, values = (
            found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        )
        if test:
            values = np.where(np.isnan(values), np.nan, test(_or(values, 0)))
        is_plain = len(found) == 1 and not self._crowded
        if is_plain and len(cells) == size:
            return values.reshape(self.shape)
        grid = np.full(size, np.nan)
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
        if len(self.readings) <= 1 and not self._crowded:
            return self.peak(metric)
        return self._cached("mean", metric, lambda: self._grid(metric, True, None))

    def peak(self, metric: str) -> Floats:
        return self._cached("peak", metric, lambda: self._grid(metric, False, None))

    def share(self, metric: str, any_of: int, none_of: int = 0) -> Floats:
        """The share of a bit mask's samples in each second that have such bits."""

        def test(values: Floats) -> Bools:
            bits = values.astype(np.int64)
            return np.asarray((bits & any_of != 0) & (bits & none_of == 0))

        return self._grid(metric, True, test)

    def previous(self, name: str, grid: Floats) -> Floats:
        """For each cell, the last number above it. `name` must stand for this series alone."""

        def make() -> Floats:
            column = self.table.column(name)
            before = np.empty(grid.shape)
            before[0], before[1:] = column[self.at], grid[:-1]
            before = _fill_down(before)
            column[self.at] = _or(grid[-1], before[-1])
            return before

        return self._cached("previous", name, make)

    def latest(self, name: str, grid: Floats) -> Floats:
        """The grid, with each gap filled by the last number above it."""
        return _or(grid, self.previous(name, grid))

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
            levels = _fill_down(np.vstack([marks[self.at, mark], levels]))
            marks[self.at, mark], lowest = levels[-1], np.minimum(lowest, levels[1:])
        return lowest

    def total(self, name: str, grid: Floats | Bools) -> Floats:
        """The sum so far in each column. The grid may not hold NaN."""
        return self._cached("running", name, lambda: self._running(name, np.add, grid, 0))

    def _running(self, name: str, combine: np.ufunc, grid: Floats | Bools, start: float) -> Floats:
        column = self.table.column(name)
        running: Floats = np.vstack([_or(column[self.at], start), grid])
        if len(running) > _LOOP_ROWS:
            running = combine.accumulate(running)
        else:
            for row in range(1, len(running)):
                combine(running[row - 1], running[row], out=running[row])
        column[self.at] = _finite(running[-1])
        return running[1:]

    def smoothed(self, name: str, keep: Floats, add: Floats) -> Floats:
        """The series `y = keep * y_before + add`, from zero. Neither grid may hold NaN."""

        def make() -> Floats:
            column = self.table.column(name)
            factor, result = keep.copy(), add.copy()
            result[0] += factor[0] * _or(column[self.at], 0)
            stride = 1
            while stride < len(result):  # A prefix scan: log2(rows) passes in place of a loop.
                result[stride:] += factor[stride:] * result[:-stride]
                factor[stride:] *= factor[:-stride]
                stride *= 2
            column[self.at] = _finite(result[-1])
            return result

        return self._cached("smoothed", name, make)

    def gap_s(self, name: str, grid: Floats) -> Floats:
        """For each cell, the time since the latest number before it.

        What nodes share can be shown a time that it has passed, from one node's backlog or slow
        clock. There the gap is not positive, and the latest time stays as it was.
        """

        def make() -> Floats:
            column = self.table.column(f"{name} read_s")
            reached_s = column[self.at].copy()
            before_s = self.previous(
                f"{name} read_s", np.where(np.isnan(grid), np.nan, self.time_s)
            )
            if (reached_s >= self.steps_s[0]).any():
                before_s = np.fmax(before_s, reached_s)
                column[self.at] = np.fmax(column[self.at], reached_s)
            return self.time_s - before_s

        return self._cached("gap", name, make)

    def average(
        self, name: str, grid: Floats, over_s: float, *, readings: float = 1, start: bool = True
    ) -> Floats:
        """An exponential average over about `over_s` and at least about `readings` readings.

        It starts at the first reading, or else from zero, and holds its value through gaps.
        """
        gap_s = self.gap_s(name, grid)
        read = ~np.isnan(grid) & ~(gap_s <= 0)
        keep = np.maximum(np.exp(gap_s / -over_s), 1 - 1 / readings)
        first = np.isnan(keep)
        if read.all() and not first.any():
            return self.smoothed(f"{name} {over_s}", keep, (1 - keep) * grid)
        keep = np.where(read, np.where(first, 0 if start else 1, keep), 1)
        mean = self.smoothed(f"{name} {over_s}", keep, np.where(read, (1 - keep) * grid, 0))
        return np.where(first & ~read, np.nan, mean)

    def beats(self, every_s: int) -> Bools:
        """Each device's first report in each stretch of `every_s`: where slow models look."""
        before = (self.time_s - self.quiet_s) // every_s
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
            if not (change < 0).any() and not (before < 0).any():
                return change
            return np.where((change < 0) | (change == -before), 0, change)

        return self._cached("increase", metric, make)

    def rate_per_min(self, metric: str, over_s: float) -> Floats:
        """A counter's rate of rise, averaged over about `over_s` or its own slower interval."""
        rise, value = self.increase(metric), self.peak(metric)
        gap_s, name = self.gap_s(metric, value), f"{metric} rate {over_s}"
        if name not in self.table.memory and not (rise > 0).any():
            return value * 0
        keep = _or(np.exp((gap_s + rise * 0) / -over_s), 1)
        add = _or((1 - keep) * 60 * rise / gap_s, 0)
        return value * 0 + self.smoothed(name, keep, add)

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
        return self.time_s - self.previous(HEARD_S, np.where(self.heard, self.time_s, np.nan))

    @cached_property
    def period_s(self) -> Floats:
        """How often a device reports: the longer of its last two intervals."""
        gap_s = np.where(self.heard, self.quiet_s, np.nan)
        longer_s = np.fmax(gap_s, self.previous("gap_s", gap_s))
        period_s = self.previous("period_s", np.where(self.heard, longer_s, np.nan))
        return np.where(np.isnan(period_s), _UNKNOWN_PERIOD_S, period_s)

    @cached_property
    def overdue(self) -> Bools:
        """Where a device has missed a report."""
        return ~self.heard & (self.quiet_s > 1.5 * self.period_s)

    @cached_property
    def newest(self) -> Bools:
        """Where a node reported for the last time in this window."""
        reports = self.nodes.total(self.heard) > 0
        return np.asarray(reports & (reports[::-1].cumsum(axis=0)[::-1] == 1))

    @cached_property
    def nodes(self) -> Groups:
        return Groups(self.table.owner[self.slots])

    @cached_property
    def rack_groups(self) -> Groups:
        return Groups(self.table.group[self.slots])

    @cached_property
    def rack_column(self) -> Ints:
        """Each device's column in the window of racks."""
        return np.searchsorted(self.related[RACKS].slots, self.table.group[self.slots])

    def by_rack(self, grid: Floats, combine: np.ufunc = np.fmax) -> Floats:
        """Rows of a grid with each rack's devices combined, laid out as the window of racks is."""
        laid = np.full((len(grid), self.related[RACKS].shape[1]), np.nan)
        if self.shape[1]:
            order, columns, starts = self._rack_runs
            laid[:, columns] = combine.reduceat(grid[:, order], starts, axis=1)
        return laid

    @cached_property
    def _rack_runs(self) -> tuple[Ints, Ints, Ints]:
        order = np.argsort(self.rack_column, kind="stable")
        return order, *np.unique(self.rack_column[order], return_index=True)

    @cached_property
    def racks(self) -> Floats:
        """How many racks each device stands for: 1, a CDU's number, or NaN for a mere part."""
        racks = self.table.racks[self.slots]
        return np.where(racks > 0, racks, np.nan)

    @cached_property
    def on_node(self) -> Bools:
        return np.array([bool(self.table.places[slot].node) for slot in self.slots.tolist()])

    @cached_property
    def on_cdu(self) -> Bools:
        places = map(self.table.places.__getitem__, self.slots.tolist())
        return np.array([bool(place.cdu and not place.rack) for place in places])


def _or(values: Floats, otherwise: Floats | float) -> Floats:
    """The values with their NaNs replaced. It may be the same array."""
    missing = np.isnan(values)
    return np.where(missing, otherwise, values) if missing.any() else values


def _finite(values: Floats) -> Floats:
    """An infinity would stay in a memory for ever. NaN starts it again."""
    return np.where(np.isinf(values), np.nan, values)


def _fill_down(grid: Floats) -> Floats:
    if not np.isnan(grid[1:]).any():
        return grid
    missing = np.isnan(grid)
    if len(grid) <= _LOOP_ROWS:
        for row in range(1, len(grid)):
            np.copyto(grid[row], grid[row - 1], where=missing[row])
        return grid
    source = np.maximum.accumulate(np.where(missing, 0, np.arange(len(grid))[:, None]))
    return np.take_along_axis(grid, source, axis=0)
