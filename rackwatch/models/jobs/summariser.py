"""Boils each beat's samples down to one row for each GPU of a job."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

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
_SUMS = f"{JUDGED} job sums"  # The open beat's totals and counts.
_MEANS = f"{JUDGED} job means"  # The latest means, and their ages.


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
        sums = self._gpus.column(_SUMS, 2, len(_SUMMED))
        is_heard = np.zeros(len(sums), bool)
        for rows in batch:
            is_heard[rows.slot] = True
        place, heard = is_heard.cumsum() - 1, np.count_nonzero(is_heard)
        added = np.zeros((2, len(_SUMMED), heard))  # Each column in one run of memory.
        for rows in batch:
            counts = np.bincount(own := place[rows.slot], minlength=heard)
            for column, values in _terms(rows):
                added[1, column] += counts
                if (missing := np.isnan(values)).any():
                    added[1, column] -= np.bincount(own[missing], minlength=heard)
                    values = filled(values, 0)
                added[0, column] += np.bincount(own, values, heard)
        at = slice(None) if heard == len(sums) else is_heard.nonzero()[0]
        sums[at] = filled(sums[at], 0) + added.transpose(2, 0, 1)

    def close(self, beat_s: int, jobs_ms: int) -> tuple[list[JobSummary], Ints]:
        """The beat's summaries, and the slots of the GPUs that said anything in it."""
        memory, ranks, self._has_jobs = self._state.jobs, self._roster.at(jobs_ms), None
        summaries, heard = [], np.zeros(0, np.int64)
        if ranks:
            slots = np.concatenate(list(ranks.values()))
            readings = self._readings(slots, beat_s)
            heard = slots[readings[slots, -1] == 0]
            is_alive = readings[:, -1] < FORGET_S
            summaries = [
                self._summary(job, own, readings[own], beat_s)
                for job, own in ranks.items()
                if np.count_nonzero(is_alive[own])
            ]
        else:
            self._gpus.memory.pop(_SUMS, None)
            self._gpus.memory.pop(_MEANS, None)
        told = [summary.job for summary in summaries]
        summaries += [JobSummary(beat_s * 1000, job) for job in sorted({*memory.told} - {*told})]
        memory.beat_s, memory.told = beat_s, told
        return summaries, heard

    def _readings(self, slots: Ints, beat_s: int) -> Floats:
        """`READINGS` for every GPU. Only those in `slots` have any."""
        sums = self._gpus.column(_SUMS, 2, len(_SUMMED))
        means, age_s = self._gpus.column(_MEANS, 2, len(_SUMMED)).transpose(1, 0, 2)
        read = sums[:, 1] > 0
        with np.errstate(invalid="ignore"):
            new = sums[:, 0] / sums[:, 1]
        sums[:] = 0
        new[:, _SWING] = np.sqrt(np.maximum(new[:, _SWING] - new[:, _POWER] ** 2, 0))
        read[:, _OF_BUSY] |= read[:, [_POWER]]  # A GPU that was idle has no busy readings.
        read[self._catching_up(beat_s)] = False
        means[read] = new[read].round(3)
        age_s[:] = np.where(read, 0, age_s + BEAT_S)
        jobless = np.ones(len(means), bool)
        jobless[slots] = False
        age_s[jobless] = np.nan
        means[~(age_s <= _STANDS_S)] = np.nan
        return np.column_stack([means, age_s[:, _POWER]])

    def _catching_up(self, beat_s: int) -> Bools:
        """GPUs whose samples came from a backlog, and so tell nothing of the present."""
        owners = self._state.table(OWNERS)
        behind_ms = owners.column(clocks.BEHIND_MS)[self._gpus.owner]
        return np.asarray(behind_ms > (beat_s - BEAT_S) * 1000)

    def _summary(self, job: str, slots: Ints, readings: Floats, beat_s: int) -> JobSummary:
        gpus = tuple(map(self._gpus.names.__getitem__, slots.tolist()))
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
