"""The arithmetic of minute rollups, for rows on their way in and for rows read back alike."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.pipeline.store.database import INSERT_ROWS, MINUTE_MS, named

MAX_OPEN_MINUTES = 16
MAX_SCHEMA_TOTALS = 1024
MAX_CELLS = 2**23  # Metrics of one device in one minute, at 36 bytes each.

_TILE_VALUES = 2**16  # Fits the CPU's cache.
_TIME_BITS = 42  # The low bits of a revision hold the time of the rollup.
_MASK_BITS = 32

Group = tuple[int, str]  # The first instant of a minute, and a device.


class SchemaTotals:
    """One schema's running totals by device and minute, however the rows are cut into blocks."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.slots: dict[Group, int] = {}
        self._instants = np.empty(0, np.int64)
        self._latest_ms = np.empty(0, np.int64)
        self._in_order = np.empty(0, bool)
        self._missing = np.empty((0, len(schema.metrics)), np.uint32)
        self._figures = np.empty((4, 0, len(schema.metrics)))  # Sum, min, max and last.
        # For each bit mask's column: a slot and a value in one sorted key, and how often it came.
        self._masks = {
            column: (np.empty(0, np.int64), np.empty(0, np.int64))
            for name, metric in CATALOGUE[schema.kind].items()
            if metric.behaviour == "mask" and (column := schema.columns.get(name)) is not None
        }

    @property
    def cells(self) -> int:
        return self._missing.size

    def out_of_order(self) -> list[Group]:
        """Groups where time failed to advance, so that a row may have been counted twice."""
        groups = list(self.slots)
        return [groups[slot] for slot in np.flatnonzero(~self._in_order[: len(groups)])]

    def add(self, block: Block) -> None:
        """Needs the rows of each device and minute together, and in order of time."""
        minute = block.time_ms // MINUTE_MS
        opens = (np.diff(minute, prepend=-1) != 0) | (np.diff(block.device_index, prepend=-1) != 0)
        starts = np.flatnonzero(opens)
        lengths = np.diff(starts, append=len(block))
        devices = map(block.devices.__getitem__, block.device_index[starts].tolist())
        slots = self._find(zip((minute[starts] * MINUTE_MS).tolist(), devices, strict=True))
        slot_of_row = np.repeat(slots, lengths)
        before_ms = np.roll(block.time_ms, 1)
        before_ms[starts] = self._latest_ms[slots]
        self._in_order[slot_of_row[block.time_ms <= before_ms]] = False
        self._latest_ms[slots] = block.time_ms[starts + lengths - 1]
        self._instants[slots] += lengths
        for length in np.unique(lengths).tolist():
            alike = np.flatnonzero(lengths == length)
            step = max(1, _TILE_VALUES // (length * len(self.schema.metrics)))
            for tile in np.split(alike, range(step, len(alike), step)):
                self._fold(slots[tile], block.values[starts[tile] + np.arange(length)[:, None]])
        for column in self._masks:
            self._count_masks(column, slot_of_row, block.values[:, column])

    def _find(self, groups: Iterator[Group]) -> Ints:
        known = self.slots
        slots = np.array([known.setdefault(group, len(known)) for group in groups])
        if (lacking := len(known) - len(self._instants)) > 0:
            more = max(lacking, len(self._instants) // 4)
            blank = np.full((4, more, len(self.schema.metrics)), np.nan)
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
        keys, place = np.unique(np.concatenate([keys, new]), return_inverse=True)
        weights = np.concatenate([counts, np.ones_like(new)])
        self._masks[column] = keys, np.bincount(place, weights).astype(np.int64)

    def rows(self, now_ms: int, left_out: Collection[Group] = ()) -> Iterator[pa.Table]:
        """Rows of `rollups`, in pieces, and in the table's order as far as is cheap."""
        groups = sorted((group for group in self.slots if group not in left_out), key=_by_device)
        if not groups:
            return
        slots = np.array([self.slots[group] for group in groups])
        minute_s = np.array([minute_ms // 1000 for minute_ms, _ in groups], np.uint32)
        devices = pa.array([device for _, device in groups]).dictionary_encode()
        metrics = self.schema.metrics
        by_name = np.array(sorted(range(len(metrics)), key=metrics.__getitem__))
        step = max(1, INSERT_ROWS // len(groups))
        for columns in np.split(by_name, range(step, len(metrics), step)):
            counts = self._instants[slots] - self._missing.take(columns, axis=1)[slots].T
            place, group = np.nonzero(counts)
            slot, column = slots[group], columns[place]
            figures = self._figures.reshape(4, -1).take(slot * len(metrics) + column, axis=1)
            # A minute only gains instants, so the rollup that saw most is the newest, whatever
            # clocks say and whatever has expired since. Between equals, the later one wins.
            revision = self._instants[slot].astype(np.uint64) << _TIME_BITS | np.uint64(now_ms)
            yield pa.table(
                {
                    "time": minute_s[group],
                    "kind": named(np.zeros_like(slot), [self.schema.kind]),
                    "device": devices.take(group),
                    "metric": named(place, [metrics[each] for each in columns]),
                    "count": counts[place, group].astype(np.uint32),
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


def _by_device(group: Group) -> tuple[str, int]:
    return group[1], group[0]


class MinuteTotals:
    """The totals of what one writer has stored in a minute since it last rolled it up.

    Those rows carry `stamp`. A device with no other row in the minute needs no reading back.
    """

    def __init__(self) -> None:
        self.stamp = secrets.randbits(62) + 1
        self.by_schema: dict[Schema, SchemaTotals] = {}

    def doubtful(self) -> set[str]:
        """Devices with a resend or a row out of order, or with one metric from two layouts."""
        held = list(self.by_schema.values())
        found = {device for totals in held for _, device in totals.out_of_order()}
        if len(held) > 1:
            schemas_of: dict[str, list[Schema]] = defaultdict(list)
            for totals in held:
                for _, device in totals.slots:
                    schemas_of[device].append(totals.schema)
            clashing = set(filter(_overlap, set(map(tuple, schemas_of.values()))))
            found.update(name for name, own in schemas_of.items() if tuple(own) in clashing)
        return found


def _overlap(schemas: Sequence[Schema]) -> bool:
    names = [metric for schema in schemas for metric in schema.metrics]
    return len(set(names)) < len(names)


class RollupTotals:
    """One writer's totals for the minutes that it has yet to roll up.

    Forgetting any is safe: their rows are then read back.
    """

    def __init__(self) -> None:
        self.minutes: dict[int, MinuteTotals] = {}

    def add(self, block: Block) -> Ints:
        """Takes rows in the stored order, and gives each its stamp: 0 if there was no room."""
        stamps = np.zeros(len(block), np.int64)
        minutes, starts = np.unique(block.time_ms // MINUTE_MS * MINUTE_MS, return_index=True)
        edges = [*starts.tolist(), len(block)]
        for minute_ms, start, end in zip(minutes.tolist(), edges, edges[1:], strict=False):
            if minute_ms in self.minutes or len(self.minutes) < MAX_OPEN_MINUTES:
                stamps[start:end] = self._add_minute(minute_ms, block.take(slice(start, end)))
        return stamps

    def _add_minute(self, minute_ms: int, block: Block) -> int:
        held = [totals for each in self.minutes.values() for totals in each.by_schema.values()]
        if len(held) >= MAX_SCHEMA_TOTALS or sum(totals.cells for totals in held) >= MAX_CELLS:
            return 0
        minute = self.minutes.setdefault(minute_ms, MinuteTotals())
        if block.schema not in minute.by_schema:
            minute.by_schema[block.schema] = SchemaTotals(block.schema)
        minute.by_schema[block.schema].add(block)
        return minute.stamp
