"""The CPU that remote write takes on its way to the telemetry log, with dcgm-exporter's labels.

    python -m benchmarks.written_series --nodes 2048

The door and the assembler run in one thread, on a clock as fast as they are. `make bench` has the
whole service.
"""

import argparse
import os
import time
from contextlib import ExitStack, closing

import numpy as np

from benchmarks import feeds
from benchmarks.scrapes import FIELDS, Scrapes
from benchmarks.systems import memory_mb, scratch_directory
from benchmarks.tables import print_table
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.pipeline.allocator import keep_for_reuse
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.remote_write.written import RequestCache, Written
from rackwatch.pipeline.workers.assembler import AssemblerWorker
from rackwatch.traces.simulator import workloads

_RACK_NODES = 4


def measure(feed: feeds.Feed, is_one_process: bool) -> np.ndarray:
    """The CPU seconds of the door and of the assembler, for each round."""
    cpu_s, time_ms = np.zeros((len(feed.samples), 2)), feed.start_ms
    with ExitStack() as stack:
        log = stack.enter_context(closing(SqliteLog(scratch_directory(stack))))
        topology, cache = Topology(Site()), RequestCache()
        ingest = Ingest(log, lambda: topology, Backpressure(lambda: 0))
        shared = cache if is_one_process else None
        worker = AssemblerWorker(log, ingest, Site(), lambda: time_ms, shared)
        for spent_s, bodies in zip(cpu_s, feed, strict=True):
            time_ms += 1000
            began_s = time.process_time()
            sent = [Written(1, "snappy", time_ms, body) for body in bodies]
            for first in range(0, len(sent), feed.form.connections):  # As the lane gathers them.
                cache.keep_together(gathered := sent[first : first + feed.form.connections])
                log.append("series", [("", written.pack()) for written in gathered])
            kept_s = time.process_time()
            worker.step()
            spent_s += kept_s - began_s, time.process_time() - kept_s
    return cpu_s


def report(feed: feeds.Feed, is_one_process: bool) -> None:
    before_mb, warm_up_s = memory_mb(os.getpid(), "VmRSS"), feed.form.warm_up_s
    cpu_s, series = measure(feed, is_one_process), sum(feed.samples[: feed.form.interval_s])
    later_s = cpu_s[warm_up_s:].sum(axis=0) / sum(feed.samples[warm_up_s:])
    new_s = (cpu_s[:warm_up_s].sum(axis=0) - later_s * sum(feed.samples[:warm_up_s])) / series
    rows = [
        [name, *(f"{1e9 * each:,.0f}" for each in costs_s)]
        for name, costs_s in (("A sample", later_s), ("A new series, beyond that", new_s))
    ]
    grown_mb = memory_mb(os.getpid(), "VmRSS") - before_mb
    title = f"{series:,} series, {len(FIELDS)} for each GPU, in {grown_mb:.0f} MB"
    print_table(title, ["Nanoseconds", "Door", "Assembler"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2048, help="each of 8 GPUs")
    parser.add_argument("--interval", type=int, default=5, help="seconds between scrapes")
    parser.add_argument("--apart", action="store_true", help="as if in two processes")
    given = parser.parse_args()
    keep_for_reuse()
    fleet, form = workloads.fleet(max(2, given.nodes // _RACK_NODES)), Scrapes(given.interval)
    with ExitStack() as stack:
        seconds = form.warm_up_s + 6 * form.interval_s
        feed = feeds.make(fleet, form, seconds, scratch_directory(stack) / "feed")
        report(feed, not given.apart)


if __name__ == "__main__":
    main()
