"""From listings to the log, and from there to the jobs that the detectors know."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest

from rackwatch.control.adapters.protocols import NodeState
from rackwatch.core.errors import UnavailableError
from rackwatch.core.jobs import EVERY_GPU, SOME_GPUS
from rackwatch.core.records import Allocation, Inventory, from_json, to_json
from rackwatch.core.scopes import SenderScope
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.models.engine.identity import Identities
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.workers.controller.job_news import REPEAT_MS, JobNews
from tests.control.rig import FakeScheduler
from tests.pipeline.workers.test_controller import NODES, lose, until, worker_on

UP = NodeState("in_service")
FLEET = {"n1": UP, "n2": UP, "login": replace(UP, has_gpus=False)}
RUN = Allocation("slurm:7", 1000, (0, 1), user="ada")
POD = Allocation("jobset:ml/t", 1000, (EVERY_GPU,), ("pod:ml/w0",))


def told(news, now_ms, listed, nodes=FLEET):
    sent = []
    news.tell(now_ms, listed, nodes, sent.extend)
    return {each.node: each.allocations for each in sent}


def test_a_gpu_node_is_told_of_at_first_at_each_change_and_once_an_hour():
    news, listed = JobNews(), {"n1": [RUN], "login": [replace(RUN, job="slurm:8")]}
    assert told(news, 2000, listed) == {"n1": (RUN,), "n2": ()}
    assert told(news, 3000, listed) == {}
    assert told(news, 2000 + REPEAT_MS, listed) == {"n1": (RUN,), "n2": ()}
    failed = replace(RUN, state="failed", end_ms=REPEAT_MS + 2500)
    listed = {"n1": [replace(failed, gpus=(SOME_GPUS,))]}
    assert told(news, 3000 + REPEAT_MS, listed) == {"n1": (failed,)}
    assert told(news, 4000 + REPEAT_MS, listed) == told(news, 5000 + REPEAT_MS, {}) == {}


def test_a_job_that_goes_when_its_node_is_down_failed_there_and_comes_back_as_a_new_run():
    news, wide = JobNews(), replace(RUN, node_count=2)
    told(news, 2000, {"n1": [RUN], "n2": [RUN]})
    again = replace(RUN, start_ms=2500)
    assert told(news, 3000, {"n2": [again]}, FLEET | {"n1": NodeState("down")}) == {
        "n1": (replace(wide, state="node_failed", end_ms=3000),),
        "n2": (again, replace(wide, state="ended", end_ms=3000)),
    }


def test_what_the_log_refused_is_told_again():
    def refuse(_):
        raise UnavailableError("the disk is full")

    told(news := JobNews(), 2000, {})
    with pytest.raises(UnavailableError):
        news.tell(3000, {"n1": [RUN]}, FLEET, refuse)
    assert told(news, 4000, {"n1": [RUN]}) == {"n1": (RUN,)}


def test_a_listing_that_hangs_delays_no_drain_and_is_not_begun_twice(tmp_path):
    class Slow(FakeScheduler):
        list_jobs_s, calls, done = 0.001, 0, threading.Event()

        def jobs(self):
            self.calls += 1
            self.done.wait()
            return {}

    slow = Slow(NODES)
    with closing(SqliteLog(tmp_path)) as log, worker_on(log, slow) as worker:
        until(worker, lambda: slow.calls)
        lose(log, "n1")
        until(worker, lambda: slow.changes)
    assert (slow.calls, slow.changes) == (1, [("drain", "n1")])
    slow.done.set()


def known_after(*said):
    known = Identities()
    for at_ms, each in enumerate(said):
        field = "jobs" if isinstance(each, dict) else "allocations"
        known.update(Inventory(at_ms, "n1", **{field: each}))
        known = from_json(Identities, to_json(known))
    return known.jobs["n1"][-1][1]


def test_the_node_outranks_the_listing_which_joins_its_pods_to_their_group():
    assert known_after((RUN,)) == {0: ("slurm:7",), 1: ("slurm:7",)}
    assert known_after((POD,)) == {EVERY_GPU: ("jobset:ml/t",)}
    assert known_after({}, (RUN,)) == known_after((RUN,), {}) == {}
    agent = {2: ("pod:ml/w0",), 3: ("pod:ml/other",)}
    joined = {2: ("jobset:ml/t",), 3: ("pod:ml/other",)}
    assert known_after(agent, (POD,)) == known_after((POD,), agent) == joined


def test_two_jobs_cannot_both_have_the_whole_node():
    both = (POD, replace(RUN, gpus=(EVERY_GPU,)))
    assert known_after(both) == {SOME_GPUS: ("jobset:ml/t", "slurm:7")}


def test_a_job_that_has_ended_leaves_a_node_that_says_no_more_until_it_runs_again():
    agent, ended = {0: ("slurm:7",)}, replace(RUN, state="node_failed", end_ms=2000)
    assert known_after(agent, (ended,)) == known_after(agent, (ended,), ()) == {}
    assert known_after(agent, (ended,), (replace(RUN, start_ms=3000),)) == agent
    assert known_after(agent, (ended,), agent) == agent


def test_a_nodes_token_does_not_speak_for_the_scheduler():
    scope, topology = SenderScope("agents", "nodes", None), Topology(Site())
    assert scope.objection("n1", Inventory(0, "n1", jobs={}), topology) is None
    assert "scheduler" in str(scope.objection("n1", Inventory(0, "n1", allocations=()), topology))
