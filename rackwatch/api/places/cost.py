"""The GPU-hours that a job lost to hangs and to slow ranks. See docs/nodes-and-jobs.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rackwatch.api.places.figures import duration
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.ranks import Ranks
from rackwatch.api.places.readings import FRESH_MS, Reader, Span, carried, median
from rackwatch.core.arrays import Floats
from rackwatch.core.findings import Finding
from rackwatch.pipeline.store.database import MINUTE_MS

# What shows a rank's pace, the truest first. Waiting keeps the last two above zero.
_PACES = {
    "tensor_active_ratio": "tensor activity",
    "sm_active_ratio": "SM activity",
    "power_w": "power",
}
_COMPARED_RANKS = 64
_MOST_MEASURED = 3
_BEFORE_MS, _NOTICE_MS = 10 * MINUTE_MS, MINUTE_MS  # A fault may start this long before it shows.
_LEAST_BEFORE_MS, _ONSET_MS = 2 * MINUTE_MS, 3 * MINUTE_MS
_STEP_MS = 15_000
_LEAST_SHARE = 0.03  # A smaller fall is noise.
_PAUSED = 0.5  # Under this much of its slowed pace, the job has paused, as for a checkpoint.


@dataclass(frozen=True, slots=True)
class Delay:
    """A time in which a finding says that the job hung, or that one of its ranks was slow."""

    finding: Finding
    start_ms: int
    end_ms: int

    @property
    def is_hang(self) -> bool:
        return self.finding.kind == "job.hung"


@dataclass(frozen=True, slots=True)
class Cost:
    """What one delay cost, if that can be known, and how that was worked out."""

    delay: Delay
    gpu_hours: float | None
    method: str


def costs(directory: Directory, ranks: Ranks, delays: Sequence[Delay]) -> list[Cost]:
    """No time counts twice: delays that overlap are one, and a hang ends a slowdown."""
    hangs = _joined([each for each in delays if each.is_hang])
    slowdowns = []
    for delay in _joined([each for each in delays if not each.is_hang]):
        ends_ms = [hang.start_ms for hang in hangs if hang.end_ms > delay.start_ms]
        if (end_ms := min(delay.end_ms, *ends_ms, ranks.end_ms)) > delay.start_ms:
            slowdowns.append(replace(delay, end_ms=end_ms))
    if not ranks.is_counted:
        why = "Not all of the job's GPUs are known, so no cost can be given."
        return [Cost(each, None, why) for each in (*hangs, *slowdowns)]
    slowdowns.sort(key=lambda each: each.start_ms - each.end_ms)
    rest = f"Only its {_MOST_MEASURED} longest slowdowns are measured."
    return [
        *(_of_hang(ranks, each) for each in hangs),
        *(_of_slowdown(directory, ranks, each) for each in slowdowns[:_MOST_MEASURED]),
        *(Cost(each, None, rest) for each in slowdowns[_MOST_MEASURED:]),
    ]


def _joined(delays: list[Delay]) -> list[Delay]:
    joined: list[Delay] = []
    for delay in sorted(delays, key=lambda each: each.start_ms):
        if joined and delay.start_ms <= joined[-1].end_ms:
            joined[-1] = replace(joined[-1], end_ms=max(joined[-1].end_ms, delay.end_ms))
        else:
            joined.append(delay)
    return joined


def _of_hang(ranks: Ranks, hang: Delay) -> Cost:
    length = duration(hang.end_ms - hang.start_ms)
    method = f"All of its GPUs did no work for the {length} that it hung."
    return Cost(hang, ranks.gpu_hours(hang.start_ms, hang.end_ms), method)


def _of_slowdown(directory: Directory, ranks: Ranks, delay: Delay) -> Cost:
    """The other ranks do less work in a second, by the share of each step that they now wait."""
    odd, noticed_ms = delay.finding.target, delay.start_ms - _NOTICE_MS
    if noticed_ms - ranks.start_ms < _LEAST_BEFORE_MS:
        return Cost(
            delay, None, f"{odd} was slow from the start, so the job's own pace is unknown."
        )
    reader = directory.reader(ranks.near(odd, _COMPARED_RANKS))
    before = Span(max(ranks.start_ms, noticed_ms - _BEFORE_MS), noticed_ms, _STEP_MS)
    during = reader.fitted(Span(noticed_ms, delay.end_ms, _STEP_MS))
    onset = Span(delay.start_ms, min(delay.end_ms, delay.start_ms + _ONSET_MS), _STEP_MS)
    for metric, noun in _PACES.items():
        usual = _level(_pace(reader, ranks, odd, metric, before))
        if not usual > 0:
            continue
        share = 1 - _level(_pace(reader, ranks, odd, metric, onset)) / usual
        if not share >= _LEAST_SHARE:
            return Cost(delay, None, f"The other ranks' {noun} shows no fall while {odd} was slow.")
        fall = 1 - _pace(reader, ranks, odd, metric, during) / usual
        is_slowed = (fall > share / 2) & (1 - fall > _PAUSED * (1 - share))
        starts_ms = during.times_ms[is_slowed].tolist()
        held = [ranks.gpu_hours(at, min(at + during.step_ms, delay.end_ms)) for at in starts_ms]
        length = duration(len(starts_ms) * during.step_ms)
        modest = "" if metric == "tensor_active_ratio" else " The true loss is likely higher."
        method = (
            f"For {length} of waiting for {odd}, the other ranks' {noun} was {share:.0%} lower "
            f"than before. That share of the job's GPU time is counted.{modest}"
        )
        return Cost(delay, share * sum(held), method)
    return Cost(delay, None, f"No other rank has readings from before {odd} was slow.")


def _pace(reader: Reader, ranks: Ranks, odd: str, metric: str, span: Span) -> Floats:
    """The median of the other ranks, in each step."""
    grid = reader.grids("gpu", [metric], span)[metric]
    grid = grid.only(lambda gpu: gpu != odd and gpu in ranks.spells)
    return median(carried(ranks.own(grid, grid.mean), FRESH_MS // grid.span.step_ms))


def _level(pace: Floats) -> float:
    return float(median(pace[:, None])[0])
