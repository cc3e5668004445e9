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

_TILE_VALUES = 2**16  # Fits the CPU's cache.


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

    That is the tables' own order, which spares ClickHouse from shuffling every column.
    """

    shape: Shape
    block: Block  # It lists a device once for each of its layouts. Its schema is only the first's.
    layouts: Sequence[Layout]
    layout_of_device: Ints  # For each of the block's devices, a place in `layouts`.

    @property
    def layout_index(self) -> Ints:
        """For each row, a place in `layouts`."""
        return self.layout_of_device[self.block.device_index]

    def take(self, rows: slice) -> "Stack":
        return replace(self, block=self.block.take(rows))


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
    schema = replace(layouts[0].schema, metrics=layouts[0].metrics)
    block = Block(schema, devices, device_index[order], time_ms[order], _values(members, order))
    return Stack(shape, block, layouts, layout_of_device)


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


def _values(members: Sequence[_Member], order: Ints) -> Floats:
    """The members' rows in this order. A tile at a time, so that the whole is copied only once."""
    values = np.empty((len(order), len(members[0].columns)))
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    height = max(1, _TILE_VALUES // values.shape[1])
    for _, block, columns in members:
        own, place = place[: len(block)], place[len(block) :]
        for top in range(0, len(block), height):
            values[own[top : top + height]] = block.values[top : top + height].take(columns, axis=1)
    return values
