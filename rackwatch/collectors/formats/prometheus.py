"""The parser of Prometheus text exposition and OpenMetrics, for scrapes, federation and replay.

A line is a long *head*, which names its series, and a short *tail* of numbers. An exporter repeats
its heads in the same order, so each is guessed from the lines before, and only checked. A wrong
guess is looked up. Only a new series, or a line of an odd form, is matched with a pattern. A whole
page is first tried against the heads of the last.
"""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from operator import eq
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rackwatch.collectors.formats.series import UNNAMED, Series
from rackwatch.core.arrays import Floats, Ints

NAME = r"[A-Za-z_:][\w:]*"
NO_SAMPLE = -1  # The series of a line that is not a sample.
LEAST_EPOCH_MS = 1e11  # As seconds this is the year 5138, and as milliseconds 1973.

_SERIES_NAME = re.compile(rf"\s*({NAME})?\s*(?:\{{(.*)\}})?\s*", re.DOTALL)
_LABEL = re.compile(r'"?([\w.\-/]+)"?\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^",]*))')
_QUOTED_NAME = re.compile(r'\s*"([^"]+)"\s*(?:,|$)')
_ESCAPE = re.compile(r"\\(.)")

_NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_READING = rf"({_NUMBER}|[-+]?(?i:inf|nan))(?:[ \t]+({_NUMBER}))?(?:[ \t]+#.*)?\s*"
_LABELS = r'\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\}'
SAMPLE = re.compile(rf"\s*+((?:{NAME})?[ \t]*+{_LABELS}|{NAME}(?=[ \t]))[ \t]*{_READING}")
_TAIL = re.compile(f" {_READING}".encode())
# With a colon, the line may hold a time of day, which is for the caller to judge.
_METADATA = re.compile(rb"(?:# (?:HELP|TYPE|UNIT|EOF)[^:]*)?\n")

_NUMERALS = b"0123456789.+-eENa"
_IN_TAILS = _NUMERALS + b" \n"
_AS_JSON = bytes.maketrans(b" \n", b", ")
_FLOATS = TypeAdapter(list[float])  # It reads numbers four times as fast as `float` or NumPy.

_PIECE_LINES = 1024  # So many stay in the processor's cache.
_UNKNOWN = 0  # The number of the empty head, which stands for any line that is not remembered.


def parse_series_name(text: str) -> tuple[str, dict[str, str]] | None:
    """Splits `name{label="value"}`, either half of which may be missing; None for other text.

    Labels that someone has elided with `...` are passed over.
    """
    match = _SERIES_NAME.fullmatch(text)
    if not match or match.lastindex is None:
        return None
    body = match[2] or ""
    labels = {
        label: _ESCAPE.sub(lambda m: "\n" if m[1] == "n" else m[1], quoted) or bare.strip()
        for label, quoted, bare in _LABEL.findall(body)
    }
    quoted_name = _QUOTED_NAME.match(body)
    name = labels.pop("__name__", quoted_name[1] if quoted_name else "")
    return match[1] or name, labels


def epoch_ms(stamps: Floats) -> Floats:
    """Prometheus writes milliseconds and OpenMetrics seconds; only the size tells them apart."""
    with np.errstate(over="ignore"):
        return np.where(stamps >= LEAST_EPOCH_MS, stamps, stamps * 1000)


def split_lines(text: bytes) -> Iterator[bytes]:
    """The lines of a text, each ending in LF whatever it ended in."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return io.BytesIO(text + b"\n" if text and not text.endswith(b"\n") else text)


class Lines(NamedTuple):
    """What some lines say. Each array has an element for each line, and NaN for what it lacks."""

    series: Ints  # A place in the parser's list of series, or `NO_SAMPLE`.
    values: Floats
    stamps: Floats
    others: dict[int, str]  # By their places, the lines that are neither samples nor metadata.


class _Order:
    """The order in which heads have come, from which the next are guessed."""

    def __init__(self) -> None:
        self._count = 1  # Lines are counted from 1, since 0 is "never".
        self._period = 1  # How many lines there were between a series' last two samples.
        self._recent: Ints = np.zeros(1, np.int64)  # A ring, with the head of each recent line.
        self._last_line: Ints = np.zeros(1, np.int64)  # For each head.

    def make_room(self, heads: int) -> None:
        self._last_line = np.pad(self._last_line, (0, heads - len(self._last_line)))
        self._recent = np.resize(self._recent, 2 * heads)

    def guess(self, count: int) -> Ints:
        lines = self._count - self._period + np.arange(count) % self._period
        return self._recent[lines % len(self._recent)]

    def note(self, heads: Ints, samples: Ints) -> None:
        """`samples` are the places of the lines that are samples."""
        lines = self._count + np.arange(len(heads))
        self._recent[lines % len(self._recent)] = heads
        self._count += len(heads)
        heads, lines = heads[samples], lines[samples]
        if len(again := self._last_line[heads].nonzero()[0]):
            self._period = int(lines[again[-1]] - self._last_line[heads[again[-1]]])
        self._last_line[heads] = lines


class _Page:
    """The heads of a page. If the next has the same, none of its lines is kept or guessed."""

    def __init__(self, heads: list[bytes], read: Lines) -> None:
        self._series, self._others = read.series, read.others
        self._head_bytes = sum(map(len, heads))
        self._pieces: list[tuple[list[bytes], Ints]] = []  # Heads, and the places of samples.
        for first in range(0, len(heads), _PIECE_LINES):
            own = slice(first, first + _PIECE_LINES)
            self._pieces.append((heads[own], first + np.flatnonzero(read.series[own] != NO_SAMPLE)))

    def read_again(self, text: bytes) -> Lines | None:
        """None unless each line is its head and a plain tail."""
        stream, tail_bytes = io.BytesIO(text), 0
        readings = np.full((2, len(self._series)), np.nan)
        for heads, samples in self._pieces:
            tails = b"".join(map(bytes.removeprefix, islice(stream, len(heads)), heads))
            if (plain := _plain_readings(tails, len(samples))) is None:
                return None
            for at in range(len(plain)):
                readings[at][samples] = plain[at]
            tail_bytes += len(tails)
        if not self._head_bytes + tail_bytes == stream.tell() == len(text):
            return None
        return Lines(self._series, readings[0], readings[1], self._others)


class Parser:
    """A parser of lines of Prometheus text, which numbers their series.

    It remembers every series that it meets, so a caller that never ends must replace it at times.
    """

    def __init__(self) -> None:
        self.series: list[Series] = []
        self.label_sets: list[dict[str, str]] = []  # A GPU's many series share one.
        self.label_set_of: list[int] = []  # For each series.
        # By the two halves of a head: a name, and a label set's place with any name inside it.
        self._names: dict[bytes, str] = {}
        self._labelled: dict[bytes, tuple[int, str]] = {}
        self._numbers = {b"": _UNKNOWN}  # Of the heads. A line of metadata is all head.
        self._order = _Order()
        self._last_page: _Page | None = None
        # For each head, with room to spare:
        self._heads = np.array([b""], object)
        self._series_of: Ints = np.full(1, NO_SAMPLE)

    def read(self, lines: Iterable[bytes]) -> Lines:
        """The lines are as `split_lines` gives them."""
        return self._read(lines)[0]

    def read_page(self, text: bytes) -> Lines:
        """Quickest for one like the last. Its series and other lines are then the same objects."""
        if self._last_page and (again := self._last_page.read_again(text)):
            return again
        read, numbers = self._read(split_lines(text))
        heads = self._heads[numbers].tolist()
        for at, line in read.others.items():
            heads[at] = line.encode()
        self._last_page = _Page(heads, read)
        return read

    def _read(self, lines: Iterable[bytes]) -> tuple[Lines, Ints]:
        """With each line's head."""
        lines, others = iter(lines), dict[int, str]()
        numbers, readings = [np.empty(0, np.int64)], [np.empty((2, 0))]
        for done, piece in enumerate(iter(lambda: list(islice(lines, _PIECE_LINES)), [])):
            heads, found = self._read_piece(piece)
            numbers.append(heads)
            readings.append(found)
            for at in (heads == _UNKNOWN).nonzero()[0].tolist():
                others[done * _PIECE_LINES + at] = piece[at].decode(errors="replace")
        heads, (values, stamps) = np.concatenate(numbers), np.concatenate(readings, axis=1)
        return Lines(self._series_of[heads], values, stamps, others), heads

    def _read_piece(self, lines: list[bytes]) -> tuple[Ints, Floats]:
        """Each line's head, and its value and timestamp."""
        self._make_room(len(self._numbers) + len(lines))
        heads = self._order.guess(len(lines))
        tails = list(map(bytes.removeprefix, lines, self._heads[heads].tolist()))
        if any(map(eq, tails, lines)):  # A wrong guess has removed nothing.
            for at in compress(range(len(lines)), map(eq, tails, lines)):
                heads[at], tails[at] = self._look_up(lines[at])
        samples = (self._series_of[heads] != NO_SAMPLE).nonzero()[0]
        readings = np.full((2, len(lines)), np.nan)
        if (plain := _plain_readings(b"".join(tails), len(samples))) is not None:
            readings[: len(plain), samples] = plain
        else:
            for at in samples.tolist():
                heads[at], value, stamp = self._match(lines[at])
                readings[0, at], readings[1, at] = float(value or "nan"), float(stamp or "nan")
        self._order.note(heads, samples)
        return heads, readings

    def _look_up(self, line: bytes) -> tuple[int, bytes]:
        """A line's head and its tail."""
        head = line.rstrip(_IN_TAILS)
        if number := self._numbers.get(head):
            return number, line[len(head) :]
        if number := self._numbers.get(line):
            return number, b""
        name, _, labels = head.partition(b"{")
        is_familiar = labels and labels in self._labelled and name in self._names
        if is_familiar and _TAIL.fullmatch(line, len(head)):
            return self._add_series(head), line[len(head) :]
        if _METADATA.fullmatch(line):
            return self._add(line, NO_SAMPLE), b""
        number, value, stamp = self._match(line)
        return number, f" {value} {stamp}".rstrip().encode() + b"\n" if number else b""

    def _match(self, line: bytes) -> tuple[int, str, str]:
        """A sample's head, value and timestamp, in whatever form it has."""
        if not (match := SAMPLE.fullmatch(line.decode(errors="replace"))):
            return _UNKNOWN, "", ""
        text, value, stamp = match.groups("")
        head = text.encode()
        return self._numbers.get(head) or self._add_series(head), value, stamp

    def _add_series(self, head: bytes) -> int:
        name, brace, labels = head.partition(b"{")
        if name not in self._names:
            self._names[name] = name.decode().strip()
        if labels not in self._labelled:
            inner_name, label_set = parse_series_name((brace + labels).decode()) or ("", {})
            self._labelled[labels] = len(self.label_sets), inner_name
            self.label_sets.append(label_set)
        place, inner_name = self._labelled[labels]
        self.label_set_of.append(place)
        self.series.append(
            Series(self._names[name] or inner_name or UNNAMED, self.label_sets[place])
        )
        return self._add(head, len(self.series) - 1)

    def _add(self, head: bytes, series: int) -> int:
        number = self._numbers[head] = len(self._numbers)
        self._heads[number], self._series_of[number] = head, series
        return number

    def _make_room(self, heads: int) -> None:
        if heads > len(self._heads):
            self._heads = np.resize(self._heads, 2 * heads)
            self._series_of = np.resize(self._series_of, 2 * heads)
            self._order.make_room(2 * heads)


def _plain_readings(tails: bytes, count: int) -> Floats | None:
    """A row of values, and one of timestamps if all have them. None if any tail has an odd form.

    A plain tail is one or two numbers as JSON writes them, each after one space.
    """
    spaces = tails.translate(None, _NUMERALS)
    width = 2 if spaces.startswith(b"  ") else 1
    if spaces != (b" " * width + b"\n") * count:
        return None
    text = np.frombuffer(b"\n" + tails, np.uint8)
    if np.count_nonzero((text[:-1] == ord("\n")) & (text[1:] == ord(" "))) != count:
        return None
    try:
        numbers = _FLOATS.validate_json(b"[%b]" % tails[1:].translate(_AS_JSON))
    except ValidationError:
        return None
    if len(numbers) != width * count:
        return None
    readings = np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers)).reshape(count, width).T
    return None if width == 2 and np.count_nonzero(np.isnan(readings[1])) else readings
