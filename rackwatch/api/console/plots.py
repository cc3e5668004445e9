"""Boils telemetry down to an incident's plots, in memory that does not grow with its length."""

import math
from typing import Any

import numpy as np

from rackwatch.api.console.panels import Panel, catalogued, choose_panels
from rackwatch.core.arrays import Floats
from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.incidents import Incident
from rackwatch.core.records import Event, Inventory, Item
from rackwatch.core.times import LATEST_MS
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store.evidence import AFTER_MS, BEFORE_MS

_MOST_STEPS = 300
_MOST_PEERS = 144
_MOST_PLOTS = 4
_MOST_EVENTS = 20


class Plotter:
    """A builder of one incident's plots.

    It takes any telemetry in any order, and keeps what is near the incident in place and time.
    """

    def __init__(
        self, incident: Incident, topology: Topology, first_ms: int = 0, last_ms: int = LATEST_MS
    ) -> None:
        """`first_ms` and `last_ms` bound the telemetry that there is, if they are known."""
        start_ms = max(incident.seen_ms - BEFORE_MS, first_ms)
        self.end_ms = max(start_ms, min(incident.seen_ms + AFTER_MS, last_ms)) + 1
        # A step shorter than a source's interval would hold only some of the peers.
        interval_s = max((finding.interval_s for finding in incident.evidence[:1]), default=0)
        finest_s = math.ceil((self.end_ms - start_ms) / 1000 / _MOST_STEPS)
        self._step_ms = 1000 * max(round(interval_s), finest_s)
        self.start_ms = start_ms - start_ms % self._step_ms
        self._steps = math.ceil((self.end_ms - self.start_ms) / self._step_ms)
        self._seen_ms = incident.seen_ms
        self.panels = choose_panels(incident, topology)
        # For each panel, by kind and device: each step's sum, and its count.
        self._totals: list[dict[tuple[str, str], Floats]] = [{} for _ in self.panels]
        self._affected = {owner_of(device) for device in (incident.target, *incident.members)}
        self._events: list[Event] = []

    def add(self, item: Item) -> None:
        if isinstance(item, Inventory):
            for panel in self.panels:
                if item.rack and item.rack == panel.rack:
                    panel.peers.add(item.node)
        elif isinstance(item, Event):
            near = self.start_ms <= item.time_ms < self.end_ms
            if near and owner_of(item.device) in self._affected and item not in self._events:
                self._events = sorted([*self._events, item], key=lambda each: each.time_ms)
                del self._events[_MOST_EVENTS:]
        elif isinstance(item, Block):
            near_rows = (item.time_ms >= self.start_ms) & (item.time_ms < self.end_ms)
            for panel, totals in zip(self.panels, self._totals, strict=True):
                if panel.metric in item.schema.columns and near_rows.any():
                    self._add_samples(item, np.flatnonzero(near_rows), panel, totals)

    def _add_samples(
        self, block: Block, rows: Any, panel: Panel, totals: dict[tuple[str, str], Floats]
    ) -> None:
        values = block.values[rows, block.schema.columns[panel.metric]]
        known = ~np.isnan(values)
        rows, values = rows[known], values[known]
        devices, steps = block.device_index[rows], block.time_ms[rows] - self.start_ms
        steps //= self._step_ms
        for index in np.unique(devices).tolist():
            device = block.devices[index]
            key = block.schema.kind, device
            if key not in totals:
                is_peer = owner_of(device) in panel.peers and len(totals) < _MOST_PEERS
                if device != panel.device and not is_peer:
                    continue
                totals[key] = np.zeros((2, self._steps))
            own = devices == index
            totals[key][0] += np.bincount(steps[own], values[own], self._steps)
            totals[key][1] += np.bincount(steps[own], minlength=self._steps)

    def to_dict(self) -> dict[str, Any]:
        plots = (self._plot(*pair) for pair in zip(self.panels, self._totals, strict=True))
        return {
            "seen_ms": self._seen_ms,
            "plots": [plot for plot in plots if plot][:_MOST_PLOTS],
            "events": [
                {"at_ms": e.time_ms, "device": e.device, "code": e.code, "text": e.text[:300]}
                for e in self._events
            ],
        }

    def _plot(self, panel: Panel, totals: dict[tuple[str, str], Floats]) -> dict[str, Any] | None:
        # A subject with no readings, such as a silent node, is shown by a GPU of its own if any.
        kind = next((kind for kind, device in totals if device == panel.device), "gpu")
        means = {
            device: np.divide(sums, counts, out=np.full(self._steps, np.nan), where=counts > 0)
            for (own_kind, device), (sums, counts) in totals.items()
            if own_kind == kind
        }
        if not means:
            return None
        own = [device for device in means if panel.device in (device, owner_of(device))]
        shown = min(own, default="")
        subject = means.pop(shown, None)
        # A rack's whole loop is no peer of a tray's connector.
        peers = [row for d, row in means.items() if kind == "gpu" or _like(d, panel.device)]
        filled = ~np.isnan(np.array([*peers, *([] if subject is None else [subject])])).all(axis=0)
        metric = catalogued(panel.metric, kind)
        meaning = metric.meaning if metric else panel.metric
        return {
            "metric": panel.metric,
            "title": meaning,
            "unit": metric.unit if metric else "",
            "counts": bool(metric and metric.behaviour != "gauge"),
            "device": shown or None,
            "times_ms": (self.start_ms + self._step_ms * np.flatnonzero(filled)).tolist(),
            "values": None if subject is None else _listed(subject[filled]),
            "peers": _spread(np.array(peers)[:, filled], kind) if peers else None,
            "limits": panel.limits,
        }


def _like(device: str, other: str) -> bool:
    return ("/" in device) == ("/" in other)


def _spread(peers: Floats, kind: str) -> dict[str, Any]:
    heard = ~np.isnan(peers).all(axis=0)
    spread = np.full((3, peers.shape[1]), np.nan)
    spread[:, heard] = np.nanpercentile(peers[:, heard], (0, 50, 100), axis=0)
    low, median, high = map(_listed, spread)
    return {"count": len(peers), "kind": kind, "low": low, "median": median, "high": high}


def _listed(values: Floats) -> list[float | None]:
    """Short, but a large counter keeps its units' digit."""
    return [
        None if not math.isfinite(value) else round(value) if value > 1e5 else float(f"{value:.5g}")
        for value in values.tolist()
    ]
