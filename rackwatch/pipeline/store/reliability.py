"""What the report reads: a period's incidents, holds, verdicts, GPUs and throttling."""

from collections import Counter
from dataclasses import dataclass

from rackwatch.core.devices import owner_of
from rackwatch.core.findings import stable_id
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.records import from_json
from rackwatch.models.rules.throttling import HW_SLOWDOWN, HW_THERMAL, POWER_BRAKE, SW_THERMAL
from rackwatch.pipeline.store.database import DAY_MS, IN_RANGE, Database, instant

_START, _END = instant("start_ms"), instant("end_ms")


def _gpu_hours(reasons: int, unless: int = 0) -> str:
    """SQL over rollups of `clock_event_reasons`: each is a minute, shared among its samples."""
    flagged = f"bitAnd(mask, {reasons}) > 0 AND bitAnd(mask, {unless}) = 0"
    return f"sum(arraySum((mask, n) -> n * ({flagged}), masks.keys, masks.values) / count) / 60"


# The hardware sets its slowdown bit along with the bit that says why, so each has one cause here.
_THERMAL = SW_THERMAL | HW_THERMAL
THROTTLED_GPU_HOURS = {
    "thermal": _gpu_hours(_THERMAL, unless=POWER_BRAKE),
    "power brake": _gpu_hours(POWER_BRAKE),
    "hardware slowdown": _gpu_hours(HW_SLOWDOWN, unless=_THERMAL | POWER_BRAKE),
}
MAY_BE_THROTTLED = f"metric = 'clock_event_reasons' AND max >= {HW_SLOWDOWN}"


@dataclass(frozen=True)
class Period:
    """The stored facts of one stretch of time, from which a report is made."""

    start_ms: int
    end_ms: int
    gpus_of_node: Counter[str]
    incidents: list[Incident]  # Open at some time in it, and not merged into another.
    holds: list[tuple[Hold, Action | None]]  # Open at some time in it, each with its drain.
    fault_ms: dict[str, int]  # By hold, when the first of its incidents opened.
    verdicts: dict[str, bool]  # Whether an incident was real, by its id.
    throttled_gpu_hours: dict[str, float]


def read_period(database: Database, start_ms: int, end_ms: int) -> Period:
    """Starts no earlier than the store's history: time that nobody watched is not uptime."""
    [(first_s,)] = database.rows(
        """SELECT minOrNull(first) FROM (
            SELECT toUInt32(min(time)) AS first FROM rollups HAVING count() > 0
            UNION ALL SELECT toUInt32(min(opened_at)) FROM incidents HAVING count() > 0)"""
    )
    start_ms = end_ms if first_s is None else min(max(start_ms, 1000 * first_s), end_ms)
    records = database.rows(
        f"""SELECT record FROM incidents FINAL WHERE merged_into = '' AND opened_at < {_END}
        AND (resolved_at IS NULL OR resolved_at >= {_START}) ORDER BY opened_at, id""",
        start_ms=start_ms,
        end_ms=end_ms,
    )
    incidents = [from_json(Incident, record) for (record,) in records]
    verdicts = database.rows(
        """SELECT target, argMax(real, revision) FROM audit
        WHERE verb = 'verdict' AND outcome = 'done' GROUP BY target"""
    )
    holds = _holds(database, start_ms, end_ms)
    return Period(
        start_ms,
        end_ms,
        _gpus_reporting(database, start_ms, end_ms) | _gpus_of_silent_nodes(database, incidents),
        incidents,
        holds,
        _fault_times(database, [hold for hold, _ in holds], start_ms),
        {incident: bool(real) for incident, real in verdicts},
        _throttled(database, start_ms, end_ms),
    )


def _holds(database: Database, start_ms: int, end_ms: int) -> list[tuple[Hold, Action | None]]:
    records = database.rows(
        f"""SELECT record FROM holds FINAL
        WHERE opened_at < {_END} AND (state != 'ended' OR since >= {_START})
        ORDER BY opened_at, id""",
        start_ms=start_ms,
        end_ms=end_ms,
    )
    holds = [from_json(Hold, record) for (record,) in records]
    records = database.rows(
        f"SELECT id, record FROM actions FINAL WHERE type = 'drain' AND at >= {_START}",
        start_ms=min((hold.opened_ms for hold in holds), default=end_ms),
    )
    drains = {identity: from_json(Action, record) for identity, record in records}
    return [(hold, drains.get(stable_id("drain", hold.id))) for hold in holds]


def _fault_times(database: Database, holds: list[Hold], start_ms: int) -> dict[str, int]:
    """An incident may have resolved before the period, while its hold went on."""
    found = database.rows(
        f"""SELECT id, toUnixTimestamp64Milli(opened_at) FROM incidents FINAL WHERE id IN (
            SELECT arrayJoin(JSONExtract(record, 'incidents', 'Array(String)')) FROM holds FINAL
            WHERE state != 'ended' OR since >= {_START})""",
        start_ms=start_ms,
    )
    opened_ms = {row[0]: row[1] for row in found}
    return {
        hold.id: min([hold.opened_ms, *(opened_ms[i] for i in hold.incidents if i in opened_ms)])
        for hold in holds
    }


def _days(start_ms: int, end_ms: int) -> list[dict[str, int]]:
    """A query for each keeps all of them short, however long the period."""
    starts = range(start_ms, end_ms, DAY_MS)
    return [{"start_ms": at_ms, "end_ms": min(at_ms + DAY_MS, end_ms)} for at_ms in starts]


def _gpus_reporting(database: Database, start_ms: int, end_ms: int) -> Counter[str]:
    """A GPU may have been known by its PCI address as well as by its index."""
    gpus: Counter[str] = Counter()
    for day in _days(start_ms, end_ms):
        counted = database.rows(
            f"""SELECT splitByChar('/', device)[1] AS node,
                greatest(countIf(device LIKE '%/gpu%'), countIf(device NOT LIKE '%/gpu%'))
            FROM (SELECT DISTINCT device FROM rollups WHERE {IN_RANGE} AND kind = 'gpu'
                AND metric IN ('temperature_c', 'power_w', 'utilization_pct'))
            GROUP BY node""",
            **day,
        )
        gpus |= Counter({row[0]: row[1] for row in counted})
    return gpus


def _gpus_of_silent_nodes(database: Database, incidents: list[Incident]) -> Counter[str]:
    """From inventory, since a node that was silent all the time has no rollups."""
    silent = (each for each in incidents if each.kind == "node.silent")
    counted = database.rows(
        """SELECT device, argMax(JSONLength(record, 'gpus') AS cards, time) FROM inventory
        WHERE device IN {nodes:Array(String)} AND cards > 0 GROUP BY device""",
        nodes=sorted({owner_of(name) for each in silent for name in (each.target, *each.members)}),
    )
    return Counter({row[0]: row[1] for row in counted})


def _throttled(database: Database, start_ms: int, end_ms: int) -> dict[str, float]:
    hours = dict.fromkeys(THROTTLED_GPU_HOURS, 0.0)
    for day in _days(start_ms, end_ms):
        [found] = database.rows(
            f"""SELECT {", ".join(THROTTLED_GPU_HOURS.values())} FROM rollups FINAL
            WHERE {MAY_BE_THROTTLED} AND {IN_RANGE}""",
            **day,
        )
        hours = {cause: hours[cause] + more for cause, more in zip(hours, found, strict=True)}
    return hours
