"""What must be so before a hold is released."""

from collections.abc import Sequence
from dataclasses import replace

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains.guards import Claim
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.core.holds import GATES, Gate, Hold
from rackwatch.core.settings.actions import by_kind

REPEAT_OFFENDER = "node.repeat_offender"

# Plant sensors show a recovery by themselves. An idle GPU or link proves nothing. A reboot hides a
# damaged part, and a dry floor a leak, so those, and any kind unknown here, wait for a person.
_GATES: dict[str, Gate] = {
    "coolant.*": "healthy",
    "coolant.leak": "person",
    "node.silent": "healthy",
    "power.redundancy_lost": "healthy",
    "power.overload": "check",
    "link.*": "check",
    "gpu.thermal_throttle": "check",
    "gpu.hw_slowdown": "check",
    "gpu.power_brake": "check",
    "gpu.overheating": "check",
    "gpu.cooling_degraded": "check",
}
_BLIND = ("node.silent", "telemetry.fault")


def with_claims(hold: Hold, claims: Sequence[Claim], view: ClusterView) -> Hold:
    """Notes the hold's incidents, and the strictest gate that each faulty device has earned."""
    gates = dict(hold.gates)
    for incident, tracked in claims:
        fault = incident if hold.scope == "rack" else tracked.finding
        usual = by_kind(_GATES, fault.kind, "person")
        gate = by_kind(view.settings.release.needs, fault.kind, usual)
        gates[fault.target] = max(gate, gates.get(fault.target, gate), key=GATES.index)
    kinds = [claim.incident.kind for claim in claims]
    kind = next((each for each in kinds if view.mode(each) != "observe"), kinds[0])
    incidents = dict.fromkeys((*hold.incidents, *(claim.incident.id for claim in claims)))
    keep = hold.kind and (hold.is_real or hold.kind == kind)
    return replace(hold, gates=gates, incidents=tuple(incidents), kind=hold.kind if keep else kind)


def observed(hold: Hold, claimed: bool, findings: ActiveFindings, now_ms: int) -> Hold:
    """Starts or stops the hold's healthy period. No news is not good news."""
    near = [each for each in findings.at(hold.target) if not each.finding.shadow]
    if hold.scope == "rack":
        near += [each for each in findings.at(hold.cdu) if not each.finding.place.rack]
        own = [each.finding for each in near if not each.finding.place.node]
    else:
        own = [each.finding for each in near]
    if any(finding.kind == REPEAT_OFFENDER for finding in own):
        hold = replace(hold, gates=hold.gates | {hold.target: "person"})
    lingers = any(each.incident in hold.incidents for each in near)
    if claimed or lingers or any(f.severity == "critical" or f.kind in _BLIND for f in own):
        return replace(hold, healthy_ms=None, errand="" if hold.errand == "check" else hold.errand)
    return hold if hold.healthy_ms is not None else replace(hold, healthy_ms=now_ms)


def can_check(hold: Hold, view: ClusterView) -> bool:
    """A test under load would disturb the jobs that are still finishing, and they would fail it."""
    busy = any(node and node.busy for node in map(view.node, hold.taken))
    return bool(view.settings.release.check and hold.taken) and not busy


def checked(hold: Hold, error: str) -> Hold:
    verdict: Gate = "person" if error else "healthy"
    gates = {name: verdict if gate == "check" else gate for name, gate in hold.gates.items()}
    detail = f"its check failed: {error}" if error else "its check passed"
    return replace(hold, gates=gates, detail=detail, retry_ms=0)
