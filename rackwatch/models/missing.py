"""Ways to make and to fill in what is missing from a grid, which is NaN."""

import numpy as np

from rackwatch.core.arrays import Floats

LOOP_ROWS = 16  # Up to this many rows, a loop over them beats numpy's accumulate.


def filled(values: Floats, otherwise: Floats | float) -> Floats:
    """The values with their NaNs replaced. It may be the same array."""
    missing = np.isnan(values)
    if np.count_nonzero(missing):
        values = values.copy()
        np.copyto(values, otherwise, where=missing)  # Where few are, this beats `np.where`.
    return values


def finite(values: Floats) -> Floats:
    """An infinity would stay in a memory for ever. NaN starts it again."""
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if np.count_nonzero(infinite) else values


def fill_down(grid: Floats) -> Floats:
    """Fills each gap, in place, with the last number above it."""
    missing = np.isnan(grid)
    if not np.count_nonzero(missing[1:]):
        return grid
    if len(grid) <= LOOP_ROWS:
        for row in range(1, len(grid)):
            np.copyto(grid[row], grid[row - 1], where=missing[row])
    else:
        gappy = np.flatnonzero(missing[1:].any(axis=0))
        source = np.where(missing[:, gappy], 0, np.arange(len(grid))[:, None])
        grid[:, gappy] = grid[np.maximum.accumulate(source), gappy]
    return grid
