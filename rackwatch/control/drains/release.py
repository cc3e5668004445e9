"""What must be so before a hold is released."""

from collections.abc import Sequence

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import transitions
from rackwatch.control.drains.guards import Claim
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.control.repairs import ladder
from rackwatch.control.repairs import transitions as repairs
from rackwatch.core.decisions import Tracked
from rackwatch.core.holds import Gate, Hold
from rackwatch.core.kinds import LEAK, REPEAT_OFFENDER, kind_of
from rackwatch.core.repairs import STEPS
from rackwatch.core.settings.actions import by_kind

_FADE_MS = 300_000  # For an agent to start, and a rule to see a minute of good readings.
_WAITS = {
    "healthy": "its fault has cleared, and it waits out the healthy period",
    "check": "its fault has cleared, and it waits for its check",
    "person": "its fault has cleared, and it waits for a person to clear or release it",
}


def with_claims(hold: Hold, claims: Sequence[Claim], view: ClusterView, now_ms: int) -> Hold:
    """Notes the hold's incidents, and what each device needs. A new fault wants all of it out."""
    needs: dict[str, Gate] = {**view.settings.release.needs}
    for incident, tracked in claims:
        if _is_fading(tracked, hold, now_ms):
            continue
        fault = incident if hold.scope == "rack" else tracked.finding
        rung = ladder.first_rung(tracked.finding, view) if hold.scope == "node" else None
        usual = "repair" if rung in STEPS else "person" if rung else kind_of(fault.kind).gate
        hold = transitions.require(hold, fault.target, by_kind(needs, fault.kind, usual))
        if rung:
            mending = repairs.call_for(hold.mending, fault.target, rung, fault.kind)
            hold = transitions.mend(hold, mending)
    if (spared_ms := hold.spared_ms) and any(_is_new_since(each, spared_ms) for each in claims):
        rack = view.topology.racks.get(hold.target)
        hold = transitions.rejoin(
            hold, filter(view.topology.is_active, rack.nodes if rack else ()), None
        )
    kinds = [claim.incident.kind for claim in claims]
    kind = next((each for each in kinds if view.mode(each) != "observe"), kinds[0])
    return transitions.add_faults(hold, kind, (claim.incident.id for claim in claims))


def _is_fading(tracked: Tracked, hold: Hold, now_ms: int) -> bool:
    """Whether it is a condition from before a repair, which the detectors need time to withdraw."""
    repair = hold.mending.repair
    if not repair or repair.state != "done" or tracked.finding.until_renewed:
        return False
    return tracked.began_ms < repair.since_ms > now_ms - _FADE_MS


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
    is_unfit = any(f.severity == "critical" and f.may_drain for f in own)
    if claimed or lingers or is_unfit or any(kind_of(f.kind).blinds for f in own):
        return transitions.note_unhealthy(hold, now_ms)
    return transitions.note_healthy(hold, now_ms)


def needs_no_rest(hold: Hold) -> bool:
    """A node that has been mended proves itself by its check, and not by a healthy period."""
    state = None if hold.mending.rungs else hold.mending.state
    return bool(hold.cleared_by) or state == "mended" or (state == "done" and hold.gate == "check")


def grounds(hold: Hold) -> str:
    """Why it is released."""
    if hold.cleared_by:
        return f"cleared by {hold.cleared_by}"
    repair = hold.mending.repair
    return repair.summary if repair and repair.state == "mended" else "it has stayed healthy"


def explained(hold: Hold, claims: Sequence[Claim], view: ClusterView) -> Hold:
    """A hold says how its repair or check stands, or else what it waits for."""
    mending, repair, check = hold.mending, hold.mending.repair, hold.check
    if hold.drained_by or not (hold.incidents or check):
        return hold
    if mending.handed_over and (mending.rungs or hold.gate == "person"):
        waits = f"it waits for a person to mend and clear it: {mending.handed_over}"
        return transitions.explain(hold, waits)
    if repair and repair.state in ("waiting", "running"):
        return transitions.explain(hold, repair.summary)
    is_latest = check and not (repair and repair.was_taken and repair.since_ms > check.since_ms)
    if check and is_latest and check.state != "stopped":
        return transitions.explain(hold, check.summary)
    if not (repair or check or hold.detail in (hold.cause, *_WAITS.values())):
        return hold
    unchecked = hold.gate == "check" and "check" not in view.scheduler_of(hold).tasks
    if repair and repair.state == "done" and (mending.trouble or hold.healthy_ms is None):
        fading = f"{repair.summary}, and the detectors have yet to see its fault go"
        waits = "; it waits for a person to clear or release it" * (hold.gate == "person")
        detail = mending.trouble + waits if mending.trouble else fading
        return transitions.explain(hold, detail, unchecked)
    if repair and claims:  # Of several that failed, some may have been mended by now.
        faults = (f"critical {each.incident.kind} on {each.incident.target}" for each in claims)
        return transitions.explain(hold, ", ".join(dict.fromkeys(faults)))
    waits = _WAITS["person" if unchecked or hold.gate == "repair" else hold.gate]
    return transitions.explain(hold, hold.cause if claims else waits, unchecked and not claims)
