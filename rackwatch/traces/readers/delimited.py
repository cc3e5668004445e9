"""CSV and its relatives: nvidia-smi --query-gpu, Grafana's exports and people's own tables."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError
from rackwatch.core.frames import MAX_BODY_DECOMPRESSED_BYTES
from rackwatch.core.records import Item
from rackwatch.traces.readers.base import Hints, Warn
from rackwatch.traces.readers.tables import dialect as dialects
from rackwatch.traces.readers.tables.batches import MAX_COLUMNS, Batch, Losses
from rackwatch.traces.readers.tables.dialect import Dialect
from rackwatch.traces.readers.tables.faults import LOST_HANDLE
from rackwatch.traces.readers.tables.headerless import infer_names
from rackwatch.traces.readers.tables.items import TableReader
from rackwatch.traces.readers.tables.lines import Lines, parse, read_lines, without_cut_line

SOURCE = "csv"

_RECORD_BYTES = 1024  # About what an event takes in memory.


def recognises(head: str) -> bool:
    if re.match(r'\s*(\{\s*"|\[\s*[{\["]|<)', head):  # JSON and markup have commas too.
        return False
    return dialects.sniff(head.splitlines(), {}) is not None


def read(stream: BinaryIO, hints: Hints, warn: Warn) -> Iterator[Item]:
    return _File(hints, warn, Losses()).read(stream)


def read_strictly(stream: BinaryIO) -> list[Item]:
    """Nothing is guessed and nothing is skipped: whatever cannot be read is an error."""
    records: list[Item] = []
    blocks: dict[Schema, list[Block]] = {}
    losses, size = Losses(strict=True), 0
    for item in _File(Hints(), lambda _: None, losses).read(stream):
        if isinstance(item, Block):
            blocks.setdefault(item.schema, []).append(item)
            size += item.values.nbytes + item.time_ms.nbytes + item.device_index.nbytes
        else:
            records.append(item)
            size += _RECORD_BYTES
        losses.limit("bytes of numbers and events", size, MAX_BODY_DECOMPRESSED_BYTES)
    return [*records, *map(_one_row_an_instant, blocks.values())]


def _one_row_an_instant(blocks: list[Block]) -> Block:
    """The store keeps one row for a device and instant, so such rows pool their values."""
    numbers: dict[str, int] = {}
    device = np.concatenate(
        [
            np.array([numbers.setdefault(name, len(numbers)) for name in b.devices])[b.device_index]
            for b in blocks
        ]
    )
    time_ms = np.concatenate([block.time_ms for block in blocks])
    values = np.concatenate([block.values for block in blocks])
    order = np.lexsort((device, time_ms))
    device, time_ms, values = device[order], time_ms[order], values[order]
    starts = np.flatnonzero(np.diff(device, prepend=-1) | np.diff(time_ms, prepend=-1))
    if len(starts) < len(order):
        filled = np.where(np.isnan(values), 0, np.arange(len(order))[:, None])
        latest = np.maximum(np.maximum.reduceat(filled, starts), starts[:, None])
        values = np.take_along_axis(values, latest, axis=0)
    return Block(blocks[0].schema, tuple(numbers), device[starts], time_ms[starts], values)


class _File:
    def __init__(self, hints: Hints, warn: Warn, losses: Losses) -> None:
        self._hints, self._warn, self._losses = hints, warn, losses
        self._table = TableReader(SOURCE, hints, warn, losses)

    def read(self, stream: BinaryIO) -> Iterator[Item]:
        return self._table.read(self._batches(read_lines(stream)))

    def _batches(self, runs: Iterator[Lines]) -> Iterator[Batch]:
        start = next(runs, Lines(b"", 1))
        head = start.text.split(b"\n", dialects.SAMPLE_LINES)
        for line in head[: dialects.SAMPLE_LINES]:
            self._losses.limit("columns", max(map(line.count, b",;\t|")), MAX_COLUMNS)
        dialect = dialects.sniff(
            [line.decode() for line in head[: dialects.SAMPLE_LINES]], self._hints.renames
        )
        if dialect is None:
            raise InputError("there is no table: no header, and no rows of numbers")
        names = self._names(dialect)
        header = b"" if dialect.header_line is None else head[dialect.header_line].strip(b"\r")
        titles = head[: dialect.header_line or 0]
        if self._losses.strict and any(t.strip() and b"sep=" not in t for t in titles):
            raise InputError(f"line 1: the header must come first, not on line {len(titles) + 1}")
        head[: dialect.first_line] = [
            line if LOST_HANDLE.search(line.decode()) else b""
            for line in head[: dialect.first_line]
        ]
        grouping = dialect.grouping
        for lines in chain([Lines(b"\n".join(head), 1)], runs):
            if not self._losses.strict:  # A request states its length, so it is never cut short.
                lines = without_cut_line(lines, dialect.delimiter.encode(), self._losses)
            while True:
                section, next_header, lines = self._section(lines, header, names, dialect.delimiter)
                layout = self._table.layout(names)
                texts = (
                    range(len(names)) if grouping == "." else layout.keys | set(layout.long[::2])
                )
                yield parse(section, names, texts, dialect.delimiter, grouping, self._losses)
                if not next_header:
                    break
                header, names = (
                    next_header,
                    tuple(dialects.split(next_header.decode(), dialect.delimiter)),
                )

    def _names(self, dialect: Dialect) -> tuple[str, ...]:
        given = self._hints.columns
        # One flag serves all the files of a replay, so a header that makes sense is kept.
        if given and (dialect.known < 2 or self._names_no_metric(dialect)):
            if len(given) != dialect.width:
                raise InputError(
                    f"--columns has {len(given)} names, but the rows have {dialect.width} fields"
                )
            return given
        if dialect.names is not None:
            return dialect.names
        if self._losses.strict:
            raise InputError("line 1: there is no header row")
        return infer_names(dialect.rows[:-1] or dialect.rows, self._warn)

    def _names_no_metric(self, dialect: Dialect) -> bool:
        layout = self._table.layout(dialect.names or ())
        return not layout.long and not any(header.is_metric() for header in layout.headers)

    def _section(
        self, lines: Lines, header: bytes, names: tuple[str, ...], delimiter: str
    ) -> tuple[Lines, bytes, Lines]:
        """The lines up to a header that differs from this one, that header, and the rest."""
        text = lines.text
        cells = dialects.split(header.decode(), delimiter) or [""]
        at = self._table.layout(names).roles.get("time", 0)
        mark = (cells[at] if at < len(cells) else "").encode()
        if not mark or mark not in text:
            return lines, b"", lines
        text = re.sub(rb"\n" + re.escape(header) + rb"(?=\r?\n|$)", b"\n", b"\n" + text)[1:]
        for match in re.finditer(
            re.escape(mark) + rb'"? *(?:[\r\n]|%b)' % re.escape(delimiter.encode()), text
        ):
            start = text.rfind(b"\n", 0, match.start()) + 1
            line = text[start : text.find(b"\n", start) + 1 or None].rstrip(b"\r\n")
            if dialects.known_names(dialects.split(line.decode(), delimiter), self._hints.renames):
                rest = Lines(text[start + len(line) :], lines.first + text.count(b"\n", 0, start))
                return Lines(text[:start], lines.first), line, rest
        return Lines(text, lines.first), b"", lines
