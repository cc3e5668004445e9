"""Query parameters that several routes share."""

import re
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Request
from pydantic import BeforeValidator

from rackwatch.core.errors import InputError
from rackwatch.core.times import LATEST_MS, to_ms

# An unescaped + in a URL arrives as a space.
_LOST_PLUS = re.compile(r"(\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) (\d\d(?::?\d\d)?)$")


def parse_time_ms(text: str) -> int:
    """ISO 8601. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+\2", text.strip().upper()))
    except ValueError:
        raise InputError(f"{text!r} is not an ISO 8601 time like 2026-03-01T12:00:00Z") from None
    return min(max(to_ms(moment.replace(tzinfo=moment.tzinfo or UTC)), 0), LATEST_MS)


TimeMs = Annotated[
    int, BeforeValidator(lambda given: parse_time_ms(str(given)), json_schema_input_type=datetime)
]


def check_range(start_ms: int | None, end_ms: int | None) -> None:
    if start_ms is not None and end_ms is not None and start_ms >= end_ms:
        raise InputError("`start` must be before `end`")


async def refuse_unknown(request: Request) -> None:
    """A filter that is misspelt and ignored would pass everything off as what was asked for."""
    if not request.scope["path"].startswith("/api/"):  # A page's address is its own affair.
        return
    refuse_others(request, [each.alias for each in request.scope["route"].dependant.query_params])


def refuse_others(request: Request, known: list[str]) -> None:
    if unknown := [name for name in request.query_params if name not in known]:
        takes = ", ".join(known) or "none"
        raise InputError(f"there is no parameter {unknown[0][:64]!r}; this route takes {takes}")
