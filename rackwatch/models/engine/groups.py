"""Statistics over peers, such as the GPUs of each node, for all groups at once."""

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints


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

    def total(self, values: Floats | Bools) -> Floats:
        """NaN counts as zero."""
        result = np.empty(values.shape)
        for members in self._members:
            result[..., members] = np.nansum(values[..., members], axis=-1, keepdims=True)
        return result

    def median(self, values: Floats, at_least: int = 1) -> Floats:
        """Of the members that are not NaN, if there are enough of them."""
        result = np.empty(values.shape)
        for members in self._members:
            ordered = np.sort(values[..., members], axis=-1).reshape(-1, members.shape[1])
            count = members.shape[1] - np.isnan(ordered).sum(axis=1)
            row = np.arange(len(ordered))
            middle = (ordered[row, (count - 1) // 2] + ordered[row, count // 2]) / 2
            middle[count < at_least] = np.nan
            result[..., members] = middle.reshape(*values.shape[:-1], len(members), 1)
        return result

    def median_of_others(self, values: Floats, at_least: int = 1) -> Floats:
        """The median without a member's own value, which would hide it in a small group.

        A member that is NaN gets NaN.
        """
        result = np.empty(values.shape)
        for members in self._members:
            own = values[..., members].reshape(-1, members.shape[1])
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
        result = np.full(values.shape, np.nan)
        for members in self._members:
            if members.shape[1] > 1:
                result[..., members] = -np.sort(-values[..., members], axis=-1)[..., 1:2]
        return result

    def highest(self, values: Floats) -> Floats:
        """Of the members that are not NaN."""
        result = np.empty(values.shape)
        for members in self._members:
            result[..., members] = np.fmax.reduce(values[..., members], axis=-1, keepdims=True)
        return result
