"""A range of time, and devices' readings over it as grids with a column for each step."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import HTTPException
from numpy.typing import NDArray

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
_MANY_NAMES = 1000
_STATISTICS = ("min", "max", "mean", "increase")
_READERS = ThreadPoolExecutor(6, "places")  # It bounds the store's memory, however many ask.

P = ParamSpec("P")
K = TypeVar("K")
V = TypeVar("V")
_Read = Callable[[Wanted, float], pa.Table]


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
    """One metric: a row for each device, and a column for each step. Missing is NaN.

    A counter has only `increase`, and any other metric has only the rest.
    """

    span: Span
    devices: list[str]
    min: Floats
    max: Floats
    mean: Floats
    increase: Floats

    @classmethod
    def blank(cls, span: Span, devices: list[str]) -> Self:
        shape = len(_STATISTICS), len(devices), len(span.times_ms)
        return cls(span, devices, *np.full(shape, np.nan))

    def only(self, wanted: Callable[[str], bool]) -> "Grid":
        rows = [row for row, device in enumerate(self.devices) if wanted(device)]
        grids = (getattr(self, name)[rows] for name in _STATISTICS)
        return Grid(self.span, [self.devices[row] for row in rows], *grids)

    def total(self, values: Floats, least_share: float = 1) -> Floats:
        """The sum over devices, where enough of them have a reading that still stands."""
        standing = carried(values, FRESH_MS // self.span.step_ms)
        enough = (~np.isnan(standing)).sum(axis=0) >= least_share * len(self.devices)
        return np.where(enough & is_heard(values), np.nansum(standing, axis=0), np.nan)


class HeardMinutes(NamedTuple):
    """The minutes in which GPUs have a reading of one metric."""

    gpus: list[str]
    hours: Ints  # By GPU and hour of the range, a bit for each minute.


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


def rolled_to_ms(now_ms: int) -> int:
    """The minutes before this time have their rollups."""
    return (now_ms - UNROLLED_MS) // MINUTE_MS * MINUTE_MS


def beside(work: Callable[P, V], *args: P.args, **options: P.kwargs) -> Future[V]:
    """Starts one of a page's reads, since much of a query's time is spent in one thread.

    All pages share the threads, so `work` must not itself wait for work that is started here.
    """
    return _READERS.submit(work, *args, **options)


def together(work: Callable[[K], V], keys: Iterable[K]) -> dict[K, V]:
    started = {key: beside(work, key) for key in keys}
    return {key: each.result() for key, each in started.items()}


def _matrix(lists: pa.ChunkedArray) -> NDArray[Any]:
    """Of lists that are all of one length."""
    return np.asarray(lists.combine_chunks().flatten().to_numpy()).reshape(len(lists), -1)


def _finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)


class Reader:
    """A reader of some nodes', racks' or CDUs' devices: from samples, or rollups if those serve."""

    def __init__(self, service: Service, names: Mapping[str, str]) -> None:
        """`names` has the name of each spelling that is to be read."""
        self._store, self._names = service.store, names
        # For most of a large fleet, choosing its rows costs more than reading the others too.
        is_most = len(names) > max(_MANY_NAMES, len(service.topology.rack_of_node) // 2)
        self._owners = [] if is_most else list(names)
        now_ms = service_ms()
        self._samples_from_ms = service.site.store.earliest_ms(now_ms)
        self._rolled_to_ms = rolled_to_ms(now_ms)

    def fitted(self, span: Span) -> Span:
        """Where samples have expired, no step is shorter than a rollup."""
        is_old = span.start_ms < self._samples_from_ms
        return replace(span, least_step_ms=MINUTE_MS) if is_old else span

    def grids(self, kind: DeviceKind, metrics: Sequence[str], span: Span) -> dict[str, Grid]:
        grids, span = {}, self.fitted(span)
        read = self._store.spreads
        for metric, devices, rows, found in self._ask(read, kind, metrics, span, natural_order):
            grid = grids[metric] = Grid.blank(span, devices)
            if devices:
                counts = _matrix(found["count"])
                is_read = counts > 0
                means = _matrix(found["sum"]) / np.maximum(counts, 1)
                stored = _finite(np.stack([_matrix(found["min"]), _matrix(found["max"]), means]))
                for into, values in zip((grid.min, grid.max, grid.mean), stored, strict=True):
                    for at, row in enumerate(rows.tolist()):  # Spellings share a row.
                        np.copyto(into[row], values[at], where=is_read[at])
        return grids

    def increases(self, counters: Sequence[str], span: Span) -> dict[str, Grid]:
        """Of GPUs, in steps of a minute or more."""
        grids, span = {}, replace(span, least_step_ms=MINUTE_MS)
        read = self._store.increases
        for metric, gpus, rows, found in self._ask(read, "gpu", counters, span, natural_order):
            grid = grids[metric] = Grid.blank(span, gpus)
            if gpus:
                steps = (found["time_ms"].to_numpy() - span.times_ms[0]) // span.step_ms
                grid.increase[rows, steps] = _finite(found["increase"].to_numpy())
        return grids

    def minutes(
        self, metrics: Sequence[str], start_ms: int, end_ms: int
    ) -> dict[str, HeardMinutes]:
        span, heard = Span(start_ms, end_ms, MINUTE_MS), {}
        for metric, gpus, rows, found in self._ask(self._store.minutes, "gpu", metrics, span, str):
            hours = np.zeros((len(gpus), -(-end_ms // HOUR_MS) - start_ms // HOUR_MS), np.int64)
            if gpus:  # A GPU has a row for each spelling, and so mostly one.
                stored = _matrix(found["heard"]).view(np.int64)
                hours[rows] = stored
                twins = np.bincount(rows)[rows] > 1
                np.bitwise_or.at(hours, rows[twins], stored[twins])
            heard[metric] = HeardMinutes(gpus, hours)
        return heard

    def _ask(
        self,
        read: _Read,
        kind: DeviceKind,
        metrics: Sequence[str],
        span: Span,
        order: Callable[[str], Any],
    ) -> Iterator[tuple[str, list[str], Ints, pa.Table]]:
        """One query gives each metric's devices, the device of each of its rows, and those rows."""
        start_ms, end_ms, raw_from_ms = span.start_ms, span.end_ms, 0
        if span.step_ms >= MINUTE_MS:
            end_ms, raw_from_ms = end_ms + -end_ms % MINUTE_MS, self._rolled_to_ms
        selection = Selection.around(start_ms, end_ms, self._owners)
        wanted = Wanted(kind, metrics, selection, Buckets(span.step_ms, (-1,)), raw_from_ms)
        try:
            found = read(wanted, _TIMEOUT_S) if self._names else None  # No owners would mean all.
        except TimeoutError:
            raise HTTPException(503, "the store is slow to answer; try a shorter range") from None
        if not found:
            yield from ((metric, [], np.zeros(0, int), pa.table({})) for metric in metrics)
            return
        stored = found["device"].combine_chunks().dictionary_encode()
        named = [self._name(device) for device in stored.dictionary.to_pylist()]
        devices = sorted(set(filter(None, named)), key=order)
        # Whatever else lies in the range of names has no number.
        number_of = {device: number for number, device in enumerate(devices)}
        numbers = np.array([number_of.get(each, -1) for each in named])[stored.indices.to_numpy()]
        for metric in metrics:
            own = pc.equal(found["metric"], metric).to_numpy() & (numbers >= 0)
            present, rows = np.unique(numbers[own], return_inverse=True)
            yield metric, [devices[each] for each in present.tolist()], rows, found.filter(own)

    def _name(self, device: str) -> str:
        owner = owner_of(device)
        return self._names[owner] + device[len(owner) :] if owner in self._names else ""
