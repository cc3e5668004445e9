"""The table of kernel log patterns: ours, with a site's own before them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rackwatch.core.settings.kernel_patterns import (
    KernelPattern,
    built_in_patterns,
    compile_expression,
)


class PatternTable:
    """The patterns in the order in which they are tried."""

    def __init__(self, own: tuple[KernelPattern, ...]) -> None:
        built_in = built_in_patterns()
        self.patterns = (*own, *built_in.patterns)
        self.by_name = {pattern.name: pattern for pattern in self.patterns if not pattern.routine}
        self._rows = [(p, compile_expression(text)) for p in self.patterns for text in p.match]
        self._own = self._rows[: sum(len(pattern.match) for pattern in own)]
        self._speaker = re.compile(rf"(?<![\w/=.-])(?:{'|'.join(built_in.speakers)})")
        self._alarming = re.compile("|".join(built_in.alarming), re.IGNORECASE)

    def start(self, message: str) -> int | None:
        """Where a part of the kernel that we listen to starts to speak, if one does."""
        speaker = self._speaker.search(message)
        return speaker.start() if speaker else None

    def is_sites_own(self, message: str) -> bool:
        return any(expression.search(message) for _, expression in self._own)

    def matches(self, message: str) -> Iterator[tuple[KernelPattern, re.Match[str]]]:
        return ((p, match) for p, expression in self._rows if (match := expression.search(message)))

    def looks_like_a_fault(self, message: str) -> bool:
        return bool(self._alarming.search(message))


@lru_cache(maxsize=8)
def pattern_table(own: tuple[KernelPattern, ...] = ()) -> PatternTable:
    return PatternTable(own)
