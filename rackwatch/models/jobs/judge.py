"""Puts the partitions' summaries of a job together, and runs the job rules on each whole beat."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding, Place
from rackwatch.core.job_summaries import BEAT_S, READINGS, JobSummary
from rackwatch.core.times import to_iso
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.hysteresis import REASSERT_S, Episode, tidy
from rackwatch.models.engine.scopes import Scopes
from rackwatch.models.jobs.beat import FORGET_S, Beat, Verdict
from rackwatch.models.jobs.memory import Job, JobMemory, Part, Trouble
from rackwatch.models.registry import all_rules
from rackwatch.models.rule import HoldSettings, JobRule
from rackwatch.models.rule_failures import RuleFailures

# A finding lapses unless it is repeated, so none outlives a judge that has lost its memory.
LASTS_S = 3 * REASSERT_S

_STALLED_TICKS = 120  # A partition that has said nothing for this long is no longer waited for,
_MOST_LAG_S = 600  # and nor is one that is this far behind the others.


class _Seating(NamedTuple):
    """Where a job's ranks are."""

    node: Ints
    nodes: Groups
    places: list[Place]  # By node.
    scope: Ints


class Judge:
    """The one place where a job is judged: a replay, or the detector that holds the job's key."""

    def __init__(self, memory: JobMemory, scopes: Scopes, failures: RuleFailures) -> None:
        self._jobs, self._scopes, self._failures = memory.judged, scopes, failures
        self.rules = [rule for rule in all_rules().values() if isinstance(rule, JobRule)]
        self._seatings: dict[str, _Seating] = {}

    def take(self, summary: JobSummary, tick: int) -> None:
        """A repeat changes nothing, and one that is late only shows that its partition lives."""
        job, beat_s = self._jobs.setdefault(summary.job, Job()), summary.time_ms // 1000
        part = job.parts.setdefault(summary.partition, Part(beat_s, tick))
        part.reached_s, part.heard_tick = max(part.reached_s, beat_s), tick
        if beat_s > job.judged_s:
            job.waiting.setdefault(beat_s, {})[summary.partition] = summary
        elif not summary.gpus and beat_s == part.reached_s:
            del job.parts[summary.partition]

    def judge(self, until_s: int, tick: int) -> Iterator[Finding]:
        """Judges the beats up to this time that every partition of their job has reached."""
        for name, job in list(self._jobs.items()):
            job.parts = {n: p for n, p in job.parts.items() if tick - p.heard_tick <= FORGET_S}
            for beat_s in sorted(job.waiting):
                if beat_s > until_s or not job.parts or _is_awaited(job, beat_s, tick):
                    break
                yield from self._judge_beat(name, job, beat_s)
            if not job.parts:
                for troubles in job.troubles.values():
                    yield from _withdraw(troubles, list(troubles), until_s)
                del self._jobs[name]
                self._seatings.pop(name, None)

    def _judge_beat(self, name: str, job: Job, beat_s: int) -> Iterator[Finding]:
        job.judged_s = beat_s
        beat = self._assemble(name, job, job.waiting.pop(beat_s))
        for rule in self.rules if beat else ():
            findings = self._apply_rule(rule, cast(Beat, beat), beat_s)
            yield from self._failures.guard(rule.name, findings, [beat_s])

    def _assemble(self, name: str, job: Job, summaries: dict[int, JobSummary]) -> Beat | None:
        for number, summary in summaries.items():
            if part := job.parts.get(number):
                part.gpus = summary.gpus
                if not part.gpus and part.reached_s == job.judged_s:
                    del job.parts[number]
            job.racks |= summary.racks
        gpus = tuple(sorted({gpu for part in job.parts.values() for gpu in part.gpus}))
        if not gpus:
            return None
        if gpus != job.gpus:
            _change_ranks(job, gpus)
            self._seatings.pop(name, None)
        job.left_s = {gpu: s for gpu, s in job.left_s.items() if job.judged_s - s < FORGET_S}
        readings = _readings(
            gpus, [summaries[number] for number in job.parts if number in summaries]
        )
        if name not in self._seatings:
            self._seatings[name] = self._seat(job)
        node, nodes, *_ = self._seatings[name]
        return Beat(name, job, readings, node, nodes, whole=job.parts.keys() <= summaries.keys())

    def _seat(self, job: Job) -> _Seating:
        names, node = np.unique(list(map(owner_of, job.gpus)), return_inverse=True)
        place = self._scopes.topology.place
        places = [place(name, "gpu", job.racks.get(name, "")) for name in names.tolist()]
        scopes = np.array(list(map(self._scopes.of, places)))
        return _Seating(node, Groups(node), places, scopes[node])

    def _apply_rule(self, rule: JobRule, beat: Beat, now_s: int) -> Iterator[Finding]:
        """A rank has the settings of its place, and the job those of its first rank."""
        seating, troubles = self._seatings[beat.name], beat.job.troubles.setdefault(rule.name, {})
        beat.setting = lambda name: self._scopes.numbers(rule.name, name)[seating.scope]
        ranks = {target: beat.gpus.index(target) for target in troubles if target in beat.gpus}
        beat.troubled = np.zeros(len(beat.gpus), bool)
        for rank in ranks.values():
            beat.troubled[rank] = True
        ended = list(troubles.keys() - {beat.name, *ranks})
        with np.errstate(all="ignore"):  # NaN is how a rule says "unknown".
            verdicts = list(rule.judge_job(beat))
        for verdict in verdicts:
            target = beat.name if verdict.rank is None else beat.gpus[verdict.rank]
            scope = seating.scope[verdict.rank or 0]
            settings = cast(HoldSettings, self._scopes.settings[scope][rule.name])
            if verdict.bad and settings.mode != "off":
                began_s = now_s - BEAT_S
                trouble = troubles.setdefault(target, Trouble(Episode(began_s, began_s, began_s)))
                if trouble.episode.worsen(now_s, settings.for_s, REASSERT_S):
                    at_rank = verdict.rank is not None
                    place = seating.places[seating.node[verdict.rank]] if at_rank else Place()
                    trouble.finding = _finding(
                        rule, beat.name, target, place, verdict, trouble.episode, settings
                    )
                    yield trouble.finding
            elif target in troubles and (
                settings.mode == "off"
                or troubles[target].episode.ease(now_s, verdict.recovered, 0, settings.clear_s)
            ):
                ended.append(target)
        yield from _withdraw(troubles, sorted(ended), now_s)
        for trouble in troubles.values():
            if trouble.finding and now_s - trouble.finding.at_ms // 1000 > REASSERT_S:
                trouble.finding = replace(trouble.finding, at_ms=now_s * 1000)
                yield trouble.finding


def _readings(gpus: tuple[str, ...], summaries: list[JobSummary]) -> Floats:
    """A row for each of `gpus`."""
    if len(summaries) == 1 and summaries[0].gpus == gpus:
        rows = summaries[0].readings.reshape(-1, len(READINGS))
        return np.where(np.isnan(rows[:, -1:]), np.nan, rows)
    readings = np.full((len(gpus), len(READINGS)), np.nan)
    rank_of = dict(zip(gpus, range(len(gpus)), strict=True))
    for summary in summaries:
        ranks = np.array([rank_of[gpu] for gpu in summary.gpus], np.int64)
        rows = summary.readings.reshape(-1, len(READINGS))
        # A rack that has moved is in two partitions for a while, and silent in the old one.
        newer = ~np.isnan(rows[:, -1]) & ~(rows[:, -1] > readings[ranks, -1])
        readings[ranks[newer]] = rows[newer]
    return readings


def _is_awaited(job: Job, beat_s: int, tick: int) -> bool:
    parts = job.parts.values()
    return max(part.reached_s for part in parts) - beat_s < _MOST_LAG_S and any(
        part.reached_s < beat_s and tick - part.heard_tick < _STALLED_TICKS for part in parts
    )


def _change_ranks(job: Job, gpus: tuple[str, ...]) -> None:
    """The ranks that stay keep what has been learned of them."""
    before = {gpu: rank for rank, gpu in enumerate(job.gpus)}
    source = [before.pop(gpu, -1) for gpu in gpus]
    job.columns = {name: np.append(each, np.nan)[source] for name, each in job.columns.items()}
    present, nodes = set(gpus), set(map(owner_of, gpus))
    left_s = job.left_s | dict.fromkeys(before, job.judged_s)
    job.left_s = {gpu: at_s for gpu, at_s in left_s.items() if gpu not in present}
    job.gpus, job.racks = gpus, {node: job.racks[node] for node in nodes & job.racks.keys()}


def _withdraw(troubles: dict[str, Trouble], targets: list[str], now_s: int) -> Iterator[Finding]:
    for target in targets:
        if finding := troubles.pop(target).finding:
            yield replace(finding, at_ms=now_s * 1000, firing=False, summary="", evidence={})


def _finding(
    rule: JobRule,
    job: str,
    target: str,
    place: Place,
    verdict: Verdict,
    episode: Episode,
    settings: HoldSettings,
) -> Finding:
    evidence = {
        name: value if isinstance(value, str) else tidy(value)
        for name, value in verdict.evidence.items()
        if isinstance(value, str) or np.isfinite(value)
    }
    return Finding(
        at_ms=episode.bad_s * 1000,
        rule=rule.name,
        signal=f"job {job}",  # The GPU's next job may be judged elsewhere, and must not clash.
        target=target,
        place=place,
        kind=rule.name,
        severity=settings.severity or "warning",
        summary=verdict.summary,
        evidence={**evidence, "since": to_iso(episode.since_s * 1000)},
        jobs=(job,),
        lasts_s=LASTS_S,
        shadow=settings.mode == "shadow",
    )
