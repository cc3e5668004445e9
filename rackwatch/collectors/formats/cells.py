"""Readings on their way into blocks, each with its device, its column and its time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np

from rackwatch.core.aliases import Combine
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind

Column = tuple[DeviceKind, str]

COMBINATIONS: tuple[Combine, ...] = get_args(Combine)

_EXTRAS_PER_BLOCK = 64  # Devices rarely share uncatalogued metrics; this bounds the empty cells.


class Cells(NamedTuple):
    """Readings, of which several may claim one device, column and time."""

    device: Ints
    column: Ints
    time_ms: Ints
    rank: Ints  # The lowest has the cell.
    values: Floats

    def take(self, rows: Ints | Bools) -> "Cells":
        return Cells._make(each[rows] for each in self)


def joined(parts: Sequence[Cells]) -> Cells:
    return Cells._make(map(np.concatenate, zip(*parts, strict=True)))


def _starts(*sorted_keys: Ints) -> Bools:
    """True at each element whose keys differ from the one before."""
    starts = np.ones(len(sorted_keys[0]), bool)
    starts[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in sorted_keys])
    return starts


def combined(cells: Cells, part: Ints, how: Ints) -> Cells:
    """One reading from the parts of each cell and rank. `how` is a place in `COMBINATIONS`."""
    order = np.lexsort((part, cells.rank, cells.column, cells.device, cells.time_ms))
    cells, part = cells.take(order), part[order]
    keys = cells.time_ms, cells.device, cells.column, cells.rank
    # Pods that share a GPU, and replicas of Prometheus, each repeat a part: one is kept.
    parts = np.flatnonzero(_starts(*keys, part))
    values = np.maximum.reduceat(cells.values, parts)
    wholes = np.flatnonzero(_starts(*keys)[parts])
    results = {
        "sum": np.add.reduceat(values, wholes),
        "max": np.maximum.reduceat(values, wholes),
        "bits": np.bitwise_or.reduceat(np.clip(values, 0, 2**32).astype(np.int64), wholes),
        "count": np.diff(wholes, append=len(parts)),
    }
    firsts = parts[wholes]
    chosen = np.choose(how[order[firsts]], [results[name] for name in COMBINATIONS])
    return cells.take(firsts)._replace(values=chosen)


def outranked(cells: Cells) -> Bools:
    """Where another reading has a better claim to the cell."""
    device, column, time_ms, rank, _ = cells
    order = np.lexsort((rank, column, device, time_ms))
    starts = _starts(time_ms[order], device[order], column[order])
    found = np.empty(len(order), bool)
    found[order] = rank[order] > rank[order][starts][np.cumsum(starts) - 1]
    return found


def blocks(
    source: str, devices: tuple[str, ...], columns: Sequence[Column], cells: Cells
) -> Iterator[Block]:
    device, column, time_ms, _, values = cells
    groups = _groups(columns, np.unique(column).tolist())
    group_of, position = np.zeros((2, len(columns)), np.int64)
    for number, members in enumerate(groups):
        group_of[members], position[members] = number, np.arange(len(members))
    order = np.lexsort((device, time_ms, group_of[column]))
    parts = np.split(order, np.flatnonzero(_starts(group_of[column[order]]))[1:])
    for members, part in zip(groups, parts, strict=True):
        starts = _starts(time_ms[part], device[part])
        matrix = np.full((np.count_nonzero(starts), len(members)), np.nan)
        # MIG instances and pods that share a GPU each repeat its readings: one is kept.
        np.fmax.at(matrix, (np.cumsum(starts) - 1, position[column[part]]), values[part])
        schema = Schema(source, columns[members[0]][0], tuple(columns[at][1] for at in members))
        rows = part[starts]
        yield Block(schema, devices, device[rows], time_ms[rows], matrix).compacted()


def _groups(columns: Sequence[Column], used: list[int]) -> list[list[int]]:
    """The columns of each block: a kind's catalogued metrics together, the rest in runs."""
    known: dict[DeviceKind, list[int]] = defaultdict(list)
    extra: dict[DeviceKind, list[int]] = defaultdict(list)
    for at in sorted(used, key=columns.__getitem__):
        kind, name = columns[at]
        (known if name in CATALOGUE[kind] else extra)[kind].append(at)
    return list(known.values()) + [
        run[start : start + _EXTRAS_PER_BLOCK]
        for run in extra.values()
        for start in range(0, len(run), _EXTRAS_PER_BLOCK)
    ]
