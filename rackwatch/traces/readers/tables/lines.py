"""Runs of whole lines out of a stream, and those lines as a batch."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import csv

from rackwatch.core.errors import LimitError
from rackwatch.traces.readers.tables.batches import Batch, Losses
from rackwatch.traces.readers.tables.faults import LOST_HANDLE

CHUNK_BYTES = 4 * 2**20
MAX_LINE_BYTES = 8 * 2**20

_NUMERIC = re.compile(rb'"?-?\d')
_NULLS = [f"{space}{cell}" for space in ("", " ") for cell in ("", "-", "N/A", "[N/A]")]


@dataclass(frozen=True)
class Lines:
    """A run of whole lines from a file, with the number of the first."""

    text: bytes
    first: int  # The first line's number in the file.


def read_lines(stream: BinaryIO) -> Iterator[Lines]:
    number, text = 1, _run(stream)
    while text:
        following = _run(stream)
        if not following.endswith(b"\n"):  # An unfinished line is judged by those above it.
            text, following = text + following, b""
        yield Lines(text, number)
        number, text = number + text.count(b"\n"), following


def _run(stream: BinaryIO) -> bytes:
    text, rest = stream.read(CHUNK_BYTES), stream.readline(MAX_LINE_BYTES)
    if len(rest) == MAX_LINE_BYTES:
        raise LimitError(f"a line is longer than the limit of {MAX_LINE_BYTES} bytes")
    return text + rest


def without_cut_line(lines: Lines, delimiter: bytes | None, losses: Losses) -> Lines:
    """Drops an unfinished last line whose last cell looks like the start of those above it."""
    if lines.text.endswith(b"\n"):
        return lines
    *above, last = lines.text[-(2**16) :].split(b"\n")
    cells, *rows = (line.strip(b"\r").split(delimiter) for line in (last, *above[-200:]))
    ends = (row[-1].strip() for row in rows if cells and len(row) == len(cells))
    others = [end for end in ends if _NUMERIC.match(end)]
    if not others or not _is_cut(cells[-1].strip(), others):
        return lines
    number = lines.first + lines.text.count(b"\n")
    losses.add("line", "it is cut short", 1, lambda: f"line {number}")
    return Lines(lines.text[: -len(last)], lines.first)


def _is_cut(cell: bytes, others: list[bytes]) -> bool:
    if not _NUMERIC.match(cell):
        return False
    form, *forms = (
        re.sub(rb"\d", b"9", re.sub(rb"-?\d+", b"9", c, count=1)) for c in (cell, *others)
    )
    if all(other.startswith(form) and other != form for other in forms):
        return True  # It lacks the decimals or the unit that all the others have.
    digits, *more = (len(re.split(rb"[^\d]", c.lstrip(b'"-'))[0]) for c in (cell, *others))
    return cell.endswith((b".", b",")) or (form == b"9" and cell != b"0" and digits < min(more))


@dataclass(frozen=True)
class _Places:
    lines: Lines
    misfits: frozenset[bytes]

    def numbers(self) -> Iterator[tuple[int, bytes]]:
        numbered = enumerate(self.lines.text.splitlines(), self.lines.first)
        return ((number, line) for number, line in numbered if line)

    def __call__(self, row: int) -> str:
        rows = [number for number, line in self.numbers() if line not in self.misfits]
        return f"line {rows[min(row, len(rows) - 1)]}"


def parse(
    lines: Lines,
    names: tuple[str, ...],
    texts: Collection[int],
    delimiter: str,
    grouping: str,
    losses: Losses,
) -> Batch:
    """Columns other than `texts` come back as numbers if every cell plainly is one."""
    misfits: list[str] = []

    def set_aside(row: Any) -> str:
        misfits.append(row.text)
        return "skip"

    def read(quote: str | bool) -> pa.Table:
        misfits.clear()
        return csv.read_csv(
            pa.py_buffer(lines.text or b"\n"),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(lines.text) + 1,
                column_names=[str(at) for at in range(len(names))],
            ),
            csv.ParseOptions(delimiter=delimiter, quote_char=quote, invalid_row_handler=set_aside),
            csv.ConvertOptions(
                column_types={str(at): pa.string() for at in texts},
                null_values=_NULLS,
                true_values=[],
                false_values=[],
                check_utf8=False,
            ),
        )

    table = read('"')
    if any("\n" in text.strip() for text in misfits) and not losses.strict:
        table = read(False)  # A stray quote has swallowed the lines after it.
    places = _Places(lines, frozenset(text.encode().rstrip(b"\r\n") for text in misfits))
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    batch = Batch(names, columns, places, grouping)
    if any(map(LOST_HANDLE.search, misfits)):
        rows = 0
        for _, line in places.numbers():
            rows += line not in places.misfits
            if line in places.misfits and LOST_HANDLE.search(text := line.decode()):
                batch.remarks.append((rows, text))
    lost = [
        text
        for text in misfits
        if text.strip(f" \t\r\n\x1a{delimiter}") and not LOST_HANDLE.search(text)
    ]

    def example() -> str:
        start = lost[0].encode().splitlines()[0]
        number = next((n for n, line in places.numbers() if line == start), lines.first)
        return f"line {number}, {start.decode().strip()[:60]!r}"

    losses.add("line", f"it does not have {len(names)} fields", len(lost), example)
    return batch
