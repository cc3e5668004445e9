"""What Rackwatch has done and what it waits for, in the words that every reader is given."""

import re
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, assert_never

from rackwatch.core.repairs import Check, Mending, Repair, in_words

if TYPE_CHECKING:  # A hold's JSON form has its account.
    from rackwatch.core.holds import Hold

Level = Literal["ok", "info", "warning", "critical"]

PERSON = "person"
STILL_RUNNING = (
    "Jobs are still running",
    "A drain only stops new ones, and Rackwatch touches no valve, pump or breaker.",
)

_APPROVE = "Approve or reject the {}"
_MEND = "Mend it, then clear it"
_TO_BE_CHECKED = "Drained, and waiting for its check"
# By guard: what a drain or a repair then waits for, and what a person should do meanwhile.
_BUDGET = "room in the budget", _APPROVE
_WAITS = {
    "approval": (PERSON, _APPROVE),
    "refused": (PERSON, "Mend what the scheduler objects to, then approve the {}"),
    "pause": (PERSON, "Resume drains, to let the {} go ahead"),
    "stale": ("fresh evidence", _APPROVE),
    "scheduler": ("the scheduler", ""),
    "ownership": ("the scheduler to have it in service again", ""),
    "silence": ("the silence to end", ""),
    "boot": ("its boot to end", ""),
    "outage": ("the detectors to catch up", ""),
    "recall": ("the store", ""),
    "plant": ("its rack to be sound", ""),
    "jobs": ("its jobs to end", ""),
    "at_once": ("other repairs to end", ""),
    "retry": ("another try", ""),
    "evidence": ("its evidence to be saved", ""),
}
_UNDER_WAY = {"reset": "resetting", "reboot": "rebooting", "power_cycle": "power cycling"}


@dataclass(frozen=True, slots=True)
class Account:
    """How one thing stands: a hold, a page, a silence or a pause."""

    level: Level
    headline: str
    detail: str = ""  # Why, and by whom.
    waits_for: str | None = None  # `PERSON` if nothing will happen until one acts.
    todo: str | None = None  # What a person should do. With it, it is in the work queue.

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def sentences(*clauses: str) -> str:
    """Joins those that say something. Only a plain word gains a capital: a name keeps its case."""
    told = []
    for clause in dict.fromkeys(filter(None, (each.rstrip(". ") for each in clauses))):
        is_word = clause.split()[0].rstrip(":,").isalpha()
        told.append(f"{clause[0].upper() if is_word else clause[0]}{clause[1:]}.")
    return plain_times(" ".join(told))


def plain_times(text: str) -> str:
    """The controller gives times in full, which is more than a reader can take in."""
    return re.sub(r"(\d{4}-\d\d-\d\d)T([\d:]{8})\.\d{3}\+00:00", r"\1 \2 UTC", text)


def of_hold(hold: "Hold") -> Account:
    """Its detail says first why the hold stands as it does, and then what called for it."""
    account = standing(hold)
    approver = hold.approved_by not in ("", hold.drained_by) and hold.state != "ended"
    keeper = hold.drained_by and not hold.cause.startswith("drained by")
    detail = sentences(
        account.detail,
        f"the last call failed: {hold.error}" if hold.error and hold.guard != "refused" else "",
        f"for {hold.cause}" if hold.cause.startswith("critical") else hold.cause,
        f"drain approved by {hold.approved_by}" if approver else "",
        f"kept out by {hold.drained_by}" if keeper else "",
    )
    return replace(account, detail=detail)


def standing(hold: "Hold") -> Account:
    """Its account, less what called for it.

    Only a hold whose nodes are all out of service has a headline that starts with "Drained".
    """
    level: Level = "warning" if hold.error else "info"
    match hold.state:
        case "waiting":
            return _of_waiting(hold)
        case "planned":
            return Account("info", "Would be drained", "only observed: the scheduler was not told")
        case "draining":
            return Account(level, "Draining", "", "the scheduler")
        case "held":
            return _of_held(hold)
        case "releasing":
            return Account(level, "Being released", hold.detail, "the scheduler")
        case "ended":
            return _of_ended(hold)
        case _:
            assert_never(hold.state)


def _of_waiting(hold: "Hold") -> Account:
    if not hold.guard:
        return Account("info", "Waiting to drain", "", "the controller")
    waits_for, todo = _WAITS.get(hold.guard, _BUDGET)
    if hold.guard == "scheduler":  # Its fault is in service for as long as this lasts.
        todo = "Mend the link to the scheduler, or drain it there"
    headline = {
        "approval": "Waiting for approval to drain",
        "refused": "The scheduler refused the drain",
        "pause": "Approved, but drains are paused"
        if hold.approved_by
        else "Not drained in a pause",
        "silence": "Not drained while silenced",
        "ownership": "Out of service, but not by Rackwatch",
    }.get(hold.guard, "Not drained yet")
    level: Level = "critical" if hold.guard == "refused" else "warning"
    why = "" if hold.guard == "approval" else hold.detail
    return Account(level, headline, why, waits_for, todo.format("drain") or None)


def _of_ended(hold: "Hold") -> Account:
    if hold.ending == "rejected":
        return Account("warning", "Drain rejected", hold.detail)
    if hold.taken or hold.retakes:
        return Account("ok", "Released", hold.detail)
    if hold.ending == "observed":
        return Account("info", "Would have been drained for a time", hold.detail)
    return Account("info", "Never drained", hold.detail)


def _of_held(hold: "Hold") -> Account:
    mending, repair, check = hold.mending, hold.mending.repair, _latest_check(hold)
    if hold.guard:
        why = "some of its nodes are in service again, and drains are paused"
        todo = _WAITS["pause"][1].format("drain")
        return Account("warning", "Not drained in full", why, PERSON, todo)
    if repair and repair.state in ("waiting", "running"):
        return _of_repair(repair, mending)
    if check and check.state == "postponed":
        return Account("warning", "Drained, and its check did not run", check.detail, "another try")
    if check and check.state == "asked":
        return Account("info", _TO_BE_CHECKED, f"asked for by {check.asked_by}", "its check")
    if check and check.is_under_way:
        return Account("info", "Drained, and being checked", check.summary, "its check")
    if check and check.state == "failed" and hold.gate != "check":
        return Account("critical", "Drained, and failed its check", check.detail, PERSON, _MEND)
    if mending.handed_over and (mending.rungs or hold.gate == "person"):
        why = mending.handed_over
        return Account("warning", "Drained, and left to a person", why, PERSON, _MEND)
    return _of_resting(hold, check.summary if check else "")


def _of_resting(hold: "Hold", checked: str) -> Account:
    """A held place on which no repair or check is under way."""
    trouble, repair = hold.mending.trouble, hold.mending.repair
    if hold.drained_by or not (hold.incidents or hold.retakes or hold.cleared_by or repair):
        return Account("info", "Drained", checked, PERSON, "Release it when it is fit for jobs")
    if hold.gate in ("repair", "person") or hold.lacks_check:
        if repair and repair.state == "planned":
            why = f"{repair.summary}, but repairs are only observed"
            return Account("info", "Drained", why, PERSON, _MEND)
        if hold.healthy_ms is None:
            return Account("info", "Drained", trouble, PERSON, _MEND)
        why = trouble or checked or "its fault has cleared"
        return Account(
            "info", "Drained until a person clears it", why, PERSON, "Clear or release it"
        )
    if repair and repair.state == "done":
        return Account("info", _TO_BE_CHECKED, trouble or repair.summary, "its check")
    if hold.healthy_ms is None:
        return Account("info", "Drained", "", "its fault to clear")
    if hold.gate == "check":
        why = f"cleared by {hold.cleared_by}" if hold.cleared_by else "its fault has cleared"
        return Account("info", _TO_BE_CHECKED, why, "its check")
    why = checked or "its fault has cleared"
    return Account("info", "Drained, and recovering", why, "the healthy period to end")


def _of_repair(repair: Repair, mending: Mending) -> Account:
    step, trouble = in_words(repair.step), mending.trouble
    approval = f"{step} approved by {repair.approved_by}" if repair.approved_by else ""
    if repair.state == "running":
        why = sentences(trouble, approval)
        return Account(
            "info", f"Drained, and {_UNDER_WAY[repair.step]}", why, f"proof of the {step}"
        )
    waits_for, todo = _WAITS.get(repair.guard, _BUDGET)
    if mending.overdue:
        todo = todo or "See what keeps the {} waiting, or take it over"
    why = sentences(
        trouble, "" if repair.detail == "it waits for approval" else repair.detail, approval
    )
    headline = f"Drained, and waiting {'for approval ' * (repair.guard == 'approval')}to {step}"
    return Account(
        "warning" if todo else "info", headline, why, waits_for, todo.format(step) or None
    )


def _latest_check(hold: "Hold") -> Check | None:
    """None if a repair has been made since, or it was stopped."""
    check, repair = hold.check, hold.mending.repair
    if not check or check.state == "stopped":
        return None
    return None if repair and repair.was_taken and repair.since_ms > check.since_ms else check


def release_warning(hold: "Hold") -> str | None:
    """What a person should know before putting it back in service."""
    check = _latest_check(hold)
    if hold.state not in ("draining", "held"):
        return None
    if check and check.state == "failed":
        return sentences(check.summary)
    if hold.healthy_ms is None and hold.incidents:
        return "Its fault has not cleared."
    if hold.gate == "healthy" or hold.cleared_by or not hold.incidents:
        return None
    failed = {*hold.mending.rungs, *(d for each in hold.mending.repairs for d in each.devices)}
    if failed and failed <= set(hold.swapped):
        return None
    return "Its fault has cleared, but nothing has shown that it is mended."
