"""Lets ingest, the detectors and the writer of one process decompress a frame once between them."""

import threading
from collections import OrderedDict

from rackwatch.core import frames

MAX_BYTES = 96 * 2**20  # The writer's wait between inserts, at a million samples a second.

_ENTRY_BYTES = 300  # Python's own, which is most of a small frame's cost.
_KEY_BYTES = 16  # The end of the compressed bytes has their checksum, and is quick to hash.


class FrameCache:
    """A bounded cache of decompressed frames.

    `keep` and `take` each give what `frames.decompress` would. Safe to share between threads.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.held_bytes = 0
        self._max_bytes = max_bytes
        self._held: OrderedDict[bytes, tuple[bytes, bytes]] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, compressed: bytes) -> bytes:
        """For a reader that others follow. The oldest matrices make room."""
        key = compressed[-_KEY_BYTES:]
        if (held := self._held.get(key)) and held[0] == compressed:
            return held[1]
        matrix = frames.decompress(compressed)
        with self._lock:
            if key not in self._held:
                self._held[key] = entry = compressed, matrix
                self.held_bytes += _size(entry)
            while self.held_bytes > self._max_bytes:
                self.held_bytes -= _size(self._held.popitem(last=False)[1])
        return matrix

    def take(self, compressed: bytes) -> bytes:
        """For the last reader, which frees the memory."""
        with self._lock:
            if held := self._held.pop(compressed[-_KEY_BYTES:], None):
                self.held_bytes -= _size(held)
        return held[1] if held and held[0] == compressed else frames.decompress(compressed)


def _size(entry: tuple[bytes, bytes]) -> int:
    return _ENTRY_BYTES + len(entry[0]) + len(entry[1])
