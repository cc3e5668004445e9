"""The controller with its real threads and logs: crashes, takeovers, slow and broken services."""

import json
import multiprocessing
import os
import signal
import threading
from collections import Counter
from contextlib import closing

import pytest

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import NodeState, Refused, TryLater
from rackwatch.control.adapters.tasks import build_performers
from rackwatch.control.state import State
from rackwatch.core.commands import Command
from rackwatch.core.decisions import Decision, Pulse, decode_control, encode_control
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.pipeline.log.kafka import KafkaLog
from rackwatch.pipeline.log.protocol import FencedError
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.workers.controller import page_queue, worker
from rackwatch.pipeline.workers.controller.worker import ControllerWorker
from tests.control.rig import FakeScheduler, finding, site_of
from tests.support.serving import eventually

ACTIONS = {"mode": "auto", "budgets": {"nodes": 2, "floor_nodes": 9}, "read_scheduler_s": 0.2}
SITE = site_of(4, 1, ACTIONS)
NODES = ("n1", "n2", "n3", "n4")


class Listener:
    def __init__(self):
        self.pages, self.refreshed, self.down = [], [], False

    def deliver(self, page):
        if self.down:
            raise TryLater("busy", 0.05)
        self.pages.append((page.event, page.target))

    def refresh(self, firing):
        self.refreshed = [page.target for page in firing]


def tell(log, *records):
    log.append("control", [("", encode_control(record)) for record in records])


def lose(log, *nodes):
    topology, at_ms = Topology(SITE), now_ms()
    tell(log, *(finding(topology, at_ms, f"{node}/gpu0", "gpu.lost") for node in nodes))


def worker_on(log, scheduler=None, site=SITE, performers=(), **more):
    schedulers = {"default": scheduler} if scheduler else {}
    adapters = Adapters(schedulers, performers={"default": dict(performers)}, **more)
    return closing(ControllerWorker(log, site, connect=lambda _: adapters))


def until(worker, check):
    eventually(lambda: worker.step() or check())


class Observer:
    """What the log says, read as the store's writer reads it."""

    def __init__(self, log):
        self.reader, self.state, self.actions = log.reader("control", "history"), State(), {}

    def drains(self):
        for record in self.reader.poll(0).get(0, []):
            if isinstance(decision := decode_control(record.value), Decision):
                self.state.recover(decision)
                self.actions |= decision.actions
        return sorted((a.target, a.status) for a in self.actions.values() if a.type == "drain")


@pytest.fixture
def log(tmp_path):
    with closing(SqliteLog(tmp_path)) as opened:
        yield opened


class Journaled(FakeScheduler):
    """A scheduler and a pager whose memory is a file, and so outlives the process."""

    def __init__(self, path, step=lambda: None):
        super().__init__(NODES)
        self._file, self._step = path.open("a+", buffering=1), step
        self._file.seek(0)
        self.journal = [tuple(json.loads(line)) for line in self._file]
        self.states |= {name: NodeState("ours") for verb, name in self.journal if verb == "drain"}

    def drain(self, order):
        for name in order.nodes:
            if self.states[name].standing == "in_service":
                self._note("drain", name)
        return super().drain(order)

    def deliver(self, page):
        self._note(page.event, page.key)

    def refresh(self, firing):
        pass

    def _note(self, *entry):
        self._step()
        self._file.write(json.dumps(entry) + "\n")
        self.journal.append(entry)
        self._step()


def _settle(directory, fatal_step=None):
    """Runs to the end, unless SIGKILL comes just before or after one of its writes or calls."""
    steps = iter(range(10**6))

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(write):
        return lambda *arguments: (step(), write(*arguments), step())

    with closing(SqliteLog(directory)) as log:
        log.append, log.save = watched(log.append), watched(log.save)
        world, observer = Journaled(directory / "journal", step), Observer(log)
        with worker_on(log, world, pagers={"pager": world}) as worker:
            done = [("n1", "done"), ("n2", "done"), ("n3", "blocked")]
            until(worker, lambda: observer.drains() == done and not observer.state.outbox)
    return world.journal, observer


def _die_at_each_step(root):
    """In a process of its own that has no threads, so that it can fork for each step."""
    worker.SNAPSHOT_EVERY_MS = 0
    worker._POLL_S = 0.01
    for fatal_step in range(1000):
        directory = root / str(fatal_step)
        directory.mkdir()
        with closing(SqliteLog(directory)) as log:
            lose(log, "n1", "n2", "n3")
        if not (child := os.fork()):
            _settle(directory, fatal_step)
            os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            return


def test_kill_9_between_any_two_steps_loses_no_drain_and_counts_none_twice(tmp_path):
    killer = multiprocessing.get_context("spawn").Process(
        target=_die_at_each_step, args=(tmp_path,)
    )
    killer.start()
    killer.join()
    assert killer.exitcode == 0
    remains = list(tmp_path.iterdir())
    assert len(remains) > 20
    for directory in remains:
        journal, observer = _settle(directory)
        assert sorted(name for verb, name in journal if verb == "drain") == ["n1", "n2"]
        assert len(observer.state.marks.recent_drains("node", planned=False)) == 2
        assert len({key for verb, key in journal if verb == "trigger"}) == 4  # One is the budget's.


class Stuck(FakeScheduler):
    """Drains of n1 hang until they are let go."""

    def __init__(self):
        super().__init__(NODES)
        self.called, self.let_go = threading.Event(), threading.Event()

    def drain(self, order):
        if order.target == "n1" and not self.called.is_set():
            self.called.set()
            self.let_go.wait(120)
        return super().drain(order)


def test_a_hung_scheduler_call_and_a_broken_pager_delay_nothing_else(log):
    scheduler, broken, working = Stuck(), Listener(), Listener()
    broken.down = True
    with worker_on(log, scheduler, pagers={"broken": broken, "working": working}) as worker:
        lose(log, "n1")
        until(worker, scheduler.called.is_set)
        lose(log, "n2")
        until(worker, lambda: scheduler.changes and len(working.pages) == 2)
        assert (scheduler.changes, broken.pages) == ([("drain", "n2")], [])
        scheduler.let_go.set()


def test_a_deposed_controller_records_no_intent_and_calls_nobody(log):
    scheduler, observer = FakeScheduler(NODES), Observer(log)
    with worker_on(log, scheduler) as worker:
        lose(log, "n1")
        until(worker, lambda: observer.drains() == [("n1", "done")])
        log.exclusive("control")
        lose(log, "n2")
        until(worker, lambda: not worker.leading)
        assert (observer.drains(), scheduler.changes) == ([("n1", "done")], [("drain", "n1")])
        until(worker, lambda: len(scheduler.changes) == 2)  # The log is still its own to take back.


def test_a_standby_on_kafka_finishes_the_drain_and_fences_its_predecessor(kafka):
    settings, scheduler = kafka.settings(), Stuck()
    with (
        closing(KafkaLog(settings)) as log,
        closing(KafkaLog(settings)) as other_log,
        worker_on(log, scheduler) as old,
    ):
        observer = Observer(other_log)
        lose(log, "n1")
        until(old, scheduler.called.is_set)
        # The group loses it, as in a long pause, while it still believes that it leads.
        old._reader.close()
        with worker_on(other_log, scheduler) as standby:
            until(standby, lambda: observer.drains() == [("n1", "done")])
            old._undecided[0] = finding(Topology(SITE), now_ms(), "n4/gpu0", "gpu.lost")
            with pytest.raises(FencedError):
                old._decide(old._controller, old._effects)
            scheduler.let_go.set()
            lose(other_log, "n2", "n3")
            expected = [("n1", "done"), ("n2", "done"), ("n3", "blocked")]
            until(standby, lambda: observer.drains() == expected)
        observer.reader.close()
    assert scheduler.changes == [("drain", "n1"), ("drain", "n2")]


def test_pages_outlive_the_worker_keep_their_order_and_are_refreshed(log, monkeypatch):
    monkeypatch.setattr(page_queue, "REFRESH_S", 0.05)
    pager, observer = Listener(), Observer(log)
    pager.down = True
    with worker_on(log, pagers={"pager": pager}) as worker:
        lose(log, "n1", "n2")
        until(worker, observer.drains)
        tell(log, Command("clear", "ada", "n1", "replaced"))
        until(worker, lambda: observer.drains() and len(observer.state.outbox) == 3)
    pager = Listener()
    with worker_on(log, pagers={"pager": pager}) as worker:
        until(worker, lambda: len(pager.pages) == 3 and pager.refreshed == ["n2/gpu0"])
    assert [event for event, target in pager.pages if target == "n1/gpu0"] == ["trigger", "resolve"]


def test_a_page_that_is_refused_and_offered_again_in_one_step_is_delivered(log):
    def refuse(page):
        raise Refused("bad key")

    pager = Listener()
    pager.deliver = refuse
    with worker_on(log, pagers={"pager": pager}) as worker:
        lose(log, "n1")
        until(worker, lambda: worker.leading and worker._state.outbox)
        eventually(lambda: not worker._effects._results.empty())
        del pager.deliver
        worker.reconfigure(site_of(4, 1, ACTIONS))
        until(worker, lambda: ("trigger", "n1/gpu0") in pager.pages)


def test_the_heartbeat_needs_every_partition_s_detector_to_be_current(log):
    beats = Counter()
    with worker_on(log, heartbeat=lambda: beats.update("x")) as worker:
        tell(log, Pulse(now_ms(), 0, 1), Pulse(now_ms() - 200_000, 1, 1))
        for _ in range(4):
            worker.step()
        assert worker.leading and not beats
        tell(log, Pulse(now_ms(), 1, 1))
        until(worker, lambda: beats)


def test_the_scheduler_and_the_check_get_the_scheduler_s_name_for_a_node(log, tmp_path):
    check = ["sh", "-c", 'touch "$0/$RACKWATCH_NODE"', str(tmp_path)]
    actions = ACTIONS | {"release": {"healthy_s": 0.1, "check": check, "needs": {"*": "check"}}}
    site = site_of(4, 1, actions, scheduler_names={"n1": "gpu-1"})
    scheduler = FakeScheduler(["gpu-1", "n1"])
    with worker_on(log, scheduler, site, performers=build_performers(site, None)) as worker:
        lose(log, "n1")
        until(worker, lambda: scheduler.changes)
        over = finding(Topology(site), now_ms(), "n1/gpu0", "gpu.lost", firing=False)
        tell(log, over, Pulse(now_ms(), 0, 4))
        until(worker, lambda: tell(log, Pulse(now_ms(), 0, 4)) or len(scheduler.changes) == 2)
    assert scheduler.changes == [("drain", "gpu-1"), ("release", "gpu-1")]
    assert (tmp_path / "gpu-1").exists()


@pytest.mark.parametrize(
    ("ours", "theirs"), [("n1", "N1.example.org"), ("x9.example.org", "x9"), ("x9", "X9")]
)
def test_a_node_is_drained_by_the_scheduler_s_spelling_across_a_restart(log, ours, theirs):
    scheduler, seen = FakeScheduler([theirs, *NODES[1:]]), Observer(log)
    with worker_on(log, scheduler) as controller:
        tell(log, Pulse(now_ms(), 0, 4))
        until(
            controller,
            lambda: controller.leading and controller._controller.view.scheduler_at("").sees_nodes,
        )
        lose(log, ours)
        until(controller, lambda: seen.drains() == [(ours, "done")])
    with worker_on(log, scheduler) as controller:
        until(
            controller,
            lambda: controller.leading and controller._controller.view.scheduler_at("").sees_nodes,
        )
        assert list(controller._state.holds) == [ours]
        tell(log, Command("release", "ada", ours, "mended"))
        until(controller, lambda: scheduler.changes == [("drain", theirs), ("release", theirs)])


def test_a_namesake_in_another_domain_never_drains_ours(log):
    scheduler, seen = FakeScheduler(["x9", *NODES]), Observer(log)
    far = finding(Topology(SITE), now_ms(), "x9.far.org/gpu0", "gpu.lost", has_namesake=True)
    with worker_on(log, scheduler) as controller:
        tell(log, Pulse(now_ms(), 0, 4))
        until(
            controller,
            lambda: controller.leading and controller._controller.view.scheduler_at("").sees_nodes,
        )
        tell(log, far)
        until(controller, lambda: seen.drains() == [("x9.far.org", "blocked")])
    assert scheduler.changes == []
