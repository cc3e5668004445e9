"""Samples in bulk: many devices and instants in one matrix."""

import hashlib
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind


@dataclass(frozen=True)
class Schema:
    """What a matrix's columns hold, and which source filled them."""

    source: str
    kind: DeviceKind
    metrics: tuple[str, ...]

    def __hash__(self) -> int:
        return self.id

    @cached_property
    def id(self) -> int:
        """Part of a stored row's identity, so it must never change. Column order is ignored."""
        text = json.dumps([self.source, self.kind, sorted(self.metrics)])
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1

    @cached_property
    def columns(self) -> dict[str, int]:
        return {metric: column for column, metric in enumerate(self.metrics)}

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """Each column's lowest and highest possible value."""
        low = np.full(len(self.metrics), -sys.float_info.max)
        high = -low
        for name, metric in CATALOGUE[self.kind].items():
            if (column := self.columns.get(name)) is not None:
                low[column], high[column] = metric.low, min(metric.high, sys.float_info.max)
        return low, high


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """A matrix of samples, with one row for each device and instant.

    Rows are in any order. Missing is NaN, never zero.
    """

    schema: Schema
    devices: tuple[str, ...]
    device_index: Ints  # For each row, a place in `devices`.
    time_ms: Ints
    values: Floats  # Rows by `schema.metrics`.

    @classmethod
    def at(cls, time_ms: int, schema: Schema, devices: Sequence[str], values: Floats) -> "Block":
        """One reading: a row for each device, all at the same instant."""
        count = len(devices)
        return cls(schema, tuple(devices), np.arange(count), np.full(count, time_ms), values)

    def __len__(self) -> int:
        return len(self.time_ms)

    @property
    def sample_count(self) -> int:
        return self.values.size - int(np.count_nonzero(np.isnan(self.values)))

    def take(self, rows: Ints | Bools | slice) -> "Block":
        return Block(
            self.schema,
            self.devices,
            self.device_index[rows],
            self.time_ms[rows],
            self.values[rows],
        )

    def compacted(self) -> "Block":
        """The same rows, listing only the devices that they use."""
        used, index = np.unique(self.device_index, return_inverse=True)
        return replace(self, devices=tuple(self.devices[i] for i in used), device_index=index)

    def within_bounds(self) -> tuple["Block", int]:
        """The block with impossible values made missing, and how many there were."""
        low, high = self.schema.bounds
        # A signalling NaN, such as Prometheus's stale marker, would derail `fmin` and `fmax`.
        with np.errstate(invalid="ignore"):
            values = self.values * 1.0
        lowest = np.fmin.reduce(values, initial=np.inf)
        highest = np.fmax.reduce(values, initial=-np.inf)
        if not ((lowest < low) | (highest > high)).any():
            return replace(self, values=values), 0
        outside = (values < low) | (values > high)
        values[outside] = np.nan
        return replace(self, values=values), int(np.count_nonzero(outside))
