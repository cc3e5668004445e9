"""Blocks from the values of a few devices, for sources that read them one at a time."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.devices import DeviceKind
from rackwatch.core.records import Item


class Reading(NamedTuple):
    """One device's values at one instant, before they are gathered into a block."""

    kind: DeviceKind
    device: str
    values: dict[str, float]  # The same names every time, with NaN for what is missing.


def as_blocks(source: str, time_ms: int, readings: Iterable[Reading]) -> list[Item]:
    """One block for each kind and set of metrics. A device with no value at all is left out."""
    groups: dict[tuple[DeviceKind, tuple[str, ...]], list[Reading]] = defaultdict(list)
    for reading in readings:
        groups[reading.kind, tuple(reading.values)].append(reading)
    blocks: list[Item] = []
    for (kind, metrics), group in groups.items():
        values = np.array([list(each.values.values()) for each in group], np.float64)
        devices = [each.device for each in group]
        block = Block.at(time_ms, Schema(source, kind, metrics), devices, values)
        heard = np.flatnonzero(~np.isnan(values).all(axis=1))
        if len(heard):
            blocks.append(block.take(heard).compacted())
    return blocks
