"""Reads the newest records of a partition, outside any group."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from rackwatch.core.connections.kafka import Connection
from rackwatch.core.connections.pieces import mark_of


class Lookup:
    """A reader of a partition's newest records.

    It joins no group, commits nothing, and serves one search at a time.
    """

    def __init__(self, consumer: Any, witness: Any) -> None:
        self._consumer, self._witness = consumer, witness
        self._turn = asyncio.Lock()

    @classmethod
    async def connect(cls, connection: Connection) -> "Lookup":
        options = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        consumer = await connection.start(
            AIOKafkaConsumer, isolation_level="read_committed", fetch_max_wait_ms=10, **options
        )
        # It sees past an open transaction, behind which a newer record may be hidden.
        witness = await connection.start(AIOKafkaConsumer, **options)
        return cls(consumer, witness)

    async def value(self, topic: str, partition: int, key: bytes) -> bytes | None:
        """The newest message with this key, joined if it came in pieces."""
        found = await self.newest(topic, partition, 1, lambda each: each.key == key)
        if not found or not (mark := mark_of(found[0])):
            return found[0].value if found else None

        def belongs(record: Any) -> bool:
            other = mark_of(record)
            return other is not None and other.message_id == mark.message_id

        pieces = await self.newest(topic, partition, mark.total, belongs)
        if len(pieces) < mark.total:
            # A newer one may have compacted it away meanwhile. If not, its reader finds it damaged.
            newest = await self.newest(topic, partition, 1, lambda each: each.key == key)
            if not any(map(belongs, newest)):
                return await self.value(topic, partition, key)
        return b"".join(piece.value for piece in reversed(pieces))

    async def newest(
        self, topic: str, partition: int, count: int, wanted: Callable[[Any], bool]
    ) -> list[Any]:
        """Newest first. Reads backwards in growing steps, since most of a topic is superseded."""
        where = TopicPartition(topic, partition)
        async with self._turn:
            first = (await self._witness.beginning_offsets([where]))[where]
            end = (await self._witness.end_offsets([where]))[where]
            self._consumer.assign([where])
            found: list[Any] = []
            step = 2 * count
            while end > first and len(found) < count:
                start = max(first, end - step)
                found += reversed(await self._read(where, start, end, count, wanted))
                end, step = start, 4 * step
            self._consumer.pause(where)
        return found[:count]

    async def _read(
        self, where: Any, start: int, end: int, count: int, wanted: Callable[[Any], bool]
    ) -> list[Any]:
        self._consumer.seek(where, start)
        found: list[Any] = []
        while await self._consumer.position(where) < end:
            fetched = (await self._consumer.getmany(timeout_ms=20)).get(where, [])
            found = [*found, *(each for each in fetched if each.offset < end and wanted(each))]
            found = found[-count:]
        return found
