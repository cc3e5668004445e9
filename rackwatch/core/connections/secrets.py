"""Passwords and keys live in files of their own, and never in an error's text."""

from collections.abc import Callable
from pathlib import Path

from rackwatch.core.errors import UnavailableError


def read_secret(
    path: Path,
    failure: Callable[[str], Exception] = UnavailableError,
    *,
    may_be_empty: bool = False,
) -> str:
    """Call it at each use, so that a secret can be changed, or put right, without a restart."""
    try:
        secret = path.read_text("utf-8").strip("\r\n")
    except OSError as error:
        raise failure(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise failure(f"{path} is not text") from None
    if not secret and not may_be_empty:
        raise failure(f"{path} is empty")
    return secret
