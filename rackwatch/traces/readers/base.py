"""What every reader is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from enum import StrEnum

from rackwatch.core.settings.kernel_patterns import KernelPattern

DEFAULT_NODE = "node"


class DateOrder(StrEnum):
    """How to read a date such as 03-11-26."""

    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


@dataclass(frozen=True)
class Hints:
    """What the user tells us about files that lack something."""

    node: str | None = None
    rack: str | None = None
    columns: tuple[str, ...] | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    interval_s: float | None = None
    timezone: tzinfo = UTC
    date_order: DateOrder | None = None
    kernel_patterns: tuple[KernelPattern, ...] = ()  # The site file's.


Warn = Callable[[str], None]
Progress = Callable[[int], None]  # Told how many more bytes of the file have been read.
