"""The controller's I/O, on other threads, so that a slow call delays nothing else."""

import logging
import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, assert_never

from rackwatch.control import scheduler_names
from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import (
    JobLister,
    NodeState,
    Order,
    Pager,
    Refused,
    Scheduler,
    TryLater,
)
from rackwatch.control.cluster_view import SchedulerReading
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
from rackwatch.pipeline.workers.controller.job_news import JobNews
from rackwatch.pipeline.workers.controller.page_queue import PageQueue
from rackwatch.pipeline.workers.controller.tasks import perform

logger = logging.getLogger(__name__)

HEARTBEAT_MS = 60_000
SOON_MS = 2000  # After a failure, the scheduler is read again this soon, and twice as late next.

_ORDERS_AT_ONCE, _CHECKS_AT_ONCE = 10, 4


class _Listed(NamedTuple):
    """The scheduler's nodes, by its own names. None if it has no state to read."""

    began_ms: int
    nodes: Mapping[str, NodeState] | None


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
        self._results: queue.SimpleQueue[Input | _Listed] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._order_slots = threading.Semaphore(_ORDERS_AT_ONCE)
        self._check_slots = threading.Semaphore(_CHECKS_AT_ONCE)
        self._begun: dict[str, int] = {}  # Each hold's latest effect.
        self._tasks: dict[str, threading.Event] = {}  # By hold; setting one calls it off.
        self._queues: dict[str, PageQueue] = {}
        self._posted: set[tuple[str, str]] = set()  # By action and pager, until that answers.
        self._reading = False
        self._listed: _Listed | None = None
        self._heartbeat_due_ms = self._jobs_due_ms = 0
        self._job_news, self._listing_jobs = JobNews(), False
        self.reconfigure(site, adapters)
        self._append_events(state.owed_events)

    def reconfigure(self, site: Site, adapters: Adapters) -> None:
        self._site, self._adapters, self._topology = site, adapters, Topology(site)
        self._matched = site.scheduler_names  # The scheduler's names, by ours.
        if self._listed:
            self._match(self._listed, ())
        self._reading_due_ms = 0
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
        while _attempt("tell the detectors of a clear", append):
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
        match effect:
            case "drain":
                self._spawn(partial(self._order, hold, self._drain))
            case "release":
                self._spawn(partial(self._order, hold, self._release))
            case "evidence" | "repair" | "check":
                stop = self._tasks[hold.id] = threading.Event()
                self._spawn(partial(self._perform, hold, stop))
            case _:
                assert_never(effect)

    def tend(self, working: bool) -> None:
        """Starts what is due by the clock. The heartbeat is sent only while all is `working`."""
        now_ms, adapters = self._clock_ms(), self._adapters
        if adapters.scheduler and not self._reading and now_ms >= self._reading_due_ms:
            self._reading = True
            self._reading_due_ms = now_ms + int(self._site.actions.read_scheduler_s * 1000)
            self._spawn(partial(self._read_scheduler, adapters.scheduler, now_ms))
        if isinstance(adapters.scheduler, JobLister):
            self._tend_jobs(adapters.scheduler, now_ms)
        if adapters.heartbeat and working and now_ms >= self._heartbeat_due_ms:
            self._heartbeat_due_ms = now_ms + HEARTBEAT_MS
            self._spawn(partial(_attempt, "send the heartbeat", adapters.heartbeat))

    def _tend_jobs(self, scheduler: JobLister, now_ms: int) -> None:
        nodes = self._listed and self._listed.nodes
        is_due = now_ms >= self._jobs_due_ms and not self._listing_jobs
        if scheduler.list_jobs_s and nodes and is_due:
            self._listing_jobs = True
            self._jobs_due_ms = now_ms + int(scheduler.list_jobs_s * 1000)
            self._spawn(partial(self._list_jobs, scheduler, nodes))

    def _list_jobs(self, scheduler: JobLister, nodes: Mapping[str, NodeState]) -> None:
        """It shares no slot or queue with a drain, and waits for the telemetry log by itself."""

        def tell() -> None:
            jobs = scheduler.jobs()
            self._job_news.tell(self._clock_ms(), jobs, nodes, self._append_jobs)

        _attempt("list the scheduler's jobs", tell)
        self._listing_jobs = False

    def _append_jobs(self, news: list[Inventory]) -> None:
        matched, log_key = self._matched, self._topology.log_key
        # A name of the scheduler's that is ours for another node must not reach that node.
        ours = dict.fromkeys(matched, "") | {theirs: name for name, theirs in matched.items()}
        named = (replace(each, node=ours.get(each.node, each.node)) for each in news)
        messages = [(log_key(each.node), encode_record(each)) for each in named if each.node]
        if messages and not self._closed.is_set():
            self._log.append("telemetry", messages)

    def hurry(self) -> None:
        """Makes all that `tend` times due, because the clock has jumped."""
        self._reading_due_ms = self._heartbeat_due_ms = self._jobs_due_ms = 0
        self._listed = None

    def results(self, arriving: Sequence[Finding]) -> list[Input]:
        """A finding may bring our name for a node, and then the last reading comes again by it."""
        came = [self._results.get() for _ in range(self._results.qsize())]
        taken = [self._named(e, arriving) if isinstance(e, _Listed) else e for e in came]
        for result in taken:
            wait_ms = None
            if isinstance(result, Delivered):  # If refused, it may be posted again at once.
                self._posted.discard((result.action_id, result.pager))
            elif isinstance(result, SchedulerReading):
                self._reading, self._listed = False, None if result.error else self._listed
                wait_ms = SOON_MS if result.error else None
            elif isinstance(result, Outcome) and _wants_more(result):
                wait_ms = SOON_MS << min(result.hold.errands - 1, 8)
            if wait_ms:
                self._reading_due_ms = min(self._reading_due_ms, self._clock_ms() + wait_ms)
        if (listed := self._listed) and self._has_new_name(listed, arriving):
            taken.append(self._named(listed, arriving))
        return taken

    def _has_new_name(self, listed: _Listed, arriving: Sequence[Finding]) -> bool:
        unknown = {each.place.node for each in arriving} - {"", *self._matched}
        if not listed.nodes or all(node in listed.nodes for node in unknown):
            return False
        before = self._matched
        self._match(listed, arriving)
        return self._matched != before

    def _match(self, listed: _Listed, arriving: Iterable[Finding]) -> None:
        in_use = scheduler_names.nodes_in_use(self._state, arriving)
        self._matched = scheduler_names.match(self._topology, in_use, listed.nodes or ())

    def _named(self, listed: _Listed, arriving: Iterable[Finding]) -> SchedulerReading:
        self._listed = listed
        self._match(listed, arriving)
        nodes = listed.nodes and scheduler_names.by_our_names(listed.nodes, self._matched)
        return SchedulerReading.of(listed.began_ms, nodes)

    def close(self) -> None:
        self._closed.set()
        for stop in self._tasks.values():
            stop.set()
        for page_queue in self._queues.values():
            page_queue.close()

    def _spawn(self, work: Callable[[], object]) -> None:
        threading.Thread(target=work, name="effect", daemon=True).start()

    def _read_scheduler(self, scheduler: Scheduler, began_ms: int) -> None:
        def read() -> None:
            self._results.put(_Listed(began_ms, scheduler.nodes()))

        if error := _attempt("read the scheduler", read):
            self._results.put(SchedulerReading(began_ms, error=_text(error)))

    def _their_names(self, hold: Hold) -> tuple[str, ...]:
        return tuple(self._matched.get(node, node) for node in hold.errand_nodes)

    def _drain(self, scheduler: Scheduler, order: Order, hold: Hold) -> Outcome:
        matched = dict(zip(hold.errand_nodes, order.nodes, strict=True))
        return Outcome(hold, scheduler_names.by_our_names(scheduler.drain(order), matched))

    def _release(self, scheduler: Scheduler, order: Order, hold: Hold) -> Outcome:
        scheduler.release(replace(order, reason=hold.detail))
        return Outcome(hold)

    def _order(self, hold: Hold, give: Callable[[Scheduler, Order, Hold], Outcome]) -> None:
        scheduler, incident = self._adapters.scheduler, next(iter(hold.incidents), "")
        names = self._their_names(hold)
        # A receiver that has seen an order before takes it for a repeat, and would not act again.
        identity = stable_id(hold.id, hold.retakes) if hold.retakes else hold.id
        order = Order(identity, hold.target, names, hold.cause, hold.kind, incident, hold.rack)
        order = replace(order, rebooted=hold.mending.has_rebooted, ends_jobs=hold.mending.ends_jobs)

        def call() -> None:
            if scheduler is None:
                raise UnavailableError("the site file no longer names a scheduler")
            self._results.put(give(scheduler, order, hold))

        with self._order_slots:
            if self._closed.is_set():
                return
            if error := _attempt(f"{hold.errand} {hold.target!r}", call):
                self._failures["failed_drains"] += 1
                after_s = (isinstance(error, TryLater) and error.after_s) or 0
                for_good = isinstance(error, Refused)
                self._results.put(Outcome(hold, {}, _text(error), for_good, after_s))

    def _perform(self, hold: Hold, stop: threading.Event) -> None:
        """Repairs have a budget of their own, and must not wait behind an hour of checks."""
        names = dict(zip(hold.errand_nodes, self._their_names(hold), strict=True))
        with self._check_slots if hold.errand == "check" else nullcontext():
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


def _attempt(what: str, call: Callable[[], object]) -> Exception | None:
    """Even a bug in an adapter is an outcome, or its hold would wait for ever."""
    try:
        call()
    except Exception as error:
        expected = isinstance(error, UnavailableError | Refused)
        logger.warning("cannot %s: %s", what, error, exc_info=not expected)
        return error
    return None


def _text(error: Exception) -> str:
    return str(error) or type(error).__name__
