"""The scores on the simulator."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from benchmarks.scorecard.scoring import attribute, false_drains, reaches
from benchmarks.scorecard.thresholds import Thresholds
from rackwatch.core.blocks import Block
from rackwatch.core.records import Inventory
from rackwatch.core.report import Report
from rackwatch.core.topology import Topology
from rackwatch.traces.replay import Replayer
from rackwatch.traces.simulator import FAULT_TYPES, Fault, Scenario, Simulation

# Sizes are drawn evenly from these ranges. Each starts where an operator would want to know.
IN_A_NODE = {
    "cold-plate": (0.18, 0.4),
    "thermal-throttle": (6, 20),
    "straggler": (0.12, 0.4),
    "hw-slowdown": None,
    "power-brake": None,
    "gpu-lost": None,
    "gpu-vanished": None,
    "failed-start": None,
    "ecc-uncorrected": None,
    "remap-failed": None,
    "ecc-corrected": (0.05, 2),
    "nvlink-errors": (0.5, 50),
    "nvlink-down": None,
    "pcie-replays": (1, 50),
    "pcie-narrow": None,
    "silent-node": None,
    "stuck-sensor": None,
    "app-xid": None,
}
IN_A_RACK = {"low-flow": (0.3, 0.8), "warm-supply": (5, 18), "leak": None, "psu-failure": None}
IN_A_CDU = {"pump-failure": (0.3, 0.7), "fluid-loss": (0.6, 1)}
SENSORLESS = {"low-flow": (0.4, 0.7), "warm-supply": (8, 18)}
_RUN_S = 1500


def _fault(rng, name, sizes, rack, nodes=18, gpus=4):
    node = f"n{rack * nodes + rng.integers(nodes) + 1:03}"
    scope = FAULT_TYPES[name].scopes[0]
    target = {
        "gpu": f"{node}/gpu{rng.integers(gpus)}",
        "node": node,
        "rack": f"r{rack + 1:02}",
        "shelf": f"r{rack + 1:02}/shelf1",
        "cdu": "cdu1",
    }[scope]
    size = None if sizes is None else round(rng.uniform(*sizes), 3)
    return Fault(name, target, int(rng.integers(400, 700)), size=size)


def scenarios(seed, interval_s):
    """Every fault once or more, never two in one rack nor two cooling faults on one CDU."""
    rng = np.random.default_rng(seed)

    def scenario(faults, **changes):
        base = Scenario(racks=4, duration_s=_RUN_S, interval_s=interval_s, faults=tuple(faults))
        return replace(base, seed=int(rng.integers(2**32)), **changes)

    small = [(name, IN_A_NODE[name]) for name in rng.permutation(list(IN_A_NODE)).tolist()]
    for large in [*IN_A_RACK.items(), None, None]:
        chosen = [*([large] if large else []), *small[:3]]
        small = small[3:]
        yield scenario(_fault(rng, *fault, rack) for rack, fault in enumerate(chosen))
    for fault in IN_A_CDU.items():
        yield scenario([_fault(rng, *fault, 0)])
    for fault in SENSORLESS.items():
        plate = _fault(rng, "cold-plate", IN_A_NODE["cold-plate"], 1)
        yield scenario([_fault(rng, *fault, 0), plate], racks=2, coolant_sensors=False)
    names = ("cold-plate", "straggler", "thermal-throttle")
    faults = (_fault(rng, name, IN_A_NODE[name], rack, 4, 8) for rack, name in enumerate(names))
    yield scenario(faults, profile="hgx-8")


def run(scenario):
    simulation = Simulation(scenario)
    replayer = Replayer(simulation.site)
    static = Thresholds(scenario.interval_s, scenario.start_ms)
    identities = replayer.runtime.state.identities
    while simulation.elapsed_s < scenario.duration_s:
        until_s = min(simulation.elapsed_s + 300 * scenario.interval_s, scenario.duration_s)
        for item in simulation.advance_to(until_s):
            replayer.add(replayer.runtime.narrow(item) if isinstance(item, Block) else item)
            if not isinstance(item, Inventory):
                static.add(item, identities.usual_name)
        replayer.advance(scenario.start_ms + round(1000 * simulation.elapsed_s) - 1)
    end_ms = scenario.start_ms + round(1000 * scenario.duration_s)
    return simulation, replayer.finish(Report(end_ms=end_ms)), static.alerts


def _without_reboots(simulation, report):
    """A node that is away for a reboot is truly silent: that ticket is neither a hit nor false."""
    topology = Topology(simulation.site)
    reboots = [label for label in simulation.labels if label.fault == "reboot"]
    return [
        each
        for each in report.incidents
        if each.kind != "node.silent"
        or not any(
            reaches(topology, label.target, each.target)
            and label.start_ms <= each.opened_ms <= label.end_ms + 120_000
            for label in reboots
        )
    ]


@dataclass
class Row:
    faults: int = 0
    incidents: int = 0
    delays_s: list = field(default_factory=list)
    false_drains: int = 0
    static_delays_s: list = field(default_factory=list)
    static_alerts: int = 0


def score(scenario, rows, notes):
    """Adds one run to `rows`, which are by kind, and what went wrong to `notes`."""
    simulation, report, alerts = run(scenario)
    topology = Topology(simulation.site)
    planned = {(fault.name, fault.target) for fault in scenario.faults}
    labels = [label for label in simulation.labels if (label.fault, label.target) in planned]
    if not scenario.has_coolant_sensors:  # The GPUs alone cannot tell low flow from warm supply.
        cooling = ("low-flow", "warm-supply")
        labels = [replace(x, kind="coolant.anomaly") if x.fault in cooling else x for x in labels]
    outcomes, strays = attribute(labels, _without_reboots(simulation, report), topology)
    for outcome in outcomes:
        label = outcome.label
        row = rows[label.kind]
        row.faults += 1
        row.incidents += len(outcome.incidents)
        if outcome.hit:
            row.delays_s.append((outcome.hit.opened_ms - label.start_ms) / 1000)
        else:
            got = [(each.kind, each.target) for each in outcome.incidents]
            notes.append(f"{label.fault}={label.size} on {label.target} gave {got}: {scenario}")
        own = [
            alert.at_ms - label.start_ms
            for alert in alerts
            if alert.at_ms >= label.start_ms and reaches(topology, label.target, alert.device)
        ]
        row.static_alerts += len(own)
        row.static_delays_s += [min(own) / 1000] if own else []
    for incident in strays:
        rows[incident.kind].incidents += 1
        notes.append(f"false: {incident.summary} {scenario}")
    kinds = {incident.id: incident.kind for incident in report.incidents}
    for action in false_drains(labels, report.actions, topology):
        rows[kinds[action.incident]].false_drains += 1


def fault_table(seeds, interval_s, notes):
    rows = defaultdict(Row)
    for seed in seeds:
        for scenario in scenarios(seed, interval_s):
            score(scenario, rows, notes)
    total = Row()
    for row in rows.values():
        for name, value in vars(row).items():
            setattr(total, name, getattr(total, name) + value)
    yield (
        "| Kind | Faults | Precision | Recall | Median delay | Longest | False drains "
        "| Thresholds: caught | Median delay | Alerts a catch |"
    )
    yield "|---" * 10 + "|"
    for name, row in [*((f"`{kind}`", rows[kind]) for kind in sorted(rows)), ("All", total)]:
        hits, caught = len(row.delays_s), len(row.static_delays_s)
        cells = (
            name,
            row.faults,
            f"{hits / row.incidents:.3f}" if row.incidents else "",
            f"{hits / row.faults:.3f}" if row.faults else "",
            f"{median(row.delays_s):.0f} s" if hits else "",
            f"{max(row.delays_s):.0f} s" if hits else "",
            row.false_drains,
            f"{caught / row.faults:.2f}" if row.faults else "",
            f"{median(row.static_delays_s):.0f} s" if caught else "",
            f"{row.static_alerts / caught:.1f}" if caught else "",
        )
        yield "| " + " | ".join(map(str, cells)) + " |"


def healthy_row(seed, interval_s, gpu_days, notes):
    """Seven in ten GPUs are in NVL72 racks with coolant sensors, and the rest in 8-GPU servers."""
    tickets = reboots = pages = drains = static = 0
    for profile, racks, gpus, share in (("gb200-nvl72", 20, 1440, 0.7), ("hgx-8", 20, 640, 0.3)):
        duration_s = round(gpu_days * share / gpus * 86_400)
        scenario = Scenario(profile, racks, duration_s, interval_s, seed)
        simulation, report, alerts = run(scenario)
        others = _without_reboots(simulation, report)
        reboots += len(report.incidents) - len(others)
        serious = [each for each in others if each.severity != "info"]
        notes += [f"healthy: {each.opened_at} {each.summary} {scenario}" for each in serious]
        tickets += len(serious)
        pages += sum(action.type == "page" for action in report.actions)
        drains += sum(action.type == "drain" for action in report.actions)
        static += len(alerts)
    return (
        f"| {interval_s} s | {gpu_days:,} | {reboots} | {tickets} | {pages} | {drains} | {static} |"
    )
