"""Tells the ranks that compute from those that only wait.

A rank that waits in a collective runs a kernel that polls. It reports full utilisation at full
clock, but few of its SMs are active, its tensor cores are not, and it draws little more than idle.
"""

from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools
from rackwatch.models.jobs.beat import Beat, middle

_SPIN_PCT, _STOPPED_PCT = 90, 2
_OF_WORKING, _OF_LIMIT, _OF_OTHERS = 0.65, 0.45, 1.35  # The most power that waiting takes.
_MOST_SM_ACTIVE, _LEAST_SM_ACTIVE = 0.35, 0.005
_MOST_TENSOR_ACTIVE = 0.01
_FULL_CLOCK = 0.9  # Of the working one. A brake lowers the power too.


class Doing(NamedTuple):
    """What each rank did through a beat. One that is none of these has not been heard."""

    spins: Bools
    stopped: Bools
    works: Bools
    working_w: float  # What the job's ranks draw when they compute. NaN until they have been busy.


def doing(beat: Beat) -> Doing:
    """Call it through `beat.shared`, since it learns."""
    working_w, working_mhz = _learn_work(beat)
    power, use, active = beat["power_w"], beat["utilization_pct"], beat["sm_active_ratio"]
    if not np.count_nonzero(low := power <= _OF_WORKING * working_w):
        return Doing(low, low, ~np.isnan(power), working_w)
    low &= ~(power > _OF_LIMIT * beat["power_limit_w"])
    runs = np.where(np.isnan(use), active > _LEAST_SM_ACTIVE, use >= _SPIN_PCT)
    rests = np.where(np.isnan(use), active <= _LEAST_SM_ACTIVE, use <= _STOPPED_PCT)
    computes = (active > _MOST_SM_ACTIVE) | (beat["tensor_active_ratio"] > _MOST_TENSOR_ACTIVE)
    slowed = beat["busy_mhz"] < _FULL_CLOCK * working_mhz
    spins, stopped = runs & low & ~computes & ~slowed, rests & low & ~computes
    if spins.any():  # Waiting costs every rank about the same, so one that draws more has work.
        spins &= power <= _OF_OTHERS * np.sort(power[spins])[(spins.sum() - 1) // 2]
    return Doing(spins, stopped, ~np.isnan(power) & ~spins & ~stopped, working_w)


def _learn_work(beat: Beat) -> tuple[float, float]:
    """The highest power that the busy ranks have held for two beats, and their clock then."""
    if beat.has_news:
        level_w = middle(beat["busy_w"], at_least=2)
        held_w = np.minimum(level_w, beat.recall("level_w"))
        beat.remember("level_w", 0 if np.isnan(level_w) else level_w)
        if held_w > 0 and not held_w <= beat.recall("working_w"):
            beat.remember("working_w", held_w)
            beat.remember("working_mhz", middle(beat["busy_mhz"]))
    return beat.recall("working_w"), beat.recall("working_mhz")
