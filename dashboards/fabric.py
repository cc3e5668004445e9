"""Network ports, NVLink and PCIe: errors, congestion and the worst links."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards import sql
from dashboards.parts import bars, board, lines, rows
from rackwatch.pipeline.store.rolled import summed_up

_PORT_ERRORS = {
    "symbol_errors_total": "symbol errors",
    "rx_errors_total": "receive errors",
    "fec_uncorrectable_total": "uncorrectable codewords",
    "downs_total": "downs",
}
_GPU_ERRORS = {"nvlink_errors_total": "NVLink errors", "pcie_replays_total": "PCIe replays"}
_CONGESTION = {"tx_wait_total": "wait ticks", "rx_pauses_total": "pauses received"}
_TRAFFIC = {"tx_bytes_total": "sent", "rx_bytes_total": "received"}

_STEPS = sql.OF_THE_FLEET
# For counters that rise all the time, on every port: the slope within each minute needs no sorting.
_ABOUT_RATES = "From the slope within each minute, so it needs two readings a minute or more."


def _errors(kind: str, labels: dict[str, str]) -> str:
    return f"""SELECT {_STEPS.of("minute")} AS time, {sql.labelled(labels)} AS series,
    sum(increase) AS value
FROM {sql.increases(kind, list(labels), _STEPS)} GROUP BY time, series ORDER BY time, series"""


def _worst(kind: str, column: str, labels: dict[str, str]) -> str:
    each = ", ".join(f"sumIf(increase, metric = '{m}') AS `{name}`" for m, name in labels.items())
    return f"""SELECT device AS {column}, {sql.OWNER} AS node, {each}, max(minute) AS latest
FROM {sql.increases(kind, list(labels))}
GROUP BY device ORDER BY sum(increase) DESC, device LIMIT 50"""


def _rates(labels: dict[str, str]) -> str:
    totals = summed_up(
        sql.rollups("link", labels, _STEPS),
        {**_STEPS.by_hour, "metric": "metric"},
        {"rates": "sum(sum_of_rates)", "rated": "groupBitOr(rated_minutes)"},
    )
    return f"""SELECT step AS time, {sql.labelled(labels)} AS series,
    sum(rates) / sum(bitCount(rated)) AS value
FROM {totals} WHERE rated > 0 GROUP BY time, series ORDER BY time, series"""


def build() -> Dashboard:
    is_link = "startsWith(kind, 'link.')"
    waits = summed_up(
        sql.rollups("link", _CONGESTION),
        sql.SERIES,
        {"rates": "sum(sum_of_rates)", "rated": "sum(bitCount(rated_minutes))"},
    )
    congested = f"""SELECT device AS port, {sql.OWNER} AS node,
    {sql.labelled(_CONGESTION)} AS counter, rates / rated AS `per second`
FROM {waits} WHERE rates > 0 ORDER BY counter, `per second` DESC, port LIMIT 25 BY counter"""
    down = f"""SELECT device AS port, {sql.OWNER} AS node, max(time) AS seen
FROM {sql.lately("link", ["up"])}
GROUP BY device HAVING argMax(last, time) = 0 ORDER BY port LIMIT 500"""
    panels = [
        rows(
            "Link incidents", sql.incidents(f"{sql.OPEN_IN_RANGE} AND {is_link}"), ["node", "rack"]
        ),
        bars("Port errors", _errors("link", _PORT_ERRORS), "short"),
        bars("NVLink and PCIe errors", _errors("gpu", _GPU_ERRORS), "short"),
        rows("Worst ports", _worst("link", "port", _PORT_ERRORS), ["node"], width=12),
        rows("Worst GPU links", _worst("gpu", "gpu", _GPU_ERRORS), ["gpu", "node"], width=12),
        lines("Congestion", _rates(_CONGESTION), "cps", about=_ABOUT_RATES).min(0),
        lines("Traffic", _rates(_TRAFFIC), "Bps", about=_ABOUT_RATES).min(0),
        rows("Most congested ports", congested, ["node"], {"per second": "short"}, 12),
        rows("Ports that are down", down, ["node"], width=12, about="Unused ports show here too."),
    ]
    return board("fabric", panels, incidents=is_link)
