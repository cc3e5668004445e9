"""Reasons not to drain. Each guard is a small function, and the first to refuse is recorded."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from rackwatch.control.cluster_view import BLIND_MS, ClusterView
from rackwatch.control.state import State
from rackwatch.core.decisions import Tracked
from rackwatch.core.findings import dating_of
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.settings.actions import Mode
from rackwatch.core.silences import covers
from rackwatch.core.times import to_iso

CATCH_UP_MS = 60_000  # For agents to notice that the service is back, and send their spools.
# The rest of a backlog must come, and then a rule needs a minute of good readings.
_SPLICE_MS = CATCH_UP_MS + 60_000
BUDGETS = ("rate", "held", "out", "domain", "racks")  # The names of the guards in budgets.py.


class Refusal(NamedTuple):
    """A guard's answer when it stands in the way of a drain or a page."""

    guard: str
    reason: str
    until_ms: int | None = None  # When to ask again, if time alone can change the answer.


class Claim(NamedTuple):
    """One finding, as grounds for a drain or a page."""

    incident: Incident
    tracked: Tracked


@dataclass(frozen=True, slots=True)
class Case:
    """What a guard may look at."""

    state: State
    view: ClusterView
    hold: Hold | None = None  # None for a page.
    mode: Mode = "observe"


Excuse = Callable[[Case, Claim], Refusal | None]


def silenced(case: Case, claim: Claim) -> Refusal | None:
    finding, place = claim.tracked.finding, claim.tracked.finding.place
    names = {finding.target, place.node, place.rack, place.cdu, place.switch}
    names.add(case.hold.target if case.hold else claim.incident.target)
    return silence_over(case, names, (finding.kind, claim.incident.kind), finding.has_namesake)


def silence_over(
    case: Case, names: Collection[str], kinds: Collection[str], has_namesake: bool = False
) -> Refusal | None:
    for silence in chain(case.state.silences.values(), case.view.maintenance):
        in_force = silence.start_ms <= case.state.now_ms < silence.end_ms
        if in_force and covers(silence, names, kinds, has_namesake):
            reason = f"silenced by {silence.who} until {to_iso(silence.end_ms)}: {silence.why}"
            return Refusal("silence", reason, silence.end_ms)
    return None


def booting(case: Case, claim: Claim) -> Refusal | None:
    finding = claim.tracked.finding
    boot_ms = case.state.marks.boot_ms(finding.place.node)
    fatal = finding.until_renewed and finding.severity == "critical"
    if boot_ms is None or fatal or not kind_of(finding.kind).boot_grace:
        return None
    until_ms = boot_ms + int(case.view.settings.boot_grace_s * 1000)
    reason = f"{finding.place.node} has just booted, and has until {to_iso(until_ms)} to settle"
    return Refusal("boot", reason, until_ms) if case.state.now_ms < until_ms else None


def stale(case: Case, claim: Claim) -> Refusal | None:
    """Evidence that was fresh when it arrived stays good, however long its drain has to wait."""
    tracked = claim.tracked
    if tracked.withdrawn:
        return Refusal("stale", "the evidence is stale: the fault may have cleared since")
    if tracked.age_ms <= case.view.settings.evidence_s * 1000:
        return None
    return Refusal("stale", f"the evidence is stale: it dates from {to_iso(tracked.finding.at_ms)}")


def unwatched(case: Case, claim: Claim) -> Refusal | None:
    """A fault from before an outage may have ended in it, which only the backlog can tell."""
    now_ms, tracked = case.state.now_ms, claim.tracked
    if dating_of(tracked.finding).spliced and now_ms < tracked.heard_ms + _SPLICE_MS:
        reason = "its sender's clock changed during an outage, so the fault may be an old one"
        return Refusal("outage", reason, tracked.heard_ms + _SPLICE_MS)
    sight_ms = case.view.sight_ms(now_ms)
    if tracked.true_ms >= (now_ms if sight_ms is None else sight_ms) - BLIND_MS:
        return None
    until_ms = None if sight_ms is None else sight_ms + CATCH_UP_MS
    if until_ms is not None and now_ms >= until_ms:
        return None
    return Refusal("outage", "the detectors are catching up after an outage", until_ms)


MUTES: tuple[Excuse, ...] = (silenced, booting)  # These stop a page too.
EXCUSES: tuple[Excuse, ...] = (*MUTES, stale)


def excused(case: Case, claims: Iterable[Claim], excuses: Iterable[Excuse]) -> Refusal | None:
    """Refuses only if every claim is excused, and then with the excuse that ends first."""
    found = []
    for claim in claims:
        refusal = next(filter(None, (excuse(case, claim) for excuse in excuses)), None)
        if refusal is None:
            return None
        found.append(refusal)
    return min(found, key=lambda each: each.until_ms or float("inf"), default=None)


def readable(case: Case, hold: Hold) -> Refusal | None:
    scheduler = case.view.scheduler_of(hold)
    if not scheduler.exists:
        whose = f" for {hold.target}" if scheduler.is_one_of_several else ""
        missing = Refusal("scheduler", f"the site file names no scheduler{whose}")
        return None if case.mode == "observe" else missing
    why = scheduler.unreadable(case.state.now_ms)
    return Refusal("scheduler", f"{scheduler.title}'s state is not known: {why}") if why else None


def unclaimed(case: Case, hold: Hold) -> Refusal | None:
    """A rack is drained if any of its nodes can be. One that we have sent down is still ours."""
    scheduler = case.view.scheduler_of(hold)
    if not scheduler.sees_nodes:
        return None
    nodes = list(filter(None, map(scheduler.node, hold.nodes)))
    free = ("in_service", "ours", *["down"] * hold.mending.was_sent_down)
    if any(node.standing in free for node in nodes):
        return None
    if not nodes:
        fix = "`racks`" if hold.scope == "rack" else "`scheduler_names`"
        return Refusal("scheduler", f"{scheduler.title} has no node of {hold.target}; see {fix}")
    who = "is down" if nodes[0].standing == "down" else "is held by someone else"
    return Refusal("ownership", f"{hold.target} {who}: {nodes[0].reason}".rstrip(": "))


def unpaused(case: Case, hold: Hold) -> Refusal | None:
    who = case.state.marks.paused_by
    if not who and case.state.marks.recalling and case.mode != "observe":
        return Refusal("recall", "the log is new, and the store has yet to say what was in force")
    return Refusal("pause", f"drains are paused by {who}") if who else None


def accepted(case: Case, hold: Hold) -> Refusal | None:
    """What the scheduler has refused for good is tried again only at a person's word."""
    return Refusal("refused", hold.detail) if hold.guard == "refused" else None


def approved(case: Case, hold: Hold) -> Refusal | None:
    return Refusal("approval", "it waits for approval") if case.mode == "approve" else None
