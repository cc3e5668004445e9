"""The worker's side of one scheduler: its readings, its names for nodes, and its job listings."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rackwatch.control import scheduler_names
from rackwatch.control.adapters.protocols import JobLister, NodeState, Scheduler
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.control.state import State
from rackwatch.core.findings import Finding
from rackwatch.core.records import Inventory
from rackwatch.core.topology import Topology
from rackwatch.pipeline.workers.controller.attempts import SOON_MS, attempt, text_of
from rackwatch.pipeline.workers.controller.job_news import JobNews, told_apart

_ORDERS_AT_ONCE, _CHECKS_AT_ONCE = 10, 4


class Listed(NamedTuple):
    """What came of reading a scheduler."""

    scheduler: str
    began_ms: int
    nodes: Mapping[str, NodeState] | None  # By its own names. None if it has no state to read.
    error: str = ""


class SchedulerLink:
    """All that the worker keeps for one scheduler.

    Each has its own timers and slots, so that one which hangs holds up no other.
    """

    def __init__(
        self,
        name: str,
        state: State,
        clock_ms: Callable[[], int],
        report: Callable[[Listed], None],
        send_jobs: Callable[[list[Inventory]], None],
    ) -> None:
        self.name = name
        self.order_slots = threading.Semaphore(_ORDERS_AT_ONCE)
        self.check_slots = threading.Semaphore(_CHECKS_AT_ONCE)
        self._state, self._clock_ms = state, clock_ms
        self._report, self._send_jobs = report, send_jobs
        self._listed: Listed | None = None  # The last reading, if that worked.
        self._is_reading = self._is_listing_jobs = False
        self._reading_due_ms = 0
        self.retell_jobs()

    def reconfigure(self, topology: Topology, scheduler: Scheduler | None) -> None:
        self._topology, self.scheduler = topology, scheduler
        self._reading_due_ms = 0
        self._match(())

    def retell_jobs(self) -> None:
        """Has the jobs of all its nodes told afresh, as when it has gained some."""
        self._job_news, self._jobs_due_ms = JobNews(), 0

    def hurry(self) -> None:
        """Makes everything due, because the clock has jumped."""
        self._reading_due_ms = self._jobs_due_ms = 0
        self._listed = None

    def read_within(self, wait_ms: int) -> None:
        self._reading_due_ms = min(self._reading_due_ms, self._clock_ms() + wait_ms)

    def due(self, now_ms: int) -> Iterable[Callable[[], None]]:
        """The work that is to be started now, each on a thread of its own."""
        scheduler, nodes = self.scheduler, self._listed and self._listed.nodes
        if scheduler and not self._is_reading and now_ms >= self._reading_due_ms:
            period_s = self._topology.site.actions.read_scheduler_s
            self._is_reading, self._reading_due_ms = True, now_ms + int(period_s * 1000)
            yield partial(self._read, scheduler, now_ms)
        is_due = now_ms >= self._jobs_due_ms and not self._is_listing_jobs
        if nodes and is_due and isinstance(scheduler, JobLister) and scheduler.list_jobs_s:
            self._is_listing_jobs = True
            self._jobs_due_ms = now_ms + int(scheduler.list_jobs_s * 1000)
            yield partial(self._list_jobs, scheduler, nodes)

    def take(self, listed: Listed, arriving: Sequence[Finding]) -> SchedulerReading:
        self._is_reading = False
        if listed.error:
            self._listed = None
            self.read_within(SOON_MS)
            return SchedulerReading(listed.began_ms, error=listed.error, scheduler=self.name)
        self._listed = listed
        self._match(arriving)
        return self._by_our_names(listed)

    def renamed(self, arriving: Sequence[Finding]) -> SchedulerReading | None:
        """A finding may bring our name for a node, and then the last reading comes again by it."""
        listed, before = self._listed, self._matched
        named = {each.place.node for each in arriving} - {"", *before}
        own = (node for node in named if self._topology.scheduler_of(node) == self.name)
        if not (listed and listed.nodes) or all(node in listed.nodes for node in own):
            return None
        self._match(arriving)
        return self._by_our_names(listed) if self._matched != before else None

    def their_names(self, nodes: Iterable[str]) -> dict[str, str]:
        """The scheduler's, by ours."""
        return {node: self._matched.get(node, node) for node in nodes}

    def _match(self, arriving: Iterable[Finding]) -> None:
        in_use = scheduler_names.nodes_in_use(self._state, arriving)
        theirs = (self._listed and self._listed.nodes) or ()
        self._matched = scheduler_names.match(self._topology, self.name, in_use, theirs)

    def _by_our_names(self, listed: Listed) -> SchedulerReading:
        nodes = listed.nodes and scheduler_names.by_our_names(listed.nodes, self._matched)
        own = nodes and scheduler_names.own(self._topology, self.name, nodes)
        return SchedulerReading.of(listed.began_ms, own, self.name)

    def _read(self, scheduler: Scheduler, began_ms: int) -> None:
        def read() -> None:
            self._report(Listed(self.name, began_ms, scheduler.nodes()))

        if error := attempt(f"read the scheduler {self.name!r}", read):
            self._report(Listed(self.name, began_ms, None, text_of(error)))

    def _list_jobs(self, scheduler: JobLister, nodes: Mapping[str, NodeState]) -> None:
        """It shares no slot or queue with a drain, and waits for the telemetry log by itself."""

        def tell() -> None:
            jobs = told_apart(scheduler.jobs(), self.name, self._topology.site)
            self._job_news.tell(self._clock_ms(), jobs, nodes, self._tell_of_own_nodes)

        attempt(f"list the jobs of the scheduler {self.name!r}", tell)
        self._is_listing_jobs = False

    def _tell_of_own_nodes(self, news: list[Inventory]) -> None:
        named = scheduler_names.by_our_names({each.node: each for each in news}, self._matched)
        own = scheduler_names.own(self._topology, self.name, named)
        self._send_jobs([replace(each, node=node) for node, each in own.items()])
