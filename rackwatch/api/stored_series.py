"""Finds the series of a Prometheus selector in the store."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rackwatch.api import selectors
from rackwatch.api.read_hints import Hints, buckets_for, every_minute
from rackwatch.api.selectors import DEVICE_LABELS, NAME, PLACE_LABELS, RESOLUTION, Labels, Matcher
from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import DeviceKind, owner_of
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store import Store, nodes
from rackwatch.pipeline.store.database import MINUTE_MS
from rackwatch.pipeline.store.samples.points import (
    EVERY_SAMPLE,
    MAX_POINTS,
    UNROLLED_MS,
    Buckets,
    Wanted,
)
from rackwatch.pipeline.store.samples.read import Selection

MAX_METRICS = 256
MAX_SERIES = 50_000


class Query(NamedTuple):
    """A selector, and the time that it is wanted for. Both ends are included."""

    matchers: Sequence[Matcher]
    start_ms: int
    end_ms: int
    hints: Hints


class Series(NamedTuple):
    """One metric of one device, in order of time."""

    labels: Labels
    times_ms: Ints
    values: Floats


class SeriesReader:
    """The reader for one request, whose queries share its limits.

    Past `deadline_s` on the monotonic clock, it raises `TimeoutError`.
    """

    def __init__(self, store: Store, topology: Topology, deadline_s: float) -> None:
        self._store, self._topology, self._deadline_s = store, topology, deadline_s
        self._points_left, self._series_left = MAX_POINTS, MAX_SERIES

    def read(self, query: Query) -> Iterator[Series]:
        buckets = _buckets(query)
        now_ms = service_ms()
        raw_from_ms = self._topology.site.store.earliest_ms(now_ms) + MINUTE_MS
        raw_from_ms = now_ms - UNROLLED_MS if buckets.of_minutes else raw_from_ms
        raw_from_ms -= raw_from_ms % MINUTE_MS
        of_devices = [each for each in query.matchers if each.label in DEVICE_LABELS]
        for (kind, metric), shared in self._metrics(query.matchers).items():
            if (left_s := self._deadline_s - time.monotonic()) <= 0:
                raise TimeoutError
            if not (selection := self._selection(query, kind)):
                continue
            wanted = Wanted(kind, [metric], selection, buckets, raw_from_ms)
            points = self._store.points(wanted, self._points_left, left_s)
            self._points_left -= points.num_rows
            found = dict(self._by_device(points))
            labelled = {device: self._labels(device, kind) for device in found}
            chosen = selectors.matching(of_devices, labelled)
            self._series_left -= len(chosen)
            if self._series_left < 0:
                raise LimitError(f"the answer would have more than {MAX_SERIES:,} series")
            yield from (Series(shared | labelled[device], *found[device]) for device in chosen)

    def _metrics(self, matchers: Sequence[Matcher]) -> dict[tuple[DeviceKind, str], Labels]:
        """Those that are asked for, each with the labels that all its series have.

        Prometheus sends a user's labels, then the metric's name, and then its external labels. So
        an exact label after the name that no metric of these names has is true of them all.
        """
        exact = selectors.exactly(matchers)
        known = {(kind, name) for kind, metrics in CATALOGUE.items() for name in metrics}
        known.update(self._store.metrics(), selectors.metric_named(exact.get(NAME, "")))
        labelled = {each: selectors.metric_labels(*each) for each in sorted(known)}
        named = selectors.matching((each for each in matchers if each.label == NAME), labelled)
        own = {*DEVICE_LABELS, *(label for each in named for label in labelled[each])}
        named_at = max(at for at, each in enumerate(matchers) if each.label == NAME)
        added = selectors.exactly(
            each for at, each in enumerate(matchers) if at > named_at or each.label == RESOLUTION
        )
        external = {label: value for label, value in added.items() if label not in own}
        labelled = {each: labelled[each] | external for each in named}
        others = (each for each in matchers if each.label not in DEVICE_LABELS)
        if len(chosen := selectors.matching(others, labelled)) > MAX_METRICS:
            raise LimitError(f"the selector names more than {MAX_METRICS} metrics")
        return {each: labelled[each] for each in chosen}

    def _selection(self, query: Query, kind: DeviceKind) -> Selection | None:
        """Rows among which are all that match. None if no row can."""
        exact = selectors.exactly(query.matchers)
        of_places = [each for each in query.matchers if each.label in PLACE_LABELS]
        owners: list[str] = []
        if of_places or "device" in exact:
            names = {owner_of(exact["device"])} if "device" in exact else set(self._names.values())
            places = {name: self._labels(name, kind) for name in names}
            wanted = set(selectors.matching(of_places, places))
            owners = [spelling for spelling, name in self._names.items() if name in wanted]
            if not owners:
                return None
        selection = Selection.around(query.start_ms, query.end_ms + 1, owners)
        part = f"gpu{exact['gpu']}" if "gpu" in exact else exact.get("device", "").partition("/")[2]
        return selection.narrowed("endsWith(device, {part:String})", part=part)

    def _by_device(self, points: pa.Table) -> Iterator[tuple[str, tuple[Ints, Floats]]]:
        """A node's spellings are one series. Where points share an instant, the larger counts."""
        if not points.num_rows:
            return
        stored = points["device"].combine_chunks().dictionary_encode()
        renamed = [self._name(device) for device in stored.dictionary.to_pylist()]
        devices, numbers = np.unique(np.array(renamed, object), return_inverse=True)
        number = numbers[stored.indices.to_numpy()]
        times_ms, values = points["time_ms"].to_numpy(), points["value"].to_numpy()
        order = np.lexsort((times_ms, number))
        is_new = (np.diff(number[order], prepend=-1) | np.diff(times_ms[order], prepend=-1)) != 0
        firsts = np.flatnonzero(is_new)
        times_ms, values = times_ms[order[firsts]], np.maximum.reduceat(values[order], firsts)
        bounds = np.searchsorted(number[order[firsts]], np.arange(len(devices) + 1))
        for device, (start, end) in zip(devices, pairwise(bounds), strict=True):
            yield device, (times_ms[start:end], values[start:end])

    def _name(self, device: str) -> str:
        owner = owner_of(device)
        return self._names.get(owner, owner) + device[len(owner) :]

    def _labels(self, device: str, kind: DeviceKind) -> Labels:
        return selectors.device_labels(device, kind, self._topology, self._said_racks)

    @cached_property
    def _names(self) -> dict[str, str]:
        return self._store.names(self._topology.listing)

    @cached_property
    def _said_racks(self) -> dict[str, str]:
        return nodes.racks_named_by(self._store.database)


def _buckets(query: Query) -> Buckets:
    match selectors.exactly(query.matchers).get(RESOLUTION):
        case None:
            return buckets_for(query.hints)
        case "raw":
            return EVERY_SAMPLE
        case "1m":
            return every_minute(query.hints)
    raise InputError(f'the label `{RESOLUTION}` is "raw" or "1m"')
