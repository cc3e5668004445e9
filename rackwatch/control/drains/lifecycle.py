"""A hold's life: waiting for the guards, draining, held, and released."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import assert_never, get_args

from rackwatch.control.adapters.protocols import NodeState, Result
from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import checks, guards, overlap, release, transitions
from rackwatch.control.drains.budgets import Budgets
from rackwatch.control.drains.claims import claims_on
from rackwatch.control.drains.guards import Case, Claim, Refusal
from rackwatch.control.drains.reconcile import follow_move, reconcile
from rackwatch.control.drains.recorder import HoldRecorder
from rackwatch.control.incidents.lifecycle import IncidentLifecycle
from rackwatch.control.repairs.lifecycle import RepairLifecycle
from rackwatch.control.scheduler_view import IN_SERVICE
from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding, Renewal
from rackwatch.core.holds import SCHEDULER_EFFECTS, Effect, Hold
from rackwatch.core.settings.actions import Mode

_MODES: tuple[Mode, ...] = get_args(Mode)

Claims = list[Claim]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of an effect that a hold asked for."""

    hold: Hold  # As it was when the intent was recorded.
    nodes: Mapping[str, NodeState] = field(default_factory=dict)  # After a drain.
    error: str = ""
    for_good: bool = False  # Trying again would not help.
    after_s: float = 0
    result: Result = field(default=Result("done"))  # Of a task on the node.


class HoldLifecycle:
    """The state machine for each drained node or rack.

    A target has at most one hold, and a hold at most one effect under way. This class chooses the
    transition; `transitions` makes it, and the recorder stores it.
    """

    def __init__(self, state: State, view: ClusterView, incidents: IncidentLifecycle) -> None:
        self.timers = Timers()
        self.budgets = Budgets(state, view)
        self.recorder = HoldRecorder(state, self.budgets)
        self._state, self._view, self._incidents = state, view, incidents
        self._repairs = RepairLifecycle(state, view, incidents.findings, self.timers)

    def review(self, target: str) -> None:
        """Opens the target's hold if a fault calls for one, and takes it as far as it can go."""
        claims = self.claims(target)
        hold = self._state.holds.get(target)
        if claims:
            hold = hold or self._open(target, claims)
            hold = release.with_claims(hold, claims, self._view, self._state.now_ms)
        before, hold = None, hold and self._repairs.follow(hold, claims)
        while hold and hold.state != before:
            hold = follow_move(hold, self._state, self._view)
            before, hold = hold.state, self._step(hold, claims)
        if hold:
            self.recorder.put(hold)

    def claims(self, target: str) -> Claims:
        return claims_on(target, self._state, self._incidents)

    def take_renewal(self, renewal: Renewal, ended: list[Finding]) -> None:
        """`ended` are the findings that it has put an end to."""
        if hold := self._state.holds.get(owner_of(renewal.target)):
            self._incidents.settle()
            failed = hold.mending.rungs
            mends = any(f.target in failed and f.severity == "critical" for f in ended)
            mends &= renewal.change in ("restarted", "reset")
            claims = self.claims(hold.target)
            is_swap = renewal.change == "restarted" and not renewal.is_boot
            if is_swap and renewal.target in hold.gates.keys() - hold.swapped:
                hold = transitions.note_swap(hold, renewal.target)
            self.recorder.put(self._repairs.take_renewal(hold, renewal, mends, claims))

    def take(self, outcome: Outcome) -> None:
        asked, hold = outcome.hold, self._state.holds.get(outcome.hold.target)
        self._take_answers(asked, outcome.nodes)
        if not hold or not hold.errand or (hold.id, hold.errands) != (asked.id, asked.errands):
            return  # It has been called off.
        if outcome.error:
            outcome = replace(
                outcome, error=self._view.scheduler_of(hold).attributed(outcome.error)
            )
        match hold.errand:
            case "drain":
                hold = self._after_drain(hold, outcome)
            case "release":
                hold = self._after_release(hold, outcome)
            case "evidence":
                hold = self._repairs.take_evidence(self._after_task(hold), outcome.result)
            case "repair":
                hold = self._repairs.take_result(self._after_task(hold), outcome.result)
            case "check":
                hold = checks.take_result(
                    self._after_task(hold), outcome.result, self._repairs, self._state.now_ms
                )
            case _:
                assert_never(hold.errand)
        self.budgets.recount()
        self.recorder.put(hold)

    def _take_answers(self, asked: Hold, nodes: Mapping[str, NodeState]) -> None:
        """The site file may have changed while the call was under way."""
        if scheduler := self._view.schedulers.get(asked.scheduler):
            scheduler.take_answers(nodes, self._state.now_ms)

    def _after_task(self, hold: Hold) -> Hold:
        return transitions.finish_effect(hold, 0)

    def _after_call(self, hold: Hold, outcome: Outcome) -> Hold:
        hold = transitions.finish_effect(hold, self._state.now_ms + int(outcome.after_s * 1000))
        return transitions.fail(hold, outcome.error) if outcome.error else hold

    def _after_drain(self, hold: Hold, outcome: Outcome) -> Hold:
        if hold.state == "releasing":
            return transitions.finish_effect(hold, 0)
        hold, now_ms = self._after_call(hold, outcome), self._state.now_ms
        if outcome.for_good and hold.state == "draining":
            return transitions.refuse(hold, f"the drain was refused: {outcome.error}", now_ms)
        if outcome.error:
            return hold
        # One that is still in service has had this order before, and a person has since resumed it.
        # It counts as taken, so that `reconcile` sees the resume.
        nodes = outcome.nodes
        taken = (name for name, node in nodes.items() if node.standing in ("ours", "in_service"))
        hold = transitions.confirm_drain(hold, taken, any(n.unfinished for n in nodes.values()))
        if hold.state != "draining":
            return hold
        if hold.taken or not hold.nodes:
            return transitions.keep_out(hold, hold.cause, now_ms)
        if refusal := guards.unclaimed(self._case(hold), hold):
            return self._block(hold, refusal)
        reason = f"{self._view.scheduler_of(hold).title} cannot drain a node named {hold.target!r}"
        return transitions.refuse(hold, reason, now_ms)

    def _after_release(self, hold: Hold, outcome: Outcome) -> Hold:
        hold, now_ms = self._after_call(hold, outcome), self._state.now_ms
        if outcome.error:
            return hold
        scheduler = self._view.scheduler_of(hold)
        freed = scheduler.having("ours", hold.errand_nodes)
        self._take_answers(hold, dict.fromkeys(freed, IN_SERVICE))
        return transitions.end(hold, hold.detail, now_ms)

    def _open(self, target: str, claims: Claims) -> Hold:
        incident, place = claims[0].incident, claims[0].tracked.finding.place
        topology, now_ms = self._view.topology, self._state.now_ms
        cause = f"critical {incident.kind} on {incident.target}"
        if place.node == target:
            return transitions.open_node(target, place, topology, cause, incident.id, now_ms)
        # Of a rack that the site file lacks, only the nodes that show symptoms are known.
        seen = filter(None, (t.finding.place.node for t in self._incidents.findings.at(target)))
        hold = transitions.open_rack(target, topology, cause, incident.id, now_ms, seen)
        return transitions.approve(hold, self._state.marks.approver(incident.id))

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

    def _block(self, hold: Hold, refusal: Refusal) -> Hold:
        self.timers.add(refusal.until_ms, hold.target)
        return transitions.block(hold, refusal.guard, refusal.reason, self._state.now_ms)

    def _request(self, hold: Hold, effect: Effect, nodes: tuple[str, ...]) -> Hold:
        """One of a held rack's nodes may since have gone to a rack of another scheduler."""
        scheduler, topology = self._view.scheduler_of(hold), self._view.topology
        own = (node for node in nodes if topology.scheduler_of(node) == scheduler.name)
        theirs = scheduler.having("theirs", nodes)  # The adapter looks again, later.
        return transitions.request(hold, effect, tuple(n for n in own if n not in theirs))

    def _may_call(self, hold: Hold) -> bool:
        """Its scheduler has been read since the last call, and no other is about these nodes."""
        scheduler = self._view.scheduler_of(hold)
        if scheduler.unreadable(self._state.now_ms):
            return False
        others = overlap.overlapping(hold, self._state)
        busy = any(other.errand in SCHEDULER_EFFECTS for other in others)
        return scheduler.reading.at_ms > hold.retry_ms and not busy

    def _step(self, hold: Hold, claims: Claims) -> Hold:
        match hold.state:
            case "waiting":
                return self._waiting(hold, claims)
            case "planned":
                return self._planned(hold, claims)
            case "draining":
                return self._draining(hold, claims)
            case "held":
                return self._held(hold, claims)
            case "releasing":
                return self._releasing(hold, claims)
            case "ended":
                return hold
            case _:
                assert_never(hold.state)

    def _waiting(self, hold: Hold, claims: Claims) -> Hold:
        state, view = self._state, self._view
        hold = reconcile(hold, state, view)
        if hold.state != "waiting":
            return hold
        if not _is_wanted(hold, claims):
            return transitions.end(hold, "no fault calls for it any more", state.now_ms)
        if hold.retakes:  # While someone else holds it, its time as healthy still counts.
            hold, ready = self._convalesce(hold, claims)
            if ready and hold.gate == "healthy":
                return transitions.end(hold, "it has stayed healthy", state.now_ms)
        case, claims = self._leading(hold, claims)
        planned = case.mode == "observe"
        unreadable = guards.readable(case, hold)
        queued = hold.guard in (*guards.BUDGETS, "refused") and not hold.approved_by
        scheduler = view.scheduler_of(hold)
        if unreadable and (queued or (hold.guard and scheduler.exists and not scheduler.has_asked)):
            return hold  # A restart or a missed reading must not cost it its place, or page again.
        refusal = unreadable or guards.unclaimed(case, hold)
        if not refusal and not hold.approved_by:
            refusal = guards.accepted(case, hold)
        hold = transitions.cover(hold, overlap.is_covered(hold, state, view, planned))
        if refusal := refusal or self._objection(case, hold, claims):
            return self._block(hold, refusal)
        if not planned:
            return transitions.start_drain(hold, state.now_ms)
        self.budgets.spend(hold, planned)
        return transitions.plan_drain(hold, state.now_ms)

    def _objection(self, case: Case, hold: Hold, claims: Claims) -> Refusal | None:
        """A drain that is approved, or only taken again, stops for nothing but a pause.

        A covered node needs only sound evidence.
        """
        decided = hold.approved_by or hold.retakes
        excuse = None if decided else guards.excused(case, claims, guards.EXCUSES)
        if hold.covered:
            return excuse
        if decided:
            return guards.unpaused(case, hold)
        return (
            excuse
            or guards.unpaused(case, hold)
            or self.budgets.refusal(hold, planned=case.mode == "observe")
            or guards.approved(case, hold)
            or guards.excused(case, claims, (*guards.EXCUSES, guards.unwatched))
        )

    def _planned(self, hold: Hold, claims: Claims) -> Hold:
        if claims and self._leading(hold, claims)[0].mode != "observe":
            return transitions.reconsider(hold, self._state.now_ms)
        hold, ready = self._convalesce(hold, claims)
        if not ready:
            return hold
        # Nobody will check or clear it, and it must not use up the budgets for ever.
        needs = "" if hold.gate == "healthy" else f", but a release would need a {hold.gate}"
        return transitions.end(
            hold, f"it has stayed healthy{needs}", self._state.now_ms, "observed"
        )

    def _draining(self, hold: Hold, claims: Claims) -> Hold:
        """An intent that failed, or that a crash left open, is judged again before a retry."""
        state, view, scheduler = self._state, self._view, self._view.scheduler_of(hold)
        if hold.errand or not self._may_call(hold):
            return hold
        if overlap.took_effect(hold, state, view):
            return transitions.retake(hold, scheduler.having("ours", hold.nodes), state.now_ms)
        case, claims = self._leading(hold, claims)
        if (
            case.mode == "observe"
            or not _is_wanted(hold, claims)
            or (hold.covered and not overlap.is_covered(hold, state, view, planned=False))
            or self._objection(case, hold, claims)
        ):
            if scheduler.sees_nodes:
                self.budgets.refund(hold)
            return transitions.reconsider(transitions.cover(hold, False), state.now_ms)
        if hold.covered and (
            state.holds[hold.rack].state == "draining" or guards.unpaused(case, hold)
        ):
            return hold
        self.budgets.spend(hold, planned=False)  # A call that seems to fail may have landed.
        return self._request(hold, "drain", hold.nodes)

    def _held(self, hold: Hold, claims: Claims) -> Hold:
        if hold.errand == "drain":
            return hold
        hold = reconcile(hold, self._state, self._view)
        if hold.state != "held":
            return hold
        hold = checks.judged(hold, claims, self._incidents.findings, self._view, self._state.now_ms)
        hold, ready = self._convalesce(hold, claims)
        if self._case(hold).mode != "observe":
            hold = self._repairs.advance(hold, claims, not hold.errand and self._may_call(hold))
        return self._towards_release(release.explained(hold, claims, self._view), ready)

    def _towards_release(self, hold: Hold, ready: bool) -> Hold:
        case = self._case(hold)
        paused = guards.unpaused(case, hold)
        stopped = case.mode == "observe" or paused
        # Nodes of a rack that were down or another's when it was drained must not return alone.
        returned = self._view.scheduler_of(hold).having("in_service", hold.nodes)
        hold = transitions.note_guard(hold, paused.guard if paused and returned else "")
        if hold.errand or (stopped and not hold.cleared_by) or not self._may_call(hold):
            return hold
        is_asked = bool(hold.check and hold.check.is_owed)
        if ready and hold.gate == "healthy" and not is_asked:
            return transitions.start_release(hold, release.grounds(hold), self._state.now_ms)
        evicts = hold.unfinished and (hold.mending.ends_jobs or not ready)
        if not stopped and (returned or evicts):
            return self._request(hold, "drain", (*hold.taken, *returned))
        if (is_asked or (ready and hold.gate == "check")) and checks.can_start(hold, self._view):
            return transitions.start_check(hold, self._state.now_ms)
        return hold

    def _releasing(self, hold: Hold, claims: Claims) -> Hold:
        if hold.errand or not self._may_call(hold):
            return hold
        untouched = self._view.scheduler_of(hold).having("ours", hold.taken) == hold.taken
        if claims and hold.taken and untouched:
            why = "the fault came back before the release"
            return transitions.keep_out(hold, why, self._state.now_ms)
        return self._request(hold, "release", overlap.sole_nodes(hold, self._state))

    def _convalesce(self, hold: Hold, claims: Claims) -> tuple[Hold, bool]:
        """Also says whether it has been healthy for long enough, on fresh data."""
        now_ms = self._state.now_ms
        hold = release.observed(hold, bool(claims), self._incidents.findings, now_ms)
        sight_ms = self._view.sight_ms(now_ms)
        if hold.healthy_ms is None or sight_ms is None or hold.mending.state == "running":
            return hold, False
        if release.needs_no_rest(hold):
            return hold, True
        period_ms = int(self._view.settings.release.healthy_s * 1000)
        due_ms = max(hold.healthy_ms, sight_ms) + period_ms
        if now_ms < due_ms:
            self.timers.add(due_ms, hold.target)
        return hold, now_ms >= due_ms


def _is_wanted(hold: Hold, claims: Claims) -> bool:
    """For a fault, at a person's word, or because it was out and its release is not yet due."""
    return bool(claims or hold.drained_by or hold.retakes)
