"""Blocks of many layouts in one matrix, so that array work is done once for all of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind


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
    """The rows of the layouts of one shape."""

    shape: Shape
    block: Block  # It lists a device once for each of its layouts. Its schema is only the first's.
    layouts: Sequence[Layout]
    layout_of_device: Ints  # For each of the block's devices, a place in `layouts`.

    @property
    def layout_index(self) -> Ints:
        """For each row, a place in `layouts`."""
        return self.layout_of_device[self.block.device_index]

    def take(self, rows: Ints | slice) -> "Stack":
        return replace(self, block=self.block.take(rows))


def stacked(
    blocks: Iterable[Block], columns_of: Callable[[Schema], tuple[str, ...]] = lambda _: ()
) -> list[Stack]:
    """Rows keep their order."""
    alike: dict[Shape, list[tuple[Layout, Block]]] = defaultdict(list)
    for block in blocks:
        shape, layout, order = _arrange(block.schema, columns_of(block.schema))
        alike[shape].append((layout, replace(block, values=block.values.take(order, axis=1))))
    return [_stack(shape, members) for shape, members in alike.items()]


@lru_cache(maxsize=256)
def _arrange(schema: Schema, columns: tuple[str, ...]) -> tuple[Shape, Layout, Ints]:
    packed, known = sorted(set(schema.metrics).difference(columns)), CATALOGUE[schema.kind]
    shape = Shape(schema.kind, columns, tuple(name if name in known else "" for name in packed))
    metrics = (*columns, *packed)
    return shape, Layout(schema, metrics), np.array([schema.columns[name] for name in metrics])


def _stack(shape: Shape, members: Sequence[tuple[Layout, Block]]) -> Stack:
    first, block = members[0]
    schema = replace(first.schema, metrics=first.metrics)
    if len(members) == 1:
        only = np.zeros(len(block.devices), np.int64)
        return Stack(shape, replace(block, schema=schema), [first], only)
    layouts = {layout.schema.id: layout for layout, _ in members}
    numbers = {identity: number for number, identity in enumerate(layouts)}
    places: dict[tuple[int, str], int] = {}
    device_index = []
    for layout, block in members:
        number = numbers[layout.schema.id]
        own = [places.setdefault((number, device), len(places)) for device in block.devices]
        device_index.append(np.array(own)[block.device_index])
    layout_of_device, devices = zip(*places, strict=True)
    joined = Block(
        schema,
        devices,
        np.concatenate(device_index),
        np.concatenate([block.time_ms for _, block in members]),
        np.concatenate([block.values for _, block in members]),
    )
    return Stack(shape, joined, list(layouts.values()), np.array(layout_of_device))
