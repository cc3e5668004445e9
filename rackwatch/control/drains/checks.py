"""The test of a held node under load: its command's verdict, and then the detectors'."""

from collections.abc import Sequence

from rackwatch.control.adapters.protocols import Result
from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import transitions
from rackwatch.control.drains.guards import Claim
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.control.repairs import transitions as repairs
from rackwatch.control.repairs.ladder import first_rung
from rackwatch.control.repairs.lifecycle import RepairLifecycle
from rackwatch.control.timers import back_off_ms
from rackwatch.core.holds import Hold
from rackwatch.core.kinds import kind_of
from rackwatch.core.repairs import STEPS


def can_start(hold: Hold, view: ClusterView) -> bool:
    """A test under load would disturb the jobs that are still finishing, and they would fail it."""
    scheduler = view.scheduler_of(hold)
    nodes = filter(None, map(scheduler.node, hold.taken))
    if any(node.why_not_idle("check") for node in nodes):
        return False
    judging = hold.check and hold.check.state == "judging"
    return "check" in scheduler.tasks and bool(hold.taken) and not judging


def take_result(hold: Hold, result: Result, ladder: RepairLifecycle, now_ms: int) -> Hold:
    if result.ending == "done":
        return transitions.await_judgement(hold, now_ms)
    if result.ending == "not_run":
        retry_ms = now_ms + back_off_ms(hold.check.postponed if hold.check else 0)
        return transitions.postpone_check(hold, result.detail, retry_ms, now_ms)
    if hold.mending.state != "done" or hold.cleared_by:
        return _leave_to_a_person(hold, result.detail, now_ms)
    hold = transitions.fail_check(hold, result.detail, "repair", now_ms)
    return ladder.fail(hold, f"its check failed: {result.detail}")


def _leave_to_a_person(hold: Hold, why: str, now_ms: int) -> Hold:
    """Whoever has repaired or cleared the node expects it back, so must be told."""
    mending, failure = hold.mending, f"its check failed: {why.rstrip('.')}"
    if is_repaired := mending.state == "done" and not hold.cleared_by:
        mending = repairs.hand_over(repairs.fail(mending, failure, now_ms), failure)
    if is_repaired or hold.cleared_by:
        hold = transitions.mend(hold, repairs.tell(mending, failure))
    if hold.check and hold.check.asked_by:  # Its release may have been waiting only for time.
        hold = transitions.require(hold, hold.target, "person")
    return transitions.fail_check(hold, why, "person", now_ms)


def judged(
    hold: Hold, claims: Sequence[Claim], findings: ActiveFindings, view: ClusterView, now_ms: int
) -> Hold:
    """A node that runs hot or slow under the check's load fails, whatever the command says.

    A fault that calls for a repair is not judged here. It stops the check, and the ladder goes on.
    """
    check, mending = hold.check, hold.mending
    if not (check and check.is_under_way):
        return hold
    if any(first_rung(each.tracked.finding, view) in STEPS for each in claims):
        return hold
    if seen := _seen_since(check.started_ms, hold, findings):
        # No further reboot would mend a cold plate.
        return _leave_to_a_person(hold, f"under its load, {seen}", now_ms)
    if claims or check.state != "judging" or not view.has_judged(check.since_ms):
        return hold
    if mending.state == "done":
        hold = transitions.mend(hold, repairs.confirm(mending, now_ms))
    return transitions.pass_check(hold, now_ms)


def _seen_since(started_ms: int, hold: Hold, findings: ActiveFindings) -> str:
    for tracked in (each for node in hold.taken for each in findings.at(node)):
        finding = tracked.finding
        is_new = tracked.true_ms >= started_ms and not tracked.withdrawn
        if is_new and not finding.shadow and kind_of(finding.kind).fails_a_check(finding.severity):
            return finding.summary.rstrip(".")
    return ""
