"""Which jobs are on a node, from what the node tells and what the scheduler lists."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rackwatch.core.records import Allocation, Inventory
from rackwatch.core.times import LATEST_MS

Jobs = dict[int, tuple[str, ...]]  # By GPU index, or under one of these two:

EVERY_GPU = -1
SOME_GPUS = -2  # The job is on the node, but nothing says on which of its GPUs, if any.

_KEPT_ENDS = 32  # For a node, beside those of the jobs that it names.


def gpu_index(device: str) -> int | None:
    """3 for `n1/gpu3`. None for any other device, or a GPU that is named by its address."""
    part = device.partition("/")[2]
    return int(part[3:]) if part.startswith("gpu") and part[3:].isdecimal() else None


@dataclass(slots=True)
class NodeJobs:
    """The latest that the node and the scheduler have each said of the node's jobs.

    The node outranks the scheduler, which only names each pod's group and says what has ended.
    Latest goes by the reports' own times, since a backlog or a resend comes after newer news.
    """

    told: Jobs | None = None  # None until an agent, an exporter or a table has said.
    running: tuple[Allocation, ...] = ()
    # When the node last told of all its GPUs, under `EVERY_GPU`, and of single ones since then.
    told_ms: dict[int, int] = field(default_factory=dict)
    listed_ms: int = 0
    # When each job was listed as ended. A dead node never says so, and a backlog may yet name it.
    ended_ms: dict[str, int] = field(default_factory=dict)

    def update(self, inventory: Inventory) -> Jobs:
        """Returns the node's jobs from then on."""
        self._take(inventory, LATEST_MS)
        return self._jobs(LATEST_MS)

    def changes(self, inventory: Inventory, present_ms: int = LATEST_MS) -> list[tuple[int, Jobs]]:
        """Takes a report, and gives the jobs at its time and after each end that is listed since.

        Old news gives nothing. `present_ms` is the time by its sender's clock, or by the service's
        if that is earlier. No report counts as later, so a wrong clock cannot silence the next.
        """
        if not self._take(inventory, present_ms):
            return []
        at_ms, named = inventory.time_ms, _names(self.told)
        ends_ms = {end_ms for job, end_ms in self.ended_ms.items() if job in named}
        later_ms = sorted(end_ms for end_ms in ends_ms if end_ms > at_ms)
        return [(each_ms, self._jobs(each_ms)) for each_ms in (at_ms, *later_ms)]

    def _take(self, inventory: Inventory, present_ms: int) -> bool:
        """Returns whether any of it is news."""
        at_ms, is_news = min(inventory.time_ms, present_ms), False
        if inventory.jobs is not None:
            self.told_ms = {gpu: ms for gpu, ms in self.told_ms.items() if ms <= present_ms}
            is_news = self._take_told(inventory.jobs, inventory.jobs_cover, at_ms)
        if inventory.allocations is not None and not at_ms < self.listed_ms <= present_ms:
            self._take_listed(inventory.allocations, at_ms)
            is_news = True
        return is_news

    def _take_told(self, jobs: Jobs, cover: tuple[int, ...], at_ms: int) -> bool:
        newer = {gpu: told_ms for gpu, told_ms in self.told_ms.items() if told_ms > at_ms}
        before = self.told or {}
        covered = {*(cover or before), *jobs} - newer.keys()
        if EVERY_GPU in newer or (cover and not covered):
            return False
        self.told = {gpu: own for gpu, own in before.items() if gpu not in covered}
        self.told |= {gpu: own for gpu, own in jobs.items() if gpu in covered}
        if cover:
            self.told_ms |= dict.fromkeys(covered - {EVERY_GPU}, at_ms)
        else:
            self.told_ms = newer | {EVERY_GPU: at_ms}
            self.ended_ms = {job: ms for job, ms in self.ended_ms.items() if ms >= at_ms}
        return True

    def _take_listed(self, listed: tuple[Allocation, ...], at_ms: int) -> None:
        self.running = tuple(each for each in listed if each.end_ms is None)
        self.listed_ms, running, named = at_ms, _groups(self.running), _names(self.told)
        ended_ms = self.ended_ms | dict.fromkeys(_groups(listed), at_ms)
        ended = sorted(ended_ms.keys() - running.keys(), key=lambda job: (-ended_ms[job], job))
        self.ended_ms = {
            job: ended_ms[job] for n, job in enumerate(ended) if n < _KEPT_ENDS or job in named
        }

    def _jobs(self, at_ms: int) -> Jobs:
        """As they stand, but for the ends that were listed after this time."""
        if self.told is None:
            return self._as_listed()
        groups, of_all_ms = _groups(self.running), self.told_ms.get(EVERY_GPU, 0)
        jobs = {}
        for gpu, own in sorted(self.told.items()):
            if groups or self.ended_ms or len(own) > 1:
                told_ms = self.told_ms.get(gpu, of_all_ms)
                live = (job for job in own if not told_ms <= self.ended_ms.get(job, -1) <= at_ms)
                own = tuple(sorted({groups.get(job, job) for job in live}))
            if own:
                jobs[gpu] = own
        return jobs

    def _as_listed(self) -> Jobs:
        jobs: dict[int, set[str]] = defaultdict(set)
        for each in self.running:
            for gpu in each.gpus:
                jobs[gpu].add(each.job)
        if len(jobs[EVERY_GPU]) > 1:  # They share the node in a way that nothing shows.
            jobs[SOME_GPUS] |= jobs.pop(EVERY_GPU)
        return {gpu: tuple(sorted(jobs[gpu])) for gpu in sorted(jobs) if jobs[gpu]}


def _names(jobs: Jobs | None) -> set[str]:
    return {job for own in (jobs or {}).values() for job in own}


def _groups(allocations: Iterable[Allocation]) -> dict[str, str]:
    """The job that each name stands for."""
    return {name: each.job for each in allocations for name in (each.job, *each.aliases)}
