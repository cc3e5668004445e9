"""Puts each changed hold into the state, with the action that tells of it."""

from typing import assert_never

from rackwatch.control.drains import transitions
from rackwatch.control.drains.budgets import Budgets
from rackwatch.control.state import State
from rackwatch.core.findings import stable_id
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Action, ActionStatus, ActionType
from rackwatch.core.repairs import CheckState, RepairState

_UNLANDED = ("waiting", "draining")

_Step = tuple[ActionType, ActionStatus, str]
_STATUSES: dict[RepairState | CheckState, ActionStatus] = {
    "planned": "planned",
    "waiting": "blocked",
    "passed_over": "blocked",
    "asked": "blocked",
    "postponed": "blocked",
    "running": "pending",
    "judging": "pending",
    "done": "done",
    "mended": "done",
    "passed": "done",
    "failed": "failed",
    "stopped": "failed",
}


class HoldRecorder:
    """The one way for a changed hold to reach the state.

    Each change raises the revision, and keeps the budgets and the hold's actions in step.
    """

    def __init__(self, state: State, budgets: Budgets) -> None:
        self.changed: dict[str, Hold] = {}  # By id, until the controller empties it.
        self._state, self._budgets = state, budgets

    def put(self, hold: Hold) -> None:
        before = self._state.holds.get(hold.target)
        if hold == before:
            return
        hold = transitions.next_revision(hold)
        self._state.hold(hold)
        self.changed[hold.id] = hold
        if hold.is_out or (before and before.is_out):
            self._budgets.recount()
        if hold.state == "held" and hold.errands and before and before.state in _UNLANDED:
            self._budgets.spend(hold, planned=False)
        step = _step(before, hold)
        if step and step != (before and _step(None, before)):
            self._act(hold, step)
        tasks, tasks_before = _tasks(hold), _tasks(before) if before else {}
        if tasks != tasks_before:
            self._budgets.count_repairs(hold)
        for key, task in tasks.items():
            if task != tasks_before.get(key):
                self._act(hold, task, key[1])

    def _act(self, hold: Hold, step: _Step, *number: int) -> None:
        (type_, status, reason), now_ms = step, self._state.now_ms
        identity, incident = stable_id(type_, hold.id, *number), next(iter(hold.incidents), "")
        self._state.act(Action(identity, now_ms, type_, hold.target, incident, status, reason))


def _tasks(hold: Hold) -> dict[tuple[ActionType, int], _Step]:
    """Where the action of each of its repairs, and of its latest check, now stands."""
    tasks: dict[tuple[ActionType, int], _Step] = {}
    for number, repair in enumerate(hold.mending.repairs):
        tasks["repair", number] = "repair", _STATUSES[repair.state], repair.summary
    if check := hold.check:
        tasks["check", check.number] = "check", _STATUSES[check.state], check.summary
    return tasks


def _step(before: Hold | None, hold: Hold) -> _Step | None:
    """Where a hold's one drain action, or its one release action, now stands."""
    was = before.state if before else None
    if was == "releasing" and hold.state != "releasing":
        return "release", "done" if hold.state == "ended" else "failed", hold.detail
    match hold.state:
        case "waiting":
            return "drain", "failed" if hold.guard == "refused" else "blocked", hold.detail
        case "planned":
            return _drain_step(before, hold, "planned")
        case "draining":
            return _drain_step(before, hold, "pending")
        case "held":
            return _drain_step(before, hold, "done")
        case "releasing":
            return "release", "pending", hold.detail + _retrying(hold)
        case "ended":
            if was == "planned" and hold.gate == "healthy" and not hold.covered:
                return "release", "planned", hold.detail
            if hold.ending == "rejected":
                return "drain", "blocked", hold.detail
            return ("drain", "failed", hold.detail) if was == "draining" else None
        case _:
            assert_never(hold.state)


def _drain_step(before: Hold | None, hold: Hold, status: ActionStatus) -> _Step | None:
    if not hold.covered:
        why = hold.cause + (f", approved by {hold.approved_by}" if hold.approved_by else "")
        return "drain", status, why + (_retrying(hold) if status == "pending" else "")
    if before and not before.covered:  # It has an action only if it had one before it was covered.
        return "drain", "done" if hold.is_real else "planned", f"it is out with {hold.rack}"
    return None


def _retrying(hold: Hold) -> str:
    return f"; it is being retried: {hold.error}" if hold.error else ""
