"""Which jobs are on a node, from what the node tells and what the scheduler lists."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rackwatch.core.records import Allocation, Inventory

Jobs = dict[int, tuple[str, ...]]  # By GPU index, or under one of these two:

EVERY_GPU = -1
SOME_GPUS = -2  # The job is on the node, but nothing says on which of its GPUs, if any.


def gpu_index(device: str) -> int | None:
    """3 for `n1/gpu3`. None for any other device, or a GPU that is named by its address."""
    part = device.partition("/")[2]
    return int(part[3:]) if part.startswith("gpu") and part[3:].isdecimal() else None


@dataclass(slots=True)
class NodeJobs:
    """The latest that the node and the scheduler have each said of the node's jobs.

    The node outranks the scheduler, which only names each pod's group and says what has ended.
    """

    told: Jobs | None = None  # None until an agent, an exporter or a table has said.
    running: tuple[Allocation, ...] = ()
    over: tuple[str, ...] = ()  # Ended since the node last told, which a dead node never does.

    def update(self, inventory: Inventory) -> Jobs:
        """Returns the node's jobs from then on."""
        if inventory.jobs is not None:
            before = self.told or {}
            covered = inventory.jobs_cover or before
            others = {gpu: jobs for gpu, jobs in before.items() if gpu not in covered}
            self.told, self.over = others | inventory.jobs, ()
        if (listed := inventory.allocations) is not None:
            self.running = tuple(each for each in listed if each.end_ms is None)
            over = {*self.over, *_groups(listed)} - _groups(self.running).keys()
            told = {job for jobs in (self.told or {}).values() for job in jobs}
            self.over = tuple(sorted(over & told))
        return self._as_listed() if self.told is None else self._as_told(self.told)

    def _as_told(self, told: Jobs) -> Jobs:
        groups = _groups(self.running)
        return _tidy(
            {
                gpu: {groups.get(job, job) for job in jobs if job not in self.over}
                for gpu, jobs in told.items()
            }
        )

    def _as_listed(self) -> Jobs:
        jobs: dict[int, set[str]] = defaultdict(set)
        for each in self.running:
            for gpu in each.gpus:
                jobs[gpu].add(each.job)
        if len(jobs[EVERY_GPU]) > 1:  # They share the node in a way that nothing shows.
            jobs[SOME_GPUS] |= jobs.pop(EVERY_GPU)
        return _tidy(jobs)


def _groups(allocations: Iterable[Allocation]) -> dict[str, str]:
    """The job that each name stands for."""
    return {name: each.job for each in allocations for name in (each.job, *each.aliases)}


def _tidy(jobs: dict[int, set[str]]) -> Jobs:
    return {gpu: tuple(sorted(jobs[gpu])) for gpu in sorted(jobs) if jobs[gpu]}
