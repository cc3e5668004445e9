"""The history of jobs: what was said of each node's, and how each run ended."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from rackwatch.core.job_history import Job, job_in
from rackwatch.core.records import Inventory, from_json
from rackwatch.core.times import LATEST_MS
from rackwatch.models.trends.failing_jobs import JobEnds
from rackwatch.pipeline.store.database import DAY_MS, HOUR_MS, IN_RANGE, Database, instant
from rackwatch.pipeline.store.samples.read import Selection

TABLES = ("job_reports", "job_ends")

# SQL for finding repeats, in a window over a node's listings or over its other reports. Its other
# sources overwrite each other, so a report repeats only the one just before it, of any of them.
IS_LISTING = "(source = 'scheduler')"
IS_NEWS = "cityHash64(source, said) != lagInFrame(cityHash64(source, said))"
WHOLE_NODE = "node[]"  # The source of an agent's reports, and of any other on all of a node.

# ClickHouse reads the projection `by_hour` in place of the rows for a query that groups and filters
# by its keys alone, and asks only for its aggregates. Migration 0012 lists both.
_HOUR = "toStartOfHour(time)"
_RANK = "bitShiftLeft(toUInt128(toUnixTimestamp64Milli(time)), 64) + digest"  # Reports' order.
_FAILED = "state IN ('failed', 'node_failed')"
_FAILURES_PER_NODE = 200
_OF_NARROW_ROWS = "SETTINGS max_block_size = 65536"

# SQL for the other names by which incidents may know the job in the parameter `job`.
ALIASES = """(SELECT groupUniqArrayArray(run.2) FROM job_reports ARRAY JOIN listed AS run
    PREWHERE source = 'scheduler' WHERE has(names, {job:String}) AND run.1 = {job:String})"""


def write_ends(database: Database, inventories: Sequence[Inventory]) -> None:
    time = pa.timestamp("ms", "UTC")
    ends = [(i, run) for i in inventories for run in i.allocations or () if run.end_ms is not None]
    columns = {
        "time": pa.array([run.start_ms for _, run in ends], time),
        "node": [inventory.node for inventory, _ in ends],
        "job": [run.job for _, run in ends],
        "aliases": pa.array([run.aliases for _, run in ends], pa.list_(pa.string())),
        "user": [run.user for _, run in ends],
        "node_count": pa.array([run.node_count for _, run in ends], pa.uint32()),
        "state": [run.state for _, run in ends],
        "ended_at": pa.array([run.end_ms for _, run in ends], time),
        "listed_ms": pa.array([inventory.time_ms for inventory, _ in ends], pa.uint64()),
    }
    database.insert("job_ends", pa.table(columns))


def id_of(database: Database, name: str) -> str:
    """The job that a name stands for, such as a pod's group. A bare number is Slurm's."""
    name = f"slurm:{name}" if name[:1].isdecimal() else name
    found = database.rows(
        """SELECT run.1 FROM job_reports ARRAY JOIN listed AS run PREWHERE source = 'scheduler'
        WHERE has(names, {name:String}) AND has(run.2, {name:String}) ORDER BY time DESC LIMIT 1""",
        name=name,
    )
    return str(found[0][0]) if found else name


def find(database: Database, name: str) -> Job | None:
    """Reads its nodes' reports from the last before its first mention to the first after its last.

    Those that only repeat the one before are left in the store.
    """
    job = id_of(database, name)
    [(nodes, first_ms, last_ms)] = database.rows(
        f"""SELECT groupArray(device), toInt64(bitShiftRight(min(first), 64)),
            toUnixTimestamp64Milli(max(last))
        FROM (SELECT device, min({_RANK}) AS first, max(time) AS last FROM job_reports
            WHERE has(names, {{job:String}}) GROUP BY device) {_OF_NARROW_ROWS}""",
        job=job,
    )
    if not nodes:
        return None
    first_hour, last_hour = first_ms // HOUR_MS, last_ms // HOUR_MS
    near = Selection.around((first_hour - 1) * HOUR_MS, (last_hour + 2) * HOUR_MS, nodes)
    found = list(_news(database, near, last_ms))
    told = [(at_ms, node) for at_ms, _, node, _, source in found if source == WHOLE_NODE]
    listed = [(at_ms, node) for at_ms, _, node, _, source in found if source == "scheduler"]
    # A report on the whole node leaves nothing of its other sources' word. A listing matters only
    # on a node where one has named the job.
    untold_before = {*nodes} - {node for at_ms, node in told if at_ms < first_ms}
    untold_after = {*nodes} - {node for at_ms, node in told if at_ms > last_ms}
    unlisted = {node for _, node in listed} - {node for at_ms, node in listed if at_ms > last_ms}
    before, after = (0, near.start_ms), (near.end_ms, LATEST_MS + 1)
    found += _nearest(database, "max", before, untold_before, f"NOT {IS_LISTING}")
    found += _nearest(database, "min", after, untold_after, f"NOT {IS_LISTING}")
    found += _nearest(database, "min", after, unlisted, IS_LISTING)
    return job_in(
        job, reports((at_ms, node, text) for at_ms, _, node, text, _ in sorted(map(tuple, found)))
    )


def _news(database: Database, hours: Selection, last_ms: int) -> Sequence[Sequence[Any]]:
    """The reports that are no repeats, and each node's first ones after `last_ms`.

    The first of each thing said in an hour is enough, unless a node then went back to an earlier
    word. Only for such an hour are its rows read.
    """
    chosen = f"""FROM job_reports WHERE {_HOUR} >= {instant("start_ms")}
        AND {_HOUR} < {instant("end_ms")} AND {hours.condition}"""
    tangled = f"""SELECT device, hour FROM (
            SELECT device, {_HOUR} AS hour, source, bitShiftRight(min({_RANK}), 64) AS since,
                max(time) AS until
            {chosen} GROUP BY device, hour, source, said
        ) GROUP BY device, hour, {IS_LISTING}
        HAVING arrayExists((since_ms, before_ms) -> since_ms <= before_ms,
            arrayPopFront(arraySort(groupArray(toInt64(since)))),
            arrayPopBack(arraySort(groupArray(toUnixTimestamp64Milli(until)))))"""
    return database.rows(
        f"""SELECT at_ms, toUInt64(rank), device, told, source FROM (
            SELECT *, toInt64(bitShiftRight(rank, 64)) AS at_ms, {IS_NEWS} OVER (
                PARTITION BY device, {IS_LISTING}, at_ms > {{last_ms:Int64}} ORDER BY rank
            ) AS is_news
            FROM (
                SELECT device, source, said, told, min({_RANK}) AS rank {chosen}
                GROUP BY device, {_HOUR}, source, said, told
                UNION ALL SELECT device, source, said, told, {_RANK} FROM job_reports
                WHERE {IN_RANGE} AND (device, {_HOUR}) IN ({tangled}))
        ) WHERE is_news {_OF_NARROW_ROWS}""",
        last_ms=last_ms,
        **hours.arguments,
    )


def _nearest(
    database: Database, which: str, span_ms: tuple[int, int], nodes: set[str], sources: str
) -> Sequence[Sequence[Any]]:
    """Each source's last or first report on each node, however far off it is."""
    if not nodes:
        return []
    chosen = Selection.around(*span_ms, sorted(nodes)).narrowed(sources)
    return database.rows(
        f"""SELECT toUnixTimestamp64Milli(report.1), report.2, device, report.3, source FROM (
            SELECT device, source, {which}((time, digest, told)) AS report FROM job_reports
            WHERE {chosen.sql} GROUP BY device, source)""",
        **chosen.arguments,
    )


def reports(rows: Iterable[Sequence[Any]]) -> Iterator[Inventory]:
    """From each one's time, node and `told`. A job's nodes mostly say the same."""

    @cache
    def parsed(told: str) -> dict[str, Any]:
        report = from_json(Inventory, '{"time_ms": 0, "node": "any", ' + told[1:])
        return {name: getattr(report, name) for name in ("jobs", "jobs_cover", "allocations")}

    return (Inventory(time_ms, node, **parsed(told)) for time_ms, node, told in rows)


def ends(database: Database, since_ms: int, now_ms: int) -> JobEnds:
    """A run that reached its time limit was not failed by its node. Other ends show nothing."""
    recent = f"FROM job_ends FINAL WHERE ended_at >= {instant('since_ms')}"
    share = "if(state = 'node_failed', 1, 1 / node_count)"
    tallies = database.arrow(
        f"""SELECT node, toString(user) AS who,
            intDiv(greatest({{now_ms:Int64}} - toUnixTimestamp64Milli(ended_at), 0), {DAY_MS})
                AS age_days,
            sum({share}) AS runs, sumIf({share}, {_FAILED}) AS failed
        {recent} AND ({_FAILED} OR state IN ('completed', 'timed_out'))
        GROUP BY node, who, age_days""",
        since_ms=max(0, since_ms),
        now_ms=now_ms,
    )
    failures = database.rows(
        f"""SELECT node, groupArray((start_ms, end_ms, job)) FROM (
            SELECT node, job, toUnixTimestamp64Milli(time) AS start_ms,
                toUnixTimestamp64Milli(ended_at) AS end_ms
            {recent} AND {_FAILED} ORDER BY ended_at DESC LIMIT {_FAILURES_PER_NODE} BY node
        ) GROUP BY node""",
        since_ms=max(0, since_ms),
    )
    node, user = (
        tallies[name].combine_chunks().cast(pa.string()).dictionary_encode()
        for name in ("node", "who")
    )
    return JobEnds(
        node.dictionary.to_pylist(),
        node.indices.to_numpy().astype(np.int64),
        user.indices.to_numpy().astype(np.int64),
        tallies["age_days"].to_numpy(),
        tallies["runs"].to_numpy(),
        tallies["failed"].to_numpy(),
        {name: list(map(tuple, own)) for name, own in failures},
    )
