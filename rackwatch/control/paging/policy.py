"""Which incidents page, and what their pages say."""

from collections import defaultdict
from dataclasses import replace

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import guards
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.control.incidents.causes import Cause, Scope
from rackwatch.control.incidents.summary import is_grave
from rackwatch.control.paging.delivery import PageDelivery
from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.findings import Severity, stable_id
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import LEAK, kind_of
from rackwatch.core.pages import Page

DRAIN_WAIT_MS = 30_000  # How long a page waits to learn whether it can be a ticket.
MAX_MEMBERS = 100
MAX_NAMES = 8

_STATES = {
    "waiting": "Not drained",
    "planned": "Not drained, in observe mode",
    "draining": "Draining",
    "held": "Drained",
    "releasing": "Being released",
}
_STILL_RUNNING = (
    "Jobs are still running: a drain only stops new ones, and Rackwatch touches no valve, pump or "
    "breaker."
)


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


class PagingPolicy:
    """The part of the controller that decides whether an incident pages, and with what words.

    An incident has one page at a time. Many of one kind in a short time fold into a storm's page,
    but a leak never does.
    """

    def __init__(
        self, state: State, view: ClusterView, findings: ActiveFindings, delivery: PageDelivery
    ) -> None:
        self.timers = Timers()
        self._state, self._view, self._findings, self._delivery = state, view, findings, delivery

    def review(self, incident: Incident, explains_a_page: bool) -> None:
        """One that takes the place of a page must be heard, and so never folds."""
        if incident.resolved_ms is not None:
            why = "a shared cause explains it" if incident.merged_into else "the fault has cleared"
            self._end(incident.id, why)
            return
        if incident.shadow or not self._delivery.routes(incident.kind, incident.severity):
            return
        holds = list(filter(None, map(self._state.holds.get, incident.holds)))
        claims, severity = self._claims(incident), self._severity(incident, holds)
        if not claims or not severity:
            return
        page = self._page(incident, severity, holds)
        known, now_ms = self._state.alerts.get(incident.id), self._state.now_ms
        if known and any(self._has_recurred(known.page, hold) for hold in holds):
            self._end(incident.id, "it has happened again, and a new page follows")
            known, page = None, replace(page, key=stable_id(incident.id, now_ms), opened_ms=now_ms)
        elif known:
            page = replace(page, key=known.page.key, opened_ms=known.page.opened_ms)
        if known and known.storm and known.page.severity == severity and not explains_a_page:
            self._tell(known.storm)
            return
        if muted := guards.excused(guards.Case(self._state, self._view), claims, guards.MUTES):
            self.timers.add(muted.until_ms, incident.id)
            if not known or (known.kept_back and not known.storm):
                self._delivery.keep_back(incident.id, page, incident.id, muted.reason)
        elif (known and not known.kept_back) or explains_a_page or not self._fold(incident, page):
            self._delivery.fire(incident.id, page, incident.id, self._delivery.pagers(page))
        if known and known.storm:
            self._calm(known.storm)

    def _has_recurred(self, page: Page, hold: Hold) -> bool:
        """Whether a person has overruled a drain since the page, and it is now wanted again."""
        overruled_ms = self._state.marks.overruled_ms(hold.target)
        again = overruled_ms is not None and page.opened_ms <= overruled_ms < hold.since_ms
        return again and page.incident in hold.incidents

    def _claims(self, incident: Incident) -> list[guards.Claim]:
        """The findings that make it as bad as it is, on nodes that are in use."""
        cause, is_active = Cause.parse(incident.cause), self._view.topology.is_active
        found = self._findings.of(incident.id)
        grave = [each for each in found if is_grave(each.finding, cause)]
        return [
            guards.Claim(incident, t) for t in grave or found if is_active(t.finding.place.node)
        ]

    def _severity(self, incident: Incident, holds: list[Hold]) -> Severity | None:
        """None while a drain's outcome, which decides it, is awaited."""
        wanted = self._view.settings.paging.ticket_when_drained
        wanted &= kind_of(incident.kind).ticket_when_drained
        if not (wanted and incident.place.node and self._delivery.routes(incident.kind, "warning")):
            return incident.severity
        known = self._state.alerts.get(incident.id)
        if not holds:  # A person who has put the node back needs no page about it.
            return known.page.severity if known else incident.severity
        hold = holds[0]
        if hold.state == "draining" and self._state.now_ms < hold.since_ms + DRAIN_WAIT_MS:
            self.timers.add(hold.since_ms + DRAIN_WAIT_MS, incident.id)
            return None
        drained = hold.state in ("held", "releasing") or (hold.is_out and not self._view.live)
        return "warning" if drained else incident.severity

    def _page(self, incident: Incident, severity: Severity, holds: list[Hold]) -> Page:
        place = incident.place
        names = {"incident": incident.id, "target": incident.target, "rack": place.rack}
        return Page(
            key=incident.id,
            event="trigger",
            at_ms=self._state.now_ms,
            opened_ms=incident.opened_ms,
            kind=incident.kind,
            severity=severity,
            summary=incident.summary,
            members=incident.members[:MAX_MEMBERS],
            jobs=incident.jobs[:MAX_MEMBERS],
            drain=_drain_text(incident, holds),
            links=self._delivery.links(**names, node=place.node),
            incident=incident.id,
            target=incident.target,
            rack=place.rack,
        )

    def _fold(self, incident: Incident, page: Page) -> bool:
        """Counts a new page, and says whether it went into a storm instead."""
        state, settings = self._state, self._view.settings.paging
        if page.kind == LEAK:
            return False
        # A CDU is not one more of its racks, nor a rack one more of its nodes.
        reach = max(Cause.parse(incident.cause).scope, Scope.NODE).name.lower()
        recent = [
            each for key, each in state.marks.recent_pages(reach, page).items() if key != page.key
        ]
        storm = ""
        if len(recent) >= settings.storm_pages:
            # A storm from last week may still be open, and must not swallow this one.
            raging = (each for each in reversed(recent) if each in state.alerts)
            storm = next(raging, "") or self._open_storm(page)
            self._delivery.keep_back(incident.id, page, incident.id, "folded into a storm", storm)
        until_ms = state.now_ms + int(settings.storm_window_s * 1000)
        state.marks.count_page(reach, page, storm, state.now_ms, until_ms)
        return bool(storm)

    def _open_storm(self, first: Page) -> str:
        settings = self._view.settings.paging
        storm = replace(
            first,
            key=stable_id("storm", first.key, first.severity),
            target="storm",
            summary=f"More than {settings.storm_pages} {first.kind} incidents have opened in "
            f"{settings.storm_window_s / 60:g} minutes, so this page stands for the rest; see "
            f"`rackwatch incidents`. The first of them: {first.summary}",
            incident="",
            links=self._delivery.links(),
        )
        self._delivery.fire(storm.key, storm, first.incident, self._delivery.pagers(storm))
        return storm.key

    def _tell(self, storm: str) -> None:
        """Pagers and routes may have changed since the storm opened."""
        alert = self._state.alerts[storm]
        page = replace(alert.page, at_ms=self._state.now_ms)
        self._delivery.fire(storm, page, alert.incident, self._delivery.pagers(page))

    def _end(self, name: str, why: str) -> None:
        known = self._state.alerts.get(name)
        self._delivery.resolve(name, why)
        if known and known.storm:
            self._calm(known.storm)

    def _calm(self, storm: str) -> None:
        if not any(alert.storm == storm for alert in self._state.alerts.values()):
            self._delivery.resolve(storm, "all of the storm's incidents have ended")


def _drain_text(incident: Incident, holds: list[Hold]) -> str:
    targets: dict[tuple[str, str], list[str]] = defaultdict(list)
    for hold in holds:
        why = f" ({hold.detail})" if hold.state == "waiting" else ""
        targets[_STATES[hold.state], why].append(hold.target)
    sentences = [f"{state}: {some_of(names)}{why}." for (state, why), names in targets.items()]
    sentences = sentences[:MAX_NAMES] or ["Nothing is drained."]
    return " ".join([*sentences, _STILL_RUNNING] if incident.kind == LEAK else sentences)
