"""NaN stands for what is missing. This fills it in, far faster than `np.nan_to_num` does."""

import numpy as np

from rackwatch.core.arrays import Floats


def filled(values: Floats, otherwise: Floats | float) -> Floats:
    """The values with their NaNs replaced. It may be the same array."""
    missing = np.isnan(values)
    if np.count_nonzero(missing):
        values = values.copy()
        np.copyto(values, otherwise, where=missing)  # Where few are, this beats `np.where`.
    return values
