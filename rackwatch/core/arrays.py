"""Names for the array types in use."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

T = TypeVar("T", bound=np.generic)


def extended(array: NDArray[T], more: Sequence[object]) -> NDArray[T]:
    """A longer array of the same type. In one of floats, None is NaN."""
    return np.concatenate([array, np.array(more, array.dtype)])
