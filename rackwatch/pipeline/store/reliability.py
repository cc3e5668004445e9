"""What the report reads: a period's incidents, holds, verdicts, GPUs and throttling."""

from collections.abc import Iterable
from dataclasses import dataclass

from rackwatch.core.devices import owner_of
from rackwatch.core.findings import stable_id
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.records import from_json
from rackwatch.core.topology import Topology
from rackwatch.models.rules.throttling import HW_SLOWDOWN, HW_THERMAL, POWER_BRAKE, SW_THERMAL
from rackwatch.pipeline.store import inventory, rolled
from rackwatch.pipeline.store.database import Database, instant
from rackwatch.pipeline.store.hearing import Hearing, Span, by_day, read_hearing, stored_days

_START, _END = instant("start_ms"), instant("end_ms")


def _gpu_hours(reasons: int, unless: int = 0) -> str:
    """A figure of the rollups of `clock_event_reasons`."""
    flagged = f"bitAnd(mask, {reasons}) > 0 AND bitAnd(mask, {unless}) = 0"
    each = "mapKeys(mask_minutes), mapValues(mask_minutes)"
    return f"sum(arraySum((mask, n) -> n * ({flagged}), {each}) / 60)"


# The hardware sets its slowdown bit along with the bit that says why, so each has one cause here.
_THERMAL = SW_THERMAL | HW_THERMAL
THROTTLED_GPU_HOURS = {
    "thermal": _gpu_hours(_THERMAL, unless=POWER_BRAKE),
    "power brake": _gpu_hours(POWER_BRAKE),
    "hardware slowdown": _gpu_hours(HW_SLOWDOWN, unless=_THERMAL | POWER_BRAKE),
}
MAY_BE_THROTTLED = f"max >= {HW_SLOWDOWN}"


@dataclass(frozen=True)
class Period:
    """The stored facts of one stretch of time, from which a report is made."""

    start_ms: int
    end_ms: int
    now_ms: int
    hearing: Hearing
    listed_nodes: frozenset[str]  # Those that the site file has in a rack, and as active.
    inventory_gpus: dict[str, int]  # By node that was out, and has no readings.
    incidents: list[Incident]  # Open at some time in it, and not merged into another.
    merged: list[Incident]
    holds: list[tuple[Hold, Action | None]]  # Open at some time in it, each with its drain.
    fault_ms: dict[str, int]  # By hold, when the first of its incidents opened.
    verdicts: dict[str, bool]  # Whether an incident was real, by its id.
    throttled_gpu_hours: dict[str, float]
    knows_jobs: bool  # Whether any source had named a job by its end.


def read_period(database: Database, topology: Topology, wanted: Span, now_ms: int) -> Period:
    """Starts no earlier than the store's history, and ends no later than now."""
    days = stored_days(database, now_ms)
    [(opened_ms,)] = database.rows(
        "SELECT toUnixTimestamp64Milli(minOrNull(opened_at)) FROM incidents"
    )
    end_ms = min(wanted[1], now_ms)
    first_ms = min(end_ms, opened_ms or end_ms, days[0][0] if days else end_ms)
    start_ms = min(max(wanted[0], first_ms), end_ms)
    records = database.rows(
        f"""SELECT record FROM incidents FINAL WHERE opened_at < {_END}
        AND (resolved_at IS NULL OR resolved_at >= {_START}) ORDER BY opened_at, id""",
        start_ms=start_ms,
        end_ms=end_ms,
    )
    incidents = [from_json(Incident, record) for (record,) in records]
    verdicts = database.rows(
        """SELECT target, argMax(real, revision) FROM audit
        WHERE verb = 'verdict' AND outcome = 'done' GROUP BY target"""
    )
    named_job = database.rows(
        f"SELECT 1 FROM job_reports WHERE time < {_END} AND notEmpty(names) LIMIT 1", end_ms=end_ms
    )
    holds = _holds(database, start_ms, end_ms)
    hearing = read_hearing(database, days, (start_ms, end_ms), now_ms)
    silent = (each for each in incidents if each.kind == "node.silent")
    out = {owner_of(name) for each in silent for name in (each.target, *each.members)}
    out.update(node for hold, _ in holds for node in hold.nodes)
    return Period(
        start_ms,
        end_ms,
        now_ms,
        hearing,
        frozenset(filter(topology.is_active, topology.rack_of_node)),
        _inventory_gpus(database, out.difference(map(owner_of, hearing.reach))),
        [each for each in incidents if not each.merged_into],
        [each for each in incidents if each.merged_into],
        holds,
        _fault_times(database, [hold for hold, _ in holds], start_ms),
        {incident: bool(real) for incident, real in verdicts},
        _throttled(database, by_day(days, start_ms, end_ms)),
        bool(named_job),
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


def _inventory_gpus(database: Database, nodes: set[str]) -> dict[str, int]:
    counted = inventory.card_counts(database) if nodes else {}
    return {node: cards for node, cards in counted.items() if node in nodes}


def _throttled(database: Database, days: Iterable[Span]) -> dict[str, float]:
    hours = dict.fromkeys(THROTTLED_GPU_HOURS, 0.0)
    figures = {f"hours_{n}": each for n, each in enumerate(THROTTLED_GPU_HOURS.values())}
    for day in days:
        start, end = map(rolled.seconds, day)
        sources = rolled.rollups("metric = 'clock_event_reasons'", start, end, MAY_BE_THROTTLED)
        [found] = database.rows(f"SELECT * FROM {rolled.summed_up(sources, {}, figures)}")
        hours = {cause: hours[cause] + more for cause, more in zip(hours, found, strict=True)}
    return hours
