"""Which jobs are on a node, from what the node tells and what the scheduler lists."""

from dataclasses import dataclass, field

from rackwatch.core.records import Inventory

Jobs = dict[int, tuple[str, ...]]  # By GPU index, or under one of these two:

EVERY_GPU = -1
SOME_GPUS = -2  # The job is on the node, but nothing says on which of its GPUs, if any.


def gpu_index(device: str) -> int | None:
    """3 for `n1/gpu3`. None for any other device, or a GPU that is named by its address."""
    part = device.partition("/")[2]
    return int(part[3:]) if part.startswith("gpu") and part[3:].isdecimal() else None


@dataclass(slots=True)
class NodeJobs:
    """The latest that each kind of source has said of one node's jobs."""

    told: Jobs = field(default_factory=dict)

    def update(self, inventory: Inventory) -> Jobs:
        """Returns the node's jobs from then on."""
        if inventory.jobs is not None:
            covered = inventory.jobs_cover or self.told
            others = {gpu: jobs for gpu, jobs in self.told.items() if gpu not in covered}
            self.told = others | inventory.jobs
        return self.told
