"""Turns telemetry into rows and inserts them, with no Python code run per sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.records import Event, Inventory, to_json
from rackwatch.pipeline.store.database import DAY_MS, MINUTE_MS, Database, named
from rackwatch.pipeline.store.rollup_totals import RollupTotals
from rackwatch.pipeline.store.samples.layouts import (
    CHUNK_METRICS,
    PACKED,
    PLACES,
    Chunk,
    Tables,
    chunks_of,
    digest,
    wide_table,
)
from rackwatch.pipeline.store.samples.stacks import Stack, stacked

Touched = dict[int, set[str]]  # The devices that got rows, by the first instant of the minute.

TIME = pa.timestamp("ms", "UTC")


def write_samples(tables: Tables, blocks: Sequence[Block], totals: RollupTotals | None) -> Touched:
    """One insert for each table, however many sources there are."""
    blocks = list(filter(len, blocks))
    tables.register(_needs(tables, block) for block in blocks)
    pieces: dict[str, list[pa.Table]] = defaultdict(list)
    touched: Touched = defaultdict(set)
    for stack in stacked(blocks, tables.columns_of):
        stamps = totals.add(stack) if totals else np.zeros(len(stack), np.int64)
        wide, packed = np.split(stack.by_metric(), [len(stack.shape.columns)])
        if stack.shape.columns:
            rows = _wide_rows(stack, wide).append_column("tally", [stamps])
            pieces[wide_table(stack.shape.kind)].append(rows)
        if stack.shape.packed:
            rows, gaps = packed_rows(stack, packed)
            rows = rows.append_column("tally", [np.resize(stamps, len(rows))])
            pieces[PACKED].append(rows.append_column("gaps", [gaps]))
        for minute_ms, devices in _devices_by_minute(stack):
            touched[minute_ms].update(devices)
    for table, group in pieces.items():
        tables.database.insert(table, pa.concat_tables(group, promote_options="default"))
    return dict(touched)


def _needs(tables: Tables, block: Block) -> tuple[Schema, Sequence[Chunk], int]:
    """The names that a block's rows refer to, and the last day on which they do."""
    chunks = chunks_of(block.schema, tables.columns_of(block.schema))
    return block.schema, chunks, int(block.time_ms.max()) // DAY_MS


def _gaps(missing: Bools) -> pa.Array:
    """For each row, a number that stands for the metrics that it lacks: 0 if it has them all.

    `missing` is by metric and row. The weights are powers of 3, as a table may have more columns
    than the number has bits.
    """
    gaps = np.zeros(missing.shape[1], np.uint64)
    for place in np.flatnonzero(missing.any(axis=1)).tolist():
        np.add(gaps, np.uint64(pow(3, place, 2**64)), out=gaps, where=missing[place])
    return pa.array(gaps)


def _wide_rows(stack: Stack, by_metric: Floats) -> pa.Table:
    missing = np.isnan(by_metric)
    metrics = {
        name: pa.array(column, mask=own if own.any() else None)
        for name, column, own in zip(stack.shape.columns, by_metric, missing, strict=True)
    }
    source = named(stack.layout_index, [layout.schema.source for layout in stack.layouts])
    return pa.table({**_keys(stack, 1), "source": source, "gaps": _gaps(missing), **metrics})


def packed_rows(stack: Stack, by_metric: Floats) -> tuple[pa.Table, pa.Array]:
    """A row for each chunk of each of the stack's rows, and their gaps."""
    columns = stack.shape.columns
    chunks = np.array(
        [[chunk.id for chunk in chunks_of(layout.schema, columns)] for layout in stack.layouts],
        np.uint64,
    )
    order = np.argsort(chunks[0])  # The table's own.
    by_place = np.empty((min(len(by_metric), CHUNK_METRICS), len(order), len(stack)))
    for number, first in enumerate((order * CHUNK_METRICS).tolist()):
        own = by_metric[first : first + CHUNK_METRICS]
        by_place[: len(own), number], by_place[len(own) :, number] = own, 0
    places = by_place.reshape(len(by_place), -1)
    rows = {
        **_keys(stack, len(order)),
        "chunk": chunks.T[order].take(stack.layout_index, axis=1).ravel(),
        **dict(zip(PLACES, places, strict=False)),
    }
    return pa.table(rows), _gaps(np.isnan(places))


def _keys(stack: Stack, repeats: int) -> dict[str, pa.Array]:
    layouts = np.array([layout.schema.id for layout in stack.layouts], np.uint64)
    return {
        "time": pa.array(np.tile(stack.time_ms, repeats), TIME),
        "device": named(np.tile(stack.device_index, repeats), stack.devices),
        "layout": pa.array(np.tile(layouts[stack.layout_index], repeats)),
    }


def _devices_by_minute(stack: Stack) -> Iterator[tuple[int, list[str]]]:
    minutes, starts = np.unique(stack.time_ms // MINUTE_MS, return_index=True)
    for minute, own in zip(minutes.tolist(), np.split(stack.device_index, starts[1:]), strict=True):
        devices = np.flatnonzero(np.bincount(own)).tolist()
        yield minute * MINUTE_MS, list(map(stack.devices.__getitem__, devices))


def write_events(database: Database, events: Sequence[Event]) -> None:
    _write_records(database, "events", events, [event.device for event in events])


def write_inventory(database: Database, inventories: Sequence[Inventory]) -> None:
    """What tells only of jobs is kept apart, where it expires."""
    lasting = [entry for entry in inventories if not _is_of_jobs_alone(entry)]
    _write_records(database, "inventory", lasting, [entry.node for entry in lasting])
    reports = [entry for entry in inventories if entry.tells_jobs]
    nodes, is_alone = [entry.node for entry in reports], [*map(_is_of_jobs_alone, reports)]
    _write_records(database, "job_reports", reports, nodes, is_alone=is_alone)


def _is_of_jobs_alone(entry: Inventory) -> bool:
    return entry.tells_jobs and not (entry.gpus or entry.boot_id or entry.driver or entry.rack)


def _write_records(
    database: Database,
    table: str,
    records: Sequence[Event | Inventory],
    devices: list[str],
    **more: object,
) -> None:
    """The table draws its other columns from the JSON. The digest tells a resend from a twin."""
    texts = [to_json(record) for record in records]
    columns = {
        "time": pa.array([record.time_ms for record in records], TIME),
        "device": devices,
        "digest": pa.array(map(digest, texts), pa.uint64()),
        "record": texts,
    }
    database.insert(table, pa.table(columns | more))
