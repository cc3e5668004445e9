"""Routes pages, and sees each through trigger, escalation and resolve to its pagers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.marks import Missed
from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.decisions import Delivery
from rackwatch.core.findings import Severity, severity_rank, stable_id
from rackwatch.core.incidents import Action, ActionStatus, ActionType
from rackwatch.core.pages import STORM, Alert, Page
from rackwatch.core.settings.actions import Route

RESEND_MS = 300_000  # A refused page is offered again this often: a key can be mended at any time.
_OWED_MS = 7 * 86_400_000  # After this, a resolve is taken to be for a pager that is gone.


@dataclass(frozen=True, slots=True)
class Delivered:
    """Word that a pager has taken a page, or has refused it for good."""

    action_id: str
    pager: str
    error: str = ""


class PageDelivery:
    """The record of which pager has been told what.

    A pager hears each page once, and again only if it gets worse, its drain changes or it ends. A
    page stays in the state's outbox until every one of its pagers has answered.
    """

    def __init__(self, state: State, view: ClusterView) -> None:
        self.timers = Timers()
        self._state, self._view = state, view

    def routes(self, kind: str, severity: Severity) -> list[Route]:
        return [
            route
            for route in self._view.settings.paging.routes
            if severity in route.severities and any(fnmatchcase(kind, k) for k in route.kinds)
        ]

    def pagers(self, page: Page) -> tuple[str, ...]:
        return tuple(name for name in self._routed(page) if not self._is_no_news(page, name))

    def is_no_news(self, page: Page) -> bool:
        """Whether it has pagers, and is not worth sending to any of them."""
        return bool(self._routed(page)) and not self.pagers(page)

    def _routed(self, page: Page) -> list[str]:
        routes = self.routes(page.kind, page.severity)
        return [n for n in self._view.pagers if any(n in r.to or not r.to for r in routes)]

    def _is_no_news(self, page: Page, pager: str) -> bool:
        """Alertmanager would only notify people of its own alert a second time."""
        site = self._view.topology.site
        return page.relayed and (not site.alerts.page or site.pagers[pager].type == "alertmanager")

    def fire(
        self, name: str, page: Page, incident: str, pagers: tuple[str, ...], standing: str = ""
    ) -> None:
        """Tells each pager once, and again if it gets worse or its drains' `standing` changes."""
        known = self._state.alerts.get(name)
        if not known or known.kept_back:
            self._state.alert(name, Alert(page, incident, pagers, standing=standing))
            self._post(page, incident, pagers, _about(page))
            return
        old, new = known.page, tuple(each for each in pagers if each not in known.pagers)
        worse = severity_rank(page.severity) > severity_rank(old.severity)
        escalations = old.escalations + worse
        page = replace(page, key=old.key, opened_ms=old.opened_ms, escalations=escalations)
        page = replace(page, node=old.node)  # It is part of an alert's identity in Alertmanager.
        if not worse:
            page = replace(page, kind=old.kind, severity=old.severity)
        reason = _about(page)
        if worse and (known.pagers or not new):
            escalation = _escalation(page, old.kind, old.severity)
            self._post(escalation, incident, known.pagers, f"escalated to {reason}")
        elif known.standing not in (None, standing) and (heard := self._heard(known)):
            self._post(replace(page, event="update"), incident, heard, page.drain)
        if new:
            self._post(page, incident, new, reason)
        if worse or new or standing != known.standing:
            self._state.alert(name, Alert(page, incident, (*known.pagers, *new), standing=standing))
        elif page.drain != old.drain:  # For its resolve.
            self._state.alert(name, replace(known, page=replace(old, drain=page.drain)))

    def _heard(self, alert: Alert) -> tuple[str, ...]:
        """Its pagers that have it. One that missed it gets its latest words with the resend."""
        missed, key = self._state.marks.missed, alert.page.key
        return tuple(n for n in alert.pagers if n in self._view.pagers and not missed(n, key))

    def keep_back(self, name: str, page: Page, incident: str, why: str, storm: str = "") -> None:
        known = self._state.alerts.get(name)
        if not known or (known.kept_back, known.page.severity) != (why, page.severity):
            self._state.alert(name, Alert(page, incident, kept_back=why, storm=storm))
            self._state.act(_action(page, incident, "blocked", why))

    def resolve(self, name: str, why: str) -> None:
        if alert := self._state.alerts.get(name):
            self._state.alert(name, None)
            for pager in alert.pagers:
                self._state.marks.forget_missed(pager, alert.page.key)
            if not alert.kept_back:
                page = replace(alert.page, event="resolve", at_ms=self._state.now_ms)
                self._post(page, alert.incident, alert.pagers, why)

    def take(self, delivered: Delivered) -> None:
        delivery = self._state.outbox.get(delivered.action_id)
        if not delivery or delivered.pager not in delivery.pagers:
            return
        if delivered.error:
            self._owe(delivery.page, delivery.action.incident, delivered.pager)
        elif delivery.page.event == "resolve":
            self._forget_resolve(delivery.page.key, delivered.pager)
        elif delivery.page.event != "update":
            self._state.marks.forget_missed(delivered.pager, delivery.page.key)
        pagers = tuple(each for each in delivery.pagers if each != delivered.pager)
        refusal = (f"{delivered.pager}: {delivered.error}",) if delivered.error else ()
        delivery = replace(delivery, pagers=pagers, refusals=delivery.refusals + refusal)
        self._state.post(delivered.action_id, delivery if pagers else None)
        if not pagers:
            reason = "; ".join((delivery.action.reason, *delivery.refusals))
            status: ActionStatus = "failed" if delivery.refusals else "done"
            self._state.act(
                replace(delivery.action, status=status, reason=reason, page=delivery.page)
            )

    def recall(self, sent: Action) -> None:
        """Takes up a page from before the log was lost. One for no open incident is resolved."""
        state, page = self._state, sent.page
        if not page or any(alert.page.key == page.key for alert in state.alerts.values()):
            return
        page, pagers = replace(page, event="trigger"), self.pagers(page) or self._view.pagers
        if page.incident in state.open and page.incident not in state.alerts:
            state.alert(page.incident, Alert(page, sent.incident, pagers, standing=""))
            for pager in pagers if sent.status != "done" else ():
                state.marks.note_missed(pager, page, state.now_ms)
        else:
            ended = replace(page, event="resolve", at_ms=state.now_ms)
            self._post(ended, sent.incident, pagers, "it was sent before the log was lost")

    def drop_undeliverable(self) -> None:
        for action_id, delivery in list(self._state.outbox.items()):
            for pager in sorted(set(delivery.pagers) - set(self._view.pagers)):
                self.take(Delivered(action_id, pager, "it has been removed or switched off"))

    def resend(self) -> None:
        """Offers each open alert, and each resolve, again to the pagers that missed it."""
        state = self._state
        under_way = {(d.page.key, pager) for d in state.outbox.values() for pager in d.pagers}

        def idle(alert: Alert) -> Iterator[str]:
            wired = (pager for pager in alert.pagers if pager in self._view.pagers)
            return (pager for pager in wired if (alert.page.key, pager) not in under_way)

        for key, alert in list(state.owed_resolves.items()):
            if abs(state.now_ms - alert.page.at_ms) > _OWED_MS:
                state.owe_resolve(key, None)
            elif lacking := tuple(idle(alert)):
                self._post(alert.page, alert.incident, lacking, "it had not been delivered")
        for alert in self._state.alerts.values():
            owed: dict[Missed, list[str]] = {}
            for pager in idle(alert):
                if missed := self._state.marks.missed(pager, alert.page.key):
                    owed.setdefault(missed, []).append(pager)
            for missed, pagers in owed.items():
                page = replace(alert.page, at_ms=self._state.now_ms)
                if missed.was_severity:
                    page = _escalation(page, missed.was_kind, missed.was_severity)
                self._post(page, alert.incident, tuple(pagers), _about(page))

    def _owe(self, page: Page, incident: str, pager: str) -> None:
        state = self._state
        if page.event == "resolve":
            owed = state.owed_resolves.get(page.key)
            pagers = tuple(dict.fromkeys((*(owed.pagers if owed else ()), pager)))
            state.owe_resolve(page.key, Alert(page, incident, pagers))
        elif not state.marks.missed(pager, page.key) and any(
            alert.page.key == page.key for alert in state.alerts.values()
        ):
            state.marks.note_missed(pager, page, state.now_ms)
        self.timers.add(state.now_ms + RESEND_MS, "")

    def _forget_resolve(self, key: str, pager: str) -> None:
        if owed := self._state.owed_resolves.get(key):
            pagers = tuple(each for each in owed.pagers if each != pager)
            self._state.owe_resolve(key, replace(owed, pagers=pagers) if pagers else None)

    def _post(self, page: Page, incident: str, pagers: tuple[str, ...], reason: str) -> None:
        for pager in (each for each in pagers if each not in self._view.pagers):
            self._owe(page, incident, pager)
        pagers = tuple(each for each in pagers if each in self._view.pagers)
        action = _action(page, incident, "pending" if pagers else "planned", reason)
        if action.id in self._state.outbox:  # The same step is still on its way to other pagers.
            action = replace(action, id=stable_id(action.id, *pagers))
        self._state.act(replace(action, page=page) if pagers else action)
        if pagers:
            self._state.post(action.id, Delivery(page, action, pagers))


def _escalation(page: Page, was_kind: str, was_severity: Severity) -> Page:
    return replace(page, event="escalate", was_kind=was_kind, was_severity=was_severity)


def _about(page: Page) -> str:
    return f"{page.severity} {page.kind} on {page.target}" if page.incident else page.summary


def _action(page: Page, incident: str, status: ActionStatus, reason: str) -> Action:
    """A planned page keeps its action when it is sent. Each keeping back has one of its own."""
    type_: ActionType = page.event if page.event in ("update", "resolve") else "page"
    occasion = (page.at_ms, reason) if status == "blocked" else ()
    identity = stable_id(page.key, page.event, page.severity, *occasion)
    notice = "" if page.incident else STORM if page.target == STORM else page.kind
    return Action(identity, page.at_ms, type_, page.target, incident, status, reason, notice=notice)
