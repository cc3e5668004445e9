"""Shares out the fleet's GPU-hours: each was available, lost for one cause, or unknown."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rackwatch.core.arrays import Ints
from rackwatch.core.devices import gpu_name, owner_of
from rackwatch.core.jobs import gpu_index
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.store.database import HOUR_MS, MINUTE_MS
from rackwatch.pipeline.store.hearing import Span
from rackwatch.pipeline.store.reliability import Period
from rackwatch.traces.reliability import outages
from rackwatch.traces.reliability.outages import Outage

# For so long the others must be heard after a GPU's last reading, to show that it has left.
_LEFT_AFTER_MS = 10 * MINUTE_MS

Spans = Mapping[str, Sequence[Span]]  # By GPU.


@dataclass
class GpuTime:
    """The fleet's GPU-hours in a period. Causes and nodes are in no order."""

    gpus: int = 0
    joined: int = 0
    left: int = 0
    nodes: set[str] = field(default_factory=set)
    available_h: float = 0
    lost_h: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # By cause.
    blind_h: float = 0  # Unknown, while no GPU at all was heard.
    unheard_h: dict[str, float] = field(default_factory=dict)  # Unknown otherwise, by node.
    watched_ms: int = 0  # The time in which some GPU was heard.

    @property
    def unknown_h(self) -> float:
        return self.blind_h + sum(self.unheard_h.values())

    @property
    def known_h(self) -> float:
        return self.available_h + sum(self.lost_h.values())


class Fleet:
    """When each node had each of its GPUs, and when those were heard."""

    def __init__(self, period: Period) -> None:
        self._period = period
        self._heard: dict[str, dict[str, list[Span]]] = defaultdict(dict)
        for gpu, spans in period.hearing.spans.items():
            self._heard[owner_of(gpu)][gpu] = spans
        self._watched = _joined(span for own in period.hearing.spans.values() for span in own)
        self._stays = _stays(period)

    def share_out(self, out: Iterable[Outage]) -> GpuTime:
        """Where outages overlap, a GPU-hour goes to the first to begin."""
        by_node = defaultdict(list)
        for outage in sorted(out, key=lambda each: each.start_ms):
            for node in outage.nodes:
                by_node[node].append(outage)
        time = GpuTime()
        edges = self._edges(self._watched)
        time.watched_ms = int(np.diff(edges) @ _covering(self._watched, edges[:-1]))
        for node in self._stays:
            self._add_node(time, node, by_node[node])
        return time

    def _edges(self, spans: Iterable[Span]) -> Ints:
        period = self._period.start_ms, self._period.end_ms
        return np.unique(np.array([period, *spans], np.int64).clip(*period))

    def _add_node(self, time: GpuTime, node: str, out: Sequence[Outage]) -> None:
        """Nothing changes between two edges, so each stretch is counted as at its start."""
        stays = {gpu: [span] for gpu, span in self._stays[node].items()}
        spans = (span for own in (*stays.values(), *self._heard[node].values()) for span in own)
        edges = self._edges([*spans, *self._watched, *map(_span, out)])
        at_ms, hours = edges[:-1], np.diff(edges) / HOUR_MS
        size = _count(stays, at_ms)
        if not size.any():
            return
        heard, lost = _count(self._heard[node], at_ms), np.zeros_like(size)
        lost_gpus: dict[str, list[Span]] = defaultdict(list)
        for outage in out:
            if outage.gpu:
                lost_gpus[outage.gpu].append(_span(outage))
                taken = _count(lost_gpus, at_ms)
            else:
                taken = size - heard * outage.while_unheard
            more = (np.minimum(taken, size) * _covering([_span(outage)], at_ms) - lost).clip(0)
            time.lost_h[outage.cause] += float(more @ hours)
            lost += more
        available = np.minimum(heard, size - lost)
        unknown, watched = size - lost - available, _covering(self._watched, at_ms)
        time.available_h += float(available @ hours)
        time.blind_h += float(unknown * (1 - watched) @ hours)
        time.unheard_h[node] = float(unknown * watched @ hours)
        time.nodes.add(node)
        time.gpus += int(size.max())
        # All of a new store's GPUs are first heard within moments of each other.
        settled = min(np.searchsorted(at_ms, at_ms[0] + MINUTE_MS, "right"), len(size))
        time.joined += int(size.max() - size[:settled].max())
        time.left += int(size.max() - size[-1])


def _stays(period: Period) -> dict[str, dict[str, Span]]:
    """By node and GPU, from when it joined the fleet to when it left."""
    reach = period.hearing.reach
    latest_ms = max((last_ms for _, last_ms in reach.values()), default=0)
    stays: dict[str, dict[str, Span]] = defaultdict(dict)
    for gpu, (first_ms, last_ms) in reach.items():
        node = owner_of(gpu)
        has_left = node not in period.listed_nodes and last_ms + _LEFT_AFTER_MS < latest_ms
        stays[node][gpu] = first_ms, last_ms if has_left else LATEST_MS
    [(usual, _)] = Counter(map(len, stays.values())).most_common(1) or [(0, 0)]

    def keep(gpus: Iterable[str], span: Span) -> None:
        for gpu in list(gpus):
            first_ms, last_ms = stays[owner_of(gpu)].get(gpu, span)
            stays[owner_of(gpu)][gpu] = min(first_ms, span[0]), max(last_ms, span[1])

    drains = (*outages.drains(period, planned=False), *outages.drains(period, planned=True))
    for outage in sorted((*drains, *outages.breakdowns(period)), key=lambda each: bool(each.gpu)):
        for node in outage.nodes:
            # A silent node may be one with no GPU, but only those with GPUs are drained.
            count = period.inventory_gpus.get(node, 0 if outage.while_unheard else usual)
            everything = stays[node] or [gpu_name(node, index) for index in range(count)]
            keep([outage.gpu] if outage.gpu else everything, _span(outage))
    # What Rackwatch has missed has not left, even where it blames the network and not the node.
    for incident in (each for each in period.incidents if each.kind == "telemetry.fault"):
        for node in outages.owners(incident):
            keep(stays[node], (incident.opened_ms, incident.resolved_ms or LATEST_MS))
    return stays


def _span(outage: Outage) -> Span:
    return outage.start_ms, max(outage.start_ms, outage.end_ms or LATEST_MS)


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start_ms, end_ms in sorted(set(spans)):
        if joined and start_ms <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end_ms)
        else:
            joined.append((start_ms, end_ms))
    return joined


def _covering(spans: Sequence[Span], at_ms: Ints) -> Ints:
    """1 for each time that lies in any of the spans, and otherwise 0."""
    starts_ms, ends_ms = np.sort(np.array(spans, np.int64).reshape(-1, 2), axis=0).T
    begun, ended = (np.searchsorted(each, at_ms, "right") for each in (starts_ms, ends_ms))
    return (begun > ended).astype(np.int64)


def _count(spans: Spans, at_ms: Ints) -> Ints:
    """GPUs of one node, at each time. One may be known by its PCI address as well as its index."""
    counts = np.zeros((2, len(at_ms)), np.int64)
    for gpu, own in spans.items():
        counts[int(gpu_index(gpu) is None)] += _covering(own, at_ms)
    return np.asarray(counts.max(axis=0))
