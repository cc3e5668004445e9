"""A hold's life: waiting for the guards, draining, held, and released."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import get_args

from rackwatch.control.adapters.protocols import NodeState
from rackwatch.control.cluster_view import IN_SERVICE, ClusterView
from rackwatch.control.drains import guards, release
from rackwatch.control.drains.budgets import Budgets
from rackwatch.control.drains.guards import Case, Claim, Refusal
from rackwatch.control.drains.transitions import Register
from rackwatch.control.incidents.lifecycle import IncidentLifecycle
from rackwatch.control.state import APPROVED, OVERRULED, State
from rackwatch.control.timers import Timers
from rackwatch.core.holds import Hold
from rackwatch.core.settings.actions import Mode

_MODES: tuple[Mode, ...] = get_args(Mode)

Claims = list[Claim]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of a hold's errand."""

    hold: Hold  # As it was when the intent was recorded.
    nodes: Mapping[str, NodeState] = field(default_factory=dict)  # After a drain.
    error: str = ""
    for_good: bool = False  # Trying again would not help.
    after_s: float = 0


class HoldLifecycle:
    """Each step takes a hold as it is, and returns it as it should be."""

    def __init__(self, state: State, view: ClusterView, lifecycle: IncidentLifecycle) -> None:
        self.timers = Timers()
        self.budgets = Budgets(state, view)
        self.register = Register(state, view, self.budgets)
        self._state, self._view, self._incidents = state, view, lifecycle
        self._steps: dict[str, Callable[[Hold, Claims], Hold]] = {
            "waiting": self._waiting,
            "planned": self._planned,
            "draining": self._draining,
            "held": self._held,
            "releasing": self._releasing,
        }

    def review(self, target: str) -> None:
        claims = self.claims(target)
        hold = self._state.holds.get(target)
        if claims:
            hold = release.with_claims(hold or self._open(target, claims), claims, self._view)
        before = None
        while hold and hold.state not in (before, "ended"):
            before, hold = hold.state, self._steps[hold.state](hold, claims)
        if hold:
            self.register.put(hold)

    def claims(self, target: str) -> Claims:
        """The findings that call for a drain, less those that a person has overruled."""
        state = self._state
        overruled = state.marks[OVERRULED].get(target)
        return [
            Claim(state.open[incident_id], state.tracked[key])
            for incident_id, keys in sorted(self._incidents.wanted.get(target, {}).items())
            for key in keys
            if not overruled or state.tracked[key].began_ms > overruled.at_ms
        ]

    def take(self, outcome: Outcome) -> None:
        now_ms, asked = self._state.now_ms, outcome.hold
        hold = self._state.holds.get(asked.target)
        if asked.errand == "drain":
            self._view.take_answers(outcome.nodes, now_ms)
        if not hold or not hold.errand or (hold.id, hold.errands) != (asked.id, asked.errands):
            return  # It has been called off.
        hold = replace(hold, errand="", retry_ms=now_ms + int(outcome.after_s * 1000))
        if asked.errand == "check":
            hold = release.checked(hold, outcome.error)
        elif asked.errand == "drain" and hold.state == "releasing":
            hold = replace(hold, retry_ms=0)
        elif outcome.error:
            hold = self._failed(hold, outcome)
        elif asked.errand == "drain":
            hold = self._drained(hold, outcome.nodes)
        else:
            freed = self._view.having("ours", asked.errand_nodes)
            self._view.take_answers(dict.fromkeys(freed, IN_SERVICE), now_ms)
            hold = self.register.move(hold, "ended", hold.detail)
        self.budgets.recount()
        self.register.put(hold)

    def _failed(self, hold: Hold, outcome: Outcome) -> Hold:
        hold = replace(hold, failures=hold.failures + 1, error=outcome.error)
        if outcome.for_good and hold.state == "draining":
            return self._refused(hold, f"the drain was refused: {outcome.error}")
        return hold

    def _drained(self, hold: Hold, nodes: Mapping[str, NodeState]) -> Hold:
        # One that is still in service has had this order before, and a person has since resumed it.
        # It counts as taken, so that `reconcile` sees the resume.
        ours = {name for name, node in nodes.items() if node.standing in ("ours", "in_service")}
        hold = replace(
            hold,
            taken=tuple(name for name in hold.nodes if name in ours or name in hold.taken),
            unfinished=any(node.unfinished for node in nodes.values()),
            failures=0,
            error="",
        )
        if hold.state != "draining":
            return hold
        if hold.taken or not hold.nodes:
            return self.register.move(hold, "held", hold.cause)
        if refusal := guards.unclaimed(self._case(hold), hold):
            return self._wait(hold, refusal)
        return self._refused(hold, f"the scheduler cannot drain a node named {hold.target!r}")

    def _refused(self, hold: Hold, reason: str) -> Hold:
        return self._wait(replace(hold, approved_by=""), Refusal("refused", reason))

    def _open(self, target: str, claims: Claims) -> Hold:
        incident, place = claims[0].incident, claims[0].tracked.finding.place
        cause = f"critical {incident.kind} on {incident.target}"
        if place.node == target:
            return self.register.open(target, place, cause, incident.id)
        # Of a rack that the site file lacks, only the nodes that show symptoms are known.
        seen = (each.finding.place.node for each in self._incidents.findings.at(target))
        hold = self.register.open_rack(target, cause, incident.id, filter(None, seen))
        approval = self._state.marks[APPROVED].get(incident.id)
        return replace(hold, approved_by=approval.note) if approval else hold

    def _case(self, hold: Hold) -> Case:
        mode = "auto" if hold.drained_by else self._view.mode(hold.kind)
        return Case(self._state, self._view, hold, mode)

    def _leading(self, hold: Hold, claims: Claims) -> tuple[Case, Claims]:
        """Where kinds in different modes want one drain, the boldest mode decides."""
        if hold.drained_by or not claims:
            return self._case(hold), claims
        mode_of = {c.incident.kind: self._view.mode(c.incident.kind) for c in claims}
        mode = max(mode_of.values(), key=_MODES.index)
        leading = [claim for claim in claims if mode_of[claim.incident.kind] == mode]
        return Case(self._state, self._view, hold, mode), leading

    def _wait(self, hold: Hold, refusal: Refusal) -> Hold:
        self.timers.add(refusal.until_ms, hold.target)
        hold = self.register.move(hold, "waiting", refusal.reason)
        return replace(hold, guard=refusal.guard, covered=False)

    def _waiting(self, hold: Hold, claims: Claims) -> Hold:
        hold = self.register.reconcile(hold)
        if hold.state != "waiting":
            return hold
        if not claims and not hold.drained_by:
            return self.register.move(hold, "ended", "no fault calls for it any more")
        case, claims = self._leading(hold, claims)
        planned = case.mode == "observe"
        unreadable = guards.readable(case, hold)
        if unreadable and hold.guard in (*guards.BUDGETS, "refused") and not hold.approved_by:
            return hold  # A restart or a missed reading must not cost it its place, or page again.
        refusal = unreadable or guards.unclaimed(case, hold)
        if not refusal and not hold.approved_by:
            refusal = guards.accepted(case, hold)
        hold = replace(hold, covered=self.register.is_covered(hold, planned))
        if refusal := refusal or self._objection(case, hold, claims):
            return self._wait(hold, refusal)
        if planned:
            self.budgets.spend(hold, planned)
        hold = replace(hold, failures=0, error="")
        return self.register.move(hold, "planned" if planned else "draining", hold.cause)

    def _objection(self, case: Case, hold: Hold, claims: Claims) -> Refusal | None:
        """An approval overrides all but a pause. A covered node needs only sound evidence."""
        excuse = None if hold.approved_by else guards.excused(case, claims, guards.EXCUSES)
        if hold.covered:
            return excuse
        if hold.approved_by:
            return guards.unpaused(case, hold)
        return (
            excuse
            or guards.unpaused(case, hold)
            or self.budgets.refusal(hold, planned=case.mode == "observe")
            or guards.approved(case, hold)
        )

    def _planned(self, hold: Hold, claims: Claims) -> Hold:
        if claims and self._leading(hold, claims)[0].mode != "observe":
            return self.register.move(hold, "waiting", "")
        hold, ready = self._convalesce(hold, claims)
        if not ready:
            return hold
        # Nobody will check or clear it, and it must not use up the budgets for ever.
        needs = "" if hold.gate == "healthy" else f", but a release would need a {hold.gate}"
        return self.register.move(hold, "ended", f"it has stayed healthy{needs}")

    def _draining(self, hold: Hold, claims: Claims) -> Hold:
        """An intent that failed, or that a crash left open, is judged again before a retry."""
        if hold.errand:
            return hold
        case, claims = self._leading(hold, claims)
        if not self.register.may_call(hold):
            return hold
        if self.register.took_effect(hold):
            return self.register.move(self.register.retake(hold), "held", hold.cause)
        if (
            case.mode == "observe"
            or not (claims or hold.drained_by)
            or (hold.covered and not self.register.is_covered(hold, planned=False))
            or self._objection(case, hold, claims)
        ):
            if self._view.sees_nodes:
                self.budgets.refund(hold)
            return self.register.move(replace(hold, covered=False), "waiting", "")
        if hold.covered and (
            self._state.holds[hold.rack].state == "draining" or guards.unpaused(case, hold)
        ):
            return hold
        self.budgets.spend(hold, planned=False)  # A call that seems to fail may have landed.
        return self.register.send(hold, "drain", hold.nodes)

    def _held(self, hold: Hold, claims: Claims) -> Hold:
        if hold.errand == "drain":
            return hold
        hold = self.register.reconcile(hold)
        if hold.state != "held":
            return hold
        hold, ready = self._convalesce(hold, claims)
        case = self._case(hold)
        if hold.errand or case.mode == "observe" or guards.unpaused(case, hold):
            return hold
        if not self.register.may_call(hold):
            return hold
        # Nodes of a rack that were down when it was drained must not come back into service.
        returned = self._view.having("in_service", hold.nodes) if claims or hold.drained_by else ()
        if returned or (hold.unfinished and not ready):
            return self.register.send(hold, "drain", (*hold.taken, *returned))
        if ready and hold.gate == "healthy":
            return self.register.release(hold, "it has stayed healthy")
        if ready and hold.gate == "check" and release.can_check(hold, self._view):
            return self.register.send(hold, "check", hold.taken)
        return hold

    def _releasing(self, hold: Hold, claims: Claims) -> Hold:
        if hold.errand or not self.register.may_call(hold):
            return hold
        untouched = self._view.having("ours", hold.taken) == hold.taken
        if claims and hold.taken and untouched:
            return self.register.move(hold, "held", "the fault came back before the release")
        return self.register.send(hold, "release", self.register.sole_nodes(hold))

    def _convalesce(self, hold: Hold, claims: Claims) -> tuple[Hold, bool]:
        """Also says whether it has been healthy for long enough, on fresh data."""
        now_ms = self._state.now_ms
        hold = release.observed(hold, bool(claims), self._incidents.findings, now_ms)
        sight_ms = self._view.sight_ms(now_ms)
        if hold.healthy_ms is None or sight_ms is None:
            return hold, False
        period_ms = int(self._view.settings.release.healthy_s * 1000)
        due_ms = max(hold.healthy_ms, sight_ms) + period_ms
        if now_ms < due_ms:
            self.timers.add(due_ms, hold.target)
        return hold, now_ms >= due_ms
