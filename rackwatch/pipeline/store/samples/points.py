"""One metric of many devices, from raw rows and rollups, thinned to a point for each bucket."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import pyarrow as pa

from rackwatch.core.devices import DeviceKind
from rackwatch.core.errors import LimitError, UnavailableError
from rackwatch.pipeline.store.database import MINUTE_MS, instant
from rackwatch.pipeline.store.samples.layouts import PACKED, PLACES, Tables, wide_table
from rackwatch.pipeline.store.samples.read import Selection

MAX_POINTS = 2_000_000
MAX_ROWS_READ = 200_000_000
UNROLLED_MS = 3 * MINUTE_MS  # The newest minutes may have no rollups yet.

Statistic = Literal["last", "min", "max", "mean"]

# Only the last is at a bucket's edge, where PromQL would count it in two windows.
_MIDDLE = "intDiv(min(at_ms) + max(at_ms), 2)"
_TIME_AND_VALUE: dict[Statistic, tuple[str, str]] = {
    "last": ("max(at_ms)", "argMax(latest, at_ms)"),
    "min": (_MIDDLE, "min(least)"),
    "max": (_MIDDLE, "max(most)"),
    "mean": (_MIDDLE, "sum(total) / sum(samples)"),
}
_TOO_MANY_ROWS, _TIMEOUT = 158, 159  # ClickHouse's codes.


class Buckets(NamedTuple):
    """Stretches of time that each give one point. By default, every sample is a point."""

    width_ms: int = 1
    ends_ms: tuple[int, ...] = (0,)  # One ends at each of these, and every width before and after.
    statistic: Statistic = "last"
    of_minutes: bool = False  # Whether whole minutes will do, so that rollups can serve.


EVERY_SAMPLE = Buckets()


class Wanted(NamedTuple):
    """The points that a read is to give."""

    kind: DeviceKind
    metric: str
    selection: Selection
    buckets: Buckets
    raw_from_ms: int  # A whole minute. Rollups serve before it.


def read(tables: Tables, wanted: Wanted, max_points: int, timeout_s: float) -> pa.Table:
    """A rollup counts as a sample in its minute's last millisecond.

    With `EVERY_SAMPLE`, an instant has a point for each source that reported it.
    """
    select = partial(_points, buckets=wanted.buckets)
    return _query(tables, wanted, select, timeout_s, max_points, "FINAL")


def read_spreads(tables: Tables, wanted: Wanted, timeout_s: float) -> pa.Table:
    """Every statistic of each `device` in each bucket, which is named by its start, `time_ms`.

    It reads without `FINAL`, in half the time. Until a repeated row is merged away it counts twice
    in a mean, and changes nothing else.
    """
    # Of two rollups of one minute, the newer has more samples.
    last = "argMax(latest, bitShiftLeft(at_ms, 16) + bitAnd(samples, 65535))"
    statistics = {name: value for name, (_, value) in _TIME_AND_VALUE.items()} | {"last": last}
    values = ", ".join(f"{value} AS `{name}`" for name, value in statistics.items())

    def select(rows: str) -> str:
        start = f"at_ms - at_ms % {wanted.buckets.width_ms} AS time_ms"
        return f"SELECT device, {start}, {values} FROM {rows} GROUP BY device, time_ms"

    return _query(tables, wanted, select, timeout_s)


def read_minutes(tables: Tables, wanted: Wanted, timeout_s: float) -> pa.Table:
    """Each `device`, and the `minutes` since the epoch in which it has a reading."""

    def select(rows: str) -> str:
        minutes = f"groupUniqArray(toUInt32(intDiv(at_ms, {MINUTE_MS}))) AS minutes"
        return f"SELECT device, {minutes} FROM {rows} GROUP BY device"

    return _query(tables, wanted, select, timeout_s)


def _query(
    tables: Tables,
    wanted: Wanted,
    select: Callable[[str], str],
    timeout_s: float,
    max_points: int = MAX_POINTS,
    final: str = "",
) -> pa.Table:
    """`select` makes the SQL, from that for the rows."""
    kind, metric, selection, _, raw_from_ms = wanted
    parts = _raw(tables, kind, metric, selection, final) if raw_from_ms < selection.end_ms else []
    if selection.start_ms < raw_from_ms:
        parts.append(_rollups(selection, final))
    if not parts:
        return pa.table({"device": pa.array([], pa.string()), "time_ms": [], "value": []})
    rows = f"({' UNION ALL '.join(parts)}) WHERE at_ms < {{end_ms:Int64}}"
    # The limit on groups is for each thread, and starts again whenever they spill to disk.
    sql = f"""{select(rows)} LIMIT {max_points + 1}
        SETTINGS max_rows_to_group_by = {max_points + 1}, max_rows_to_read = {MAX_ROWS_READ},
            max_execution_time = {max(timeout_s, 0.001):.3f}, max_block_size = 65536,
            max_threads = 1, max_bytes_before_external_group_by = 0"""
    more = {"kind": kind, "metric": metric, "raw_from_ms": raw_from_ms}
    more["first_minute_ms"] = selection.start_ms - selection.start_ms % MINUTE_MS
    too_many = f"the answer would have more than {MAX_POINTS:,} points"
    try:
        points = tables.database.arrow(sql, **selection.arguments, **more)
    except UnavailableError as error:
        code = getattr(error.__cause__, "code", None)
        if code == _TIMEOUT:
            raise TimeoutError from error
        if code != _TOO_MANY_ROWS:
            raise
        too_long = f"it would read more than {MAX_ROWS_READ:,} stored rows"
        raise LimitError(too_long if "max_rows_to_read" in str(error) else too_many) from error
    if points.num_rows > max_points:
        raise LimitError(too_many)
    return points


def _points(rows: str, buckets: Buckets) -> str:
    width_ms = buckets.width_ms
    if buckets == EVERY_SAMPLE:
        return f"SELECT device, at_ms AS time_ms, latest AS value FROM {rows}"
    keys = (f"intDiv(at_ms + {(-1 - end_ms) % width_ms}, {width_ms})" for end_ms in buckets.ends_ms)
    time, value = _TIME_AND_VALUE[buckets.statistic]
    return f"""SELECT device, {time} AS time_ms, {value} AS value FROM {rows}
        GROUP BY device, {", ".join(keys)}"""


def _raw(
    tables: Tables, kind: DeviceKind, metric: str, selection: Selection, final: str
) -> list[str]:
    homes = tables.homes(metric)
    places = [(table, f"`{metric}`", "1") for table in homes.tables if table == wide_table(kind)]
    places += (
        (
            PACKED,
            PLACES[at - 1],
            f"""chunk IN (SELECT chunk FROM chunks
                WHERE kind = {{kind:String}} AND metrics[{at}] = {{metric:String}})""",
        )
        for at in homes.positions
    )
    return [
        f"""SELECT device, toUnixTimestamp64Milli(time) AS at_ms, assumeNotNull({column}) AS least,
            least AS most, least AS total, least AS latest, toUInt32(1) AS samples
        FROM {table} {final} WHERE {selection.sql} AND time >= {instant("raw_from_ms")}
            AND {holds_it} AND NOT isNaN({column})"""
        for table, column, holds_it in places
    ]


def _rollups(selection: Selection, final: str) -> str:
    return f"""SELECT device::String AS device, toInt64(time) * 1000 + {MINUTE_MS - 1} AS at_ms,
            min AS least, max AS most, sum AS total, last AS latest, count AS samples
        FROM (SELECT * FROM rollups {final}
            WHERE kind = {{kind:String}} AND metric = {{metric:String}} AND {selection.condition}
                AND time >= {instant("first_minute_ms")} AND time < {instant("end_ms")}
                AND time < {instant("raw_from_ms")})"""
