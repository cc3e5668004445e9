"""Reasons not to take a repair's step yet. The first guard to refuse is recorded."""

from collections.abc import Sequence

from rackwatch.control.drains import guards
from rackwatch.control.drains.guards import Case, Claim, Refusal
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.core.holds import Hold
from rackwatch.core.kinds import kind_of
from rackwatch.core.repairs import Repair

# These give way by themselves, so a node that waits for one is still mending itself.
PASSING = ("scheduler", "boot", "outage", "jobs", "at_once", "retry", "evidence")


def objection(
    case: Case, hold: Hold, repair: Repair, claims: Sequence[Claim], findings: ActiveFindings
) -> Refusal | None:
    """An approval overrides the guards that weigh, but none of those that keep a node safe."""
    refusal = guards.unpaused(case, hold) or guards.readable(case, hold)
    refusal = refusal or _sound_plant(hold, findings) or _rack_in_service(case, hold)
    if refusal or repair.approved_by:
        return refusal or _idle(case, hold, repair)
    return (
        _silenced(case, hold)
        or guards.excused(case, claims, (*guards.EXCUSES, guards.unwatched))
        or _knows_jobs(case, hold)
        or guards.approved(case, hold)
        or _rate(case)
        or _idle(case, hold, repair)
        or _at_once(case)
    )


def _sound_plant(hold: Hold, findings: ActiveFindings) -> Refusal | None:
    """Power must not be cycled on wet hardware, and a check's load needs coolant and power."""
    near = [*findings.at(hold.target)]
    near += [each for each in findings.at(hold.rack) if not each.finding.place.node]
    near += [each for each in findings.at(hold.cdu) if not each.finding.place.rack]
    for finding in (each.finding for each in near):
        if kind_of(finding.kind).reach == "plant" and finding.severity == "critical":
            return Refusal("plant", f"{finding.target} has {finding.kind}")
    return None


def _rack_in_service(case: Case, hold: Hold) -> Refusal | None:
    """A floor dries by itself, so a rack that has leaked is unsafe until its hold has ended."""
    rack = case.state.holds.get(hold.rack)
    return Refusal("plant", f"{hold.rack} is held: {rack.cause}") if rack else None


def _silenced(case: Case, hold: Hold) -> Refusal | None:
    """Its fault may have ended by now, and with it the claim that a silence would excuse."""
    names = {hold.target, hold.rack, hold.cdu, *hold.mending.rungs}
    return guards.silence_over(case, names, (hold.kind, hold.mending.kind))


def _knows_jobs(case: Case, hold: Hold) -> Refusal | None:
    scheduler = case.view.scheduler_of(hold)
    reason = f"{scheduler.title} does not say whether jobs run there, so it needs an approval"
    return None if scheduler.sees_nodes else Refusal("approval", reason)


def _idle(case: Case, hold: Hold, repair: Repair) -> Refusal | None:
    view, scheduler, now_ms = case.view, case.view.scheduler_of(hold), case.state.now_ms
    if not (node := scheduler.node(hold.target)):
        return None
    if why := node.why_not_idle(repair.step):
        return Refusal("jobs", why)
    # A reboot of ours that never came must not keep the power cycle from taking its place.
    if node.rebooting and not hold.mending.was_sent_down:
        return Refusal("boot", "the scheduler is rebooting it")
    boot_ms, grace_ms = scheduler.boot_ms(hold.target), int(view.settings.boot_grace_s * 1000)
    is_untold = (case.state.marks.boot_ms(hold.target) or 0) < boot_ms - grace_ms
    if is_untold and hold.opened_ms < boot_ms and abs(now_ms - boot_ms) < grace_ms:
        return Refusal("boot", "it has just booted, and its agent has yet to say so")
    return None


def _rate(case: Case) -> Refusal | None:
    budget = case.view.settings.repair.budget
    if case.state.marks.recent_repairs < budget.repairs:
        return None
    limit = f"{budget.repairs} repairs in {budget.window_s / 60:g} minutes"
    return Refusal("rate", f"the budget of {limit} is spent")


def _at_once(case: Case) -> Refusal | None:
    most = case.view.settings.repair.budget.at_once
    running = sum(each.mending.state == "running" for each in case.state.holds.values())
    return (
        Refusal("at_once", f"{running} other nodes are being repaired") if running >= most else None
    )
