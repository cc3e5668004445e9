"""The blocking face of a group's member."""

from collections.abc import Callable, Mapping

from rackwatch.core.connections.kafka import Connection, partition_of
from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.pipeline.log.kafka.member import Member
from rackwatch.pipeline.log.protocol import Record, Topic


class KafkaReader:
    """The `Reader` on Kafka: blocking calls to a `Member`.

    A failure replaces the consumer, which looks like a rebalance to the worker.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        topic: Topic,
        group: str,
        on_commit: Callable[[], None] | None,
    ) -> None:
        self._settings, self._topic, self._group = settings, topic, group
        self._on_commit = on_commit
        self.closed = False
        self._partition_count = 1
        self._member: Member | None = self._join(replacing=False)

    def _join(self, replacing: bool) -> Member:
        connection = Connection(self._settings)
        member = Member(connection, self._topic, self._group, replacing)
        try:
            connection.run(member.start())
        except BaseException:
            connection.close()
            raise
        return member

    def poll(self, timeout_s: float) -> dict[int, list[Record]]:
        if self.closed:
            raise UnavailableError("the log is closed")
        member = self._member = self._member or self._join(replacing=True)
        try:
            polled = member.connection.run(
                member.poll(timeout_s), timeout_s + self._settings.timeout_s
            )
        except UnavailableError:
            self._leave()
            raise
        self._partition_count = member.partition_count or self._partition_count
        if polled is None:
            raise UnavailableError(member.trouble or "Kafka did not answer")
        return polled

    def partitions(self) -> frozenset[int]:
        return self._member.held if self._member else frozenset()

    def partition_of(self, key: str) -> int:
        return partition_of(key, self._partition_count)

    def commit(self, next_offsets: Mapping[int, int]) -> None:
        if member := self._member:
            try:
                member.connection.run(member.commit(next_offsets))
            except UnavailableError:  # A worker may retry this for ever and never poll.
                self._leave()
                raise
            if self._on_commit:
                self._on_commit()

    def lag(self) -> int:
        member = self._member
        if member is None:
            return 1  # As in a rebalance: unknown, so not caught up.
        if member.trouble:
            raise UnavailableError(member.trouble)
        behind = member.connection.run(member.behind(), self._settings.timeout_s / 2)
        return 1 if behind is None else sum(end - position for position, end in behind.values())

    def close(self) -> None:
        self.closed = True
        self._leave()

    def _leave(self) -> None:
        member, self._member = self._member, None
        if member:
            member.connection.close()
