"""Tells the ranks that compute from those that only wait.

A rank that waits in a collective runs a kernel that polls. It reports full utilisation at full
clock, but few of its SMs are active, its tensor cores are not, and it draws little more than idle.
"""

from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.jobs.beat import Beat
from rackwatch.models.missing import filled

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
    working_w: Floats  # What the job's ranks draw when they compute. NaN until they have been busy.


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
        spins &= power <= _OF_OTHERS * beat.jobs.low_median(np.where(spins, power, np.nan))
    return Doing(spins, stopped, ~np.isnan(power) & ~spins & ~stopped, working_w)


def _learn_work(beat: Beat) -> tuple[Floats, Floats]:
    """The highest power that the busy ranks have held for two beats, and their clock then."""
    level_w = beat.jobs.median(beat["busy_w"], at_least=2)
    held_w = np.minimum(level_w, beat.recall("level_w"))
    beat.remember("level_w", filled(level_w, 0), where=beat.has_news)
    is_higher = beat.has_news & (held_w > 0) & ~(held_w <= beat.recall("working_w"))
    if is_higher.any():
        beat.remember("working_w", held_w, where=is_higher)
        beat.remember("working_mhz", beat.jobs.median(beat["busy_mhz"]), where=is_higher)
    return beat.recall("working_w"), beat.recall("working_mhz")
