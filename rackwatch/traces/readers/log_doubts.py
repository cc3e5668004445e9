"""Tells the user which of a log's lines had a time or a host that could only be guessed."""

from collections import Counter
from collections.abc import Iterator

_SAMPLE_LENGTH = 80


class Doubts:
    """A count of the lines under each doubt, with the first of them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, doubt: str, text: str) -> None:
        self._counts[doubt] += 1
        self._first.setdefault(doubt, text[:_SAMPLE_LENGTH])

    def warnings(self) -> Iterator[str]:
        for doubt, count in self._counts.items():
            lines = "1 line" if count == 1 else f"{count} lines, the first"
            yield f"{doubt} ({lines}: {self._first[doubt]!r})"
