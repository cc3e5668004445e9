"""The scores on the simulator."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import median

from benchmarks.scorecard import scenarios
from benchmarks.scorecard.scoring import attribute, false_drains, reaches
from benchmarks.scorecard.thresholds import Thresholds
from rackwatch.core.blocks import Block
from rackwatch.core.records import Inventory
from rackwatch.core.report import Report
from rackwatch.core.topology import Topology
from rackwatch.traces.replay import Replayer
from rackwatch.traces.simulator import FAULT_TYPES, Simulation

_SLOW_S, _QUICK_SHARE = 10, 0.2  # A day of quicker readings costs far more to simulate.
_BRIEF_S = 60
_PLANNED_ABSENCES = ("reboot", "rolling-reboot", "tray-pull")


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
    """A node that is away for service is truly silent: that ticket is neither a hit nor false."""
    topology = Topology(simulation.site)
    reboots = [label for label in simulation.labels if label.fault in _PLANNED_ABSENCES]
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


def _truly_hot(simulation, incident):
    """Slow pumps can take a sound GPU past its limit: that ticket is neither a hit nor false."""
    gpus = {name: at for at, name in enumerate(simulation.cluster.gpus)}

    def is_true(finding):
        if (finding.rule, finding.signal) == ("gpu.overheating", "temperature_c"):
            return simulation.hottest_c[gpus[finding.target]] > finding.evidence["limit"]
        throttles = finding.rule == "gpu.thermal_throttle"
        return throttles and simulation.throttled_s[gpus[finding.target]] >= _BRIEF_S

    return all(map(is_true, incident.evidence))


def _by_either_name(simulation, outcome, notes):
    """A loss of cooling that throttled a GPU only for moments is rightly called by either name."""
    label, kinds = outcome.label, [each.kind for each in outcome.incidents]
    if kinds == [FAULT_TYPES[label.fault].kind] == ["gpu.cooling_degraded"]:
        gpus = simulation.cluster.part(label.target).gpus
        if simulation.throttled_s[gpus].max() < _BRIEF_S:
            if label.kind != kinds[0]:
                notes.append(f"a hit, as it throttled only briefly: {label.fault}={label.size}")
            return replace(outcome, label=replace(label, kind=kinds[0]))
    return outcome


@dataclass
class Row:
    faults: int = 0
    incidents: int = 0
    delays_s: list = field(default_factory=list)
    false_drains: int = 0
    static_delays_s: list = field(default_factory=list)
    static_alerts: int = 0

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def score(scenario, notes):
    """One run's rows, by kind. What went wrong is added to `notes`."""
    simulation, report, alerts = run(scenario)
    topology, rows = Topology(simulation.site), defaultdict(Row)
    faults = [fault for fault in scenario.faults if FAULT_TYPES[fault.name].kind]
    planned = {(fault.name, scenario.start_ms + 1000 * fault.start_s) for fault in faults}
    labels = [label for label in simulation.labels if (label.fault, label.start_ms) in planned]
    if not scenario.has_coolant_sensors:  # The GPUs alone cannot tell low flow from warm supply.
        labels = [
            replace(x, kind="coolant.anomaly") if x.kind and x.fault in scenarios.SENSORLESS else x
            for x in labels
        ]
    outcomes, strays = attribute(labels, _without_reboots(simulation, report), topology)
    for outcome in (_by_either_name(simulation, each, notes) for each in outcomes):
        label = outcome.label
        if not label.kind:
            notes.append(f"not scored, as the pumps make it up: {label.fault}={label.size}")
            continue
        row = rows[label.kind]
        row.faults += 1
        row.incidents += len(outcome.incidents)
        if outcome.hit:
            row.delays_s.append((outcome.hit.opened_ms - label.start_ms) / 1000)
        else:
            got = [(each.kind, each.target) for each in outcome.incidents]
            notes.append(f"{label.fault}={label.size} on {label.target} gave {got}: {scenario}")
        ranks = simulation.job_gpus(label.culprit) if label.culprit else ()
        own = [
            alert.at_ms - label.start_ms
            for alert in alerts
            if alert.at_ms >= label.start_ms
            and (alert.device in ranks or reaches(topology, label.target, alert.device))
        ]
        row.static_alerts += len(own)
        row.static_delays_s += [min(own) / 1000] if own else []
    for incident in strays:
        if _truly_hot(simulation, incident):
            notes.append(f"not scored, as it is true: {incident.summary}")
            continue
        rows[incident.kind].incidents += 1
        notes.append(f"false: {incident.summary} {scenario}")
    kinds = {incident.id: incident.kind for incident in report.incidents}
    for action in false_drains(labels, report.actions, topology):
        rows[kinds[action.incident]].false_drains += 1
    return rows


def fault_tables(seeds, interval_s, notes, only=()):
    """By kind and then by cluster. With `only`, just the runs that have one of those faults."""
    by_kind, by_cluster, total = defaultdict(Row), defaultdict(Row), Row()
    for seed in seeds:
        for scenario in scenarios.faulty(seed, interval_s):
            if only and not any(fault.name in only for fault in scenario.faults):
                continue
            for kind, row in score(scenario, notes).items():
                by_kind[f"`{kind}`"].add(row)
                by_cluster[scenarios.cluster_name(scenario)].add(row)
                total.add(row)
    yield from _table("Kind", [*sorted(by_kind.items()), ("All", total)])
    yield ""
    yield from _table("Cluster", sorted(by_cluster.items()))


def _table(heading, rows):
    yield (
        f"| {heading} | Faults | Precision | Recall | Median delay | Longest | False drains "
        "| Thresholds: caught | Median delay | Alerts a catch |"
    )
    yield "|---" * 10 + "|"
    for name, row in rows:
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


def healthy_table(seed, intervals_s, gpu_days, notes):
    yield (
        "| Sampled every | Cluster | GPU-days | Reboot tickets | Hot tickets | False tickets "
        "| Pages | Drains | Thresholds' alerts |"
    )
    yield "|---" * 9 + "|"
    for interval_s in intervals_s:
        share = 1 if interval_s >= _SLOW_S else _QUICK_SHARE
        runs = scenarios.healthy(seed, interval_s, gpu_days * share)
        rows = {scenarios.cluster_name(each): _healthy_counts(each, notes) for each in runs}
        rows["All"] = [sum(column) for column in zip(*rows.values(), strict=True)]
        for name, counts in rows.items():
            yield f"| {interval_s} s | {name} | " + " | ".join(f"{n:,.0f}" for n in counts) + " |"


def _healthy_counts(scenario, notes):
    simulation, report, alerts = run(scenario)
    others = _without_reboots(simulation, report)
    serious = [each for each in others if each.severity != "info"]
    false = [each for each in serious if not _truly_hot(simulation, each)]
    notes += [f"healthy: {each.opened_at} {each.summary} {scenario}" for each in false]
    return (
        len(simulation.cluster.gpus) * scenario.duration_s / 86_400,
        len(report.incidents) - len(others),
        len(serious) - len(false),
        len(false),
        sum(action.type == "page" for action in report.actions),
        sum(action.type == "drain" for action in report.actions),
        len(alerts),
    )
