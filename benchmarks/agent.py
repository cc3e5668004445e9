"""Does the agent stay under 1% of a core and 80 MB, for 8 GPUs at 1 Hz?

    python -m benchmarks.agent

The real `rackwatch collect` runs its default sources, with a site file of 2,048 nodes, against a
stand-in for NVIDIA's library. What the real library and driver add is not measured. Prints a
Markdown table, and exits 1 if a limit is passed. It needs Linux and a C compiler.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from rackwatch.core.blocks import Block
from rackwatch.core.settings.kafka import KafkaSettings
from tests.services.kafka import Cluster
from tests.support import nvml_stub
from tests.support.agents import Receiver, kafka_items, with_topics, xid_line
from tests.support.serving import RACKWATCH, environment, eventually

MAX_CPU_PCT = 1
MAX_MEMORY_MB = 80
MAX_EVENT_MS = 200

_WARM_UP_S = 8
_XIDS = 30


@contextmanager
def agent(directory: Path, site: dict, variables: dict[str, str], *arguments: object):
    racks = [{"name": f"r{i}", "nodes": f"n[{4 * i + 1:04}-{4 * i + 4:04}]"} for i in range(512)]
    config = directory / "site.yaml"
    config.write_text(yaml.safe_dump({"racks": racks, **site}))
    command = [*RACKWATCH, "collect", "--config", config, "--node", "n0001", *arguments]
    with subprocess.Popen([*command, "--data-dir", directory], env=environment(**variables)) as run:
        try:
            yield run
        finally:
            run.terminate()


def family(pid: int) -> list[Path]:
    """The process and its children, under /proc."""
    stats = Path("/proc").glob("[0-9]*/stat")
    children = []
    for stat in stats:
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(stat.parent)
        except OSError:
            continue  # Somebody else's process has ended.
    return [Path(f"/proc/{pid}"), *children]


def cpu_s(processes: list[Path]) -> float:
    """User and system time, by each process's CPU clock, which is finer than /proc's ticks."""
    return sum(time.clock_gettime(~int(process.name) << 3 | 2) for process in processes)


def memory_mb(processes: list[Path], name: str) -> float:
    rollups = ((process / "smaps_rollup").read_text() for process in processes)
    return sum(int(re.search(rf"^{name}: +(\d+)", text, re.M)[1]) for text in rollups) * 1024 / 1e6


def footprint(library: Path, gpus: int, seconds: float, kafka: dict | None) -> list[float]:
    with tempfile.TemporaryDirectory() as name, Receiver() as receiver:
        machine, variables = nvml_stub.machine(library, Path(name), 8)
        machine.family = gpus
        for gpu in machine.gpus:
            gpu.pid = os.getpid()
        site = {"agent": {"to": receiver.url}}
        if kafka:
            site = {"agent": {"to": "kafka"}, "kafka": kafka}
        with agent(Path(name), site, variables) as process:
            eventually(lambda: machine.field_calls)
            time.sleep(_WARM_UP_S)
            processes = family(process.pid)
            before_s, began = cpu_s(processes), time.monotonic()
            time.sleep(seconds)
            cpu_pct = 100 * (cpu_s(processes) - before_s) / (time.monotonic() - began)
            figures = [cpu_pct, memory_mb(processes, "Pss"), memory_mb(processes, "Rss")]
        items = kafka_items(KafkaSettings(**kafka)) if kafka else receiver.items()
        blocks = (item for item in items if isinstance(item, Block))
        if (rows := sum(len(b) for b in blocks if "power_w" in b.schema.metrics)) < 8 * seconds:
            sys.exit(f"only {rows} GPU readings arrived, so the figures mean nothing")
        return figures


def event_delays_ms() -> list[float]:
    """From writing a line to a pipe, which is read as /dev/kmsg is, to its event's arrival."""
    with tempfile.TemporaryDirectory() as name, Receiver() as receiver:
        pipe = Path(name) / "kmsg"
        os.mkfifo(pipe)
        site = {"agent": {"to": receiver.url}}
        with pipe.open("r+b", buffering=0) as log, agent(Path(name), site, {}, "--kmsg", pipe):
            eventually(receiver.inventories)
            written = []
            for sequence in range(_XIDS):
                time.sleep(0.31)
                written.append(time.monotonic())
                log.write(xid_line(sequence, uptime_s=written[-1]).encode())
            eventually(lambda: len(receiver.events("xid.79")) == _XIDS)
        arrived, bodies = [], receiver.bodies
        for at, body in zip(receiver.arrivals, bodies, strict=True):
            receiver.bodies = [body]
            arrived += [at] * len(receiver.events("xid.79"))
        return [1000 * (end - start) for start, end in zip(written, arrived, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60, help="of each measurement")
    parser.add_argument("--kafka", action="store_true", help="send to Kafka: see `make services`")
    arguments = parser.parse_args()
    passed = True
    print("| 8 GPUs at 1 Hz | CPU, % of a core | PSS, MB | RSS, MB |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        library = nvml_stub.build(Path(name))
        cluster = arguments.kafka and stack.enter_context(Cluster(Path(name) / "kafka"))
        for label, gpus in (("Hopper", nvml_stub.HOPPER), ("Blackwell", nvml_stub.BLACKWELL)):
            kafka = with_topics(cluster.settings()) if cluster else None
            cpu_pct, pss_mb, rss_mb = footprint(library, gpus, arguments.seconds, kafka)
            print(f"| {label} | {cpu_pct:.2f} | {pss_mb:.1f} | {rss_mb:.1f} |", flush=True)
            passed &= cpu_pct < MAX_CPU_PCT and rss_mb < MAX_MEMORY_MB
    delays_ms = event_delays_ms()
    median_ms, worst_ms = statistics.median(delays_ms), max(delays_ms)
    print(f"\nKernel line to the service: median {median_ms:.0f} ms, worst {worst_ms:.0f} ms")
    sys.exit(not (passed and worst_ms < MAX_EVENT_MS))


if __name__ == "__main__":
    main()
