"""Stored telemetry, put back together as its sources sent it, a slice of time at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rackwatch.core.records import Event, Inventory, Item, from_json
from rackwatch.pipeline.store.database import HOUR_MS
from rackwatch.pipeline.store.inventory import last_of_each_sort
from rackwatch.pipeline.store.samples.layouts import Tables
from rackwatch.pipeline.store.samples.read import READ_VALUES, Holder, Selection, read_blocks

RECORD_TABLES: dict[str, type[Event | Inventory]] = {
    "inventory": Inventory,
    "job_reports": Inventory,
    "events": Event,
}

_GRAIN_MS = 100  # The shortest slice. One layout of one device cannot overfill it.
_RECORD_VALUES = 256  # What one event or inventory weighs in memory, in samples.


def read(tables: Tables, selection: Selection, names: Sequence[str] = ()) -> Iterator[Item]:
    """From the named tables, or from all. No query stays open while the caller works."""
    for part, found in slices(tables, selection, names or [*RECORD_TABLES, *tables.raw]):
        for table, shape in RECORD_TABLES.items():
            if (table, 0) in found:
                rows = f"{part.sql} AND is_alone" if table == "job_reports" else part.sql
                sql = f"SELECT record FROM {table} FINAL WHERE {rows} ORDER BY time, digest"
                for (text,) in tables.database.rows(sql, **part.arguments):
                    yield from_json(shape, text)
        holders = [holder for holder in found if holder[0] not in RECORD_TABLES]
        for block in read_blocks(tables, part, holders):
            yield block.take(np.argsort(block.time_ms, kind="stable"))


def standing_inventory(tables: Tables, selection: Selection) -> Iterator[Inventory]:
    """Inventory is sent when it changes, so each node's cards and jobs may date from long before.

    Sources tell of different things, and the last record of each sort is given.
    """
    before = replace(selection, start_ms=0, end_ms=selection.start_ms)
    found = tables.database.rows(
        f"""SELECT last FROM (
            {last_of_each_sort(before.condition)}
            UNION ALL SELECT argMax(record, (time, digest)) AS last, max(time) AS at, device
            FROM job_reports WHERE {before.sql} AND is_alone GROUP BY device, source
        ) ORDER BY at, device""",
        **before.arguments,
    )
    return (from_json(Inventory, text) for (text,) in found)


def slices(
    tables: Tables, selection: Selection, names: Sequence[str]
) -> Iterator[tuple[Selection, set[Holder]]]:
    """Stretches of time that fit in memory, each with the tables and layouts that it has."""
    if not (names := tables.with_rows(names)):
        return
    hours = " UNION DISTINCT ".join(
        f"""SELECT DISTINCT intDiv(toUnixTimestamp64Milli(time), {HOUR_MS}) * {HOUR_MS}
        FROM {table} WHERE {selection.sql}"""
        for table in names
    )
    for (hour_ms,) in sorted(map(tuple, tables.database.rows(hours, **selection.arguments))):
        hour = replace(
            selection,
            start_ms=max(hour_ms, selection.start_ms),
            end_ms=min(hour_ms + HOUR_MS, selection.end_ms),
        )
        start_ms, values = hour.start_ms, 0
        found: set[Holder] = set()
        for grain_ms, weight, holders in _weigh(tables, hour, names):
            if found and values + weight > READ_VALUES:
                yield replace(hour, start_ms=start_ms, end_ms=grain_ms), found
                start_ms, values, found = grain_ms, 0, set()
            values += weight
            found.update(map(tuple, holders))
        yield replace(hour, start_ms=start_ms), found


def _weigh(tables: Tables, hour: Selection, names: Sequence[str]) -> Sequence[Sequence[Any]]:
    def count(table: str) -> str:
        layout, width = "layout", tables.width(table)
        if table in RECORD_TABLES:
            layout, width = "toUInt64(0)", _RECORD_VALUES
        return f"""SELECT
                intDiv(toUnixTimestamp64Milli(time), {_GRAIN_MS}) * {_GRAIN_MS} AS grain_ms,
                ('{table}', {layout}) AS holder, count() * {width} AS weight
            FROM {table} WHERE {hour.sql} GROUP BY grain_ms, holder"""

    return tables.database.rows(
        f"""SELECT grain_ms, sum(weight), groupArray(holder)
        FROM ({" UNION ALL ".join(map(count, names))}) GROUP BY grain_ms ORDER BY grain_ms""",
        **hour.arguments,
    )
