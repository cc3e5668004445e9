"""The rank that the rest of its job waits for. It shows by its clock, its activity or its power.

The ranks of a synchronous job finish each step together. So one that is slow does no more work than
the others, but is busy with it for longer, while they spin and draw less than they did.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.findings import with_advice
from rackwatch.models.jobs.beat import BUSY_PCT, Beat, Verdict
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
    peers: Floats


class _Share(NamedTuple):
    """A reading of each rank, as a share of the job's median."""

    peers: Floats
    now: Floats
    recent: Floats
    usual: Floats
    chance: Floats  # How far `recent` may stray by chance.

    def lasting(self, excess: Callable[[Floats], Floats]) -> Floats:
        """The excess of the recent share, unless that is only the echo of one odd beat."""
        return np.minimum(excess(self.recent), 2 * excess(self.now))


def judge(beat: Beat) -> Iterator[Verdict]:
    ranks = beat.shared(doing)
    has_power = ~np.isnan(beat["busy_w"])
    busy = has_power | ~np.isnan(beat["busy_mhz"])
    # A checkpoint, a hang, or one rank that works alone says nothing of anyone's pace.
    paused = beat.count(busy & ~ranks.spins) < np.maximum(2, beat.count(ranks.spins))
    for rank in np.flatnonzero(beat.troubled & paused & beat.has_news).tolist():
        yield Verdict(rank=rank, bad=False)
    if not np.count_nonzero(judged := beat.has_news & ~paused):
        return
    steady = has_power & ~(beat["utilization_pct"] < BUSY_PCT)
    compared = judged & (beat.count(steady) >= np.maximum(_LEAST_RANKS, beat.size / 2))
    steady &= compared
    signs = [_by_clock(beat), *(_by_shares(beat, steady) if compared.any() else ())]
    sizes = np.array([sign.size for sign in signs])
    if not (np.count_nonzero(sizes > 1) or np.count_nonzero(beat.troubled)):
        return
    sizes = np.where(judged, filled(sizes, 0), 0)
    size, by_clock = sizes.max(axis=0), beat.column("slow by clock")
    # Only a beat that could have shown a rank's sign can show that it has gone.
    by_clock[size > 1] = sizes[0, size > 1] > 1
    visible = judged & beat.fresh & np.where(by_clock > 0, busy, steady)
    for rank in np.flatnonzero(visible & ((size > 1) | beat.troubled)).tolist():
        if size[rank] > 1:
            yield _slow(beat, rank, signs[int(np.argmax(sizes[:, rank] > 1))])
        else:
            yield Verdict(rank=rank, bad=False, recovered=bool(size[rank] < 0.5))


def _slow(beat: Beat, rank: int, sign: _Sign) -> Verdict:
    heard, number = beat.locate(rank)
    seen = sign.seen.format(own=sign.own[rank], peers=sign.peers[rank])
    return Verdict(
        rank=rank,
        bad=True,
        summary=with_advice(f"{heard.job.gpus[number]} holds up {heard.name}: {seen}", sign.advice),
        evidence={
            "power_w": beat["busy_w"][rank],
            "power_limit_w": beat["power_limit_w"][rank],
            sign.metric: sign.own[rank],
            f"peers_{sign.metric.rpartition('_')[2]}": sign.peers[rank],
            "ranks": len(heard.job.gpus),
        },
    )


def _stirs(beat: Beat, size: Floats) -> Bools:
    """Whether any rank of the job is not plainly well."""
    return beat.in_job(size > 0.5)


def _above_peers(beat: Beat, values: Floats) -> Floats:
    """As a multiple of the job's median, or its node's if that is more: stages differ."""
    return values / np.fmax(beat.jobs.median(values, 2), beat.nodes.median(values, _LEAST_RANKS))


def _has_heavier_work(beat: Beat) -> Bools:
    """By the tensor cores' work in a second, or failing that by power."""
    clock = beat["busy_mhz"]
    work = beat["tensor_active_ratio"] * np.where(beat.in_job(~np.isnan(clock)), clock, 1)
    by_work = beat.jobs.median(work) > 0
    above = _above_peers(beat, np.where(by_work, work, beat["busy_w"]))
    return above > np.where(by_work, MORE_WORK, MORE_POWER)


def _is_singled_out(beat: Beat, odd: Bools) -> Bools:
    if not np.count_nonzero(odd):
        return odd
    # Two nodes may each have a rank with more to do, such as the one that loads the data.
    few = np.where(beat.in_job(beat.node + 1 >= _NODES_FOR_TWO), 2, 1)
    are_few = beat.count(odd) <= np.maximum(few, beat.size // _RANKS_FOR_EACH)
    return np.asarray(odd & are_few & (beat.nodes.total(odd) == 1))


def _by_clock(beat: Beat) -> _Sign:
    """Heavier work lowers a clock only through the power cap. A setting must single out a rank."""
    clock, power, limit = beat["busy_mhz"], beat["busy_w"], beat["power_limit_w"]
    peers_mhz = beat.jobs.median(clock, 2)
    size = (1 - clock / peers_mhz) / beat.setting("deficit_ratio")
    if np.count_nonzero(stirs := _stirs(beat, size)):
        capped = beat["busy_capped"]
        at_cap = (power >= _NEAR_CAP * limit) | ~(power < LESS_POWER * beat.jobs.median(power))
        at_cap &= (capped != 0) & ~(limit < LESS_POWER * beat.jobs.median(limit))
        # At the job's own cap, only the tensor cores can show that its work is no heavier.
        same_work = (beat["tensor_active_ratio"] > 0) & ~beat.shared(_has_heavier_work)
        own = np.where(at_cap, np.where(same_work, size / _CAPPED_LEEWAY, 0), size)
        unexplained = capped + beat["busy_locked"] == 0
        own = np.where(unexplained | _is_singled_out(beat, own > 1), own, np.minimum(own, 1))
        size = np.where(stirs, own, size)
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
    held_up = np.zeros(len(beat), bool)
    if np.count_nonzero(computes := activity.peers > _LEAST_ACTIVE):
        bar = np.where(computes, np.maximum(limit, activity.chance), np.nan)
        lead = _lead(beat, activity, bar)
        gain = _if_job_slowed(beat, activity.lasting(lambda s: s / activity.usual - 1) / bar, pace)
        held_up = _stirs(beat, gain)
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
    # A fault must not become what is usual.
    _learn(beat, beat.in_job(steady) & ~held_up & ~_stirs(beat, shift), power, activity)


def _lead(beat: Beat, activity: _Share, bar: Floats) -> Floats:
    """How much longer than its peers one rank is busy, with no more work to show for it."""
    lead = activity.lasting(lambda share: share - 1) / bar
    if not np.count_nonzero(stirs := _stirs(beat, lead)):
        return lead
    own = activity.lasting(lambda share: _above_peers(beat, share) - 1) / bar
    own[beat.shared(_has_heavier_work)] = 0
    return np.where(stirs, np.where(_is_singled_out(beat, own > 1), own, np.minimum(own, 1)), lead)


def _share(beat: Beat, name: str, values: Floats) -> _Share:
    peers = beat.jobs.median(values, _LEAST_RANKS)
    share = np.where(beat.fresh & (peers > 0), values / peers, np.nan)
    last, recent = beat.column(f"last {name}"), beat.column(f"recent {name}")
    steps = np.abs(share - last)
    count = beat.count(~np.isnan(steps))
    beats = _count_beat(beat, f"{name} beats", count > 0)
    # The largest step is left out, since it may be the fault's.
    step = (beat.jobs.total(steps) - beat.jobs.highest(steps)) / np.maximum(1, count - 1)
    noise = _follow(beat, f"{name} noise", step, np.maximum(_USUAL, 1 / beats))
    last[:], recent[:] = _blend(last, share, 1), _blend(recent, share, _RECENT)
    chance = np.where(beats >= _LEAST_BEATS, _NOISES * noise, np.nan)
    present = np.where(np.isnan(values), np.nan, recent)
    return _Share(peers, share, present, beat.column(f"usual {name}"), chance)


def _pace(beat: Beat, power: _Share) -> Floats:
    """Each rank's recent power, as a share of what is usual for it."""
    recent_w = _follow(beat, "recent_w", power.peers, _RECENT)
    return power.recent / power.usual * recent_w / beat.recall("usual_w")


def _if_job_slowed(beat: Beat, size: Floats, pace: Floats) -> Floats:
    """A change counts if it is within one node, and the others all compute more slowly for it."""
    if not np.count_nonzero(stirs := _stirs(beat, size)):
        return size
    slowed_pace = np.where(beat.in_job(beat.troubled), (1 + _SLOWED_PACE) / 2, _SLOWED_PACE)
    largest = beat.jobs.highest(size)
    elsewhere = beat.node != beat.jobs.highest(np.where(size == largest, beat.node, np.nan))
    rival = np.fmax(beat.jobs.highest(np.where(elsewhere, size, np.nan)), 0)
    confined = (rival <= 1) & (2 * beat.count(size > 1) < beat.size)
    capped = (beat["busy_capped"] > 0.5) | (beat["busy_w"] > LESS_POWER * beat["power_limit_w"])
    others = ~(size > 1) & ~np.isnan(pace) & ~capped  # A GPU at its cap is not waiting.
    waiting = others & (pace > _LEAST_PACE) & (pace < slowed_pace)
    slowed = beat.count(waiting) > _NEARLY_ALL * beat.count(others)
    return np.where(~stirs | (confined & slowed & (largest > _CLEAR_OF * rival)), size, 0)


def _learn(beat: Beat, where: Bools, *shares: _Share) -> None:
    weight = np.maximum(_USUAL, 1 / _count_beat(beat, "learned", where))
    for share in shares:
        np.copyto(share.usual, _blend(share.usual, share.recent, weight), where=where)
    _follow(beat, "usual_w", np.where(where, beat.recall("recent_w"), np.nan), weight)


def _count_beat(beat: Beat, name: str, where: Bools) -> Floats:
    """How many beats have counted so far in each job, or NaN for none."""
    return beat.remember(name, filled(beat.recall(name), 0) + 1, where)


def _follow(beat: Beat, name: str, new: Floats, weight: Floats | float) -> Floats:
    """As `_blend`, for a number that is remembered of each job."""
    return beat.remember(name, _blend(beat.recall(name), new, weight), ~np.isnan(new))


def _blend(old: Floats, new: Floats, weight: Floats | float) -> Floats:
    """Whichever of the two is known, or else a step from the old to the new."""
    step = old + weight * (new - old)
    return np.fmax(old, new, out=step, where=np.isnan(step))
