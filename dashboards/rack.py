"""One rack: its GPUs, its coolant and its power."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import sql
from dashboards.parts import board, choice, heat_map, lines, rows

_KW_PER_LPM_K = 0.067  # 25% propylene glycol.

_RACK = sql.variable("rack")
_NODES = f"SELECT node FROM {sql.RACKED} WHERE rack = {_RACK}"
_CDU = f"SELECT cdu FROM places WHERE kind = 'rack' AND owner = {_RACK} AND cdu != ''"
_CONCERNED = f"(rack = {_RACK} OR rack = '' AND cdu IN ({_CDU}))"
_OWN = sql.part_of(_RACK)
_SHELVES = f"{_OWN} AND device != {_RACK}"
_LOOPS = f"({_OWN} OR device IN ({_CDU}))"

_TEMPERATURES = {"supply_temperature_c": "supply", "return_temperature_c": "return"}
_HEAT = sql.means("loop", ["flow_lpm", *_TEMPERATURES, "heat_removed_kw"], f"device = {_RACK}")

# A rack's own meter, else its shelves' sum.
_BALANCE = f"""SELECT step AS time, series, value FROM (
    SELECT step, 'power drawn' AS series,
        if(countIf(device = {_RACK}) > 0, sumIf(mean, device = {_RACK}), sum(mean)) AS value
    FROM {sql.means("power", ["power_kw"], _OWN)} GROUP BY step
    UNION ALL SELECT step, 'heat removed', coalesce(anyOrNullIf(mean, metric = 'heat_removed_kw'),
        {_KW_PER_LPM_K} * anyOrNullIf(mean, metric = 'flow_lpm') * (
            anyOrNullIf(mean, metric = 'return_temperature_c')
            - anyOrNullIf(mean, metric = 'supply_temperature_c')))
    FROM {_HEAT} GROUP BY step
) WHERE value IS NOT NULL ORDER BY time, series"""

_SHELVES_NOW = f"""SELECT device AS shelf,
    if(`failed supplies` > 0, 'failed', 'healthy') AS state,
    argMaxOrNullIf(last, time, metric = 'supplies') AS supplies,
    argMaxOrNullIf(last, time, metric = 'supplies_failed') AS `failed supplies`,
    argMaxOrNullIf(last, time, metric = 'load_pct') AS load
FROM {sql.lately("power", ["power_kw", "supplies", "supplies_failed", "load_pct"])}
    AND {_SHELVES} GROUP BY shelf ORDER BY shelf"""


def build() -> Dashboard:
    racks = f"""SELECT DISTINCT rack FROM (
    SELECT rack FROM {sql.RACKED} UNION ALL SELECT rack FROM places) WHERE rack != ''"""
    panels = [
        rows("Incidents", sql.incidents(f"{sql.OPEN_IN_RANGE} AND {_CONCERNED}"), ["node"]).height(
            7
        ),
        rows("Holds", sql.holds(f"rack = {_RACK}"), ["node"]).height(5),
        heat_map(
            "GPU temperature",
            f"""SELECT step AS time, {sql.OWNER} AS node, device AS series, mean AS value
FROM {sql.means("gpu", ["temperature_c"], sql.part_of_any(_NODES))} ORDER BY time, series""",
            "Healthy slots differ by up to 14 °C, so look for a row that changes on its own.",
        ),
        lines("Coolant flow", sql.each_device("loop", "flow_lpm", _OWN), "flowlpm", 8).min(0),
        lines(
            "Coolant temperature",
            f"""SELECT step AS time, concat(device, ' ', {sql.labelled(_TEMPERATURES)}) AS series,
    mean AS value FROM {sql.means("loop", _TEMPERATURES, _LOOPS)} ORDER BY time, series""",
            "celsius",
            8,
        ),
        lines(
            "Pressure drop", sql.each_device("loop", "pressure_drop_kpa", _LOOPS), "pressurekpa", 8
        ),
        lines(
            "Heat balance",
            _BALANCE,
            "kwatt",
            about="Heat is the loop's own figure, else flow times temperature rise for 25%"
            " propylene glycol. Some heat leaves by air, so look for a gap that changes.",
        ).min(0),
        lines(
            "Leak detectors",
            sql.each_device("loop", "leak", _LOOPS),
            "percentunit",
            about="The share of readings that were wet. Anything above zero is a leak.",
        )
        .min(0)
        .axis_soft_max(0.01),
        lines("Shelf power", sql.each_device("power", "power_kw", _SHELVES), "kwatt").min(0),
        rows("Power shelves", _SHELVES_NOW, units={"load": "percent"}, width=12).height(8),
    ]
    return board(
        "rack",
        panels,
        [choice("rack", "Rack", racks)],
        incidents=_CONCERNED,
        drains=f"(target = {_RACK} OR target IN ({_NODES}))",
    )
