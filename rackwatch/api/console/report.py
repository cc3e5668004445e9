"""A replay's incidents as one HTML file, drawn by the console's own modules."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from rackwatch.api import console
from rackwatch.api.console.plots import Plotter
from rackwatch.api.runbooks import runbook_of
from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import severity_rank
from rackwatch.core.incident_accounts import IncidentAccount, Records
from rackwatch.core.records import Item
from rackwatch.core.report import Report
from rackwatch.core.topology import Topology

MOST_PLOTTED = 50

# Each comes after its imports.
_MODULES = ("dom.js", "kinds.js", "words.js", "plot.js", "story.js", "report.js")
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rackwatch replay</title>
<style>{style}</style>
<header class="bar"><span class="brand">Rackwatch</span><span class="quiet">Replay</span></header>
<main><noscript><p>The plots need JavaScript.</p><ul>{plain}</ul></noscript></main>
<script type="application/json" id="report">{data}</script>
<script type="module">{script}</script>
</html>
"""


def render_report(
    report: Report, files: list[str], items: Iterable[Item], topology: Topology
) -> str:
    """`items` is the replay's telemetry again. It is read only if there is something to plot."""
    incidents = sorted(report.incidents, key=lambda each: -severity_rank(each.severity))
    span_ms = report.start_ms or 0, report.end_ms or 0
    plotters = {each.id: Plotter(each, topology, *span_ms) for each in incidents[:MOST_PLOTTED]}
    _feed(list(plotters.values()), items if plotters else ())
    records = Records(span_ms[1], report.actions, report.holds)
    document = report.to_dict()
    data = {
        **{key: document[key] for key in ("samples", "start", "end")},
        "files": files,
        "devices": len(report.devices),
        "events": sum(each["count"] for each in report.events),
        "warnings": report.warnings,
        "coverage": report.coverage,
        "incidents": [each.to_dict() for each in incidents],
        "evidence": {key: plotter.to_dict() for key, plotter in plotters.items()},
        "accounts": {
            each.id: IncidentAccount(each, records).to_dict() for each in incidents[:MOST_PLOTTED]
        },
        "runbooks": {kind: runbook_of(kind) for kind in sorted({each.kind for each in incidents})},
    }
    return _page(data)


def _feed(plotters: list[Plotter], items: Iterable[Item]) -> None:
    for item in items:
        if isinstance(item, Block):  # Cut down once, so that no plotter walks through a fleet.
            owners = set().union(*(panel.peers for each in plotters for panel in each.panels))
            wanted = np.array([owner_of(device) in owners for device in item.devices], bool)
            item, _ = item.take(wanted[item.device_index]).within_bounds()
        for plotter in plotters:
            plotter.add(item)


def _page(data: dict[str, Any]) -> str:
    style = console.files()["console.css"]
    modules = "\n".join(console.files()[name] for name in _MODULES)
    script = re.sub(r"(?m)^import [^;]+;\n", "", modules)
    lines = (
        f"{i['severity']} {i['kind']} {i['target']}: {i['summary']}" for i in data["incidents"]
    )
    return _PAGE.format(
        policy=f"default-src 'none'; base-uri 'none'; script-src {_hash(script)}; "
        f"style-src {_hash(style)}",
        style=style,
        script=script,
        plain="".join(f"<li>{html.escape(line)}</li>" for line in lines),
        # Only "<" can end a script element early.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
