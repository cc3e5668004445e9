"""The detector worker over a log that fails, rebalances and has several partitions."""

from collections import defaultdict

import numpy as np
import pytest

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.decisions import Pulse, decode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Finding
from rackwatch.core.records import Event, Tick
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.models.engine import checkpoint
from rackwatch.pipeline.log.protocol import Record
from rackwatch.pipeline.workers import detector
from rackwatch.pipeline.workers.detector import CHECKPOINT_EVERY_S, DetectorWorker
from tests.support.scenes import START_MS

SCHEMA = Schema("test", "gpu", ("row_remap_failed",))


def site_of(**racks):
    return Site(racks=[{"name": name, "nodes": nodes} for name, nodes in racks.items()])


SITE = site_of(r0=["a", "b"], r1=["c"])


class Log:
    """Two partitions, chosen by a key's last digit. `failing` names a call that fails once."""

    def __init__(self):
        self.telemetry = {0: [], 1: []}
        self.committed, self.saved, self.verdicts = defaultdict(int), {}, []
        self.failing, self.seconds = None, 0

    def call(self, name):
        if self.failing == name:
            self.failing = None
            raise UnavailableError(name)

    def reader(self, topic, group):
        self.member = Reader(self)
        return self.member

    def append(self, topic, messages):
        records = [decode_control(value) for _, value in messages]
        if not isinstance(records[0], Pulse):
            self.call("publish")
            self.verdicts += [each for each in records if isinstance(each, Finding)]

    def save(self, name, state):
        self.call("checkpoint")
        self.saved[name] = state

    def load(self, name):
        self.call("load")
        return self.saved.get(name)

    def put(self, item, site=SITE):
        for owner, frame in frames.encode(item):
            home = Reader.partition_of(Topology(site).log_key(owner))
            for partition in self.telemetry if isinstance(item, Tick) else [home]:
                self.telemetry[partition].append(frame)

    def run(self, seconds, nodes="abc", failing="", site=SITE, tickers=1):
        for _ in range(seconds):
            self.seconds += 1
            time_ms = START_MS + 1000 * self.seconds
            for node in nodes:
                values = np.array([[float(node in failing)]])
                self.put(Block.at(time_ms, SCHEMA, [f"{node}/gpu0"], values), site)
            for ticker in range(tickers):
                self.put(Tick(time_ms + ticker))

    def found(self, kind):
        firing = [each for each in self.verdicts if each.firing and each.kind == kind]
        return [each.target for each in firing]


class Reader:
    def __init__(self, log):
        self._log, self._next = log, {}
        self.hold(0, 1)

    def hold(self, *partitions):
        self._next = {p: self._next.get(p, self._log.committed[p]) for p in partitions}

    def poll(self, timeout_s):
        polled = {}
        for partition, first in self._next.items():
            if values := self._log.telemetry[partition][first:]:
                polled[partition] = [Record(*each) for each in enumerate(values, first)]
                self._next[partition] += len(values)
        return polled

    def partitions(self):
        return frozenset(self._next)

    @staticmethod
    def partition_of(key):
        return int(key.endswith("1"))

    def commit(self, next_offsets):
        self._log.call("commit")
        self._log.committed.update(next_offsets)

    def close(self):
        pass


@pytest.fixture
def log():
    return Log()


def start(log, site=SITE):
    """A worker whose checkpoints fall due by the log's time."""
    return DetectorWorker(log, site, clock=lambda: log.seconds)


def troubled_minute(log):
    log.run(59, failing="ac")
    log.put(Event(START_MS + 59_000, "b/gpu0", "xid.79"))
    log.run(1, failing="ac")


@pytest.mark.parametrize("restart", [False, True], ids=["retry", "crash"])
@pytest.mark.parametrize("step", ["load", "publish", "checkpoint", "commit"])
def test_a_failure_at_any_step_loses_no_verdict_and_makes_no_new_one(log, step, restart):
    undisturbed = Log()
    worker = start(undisturbed)
    troubled_minute(undisturbed)
    worker.step()
    assert {each.target for each in undisturbed.verdicts} == {"a/gpu0", "b/gpu0", "c/gpu0"}

    worker = start(log)
    troubled_minute(log)
    log.failing = step
    with pytest.raises(UnavailableError, match=step):
        worker.step()
    assert not any(log.committed.values())
    assert bool(log.saved) == (step == "commit")
    assert bool(log.verdicts) == (step in ("checkpoint", "commit"))
    worker = start(log) if restart else worker
    worker.step()
    worker.close()
    assert {each.id for each in log.verdicts} == {each.id for each in undisturbed.verdicts}
    assert restart or log.verdicts == undisturbed.verdicts
    assert log.committed == undisturbed.committed


def test_a_partition_that_comes_back_goes_on_from_its_last_holders_checkpoint(log):
    first = start(log)
    first_member = log.member
    log.run(5)
    first.step()
    first_member.hold()
    second = start(log)
    log.run(40)
    second.step()
    second.close()
    first.step()  # The one poll at which a reader must show the loss.
    first_member.hold(0, 1)
    log.run(100)
    first.step()
    state, _ = checkpoint.restore(log.saved["detector-0"])
    assert state.ticks == 145


def test_records_of_a_partition_that_was_lost_are_left_to_its_new_holder(log):
    worker = start(log)
    troubled_minute(log)
    log.failing = "load"
    with pytest.raises(UnavailableError):
        worker.step()
    log.member.hold(1)
    worker.step()
    assert {each.target for each in log.verdicts} == {"c/gpu0"}
    assert list(log.saved) == ["detector-1"]


@pytest.mark.parametrize("restart", [False, True], ids=["reload", "restart"])
def test_a_node_that_moves_to_another_partition_is_not_silent_but_a_dead_one_is(log, restart):
    moved = site_of(r0=["b"], r1=["a", "c"])
    worker = start(log)
    log.run(int(CHECKPOINT_EVERY_S) + 10)
    worker.step()
    if restart:
        worker = start(log, moved)
    worker.reconfigure(moved)
    log.run(40)  # Its agent learns of the move later.
    worker.step()
    log.run(100, nodes="ac", site=moved)
    worker.step()
    assert log.found("node.silent") == ["b"]
    log.run(100, nodes="c", site=moved)
    worker.step()
    assert log.found("node.silent") == ["b", "a"]


def test_a_node_whose_agent_has_no_racks_is_still_watched(log):
    worker = start(log)
    log.run(40, site=Site())
    worker.step()
    log.run(100, nodes="ab", site=Site())
    worker.step()
    assert log.found("node.silent") == ["c"]


def test_several_tickers_count_as_one_and_a_tick_from_the_future_not_at_all(log):
    worker = start(log)
    log.put(Tick(now_ms() + 3_600_000))
    log.run(10, tickers=3)
    log.run(100, nodes="ab", tickers=3)
    worker.step()
    assert checkpoint.restore(log.saved["detector-0"])[0].ticks == 110
    assert log.found("node.silent") == ["c"]


def test_an_outage_of_the_log_is_no_nodes_silence(log):
    worker = start(log)
    log.run(10)
    log.seconds += 3600
    log.run(20, nodes="")  # Ticks are back before the agents are.
    log.run(100)
    worker.step()
    assert log.verdicts == []


def test_a_backlog_with_no_ticks_is_judged_as_it_is_read(log, monkeypatch):
    monkeypatch.setattr(detector, "MAX_UNTIMED_ROWS", 50)
    worker = start(log)
    for _ in range(20):
        log.run(int(CHECKPOINT_EVERY_S), failing="a", tickers=0)
        worker.step()
    state, _ = checkpoint.restore(log.saved["detector-0"])
    assert sum(len(rows.slot) for rows in state.waiting) < 100
    assert log.verdicts == []  # Only its end can tell whether the fault still holds.
    log.run(15, failing="a")
    worker.step()
    assert set(log.found("gpu.memory_failing")) == {"a/gpu0"}
    assert log.verdicts[0].dating.age_ms < 5000


def test_a_damaged_checkpoint_is_set_aside_and_learned_again(log):
    worker, aside = start(log), []
    log.run(60)
    worker.step()
    whole = log.saved["detector-0"]
    log.set_aside = lambda value, reason: aside.append(reason)
    for damaged in (whole[:40], whole[:-9] + bytes(9), b"\0" * 50, whole[:1]):
        log.saved["detector-0"], log.verdicts = damaged, []
        worker = start(log)
        log.run(40, failing="a")
        worker.step()
        assert log.found("gpu.memory_failing") == ["a/gpu0"]
    assert ["checkpoint is damaged" in reason for reason in aside] == [True] * 4


def test_a_topic_that_was_made_again_is_read_from_its_start(log):
    worker = start(log)
    log.run(100)
    worker.step()
    log.telemetry, log.committed = {0: [], 1: []}, defaultdict(int)
    worker = start(log)
    log.run(int(CHECKPOINT_EVERY_S) + 10, failing="a")
    worker.step()
    assert log.found("gpu.memory_failing") == ["a/gpu0"]
    assert log.committed[0] == len(log.telemetry[0])


def test_a_node_keeps_one_name_across_spellings_and_a_restart():
    log = Log()
    log.run(3, nodes=["x.example.org"])
    step(log).close()
    log.run(100, nodes=["X"], failing=["X"])
    step(log)
    assert log.found("gpu.memory_failing")[:1] == ["x.example.org/gpu0"]
    assert log.found("node.silent") == []


def test_a_node_that_the_site_file_respells_is_not_silent():
    log, listed = Log(), site_of(r0=["x"])
    log.run(3, nodes=["x.example.org"])
    worker = step(log)
    worker.reconfigure(listed)
    log.run(200, nodes=["x.example.org"], failing=["x.example.org"], site=listed)
    worker.step()
    assert set(log.found("gpu.memory_failing")) == {"x/gpu0"}
    assert log.found("node.silent") == []


def step(log):
    worker = DetectorWorker(log, SITE)
    worker.step()
    return worker


def test_an_event_waits_for_no_tick_and_a_checkpoint_has_the_samples_that_do(log):
    worker = DetectorWorker(log, SITE, lambda: 0, clock_ms=lambda: START_MS + 6000)
    log.run(5)
    log.run(1, failing="a", tickers=0)
    log.put(Event(START_MS + 6000, "b/gpu0", "xid.79"))
    worker.step()
    assert (log.found("gpu.lost"), log.found("gpu.memory_failing")) == (["b/gpu0"], [])
    worker.close()
    assert worker.judged_rows == 18
    log.run(5, nodes="")
    start(log).step()
    assert log.found("gpu.memory_failing") == ["a/gpu0"]
