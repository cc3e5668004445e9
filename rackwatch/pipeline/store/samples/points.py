"""Metrics of many devices, from raw rows and rollups, thinned to a point for each bucket."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import pyarrow as pa

from rackwatch.core.devices import DeviceKind
from rackwatch.core.errors import LimitError, UnavailableError
from rackwatch.pipeline.store import rolled
from rackwatch.pipeline.store.database import HOUR_MS, MINUTE_MS, instant
from rackwatch.pipeline.store.rolled import Source
from rackwatch.pipeline.store.samples.layouts import PACKED, PLACES, Tables, wide_table
from rackwatch.pipeline.store.samples.read import Selection

MAX_POINTS = 2_000_000
MAX_ROWS_READ = 200_000_000
UNROLLED_MS = 3 * MINUTE_MS  # The newest minutes may have no rollups yet.

Statistic = Literal["last", "min", "max", "mean"]

# Figures of a bucket, and the value that is made of them.
_VALUES: dict[Statistic, tuple[dict[str, str], str]] = {
    "last": ({"latest": "argMax(last, last_ms)"}, "latest"),
    "min": ({"least": "min(min)"}, "least"),
    "max": ({"most": "max(max)"}, "most"),
    "mean": ({"total": "sum(sum)", "samples": "sum(count)"}, "total / samples"),
}
# A column of readings, one by one or summed up, under the names that a rollup has.
_EACH_READING = dict.fromkeys(("min", "max", "sum", "last"), "assumeNotNull({0})")
_EACH_READING["count"] = "toUInt32(1)"
_SUMMED_READINGS = {
    **{name: f"assumeNotNull({name}({{0}}))" for name in ("min", "max", "sum")},
    "last": "assumeNotNull(argMax({0}, (time, {0})))",
    "count": "toUInt32(count({0}))",
}
_METRIC = "{{metrics:Array(String)}}[{}]"
_SERIES = {"device": "device", "metric": "metric"}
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
    metrics: Sequence[str]
    selection: Selection
    buckets: Buckets
    raw_from_ms: int  # A whole minute. Rollups serve before it.


def read(tables: Tables, wanted: Wanted, max_points: int, timeout_s: float) -> pa.Table:
    """Of one metric. A rollup counts as a sample in its minute's last millisecond.

    With `EVERY_SAMPLE`, an instant has a point for each source that reported it.
    """
    width_ms, ends_ms, statistic, _ = wanted.buckets

    def select(sources: list[Source]) -> str:
        if wanted.buckets == EVERY_SAMPLE:
            point = {"device": "device", "time_ms": "last_ms", "value": "last"}
            each = " UNION ALL ".join(rolled.select(source, point) for source in sources)
            return f"SELECT * FROM ({each})"
        keys = {
            f"bucket_{n}": f"intDiv(last_ms + {(-1 - end_ms) % width_ms}, {width_ms})"
            for n, end_ms in enumerate(ends_ms)
        }
        figures, value = _VALUES[statistic]
        figures, time = {**figures, "to_ms": "max(last_ms)"}, "to_ms"
        if statistic != "last":  # At a bucket's edge, PromQL would count it in two windows.
            figures["from_ms"], time = "min(first_ms)", "intDiv(from_ms + to_ms, 2)"
        buckets = rolled.summed_up(sources, {"device": "device", **keys}, figures)
        return f"SELECT device, {time} AS time_ms, {value} AS value FROM {buckets}"

    sources = [*_rollups(wanted), *_raw(tables, wanted)]
    return _query(tables, wanted, sources, select, timeout_s, max_points)


def read_spreads(tables: Tables, wanted: Wanted, timeout_s: float) -> pa.Table:
    """Each `device` and `metric`, with lists of its `min`, `max`, `sum` and `count` in each step.

    It reads steps under an hour without `FINAL`, in half the time. Until a repeated row is merged
    away it counts twice in a sum and a count, and changes nothing else.
    """
    step_ms = wanted.buckets.width_ms
    sources = [*_rollups(wanted, final=step_ms >= HOUR_MS), *_raw(tables, wanted, step_ms)]
    figures = {"min": "min", "max": "max", "sum": "sum", "count": "sum"}
    return _in_steps(tables, wanted, sources, figures, timeout_s, MAX_POINTS // _steps(wanted))


def read_increases(tables: Tables, wanted: Wanted, timeout_s: float) -> pa.Table:
    """The `increase` of each `device` and `metric` in the whole minutes from each `time_ms`."""
    width_ms = wanted.buckets.width_ms

    def select(sources: list[Source]) -> str:
        counters = rolled.summed_up(sources, _SERIES, {"readings": rolled.READINGS})
        return f"""SELECT device, metric, time_ms, total AS increase FROM (
            SELECT device, metric, sum(increase) AS total,
                intDiv(toInt64(minute) * 1000, {width_ms}) * {width_ms} AS time_ms
            FROM {rolled.increases(counters)} GROUP BY device, metric, time_ms)"""

    sources = [*_rollups(wanted), *_raw(tables, wanted, MINUTE_MS)]
    return _query(tables, wanted, sources, select, timeout_s)


def read_minutes(tables: Tables, wanted: Wanted, timeout_s: float) -> pa.Table:
    """As `read_spreads`, with `heard`: for each hour, a bit for each minute with a reading."""
    wanted = wanted._replace(buckets=Buckets(HOUR_MS, (-1,)))
    # The first hour is read whole, which takes one row and not 60, and is cut to size afterwards.
    hour, into_ms = divmod(wanted.selection.start_ms, HOUR_MS)
    whole = wanted._replace(selection=replace(wanted.selection, start_ms=hour * HOUR_MS))
    later = f"toUInt64({2**60 - 2 ** (into_ms // MINUTE_MS)})"
    heard = f"if(first_ms < {(hour + 1) * HOUR_MS}, bitAnd(minutes, {later}), minutes)"
    sources = [*_rollups(whole, final=False), *_raw(tables, wanted, MINUTE_MS)]
    sources = [each.with_names(heard=heard) for each in sources]
    # Joining two threads' lists would add a quarter, and a page has other work for a second core.
    return _in_steps(tables, wanted, sources, {"heard": "groupBitOr"}, timeout_s, MAX_POINTS, 1)


def _steps(wanted: Wanted) -> int:
    """How many the selection touches."""
    width_ms, selection = wanted.buckets.width_ms, wanted.selection
    return max(1, -(-selection.end_ms // width_ms) - selection.start_ms // width_ms)


def _in_steps(
    tables: Tables,
    wanted: Wanted,
    sources: list[Source],
    figures: dict[str, str],
    timeout_s: float,
    max_rows: int,
    most_threads: int = 2,
) -> pa.Table:
    """A list for each column in `figures`, of its aggregate in each step.

    The last figure is 0 where there is no reading. Each device is one group, with a slot for each
    metric and step, which is quicker than a group for each slot.
    """
    width_ms, steps = wanted.buckets.width_ms, _steps(wanted)
    slots = steps * len(wanted.metrics)
    offsets = list(range(0, slots, steps))
    slot = f"""transform(metric, {{metrics:Array(String)}}, {offsets}::Array(Int64), toInt64(0))
        + (intDiv(first_ms, {width_ms}) - {wanted.selection.start_ms // width_ms})"""

    def select(sources: list[Source]) -> str:
        lists = {
            f"each_{name}": f"{function}Resample(0, {slots}, 1)({name}, slot)"
            for name, function in figures.items()
        }
        sources = [each.with_names(slot=slot) for each in sources]
        own = (f"arraySlice(each_{name}, skipped + 1, {steps}) AS {name}" for name in figures)
        return f"""SELECT device, metric, {", ".join(own)}
            FROM {rolled.summed_up(sources, {"device": "device"}, lists)}
            ARRAY JOIN {{metrics:Array(String)}} AS metric, {offsets} AS skipped
            WHERE arrayMax({list(figures)[-1]}) > 0"""

    return _query(tables, wanted, sources, select, timeout_s, max_rows, most_threads)


def _query(
    tables: Tables,
    wanted: Wanted,
    sources: list[Source],
    select: Callable[[list[Source]], str],
    timeout_s: float,
    max_points: int = MAX_POINTS,
    most_threads: int = 2,
) -> pa.Table:
    """The answer has no columns if nothing could hold a reading."""
    if not sources:
        return pa.table({})
    # A second thread costs more than it saves on a few racks' rows.
    threads = 1 if 0 < len(wanted.selection.parameters.get("owners", ())) <= 32 else most_threads
    # The limit on groups is for each thread, and starts again whenever they spill to disk.
    sql = f"""{select(sources)} LIMIT {max_points + 1}
        SETTINGS max_rows_to_group_by = {max_points + 1}, max_rows_to_read = {MAX_ROWS_READ},
            max_execution_time = {max(timeout_s, 0.001):.3f}, max_block_size = 65536,
            max_threads = {threads}, max_bytes_before_external_group_by = 0"""
    more = {"kind": wanted.kind, "metrics": list(wanted.metrics), "raw_from_ms": wanted.raw_from_ms}
    too_many = f"the answer would have more than {MAX_POINTS:,} points"
    try:
        points = tables.database.arrow(sql, **wanted.selection.arguments, **more)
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


def _raw(tables: Tables, wanted: Wanted, step_ms: int = 0) -> list[Source]:
    """One for all the metrics that have a column, and one for each place of a packed metric.

    They give each reading of one metric, or with `step_ms` a rollup of each step.
    """
    kind, metrics, selection, _, raw_from_ms = wanted
    if raw_from_ms >= selection.end_ms:
        return []

    def source(table: str, columns: dict[str, str], holds_it: str = "1") -> Source:
        """`columns` has SQL for each metric's name and for its readings."""
        chosen = f"PREWHERE {selection.sql} AND time >= {instant('raw_from_ms')} AND {holds_it}"
        at_ms = "toUnixTimestamp64Milli(time)"
        if not step_ms:
            [column] = columns.values()
            names = {name: sql.format(column) for name, sql in _EACH_READING.items()}
            rows = f"{table} FINAL {chosen} WHERE {column} IS NOT NULL"
            return Source(rows, {**names, "first_ms": at_ms, "last_ms": at_ms})
        figures = (
            f"[{', '.join(map(sql.format, columns.values()))}] AS {name}s"
            for name, sql in _SUMMED_READINGS.items()
        )
        rows = f"""(SELECT device, {at_ms} - {at_ms} % {step_ms} AS first_ms, {", ".join(figures)}
            FROM {table} {chosen} GROUP BY device, first_ms)
            ARRAY JOIN range(1, {len(columns) + 1}) AS nth WHERE count > 0"""
        names = {name: f"{name}s[nth]" for name in _SUMMED_READINGS}
        names["metric"] = f"[{', '.join(columns)}][nth]"
        names["time"] = "toDateTime(intDiv(first_ms, 1000), 'UTC')"
        return Source(rows, names | rolled.AS_AN_HOUR)

    own, sources, homes_of = {}, [], tables.homes_of(metrics)
    for number, metric in enumerate(metrics, 1):
        name, homes = _METRIC.format(number), homes_of[metric]
        if wide_table(kind) in homes.tables:
            own[name] = f"`{metric}`"
        for at in homes.positions:
            chunks = (
                f"SELECT chunk FROM chunks WHERE kind = {{kind:String}} AND metrics[{at}] = {name}"
            )
            sources.append(
                source(
                    PACKED,
                    {name: f"if(isNaN({PLACES[at - 1]}), NULL, {PLACES[at - 1]})"},
                    f"chunk IN ({chunks})",
                )
            )
    return [source(wide_table(kind), own), *sources] if own else sources


def _rollups(wanted: Wanted, final: bool = True) -> list[Source]:
    """An hour serves for its minutes where they are all in one bucket."""
    _, _, selection, (width_ms, ends_ms, _, _), raw_from_ms = wanted
    start_ms, end_ms = (at - at % MINUTE_MS for at in (selection.start_ms, selection.end_ms))
    if start_ms >= (end_ms := min(end_ms, raw_from_ms)):
        return []
    series = f"metric IN {{metrics:Array(String)}} AND {selection.condition}"
    chosen = series, rolled.seconds(start_ms), rolled.seconds(end_ms), "kind = {kind:String}", final
    offsets_ms = ((MINUTE_MS - 2 - at_ms) % width_ms for at_ms in ends_ms)
    fits = " AND ".join(rolled.within_a_step(width_ms, each) for each in offsets_ms)
    sources = rolled.rollups(*chosen, fits) if width_ms >= HOUR_MS else [rolled.minutes(*chosen)]
    times = {
        f"{end}_ms": f"toInt64({end}_time) * 1000 + {MINUTE_MS - 1}" for end in ("first", "last")
    }
    return [source.with_names(**times) for source in sources]
