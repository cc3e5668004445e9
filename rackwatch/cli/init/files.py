"""Writes the results. Nothing is replaced unless that was asked for, and a token never."""

import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

from rackwatch.core.errors import InputError


def check_free(directory: Path, names: Iterable[str]) -> None:
    if taken := [str(directory / name) for name in names if os.path.lexists(directory / name)]:
        cure = "write elsewhere with --output DIR, or give --force"
        raise InputError(f"this would replace {', '.join(taken)}; {cure}")


def write(
    directory: Path, texts: Mapping[str, str], tokens: Iterable[str], *, replaces: bool
) -> list[Path]:
    """Returns the token files that were there already: others may hold those tokens."""
    kept = []
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name in tokens:
            try:
                with open(directory / name, "x", encoding="ascii", opener=_for_owner) as file:
                    file.write(f"{secrets.token_hex(32)}\n")
            except FileExistsError:
                kept.append(directory / name)
        for name, text in texts.items():
            with (directory / name).open("w" if replaces else "x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"{error.filename or directory}: {error.strerror}") from None
    return kept


def _for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
