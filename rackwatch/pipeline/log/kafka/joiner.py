"""Joins the pieces of large messages, as one partition is read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from rackwatch.core.connections.pieces import Mark, mark_of
from rackwatch.pipeline.log.protocol import Record

# A sender that stopped between two pieces sends the message anew. We give up on the rest once the
# log has moved on by both of these, as timestamps may come from wrong clocks.
_ABANDONED_MS = 600_000
_ABANDONED_RECORDS = 1000


@dataclass
class _Unfinished:
    first_offset: int
    latest: Any  # The record of its newest piece.
    values: list[bytes] = field(default_factory=list)


class Joiner:
    """A reader's memory of one partition's pieces. A message has the offset of its last piece.

    Other senders' records may lie between the pieces.
    """

    def __init__(self) -> None:
        self._unfinished: dict[bytes, _Unfinished] = {}
        self._uncommitted: list[tuple[int, int]] = []  # Joined messages' first and last offsets.

    def messages(self, records: Iterable[Any]) -> list[Record]:
        whole = []
        for record in records:
            if not (record.headers and (mark := mark_of(record))):
                whole.append(Record(record.offset, record.value or b""))
            elif joined := self._add(record, mark):
                whole.append(joined)
            if self._unfinished:
                self._forget_abandoned(record)
        return whole

    def _add(self, record: Any, mark: Mark) -> Record | None:
        if mark.number == 1:
            self._unfinished[mark.message_id] = _Unfinished(record.offset, record)
        message = self._unfinished.get(mark.message_id)
        if message is None or mark.number != len(message.values) + 1:
            return None  # It began before the group's commit, so it has been read already.
        message.values.append(record.value or b"")
        message.latest = record
        if mark.number < mark.total:
            return None
        del self._unfinished[mark.message_id]
        self._uncommitted.append((message.first_offset, record.offset))
        return Record(record.offset, b"".join(message.values))

    def _forget_abandoned(self, now: Any) -> None:
        self._unfinished = {
            message_id: each
            for message_id, each in self._unfinished.items()
            if now.offset - each.latest.offset < _ABANDONED_RECORDS
            or now.timestamp - each.latest.timestamp < _ABANDONED_MS
        }

    def safe_offset(self, next_offset: int) -> int:
        """What to commit, so that no message from `next_offset` on loses its first pieces."""
        self._uncommitted = [span for span in self._uncommitted if span[1] >= next_offset]
        begun = (each.first_offset for each in self._unfinished.values())
        return min([next_offset, *begun, *(first for first, _ in self._uncommitted)])
