"""A scheduler, a pager, a reboot and a check for the controller, which act on a simulation alone.

They run no program and open no file or socket, so nothing that they are told can reach a machine.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import NodeState, Order, Page, Result, Task
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.records import Allocation, JobState
from rackwatch.traces.simulator.faults import FAULT_TYPES
from rackwatch.traces.simulator.simulation import Simulation

_CLEAN_UP_S = 15  # From the death of a job's ranks until the scheduler has ended it.
_LISTED_S = 300  # How long an ended job stays in the listing.
_REBOOT_S = 30


@dataclass(frozen=True)
class _Job:
    launch_s: float
    gpus: slice
    end_s: float = float("inf")
    ending: JobState = "ended"


class _Pager:
    """It takes every page, and tells nobody."""

    def deliver(self, page: Page) -> None:
        pass

    def refresh(self, firing: Sequence[Page]) -> None:
        pass


class StandIns:
    """The simulated cluster's scheduler, with its ways to reboot and check a node."""

    list_jobs_s: float | None = 5

    def __init__(self, simulation: Simulation, check_s: float = 10) -> None:
        self._simulation, self._check_s = simulation, check_s
        size = simulation.cluster.gpus_per_node
        self._gpus_of = {
            node: slice(index * size, (index + 1) * size)
            for index, node in enumerate(simulation.cluster.nodes)
        }
        self._reasons: dict[str, str] = {}  # By node that is drained.
        self._jobs: dict[str, _Job] = {}

    @property
    def adapters(self) -> Adapters:
        """All the ways out that a controller is to have."""
        return Adapters(
            {DEFAULT_SCHEDULER: self},
            {"the simulated pager": _Pager()},
            performers={DEFAULT_SCHEDULER: {"reboot": self._reboot, "check": self._check}},
        )

    def nodes(self) -> dict[str, NodeState]:
        with self._simulation.lock:
            return self._states(self._gpus_of)

    def drain(self, order: Order) -> dict[str, NodeState]:
        known = [node for node in order.nodes if node in self._gpus_of]
        with self._simulation.lock:
            for node in known:
                self._reasons.setdefault(node, order.reason)
                self._simulation.jobs.drained[self._gpus_of[node]] = True
            return self._states(known)

    def release(self, order: Order) -> None:
        with self._simulation.lock:
            for node in self._reasons.keys() & order.nodes:
                del self._reasons[node]
                self._simulation.jobs.drained[self._gpus_of[node]] = False

    def jobs(self) -> dict[str, list[Allocation]]:
        with self._simulation.lock:
            return self._allocations()

    def _states(self, nodes: Iterable[str]) -> dict[str, NodeState]:
        allocations = self._allocations()
        return {
            node: NodeState(
                "ours" if node in self._reasons else "in_service",
                self._reasons.get(node, ""),
                busy=any(each.end_ms is None for each in allocations.get(node, ())),
            )
            for node in nodes
        }

    def _allocations(self) -> dict[str, list[Allocation]]:
        simulation, cluster = self._simulation, self._simulation.cluster
        self._follow_jobs()
        listed = defaultdict(list)
        for name, job in self._jobs.items():
            slots: dict[str, tuple[int, ...]] = defaultdict(tuple)
            for gpu in range(job.gpus.start, job.gpus.stop):
                node, slot = divmod(gpu, cluster.gpus_per_node)
                slots[cluster.nodes[node]] += (slot,)
            run = Allocation(name, simulation.to_ms(job.launch_s), (), user="simulated")
            if job.end_s < simulation.elapsed_s:
                run = replace(run, state=job.ending, end_ms=simulation.to_ms(job.end_s))
            for node_name, own in slots.items():
                listed[node_name].append(replace(run, gpus=own))
        return dict(listed)

    def _follow_jobs(self) -> None:
        now_s = self._simulation.elapsed_s
        running = self._simulation.jobs.running(now_s)
        for name, job in list(self._jobs.items()):
            if job.end_s + _LISTED_S < now_s:
                del self._jobs[name]
            elif name not in running and job.end_s == float("inf"):
                troubles = self._simulation.troubles(job.gpus)
                crashed = any(FAULT_TYPES[each.fault].job != "runs" for each in troubles)
                ending: JobState = "failed" if crashed else "ended"
                self._jobs[name] = replace(job, end_s=now_s + _CLEAN_UP_S, ending=ending)
        self._jobs |= {name: _Job(*run) for name, run in running.items()}

    def _reboot(self, task: Task, stop: threading.Event) -> Result:
        with self._simulation.lock:
            self._simulation.reboot(task.node, _REBOOT_S)
        return Result("done", "the simulated node is rebooting")

    def _check(self, task: Task, stop: threading.Event) -> Result:
        if stop.wait(self._check_s):
            return Result("not_run", "it was called off")
        with self._simulation.lock:
            troubles = self._simulation.troubles(self._gpus_of[task.node])
        if faults := [each for each in troubles if each.kind]:
            return Result("failed", f"the simulated check found {faults[0].fault}")
        return Result("done", "the simulated check found nothing wrong")
