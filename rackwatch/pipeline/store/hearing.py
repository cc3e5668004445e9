"""When each GPU was heard, from the minutes in which it has readings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rackwatch.pipeline.store import rolled
from rackwatch.pipeline.store.database import DAY_MS, IN_RANGE, MINUTE_MS, Database
from rackwatch.pipeline.store.rolled import Source

Span = tuple[int, int]  # From and to, in milliseconds.

_FLAGS = "clock_event_reasons"
_SIGNS = ("temperature_c", "power_w", "utilization_pct", _FLAGS)  # Any one shows that it lives.
_IS_SIGN, _OF_GPU = f"metric IN {_SIGNS}", "kind = 'gpu'"
_UNROLLED_MS = 4 * MINUTE_MS  # The newest minutes may have no rollups yet.
_UNSTORED_MS = 15_000  # And the newest readings may not be stored yet.
_SLOWEST_MINUTES = 10  # Between the readings of a source that still counts as heard.
_EDGES_AT_ONCE = 300  # A server takes 128 KiB in one parameter.


@dataclass(frozen=True)
class Hearing:
    """What was heard of the GPUs in a period, and around it."""

    spans: dict[str, list[Span]] = field(default_factory=dict)  # By GPU, in order.
    # By GPU, the first and last that was heard in the period and in the nearest day with readings
    # on either side. These tell a GPU that joined or left from one that was only unheard.
    reach: dict[str, Span] = field(default_factory=dict)
    with_flags: frozenset[str] = frozenset()  # The GPUs that said why their clocks were down.


def stored_days(database: Database, now_ms: int) -> list[Span]:
    """The first and last minute's edges for each day that has rollups. It reads no rows."""
    found = database.rows(
        "SELECT toUInt32(min(time)), toUInt32(max(time)) FROM rollups GROUP BY _partition_id"
    )
    days = [(1000 * first_s, 1000 * last_s + MINUTE_MS) for first_s, last_s in found]
    [(first_s,)] = database.rows(
        f"SELECT toUInt32(minOrNull(time)) FROM gpu_samples WHERE {IN_RANGE}",
        start_ms=now_ms - _UNROLLED_MS,
        end_ms=now_ms,
    )
    return sorted([*days, (first_s // 60 * MINUTE_MS, now_ms)] if first_s else days)


def by_day(days: Sequence[Span], start_ms: int, end_ms: int) -> Iterator[Span]:
    """A query for each day that has readings keeps all short, however long the period."""
    for day in sorted({at_ms // DAY_MS for span in days for at_ms in (span[0], span[1] - 1)}):
        from_ms, to_ms = max(start_ms, day * DAY_MS), min(end_ms, (day + 1) * DAY_MS)
        if from_ms < to_ms:
            yield from_ms, to_ms


def read_hearing(database: Database, days: Sequence[Span], period: Span, now_ms: int) -> Hearing:
    # Whole minutes and a margin, since a slow source's reading stands for some time after it.
    margin_ms = _SLOWEST_MINUTES * MINUTE_MS
    start_ms, end_ms = (at_ms // MINUTE_MS * MINUTE_MS for at_ms in period)
    start_ms, end_ms = start_ms - margin_ms, min(end_ms + margin_ms, now_ms)
    unrolled_ms = (now_ms - _UNROLLED_MS) // MINUTE_MS * MINUTE_MS
    runs: dict[str, list[_Run]] = defaultdict(list)
    with_flags = set()
    for day in by_day(days, start_ms, end_ms):
        for gpu, has_flags, step, slack, found in _runs(database, unrolled_ms, *day):
            with_flags |= {gpu} if has_flags else set()
            for first, last in found:
                if runs[gpu] and first - runs[gpu][-1].last <= step + slack:
                    runs[gpu][-1].last, runs[gpu][-1].step = last, step
                else:
                    runs[gpu].append(_Run(first, last, step))
    edges = {
        (minute, gpu)
        for gpu, own in runs.items()
        for run in own
        for minute in (run.first, run.last)
        if period[0] < (minute + 1) * MINUTE_MS and minute * MINUTE_MS < period[1]
    }
    readings = _readings_near(database, sorted(edges), unrolled_ms)
    spans = {gpu: [run.span(readings[gpu], now_ms) for run in own] for gpu, own in runs.items()}
    reach = {gpu: (own[0][0], own[-1][1]) for gpu, own in spans.items()}
    for gpu, (first_ms, last_ms) in _around(database, days, start_ms, end_ms, now_ms):
        known = reach.get(gpu, (first_ms, last_ms))
        reach[gpu] = min(known[0], first_ms), max(known[1], last_ms)
    return Hearing(spans, reach, frozenset(with_flags))


@dataclass
class _Run:
    """Minutes in which a GPU was heard as often as is its habit."""

    first: int
    last: int
    step: int  # The minutes from one reading to the next, or 1 if it is read more often.

    def span(self, readings: dict[int, int], now_ms: int) -> Span:
        """A minute at either end counts for its share of the readings that a whole one has."""
        near = (self.first, self.first + 1, self.last - 1, self.last)
        whole = max(readings.get(minute, 1) for minute in near if self.first <= minute <= self.last)

        def heard_ms(minute: int) -> int:
            return MINUTE_MS * readings.get(minute, whole) // whole

        start_ms = (self.first + 1) * MINUTE_MS - heard_ms(self.first)
        end_ms = self.last * MINUTE_MS + self.step * heard_ms(self.last)
        is_current = end_ms >= now_ms - _UNSTORED_MS - MINUTE_MS // whole
        return start_ms, now_ms if is_current else end_ms


def _unrolled(unrolled_ms: int, start_ms: int, end_ms: int) -> list[Source]:
    """The newest minutes' raw rows, as rollups. A minute may have a rollup as well."""
    if end_ms <= unrolled_ms:
        return []
    start, end = rolled.seconds(max(start_ms, unrolled_ms)), rolled.seconds(end_ms)
    rows = f"""(SELECT device, toStartOfMinute(time) AS start,
            toUInt32(greatest({", ".join(f"count({sign})" for sign in _SIGNS)})) AS count,
            if(count({_FLAGS}) > 0, '{_FLAGS}', '') AS metric
        FROM gpu_samples WHERE time >= {start} AND time < {end}
        GROUP BY device, start, layout HAVING count > 0)"""
    return [Source(rows, {"time": "start", **rolled.AS_AN_HOUR})]


def _runs(
    database: Database, unrolled_ms: int, start_ms: int, end_ms: int
) -> Sequence[Sequence[Any]]:
    """Within one day. A source that is read once a minute or less may miss one more by jitter."""
    start, end, midnight = rolled.seconds(start_ms), rolled.seconds(end_ms), start_ms // DAY_MS * 24
    sources = rolled.rollups(_IS_SIGN, start, end, _OF_GPU, final=False)
    figures = {
        "has_flags": f"max(metric = '{_FLAGS}')",
        "readings": "sum(count)",
        "rolled_minutes": "sum(bitCount(minutes))",
        "hours": rolled.minutes_by_hour(midnight, midnight + 24),
    }
    sources += _unrolled(unrolled_ms, start_ms, end_ms)
    # Few GPUs miss a minute, so only the edges of the runs of bits are turned into numbers.
    return database.rows(
        f"""WITH arrayFlatten(arrayMap(
                (bits, before, hour) -> arrayMap(bit -> 60 * hour + bit, bitPositionsToArray(bitAnd(
                    bitXor(bits, bitShiftLeft(bits, 1) + bitShiftRight(before, 59)), {2**60 - 1}))),
                arrayPushBack(hours, 0), arrayPushFront(hours, 0),
                range({midnight}, {midnight + 25})
            )) AS edges,
            arrayFilter((edge, n) -> n % 2 = 1, edges, arrayEnumerate(edges)) AS firsts,
            arrayFilter((edge, n) -> n % 2 = 0, edges, arrayEnumerate(edges)) AS beyonds,
            arrayMap((first, beyond) -> first - beyond + 1,
                arrayPopFront(firsts), arrayPopBack(beyonds)) AS gaps,
            arraySum(bits -> bitCount(bits), hours) AS heard,
            intDiv(heard, 2) - (heard - length(firsts)) AS middle,
            if(middle > 0, arraySort(gaps)[middle], 1) AS usual_gap
        SELECT device, has_flags,
            if(is_slow AND usual_gap <= {_SLOWEST_MINUTES}, usual_gap, 1) AS step,
            readings / rolled_minutes < 1.5 AS is_slow,
            arrayMap(run -> (run[1].1, run[-1].2 - 1), arraySplit(
                (each, gap) -> gap > step + is_slow,
                arrayZip(firsts, beyonds), arrayPushFront(gaps, 0)))
        FROM {rolled.summed_up(sources, {"device": "device"}, figures)}"""
    )


def _readings_near(
    database: Database, edges: Sequence[tuple[int, str]], unrolled_ms: int
) -> dict[str, dict[int, int]]:
    """By GPU and minute, for these minutes of these GPUs and for those next to them."""
    readings: dict[str, dict[int, int]] = defaultdict(dict)
    chosen = "device IN {gpus:Array(String)} AND time IN {minutes:Array(DateTime('UTC'))}"
    in_hours = "toStartOfHour(time) IN {hours:Array(DateTime('UTC'))}"
    keys = {"device": "device", "minute": "intDiv(toUInt32(time), 60)"}
    for at in range(0, len(edges), _EDGES_AT_ONCE):
        some = edges[at : at + _EDGES_AT_ONCE]
        minutes = sorted({minute + offset for minute, _ in some for offset in (-1, 0, 1)})
        span = minutes[0] * MINUTE_MS, (minutes[-1] + 1) * MINUTE_MS
        start, end = map(rolled.seconds, span)
        sources = [
            rolled.minutes(f"{_IS_SIGN} AND {in_hours} AND {chosen}", start, end, _OF_GPU, False),
            *(
                Source(f"{rows} WHERE {chosen}", names)
                for rows, names in _unrolled(unrolled_ms, *span)
            ),
        ]
        for gpu, minute, count in database.rows(
            f"SELECT * FROM {rolled.summed_up(sources, keys, {'readings': 'max(count)'})}",
            gpus=sorted({gpu for _, gpu in some}),
            minutes=[60 * minute for minute in minutes],
            hours=sorted({minute // 60 * 3600 for minute in minutes}),
        ):
            readings[gpu][minute] = count
    return readings


def _around(
    database: Database, days: Sequence[Span], start_ms: int, end_ms: int, now_ms: int
) -> Iterator[tuple[str, Span]]:
    """Each GPU's first and last minute in the last day of readings before, and the first after."""
    sides = []
    if before := [min(last_ms, start_ms) for first_ms, last_ms in days if first_ms < start_ms]:
        sides.append((max(before) - DAY_MS, max(before)))
    if after := [max(first_ms, end_ms) for first_ms, last_ms in days if last_ms > end_ms]:
        sides.append((min(after), min(min(after) + DAY_MS, now_ms)))
    figures = {"first_s": "min(toUInt32(first_time))", "last_s": "max(toUInt32(last_time))"}
    for side in sides:
        start, end = map(rolled.seconds, side)
        sources = rolled.rollups(_IS_SIGN, start, end, _OF_GPU, final=False)
        heard = rolled.summed_up(sources, {"device": "device"}, figures)
        for gpu, first_s, last_s in database.rows(f"SELECT * FROM {heard}"):
            yield gpu, (1000 * first_s, 1000 * last_s + MINUTE_MS)
