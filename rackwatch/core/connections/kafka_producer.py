"""Sends messages of any size to Kafka, in order within a partition."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rackwatch.core.connections.kafka import Reconnecting, partition_of, start_producer
from rackwatch.core.connections.pieces import (
    RECORD_OVERHEAD_BYTES,
    Piece,
    SizeLimit,
    TooLargeError,
)
from rackwatch.core.settings.kafka import KafkaSettings

logger = logging.getLogger(__name__)

Message = tuple[str, bytes]  # A key and a value.


async def produce(
    producer: Any,
    topic: str,
    messages: Iterable[Message],
    limit: SizeLimit,
    everywhere: bool = False,
) -> None:
    """After `TooLargeError` the producer is spent, since its sequence numbers have a gap."""
    count = len(await producer.partitions_for(topic))
    queues: dict[int, list[Piece]] = defaultdict(list)
    for name, value in messages:
        key = name.encode()
        pieces = [(key, value, [])] if limit.fits(key, value) else list(limit.cut(key, value))
        for partition in range(count) if everywhere else (partition_of(name, count),):
            queues[partition] += pieces
    batch_bytes = limit.batch_bytes
    await asyncio.gather(
        *(
            _deliver(producer, topic, partition, _batches(producer, queue, batch_bytes))
            for partition, queue in queues.items()
        )
    )


def _batches(producer: Any, queue: list[Piece], max_bytes: int) -> Iterator[Any]:
    """Whole batches, because `send` costs a future and several calls for each message."""
    batch, used_bytes = producer.create_batch(), 0
    for key, value, headers in queue:
        size_bytes = len(key) + len(value) + RECORD_OVERHEAD_BYTES
        if used_bytes and used_bytes + size_bytes > max_bytes:
            yield batch
            batch, used_bytes = producer.create_batch(), 0
        added = batch.append(key=key, value=value, timestamp=None, headers=headers)
        assert added is not None, "a batch has room for BATCH_BYTES, or any one record"
        used_bytes += size_bytes
    yield batch


async def _deliver(producer: Any, topic: str, partition: int, batches: Iterable[Any]) -> None:
    """One at a time, so that nothing overtakes a batch that is refused."""
    from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

    for batch in batches:
        size_bytes = batch.size()
        try:
            await (await producer.send_batch(batch, topic, partition=partition))
        except (MessageSizeTooLargeError, RecordListTooLargeError):
            raise TooLargeError(topic, size_bytes) from None


class Producer:
    """A blocking sender of messages to one topic.

    Nothing is queued but what callers are waiting for.
    """

    def __init__(self, settings: KafkaSettings, topic: str, limit: SizeLimit) -> None:
        self._topic = name = settings.named(topic)
        self._limit = limit
        self._client = Reconnecting(settings, lambda connection: start_producer(connection, [name]))

    def send(self, messages: Sequence[Message], everywhere: bool = False) -> None:
        """Returns once every in-sync replica has them. After an error, some may have arrived.

        Raises `LimitError` only if the topic refuses even the smallest pieces.
        """
        while messages and not self.offer(messages, everywhere):
            pass

    def offer(self, messages: Sequence[Message], everywhere: bool = False) -> bool:
        """One try. False if the topic takes less than was thought; the limit is then lower."""
        try:
            self._client.run(
                lambda client: produce(client, self._topic, messages, self._limit, everywhere)
            )
        except TooLargeError as refusal:
            self._limit.learn(refusal)
            logger.warning("sending in smaller pieces: %s", refusal)
            return False
        return True

    def close(self) -> None:
        self._client.close()
