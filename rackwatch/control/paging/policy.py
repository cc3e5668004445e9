"""Which incidents page, and what their pages say."""

from dataclasses import replace

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains import guards
from rackwatch.control.incidents.active_findings import ActiveFindings
from rackwatch.control.incidents.causes import Cause, Scope
from rackwatch.control.incidents.summary import is_grave
from rackwatch.control.paging.delivery import PageDelivery
from rackwatch.control.paging.links import links_of
from rackwatch.control.paging.storms import Storms
from rackwatch.control.paging.wording import MAX_MEMBERS, drain_standing, drain_text
from rackwatch.control.repairs.lifecycle import mends_itself
from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.findings import Severity, stable_id
from rackwatch.core.holds import Hold
from rackwatch.core.incident_accounts import bears_on, places_of
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.pages import ALERT_RULE, Page

DRAIN_WAIT_MS = 30_000  # How long a page waits to learn whether it can be a ticket.
_LATER_WAVE_MS = 120_000


class PagingPolicy:
    """The part of the controller that decides whether an incident pages, and with what words.

    An incident has one page at a time. Many of one kind in a short time fold into a storm's page,
    but a leak never does.
    """

    def __init__(
        self, state: State, view: ClusterView, findings: ActiveFindings, delivery: PageDelivery
    ) -> None:
        self.timers = Timers()
        self.storms = Storms(state, view, delivery)
        self._state, self._view, self._findings, self._delivery = state, view, findings, delivery

    def review(self, incident: Incident, explains_a_page: bool) -> None:
        if incident.resolved_ms is not None:
            why = "a shared cause explains it" if incident.merged_into else "the fault has cleared"
            self._end(incident.id, why, merged=bool(incident.merged_into))
            return
        if incident.shadow or not self._delivery.routes(incident.kind, incident.severity):
            return
        holds = self._state.holds_of([incident])
        claims, severity = self._claims(incident), self._severity(incident, holds)
        if not claims or not severity:
            return
        page = self._page(incident, severity, holds)
        known, now_ms = self._state.alerts.get(incident.id), self._state.now_ms
        recurred = known and any(self._has_recurred(known.page, hold) for hold in holds)
        if recurred or (known and self._has_spread(known.page, incident)):
            self._end(incident.id, "it has happened again, and a new page follows")
            known, page = None, replace(page, key=stable_id(incident.id, now_ms), opened_ms=now_ms)
        elif known:
            page = replace(page, key=known.page.key, opened_ms=known.page.opened_ms)
        if known and known.storm:
            self.storms.stir(known.storm)
            if known.page.severity == severity and not explains_a_page:
                return
        if muted := guards.excused(guards.Case(self._state, self._view), claims, guards.MUTES):
            self.timers.add(muted.until_ms, incident.id)
            if not known or (known.kept_back and not known.storm):
                self._delivery.keep_back(incident.id, page, incident.id, muted.reason)
        elif self._delivery.is_no_news(page) and (not known or known.kept_back):
            self._delivery.keep_back(incident.id, page, incident.id, "it came from Alertmanager")
        elif (known and not known.kept_back) or not self.storms.fold(
            incident, page, explains_a_page
        ):
            pagers = self._delivery.pagers(page)
            self._delivery.fire(incident.id, page, incident.id, pagers, drain_standing(holds))

    def _has_spread(self, page: Page, incident: Incident) -> bool:
        """Whether half of the nodes left after an outage's page have fallen silent too."""
        if Cause.parse(incident.cause).scope != Scope.SITE:
            return False
        began_ms = [each.began_ms for each in self._findings.of(incident.id)]
        later = sum(at_ms > page.opened_ms + _LATER_WAVE_MS for at_ms in began_ms)
        return later >= max(3, (self._view.reporting - self._findings.silent_count + later) / 2)

    def _has_recurred(self, page: Page, hold: Hold) -> bool:
        """Whether a person has overruled a drain since the page, and it is now wanted again."""
        overruled_ms = self._state.marks.overruled_ms(hold.target)
        again = overruled_ms is not None and page.opened_ms <= overruled_ms < hold.opened_ms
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
        settings, kind = self._view.settings, kind_of(incident.kind)
        if_drained = settings.paging.ticket_when_drained and kind.ticket_when_drained
        if_drained &= bool(self._delivery.routes(incident.kind, "warning"))
        if_repaired = settings.paging.ticket_when_repaired and settings.repair.mode == "auto"
        if_repaired &= kind.reach != "plant"
        if not (incident.place.node and (if_drained or if_repaired)):
            return incident.severity
        known = self._state.alerts.get(incident.id)
        if not holds:  # A person who has put the node back needs no page about it.
            return known.page.severity if known else incident.severity
        hold = holds[0]
        if hold.state == "draining" and self._state.now_ms < hold.since_ms + DRAIN_WAIT_MS:
            self.timers.add(hold.since_ms + DRAIN_WAIT_MS, incident.id)
            return None
        drained = hold.state in ("held", "releasing") or (hold.is_out and not self._view.live)
        mending = if_repaired and hold.state != "waiting" and mends_itself(hold, self._view)
        return "warning" if (if_drained and drained) or mending else incident.severity

    def _page(self, incident: Incident, severity: Severity, holds: list[Hold]) -> Page:
        place = incident.place
        names = {"incident": incident.id, "target": incident.target, "rack": place.rack}
        names |= {"kind": incident.kind, "node": place.node}
        found = self._findings.of(incident.id)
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
            drain=drain_text(incident.kind, holds or self._out_already(incident)),
            links=links_of(self._view.topology.site, names, next(iter(incident.evidence), None)),
            incident=incident.id,
            target=incident.target,
            rack=place.rack,
            node=place.node,
            relayed=not holds and all(each.finding.rule == ALERT_RULE for each in found),
        )

    def _out_already(self, incident: Incident) -> list[Hold]:
        """The holds that another fault or a person has put on its node or its rack."""
        place = incident.place
        near = filter(None, map(self._state.holds.get, (place.node, place.rack)))
        return [each for each in near if bears_on(each, incident, places_of(incident))]

    def _end(self, name: str, why: str, merged: bool = False) -> None:
        known = self._state.alerts.get(name)
        self._delivery.resolve(name, why)
        if known and known.storm:
            self.storms.stir(known.storm, may_end=not merged)
