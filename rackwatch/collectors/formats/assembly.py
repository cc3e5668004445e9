"""Turns samples of labelled series into blocks, events and inventory."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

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
from rackwatch.collectors.formats.numbering import Numbering
from rackwatch.collectors.formats.placement import Naming, Place, place
from rackwatch.collectors.formats.roster import INDEX_SERIES, Roster
from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.collectors.formats.xid_gauge import is_xid_gauge
from rackwatch.collectors.formats.xid_series import XidSeries, counts_xids, xid_count
from rackwatch.core.aliases import COMBINED_RANK, Alias, Aliases
from rackwatch.core.arrays import Bools, Floats, Ints, extended
from rackwatch.core.blocks import Block
from rackwatch.core.records import Item

# Where DCGM's sixteen "no value" markers start, for int32, fp64 and int64 fields. A series does
# not give its type, and a true count of nanoseconds passes the first two, so only these go.
_BLANKS = (0x7FFFFFF0, 2**47, 0x7FFFFFFFFFFFFFF0)
_JOB_GPUS = "job_gpus"
_SERVER_LABELS = {"job", "instance", "exported_pod", "exported_namespace"}
_NAMING_SERIES = ("node_uname_info", "nvidia_smi_gpu_info", INDEX_SERIES)

K = TypeVar("K", bound=Hashable)


class _Signals(NamedTuple):
    """What a GPU's series of one name is, beyond what the mappings say."""

    is_xid_gauge: bool = False
    counts_xids: bool = False
    counts_reasons: bool = False
    reason_flag: Alias | None = None


_NO_SIGNALS = _Signals()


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


def _numbered(keys: Iterable[K], numbers: dict[K, int]) -> list[int]:
    """`numbers` gains the keys that are new."""
    return [numbers.setdefault(key, len(numbers)) for key in keys]


class _Readers:
    """Aliases as arrays, to turn many values into ours at once."""

    def __init__(self) -> None:
        self._column: Ints = np.empty(0, np.int64)
        self._rank: Ints = np.empty(0, np.int64)
        self._scale: Floats = np.empty(0)
        self._equals: Floats = np.empty(0)

    def add(self, aliases: Sequence[Alias], columns: dict[Column, int]) -> None:
        own = _numbered(((each.kind, each.metric) for each in aliases), columns)
        self._column = extended(self._column, own)
        self._rank = extended(self._rank, [each.rank for each in aliases])
        self._scale = extended(self._scale, [each.scale for each in aliases])
        self._equals = extended(self._equals, [each.equals for each in aliases])

    def cells(self, alias: Ints, device: Ints, time_ms: Ints, values: Floats) -> Cells:
        equals = self._equals[alias]
        values = np.where(np.isnan(equals), values, values == equals) * self._scale[alias]
        return Cells(device, self._column[alias], time_ms, self._rank[alias], values)


class Assembler:
    """A builder of blocks, events and inventory from the samples of labelled series.

    Tell it a parser's series with `learn` or `add`, and then call `items` with their samples,
    oldest batch first. `is_history` says that it gets every sample, and not only those that have
    changed.
    """

    def __init__(
        self,
        source: str,
        naming: Naming,
        *,
        is_history: bool = False,
        numbering: Numbering | None = None,
    ) -> None:
        self._source, self._naming = source, naming
        self._hosts = HostNames(naming.node, naming.overrides_node)
        self._roster, self._figures = Roster(numbering), HostFigures()
        self._xids = XidSeries(is_history)
        self._reason_counts, self._reasons = Counts(), CountedReasons()
        self._shows_free_gpus = naming.may_be_filtered is False
        self._job_changes = JobChanges()
        self._names_with_jobs: set[str] = set()
        self.learn([])

    @property
    def namesakes(self) -> int:
        """How many host names several clusters use. When it grows, older series are misnamed."""
        return self._hosts.namesakes

    def learn(self, series: Sequence[Series]) -> None:
        """Replaces the list of series. What is remembered about devices stays."""
        for part in (self._roster, self._xids, self._reason_counts):
            part.forget_series()
        self._wholes, self._shares = _Readers(), _Readers()
        # These number what the series have in common,
        self._column_of: dict[Column, int] = {("gpu", REASONS): 0, ("gpu", _JOB_GPUS): 1}
        self._names: dict[str, int] = {}
        self._parts: dict[str, int] = {}
        self._jobs: dict[tuple[str, ...], int] = {}
        self._node_jobs: dict[tuple[str, tuple[str, ...]], int] = {}
        # these have an element for each series,
        self._is_gpu, self._is_kept, self._is_gauge = np.empty((3, 0), bool)
        self._own_column, self._share_count, self._first_share = np.empty((3, 0), np.int64)
        self._name, self._job, self._node_job = np.empty((3, 0), np.int64)
        # and these for each share.
        self._how, self._part = np.empty((2, 0), np.int64)
        self._is_from_server = False
        self.add(series)

    def add(self, series: Sequence[Series]) -> None:
        """Lengthens the list of series, at a cost that grows little with those before."""
        places = place(series, self._naming, self._hosts)
        self._roster.add(places)
        self._is_gpu = extended(self._is_gpu, [each.kind == "gpu" for each in places])
        signals = [_signals(p.series.name) if p.kind == "gpu" else _NO_SIGNALS for p in places]

        def counts(is_one: Iterable[bool], read: Callable[[Series], Count]) -> list[Count | None]:
            return [read(p.series) if one else None for p, one in zip(places, is_one, strict=True)]

        is_gauge = [each.is_xid_gauge for each in signals]
        self._is_gauge = extended(self._is_gauge, is_gauge)
        self._xids.add(is_gauge, counts((each.counts_xids for each in signals), xid_count))
        self._reason_counts.add(counts((each.counts_reasons for each in signals), reason_count))
        self._add_columns(places, signals)
        self._add_jobs(places)
        self._add_filter(places)

    def _add_columns(self, places: Sequence[Place], signals: Sequence[_Signals]) -> None:
        wholes = [each.alias or Alias(each.kind, each.own_name, 1, {}, 0) for each in places]
        shared = [
            (*each.shares, signal.reason_flag) if signal.reason_flag else each.shares
            for each, signal in zip(places, signals, strict=True)
        ]
        shares, columns = [alias for each in shared for alias in each], self._column_of
        own = _numbered(((each.kind, each.own_name) for each in places), columns)
        self._own_column = extended(self._own_column, own)
        self._is_kept = extended(self._is_kept, [each.is_kept for each in places])
        self._wholes.add(wholes, columns)
        self._shares.add(shares, columns)
        self._columns = list(columns)
        self._share_count = extended(self._share_count, [len(each) for each in shared])
        self._first_share = np.cumsum(self._share_count) - self._share_count
        self._how = extended(self._how, [COMBINATIONS.index(a.combine) for a in shares])
        parts = (p.part for p, each in zip(places, shared, strict=True) for _ in each)
        self._part = extended(self._part, _numbered(parts, self._parts))

    def _add_jobs(self, places: Sequence[Place]) -> None:
        """A series without a job shows a free GPU only if its metric has been seen with one.

        Otherwise its exporter may be one that cannot tell. An Xid gauge may outlast its job.
        """
        self._names_with_jobs |= {each.series.name for each in places if each.jobs}
        self._name = extended(self._name, _numbered((p.series.name for p in places), self._names))
        named = np.array([name in self._names_with_jobs for name in self._names], bool)
        self._tells_jobs = self._is_gpu & named[self._name] & ~self._is_gauge
        self._job = extended(self._job, _numbered((each.jobs for each in places), self._jobs))

    def _add_filter(self, places: Sequence[Place]) -> None:
        """Where only GPUs with jobs have ever been shown, a query may be leaving the rest out."""
        gpus = [each for each in places if each.kind == "gpu"]
        self._shows_free_gpus |= not all(each.jobs for each in gpus)
        if not self._shows_free_gpus:
            self._is_from_server |= any(_SERVER_LABELS & p.series.labels.keys() for p in gpus)
            numbers = _numbered(((p.identity.node, p.jobs) for p in places), self._node_jobs)
            self._node_job = extended(self._node_job, numbers)

    def items(self, samples: Samples) -> Iterator[Item]:
        samples, roster = self._without_blanks(samples), self._roster
        inventories, new_gpus = roster.admit(samples)
        yield from inventories
        device = roster.device[samples.series]
        if (rows := self._tells_jobs[samples.series]).any():
            jobs = list(self._jobs), self._job[samples.series[rows]]
            self._job_changes.add(roster.devices, device[rows], samples.time_ms[rows], *jobs)
            yield from self._job_changes.inventories()
        yield from self._xids.events(roster.devices, device, samples, roster.first_ms, new_gpus)
        for block in self._blocks(samples, are_in_order=True):
            yield from self._figures.items(block) if block.schema.kind == "host" else (block,)

    def overtaken_items(self, samples: Samples) -> Iterator[Item]:
        """For samples that later ones have overtaken. They tell of no Xid, job or boot."""
        samples = self._without_blanks(samples)
        yield from self._roster.admit(samples)[0]
        yield from self._blocks(samples, are_in_order=False)

    def _without_blanks(self, samples: Samples) -> Samples:
        is_blank = self._is_gpu[samples.series] & _is_blank(samples.values)
        return samples._replace(values=np.where(is_blank, np.nan, samples.values))

    def _blocks(self, samples: Samples, are_in_order: bool) -> Iterator[Block]:
        samples, roster = samples.take(~np.isnan(samples.values)), self._roster
        if len(samples.series):
            found = self._cells(roster.device[samples.series], samples, are_in_order)
            yield from cells.blocks(self._source, roster.devices, self._columns, found)

    def _cells(self, device: Ints, samples: Samples, are_in_order: bool) -> Cells:
        kept = self._is_kept[samples.series]
        series, time_ms, values = samples.take(kept)
        found = cells.joined(
            [
                self._wholes.cells(series, device[kept], time_ms, values),
                *self._shared(device, samples),
                *(self._counted_reasons(device, samples) if are_in_order else ()),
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
        if not self._shows_free_gpus and (self._naming.may_be_filtered or self._is_from_server):
            rows = self._is_gpu[samples.series]
            time_ms, device = samples.time_ms[rows], device[rows]
            instant = np.unique(time_ms, return_inverse=True)[1]
            keys = self._node_job[samples.series[rows]] * len(time_ms) + instant
            group = np.unique(keys, return_inverse=True)[1]
            devices = len(self._roster.devices)
            sizes = np.bincount(np.unique(group * devices + device) // devices).astype(np.float64)
            yield self._derived(_JOB_GPUS, device, time_ms, sizes[group])

    def _derived(self, metric: str, device: Ints, time_ms: Ints, values: Floats) -> Cells:
        column = np.full(len(values), self._column_of["gpu", metric])
        return Cells(device, column, time_ms, np.full(len(values), 2 * COMBINED_RANK), values)
