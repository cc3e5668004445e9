"""Which table holds each of a source's metrics: a column if there is one, else a packed row."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from rackwatch.core.blocks import Schema
from rackwatch.core.errors import UnavailableError
from rackwatch.pipeline.store.database import Database

PACKED = "packed_samples"
CHUNK_METRICS = 64
PLACES = tuple(f"v{number}" for number in range(1, CHUNK_METRICS + 1))  # A packed row's columns.


def wide_table(kind: str) -> str:
    return f"{kind}_samples"


class Chunk(NamedTuple):
    """The metrics of one packed row. The id follows from them, so a stored id keeps its meaning."""

    id: int
    metrics: tuple[str, ...]


class Homes(NamedTuple):
    """The places where the sources that have sent a metric put it."""

    tables: list[str]  # Those with a column of its name.
    chunks: dict[str, list[int]]  # By the column of a packed row.


@lru_cache(maxsize=256)
def chunks_of(schema: Schema, left_out: tuple[str, ...] = ()) -> tuple[Chunk, ...]:
    names = sorted(set(schema.metrics).difference(left_out))
    groups = (tuple(names[i : i + CHUNK_METRICS]) for i in range(0, len(names), CHUNK_METRICS))
    return tuple(Chunk(digest(json.dumps([schema.id, group]).encode()), group) for group in groups)


def digest(text: bytes) -> int:
    """Part of stored rows' identity, so it must never change."""
    return int.from_bytes(hashlib.sha256(text).digest()[:8]) >> 1


class Tables:
    """A migrated database, its metric columns, and the layouts that its rows refer to."""

    def __init__(self, database: Database) -> None:
        self.database = database
        found = database.rows(
            """SELECT table, groupArray(name) FROM system.columns
            WHERE database = currentDatabase() AND endsWith(table, '_samples')
                AND type = 'Nullable(Float64)'
            GROUP BY table ORDER BY table"""
        )
        # The database, not the catalogue, says what has a column: only a migration adds one.
        self.columns: dict[str, tuple[str, ...]] = {table: tuple(names) for table, names in found}
        self.raw = [*self.columns, PACKED]
        self.schema = lru_cache(maxsize=256)(self._find_schema)
        self.chunk_metrics = lru_cache(maxsize=4096)(self._find_chunk_metrics)
        self._registered: set[int] = set()
        self._known_homes = lru_cache(maxsize=256)(self._find_homes)

    def width(self, table: str) -> int:
        """The most values in one row."""
        return len(self.columns[table]) if table in self.columns else CHUNK_METRICS

    def with_rows(self, names: Sequence[str]) -> list[str]:
        """Most sites fill few of the tables, and planning a query of an empty one is not free."""
        found = self.database.rows(
            "SELECT name FROM system.tables WHERE database = currentDatabase() AND total_rows > 0"
        )
        filled = {name for (name,) in found}
        return [name for name in names if name in filled]

    def columns_of(self, schema: Schema) -> tuple[str, ...]:
        columns = self.columns.get(wide_table(schema.kind), ())
        return tuple(name for name in columns if name in schema.columns)

    def register(self, layouts: Iterable[tuple[Schema, Sequence[Chunk]]]) -> None:
        """Comes before the rows that refer to them, so that no row is ever without its names."""
        ids: set[int] = set()
        rows: dict[str, list[dict[str, object]]] = {"layouts": [], "chunks": []}
        for schema, chunks in layouts:
            own = {schema.id, *(chunk.id for chunk in chunks)}
            if not own <= self._registered:
                ids |= own
                shared = {"layout": schema.id, "kind": schema.kind, "source": schema.source}
                rows["layouts"].append({**shared, "metrics": schema.metrics})
                rows["chunks"] += ({**shared, "chunk": c.id, "metrics": c.metrics} for c in chunks)
        for table, new in rows.items():
            self.database.insert(table, pa.Table.from_pylist(new))
        if ids:  # A new cache, since a lookup in progress may yet put a stale answer in the old.
            self._known_homes = lru_cache(maxsize=256)(self._find_homes)
        if len(self._registered) > 1_000_000:
            self._registered = set()
        self._registered |= ids

    def homes(self, metric: str) -> Homes:
        """Asking costs as much as reading a short series, but on a server others add layouts."""
        return (self._find_homes if self.database.is_shared else self._known_homes)(metric)

    def _find_homes(self, metric: str) -> Homes:
        sent = self.database.rows(
            """SELECT kind, 0 AS at, [] FROM layouts WHERE has(metrics, {metric:String})
            GROUP BY kind
            UNION ALL SELECT '', indexOf(metrics, {metric:String}) AS at, groupUniqArray(chunk)
            FROM chunks WHERE at > 0 GROUP BY at""",
            metric=metric,
        )
        tables = (wide_table(kind) for kind, at, _ in sent if not at)
        return Homes(
            [table for table in tables if metric in self.columns.get(table, ())],
            {PLACES[at - 1]: chunks for _, at, chunks in sent if at},
        )

    def _find_schema(self, layout: int) -> Schema:
        source, kind, metrics = self._find("source, kind, metrics", "layout", layout)
        return Schema(source, kind, tuple(metrics))

    def _find_chunk_metrics(self, chunk: int) -> tuple[str, ...]:
        return tuple(self._find("metrics", "chunk", chunk)[0])

    def _find(self, columns: str, key: str, value: int) -> Sequence[Any]:
        sql = f"SELECT {columns} FROM {key}s WHERE {key} = {{value:UInt64}} LIMIT 1"
        if found := self.database.rows(sql, value=value):
            return found[0]
        raise UnavailableError(f"{self.database.description} does not have {key} {value} yet")
