"""The controller's I/O, on other threads, so that a slow call delays nothing else."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import assert_never

from rackwatch.control import scheduler_names
from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import Order, Pager, Refused, Scheduler, TryLater
from rackwatch.control.controller import Appended, Input
from rackwatch.control.drains.lifecycle import Outcome
from rackwatch.control.paging.delivery import Delivered
from rackwatch.control.state import State
from rackwatch.core.decisions import Decision, Delivery
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Finding, stable_id
from rackwatch.core.frames import encode_record
from rackwatch.core.holds import Effect, Hold
from rackwatch.core.pages import Page
from rackwatch.core.records import Event, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.workers.controller.attempts import SOON_MS, attempt, text_of
from rackwatch.pipeline.workers.controller.page_queue import PageQueue
from rackwatch.pipeline.workers.controller.scheduler_link import Listed, SchedulerLink
from rackwatch.pipeline.workers.controller.tasks import perform

HEARTBEAT_MS = 60_000

_Give = Callable[[Scheduler, Order, Hold], Outcome]


class Effects:
    """The hands of one leading controller: drains, releases, tasks, pages and listings.

    It is told only of what that controller has recorded, starts each intent once, and reports back
    through `results`.
    """

    def __init__(
        self,
        site: Site,
        adapters: Adapters,
        log: Log,
        state: State,
        clock_ms: Callable[[], int],
        failures: Counter[str],
    ) -> None:
        self._log, self._state, self._clock_ms = log, state, clock_ms
        self._failures = failures
        self._results: queue.SimpleQueue[Input | Listed] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._begun: dict[str, int] = {}  # Each hold's latest effect.
        self._tasks: dict[str, threading.Event] = {}  # By hold; setting one calls it off.
        self._queues: dict[str, PageQueue] = {}
        self._posted: set[tuple[str, str]] = set()  # By action and pager, until that answers.
        self._links: dict[str, SchedulerLink] = {}  # By scheduler.
        self._heartbeat_due_ms = 0
        self._configure(Topology(site), adapters)
        self._append_events(state.owed_events)

    def reconfigure(self, site: Site, adapters: Adapters) -> None:
        topology = Topology(site)
        for name in topology.schedulers_changed(self._topology) & self._links.keys():
            self._links[name].retell_jobs()
        self._configure(topology, adapters)

    def _configure(self, topology: Topology, adapters: Adapters) -> None:
        self._site = site = topology.site
        self._adapters, self._topology = adapters, topology
        # One that has gone keeps its link, to which a reading may yet come back.
        for name in adapters.schedulers.keys() - self._links.keys():
            self._links[name] = SchedulerLink(
                name, self._state, self._clock_ms, self._results.put, self._append_jobs
            )
        for name, link in self._links.items():
            link.reconfigure(topology, adapters.schedulers.get(name))
        wanted = adapters.pagers if site.actions.paging.enabled else {}
        for name in self._queues.keys() - wanted.keys():
            self._queues.pop(name).close()
            self._posted = {(action, pager) for action, pager in self._posted if pager != name}
        for name, each in wanted.items():
            pager = _CountedPager(each, self._failures)
            if name not in self._queues:
                self._queues[name] = self._new_queue(name, pager)
            self._queues[name].pager = pager
        self._post(self._state.outbox)

    def _new_queue(self, name: str, pager: Pager) -> PageQueue:
        owed = [each for each in self._state.outbox.values() if name in each.pagers]
        unsent = {each.page.key for each in owed}
        sent = (alert.page for alert in self._state.alerts.values() if name in alert.pagers)
        return PageQueue(name, pager, (p for p in sent if p.key not in unsent), self._results.put)

    def start(self, decision: Decision) -> None:
        """Carries out the intents of a decision that is in the log."""
        for hold in decision.holds.values():
            goes_on = hold.errand and self._begun.get(hold.id) == hold.errands
            if not goes_on and (stop := self._tasks.pop(hold.id, None)):
                stop.set()
            if not hold.errand:
                self._begun.pop(hold.id, None)
            elif not goes_on:
                self._begun[hold.id] = hold.errands
                self._begin(hold, hold.errand)
        self._post(decision.outbox)
        self._append_events(decision.owed_events)

    def _append_events(self, events: Mapping[str, Event | None]) -> None:
        for command_id, event in events.items():
            if event:
                self._spawn(partial(self._append_event, command_id, event))

    def _append_event(self, command_id: str, event: Event) -> None:
        """A full telemetry log must not hold up the controller, so this waits on its own thread."""
        message = self._topology.log_key(owner_of(event.device)), encode_record(event)
        append = partial(self._log.append, "telemetry", [message])
        while attempt("tell the detectors of a clear", append):
            if self._closed.wait(SOON_MS / 1000):
                return
        self._results.put(Appended(command_id))

    def _post(self, outbox: Mapping[str, Delivery | None]) -> None:
        for action_id, delivery in outbox.items():
            for name in delivery.pagers if delivery else ():
                if delivery and name in self._queues and (action_id, name) not in self._posted:
                    self._posted.add((action_id, name))
                    self._queues[name].add(delivery)

    def _begin(self, hold: Hold, effect: Effect) -> None:
        link = self._links[hold.scheduler]
        names = link.their_names(hold.errand_nodes)
        match effect:
            case "drain":
                self._spawn(partial(self._order, link, hold, names, _drain))
            case "release":
                self._spawn(partial(self._order, link, hold, names, _release))
            case "evidence" | "repair" | "check":
                stop = self._tasks[hold.id] = threading.Event()
                self._spawn(partial(self._perform, link, hold, names, stop))
            case _:
                assert_never(effect)

    def tend(self, working: bool) -> None:
        """Starts what is due by the clock. The heartbeat is sent only while all is `working`."""
        now_ms, adapters = self._clock_ms(), self._adapters
        for link in self._links.values():
            for work in link.due(now_ms):
                self._spawn(work)
        if adapters.heartbeat and working and now_ms >= self._heartbeat_due_ms:
            self._heartbeat_due_ms = now_ms + HEARTBEAT_MS
            self._spawn(partial(attempt, "send the heartbeat", adapters.heartbeat))

    def _append_jobs(self, news: list[Inventory]) -> None:
        messages = [(self._topology.log_key(each.node), encode_record(each)) for each in news]
        if messages and not self._closed.is_set():
            self._log.append("telemetry", messages)

    def hurry(self) -> None:
        """Makes all that `tend` times due, because the clock has jumped."""
        self._heartbeat_due_ms = 0
        for link in self._links.values():
            link.hurry()

    def results(self, arriving: Sequence[Finding]) -> list[Input]:
        """`arriving` may bring our names for nodes, by which the readings are given."""
        taken: list[Input] = []
        for result in [self._results.get() for _ in range(self._results.qsize())]:
            if isinstance(result, Listed):
                reading = self._links[result.scheduler].take(result, arriving)
                taken += [reading] if result.scheduler in self._adapters.schedulers else []
                continue
            if isinstance(result, Delivered):  # If refused, it may be posted again at once.
                self._posted.discard((result.action_id, result.pager))
            elif isinstance(result, Outcome) and _wants_more(result):
                wait_ms = SOON_MS << min(result.hold.errands - 1, 8)
                self._links[result.hold.scheduler].read_within(wait_ms)
            taken.append(result)
        renamed = (self._links[name].renamed(arriving) for name in self._adapters.schedulers)
        return [*taken, *filter(None, renamed)]

    def close(self) -> None:
        self._closed.set()
        for stop in self._tasks.values():
            stop.set()
        for page_queue in self._queues.values():
            page_queue.close()

    def _spawn(self, work: Callable[[], object]) -> None:
        threading.Thread(target=work, name="effect", daemon=True).start()

    def _order(
        self, link: SchedulerLink, hold: Hold, matched: Mapping[str, str], give: _Give
    ) -> None:
        scheduler, incident = link.scheduler, next(iter(hold.incidents), "")
        names = tuple(matched[node] for node in hold.errand_nodes)
        # A receiver that has seen an order before takes it for a repeat, and would not act again.
        identity = stable_id(hold.id, hold.retakes) if hold.retakes else hold.id
        order = Order(identity, hold.target, names, hold.cause, hold.kind, incident, hold.rack)
        order = replace(order, rebooted=hold.mending.has_rebooted, ends_jobs=hold.mending.ends_jobs)

        def call() -> None:
            if scheduler is None:
                raise UnavailableError("the site file no longer names a scheduler")
            self._results.put(give(scheduler, order, hold))

        with link.order_slots:
            if self._closed.is_set():
                return
            if error := attempt(f"{hold.errand} {hold.target!r}", call):
                self._failures["failed_drains"] += 1
                after_s = (isinstance(error, TryLater) and error.after_s) or 0
                for_good = isinstance(error, Refused)
                self._results.put(Outcome(hold, {}, text_of(error), for_good, after_s))

    def _perform(
        self, link: SchedulerLink, hold: Hold, names: Mapping[str, str], stop: threading.Event
    ) -> None:
        """Repairs have a budget of their own, and must not wait behind an hour of checks."""
        with link.check_slots if hold.errand == "check" else nullcontext():
            result = perform(hold, names, self._adapters, self._site.actions, stop)
        if not stop.is_set():
            self._results.put(Outcome(hold, result=result))


@dataclass(frozen=True, slots=True)
class _CountedPager:
    pager: Pager
    failures: Counter[str]

    def deliver(self, page: Page) -> None:
        try:
            self.pager.deliver(page)
        except Exception:
            self.failures["failed_pages"] += 1
            raise

    def refresh(self, firing: Sequence[Page]) -> None:
        self.pager.refresh(firing)


def _wants_more(outcome: Outcome) -> bool:
    return bool(outcome.error) or any(node.unfinished for node in outcome.nodes.values())


def _drain(scheduler: Scheduler, order: Order, hold: Hold) -> Outcome:
    matched = dict(zip(hold.errand_nodes, order.nodes, strict=True))
    return Outcome(hold, scheduler_names.by_our_names(scheduler.drain(order), matched))


def _release(scheduler: Scheduler, order: Order, hold: Hold) -> Outcome:
    scheduler.release(replace(order, reason=hold.detail))
    return Outcome(hold)
