"""Turns samples of labelled series into blocks, events and inventory."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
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
from rackwatch.collectors.formats.numbering import Numbering
from rackwatch.collectors.formats.placement import Meaning, Naming, place
from rackwatch.collectors.formats.roster import INDEX_SERIES, Roster
from rackwatch.collectors.formats.series import Samples, Series, joined
from rackwatch.collectors.formats.series_jobs import SeriesJobs
from rackwatch.collectors.formats.stencil import Stencil
from rackwatch.collectors.formats.xid_gauge import is_xid_gauge
from rackwatch.collectors.formats.xid_series import XidSeries, counts_xids, xid_count
from rackwatch.core.aliases import COMBINED_RANK, Alias, Aliases
from rackwatch.core.arrays import Bools, Floats, Ints, extended, extended_at, grouped, numbered
from rackwatch.core.blocks import Block
from rackwatch.core.records import Item

# Where DCGM's sixteen "no value" markers start, for int32, fp64 and int64 fields. A series does
# not give its type, and a true count of nanoseconds passes the first two, so only these go.
_BLANKS = (0x7FFFFFF0, 2**47, 0x7FFFFFFFFFFFFFF0)
_BLANK_EDGES = np.ravel([(low, np.nextafter(low + 15, np.inf)) for low in map(float, _BLANKS)])
_IS_BLANK_BELOW = np.arange(len(_BLANK_EDGES) + 1) % 2 == 1  # For each edge, and then infinity.
_JOB_GPUS = "job_gpus"
_MOST_PUT_OFF = 2048  # Samples. To follow so many counts costs little more than to follow one.
_NAMING_SERIES = ("node_uname_info", "nvidia_smi_gpu_info", INDEX_SERIES)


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
    blank: Bools = _IS_BLANK_BELOW[_BLANK_EDGES.searchsorted(values, "right")]
    return blank


class _Readers:
    """Aliases as arrays, to turn many values into ours at once."""

    def __init__(self) -> None:
        self._column: Ints = np.empty(0, np.int64)
        self._rank: Ints = np.empty(0, np.int64)
        self._scale: Floats = np.empty(0)
        self._equals: Floats = np.empty(0)

    def add(self, aliases: Sequence[Alias], columns: dict[Column, int]) -> None:
        own = numbered(((each.kind, each.metric) for each in aliases), columns)
        self._column = extended(self._column, own)
        self._rank = extended(self._rank, [each.rank for each in aliases])
        self._scale = extended(self._scale, [each.scale for each in aliases])
        self._equals = extended(self._equals, [each.equals for each in aliases])

    @property
    def only_scales(self) -> bool:
        return bool(np.isnan(self._equals).all())

    def cells(self, alias: Ints, device: Ints, time_ms: Ints, values: Floats) -> Cells:
        if not self.only_scales:
            equals = self._equals[alias]
            values = np.where(np.isnan(equals), values, values == equals)
        values = values * self._scale[alias]
        return Cells(device, self._column[alias], time_ms, self._rank[alias], values)


class Assembler:
    """A builder of blocks, events and inventory from the samples of labelled series.

    Tell it a parser's series with `learn` or `add`, and then call `items` with their samples,
    oldest batch first. `is_history` says that it gets every sample, and not only those that have
    changed. `packs_gpus` is as in `cells.blocks`.
    """

    def __init__(
        self,
        source: str,
        naming: Naming,
        *,
        is_history: bool = False,
        numbering: Numbering | None = None,
        packs_gpus: bool = False,
    ) -> None:
        self._naming, self._lay = naming, partial(cells.blocks, source, packs_gpus=packs_gpus)
        self._hosts = HostNames(naming.node, naming.overrides_node)
        self._roster, self._figures = Roster(numbering), HostFigures()
        self._xids = XidSeries(is_history)
        self._reason_counts, self._reasons = Counts(), CountedReasons()
        self._jobs = SeriesJobs(naming.may_be_filtered)
        self._has_counted = False
        # Which samples of the stencil's reading the counts need, and those yet to be followed.
        self._counted: Ints = np.empty(0, np.int64)
        self._put_off: list[Samples] = []
        self.learn([])

    @property
    def namesakes(self) -> int:
        """How many host names several clusters use. When it grows, older series are misnamed."""
        return self._hosts.namesakes

    def learn(self, series: Sequence[Series]) -> None:
        """Replaces the list of series. What is remembered about devices stays."""
        self._follow_counts()
        for part in (self._roster, self._xids, self._reason_counts, self._jobs):
            part.forget_series()
        self._wholes, self._shares = _Readers(), _Readers()
        self._series_count = 0
        # These number what the series have in common,
        self._column_of: dict[Column, int] = {("gpu", REASONS): 0, ("gpu", _JOB_GPUS): 1}
        self._parts: dict[str, int] = {}
        # this has each series' meaning,
        self._meaning: Ints = np.empty(0, np.int64)
        # these have an element for each meaning,
        self._is_gpu, self._is_kept = np.empty((2, 0), bool)
        self._own_column, self._share_count, self._first_share = np.empty((3, 0), np.int64)
        # and these for each share.
        self._how, self._part = np.empty((2, 0), np.int64)
        self.add(series)

    def add(self, series: Sequence[Series]) -> None:
        """Lengthens the list of series, at a cost that grows little with those before."""
        self._stencil: Stencil | None = None
        places = place(series, self._naming, self._hosts)
        self._roster.add(places)
        count, self._series_count = self._series_count, self._series_count + len(places)
        self._meaning = extended_at(self._meaning, count, len(self._is_gpu) + places.meaning)
        is_gpu = np.array([each.kind == "gpu" for each in places.meanings], bool)
        self._is_gpu = extended(self._is_gpu, is_gpu)
        signals = [_signals(m.name) if m.kind == "gpu" else _NO_SIGNALS for m in places.meanings]

        def counts(is_one: list[bool], read: Callable[[Series], Count]) -> dict[int, Count]:
            rows = np.flatnonzero(np.array(is_one, bool)[places.meaning])
            return dict(zip(rows.tolist(), (read(p.series) for p in places.at(rows)), strict=True))

        is_gauge = np.array([each.is_xid_gauge for each in signals], bool)
        xid_counts = counts([each.counts_xids for each in signals], xid_count)
        self._xids.add(is_gauge[places.meaning], xid_counts)
        reason_counts = counts([each.counts_reasons for each in signals], reason_count)
        self._reason_counts.add(len(places), reason_counts)
        self._has_counted |= any(c.code is not None for c in (xid_counts | reason_counts).values())
        self._jobs.add(places, (is_gpu & ~is_gauge).tolist())  # An Xid gauge may outlast its job.
        self._add_columns(places.meanings, signals)

    def _add_columns(self, meanings: Sequence[Meaning], signals: Sequence[_Signals]) -> None:
        wholes = [each.alias or Alias(each.kind, each.own_name, 1, {}, 0) for each in meanings]
        shared = [
            (*each.shares, signal.reason_flag) if signal.reason_flag else each.shares
            for each, signal in zip(meanings, signals, strict=True)
        ]
        shares, columns = [alias for each in shared for alias in each], self._column_of
        own = numbered(((each.kind, each.own_name) for each in meanings), columns)
        self._own_column = extended(self._own_column, own)
        self._is_kept = extended(self._is_kept, [each.is_kept for each in meanings])
        self._wholes.add(wholes, columns)
        self._shares.add(shares, columns)
        self._columns = list(columns)
        self._share_count = extended(self._share_count, [len(each) for each in shared])
        self._first_share = np.cumsum(self._share_count) - self._share_count
        self._how = extended(self._how, [COMBINATIONS.index(a.combine) for a in shares])
        parts = (m.part for m, each in zip(meanings, shared, strict=True) for _ in each)
        self._part = extended(self._part, numbered(parts, self._parts))

    def items(self, samples: Samples) -> Iterator[Item]:
        samples, roster = self._without_blanks(samples), self._roster
        if self._stencil and self._stencil.fits(samples):
            self._put_counts_off(samples)
            yield from self._stencil.fill(samples)
            return
        self._follow_counts()
        self._stencil = None
        inventories, new_gpus = roster.admit(samples)
        yield from inventories
        device = roster.device[samples.series]
        yield from self._jobs.inventories(roster.devices, device, samples)
        yield from self._xids.events(roster.devices, device, samples, roster.first_ms, new_gpus)
        for block in self._blocks(device, samples, are_in_order=True):
            yield from self._figures.items(block) if block.schema.kind == "host" else (block,)

    def expect_again(self, samples: Samples) -> None:
        """Makes `items` quick for later readings like this one, which it has just been given.

        It does nothing where they would need more than copying: for sums and flags, for hosts,
        which move with time alone, and for clock reasons that only counts tell of.
        """
        if self._stencil or len(self._how) or not self._wholes.only_scales:
            return
        if np.ptp(samples.time_ms) or any(kind == "host" for kind, _ in self._columns):
            return
        samples, roster = self._without_blanks(samples), self._roster
        ones = samples._replace(values=np.ones(len(samples.values))).take(~np.isnan(samples.values))
        if not len(device := roster.device[ones.series]):
            return
        found = self._cells(device, ones, are_in_order=False)
        with_mask = found.device[found.column == self._column_of["gpu", REASONS]]
        if np.isin(device[self._reason_counts.has_tracks(roster.devices, device)], with_mask).all():
            lay = partial(self._lay, roster.devices, self._columns)
            self._stencil = Stencil.cut(samples, self._xids.tells(samples.series), found, lay)
            self._counted = self._needed_by_counts(samples)

    def _needed_by_counts(self, samples: Samples) -> Ints:
        """The counts, and enough of the rest to show that each device was read."""
        series, _, values = samples
        is_needed = self._xids.tells(series) | self._reason_counts.is_count(series)
        is_needed[grouped(self._roster.device[series], np.isnan(values).astype(np.int64))[0]] = True
        return np.flatnonzero(is_needed & self._has_counted)

    def _put_counts_off(self, samples: Samples) -> None:
        """Beside a mask of reasons and level Xids they say nothing, but later they may have to."""
        if len(self._counted):
            is_full = len(self._put_off) * len(self._counted) >= _MOST_PUT_OFF
            if is_full or (self._put_off and samples.time_ms[0] <= self._put_off[-1].time_ms[0]):
                self._follow_counts()
            self._put_off.append(samples.take(self._counted))

    def _follow_counts(self) -> None:
        if self._put_off:
            samples, self._put_off, roster = joined(self._put_off), [], self._roster
            device, is_read = roster.device[samples.series], ~np.isnan(samples.values)
            self._xids.follow_level(roster.devices, device, samples, roster.first_ms)
            self._counted_reasons(device[is_read], samples.take(is_read))

    def overtaken_items(self, samples: Samples) -> Iterator[Item]:
        """For samples that later ones have overtaken. They tell of no Xid, job or boot."""
        samples = self._without_blanks(samples)
        yield from self._roster.admit(samples)[0]
        yield from self._blocks(self._roster.device[samples.series], samples, are_in_order=False)

    def _without_blanks(self, samples: Samples) -> Samples:
        rows = (samples.values >= _BLANK_EDGES[0]).nonzero()[0]
        if not len(rows := rows[_is_blank(samples.values[rows])]):
            return samples
        values = samples.values.copy()
        values[rows[self._is_gpu[self._meaning[samples.series[rows]]]]] = np.nan
        return samples._replace(values=values)

    def _blocks(self, device: Ints, samples: Samples, are_in_order: bool) -> Iterator[Block]:
        if (is_missing := np.isnan(samples.values)).any():
            device, samples = device[~is_missing], samples.take(~is_missing)
        if len(device):
            found = self._cells(device, samples, are_in_order)
            yield from self._lay(self._roster.devices, self._columns, found)

    def _cells(self, device: Ints, samples: Samples, are_in_order: bool) -> Cells:
        meaning = self._meaning[samples.series]
        derived = [
            *self._shared(meaning, device, samples),
            *(self._counted_reasons(device, samples) if are_in_order else ()),
            *self._job_sizes(meaning, device, samples),
        ]
        kept = slice(None) if self._is_kept.all() else self._is_kept[meaning]
        meaning, values = meaning[kept], samples.values[kept]
        found = self._wholes.cells(meaning, device[kept], samples.time_ms[kept], values)
        found = cells.joined([found, *derived]) if derived else found
        # Where two names claim one cell, the better ranked has it and the other keeps its own.
        lost = cells.outranked(found, len(self._columns))
        own, dropped = lost[lost < len(meaning)], lost[lost >= len(meaning)]
        found.column[own], found.values[own] = self._own_column[meaning[own]], values[own]
        return Cells._make(np.delete(each, dropped) for each in found) if len(dropped) else found

    def _shared(self, meaning: Ints, device: Ints, samples: Samples) -> Iterator[Cells]:
        if not len(self._how) or not len(rows := np.flatnonzero((self._share_count > 0)[meaning])):
            return
        count = self._share_count[meaning[rows]]
        within = np.arange(count.sum()) - np.repeat(np.cumsum(count) - count, count)
        rows = np.repeat(rows, count)
        share = self._first_share[meaning[rows]] + within
        parts = self._shares.cells(share, device[rows], samples.time_ms[rows], samples.values[rows])
        yield cells.combined(parts, self._part[share], self._how[share])

    def _counted_reasons(self, device: Ints, samples: Samples) -> list[Cells]:
        counts, roster = self._reason_counts, self._roster
        runs = counts.runs(roster.devices, device, samples, roster.first_ms)
        if not runs or not len(runs.track):
            return []
        bits = self._reasons.bits(runs, counts.counts)
        found = self._derived(REASONS, runs.device, runs.time_ms, bits)
        how = np.full(len(found.values), COMBINATIONS.index("bits"))
        return [cells.combined(found, np.arange(len(how)), how)]

    def _job_sizes(self, meaning: Ints, device: Ints, samples: Samples) -> Iterator[Cells]:
        if self._jobs.may_hide_gpus:
            is_gpu = self._is_gpu[meaning]
            device, samples = device[is_gpu], samples.take(is_gpu)
            rows, sizes = self._jobs.sizes(device, samples)
            yield self._derived(_JOB_GPUS, device[rows], samples.time_ms[rows], sizes)

    def _derived(self, metric: str, device: Ints, time_ms: Ints, values: Floats) -> Cells:
        column = np.full(len(values), self._column_of["gpu", metric])
        return Cells(device, column, time_ms, np.full(len(values), 2 * COMBINED_RANK), values)
