"""The report of a replay or of one reading: what was read, found and planned."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.holds import Hold
from rackwatch.core.hostlist import natural_order
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.records import Event
from rackwatch.core.times import to_iso

VERSION = 1


@dataclass(frozen=True)
class Report:
    """The result of a replay or of one reading: what was read, found and planned."""

    samples: int = 0
    rejected: int = 0  # Values outside physical bounds.
    start_ms: int | None = None
    end_ms: int | None = None
    devices: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    shadow_incidents: list[Incident] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)  # For the incidents' accounts.
    warnings: list[str] = field(default_factory=list)
    coverage: dict[str, Any] = field(default_factory=dict)  # What could not be judged.
    renames: dict[str, str] = field(default_factory=dict)  # The names of other spellings.

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "samples": self.samples,
            "rejected": self.rejected,
            "start": None if self.start_ms is None else to_iso(self.start_ms),
            "end": None if self.end_ms is None else to_iso(self.end_ms),
            "devices": self.devices,
            "events": self.events,
            "incidents": [incident.to_dict() for incident in self.incidents],
            "shadow_incidents": [incident.to_dict() for incident in self.shadow_incidents],
            "actions": [action.to_dict() for action in self.actions],
            "coverage": {**self.coverage, "warnings": self.warnings} if self.coverage else None,
        }


class _Extremes:
    """Count, least and greatest of each metric of each device under one schema."""

    def __init__(self, width: int) -> None:
        self.rows: dict[str, int] = {}
        self.count: Ints = np.zeros((0, width), np.int64)
        self.low: Floats = np.zeros((0, width))
        self.high: Floats = np.zeros((0, width))

    def add(self, block: Block) -> None:
        row = np.array([self.rows.setdefault(name, len(self.rows)) for name in block.devices])
        if len(self.rows) > len(self.count):
            more = ((0, 2 * len(self.rows) - len(self.count)), (0, 0))
            self.count = np.pad(self.count, more)
            self.low = np.pad(self.low, more, constant_values=np.nan)
            self.high = np.pad(self.high, more, constant_values=np.nan)
        order = np.argsort(block.device_index, kind="stable")
        counts = np.bincount(block.device_index)
        present = np.flatnonzero(counts)
        at, ends = row[present], np.cumsum(counts)[present]
        starts = ends - counts[present]
        # Layers that have a row for each device reduce ten times as fast as `reduceat` does.
        while len(at):
            depth = math.ceil(np.mean(ends - starts))
            places = starts + np.arange(depth)[:, None]
            layers = block.values[order[np.minimum(places, ends - 1)]]
            self.count[at] += np.sum(~np.isnan(layers) & (places < ends)[..., None], axis=0)
            self.low[at] = np.fmin(self.low[at], np.fmin.reduce(layers))
            self.high[at] = np.fmax(self.high[at], np.fmax.reduce(layers))
            has_more = starts + depth < ends
            at, starts, ends = at[has_more], starts[has_more] + depth, ends[has_more]


class Tally:
    """A running count of the samples and events that pass, for a report.

    Its memory grows with devices and not with time.
    """

    def __init__(self) -> None:
        self._rejected = 0
        self._span_ms: tuple[int, int] | None = None
        self._extremes: dict[Schema, _Extremes] = {}
        self._events: Counter[tuple[str, str]] = Counter()

    def add_block(self, block: Block) -> Block:
        """Counts the block and returns it without its impossible values."""
        block, rejected = block.within_bounds()
        self._rejected += rejected
        if len(block):
            if block.schema not in self._extremes:
                self._extremes[block.schema] = _Extremes(len(block.schema.metrics))
            self._extremes[block.schema].add(block)
            self._cover(int(block.time_ms.min()), int(block.time_ms.max()))
        return block

    def add_event(self, event: Event) -> None:
        self._events[event.device, event.code] += event.count
        self._cover(event.time_ms, event.time_ms)

    def _cover(self, start_ms: int, end_ms: int) -> None:
        known = self._span_ms or (start_ms, end_ms)
        self._span_ms = min(known[0], start_ms), max(known[1], end_ms)

    def report(
        self, respell: Callable[[str], str] = str, rename: Callable[[str], str] = str
    ) -> Report:
        """`respell` settles a device's owner, and `rename` a GPU that an event names by address."""
        devices = self._devices(respell)
        events: Counter[tuple[str, str]] = Counter()
        for (device, code), count in self._events.items():
            events[rename(respell(device)), code] += count
        start_ms, end_ms = self._span_ms or (None, None)
        return Report(
            samples=sum(int(extremes.count.sum()) for extremes in self._extremes.values()),
            rejected=self._rejected,
            start_ms=start_ms,
            end_ms=end_ms,
            devices=devices,
            events=[
                {"device": device, "code": code, "count": events[device, code]}
                for device, code in sorted(events, key=lambda key: natural_order(" ".join(key)))
            ],
        )

    def _devices(self, respell: Callable[[str], str]) -> list[dict[str, Any]]:
        # A rack's name may stand for both its loop and its power feed: it is listed once.
        kinds: dict[str, str] = {}
        metrics: dict[str, dict[str, dict[str, float]]] = {}
        for schema, extremes in sorted(self._extremes.items(), key=lambda pair: pair[0].kind):
            for spelt, row in extremes.rows.items():
                kinds.setdefault(device := respell(spelt), schema.kind)
                known = metrics.setdefault(device, {})
                columns = (a[row].tolist() for a in (extremes.count, extremes.low, extremes.high))
                for name, count, low, high in zip(schema.metrics, *columns, strict=True):
                    if count:
                        entry = known.setdefault(name, {"count": 0, "min": low, "max": high})
                        entry["count"] += count
                        entry["min"], entry["max"] = min(entry["min"], low), max(entry["max"], high)
        return [
            {"id": device, "kind": kinds[device], "metrics": dict(sorted(metrics[device].items()))}
            for device in sorted(metrics, key=natural_order)
        ]
