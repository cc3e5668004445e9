"""Which table holds each of a source's metrics: a column if there is one, else a packed row."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from rackwatch.core.blocks import Schema
from rackwatch.core.errors import UnavailableError
from rackwatch.pipeline.store.cluster import arrangement
from rackwatch.pipeline.store.cluster.shard_map import holds_rollups
from rackwatch.pipeline.store.database import Database

PACKED = "packed_samples"
CHUNK_METRICS = 64
LAST_DAY = 2**16 - 1  # The latest `Date`. Names that are needed until then never expire.

_IDS_AT_ONCE = 4096  # A server takes 128 KiB in one parameter.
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
    positions: list[int]  # In packed rows, from 1.


@lru_cache(maxsize=256)
def chunks_of(schema: Schema, left_out: tuple[str, ...] = ()) -> tuple[Chunk, ...]:
    names = sorted(set(schema.metrics).difference(left_out))
    groups = (tuple(names[i : i + CHUNK_METRICS]) for i in range(0, len(names), CHUNK_METRICS))
    return tuple(Chunk(digest(json.dumps([schema.id, group]).encode()), group) for group in groups)


def digest(text: bytes) -> int:
    """Part of stored rows' identity, so it must never change."""
    return int.from_bytes(hashlib.sha256(text).digest()[:8]) >> 1


def runs_of_ids(ids: Iterable[int]) -> Iterator[list[int]]:
    """The distinct ids in order, as many at once as one query can name."""
    ordered = sorted(set(ids))
    return (ordered[at : at + _IDS_AT_ONCE] for at in range(0, len(ordered), _IDS_AT_ONCE))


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
        self.rollups = sorted(filter(holds_rollups, database.engines()))
        self._registered: set[tuple[int, int]] = set()  # Layouts and days.
        self._known_homes = lru_cache(maxsize=256)(self._find_homes)
        self._shards_fit = True

    def check_shards(self) -> None:
        """Once this has failed, no sample is stored until it passes."""
        self._shards_fit = False
        arrangement.check(self.database)
        self._shards_fit = True

    def width(self, table: str) -> int:
        """The most values in one row."""
        return len(self.columns[table]) if table in self.columns else CHUNK_METRICS

    def with_rows(self, names: Sequence[str]) -> list[str]:
        """Most sites fill few of the tables, and planning a query of an empty one is not free.

        A Distributed table does not know its rows, and so always counts.
        """
        found = self.database.rows(
            """SELECT name FROM system.tables
            WHERE database = currentDatabase() AND ifNull(total_rows, 1) > 0"""
        )
        filled = {name for (name,) in found}
        return [name for name in names if name in filled]

    def columns_of(self, schema: Schema) -> tuple[str, ...]:
        columns = self.columns.get(wide_table(schema.kind), ())
        return tuple(name for name in columns if name in schema.columns)

    def register(self, layouts: Iterable[tuple[Schema, Sequence[Chunk], int]]) -> None:
        """Keeps each layout's names for the samples up to its day.

        It comes before the rows that refer to them, so that no row is ever without its names.
        """
        if not self._shards_fit:
            self.check_shards()
        new = set()
        rows: dict[str, list[dict[str, object]]] = {"layouts": [], "chunks": []}
        for schema, chunks, day in layouts:
            if (schema.id, day) not in self._registered:
                new.add((schema.id, day))
                shared = {"layout": schema.id, "kind": schema.kind, "source": schema.source}
                shared["day"] = min(day, LAST_DAY)
                rows["layouts"].append({**shared, "metrics": schema.metrics})
                rows["chunks"] += ({**shared, "chunk": c.id, "metrics": c.metrics} for c in chunks)
        for table, own in rows.items():
            self.database.insert(table, pa.Table.from_pylist(own))
        if new:  # A new cache, since a lookup in progress may yet put a stale answer in the old.
            self._known_homes = lru_cache(maxsize=256)(self._find_homes)
        self._registered |= new

    def expire_names(self, before_day: int) -> None:
        """Deletes the names that only earlier samples needed, and forgets what was registered."""
        self._registered = set()
        expired = f"day < toDate({before_day})"
        for table in ("layouts", "chunks"):
            if self.database.rows(f"SELECT 1 FROM {table} WHERE {expired} LIMIT 1"):
                # In the background, since on a full disk it waits for room.
                self.database.command(f"ALTER TABLE {table} DELETE WHERE {expired}")

    def homes(self, metric: str) -> Homes:
        return self.homes_of([metric])[metric]

    def homes_of(self, metrics: Iterable[str]) -> Mapping[str, Homes]:
        """Asking costs as much as reading a short series, but on a server others add layouts."""
        return (self._find_homes if self.database.is_shared else self._known_homes)(tuple(metrics))

    def _find_homes(self, metrics: tuple[str, ...]) -> Mapping[str, Homes]:
        sent = self.database.rows(
            """SELECT DISTINCT metric, kind, 0 AS at
            FROM layouts ARRAY JOIN {wanted:Array(String)} AS metric WHERE has(metrics, metric)
            UNION ALL SELECT DISTINCT metric, '', indexOf(metrics, metric) AS at
            FROM chunks ARRAY JOIN {wanted:Array(String)} AS metric WHERE at > 0""",
            wanted=list(metrics),
        )
        homes = {metric: Homes([], []) for metric in metrics}
        for metric, kind, at in sent:
            if at:
                homes[metric].positions.append(at)
            elif metric in self.columns.get(wide_table(kind), ()):
                homes[metric].tables.append(wide_table(kind))
        return homes

    def schemas(self, layouts: Iterable[int]) -> dict[int, Schema]:
        found = self._find("layout", layouts, "source, kind, metrics")
        return {key: Schema(source, kind, tuple(names)) for key, source, kind, names in found}

    def chunk_metrics(self, chunks: Iterable[int]) -> dict[int, list[str]]:
        return dict(self._find("chunk", chunks, "metrics"))

    def _find(self, key: str, values: Iterable[int], columns: str) -> Iterator[Any]:
        sql = f"""SELECT {key}, {columns} FROM {key}s WHERE {key} IN {{wanted:Array(UInt64)}}
            LIMIT 1 BY {key}"""
        for wanted in runs_of_ids(values):
            found = self.database.rows(sql, wanted=wanted)
            if lacking := set(wanted).difference(row[0] for row in found):
                name = self.database.description
                raise UnavailableError(f"{name} does not have {key} {min(lacking)} yet")
            yield from found
