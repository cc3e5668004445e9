"""One metric of one device over time, wherever it is stored."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store.database import IN_RANGE, MINUTE_MS
from rackwatch.pipeline.store.samples.layouts import PACKED, Tables

MAX_POINTS = 100_000

_LIMIT = f"LIMIT {MAX_POINTS + 1}"
_OF_DEVICE = f"device = {{device:String}} AND {IN_RANGE}"


def read(
    tables: Tables, device: str, metric: str, start_ms: int, end_ms: int, step_s: float | None
) -> list[tuple[int, float]]:
    if end_ms < start_ms:
        raise InputError("`end` is before `start`")
    if step_s is not None and not 0.001 <= step_s <= LATEST_MS / 1000:
        raise InputError(f"`step` is in seconds, from 0.001 up; {step_s} will not do")
    step_ms = 1 if step_s is None else round(step_s * 1000)
    start_ms, end_ms = (min(max(ms, 0), LATEST_MS) for ms in (start_ms, end_ms + 1))
    chosen = {"device": device, "metric": metric, "step_ms": step_ms}
    if step_ms % MINUTE_MS:
        found = _from_raw(tables, metric, {**chosen, "start_ms": start_ms, "end_ms": end_ms})
        points = [(time_ms, total / count) for time_ms, total, count in found]
    else:
        start_ms, end_ms = start_ms - start_ms % MINUTE_MS, end_ms + -end_ms % MINUTE_MS
        points = _by_minutes(tables, metric, {**chosen, "start_ms": start_ms, "end_ms": end_ms})
    if len(points) > MAX_POINTS:
        way_out = "give a `step`" if step_s is None else "give a longer `step`"
        raise LimitError(f"more than {MAX_POINTS} points; {way_out}, or a shorter range")
    return points


def _by_minutes(tables: Tables, metric: str, chosen: dict[str, Any]) -> list[tuple[int, float]]:
    """From rollups, and from raw rows for the newest minutes, which have none yet."""
    rolled = tables.database.rows(
        f"""SELECT intDiv(toUnixTimestamp64Milli(toDateTime64(time, 3)), {{step_ms:Int64}})
                * {{step_ms:Int64}} AS step, sum(sum), sum(count), toUnixTimestamp(max(time))
        FROM rollups FINAL WHERE metric = {{metric:String}} AND {_OF_DEVICE}
        GROUP BY step ORDER BY step {_LIMIT}""",
        **chosen,
    )
    if rolled:
        chosen = {**chosen, "start_ms": rolled[-1][3] * 1000 + MINUTE_MS}
    totals: dict[int, float] = defaultdict(float)
    counts: dict[int, int] = defaultdict(int)
    for time_ms, total, count, *_ in [*rolled, *_from_raw(tables, metric, chosen)]:
        totals[time_ms] += total
        counts[time_ms] += count
    return [(time_ms, total / counts[time_ms]) for time_ms, total in totals.items()]


def _from_raw(tables: Tables, metric: str, chosen: dict[str, Any]) -> Sequence[Sequence[Any]]:
    """Each step's start, sum and count. Where sources share an instant, the larger value counts."""
    # Planning a query of a table costs milliseconds, even if no source has sent it the metric.
    homes = tables.homes(metric)
    places = [
        f"SELECT time, `{metric}` AS value FROM {table} FINAL WHERE {_OF_DEVICE}"
        for table in homes.tables
    ]
    for place, chunks in homes.chunks.items():
        chosen = {**chosen, f"chunks_{place}": chunks}
        places.append(
            f"""SELECT time, {place} AS value FROM {PACKED} FINAL
            WHERE {_OF_DEVICE} AND chunk IN {{chunks_{place}:Array(UInt64)}}"""
        )
    if not places:
        return []
    points = f"""SELECT toUnixTimestamp64Milli(time) AS time_ms, max(assumeNotNull(value)) AS merged
        FROM ({" UNION ALL ".join(places)}) WHERE NOT isNaN(value) GROUP BY time_ms"""
    if chosen["step_ms"] == 1:
        sql = f"SELECT time_ms AS step, merged, 1 FROM ({points})"
    else:
        sql = f"""SELECT time_ms - time_ms % {{step_ms:Int64}} AS step, sum(merged), count()
            FROM ({points}) GROUP BY step"""
    return tables.database.rows(f"{sql} ORDER BY step {_LIMIT}", **chosen)
