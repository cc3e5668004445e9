"""What must be so before a hold is released."""

from collections.abc import Sequence

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import transitions
from rackwatch.control.drains.guards import Claim
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.core.holds import Hold
from rackwatch.core.kinds import LEAK, kind_of
from rackwatch.core.settings.actions import by_kind

REPEAT_OFFENDER = "node.repeat_offender"

_WAITS = {
    "healthy": "its fault has cleared, and it waits out the healthy period",
    "check": "its fault has cleared, and it waits for its check",
    "person": "its fault has cleared, and it waits for a person to clear or release it",
}


def with_claims(hold: Hold, claims: Sequence[Claim], view: ClusterView) -> Hold:
    """Notes the hold's incidents and each device's gate. A new fault wants all of a rack out."""
    for incident, tracked in claims:
        fault = incident if hold.scope == "rack" else tracked.finding
        gate = by_kind(view.settings.release.needs, fault.kind, kind_of(fault.kind).gate)
        hold = transitions.require(hold, fault.target, gate)
    if (spared_ms := hold.spared_ms) and any(_is_new_since(each, spared_ms) for each in claims):
        rack = view.topology.racks.get(hold.target)
        hold = transitions.rejoin(
            hold, filter(view.topology.is_active, rack.nodes if rack else ()), None
        )
    kinds = [claim.incident.kind for claim in claims]
    kind = next((each for each in kinds if view.mode(each) != "observe"), kinds[0])
    return transitions.add_faults(hold, kind, (claim.incident.id for claim in claims))


def _is_new_since(claim: Claim, at_ms: int) -> bool:
    """Whether it is a new fault of a rack, and not one more symptom of the old."""
    is_leak = claim.tracked.finding.kind == LEAK
    return claim.tracked.began_ms > at_ms and (is_leak or claim.incident.opened_ms > at_ms)


def observed(hold: Hold, claimed: bool, findings: ActiveFindings, now_ms: int) -> Hold:
    """Starts or stops the hold's healthy period. No news is not good news."""
    near = [each for each in findings.at(hold.target) if not each.finding.shadow]
    if hold.scope == "rack":
        near += [each for each in findings.at(hold.cdu) if not each.finding.place.rack]
        own = [each.finding for each in near if not each.finding.place.node]
    else:
        own = [each.finding for each in near]
    if any(finding.kind == REPEAT_OFFENDER for finding in own):
        hold = transitions.require(hold, hold.target, "person")
    lingers = any(each.incident in hold.incidents for each in near)
    if claimed or lingers or any(f.severity == "critical" or kind_of(f.kind).blinds for f in own):
        return transitions.note_unhealthy(hold)
    return transitions.note_healthy(hold, now_ms)


def explained(hold: Hold, claimed: bool, view: ClusterView) -> Hold:
    """Once its fault has cleared, a hold says what it waits for. A check's verdict says more."""
    if hold.drained_by or not hold.incidents or hold.detail not in (hold.cause, *_WAITS.values()):
        return hold
    unchecked = hold.gate == "check" and not view.settings.release.check
    waits = _WAITS["person" if unchecked else hold.gate]
    return transitions.explain(hold, hold.cause if claimed else waits)


def can_check(hold: Hold, view: ClusterView) -> bool:
    """A test under load would disturb the jobs that are still finishing, and they would fail it."""
    busy = any(node and node.busy for node in map(view.node, hold.taken))
    return bool(view.settings.release.check and hold.taken) and not busy
