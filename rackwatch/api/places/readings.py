"""A range of time, and devices' readings over it as grids with a column for each step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa
from fastapi import HTTPException

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import DeviceKind, owner_of
from rackwatch.core.errors import InputError
from rackwatch.core.hostlist import natural_order
from rackwatch.core.times import to_iso
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.database import DAY_MS, HOUR_MS, MINUTE_MS
from rackwatch.pipeline.store.samples.points import UNROLLED_MS, Buckets, Wanted
from rackwatch.pipeline.store.samples.read import Selection

FRESH_MS = 90_000  # A reading stands for this long: three of the slowest usual scrapes.

_MOST_STEPS = 300
_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 43_200)
_TIMEOUT_S = 15
_STATISTICS = ("min", "max", "mean", "last")

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Span:
    """A range of time, cut into steps that are aligned to the epoch."""

    start_ms: int
    end_ms: int
    least_step_ms: int = 0

    @classmethod
    def asked(cls, start_ms: int | None, end_ms: int | None) -> Self:
        """The hour up to now, unless told otherwise."""
        end_ms = service_ms() if end_ms is None else end_ms
        start_ms = max(0, end_ms - HOUR_MS) if start_ms is None else start_ms
        if end_ms <= start_ms:
            raise InputError("`end`, which is now by default, must be after `start`")
        return cls(start_ms, end_ms)

    @property
    def step_ms(self) -> int:
        least_ms = max(self.least_step_ms, -((self.start_ms - self.end_ms) // _MOST_STEPS))
        round_ms = (1000 * each for each in _STEPS_S if 1000 * each >= least_ms)
        return next(round_ms, least_ms + -least_ms % DAY_MS)

    @property
    def times_ms(self) -> Ints:
        """The start of each step."""
        return np.arange(self.start_ms - self.start_ms % self.step_ms, self.end_ms, self.step_ms)

    def to_dict(self) -> dict[str, str]:
        return {"start": to_iso(self.start_ms), "end": to_iso(self.end_ms)}


@dataclass(frozen=True, slots=True)
class Grid:
    """One metric: a row for each device, and a column for each step. Missing is NaN."""

    span: Span
    devices: list[str]
    min: Floats
    max: Floats
    mean: Floats
    last: Floats

    def only(self, wanted: Callable[[str], bool]) -> "Grid":
        rows = [row for row, device in enumerate(self.devices) if wanted(device)]
        grids = (getattr(self, name)[rows] for name in _STATISTICS)
        return Grid(self.span, [self.devices[row] for row in rows], *grids)

    def increases(self) -> Floats:
        """Of a counter, in each step. One that has fallen was reset, and counts on from zero."""
        before = np.roll(carried(self.last, self.last.shape[1]), 1, axis=1)
        before[:, :1] = np.nan
        before = np.where(np.isnan(before), self.min, before)
        until_reset = np.where(self.max > self.last, np.maximum(self.max - before, 0), 0)
        return np.where(self.min < before, until_reset + self.last, self.max - before)

    def total(self, values: Floats, least_share: float = 1) -> Floats:
        """The sum over devices, where enough of them have a reading that still stands."""
        standing = carried(values, FRESH_MS // self.span.step_ms)
        enough = (~np.isnan(standing)).sum(axis=0) >= least_share * len(self.devices)
        return np.where(enough & is_heard(values), np.nansum(standing, axis=0), np.nan)


def is_heard(values: Floats) -> Bools:
    """For each step, whether any device has a reading."""
    return np.asarray(~np.isnan(values).all(axis=0))


def carried(values: Floats, steps: int) -> Floats:
    """Each reading also stands in for as many missing ones after it."""
    columns = np.arange(values.shape[1])
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, columns), axis=1)
    return np.where(columns - latest <= steps, np.take_along_axis(values, latest, axis=1), np.nan)


def median(values: Floats) -> Floats:
    """Of the devices, in each step."""
    middle, heard = np.full(values.shape[1], np.nan), is_heard(values)
    if heard.any():
        middle[heard] = np.nanmedian(values[:, heard], axis=0)
    return middle


def around(names: Sequence[str], name: str | None, count: int) -> list[str]:
    """So many of them, with one in their middle. The store keeps like names together."""
    at = names.index(name) if name in names else 0
    first = max(0, min(at - count // 2, len(names) - count))
    return list(names[first : first + count])


def together(work: Callable[[K], V], keys: Iterable[K]) -> dict[K, V]:
    """A query has one thread, so a page runs a few at once."""
    keys = list(keys)
    with ThreadPoolExecutor(4, "places") as pool:
        return dict(zip(keys, pool.map(work, keys), strict=True))


class Reader:
    """A reader of some nodes', racks' or CDUs' devices: from samples, or rollups if those serve."""

    def __init__(self, service: Service, names: Mapping[str, str]) -> None:
        """`names` has the name of each spelling that is to be read."""
        self._store, self._names = service.store, names
        now_ms = service_ms()
        self._samples_from_ms = service.site.store.earliest_ms(now_ms)
        self.rolled_to_ms = (now_ms - UNROLLED_MS) // MINUTE_MS * MINUTE_MS

    def fitted(self, span: Span) -> Span:
        """Where samples have expired, no step is shorter than a rollup."""
        is_old = span.start_ms < self._samples_from_ms
        return replace(span, least_step_ms=MINUTE_MS) if is_old else span

    def grid(self, kind: DeviceKind, metric: str, span: Span) -> Grid:
        span = self.fitted(span)
        found = self._ask(self._store.spreads, kind, metric, span)
        stored = found["device"].combine_chunks().dictionary_encode()
        named = [self._name(device) for device in stored.dictionary.to_pylist()]
        devices = sorted(set(filter(None, named)), key=natural_order)
        # The spare row takes whatever else lies in the range of names.
        row_of = {device: row for row, device in enumerate(devices)}
        rows = np.array([row_of.get(each, -1) for each in named], int)[stored.indices.to_numpy()]
        times_ms = span.times_ms
        grids = np.full((len(_STATISTICS), len(devices) + 1, len(times_ms)), np.nan)
        if devices:
            steps = (found["time_ms"].to_numpy() - times_ms[0]) // span.step_ms
            grids[:, rows, steps] = [found[name].to_numpy() for name in _STATISTICS]
        grids[np.isinf(grids)] = np.nan
        return Grid(span, devices, *grids[:, :-1])

    def grids(self, kind: DeviceKind, metrics: Sequence[str], span: Span) -> dict[str, Grid]:
        return together(lambda metric: self.grid(kind, metric, span), metrics)

    def minutes(self, metric: str, start_ms: int, end_ms: int) -> dict[str, Ints]:
        """By GPU, the minutes since the epoch in which it has a reading, in no order."""
        found = self._ask(self._store.minutes, "gpu", metric, Span(start_ms, end_ms, MINUTE_MS))
        if not found.num_rows:
            return {}
        lists = found["minutes"].combine_chunks()
        minutes, offsets = lists.values.to_numpy().astype(int), lists.offsets.to_pylist()
        heard: dict[str, Ints] = {}
        for row, device in enumerate(found["device"].to_pylist()):
            if name := self._name(device):
                own = minutes[offsets[row] : offsets[row + 1]]
                heard[name] = np.union1d(heard[name], own) if name in heard else own
        return heard

    def _ask(
        self, read: Callable[[Wanted, float], pa.Table], kind: DeviceKind, metric: str, span: Span
    ) -> pa.Table:
        start_ms, end_ms, raw_from_ms = span.start_ms, span.end_ms, 0
        if span.step_ms >= MINUTE_MS:
            end_ms, raw_from_ms = end_ms + -end_ms % MINUTE_MS, self.rolled_to_ms
        owners = list(self._names)
        selection = Selection.around(start_ms, end_ms, owners)
        if not self._names:  # No owners would mean all.
            selection = selection.narrowed("0")
        try:
            wanted = Wanted(kind, metric, selection, Buckets(span.step_ms), raw_from_ms)
            return read(wanted, _TIMEOUT_S)
        except TimeoutError:
            raise HTTPException(503, "the store is slow to answer; try a shorter range") from None

    def _name(self, device: str) -> str:
        owner = owner_of(device)
        return self._names[owner] + device[len(owner) :] if owner in self._names else ""
