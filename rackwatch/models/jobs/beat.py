"""What a job's rule sees: one beat of all its ranks, as arrays with an element for each.

A fleet may run thousands of small jobs, and then the cost is in NumPy's calls, not in their arrays.
`np.count_nonzero` costs a fraction of `any` or `sum`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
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
    """A rule's word on the job, or on one rank, in one beat. The judge adds the patience."""

    rank: int | None = None
    bad: bool
    recovered: bool = False  # It is well clear, which is more than "not bad".
    summary: str = ""
    evidence: dict[str, float | str] = field(default_factory=dict)


class Beat:
    """One beat of a whole job. A reading is NaN where a rank has not given it lately."""

    def __init__(
        self, name: str, job: Job, readings: Floats, node: Ints, nodes: Groups, *, whole: bool
    ) -> None:
        self.name, self.job, self.gpus = name, job, job.gpus
        self.node, self.nodes = node, nodes  # Each rank's node, as a number and as its group.
        self.whole = whole  # Whether every partition that has some of the job has told of it.
        self._readings: dict[str, Floats] = dict(zip(READINGS, readings.T, strict=True))
        self.fresh: Bools = self["age_s"] == 0
        self.has_news = bool(np.count_nonzero(self.fresh))
        self._shared: dict[object, Any] = {}
        # The judge points these at the rule that it is about to call.
        self.setting: Callable[[str], Floats]
        self.troubled: Bools  # The ranks that the rule has lately found bad.

    def __getitem__(self, reading: str) -> Floats:
        return self._readings[reading]

    def shared(self, compute: Callable[["Beat"], T]) -> T:
        """Something that several rules need, computed once."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        found: T = self._shared[compute]
        return found

    def column(self, name: str) -> Floats:
        """A remembered number for each rank, to be changed in place. It starts as NaN."""
        if name not in self.job.columns:
            self.job.columns[name] = np.full(len(self.gpus), np.nan)
        return self.job.columns[name]

    def recall(self, name: str, otherwise: float = math.nan) -> float:
        return self.job.numbers.get(name, otherwise)

    def remember(self, name: str, number: float) -> float:
        """Keeps the old number unless this one is finite, and returns the one that is kept."""
        if math.isfinite(number):
            self.job.numbers[name] = float(number)
        return self.recall(name)


def middle(values: Floats, at_least: int = 1) -> np.float64:
    """The median of those that are not NaN, if there are enough of them."""
    known = values[values == values]
    if len(known) < at_least:
        return np.float64(np.nan)
    known.sort()
    return np.float64(known[(len(known) - 1) // 2] + known[len(known) // 2]) / 2
