"""Statistics over peers, such as the GPUs of each node, for all groups at once."""

from collections.abc import Callable

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.models.missing import filled


class Groups:
    """A division of devices into groups of peers, for statistics over all groups at once.

    Each method works along the last axis, and gives every member its own group's result.
    """

    def __init__(self, labels: Ints) -> None:
        order = np.argsort(labels, kind="stable")
        _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
        # Groups of one size make a rectangle, which numpy can sort in one call.
        self._members = [
            order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)
        ]
        self._group = np.empty(len(labels), np.int64)  # Counted through all the rectangles.
        counted = 0
        for members in self._members:
            self._group[members] = counted + np.arange(len(members))[:, None]
            counted += len(members)

    def _each(self, values: Floats, statistic: Callable[[Floats], Floats]) -> Floats:
        """`statistic` takes a row for each group, which it may change, and gives a number."""
        found = [np.empty((*values.shape[:-1], 0))]
        for members in self._members:
            rows = values.take(members, axis=-1)
            found.append(statistic(rows.reshape(-1, members.shape[1])).reshape(rows.shape[:-1]))
        return np.concatenate(found, axis=-1).take(self._group, axis=-1)

    def total(self, values: Floats | Bools) -> Floats:
        """NaN counts as zero."""
        return self._each(filled(np.asarray(values, float), 0), lambda rows: rows.sum(axis=1))

    def median(self, values: Floats, at_least: int = 1) -> Floats:
        """Of the members that are not NaN, if there are enough of them."""

        def median(rows: Floats) -> Floats:
            rows.sort()
            count, row = rows.shape[1] - np.isnan(rows).sum(axis=1), np.arange(len(rows))
            middle: Floats = (rows[row, (count - 1) // 2] + rows[row, count // 2]) / 2
            middle[count < at_least] = np.nan
            return middle

        return self._each(values, median)

    def median_of_others(self, values: Floats, at_least: int = 1) -> Floats:
        """The median without a member's own value, which would hide it in a small group.

        A member that is NaN gets NaN.
        """
        result = np.empty(values.shape)
        for members in self._members:
            own = values.take(members, axis=-1).reshape(-1, members.shape[1])
            ordered = np.sort(own, axis=1)
            others = (~np.isnan(own)).sum(axis=1, keepdims=True) - 1
            middle, row = np.zeros(own.shape), np.arange(len(own))[:, None]
            for place in ((others - 1) // 2, others // 2):
                at, after = ordered[row, place], ordered[row, (place + 1) % members.shape[1]]
                middle += np.where(own <= at, after, at) / 2
            middle[np.isnan(own) | (others < at_least)] = np.nan
            result[..., members] = middle.reshape(*values.shape[:-1], *members.shape)
        return result

    def second_highest(self, values: Floats) -> Floats:
        """The most that two members reach. NaN unless two are known."""

        def second(rows: Floats) -> Floats:
            return -np.sort(-rows)[:, 1] if rows.shape[1] > 1 else np.full(len(rows), np.nan)

        return self._each(values, second)

    def highest(self, values: Floats) -> Floats:
        """Of the members that are not NaN."""
        return self._each(values, lambda rows: np.fmax.reduce(rows, axis=1))
