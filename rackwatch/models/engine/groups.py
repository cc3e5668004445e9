"""Statistics over peers, such as the GPUs of each node, for all groups at once."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.models.missing import filled

_FEW_MEMBERS = 8
_GROUPS_PER_SWAP = 64  # With so many, swapping whole rows beats sorting group by group.


class Groups:
    """A division of devices into groups of peers, for statistics over all groups at once.

    Each method works along the last axis, and gives every member its own group's result.

    Groups of one size make a rectangle, with a column for each, since NumPy is slow along short
    rows. The groups are numbered through all the rectangles.
    """

    def __init__(self, labels: Ints) -> None:
        order, is_edge = np.argsort(labels, kind="stable"), np.ones(len(labels) + 1, bool)
        ordered = labels[order]
        is_edge[1:-1] = ordered[1:] != ordered[:-1]
        edges = is_edge.nonzero()[0]
        starts, sizes = edges[:-1], edges[1:] - edges[:-1]
        self._rectangles: list[tuple[slice, Ints]] = []  # The groups of each, and their members.
        self._group = np.empty(len(labels), np.int64)
        self._count = 0
        for size in np.bincount(sizes).nonzero()[0]:
            members = order[starts[sizes == size] + np.arange(size)[:, None]]
            first, self._count = self._count, self._count + members.shape[1]
            self._group[members] = np.arange(first, self._count)
            self._rectangles.append((slice(first, self._count), members))

    def _each(self, values: Floats, statistic: Callable[[Floats], Floats], *shape: int) -> Floats:
        """For each row of `values` and each group, a number or an array of `shape`.

        `statistic` takes those rows' rectangles, which it may change.
        """
        rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
        found = np.empty((*shape, len(rows), self._count))
        for groups, members in self._rectangles:
            found[..., groups] = statistic(rows.take(members, axis=1))
        return found

    def _shared(self, values: Floats, statistic: Callable[[Floats], Floats]) -> Floats:
        return self._each(values, statistic).take(self._group, axis=1).reshape(values.shape)

    def total(self, values: Floats | Bools) -> Floats:
        """NaN counts as zero."""
        rows = filled(np.asarray(values, float), 0)
        cells = self._cells(math.prod(values.shape[:-1])).ravel()
        sums = np.bincount(cells, rows.ravel()).astype(float, copy=False)
        return sums.take(cells).reshape(values.shape)

    def _cells(self, rows: int) -> Ints:
        """Each member's place in a flattened grid of groups."""
        return self._group + self._count * np.arange(rows)[:, None]

    def median(self, values: Floats, at_least: int = 1) -> Floats:
        """Of the members that are not NaN, if there are enough of them."""

        def median(laid: Floats) -> Floats:
            count = _sort(laid)
            low, high = _ranked(laid, count - 1 >> 1, count >> 1)
            return np.where(count < at_least, np.nan, (low + high) / 2)

        return self._shared(values, median)

    def low_median(self, values: Floats) -> Floats:
        """The middle member that is not NaN, or the lower of the two."""
        return self._shared(
            values, lambda laid: _ranked(laid, np.maximum(_sort(laid) - 1, 0) >> 1)[0]
        )

    def median_of_others(self, values: Floats, at_least: int = 1) -> Floats:
        """The median without a member's own value, which would hide it in a small group.

        A member that is NaN gets NaN.
        """

        def medians(laid: Floats) -> Floats:
            """For those up to `low`, those up to `high` and the rest; and then those two."""
            others = _sort(laid) - 1
            lower, upper = others - 1 >> 1, others >> 1
            low, high, after_low, after_high = _ranked(laid, lower, upper, lower + 1, upper + 1)
            half = np.where(others < at_least, np.nan, 0.5)
            sums = after_low + after_high, low + after_high, low + high
            return np.array([*(half * each for each in sums), low, high])

        found = self._each(values, medians, 5)
        cells = self._cells(found.shape[1]).reshape(values.shape)
        passed = np.add(values > found[3].take(cells), values > found[4].take(cells), dtype=int)
        middle: Floats = found.take(cells + passed * found[0].size)
        middle[np.isnan(values)] = np.nan
        return middle

    def second_highest(self, values: Floats) -> Floats:
        """The most that two members reach. NaN unless two are known."""

        def second(laid: Floats) -> Floats:
            count = _sort(laid)
            return np.where(count < 2, np.nan, _ranked(laid, count - 2)[0])

        return self._shared(values, second)

    def highest(self, values: Floats) -> Floats:
        """Of the members that are not NaN."""
        return self._shared(values, lambda laid: np.fmax.reduce(laid, axis=1))


def _sort(laid: Floats) -> Ints:
    """Sorts each column of some rectangles, with NaN last, and counts its numbers."""
    rectangles, size, groups = laid.shape
    missing = np.isnan(laid)
    if size > _FEW_MEMBERS or rectangles * groups < _GROUPS_PER_SWAP * len(_swaps(size)):
        laid.sort(axis=1)
    else:
        rows = list(laid.swapaxes(0, 1))
        for i, j in _swaps(size):
            rows[i], rows[j] = np.fmin(rows[i], rows[j]), np.maximum(rows[i], rows[j])
        np.stack(rows, axis=1, out=laid)
    if not np.count_nonzero(missing):
        return np.full((rectangles, groups), size)
    count: Ints = size - missing.sum(axis=1)
    return count


@cache
def _swaps(size: int) -> list[tuple[int, int]]:
    """The pairs of places that, put in order one after another, sort any list of this size.

    It is Batcher's network for eight, less the places that a shorter list lacks.
    """
    network = "01 23 45 67 02 13 46 57 12 56 04 15 26 37 24 35 12 34 56"
    return [(int(pair[0]), int(pair[1])) for pair in network.split() if int(pair[1]) < size]


def _ranked(laid: Floats, *ranks: Ints) -> list[Floats]:
    """Each sorted column's values at these places. One that it lacks gives any value."""
    rows, size, groups = laid.shape
    tops = np.arange(rows)[:, None] * (size * groups) + np.arange(groups)
    return [laid.take(tops + rank * groups, mode="clip") for rank in ranks]
