"""One cause, one incident: a pure function from the findings that hold to their root causes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding, severity_rank
from rackwatch.core.kinds import kind_of
from rackwatch.core.topology import Topology

PIPELINE = "pipeline"

# These two signals say why the flow is low, so they come just before `coolant.low_flow`.
_SIGNAL_PRECEDENCE = {"fluid_loss": 0.4, "weak_pump": 0.6}

THROTTLING = frozenset({"gpu.thermal_throttle", "gpu.hw_slowdown"})

_INFERRED = frozenset({"gpu.cooling_degraded", "coolant.anomaly"})
_UPSTREAM = frozenset(
    {"coolant.pump", "coolant.leak", "supply_max_c", "supply_min_c", "fluid_loss"}
)

# What a PCIe port or the firmware says of an error, which does not say whose fault it was.
_BUS_SIGNALS = ("pcie.", "apei.")
_BURST_MS = 60_000

_COOL_C = 50  # No GPU slows down for heat under this.
_CROWD = 3  # Fewer than this with one trouble may be chance.
_TOGETHER_MS = 300_000  # Nodes that were last heard this close in time fell silent together.


class Scope(IntEnum):
    """How far a cause reaches. A crowd is many alike with no known cause."""

    DEVICE = 0
    NODE_CROWD = 1
    NODE = 2
    RACK_CROWD = 3
    RACK = 4
    CDU = 5
    SWITCH = 6
    SITE = 7


class Cause(NamedTuple):
    """What findings are filed under. One cause has at most one open incident."""

    scope: Scope
    family: str
    target: str

    @property
    def key(self) -> str:
        return f"{self.scope.name.lower()} {self.family} {self.target}"

    @classmethod
    def parse(cls, key: str) -> "Cause":
        scope, family, target = key.split(" ", 2)
        return cls(Scope[scope.upper()], family, target)


Groups = dict[Cause, list[Finding]]


def own_cause(finding: Finding) -> Cause:
    """Where a finding is filed if nothing else explains it."""
    kind, place = kind_of(finding.kind), finding.place
    family = kind.family
    if kind.reach != "plant":
        return Cause(Scope.DEVICE, family, finding.target)
    if place.node:
        return Cause(Scope.NODE, family, place.node)
    if place.rack:
        return Cause(Scope.RACK, family, place.rack)
    return Cause(Scope.CDU, family, place.cdu)


def precedence(finding: Finding) -> tuple[bool, int, float, int]:
    """Orders the findings of one family by which should name the incident."""
    kind, severity = kind_of(finding.kind), severity_rank(finding.severity)
    specificity = -_SIGNAL_PRECEDENCE.get(finding.signal, kind.precedence)
    # A pump or a brake explains a symptom that is graver than it is; elsewhere the worst leads.
    by_specificity = kind.family in ("slowdown", "cooling")
    return not finding.consequence, 0 if by_specificity else severity, specificity, severity


def explain(findings: Iterable[Finding], topology: Topology, reporting: int) -> Groups:
    """Folds findings up the topology, each step on what the step before has left."""
    groups: Groups = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (finding.at_ms, finding.key)):
        groups[own_cause(finding)].append(finding)
    outage = partial(_outage, reporting=reporting)
    by_device = (_same_gpu, _bad_sensor, _aftermath, _by_driver)
    by_place = (_by_leak, _by_cdu, _by_plant, _by_fabric, outage)
    for step in (*by_device, *by_place, _nodes, _by_gpu, _racks, _by_rank):
        for symptom, cause in list(step(groups, topology)):
            groups[cause] += groups.pop(symptom, [])
    return dict(groups)


Folds = Iterator[tuple[Cause, Cause]]  # A symptom, and the cause that takes it in.


def _lead(findings: list[Finding]) -> Finding:
    return max(findings, key=precedence)


def _critical(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "critical" for finding in findings)


def _same_gpu(groups: Groups, topology: Topology) -> Folds:
    """A lost GPU explains all else about it, and a burst of codes follows its worst."""
    for cause, findings in groups.items():
        hardware, link = cause._replace(family="hardware"), cause._replace(family="link")
        if cause.scope != Scope.DEVICE or hardware not in groups:
            continue
        worst = _lead(groups[hardware])
        fatal = worst.severity == "critical" and not worst.consequence
        if cause != hardware and (worst.kind == "gpu.lost" or (cause == link and fatal)):
            yield cause, hardware
        elif cause == link and worst.kind != "gpu.lost" and _critical(findings):
            yield hardware, link


def _bad_sensor(groups: Groups, topology: Topology) -> Folds:
    """A stuck sensor explains what was inferred from it, and a throttled GPU its steady power."""
    for cause, findings in groups.items():
        sensor = Cause(Scope.DEVICE, "telemetry.fault", cause.target)
        stuck = any(finding.rule == "telemetry.stuck" for finding in groups.get(sensor, ()))
        if stuck and cause.family in ("slowdown", "cooling"):
            inferred = all(finding.kind in _INFERRED for finding in findings)
            yield (cause, sensor) if inferred else (sensor, cause)


def _aftermath(groups: Groups, topology: Topology) -> Folds:
    """A fatal fault makes the node's other GPUs log clean-ups, and kills the job on them."""
    fatal: dict[str, Cause] = {}
    lost: dict[str, list[Cause]] = defaultdict(list)
    for cause, findings in groups.items():
        lead = _lead(findings)
        if cause.family in ("hardware", "link") and _critical([lead]) and not lead.consequence:
            fatal.setdefault(lead.place.node, cause)
            if lead.kind == "gpu.lost":
                lost[lead.place.node].append(cause)
    # With no inventory, the kernel's PCI address and the sampler's index may name one loss.
    for node, pair in lost.items():
        if sorted(":" in cause.target.removeprefix(node) for cause in pair) == [False, True]:
            first = fatal[node] if fatal[node] in pair else pair[0]
            yield next(cause for cause in pair if cause != first), first
    for cause, findings in groups.items():
        root = fatal.get(findings[0].place.node)
        if root and cause != root and all(finding.consequence for finding in findings):
            yield cause, root


def _together(first: list[Finding], second: list[Finding]) -> bool:
    return any(abs(a.at_ms - b.at_ms) <= _BURST_MS for a in first for b in second)


def _by_gpu(groups: Groups, topology: Topology) -> Folds:
    """An error on the PCIe bus is that of the GPU which failed with it."""
    buses = {
        cause.target: cause
        for cause, findings in groups.items()
        if cause.family == "node.hardware_error"
        and all(f.signal.startswith(_BUS_SIGNALS) or f.severity == "info" for f in findings)
    }
    gpus = [c for c in groups if c.family == "hardware" and owner_of(c.target) in buses]
    for gpu in sorted(gpus, key=lambda cause: precedence(_lead(groups[cause])), reverse=True):
        bus, lead = buses.get(owner_of(gpu.target)), _lead(groups[gpu])
        on_bus = _critical([lead]) or lead.signal.startswith(("pcie.", "gpu.pcie_"))
        if bus and on_bus and _together(groups[bus], groups[gpu]):
            yield buses.pop(bus.target), gpu


def stops_jobs(finding: Finding) -> bool:
    """Whether it is the failure of a part that the jobs on it cannot do without."""
    broken = kind_of(finding.kind).family in ("hardware", "link", "node.hardware_error")
    return broken and finding.severity == "critical"


def _by_rank(groups: Groups, topology: Topology) -> Folds:
    """The first part to have failed under a job explains its hang."""
    if hung := [cause for cause in groups if cause.family == "job.hung"]:
        failures = [(f, cause) for cause in groups for f in groups[cause] if stops_jobs(f)]
        failures.sort(key=lambda pair: (pair[0].consequence, pair[0].at_ms))
        for job in hung:
            if root := next((cause for f, cause in failures if job.target in f.jobs), None):
                yield job, root


def _by_driver(groups: Groups, topology: Topology) -> Folds:
    """A driver that does not fit explains GPUs that never started."""
    for cause, findings in groups.items():
        setup = Cause(Scope.DEVICE, "node.misconfigured", findings[0].place.node)
        misfit = _critical(f for f in groups.get(setup, ()) if f.signal.startswith("driver."))
        if misfit and all(map(_never_started, findings)):
            yield cause, setup


def _never_started(finding: Finding) -> bool:
    no_driver = finding.evidence.get("inferred_from") == "no_driver"
    return no_driver or finding.signal == "gpu.init_failed"


def _by_plant(groups: Groups, topology: Topology) -> Folds:
    """Cooling explains heat, and power explains a brake."""
    troubles: Groups = defaultdict(list)
    filed_under: dict[Cause, Cause] = {}
    for cause in (cause for cause in groups if cause.scope >= Scope.RACK):
        for finding in groups[cause]:
            # A CDU whose flow is short because one rack is blocked explains nothing in the others.
            if (own := own_cause(finding)).scope <= cause.scope:
                troubles[own].append(finding)
                filed_under[own] = cause
    suspects: dict[Cause, list[Cause]] = defaultdict(list)
    for cause, findings in groups.items():
        if cause.family == "slowdown" and not _slowed_while_cool(lead := _lead(findings)):
            family = "power" if lead.kind == "gpu.power_brake" else "cooling"
            plants = [Cause(Scope.RACK, family, lead.place.rack)]
            plants.append(Cause(Scope.CDU, family, lead.place.cdu))
            if plant := next((p for p in plants if p in troubles), None):
                suspects[plant].append(cause)
    for plant, symptoms in suspects.items():
        # A mild excursion does not explain one GPU that throttles, nor may it drain the rack.
        nodes = {groups[symptom][0].place.node for symptom in symptoms}
        signs = (len(nodes) > 1, len(symptoms) >= _CROWD)
        vague = _only_disturbed(troubles[plant])
        shared = _critical(troubles[plant]) or (all if vague else any)(signs)
        for symptom in symptoms:
            merely_warm = all(finding.kind == "gpu.overheating" for finding in groups[symptom])
            if shared or (merely_warm and not vague and not _critical(groups[symptom])):
                yield symptom, filed_under[plant]


def _slowed_while_cool(finding: Finding) -> bool:
    heat_c = float(finding.evidence.get("temperature_c", _COOL_C))
    return finding.kind == "gpu.hw_slowdown" and heat_c < _COOL_C


def _by_leak(groups: Groups, topology: Topology) -> Folds:
    for cause in groups:
        if cause.family == "cooling" and (leak := cause._replace(family="leak")) in groups:
            yield cause, leak


def _by_cdu(groups: Groups, topology: Topology) -> Folds:
    racks: dict[str, list[Cause]] = defaultdict(list)
    for cause, findings in groups.items():
        if (cause.scope, cause.family) == (Scope.RACK, "cooling") and findings[0].place.cdu:
            racks[findings[0].place.cdu].append(cause)
    for name, troubled in racks.items():
        leak = Cause(Scope.CDU, "leak", name)
        cdu = leak if leak in groups else leak._replace(family="cooling")
        own = groups.get(cdu, [])
        served = len(topology.racks_of_cdu.get(name, ()))
        # One blocked rack disturbs its neighbours' flow, so a mere anomaly is no vote.
        certain = [rack for rack in troubled if not _only_disturbed(groups[rack])]
        # Nor is a high pressure beside a graver fault: pumps speed up to win back its flow.
        certain = [rack for rack in certain if not _only_pressed(groups[rack])] or certain
        most = len(certain or troubled) > max(1, served / 2)
        if most or (own and _cdu_is_at_fault(own, [groups[rack] for rack in certain], served)):
            yield from ((rack, cdu) for rack in troubled)
        elif certain:
            worst = max(certain, key=lambda rack: _critical(groups[rack]))
            yield from ((rack, worst) for rack in troubled if rack not in certain)
            if own and not _upstream(own):
                yield cdu, worst


def _only_disturbed(findings: list[Finding]) -> bool:
    return all(finding.rule == "coolant.anomaly" for finding in findings)


def _only_pressed(findings: list[Finding]) -> bool:
    return _only_disturbed([each for each in findings if each.signal != "pressure_drop_kpa"])


def _upstream(findings: list[Finding]) -> bool:
    """Whether a CDU has a trouble that no rack could have given it."""
    return any(finding.kind in _UPSTREAM or finding.signal in _UPSTREAM for finding in findings)


def _cdu_is_at_fault(own: list[Finding], racks: list[list[Finding]], served: int) -> bool:
    signals = {finding.signal for finding in own}
    if not racks or (_critical(own) and (served > 1 or _upstream(own))):
        return True
    # A failed standby pump does not explain one blocked rack among several.
    return _upstream(own) and (
        len(racks) >= min(2, served) or any(f.signal in signals for rack in racks for f in rack)
    )


def _outage(groups: Groups, topology: Topology, reporting: int) -> Folds:
    """When half of what was still reporting falls silent together, the fault is ours.

    `reporting` counts the nodes that should be. Those that fell silent earlier have left, or have
    faults of their own.
    """
    silent = {
        c: _last_heard_ms(f[0]) for c, f in groups.items() if f[0].signal.startswith("silent ")
    }
    nodes = sorted((c for c in silent if c.family == "node.silent"), key=silent.__getitem__)
    times_ms = [silent[each] for each in nodes]
    for first, start_ms in enumerate(times_ms):
        end = bisect_right(times_ms, start_ms + _TOGETHER_MS)
        if end - first < max(_CROWD, (reporting - first) / 2):
            continue
        places = (groups[each][0].place for each in nodes[first:end])
        if len({place.rack or place.node for place in places}) > 1:
            outage = Cause(Scope.SITE, "telemetry.fault", PIPELINE)
            earlier = set(nodes[:first])
            since = (c for c in silent if c not in earlier and silent[c] >= start_ms - _TOGETHER_MS)
            yield from ((cause, outage) for cause in since)
            return


def _last_heard_ms(silence: Finding) -> float:
    return silence.at_ms - 1000 * float(silence.evidence.get("quiet_s", 0))


def _by_fabric(groups: Groups, topology: Topology) -> Folds:
    """Links that fail together on several nodes share a switch, a rail or an NVLink domain."""
    shared: dict[Cause, list[Cause]] = defaultdict(list)
    for cause, findings in groups.items():
        lead = _lead(findings)
        if (cause.scope, cause.family) != (Scope.DEVICE, "link"):
            continue
        if lead.place.switch:
            shared[Cause(Scope.SWITCH, "link", lead.place.switch)].append(cause)
        elif lead.place.rack and lead.signal.startswith(("nvlink", "xid.")):
            shared[Cause(Scope.RACK_CROWD, "link", topology.domain(lead.place.rack))].append(cause)
    for switch, symptoms in shared.items():
        if len({groups[symptom][0].place.node for symptom in symptoms}) >= _CROWD:
            yield from ((symptom, switch) for symptom in symptoms)


def _alike(groups: Groups, level: str) -> dict[tuple[str, str, str], list[Cause]]:
    """Unexplained troubles, by their node or rack, their family and their kind."""
    alike: dict[tuple[str, str, str], list[Cause]] = defaultdict(list)
    for cause, findings in groups.items():
        lead = _lead(findings)
        if cause.scope <= Scope.NODE_CROWD and (name := getattr(lead.place, level)):
            # Heat shows as one kind on this GPU and as another on that.
            heat = cause.family == "slowdown" and lead.kind != "gpu.power_brake"
            alike[name, cause.family, "" if heat else lead.kind].append(cause)
    return alike


def _nodes(groups: Groups, topology: Topology) -> Folds:
    for (node, family, _), symptoms in _alike(groups, "node").items():
        found = [groups[symptom] for symptom in symptoms]
        if len(symptoms) >= _CROWD or _one_burst(found) or any(map(_blames_node, found)):
            yield from ((symptom, Cause(Scope.NODE_CROWD, family, node)) for symptom in symptoms)


def _blames_node(findings: list[Finding]) -> bool:
    """The cooling rule says itself when the cause is the node's, however few GPUs that has."""
    return any((f.rule, f.signal) == ("gpu.cooling_degraded", "node") for f in findings)


def _one_burst(symptoms: list[list[Finding]]) -> bool:
    """An NVLink has two ends and a PCIe port may have two GPUs, so two at once are no chance."""
    shared = all(
        lead.signal.startswith("gpu.pcie_")
        or (lead.kind == "link.errors" and lead.signal.startswith("xid."))
        for lead in map(_lead, symptoms)
    )
    return len(symptoms) == 2 and shared and _together(*symptoms)


def _racks(groups: Groups, topology: Topology) -> Folds:
    for (name, family, _), symptoms in _alike(groups, "rack").items():
        nodes = {groups[symptom][0].place.node for symptom in symptoms}
        rack = topology.racks.get(name)
        if len(nodes) >= max(_CROWD, len(rack.nodes) / 2 if rack else 0):
            yield from ((symptom, Cause(Scope.RACK_CROWD, family, name)) for symptom in symptoms)
