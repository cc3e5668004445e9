"""The fleet and one node, through a Prometheus that scrapes Rackwatch and reads from it."""

from typing import Any

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.parts import PromQL, bars, choice, figure, label_rows, lines, prometheus_board


def _scraped(selector: str) -> str:
    """Every process with the role `api` says the same."""
    return f"max without (instance, pod) (rackwatch_{selector})"


def _stored(statistic: str, selector: str) -> str:
    """Over each step, so that no peak is missed, and a device that stops leaves a gap at once."""
    return f"{statistic}_over_time(rackwatch_{selector}[$__interval])"


def _open(severity: str) -> PromQL:
    selector = f'incidents_open{{severity="{severity}"}}'
    return PromQL(f"sum({_scraped(selector)})")


def _of_node(title: str, statistic: str, metric: str, unit: str) -> Any:
    query = PromQL(_stored(statistic, f'gpu_{metric}{{node="$node"}}'), "{{device}}")
    return lines(f"{title} on $node", query, unit).interval("1s")


def _by_rack(title: str, across: str, statistic: str, metric: str, unit: str) -> Any:
    """It has few steps, since each GPU's series counts towards the limit of a read."""
    query = PromQL(f"{across} by (rack) ({_stored(statistic, f'gpu_{metric}')})", "{{rack}}")
    return lines(f"{title} by rack", query, unit, 8).max_data_points(80)


def build() -> Dashboard:
    incidents, judged = _scraped("incidents_open"), _scraped("rule_devices_judged")
    panels = [
        figure("Critical incidents", _open("critical"), alarm="red"),
        figure("Warnings", _open("warning"), alarm="orange"),
        figure(
            "Nodes unfit",
            PromQL("max(rackwatch_nodes_unfit)"),
            alarm="orange",
            about="Nodes that are out of service, should be, or are silent, whatever the mode.",
        ),
        figure(
            "Nodes drained",
            PromQL("max(rackwatch_nodes_drained)"),
            alarm="orange",
            about="Drained for Rackwatch now. What observe mode only plans is not counted.",
        ),
        figure(
            "GPUs reporting",
            PromQL("count(last_over_time(rackwatch_gpu_temperature_c[90s]))"),
            "locale",
            about="From remote read. With no data here, check `remote_read` in Prometheus.",
        ),
        figure(
            "Rackwatch's own troubles",
            PromQL(
                "sum(max by (part) (rackwatch_trouble))"
                " + sum(1 - max by (part) (rackwatch_fleet_visible))"
            ),
            alarm="red",
            about="Above 0, the other figures may miss a fault. `rackwatch status` says why.",
        ),
        label_rows("Open incidents", f"sum by (severity, kind) ({incidents}) > 0", "incidents"),
        label_rows("Unfit nodes", "max by (node) (rackwatch_node_unfit) == 1"),
        label_rows(
            "Not judged",
            f"sum by (rule) ({_scraped('rule_devices')} - {judged}) > 0",
            "devices",
            about="Devices that a rule could not judge lately. `rackwatch status` says why.",
        ),
        bars(
            "Open incidents by severity",
            PromQL(f"sum by (severity) ({incidents})", "{{severity}}"),
            "none",
            8,
        ),
        bars("Holds", PromQL("max by (state) (rackwatch_holds_open) > 0", "{{state}}"), "none", 8),
        bars(
            "Repairs",
            PromQL("max by (step, state) (rackwatch_repairs) > 0", "{{step}}, {{state}}"),
            "none",
            8,
            about="Those of holds that are open, or that ended within a day.",
        ),
        _by_rack("Hottest GPU", "max", "max", "temperature_c", "celsius"),
        _by_rack("GPU power", "sum", "avg", "power_w", "watt").min(0),
        _by_rack("Utilisation", "avg", "avg", "utilization_pct", "percent").min(0),
        lines(
            "Coolant supply",
            PromQL(_stored("max", "loop_supply_temperature_c"), "{{device}}"),
            "celsius",
        ).no_value("Needs coolant readings"),
        lines(
            "Coolant flow", PromQL(_stored("min", "loop_flow_lpm"), "{{device}}"), "flowlpm"
        ).no_value("Needs coolant readings"),
        _of_node("Highest temperature", "max", "temperature_c", "celsius"),
        _of_node("Power", "avg", "power_w", "watt"),
        _of_node("Lowest SM clock", "min", "sm_clock_mhz", "suffix: MHz"),
        _of_node("Utilisation", "avg", "utilization_pct", "percent"),
    ]
    nodes = "group by (node) (last_over_time(rackwatch_gpu_temperature_c[1h]))"
    return prometheus_board("overview", panels, [choice("node", "Node", PromQL(nodes))])
