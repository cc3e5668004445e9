"""Each GPU's days: summarised once from the rollups, so that no job reads a month of minutes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rackwatch.core.arrays import Floats, Ints
from rackwatch.models.rules.throttling import HW_SLOWDOWN, HW_THERMAL, SW_THERMAL
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.days import COLUMNS, NEEDS, Days, summarise
from rackwatch.pipeline.store import rolled
from rackwatch.pipeline.store.database import HOUR_MS, Database

_ROWS_AT_ONCE = 50_000_000  # Of all metrics' rollups. It keeps each query short.
_ROWS_AT_ONCE_BY_HOURS = 10 * _ROWS_AT_ONCE
_DAYS_AT_ONCE = 30
_FIRST_REVISION = 2**32  # Above the block numbers that were revisions until schema 10.

_THROTTLED = HW_SLOWDOWN | HW_THERMAL | SW_THERMAL
_FIGURES = {
    "heard": "sum(bitCount(minutes))",
    "means": "sum(sum_of_means)",
    "lowest": "min(min_mean)",
    "highest": "max(max_mean)",
    "opening": "argMin(first_min, time)",
    "closing": "argMax(last, time)",
    "throttled": f"""sum(arraySum((mask, n) -> n * (bitAnd(mask, {_THROTTLED}) > 0),
        mapKeys(mask_minutes), mapValues(mask_minutes)))""",
}
_NEEDS = {"minutes": "heard", "mean": "means / heard", "lowest": "lowest", "highest": "highest"}
_NEEDS |= {"first": "opening", "last": "closing", "throttled_minutes": "throttled"}


def catch_up(database: Database, first_day: int) -> Iterator[None]:
    """Summarises each day whose rollups have changed, and pauses after each read."""
    summarised = database.rows(
        """SELECT toUInt32(day), max(revision) FROM gpu_days
        WHERE toUInt32(day) >= {first:Int64} GROUP BY day""",
        first=first_day,
    )
    done = {row[0]: row[1] for row in summarised}
    changed = database.rows(
        """SELECT toUInt32(toDate(time)) AS day, count(), uniqExactIf(time, NOT done)
        FROM rollup_changes FINAL WHERE day >= {first:Int64} GROUP BY day ORDER BY day DESC""",
        first=first_day,
    )
    for day, changes, unready_hours in changed:
        if (revision := _FIRST_REVISION + changes) > done.get(day, -1):
            [(rows,)] = database.rows(
                "SELECT count() FROM rollups WHERE toDate(time) = toDate({day:UInt16})", day=day
            )
            at_once = _ROWS_AT_ONCE if unready_hours > 2 else _ROWS_AT_ONCE_BY_HOURS
            hours_at_once = max(1, min(24, 24 * at_once // max(1, rows)))
            yield from _summarise_day(database, day, revision, hours_at_once)


def _summarise_day(database: Database, day: int, revision: int, at_once: int) -> Iterator[None]:
    devices: dict[str, int] = {}
    grids = {metrics: np.empty((len(metrics), len(NEEDS[metrics]), 24, 0)) for metrics in NEEDS}
    for hour in range(0, 24, at_once):
        start, end = (
            rolled.seconds((24 * day + each) * HOUR_MS) for each in (hour, min(hour + at_once, 24))
        )
        sources = rolled.rollups("metric IN {metrics:Array(String)}", start, end, "kind = 'gpu'")
        by = {"device": "device", "metric": "metric", "hour_of_day": "toHour(time)"}
        for metrics, needs in NEEDS.items():
            wanted = ", ".join(_NEEDS[need] for need in needs)
            figures = {name: figure for name, figure in _FIGURES.items() if name in wanted}
            rows = database.arrow(
                f"""SELECT device::String AS name, metric::String AS measure, hour_of_day AS hour,
                    {wanted}
                FROM {rolled.summed_up(sources, by, figures)}""",
                metrics=list(metrics),
            )
            if rows.num_rows:
                gpu = _numbered(rows["name"], devices)
                metric = _numbered(rows["measure"], {name: i for i, name in enumerate(metrics)})
                grid = grids[metrics] = _widened(grids[metrics], len(devices))
                for need, column in enumerate(rows.columns[3:]):
                    grid[metric, need, rows["hour"].to_numpy(), gpu] = column.to_numpy()
        yield
    if devices:
        hours = {
            metric: dict(zip(NEEDS[metrics], own, strict=True))
            for metrics, grid in grids.items()
            for metric, own in zip(metrics, _widened(grid, len(devices)), strict=True)
        }
        keys = {
            "day": pa.repeat(pa.scalar(day, pa.date32()), len(devices)),
            "device": list(devices),
            "revision": pa.repeat(revision, len(devices)),
        }
        database.insert("gpu_days", pa.table(keys | summarise(list(devices), hours)))


def _widened(grid: Floats, gpus: int) -> Floats:
    more = gpus - grid.shape[-1]
    return np.pad(grid, [(0, 0)] * 3 + [(0, more)], constant_values=np.nan) if more else grid


def _numbered(names: pa.ChunkedArray, known: dict[str, int]) -> Ints:
    """Each name's number in `known`, which gains the new ones."""
    encoded = names.combine_chunks().dictionary_encode()
    numbers = [known.setdefault(name, len(known)) for name in encoded.dictionary.to_pylist()]
    return np.asarray(np.array(numbers, np.int64)[encoded.indices.to_numpy()])


def read(database: Database, first_day: int, last_day: int, cards: Cards) -> Days:
    span = "toUInt32(day) BETWEEN {first:Int64} AND {last:Int64}"
    listed = f"SELECT DISTINCT device FROM gpu_days WHERE {span} ORDER BY device"
    names = [name for (name,) in database.rows(listed, first=first_day, last=last_day)]
    devices = {name: number for number, name in enumerate(names)}
    grids = np.full((len(COLUMNS), last_day + 1 - first_day, len(names)), np.nan, np.float32)
    for first in range(first_day, last_day + 1, _DAYS_AT_ONCE):
        rows = database.arrow(
            f"""SELECT toInt64(toUInt32(day)) AS number, device, {", ".join(COLUMNS)}
            FROM gpu_days FINAL WHERE {span}""",
            first=first,
            last=min(first + _DAYS_AT_ONCE - 1, last_day),
        )
        if rows.num_rows:
            gpu = _numbered(rows["device"], devices)
            listed_then = gpu < len(names)  # Another writer may have added one since.
            cells = (rows["number"].to_numpy()[listed_then] - first_day, gpu[listed_then])
            for grid, column in zip(grids, rows.columns[2:], strict=True):
                grid[cells] = column.to_numpy()[listed_then]
    return Days(first_day, names, dict(zip(COLUMNS, grids, strict=True)), cards)
