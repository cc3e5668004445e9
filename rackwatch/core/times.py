"""Inside Rackwatch an instant is whole milliseconds since the epoch."""

import time
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LATEST_MS = 9_000_000_000_000  # The year 2255: every date library in use can still hold it.


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_ms(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)


def to_datetime(time_ms: int) -> datetime:
    return EPOCH + timedelta(milliseconds=int(time_ms))


def to_iso(time_ms: int) -> str:
    return to_datetime(time_ms).isoformat(timespec="milliseconds")


def in_utc(time_ms: int) -> str:
    """For a sentence."""
    return f"{to_datetime(time_ms):%Y-%m-%d %H:%M:%S} UTC"
