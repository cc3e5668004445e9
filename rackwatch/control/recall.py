"""Puts back in force what the store remembers, after the control log has been lost."""

from dataclasses import replace

from rackwatch.control.drains import transitions
from rackwatch.control.incidents.active_findings import LEASE_MS
from rackwatch.control.state import State
from rackwatch.core.commands import Command
from rackwatch.core.decisions import Recollection, Tracked
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import dating_of, no_later_than
from rackwatch.core.incidents import Incident


def recall(state: State, stored: Recollection) -> None:
    """Whatever has been decided since the new log began is newer, and stays."""
    now_ms, marks = state.now_ms, state.marks
    marks.end_recall()
    state.outrank(stored.revision)
    if stored.pause and not marks.paused_by:
        marks.pause(f"{stored.pause.who}: {stored.pause.why}", now_ms)
    for clear in stored.clears:
        if (marks.cleared_ms(clear.target) or 0) < clear.at_ms <= now_ms:
            _recall_clear(state, clear)
    for silence in stored.silences:
        if silence.id not in state.silences:
            state.silence(silence)
    for hold in stored.holds:
        ahead_ms = max(hold.since_ms, hold.retry_ms, hold.healthy_ms or 0) - now_ms
        hold = transitions.shift(hold, -max(0, ahead_ms))  # The clock may have been set back.
        new = state.holds.get(hold.target)
        if new and new.id != hold.id:
            kept, dropped = (new, hold) if new.is_real or not hold.is_real else (hold, new)
            why = "another hold has taken its place"
            state.hold(transitions.next_revision(transitions.end(dropped, why, now_ms)))
            state.hold(transitions.next_revision(transitions.abandon_effect(kept)))
        elif not new:
            state.hold(transitions.next_revision(transitions.abandon_effect(hold)))
    for incident in stored.incidents:
        _recall_acceptance(state, incident, {hold.target for hold in stored.holds})
        if incident.id not in state.open:
            _reopen(state, incident)


def _recall_clear(state: State, clear: Command) -> None:
    """A late spool may already have brought evidence from before it."""
    state.marks.note_clear(clear.target, clear.at_ms)
    for key, tracked in list(state.tracked.items()):
        target, dating = tracked.finding.target, dating_of(tracked.finding)
        if (
            clear.target in (target, owner_of(target))
            and dating.certain
            and dating.true_ms <= clear.at_ms
        ):
            state.track(key, replace(tracked, expires_ms=state.now_ms))


def _recall_acceptance(state: State, incident: Incident, held: set[str]) -> None:
    """Only a person ends a hold while its incident is open. The fault may be known again by now."""
    began_ms = min(incident.opened_ms, state.now_ms)
    for target in sorted(set(incident.holds) - held):
        state.marks.overrule(target, max(began_ms, state.marks.overruled_ms(target) or 0))
    for finding in incident.evidence:
        if (tracked := state.tracked.get(finding.key)) and tracked.incident:
            state.track(finding.key, replace(tracked, began_ms=min(began_ms, tracked.began_ms)))


def _reopen(state: State, incident: Incident) -> None:
    """A condition must be found again to stay. An event is never repeated, and so it stays."""
    now_ms = state.now_ms
    findings = [each for each in incident.evidence if each.key not in state.tracked]
    if not findings:
        state.put(replace(incident, resolved_ms=now_ms, revision=incident.revision + 1))
        return
    state.put(incident)
    for finding in findings:
        lasting = finding.until_renewed and finding.lasts_s is None
        expires_ms = None if lasting else now_ms + LEASE_MS
        began_ms = min(incident.opened_ms, now_ms)
        finding = no_later_than(finding, now_ms)
        tracked = Tracked(finding, now_ms, expires_ms, incident.id, False, began_ms, now_ms, now_ms)
        state.track(finding.key, tracked)
