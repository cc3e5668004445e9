"""A job that has computed, and whose ranks now all wait for each other."""

from collections.abc import Iterator, Sequence

import numpy as np

from rackwatch.core import hostlist
from rackwatch.core.arrays import Bools
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import with_advice
from rackwatch.core.job_summaries import BEAT_S
from rackwatch.models.jobs.beat import Beat, Verdict
from rackwatch.models.jobs.spinning import Doing, doing
from rackwatch.models.missing import filled
from rackwatch.models.rule import HoldSettings, JobRule, hold

_FROZEN = 0.025  # The most that waiting ranks' power varies. Light work varies more.
_ODD_POWER = 0.15
_MOST_NAMED = 4


class Settings(HoldSettings):
    """How long a job's ranks may all wait. Raise it where they wait out longer checkpoints."""

    for_s: float = hold(270)


def _judge(beat: Beat) -> Iterator[Verdict]:
    ranks = beat.shared(doing)
    frozen = _is_frozen(beat, ranks)
    worked = beat.column("has worked")
    worked[ranks.works & beat.has_news] = 1
    spinning = beat.count(ranks.spins)
    # A dead node's last readings stand for minutes, and must not put off the start of a hang.
    alive = beat.has_news & (beat.in_job(ranks.works & beat.fresh) | ((spinning > 0) & ~frozen))
    computes = alive & (beat.count(ranks.works) > spinning)
    beat.remember("computed_s", beat.each(lambda each: float(each.job.judged_s)), where=computes)
    stuck = ~alive & (spinning > 0) & (2 * spinning >= beat.count(worked > 0))
    noted = beat.has_news & (stuck | beat.troubled_job)
    for first in beat.firsts[noted[beat.firsts]].tolist():
        if not stuck[first]:
            yield Verdict(rank=first, of_job=True, bad=False, recovered=bool(alive[first]))
        elif beat.locate(first)[0].is_whole:  # Or the rank that works may be in the missing part.
            yield _hung(beat, ranks, first)


def _is_frozen(beat: Beat, ranks: Doing) -> Bools:
    """Whether those that spin show no trace of work: by their activity, or else by their power."""
    before, settled = beat.column("spin_w"), beat.column("spun before")
    if not np.count_nonzero(ranks.spins):
        before[beat.fresh], settled[beat.fresh] = np.nan, 0
        return ranks.spins
    power = np.where(ranks.spins, beat["power_w"], np.nan)
    step_w = filled(power - before, 0)
    # The first step is left out: the die cools, and leaks less.
    before[beat.fresh] = np.where(settled > 0, power, np.nan)[beat.fresh]
    settled[beat.fresh] = ranks.spins[beat.fresh]
    profiled = ~np.isnan(beat["sm_active_ratio"] + beat["tensor_active_ratio"])
    swing = np.where(profiled, 0, np.sqrt(beat["swing_w"] ** 2 + step_w**2 / 2)) / power
    return beat.jobs.median(swing) <= _FROZEN


def _hung(beat: Beat, ranks: Doing, first: int) -> Verdict:
    """For the job whose first rank this is."""
    heard, own = beat.locate(first)[0], beat.spans[beat.job[first]]
    gpus, spins, working_w = heard.job.gpus, ranks.spins[own], ranks.working_w[first]
    spin_w = float(np.median(beat["power_w"][own][spins]))
    seen = (
        f"{heard.name} has hung: {spins.sum()} of its {len(gpus)} GPUs spin at "
        f"{spin_w:.0f} W, down from {working_w:.0f} W, and none computes"
    )
    evidence: dict[str, float | str] = {"power_w": spin_w, "working_w": working_w}
    odd, how = _standing_out(beat, ranks, own, spin_w)
    if odd:
        named = _name(odd, gpus)
        seen, advice = f"{seen}, while {named} {how}", "look there first, and restart the job."
        evidence["stands_out"] = named
    else:
        seen, advice = f"{seen} or stands out", "check the fabric, and restart the job."
    evidence["gpu"] = (odd or gpus)[0]
    summary = with_advice(seen, advice)
    return Verdict(rank=first, of_job=True, bad=True, summary=summary, evidence=evidence)


def _standing_out(beat: Beat, ranks: Doing, own: slice, spin_w: float) -> tuple[list[str], str]:
    """One job's GPUs that do not wait as the others do, by the plainest sign that any shows."""
    job = beat.locate(own.start)[0].job
    since_s = beat.recall("computed_s")[own.start] - 2 * BEAT_S
    if left := [gpu for gpu, at_s in job.left_s.items() if at_s >= since_s]:
        return sorted(left), "left the job"
    power, worked = beat["power_w"][own], beat.column("has worked")[own] > 0
    # Cards idle at different powers, so this sign counts only if it picks out one.
    odd = np.abs(power / spin_w - 1) > _ODD_POWER
    for sign, how in (
        (worked & np.isnan(power), "fell silent"),
        (worked & ranks.stopped[own], "went idle"),
        (worked & odd & (odd.sum() == 1), "differs in power"),
    ):
        if sign.any():
            return [job.gpus[rank] for rank in np.flatnonzero(sign)], how
    return [], ""


def _name(gpus: list[str], of_job: Sequence[str]) -> str:
    """One GPU, a few, or their nodes."""
    nodes = set(map(owner_of, gpus))
    whole = len(gpus) > 1 and {gpu for gpu in of_job if owner_of(gpu) in nodes} <= set(gpus)
    names = sorted(nodes if whole or len(gpus) > _MOST_NAMED else gpus, key=hostlist.natural_order)
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


_METRICS = (
    "power_w",
    "utilization_pct",
    "sm_active_ratio",
    "tensor_active_ratio",
    "sm_clock_mhz",
    "power_limit_w",
)
RULES = (JobRule("job.hung", Settings, {"gpu": _METRICS}, lambda _: (), _judge),)
