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
    """From at most `limit` changes of the node's jobs, the newest, and what stood before them."""
    start, end = instant("start_ms"), instant("end_ms")
    found = database.rows(
        f"""SELECT toUnixTimestamp64Milli(time), device, told FROM (
            SELECT time, digest, device, told,
                leadInFrame(toNullable(time)) OVER (PARTITION BY source ORDER BY time, digest
                    ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS replaced_at
            FROM (
                SELECT time, digest, device, told, source, {jobs.IS_NEWS} OVER (
                    PARTITION BY {jobs.IS_LISTING} ORDER BY time, digest) AS is_news
                FROM job_reports WHERE {_NAMED}
            ) WHERE is_news
        ) WHERE (replaced_at IS NULL OR replaced_at >= {start}) AND time < {end}
        ORDER BY time DESC, digest DESC LIMIT {int(limit)} SETTINGS max_threads = 1""",
        names=list(names),
        start_ms=start_ms,
        end_ms=end_ms,
    )
    found_stints = stints_in(jobs.reports(reversed(found)))
    return [each for each in found_stints if each.end_ms is None or each.end_ms >= start_ms]
