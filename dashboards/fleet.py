"""The whole cluster. It reads rollups alone, whatever the range."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import sql
from dashboards.parts import bars, board, figure, lines, rows
from rackwatch.pipeline.store.reliability import THROTTLED_GPU_HOURS
from rackwatch.pipeline.store.rolled import summed_up

_OPEN = f"{sql.INCIDENTS} AND {sql.OPEN}"
_STEPS = sql.OF_THE_FLEET
_BY_STEP = {"step": _STEPS.of()}
_ABOUT_THROTTLING = "Time with a slowdown flag set, power capping apart: the most that it cost."

_GPUS_NOW = f"""(SELECT device, any(owner) AS node,
    argMaxOrNullIf(max, time, metric = 'temperature_c') AS hottest,
    argMaxOrNullIf(sum / count, time, metric = 'utilization_pct') AS busy,
    argMaxOrNullIf(sum / count, time, metric = 'power_w') AS watts
FROM {sql.lately("gpu", ["temperature_c", "utilization_pct", "power_w"])}
GROUP BY device)"""

_RACKS = f"""SELECT rack,
    multiIf(critical > 0, 'critical', warnings > 0, 'warning', GPUs = 0, 'silent', 'healthy')
        AS state,
    critical, warnings, `nodes out`, GPUs, hottest, utilisation, `GPU power`
FROM (
    SELECT rack, countIf(device != '') AS GPUs, max(gpus.hottest) AS hottest,
        avg(busy) AS utilisation, sum(watts) AS `GPU power`
    FROM {sql.NODES} AS nodes FULL JOIN {_GPUS_NOW} AS gpus USING node GROUP BY rack
) AS readings LEFT JOIN (
    SELECT if(own = '' AND cdu != '', cooled, own) AS rack,
        countIf(severity = 'critical') AS critical, countIf(severity = 'warning') AS warnings
    FROM (SELECT rack AS own, cdu, severity, if(rack = '', cdu, '') AS shared FROM {_OPEN}) AS open
    LEFT JOIN (SELECT rack AS cooled, cdu AS shared FROM places WHERE kind = 'rack' AND cdu != '')
        AS cooling USING shared
    GROUP BY rack
) AS trouble USING rack LEFT JOIN (
    SELECT rack, uniqExactArray(nodes) AS `nodes out` FROM holds FINAL
    WHERE {sql.OUT_OF_SERVICE} GROUP BY rack
) AS held USING rack
ORDER BY critical DESC, warnings DESC, state DESC, `nodes out` DESC, rack"""

_MEANS = {"means": "sum(sum_of_means)", "heard": "groupBitOr(minutes)"}
_GPU_POWER = summed_up(sql.rollups("gpu", ["power_w"], _STEPS), _STEPS.by_hour, _MEANS)
_GPU_ENERGY = summed_up(
    sql.rollups("gpu", ["power_w"]), {}, {"means": "sum(sum_of_means)", "found": "count()"}
)
_UTILISATION = summed_up(
    sql.rollups("gpu", ["utilization_pct"], _STEPS),
    _BY_STEP,
    {"means": "sum(sum_of_means)", "gpu_minutes": "sum(bitCount(minutes))"},
)

_OF_RACKS = f"{sql.OWNER} NOT IN (SELECT owner FROM places WHERE kind != 'rack')"
_IS_OWN = "position(device, '/') = 0"
_METERS = summed_up(
    sql.rollups("power", ["power_kw"], _STEPS, _OF_RACKS),
    {"time": "time", "place": sql.OWNER},
    {
        "own_means": f"sum(if({_IS_OWN}, sum_of_means, 0))",
        "own": f"groupBitOr(if({_IS_OWN}, minutes, 0))",
        "shelf_means": f"sum(if({_IS_OWN}, 0, sum_of_means))",
        "shelves": f"groupBitOr(if({_IS_OWN}, 0, minutes))",
    },
)
# By minute, or by hour. A rack's own meter counts, and its shelves for the minutes that it lacks.
_SUPPLY = f"""(SELECT {_STEPS.of()} AS step,
    sumIf(kw_minutes, place = 'facility') AS facility_kw_minutes,
    sumIf(kw_minutes, place != 'facility') AS racks_kw_minutes,
    groupBitOrIf(bitOr(own, shelves), place = 'facility' AND kw_minutes > 0) AS facility_heard,
    groupBitOrIf(bitOr(own, shelves), place != 'facility' AND kw_minutes > 0) AS racks_heard
FROM (SELECT *, own_means + shelf_means * bitCount(bitAnd(shelves, bitNot(own)))
    / greatest(bitCount(shelves), 1) AS kw_minutes FROM {_METERS}
) GROUP BY time)"""


def build() -> Dashboard:
    by_cause = zip(THROTTLED_GPU_HOURS, sql.THROTTLED, strict=True)
    causes = ", ".join(f"('{cause}', {hours})" for cause, hours in by_cause)
    panels = [
        figure("Critical incidents", sql.count(f"{_OPEN} AND severity = 'critical'"), alarm="red"),
        figure("Warnings", sql.count(f"{_OPEN} AND severity = 'warning'"), alarm="orange"),
        figure(
            "Nodes out of service",
            f"SELECT uniqExactArray(nodes) AS value FROM holds FINAL WHERE {sql.OUT_OF_SERVICE}",
            alarm="orange",
            about="Drained for Rackwatch now. What observe mode only plans is not counted.",
        ),
        figure("GPUs reporting", sql.count(_GPUS_NOW), "locale"),
        figure(
            "GPU-hours lost to throttling",
            f"SELECT {' + '.join(sql.THROTTLED)} AS value FROM {sql.throttled({})}",
            about=_ABOUT_THROTTLING,
        ),
        figure(
            "GPU energy",
            f"SELECT if(found > 0, means / 60, NULL) AS value FROM {_GPU_ENERGY}",
            "watth",
        ),
        rows("Open incidents", sql.incidents(sql.OPEN), ["node", "rack"]),
        rows(
            "Health by rack",
            _RACKS,
            ["rack"],
            {"hottest": "celsius", "utilisation": "percent", "GPU power": "watt"},
            about="Worst first. A CDU's incident counts for each rack that it cools.",
        ),
        lines(
            "Utilisation",
            f"""SELECT step AS time, 'mean of all GPUs' AS series, means / gpu_minutes AS value
FROM {_UTILISATION} ORDER BY time""",
            "percent",
        )
        .min(0)
        .max(100),
        bars(
            "GPU-hours lost to throttling, by cause",
            f"""SELECT step AS time, cause.1 AS series, cause.2 AS value
FROM {sql.throttled(_BY_STEP, _STEPS)} ARRAY JOIN [{causes}] AS cause ORDER BY time, series""",
            "none",
            about=_ABOUT_THROTTLING,
        ),
        lines(
            "Power",
            f"""SELECT step AS time, series, sum(kw_minutes) / sum(bitCount(heard)) AS value FROM (
    SELECT step, 'GPUs' AS series, means / 1000 AS kw_minutes, heard FROM {_GPU_POWER}
    UNION ALL SELECT step, name, total, bits FROM {_SUPPLY}
    ARRAY JOIN ['racks', 'facility'] AS name, [racks_kw_minutes, facility_kw_minutes] AS total,
        [racks_heard, facility_heard] AS bits
    WHERE bits > 0
) GROUP BY step, series ORDER BY time, series""",
            "kwatt",
        ).min(0),
        lines(
            "PUE",
            f"""WITH bitCount(bitAnd(facility_heard, racks_heard)) AS shared
SELECT step AS time, 'PUE' AS series,
    sum(shared * facility_kw_minutes / bitCount(facility_heard))
        / sum(shared * racks_kw_minutes / bitCount(racks_heard)) AS value
FROM {_SUPPLY} WHERE shared > 0 GROUP BY step ORDER BY time""",
            "none",
            about="The power of the device `facility` over that of all metered racks.",
        ).no_value("Needs power_kw from a device named facility, and from the racks"),
    ]
    return board("fleet", panels)
