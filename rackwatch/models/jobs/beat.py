"""What a job's rule sees: one beat of each of some jobs, as arrays with an element for each rank.

A fleet may run thousands of small jobs, so they are judged together. What holds for a whole job,
such as its median, is repeated for each of its ranks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any, TypeVar

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.job_summaries import READINGS
from rackwatch.models.engine.groups import Groups
from rackwatch.models.jobs.memory import Job

BUSY_PCT = 80
BUSY_W = 250  # Where utilisation is not reported.
LOCKED, POWER_CAP = 0x02, 0x04  # Clock event reasons that somebody asked for.
FORGET_S = 900  # A job, or a part of one, of which nothing is heard for this long has gone.

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """A rule's word on one rank, or on that rank's job, in one beat. The judge adds the patience.

    One that is not bad is needed only where there has been trouble.
    """

    rank: int
    of_job: bool = False
    bad: bool
    recovered: bool = False  # It is well clear, which is more than "not bad".
    summary: str = ""
    evidence: dict[str, float | str] = field(default_factory=dict)


@dataclass(slots=True)
class Heard:
    """One beat of one job."""

    name: str
    job: Job
    readings: Floats  # `READINGS` for each rank in turn.
    node: Ints  # Each rank's node, numbered from zero.
    is_whole: bool  # Whether every partition that has some of the job has told of it.


class Beat:
    """The ranks of some jobs, end to end. A reading is NaN where a rank has not given it lately."""

    def __init__(self, heard: Sequence[Heard]) -> None:
        self.heard = heard
        sizes = [len(each.node) for each in heard]
        edges = list(accumulate(sizes, initial=0))
        self.spans = list(starmap(slice, pairwise(edges)))  # Each job's ranks.
        self.firsts: Ints = np.array(edges[:-1])
        self.job: Ints = np.repeat(np.arange(len(heard)), sizes)  # Each rank's place in `heard`.
        self.jobs = Groups(self.job)
        rows = np.concatenate([each.readings for each in heard]).reshape(-1, len(READINGS))
        rows[np.isnan(rows[:, -1])] = np.nan
        self._readings: dict[str, Floats] = dict(zip(READINGS, rows.T.copy(), strict=True))
        self.fresh: Bools = self["age_s"] == 0
        self.has_news = self.in_job(self.fresh)
        self._shared: dict[object, Any] = {}
        self._columns: dict[str, Floats] = {}
        self._numbers: dict[str, Floats] = {}
        # The judge points these at the rule that it is about to call.
        self.setting: Callable[[str], Floats]
        self.troubled: Bools  # The ranks that the rule has lately found bad,
        self.troubled_job: Bools  # and the ranks of such jobs.

    def __getitem__(self, reading: str) -> Floats:
        return self._readings[reading]

    def __len__(self) -> int:
        return len(self.job)

    def shared(self, compute: Callable[["Beat"], T]) -> T:
        """Something that several rules need, computed once."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        found: T = self._shared[compute]
        return found

    def each(self, of_job: Callable[[Heard], T]) -> Any:
        """An array of something that is known of each rank's job."""
        return np.array(list(map(of_job, self.heard)))[self.job]

    def count(self, which: Bools) -> Ints:
        """How many of these ranks each rank's job has."""
        counts: Ints = np.add.reduceat(which, self.firsts, dtype=np.int64)
        return counts[self.job]

    def in_job(self, which: Bools) -> Bools:
        """Whether each rank's job has any of these ranks."""
        found: Bools = np.logical_or.reduceat(which, self.firsts)
        return found[self.job]

    @cached_property
    def size(self) -> Ints:
        return np.bincount(self.job)[self.job]

    @cached_property
    def node(self) -> Ints:
        """Each rank's node, numbered from zero within its job."""
        return np.concatenate([each.node for each in self.heard])

    @cached_property
    def nodes(self) -> Groups:
        """The ranks that one job has on one node."""
        return Groups(self.firsts[self.job] + self.node)

    def locate(self, rank: int) -> tuple[Heard, int]:
        """A rank's job, and its number there."""
        return self.heard[self.job[rank]], rank - self.spans[self.job[rank]].start

    def column(self, name: str) -> Floats:
        """A remembered number for each rank, to be changed in place. It starts as NaN."""
        if name not in self._columns:
            jobs = [each.job for each in self.heard]
            for job in jobs:
                if name not in job.columns:
                    job.columns[name] = np.full(len(job.gpus), np.nan)
            column = self._columns[name] = np.concatenate([job.columns[name] for job in jobs])
            for job, span in zip(jobs, self.spans, strict=True):
                job.columns[name] = column[span]
        return self._columns[name]

    def recall(self, name: str) -> Floats:
        """A remembered number for each job. It starts as NaN."""
        if name not in self._numbers:
            self._numbers[name] = self.each(lambda each: each.job.numbers.get(name, math.nan))
        return self._numbers[name]

    def remember(self, name: str, numbers: Floats, where: Bools | bool = True) -> Floats:
        """Keeps the old number wherever the new is not finite, and returns those that are kept."""
        is_new = np.isfinite(numbers) & where
        self._numbers[name] = np.where(is_new, numbers, self.recall(name))
        [jobs] = is_new[self.firsts].nonzero()
        for job, number in zip(jobs.tolist(), numbers[self.firsts[jobs]].tolist(), strict=True):
            self.heard[job].job.numbers[name] = number
        return self._numbers[name]
