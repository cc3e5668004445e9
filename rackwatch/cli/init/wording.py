"""Sentences and YAML for people to read, in which names from outside stay text."""

import textwrap
from collections.abc import Iterable
from typing import Any

import yaml

_WIDTH = 96


def wrapped(paragraphs: Iterable[str], mark: str = "", indent: str = "  ") -> list[str]:
    """Lines of printable characters alone, so that no name can end a comment."""
    return [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(
            "".join(letter if letter.isprintable() else " " for letter in paragraph),
            _WIDTH,
            initial_indent=mark,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]


def commented(paragraphs: Iterable[str], document: dict[str, Any] | None = None) -> str:
    """One part of a YAML file, under its comment."""
    text = "".join(f"{line}\n" for line in wrapped(paragraphs, "# ", "# "))
    if document:
        text += yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1_000_000)
    return text
