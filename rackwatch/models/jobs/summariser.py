"""Boils each beat's samples down to one row for each GPU of a job."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, compress, pairwise

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.devices import owner_of
from rackwatch.core.job_summaries import BEAT_S, READINGS, JobSummary
from rackwatch.models.engine import clocks
from rackwatch.models.engine.intake import JUDGED, Rows, joined
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import OWNERS
from rackwatch.models.jobs.beat import BUSY_PCT, BUSY_W, FORGET_S, LOCKED, POWER_CAP
from rackwatch.models.jobs.ranks import Roster
from rackwatch.models.missing import filled

_STANDS_S = 120  # A reading stands for the present this long, for the sake of slow scrapes.

# What is summed is a summary's columns, with the square of the power where its swing will be.
_SUMMED = READINGS[: READINGS.index("age_s")]
_POWER, _SWING = _SUMMED.index("power_w"), _SUMMED.index("swing_w")
_OF_BUSY = np.array([name.startswith("busy_") for name in _SUMMED])

# Columns of the table of GPUs.
_SUMS = f"{JUDGED} job totals"  # The open beat's totals and counts.
_MEANS = f"{JUDGED} job averages"  # The latest means, and their ages.


class Summariser:
    """The maker of summaries for the jobs on one stream's GPUs.

    A beat belongs to the jobs that held the GPUs at its `jobs_ms`.
    """

    def __init__(self, state: State) -> None:
        self._state, self._gpus = state, state.table("gpu")
        self._roster = Roster(state.identities, self._gpus)
        self._has_jobs: bool | None = None  # In the open beat.
        self._jobs_ms = 0

    @property
    def is_open(self) -> bool:
        """Whether some samples wait for the end of their beat."""
        return bool(self._has_jobs)

    def add(self, batch: Sequence[Rows], jobs_ms: int) -> None:
        if self._has_jobs is None or jobs_ms != self._jobs_ms:
            self._has_jobs, self._jobs_ms = bool(self._roster.at(jobs_ms)), jobs_ms
        if not self._has_jobs or not batch:
            return
        totals, counts = self._sums()
        for rows in batch:
            ones = np.ones(len(rows.slot))
            for column, values in _terms(rows):
                missing = np.isnan(values)
                is_whole = not np.count_nonzero(missing)
                np.add.at(totals[column], rows.slot, values if is_whole else filled(values, 0))
                np.add.at(counts[column], rows.slot, ones if is_whole else ones - missing)

    def _sums(self) -> Floats:
        sums = self._gpus.fields(_SUMS, len(_SUMMED), 2)
        if np.count_nonzero(new := np.isnan(sums[0, 0])):
            sums[..., new] = 0
        return sums

    def close(self, beat_s: int, jobs_ms: int) -> tuple[list[JobSummary], Ints]:
        """The beat's summaries, and the slots of the GPUs that said anything in it."""
        memory, ranks, self._has_jobs = self._state.jobs, self._roster.at(jobs_ms), None
        summaries, heard = [], np.zeros(0, np.int64)
        if ranks:
            slots = np.fromiter(chain.from_iterable(ranks.values()), np.int64)
            readings = self._readings(slots, beat_s)
            heard = slots[readings[:, -1] == 0]
            edges = list(accumulate(map(len, ranks.values()), initial=0))
            is_alive = np.logical_or.reduceat(readings[:, -1] < FORGET_S, edges[:-1])
            summaries = [
                self._summary(job, ranks[job], readings[first:end], beat_s)
                for job, (first, end) in compress(
                    zip(ranks, pairwise(edges), strict=True), is_alive
                )
            ]
        else:
            self._gpus.memory.pop(_SUMS, None)
            self._gpus.memory.pop(_MEANS, None)
        told = [summary.job for summary in summaries]
        summaries += [JobSummary(beat_s * 1000, job) for job in sorted({*memory.told} - {*told})]
        memory.beat_s, memory.told = beat_s, told
        return summaries, heard

    def _readings(self, slots: Ints, beat_s: int) -> Floats:
        """A row of `READINGS` for each of `slots`. The other GPUs lose theirs."""
        totals, counts = sums = self._sums()
        means, age_s = self._gpus.fields(_MEANS, len(_SUMMED), 2)
        read = counts > 0
        with np.errstate(invalid="ignore"):
            new = totals / counts
        sums[:] = 0
        new[_SWING] = np.sqrt(np.maximum(new[_SWING] - new[_POWER] ** 2, 0))
        read[_OF_BUSY] |= read[_POWER]  # A GPU that was idle has no busy readings.
        read &= ~self._catching_up(beat_s)
        np.copyto(means, new.round(3), where=read)
        age_s[:] = np.where(read, 0, age_s + BEAT_S)
        jobless = np.ones(len(self._gpus.names), bool)
        jobless[slots] = False
        age_s[:, jobless] = np.nan
        means[~(age_s <= _STANDS_S)] = np.nan
        return np.vstack([means, age_s[_POWER]]).T.take(slots, axis=0)

    def _catching_up(self, beat_s: int) -> Bools:
        """GPUs whose samples came from a backlog, and so tell nothing of the present."""
        owners = self._state.table(OWNERS)
        behind_ms = owners.column(clocks.BEHIND_MS)[self._gpus.owner]
        return np.asarray(behind_ms > (beat_s - BEAT_S) * 1000)

    def _summary(self, job: str, slots: list[int], readings: Floats, beat_s: int) -> JobSummary:
        gpus = tuple(map(self._gpus.names.__getitem__, slots))
        said = self._state.identities.racks
        racks = {node: said[node] for node in map(owner_of, gpus if said else ()) if node in said}
        return JobSummary(beat_s * 1000, job, gpus, readings.ravel(), racks)


def by_beat(batch: Sequence[Rows]) -> deque[tuple[int, Rows]]:
    """The rows in runs, each with the end of its beat, in order of time."""
    runs = []
    for rows in joined(batch):
        beat_s = -(-rows.step_s // BEAT_S) * BEAT_S
        beats_s, starts = np.unique(beat_s, return_index=True)
        for end_s, edges in zip(beats_s.tolist(), pairwise([*starts, None]), strict=True):
            own = slice(*edges)
            run = Rows(rows.schema, rows.slot[own], rows.time_ms[own], rows.values[own], 0)
            runs.append((end_s, run))
    return deque(sorted(runs, key=lambda run: run[0]))


def _terms(rows: Rows) -> Iterator[tuple[int, Floats]]:
    """What some samples add to each column of `_SUMMED`. NaN adds nothing."""
    columns, nothing = rows.schema.columns, np.full(len(rows.slot), np.nan)

    def read(metric: str) -> Floats:
        return rows.values[:, columns[metric]] if metric in columns else nothing

    power, use, reasons = read("power_w"), read("utilization_pct"), read("clock_event_reasons")
    busy = np.where(np.isnan(use), ~(power < BUSY_W), use >= BUSY_PCT)
    terms = {name: read(name) for name in _SUMMED if name in columns}
    if "power_w" in columns:
        terms |= {"busy_w": np.where(busy, power, np.nan), "swing_w": power**2}
    if "sm_clock_mhz" in columns:
        clock = read("sm_clock_mhz")
        terms["busy_mhz"] = np.where(busy & (clock > 0), clock, np.nan)
    if "clock_event_reasons" in columns:
        told, bits = busy & ~np.isnan(reasons), filled(reasons, 0).astype(np.int64)
        terms["busy_locked"] = np.where(told, bits & LOCKED > 0, np.nan)
        terms["busy_capped"] = np.where(told, bits & POWER_CAP > 0, np.nan)
    return ((_SUMMED.index(name), values) for name, values in terms.items())
