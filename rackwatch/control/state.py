"""The controller's state, which changes only in ways that a `Decision` records."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from rackwatch.control.marks import Marks
from rackwatch.core.commands import Receipt
from rackwatch.core.decisions import Decision, Delivery, Mark, Tracked
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.pages import Alert
from rackwatch.core.records import Event

MAX_SEEN = 50_000

T = TypeVar("T")


def _set(table: dict[str, T], key: str, entry: T | None) -> None:
    if entry is None:
        table.pop(key, None)
    else:
        table[key] = entry


class State:
    """Everything that the controller must still know after a restart.

    Read its tables freely, but change them only through its methods: those note each change, so
    that the next `Decision` holds it.
    """

    def __init__(self) -> None:
        self.now_ms = 0
        self.seen: dict[str, None] = {}  # The latest inputs' ids, oldest first.
        self.tracked: dict[str, Tracked] = {}
        self.open: dict[str, Incident] = {}
        self.holds: dict[str, Hold] = {}  # By target.
        self.silences: dict[str, Silence] = {}
        self.marks = Marks(self._note_mark)
        self.alerts: dict[str, Alert] = {}
        self.outbox: dict[str, Delivery] = {}  # Oldest first.
        self.owed_resolves: dict[str, Alert] = {}  # By key, with the pagers that lack each.
        self.owed_events: dict[str, Event] = {}  # To the telemetry log, by command.
        self._revision = 0
        self._changes = Decision()

    def begin_anew(self, now_ms: int) -> None:
        """For a log with no decisions. The store may hold an earlier one's, which ours outrank."""
        self.now_ms, self._revision = now_ms, now_ms * 1000
        self.marks.begin_recall(now_ms)

    def holds_of(self, incidents: Iterable[Incident]) -> list[Hold]:
        targets = dict.fromkeys(target for each in incidents for target in each.holds)
        return list(filter(None, map(self.holds.get, targets)))

    def see(self, input_id: str) -> bool:
        """Says whether the input is new."""
        if input_id in self.seen:
            return False
        self.seen[input_id] = None
        if len(self.seen) > 2 * MAX_SEEN:
            self.seen = dict.fromkeys(list(self.seen)[-MAX_SEEN:])
        self._changes.seen.append(input_id)
        return True

    def track(self, key: str, tracked: Tracked | None) -> None:
        _set(self.tracked, key, tracked)
        self._changes.tracked[key] = tracked

    def put(self, incident: Incident) -> None:
        _set(self.open, incident.id, incident if incident.resolved_ms is None else None)
        self._changes.incidents[incident.id] = incident

    def hold(self, hold: Hold) -> None:
        """The end of one hold leaves alone another that has taken its place."""
        if hold.state != "ended":
            self.holds[hold.target] = hold
        elif self.holds.get(hold.target, hold).id == hold.id:
            self.holds.pop(hold.target, None)
        self._changes.holds[hold.id] = hold

    def silence(self, silence: Silence) -> None:
        _set(self.silences, silence.id, None if silence.ended else silence)
        self._changes.silences[silence.id] = silence

    def _note_mark(self, group: str, name: str, mark: Mark | None) -> None:
        self._changes.marks.setdefault(group, {})[name] = mark

    def alert(self, name: str, alert: Alert | None) -> None:
        _set(self.alerts, name, alert)
        self._changes.alerts[name] = alert

    def post(self, action_id: str, delivery: Delivery | None) -> None:
        _set(self.outbox, action_id, delivery)
        self._changes.outbox[action_id] = delivery

    def owe_resolve(self, key: str, alert: Alert | None) -> None:
        _set(self.owed_resolves, key, alert)
        self._changes.owed_resolves[key] = alert

    def owe_event(self, command_id: str, event: Event | None) -> None:
        _set(self.owed_events, command_id, event)
        self._changes.owed_events[command_id] = event

    def act(self, action: Action) -> None:
        self._revision += 1
        self._changes.actions[action.id] = replace(action, revision=self._revision)

    def answer(self, receipt: Receipt) -> None:
        self._revision += 1
        self._changes.receipts.append(replace(receipt, revision=self._revision))

    def outrank(self, revision: int) -> None:
        """A new log's revisions start from the clock, which may have been set back."""
        self._revision = max(self._revision, revision)

    def expire_silences(self) -> None:
        for silence in [each for each in self.silences.values() if each.end_ms <= self.now_ms]:
            self.silence(replace(silence, ended=True, revision=silence.revision + 1))

    def take_changes(self) -> Decision | None:
        """What has changed since the last call, if anything has."""
        changes, self._changes = self._changes, Decision()
        if changes == self._changes:
            return None
        changes.at_ms, changes.revision = self.now_ms, self._revision
        return changes

    def recover(self, decision: Decision) -> None:
        """Applies a recorded decision. No policy runs: code and settings may have changed."""
        self.now_ms = decision.at_ms  # It may go back, where the clock was set back.
        self._revision = max(self._revision, decision.revision)
        for input_id in decision.seen:
            self.see(input_id)
        for key, tracked in decision.tracked.items():
            self.track(key, tracked)
        for incident in decision.incidents.values():
            self.put(incident)
        for hold in decision.holds.values():
            self.hold(hold)
        for silence in decision.silences.values():
            self.silence(silence)
        self.marks.recover(decision.marks)
        for name, alert in decision.alerts.items():
            self.alert(name, alert)
        for action_id, delivery in decision.outbox.items():
            self.post(action_id, delivery)
        for key, alert in decision.owed_resolves.items():
            self.owe_resolve(key, alert)
        for command_id, event in decision.owed_events.items():
            self.owe_event(command_id, event)
        self._changes = Decision()

    def snapshot(self) -> Decision:
        """One decision that rebuilds all of this."""
        return Decision(
            at_ms=self.now_ms,
            revision=self._revision,
            seen=list(self.seen),
            tracked=dict(self.tracked),
            incidents=dict(self.open),
            holds={hold.id: hold for hold in self.holds.values()},
            silences=dict(self.silences),
            marks=self.marks.snapshot(),
            alerts=dict(self.alerts),
            outbox=dict(self.outbox),
            owed_resolves=dict(self.owed_resolves),
            owed_events=dict(self.owed_events),
        )
