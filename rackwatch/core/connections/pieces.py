"""A message that is too large for its Kafka topic travels in pieces, which readers join."""

import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rackwatch.core.errors import LimitError

BATCH_BYTES = 2**19  # Under a broker's default limit.
MESSAGE_BYTES = 8 * 2**20  # What new topics ask for. It is the cap of hosted services.
RECORD_OVERHEAD_BYTES = 96  # At most, with a piece's mark and the suffix of its key.

_BATCH_OVERHEAD_BYTES = 128
_LEAST_BYTES = 2**12
_HEADER = "rackwatch-piece-1"
_MARK = struct.Struct("<16sII")

# A key, a value and Kafka's headers.
Piece = tuple[bytes, bytes, Sequence[tuple[str, bytes]]]


class Mark(NamedTuple):
    """Which piece of which message a record is."""

    message_id: bytes
    number: int  # From 1.
    total: int


def mark_of(record: Any) -> Mark | None:
    """None for a whole message."""
    for name, value in record.headers:
        if name == _HEADER and len(value or b"") == _MARK.size:
            return Mark(*_MARK.unpack(value))
    return None


def ends_a_message(record: Any) -> bool:
    mark = mark_of(record)
    return mark is None or mark.number == mark.total


class TooLargeError(LimitError):
    """The error for a batch that a broker refused for its size. It would refuse it again."""

    def __init__(self, topic: str, size_bytes: int) -> None:
        super().__init__(
            f"Kafka refused {size_bytes} bytes as too large for the topic {topic}; "
            "raise its max.message.bytes"
        )
        self.size_bytes = size_bytes


class SizeLimit:
    """The most that one topic takes at once, as far as its settings and refusals have shown."""

    def __init__(self, max_bytes: int = 2**31) -> None:
        self.max_bytes = max_bytes

    @property
    def batch_bytes(self) -> int:
        """Room for records in a batch. A larger message that the topic takes goes alone."""
        return min(self.max_bytes, BATCH_BYTES) - _BATCH_OVERHEAD_BYTES

    def lower_to(self, max_bytes: int) -> None:
        self.max_bytes = max(_LEAST_BYTES, min(self.max_bytes, max_bytes))

    def learn(self, refusal: TooLargeError) -> None:
        """Raises the refusal if smaller pieces are out of the question."""
        if refusal.size_bytes <= _LEAST_BYTES:
            raise refusal
        self.lower_to(min(refusal.size_bytes // 2, BATCH_BYTES))

    def fits(self, key: bytes, value: bytes) -> bool:
        overhead_bytes = _BATCH_OVERHEAD_BYTES + RECORD_OVERHEAD_BYTES
        return len(key) + len(value) + overhead_bytes <= self.max_bytes

    def cut(self, key: bytes, value: bytes) -> Iterator[Piece]:
        """Only the last piece bears the message's own key, so that compaction keeps them all."""
        step = max(_LEAST_BYTES // 2, self.batch_bytes - RECORD_OVERHEAD_BYTES - len(key))
        message_id, starts = os.urandom(16), range(0, max(1, len(value)), step)
        for number, start in enumerate(starts, 1):
            own_key = key if number == len(starts) else b"%s#%d" % (key, number)
            mark = _MARK.pack(message_id, number, len(starts))
            yield own_key, value[start : start + step], [(_HEADER, mark)]
