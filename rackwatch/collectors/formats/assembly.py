"""Turns samples of labelled series into blocks, events and inventory."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats import cells
from rackwatch.collectors.formats.cells import COMBINATIONS, Cells, Column
from rackwatch.collectors.formats.clock_reasons import (
    REASONS,
    CountedReasons,
    counts_reasons,
    flag_bit,
    reason_count,
)
from rackwatch.collectors.formats.counts import Count, Counts
from rackwatch.collectors.formats.host_figures import BOOT_METRICS, HostFigures
from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.job_changes import JobChanges
from rackwatch.collectors.formats.placement import Naming, Place, place
from rackwatch.collectors.formats.roster import INDEX_SERIES, Roster
from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.collectors.formats.xid_gauge import is_xid_gauge
from rackwatch.collectors.formats.xid_series import XidSeries, counts_xids, xid_count
from rackwatch.core.aliases import COMBINED_RANK, Alias, Aliases
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.records import Item

# Where DCGM's sixteen "no value" markers start, for int32, fp64 and int64 fields. A series does
# not give its type, and a true count of nanoseconds passes the first two, so only these go.
_BLANKS = (0x7FFFFFF0, 2**47, 0x7FFFFFFFFFFFFFF0)
_JOB_GPUS = "job_gpus"
_SERVER_LABELS = {"job", "instance", "exported_pod", "exported_namespace"}
_NAMING_SERIES = ("node_uname_info", "nvidia_smi_gpu_info", INDEX_SERIES)


class _Signals(NamedTuple):
    """What a GPU's series of one name is, beyond what the mappings say."""

    is_xid_gauge: bool = False
    counts_xids: bool = False
    counts_reasons: bool = False
    reason_flag: Alias | None = None


@lru_cache(maxsize=4096)
def _signals(name: str) -> _Signals:
    bit = flag_bit(name)
    flag = Alias("gpu", REASONS, bit, {}, COMBINED_RANK, equals=1, combine="bits") if bit else None
    return _Signals(is_xid_gauge(name), counts_xids(name), counts_reasons(name), flag)


def is_needed(name: str, table: Aliases) -> bool:
    """Whether series of this name tell of Xids, clock reasons, boots or the names of things."""
    tells_boots = any(alias.metric in BOOT_METRICS for alias in table.metrics(name))
    return tells_boots or name in _NAMING_SERIES or any(_signals(name))


def _is_blank(values: Floats) -> Bools:
    blank = np.zeros(len(values), bool)
    for low in map(float, _BLANKS):
        blank |= (values >= low) & (values <= low + 15)
    return blank


def _numbered(keys: Iterable[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


class _Readers:
    """Aliases as arrays, to turn many values into ours at once."""

    def __init__(self, aliases: Sequence[Alias], columns: dict[Column, int]) -> None:
        self._column = np.array([columns[each.kind, each.metric] for each in aliases], np.int64)
        self._rank = np.array([each.rank for each in aliases], np.int64)
        self._scale = np.array([each.scale for each in aliases], np.float64)
        self._equals = np.array([each.equals for each in aliases], np.float64)

    def cells(self, alias: Ints, device: Ints, time_ms: Ints, values: Floats) -> Cells:
        equals = self._equals[alias]
        values = np.where(np.isnan(equals), values, values == equals) * self._scale[alias]
        return Cells(device, self._column[alias], time_ms, self._rank[alias], values)


class Assembler:
    """A builder of blocks, events and inventory from the samples of labelled series.

    Call `learn` with a parser's series, then `items` with its samples, oldest batch first.
    `is_history` says that it gets every sample, and not only those that have changed.
    """

    def __init__(self, source: str, naming: Naming, *, is_history: bool = False) -> None:
        self._source, self._naming = source, naming
        self._hosts = HostNames(naming.node, naming.overrides_node)
        self._roster, self._figures = Roster(), HostFigures()
        self._xids = XidSeries(is_history)
        self._reason_counts, self._reasons = Counts(), CountedReasons()
        self._shows_free_gpus = naming.may_be_filtered is False
        self._job_changes = JobChanges()
        self._names_with_jobs: set[str] = set()
        self.learn([])

    def learn(self, series: Sequence[Series]) -> None:
        """Replaces the list of series. What is remembered about devices stays."""
        places = place(series, self._naming, self._hosts)
        self._roster.learn(places)
        self._is_gpu = np.array([each.kind == "gpu" for each in places], bool)
        signals = [_signals(p.series.name) if p.kind == "gpu" else _Signals() for p in places]

        def counts(is_one: Iterable[bool], read: Callable[[Series], Count]) -> list[Count | None]:
            return [read(p.series) if one else None for p, one in zip(places, is_one, strict=True)]

        xid_counts = counts((each.counts_xids for each in signals), xid_count)
        self._xids.learn([each.is_xid_gauge for each in signals], xid_counts)
        self._reason_counts.learn(counts((each.counts_reasons for each in signals), reason_count))
        self._learn_columns(places, signals)
        self._learn_jobs(places, signals)
        self._learn_filter(places)

    def _learn_columns(self, places: Sequence[Place], signals: Sequence[_Signals]) -> None:
        wholes = [each.alias or Alias(each.kind, each.own_name, 1, {}, 0) for each in places]
        shared = [
            (*each.shares, signal.reason_flag) if signal.reason_flag else each.shares
            for each, signal in zip(places, signals, strict=True)
        ]
        shares = [alias for each in shared for alias in each]
        own = [(each.kind, each.own_name) for each in places]
        ours = {(alias.kind, alias.metric) for alias in (*wholes, *shares)}
        self._columns: list[Column] = sorted({*own, *ours, ("gpu", REASONS), ("gpu", _JOB_GPUS)})
        columns = self._column_of = {column: at for at, column in enumerate(self._columns)}
        self._own_column = np.array([columns[column] for column in own], np.int64)
        self._is_kept = np.array([each.is_kept for each in places], bool)
        self._wholes, self._shares = _Readers(wholes, columns), _Readers(shares, columns)
        self._share_count = np.array([len(each) for each in shared], np.int64)
        self._first_share = np.cumsum(self._share_count) - self._share_count
        self._how = np.array([COMBINATIONS.index(a.combine) for a in shares], np.int64)
        self._part = _numbered(p.part for p, each in zip(places, shared, strict=True) for _ in each)

    def _learn_jobs(self, places: Sequence[Place], signals: Sequence[_Signals]) -> None:
        """A series without a job shows a free GPU only if its metric has been seen with one.

        Otherwise its exporter may be one that cannot tell. An Xid gauge may outlast its job.
        """
        self._names_with_jobs |= {each.series.name for each in places if each.jobs}
        named = np.array([each.series.name in self._names_with_jobs for each in places], bool)
        is_gauge = np.array([each.is_xid_gauge for each in signals], bool)
        self._tells_jobs = self._is_gpu & named & ~is_gauge
        self._jobs = list(dict.fromkeys(each.jobs for each in places))
        self._jobs_number = _numbered(each.jobs for each in places)

    def _learn_filter(self, places: Sequence[Place]) -> None:
        """Where only GPUs with jobs have ever been shown, a query may be leaving the rest out."""
        gpus = [each for each in places if each.kind == "gpu"]
        self._shows_free_gpus |= not all(each.jobs for each in gpus)
        is_filtered = not self._shows_free_gpus and (
            self._naming.may_be_filtered
            or any(not _SERVER_LABELS.isdisjoint(each.series.labels) for each in gpus)
        )
        self._job = _numbered((p.identity.node, p.jobs) for p in places) if is_filtered else None

    def items(self, samples: Samples) -> Iterator[Item]:
        series, time_ms, values = samples
        values = np.where(self._is_gpu[series] & _is_blank(values), np.nan, values)
        samples, roster = Samples(series, time_ms, values), self._roster
        inventories, new_gpus = roster.admit(samples)
        yield from inventories
        device = roster.device[series]
        if (rows := self._tells_jobs[series]).any():
            jobs = self._jobs, self._jobs_number[series[rows]]
            self._job_changes.add(roster.devices, device[rows], time_ms[rows], *jobs)
            yield from self._job_changes.inventories()
        yield from self._xids.events(roster.devices, device, samples, roster.first_ms, new_gpus)
        present = ~np.isnan(values)
        if not present.any():
            return
        found = self._cells(device[present], Samples._make(each[present] for each in samples))
        for block in cells.blocks(self._source, roster.devices, self._columns, found):
            yield from self._figures.items(block) if block.schema.kind == "host" else (block,)

    def _cells(self, device: Ints, samples: Samples) -> Cells:
        kept = self._is_kept[samples.series]
        series, time_ms, values = (each[kept] for each in samples)
        found = cells.joined(
            [
                self._wholes.cells(series, device[kept], time_ms, values),
                *self._shared(device, samples),
                *self._counted_reasons(device, samples),
                *self._job_sizes(device, samples),
            ]
        )
        # Where two names claim one cell, the better ranked has it and the other keeps its own.
        lost = cells.outranked(found)
        own = np.flatnonzero(lost[: len(series)])
        found.column[own], found.values[own] = self._own_column[series[own]], values[own]
        lost[own] = False
        return found.take(~lost)

    def _shared(self, device: Ints, samples: Samples) -> Iterator[Cells]:
        count = self._share_count[samples.series]
        if not count.any():
            return
        rows = np.repeat(np.arange(len(count)), count)
        within = np.arange(len(rows)) - (np.cumsum(count) - count)[rows]
        share = self._first_share[samples.series[rows]] + within
        parts = self._shares.cells(share, device[rows], samples.time_ms[rows], samples.values[rows])
        yield cells.combined(parts, self._part[share], self._how[share])

    def _counted_reasons(self, device: Ints, samples: Samples) -> Iterator[Cells]:
        devices, parts = self._roster.devices, []
        for run in self._reason_counts.runs(devices, device, samples, self._roster.first_ms):
            bits = np.zeros(len(run.values))
            bits[self._reasons.in_force(devices[run.device], run)] = run.counted.code
            number = np.full(len(bits), run.device)
            parts.append(self._derived(REASONS, number, run.time_ms, bits))
        if parts:
            found = cells.joined(parts)
            how = np.full(len(found.values), COMBINATIONS.index("bits"))
            yield cells.combined(found, np.arange(len(how)), how)

    def _job_sizes(self, device: Ints, samples: Samples) -> Iterator[Cells]:
        if self._job is not None:
            rows = self._is_gpu[samples.series]
            time_ms, device = samples.time_ms[rows], device[rows]
            instant = np.unique(time_ms, return_inverse=True)[1]
            keys = self._job[samples.series[rows]] * len(time_ms) + instant
            group = np.unique(keys, return_inverse=True)[1]
            devices = len(self._roster.devices)
            sizes = np.bincount(np.unique(group * devices + device) // devices).astype(np.float64)
            yield self._derived(_JOB_GPUS, device, time_ms, sizes[group])

    def _derived(self, metric: str, device: Ints, time_ms: Ints, values: Floats) -> Cells:
        column = np.full(len(values), self._column_of["gpu", metric])
        return Cells(device, column, time_ms, np.full(len(values), 2 * COMBINED_RANK), values)
