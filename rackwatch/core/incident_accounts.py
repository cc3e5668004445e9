"""What Rackwatch has done about an incident and what it waits for, in words for every reader."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rackwatch.core import accounts
from rackwatch.core.accounts import PERSON, Account, Level, plain_times, sentences
from rackwatch.core.commands import Receipt
from rackwatch.core.devices import owner_of
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.incidents import Action, ActionStatus, ActionType, Incident
from rackwatch.core.kinds import LEAK
from rackwatch.core.silences import covers
from rackwatch.core.times import LATEST_MS, in_utc, to_iso

_Part = tuple[str, list[Hold], Account]  # What it is about, and the holds that it tells of.
_Entry = tuple[int, Level | None, str, str]  # When, and its level, headline and detail.

_PAGING = ("page", "update", "resolve")
_LEVELS: dict[ActionStatus, Level] = {
    "done": "ok",
    "pending": "info",
    "planned": "info",
    "blocked": "warning",
    "failed": "critical",
}
# The verb as it stands, under way and done, and what joins it to its target.
_VERBS: dict[ActionType, tuple[str, str, str, str]] = {
    "drain": ("drain", "draining", "drained", ""),
    "repair": ("repair", "repairing", "repaired", ""),
    "check": ("check", "checking", "checked", ""),
    "release": ("release", "releasing", "released", ""),
    "page": ("page", "paging", "paged", " for"),
    "update": ("update", "updating", "updated", " the page for"),
    "resolve": ("resolve", "resolving", "resolved", " the page for"),
}


@dataclass(frozen=True, slots=True)
class Records:
    """What an account is worked out from. They may be those of many incidents."""

    now_ms: int
    actions: Sequence[Action] = ()
    holds: Sequence[Hold] = ()
    silences: Sequence[Silence] = ()
    receipts: Sequence[Receipt] = ()
    pause: Receipt | None = None  # The one in force.


def places_of(incident: Incident) -> set[str]:
    """The nodes, racks and CDUs that it is on."""
    return {*map(owner_of, (incident.target, *incident.members)), *incident.holds}


def bears_on(hold: Hold, incident: Incident, places: set[str]) -> bool:
    """Whether the incident called for it, or was open on its place while it lasted."""
    if incident.id in hold.incidents:
        return True
    if hold.opened_ms > (incident.resolved_ms or LATEST_MS) or _end_ms(hold) < incident.opened_ms:
        return False
    under_cdu = hold.scope == "rack" and hold.cdu == incident.target
    return under_cdu or hold.target in places or not places.isdisjoint(hold.nodes)


def _end_ms(hold: Hold) -> int:
    return hold.since_ms if hold.state == "ended" else LATEST_MS


def to_take(incident: Incident) -> str | None:
    """What a person should do about one that has paged, or is a ticket, and that nobody has."""
    if incident.resolved_ms is not None or incident.acknowledged_by or incident.shadow:
        return None
    todo = {"critical": "Acknowledge the incident", "warning": "Acknowledge the ticket"}
    return todo.get(incident.severity)


class IncidentAccount:
    """How one incident stands, and how that came about."""

    def __init__(self, incident: Incident, records: Records, cause: Incident | None = None) -> None:
        """`cause` is the incident that it has been merged into, in the end."""
        self._incident, self._records, self._cause = incident, records, cause
        self._places = places_of(incident)
        bearing = (each for each in records.holds if bears_on(each, incident, self._places))
        self._every_hold = sorted(bearing, key=lambda each: each.opened_ms)
        self.holds = list({each.target: each for each in self._every_hold}.values())
        own = (_end_ms(each) for each in self._every_hold if incident.id in each.incidents)
        self._end_ms = max([incident.resolved_ms or LATEST_MS, *own])
        self._silences = list(filter(self._is_covered_by, records.silences))
        self.silences = [  # Those in force.
            each
            for each in self._silences
            if each.start_ms <= records.now_ms < min(each.end_ms, self._end_ms)
        ]
        self._actions = sorted(
            filter(self._is_ours, records.actions), key=lambda each: (each.at_ms, each.revision)
        )

    def to_dict(self) -> dict[str, Any]:
        parts = [*self._page(), *self._drains(), *self._restraints()]
        # Within one instant, a command comes before what it led to.
        history = sorted([*self._commands(), *self._deeds()], key=lambda entry: entry[0])
        return {
            "incident": self._incident.id,
            **self._standing([account for _, _, account in parts]).to_dict(),
            "cause": self._cause and self._cause.id,
            "parts": [
                {
                    "about": about,
                    "targets": [each.target for each in holds],
                    "state": holds[0].state if holds else None,
                    **account.to_dict(),
                }
                for about, holds, account in parts
            ],
            "history": [
                {"at": to_iso(at_ms), "level": level, "headline": headline, "detail": detail}
                for at_ms, level, headline, detail in history
            ],
        }

    def _is_covered_by(self, silence: Silence) -> bool:
        incident, place = self._incident, self._incident.place
        names = {incident.target, *incident.holds, place.node, place.rack, place.cdu, place.switch}
        has_namesake = any(each.has_namesake for each in incident.evidence)
        meanwhile = max(silence.start_ms, incident.opened_ms) < min(silence.end_ms, self._end_ms)
        return meanwhile and covers(silence, names, (incident.kind,), has_namesake)

    def _is_ours(self, action: Action) -> bool:
        """A hold's actions are listed under the first of its incidents alone."""
        if action.incident == self._incident.id:
            return True
        return action.type not in _PAGING and any(
            hold.target == action.target and hold.opened_ms <= action.at_ms <= _end_ms(hold)
            for hold in self._every_hold
        )

    def _standing(self, parts: list[Account]) -> Account:
        incident, cause = self._incident, self._cause
        if cause:
            detail = sentences(f"it is part of {cause.kind} on {cause.target}")
            if cause.resolved_ms is None:
                return Account(
                    cause.severity, "Still failing, under its cause", detail, "its cause"
                )
            return Account("ok", "Resolved with its cause", detail)
        is_open = incident.resolved_ms is None
        todo = next((each.todo for each in parts if each.todo), to_take(incident))
        waits = [each.waits_for for each in parts if each.waits_for]
        waits_for = PERSON if PERSON in waits else next(iter(waits), None)
        if is_open:
            return Account(incident.severity, "Open", "", waits_for or "its fault to clear", todo)
        return Account("ok", "Resolved", "", waits_for, todo)

    def _page(self) -> Iterator[_Part]:
        """Its own page ends only with it, whatever became of notices and of earlier pages."""
        incident = self._incident
        own = [each for each in self._actions if each.target == incident.target and not each.notice]
        latest = {each.type: each for each in own}
        page, resolve = latest.get("page"), latest.get("resolve")
        if page is None:
            why = "Its rule is in shadow mode." if incident.shadow else ""
            account = Account("info", "Recorded it, and sent no page", why)
        elif resolve and incident.resolved_ms is not None and page.status == "done":
            headline = f"Paged, and {_deed(resolve).lower()} the page"
            account = Account(_LEVELS[resolve.status], headline, sentences(resolve.reason))
        else:
            why = page.reason if page.status in ("blocked", "failed") else ""
            if page.page and page.page.severity != incident.severity:
                why = why or f"as a {page.page.severity}"
            account = Account(_LEVELS[page.status], _deed(page), sentences(why))
        yield "page", [], account

    def _drains(self) -> Iterator[_Part]:
        alike: dict[Account, list[Hold]] = defaultdict(list)
        for hold in self.holds:
            alike[accounts.of_hold(hold)].append(hold)
        for account in sorted(alike, key=lambda each: not each.todo):
            yield "drain", alike[account], account
        if not alike and not self._cause:
            is_open = self._incident.resolved_ms is None
            yield "drain", [], Account("info", f"Nothing {'is' if is_open else 'was'} drained")
        if self._incident.kind == LEAK and self._incident.resolved_ms is None:
            yield "leak", [], Account("critical", *accounts.STILL_RUNNING)

    def _restraints(self) -> Iterator[_Part]:
        for silence in self.silences:
            headline = f"Silenced until {in_utc(silence.end_ms)}"
            yield "silence", [], Account("warning", headline, _by(silence.who, silence.why))
        if (pause := self._records.pause) and self._records.now_ms < self._end_ms:
            detail = _by(pause.command.who, pause.command.why)
            yield "pause", [], Account("warning", "Drains and repairs are paused", detail)

    def _deeds(self) -> Iterator[_Entry]:
        incident, cause = self._incident, self._cause
        yield incident.opened_ms, incident.severity, "Incident opened", ""
        if incident.resolved_ms is not None and cause:
            yield incident.resolved_ms, "info", f"Merged into {cause.kind} on {cause.target}", ""
        elif incident.resolved_ms is not None:
            yield incident.resolved_ms, "ok", "Incident resolved", ""
        for action in self._actions:
            about = f"the notice {action.notice}" if action.notice else action.target
            headline = f"{_deed(action)}{_VERBS[action.type][3]} {about}"
            reason = action.reason.replace("it waits for approval", "it needed approval")
            yield action.at_ms, _LEVELS[action.status], headline, sentences(reason)

    def _commands(self) -> Iterator[_Entry]:
        receipts = list(filter(self._concerns, self._records.receipts))
        for receipt in receipts:
            command = receipt.command
            refused = "" if receipt.outcome == "done" else f"{command.verb} was refused: "
            headline = f"{command.who}: {refused}{plain_times(receipt.detail)}"
            yield receipt.at_ms, None, headline, sentences(command.why)
        cut_short = {each.command.target for each in receipts if each.command.verb == "unsilence"}
        for silence in self._silences:
            is_over = silence.end_ms <= min(self._records.now_ms, self._end_ms)
            if is_over and silence.id not in cut_short:
                yield silence.end_ms, None, "A silence ran out", _by(silence.who, silence.why)

    def _concerns(self, receipt: Receipt) -> bool:
        command, incident = receipt.command, self._incident
        if command.verb in ("silence", "unsilence"):
            return any(each.id in (command.id, command.target) for each in self._silences)
        if command.target == incident.id:
            return True
        is_here = owner_of(command.target) in self._places or any(
            each.target == command.target for each in self.holds
        )
        meanwhile = incident.opened_ms <= receipt.at_ms <= self._end_ms
        return meanwhile and (is_here or command.verb in ("pause", "resume"))


def _deed(action: Action) -> str:
    verb, doing, done, _ = _VERBS[action.type]
    return {
        "done": done.capitalize(),
        "pending": doing.capitalize(),
        "planned": f"Would have {done}",
        "blocked": f"Did not {verb}",
        "failed": "Did not pass the check of" if action.type == "check" else f"Could not {verb}",
    }[action.status]


def _by(who: str, why: str) -> str:
    return sentences(f"by {who}: {why}")
