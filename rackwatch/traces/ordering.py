"""Puts recordings in time order in bounded memory, however they were sorted and however many."""

import pickle
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np

from rackwatch.core.blocks import Block
from rackwatch.core.records import Event, Inventory

_PAGE_ROWS = 16_384
_IN_MEMORY_BYTES = 64 * 2**20

Entry = Block | Event | Inventory


class Pages:
    """A store of short sorted runs on disk, which gives them back by their first instant.

    Once a page that starts at some time has been given, nothing earlier is still to come.
    """

    def __init__(self) -> None:
        # Pickle is safe here: the file has no name, and only this object ever writes it.
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._index: list[tuple[int, int]] = []  # Each page's first instant, and its position.

    def add(self, entry: Entry) -> None:
        if not isinstance(entry, Block):
            self._write(entry.time_ms, entry)
            return
        if (np.diff(entry.time_ms) < 0).any():
            entry = entry.take(np.argsort(entry.time_ms, kind="stable"))
        for start in range(0, len(entry), _PAGE_ROWS):
            page = entry.take(slice(start, start + _PAGE_ROWS))
            self._write(int(page.time_ms[0]), page)

    def _write(self, first_ms: int, entry: Entry) -> None:
        self._index.append((first_ms, self._file.tell()))
        pickle.dump(entry, self._file, pickle.HIGHEST_PROTOCOL)

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[tuple[int, Entry]]:
        for first_ms, position in sorted(self._index):
            self._file.seek(position)
            yield first_ms, pickle.load(self._file)

    def close(self) -> None:
        self._file.close()
