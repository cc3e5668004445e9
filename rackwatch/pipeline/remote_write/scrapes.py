"""Puts each scrape together again, after remote write has dealt its series to many requests."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats.series import Samples, joined
from rackwatch.core.arrays import Bools, Ints, extended, extended_at, grouped, numbered

PATIENCE_MS = 10_000  # Prometheus keeps a sample back for up to five seconds.
MOST_PATIENCE_MS = 40_000  # What is much older on arrival no longer counts as the present.

_STALE = 0x7FF0000000000002  # The bits of the NaN which says that a series has ended.
_NEVER, _ALWAYS = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class _Held(NamedTuple):
    """Samples that wait, each with the time and the request in which it came."""

    samples: Samples
    came_ms: Ints
    request: Ints

    def take(self, rows: Bools) -> "_Held":
        return _Held(self.samples.take(rows), self.came_ms[rows], self.request[rows])

    def followed_by(self, later: "_Held") -> "_Held":
        if not len(self.request):
            return later
        came_ms, request = (
            np.append(self.came_ms, later.came_ms),
            np.append(self.request, later.request),
        )
        return _Held(joined([self.samples, later.samples]), came_ms, request)


def _joined(requests: Sequence[tuple[Samples, int, int]]) -> _Held:
    """Takes each one's samples, time and number."""
    none = np.empty(0, np.int64)
    samples, came_ms, request = zip(
        (Samples(none, none, np.empty(0)), 0, 0), *requests, strict=True
    )
    counts = [len(each.series) for each in samples]
    return _Held(joined(samples), np.repeat(came_ms, counts), np.repeat(request, counts))


class Scrapes:
    """A waiting room for samples. A target's leave it in order, and a whole scrape at a time.

    A scrape is whole once every series that its target had before has reached its time. If that
    does not happen, or the target's series are changing, it leaves when patience runs out.
    """

    def __init__(self) -> None:
        self._targets: dict[Hashable, int] = {}
        self._fresh: list[tuple[Samples, int, int]] = []  # Since the last release.
        self._held = _joined([])
        self._series_count = 0
        # For each series:
        self._target, self._reached_ms = np.empty((2, 0), np.int64)
        self._is_awaited: Bools = np.empty(0, bool)
        # For each target:
        self._left_ms, self._settled_ms, self._patience_ms = np.empty((3, 0), np.int64)
        self._has_awaited: Bools = np.empty(0, bool)
        self._is_stirred: Bools = np.empty(0, bool)  # Whether the next release must look at it.

    @property
    def count(self) -> int:
        """Of the samples that wait."""
        return len(self._held.request) + sum(len(samples.series) for samples, _, _ in self._fresh)

    @property
    def oldest_request(self) -> int | None:
        if len(self._held.request):
            return int(self._held.request[0])
        return self._fresh[0][2] if self._fresh else None

    @property
    def awaited(self) -> int:
        """How many series are alive."""
        return int(np.count_nonzero(self._is_awaited))

    def add_series(self, targets: Sequence[Hashable], target: Ints) -> None:
        """Takes some more series. `target` is each one's place in `targets`."""
        before, count = len(self._targets), self._series_count
        self._series_count += len(target)
        self._target = extended_at(self._target, count, numbered(targets, self._targets)[target])
        self._reached_ms = extended_at(self._reached_ms, count, np.full(len(target), _NEVER))
        self._is_awaited = extended_at(self._is_awaited, count, np.zeros(len(target), bool))
        new = len(self._targets) - before
        self._left_ms = extended(self._left_ms, [_NEVER] * new)
        self._settled_ms = extended(self._settled_ms, [_NEVER] * new)
        self._patience_ms = extended(self._patience_ms, [PATIENCE_MS] * new)
        self._has_awaited = extended(self._has_awaited, [False] * new)
        self._is_stirred = extended(self._is_stirred, [False] * new)

    def hold(self, samples: Samples, request: int, now_ms: int) -> None:
        if len(samples.series):
            self._fresh.append((samples, now_ms, request))

    def _admitted(self, fresh: _Held) -> _Held:
        """Notes how far their series have come, and gives those that are readings."""
        series, time_ms, values = fresh.samples
        target, has_ended = self._target[series], values.view(np.int64) == _STALE
        is_news = time_ms > self._reached_ms[series]
        # A sender that was slower than we were patient will be so again.
        if len(hurried := target[is_news & (time_ms <= self._left_ms[target])]):
            longer_ms = np.minimum(2 * self._patience_ms[hurried], MOST_PATIENCE_MS)
            self._patience_ms[hurried] = longer_ms
        # Nothing tells how many series a new target has, or what takes an ended one's place.
        of_new = np.flatnonzero(~self._has_awaited[target])
        changing = np.append(of_new[grouped(target[of_new])[0]], np.flatnonzero(has_ended))
        np.maximum.at(self._settled_ms, target[changing], fresh.came_ms[changing] + PATIENCE_MS)
        self._is_stirred[target] = True
        np.maximum.at(self._reached_ms, series, time_ms)
        is_latest = is_news & (time_ms == self._reached_ms[series])
        self._is_awaited[series[is_latest]] = ~has_ended[is_latest]
        is_kept = np.isfinite(values)
        return fresh if is_kept.all() else fresh.take(is_kept)

    def release(self, now_ms: int, *, everything: bool = False) -> Samples:
        """The samples that need wait no longer."""
        held = self._held.followed_by(self._admitted(_joined(self._fresh)))
        self._fresh, is_stirred = [], self._is_stirred
        time_ms, target = held.samples.time_ms, self._target[held.samples.series]
        awaited = np.flatnonzero(self._is_awaited & is_stirred[self._target])
        reached_ms, awaiting = self._reached_ms[awaited], self._target[awaited]
        whole_ms = np.full(len(self._targets), _ALWAYS)
        np.minimum.at(whole_ms, awaiting, reached_ms)
        self._has_awaited[is_stirred] = whole_ms[is_stirred] != _ALWAYS
        whole_ms[now_ms < self._settled_ms] = _NEVER
        is_overdue = now_ms - held.came_ms >= self._patience_ms[target]
        is_due = (time_ms <= whole_ms[target]) | is_overdue | everything
        until_ms = np.full(len(self._targets), _NEVER)
        np.maximum.at(until_ms, target, np.where(is_due, time_ms, _NEVER))
        # A series that has kept others waiting in vain is not waited for until it comes again.
        is_vain = reached_ms < until_ms[awaiting]
        self._is_awaited[awaited[is_vain]] = False
        self._left_ms = np.maximum(self._left_ms, until_ms)
        stays = time_ms > until_ms[target]
        is_stirred[:] = False
        is_stirred[awaiting[is_vain]] = is_stirred[target[stays]] = True
        self._held = held.take(stays)
        return held.samples.take(~stays) if stays.any() else held.samples
