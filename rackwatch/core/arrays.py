"""Names for the array types in use, and the ways to lengthen, number and group rows."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

T = TypeVar("T", bound=np.generic)
K = TypeVar("K", bound=Hashable)

_MANY_ROWS = 500


def extended(array: NDArray[T], more: Sequence[object] | NDArray[np.generic]) -> NDArray[T]:
    """A longer array of the same type. In one of floats, None is NaN."""
    return np.concatenate([array, np.asarray(more, array.dtype)])


def extended_at(array: NDArray[T], start: int, more: NDArray[np.generic]) -> NDArray[T]:
    """`extended` for a long array that grows often. It has room to spare, which holds zeros."""
    if (end := start + len(more)) > len(array):
        array = extended(array[:start], np.zeros(len(more) + start // 4, array.dtype))
    array[start:end] = more
    return array


def numbered(keys: Iterable[K], numbers: dict[K, int]) -> Ints:
    """Each key's number. `numbers` gains the keys that are new."""
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def looked_up(places: Ints, number_at: Callable[[int], int]) -> Ints:
    """Each place's number, with one call for each place that is used."""
    numbers = np.bincount(places)
    used = np.flatnonzero(numbers)
    numbers[used] = [*map(number_at, used.tolist())]
    return numbers[places]


def grouped(*columns: Ints) -> tuple[Ints, Ints]:
    """The first of each group of equal rows, sorted by column after column; each row's group."""
    length = len(columns[0])
    starts, group = np.ones(length, bool), np.empty(length, np.int64)
    if length >= _MANY_ROWS and (packed := _packed(columns)) is not None:
        packed.sort()
        order, keys = packed & (2 ** length.bit_length() - 1), packed >> length.bit_length()
        starts[1:] = keys[1:] != keys[:-1]
    else:
        order = np.lexsort(columns[::-1])
        rows = np.array(columns)[:, order]
        starts[1:] = (rows[:, 1:] != rows[:, :-1]).any(axis=0)
    group[order] = np.cumsum(starts) - 1
    return order[starts], group


def _packed(columns: Sequence[Ints]) -> Ints | None:
    """Each row and its place as one number, if they fit. Those sort many times faster."""
    packed, bits = np.arange(len(columns[0])), len(columns[0]).bit_length()
    for column in reversed(columns):
        low, high = int(column.min()), int(column.max())
        if bits + (high - low).bit_length() > 63:
            return None
        if high > low:
            packed |= (column.astype(np.int64, copy=False) - low) << bits
            bits += (high - low).bit_length()
    return packed


def alike(*columns: Ints) -> tuple[Ints, Ints]:
    """As `grouped`, with the groups in the order in which they first come."""
    firsts, group = grouped(*columns)
    order, rank = np.argsort(firsts), np.empty_like(firsts)
    rank[order] = np.arange(len(order))
    return firsts[order], rank[group]
