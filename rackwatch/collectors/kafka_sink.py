"""Sends the agent's frames straight to the telemetry topic."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from rackwatch.core.connections.kafka import client_options
from rackwatch.core.connections.kafka_producer import Producer
from rackwatch.core.connections.pieces import MESSAGE_BYTES, SizeLimit
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import load
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.core.watched_files import WatchedFiles

log = logging.getLogger(__name__)


class LogKeys:
    """Each owner's key in the log, which is its rack. It follows changes to the site file."""

    def __init__(self, site: Site, site_file: Path | None) -> None:
        self._topology, self._file = Topology(site), site_file
        self._watched = WatchedFiles(lambda: [site_file] if site_file else [])

    def key_of(self, owner: str) -> str:
        return self._topology.log_key(owner)

    def refresh(self) -> None:
        if self._file and self._watched.are_due():
            try:
                self._topology = Topology(load(Site, self._file))
            except InputError as error:
                log.error("keeping the old racks: %s", error)


class KafkaSink:
    """The sink that sends frames straight to Kafka's telemetry topic.

    It connects at the first `send`, so that an agent can start during an outage.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        key_of: Callable[[str], str],
        refresh_keys: Callable[[], None] = lambda: None,
    ) -> None:
        if not settings.brokers:
            raise InputError("kafka.brokers: name at least one broker, as HOST:PORT")
        client_options(settings)  # A secret that cannot be read is a mistake, not an outage.
        self._producer = Producer(settings, "telemetry", SizeLimit(MESSAGE_BYTES))
        self._key_of, self._refresh_keys = key_of, refresh_keys

    def send(self, frames: Sequence[tuple[str, bytes]]) -> None:
        """Takes (owner, frame) pairs. A frame that is too large for the topic goes in pieces."""
        self._refresh_keys()
        self._producer.send([(self._key_of(owner), frame) for owner, frame in frames])

    def close(self) -> None:
        self._producer.close()
