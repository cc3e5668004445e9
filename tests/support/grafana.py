"""What Grafana and its ClickHouse plugin do to a query, and telemetry that the simulator lacks."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from rackwatch.core.blocks import Block, Schema

DIRECTORY = Path(__file__).resolve().parents[2] / "dashboards" / "json"
ALL_BOARDS = {
    path.stem.removeprefix("rackwatch-"): json.loads(path.read_text())
    for path in sorted(DIRECTORY.glob("*.json"))
}
BOARDS = {name: board for name, board in ALL_BOARDS.items() if name != "overview"}  # With SQL.

_STEPS_S = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)


class Query(NamedTuple):
    board: str
    title: str
    shape: str  # A panel's type, `variable` or `annotation`.
    sql: str
    panel: dict

    @property
    def name(self):
        return f"{self.board}: {self.title}"


def _queries():
    for name, board in BOARDS.items():
        for panel in board["panels"]:
            for target in panel["targets"]:
                yield Query(name, panel["title"], panel["type"], target["rawSql"], panel)
        for each in board["templating"]["list"]:
            if each["type"] == "query":
                yield Query(name, f"${each['name']}", "variable", each["query"], {})
        for each in board["annotations"]["list"]:
            yield Query(name, f"@{each['name']}", "annotation", each["target"]["rawSql"], {})


QUERIES = {query.name: query for query in _queries()}


@dataclass
class View:
    """A time range and the variables' values."""

    start_ms: int
    end_ms: int
    variables: dict = field(default_factory=dict)

    def step_s(self, panel):
        """The round step nearest to the range over the points, and no less than the panel's."""
        wanted_s = (self.end_ms - self.start_ms) / 1000 / panel.get("maxDataPoints", 1000)
        least_s = {"1s": 1, "1m": 60}[panel.get("interval", "1s")]
        return max(least_s, min(_STEPS_S, key=lambda step_s: abs(step_s - wanted_s)))

    def expand(self, query):
        """Variables are filled in by the browser, and then macros by the plugin."""
        start, end = (f"toDateTime({ms // 1000})" for ms in (self.start_ms, self.end_ms))
        step_s = self.step_s(query.panel)
        interval = f"INTERVAL {step_s} second"
        text = re.sub(
            r"\$\{(\w+):percentencode\}", lambda m: quote(self.variables[m[1]], safe=""), query.sql
        )
        for macro, expansion in {
            r"timeFilter\((\w+)\)": rf"\1 >= {start} AND \1 <= {end}",
            r"timeInterval\((\w+)\)": rf"toStartOfInterval(toDateTime(\1), {interval})",
            r"fromTime\b": start,
            r"toTime\b": end,
            r"interval_s\b": str(step_s),
        }.items():
            text = re.sub(rf"\$__{macro}", expansion, text)
        assert "$" not in text, f"{query.name} has a macro or variable format that is not modelled"
        return text


def ports(nodes, times_ms, per_node=1):
    """Healthy ports that each send and receive 1 GB and wait 100 ticks a second."""
    per_s = {"tx_bytes_total": 1e9, "rx_bytes_total": 1e9, "tx_wait_total": 100}
    still = ("symbol_errors_total", "rx_errors_total", "fec_uncorrectable_total", "downs_total")
    per_s |= dict.fromkeys((*still, "rx_pauses_total"), 0)
    devices = tuple(f"{node}/mlx5_{i}:1" for node in nodes for i in range(per_node))
    time_ms = np.repeat(times_ms, len(devices))
    totals = 7 + np.outer((time_ms - times_ms[0]) / 1000, list(per_s.values()))
    return Block(
        Schema("infiniband", "link", (*per_s, "up")),
        devices,
        np.tile(np.arange(len(devices)), len(times_ms)),
        time_ms,
        np.column_stack([totals, np.ones(len(time_ms))]),
    )
