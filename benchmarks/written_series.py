"""The CPU that remote write takes on its way to the telemetry log, with dcgm-exporter's labels.

    python -m benchmarks.written_series --nodes 2048

The door and the assembler run in one thread, on a clock as fast as they are.
"""

import argparse
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.systems import memory_mb
from benchmarks.tables import print_table
from rackwatch.core.protobuf import snappy
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.remote_write.door import Written
from rackwatch.pipeline.workers.assembler import AssemblerWorker
from tests.support.remote_write import dcgm, message, varint

METRICS = (
    *("SM_CLOCK", "MEM_CLOCK", "MEMORY_TEMP", "GPU_TEMP", "POWER_USAGE", "GPU_UTIL", "ENC_UTIL"),
    *("DEC_UTIL", "MEM_COPY_UTIL", "TOTAL_ENERGY_CONSUMPTION", "PCIE_REPLAY_COUNTER", "FB_FREE"),
    *("FB_USED", "FB_RESERVED", "UNCORRECTABLE_REMAPPED_ROWS", "CORRECTABLE_REMAPPED_ROWS"),
    *("ROW_REMAP_FAILURE", "XID_ERRORS", "NVLINK_BANDWIDTH_TOTAL", "VGPU_LICENSE_STATUS"),
)
INTERVAL_S, SHARDS, REQUEST_SAMPLES = 15, 4, 2000
_MARK_MS = 2**40 + 12345  # Stands in each template where a scrape's time goes.


def _templates(nodes: range) -> list[bytes]:
    """The requests that carry one scrape of these nodes, with its series dealt to the shards."""
    samples = []
    for node, gpu, metric in ((n, g, m) for n in nodes for m in METRICS for g in range(8)):
        labels = dcgm(metric, f"n{node:04}", gpu, namespace="team", pod=f"train-{node // 16}")
        labels |= {"UUID": f"GPU-{node:032}-{gpu}", "pci_bus_id": f"00000000:{gpu + 24:X}:00.0"}
        labels |= {"container": "main", "DCGM_FI_DRIVER_VERSION": "580.95.05"}
        samples.append((labels, _MARK_MS, 0 if "ERROR" in metric or "REMAP" in metric else 60))
    shards = (samples[shard::SHARDS] for shard in range(SHARDS))
    return [
        message(own[start : start + REQUEST_SAMPLES])
        for own in shards
        for start in range(0, len(own), REQUEST_SAMPLES)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2048, help="each of 8 GPUs")
    parser.add_argument("--scrapes", type=int, default=6)
    given = parser.parse_args()
    by_second = [_templates(range(at, given.nodes, INTERVAL_S)) for at in range(INTERVAL_S)]
    each_scrape, time_ms = given.nodes * 8 * len(METRICS), now_ms() - 3_600_000
    cpu_s, before_mb = np.zeros((given.scrapes, 2)), memory_mb(os.getpid(), "VmRSS")
    with tempfile.TemporaryDirectory() as folder, closing(SqliteLog(Path(folder))) as log:
        topology = Topology(Site())
        ingest = Ingest(log, lambda: topology, Backpressure(lambda: 0))
        worker = AssemblerWorker(log, ingest, Site(), lambda: time_ms)
        for at_s in range(given.scrapes * INTERVAL_S):
            time_ms += 1000
            own = (
                t.replace(varint(_MARK_MS), varint(time_ms)) for t in by_second[at_s % INTERVAL_S]
            )
            requests = [Written(1, "snappy", time_ms, snappy(each)) for each in own]
            began_s = time.process_time()
            for request in requests:
                request.read()
                log.append("series", [("", request.pack())])
            kept_s = time.process_time()
            worker.step()
            cpu_s[at_s // INTERVAL_S] += kept_s - began_s, time.process_time() - kept_s
    rows = [
        [name, *(f"{1e9 * each / each_scrape:,.0f}" for each in costs_s)]
        for name, costs_s in (("The first two", cpu_s[:2].mean(0)), ("Later", cpu_s[2:].mean(0)))
    ]
    grown_mb = memory_mb(os.getpid(), "VmHWM") - before_mb
    title = f"{each_scrape:,} series, {ingest.counts['samples']:,} samples out, {grown_mb:.0f} MB"
    print_table(f"{title}: ns a sample", ["Scrapes", "Door", "Assembler"], rows)


if __name__ == "__main__":
    main()
