"""The controller: findings, commands, outcomes and the time go in, and decisions come out."""

from collections.abc import Iterable
from dataclasses import dataclass

from rackwatch.control.clock_steps import follow_step
from rackwatch.control.cluster_view import ClusterView, Wiring
from rackwatch.control.commands import CommandHandler
from rackwatch.control.drains import reconcile, transitions
from rackwatch.control.drains.guards import BUDGETS
from rackwatch.control.drains.lifecycle import HoldLifecycle, Outcome
from rackwatch.control.incidents.lifecycle import IncidentLifecycle
from rackwatch.control.paging.delivery import Delivered, PageDelivery
from rackwatch.control.paging.policy import PagingPolicy
from rackwatch.control.paging.self_alerts import SelfAlerts
from rackwatch.control.recall import recall
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.control.site_audit import audit_site
from rackwatch.control.state import State
from rackwatch.control.watchdog import troubles
from rackwatch.core.commands import Command
from rackwatch.core.decisions import Pulse, Recollection
from rackwatch.core.findings import Finding, Renewal, dating_of
from rackwatch.core.holds import Hold
from rackwatch.core.settings.site import Site

_SET_BACK_MS = 5000  # Less than this is only two hosts' clocks, and is waited out.


@dataclass(frozen=True, slots=True)
class Appended:
    """Word that the event which a command left owing is in the telemetry log."""

    command_id: str


Input = (
    Finding
    | Renewal
    | Pulse
    | Command
    | SchedulerReading
    | Outcome
    | Delivered
    | Appended
    | Recollection
)


class Controller:
    """The decision-maker: it turns findings into incidents, holds and pages.

    It does no I/O and reads no clock. All that it decides is a change to `state`, which a worker
    records and then carries out. With no `wiring` it is a replay's, and only plans what `auto`
    would do.
    """

    def __init__(
        self, site: Site, state: State | None = None, wiring: Wiring | None = None
    ) -> None:
        self.state = state = state or State()
        self.view = ClusterView(site, wiring)
        self.view.nodes_seen = sum(state.marks.gpu_nodes.values())
        self._unaudited = site if wiring else None
        for hold in [each for each in state.holds.values() if each.errand]:
            # Whoever was carrying it out is gone, and the scheduler will say how far they got.
            state.hold(transitions.next_revision(transitions.abandon_effect(hold)))
        self._assemble()

    def reconfigure(self, site: Site, wiring: Wiring | None = None) -> None:
        self.view.reconfigure(site, wiring)
        self._unaudited = site if wiring else None
        self._assemble()

    def follow_step(self, step_ms: int) -> None:
        """The service's clock has jumped. No timer runs any shorter or longer for that."""
        follow_step(self.state, step_ms)
        self.view.follow_step()
        self._assemble()

    def troubles(self) -> dict[str, str]:
        return troubles(self.state, self.view)

    def _assemble(self) -> None:
        state, view = self.state, self.view
        self._incidents = IncidentLifecycle(state, view)
        self._holds = HoldLifecycle(state, view, self._incidents)
        self._commands = CommandHandler(state, view, self._incidents, self._holds)
        self._delivery = PageDelivery(state, view)
        self._paging = PagingPolicy(state, view, self._incidents.findings, self._delivery)
        self._self_alerts = SelfAlerts(state, view, self._delivery)
        self._delivery.drop_undeliverable()
        self._delivery.timers.add(state.now_ms, "")
        self._targets = set(state.holds)  # The holds to review next.
        self._has_new_reading = False
        self._self_alerts.timers.add(state.now_ms, "")

    def apply(self, inputs: Iterable[Input], now_ms: int) -> None:
        """Takes what became known at `now_ms`, having first done what fell due."""
        state = self.state
        if self.view.live and now_ms < state.now_ms - _SET_BACK_MS:
            self.follow_step(now_ms - state.now_ms)
        self.view.away_until_ms = self.view.away_until_ms or now_ms - 1
        while (wake_ms := self._wake_ms()) is not None and wake_ms < now_ms:
            state.now_ms = max(state.now_ms, wake_ms)
            self._incidents.settle()
            if not self.view.live:  # A live one that has been away must act by today's facts.
                self._act()
        state.now_ms = max(state.now_ms, now_ms)
        if self._unaudited:
            audit_site(state, self._unaudited)
            self._unaudited = None
        for each in inputs:
            self._take(each)
        self._incidents.settle()
        self._act()

    def flush(self) -> None:
        """Opens whatever is still waiting for a shared cause, and resolves nothing."""
        self._incidents.findings.hurry()
        self.apply([], self.state.now_ms)

    def _wake_ms(self) -> int | None:
        timers = [self._incidents.findings.timers]
        if not self.view.live:
            timers += self.state.marks.timers, self._holds.timers, self._paging.timers
            timers += self._paging.storms.timers, self._self_alerts.timers
        return min((each.next_ms for each in timers if each.next_ms is not None), default=None)

    def _take(self, given: Input) -> None:
        state = self.state
        if isinstance(given, Finding | Renewal | Command) and not state.see(given.id):
            return
        match given:
            case Finding():
                self._incidents.findings.take(given)
            case Renewal():
                self._renew(given)
            case Command():
                self._incidents.settle()
                self._commands.take(given)
                self._review_all_that_waits()
            case Pulse():
                self._take_pulse(given)
            case SchedulerReading():
                self._take_reading(given)
            case Outcome():
                self._holds.take(given)
            case Delivered():
                self._delivery.take(given)
            case Appended():
                state.owe_event(given.command_id, None)
            case Recollection() if state.marks.recalling:
                self._recall(given)

    def _take_pulse(self, pulse: Pulse) -> None:
        marks, now_ms = self.state.marks, self.state.now_ms
        marks.note_gpu_nodes(pulse.partition, pulse.gpu_nodes, now_ms)
        self.view.nodes_seen = sum(marks.gpu_nodes.values())
        if self.view.take_pulse(pulse, now_ms):
            self._targets.update(self.state.holds)
        holds = self.state.holds.values()
        self._targets.update(h.target for h in holds if h.check and h.check.state == "judging")

    def _take_reading(self, reading: SchedulerReading) -> None:
        scheduler = self.view.schedulers[reading.scheduler]
        self._incidents.findings.unsettle_silent(scheduler.take_reading(reading))
        self._holds.budgets.recount()
        self._targets.update(self.state.holds)
        self._has_new_reading |= not reading.error

    def _renew(self, renewal: Renewal) -> None:
        state, dating, node = self.state, dating_of(renewal), renewal.target
        ended = self._incidents.findings.renew(renewal)
        is_history = dating.certain and dating.true_ms < (state.marks.boot_ms(node) or 0)
        if renewal.change == "misdated":
            latest_ms = dating.true_ms + dating.age_ms
            state.marks.note_misdated(node, latest_ms, state.now_ms)
            self._retake(node, dating.true_ms, latest_ms)
        elif renewal.is_boot and not is_history:
            state.marks.note_boot(renewal, state.now_ms)
            self._retake(node, dating.true_ms, dating.true_ms)
        self._holds.take_renewal(renewal, ended)

    def _retake(self, node: str, earliest_ms: int, latest_ms: int) -> None:
        for hold in reconcile.after_boot(node, earliest_ms, latest_ms, self.state, self.view):
            self._holds.recorder.put(hold)

    def _recall(self, stored: Recollection) -> None:
        self._incidents.settle()
        self._act()
        recall(self.state, stored)
        for sent in stored.pages:
            self._delivery.recall(sent)
        for hold in self.state.holds.values():
            self._holds.budgets.recall(hold)
        for hold in (*stored.repaired, *self.state.holds.values()):
            self._holds.budgets.count_repairs(hold)
        self._assemble()
        self._has_new_reading = True

    def _review_all_that_waits(self) -> None:
        state = self.state
        self._targets.update(state.holds)
        for name, alert in state.alerts.items():
            if alert.kept_back and not alert.storm:
                self._paging.timers.add(state.now_ms, name)

    def _act(self) -> None:
        """Holds come first, so that a page can say how its drain stands."""
        state, lifecycle, now_ms = self.state, self._incidents, self.state.now_ms
        state.expire_silences()
        if state.marks.expire(now_ms):
            self._holds.budgets.recount()
            self._targets |= self._queued()
        self._targets.update(self._holds.timers.take(now_ms), lifecycle.targets)
        for place in lifecycle.findings.stirred:
            cooled = () if place.rack else self.view.topology.racks_of_cdu.get(place.cdu, ())
            self._review_if_known(place.node, place.rack, *(rack.name for rack in cooled))
        changed = self._review_holds()
        due = [*self._paging.timers.take(now_ms), *(i for hold in changed for i in hold.incidents)]
        incidents = lifecycle.incidents | {
            each: state.open[each] for each in (*due, *lifecycle.incidents) if each in state.open
        }
        paged = (i for i in incidents.values() if (a := state.alerts.get(i.id)) and not a.kept_back)
        explaining = {incident.merged_into for incident in paged}
        # Those that have ended go last, so that a cause's page is up before its symptom's is down.
        for incident in sorted(
            incidents.values(), key=lambda i: (i.resolved_ms or 0, i.opened_ms, i.target, i.id)
        ):
            self._paging.review(incident, explains_a_page=incident.id in explaining)
        self._paging.storms.review()
        if self._self_alerts.timers.take(now_ms) or changed:
            self._self_alerts.review()
        if self._delivery.timers.take(now_ms):
            self._delivery.resend()
        lifecycle.targets.clear()
        lifecycle.incidents.clear()
        lifecycle.findings.stirred.clear()

    def _review_holds(self) -> list[Hold]:
        """Goes on until nothing changes, since one hold's change can free or cover another."""
        recorder, changed = self._holds.recorder, list[Hold]()
        while self._targets or recorder.changed or self._has_new_reading:
            targets, self._targets = self._targets, set()
            for target in sorted(targets, key=self._turn):
                self._holds.review(target)
            if self._has_new_reading:
                self._has_new_reading = False
                for hold in reconcile.strays(self.state, self.view):
                    recorder.put(hold)
            for hold in recorder.changed.values():
                self._targets.add(hold.target)
                self._review_if_known(hold.rack, *hold.nodes)
            if any(hold.state == "ended" for hold in recorder.changed.values()):
                self._targets |= self._queued()
            changed += recorder.changed.values()
            recorder.changed.clear()
        return changed

    def _review_if_known(self, *targets: str) -> None:
        holds, wanted = self.state.holds, self._incidents.wanted
        self._targets.update(each for each in targets if each in holds or each in wanted)

    def _queued(self) -> set[str]:
        return {target for target, hold in self.state.holds.items() if hold.guard in BUDGETS}

    def _turn(self, target: str) -> tuple[int, int, str]:
        """A rack is drained before its nodes, and released after them. Nodes take turns."""
        hold = self.state.holds.get(target)
        rank = 0
        if target in self.view.topology.racks:
            rank = 1 if hold and hold.is_real else -1
        return rank, hold.opened_ms if hold else self.state.now_ms, target
