"""The jobs that labelled series name: when they change, and how many GPUs each shows."""

from collections.abc import Iterator, Sequence

import numpy as np

from rackwatch.collectors.formats.job_changes import JobChanges
from rackwatch.collectors.formats.placement import Places
from rackwatch.collectors.formats.series import Samples
from rackwatch.core.arrays import Bools, Floats, Ints, extended, extended_at, grouped, numbered
from rackwatch.core.records import Inventory

_SERVER_LABELS = {"job", "instance", "exported_pod", "exported_namespace"}
_UNSETTLED = -1


class SeriesJobs:
    """A follower of the jobs in one stream of series. `may_be_filtered` is as in `Naming`."""

    def __init__(self, may_be_filtered: bool | None) -> None:
        self._may_be_filtered, self._shows_free_gpus = may_be_filtered, may_be_filtered is False
        self._changes = JobChanges()
        self._names_with_jobs: set[str] = set()
        self.forget_series()

    def forget_series(self) -> None:
        self._jobs: dict[tuple[str, ...], int] = {}
        self._node_jobs: dict[tuple[str, tuple[str, ...]], int] = {}
        self._names: dict[str | None, int] = {}  # None for the series that never tell of jobs.
        self._is_from_server, self._series_count = False, 0
        # For each series, its places in those.
        self._job, self._node_job, self._name = np.empty((3, 0), np.int64)
        self._tells_jobs: Bools = np.empty(0, bool)  # For each name.
        self._sole_job: Ints = np.empty(0, np.int64)  # For each device, in its latest batch.

    def add(self, places: Places, may_tell: Sequence[bool]) -> None:
        """`may_tell` is for each of their meanings.

        A series without a job shows a free GPU only if its metric has been seen with one.
        Otherwise its exporter may be one that cannot tell.
        """
        origins, meanings = places.origins, places.meanings
        has_jobs = np.array([bool(each.jobs) for each in origins], bool)[places.origin]
        with_jobs = np.flatnonzero(np.bincount(places.meaning[has_jobs])).tolist()
        self._names_with_jobs.update(meanings[at].name for at in with_jobs)
        names = (each.name if may else None for each, may in zip(meanings, may_tell, strict=True))
        count, self._series_count = self._series_count, self._series_count + len(places)
        self._name = extended_at(self._name, count, numbered(names, self._names)[places.meaning])
        self._tells_jobs = np.array([name in self._names_with_jobs for name in self._names], bool)
        job = numbered((each.jobs for each in origins), self._jobs)
        self._job = extended_at(self._job, count, job[places.origin])

        # Where only GPUs with jobs have ever been shown, a query may be leaving the rest out.
        gpus = [each for each in origins if each.identity.gpu]
        self._shows_free_gpus |= not all(each.jobs for each in gpus)
        if not self._shows_free_gpus:
            self._is_from_server |= any(_SERVER_LABELS & each.labels.keys() for each in gpus)
            node_job = numbered(((o.identity.node, o.jobs) for o in origins), self._node_jobs)
            self._node_job = extended(self._node_job, node_job[places.origin])

    def inventories(
        self, devices: Sequence[str], device: Ints, samples: Samples
    ) -> Iterator[Inventory]:
        """`device` is each sample's."""
        if not self._tells_jobs.any():
            return
        unheard = np.full(len(devices) - len(self._sole_job), _UNSETTLED)
        self._sole_job = sole_job = extended(self._sole_job, unheard)
        tells, job = self._tells_jobs[self._name[samples.series]], self._job[samples.series]
        # Nearly every GPU shows only the job that it showed before, and needs no closer look.
        is_stirred = np.zeros(len(devices), bool)
        is_stirred[device[tells & (job != sole_job[device])]] = True
        if not is_stirred.any():
            return
        rows = np.flatnonzero(tells & is_stirred[device])
        rows = rows[grouped(samples.time_ms[rows], device[rows], job[rows])[0]]
        device, time_ms, job = device[rows], samples.time_ms[rows], job[rows]
        sole_job[device] = job
        sole_job[device[sole_job[device] != job]] = _UNSETTLED
        self._changes.add(devices, device, time_ms, list(self._jobs), job)
        yield from self._changes.inventories()

    @property
    def may_hide_gpus(self) -> bool:
        return not self._shows_free_gpus and (self._may_be_filtered or self._is_from_server)

    def sizes(self, device: Ints, samples: Samples) -> tuple[Ints, Floats]:
        """Some rows of GPUs' samples, and how many GPUs their job then showed on their node."""
        node_job = self._node_job[samples.series]
        rows = grouped(device, node_job, samples.time_ms)[0]
        group = grouped(node_job[rows], samples.time_ms[rows])[1]
        return rows, np.bincount(group).astype(np.float64)[group]
