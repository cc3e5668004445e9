"""A job on two racks, whose halves meet different detectors."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from rackwatch.core import frames
from rackwatch.core.job_summaries import READINGS, JobSummary
from rackwatch.core.records import Tick
from rackwatch.models.engine import checkpoint
from rackwatch.pipeline.workers.detector import DetectorWorker
from tests.pipeline.workers import test_detector
from tests.support.jobs import JOB, Training, only_job_rules  # noqa: F401
from tests.support.scenes import START_MS, second

GPU = "n2/gpu1"  # In `r2`, and so in partition 0. `r1` and the job's own key are in partition 1.
STEP_S = 10


class Log(test_detector.Log):
    def append(self, topic, messages):
        if topic == "control":
            super().append(topic, messages)
            return
        self.call("share")
        for key, frame in messages:
            self.telemetry[test_detector.Reader.partition_of(key)].append(frame)


class Site:
    """Two detector processes with a partition each, and a scene that feeds them."""

    def __init__(self, scene, skew_ms=0):
        self.log, self._site, self._sent = Log(), scene.site, defaultdict(list)
        self.workers = [self.start(0), self.start(1)]
        for record in scene.events:
            self._sent[second(record.time_ms)].append(record)
        for block in scene.blocks():
            for row, time_ms in enumerate(block.time_ms):
                one = block.take(slice(row, row + 1))
                if not np.isnan(one.values).all():
                    skewed = one.time_ms + skew_ms * one.devices[0].startswith("n2/")
                    self._sent[second(time_ms)].append(replace(one, time_ms=skewed))

    def start(self, *partitions):
        worker = DetectorWorker(
            self.log, self._site, clock=lambda: self.log.seconds, clock_ms=self._now_ms
        )
        self.log.member.hold(*partitions)
        return worker

    def _now_ms(self):
        return START_MS + 1000 * self.log.seconds

    def run(self, until_s, stalled=()):
        while self.log.seconds < until_s:
            for item in self._sent.pop(self.log.seconds, ()):
                self.log.put(item, self._site)
            self.log.seconds += 1
            self.log.put(Tick(self._now_ms()))
            for number, worker in enumerate(self.workers):
                if number not in stalled and self.log.seconds % 2:
                    worker.step()
        return self

    def told(self):
        """Each finding's changes, without the repeats."""
        changes = {(each.kind, each.target, each.firing): None for each in self.log.verdicts}
        return list(changes)


def training(seconds=600):
    return Training(nodes=1, seconds=seconds, interval_s=STEP_S).run()


HUNG = ("job.hung", JOB, True)


@pytest.mark.parametrize("skew_ms", [0, -7_200_000, 7_200_000])
def test_a_hang_is_found_across_partitions_whatever_a_node_s_clock_says(skew_ms):
    site = Site(training().hang(GPU, 120), skew_ms).run(470)
    [finding] = site.log.verdicts
    assert site.told() == [HUNG]
    assert GPU in finding.summary
    assert 390 <= second(finding.dating.true_ms) <= 460


def test_a_node_is_slow_only_beside_the_other_rack_and_its_ticket_ends_with_the_job():
    scene = Training(racks=3, nodes=1, seconds=300).run().slow("n1/", 30, mhz=1485).run(None, 200)
    site = Site(scene).run(300)
    assert site.told() == [
        ("gpu.straggler", f"n1/gpu{gpu}", firing) for firing in (True, False) for gpu in range(4)
    ]
    for worker in site.workers:
        worker.close()
    for saved in site.log.saved.values():
        jobs = checkpoint.restore(saved)[0].jobs
        assert (jobs.judged, jobs.told) == ({}, [])


def test_restarts_a_rebalance_and_a_full_log_lose_no_hang():
    site = Site(training().hang(GPU, 120)).run(205)
    site.workers = [site.start(0), site.start(1)]  # Both crash, and read some of the log again.
    site.log.failing = "share"
    site.run(320)
    site.workers = [site.start(0, 1)]
    assert site.run(470).told() == [HUNG]
    assert site.log.failing is None


def test_a_partition_that_stalls_may_hold_the_rank_that_works():
    site = Site(training().spin("n", 120).compute(GPU, 120)).run(100)
    assert site.run(560, stalled=[0]).run(600).told() == []


def test_a_partition_that_lags_only_delays_the_ticket():
    site = Site(training().hang(GPU, 120)).run(360).run(460, stalled=[0])
    assert site.told() == []
    assert site.run(475).told() == [HUNG]


def test_with_no_job_known_nothing_is_shared():
    log = Site(Training(nodes=1, seconds=100)).run(100).log
    assert frames.Decoder().decode([*log.telemetry[0], *log.telemetry[1]]).summaries == []


def test_a_summary_is_no_telemetry_and_names_no_node():
    readings = np.full(len(READINGS), np.nan)
    frame = frames.encode_record(JobSummary(START_MS, "pod:a/b", (GPU,), readings))
    decoded = frames.Decoder().decode([frame])
    assert (decoded.items, decoded.spellings, frames.is_telemetry(frame)) == ([], set(), False)
    assert np.isnan(decoded.summaries[0].readings).all()
