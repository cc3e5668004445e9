"""Remote write from its door to the detectors, on the embedded log and a clock of our own."""

import random
from contextlib import closing

import numpy as np
import pytest

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.findings import Finding
from rackwatch.core.protobuf import snappy
from rackwatch.core.records import Event, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.remote_write import door, written_series
from rackwatch.pipeline.workers.assembler import AssemblerWorker
from tests.support.remote_write import STALE, body, dcgm, scrape

T0 = (now_ms() // 1000 - 3600) * 1000


class Path:
    """The door, the assembler and the detectors. `blocks` and `records` are what has come out."""

    def __init__(self, log):
        self.log, self.now_ms, topology = log, T0, Topology(Site())
        self.door = door.RemoteWrite(log, lambda: topology)
        self.ingest = Ingest(log, lambda: topology, Backpressure(lambda: 0))
        self._out, self._runtime = log.reader("telemetry", "detector"), LiveRuntime(Site())
        self.blocks, self.records, self.findings = [], [], []
        self.restart()

    def restart(self):
        """As after `kill -9`."""
        cache = self.door.cache
        self.worker = AssemblerWorker(self.log, self.ingest, Site(), lambda: self.now_ms, cache)
        poll = self.worker._reader.poll
        self.worker._reader.poll = lambda _: poll(0)

    def send(self, samples, version=1):
        sent = door.Sent(body(samples, version), version, "snappy", None)
        assert isinstance(self.door.take_together([sent])[0], door.Taken)
        return self

    def wait(self, seconds):
        for _ in range(seconds):
            self.now_ms += 1000
            self.worker.step()
            self.worker.step()
            polled = (each.value for part in self._out.poll(0).values() for each in part)
            decoded, runtime = frames.Decoder().decode(polled), self._runtime
            self.blocks += decoded.blocks
            self.records += decoded.records
            found = [each for r in decoded.records for each in runtime.add_record(r, self.now_ms)]
            for block in decoded.blocks:
                runtime.add_samples(runtime.narrow(block))
            found += runtime.tick(self.now_ms)
            self.findings += [each for each in found if isinstance(each, Finding)]
        return self

    def run(self, scrapes, more=lambda time_ms: []):
        for _ in range(scrapes):
            self.send([*scrape(self.now_ms), *more(self.now_ms)]).wait(15)
        return self

    @property
    def late_rows(self):
        return self._runtime.late_rows

    @property
    def samples(self):
        return sum(block.sample_count for block in self.blocks)

    @property
    def events(self):
        told = (each for each in self.records if isinstance(each, Event))
        return [(each.code, *each.details.keys() & {"sticky"}) for each in told]


@pytest.fixture
def path(tmp_path, monkeypatch):
    with closing(SqliteLog(tmp_path)) as log:
        monkeypatch.setattr(door, "service_ms", lambda: path.now_ms)
        yield (path := Path(log))


def gauge(code, **more):
    return lambda time_ms: [(dcgm("XID_ERRORS", **more), time_ms, code)]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_a_scrape_that_comes_in_pieces_is_one_row_for_each_gpu(path, version, seed):
    """Each series keeps to its shard, and each shard is seconds behind by an amount of its own."""
    rng, due = random.Random(seed), {}
    delays_s = [rng.choice((0, 2, 5, 8)) for _ in scrape(0)]
    for at_s in range(0, 120, 5):
        for sample, delay_s in zip(scrape(T0 + 1000 * at_s), delays_s, strict=True):
            due.setdefault(at_s + delay_s, []).append(sample)
    for at_s in range(130):
        path.send(due.get(at_s, []), version).wait(1)
    assert (path.samples, path.late_rows, path.findings) == (24 * 12, 0, [])
    assert sum(map(len, path.blocks)) == 24 * 4
    assert {block.schema.metrics for block in path.blocks} == {
        ("power_w", "temperature_c", "utilization_pct")
    }


def test_a_whole_scrape_does_not_wait(path):
    before = path.run(2).samples
    assert path.send(scrape(path.now_ms)).wait(2).samples == before + 12


def test_a_gpu_whose_shard_is_always_far_behind_is_not_lost(path):
    for at_s in range(0, 180):
        now, then = scrape(T0 + 1000 * at_s), scrape(T0 + 1000 * (at_s - 25))
        path.send([each for each in now if each[0]["gpu"] != "3"])
        path.send([each for each in then if each[0]["gpu"] == "3" and at_s >= 25]).wait(1)
    assert (path.late_rows, path.findings) == (0, [])


@pytest.mark.parametrize("lag_s", [50, 90])
def test_a_gpu_that_has_only_fallen_behind_does_not_stay_lost(path, lag_s):
    path.run(4)
    due = {}
    for at_s in range(60, 240, 15):
        for each in scrape(T0 + 1000 * at_s):
            due.setdefault(at_s + lag_s * (each[0]["gpu"] == "3"), []).append(each)
    for at_s in range(60, 240):
        path.send(due.get(at_s, [])).wait(1)
    assert [(each.kind, each.firing) for each in path.findings] == [
        ("gpu.lost", True),
        ("gpu.lost", False),
    ]


def test_a_backlog_whose_shards_are_minutes_apart_is_judged_in_order(path):
    path.run(3)
    times_ms = range(path.now_ms, path.now_ms + 1_800_000, 15_000)
    path.now_ms += 1_800_000
    for start in range(0, len(times_ms), 20):
        samples = [each for at in times_ms[start : start + 20] for each in scrape(at)]
        for gpu in "0123":
            path.send([each for each in samples if each[0]["gpu"] == gpu]).wait(1)
    path.run(3)
    lost = [each for each in path.findings if each.kind == "gpu.lost"]
    assert (path.samples, path.late_rows, lost) == (126 * 12, 0, [])


def test_a_gpu_that_really_goes_is_lost(path):
    path.run(4)
    for _ in range(8):
        path.send(scrape(path.now_ms, gpus=3)).wait(15)
    assert {(each.kind, each.target) for each in path.findings} == {("gpu.lost", "n1/gpu3")}


def test_a_new_pod_is_a_new_job_and_its_stale_markers_are_no_readings(path):
    def of(pod, at_ms):
        return scrape(at_ms, namespace="team", pod=pod)

    for _ in range(3):
        path.send(of("a", path.now_ms)).wait(15)
    at_ms = path.now_ms
    path.send([(labels, at_ms, STALE) for labels, _, _ in of("a", at_ms)])
    path.send(of("b", at_ms)[:5]).wait(4).send(of("b", at_ms)[5:]).wait(11)
    jobs = [each.jobs[3] for each in path.records if isinstance(each, Inventory) and each.jobs]
    assert (jobs, sum(map(len, path.blocks))) == ([("pod:team/a",), ("pod:team/b",)], 16)
    assert path.findings == []


def test_an_xid_that_was_there_at_first_is_doubted_however_late_its_series_comes(path):
    path.send(scrape(T0)).wait(13).send(gauge(79)(T0)).wait(2).run(3, gauge(79))
    assert path.events == [("xid.79", "sticky")]


def test_an_old_reading_of_the_gauge_is_no_reset(path):
    path.run(2, gauge(0)).run(2, gauge(79))
    path.send(gauge(0, prometheus_replica="b")(T0 + 1000)).wait(12).run(2, gauge(79))
    assert path.events == [("xid.79",)]


def test_the_same_xid_after_a_reboot_is_news(path):
    assert path.run(2).run(2, gauge(79)).run(10).run(2, gauge(79)).events == [
        ("xid.79",),
        ("gpu.reset",),
        ("xid.79",),
    ]


def test_readings_that_come_hours_late_are_kept(path):
    before = path.run(3).samples
    path.send(scrape(T0 - 3 * 3_600_000)).wait(12)
    assert (path.samples, path.findings) == (before + 12, [])


def test_a_request_that_is_sent_again_changes_nothing(path):
    before = path.run(3).send(part := scrape(path.now_ms)[:5]).wait(12).samples
    assert path.send(part).wait(45).samples == before


def test_a_crash_loses_no_sample_and_takes_no_new_xid_for_an_old_one(path):
    path.run(20, gauge(0)).send(gauge(79)(path.now_ms)).send(scrape(path.now_ms)[:5]).wait(2)
    path.restart()
    path.send(scrape(path.now_ms - 2000)[5:]).wait(13).run(2, gauge(79))
    assert (path.samples, path.events) == (23 * 13, [("xid.79",)])
    path.restart()
    assert path.run(2, gauge(79)).events == [("xid.79",)]


def test_a_restart_splits_no_row_that_was_whole(path):
    path.run(3)
    pieces, waiting = scrape(path.now_ms), scrape(path.now_ms, "n2")
    path.send(pieces[:5]).send(waiting).send(pieces[5:]).wait(3).worker.close()
    path.restart()
    assert not any(np.isnan(block.values).any() for block in path.wait(30).blocks)
    assert {len(block.schema.metrics) for block in path.blocks} == {3}


def test_the_log_keeps_only_the_last_scrapes(path):
    path.run(40)
    kept = path.log.reader("series", "assembler").poll(0)[0]
    assert 10 <= len(kept) <= 13


def test_nothing_is_lost_while_the_telemetry_log_is_full(path, monkeypatch):
    def refuse(_):
        raise UnavailableError("full")

    path.run(2).send(scrape(path.now_ms))
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(path.ingest, "keep", refuse)
        path.wait(3)
    assert path.wait(3).samples == 36


def test_series_that_have_ended_are_forgotten(path, monkeypatch):
    monkeypatch.setattr(written_series, "_SPARE_SERIES", 20)
    for number in range(12):
        path.send([*scrape(path.now_ms, pod=f"p{number}"), *gauge(79)(path.now_ms)]).wait(45)
    assert len(path.worker._series._numbers) <= 60
    assert (path.samples, path.events) == (12 * 13, [("xid.79", "sticky")])


def test_only_readings_of_machines_are_kept(path):
    def others(time_ms):
        at_9100 = {"instance": "10.0.0.1:9100", "job": "node"}
        return [
            ({"__name__": "node_uname_info", "nodename": "n1", **at_9100}, time_ms, 1),
            ({"__name__": "vrm_celsius", **at_9100}, time_ms, 70),
            ({"__name__": "coolant_flow", "rack": "r1"}, time_ms, 80),
            ({"__name__": "up", **at_9100}, time_ms, 1),
            ({"__name__": "kube_node_info", "node": "n9"}, time_ms, 1),
            ({"__name__": "rackwatch_node_unfit", "node": "n9"}, time_ms, 1),
            ({"__name__": "job:requests:rate5m"}, time_ms, 1),
        ]

    path.run(2, others)
    found = {
        (block.devices[block.device_index[row]], block.schema.metrics[column])
        for block in path.blocks
        for row, column in np.argwhere(~np.isnan(block.values))
        if block.schema.kind != "gpu"
    }
    assert found == {("n1", "node_uname_info"), ("n1", "vrm_celsius"), ("r1", "flow_lpm")}
    assert path.worker.ignored_series == 4


def test_one_host_name_in_two_clusters_stays_two(path):
    for _ in range(2):
        path.send(scrape(path.now_ms, cluster="a")).wait(15)
    for _ in range(3):
        elsewhere = [
            (k | {"UUID": f"b{k['gpu']}"}, *rest) for k, *rest in scrape(path.now_ms, cluster="b")
        ]
        path.blocks.clear()
        path.send([*scrape(path.now_ms, cluster="a"), *elsewhere]).wait(15)
    assert {d.partition("/")[0] for b in path.blocks for d in b.devices} == {"n1.a", "n1.b"}


def test_odd_labels_and_values_stop_nothing(path):
    rng = random.Random(5)
    words = [
        "",
        "n1",
        "N1.example.org",
        "a/b",
        "\n",
        "é" * 300,
        "0",
        "-1",
        "99999",
        "GPU-x",
        "[::1]:9",
    ]
    labels = ["Hostname", "gpu", "UUID", "rack", "cdu", "pump", "port", "device", "GPU_I_ID", "xid"]
    labels += ["instance", "pod", "hpc_job", "cluster", "pci_bus_id", "clock_event", "mode", "x y"]
    names = ["DCGM_FI_DEV_XID_ERRORS", "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_FI_DEV_FB_USED", "flow"]
    names += [
        "DCGM_EXP_CLOCK_EVENTS_COUNT",
        "node_boot_time_seconds",
        "nvidia_smi_index",
        "é" * 999,
    ]
    for _ in range(30):
        samples = [
            (
                {each: rng.choice(words) for each in rng.sample(labels, 5)} | {"__name__": name},
                path.now_ms + rng.choice((0, 0, -5000, -(2**40), 2**33)),
                rng.choice((0, 79, -1, 1e300, float("inf"), float("nan"), STALE)),
            )
            for name in names
        ]
        path.send(samples, rng.choice((1, 2))).wait(1)
    assert path.wait(45).samples > 20
    assert path.log.dead_letters(5) == []


def test_a_bug_costs_only_the_scrapes_that_wait(path, monkeypatch):
    path.run(2)
    monkeypatch.setattr(path.worker._series, "_place_new", lambda _: 1 / 0)
    assert (path.run(3).samples, len(path.log.dead_letters(5))) == (4 * 12, 1)


def test_a_record_that_cannot_be_read_is_set_aside(path):
    path.log.append("series", [("", b"\x09junk")])
    assert (path.run(1).samples, len(path.log.dead_letters(5))) == (12, 1)


def test_a_node_that_no_frame_can_hold_costs_the_others_nothing(path):
    readings = Schema("test", "gpu", ("power_w",)), ["n1/gpu0", "n2/" + "x" * 999, "n3/gpu0"]
    path.ingest.relay([Block.at(T0, *readings, np.ones((3, 1)))])
    [letter] = path.wait(1).log.dead_letters(5)
    assert (path.samples, letter.reason[:3]) == (2, "n2:")


def test_gpus_keep_their_names_through_restarts_after_their_exporter_has_renumbered_them(path):
    def without_the_second(scrapes):
        for _ in range(scrapes):
            own = [each for each in scrape(path.now_ms) if each[0]["gpu"] != "1"]
            shifted = {"0": "0", "2": "1", "3": "2"}
            path.send([(of | {"gpu": shifted[of["gpu"]]}, *rest) for of, *rest in own]).wait(15)

    path.run(4)
    for _ in range(3):
        without_the_second(16)
        path.restart()
    assert path.blocks[-1].devices == ("n1/gpu0", "n1/gpu2", "n1/gpu3")
    assert {(each.target, each.firing) for each in path.findings} == {("n1/gpu1", True)}


def test_two_replicas_give_one_series_of_a_sites_own_metric(path):
    for replica in "ab":
        path.send([(dcgm("VRM", replica=replica), path.now_ms, 70)]).wait(15)
    assert {block.schema.metrics for block in path.blocks} == {("DCGM_FI_DEV_VRM",)}


def test_a_gpus_uncatalogued_metrics_need_no_row_of_their_own(path):
    path.run(2, lambda time_ms: [(dcgm("FB_RESERVED"), time_ms, 480)])
    assert (path.samples, sum(map(len, path.blocks))) == (2 * 13, 2 * 4)


@pytest.mark.parametrize("bad", [b"junk", snappy(b"\n\x09cut")])
def test_a_bad_request_costs_those_gathered_with_it_nothing(path, bad):
    bodies = body(scrape(T0)), bad, body(scrape(T0, "n2"))
    outcomes = path.door.take_together([door.Sent(each, 1, "snappy", None) for each in bodies])
    assert [type(each) for each in outcomes] == [door.Taken, InputError, door.Taken]
    assert path.wait(12).samples == 24
