"""The peer must get the very samples that Rackwatch gets, and a refusal must stop a run."""

import shutil
from contextlib import ExitStack, closing
from itertools import islice

import pytest

from benchmarks import feeds
from benchmarks.peers import VictoriaMetrics
from benchmarks.remote_write import Encoder
from benchmarks.scrapes import Scrapes
from benchmarks.senders import Senders
from rackwatch.core.times import now_ms
from rackwatch.traces.simulator import workloads
from tests.services import require

LOAD = workloads.fleet(2)


@pytest.fixture
def peer(tmp_path):
    require(shutil.which("victoria-metrics"), "VictoriaMetrics")
    with ExitStack() as stack:
        yield VictoriaMetrics(LOAD, tmp_path / "peer", stack, "victoria-metrics")


def test_the_peer_reads_back_what_was_sent_singly_or_in_runs(peer):
    encoder = Encoder()
    readings = [second.blocks for second in islice(LOAD.seconds(now_ms() - 60_000), 4)]
    with closing(Senders(peer, feeds.BareSeries())) as senders:
        senders.send(encoder.requests(readings[:1], 3))
        senders.send(encoder.requests(readings[1:], 5))
        senders.send([b"not snappy"])
        with pytest.raises(ConnectionError, match="400"):
            senders.wait()
    peer.call("/internal/force_flush")
    found = {
        (series["metric"]["device"], round(1000 * time_s), float(value))
        for series in peer.ask("gpu_power_w[5m]", now_ms())
        for time_s, value in series["values"]
    }
    assert len(found) == 4 * 64
    assert found == {
        (block.devices[device], time_ms, value)
        for [block] in readings
        for device, time_ms, value in zip(
            block.device_index,
            block.time_ms,
            block.values[:, block.schema.columns["power_w"]],
            strict=True,
        )
    }


def test_scrapes_reach_the_peer_whole_and_end_the_series_of_a_lost_gpu(peer, tmp_path):
    feed = feeds.make(LOAD, Scrapes(5), 30, tmp_path / "feed")
    with closing(Senders(peer, feed.form)) as senders:
        for bodies in feed:
            senders.send(bodies)
        senders.wait()
    peer.call("/internal/force_flush")
    assert peer.has_scrapes(feed.ledger)
    reporting = peer.ask("DCGM_FI_DEV_GPU_TEMP", feed.ledger.latest_ms)
    assert len(reporting) == 63
    assert len(peer.ask("DCGM_FI_DEV_GPU_TEMP[1m]", feed.ledger.latest_ms)) > 64  # Pods changed.
