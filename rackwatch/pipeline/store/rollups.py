"""Minute rollups, each of a whole minute, so that a repeat changes nothing.

A writer's totals serve where the store shows that they count the minute's rows, each once. Any
other minute is read back from its raw rows.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store import hours
from rackwatch.pipeline.store.database import IN_RANGE, INSERT_ROWS, MINUTE_MS
from rackwatch.pipeline.store.rollup_totals import MinuteTotals, ShapeTotals
from rackwatch.pipeline.store.samples import scan
from rackwatch.pipeline.store.samples.layouts import Tables
from rackwatch.pipeline.store.samples.read import READ_VALUES, Holder, Selection, read_blocks
from rackwatch.pipeline.store.samples.stacks import Shape, stacked
from rackwatch.pipeline.store.samples.write import Touched

_PLAN_DEVICE_MINUTES = 20_000
_NAME_BYTES = 96 * 1024  # A server takes 128 KiB in one parameter.


class _Device(NamedTuple):
    """A device whose rows are to be read back."""

    name: str
    weight: int  # The most values that a minute of it has.
    holders: frozenset[Holder]


def roll_up(
    tables: Tables, touched: Touched, totalled: Mapping[int, MinuteTotals]
) -> Iterator[None]:
    """Pauses after each piece of work. All rollups are stored only when the iterator ends."""
    database = tables.database
    database.sync_replicas([*tables.raw, "layouts", "chunks"])
    waiting: list[pa.Table] = []
    count = 0
    for rows in _rollups(tables, touched, totalled):
        if rows is not None:
            if count + len(rows) > INSERT_ROWS and waiting:
                database.insert("rollups", pa.concat_tables(waiting))
                waiting, count = [], 0
            waiting.append(rows)
            count += len(rows)
        yield
    if waiting:
        database.insert("rollups", pa.concat_tables(waiting))
    hours.note_changes(database, touched)


def _rollups(
    tables: Tables, touched: Touched, totalled: Mapping[int, MinuteTotals]
) -> Iterator[pa.Table | None]:
    unsure = dict(touched)
    for minute_ms, minute in totalled.items():
        doubtful = minute.doubtful() | _written_by_others(tables, minute_ms, minute.stamp)
        unsure[minute_ms] = doubtful & touched[minute_ms]
        for totals in minute.by_shape.values():
            yield from totals.rows(doubtful)
    for minutes, devices in _batches({at_ms: names for at_ms, names in unsure.items() if names}):
        for selection, holders, fits in _plan(tables, minutes, devices):
            names = sorted({table for table, _ in holders})
            parts = [(selection, holders)] if fits else scan.slices(tables, selection, names)
            yield from _read_back(tables, holders, parts)


def _read_back(
    tables: Tables,
    holders: set[Holder],
    parts: Iterable[tuple[Selection, set[Holder]]],
) -> Iterator[pa.Table | None]:
    """Gives None after each piece of work, so that no size of read can hold new samples up."""
    shares = _shares(list(tables.schemas(layout for _, layout in holders).values()))
    share_of = {metric: share for share in shares for metric in share.metrics}
    yield None
    totals_of: dict[Shape, ShapeTotals] = {}
    for selection, found in parts:
        blocks_of: dict[Schema, list[Block]] = defaultdict(list)
        # A layout that is new since the plan will have its own rollup.
        for block in read_blocks(tables, selection, found & holders):
            for share in set(map(share_of.__getitem__, block.schema.metrics)):
                blocks_of[share].append(block)
            yield None
        for stack in stacked(_merged(blocks, share) for share, blocks in blocks_of.items()):
            if stack.shape not in totals_of:
                totals_of[stack.shape] = ShapeTotals(stack.shape)
            totals_of[stack.shape].add(stack)
    for totals in totals_of.values():
        yield from totals.rows()


def _written_by_others(tables: Tables, minute_ms: int, stamp: int) -> set[str]:
    """Devices with a row from another writer, from before a restart, or from before a rollup."""
    found = " UNION DISTINCT ".join(
        f"SELECT DISTINCT device FROM {table} PREWHERE tally != {{stamp:UInt64}} WHERE {IN_RANGE}"
        for table in tables.with_rows(tables.raw) or tables.raw
    )
    minute = {"start_ms": minute_ms, "end_ms": minute_ms + MINUTE_MS}
    return {device for (device,) in tables.database.rows(found, stamp=stamp, **minute)}


def _batches(touched: Touched) -> Iterator[tuple[list[int], list[str]]]:
    """Few plans, both for one minute of a fleet and for a day's backfill of one node."""
    minutes: list[int] = []
    devices: set[str] = set()
    for minute in sorted(touched):
        if minutes and (len(minutes) + 1) * len(devices | touched[minute]) > _PLAN_DEVICE_MINUTES:
            yield from ((minutes, run) for run in _runs(devices))
            minutes, devices = [], set()
        minutes.append(minute)
        devices |= touched[minute]
    yield from ((minutes, run) for run in _runs(devices))


def _runs(devices: set[str]) -> Iterator[list[str]]:
    names = sorted(devices)
    longest = max((len(repr(name).encode()) + 2 for name in names), default=1)
    size = _NAME_BYTES // longest
    return (names[start : start + size] for start in range(0, len(names), size))


def _choose(minutes: Sequence[int], devices: Sequence[str]) -> Selection:
    return Selection(
        min(minutes),
        max(minutes) + MINUTE_MS,
        """toStartOfMinute(time) IN {minutes:Array(DateTime('UTC'))}
        AND device IN {devices:Array(String)}""",
        {"minutes": sorted({minute // 1000 for minute in minutes}), "devices": sorted(devices)},
    )


def _plan(
    tables: Tables, minutes: list[int], devices: list[str]
) -> Iterator[tuple[Selection, set[Holder], bool]]:
    """Reads of devices of one kind, and whether each fits in memory. Only a single device's minute
    may not."""
    if not (filled := tables.with_rows(tables.raw)):
        return
    chosen = _choose(minutes, devices)
    counts = " UNION ALL ".join(
        f"""SELECT toStartOfMinute(time) AS minute, device, ('{table}', layout) AS holder,
            count() * {tables.width(table)} AS weight
        FROM {table} WHERE {chosen.sql} GROUP BY minute, device, layout"""
        for table in filled
    )
    groups = tables.database.rows(
        f"""SELECT holders, groupArray(device), max(heaviest)
        FROM (
            SELECT device, arraySort(groupUniqArrayArray(seen)) AS holders, max(total) AS heaviest
            FROM (SELECT device, groupArray(holder) AS seen, sum(weight) AS total
                FROM ({counts}) GROUP BY minute, device)
            GROUP BY device ORDER BY device
        ) GROUP BY holders""",
        **chosen.arguments,
    )
    schemas = tables.schemas(layout for holders, _, _ in groups for _, layout in holders)
    alike: dict[Hashable, list[_Device]] = defaultdict(list)
    for found, names, weight in groups:
        holders = frozenset(map(tuple, found))
        kinds = frozenset(schemas[layout].kind for _, layout in holders)
        # A rollup has one kind, which for a device of several depends on all of its layouts.
        alike[kinds if len(kinds) == 1 else holders] += (_Device(n, weight, holders) for n in names)
    for run in (run for own in alike.values() for run in _fitting(sorted(own))):
        weight, held = sum(each.weight for each in run), {h for each in run for h in each.holders}
        length = max(1, READ_VALUES // weight)
        for first in range(0, len(minutes), length):
            selection = _choose(minutes[first : first + length], [each.name for each in run])
            yield selection, held, weight <= READ_VALUES


def _fitting(devices: Sequence[_Device]) -> Iterator[list[_Device]]:
    """Runs of devices whose minute fits in one read."""
    run: list[_Device] = []
    weight = 0
    for device in devices:
        if run and weight + device.weight > READ_VALUES:
            yield run
            run, weight = [], 0
        run.append(device)
        weight += device.weight
    yield run


def _shares(schemas: Sequence[Schema]) -> list[Schema]:
    """The metrics, grouped by the layouts that have them. Each group has its own instants."""
    layouts_of: dict[str, list[int]] = defaultdict(list)
    for number, schema in enumerate(schemas):
        for metric in schema.metrics:
            layouts_of[metric].append(number)
    shares: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for metric, layouts in layouts_of.items():
        shares[tuple(layouts)].append(metric)
    return [Schema("", schemas[key[0]].kind, tuple(metrics)) for key, metrics in shares.items()]


def _merged(blocks: Sequence[Block], schema: Schema) -> Block:
    """One row for each device and instant. Where sources overlap, the larger value counts."""
    if len(blocks) == 1 and blocks[0].schema.metrics == schema.metrics:
        return blocks[0]
    devices = np.array(sorted({device for block in blocks for device in block.devices}), object)
    keys = [
        np.searchsorted(devices, np.array(block.devices, object))[block.device_index] * LATEST_MS
        + block.time_ms
        for block in blocks
    ]
    distinct = np.unique(np.concatenate(keys))
    by_metric = np.full((len(schema.metrics), len(distinct)), np.nan)
    for block, own in zip(blocks, keys, strict=True):
        rows = np.searchsorted(distinct, own)
        for name in schema.columns.keys() & block.schema.columns.keys():
            values = by_metric[schema.columns[name]]
            values[rows] = np.fmax(values[rows], block.values[:, block.schema.columns[name]])
    device_index, time_ms = np.divmod(distinct, LATEST_MS)
    return Block(schema, tuple(devices), device_index, time_ms, by_metric.T)
