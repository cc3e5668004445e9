"""Puts the partitions' summaries of a job together, and runs the job rules on each whole beat."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding, Place
from rackwatch.core.job_summaries import BEAT_S, READINGS, JobSummary
from rackwatch.core.times import to_iso
from rackwatch.models.engine.hysteresis import REASSERT_S, Episode, tidy
from rackwatch.models.engine.scopes import Scopes
from rackwatch.models.jobs.beat import FORGET_S, Beat, Heard, Verdict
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
        for job in self._jobs.values():
            for part in job.parts.values():
                if tick - part.heard_tick > FORGET_S:
                    job.parts = {n: each for n, each in job.parts.items() if each is not part}
        due = self._jobs
        while due := {n: j for n, j in due.items() if j.waiting and _is_due(j, until_s, tick)}:
            if heard := list(filter(None, map(self._assemble, due, due.values()))):
                yield from self._judge_beat(Beat(heard))
        for name in [name for name, job in self._jobs.items() if not job.parts]:
            for troubles in self._jobs.pop(name).troubles.values():
                yield from _withdraw(troubles, list(troubles), until_s)
            self._seatings.pop(name, None)

    def _judge_beat(self, beat: Beat) -> Iterator[Finding]:
        scope = np.concatenate([self._seatings[each.name].scope for each in beat.heard])
        times_s = sorted({each.job.judged_s for each in beat.heard})
        for rule in self.rules:
            yield from self._failures.guard(rule.name, self._apply_rule(rule, beat, scope), times_s)

    def _assemble(self, name: str, job: Job) -> Heard | None:
        """Takes the earliest beat that waits."""
        job.judged_s = min(job.waiting)
        summaries = job.waiting.pop(job.judged_s)
        for number, summary in summaries.items():
            if part := job.parts.get(number):
                part.gpus = summary.gpus
                if not part.gpus and part.reached_s == job.judged_s:
                    del job.parts[number]
            job.racks |= summary.racks
        parts = [part.gpus for part in job.parts.values()]
        gpus = job.gpus if parts == [job.gpus] else tuple(sorted(set().union(*parts)))
        if not gpus:
            return None
        if gpus != job.gpus:
            _change_ranks(job, gpus)
            self._seatings.pop(name, None)
        if job.left_s:
            job.left_s = {gpu: s for gpu, s in job.left_s.items() if job.judged_s - s < FORGET_S}
        told = [summaries[number] for number in job.parts if number in summaries]
        if name not in self._seatings:
            self._seatings[name] = self._seat(job)
        node = self._seatings[name].node
        return Heard(name, job, _readings(gpus, told), node, len(told) == len(parts))

    def _seat(self, job: Job) -> _Seating:
        names, node = np.unique(list(map(owner_of, job.gpus)), return_inverse=True)
        place = self._scopes.topology.place
        places = [place(name, "gpu", job.racks.get(name, "")) for name in names.tolist()]
        scopes = np.array(list(map(self._scopes.of, places)))
        return _Seating(node, places, scopes[node])

    def _apply_rule(self, rule: JobRule, beat: Beat, scope: Ints) -> Iterator[Finding]:
        """Only the jobs that have or had trouble cost any Python."""
        beat.setting = lambda name: self._scopes.numbers(rule.name, name)[scope]
        beat.troubled, beat.troubled_job = _troubled(rule, beat)
        verdicts: dict[int, list[Verdict]] = defaultdict(list)
        with np.errstate(all="ignore"):  # NaN is how a rule says "unknown".
            for verdict in rule.judge_job(beat):
                verdicts[int(beat.job[verdict.rank])].append(verdict)
        for number, heard in enumerate(beat.heard):
            if number in verdicts or heard.job.troubles.get(rule.name):
                yield from self._follow(rule, heard, beat.spans[number].start, verdicts[number])

    def _follow(
        self, rule: JobRule, heard: Heard, first: int, verdicts: list[Verdict]
    ) -> Iterator[Finding]:
        """A rank has the settings of its place, and the job those of its first rank."""
        name, job, now_s = heard.name, heard.job, heard.job.judged_s
        seating, troubles = self._seatings[name], job.troubles.setdefault(rule.name, {})
        ended = list(troubles.keys() - {name, *job.gpus})
        for verdict in verdicts:
            rank = verdict.rank - first
            target = name if verdict.of_job else job.gpus[rank]
            settings = cast(HoldSettings, self._scopes.settings[seating.scope[rank]][rule.name])
            if verdict.bad and settings.mode != "off":
                began_s = now_s - BEAT_S
                trouble = troubles.setdefault(target, Trouble(Episode(began_s, began_s, began_s)))
                if trouble.episode.worsen(now_s, settings.for_s, REASSERT_S):
                    place = Place() if verdict.of_job else seating.places[seating.node[rank]]
                    trouble.finding = _finding(
                        rule, name, target, place, verdict, trouble.episode, settings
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


def _troubled(rule: JobRule, beat: Beat) -> tuple[Bools, Bools]:
    """The ranks that the rule has lately found bad, and the ranks of such jobs."""
    ranks, jobs = np.zeros((2, len(beat)), bool)
    for heard, span in zip(beat.heard, beat.spans, strict=True):
        if troubles := heard.job.troubles.get(rule.name):
            ranks[span] = [gpu in troubles for gpu in heard.job.gpus]
            jobs[span] = heard.name in troubles
    return ranks, jobs


def _readings(gpus: tuple[str, ...], summaries: list[JobSummary]) -> Floats:
    """`READINGS` for each of `gpus` in turn."""
    if len(summaries) == 1 and summaries[0].gpus == gpus:
        return summaries[0].readings
    readings = np.full((len(gpus), len(READINGS)), np.nan)
    rank_of = dict(zip(gpus, range(len(gpus)), strict=True))
    for summary in summaries:
        ranks = np.array([rank_of[gpu] for gpu in summary.gpus], np.int64)
        rows = summary.readings.reshape(-1, len(READINGS))
        # A rack that has moved is in two partitions for a while, and silent in the old one.
        newer = ~np.isnan(rows[:, -1]) & ~(rows[:, -1] > readings[ranks, -1])
        readings[ranks[newer]] = rows[newer]
    return readings.ravel()


def _is_due(job: Job, until_s: int, tick: int) -> bool:
    """Whether its earliest beat has come, and no partition is still waited for."""
    beat_s, parts = min(job.waiting), job.parts.values()
    if beat_s > until_s or not parts:
        return False
    late = [p for p in parts if p.reached_s < beat_s and tick - p.heard_tick < _STALLED_TICKS]
    return not late or max(part.reached_s for part in parts) - beat_s >= _MOST_LAG_S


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
