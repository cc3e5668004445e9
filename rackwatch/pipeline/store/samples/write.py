"""Turns telemetry into rows and inserts them, with no Python code run per sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.blocks import Block
from rackwatch.core.records import Event, Inventory, to_json
from rackwatch.pipeline.store.database import MINUTE_MS, Database, named
from rackwatch.pipeline.store.rollup_totals import RollupTotals
from rackwatch.pipeline.store.samples.layouts import (
    PACKED,
    PLACES,
    Chunk,
    Tables,
    chunks_of,
    digest,
    wide_table,
)

Touched = dict[int, set[str]]  # The devices that got rows, by the first instant of the minute.

TIME = pa.timestamp("ms", "UTC")

_TILE_ROWS = 256  # Transposing in pieces that fit the CPU's cache is several times faster.


def write_samples(tables: Tables, blocks: Sequence[Block], totals: RollupTotals | None) -> Touched:
    """One insert for each table, however many sources there are."""
    blocks = list(filter(len, blocks))
    wide = {block.schema: tables.columns_of(block.schema) for block in blocks}
    packed = {schema: chunks_of(schema, columns) for schema, columns in wide.items()}
    tables.register(packed.items())
    pieces: dict[str, list[pa.Table]] = defaultdict(list)
    touched: Touched = defaultdict(set)
    for given in blocks:
        block = given.take(_stored_order(given))
        stamps = totals.add(block) if totals else np.zeros(len(block), np.int64)
        if columns := wide[block.schema]:
            rows = _wide_rows(block, columns)
            pieces[wide_table(block.schema.kind)].append(rows.append_column("tally", [stamps]))
        if chunks := packed[block.schema]:
            rows = packed_rows(block, chunks)
            pieces[PACKED].append(rows.append_column("tally", [np.tile(stamps, len(chunks))]))
        for minute_ms, devices in _devices_by_minute(block):
            touched[minute_ms].update(devices)
    for table, group in pieces.items():
        tables.database.insert(table, pa.concat_tables(group, promote_options="default"))
    return dict(touched)


def _transpose(block: Block, metrics: Sequence[str], into: Floats) -> None:
    places = np.array([block.schema.columns[name] for name in metrics])
    for start in range(0, len(block), _TILE_ROWS):
        tile = slice(start, start + _TILE_ROWS)
        into[: len(places), tile] = block.values[tile].take(places, axis=1).T


def _wide_rows(block: Block, columns: Sequence[str]) -> pa.Table:
    by_metric = np.empty((len(columns), len(block)))
    _transpose(block, columns, by_metric)
    metrics = {
        name: pa.array(column, mask=missing if (missing := np.isnan(column)).any() else None)
        for name, column in zip(columns, by_metric, strict=True)
    }
    source = named(np.zeros(len(block), np.int64), [block.schema.source])
    return pa.table({**_keys(block, 1), "source": source, **metrics})


def packed_rows(block: Block, chunks: Sequence[Chunk]) -> pa.Table:
    chunks = sorted(chunks)
    by_place = np.empty((max(len(chunk.metrics) for chunk in chunks), len(chunks), len(block)))
    for number, chunk in enumerate(chunks):
        _transpose(block, chunk.metrics, by_place[:, number])
        by_place[len(chunk.metrics) :, number] = 0
    return pa.table(
        {
            **_keys(block, len(chunks)),
            "chunk": np.repeat(np.array([chunk.id for chunk in chunks], np.uint64), len(block)),
            **{name: values.ravel() for name, values in zip(PLACES, by_place, strict=False)},
        }
    )


def _stored_order(block: Block) -> Ints:
    """Rows in the table's own order, which spares ClickHouse from shuffling every column."""
    rank = np.argsort(sorted(range(len(block.devices)), key=block.devices.__getitem__))
    return np.lexsort((block.time_ms, rank[block.device_index], block.time_ms // MINUTE_MS))


def _keys(block: Block, repeats: int) -> dict[str, pa.Array]:
    return {
        "time": pa.array(np.tile(block.time_ms, repeats), TIME),
        "device": named(np.tile(block.device_index, repeats), block.devices),
        "layout": pa.array(np.full(len(block) * repeats, block.schema.id, np.uint64)),
    }


def _devices_by_minute(block: Block) -> Iterator[tuple[int, list[str]]]:
    count = len(block.devices)
    minutes, devices = np.divmod(
        np.unique(block.time_ms // MINUTE_MS * count + block.device_index), count
    )
    names = np.array(block.devices, object)[devices]
    distinct, starts = np.unique(minutes, return_index=True)
    for minute, group in zip(distinct.tolist(), np.split(names, starts[1:]), strict=True):
        yield minute * MINUTE_MS, group.tolist()


def write_events(database: Database, events: Sequence[Event]) -> None:
    _write_records(database, "events", events, [event.device for event in events])


def write_inventory(database: Database, inventories: Sequence[Inventory]) -> None:
    _write_records(database, "inventory", inventories, [entry.node for entry in inventories])


def _write_records(
    database: Database, table: str, records: Sequence[Event | Inventory], devices: list[str]
) -> None:
    """The table draws its other columns from the JSON. The digest tells a resend from a twin."""
    texts = [to_json(record) for record in records]
    columns = {
        "time": pa.array([record.time_ms for record in records], TIME),
        "device": devices,
        "digest": pa.array(map(digest, texts), pa.uint64()),
        "record": texts,
    }
    database.insert(table, pa.table(columns))
