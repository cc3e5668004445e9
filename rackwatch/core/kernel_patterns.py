"""The table of kernel log patterns: ours, with a site's own before them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rackwatch.core.settings.kernel_patterns import (
    KernelPattern,
    built_in_patterns,
    compile_expression,
)

_GROUP_NAME = re.compile(r"\(\?P<\w+>")

Row = tuple[KernelPattern, re.Pattern[str]]


def _any_of(rows: list[Row]) -> re.Pattern[str]:
    """One expression that matches where any of the rows does."""
    texts = dict.fromkeys(_GROUP_NAME.sub("(?:", expression.pattern) for _, expression in rows)
    return re.compile("|".join(texts))


class PatternTable:
    """The patterns in the order in which they are tried."""

    def __init__(self, own: tuple[KernelPattern, ...]) -> None:
        built_in = built_in_patterns()
        self.patterns = (*own, *built_in.patterns)
        self.by_name = {pattern.name: pattern for pattern in self.patterns if not pattern.routine}
        self._own = [(p, compile_expression(text)) for p in own for text in p.match]
        self._ours = [(p, compile_expression(text)) for p in built_in.patterns for text in p.match]
        self._any_of_ours = _any_of(self._ours)  # It spares an ordinary line the rows, one by one.
        self._speaker = re.compile(rf"(?<![\w/=.-])(?:{'|'.join(built_in.speakers)})")
        self._alarming = re.compile("|".join(built_in.alarming), re.IGNORECASE)

    def start(self, message: str) -> int | None:
        """Where the kernel starts to speak, if we listen to that part or a pattern fits.

        No speaker can hide a line from its pattern, by being absent or by cutting it short.
        """
        speaker = self._speaker.search(message)
        start = speaker.start() if speaker else None
        if start == 0 or not self._fits(message):
            return start
        return start if start and self._fits(message[start:]) else 0

    def _fits(self, message: str) -> bool:
        return bool(self._any_of_ours.match(message)) or self.is_sites_own(message)

    def is_sites_own(self, message: str) -> bool:
        return any(expression.search(message) for _, expression in self._own)

    def matches(self, message: str) -> Iterator[tuple[KernelPattern, re.Match[str]]]:
        yield from ((p, match) for p, shape in self._own if (match := shape.search(message)))
        if self._any_of_ours.match(message):
            yield from ((p, match) for p, shape in self._ours if (match := shape.match(message)))

    def looks_like_a_fault(self, message: str) -> bool:
        return bool(self._alarming.search(message))


@lru_cache(maxsize=8)
def pattern_table(own: tuple[KernelPattern, ...] = ()) -> PatternTable:
    return PatternTable(own)
