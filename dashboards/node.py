"""One node, and one of its GPUs against its peers."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import sql
from dashboards.parts import bars, board, choice, lines, rows
from rackwatch.pipeline.store.rolled import summed_up

_NODE, _GPU = sql.variable("node"), sql.variable("gpu")
_OWN = sql.part_of(_NODE)
_RACK = f"SELECT rack FROM {sql.RACKED} WHERE node = {_NODE}"
_PEERS = f"SELECT node FROM {sql.RACKED} WHERE rack IN ({_RACK}) UNION ALL SELECT {_NODE}"
_CONCERNED = f"""(node = {_NODE} OR node = '' AND rack IN ({_RACK})
    OR arrayExists(device -> {sql.OWNER} = {_NODE}, members))"""
_SIGNS_OF_LIFE = ["temperature_c", "power_w", "utilization_pct"]
_ERRORS = {
    "ecc_corrected_total": "corrected ECC",
    "ecc_uncorrected_total": "uncorrected ECC",
    "nvlink_errors_total": "NVLink errors",
    "pcie_replays_total": "PCIe replays",
}

_CARDS = f"""SELECT device AS node,
    concat(device, '/gpu', toString(assumeNotNull(card.index))) AS gpu,
    ifNull((SELECT any(rack) FROM ({_RACK})), '') AS rack,
    argMaxIf(card.model, time, card.model != '') AS model,
    argMaxIf(card.serial, time, card.serial != '') AS serial,
    argMaxIf(card.uuid, time, card.uuid != '') AS uuid,
    argMaxIf(card.pci, time, card.pci != '') AS pci,
    argMaxIf(release, time, release != '') AS driver
FROM (SELECT time, device, driver AS release, gpus FROM inventory
    WHERE device = {_NODE} AND time <= $__toTime ORDER BY time DESC LIMIT 1000)
ARRAY JOIN gpus AS card WHERE card.index IS NOT NULL GROUP BY node, gpu ORDER BY gpu"""


def _against_peers(title: str, metric: str, unit: str) -> object:
    query = f"""SELECT step AS time, series, value FROM (
    SELECT step, anyOrNullIf(mean, device = {_GPU}) AS own,
        quantilesExactIf(0.05, 0.5, 0.95)(mean, device != {_GPU}) AS peers
    FROM {sql.means("gpu", [metric], sql.part_of_any(_PEERS))} GROUP BY step
) ARRAY JOIN ['this GPU', 'peers, 5th percentile', 'peers, median', 'peers, 95th percentile']
    AS series, [own, peers[1], peers[2], peers[3]] AS value
WHERE isFinite(value) ORDER BY time, series"""
    about = "Peers are the rack's other GPUs, or the node's where no rack is known."
    return lines(f"{title} against peers", query, unit, 8, about)


def build() -> Dashboard:
    last_hour = "time >= $__toTime - 3600 AND time <= $__toTime"
    nodes = f"""SELECT DISTINCT node FROM (SELECT node FROM {sql.NODES} UNION ALL
    SELECT {sql.OWNER} FROM (SELECT DISTINCT device FROM rollups
        WHERE kind = 'gpu' AND metric IN ('temperature_c', 'power_w') AND {last_hour}))"""
    alive = sql.rollups("gpu", _SIGNS_OF_LIFE, None, _OWN, final=False)
    steps = sql.OF_A_RACK
    gpus = f"""SELECT DISTINCT gpu FROM (SELECT gpu FROM ({_CARDS}) UNION ALL
    SELECT device::String FROM {summed_up(alive, {"device": "device"}, {})})"""
    panels = [
        rows("Incidents", sql.incidents(f"{sql.OPEN_IN_RANGE} AND {_CONCERNED}"), ["rack"]).height(
            7
        ),
        rows("Holds", sql.holds(f"has(nodes, {_NODE})"), ["rack"]).height(5),
        _against_peers("Temperature", "temperature_c", "celsius"),
        _against_peers("Power", "power_w", "watt"),
        _against_peers("SM clock", "sm_clock_mhz", "suffix: MHz"),
        lines("Temperature", sql.each_device("gpu", "temperature_c", _OWN), "celsius", 8),
        lines("Power", sql.each_device("gpu", "power_w", _OWN), "watt", 8),
        lines("Utilisation", sql.each_device("gpu", "utilization_pct", _OWN), "percent", 8),
        bars(
            "Time throttled",
            f"""SELECT step AS time, device AS series, 3600 * ({" + ".join(sql.THROTTLED)}) AS value
FROM {sql.throttled({"step": steps.of(), "device": "device"}, steps, _OWN)}
WHERE value > 0 ORDER BY time, series""",
            "s",
        ),
        bars(
            "New errors",
            f"""SELECT {steps.of("minute")} AS time,
    concat(device, ' ', {sql.labelled(_ERRORS)}) AS series, sum(increase) AS value
FROM {sql.increases("gpu", list(_ERRORS), steps, _OWN)}
GROUP BY time, series ORDER BY time, series""",
            "short",
        ),
        rows(
            "Xids and other events",
            f"""SELECT time, device, code, count, text FROM events FINAL
WHERE {sql.IN_RANGE} AND {_OWN} ORDER BY time DESC LIMIT 500""",
        ),
        rows("Cards", _CARDS, ["gpu", "rack"]),
    ]
    return board(
        "node",
        panels,
        [choice("node", "Node", nodes), choice("gpu", "GPU", gpus)],
        incidents=_CONCERNED,
        drains=f"(target = {_NODE} OR target IN ({_RACK}))",
    )
