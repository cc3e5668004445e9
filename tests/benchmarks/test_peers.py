"""The peers must get the very samples that Rackwatch gets, and a refusal must stop a run."""

import json
import shutil
from contextlib import ExitStack, closing
from itertools import islice

import pytest

from benchmarks.peers import Prometheus
from benchmarks.remote_write import Encoder
from benchmarks.senders import Senders
from rackwatch.core.times import now_ms
from rackwatch.traces.simulator import workloads
from tests.services import require


def test_prometheus_reads_back_what_was_sent_singly_or_in_runs(tmp_path):
    require(shutil.which("prometheus"), "Prometheus")
    load, encoder = workloads.fleet(1), Encoder()
    readings = [second.blocks for second in islice(load.seconds(now_ms() - 60_000), 4)]
    with ExitStack() as stack:
        peer = Prometheus(load, tmp_path, stack)
        senders = stack.enter_context(closing(Senders(peer, 2)))
        senders.send(encoder.requests(readings[:1], 3))
        senders.send(encoder.requests(readings[1:], 5))
        senders.wait()
        answer = json.loads(peer.call("/api/v1/query", query="gpu_power_w[5m]"))
        senders.send([b"not snappy"])
        with pytest.raises(ConnectionError, match="400"):
            senders.wait()
    found = {
        (series["metric"]["device"], round(1000 * time_s), float(value))
        for series in answer["data"]["result"]
        for time_s, value in series["values"]
    }
    assert len(found) == 4 * 32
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
