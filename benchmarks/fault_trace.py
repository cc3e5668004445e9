"""How many real faults the default budgets would have delayed.

    python -m benchmarks.fault_trace PATH/fault_trace.json

The trace is stepfun-ai/InfiniteHBD-Trace: 348 days of 400 GPU servers. Each fault is taken for a
critical event, and its end for a person's `clear`. Nobody approves anything. The trace names no
racks, so the budget per rack is not exercised.
"""

import json
import statistics
import sys
from collections import Counter
from pathlib import Path

from rackwatch.control.controller import Controller
from rackwatch.core.commands import Command
from rackwatch.core.findings import Finding, Place
from rackwatch.core.settings.site import Site

NODES = 400
START_MS = 1_711_756_800_000

SELECTIONS = {
    "GPU faults": lambda fault: fault["Class"] == "GPU",
    "Hardware faults": lambda fault: fault["Level"] == "Hardware Failure",
    "Every fault": lambda fault: True,
}


def row(events: list[dict], **budgets: float) -> list[object]:
    controller = Controller(Site.model_validate({"actions": {"budgets": budgets}}))
    controller.view.nodes_seen = NODES
    first_guard: dict[str, str] = {}
    waited_ms: dict[str, int] = {}
    faults = pages = 0
    for event in sorted(events, key=lambda event: event["event_time"]):
        at_ms, node = START_MS + round(event["event_time"] * 86_400_000), event["node_id"]
        device = f"{node}/{event['fault_type']['Desc']}"
        given: Finding | Command = Command("clear", "the trace", device, "repaired", at_ms=at_ms)
        if event["event_type"] == "fault_start":
            faults += 1
            facts = ("trace", "fault", device, Place(node), "gpu.hardware_error", "critical", "")
            given = Finding(at_ms, *facts, until_renewed=True)
        controller.apply([given], at_ms)
        if decision := controller.state.take_changes():
            actions = decision.actions.values()
            pages += sum((each.type, each.target) == ("page", "budget") for each in actions)
            for hold in decision.holds.values():
                if hold.guard:
                    first_guard.setdefault(hold.id, hold.guard)
                elif hold.state == "planned" and hold.id in first_guard:
                    waited_ms.setdefault(hold.id, hold.since_ms - hold.opened_ms)
    guards = Counter(first_guard.values()).most_common()
    return [
        faults,
        f"{len(first_guard)} ({len(first_guard) / faults:.0%})",
        ", ".join(f"{guard} {count}" for guard, count in guards) or "-",
        len(waited_ms),
        f"{statistics.median(waited_ms.values()) / 60_000:.0f}" if waited_ms else "-",
        pages,
    ]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    events = json.loads(Path(sys.argv[1]).read_text())
    header = [
        "",
        "Faults",
        "Delayed",
        "By",
        "Drained later unaided",
        "Median wait (min)",
        "Budget pages",
    ]
    rows = [
        [name, *row([event for event in events if wanted(event["fault_type"])])]
        for name, wanted in SELECTIONS.items()
    ]
    rows.append(["Every fault, with `held_pct: 10`", *row(events, held_pct=10)])
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
