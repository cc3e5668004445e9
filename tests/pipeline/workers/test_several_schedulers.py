"""The controller's threads, over two Slurms that both have an n1 and a job 4711."""

import json
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import NodeState
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.core import frames
from rackwatch.core.commands import Command
from rackwatch.core.decisions import Pulse
from rackwatch.core.jobs import NodeJobs
from rackwatch.core.records import Allocation, Inventory, from_json
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.workers.controller.worker import SAVED_READING, ControllerWorker
from tests.control.rig import FakeScheduler
from tests.pipeline.workers.test_controller import lose, tell, until

EAST = [f"n{number}" for number in range(1, 13)]
SITE = {
    "racks": [
        {"name": "r1", "nodes": EAST, "scheduler": "east"},
        {"name": "r2", "nodes": "west-n[1-2]"},
    ],
    "scheduler": {"type": "slurm"},
    "schedulers": {"east": {"type": "slurm"}},
    "scheduler_names": {"west-n1": "n1", "west-n2": "n2"},
    "actions": {"mode": "auto", "read_scheduler_s": 0.05},
}


class Cluster(FakeScheduler):
    list_jobs_s = None

    def __init__(self, names):
        super().__init__(names)
        self.awake, self.stuck = threading.Event(), []
        self.awake.set()

    def nodes(self):
        self.awake.wait()
        return super().nodes()

    def jobs(self):
        return {name: [Allocation("slurm:4711", 0, (0,))] for name in self.states}


class Hanging(Cluster):
    """It falls asleep at its first drain."""

    def drain(self, order):
        if not self.stuck:
            self.awake.clear()
        self.stuck.append(order.target)
        self.awake.wait()
        return super().drain(order)


@pytest.fixture
def log(tmp_path):
    with closing(SqliteLog(tmp_path)) as opened:
        yield opened


def worker_on(log, east, west, directory=".", **changes):
    def connect(site):
        return replace(Adapters.build(site), schedulers={"east": east, "default": west})

    site = parse(Site, SITE | changes, directory=directory)
    return closing(ControllerWorker(log, site, connect=connect))


def ask(worker, log, verb, *targets):
    until(worker, lambda: worker.leading)
    tell(log, *(Command(verb, "ada", target, "a reason") for target in targets))


def test_one_that_hangs_with_all_its_slots_taken_holds_up_no_other(log):
    east, west = Hanging(EAST), Cluster(["n1", "n2"])
    with worker_on(log, east, west) as worker:
        until(worker, lambda: worker.leading)
        wired = [each for each in worker._controller.view.schedulers.values() if each.exists]
        until(worker, lambda: all(each.sees_nodes for each in wired))
        ask(worker, log, "drain", *EAST)
        until(worker, lambda: len(east.stuck) == 10)
        ask(worker, log, "drain", "west-n1")
        until(worker, lambda: west.changes)
        ask(worker, log, "release", "west-n1")
        until(worker, lambda: west.changes == [("drain", "n1"), ("release", "n1")])
        assert east.changes == []
        east.awake.set()
        until(worker, lambda: east.having("ours") == EAST)


def test_namesakes_in_two_domains_are_each_matched_in_their_own(log):
    racks = [
        {"name": "r1", "nodes": "n1.east.example.com", "scheduler": "east"},
        {"name": "r2", "nodes": "n1.west.example.com"},
    ]
    east, west = Cluster(["n1"]), Cluster(["n1"])
    with worker_on(log, east, west, racks=racks, scheduler_names={}) as worker:
        ask(worker, log, "drain", "r1")
        until(worker, lambda: east.changes)
        assert west.changes == []
        ask(worker, log, "drain", "r2")
        until(worker, lambda: east.changes == west.changes == [("drain", "n1")])


def test_each_job_4711_is_told_of_its_own_nodes_and_the_agent_s_word_joins_it(log):
    east, west = Cluster(["n1"]), Cluster(["n1", "N3.example.org", "n4"])  # r1 has n3 and n4.
    east.list_jobs_s = west.list_jobs_s = 60
    told = {}

    def read():
        sent = (record.value for own in reader.poll(0).values() for record in own)
        for decoded in frames.Decoder().batches(sent):
            told.update((each.node, each) for each in decoded.inventories)
        return {"n1", "west-n1"} <= told.keys()

    with closing(log.reader("telemetry", "test")) as reader, worker_on(log, east, west) as worker:
        until(worker, read)
    own_word = Inventory(0, "n1", jobs={3: ("slurm:4711",)})
    jobs = {node: NodeJobs(own_word.jobs).update(each) for node, each in told.items()}
    assert jobs == {"n1": {3: ("slurm:east/4711",)}, "west-n1": {3: ("slurm:default/4711",)}}


def test_what_was_saved_of_one_that_is_down_stands_until_it_is_read(log):
    out = {name: {"standing": "theirs", "reason": "firmware"} for name in ("n2", "west-n2")}
    released = {"at_ms": 1, "out": out, "known": None, "gpu_nodes": 14, "error": ""}
    log.save(SAVED_READING, json.dumps(released).encode())
    east, west = Cluster(EAST), Cluster(["n1", "n2"])
    east.readable, west.states["n1"] = False, NodeState("down")

    def saved():
        return set(from_json(SchedulerReading, log.load(SAVED_READING)).out)

    with worker_on(log, east, west) as worker:
        until(worker, lambda: saved() == {"n2", "west-n1"})
        east.readable = True
        until(worker, lambda: saved() == {"west-n1"})


def test_a_check_goes_by_its_scheduler_s_own_way_from_the_site_file_s_directory(log, tmp_path):
    def entry(way):
        note = f'echo {way} "$RACKWATCH_SCHEDULER" "$RACKWATCH_NODE" >> checked'
        return {"type": "slurm", "run_on_node": {"type": "command", "command": ["sh", "-c", note]}}

    east, west = Cluster(EAST), Cluster(["n1", "n2"])
    ways = {"scheduler": entry("left"), "schedulers": {"east": entry("right")}}
    with worker_on(log, east, west, tmp_path, **ways) as worker:
        lose(log, "n1", "west-n1")
        until(worker, lambda: [each.state for each in worker._state.holds.values()] == ["held"] * 2)
        ask(worker, log, "clear", "n1", "west-n1")
        until(worker, lambda: tell(log, Pulse(now_ms(), 0, 14)) or not worker._state.holds)
    assert east.changes == west.changes == [("drain", "n1"), ("release", "n1")]
    checked = sorted((tmp_path / "checked").read_text().splitlines())
    assert checked == ["left default n1", "right east n1"]
