"""A finding names the jobs of its own time, in whatever order the news of them comes."""

import random

import pytest

from rackwatch.core.jobs import NodeJobs
from rackwatch.core.records import Allocation, Inventory
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.live import LiveRuntime
from tests.control.rig import START_MS
from tests.models.test_live import HOUR_S, Live


def told(at_s, *jobs, gpu=0, cover=()):
    return Inventory(
        START_MS + 1000 * at_s, "n1", jobs={gpu: jobs} if jobs else {}, jobs_cover=cover
    )


def listed(at_s, job, has_ended):
    at_ms = START_MS + 1000 * at_s
    run = Allocation(job, START_MS, (0,), end_ms=at_ms if has_ended else None)
    return Inventory(at_ms, "n1", allocations=(run,))


class Node(Live):
    def hear(self, *reports):
        for each in reports:
            self.runtime.add_record(each, self.now_ms)
        return self

    def away(self, seconds):
        return self.run(seconds, step_s=30)

    def blamed(self, at_s):
        return self.runtime.state.identities.jobs_on("n1/gpu0", ["n1"], START_MS + 1000 * at_s)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("end", [told(300), listed(300, "slurm:1", True)])
def test_a_resent_inventory_does_not_revive_a_job(end, restarts):
    live = Node().healthy(30).hear(told(30, "slurm:1")).away(270).hear(end).away(300)
    if restarts:
        state, _ = checkpoint.restore(checkpoint.dump(live.runtime.state, 0))
        live.runtime = LiveRuntime(live.site, state)
    live.hear(told(210, "slurm:1")).healthy(10).event("n1/gpu0", live.now_s, "xid.48")
    [incident] = (each for each in live.healthy(10).incidents.values() if each.target == "n1/gpu0")
    assert incident.jobs == ()


def test_a_job_that_came_and_went_in_an_outage_has_only_the_faults_of_its_time():
    live = Node().healthy(30).hear(told(30)).away(270).hear(listed(300, "slurm:1", True)).away(300)
    live.hear(told(100, "slurm:1")).run(4)
    assert (live.blamed(200), live.blamed(live.now_s)) == (("slurm:1",), ())


def test_an_old_listing_does_not_revive_a_job():
    running = listed(30, "slurm:1", False)
    live = Node().healthy(30).hear(running).away(270).hear(listed(300, "slurm:1", True)).away(300)
    assert live.hear(running).blamed(live.now_s) == ()


@pytest.mark.parametrize(("old_skew_s", "skew_s"), [(HOUR_S, 0), (0, -HOUR_S), (HOUR_S, 600)])
def test_a_clock_that_is_set_back_does_not_make_its_news_old(old_skew_s, skew_s):
    live = Node().healthy(30, old_skew_s).hear(told(30 + old_skew_s, "slurm:1"))
    live.healthy(30, skew_s).hear(told(60 + skew_s, "slurm:2")).healthy(60, skew_s)
    assert live.blamed(live.now_s + skew_s) == ("slurm:2",)


def test_the_scheduler_ends_the_job_of_a_dead_node_whose_clock_was_fast():
    live = Node().healthy(30, HOUR_S).hear(told(30 + HOUR_S, "slurm:1")).away(270)
    assert live.hear(listed(300, "slurm:1", True)).blamed(2 * HOUR_S) == ()


def test_news_of_another_gpu_does_not_revive_a_job():
    jobs = NodeJobs()
    jobs.update(told(1, "slurm:1", cover=(0,)))
    jobs.update(listed(2, "slurm:1", True))
    assert jobs.update(told(3, "slurm:2", gpu=1, cover=(1,))) == {1: ("slurm:2",)}


def test_the_order_in_which_a_nodes_reports_come_does_not_change_its_jobs():
    def outcome(reports):
        return [*map(NodeJobs().update, reports)][-1]

    chance = random.Random(3)
    for _ in range(300):
        own, listings = [], []
        for at_s in range(8):
            job, gpu = chance.choice("abc"), chance.randrange(2)
            if chance.random() < 0.3:
                listings.append(listed(at_s, job, chance.random() < 0.7))
            else:
                own.append(told(at_s, job, gpu=gpu, cover=chance.choice(((), (gpu,)))))
        in_order = sorted(own + listings, key=lambda each: each.time_ms)
        assert outcome(listings + chance.sample(own * 2, 2 * len(own))) == outcome(in_order)
