"""Series that count by a label, such as an Xid's code, and are left out while they are zero."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats.series import Samples
from rackwatch.core.arrays import Bools, Floats, Ints, extended, extended_at, grouped, numbered

_LEFT_OUT_MS = 120_000  # Longer than a few missed scrapes.
_DEFAULT_WINDOW_MS = 300_000
_ONE_SCRAPE_MS = 1000


class Count(NamedTuple):
    """What one series counts."""

    name: str
    code: int | None  # None for the zero that an exporter gives when it has nothing to count.
    window_ms: int | None  # How far back it counts. None for a total.


class Runs(NamedTuple):
    """Readings of counts. A track is one count on one device, and a run its readings in order."""

    track: Ints  # Its number never changes.
    device: Ints
    counted: Ints  # A place in `Counts.counts`.
    time_ms: Ints
    values: Floats
    before: Floats  # The reading before each. NaN if nothing of the device had been seen.


def window_ms(name: str, labels: Mapping[str, str]) -> int | None:
    if name.lower().endswith("_total"):
        return None
    given = labels.get("window_size_in_ms", "")
    return int(given) if given.isdecimal() and len(given) < 13 else _DEFAULT_WINDOW_MS


def ends_of_runs(track: Ints) -> tuple[Bools, Bools]:
    """Whether each row is the first of its track's, and whether it is the last."""
    is_edge = np.ones(len(track) + 1, bool)
    is_edge[1:-1] = track[1:] != track[:-1]
    return is_edge[:-1], is_edge[1:]


def latest(is_marked: Bools) -> Ints:
    """For each row, the last marked row up to it."""
    return np.maximum.accumulate(np.where(is_marked, np.arange(len(is_marked)), 0))


def left_out(
    time_ms: Ints, present: Bools, is_first: Bools, since_ms: Floats | float
) -> tuple[Bools, Floats]:
    """Where a series has long been absent from its device's readings, and since when it has been.

    `since_ms` carries that into the first row of a run. Both are NaN while the series is present.
    """
    start = latest(is_first | np.append(False, present[:-1]))
    absent_ms = np.where(is_first & ~np.isnan(since_ms), since_ms, time_ms)[start]
    absent_ms[present] = np.nan
    return time_ms - absent_ms >= _LEFT_OUT_MS, absent_ms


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
        self.counts: list[Count] = []
        self._numbers: dict[Count, int] = {}
        self._name: Ints = np.empty(0, np.int64)  # For each count.
        self._tracks: dict[str, dict[int, int]] = defaultdict(dict)  # By device and count.
        self._last_value, self._absent_since_ms = np.empty((2, 0))  # For each track.
        self.forget_series()

    def forget_series(self) -> None:
        self._count: Ints = np.empty(0, np.int64)
        self._has_code: Bools = np.empty(0, bool)

    def add(self, length: int, counts: Mapping[int, Count]) -> None:
        """Takes some more series, and by their places among those, what any of them count."""
        number, has_code = np.full(length, -1), np.zeros(length, bool)
        number[list(counts)] = numbered(counts.values(), self._numbers)
        has_code[list(counts)] = [each.code is not None for each in counts.values()]
        self._count = extended_at(self._count, len(self._has_code), number)
        self._has_code = extended(self._has_code, has_code)
        if len(self._numbers) > len(self.counts):
            self.counts = list(self._numbers)
            self._name = numbered((each.name for each in self.counts), {})

    def is_count(self, series: Ints) -> Bools:
        return np.asarray(self._count[series] >= 0)

    def has_tracks(self, devices: Sequence[str], device: Ints) -> Bools:
        """For each of `device`, whether it has ever counted anything."""
        return among(self._tracks, devices, device)[device]

    def runs(
        self, devices: Sequence[str], device: Ints, samples: Samples, first_ms: Mapping[str, int]
    ) -> Runs | None:
        """`device` is each sample's, and `first_ms` says when each device was first heard."""
        if not self.counts:
            return None
        coded = np.flatnonzero(self._has_code[samples.series])
        known = len(self._last_value)
        self._add_tracks(devices, device[coded], self._count[samples.series[coded]])
        if not self._tracks or not len(rows := np.flatnonzero(self.has_tracks(devices, device))):
            return None
        track, device, counted, time_ms, values, is_own = self._at_each_instant(
            devices, device[rows], samples.take(rows)
        )
        # Until a count first shows it is zero, unless it shows as soon as its device does.
        is_kept = np.ones(len(track), bool)
        for own in rows_by_device(track, track >= known):
            start = own[np.argmax(is_own[own])]
            is_kept[own[0] : start] = False
            is_old = time_ms[start] - first_ms[devices[device[start]]] < _ONE_SCRAPE_MS
            self._last_value[track[start]] = np.nan if is_old else 0
        runs = Runs(track, device, counted, time_ms, values, np.empty(len(track)))
        return self._followed(Runs._make(each[is_kept] for each in runs))

    def _add_tracks(self, devices: Sequence[str], device: Ints, counted: Ints) -> None:
        total = len(self._last_value)
        firsts = grouped(device, counted)[0]
        for at, count in zip(device[firsts].tolist(), counted[firsts].tolist(), strict=True):
            total += self._tracks[devices[at]].setdefault(count, total) == total
        if more := [np.nan] * (total - len(self._last_value)):
            self._last_value = extended(self._last_value, more)
            self._absent_since_ms = extended(self._absent_since_ms, more)

    def _at_each_instant(
        self, devices: Sequence[str], device: Ints, samples: Samples
    ) -> tuple[Ints, Ints, Ints, Ints, Floats, Bools]:
        """The fields of `Runs` up to its values, for every instant at which a device was read.

        The last array says whether a value is the count's own. A count that is missing where others
        of its name are given is zero.
        """
        firsts, instant = grouped(device, samples.time_ms)
        heard, starts, sizes = np.unique(device[firsts], return_index=True, return_counts=True)
        tracks = (self._tracks[devices[at]].items() for at in heard.tolist())
        place, counted, track = np.array(
            [(place, *pair) for place, own in enumerate(tracks) for pair in own]
        ).T
        sizes = sizes[place]
        at = np.arange(sizes.sum()) + np.repeat(starts[place] + sizes - np.cumsum(sizes), sizes)
        track, counted = np.repeat(track, sizes), np.repeat(counted, sizes)

        rows = np.flatnonzero(self.is_count(samples.series))
        given, values = self._count[samples.series[rows]], samples.values[rows]
        keys, wanted = instant[rows] * len(self.counts), at * len(self.counts)
        own = _greatest(keys + given, values, wanted + counted)
        of_name = _greatest(keys + self._name[given], values, wanted + self._name[counted])
        values = np.where(np.isnan(own) & ~np.isnan(of_name), 0, own)
        rows = firsts[at]
        return track, device[rows], counted, samples.time_ms[rows], values, ~np.isnan(own)

    def _followed(self, runs: Runs) -> Runs:
        """With zeros where a count has long been left out, no NaN, and the readings before."""
        is_first, is_last = ends_of_runs(runs.track)
        present, since_ms = ~np.isnan(runs.values), self._absent_since_ms[runs.track]
        gone, since_ms = left_out(runs.time_ms, present, is_first, since_ms)
        self._absent_since_ms[runs.track[is_last]] = since_ms[is_last]
        runs.values[gone] = 0
        is_known = present | gone
        runs = Runs._make(each[is_known] for each in runs)
        is_first, is_last = ends_of_runs(runs.track)
        runs.before[1:] = runs.values[:-1]
        runs.before[is_first] = self._last_value[runs.track[is_first]]
        self._last_value[runs.track[is_last]] = runs.values[is_last]
        return runs


def _greatest(keys: Ints, values: Floats, wanted: Ints) -> Floats:
    """For each wanted key, the greatest of the values that have it, or NaN."""
    firsts, group = grouped(np.concatenate([keys, wanted]))
    greatest = np.full(len(firsts), np.nan)
    np.fmax.at(greatest, group[: len(keys)], values)
    return greatest[group[len(keys) :]]
