"""Carries the controller's timers across a jump of the service's clock."""

from dataclasses import replace

from rackwatch.control.drains import transitions
from rackwatch.control.state import State
from rackwatch.core.pages import Page


def follow_step(state: State, step_ms: int) -> None:
    """Moves every timer with the clock, so that each has as long to run as it had before.

    An incident keeps its opening time, unless that is now in the future.
    """
    state.now_ms = now_ms = state.now_ms + step_ms

    def shifted(page: Page) -> Page:
        return replace(page, at_ms=page.at_ms + step_ms, opened_ms=page.opened_ms + step_ms)

    state.marks.shift(step_ms)
    for key, each in list(state.tracked.items()):
        dating = each.finding.dating
        dating = dating and replace(dating, true_ms=dating.true_ms + step_ms)
        moved = replace(
            each,
            finding=replace(each.finding, dating=dating),
            due_ms=each.due_ms + step_ms,
            expires_ms=each.expires_ms and each.expires_ms + step_ms,
            began_ms=each.began_ms + step_ms,
            true_ms=each.true_ms + step_ms,
            heard_ms=each.heard_ms + step_ms,
        )
        state.track(key, moved)
    for incident in [each for each in state.open.values() if each.opened_ms > now_ms]:
        state.put(replace(incident, opened_ms=now_ms, revision=incident.revision + 1))
    for hold in list(state.holds.values()):
        state.hold(transitions.next_revision(transitions.shift(hold, step_ms)))
    for silence in list(state.silences.values()):
        start_ms, end_ms = silence.start_ms + step_ms, silence.end_ms + step_ms
        revision = silence.revision + 1
        state.silence(replace(silence, start_ms=start_ms, end_ms=end_ms, revision=revision))
    for name, alert in list(state.alerts.items()):
        state.alert(name, replace(alert, page=shifted(alert.page)))
    for key, alert in list(state.owed_resolves.items()):
        state.owe_resolve(key, replace(alert, page=shifted(alert.page)))
    for action_id, delivery in list(state.outbox.items()):
        state.post(action_id, replace(delivery, page=shifted(delivery.page)))
