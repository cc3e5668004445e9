"""Readings on their way into blocks, each with its device, its column and its time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from rackwatch.core.aliases import Combine
from rackwatch.core.arrays import Bools, Floats, Ints, grouped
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


def combined(cells: Cells, part: Ints, how: Ints) -> Cells:
    """One reading from the parts of each cell and rank. `how` is a place in `COMBINATIONS`."""
    rank = np.unique(cells.rank, return_inverse=True)[1]
    whole = grouped(cells.time_ms, cells.device, cells.column, rank)[1]
    # Pods that share a GPU, and replicas of Prometheus, each repeat a part: one is kept.
    parts, which = grouped(whole, part)
    values = cells.values[parts]
    np.maximum.at(values, which, cells.values)
    wholes = np.flatnonzero(np.diff(whole[parts], prepend=-1))
    results = {
        "sum": np.add.reduceat(values, wholes),
        "max": np.maximum.reduceat(values, wholes),
        "bits": np.bitwise_or.reduceat(np.clip(values, 0, 2**32).astype(np.int64), wholes),
        "count": np.diff(wholes, append=len(parts)),
    }
    firsts = parts[wholes]
    chosen = np.choose(how[firsts], [results[name] for name in COMBINATIONS])
    return cells.take(firsts)._replace(values=chosen)


def outranked(cells: Cells, column_count: int) -> Ints:
    """The rows where another reading has a better claim to the cell."""
    # Few columns have readings of two ranks, and only those need sorting.
    some_rank, is_contested = np.empty(column_count, np.int64), np.zeros(column_count, bool)
    some_rank[cells.column] = cells.rank
    is_contested[cells.column[cells.rank != some_rank[cells.column]]] = True
    if not is_contested.any():
        return np.empty(0, np.int64)
    rows = np.flatnonzero(is_contested[cells.column])
    device, column, time_ms, rank, _ = cells.take(rows)
    firsts, cell = grouped(time_ms, device, column)
    best = rank[firsts]
    np.minimum.at(best, cell, rank)
    lost: Ints = rows[rank > best[cell]]
    return lost


def blocks(
    source: str,
    devices: tuple[str, ...],
    columns: Sequence[Column],
    cells: Cells,
    *,
    packs_gpus: bool = False,
) -> Iterator[Block]:
    """Each block's rows are in time order.

    With `packs_gpus`, the GPUs' first run of uncatalogued metrics joins their catalogued ones.
    """
    device, column, time_ms, _, values = cells
    used = np.flatnonzero(np.bincount(column))
    schemas, *layout = _layout(source, tuple(map(columns.__getitem__, used.tolist())), packs_gpus)
    schema_of, position = np.zeros((2, used[-1] + 1), np.int64)
    schema_of[used], position[used] = layout
    may_be_one_reading = len(values) <= len(devices) * len(used)
    firsts, row = (_grouped_by_device if may_be_one_reading else grouped)(
        schema_of[column], time_ms, device
    )
    # All the blocks' rows lie end to end in one array.
    row_schema = schema_of[column[firsts]]
    width = np.array([len(each.metrics) for each in schemas])[row_schema]
    start = np.cumsum(width) - width
    laid = np.full(start[-1] + width[-1], np.nan)
    # MIG instances and pods that share a GPU each repeat its readings: one is kept.
    np.fmax.at(laid, start[row] + position[column], values)
    edges = np.searchsorted(row_schema, np.arange(len(schemas) + 1)).tolist()
    for schema, (first, end) in zip(schemas, pairwise(edges), strict=True):
        rows, size = firsts[first:end], (end - first) * len(schema.metrics)
        matrix = laid[start[first] :][:size].reshape(len(rows), -1)
        yield Block(schema, devices, device[rows], time_ms[rows], matrix).compacted()


def _grouped_by_device(schema: Ints, time_ms: Ints, device: Ints) -> tuple[Ints, Ints]:
    """As `grouped`, with any row for the first. Quick if a device's rows are mostly alike."""
    rows, chosen = np.arange(len(device)), np.empty(device.max() + 1, np.int64)
    chosen[device] = rows
    like = chosen[device]  # Only one of the rows that are like a device's chosen one is sorted.
    like = np.where((time_ms[like] == time_ms) & (schema[like] == schema), like, rows)
    own = np.flatnonzero(like == rows)
    firsts, rows[own] = grouped(schema[own], time_ms[own], device[own])
    return own[firsts], rows[like]


@lru_cache(maxsize=16)
def _layout(
    source: str, columns: tuple[Column, ...], packs_gpus: bool
) -> tuple[list[Schema], Ints, Ints]:
    """The blocks' schemas, and each column's schema and place in it."""
    schemas, (schema_of, position) = [], np.zeros((2, len(columns)), np.int64)
    for number, members in enumerate(_groups(columns, packs_gpus)):
        schema_of[members], position[members] = number, np.arange(len(members))
        metrics = tuple(columns[at][1] for at in members)
        schemas.append(Schema(source, columns[members[0]][0], metrics))
    return schemas, schema_of, position


def _groups(columns: Sequence[Column], packs_gpus: bool) -> list[list[int]]:
    """The columns of each block: a kind's catalogued metrics together, the rest in runs."""
    known: dict[DeviceKind, list[int]] = defaultdict(list)
    extra: dict[DeviceKind, list[int]] = defaultdict(list)
    for at in sorted(range(len(columns)), key=columns.__getitem__):
        kind, name = columns[at]
        (known if name in CATALOGUE[kind] else extra)[kind].append(at)
    if packs_gpus and "gpu" in known:
        known["gpu"] += extra["gpu"][:_EXTRAS_PER_BLOCK]
        del extra["gpu"][:_EXTRAS_PER_BLOCK]
    return list(known.values()) + [
        run[start : start + _EXTRAS_PER_BLOCK]
        for run in extra.values()
        for start in range(0, len(run), _EXTRAS_PER_BLOCK)
    ]
