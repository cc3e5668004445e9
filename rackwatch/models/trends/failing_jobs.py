"""Whether jobs fail on a node more than the same users' jobs do elsewhere.

docs/history.md writes the model out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rackwatch.core.arrays import Floats, Ints

_WITNESS_RATE = 0.25  # A user is a witness if this share of their jobs there fail,
_WITNESS_TIMES = 2  # and so many times the share that is expected of them,
_WITNESS_FAILED = 0.5  # and those amount to this much of a job.


def _no_ints() -> Ints:
    return np.empty(0, np.int64)


def _no_floats() -> Floats:
    return np.empty(0)


@dataclass(frozen=True, slots=True)
class JobEnds:
    """How jobs ended, in a row for each node, user and day. A job on N nodes is 1/N on each."""

    nodes: Sequence[str] = ()
    node: Ints = field(default_factory=_no_ints)  # A place in `nodes`.
    user: Ints = field(default_factory=_no_ints)
    age_days: Ints = field(default_factory=_no_ints)
    runs: Floats = field(default_factory=_no_floats)
    failed: Floats = field(default_factory=_no_floats)
    # By node, the start, the end and the job of its latest failures.
    failures: Mapping[str, Sequence[tuple[int, int, str]]] = field(default_factory=dict)

    def in_a_row(self, node: str, since_ms: int) -> list[str]:
        """The failed jobs that each began after the one before had failed: a crash counts once."""
        jobs, ended_ms = [], 0
        for start_ms, end_ms, job in sorted(self.failures.get(node, ()), key=lambda run: run[1]):
            if end_ms >= since_ms and start_ms >= ended_ms:
                jobs.append(job)
                ended_ms = end_ms
        return jobs


@dataclass(frozen=True, slots=True)
class Comparison:
    """For each node, how its users' jobs fared there and elsewhere."""

    witnesses: Ints
    rate: Floats
    expected: Floats
    trials_elsewhere: Floats
    chance: Floats  # At most, that luck would make some node of the fleet look as bad.


def compare(ends: JobEnds, days: int) -> Comparison:
    # 1. All of one user's jobs on one node are one trial, so no script or array counts twice.
    recent, count = ends.age_days < days, len(ends.nodes)
    pairs, trial = np.unique((ends.user * count + ends.node)[recent], return_inverse=True)
    user, node = np.divmod(pairs, max(count, 1))
    runs, failed = (np.bincount(trial, each[recent]) for each in (ends.runs, ends.failed))
    weight, rate = np.minimum(runs, 1), failed / runs
    lost = weight * rate

    # 2. A user is expected to fail as they do elsewhere, or failing that as the fleet does.
    weight_here, lost_here = np.bincount(node, weight, count), np.bincount(node, lost, count)
    elsewhere = weight.sum() - weight_here
    fleet_rate = (lost.sum() - lost_here + 0.5) / (elsewhere + 1)
    own_weight, own_lost = (np.bincount(user, each)[user] - each for each in (weight, lost))
    expected = (own_lost + fleet_rate[node]) / (own_weight + 1)

    # 3. Witnesses are the users who do clearly worse here.
    is_worse = rate >= np.maximum(_WITNESS_RATE, _WITNESS_TIMES * expected)
    witnesses = np.bincount(node[is_worse & (failed >= _WITNESS_FAILED)], minlength=count)

    # 4. Chernoff's bound on so many failures, at any of the nodes.
    seen, due = (
        np.clip(each / np.maximum(weight_here, 1e-9), 1e-9, 1 - 1e-9)
        for each in (lost_here, np.bincount(node, weight * expected, count))
    )
    surprise = seen * np.log(seen / due) + (1 - seen) * np.log((1 - seen) / (1 - due))
    chance = np.count_nonzero(weight_here) * np.exp(-weight_here * surprise)
    return Comparison(witnesses, seen, due, elsewhere, np.where(seen > due, chance, 1))
