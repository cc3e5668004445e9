"""The CPU time of a reading: `python -m benchmarks.sources [NODES [SYSFS]]`.

A reading of Prometheus text is all the work from a page's bytes to its blocks, events and
inventory. It leaves out the HTTP request. `exposition.py` describes the text and the baseline.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks import exposition
from benchmarks.ledger import Result
from benchmarks.tables import print_table
from rackwatch.collectors.sources.federate import Federate
from rackwatch.collectors.sources.infiniband import Infiniband
from rackwatch.collectors.sources.scrape import Scrape
from rackwatch.core.blocks import Block
from rackwatch.core.settings.sources import FederateSettings, PortSettings, ScrapeSettings
from rackwatch.traces.simulator import workloads

_URL = "http://127.0.0.1:9"  # It is never asked.
_NODE_GPUS, _RACK_NODES = 8, 4


def cpu_s(work: Callable[[], object]) -> float:
    began_s = time.process_time()
    work()
    return time.process_time() - began_s


def _measure(source: Scrape, nodes: int, readings: int) -> Result:
    """The first reading, the median of those that follow, and a last with some new pods."""
    workload = workloads.fleet(-(-nodes // _RACK_NODES), faults=False)
    taken_s, baseline_s, is_whole = [], [], True
    for turn, (fleet, pods) in enumerate(islice(exposition.gpu_readings(workload), readings)):
        gpus = fleet.take(fleet.device_index < _NODE_GPUS * nodes)
        if turn == readings - 1:
            moved = (name for at, name in enumerate(gpus.devices) if at // _NODE_GPUS % 10 == 0)
            pods |= dict.fromkeys(moved, "another-job")
        page, samples = exposition.page(gpus, pods, isinstance(source, Federate))
        source._page = partial(bytes, page)
        baseline_s.append(min(cpu_s(partial(exposition.split, page)) for _ in range(2)))
        began_s = time.process_time()
        items = source.read(int(gpus.time_ms.max()))
        taken_s.append(time.process_time() - began_s)
        is_whole &= sum(each.sample_count for each in items if isinstance(each, Block)) == samples
    figures = {
        "samples": samples,
        "bytes": len(page),
        "pyarrow_s": statistics.median(baseline_s),
        "first_s": taken_s[0],
        "steady_s": statistics.median(taken_s[1:-1]),
        "churn_s": taken_s[-1],
    }
    return Result(figures, {"It read every sample": is_whole})


def measure_scrape() -> Result:
    return _measure(Scrape(ScrapeSettings(url=_URL), "n001"), nodes=1, readings=200)


def measure_federation(nodes: int = 256) -> Result:
    return _measure(Federate(FederateSettings(url=_URL), "poller"), nodes, readings=10)


def _column(run: Result) -> list[str]:
    samples, baseline_s = run.figures["samples"], run.figures["pyarrow_s"]
    costs_s = map(run.figures.get, ("pyarrow_s", "first_s", "steady_s", "churn_s"))
    return [
        f"{samples:,}",
        *(
            f"{1e3 * s:,.2f} ms; {1e9 * s / samples:,.0f} ns; {s / baseline_s:.1f}×"
            for s in costs_s
        ),
    ]


def infiniband(tree: Path) -> None:
    """`tree` is /sys or a copy of its InfiniBand class."""
    source = Infiniband(PortSettings(), "n1", tree)
    ports = len(source.read(0)[0])
    taken_s = cpu_s(lambda: [source.read(0) for _ in range(200)]) / 200
    print(f"\nInfiniBand, {ports} ports: {1000 * taken_s:.1f} ms")


def main() -> None:
    nodes = int(sys.argv[1]) if len(sys.argv) > 1 else 256
    runs = measure_scrape(), measure_federation(nodes)
    titles = ("Samples", "pyarrow", "First", "Steady", "A tenth of the nodes have new pods")
    print_table(
        "CPU for a reading; for a sample; against pyarrow",
        ["", "Scrape of one node", f"Federation of {nodes:,} nodes"],
        zip(titles, *map(_column, runs), strict=True),
    )
    if len(sys.argv) > 2:
        infiniband(Path(sys.argv[2]))
    if not all(all(run.checks.values()) for run in runs):
        sys.exit("A reading lost samples.")


if __name__ == "__main__":
    main()
