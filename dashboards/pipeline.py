"""Rackwatch's own health, from the agents to the store."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import sql
from dashboards.parts import board, figure, lines, rows
from rackwatch.pipeline.store.rolled import summed_up

_THROUGHPUT = {"ingest_samples_per_s": "taken over HTTP", "stored_samples_per_s": "stored"}
_REFUSALS = {
    "ingest_rejected_values_per_s": "values out of bounds",
    "ingest_refused_frames_per_s": "frames refused",
    "ingest_failed_appends_per_s": "appends put off",
    "late_rows_per_s": "rows too late to judge",
}
# Each process reports every 15 s.
_WORKERS = """(SELECT process, worker, argMaxIf(value, time, metric = 'up') AS up,
    argMaxOrNullIf(value, time, metric = 'lag_records') AS lag, max(time) AS reported
FROM vitals WHERE metric IN ('up', 'lag_records') AND time > $__toTime - 60 AND time <= $__toTime
GROUP BY process, worker)"""
_SOURCES_DOWN = f"""(SELECT device AS source, {sql.OWNER} AS node, max(time) AS reported
FROM {sql.lately("source", ["up"])} GROUP BY device HAVING argMax(last, time) = 0)"""
_STEPS = sql.OF_THE_FLEET
# GPUs that were heard in the same minutes of an hour are counted together.
_GPUS = summed_up(
    sql.rollups("gpu", ["temperature_c"], _STEPS),
    {**_STEPS.by_hour, "heard": "minutes"},
    {"alike": "count()"},
)
_READINGS = summed_up(
    sql.rollups("source", ["duration_s"], _STEPS),
    {"step": _STEPS.of(), "series": "splitByChar('/', device)[2]"},
    {"value": "max(max)"},
)


def _rates(labels: dict[str, str]) -> str:
    return f"""SELECT $__timeInterval(minute) AS time, {sql.labelled(labels)} AS series,
    avg(rate) AS value
FROM (SELECT minute, metric, sum(own) AS rate FROM (
    SELECT toStartOfMinute(time) AS minute, metric, avg(value) AS own FROM vitals
    WHERE metric IN ({sql.listed(labels)}) AND {sql.IN_RANGE} GROUP BY minute, metric, process
) GROUP BY minute, metric) GROUP BY time, series ORDER BY time, series"""


def build() -> Dashboard:
    silent = f"{sql.INCIDENTS} AND {sql.OPEN} AND kind = 'node.silent'"
    panels = [
        figure(
            "Age of the newest sample",
            """SELECT greatest(0, dateDiff('second', max(time), $__toTime)) AS value
FROM gpu_samples WHERE time <= $__toTime AND time >= (
    SELECT toStartOfMinute(time) AS minute FROM gpu_samples WHERE time <= $__toTime
    ORDER BY minute DESC LIMIT 1)
HAVING count() > 0""",
            "s",
        ),
        figure("Processes", f"SELECT uniqExact(process) AS value FROM {_WORKERS}"),
        figure("Workers in an outage", sql.count(f"{_WORKERS} WHERE up = 0"), alarm="red"),
        figure("Sources down", sql.count(_SOURCES_DOWN), alarm="orange"),
        figure("Incidents of silent nodes", sql.count(silent), alarm="orange"),
        figure(
            "Size of the store",
            "SELECT sum(bytes) AS value FROM table_sizes",
            "bytes",
        ),
        lines(
            "Records waiting",
            f"""SELECT step AS time, series, value FROM (
    SELECT $__timeInterval(time) AS step, worker AS series, max(vitals.value) AS value FROM vitals
    WHERE metric = 'lag_records' AND {sql.IN_RANGE} GROUP BY step, series) ORDER BY time, series""",
            "short",
            about="Records in the log that a worker has yet to read, in its slowest process.",
        ).min(0),
        lines("Samples", _rates(_THROUGHPUT), "cps").min(0),
        lines("Refused or late", _rates(_REFUSALS), "cps").min(0),
        lines(
            "GPUs reporting",
            f"""SELECT step AS time, 'fewest in a minute' AS series, min(gpus) AS value
FROM (SELECT step, sum(alike) AS gpus FROM {_GPUS}
    ARRAY JOIN bitPositionsToArray(heard) AS minute GROUP BY step, hour, minute)
GROUP BY time ORDER BY time""",
            "locale",
        ).min(0),
        lines(
            "Slowest reading of each source",
            f"SELECT step AS time, series, value FROM {_READINGS} ORDER BY time, series",
            "s",
            24,
        ).min(0),
        rows(
            "Workers",
            f"""SELECT process, worker, if(up = 1, 'healthy', 'waiting') AS state, lag, reported
FROM {_WORKERS} ORDER BY up, lag DESC, process, worker""",
            width=12,
        ),
        rows(
            "Sources that are down",
            f"SELECT * FROM {_SOURCES_DOWN} ORDER BY source LIMIT 500",
            ["node"],
            width=12,
        ),
    ]
    return board("pipeline", panels, incidents="kind IN ('node.silent', 'telemetry.fault')")
