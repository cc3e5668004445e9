"""Blocks of many layouts in one matrix, so that array work is done once for all of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind
from rackwatch.pipeline.store.database import MINUTE_MS

_TILE_ROWS = 1024  # Transposing in pieces that fit the CPU's cache is several times faster.


class Shape(NamedTuple):
    """What layouts share when they differ only in their sources and in uncatalogued names."""

    kind: DeviceKind
    columns: tuple[str, ...]  # The metrics that have a column. They come first.
    packed: tuple[str, ...]  # The others in order of name, each empty if it is not catalogued.


class Layout(NamedTuple):
    """A schema, and its metrics in the order of its shape."""

    schema: Schema
    metrics: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Stack:
    """The rows of the layouts of one shape, by minute, device and time.

    That is the tables' own order, which spares ClickHouse from shuffling every column. The values
    stay where they are until they are asked for, which saves a copy of them all.
    """

    shape: Shape
    layouts: Sequence[Layout]
    devices: tuple[str, ...]  # Each once for each of its layouts.
    layout_of_device: Ints  # For each of `devices`, a place in `layouts`.
    device_index: Ints  # For each row, a place in `devices`.
    time_ms: Ints
    matrix: Floats
    matrix_rows: Ints  # Where `matrix` has each row,
    matrix_columns: Ints  # and each of the shape's metrics.

    def __len__(self) -> int:
        return len(self.time_ms)

    @property
    def layout_index(self) -> Ints:
        """For each row, a place in `layouts`."""
        return self.layout_of_device[self.device_index]

    def take(self, rows: slice) -> "Stack":
        return replace(
            self,
            device_index=self.device_index[rows],
            time_ms=self.time_ms[rows],
            matrix_rows=self.matrix_rows[rows],
        )

    def values_of(self, rows: Ints) -> Floats:
        """A copy of some rows' values, with a last axis for the metrics."""
        return self.matrix[self.matrix_rows[rows]].take(self.matrix_columns, axis=-1)

    def by_metric(self) -> Floats:
        """A copy of all the values, by metric and row."""
        values = np.empty((len(self.matrix_columns), len(self)))
        metrics = np.argsort(self.matrix_columns)
        for top in range(0, len(self), _TILE_ROWS):
            tile = slice(top, top + _TILE_ROWS)
            values[metrics, tile] = self.matrix[self.matrix_rows[tile]].T
        return values


class _Member(NamedTuple):
    """A block on its way into a stack."""

    layout: Layout
    block: Block
    columns: Ints  # Where the block has each of the layout's metrics.


def stacked(
    blocks: Iterable[Block], columns_of: Callable[[Schema], tuple[str, ...]] = lambda _: ()
) -> list[Stack]:
    alike: dict[Shape, list[_Member]] = defaultdict(list)
    for block in blocks:
        shape, layout, columns = _arrange(block.schema, columns_of(block.schema))
        alike[shape].append(_Member(layout, block, columns))
    return [_stack(shape, members) for shape, members in alike.items()]


@lru_cache(maxsize=256)
def _arrange(schema: Schema, columns: tuple[str, ...]) -> tuple[Shape, Layout, Ints]:
    packed, known = sorted(set(schema.metrics).difference(columns)), CATALOGUE[schema.kind]
    shape = Shape(schema.kind, columns, tuple(name if name in known else "" for name in packed))
    metrics = (*columns, *packed)
    return shape, Layout(schema, metrics), np.array([schema.columns[name] for name in metrics])


def _stack(shape: Shape, members: Sequence[_Member]) -> Stack:
    layouts, layout_of_device, devices, device_index = _list_devices(members)
    time_ms = np.concatenate([member.block.time_ms for member in members])
    rank = np.argsort(sorted(range(len(devices)), key=devices.__getitem__))
    order = np.lexsort((time_ms, rank[device_index], time_ms // MINUTE_MS))
    keys = layouts, devices, layout_of_device, device_index[order], time_ms[order]
    if len(members) == 1:
        return Stack(shape, *keys, members[0].block.values, order, members[0].columns)
    matrix = np.concatenate([block.values.take(columns, axis=1) for _, block, columns in members])
    return Stack(shape, *keys, matrix, order, np.arange(matrix.shape[1]))


def _list_devices(members: Sequence[_Member]) -> tuple[list[Layout], Ints, tuple[str, ...], Ints]:
    """The layouts, each device's layout, the devices, and each row's device."""
    if len(members) == 1:
        layout, block, _ = members[0]
        return [layout], np.zeros(len(block.devices), np.int64), block.devices, block.device_index
    layouts = {member.layout.schema.id: member.layout for member in members}
    numbers = {identity: number for number, identity in enumerate(layouts)}
    places: dict[tuple[int, str], int] = {}
    device_index = []
    for layout, block, _ in members:
        number = numbers[layout.schema.id]
        own = [places.setdefault((number, device), len(places)) for device in block.devices]
        device_index.append(np.array(own)[block.device_index])
    layout_of_device, devices = zip(*places, strict=True)
    return list(layouts.values()), np.array(layout_of_device), devices, np.concatenate(device_index)
