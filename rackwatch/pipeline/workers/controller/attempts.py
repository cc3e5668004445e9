"""Calls to the outside, whose failures are logged and returned."""

import logging
from collections.abc import Callable

from rackwatch.control.adapters.protocols import Refused
from rackwatch.core.errors import UnavailableError

logger = logging.getLogger(__name__)

SOON_MS = 2000  # After a failure, a call is made again this soon.


def attempt(what: str, call: Callable[[], object]) -> Exception | None:
    """Even a bug in an adapter is an outcome, or its hold would wait for ever."""
    try:
        call()
    except Exception as error:
        expected = isinstance(error, UnavailableError | Refused)
        logger.warning("cannot %s: %s", what, error, exc_info=not expected)
        return error
    return None


def text_of(error: Exception) -> str:
    return str(error) or type(error).__name__
