"""Samples on their way to the rules: narrowed, held until their second is whole, and gridded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.settings.site_rules import SiteRule
from rackwatch.models.engine.table import Table
from rackwatch.models.engine.window import EVERY_METRIC, Readings, Window

# A second source may run this far behind a device's first and still be judged.
MAX_LAG_S = 30
MAX_WAIT_TICKS = 3  # Samples from a clock that is a little fast wait no longer than this.
JUDGED = "judged"  # Starts the name of all that is remembered to recognise repeats.
JUDGED_STEP_S = f"{JUDGED} step_s"
NEWEST_MS = f"{JUDGED} ms"  # With a layout's id. It matters only for rows within `MAX_LAG_S`.
_LEAK_MS = f"{JUDGED} leak_ms"
_RECENT_LEAK_MS = 60_000
_MAX_WINDOW_CELLS = 2**17
_MAX_CACHED_METRICS = 100_000
_TURN_ROWS = 2048  # So many stay in the processor's cache while they are turned into columns.


class Narrower:
    """A filter that cuts blocks down to what the rules need.

    It keeps only the metrics that some rule watches, and only the rows that say anything.
    """

    def __init__(
        self, watches: Iterable[Mapping[str, tuple[str, ...]]], site_rules: Sequence[SiteRule]
    ) -> None:
        self._site_rules = site_rules
        self._watched: dict[str, set[str]] = {}
        for each in watches:
            for kind, metrics in each.items():
                self._watched.setdefault(kind, set()).update(metrics)
        self._plans: dict[Schema, tuple[Schema, Ints]] = {}
        self._planned_metrics = 0

    def __call__(self, block: Block) -> Block:
        schema, columns = self._plans.get(block.schema) or self._plan(block.schema)
        narrow = replace(block, schema=schema, values=_columns(block.values, columns))
        blank = np.asarray(np.isnan(narrow.values[:, :1]).all(axis=1))  # Those that may be.
        if blank.any():
            blank &= np.isnan(narrow.values).all(axis=1)
            blank[blank] = np.isnan(block.values[blank]).all(axis=1)
            narrow = narrow.take(~blank)
        return narrow.within_bounds()[0]

    def _plan(self, schema: Schema) -> tuple[Schema, Ints]:
        if self._planned_metrics >= _MAX_CACHED_METRICS:
            self._plans, self._planned_metrics = {}, 0
        self._planned_metrics += len(schema.metrics) + 1
        watched = self._watched.get(schema.kind, set())
        for rule in self._site_rules:
            watched = watched | {m for m in schema.metrics if rule.selects(schema.kind, m)}
        everything = watched.issuperset(EVERY_METRIC)
        metrics = tuple(sorted(m for m in schema.metrics if everything or m in watched))
        columns = np.array([schema.columns[metric] for metric in metrics], np.int64)
        plan = self._plans[schema] = replace(schema, metrics=metrics), columns
        return plan


def _columns(values: Floats, columns: Ints) -> Floats:
    """Some columns of a matrix, each in one run of memory."""
    if values.strides[0] == values.itemsize:
        return values[:, columns]
    runs = np.empty((len(columns), len(values)))
    for top in range(0, len(values), _TURN_ROWS):
        some = values[top : top + _TURN_ROWS].T
        for run, column in zip(runs[:, top : top + _TURN_ROWS], columns.tolist(), strict=True):
            run[:] = some[column]
    return runs.T


@dataclass(frozen=True, slots=True)
class Rows:
    """A narrowed block, with slots in place of names."""

    schema: Schema
    slot: Ints
    time_ms: Ints
    values: Floats
    tick: int  # How many ticks had passed when it came.

    @property
    def step_s(self) -> Ints:
        """Rounded up, so that nothing is ever known before it happened."""
        return -(-self.time_ms // 1000)

    def take(self, rows: Bools) -> "Rows":
        if rows.all():
            return self
        values = self.values.T.compress(rows, axis=1).T  # Each metric stays in one run of memory.
        return Rows(self.schema, self.slot[rows], self.time_ms[rows], values, self.tick)


def split(batch: Sequence[Rows], at_ms: int) -> tuple[list[Rows], list[Rows]]:
    """The rows before a time, and the rest."""
    before = (rows.take(rows.time_ms < at_ms) for rows in batch)
    after = (rows.take(rows.time_ms >= at_ms) for rows in batch)
    return [rows for rows in before if len(rows.slot)], [rows for rows in after if len(rows.slot)]


def joined(batch: Iterable[Rows]) -> list[Rows]:
    """One `Rows` for each schema, in order of their seconds."""
    by_schema: dict[Schema, list[Rows]] = {}
    for rows in batch:
        by_schema.setdefault(rows.schema, []).append(rows)
    return list(map(_join, by_schema.values()))


def _join(group: Sequence[Rows]) -> Rows:
    rows = group[0]
    if len(group) > 1:
        slot = np.concatenate([each.slot for each in group])
        time_ms = np.concatenate([each.time_ms for each in group])
        values = np.empty((len(rows.schema.metrics), len(slot)))  # Each metric in one run.
        np.concatenate([each.values.T for each in group], axis=1, out=values)
        rows = Rows(rows.schema, slot, time_ms, values.T, rows.tick)
    step_s = rows.step_s
    if not np.count_nonzero(step_s[1:] < step_s[:-1]):
        return rows
    order = np.lexsort((rows.slot, step_s))
    values = rows.values.T.take(order, axis=1)
    return Rows(rows.schema, rows.slot[order], rows.time_ms[order], values.T, rows.tick)


def timely(table: Table, batch: Sequence[Rows]) -> tuple[list[Rows], int]:
    """The rows that may be judged, and how many were repeats or too late.

    Time never runs backwards for a device, so a row from a lagging source moves up to the first
    second that the device has not had judged.
    """
    judged_s = table.column(JUDGED_STEP_S)
    if not batch:
        return [], 0
    kept = []
    for rows in batch:
        behind_s = judged_s[rows.slot] - rows.step_s
        late = (behind_s >= MAX_LAG_S) | (rows.time_ms <= _newest_ms(table, rows)[rows.slot])
        for each in (rows.take(~late), *_late_leaks(table, rows, late)):
            if len(each.slot):
                kept.append(each)
    moved = [
        replace(r, time_ms=np.fmax(r.time_ms, judged_s[r.slot] * 1000 + 1).astype(np.int64))
        for r in kept
    ]
    for rows, judged in zip(kept, moved, strict=True):
        np.fmax.at(_newest_ms(table, rows), rows.slot, rows.time_ms.astype(float))
        np.fmax.at(judged_s, rows.slot, judged.step_s.astype(float))
        if "leak" in rows.schema.columns:
            wet = _wet(rows)
            np.fmax.at(table.column(_LEAK_MS), rows.slot[wet], rows.time_ms[wet].astype(float))
    return moved, sum(len(rows.slot) for rows in batch) - sum(len(rows.slot) for rows in kept)


def _newest_ms(table: Table, rows: Rows) -> Floats:
    return table.column(f"{NEWEST_MS} {rows.schema.id}")


def _wet(rows: Rows) -> Bools:
    return np.asarray(rows.values[:, rows.schema.columns["leak"]] > 0)


def _late_leaks(table: Table, rows: Rows, late: Bools) -> Iterator[Rows]:
    """A leak of the last minute is never too late, unless it has been judged before."""
    if late.any() and "leak" in rows.schema.columns:
        recent = ~(rows.time_ms < table.column(JUDGED_STEP_S)[rows.slot] * 1000 - _RECENT_LEAK_MS)
        leaks = rows.take(late & recent & _is_new_leak(table, rows))
        schema = replace(rows.schema, metrics=("leak",))
        yield replace(leaks, schema=schema, values=np.ones((len(leaks.slot), 1)))


def _is_new_leak(table: Table, rows: Rows) -> Bools:
    return _wet(rows) & ~(rows.time_ms <= table.column(_LEAK_MS)[rows.slot])


def take_old_leaks(table: Table, rows: Rows) -> Iterator[Block]:
    """The leak readings from long before what has been judged, if they show one that is new."""
    if "leak" in rows.schema.columns:
        old = rows.time_ms < table.column(JUDGED_STEP_S)[rows.slot] * 1000 - _RECENT_LEAK_MS
        if (wet := old & _is_new_leak(table, rows)).any():
            np.fmax.at(table.column(_LEAK_MS), rows.slot[wet], rows.time_ms[wet].astype(float))
            leak = rows.values[old, rows.schema.columns["leak"], None]
            schema = replace(rows.schema, metrics=("leak",))
            yield Block(schema, tuple(table.names), rows.slot[old], rows.time_ms[old], leak)


def windows(
    tables: Mapping[Table, tuple[Ints, Sequence[Rows]]], steps_s: Ints
) -> Iterator[dict[str, Window]]:
    """Each table's slots and `joined` rows on the same seconds, cut in time to bound the grids."""
    sources = {table: _sources(table, *tables[table], steps_s) for table in tables}
    height = max(1, _MAX_WINDOW_CELLS // max(1, *(len(slots) for slots, _ in tables.values())))
    for top in range(0, len(steps_s), height):
        related: dict[str, Window] = {}
        for table, (slots, _) in tables.items():
            first, end = top * len(slots), (top + height) * len(slots)
            readings = sources[table]
            if len(steps_s) > height:
                readings = [each.between(first, end) for each in readings]
            readings = [each for each in readings if len(each.cells)]
            related[table.kind] = Window(
                table, slots, steps_s[top : top + height], readings, related
            )
        yield related
        related.clear()  # They refer to each other, and are too large to wait for the collector.


def _sources(table: Table, slots: Ints, batch: Sequence[Rows], steps_s: Ints) -> list[Readings]:
    if not batch:
        return []
    column_of = np.zeros(len(table.names), np.int64)
    column_of[slots] = np.arange(len(slots))
    sources = []
    for rows in sorted(batch, key=lambda rows: rows.schema.id):
        cells = np.searchsorted(steps_s, rows.step_s) * len(slots) + column_of[rows.slot]
        sources.append(Readings(rows.schema.columns, cells, rows.values.T))
    return sources
