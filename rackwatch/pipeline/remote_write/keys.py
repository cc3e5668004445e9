"""Keys, each a number that stands for a series' labels within one process, and tables of them."""

import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rackwatch.core.arrays import Ints

Bytes = NDArray[np.uint8]

ABSENT = -1

_LONGEST_BYTES = 1024  # Longer strings are rare, and are hashed one by one.
_AT_ONCE = 2048  # Strings. More would gain little, and outgrow the processor's cache.
_LOW, _HIGH = np.frombuffer(secrets.token_bytes(2 * _LONGEST_BYTES), np.uint64).reshape(2, -1)
_LENGTH = np.int64(secrets.randbits(63) | 1)
_MASK = np.repeat(np.array([255, 0], np.uint8), _LONGEST_BYTES)


def windows(data: Bytes, starts: Ints, width: int) -> Bytes:
    """A matrix of the `width` bytes from each start on, with zeros past the end of the data."""
    edge = len(data) - width
    if edge < 0:
        return windows(np.append(data, np.zeros(width, np.uint8)), starts, width)
    every: NDArray[Any] = np.ndarray(edge + 1, f"V{width}", data, strides=1)
    rows: Bytes = every[np.minimum(starts, edge)].view(np.uint8).reshape(-1, width)
    if len(late := np.flatnonzero(starts > edge)):
        padded = np.append(data[edge:], np.zeros(width, np.uint8))
        rows[late] = windows(padded, starts[late] - edge, width)
    return rows


def keys_of(data: Bytes, starts: Ints, ends: Ints) -> Ints:
    """A key for each of some strings in `data`.

    It is a multilinear hash: the sum of the string's 32-bit words, each times a secret number of
    64 bits (Lemire and Kaser, "Strongly universal string hashing is fast"). Whatever two strings
    are, the chance that they share a key is at most 2**-33. For two that differ here and there, as
    two devices' labels do, it is about 2**-64.
    """
    lengths = ends - starts
    keys, short = lengths * _LENGTH, np.where(lengths > _LONGEST_BYTES, 0, lengths)
    for first in range(0, len(keys), _AT_ONCE):
        own = slice(first, first + _AT_ONCE)
        width = 8 * (max(int(short[own].max()) - 1, 0) // 8 + 1)
        words = windows(data, starts[own], width).view(np.uint64)
        shared = int(short[own].min()) // 8  # Words that every one of them fills.
        if masked := width - 8 * shared:
            mask = windows(_MASK, _LONGEST_BYTES + 8 * shared - short[own], masked)
            words[:, shared:] &= mask.view(np.uint64)
        keys[own] += np.einsum("ij,j", words, _LOW[: width // 8]).view(np.int64)
        words >>= 32  # In the sum above, a word's high bits reach too few of the key's.
        keys[own] += np.einsum("ij,j", words, _HIGH[: width // 8]).view(np.int64)
    for at in np.flatnonzero(lengths > _LONGEST_BYTES):
        keys[at] = hash(data[starts[at] : ends[at]].tobytes())
    return keys


class KeyTable:
    """A hash table from keys to numbers, which takes whole arrays of them at once."""

    def __init__(self) -> None:
        self._allot(10)
        self._hinted: Ints = np.full((1, 2), ABSENT)  # For each hint, its last key and number.

    def _allot(self, bits: int) -> None:
        self._bits, self._count = bits, 0
        self._slots = np.full((2**bits, 2), ABSENT)  # A key and its number share a cache line.

    def __len__(self) -> int:
        return self._count

    def find(self, keys: Ints) -> Ints:
        """Each key's number, or `ABSENT`."""
        return self._probe(keys)[1]

    def find_by_hints(self, keys: Ints, hints: Ints) -> Ints:
        """As `find`, and quicker where a key has the same hint as before.

        A hint is a small number, or `ABSENT`. Neighbours' hints lie together in memory, as their
        slots do not.
        """
        if (count := hints.max(initial=0) + 2) > len(self._hinted):  # The last is for `ABSENT`.
            self._hinted = np.resize(self._hinted, (count + count // 4, 2))
        entries = self._hinted.take(hints, axis=0)
        held, numbers = entries[:, 0], entries[:, 1]
        if len(rows := ((held != keys) | (numbers == ABSENT)).nonzero()[0]):
            held[rows], numbers[rows] = keys[rows], self.find(keys[rows])
            self._hinted[hints[rows]] = entries[rows]
        return numbers

    def add(self, keys: Ints, numbers: Ints | int) -> None:
        """A key that is there already keeps its number."""
        entries = np.column_stack(np.broadcast_arrays(keys, numbers))
        if 3 * (self._count + len(keys)) > len(self._slots):
            held = self._slots[self._slots[:, 1] != ABSENT]
            self._allot((3 * (self._count + len(keys))).bit_length())
            self._insert(held)
        self._insert(entries)

    def _insert(self, entries: Ints) -> None:
        while len(entries):
            slot, number = self._probe(entries[:, 0])
            slot, entries = slot[number == ABSENT], entries[number == ABSENT]
            # Of those that want one slot, one marks it as its own, and the rest look again.
            self._slots[slot, 0] = mark = np.arange(len(slot))
            won = self._slots[slot, 0] == mark
            self._slots[slot[won]] = entries[won]
            self._count += int(np.count_nonzero(won))
            entries = entries[~won]

    def _probe(self, keys: Ints) -> tuple[Ints, Ints]:
        """Each key's slot, or the free one that it would get, and the number there."""
        last = len(self._slots) - 1
        slot = keys >> 64 - self._bits & last
        held, number = self._slots.take(slot, axis=0).T
        rows = np.flatnonzero((held != keys) & (number != ABSENT))
        while len(rows):
            sought = keys[rows]
            slot[rows] = further = slot[rows] + (sought >> 16 | 1) & last
            held, found = self._slots.take(further, axis=0).T
            number[rows] = found
            rows = rows[(held != sought) & (found != ABSENT)]
        return slot, number
