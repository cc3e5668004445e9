"""Series that count by a label, such as an Xid's code, and are left out while they are zero."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats.series import Samples
from rackwatch.core.arrays import Bools, Floats, Ints, extended, numbered

_LEFT_OUT_MS = 120_000  # Longer than a few missed scrapes.
_DEFAULT_WINDOW_MS = 300_000
_ONE_SCRAPE_MS = 1000


class Count(NamedTuple):
    """What one series counts."""

    name: str
    code: int | None  # None for the zero that an exporter gives when it has nothing to count.
    window_ms: int | None  # How far back it counts. None for a total.


class Run(NamedTuple):
    """One count's readings on one device."""

    device: int
    counted: Count
    time_ms: Ints
    values: Floats
    before: Floats  # The reading before each. NaN if nothing of the device had been seen.


@dataclass
class _Memory:
    value: float
    absent_since_ms: int | None = None


def window_ms(name: str, labels: Mapping[str, str]) -> int | None:
    if name.lower().endswith("_total"):
        return None
    given = labels.get("window_size_in_ms", "")
    return int(given) if given.isdecimal() and len(given) < 13 else _DEFAULT_WINDOW_MS


def left_out(time_ms: Ints, present: Bools, since_ms: int | None) -> tuple[Bools, int | None]:
    """Where a series has long been absent from its device's readings, and since when it now is."""
    absent_ms = np.where(np.append(True, present[:-1]), time_ms, 0)
    if since_ms is not None:
        absent_ms[0] = since_ms
    absent_ms = np.maximum.accumulate(absent_ms)
    gone = ~present & (time_ms - absent_ms >= _LEFT_OUT_MS)
    return gone, None if present[-1] else int(absent_ms[-1])


def among(names: Container[str], devices: Sequence[str], device: Ints) -> Bools:
    """For each of the devices, whether it is in `device` and has one of the names."""
    found = np.zeros(len(devices), bool)
    found[device] = True
    found[found] = [devices[at] in names for at in np.flatnonzero(found).tolist()]
    return found


def rows_by_device(device: Ints, chosen: Bools) -> list[Ints]:
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(device[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(device[rows])) + 1) if len(rows) else []


class Counts:
    """A follower of counts, which puts back the zeros that their exporter leaves out.

    A count belongs to its device, whichever pods, slices or replicas repeat it.
    """

    def __init__(self) -> None:
        self._memory: dict[str, dict[Count, _Memory]] = defaultdict(dict)
        self.forget_series()

    def forget_series(self) -> None:
        self._counts: dict[Count, int] = {}
        self._count: Ints = np.empty(0, np.int64)
        self._has_code: Bools = np.empty(0, bool)

    def add(self, length: int, counts: Mapping[int, Count]) -> None:
        """Takes some more series, and by their places among those, what any of them count."""
        number, has_code = np.full(length, -1), np.zeros(length, bool)
        number[list(counts)] = numbered(counts.values(), self._counts)
        has_code[list(counts)] = [each.code is not None for each in counts.values()]
        self._count = extended(self._count, number)
        self._has_code = extended(self._has_code, has_code)

    def runs(
        self, devices: Sequence[str], device: Ints, samples: Samples, first_ms: Mapping[str, int]
    ) -> Iterator[Run]:
        """`device` is each sample's, and `first_ms` says when each device was first heard."""
        if not (self._memory or self._counts):
            return
        coded = self._has_code[samples.series]
        if not (self._memory or coded.any()):
            return
        watched = among(self._memory, devices, device)
        watched[device[coded]] = True
        counts = list(self._counts)
        for own in rows_by_device(device, watched[device]):
            number = int(device[own[0]])
            time_ms, step = np.unique(samples.time_ms[own], return_inverse=True)
            which, values = self._count[samples.series[own]], samples.values[own]
            read = {}
            for at in np.unique(which[which >= 0]).tolist():
                read[counts[at]] = np.full(len(time_ms), np.nan)
                np.fmax.at(read[counts[at]], step[which == at], values[which == at])
            memory = self._memory[devices[number]]
            for count in dict.fromkeys([*memory, *(c for c in read if c.code is not None)]):
                filled, start = _with_zeros(count, read, len(time_ms)), 0
                if count not in memory:
                    # Until it first shows it is zero, unless it shows as soon as its device does.
                    start = int(np.argmax(~np.isnan(read[count])))
                    is_old = time_ms[start] - first_ms[devices[number]] < _ONE_SCRAPE_MS
                    memory[count] = _Memory(np.nan if is_old else 0)
                yield from _run(number, count, time_ms[start:], filled[start:], memory[count])


def _with_zeros(count: Count, read: Mapping[Count, Floats], length: int) -> Floats:
    """A count that is missing where others of its name are given is zero."""
    values = read.get(count, np.full(length, np.nan))
    for other, theirs in read.items():
        if other.name == count.name:
            values = np.where(np.isnan(values) & ~np.isnan(theirs), 0, values)
    return values


def _run(
    device: int, count: Count, time_ms: Ints, values: Floats, memory: _Memory
) -> Iterator[Run]:
    gone, memory.absent_since_ms = left_out(time_ms, ~np.isnan(values), memory.absent_since_ms)
    values = np.where(gone, 0, values)
    known = ~np.isnan(values)
    if known.any():
        values = values[known]
        before, memory.value = np.append(memory.value, values[:-1]), values[-1]
        yield Run(device, count, time_ms[known], values, before)
