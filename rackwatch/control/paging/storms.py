"""One page that stands for many incidents of one kind."""

from dataclasses import replace

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.incidents.causes import Cause, Scope
from rackwatch.control.paging.delivery import PageDelivery
from rackwatch.control.paging.links import links_of
from rackwatch.control.paging.wording import drain_standing, drain_text
from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.findings import stable_id
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import LEAK
from rackwatch.core.pages import STORM, Page

_CROWDS = (Scope.NODE_CROWD, Scope.RACK_CROWD)


class Storms:
    """The pages that stand in for the incidents beyond the first few of a kind.

    A storm's page says how its incidents' drains stand. It ends when the last of them clears. If
    that one only merges into another, more may be coming, so the storm stays for a window longer.
    """

    def __init__(self, state: State, view: ClusterView, delivery: PageDelivery) -> None:
        self.timers = Timers()
        self._state, self._view, self._delivery = state, view, delivery
        self._stirred: dict[str, bool] = {}  # By storm, whether it may end now.
        for name, alert in state.alerts.items():
            if alert.page.target == STORM and not alert.page.incident:
                self.stir(name, may_end=False)

    def stir(self, storm: str, may_end: bool = True) -> None:
        """Has it reviewed, because something about one of its incidents has changed."""
        self._stirred[storm] = may_end and self._stirred.get(storm, True)

    def fold(self, incident: Incident, page: Page, explains_a_page: bool) -> bool:
        """Counts a new page, and says whether it went into a storm instead.

        A cause that takes the place of a page must be heard, but a mere crowd tells nothing new.
        """
        state, settings = self._state, self._view.settings.paging
        scope = Cause.parse(incident.cause).scope
        if page.kind == LEAK:
            return False
        if scope in _CROWDS and (storm := self._raging(self._recent("node", page))):
            return self._keep_back(incident, page, storm)
        if explains_a_page:
            return False
        # A CDU is not one more of its racks, nor a rack one more of its nodes.
        reach = max(scope, Scope.NODE).name.lower()
        recent, storm = self._recent(reach, page), ""
        if len(recent) >= settings.storm_pages:
            storm = self._raging(recent) or self._open(incident, page)
        until_ms = state.now_ms + int(settings.storm_window_s * 1000)
        state.marks.count_page(reach, page, storm, state.now_ms, until_ms)
        return bool(storm) and self._keep_back(incident, page, storm)

    def review(self) -> None:
        state = self._state
        stirred = dict.fromkeys(self.timers.take(state.now_ms), True) | self._stirred
        self._stirred = {}
        for storm, may_end in stirred.items():
            members = [name for name, alert in state.alerts.items() if alert.storm == storm]
            if members and storm in state.alerts:
                self._tell(storm, [state.open[each] for each in members if each in state.open])
            elif may_end:
                self._delivery.resolve(storm, "all of the storm's incidents have ended")
            else:
                window_ms = int(self._view.settings.paging.storm_window_s * 1000)
                self.timers.add(state.now_ms + window_ms, storm)

    def _recent(self, reach: str, page: Page) -> list[str]:
        recent = self._state.marks.recent_pages(reach, page)
        return [storm for key, storm in recent.items() if key != page.key]

    def _raging(self, recent: list[str]) -> str:
        """A storm from last week may still be open, and must not swallow a new one."""
        return next((each for each in reversed(recent) if each in self._state.alerts), "")

    def _keep_back(self, incident: Incident, page: Page, storm: str) -> bool:
        self._delivery.keep_back(incident.id, page, incident.id, "folded into a storm", storm)
        self.stir(storm)
        return True

    def _open(self, incident: Incident, first: Page) -> str:
        settings = self._view.settings.paging
        storm = replace(
            first,
            key=stable_id("storm", first.key, first.severity),
            target=STORM,
            summary=f"More than {settings.storm_pages} {first.kind} incidents have opened in "
            f"{settings.storm_window_s / 60:g} minutes, so this page stands for the rest; see "
            f"`rackwatch incidents`. The first of them: {first.summary}",
            incident="",
            node="",
            links=links_of(self._view.topology.site, {"kind": first.kind}),
        )
        standing = drain_standing(self._state.holds_of([incident]))
        pagers = self._delivery.pagers(storm)
        self._delivery.fire(storm.key, storm, first.incident, pagers, standing)
        return storm.key

    def _tell(self, storm: str, incidents: list[Incident]) -> None:
        """Pagers, routes and drains may have changed since the storm opened."""
        alert, holds = self._state.alerts[storm], self._state.holds_of(incidents)
        drain, relayed = drain_text(alert.page.kind, holds), alert.page.relayed and not holds
        page = replace(alert.page, at_ms=self._state.now_ms, drain=drain, relayed=relayed)
        pagers = self._delivery.pagers(page)
        self._delivery.fire(storm, page, alert.incident, pagers, drain_standing(holds))
