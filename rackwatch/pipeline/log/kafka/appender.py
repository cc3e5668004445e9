"""The fenced writer: a transactional producer, whose id a successor takes from it."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from aiokafka import errors

from rackwatch.core.connections.kafka import Connection, start_producer
from rackwatch.core.connections.kafka_producer import Message, produce
from rackwatch.core.connections.pieces import SizeLimit, TooLargeError
from rackwatch.core.errors import LimitError
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.pipeline.log.kafka.topics import CHECKPOINTS
from rackwatch.pipeline.log.protocol import FencedError

_LAPSE_TIMEOUTS = 3


class _Transaction(NamedTuple):
    topic: str
    messages: list[Message]
    began_s: float
    outcome: Future[None]


class KafkaAppender:
    """The `Appender` on Kafka: one transactional producer.

    It never starts a second producer, since that would fence a successor in its turn. So if a
    topic takes less than `limits` says, it lowers that and gives up its hold, for the next holder
    to write in smaller pieces.
    """

    def __init__(
        self, settings: KafkaSettings, topic: str, limits: Mapping[str, SizeLimit], hold: str
    ) -> None:
        """A later appender with the same `hold` fences this one."""
        self._topic, self._checkpoints = settings.named(topic), settings.named(CHECKPOINTS)
        self._limits = {settings.named(part): limit for part, limit in limits.items()}
        self._hold = settings.named(hold)
        self._lapse_s = _LAPSE_TIMEOUTS * settings.timeout_s
        self._unfinished: _Transaction | None = None
        self._fenced: str | None = None
        self._connection = Connection(settings)
        starting = start_producer(
            self._connection,
            [self._topic, self._checkpoints],
            transactional_id=self._hold,
            # Until it ends, an open transaction hides all that follows it from readers.
            transaction_timeout_ms=int(settings.timeout_s * 1000),
        )
        try:
            self._producer: Any = self._connection.run(starting)
        except BaseException:
            self._connection.close(goodbye_s=0)
            raise

    def append(self, values: Sequence[bytes]) -> None:
        self._write(self._topic, [("", value) for value in values])

    def save(self, name: str, state: bytes) -> None:
        self._write(self._checkpoints, [(name, state)])

    def _write(self, topic: str, messages: list[Message]) -> None:
        if self._fenced:
            raise FencedError(self._fenced)
        if earlier := self._unfinished:
            self._finish(earlier)
            if (earlier.topic, earlier.messages) == (topic, messages):
                return  # This call is its retry.
        if messages:
            outcome = self._connection.submit(self._transact(topic, messages))
            self._unfinished = _Transaction(topic, messages, time.monotonic(), outcome)
            self._finish(self._unfinished)

    def _finish(self, transaction: _Transaction) -> None:
        try:
            waited_s = time.monotonic() - transaction.began_s
            if waited_s > self._lapse_s and not transaction.outcome.done():
                raise FencedError(f"the hold on {self._hold} lapsed while Kafka did not answer")
            self._connection.wait(transaction.outcome)
        except (FencedError, LimitError) as error:
            self._fenced = str(error)
            self._connection.close(goodbye_s=0)
            raise
        self._unfinished = None

    async def _transact(self, topic: str, messages: list[Message]) -> None:
        """aiokafka retries whatever can be retried, so after an error this producer is spent."""
        try:
            await self._producer.begin_transaction()
            await produce(self._producer, topic, messages, self._limits[topic])
            await self._producer.commit_transaction()
        except TooLargeError as refusal:
            self._limits[topic].learn(refusal)
            raise FencedError(f"starting again with smaller pieces: {refusal}") from refusal
        except errors.ProducerFenced:
            raise FencedError(f"another writer has taken over {self._hold}") from None
        except errors.KafkaError as error:
            raise FencedError(f"the hold on {self._hold} is lost: {error}") from error

    def close(self) -> None:
        self._fenced = self._fenced or f"the hold on {self._hold} was given up"
        self._connection.close(goodbye_s=0)
