"""Whether a second writer and a second detector each take half the work.

    python -m benchmarks.scale_out [--scale 1] [--seconds 30]

The fleet is sent in real time to a real Kafka broker, first with one `rackwatch serve` process for
each role and then with two writers and two detectors. They share one store: the tests' HTTP bridge
to the embedded engine. All run on this machine, so it shows how work divides, not that more
machines are faster.
"""

import argparse
import json
import logging
import os
import re
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.faults import Faults
from benchmarks.ledger import Ledger
from benchmarks.systems import cpu_s, scratch_directory, wait_until
from benchmarks.tables import at_most, print_table, print_targets
from rackwatch.collectors.kafka_sink import KafkaSink
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store import open_store
from rackwatch.traces.simulator import workloads
from rackwatch.traces.simulator.workloads import Workload
from tests.services.kafka import Cluster
from tests.support.clickhouse_bridge import Bridge
from tests.support.serving import Serving
from tests.support.stores import bridge_settings

FLEET_RACKS = 512
PARTITIONS = 8
MOST_SHARE = 0.6  # Racks go to partitions by a hash, so halves are never exact.

# A writer counts samples, and a detector rows: a device's samples of one instant.
_COUNTERS = {"writer": "stored_samples", "detector": "judged_rows"}


class Work(NamedTuple):
    """What one process did."""

    count: int
    cpu_s: float


class Run(NamedTuple):
    work: dict[str, list[Work]]  # By role.
    checks: dict[str, bool]


def measure(
    workload: Workload, seconds: int, processes: int, kafka: Cluster, bridge: Bridge
) -> Run:
    with ExitStack() as stack:
        directory = scratch_directory(stack)
        log = kafka.settings(partitions=PARTITIONS)
        settings = bridge_settings(bridge, directory, database=f"with_{processes}")
        sections = "".join(
            f"\n{name}: {each.model_dump_json(exclude_unset=True)}"
            for name, each in (("kafka", log), ("store", settings))
        )
        (directory / "site.yaml").write_text(workload.site_yaml + sections)
        store = stack.enter_context(closing(open_store(settings, directory)))

        _serve(stack, directory, "controller", 0)
        serving = {
            role: [_serve(stack, directory, role, number) for number in range(processes)]
            for role in _COUNTERS
        }
        wait_until(lambda: all(_have_shared(role, own) for role, own in serving.items()))
        everyone = [each for own in serving.values() for each in own]
        started_s = {each: cpu_s(each.process) for each in everyone}

        with closing(KafkaSink(log, Topology(workload.site).log_key)) as sink:
            ledger, rows = _send(workload, seconds, sink)
        sent = {"writer": ledger.samples, "detector": rows}

        def counts(role: str) -> list[int]:
            return [each.get("status")["counters"][_COUNTERS[role]] for each in serving[role]]

        def found() -> Counter[tuple[str, str]]:
            return Counter((each.kind, each.target) for each in store.incidents(1000).items)

        wait_until(lambda: all(sum(counts(role)) >= sent[role] for role in serving))
        counted = {role: counts(role) for role in serving}
        used_s = {each: at_s - started_s[each] for each, at_s in _stop(everyone).items()}
        work = {
            role: [
                Work(count, used_s[each]) for count, each in zip(counted[role], own, strict=True)
            ]
            for role, own in serving.items()
        }
        checks = {
            "The writers stored every sample once": sum(counted["writer"]) == ledger.samples,
            "The detectors read every row once": sum(counted["detector"]) == rows,
            **ledger.check(store),
            **Faults(workload, seconds).check_found(found()),
            "No fault has two incidents": set(found().values()) == {1},
        }
    return Run(work, checks)


def _serve(stack: ExitStack, directory: Path, role: str, number: int) -> Serving:
    home = directory / f"{role}{number}"
    home.mkdir()
    return stack.enter_context(Serving(home, "--config", directory / "site.yaml", "--role", role))


def _have_shared(role: str, serving: list[Serving]) -> bool:
    """Whether each process holds its part, so that no rebalance will make one repeat another."""
    told = (re.findall(rf"{role} holds partitions (\[.*\])", each.output) for each in serving)
    held = [json.loads(lines[-1]) if lines else [] for lines in told]
    return all(held) and sorted(number for own in held for number in own) == [*range(PARTITIONS)]


def _send(workload: Workload, seconds: int, sink: KafkaSink) -> tuple[Ledger, int]:
    """What was sent, and its number of rows."""
    ledger, rows = Ledger(), 0
    for second in islice(workload.seconds((now_ms() // 1000 + 2) * 1000), seconds):
        frames = second.frames
        time.sleep(max(0, second.time_ms - now_ms()) / 1000)
        sink.send(frames)
        ledger.add(second.blocks)
        rows += sum(map(len, second.blocks))
    return ledger, rows


def _stop(serving: list[Serving]) -> dict[Serving, float]:
    """The CPU time of each. A writer rolls up its last minute as it stops, and that counts."""
    for each in serving:
        each.process.terminate()
    for each in serving:
        os.waitid(os.P_PID, each.process.pid, os.WEXITED | os.WNOWAIT)  # Reaping loses the time.
    return {each: cpu_s(each.process) for each in serving}


def report(alone: Run, paired: Run) -> None:
    lines, targets = [], []
    for role in _COUNTERS:
        [single] = alone.work[role]
        for own in (alone.work[role], paired.work[role]):
            count, used_s = (sum(column) for column in zip(*own, strict=True))
            lines += (
                [
                    f"{role.capitalize()} {number} of {len(own)}",
                    f"{each.count / count:.1%}",
                    f"{each.cpu_s:.1f}",
                    f"{each.cpu_s / used_s:.1%}",
                    f"{each.cpu_s / single.cpu_s:.2f}×",
                ]
                for number, each in enumerate(own, 1)
            )
        counts, times_s = zip(*paired.work[role], strict=True)
        for what, shares in (("the samples", counts), ("their CPU", times_s)):
            name = f"The busier of two {role}s' share of {what}"
            targets.append(at_most(name, max(shares) / sum(shares), MOST_SHARE, "{:.0%}"))
    header = [
        "Process",
        "Share of samples or rows",
        "CPU (s)",
        "Share of CPU",
        "CPU against one alone",
    ]
    print_table("Scaling out", header, lines)
    checks = (
        [name, *("yes" if run.checks.get(name) else "**NO**" for run in (alone, paired))]
        for name in alone.checks | paired.checks
    )
    print_table("Checks", ["", "With one", "With two"], checks)
    print_targets("scaling out", targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1, help="a share of the fleet")
    parser.add_argument("--seconds", type=int, default=30, help="of each run; at least 25")
    arguments = parser.parse_args()
    if arguments.seconds < 25:
        parser.error("a run of under 25 seconds may end before any fault's incident is stored")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It tells of each early knock.
    workload = workloads.fleet(max(PARTITIONS, round(FLEET_RACKS * arguments.scale)))
    with ExitStack() as stack:
        directory = scratch_directory(stack)
        kafka = stack.enter_context(Cluster(directory / "kafka"))
        bridge = stack.enter_context(Bridge(directory / "store"))
        runs = [measure(workload, arguments.seconds, count, kafka, bridge) for count in (1, 2)]
    report(*runs)
    sys.exit(not all(passed for run in runs for passed in run.checks.values()))


if __name__ == "__main__":
    main()
