"""The findings that call for a drain, less the faults that a person has accepted."""

from rackwatch.control.drains.guards import Claim
from rackwatch.control.incidents.active_findings import SAME_FAULT_MS
from rackwatch.control.incidents.causes import Cause, Scope
from rackwatch.control.incidents.lifecycle import IncidentLifecycle
from rackwatch.control.state import State
from rackwatch.core.kinds import LEAK

_LOST = "gpu.lost"


def claims_on(target: str, state: State, incidents: IncidentLifecycle) -> list[Claim]:
    """A person accepts a fault together with whatever else that same fault goes on to show."""
    found = [
        Claim(state.open[incident_id], state.tracked[key])
        for incident_id, keys in sorted(incidents.wanted.get(target, {}).items())
        for key in keys
    ]
    if (overruled_ms := state.marks.overruled_ms(target)) is None:
        return found
    accepted = [each for each in found if each.tracked.began_ms <= overruled_ms]
    claims = []
    for claim in (each for each in found if each.tracked.began_ms > overruled_ms):
        boot_ms = state.marks.latest_boot_ms(claim.tracked.finding.place.node)
        in_this_boot = (e for e in accepted if not e.tracked.began_ms < boot_ms <= state.now_ms)
        if same := next((each for each in in_this_boot if _goes_on_to(each, claim, target)), None):
            # What is accepted of a rack says nothing of a node's own drain.
            if claim.tracked.finding.place.node in ("", target):
                incidents.findings.backdate(claim.tracked, same.tracked.began_ms)
        else:
            claims.append(claim)
    return claims


def _goes_on_to(accepted: Claim, later: Claim, target: str) -> bool:
    old, new = accepted.tracked.finding, later.tracked.finding
    if accepted.incident.id != later.incident.id or new.kind in {LEAK, _LOST} - {old.kind}:
        return False
    one_device = new.target == old.target or Cause.parse(later.incident.cause).scope == Scope.DEVICE
    soon = later.tracked.began_ms - accepted.tracked.heard_ms <= SAME_FAULT_MS
    return (one_device or new.place.node != target) and (soon or old.kind == _LOST)
