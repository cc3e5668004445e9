"""The rank that the rest of its job waits for. It shows by its clock, its activity or its power.

The ranks of a synchronous job finish each step together. So one that is slow does no more work than
the others, but is busy with it for longer, while they spin and draw less than they did.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.findings import with_advice
from rackwatch.models.jobs.beat import BUSY_PCT, Beat, Verdict, middle
from rackwatch.models.jobs.spinning import doing
from rackwatch.models.missing import filled

MORE_POWER, MORE_WORK = 1.05, 1.1  # Above its peers by this much, a GPU has heavier work.
LESS_POWER = 0.97

_NEAR_CAP = 0.9
_CAPPED_LEEWAY = 1.6  # At one cap, healthy cards' clocks differ.
_RANKS_FOR_EACH = 32  # More that are alike than one in this many are the job's own pattern.
_NODES_FOR_TWO = 4
_LEAST_RANKS = 3  # To outvote one.
_LEAST_ACTIVE = 0.25  # Peers under this do not compute at all.
_LEAST_PACE = 0.55  # Of the job's usual power. Likewise.
_SLOWED_PACE, _NEARLY_ALL = 0.93, 0.85
_CLEAR_OF = 1.5  # Nearer than this to a change on another node, it is the tail of a broad one.
_NOISES = 4  # How many times a share's usual step from beat to beat is beyond chance.
_RECENT, _USUAL = 0.5, 0.1  # The weight of a beat in each average.
_LEAST_BEATS = 4


class _Sign(NamedTuple):
    """One way in which a slow rank shows."""

    size: Floats  # Over 1 is bad, and under a half is well.
    seen: str  # `{own}` and `{peers}` are filled in.
    advice: str
    metric: str
    own: Floats
    peers: float


class _Share(NamedTuple):
    """A reading of each rank, as a share of the job's median."""

    peers: float
    now: Floats
    recent: Floats
    usual: Floats
    chance: float  # How far `recent` may stray by chance.

    def lasting(self, excess: Callable[[Floats], Floats]) -> Floats:
        """The excess of the recent share, unless that is only the echo of one odd beat."""
        return np.minimum(excess(self.recent), 2 * excess(self.now))


def judge(beat: Beat) -> Iterator[Verdict]:
    if not beat.has_news:
        return
    ranks = beat.shared(doing)
    has_power = ~np.isnan(beat["busy_w"])
    busy = has_power | ~np.isnan(beat["busy_mhz"])
    # A checkpoint, a hang, or one rank that works alone says nothing of anyone's pace.
    if np.count_nonzero(busy & ~ranks.spins) < max(2, int(np.count_nonzero(ranks.spins))):
        yield from (
            Verdict(rank=rank, bad=False) for rank in np.flatnonzero(beat.troubled).tolist()
        )
        return
    steady = has_power & ~(beat["utilization_pct"] < BUSY_PCT)
    signs = [_by_clock(beat)]
    if np.count_nonzero(steady) >= max(_LEAST_RANKS, len(steady) / 2):
        signs += _by_shares(beat, steady)
    else:
        steady[:] = False
    sizes, by_clock = np.array([sign.size for sign in signs]), beat.column("slow by clock")
    if not (np.count_nonzero(sizes > 1) or np.count_nonzero(beat.troubled)):
        return
    sizes = filled(sizes, 0)
    size = sizes.max(axis=0)
    # Only a beat that could have shown a rank's sign can show that it has gone.
    by_clock[size > 1] = sizes[0, size > 1] > 1
    visible = beat.fresh & np.where(by_clock > 0, busy, steady)
    for rank in np.flatnonzero(visible & ((size > 1) | beat.troubled)).tolist():
        if size[rank] > 1:
            yield _slow(beat, rank, signs[int(np.argmax(sizes[:, rank] > 1))])
        else:
            yield Verdict(rank=rank, bad=False, recovered=bool(size[rank] < 0.5))


def _slow(beat: Beat, rank: int, sign: _Sign) -> Verdict:
    seen = sign.seen.format(own=sign.own[rank], peers=sign.peers)
    return Verdict(
        rank=rank,
        bad=True,
        summary=with_advice(f"{beat.gpus[rank]} holds up {beat.name}: {seen}", sign.advice),
        evidence={
            "power_w": beat["busy_w"][rank],
            "power_limit_w": beat["power_limit_w"][rank],
            sign.metric: sign.own[rank],
            f"peers_{sign.metric.rpartition('_')[2]}": sign.peers,
            "ranks": len(beat.gpus),
        },
    )


def _stirs(size: Floats) -> bool:
    """Whether any rank is not plainly well."""
    return bool(np.count_nonzero(size > 0.5))


def _above_peers(beat: Beat, values: Floats) -> Floats:
    """As a multiple of the job's median, or its node's if that is more: stages differ."""
    return values / np.fmax(middle(values, 2), beat.nodes.median(values, _LEAST_RANKS))


def _has_heavier_work(beat: Beat) -> Bools:
    """By the tensor cores' work in a second, or failing that by power."""
    clock = beat["busy_mhz"]
    work = beat["tensor_active_ratio"] * (1 if np.isnan(clock).all() else clock)
    if middle(work) > 0:
        return _above_peers(beat, work) > MORE_WORK
    return _above_peers(beat, beat["busy_w"]) > MORE_POWER


def _is_singled_out(beat: Beat, odd: Bools) -> Bools:
    if not (count := np.count_nonzero(odd)):
        return odd
    # Two nodes may each have a rank with more to do, such as the one that loads the data.
    few = 2 if beat.node.max() + 1 >= _NODES_FOR_TWO else 1
    if count > max(few, len(odd) // _RANKS_FOR_EACH):
        return np.zeros(len(odd), bool)
    return np.asarray(odd & (beat.nodes.total(odd) == 1))


def _by_clock(beat: Beat) -> _Sign:
    """Heavier work lowers a clock only through the power cap. A setting must single out a rank."""
    clock, power, limit = beat["busy_mhz"], beat["busy_w"], beat["power_limit_w"]
    peers_mhz = middle(clock, 2)
    size = (1 - clock / peers_mhz) / beat.setting("deficit_ratio")
    if _stirs(size):
        capped = beat["busy_capped"]
        at_cap = (power >= _NEAR_CAP * limit) | ~(power < LESS_POWER * middle(power))
        at_cap &= (capped != 0) & ~(limit < LESS_POWER * middle(limit))
        # At the job's own cap, only the tensor cores can show that its work is no heavier.
        same_work = (beat["tensor_active_ratio"] > 0) & ~_has_heavier_work(beat)
        size = np.where(at_cap, np.where(same_work, size / _CAPPED_LEEWAY, 0), size)
        unexplained = capped + beat["busy_locked"] == 0
        size = np.where(unexplained | _is_singled_out(beat, size > 1), size, np.minimum(size, 1))
    return _Sign(
        size,
        "it runs at {own:.0f} MHz while the job's other GPUs run at {peers:.0f} MHz",
        "check its power limit and locked clocks, and reset it between jobs.",
        "sm_clock_mhz",
        clock,
        peers_mhz,
    )


def _by_shares(beat: Beat, steady: Bools) -> Iterator[_Sign]:
    """Only the `steady` ranks, which were busy through the beat, are compared."""
    own_w = np.where(steady, beat["busy_w"], np.nan)
    # A moment's idling lowers the activity, and is no sign of waiting.
    active = beat["sm_active_ratio"] / np.fmin(1, beat["utilization_pct"] / 100)
    active = np.where(steady, active, np.nan)
    power, activity = _share(beat, "power", own_w), _share(beat, "activity", active)
    limit = beat.setting("lead_ratio")
    pace = _pace(beat, power)
    held_up = False
    if activity.peers > _LEAST_ACTIVE:
        bar = np.maximum(limit, activity.chance)
        lead = _lead(beat, activity, bar)
        gain = _if_job_slowed(beat, activity.lasting(lambda s: s / activity.usual - 1) / bar, pace)
        held_up = _stirs(gain)
        yield _Sign(
            np.fmax(lead, gain),
            "its SMs are active {own:.0%} of the time while the job's other GPUs wait at "
            "{peers:.0%}",
            "check its memory, its links and what else runs on it, and test it between jobs.",
            "sm_active_ratio",
            active,
            activity.peers,
        )
    shift = power.lasting(lambda s: np.abs(s / power.usual - 1)) / np.maximum(limit, power.chance)
    shift = _if_job_slowed(beat, shift, pace)
    yield _Sign(
        shift,
        "it draws {own:.0f} W, and parted from the job's other GPUs when they slowed to "
        "{peers:.0f} W",
        "check its clocks, its power limit and its links, and test it between jobs.",
        "power_w",
        own_w,
        power.peers,
    )
    if not (held_up or _stirs(shift)):  # Or else the fault would become what is usual.
        _learn(beat, power, activity)


def _lead(beat: Beat, activity: _Share, bar: Floats) -> Floats:
    """How much longer than its peers one rank is busy, with no more work to show for it."""
    lead = activity.lasting(lambda share: share - 1) / bar
    if not _stirs(lead):
        return lead
    lead = activity.lasting(lambda share: _above_peers(beat, share) - 1) / bar
    lead[_has_heavier_work(beat)] = 0
    return np.where(_is_singled_out(beat, lead > 1), lead, np.minimum(lead, 1))


def _share(beat: Beat, name: str, values: Floats) -> _Share:
    peers = middle(values, _LEAST_RANKS)
    share = np.where(beat.fresh, values / (peers if peers > 0 else np.nan), np.nan)
    last, recent = beat.column(f"last {name}"), beat.column(f"recent {name}")
    steps = np.abs(share - last)
    if len(steps := steps[steps == steps]):
        count = beat.remember(f"{name} beats", beat.recall(f"{name} beats", 0) + 1)
        # The largest step is left out, since it may be the fault's.
        step, noise = (steps.sum() - steps.max()) / max(1, len(steps) - 1), f"{name} noise"
        _follow(beat, noise, step, max(_USUAL, 1 / count))
    last[:], recent[:] = _blend(last, share, 1), _blend(recent, share, _RECENT)
    known = beat.recall(f"{name} beats") >= _LEAST_BEATS
    chance = _NOISES * beat.recall(f"{name} noise") if known else np.nan
    present = np.where(np.isnan(values), np.nan, recent)
    return _Share(peers, share, present, beat.column(f"usual {name}"), chance)


def _pace(beat: Beat, power: _Share) -> Floats:
    """Each rank's recent power, as a share of what is usual for it."""
    recent_w = _follow(beat, "recent_w", power.peers, _RECENT)
    return power.recent / power.usual * recent_w / beat.recall("usual_w")


def _if_job_slowed(beat: Beat, size: Floats, pace: Floats) -> Floats:
    """A change counts if it is within one node, and the others all compute more slowly for it."""
    if not _stirs(size):
        return size
    slowed_pace = (1 + _SLOWED_PACE) / 2 if beat.troubled.any() else _SLOWED_PACE
    elsewhere = beat.node != beat.node[np.nanargmax(size)]
    rival = np.fmax.reduce(size[elsewhere], initial=0)
    confined = rival <= 1 and 2 * (size > 1).sum() < len(size)
    capped = (beat["busy_capped"] > 0.5) | (beat["busy_w"] > LESS_POWER * beat["power_limit_w"])
    others = pace[~(size > 1) & ~np.isnan(pace) & ~capped]  # A GPU at its cap is not waiting.
    slowed = ((others > _LEAST_PACE) & (others < slowed_pace)).sum() > _NEARLY_ALL * len(others)
    return np.where(confined and slowed and np.nanmax(size) > _CLEAR_OF * rival, size, 0)


def _learn(beat: Beat, *shares: _Share) -> None:
    count = beat.remember("learned", beat.recall("learned", 0) + 1)
    weight = max(_USUAL, 1 / count)
    for share in shares:
        share.usual[:] = _blend(share.usual, share.recent, weight)
    _follow(beat, "usual_w", beat.recall("recent_w"), weight)


def _follow(beat: Beat, name: str, new: float, weight: float) -> float:
    """As `_blend`, for a number that is remembered."""
    old = beat.recall(name)
    return beat.remember(name, new if math.isnan(old) else old + weight * (new - old))


def _blend(old: Floats, new: Floats, weight: float) -> Floats:
    """Whichever of the two is known, or else a step from the old to the new."""
    step = old + weight * (new - old)
    return np.fmax(old, new, out=step, where=np.isnan(step))
