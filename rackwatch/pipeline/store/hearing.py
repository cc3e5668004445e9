"""When each GPU was heard, from the minutes in which it has readings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rackwatch.pipeline.store.database import DAY_MS, IN_RANGE, MINUTE_MS, Database, instant

Span = tuple[int, int]  # From and to, in milliseconds.

_FLAGS = "clock_event_reasons"
_SIGNS = ("temperature_c", "power_w", "utilization_pct", _FLAGS)  # Any one shows that it lives.
_IS_SIGN = f"kind = 'gpu' AND metric IN {_SIGNS}"
_UNROLLED_MS = 4 * MINUTE_MS  # The newest minutes may have no rollups yet.
_UNSTORED_MS = 15_000  # And the newest readings may not be stored yet.
_SLOWEST_MINUTES = 10  # Between the readings of a source that still counts as heard.
_EDGES_AT_ONCE = 300  # A server takes 128 KiB in one parameter.

# Readings by GPU and minute. A minute may be there more than once.
_MINUTES = f"""(
    SELECT device AS gpu, intDiv(toUInt32(time), 60) AS minute,
        toUInt64(count) AS readings, metric = '{_FLAGS}' AS has_flags
    FROM rollups WHERE {IN_RANGE} AND {_IS_SIGN}
    UNION ALL
    SELECT device AS gpu, intDiv(toUInt32(time), 60) AS minute,
        greatest({", ".join(f"count({sign})" for sign in _SIGNS)}) AS readings,
        count({_FLAGS}) > 0 AS has_flags
    FROM gpu_samples WHERE {IN_RANGE} AND time >= {instant("unrolled_ms")}
    GROUP BY gpu, minute, layout HAVING readings > 0)"""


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


def by_day(days: Sequence[Span], start_ms: int, end_ms: int) -> Iterator[dict[str, int]]:
    """A query for each day that has readings keeps all short, however long the period."""
    for day in sorted({at_ms // DAY_MS for span in days for at_ms in (span[0], span[1] - 1)}):
        from_ms, to_ms = max(start_ms, day * DAY_MS), min(end_ms, (day + 1) * DAY_MS)
        if from_ms < to_ms:
            yield {"start_ms": from_ms, "end_ms": to_ms}


def read_hearing(database: Database, days: Sequence[Span], period: Span, now_ms: int) -> Hearing:
    # Whole minutes and a margin, since a slow source's reading stands for some time after it.
    margin_ms = _SLOWEST_MINUTES * MINUTE_MS
    start_ms, end_ms = (at_ms // MINUTE_MS * MINUTE_MS for at_ms in period)
    start_ms, end_ms = start_ms - margin_ms, min(end_ms + margin_ms, now_ms)
    unrolled_ms = (now_ms - _UNROLLED_MS) // MINUTE_MS * MINUTE_MS
    runs: dict[str, list[_Run]] = defaultdict(list)
    with_flags = set()
    for day in by_day(days, start_ms, end_ms):
        for gpu, has_flags, step, slack, found in _runs(database, unrolled_ms, **day):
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


def _runs(
    database: Database, unrolled_ms: int, start_ms: int, end_ms: int
) -> Sequence[Sequence[Any]]:
    """Within one day. A source that is read once a minute or less may miss one more by jitter."""
    return database.rows(
        f"""SELECT gpu, has_flags, step, is_slow,
            arrayMap(run -> (run[1], run[-1]),
                arraySplit((minute, gap) -> gap > step + is_slow, minutes, gaps))
        FROM (
            SELECT gpu, max(has_flags) AS has_flags, avg(readings) < 1.5 AS is_slow,
                groupBitOrResample(0, 24, 1)(
                    bitShiftLeft(toUInt64(1), minute % 60), intDiv(minute, 60) % 24) AS hours,
                arrayFlatten(arrayMap(
                    (bits, hour) -> arrayMap(
                        bit -> {{midnight:UInt32}} + 60 * hour + bit, bitPositionsToArray(bits)),
                    hours, range(24))) AS minutes,
                arrayDifference(minutes) AS gaps,
                arraySort(arrayPopFront(gaps))[intDiv(length(gaps), 2)] AS usual_gap,
                if(is_slow AND usual_gap BETWEEN 1 AND {_SLOWEST_MINUTES}, usual_gap, 1) AS step
            FROM {_MINUTES} GROUP BY gpu)""",
        start_ms=start_ms,
        end_ms=end_ms,
        unrolled_ms=unrolled_ms,
        midnight=start_ms // DAY_MS * DAY_MS // MINUTE_MS,
    )


def _readings_near(
    database: Database, edges: Sequence[tuple[int, str]], unrolled_ms: int
) -> dict[str, dict[int, int]]:
    """By GPU and minute, for these minutes of these GPUs and for those next to them."""
    readings: dict[str, dict[int, int]] = defaultdict(dict)
    for at in range(0, len(edges), _EDGES_AT_ONCE):
        some = edges[at : at + _EDGES_AT_ONCE]
        minutes = sorted({minute + offset for minute, _ in some for offset in (-1, 0, 1)})
        for gpu, minute, count in database.rows(
            f"""SELECT gpu, minute, max(readings) FROM {_MINUTES}
            WHERE gpu IN {{gpus:Array(String)}} AND minute IN {{minutes:Array(UInt32)}}
            GROUP BY gpu, minute""",
            gpus=sorted({gpu for _, gpu in some}),
            minutes=minutes,
            start_ms=minutes[0] * MINUTE_MS,
            end_ms=(minutes[-1] + 1) * MINUTE_MS,
            unrolled_ms=unrolled_ms,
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
    for from_ms, to_ms in sides:
        for gpu, first_s, last_s in database.rows(
            f"""SELECT device, toUInt32(min(time)), toUInt32(max(time)) FROM rollups
            WHERE {IN_RANGE} AND {_IS_SIGN} GROUP BY device""",
            start_ms=from_ms,
            end_ms=to_ms,
        ):
            yield gpu, (1000 * first_s, 1000 * last_s + MINUTE_MS)
