"""What the readers of labelled series share: from a parser's samples to items in time order."""

import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO, BinaryIO

import numpy as np

from rackwatch.collectors.formats.assembly import Assembler
from rackwatch.collectors.formats.placement import Naming
from rackwatch.collectors.formats.series import UNNAMED, Samples, Series
from rackwatch.core.arrays import Ints
from rackwatch.core.errors import InputError
from rackwatch.core.records import Item
from rackwatch.traces.readers.base import DEFAULT_NODE, Hints, Warn

BATCH_SAMPLES = 2**18
BATCH_LINES = 20_000
MAX_LINE_LENGTH = 2**20
_FENCE_SAMPLES = 256
_SAMPLE = np.dtype([("series", "i8"), ("time_ms", "i8"), ("values", "f8")])


def text_lines(stream: BinaryIO) -> Iterator[str]:
    """Lines with any ending. One of over a mebibyte comes in pieces, to bound memory."""
    text = io.TextIOWrapper(stream, "utf-8", errors="replace")
    return iter(lambda: text.readline(MAX_LINE_LENGTH), "")


def line_batches(stream: BinaryIO) -> Iterator[list[str]]:
    lines = text_lines(stream)
    return iter(lambda: list(itertools.islice(lines, BATCH_LINES)), [])


def interval_ms(hints: Hints, default_s: float) -> int:
    return max(1, round(1000 * (hints.interval_s or default_s)))


def warn_of_lines(numbers: Sequence[int], problem: str, warn: Warn) -> None:
    if numbers:
        more = " and later ones" if len(numbers) > 1 else ""
        warn(f"line {numbers[0]}{more}: skipped, as {problem}")


class TimeSorter:
    """A sorter that puts samples in time order on disk.

    A file may hold one series after another; a row needs them all.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._pending: list[Samples] = []
        self._pending_count = 0
        self._runs: list[tuple[int, int, Ints]] = []  # Each one's start, length and fences.

    def add(self, samples: Samples) -> None:
        self._pending.append(samples)
        self._pending_count += len(samples.values)
        if self._pending_count >= BATCH_SAMPLES:
            self._write_run()

    def _write_run(self) -> None:
        if self._pending_count:
            run = np.empty(self._pending_count, _SAMPLE)
            for name, parts in zip(Samples._fields, zip(*self._pending, strict=True), strict=True):
                run[name] = np.concatenate(parts)
            run = run.take(np.argsort(run["time_ms"], kind="stable"))
            fences = run["time_ms"][::_FENCE_SAMPLES].copy()
            self._runs.append((self._file.tell(), len(run), fences))
            self._file.write(run.data)
        self._pending, self._pending_count = [], 0

    def batches(self) -> Iterator[Samples]:
        """Oldest first, and no instant is split between two."""
        self._write_run()
        if not self._runs:
            return
        fences = np.sort(np.concatenate([fences for _, _, fences in self._runs]))
        edges = np.unique(fences[:: max(1, BATCH_SAMPLES // _FENCE_SAMPLES)]).tolist()
        for start_ms, end_ms in itertools.pairwise([*edges, np.iinfo(np.int64).max]):
            parts = []
            for offset, length, fences in self._runs:
                before, after = np.searchsorted(fences, [start_ms, end_ms]).tolist()
                first, last = max(0, before - 1) * _FENCE_SAMPLES, after * _FENCE_SAMPLES
                self._file.seek(offset + first * _SAMPLE.itemsize)
                data = self._file.read((min(last, length) - first) * _SAMPLE.itemsize)
                part = np.frombuffer(data, _SAMPLE)
                parts.append(part[slice(*part["time_ms"].searchsorted([start_ms, end_ms]))])
            yield Samples(*(np.concatenate([p[name] for p in parts]) for name in Samples._fields))


def items(
    source: str,
    series: Sequence[Series],
    parsed: Iterable[Samples],
    hints: Hints,
    *,
    from_query: bool = False,
) -> Iterator[Item]:
    """`series` is the parser's own list, which grows while `parsed` is read."""
    naming = Naming(hints.node or DEFAULT_NODE, bool(hints.node), hints.rack or "", hints.renames)
    if from_query:
        naming = replace(naming, may_be_filtered=True)
    with tempfile.TemporaryFile() as file:
        sorter = TimeSorter(file)
        for samples in parsed:
            sorter.add(samples)
        if not series:
            raise InputError("there are no samples in it")
        if UNNAMED not in hints.renames and any(each.name == UNNAMED for each in series):
            raise InputError(
                "a series has no __name__, as its query computed it; say what it holds with"
                f" --column {UNNAMED}=METRIC, such as --column {UNNAMED}=temperature_c"
            )
        assembler = Assembler(source, naming, is_history=True)
        assembler.learn(series)
        for samples in sorter.batches():
            yield from assembler.items(samples)
