"""Turns stored rows back into the blocks that their sources sent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store.database import IN_RANGE
from rackwatch.pipeline.store.samples.layouts import PLACES, Tables

READ_VALUES = 2**22  # About the most that one read should hold.

Holder = tuple[str, int]  # A table, and a layout that has rows in it.


@dataclass(frozen=True, slots=True)
class Selection:
    """A choice of stored rows: a span of time, and a condition on them."""

    start_ms: int
    end_ms: int
    condition: str  # Our own SQL. Whatever came from outside goes in `parameters`.
    parameters: dict[str, Any]

    @classmethod
    def of_owners(cls, start_ms: int, end_ms: int, owners: Sequence[str]) -> "Selection":
        """Spelt as ranges of names, which the tables' index can use. No owners means all."""
        start_ms, end_ms = (min(max(ms, 0), LATEST_MS + 1) for ms in (start_ms, end_ms))
        if not owners:
            return cls(start_ms, end_ms, "1", {})
        condition = """device >= {first:String} AND device < {beyond:String}
            AND owner IN {owners:Array(String)}"""
        beyond = max(f"{owner}0" for owner in owners)  # "0" is the character after "/".
        parameters = {"first": min(owners), "beyond": beyond, "owners": list(owners)}
        return cls(start_ms, end_ms, condition, parameters)

    def narrowed(self, condition: str, **parameters: object) -> "Selection":
        return replace(
            self,
            condition=f"{self.condition} AND {condition}",
            parameters={**self.parameters, **parameters},
        )

    @property
    def sql(self) -> str:
        return f"{IN_RANGE} AND {self.condition}"

    @property
    def arguments(self) -> dict[str, Any]:
        return {"start_ms": self.start_ms, "end_ms": self.end_ms, **self.parameters}


def read_blocks(tables: Tables, selection: Selection, holders: Iterable[Holder]) -> Iterator[Block]:
    """A block for each layout, with its rows in order of device and then time."""
    by_layout = defaultdict(list)
    for table, layout in sorted(holders):
        by_layout[layout].append(table)
    for layout, names in sorted(by_layout.items()):
        schema = tables.schema(layout)
        if all(name in tables.columns for name in names):  # Packed rows are not wanted.
            columns = set(tables.columns_of(schema))
            schema = replace(schema, metrics=tuple(filter(columns.__contains__, schema.metrics)))
        of_layout = selection.narrowed("layout = {layout:UInt64}", layout=layout)
        # Packed rows go last: from before a metric had a column, they hold what it lacks.
        names.sort(key=lambda name: name not in tables.columns)
        pieces = [_fetch(tables, name, schema, of_layout) for name in names]
        if pieces := [piece for piece in pieces if piece.num_rows]:
            yield _assemble(tables, schema, pieces)


def _fetch(tables: Tables, table: str, schema: Schema, selection: Selection) -> pa.Table:
    packed = ("chunk", *PLACES[: len(schema.metrics)])
    wanted = tables.columns_of(schema) if table in tables.columns else packed
    sql = f"""SELECT time, device, {", ".join(f"`{name}`" for name in wanted)}
        FROM {table} FINAL WHERE {selection.sql}
        SETTINGS max_threads = 1"""  # Splitting so small a read doubles its CPU time.
    return tables.database.arrow(sql, **selection.arguments)


def _assemble(tables: Tables, schema: Schema, pieces: list[pa.Table]) -> Block:
    """Joins a layout's wide and packed rows by device and instant."""
    keys = pa.concat_tables(piece.select(["time", "device"]) for piece in pieces)
    named = keys["device"].combine_chunks().dictionary_encode()
    devices, place = np.unique(np.array(named.dictionary.to_pylist(), object), return_inverse=True)
    instants, moment = np.unique(keys["time"].cast(pa.int64()).to_numpy(), return_inverse=True)
    distinct, rows = np.unique(
        place[named.indices.to_numpy()] * len(instants) + moment, return_inverse=True
    )
    by_metric = np.full((len(schema.metrics), len(distinct)), np.nan)
    starts = np.cumsum([piece.num_rows for piece in pieces])[:-1]
    for piece, own in zip(pieces, np.split(rows, starts), strict=True):
        if "chunk" in piece.column_names:
            _unpack(tables, schema, piece, own, by_metric)
        else:
            for name in piece.column_names[2:]:
                by_metric[schema.columns[name]][own] = piece[name].to_numpy()
    device_index, moment = np.divmod(distinct, len(instants))
    return Block(schema, tuple(devices), device_index, instants[moment], by_metric.T)


def _unpack(tables: Tables, schema: Schema, piece: pa.Table, rows: Ints, by_metric: Floats) -> None:
    chunks = piece["chunk"].to_numpy()
    arrays = [column.to_numpy() for column in piece.columns[3:]]
    order = np.argsort(chunks, kind="stable")
    distinct, starts = np.unique(chunks[order], return_index=True)
    for chunk, chosen in zip(distinct.tolist(), np.split(order, starts[1:]), strict=True):
        own = rows[chosen]
        for name, values in zip(tables.chunk_metrics(chunk), arrays, strict=False):
            by_metric[schema.columns[name]][own] = values[chosen]
