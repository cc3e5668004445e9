"""Sends the agent's frames straight to the telemetry topic."""

from collections.abc import Callable, Sequence

from rackwatch.core.connections.kafka import client_options
from rackwatch.core.connections.kafka_producer import Producer
from rackwatch.core.connections.pieces import MESSAGE_BYTES, SizeLimit
from rackwatch.core.errors import InputError
from rackwatch.core.settings.kafka import KafkaSettings


class KafkaSink:
    """The sink that sends frames straight to Kafka's telemetry topic.

    It connects at the first `send`, so that an agent can start during an outage.
    """

    def __init__(self, settings: KafkaSettings, key_of: Callable[[str], str]) -> None:
        if not settings.brokers:
            raise InputError("kafka.brokers: name at least one broker, as HOST:PORT")
        client_options(settings)  # A secret that cannot be read is a mistake, not an outage.
        self._producer = Producer(settings, "telemetry", SizeLimit(MESSAGE_BYTES))
        self._key_of = key_of

    def send(self, frames: Sequence[tuple[str, bytes]]) -> None:
        """Takes (owner, frame) pairs. A frame that is too large for the topic goes in pieces."""
        self._producer.send([(self._key_of(owner), frame) for owner, frame in frames])

    def close(self) -> None:
        self._producer.close()
