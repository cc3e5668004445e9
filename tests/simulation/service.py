"""The real door, detector worker and controller worker, in one thread and on a virtual clock.

The log is a list, and the store is a dict that keeps the highest revision of each record.
"""

from collections import defaultdict
from unittest.mock import patch

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.control.paging.delivery import Delivered
from rackwatch.core import frames
from rackwatch.core.clock import SteadyClock
from rackwatch.core.decisions import (
    RECALLING,
    Decision,
    Recollection,
    decode_control,
    encode_control,
)
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Tick
from rackwatch.core.topology import Topology
from rackwatch.pipeline import ingest
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.log.protocol import Record
from rackwatch.pipeline.workers.controller.effects import Effects
from rackwatch.pipeline.workers.controller.worker import ControllerWorker
from rackwatch.pipeline.workers.detector import DetectorWorker


class Log:
    def __init__(self):
        self.topics, self.committed, self.saved = defaultdict(list), defaultdict(int), {}
        self.full = False

    def append(self, topic, messages):
        if self.full and topic == "telemetry":
            raise UnavailableError("the disk is full")
        self.topics[topic] += [value for _, value in messages]

    def exclusive(self, topic):
        return _Appender(self)

    def reader(self, topic, group):
        return _Reader(self, topic, group)

    def save(self, name, state):
        self.saved[name] = state

    def load(self, name):
        return self.saved.get(name)

    def set_aside(self, value, reason):
        assert "damaged" in reason, reason


class _Appender:
    def __init__(self, log):
        self.save, self._log = log.save, log

    def append(self, values):
        self._log.topics["control"] += values

    def close(self):
        pass


class _Reader:
    def __init__(self, log, topic, group):
        self._values, self._committed, self._group = log.topics[topic], log.committed, group
        self._next = log.committed[group]

    def poll(self, timeout_s):
        first, self._next = self._next, len(self._values)
        return {0: [Record(*each) for each in enumerate(self._values[first:], first)]}

    def partitions(self):
        return frozenset([0])

    def partition_of(self, key):
        return 0

    def commit(self, next_offsets):
        self._committed[self._group] = next_offsets[0]

    def lag(self):
        return len(self._values) - self._next


class Store:
    """What the API would show."""

    def __init__(self):
        self.tables = defaultdict(dict)

    def follow(self, log):
        reader = log.reader("control", "history")
        records = reader.poll(0)[0]
        for each in (decode_control(r.value) for r in records if b" decision " in r.value[:12]):
            if each.marks.get(RECALLING, {}).get(""):
                in_force = self.pause, self.silences, self.holds, self.incidents, self.pages
                ended = [each for each in self.tables["holds"].values() if each.state == "ended"]
                revised = (*self.tables["receipts"].values(), *self.tables["actions"].values())
                revision = max((each.revision for each in revised), default=0)
                stored = Recollection(*in_force, self.clears, ended, revision)
                log.append("control", [("", encode_control(stored))])
            self._write(each)
        if records:
            reader.commit({0: records[-1].offset + 1})

    def _write(self, decision: Decision):
        receipts = {each.command.id: each for each in decision.receipts}
        for name in ("holds", "silences", "incidents", "actions", "receipts"):
            table = self.tables[name]
            for key, record in (
                receipts if name == "receipts" else getattr(decision, name)
            ).items():
                if key not in table or record.revision >= table[key].revision:
                    table[key] = record

    @property
    def pause(self):
        done = (each for each in self.tables["receipts"].values() if each.outcome == "done")
        given = (each for each in done if each.command.verb in ("pause", "resume"))
        last = max(given, key=lambda each: each.revision, default=None)
        return last.command if last and last.command.verb == "pause" else None

    @property
    def clears(self):
        done = (each.command for each in self.tables["receipts"].values() if each.outcome == "done")
        return list({each.target: each for each in done if each.verb == "clear"}.values())

    @property
    def silences(self):
        return [each for each in self.tables["silences"].values() if not each.ended]

    @property
    def holds(self):
        return [each for each in self.tables["holds"].values() if each.state != "ended"]

    @property
    def incidents(self):
        return [each for each in self.tables["incidents"].values() if each.resolved_ms is None]

    @property
    def pages(self):
        sent = sorted(self.tables["actions"].values(), key=lambda each: each.revision)
        ended = {a.page.key for a in sent if (a.type, a.status) == ("resolve", "done")}
        return list({a.page.key: a for a in sent if a.page and a.page.key not in ended}.values())


class _PageQueue:
    def __init__(self, name, pager, report):
        self.pager, self._name, self._queue, self._report = pager, name, [], report

    def add(self, delivery):
        self._queue.append(delivery)

    def run(self):
        while self._queue:
            error = ""
            try:
                self.pager.deliver(self._queue[0].page)
            except TryLater:
                return
            except Refused as refusal:
                error = str(refusal)
            self._report(Delivered(self._queue.pop(0).action.id, self._name, error))


class _SteppedEffects(Effects):
    """Its work waits until it is run, so that a crash can come between an intent and its act."""

    def __init__(self, *given):
        self._work = []
        super().__init__(*given)

    def _spawn(self, work):
        self._work.append(work)

    def _new_queue(self, name, pager):
        return _PageQueue(name, pager, self._results.put)

    def run(self):
        """Says whether there was anything to do."""
        work, self._work = self._work, []
        for each in work:
            if self._log.full and each.func == self._append_event:
                self._work.append(each)  # It would block its thread until there is room.
            else:
                each()
        for page_queue in self._queues.values():
            page_queue.run()
        return not self._results.empty()


class Service:
    """One run of the process. A crash is simply dropping it."""

    def __init__(self, site, log, store, adapters: Adapters, wall_ms, monotonic_s):
        self.log, self._store = log, store
        self.clock = SteadyClock(wall_ms, monotonic_s)
        topology = Topology(site)
        self._door = ingest.Ingest(log, lambda: topology, Backpressure(lambda: 0))
        self._detector = DetectorWorker(log, site, monotonic_s, clock_ms=self.clock)
        self.controller = ControllerWorker(
            log, site, self.clock, lambda _: adapters, recalls=True, effects=_SteppedEffects
        )

    @property
    def state(self):
        return self.controller._state

    def send(self, items):
        with patch.object(ingest, "service_ms", self.clock):
            sent = (frame for item in items for _, frame in frames.encode(item))
            self._door.keep([self._door.check(sent)])

    def command(self, command):
        self.log.append("control", [("", encode_control(command))])

    def step(self, rounds=8):
        """With fewer rounds, it stops with work half done."""
        if not self.log.full:
            self.log.append("telemetry", [("", frames.encode_record(Tick(self.clock())))])
        self._detector.step()
        for _ in range(rounds):
            self.controller.step()
            self._store.follow(self.log)
            if not self.controller._effects.run() and not self.controller.lag():
                break
