"""How a command on a node ends: an exit status, and the one sentence that on-call sees."""

from collections.abc import Iterable
from typing import NamedTuple

EXIT_FAILED = 1
_LONGEST = 249


class Outcome(NamedTuple):
    """An exit status, and what happened and why."""

    status: int
    text: str

    @property
    def sentence(self) -> str:
        line = one_line(self.text).rstrip(". ")
        return f"{line}." if len(line) < _LONGEST else f"{line[: _LONGEST - 3]}..."


def one_line(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def some(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
