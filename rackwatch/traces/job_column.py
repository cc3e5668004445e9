"""The `job_id` column of an exported table: the jobs on each row's GPU at its time."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.jobs import EVERY_GPU, Jobs, NodeJobs, gpu_index
from rackwatch.core.records import Inventory

JOB_COLUMN = "job_id"


class JobColumn:
    """Each node's jobs since each of their changes, to be looked up for whole blocks."""

    def __init__(self, reports: Iterable[Inventory]) -> None:
        sources: dict[str, NodeJobs] = defaultdict(NodeJobs)
        self._changes: dict[str, list[tuple[int, Jobs]]] = defaultdict(lambda: [(-1, {})])
        for report in sorted(reports, key=lambda each: each.time_ms):
            jobs, changes = sources[report.node].update(report), self._changes[report.node]
            if jobs != changes[-1][1]:
                changes.append((report.time_ms, jobs))

    def cells(self, block: Block, inert: Callable[[str], str]) -> NDArray[np.object_]:
        """Several jobs on one GPU have spaces between them."""
        cells = np.full(len(block), "", object)
        order = np.argsort(block.device_index, kind="stable")
        edges = np.searchsorted(block.device_index[order], np.arange(1, len(block.devices)))
        for device, rows in zip(block.devices, np.split(order, edges), strict=True):
            index, changes = gpu_index(device), self._changes.get(owner_of(device))
            if changes and index is not None:
                since_ms = [at_ms for at_ms, _ in changes]
                latest = np.searchsorted(since_ms, block.time_ms[rows], "right") - 1
                used, which = np.unique(latest, return_inverse=True)
                texts = [inert(_text(changes[at][1], index)) for at in used]
                cells[rows] = np.array(texts, object)[which]
        return cells


def _text(jobs: Jobs, index: int) -> str:
    return " ".join(sorted({*jobs.get(index, ()), *jobs.get(EVERY_GPU, ())}))
