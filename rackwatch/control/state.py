"""The controller's state, which changes only in ways that a `Decision` records."""

from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

from rackwatch.control.timers import Timers
from rackwatch.core.commands import Receipt
from rackwatch.core.decisions import Decision, Mark, Tracked
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.pages import Alert, Delivery

MAX_SEEN = 50_000

# Groups of marks. Budgets and storms have a group each too.
BOOTED = "booted"  # By node.
CLEARED = "cleared"  # By device or owner: earlier evidence is ignored.
OVERRULED = "overruled"  # By node or rack: earlier evidence drains nothing.
APPROVED = "approved"  # By incident: for racks that join it after the approval.
PAUSED = "paused"  # One, with an empty name.

REMEMBER_MS = 30 * 86_400_000  # How long a clear or an overruling counts.

T = TypeVar("T")


def _set(table: dict[str, T], key: str, entry: T | None) -> None:
    if entry is None:
        table.pop(key, None)
    else:
        table[key] = entry


class State:
    """Read its tables freely, and change them only through its methods."""

    def __init__(self) -> None:
        self.now_ms = 0
        self.seen: dict[str, None] = {}  # The latest inputs' ids, oldest first.
        self.tracked: dict[str, Tracked] = {}
        self.open: dict[str, Incident] = {}
        self.holds: dict[str, Hold] = {}  # By target.
        self.silences: dict[str, Silence] = {}
        self.marks: defaultdict[str, dict[str, Mark]] = defaultdict(dict)
        self.alerts: dict[str, Alert] = {}
        self.outbox: dict[str, Delivery] = {}  # Oldest first.
        self.expiry = Timers()  # Of marks.
        self._revision = 0
        self._changes = Decision()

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
        _set(self.holds, hold.target, None if hold.state == "ended" else hold)
        self._changes.holds[hold.id] = hold

    def silence(self, silence: Silence) -> None:
        _set(self.silences, silence.id, None if silence.ended else silence)
        self._changes.silences[silence.id] = silence

    def mark(self, group: str, name: str, mark: Mark | None) -> None:
        _set(self.marks[group], name, mark)
        self._changes.marks.setdefault(group, {})[name] = mark
        if mark:
            self.expiry.add(mark.until_ms, f"{group}\0{name}")

    def alert(self, name: str, alert: Alert | None) -> None:
        _set(self.alerts, name, alert)
        self._changes.alerts[name] = alert

    def post(self, action_id: str, delivery: Delivery | None) -> None:
        _set(self.outbox, action_id, delivery)
        self._changes.outbox[action_id] = delivery

    def act(self, action: Action) -> None:
        self._revision += 1
        self._changes.actions[action.id] = replace(action, revision=self._revision)

    def answer(self, receipt: Receipt) -> None:
        self._revision += 1
        self._changes.receipts.append(replace(receipt, revision=self._revision))

    def expire(self) -> set[str]:
        """Drops the marks and silences that have run out. Returns the groups that lost a mark."""
        groups = set()
        for key in self.expiry.take(self.now_ms):
            group, _, name = key.partition("\0")
            if (mark := self.marks[group].get(name)) and mark.until_ms <= self.now_ms:
                self.mark(group, name, None)
                groups.add(group)
        for silence in [each for each in self.silences.values() if each.end_ms <= self.now_ms]:
            self.silence(replace(silence, ended=True, revision=silence.revision + 1))
        return groups

    def take_changes(self) -> Decision | None:
        """What has changed since the last call, if anything has."""
        changes, self._changes = self._changes, Decision()
        if changes == self._changes:
            return None
        changes.at_ms, changes.revision = self.now_ms, self._revision
        return changes

    def recover(self, decision: Decision) -> None:
        """Applies a recorded decision. No policy runs: code and settings may have changed."""
        self.now_ms = max(self.now_ms, decision.at_ms)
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
        for group, marks in decision.marks.items():
            for name, mark in marks.items():
                self.mark(group, name, mark)
        for name, alert in decision.alerts.items():
            self.alert(name, alert)
        for action_id, delivery in decision.outbox.items():
            self.post(action_id, delivery)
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
            marks={group: dict(marks) for group, marks in self.marks.items() if marks},
            alerts=dict(self.alerts),
            outbox=dict(self.outbox),
        )
