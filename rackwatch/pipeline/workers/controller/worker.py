"""Runs the controller over the control log: records each decision there, and then acts on it."""

import logging
from collections import Counter
from collections.abc import Callable

from rackwatch.control import scheduler_names
from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import NodeState
from rackwatch.control.cluster_view import ClusterView
from rackwatch.control.controller import Controller, Input
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.control.state import State
from rackwatch.core.clock import SteadyClock, service_ms
from rackwatch.core.decisions import VERSION, Decision, Pulse, decode_control, encode_control
from rackwatch.core.errors import InputError
from rackwatch.core.findings import Finding
from rackwatch.core.records import from_json, to_json
from rackwatch.core.settings.site import Site
from rackwatch.pipeline.log.protocol import Appender, FencedError, Log, Record
from rackwatch.pipeline.watchdog import SAVE_EVERY_MS, SAVED_HEALTH, Health
from rackwatch.pipeline.workers.controller.effects import Effects

logger = logging.getLogger(__name__)

SNAPSHOT_EVERY_MS = 300_000
SAVED_READING = "scheduler"  # The name under which the nodes that are out of service are saved.

_SNAPSHOT = "controller"
_POLL_S = 0.1  # Also the longest that an effect's outcome waits to be noticed.
# Long after the last finding, command or effect, only slow timers run. A new one ends the wait.
_IDLE_AFTER_MS, _IDLE_POLLS = 30_000, 5


class ControllerWorker:
    """The worker that feeds the control log to the controller, or stands by to do so.

    The state is the last snapshot plus the decisions after it, and nothing else. So a worker that
    is given the log first fences whoever had it, and then reads to its end before it decides
    anything: an input further on may have been decided already.
    """

    def __init__(
        self,
        log: Log,
        site: Site,
        clock_ms: SteadyClock = service_ms,
        connect: Callable[[Site], Adapters] = Adapters.build,
        recalls: bool = False,
        other_troubles: Callable[[], dict[str, str]] = dict,
        effects: type[Effects] = Effects,
    ) -> None:
        """With `recalls`, a new log waits for the decision writer to say what the store knows."""
        self.failures = Counter(failed_pages=0, failed_drains=0)  # Calls, retries included.
        self._recalls, self._other_troubles, self._make_effects = recalls, other_troubles, effects
        self._log, self._clock_ms, self._connect = log, clock_ms, connect
        self._site = self._wanted_site = site
        self._adapters = connect(site)
        self._reader = log.reader("control", "controller")
        self._appender: Appender | None = None
        self._effects: Effects | None = None
        self._deposed = False
        self._stand_by()

    def _stand_by(self) -> None:
        if self._effects:
            self._effects.close()
        if self._appender:
            self._appender.close()
        self._effects = self._appender = None
        self.health: Health | None = None
        self._saved_health: Health | None = None
        self._state: State | None = None
        self._snapshot_lost = False
        self._stepped_ms = self._clock_ms.stepped_ms
        self._controller: Controller | None = None
        self._polled: list[Record] = []
        self._undecided: dict[int, Input] = {}  # By offset.
        self._pulses: dict[int, Pulse] = {}
        self._unrecorded: Decision | None = None
        self._saved_out: dict[str, NodeState] | None = None
        self._has_new_reading = False
        self._busy_ms = self._clock_ms()
        self._next_offset = self._snapshot_offset = 0
        self._snapshot_due_ms = self._clock_ms() + SNAPSHOT_EVERY_MS

    @property
    def leading(self) -> bool:
        return self._controller is not None

    def reconfigure(self, site: Site) -> None:
        self._wanted_site = site

    def lag(self) -> int:
        return self._reader.lag()

    def step(self) -> None:
        if self._deposed:  # Only reading again from the snapshot tells what was recorded.
            self._reader.close()
            self._reader = self._log.reader("control", "controller")
            self._deposed = False
        try:
            self._step()
        except FencedError as error:
            logger.warning("standing by: %s", error)
            self._stand_by()
            self._deposed = True

    def _step(self) -> None:
        self._record()
        is_idle = self._clock_ms() - self._busy_ms > _IDLE_AFTER_MS
        poll_s = _POLL_S * (_IDLE_POLLS if is_idle else 1)
        self._polled = self._polled or self._reader.poll(poll_s).get(0, [])
        if 0 not in self._reader.partitions():
            self._stand_by()
            return
        appender = self._appender = self._appender or self._log.exclusive("control")
        state = self._state = self._state or self._load()
        for record in self._polled:
            if record.offset >= self._next_offset:
                self._read(record, state)
                self._next_offset = record.offset + 1
        self._polled = []
        if self._controller is None and self._reader.lag() == 0:
            self._lead(state)
        if self._controller and self._effects:
            unchanged = None if self._pulses else self.health
            self._decide(self._controller, self._effects)
            coverage = unchanged.coverage if unchanged else self._controller.view.coverage()
            troubles = self._controller.troubles() | self._other_troubles()
            self.health = Health(state.now_ms, troubles, coverage)
            self._effects.tend(working=not self.health.troubles)
            self._save_health(appender, self.health)
            if self._has_new_reading:
                self._save_reading(appender, self._controller.view)
            if self._clock_ms() >= self._snapshot_due_ms:
                self._snapshot(appender, state)

    def close(self) -> None:
        """An intent that has no outcome yet is left for the next controller."""
        self._stand_by()
        self._reader.close()

    def _lead(self, state: State) -> None:
        if self._recalls and not state.now_ms:
            state.begin_anew(self._clock_ms())
        if self._snapshot_lost:
            self._snapshot_due_ms = 0
        site, adapters = self._site, self._adapters
        self._controller = Controller(site, state, adapters.wiring)
        self._effects = self._make_effects(
            site, adapters, self._log, state, self._clock_ms, self.failures
        )

    def _load(self) -> State:
        state = State()
        saved = self._log.load(_SNAPSHOT)
        try:
            snapshot = decode_control(saved) if saved else None
        except InputError as error:
            if not saved or saved.startswith(b"%d " % (VERSION + 1)):
                raise
            # The decisions after it mean nothing alone, so this is a lost log.
            logger.error("the controller's snapshot is damaged, and is set aside: %s", error)
            self._log.set_aside(saved, f"the controller's snapshot is damaged: {error}")
            snapshot, self._snapshot_lost = None, True
        if isinstance(snapshot, Decision):
            state.recover(snapshot)
            self._next_offset = self._snapshot_offset = snapshot.next_offset
        return state

    def _read(self, record: Record, state: State) -> None:
        try:
            entry = decode_control(record.value)
        except InputError as error:
            self._log.set_aside(record.value, str(error))
            return
        if isinstance(entry, Pulse):
            self._pulses[entry.partition] = entry
        elif not isinstance(entry, Decision):
            self._undecided[record.offset] = entry
        elif self._controller is None and entry.next_offset >= self._snapshot_offset:
            if not self._snapshot_lost:
                state.recover(entry)
            pending = self._undecided.items()
            self._undecided = {at: each for at, each in pending if at >= entry.next_offset}

    def _decide(self, controller: Controller, effects: Effects) -> None:
        if self._site is not (site := self._wanted_site):
            self._site, self._adapters = site, self._connect(site)
            controller.reconfigure(site, self._adapters.wiring)
            effects.reconfigure(site, self._adapters)
        findings = [each for each in self._undecided.values() if isinstance(each, Finding)]
        inputs = [*effects.results(findings), *self._pulses.values(), *self._undecided.values()]
        if not all(isinstance(each, Pulse | SchedulerReading) for each in inputs):
            self._busy_ms = self._clock_ms()
        self._pulses, self._undecided = {}, {}
        self._has_new_reading |= any(isinstance(each, SchedulerReading) for each in inputs)
        now_ms = self._clock_ms()
        if step_ms := self._clock_ms.stepped_ms - self._stepped_ms:
            self._stepped_ms += step_ms
            now_ms = self._clock_ms()
            controller.follow_step(step_ms)
            effects.hurry()
            self._snapshot_due_ms = 0
        controller.apply(inputs, now_ms)
        if decision := controller.state.take_changes():
            decision.next_offset = self._next_offset
            self._unrecorded = decision
            self._record()

    def _record(self) -> None:
        """The one place where an intent becomes an act: only once the log has it."""
        if (decision := self._unrecorded) and self._appender and self._effects:
            self._appender.append([encode_control(decision)])
            self._unrecorded = None
            self._effects.start(decision)
            if decision.holds or decision.outbox:
                self._busy_ms = self._clock_ms()
            for incident in decision.incidents.values():
                if incident.revision == 1 and not incident.shadow:
                    logger.info("%s %s: %r", incident.severity, incident.kind, incident.summary)
            for action in decision.actions.values():
                logger.info(
                    "%s %r %s: %r", action.type, action.target, action.status, action.reason
                )

    def _save_health(self, appender: Appender, health: Health) -> None:
        """For the processes that have no leading controller of their own."""
        saved = self._saved_health
        if saved and saved.troubles != health.troubles:
            log = logger.warning if health.troubles else logger.info
            log("watchdog: %s", "; ".join(health.troubles.values()) or "all is well")
        fresh = saved and abs(health.at_ms - saved.at_ms) < SAVE_EVERY_MS
        if not (saved and fresh and saved.troubles == health.troubles):
            appender.save(SAVED_HEALTH, to_json(health))
            self._saved_health = health

    def _save_reading(self, appender: Appender, view: ClusterView) -> None:
        """What was saved of a scheduler's nodes stands until that scheduler has been read."""
        before = self._load_reading().out if self._saved_out is None else self._saved_out
        out: dict[str, NodeState] = {}
        for name, scheduler in view.schedulers.items():
            is_unread = scheduler.exists and scheduler.reading.error
            nodes = before if is_unread else scheduler.reading.out
            out |= scheduler_names.own(view.topology, name, nodes)
        if out != self._saved_out:
            appender.save(SAVED_READING, to_json(SchedulerReading(self._clock_ms(), out)))
        self._saved_out, self._has_new_reading = out, False

    def _load_reading(self) -> SchedulerReading:
        saved = self._log.load(SAVED_READING)
        try:
            return from_json(SchedulerReading, saved) if saved else SchedulerReading(0)
        except InputError as error:
            logger.warning("the saved reading of the schedulers is damaged: %s", error)
            return SchedulerReading(0)

    def _snapshot(self, appender: Appender, state: State) -> None:
        """The log may be trimmed only behind a snapshot."""
        if self._snapshot_offset < self._next_offset:
            snapshot = state.snapshot()
            snapshot.next_offset = self._next_offset
            appender.save(_SNAPSHOT, encode_control(snapshot))
            self._reader.commit({0: self._next_offset})
            self._snapshot_offset = self._next_offset
        self._snapshot_due_ms = self._clock_ms() + SNAPSHOT_EVERY_MS
