"""A repair's life: wait for the jobs, save the evidence, take a step, and prove it."""

from collections.abc import Sequence
from typing import assert_never

from rackwatch.control.adapters.protocols import Result
from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import transitions as holds
from rackwatch.control.drains.guards import CATCH_UP_MS, Case, Claim, Refusal
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.control.repairs import guards, ladder, transitions
from rackwatch.control.state import State
from rackwatch.control.timers import Timers, back_off_ms
from rackwatch.core.findings import Renewal, dating_of
from rackwatch.core.holds import Hold
from rackwatch.core.kinds import REPEAT_OFFENDER
from rackwatch.core.repairs import Mending, Repair, Step, in_words

MOST_POSTPONED = 8  # About eight minutes of tries.

_CLOCKS_DIFFER_MS = 60_000  # A node's clock may be this wrong before anything allows for it.
_JOBS_END_MS = 600_000  # Jobs that outlast their ending by this long are stuck.


class RepairLifecycle:
    """The state machine for the repairs of each held node.

    A step is an intent in the log before it runs. One that has begun is never begun again: it is
    proved, or it fails and the next rung follows.
    """

    def __init__(
        self, state: State, view: ClusterView, findings: ActiveFindings, timers: Timers
    ) -> None:
        self._state, self._view, self._findings, self._timers = state, view, findings, timers

    def follow(self, hold: Hold, claims: Sequence[Claim]) -> Hold:
        """Judges the step that was taken, whether or not the node is ours just now."""
        repair = hold.mending.repair
        if repair and repair.state == "running":
            if repair.step == "reset" and not (hold.errand or claims):
                # A crash has hidden its command's result, but the agent has seen the reset.
                return self._prove(hold)
            if self._is_late(hold, repair):
                return self._time_out(hold, repair)
        elif repair and repair.state == "done":
            if hold.mending.rungs:
                return self.fail(hold, "the fault stayed, or came back")
            if not hold.mending.handed_over and (why := self._why_unchecked(hold, repair)):
                return self._tell(hold, f"it has had a {in_words(repair.step)}, but {why}")
        return hold

    def advance(self, hold: Hold, claims: Sequence[Claim], may_call: bool) -> Hold:
        """Takes the next step on a node that we hold, or says what that waits for."""
        mending, now_ms = hold.mending, self._state.now_ms
        if not mending.rungs or mending.handed_over or mending.state == "running":
            return hold
        if not (step := self._choose(hold)):
            return self._leave(hold)
        mending = transitions.propose(mending, step, now_ms)
        case = Case(self._state, self._view, hold, self._view.settings.repair.mode)
        if case.mode == "observe":
            return holds.mend(hold, transitions.plan(mending, now_ms))
        repair = mending.repairs[-1]
        if refusal := guards.objection(case, hold, repair, claims, self._findings):
            return self._wait(hold, mending, refusal)
        tasks = self._view.scheduler_of(hold).tasks
        if hold.errand == "evidence" or ("evidence" in tasks and not mending.evidence):
            saving = transitions.block(mending, "evidence", "evidence is being saved", now_ms)
            hold = holds.mend(hold, saving)
            return holds.request(hold, "evidence", hold.taken) if may_call else hold
        if not may_call:
            why = "the scheduler is to be read first"
            waits = repair.guard == "retry"
            return holds.mend(
                hold, mending if waits else transitions.block(mending, "scheduler", why, now_ms)
            )
        hold = holds.mend(hold, transitions.start(mending, now_ms))
        return holds.request(hold, "repair", hold.taken)

    def take_evidence(self, hold: Hold, result: Result) -> Hold:
        """A node that is too broken to give any needs its repair all the more."""
        saved = result.ending == "done"
        where = (result.detail or "saved") if saved else f"none was saved: {result.detail}"
        return holds.mend(hold, transitions.note_evidence(hold.mending, where))

    def take_result(self, hold: Hold, result: Result) -> Hold:
        """Only a boot proves a reboot, so there a command can say no more than that it failed."""
        mending, repair, now_ms = hold.mending, hold.mending.repairs[-1], self._state.now_ms
        match result.ending:
            case "done" if repair.step == "reset":
                for device in repair.devices:  # A site may have no agent to see the reset.
                    self._findings.take_reset(device)
                return self._prove(hold)
            case "done":
                return hold
            case "unknown" if repair.step != "reset":
                return hold
            case "no_way":
                return holds.mend(hold, transitions.pass_over(mending, result.detail, now_ms))
            case "not_run" if repair.postponed < MOST_POSTPONED:
                hold = holds.finish_effect(hold, now_ms + back_off_ms(repair.postponed))
                return holds.mend(hold, transitions.postpone(mending, result.detail, now_ms))
            case "failed" | "unknown" | "not_run":
                return self.fail(hold, result.detail)
            case _:
                assert_never(result.ending)

    def take_renewal(
        self, hold: Hold, renewal: Renewal, ended_a_fault: bool, claims: Sequence[Claim]
    ) -> Hold:
        """A boot proves our step. With none under way, a boot or a reset was a person's repair."""
        mending, true_ms = hold.mending, dating_of(renewal).true_ms
        if not mending.rungs or not (hold.is_real or hold.retakes):
            return hold
        if renewal.is_boot:
            taken_ms = (each.since_ms for each in mending.repairs if each.was_taken)
            is_news = true_ms > max([hold.opened_ms, *taken_ms])
        else:
            is_news = renewal.change in ("reset", "restarted") and renewal.target in mending.rungs
        if not (is_news or ended_a_fault):
            return hold
        if (repair := mending.repair) and repair.state == "running":
            is_ours = renewal.is_boot and true_ms > repair.started_ms - _CLOCKS_DIFFER_MS
            return self._prove(hold) if is_ours else hold
        outlived = any(each.tracked.finding.until_renewed for each in claims)
        if outlived or mending.rung == "person" or ladder.exhausted(hold, self._state, self._view):
            return hold
        step: Step = "reboot" if renewal.is_boot else "reset"
        seen = transitions.note_by_hand(mending, step, self._state.now_ms)
        return self._prove(holds.mend(hold, seen))

    def _choose(self, hold: Hold) -> Step | None:
        state, view, repair = self._state, self._view, hold.mending.repair
        if repair and repair.is_ordered and repair.is_to_come:
            return repair.step
        if hold.drained_by or ladder.exhausted(hold, state, view):
            return None
        return ladder.next_step(hold, state, view)

    def _leave(self, hold: Hold) -> Hold:
        """Once repairs have been tried, it stays a person's however much time passes."""
        mending, state = transitions.withdraw(hold.mending), self._state
        if hold.drained_by or not (mending.repairs or ladder.past_repairs(hold, state)):
            return holds.mend(hold, mending)
        why = ladder.exhausted(hold, state, self._view) or "no higher step is left to take"
        if mending.rung == "person":
            why = "no repair can mend its fault"
        if (last := mending.repair) and last.state != "mended":
            why = f"{last.summary}; {why}"
        return self._tell(holds.mend(hold, transitions.hand_over(mending, why)), why)

    def _wait(self, hold: Hold, mending: Mending, refusal: Refusal) -> Hold:
        settings, now_ms = self._view.settings.repair, self._state.now_ms
        self._timers.add(refusal.until_ms, hold.target)
        blocked = transitions.block(mending, refusal.guard, refusal.reason, now_ms)
        hold, repair = holds.mend(hold, blocked), blocked.repairs[-1]
        due_ms = repair.since_ms + int(settings.timeout_s * 1000)
        if refusal.guard == "jobs":
            if settings.wait_for_jobs_s is None:
                return hold
            due_ms = hold.since_ms + int(settings.wait_for_jobs_s * 1000)
            if settings.end_jobs and now_ms >= due_ms:
                hold = holds.mend(hold, transitions.end_jobs(blocked))
                hold = hold if mending.ends_jobs else holds.drain_again(hold)
                due_ms = max(due_ms, repair.since_ms) + _JOBS_END_MS
        if now_ms < due_ms or refusal.guard not in guards.PASSING:
            return hold
        if mending.overdue == repair.step:
            return hold  # The guard's words may change, and each new wording would be a new page.
        trouble = f"its {in_words(repair.step)} has waited too long: {refusal.reason}"
        return holds.mend(hold, transitions.tell(hold.mending, trouble, repair.step))

    def _is_late(self, hold: Hold, repair: Repair) -> bool:
        """News of a boot cannot come while the detectors are away, so that time does not count."""
        now_ms = self._state.now_ms
        if (sight_ms := self._view.sight_ms(now_ms)) is None:
            return False
        timeout_ms = int(self._view.settings.repair.timeout_s * 1000)
        due_ms = max(repair.since_ms + timeout_ms, sight_ms + min(timeout_ms, CATCH_UP_MS))
        if now_ms < due_ms:
            self._timers.add(due_ms, hold.target)
        return now_ms >= due_ms

    def _time_out(self, hold: Hold, repair: Repair) -> Hold:
        timeout_s = self._view.settings.repair.timeout_s
        boot_ms = self._view.scheduler_of(hold).boot_ms(hold.target)
        if repair.step == "reset" or boot_ms <= repair.started_ms:
            return self.fail(hold, f"nothing proved it within {timeout_s:g} s")
        # Cutting the power again would not start an agent.
        why = "the scheduler has seen it boot, but its agent has not reported"
        return self.fail(holds.mend(hold, transitions.hand_over(hold.mending, why)), why)

    def _why_unchecked(self, hold: Hold, repair: Repair) -> str:
        """Why a node that has been repaired will not return by itself, if it will not."""
        if hold.gate == "healthy" or hold.state == "releasing" or hold.drained_by:
            return ""
        if "check" not in self._view.scheduler_of(hold).tasks:
            return "the site has no check to test it with"
        if hold.gate != "check":
            kinds = (each.finding.kind for each in self._findings.at(hold.target))
            why = "it is a repeat offender, so " * (REPEAT_OFFENDER in kinds)
            return f"{why}its release needs a person"
        check, paused = hold.check, self._state.marks.paused_by
        if check and check.postponed >= MOST_POSTPONED:
            return "its check cannot be run"
        if paused or (check and check.is_under_way) or not self._is_late(hold, repair):
            return ""
        return "it is not fit to be checked"

    def _prove(self, hold: Hold) -> Hold:
        mending = transitions.prove(hold.mending, self._state.now_ms)
        return holds.repaired(hold, mending, ladder.gate_after_repair(hold, self._view))

    def fail(self, hold: Hold, why: str) -> Hold:
        """The latest step has not mended the node. On-call hears of that, and of what follows."""
        mending = transitions.fail(hold.mending, why, self._state.now_ms)
        hold = holds.stop_task(holds.mend(hold, mending))
        step = None if mending.handed_over else self._choose(hold)
        follows = f"; a {in_words(step)} comes next" if step else ""
        return self._tell(hold, mending.repairs[-1].summary + follows)

    def _tell(self, hold: Hold, trouble: str) -> Hold:
        return holds.mend(hold, transitions.tell(hold.mending, trouble))


def mends_itself(hold: Hold, view: ClusterView) -> bool:
    """Whether the node is on its way back with no person, or one has been told why not."""
    mending, repair = hold.mending, hold.mending.repair
    if mending.rung == "person":  # Only its own page can say what is to be done.
        return False
    if mending.trouble or mending.handed_over:
        return True
    if not mending.rungs and mending.state != "done":  # Its fault is not one for the ladder.
        return False
    if "check" not in view.scheduler_of(hold).tasks or hold.gate == "person":
        return False
    return bool(repair and repair.guard in ("", *guards.PASSING))
