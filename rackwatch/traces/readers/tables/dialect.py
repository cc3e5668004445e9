"""How a delimited file was written, as its first lines show."""

import csv
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from rackwatch.core.aliases import normalised
from rackwatch.traces.readers.tables.cells import tidy
from rackwatch.traces.readers.tables.dates import looks_like_time
from rackwatch.traces.readers.tables.headers import parse_header
from rackwatch.traces.readers.tables.units import unit

SAMPLE_LINES = 200

_DELIMITERS = "\t;|,"  # A comma may also be in a number or a label, so it loses a tie.
_DECLARED = re.compile(r'"?sep=(.)"?', re.I)
_STARTS_AS_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?(?: ?\S{1,5})?")
_HEADER_LINES = 60
_CELLS_LOOKED_AT = 40

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    """The delimiter, header and first rows of a delimited file, as its first lines show them."""

    delimiter: str
    names: tuple[str, ...] | None  # None if there is no header.
    header_line: int | None  # Lines count from 0.
    first_line: int  # Where the rows start.
    rows: list[Row]  # The first few of the usual width.
    known: int  # How many of the names mean something.

    @property
    def width(self) -> int:
        return len(self.names if self.names is not None else self.rows[0])

    @property
    def grouping(self) -> str:
        """The mark in 1,410 separates thousands if other numbers have the other for decimals."""
        cells = list(filter(_STARTS_AS_NUMBER.fullmatch, set().union(*self.rows)))
        cells = [cell for cell in cells if not re.match(r"\d{10}\.", cell)]  # Epochs keep a point.
        comma, point = (
            any(re.search(_decimal(mark), cell) for cell in cells if cell.count(mark) == 1)
            for mark in ",."
        )
        if comma == point:
            return "," if not comma and self.delimiter != ";" else ""
        return "." if comma else ","


def _decimal(mark: str) -> str:
    return rf"^-?(0|\d{{4,}}|\d+[.,]\d{{3}})[{mark}]\d|[{mark}](\d\d?|\d{{4,}})(\D|$)"


def split(line: str, delimiter: str) -> Row:
    try:
        cells = next(csv.reader([line.rstrip("\r")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # A field of over 128 KiB, or a line end inside the line: not a row.
        return []
    return [tidy(cell) for cell in cells]


def known_names(row: Row, renames: Mapping[str, str]) -> int:
    """How many cells are names that we know; none if the row holds readings."""
    cells = list(filter(None, row))[:_CELLS_LOOKED_AT]
    # A legend may be a bare number, but only beside a column of times.
    if _has_number(cells) and not (normalised(cells[0]) == "time" and len(cells) > 1):
        return 0
    headers = [parse_header(cell.lstrip("# "), renames) for cell in cells]
    known = sum(header.is_known() for header in headers)
    return 0 if known and any(map(looks_like_time, cells)) else known


def _has_number(row: Row) -> bool:
    return any(map(_STARTS_AS_NUMBER.fullmatch, row))


def sniff(lines: list[str], renames: Mapping[str, str]) -> Dialect | None:
    declared = _DECLARED.fullmatch(lines[0].strip(" \r")) if lines else None
    if declared:
        lines = ["", *lines[1:]]
    present = [each for each in _DELIMITERS if any(each in line for line in lines[:SAMPLE_LINES])]
    delimiters = [declared[1]] if declared else present or [","]
    found = [d for each in delimiters if (d := _with_delimiter(lines, each, renames))]
    return max(found, key=lambda d: (d.known, d.width > 1, len(d.rows) > 0), default=None)


def _with_delimiter(lines: list[str], delimiter: str, renames: Mapping[str, str]) -> Dialect | None:
    rows = [split(line, delimiter) for line in lines[:SAMPLE_LINES]]
    widths = Counter(len(row) for row in rows if _has_number(row))
    usual = max(widths, key=lambda width: widths[width] * width, default=0)
    at, known = _header(rows, usual, renames)
    if at is None:
        data = [row for row in rows if len(row) == usual and _has_number(row)]
        if not data or len(data) < sum(map(any, rows)) * (1 / 3 if usual > 1 else 0.9):
            return None
        return Dialect(delimiter, None, None, 0, data, 0)
    names, first = [rows[at][0].lstrip("# "), *rows[at][1:]], at + 1
    if first < len(rows) and (with_units := _with_units(names, rows[first])):
        names, first = with_units, first + 1
    data = [row for row in rows[first:] if len(row) == usual]
    fits = any(len(row) == len(names) and _has_number(row) for row in rows[first:])
    surplus = any(names[usual:]) or any(any(row[len(names) :]) for row in data)
    if data and not fits and not surplus:  # Only the header, or only the rows, end in a delimiter.
        names = (names + [""] * usual)[:usual]
    data = [row for row in rows[first:] if len(row) == len(names) and row != rows[at]]
    return Dialect(delimiter, tuple(names), at, first, data, known)


def _header(rows: list[Row], usual: int, renames: Mapping[str, str]) -> tuple[int | None, int]:
    """The header's line, below any titles, and how many of its names are known."""
    best: tuple[int | None, int] = None, 0
    readings = 0
    for at, row in enumerate(rows[:_HEADER_LINES]):
        filled = sum(map(bool, row))
        if filled < min(2, max(usual, 1)) or (usual > 1 and len(row) < 2):
            continue
        known = known_names(row, renames)
        if known > 1:
            return at, known
        if not known and _has_number(row):
            readings += len(row) == usual and filled > usual / 2
            if readings > 3 and best[0] is not None:
                break
        elif len(row) == usual or not usual:
            # Where no name is known, the header is the last row of words above the numbers.
            is_last = usual > 1 and not (best[1] or readings or all(map(unit, row[1:])))
            best = (at, known) if known > best[1] or is_last else best
    return best


def _with_units(names: Row, row: Row) -> Row | None:
    """The names with the units that a row below the header gives, if it is such a row."""
    units = [cell.strip("[]()") for cell in row]
    if len(row) != len(names) or _has_number(row) or not any(map(unit, units)):
        return None
    return [f"{n} [{u}]" if n and unit(u) else n for n, u in zip(names, units, strict=True)]
