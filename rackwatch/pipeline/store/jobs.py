"""The history of jobs: what was said of each node's, and how each run ended."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rackwatch.core.job_history import Job, job_in
from rackwatch.core.records import Inventory, from_json
from rackwatch.models.trends.failing_jobs import JobEnds
from rackwatch.pipeline.store.database import DAY_MS, Database, instant

TABLES = ("job_reports", "job_ends")

_FAILED = "state IN ('failed', 'node_failed')"
_FAILURES_PER_NODE = 200

# SQL for the other names by which incidents may know the job in the parameter `job`.
ALIASES = """(SELECT groupUniqArrayArray(run.2) FROM job_reports ARRAY JOIN listed AS run
    WHERE has(names, {job:String}) AND run.1 = {job:String})"""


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
        """SELECT run.1 FROM job_reports ARRAY JOIN listed AS run
        WHERE has(names, {name:String}) AND has(run.2, {name:String}) ORDER BY time DESC LIMIT 1""",
        name=name,
    )
    return str(found[0][0]) if found else name


def find(database: Database, name: str) -> Job | None:
    """Reads its nodes' reports from the last before its first mention to the first after its last.

    Those that only repeat the one before are left in the store.
    """
    job = id_of(database, name)
    mentions = "FROM job_reports WHERE has(names, {job:String})"
    [(count, first_ms, last_ms)] = database.rows(
        f"""SELECT count(), toUnixTimestamp64Milli(min(time)), toUnixTimestamp64Milli(max(time))
        {mentions}""",
        job=job,
    )
    if not count:
        return None
    own = f"FROM job_reports WHERE device IN (SELECT DISTINCT device {mentions})"
    first, last = instant("first_ms"), instant("last_ms")
    found = database.rows(
        f"""SELECT record FROM job_reports WHERE (device, time, digest) IN (
            SELECT device, at.1, at.2 FROM (
                SELECT device, max((time, digest)) AS at {own} AND time < {first}
                GROUP BY device, source
                UNION ALL SELECT device, min((time, digest)) AS at {own} AND time > {last}
                GROUP BY device, source
                UNION ALL SELECT device, at FROM (
                    SELECT device, (time, digest) AS at, said, lagInFrame(said) OVER (
                        PARTITION BY device, source ORDER BY time, digest) AS before
                    {own} AND time BETWEEN {first} AND {last}
                ) WHERE said != before))
        ORDER BY time, digest""",
        job=job,
        first_ms=first_ms,
        last_ms=last_ms,
    )
    return job_in(job, (from_json(Inventory, text) for (text,) in found))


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
