"""The controller's CPU time on a simulated million GPUs.

    python -m benchmarks.controller [--hours 24]

A fatal Xid comes 1,000 times a day and is repaired in two hours, 2,000 warnings stand throughout,
and halfway a CDU fails. Deciding and encoding are counted; the log and the scheduler are not.
"""

import argparse
import random
import statistics
import time
from collections import deque

from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.core.decisions import Pulse
from tests.control.rig import STEP_S, Rig, finding

RACKS, NODES_A_RACK, PARTITIONS = 13_889, 18, 64
FAULTS_A_DAY, WARNINGS, REPAIR_MS = 1000, 2000, 7_200_000


class Timed(Rig):
    def __init__(self) -> None:
        self.spent_s = 0.0
        self._known: frozenset[str] = frozenset()
        super().__init__(RACKS, NODES_A_RACK)

    def give(self, *inputs: object) -> None:
        began_s = time.process_time()
        super().give(*inputs)
        self.spent_s += time.process_time() - began_s

    def surroundings(self) -> list[object]:
        """A worker's thread sorts through all the nodes, so the controller's does not."""
        states = self.scheduler.states
        self._known = self._known or frozenset(states)
        out = {n: states[n] for _, n in self.scheduler.changes if states[n].standing == "ours"}
        reading = SchedulerReading(self.now_ms, out, self._known, len(states))
        return [reading, *(Pulse(self.now_ms, number, 0) for number in range(PARTITIONS))]

    def cost_ms(self, work, *arguments: object) -> float:
        before_s = self.spent_s
        work(*arguments)
        return 1000 * (self.spent_s - before_s)


def fail_a_cdu(rig: Timed) -> None:
    racks = rig.topology.racks_of_cdu["cdu7"]
    gpus = [f"{node}/gpu{i}" for rack in racks for node in rack.nodes for i in range(4)]
    rig.begin("coolant.low_flow", *(rack.name for rack in racks))
    for gpu in gpus:  # One at a time, which is the dearest way.
        rig.give(finding(rig.topology, rig.now_ms, gpu, "gpu.hw_slowdown"))
    rig.command("approve", "cdu7")
    if any(rig.hold(rack.name).state != "held" for rack in racks):
        raise SystemExit("the CDU's racks were not drained")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=24)
    seconds = int(parser.parse_args().hours * 3600)
    rig, rng = Timed(), random.Random(1)
    nodes = rng.sample(sorted(rig.topology.rack_of_node), WARNINGS + FAULTS_A_DAY * 30)
    rig.begin("link.errors", *(f"{nodes.pop()}/gpu0" for _ in range(WARNINGS)), severity="warning")
    rig.spent_s, faults_ms, repairs = 0, [], deque()
    for step in range(steps := seconds // STEP_S):
        rig.wait(STEP_S)
        if len(faults_ms) < FAULTS_A_DAY * step * STEP_S / 86_400:
            faults_ms.append(rig.cost_ms(rig.xid, node := nodes.pop()))
            repairs.append((rig.now_ms + REPAIR_MS, node))
            if rig.hold(node).state != "held":
                raise SystemExit(f"{node} was not drained: {rig.hold(node).detail}")
        if repairs and repairs[0][0] <= rig.now_ms:
            rig.command("clear", repairs.popleft()[1])
        if step == steps // 2:
            cdu_ms = rig.cost_ms(fail_a_cdu, rig)
    share, began_s = rig.spent_s / seconds, time.process_time()
    rig.log = [rig.snapshot()]
    rig.restart()
    figures = {
        "GPUs": f"{4 * RACKS * NODES_A_RACK:,}",
        "Faults": f"{len(faults_ms):,}",
        "Share of one core": f"{share:.2%}",
        "A fault, from finding to held: median (ms)": f"{statistics.median(faults_ms):.1f}",
        "A fault: worst (ms)": f"{max(faults_ms):.1f}",
        "The CDU's failure, in all (ms)": f"{cdu_ms:,.0f}",
        "Restart from a snapshot (s)": f"{time.process_time() - began_s:.1f}",
        "Snapshot (MB)": f"{len(rig.log[0]) / 1e6:.1f}",
    }
    print("| Simulated, in CPU time | |\n| --- | --- |")
    for name, value in figures.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    main()
