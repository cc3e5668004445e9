"""One metric of one device over time, wherever it is stored."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store import rolled
from rackwatch.pipeline.store.database import HOUR_MS, IN_RANGE, MINUTE_MS
from rackwatch.pipeline.store.samples.layouts import PACKED, PLACES, Tables

MAX_POINTS = 100_000

_LIMIT = f"LIMIT {MAX_POINTS + 1}"
_OF_DEVICE = f"device IN {{devices:Array(String)}} AND {IN_RANGE}"
_SCALE = "exp2(64)"

_Step = Sequence[Any]  # Its first instant, its mean and its count.


def _mean(total: str, scaled_total: str, count: str) -> str:
    """SQL for a mean. Where the total overflows, one in units of `_SCALE` stands in."""
    largest = sys.float_info.max  # Rounding could go past it.
    scaled = f"least(greatest({scaled_total} / {count} * {_SCALE}, -{largest}), {largest})"
    return f"if(isFinite({total}), {total} / {count}, {scaled})"


def read(
    tables: Tables,
    devices: list[str],
    metric: str,
    start_ms: int,
    end_ms: int,
    step_s: float | None,
    now_ms: int,
) -> list[tuple[int, float]]:
    """`devices` are the spellings of one."""
    if end_ms < start_ms:
        raise InputError("`end` is before `start`")
    if step_s is not None and not 0.001 <= step_s <= LATEST_MS / 1000:
        raise InputError(f"`step` is in seconds, from 0.001 up; {step_s} will not do")
    step_ms = 1 if step_s is None else round(step_s * 1000)
    start_ms, end_ms = (min(max(ms, 0), LATEST_MS) for ms in (start_ms, end_ms + 1))
    chosen = {"devices": devices, "metric": metric, "step_ms": step_ms}
    if step_ms % MINUTE_MS:
        found = _from_raw(tables, metric, {**chosen, "start_ms": start_ms, "end_ms": end_ms})
        points = [(time_ms, mean) for time_ms, mean, _ in found]
    else:
        start_ms, end_ms = start_ms - start_ms % MINUTE_MS, end_ms + -end_ms % MINUTE_MS
        # Apart, or a fast clock's rollups would hide that the present minutes have none yet.
        ahead_ms = min(max(start_ms, now_ms - now_ms % MINUTE_MS + MINUTE_MS), end_ms)
        points = _joined(
            step
            for first_ms, last_ms in ((start_ms, ahead_ms), (ahead_ms, end_ms))
            if first_ms < last_ms
            for step in _by_minutes(
                tables, metric, {**chosen, "start_ms": first_ms, "end_ms": last_ms}
            )
        )
    if len(points) > MAX_POINTS:
        way_out = "give a `step`" if step_s is None else "give a longer `step`"
        raise LimitError(f"more than {MAX_POINTS} points; {way_out}, or a shorter range")
    return points


def _joined(steps: Iterable[_Step]) -> list[tuple[int, float]]:
    """One point for each step, of which a few come in parts."""
    parts_of = defaultdict(list)
    for time_ms, mean, count in steps:
        parts_of[time_ms].append((mean, count))

    def whole(parts: list[tuple[float, int]]) -> float:
        return float(sum(Fraction(mean) * n for mean, n in parts) / sum(n for _, n in parts))

    return [(at, whole(parts) if parts[1:] else parts[0][0]) for at, parts in parts_of.items()]


def _by_minutes(tables: Tables, metric: str, chosen: dict[str, Any]) -> list[_Step]:
    """From rollups, and from raw rows for the newest minutes, which have none yet.

    A minute whose own sum overflowed is taken from raw rows too. Once those have expired, it
    counts as halfway between its extremes.
    """
    step_ms, series = (
        chosen["step_ms"],
        "metric = {metric:String} AND device IN {devices:Array(String)}",
    )
    span = rolled.seconds(chosen["start_ms"]), rolled.seconds(chosen["end_ms"])
    keys = {"step": "intDiv(toInt64(time) * 1000, {step_ms:Int64}) * {step_ms:Int64}"}
    figures = {
        "total": "sum(sum)",
        "scaled": f"sum(if(isFinite(sum), sum / {_SCALE}, (min / 2 + max / 2) / {_SCALE} * count))",
        "samples": "sum(count)",
        "overflowed": "max(NOT isFinite(sum))",
        "newest": "max(last_time)",
    }

    def summed(sources: list[rolled.Source]) -> Sequence[_Step]:
        return tables.database.rows(
            f"""SELECT step, {_mean("total", "scaled", "samples")}, samples, overflowed,
                toUnixTimestamp(newest)
            FROM {rolled.summed_up(sources, keys, figures)} ORDER BY step {_LIMIT}""",
            **chosen,
        )

    found = None
    if step_ms >= HOUR_MS:
        found = summed(rolled.rollups(series, *span, fits=rolled.within_a_step(step_ms)))
    # An hour's sum may overflow though none of its minutes' did.
    if found is None or any(overflowed for *_, overflowed, _ in found):
        found = summed([rolled.minutes(series, *span)])
    rolled_to_ms = found[-1][-1] * 1000 + MINUTE_MS if found else chosen["start_ms"]
    steps = {row[0]: row[:3] for row in found}
    if rough := {time_ms: count for time_ms, _, count, overflowed, _ in found if overflowed}:
        raw = _from_raw(tables, metric, {**chosen, "end_ms": rolled_to_ms})
        steps |= {step[0]: step for step in raw if step[0] in rough and step[2] >= rough[step[0]]}
    return [*steps.values(), *_from_raw(tables, metric, {**chosen, "start_ms": rolled_to_ms})]


def _from_raw(tables: Tables, metric: str, chosen: dict[str, Any]) -> Sequence[_Step]:
    """Where rows share an instant, the larger value counts."""
    # Planning a query of a table costs milliseconds, even if no source has sent it the metric.
    homes = tables.homes(metric)
    places = [
        f"SELECT time, `{metric}` AS value FROM {table} FINAL WHERE {_OF_DEVICE}"
        for table in homes.tables
    ]
    places += (
        f"""SELECT time, {PLACES[at - 1]} AS value FROM {PACKED} FINAL WHERE {_OF_DEVICE}
        AND chunk IN (SELECT chunk FROM chunks WHERE metrics[{at}] = {{metric:String}})"""
        for at in homes.positions
    )
    if not places:
        return []
    points = f"""SELECT toUnixTimestamp64Milli(time) AS time_ms, max(assumeNotNull(value)) AS merged
        FROM ({" UNION ALL ".join(places)}) WHERE NOT isNaN(value) GROUP BY time_ms"""
    if chosen["step_ms"] == 1:
        sql = f"SELECT time_ms AS step, merged, 1 FROM ({points})"
    else:
        mean = _mean("sum(merged)", f"sum(merged / {_SCALE})", "count()")
        sql = f"""SELECT time_ms - time_ms % {{step_ms:Int64}} AS step, {mean}, count()
            FROM ({points}) GROUP BY step"""
    return tables.database.rows(f"{sql} ORDER BY step {_LIMIT}", **chosen)
