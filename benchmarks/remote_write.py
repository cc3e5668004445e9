"""Blocks as Prometheus remote write 1.0 requests, made fast enough to keep a server busy."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import cramjam
import numpy as np

from rackwatch.core.blocks import Block

PATH = "/api/v1/write"
HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}

_TIME_BYTES = 6  # As a varint, from 1971 to 2109.
_SAMPLE = b"\x12\x10\x09" + bytes(8) + b"\x10" + bytes(_TIME_BYTES)  # A value, then a time.


def varint(number: int) -> bytes:
    low = number & 127
    return bytes([low]) if number == low else bytes([low | 128]) + varint(number >> 7)


@lru_cache(4096)
def _head(number: int, size: int) -> bytes:
    return bytes([number << 3 | 2]) + varint(size)


def field(number: int, content: bytes) -> bytes:
    return _head(number, len(content)) + content


def label(name: str, value: str) -> bytes:
    return field(1, field(1, name.encode()) + field(2, value.encode()))


class Encoder:
    """A series has the fewest labels that can name it: `KIND_METRIC{device="…"}`."""

    def __init__(self) -> None:
        self._templates = {}

    def requests(self, readings: Sequence[Sequence[Block]], count: int) -> list[bytes]:
        """The samples, shared evenly between `count` requests, with each series in one piece.

        Every reading must have the same series, in the same blocks.
        """
        texts, ends = zip(*map(self._fill, zip(*readings, strict=True)), strict=True)
        offsets = itertools.accumulate(map(len, texts), initial=0)
        edges = np.concatenate([[0], *(e + at for e, at in zip(ends, offsets, strict=False))])
        cuts = edges[np.linspace(0, len(edges) - 1, count + 1).astype(int)]
        text = memoryview(b"".join(texts))
        return [bytes(cramjam.snappy.compress_raw(text[a:b])) for a, b in itertools.pairwise(cuts)]

    def _fill(self, blocks: Sequence[Block]) -> tuple[bytes, np.ndarray]:
        """The blocks' series end to end, and where each ends."""
        first, blank = blocks[0], _SAMPLE * len(blocks)
        rows, columns = np.nonzero(present := ~np.isnan(first.values))
        key = (first.schema, first.devices, first.device_index.tobytes(), present.tobytes(), blank)
        if key not in self._templates:
            names = [label("__name__", f"{first.schema.kind}_{m}") for m in first.schema.metrics]
            devices = [label("device", first.devices[i]) + blank for i in first.device_index]
            series = [field(1, names[c] + devices[r]) for r, c in zip(rows, columns, strict=True)]
            text = np.frombuffer(bytearray().join(series), np.uint8)
            self._templates[key] = text, np.cumsum([len(each) for each in series])
        text, ends = self._templates[key]
        windows = np.lib.stride_tricks.sliding_window_view
        for later, block in enumerate(reversed(blocks)):
            varints = block.time_ms[:, None] >> 7 * np.arange(_TIME_BYTES) & 127
            varints[:, :-1] |= 128
            values = block.values[present].astype("<f8").view(np.uint8).reshape(-1, 8)
            times_at = ends - later * len(_SAMPLE) - _TIME_BYTES
            windows(text, 8, writeable=True)[times_at - 9] = values
            windows(text, _TIME_BYTES, writeable=True)[times_at] = varints[rows]
        return text.tobytes(), ends
