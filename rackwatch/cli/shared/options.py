"""Options that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackwatch.core.errors import InputError

if TYPE_CHECKING:
    from rackwatch.traces.readers.base import Hints

DEFAULT_URL = "http://127.0.0.1:8460"

_UNIT_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}

Config = Annotated[Path | None, Option("--config", metavar="FILE", help="The site file.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Url = Annotated[str, Option("--url", envvar="RACKWATCH_URL", help="A running service.")]
StoppedDataDir = Annotated[
    Path | None,
    Option("--data-dir", metavar="DIR", help="Read a stopped service's store, not --url."),
]

Node = Annotated[str | None, Option("--node", metavar="NAME", help="The node that a file is from.")]
Rack = Annotated[str | None, Option("--rack", metavar="NAME", help="The rack that a file is from.")]
Columns = Annotated[
    str | None, Option("--columns", metavar="A,B,C", help="Column names, if there is no header.")
]
Column = Annotated[
    list[str] | None,
    Option("--column", metavar="THEIRS=OURS", help="What a column means. May be repeated."),
]
Interval = Annotated[
    float | None,
    Option("--interval", metavar="SECONDS", help="Time between readings that have no timestamps."),
]
Timezone = Annotated[
    str, Option("--timezone", metavar="ZONE", help="The zone of timestamps that name none.")
]
DateOrder = Annotated[
    str | None, Option("--date-order", metavar="dmy|mdy|ymd", help="How to read 03/11/2026.")
]


def seconds(flag: str, text: str) -> float:
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd]?)", text.strip()):
        return float(match[1]) * _UNIT_S[match[2]]
    raise InputError(f"{flag} {text}: give seconds, or a number with s, m, h or d, such as 30m")


def time_ms(flag: str, text: str | None, default: int) -> int:
    from rackwatch.api.parameters import parse_time_ms

    try:
        return default if text is None else parse_time_ms(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def hints(
    node: str | None,
    rack: str | None,
    columns: str | None,
    column: Sequence[str] | None,
    interval: float | None,
    timezone: str,
    date_order: str | None,
) -> "Hints":
    """What the helper flags say about files."""
    from rackwatch.traces.hints import make_hints

    return make_hints(
        node=node,
        rack=rack,
        columns=columns,
        rename=_renames(column),
        interval_s=interval,
        timezone=timezone,
        date_order=date_order,
    )


def _renames(pairs: Sequence[str] | None) -> dict[str, str]:
    result = {}
    for pair in pairs or ():
        theirs, equals, ours = pair.rpartition("=")
        if not (equals and theirs.strip() and ours.strip()):
            raise InputError(f"--column {pair}: write THEIRS=OURS, such as Temp=temperature_c")
        result[theirs.strip()] = ours.strip()
    return result
