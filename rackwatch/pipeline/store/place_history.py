"""What has happened on one node or rack. `names` are all the spellings of what is asked about."""

from collections.abc import Sequence
from typing import NamedTuple

from rackwatch.core.holds import Hold
from rackwatch.core.job_history import Stint, stints_in
from rackwatch.core.times import LATEST_MS
from rackwatch.models.trends.cards import Cards
from rackwatch.pipeline.store import inventory, jobs, rolled
from rackwatch.pipeline.store.database import DAY_MS, MINUTE_MS, Database, instant
from rackwatch.pipeline.store.incidents import ResultPage, read_page
from rackwatch.pipeline.store.samples.layouts import wide_table
from rackwatch.pipeline.store.samples.read import Selection

HEARD_WITHIN_MS = 31 * DAY_MS  # How far back a node's last reading is looked for.

_LATELY_MS = 10 * MINUTE_MS
_AHEAD_MS = 2 * DAY_MS  # The store takes no sample from further ahead.
_LOOKS_BACK_DAYS = (1, 8, 64)
_NAMED = "device IN {names:Array(String)}"


class Burst(NamedTuple):
    """Like events of one device that came close together."""

    first_ms: int
    last_ms: int
    device: str
    code: str
    events: int
    text: str  # Of the first.


class Heard(NamedTuple):
    """The times of a GPU's newest readings. Each is 0 if there is none."""

    last_ms: int
    ahead_ms: int  # Of one that is dated in the future.


class _JobChange(NamedTuple):
    """A report of a node's jobs that does not repeat the one before."""

    at_ms: int
    node: str
    told: str
    source: str
    may_be_older: bool  # It names a job, and nothing before it was read.


def heard_lately(database: Database, names: Sequence[str], now_ms: int) -> dict[str, Heard]:
    """By GPU, for those that have reported in the last minutes."""
    lately = Selection.of_owners(now_ms - _LATELY_MS, now_ms + _AHEAD_MS, names)
    found = database.rows(
        f"""SELECT device, maxIf(toUnixTimestamp64Milli(time) AS at_ms, at_ms <= {{near_ms:Int64}}),
            maxIf(at_ms, at_ms > {{near_ms:Int64}})
        FROM gpu_samples WHERE {lately.sql} GROUP BY device""",
        near_ms=now_ms + MINUTE_MS,
        **lately.arguments,
    )
    return {device: Heard(*times_ms) for device, *times_ms in found}


def last_heard(database: Database, names: Sequence[str], now_ms: int) -> dict[str, Heard]:
    """If none of its GPUs has reported lately, the minute in which each last did."""
    if heard := heard_lately(database, names, now_ms):
        return heard
    before = Selection.of_owners(now_ms - HEARD_WITHIN_MS, now_ms, names)
    sources = rolled.rollups(
        f"metric IN ('temperature_c', 'power_w') AND {before.condition}",
        rolled.seconds(before.start_ms),
        rolled.seconds(now_ms),
        "kind = 'gpu'",
        final=False,
    )
    newest = rolled.summed_up(sources, {"device": "device"}, {"newest": "max(last_time)"})
    found = database.rows(
        f"SELECT device, toInt64(newest) * 1000 FROM {newest}", **before.parameters
    )
    return {device: Heard(last_ms, 0) for device, last_ms in found}


def bursts(database: Database, selection: Selection, within_ms: int, limit: int) -> list[Burst]:
    """Newest first."""
    found = database.rows(
        f"""SELECT min(toUnixTimestamp64Milli(time) AS at_ms) AS first_ms, max(at_ms), device, code,
            sum(count), leftUTF8(argMin(text, time), 300)
        FROM events FINAL WHERE {selection.sql}
        GROUP BY device, code, intDiv(at_ms, {int(within_ms)})
        ORDER BY first_ms DESC, device, code LIMIT {int(limit)}""",
        **selection.arguments,
    )
    return [Burst(*row) for row in found]


def holds(
    database: Database, names: Sequence[str], start_ms: int, end_ms: int, limit: int
) -> ResultPage[Hold]:
    """Those on or over these nodes and racks that were open at some time in the range."""
    rows = f"""holds FINAL WHERE hasAny(arrayPushFront(nodes, target), {{names:Array(String)}})
        AND opened_at < {instant("end_ms")}
        AND (state != 'ended' OR since >= {instant("start_ms")})"""
    given = {"names": list(names), "start_ms": start_ms, "end_ms": end_ms}
    return read_page(database, Hold, rows, "opened_at", {}, limit, None, **given)


def cards(database: Database, names: Sequence[str]) -> Cards:
    """As the node alone has told of them."""
    changes = inventory.card_changes(database, _NAMED, as_one=True, names=list(names))
    return Cards(each.as_inventory() for each in changes)


def is_plant_alone(database: Database, name: str) -> bool:
    """Whether it has samples of coolant, pumps or power, and none such as a node sends."""

    def has(*kinds: str) -> bool:
        found = " UNION ALL ".join(
            f"(SELECT 1 FROM {wide_table(kind)} WHERE {own.sql} LIMIT 1)" for kind in kinds
        )
        return bool(database.rows(found, **own.arguments))

    own = Selection.of_owners(0, LATEST_MS, [name])
    return has("loop", "pump", "power") and not has("gpu", "host")


def stints(
    database: Database, names: Sequence[str], start_ms: int, end_ms: int, limit: int
) -> list[Stint]:
    """From at most `limit` changes of the node's jobs, the newest, and what stood before them.

    It looks back only as far as it must to see how the jobs stood at the start, and since when.
    """
    for since_ms in [*(start_ms - days * DAY_MS for days in _LOOKS_BACK_DAYS), 0]:
        found = _job_changes(database, names, max(since_ms, 0), start_ms, end_ms, limit)
        # A listing that still matters is in sight, since all are repeated every hour.
        is_told = any(each.source == jobs.WHOLE_NODE and each.at_ms < start_ms for each in found)
        if not any(each.may_be_older for each in found) and (
            is_told or len(found) == limit or not _has_told(database, names, since_ms)
        ):
            break
    reports = jobs.reports((each.at_ms, each.node, each.told) for each in reversed(found))
    return [each for each in stints_in(reports) if each.end_ms is None or each.end_ms >= start_ms]


def _job_changes(
    database: Database, names: Sequence[str], since_ms: int, start_ms: int, end_ms: int, limit: int
) -> list[_JobChange]:
    """Newest first, with each source's last before the start, as far back as `since_ms`."""
    found = database.rows(
        f"""SELECT toUnixTimestamp64Milli(time), device, told, source, may_be_older FROM (
            SELECT *, leadInFrame(toNullable(time)) OVER (PARTITION BY source ORDER BY time, digest
                ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS replaced_at
            FROM (
                SELECT time, digest, device, told, source, {jobs.IS_NEWS} OVER alike AS is_news,
                    row_number() OVER alike = 1 AND notEmpty(names) AS may_be_older
                FROM job_reports
                WHERE {_NAMED} AND time >= {instant("since_ms")} AND time < {instant("end_ms")}
                WINDOW alike AS (PARTITION BY {jobs.IS_LISTING} ORDER BY time, digest)
            ) WHERE is_news
        ) WHERE replaced_at IS NULL OR replaced_at >= {instant("start_ms")}
        ORDER BY time DESC, digest DESC LIMIT {int(limit)} SETTINGS max_threads = 1""",
        names=list(names),
        since_ms=since_ms,
        start_ms=start_ms,
        end_ms=end_ms,
    )
    return [_JobChange(*row) for row in found]


def _has_told(database: Database, names: Sequence[str], before_ms: int) -> bool:
    """Whether the node itself had said anything of its jobs."""
    sql = f"""SELECT 1 FROM job_reports PREWHERE NOT {jobs.IS_LISTING}
        WHERE {_NAMED} AND time < {instant("before_ms")} LIMIT 1 SETTINGS max_threads = 1"""
    return bool(database.rows(sql, names=list(names), before_ms=max(before_ms, 0)))
