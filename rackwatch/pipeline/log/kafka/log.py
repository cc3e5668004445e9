"""`Log`, on Kafka."""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient

from rackwatch.core.connections.kafka import Connection, Reconnecting, client_options, partition_of
from rackwatch.core.connections.kafka_producer import Producer
from rackwatch.core.connections.pieces import SizeLimit, ends_a_message
from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.pipeline.log.kafka import topics
from rackwatch.pipeline.log.kafka.appender import KafkaAppender
from rackwatch.pipeline.log.kafka.lookup import Lookup
from rackwatch.pipeline.log.kafka.reader import KafkaReader
from rackwatch.pipeline.log.kafka.topics import CHECKPOINT_PARTITIONS, CHECKPOINTS, DEAD_LETTERS
from rackwatch.pipeline.log.protocol import GROUPS, Appender, DeadLetter, FencedError, Reader, Topic

logger = logging.getLogger(__name__)

_MAX_DEAD_LETTER_BYTES = 2**19
_MAX_REASON_LENGTH = 1000


class KafkaLog:
    """The `Log` of a cluster, kept in Kafka.

    Each use has a connection of its own, so that a finding never waits behind telemetry.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        client_options(settings)  # A secret that cannot be read is a mistake, not an outage.
        self._settings = settings
        parts = (*GROUPS, CHECKPOINTS, DEAD_LETTERS)
        self._limits = limits = {part: SizeLimit() for part in parts}
        self._producers = {part: Producer(settings, part, limits[part]) for part in parts}
        self._broadcasters = {topic: Producer(settings, topic, limits[topic]) for topic in GROUPS}
        self._checkpoints = Reconnecting(settings, Lookup.connect)
        self._dead_letters = Reconnecting(settings, Lookup.connect)
        self._readers: list[KafkaReader] = []
        self._holders: dict[Topic, Appender] = {}
        self._prepared = False
        self._preparing, self._listing = threading.Lock(), threading.Lock()
        try:
            self._prepare()
        except UnavailableError as error:
            logger.warning("the topics will be checked once Kafka answers: %s", error)

    def _prepare(self) -> None:
        if self._prepared:
            return
        if not self._preparing.acquire(timeout=self._settings.timeout_s):
            raise UnavailableError("Kafka has not answered since the start")
        try:
            if not self._prepared:
                with closing(Connection(self._settings)) as connection:
                    sizes = connection.run(topics.prepare(connection))
                for part, max_bytes in sizes.items():
                    self._limits[part].lower_to(max_bytes)
                self._prepared = True
        finally:
            self._preparing.release()

    def append(self, topic: Topic, messages: Sequence[tuple[str, bytes]]) -> None:
        self._prepare()
        self._producers[topic].send(messages)

    def broadcast(self, topic: Topic, value: bytes) -> None:
        self._prepare()
        self._broadcasters[topic].send([("", value)], everywhere=True)

    def exclusive(self, topic: Topic) -> Appender:
        self._prepare()
        if earlier := self._holders.pop(topic, None):
            earlier.close()
        holder = self._holders[topic] = KafkaAppender(self._settings, topic, self._limits, topic)
        return holder

    def reader(self, topic: Topic, group: str) -> Reader:
        self._prepare()
        # The controller commits behind each snapshot, and so only every few minutes.
        on_commit = self._trim_control if group == "controller" else None
        reader = KafkaReader(self._settings, topic, group, on_commit)
        with self._listing:
            self._readers = [*(each for each in self._readers if not each.closed), reader]
        return reader

    def _trim_control(self) -> None:
        async def trim() -> None:
            await topics.trim_control(await connection.start(AIOKafkaAdminClient), self._settings)

        try:
            with closing(Connection(self._settings)) as connection:
                connection.run(trim(), self._settings.timeout_s / 5)
        except UnavailableError as error:
            logger.warning("the control log will be trimmed later: %s", error)

    def set_aside(self, value: bytes, reason: str) -> None:
        self._prepare()
        letter = reason[:_MAX_REASON_LENGTH], value[:_MAX_DEAD_LETTER_BYTES]
        self._producers[DEAD_LETTERS].send([letter])

    def dead_letters(self, limit: int) -> list[DeadLetter]:
        if not self._prepared:
            raise UnavailableError("Kafka has not answered since the start")
        topic = self._settings.named(DEAD_LETTERS)
        letters = self._dead_letters.run(
            lambda lookup: lookup.newest(topic, 0, limit, ends_a_message),
            self._settings.timeout_s / 2,
        )
        return [
            DeadLetter(each.timestamp, (each.key or b"").decode(errors="replace"))
            for each in letters
        ]

    def save(self, name: str, state: bytes) -> None:
        self._prepare()
        limit = self._limits[CHECKPOINTS]
        while limit.fits(name.encode(), state):
            if self._producers[CHECKPOINTS].offer([(name, state)]):
                return
        # In one transaction, or a crash between two pieces would spoil the checkpoint before.
        try:
            hold = f"{CHECKPOINTS}.{name}"
            with closing(KafkaAppender(self._settings, CHECKPOINTS, self._limits, hold)) as writer:
                writer.save(name, state)
        except FencedError as error:
            raise UnavailableError(f"the checkpoint {name} is not saved yet: {error}") from error

    def load(self, name: str) -> bytes | None:
        self._prepare()
        topic, key = self._settings.named(CHECKPOINTS), name.encode()
        partition = partition_of(name, CHECKPOINT_PARTITIONS)
        return self._checkpoints.run(
            lambda lookup: lookup.value(topic, partition, key),
            3 * self._settings.timeout_s,  # Time for an abandoned transaction to end.
        )

    def close(self) -> None:
        producers = (*self._producers.values(), *self._broadcasters.values())
        lookups = self._checkpoints, self._dead_letters
        opened: list[Any] = [*self._readers, *self._holders.values(), *producers, *lookups]
        for each in opened:
            each.close()
