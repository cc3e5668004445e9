"""Turns samples of labelled series into blocks, Xid events and inventory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats.placement import Naming, place
from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.collectors.formats.xid_gauge import XidGauge, is_xid_gauge
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import PLANT_KINDS, DeviceKind
from rackwatch.core.records import Event, Gpu, Inventory, Item

# Where DCGM's sixteen "no value" markers start, for int32, fp64 and int64 fields. A series does
# not give its type, and a true count of nanoseconds passes the first two, so only these go.
_BLANKS = (0x7FFFFFF0, 2**47, 0x7FFFFFFFFFFFFFF0)
_EXTRAS_PER_BLOCK = 64  # Devices rarely share uncatalogued metrics; this bounds the empty cells.
_GAUGE_GONE_MS = 120_000


def _is_blank(values: Floats) -> Bools:
    blank = np.zeros(len(values), bool)
    for low in map(float, _BLANKS):
        blank |= (values >= low) & (values <= low + 15)
    return blank


def _starts(*sorted_keys: Ints) -> Bools:
    """True at each element whose keys differ from the one before."""
    starts = np.ones(len(sorted_keys[0]), bool)
    starts[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in sorted_keys])
    return starts


class _Facts(NamedTuple):
    gpu: Gpu | None = None
    driver: str = ""
    rack: str = ""


def _merged(old: Gpu | None, new: Gpu | None) -> Gpu | None:
    if not (old and new):
        return old or new
    same_card = new.uuid in ("", old.uuid) or not old.uuid
    return Gpu(
        old.index if new.index is None else new.index,
        new.pci or old.pci,
        new.uuid or old.uuid,
        new.serial or (old.serial if same_card else ""),
        new.model or old.model,
    )


class Assembler:
    """A builder of blocks, Xid events and inventory from the samples of labelled series.

    Call `learn` with a parser's series, then `items` with its samples, oldest batch first.
    `is_history` says that it gets every sample, and not only those that have changed.
    """

    def __init__(self, source: str, naming: Naming, *, is_history: bool = False) -> None:
        self._source, self._is_history = source, is_history
        self._naming = naming
        self._xid_gauge = XidGauge()
        self._seen: set[str] = set()
        # For each GPU whose gauge has held a code, since when it has reported without the gauge.
        self._gaugeless_ms: dict[str, int | None] = {}
        self._told: dict[str, _Facts] = {}  # By device, what inventory has said.
        self.learn([])

    def learn(self, series: Sequence[Series]) -> None:
        """Replaces the list of series. What is remembered about devices stays."""
        places = self._places = place(series, self._naming)
        self._devices = tuple(dict.fromkeys(each.device for each in places))
        own = [(each.kind, each.own_name) for each in places]
        ours = [(each.kind, each.alias.metric if each.alias else each.own_name) for each in places]
        self._columns = sorted({*own, *ours})
        devices = {device: number for number, device in enumerate(self._devices)}
        columns = {column: number for number, column in enumerate(self._columns)}
        self._device = np.array([devices[each.device] for each in places], np.int64)
        self._column = np.array([columns[column] for column in ours], np.int64)
        self._own_column = np.array([columns[column] for column in own], np.int64)
        self._rank = np.array([each.alias.rank if each.alias else 0 for each in places], np.int64)
        self._scale = np.array([each.alias.scale if each.alias else 1.0 for each in places])
        self._is_gpu = np.array([each.kind == "gpu" for each in places], bool)
        gauges = [is_xid_gauge(each.own_name.partition("{")[0]) for each in places]
        self._is_xid = self._is_gpu & np.array(gauges, bool)
        self._is_new = np.ones(len(places), bool)

    def items(self, samples: Samples) -> Iterator[Item]:
        series, time_ms, values = samples
        values = np.where(self._is_gpu[series] & _is_blank(values), np.nan, values)
        arrivals = self._arrivals(series, time_ms)
        yield from self._inventories(arrivals)
        yield from self._xids(arrivals, Samples(series, time_ms, values))
        present = ~np.isnan(values)
        if present.any():
            yield from self._blocks(Samples(series[present], time_ms[present], values[present]))

    def _arrivals(self, series: Ints, time_ms: Ints) -> list[tuple[int, int]]:
        """The first time and the number of each series that had no samples before."""
        rows = np.flatnonzero(self._is_new[series])
        rows = rows[np.argsort(time_ms[rows], kind="stable")]
        new, first = np.unique(series[rows], return_index=True)
        self._is_new[new] = False
        return sorted(zip(time_ms[rows[first]].tolist(), new.tolist(), strict=True))

    def _inventories(self, arrivals: list[tuple[int, int]]) -> Iterator[Inventory]:
        news: dict[tuple[int, str], dict[str, _Facts]] = defaultdict(dict)
        for time_ms, number in arrivals:
            each = self._places[number]
            said = each.identity
            if each.kind in PLANT_KINDS or not (said.gpu or said.rack):
                continue
            old = self._told.get(each.device, _Facts())
            new = _Facts(
                _merged(old.gpu, said.gpu), said.driver or old.driver, said.rack or old.rack
            )
            if new != old:
                self._told[each.device] = news[time_ms, said.node][each.device] = new
        for (time_ms, node), devices in news.items():
            gpus, drivers, racks = zip(*devices.values(), strict=True)
            yield Inventory(
                time_ms, node, tuple(filter(None, gpus)), driver=max(drivers), rack=max(racks)
            )

    def _xids(self, arrivals: list[tuple[int, int]], samples: Samples) -> list[Event]:
        # The exporter leaves the gauge out until a GPU's first Xid, so a GPU starts at zero.
        device: list[int] = []
        time_ms: list[int] = []
        for first_ms, number in arrivals:
            name = self._places[number].device
            if self._is_gpu[number] and name not in self._seen:
                self._seen.add(name)
                device.append(self._device[number])
                time_ms.append(first_ms)
        for number, gone_ms in self._gone_gauges(samples) if self._is_history else ():
            device.append(number)
            time_ms.append(gone_ms)
        rows = self._is_xid[samples.series]
        return self._xid_gauge.events(
            self._devices,
            np.append(np.array(device, np.int64), self._device[samples.series[rows]]),
            np.append(np.array(time_ms, np.int64), samples.time_ms[rows]),
            np.append(np.zeros(len(device)), samples.values[rows]),
        )

    def _gone_gauges(self, samples: Samples) -> Iterator[tuple[int, int]]:
        """The GPUs and times at which a gauge has long been left out, as after a reboot."""
        device, is_gauge = self._device[samples.series], self._is_xid[samples.series]
        for number in np.unique(device[is_gauge & (samples.values > 0)]).tolist():
            self._gaugeless_ms.setdefault(self._devices[number], None)
        if not self._gaugeless_ms:
            return
        watched = np.array([name in self._gaugeless_ms for name in self._devices], bool)
        rows = np.flatnonzero(watched[device])
        rows = rows[np.argsort(device[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(device[rows])) + 1) if len(rows) else ():
            name, times_ms = self._devices[device[own[0]]], np.unique(samples.time_ms[own])
            gauged = np.isin(times_ms, samples.time_ms[own[is_gauge[own]]])
            since_ms = np.where(np.append(True, gauged[:-1]), times_ms, 0)
            if (carried_ms := self._gaugeless_ms[name]) is not None:
                since_ms[0] = carried_ms
            since_ms = np.maximum.accumulate(since_ms)
            self._gaugeless_ms[name] = None if gauged[-1] else int(since_ms[-1])
            gone = ~gauged & (times_ms - since_ms >= _GAUGE_GONE_MS)
            firsts = gone & ~np.append(False, gone[:-1])
            yield from ((int(device[own[0]]), each) for each in times_ms[firsts].tolist())

    def _blocks(self, samples: Samples) -> Iterator[Block]:
        series, time_ms, values = samples
        device, column, rank = self._device[series], self._column[series], self._rank[series]
        # Where two names claim one cell, the better ranked has it and the other keeps its own.
        order = np.lexsort((rank, column, device, time_ms))
        starts = _starts(time_ms[order], device[order], column[order])
        outranked = np.empty(len(order), bool)
        outranked[order] = rank[order] > rank[order][starts][np.cumsum(starts) - 1]
        column = np.where(outranked, self._own_column[series], column)
        values = np.where(outranked, values, values * self._scale[series])

        groups = self._groups(np.unique(column).tolist())
        group_of, position = np.zeros((2, len(self._columns)), np.int64)
        for number, members in enumerate(groups):
            group_of[members], position[members] = number, np.arange(len(members))
        order = order[np.argsort(group_of[column[order]], kind="stable")]
        parts = np.split(order, np.flatnonzero(_starts(group_of[column[order]]))[1:])
        for members, part in zip(groups, parts, strict=True):
            starts = _starts(time_ms[part], device[part])
            matrix = np.full((np.count_nonzero(starts), len(members)), np.nan)
            # MIG instances and pods that share a GPU each repeat its readings: one is kept.
            np.fmax.at(matrix, (np.cumsum(starts) - 1, position[column[part]]), values[part])
            names = tuple(self._columns[member][1] for member in members)
            schema = Schema(self._source, self._columns[members[0]][0], names)
            rows = part[starts]
            yield Block(schema, self._devices, device[rows], time_ms[rows], matrix).compacted()

    def _groups(self, columns: list[int]) -> list[list[int]]:
        """The columns of each block: a kind's catalogued metrics together, the rest in runs."""
        known: dict[DeviceKind, list[int]] = defaultdict(list)
        extra: dict[DeviceKind, list[int]] = defaultdict(list)
        for column in columns:
            kind, name = self._columns[column]
            (known if name in CATALOGUE[kind] else extra)[kind].append(column)
        return list(known.values()) + [
            run[start : start + _EXTRAS_PER_BLOCK]
            for run in extra.values()
            for start in range(0, len(run), _EXTRAS_PER_BLOCK)
        ]
