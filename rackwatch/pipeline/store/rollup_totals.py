"""The arithmetic of minute rollups, for rows on their way in and for rows read back alike."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Bools, Floats, Ints, grouped
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.pipeline.store.database import INSERT_ROWS, MINUTE_MS, named
from rackwatch.pipeline.store.samples.stacks import Shape, Stack

MAX_OPEN_MINUTES = 16
MAX_SHAPE_TOTALS = 1024
MAX_CELLS = 2**23  # Metrics of one device in one minute, at 36 bytes each.

_TILE_VALUES = 2**16  # Fits the CPU's cache.
_COUNT_BITS = 42  # The high bits of a revision count instants, and the low ones samples,
_COUNT_BASE = 2**42 - 2**16  # from above the times that schema 4 put there.
_MASK_BITS = 32

Group = tuple[str, int, int]  # A device, the first instant of a minute, and a layout's id.


class ShapeTotals:
    """One shape's running totals by device, minute and layout, however the rows are cut."""

    def __init__(self, shape: Shape) -> None:
        self._kind, metrics = shape.kind, (*shape.columns, *shape.packed)
        self._width = len(metrics)
        self.metrics_of: dict[int, tuple[str, ...]] = {}  # By a layout's id.
        self.slots: dict[Group, int] = {}
        self._instants = np.empty(0, np.int64)
        self._latest_ms = np.empty(0, np.int64)
        self._in_order = np.empty(0, bool)
        self._missing = np.empty((0, self._width), np.uint32)
        self._figures = np.empty((4, 0, self._width))  # Sum, min, max and last.
        # For each bit mask's column: a slot and a value in one sorted key, and how often it came.
        self._masks = {
            column: (np.empty(0, np.int64), np.empty(0, np.int64))
            for column, name in enumerate(metrics)
            if name and (metric := CATALOGUE[shape.kind].get(name)) and metric.behaviour == "mask"
        }

    @property
    def cells(self) -> int:
        return self._missing.size

    def out_of_order(self) -> list[Group]:
        """Groups where time failed to advance, so that a row may have been counted twice."""
        groups = list(self.slots)
        return [groups[slot] for slot in np.flatnonzero(~self._in_order[: len(groups)])]

    def add(self, stack: Stack) -> None:
        """Needs the rows of each device and minute together, and in order of time."""
        self.metrics_of |= {layout.schema.id: layout.metrics for layout in stack.layouts}
        minute = stack.time_ms // MINUTE_MS
        opens = (np.diff(minute, prepend=-1) != 0) | (np.diff(stack.device_index, prepend=-1) != 0)
        starts = np.flatnonzero(opens)
        lengths = np.diff(starts, append=len(stack))
        devices = map(stack.devices.__getitem__, stack.device_index[starts].tolist())
        ids = np.array([layout.schema.id for layout in stack.layouts])[stack.layout_index[starts]]
        minutes_ms = minute[starts] * MINUTE_MS
        slots = self._find(zip(devices, minutes_ms.tolist(), ids.tolist(), strict=True))
        slot_of_row = np.repeat(slots, lengths)
        before_ms = np.roll(stack.time_ms, 1)
        before_ms[starts] = self._latest_ms[slots]
        self._in_order[slot_of_row[stack.time_ms <= before_ms]] = False
        self._latest_ms[slots] = stack.time_ms[starts + lengths - 1]
        self._instants[slots] += lengths
        for length in np.unique(lengths).tolist():
            alike = np.flatnonzero(lengths == length)
            step = max(1, _TILE_VALUES // (length * self._width))
            for tile in np.split(alike, range(step, len(alike), step)):
                self._fold(slots[tile], stack.values_of(starts[tile] + np.arange(length)[:, None]))
        for column in self._masks:
            self._count_masks(
                column, slot_of_row, stack.matrix[stack.matrix_rows, stack.matrix_columns[column]]
            )

    def _find(self, groups: Iterator[Group]) -> Ints:
        known = self.slots
        slots = np.array([known.setdefault(group, len(known)) for group in groups])
        if (lacking := len(known) - len(self._instants)) > 0:
            more = max(lacking, len(self._instants) // 4)
            blank = np.full((4, more, self._width), np.nan)
            blank[0] = 0
            self._figures = np.hstack([self._figures, blank]) if self.cells else blank
            self._missing = np.pad(self._missing, ((0, more), (0, 0)))
            self._instants = np.pad(self._instants, (0, more))
            self._latest_ms = np.pad(self._latest_ms, (0, more), constant_values=-1)
            self._in_order = np.pad(self._in_order, (0, more), constant_values=True)
        return slots

    def _fold(self, slots: Ints, values: Floats) -> None:
        """`values` is by instant, slot and metric, and is used up."""
        total, low, high, last = figures = self._figures.take(slots, axis=1)
        np.fmin(low, np.fmin.reduce(values), out=low)
        np.fmax(high, np.fmax.reduce(values), out=high)
        missing = np.isnan(values)
        if missing.any():
            self._missing[slots] += missing.sum(axis=0, dtype=np.uint32)
            newest = len(values) - 1 - missing[::-1].argmin(axis=0)
            found = np.take_along_axis(values, newest[None], axis=0)[0]
            np.copyto(last, found, where=~np.isnan(found))
            values[missing] = 0
        else:
            last[:] = values[-1]
        # Strictly in order of time, so that a sum's rounding never depends on the cutting.
        # NumPy adds in that order unless the array is one line.
        with np.errstate(over="ignore", invalid="ignore"):
            values[0] += total
            total[:] = values.sum(axis=0) if total.size > 1 else values.cumsum()[-1]
        self._figures[:, slots] = figures

    def _count_masks(self, column: int, slots: Ints, values: Floats) -> None:
        known = ~np.isnan(values)
        keys, counts = self._masks[column]
        new = slots[known] << _MASK_BITS | values[known].astype(np.int64) & 2**_MASK_BITS - 1
        starts = np.flatnonzero(np.diff(new, prepend=-1))  # A mask seldom changes.
        keys = np.concatenate([keys, new[starts]])
        weights = np.concatenate([counts, np.diff(starts, append=len(new))])
        firsts, place = grouped(keys) if len(keys) else (keys, keys)
        self._masks[column] = keys[firsts], np.bincount(place, weights).astype(np.int64)

    def rows(self, left_out: Collection[str] = ()) -> Iterator[pa.Table]:
        """Rows of `rollups`, in pieces, and in the table's order as far as is cheap.

        `left_out` names devices.
        """
        groups = sorted(group for group in self.slots if group[0] not in left_out)
        if not groups:
            return
        slots = np.array([self.slots[group] for group in groups])
        names, minutes_ms, ids = zip(*groups, strict=True)
        minute_s = (np.array(minutes_ms) // 1000).astype(np.uint32)
        devices = pa.array(names).dictionary_encode()
        layouts, layout_index = np.unique(ids, return_inverse=True)
        metrics_of = np.array([self.metrics_of[layout] for layout in layouts.tolist()], object)
        metrics = metrics_of[0]
        by_name = np.array(sorted(range(len(metrics)), key=metrics.__getitem__))
        step = max(1, INSERT_ROWS // len(groups))
        for columns in np.split(by_name, range(step, len(metrics), step)):
            counts = self._instants[slots] - self._missing.take(columns, axis=1)[slots].T
            place, group = np.nonzero(counts)
            slot, column = slots[group], columns[place]
            figures = self._figures.reshape(4, -1).take(slot * len(metrics) + column, axis=1)
            count = counts[place, group]
            # A minute only gains samples, so the rollup that saw most is the newest, whatever
            # clocks say and whatever has expired since. Between equals, the last inserted wins.
            revision = (self._instants[slot] << _COUNT_BITS | _COUNT_BASE + count).astype(np.uint64)
            metric = layout_index[group] * len(columns) + place
            yield pa.table(
                {
                    "time": minute_s[group],
                    "kind": named(np.zeros_like(slot), [self._kind]),
                    "device": devices.take(group),
                    "metric": named(metric, metrics_of[:, columns].ravel().tolist()),
                    "count": count.astype(np.uint32),
                    **dict(zip(("sum", "min", "max", "last"), figures, strict=True)),
                    "masks": self._mask_maps(slot, column),
                    "revision": revision,
                }
            )

    def _mask_maps(self, slot: Ints, column: Ints) -> pa.Array:
        """For each cell of a bit mask, how many samples had each value. Other cells are empty."""
        found = [np.empty((3, 0), np.int64)]
        for mask, (keys, counts) in self._masks.items():
            cell_of_slot = np.full(len(self._instants), -1)
            cell_of_slot[slot[column == mask]] = np.flatnonzero(column == mask)
            cell = cell_of_slot[keys >> _MASK_BITS]
            wanted: Bools = cell >= 0
            found.append(np.array([cell, keys & 2**_MASK_BITS - 1, counts])[:, wanted])
        entries = np.hstack(found)
        cell, values, counts = entries[:, np.argsort(entries[0], kind="stable")]
        offsets = np.bincount(cell + 1, minlength=len(slot) + 1).cumsum().astype(np.int32)
        return pa.MapArray.from_arrays(offsets, values.astype(np.uint64), counts.astype(np.uint32))


class MinuteTotals:
    """The totals of what one writer has stored in a minute since it last rolled it up.

    Those rows carry `stamp`. A device with no other row in the minute needs no reading back.
    """

    def __init__(self) -> None:
        self.stamp = secrets.randbits(62) + 1
        self.by_shape: dict[Shape, ShapeTotals] = {}

    def doubtful(self) -> set[str]:
        """Devices with a resend or a row out of order, or with one metric from two layouts."""
        held = list(self.by_shape.values())
        found = {device for totals in held for device, _, _ in totals.out_of_order()}
        metrics_of = {key: names for totals in held for key, names in totals.metrics_of.items()}
        if len(metrics_of) > 1:
            layouts_of: dict[str, tuple[int, ...]] = defaultdict(tuple)
            for totals in held:
                for device, _, layout in totals.slots:
                    layouts_of[device] += (layout,)
            clashing = {
                own for own in set(layouts_of.values()) if _overlap(metrics_of[key] for key in own)
            }
            found.update(device for device, own in layouts_of.items() if own in clashing)
        return found


def _overlap(layouts: Iterable[Sequence[str]]) -> bool:
    names = [metric for metrics in layouts for metric in metrics]
    return len(set(names)) < len(names)


class RollupTotals:
    """One writer's totals for the minutes that it has yet to roll up.

    Forgetting any is safe: their rows are then read back.
    """

    def __init__(self) -> None:
        self.minutes: dict[int, MinuteTotals] = {}

    def add(self, stack: Stack) -> Ints:
        """Takes rows in the stored order, and gives each its stamp: 0 if there was no room."""
        stamps = np.zeros(len(stack), np.int64)
        minutes, starts = np.unique(stack.time_ms // MINUTE_MS * MINUTE_MS, return_index=True)
        edges = [*starts.tolist(), len(stack)]
        for minute_ms, start, end in zip(minutes.tolist(), edges, edges[1:], strict=False):
            if minute_ms in self.minutes or len(self.minutes) < MAX_OPEN_MINUTES:
                stamps[start:end] = self._add_minute(minute_ms, stack.take(slice(start, end)))
        return stamps

    def _add_minute(self, minute_ms: int, stack: Stack) -> int:
        held = [totals for each in self.minutes.values() for totals in each.by_shape.values()]
        if len(held) >= MAX_SHAPE_TOTALS or sum(totals.cells for totals in held) >= MAX_CELLS:
            return 0
        minute = self.minutes.setdefault(minute_ms, MinuteTotals())
        if stack.shape not in minute.by_shape:
            minute.by_shape[stack.shape] = ShapeTotals(stack.shape)
        minute.by_shape[stack.shape].add(stack)
        return minute.stamp
