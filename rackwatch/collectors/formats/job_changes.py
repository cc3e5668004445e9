"""From the job that each row or sample names, to inventory at each change of a node's jobs."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from rackwatch.core.arrays import Bools, Ints, looked_up
from rackwatch.core.devices import owner_of
from rackwatch.core.jobs import Jobs, gpu_index
from rackwatch.core.records import Inventory

_UNHEARD = np.iinfo(np.int64).min  # The signature of a GPU that has had no sighting.


class JobChanges:
    """A finder of the instants at which a GPU's jobs change. Python runs only for those.

    A sighting is a GPU, a time and the jobs named there. A GPU's jobs are all those of its latest
    instant, since MIG slices and shared GPUs have a row or a series for each job.
    """

    def __init__(self, *, may_lack_gpus: bool = False) -> None:
        """With `may_lack_gpus`, another file or request may tell of a node's other GPUs."""
        self._may_lack_gpus = may_lack_gpus
        self._gpus: dict[str, int] = {}  # By device; -1 for one that has no index.
        self._slots: list[tuple[str, int]] = []  # Each one's node and index.
        self._jobs: dict[tuple[str, ...], int] = {}
        self._sightings: list[Ints] = []  # Each has three rows: GPU, time and jobs.
        self._signatures: Ints = np.empty(0, np.int64)  # Of each GPU's jobs, as last told.
        self._told: dict[str, Jobs] = {}

    def add(
        self,
        devices: Sequence[str],
        device: Ints,
        time_ms: Ints,
        jobs: Sequence[tuple[str, ...]],
        job: Ints,
    ) -> None:
        """`device` and `job` are each sighting's places in the two lists. Any order will do."""
        gpu = looked_up(device, lambda at: self._number(devices[at]))
        job = looked_up(job, lambda at: self._jobs.setdefault(jobs[at], len(self._jobs)))
        found = np.stack([gpu, time_ms, job])[:, gpu >= 0]
        if found.size:
            self._sightings.append(self._ends_of_runs(found))
        if len(self._sightings) > 64:
            self._sightings = [self._ends_of_runs(np.hstack(self._sightings))]

    def inventories(self) -> Iterator[Inventory]:
        """For the sightings since the last call, at most one in a second for each node."""
        changes = sorted(self._take_changes())
        for (node, _), group in groupby(changes, lambda change: (change[0], change[1] // 1000)):
            before, within = self._told.get(node), list(group)
            now = (before or {}) | {index: jobs for _, _, index, jobs in within}
            self._told[node] = now = dict(sorted(now.items()))
            busy = {index: jobs for index, jobs in now.items() if jobs}
            if self._may_lack_gpus and now != before:
                yield Inventory(within[0][1], node, jobs=busy, jobs_cover=tuple(now))
            elif before is None or busy != {i: jobs for i, jobs in before.items() if jobs}:
                yield Inventory(within[0][1], node, jobs=busy)

    def _number(self, device: str) -> int:
        if device not in self._gpus:
            index = gpu_index(device)
            self._gpus[device] = -1 if index is None else len(self._slots)
            self._slots += [] if index is None else [(owner_of(device), index)]
        return self._gpus[device]

    def _instants(self, sightings: Ints) -> tuple[Ints, Ints, Ints]:
        """The distinct sightings in order, where each instant starts, and its jobs' signature."""
        sightings = sightings[:, np.lexsort(sightings[::-1])]
        sightings = sightings[:, _differs(sightings)]
        starts = np.flatnonzero(_differs(sightings[:2]))
        hashes = np.array([hash(jobs) if jobs else 0 for jobs in self._jobs], np.int64)
        return sightings, starts, np.add.reduceat(hashes[sightings[2]], starts)

    def _ends_of_runs(self, sightings: Ints) -> Ints:
        """Only the first and the last instant at which a GPU has the same jobs."""
        sightings, starts, signature = self._instants(sightings)
        is_first = _differs(np.stack([sightings[0, starts], signature]))
        sizes = np.diff(starts, append=sightings.shape[1])
        return sightings[:, np.repeat(is_first | np.roll(is_first, -1), sizes)]

    def _take_changes(self) -> Iterator[tuple[str, int, int, tuple[str, ...]]]:
        """Each is a node, a time, a GPU's index, and its jobs from then on."""
        if not self._sightings:
            return
        (gpu, time_ms, job), starts, signature = self._instants(np.hstack(self._sightings))
        names, ends = list(self._jobs), np.append(starts[1:], len(job))
        self._sightings, self._jobs = [], {}
        gpu, time_ms = gpu[starts], time_ms[starts]
        unheard = np.full(len(self._slots) - len(self._signatures), _UNHEARD)
        self._signatures = np.append(self._signatures, unheard)
        is_first = _differs(gpu[None])
        before = np.where(is_first, self._signatures[gpu], np.roll(signature, 1))
        is_last = np.roll(is_first, -1)
        self._signatures[gpu[is_last]] = signature[is_last]
        for at in np.flatnonzero(signature != before).tolist():
            node, index = self._slots[gpu[at]]
            jobs = {name for each in job[starts[at] : ends[at]] for name in names[each]}
            yield node, int(time_ms[at]), index, tuple(sorted(jobs))


def _differs(columns: Ints) -> Bools:
    """Whether each column differs from the one before. The first does."""
    return np.append(True, (columns[:, 1:] != columns[:, :-1]).any(axis=0))
