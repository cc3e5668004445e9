"""The output of `dcgmi dmon`."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, tzinfo

import numpy as np

from rackwatch.collectors.formats.log_lines import leading_time
from rackwatch.collectors.formats.series import Samples, Series

# Early versions head the first column `GPU`. nvidia-smi dmon heads it `gpu`.
HEADER = re.compile(r"#\s*(?:Entity|GPU)((?:[ \t]+[A-Z0-9][A-Z0-9_#%]*)+)\s*")
ROW = re.compile(r"(?:([A-Za-z][A-Za-z_-]*)[ \t]+)?([0-9]+(?:[:/][0-9]+)*)[ \t]+(\S.*)")


def field_name(heading: str) -> str:
    """Some versions head a column with its field's number, which is no name for a metric."""
    return f"field_{heading}" if heading.isdecimal() else heading


def _number(cell: str) -> float:
    try:
        return int(cell, 16) if cell.startswith("0x") else float(cell.replace(",", "."))
    except ValueError:
        return math.nan  # N/A, or a text field.


class Dmon:
    """A parser of the output of `dcgmi dmon`.

    Rows have no time unless someone has put one in front; else a repeated entity moves it on.
    """

    def __init__(
        self,
        start_ms: int = 0,
        interval_ms: int = 1000,
        zone: tzinfo = UTC,
        headings: Iterable[str] = (),
    ) -> None:
        self.series: list[Series] = []
        self.line_count = 0
        self.unreadable: list[int] = []  # The numbers of the first few rows that do not fit.
        self._time_ms, self._interval_ms, self._zone = start_ms, interval_ms, zone
        self._fields = tuple(map(field_name, headings))
        self._numbers: dict[tuple[str, str, tuple[str, ...]], range] = {}
        self._round: set[tuple[str, str]] = set()

    def feed(self, lines: Iterable[str]) -> Samples:
        numbers: list[int] = []
        times_ms: list[int] = []
        cells: list[str] = []
        for line in lines:
            self.line_count += 1
            stamp_ms, text = leading_time(line, self._zone) or (None, line.strip())
            if header := HEADER.fullmatch(text):
                self._fields = tuple(map(field_name, header[1].split()))
            elif row := ROW.fullmatch(text):
                entity = row[1] or "GPU", row[2]
                found = row[3].split()
                if len(found) != len(self._fields):
                    found = re.split(r"\s{2,}|\t", row[3])  # A model's name has spaces in it.
                if len(found) == len(self._fields):
                    self._advance(entity, stamp_ms)
                    numbers += self._series_of(*entity)
                    times_ms += [self._time_ms] * len(found)
                    cells += found
                elif len(self.unreadable) < 5:
                    self.unreadable.append(self.line_count)
        values = {cell: _number(cell) for cell in set(cells)}
        return Samples(
            np.array(numbers, np.int64),
            np.array(times_ms, np.int64),
            np.fromiter(map(values.__getitem__, cells), np.float64),
        )

    def _advance(self, entity: tuple[str, str], stamp_ms: int | None) -> None:
        if entity in self._round:
            self._round.clear()
            self._time_ms += self._interval_ms
        if not self._round and stamp_ms is not None:
            self._time_ms = stamp_ms
        self._round.add(entity)

    def _series_of(self, kind: str, number: str) -> range:
        key = kind, number, self._fields
        if key not in self._numbers:
            # A MIG instance's row does not say which GPU it is part of.
            labels = {"gpu": number} if kind == "GPU" else {"entity": f"{kind} {number}"}
            self._numbers[key] = range(len(self.series), len(self.series) + len(self._fields))
            self.series += [Series(field, labels) for field in self._fields]
        return self._numbers[key]
