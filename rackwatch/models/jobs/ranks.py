"""Which GPUs are ranks of which job."""

from collections import defaultdict
from collections.abc import Iterator

from rackwatch.core.devices import owner_of
from rackwatch.core.jobs import EVERY_GPU, Jobs, gpu_index
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.table import Table


def jobs_at(identities: Identities, node: str, at_ms: int) -> Jobs:
    for since_ms, jobs in reversed(identities.jobs.get(node, ())):
        if since_ms <= at_ms:
            return jobs
    return {}


def job_of(jobs: Jobs, index: int | None) -> str | None:
    """A GPU that several jobs share follows the pace of none."""
    own = () if index is None else jobs.get(index) or jobs.get(EVERY_GPU, ())
    return own[0] if len(own) == 1 else None


def has_partners(identities: Identities, gpu: str, at_ms: int) -> bool:
    """Whether a GPU's job is known to have other GPUs of its node, or the whole of it."""
    jobs = jobs_at(identities, owner_of(gpu), at_ms)
    job = job_of(jobs, gpu_index(gpu))
    holds = [index for index in jobs if job in jobs[index]]
    return EVERY_GPU in holds or sum(index >= 0 for index in holds) > 1


class Roster:
    """The slots of each job's GPUs. They are worked out again only when something has changed."""

    def __init__(self, identities: Identities, gpus: Table) -> None:
        self._identities, self._gpus = identities, gpus
        self._names: list[str] = []
        self._by_node: dict[str, list[tuple[int, int | None]]] = {}  # Slots and indexes.
        self._jobs: dict[str, Jobs] = {}
        self._shares: dict[str, dict[str, list[int]]] = {}  # By node, then by job.
        self._ranks: dict[str, list[int]] = {}

    def at(self, at_ms: int) -> dict[str, list[int]]:
        identities = self._identities
        jobs = {node: own for node in identities.jobs if (own := jobs_at(identities, node, at_ms))}
        if jobs and self._names != self._gpus.names:
            self._names, self._by_node, self._jobs = list(self._gpus.names), {}, {}
            for name, slot in sorted(self._gpus.slot_of.items()):
                self._by_node.setdefault(owner_of(name), []).append((slot, gpu_index(name)))
        if jobs != self._jobs:
            self._shares = {
                node: self._shares[node] if own == self._jobs.get(node) else self._share(node, own)
                for node, own in jobs.items()
            }
            self._jobs, self._ranks = jobs, dict(self._find())
        return self._ranks

    def _share(self, node: str, jobs: Jobs) -> dict[str, list[int]]:
        slots: dict[str, list[int]] = defaultdict(list)
        for slot, index in self._by_node.get(node, ()):
            if job := job_of(jobs, index):
                slots[job].append(slot)
        return slots

    def _find(self) -> Iterator[tuple[str, list[int]]]:
        """One GPU of a larger node is nearly always a whole job, with nothing to compare."""
        slots: dict[str, list[int]] = defaultdict(list)
        for node in sorted(self._shares):
            for job, own in self._shares[node].items():
                slots[job] += own
        for job, own in slots.items():
            if len(own) > 1 or len(self._by_node[owner_of(self._names[own[0]])]) == 1:
                yield job, own
