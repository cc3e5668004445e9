"""Turns stored rows back into the blocks that their sources sent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store.database import IN_RANGE
from rackwatch.pipeline.store.samples.layouts import PLACES, Tables, runs_of_ids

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
        # This is worked out once for each name, and the column `owner` once for each row.
        condition = """device >= {first:String} AND device < {beyond:String}
            AND substringIndex(device, '/', 1) IN {owners:Array(String)}"""
        beyond = max(f"{owner}0" for owner in owners)  # "0" is the character after "/".
        parameters = {"first": min(owners), "beyond": beyond, "owners": list(owners)}
        return cls(start_ms, end_ms, condition, parameters)

    @classmethod
    def around(cls, start_ms: int, end_ms: int, owners: Sequence[str]) -> "Selection":
        """As `of_owners`, or of all if they are many: a server takes 128 KiB in a parameter."""
        fits = len(repr(list(owners)).encode()) <= 96 * 1024
        return cls.of_owners(start_ms, end_ms, owners if fits else ())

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


class _Piece(NamedTuple):
    """Some stored rows that hold the same metrics of one layout."""

    rows: Ints
    keys: Ints  # Of the whole read: each stands for a device and an instant, and sorts as they do.
    columns: dict[str, Floats]  # Of the whole read too.


def read_blocks(tables: Tables, selection: Selection, holders: Iterable[Holder]) -> Iterator[Block]:
    """A block for each layout, with one row for each device and instant, in that order.

    Each table is asked once for thousands of layouts.
    """
    tables_of: dict[int, set[str]] = defaultdict(set)
    for table, layout in holders:
        tables_of[layout].add(table)
    for layouts in runs_of_ids(tables_of):
        schemas = tables.schemas(layouts)
        held: dict[str, dict[int, Schema]] = defaultdict(dict)
        for layout, schema in schemas.items():
            for table in tables_of[layout]:
                held[table][layout] = schema
            if tables_of[layout] <= tables.columns.keys():  # Packed rows are not wanted.
                columns = set(tables.columns_of(schema))
                metrics = tuple(filter(columns.__contains__, schema.metrics))
                schemas[layout] = replace(schema, metrics=metrics)
        found = [_fetch(tables, table, own, selection) for table, own in held.items()]
        if found := [rows for rows in found if rows.num_rows]:
            yield from _assemble(tables, schemas, found)


def _fetch(
    tables: Tables, table: str, schemas: dict[int, Schema], selection: Selection
) -> pa.Table:
    if table in tables.columns:
        wanted = sorted({name for each in schemas.values() for name in tables.columns_of(each)})
    else:
        wanted = ["chunk", *PLACES[: max(len(each.metrics) for each in schemas.values())]]
    selection = selection.narrowed("layout IN {layouts:Array(UInt64)}", layouts=list(schemas))
    sql = f"""SELECT time, device, layout, {", ".join(f"`{name}`" for name in wanted)}
        FROM {table} FINAL WHERE {selection.sql}
        SETTINGS max_threads = 1"""  # Splitting so small a read doubles its CPU time.
    return tables.database.arrow(sql, **selection.arguments)


def _assemble(tables: Tables, schemas: dict[int, Schema], found: list[pa.Table]) -> Iterator[Block]:
    """Joins each layout's rows by device and instant. Where they overlap, the larger counts."""
    both = pa.concat_tables(rows.select(["time", "device"]) for rows in found)
    named = both["device"].combine_chunks().dictionary_encode()
    devices, place = np.unique(np.array(named.dictionary.to_pylist(), object), return_inverse=True)
    instants, moment = np.unique(both["time"].cast(pa.int64()).to_numpy(), return_inverse=True)
    keys = place[named.indices.to_numpy()] * len(instants) + moment
    pieces_of: dict[int, list[_Piece]] = defaultdict(list)
    starts = np.cumsum([rows.num_rows for rows in found])[:-1]
    for rows, own in zip(found, np.split(keys, starts), strict=True):
        for layout, piece in _pieces(tables, schemas, rows, own):
            pieces_of[layout].append(piece)
    for layout, pieces in sorted(pieces_of.items()):
        schema = schemas[layout]
        distinct = np.unique(np.concatenate([piece.keys[piece.rows] for piece in pieces]))
        by_metric = np.full((len(schema.metrics), len(distinct)), np.nan)
        for piece in pieces:
            into = distinct.searchsorted(piece.keys[piece.rows])
            for name, values in piece.columns.items():
                np.fmax.at(by_metric[schema.columns[name]], into, values[piece.rows])
        device, moment = np.divmod(distinct, len(instants))
        used, device_index = np.unique(device, return_inverse=True)
        yield Block(schema, tuple(devices[used]), device_index, instants[moment], by_metric.T)


def _pieces(
    tables: Tables, schemas: dict[int, Schema], found: pa.Table, keys: Ints
) -> Iterator[tuple[int, _Piece]]:
    """One table's rows, cut by chunk if they are packed, and otherwise by layout."""
    columns = {name: found[name].to_numpy() for name in found.column_names[2:]}
    layouts, chunks = columns.pop("layout"), columns.pop("chunk", None)
    groups = layouts if chunks is None else chunks
    order = np.argsort(groups, kind="stable")
    distinct, starts = np.unique(groups[order], return_index=True)
    metrics_of = {} if chunks is None else tables.chunk_metrics(distinct.tolist())
    for group, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=True):
        layout = int(layouts[rows[0]])
        if chunks is None:
            own = {name: columns[name] for name in tables.columns_of(schemas[layout])}
        else:
            own = dict(zip(metrics_of[group], columns.values(), strict=False))
        yield layout, _Piece(rows, keys, own)
