"""Pages about Rackwatch's own work: a spent budget, a failing scheduler or repair, old holds."""

from collections import defaultdict

from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.drains.guards import BUDGETS
from rackwatch.control.paging.delivery import PageDelivery
from rackwatch.control.paging.links import links_of
from rackwatch.control.paging.wording import MAX_MEMBERS, some_of
from rackwatch.control.state import State
from rackwatch.control.timers import Timers
from rackwatch.core.findings import Severity, stable_id
from rackwatch.core.holds import DEFAULT_SCHEDULER, Hold
from rackwatch.core.pages import Page

FAILURES_TO_PAGE = 3

_SCHEDULER = "scheduler"
_REPAIR = "repair "  # With a hold's id, the name of its repair's alert.
_NEEDS = {
    "healthy": "not yet healthy",
    "check": "needs its check",
    "repair": "needs a repair",
    "person": "needs a person",
}


class SelfAlerts:
    """The pages that Rackwatch raises about its own work.

    A trouble of the site has one page however many holds share it, which resolves when none does.
    """

    def __init__(self, state: State, view: ClusterView, delivery: PageDelivery) -> None:
        self.timers = Timers()
        self._state, self._view, self._delivery = state, view, delivery

    def review(self) -> None:
        holds = self._state.holds.values()
        waiting = [hold for hold in holds if hold.state == "waiting"]
        self._budgets([hold for hold in waiting if hold.guard in BUDGETS])
        self._scheduler([hold for hold in holds if hold.failures or hold.guard == "refused"])
        # In `observe` nobody counts on Rackwatch to mend a node, so nobody need be told.
        repairs = self._view.settings.repair.mode != "observe"
        self._repairs({_REPAIR + h.id: h for h in holds if repairs and h.mending.trouble})
        self._remind([hold for hold in holds if hold.is_real or hold.retakes])

    def _budgets(self, blocked: list[Hold]) -> None:
        for budget in BUDGETS:
            name, holds = f"budget {budget}", [hold for hold in blocked if hold.guard == budget]
            # A queue that moves from one budget to another is still the same trouble.
            known = self._state.alerts.get(name)
            members = set(known.page.members) if known else set()
            if untold := [hold for hold in holds if not self._is_told(hold, name)]:
                summary = (
                    f"Drains are waiting, because {untold[0].detail}; look for a shared cause, "
                    "then approve or reject them."
                )
                real = any(self._view.mode(hold.kind) != "observe" for hold in untold)
                self._fire(name, "budget", "critical", summary, untold, real)
            elif not holds and not any(hold.target in members for hold in blocked):
                self._delivery.resolve(name, "no drain waits for it any more")

    def _is_told(self, hold: Hold, name: str) -> bool:
        """Whether another page has said that this drain waits."""
        alerts = self._state.alerts
        others = (alerts.get(f"budget {each}") for each in BUDGETS if f"budget {each}" != name)
        if any(each and each.page.opened_ms >= hold.since_ms for each in others):
            return True
        own = map(alerts.get, hold.incidents if hold.scope == "rack" else ())
        return any(a and not a.kept_back and a.page.at_ms >= hold.since_ms for a in own)

    def _scheduler(self, holds: list[Hold]) -> None:
        """A page for each scheduler, so that a second one that fails is news."""
        stuck = defaultdict(list)
        for hold in holds:
            if hold.failures >= FAILURES_TO_PAGE or hold.guard == "refused":
                own = self._view.scheduler_of(hold).name
                stuck[_SCHEDULER + f" {own}" * (own != DEFAULT_SCHEDULER)].append(hold)
        for name in [n for n in self._state.alerts if n.startswith(_SCHEDULER) and n not in stuck]:
            self._delivery.resolve(name, "no drain or release is failing")
        for name, failing in stuck.items():
            why = failing[0].error or failing[0].detail
            summary = f"The scheduler is not carrying out drains or releases: {why}"
            self._fire(name, "scheduler", "critical", summary, failing)

    def _repairs(self, troubled: dict[str, Hold]) -> None:
        """A page for each node, since its fault's own page may have resolved at a boot."""
        alerts = self._state.alerts
        for name in [name for name in alerts if name.startswith(_REPAIR) and name not in troubled]:
            self._delivery.resolve(name, "the node is back, or a person has taken it over")
        for name, hold in troubled.items():
            summary = f"{hold.target} is not mended: {hold.mending.trouble} ({hold.cause})."
            if name in alerts and alerts[name].page.summary != summary:
                self._delivery.resolve(name, "a new page follows")
            self._fire(name, "repair", "critical", summary, [hold], about=hold)

    def _remind(self, holds: list[Hold]) -> None:
        """One list, sent again each period while there is anything on it."""
        now_ms = self._state.now_ms
        period_ms = int(self._view.settings.release.remind_s * 1000)
        old = [hold for hold in holds if hold.opened_ms + period_ms <= now_ms]
        known = self._state.alerts.get("holds")
        if known and not (old and now_ms < known.page.opened_ms + period_ms):
            self._delivery.resolve("holds", "a new list follows" if old else "no old hold is left")
        if old:
            listed = some_of([f"{hold.target} ({_NEEDS[hold.gate]})" for hold in old])
            summary = f"Held for over {period_ms / 3_600_000:g} hours: {listed}; clear or release."
            self._fire("holds", "holds", "warning", summary, old)
        sent = self._state.alerts.get("holds")
        starts = [sent.page.opened_ms] if sent else [hold.opened_ms for hold in holds]
        self.timers.add(min(starts) + period_ms if starts else None, "holds")

    def _fire(
        self,
        name: str,
        target: str,
        severity: Severity,
        summary: str,
        holds: list[Hold],
        real: bool = True,
        about: Hold | None = None,
    ) -> None:
        now_ms, kind = self._state.now_ms, f"rackwatch.{target}"
        page = Page(
            key=stable_id(name, now_ms, holds[0].id, holds[0].revision),
            event="trigger",
            at_ms=now_ms,
            opened_ms=now_ms,
            kind=kind,
            severity=severity,
            target=about.target if about else target,
            node=about.target if about else "",
            rack=about.rack if about else "",
            summary=summary,
            members=tuple(hold.target for hold in holds[:MAX_MEMBERS]),
            links=links_of(self._view.topology.site, {"kind": kind, **_names(about)}),
        )
        # Nobody else will say these things, so one that no route takes goes to every pager.
        routed = self._delivery.routes(page.kind, severity)
        pagers = self._delivery.pagers(page) if routed else self._view.pagers
        self._delivery.fire(name, page, next(iter(holds[0].incidents), ""), pagers if real else ())


def _names(hold: Hold | None) -> dict[str, str]:
    if not hold:
        return {}
    incident = next(iter(hold.incidents), "")
    return {"incident": incident, "target": hold.target, "node": hold.target, "rack": hold.rack}
