"""Which points a PromQL query needs, as far as the hints in its remote read tell."""

import math
from typing import NamedTuple

from rackwatch.pipeline.store.database import MINUTE_MS
from rackwatch.pipeline.store.samples.points import EVERY_SAMPLE, Buckets, Statistic

_LOOK_BACK_MS = 5 * MINUTE_MS  # Prometheus's default.
_LONG_MS = 10 * MINUTE_MS  # In so long a window, edges that are off by under a minute will do.
_STATISTICS: dict[str, Statistic] = {
    "last_over_time": "last",
    "present_over_time": "last",
    "absent_over_time": "last",
    "min_over_time": "min",
    "max_over_time": "max",
    "avg_over_time": "mean",
}
_OF_ENDS = ("rate", "increase", "delta")
_OF_RANGES = (*_OF_ENDS, "irate", "idelta", "deriv", "predict_linear", "changes", "resets")


class Hints(NamedTuple):
    """What Prometheus says of the expression around a selector. Zero is none."""

    start_ms: int  # Of the first window, or of the first look-back.
    end_ms: int
    step_ms: int = 0
    range_ms: int = 0
    func: str = ""


def every_minute(hints: Hints) -> Buckets:
    return Buckets(MINUTE_MS, statistic=_STATISTICS.get(hints.func, "last"), of_minutes=True)


def buckets_for(hints: Hints) -> Buckets:
    """The fewest points that give the query its answer. In doubt, all."""
    start_ms, end_ms, step_ms, range_ms, func = hints
    if func == "series":  # Only labels are wanted.
        return Buckets(end_ms - start_ms + 1, (end_ms,), of_minutes=True)
    if range_ms and func in _OF_ENDS:
        is_coarse = range_ms >= (4 * MINUTE_MS if step_ms >= MINUTE_MS else _LONG_MS)
        return every_minute(hints) if is_coarse else EVERY_SAMPLE
    if range_ms and func not in _STATISTICS:
        return EVERY_SAMPLE
    if not range_ms and (func in _OF_RANGES or func.endswith("_over_time")):
        return EVERY_SAMPLE  # A subquery, whose own step Prometheus 2 may not tell.
    window_ms = range_ms or _LOOK_BACK_MS
    first_ms = start_ms + window_ms  # Prometheus 3 starts its windows a millisecond later.
    spare_ms = end_ms - first_ms + 1
    if 0 <= (spare_ms % step_ms if step_ms else spare_ms) <= 1:
        ends_ms: tuple[int, ...] = (end_ms,)
    elif not step_ms:
        return EVERY_SAMPLE  # A subquery, or another look-back.
    else:  # The range is not whole steps, or the look-back is not the default.
        ends_ms = (first_ms,) if range_ms else (first_ms, end_ms)
    width_ms = math.gcd(step_ms, range_ms) or window_ms
    if width_ms <= 1000:  # At 1 Hz such buckets save nothing, and cost more to make.
        return EVERY_SAMPLE
    is_whole = not any(each % MINUTE_MS for each in (width_ms, *ends_ms))
    is_long = width_ms >= MINUTE_MS and max(width_ms, range_ms) >= _LONG_MS
    return Buckets(width_ms, ends_ms, _STATISTICS.get(func, "last"), is_whole or is_long)
