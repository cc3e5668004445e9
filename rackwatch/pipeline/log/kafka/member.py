"""A member of a consumer group, and the watchdog that notices when it stalls."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from rackwatch.core.connections.kafka import Connection
from rackwatch.pipeline.log.kafka.joiner import Joiner
from rackwatch.pipeline.log.protocol import Record, Topic

logger = logging.getLogger(__name__)

_FETCH_BYTES = 4 * 2**20  # From each broker.
_PARTITION_FETCH_BYTES = 2**21
# A fetch costs as much as hundreds of messages, so brokers gather telemetry: for this long, or
# until they have this much. The other groups are answered at their first message.
_GATHER_MS = {"detector": 200, "writer": 500}
_GATHER_BYTES = {"detector": 2**20, "writer": _PARTITION_FETCH_BYTES}
_SETTLE_S = 0.05
_LOOKS_PER_TIMEOUT = 5
_STALL_LOOKS = 3 * _LOOKS_PER_TIMEOUT  # Longer than a rebalance or an abandoned transaction.


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """One consumer in a Kafka group.

    It lives on its connection's loop. Other threads only read its public attributes.
    """

    def __init__(self, connection: Connection, topic: Topic, group: str, replacing: bool) -> None:
        self.connection = connection
        self.held: frozenset[int] = frozenset()
        self.partition_count = 0
        self.trouble: str | None = None
        self._topic, self._group = connection.settings.named(topic), group
        self._gapless = topic == "telemetry"  # Transactions leave gaps in the control log.
        self._assigned: frozenset[int] | None = None  # None during a rebalance.
        self._loss_unseen = replacing  # What the member before this one held is lost.
        self._settled = False  # Whether `held` is the group's present assignment.
        self._expected: dict[int, int | None] = {}
        self._joiners: dict[int, Joiner] = {}
        self._polled = False
        self._stalled = False

    async def start(self) -> None:
        settings = self.connection.settings
        timeout_ms = int(settings.timeout_s * 1000)
        # The consumer's own view cannot show that it has stalled, and waits behind its fetches.
        self._witness = await self.connection.start(AIOKafkaConsumer, enable_auto_commit=False)
        if self._topic not in await self._witness.topics():
            raise self.connection.outage(f"the topic {self._topic} is gone; restart to make it")
        self._consumer = await self.connection.start(
            AIOKafkaConsumer,
            group_id=settings.named(self._group),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=timeout_ms,
            heartbeat_interval_ms=timeout_ms // 10,
            request_timeout_ms=timeout_ms * 3 // 2,  # A join waits out a dead member's session.
            fetch_min_bytes=_GATHER_BYTES.get(self._group, 1),
            fetch_max_wait_ms=_GATHER_MS.get(self._group, min(timeout_ms // 10, 2000)),
            fetch_max_bytes=_FETCH_BYTES,
            max_partition_fetch_bytes=_PARTITION_FETCH_BYTES,
        )
        self._consumer.subscribe([self._topic], listener=self)
        self._watchdog = asyncio.create_task(self._watch())

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self._loss_unseen |= bool(self.held)
        self._assigned, self.held, self._settled = None, frozenset(), False

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        self._assigned = frozenset(each.partition for each in assigned)

    async def poll(self, timeout_s: float) -> dict[int, list[Record]] | None:
        """None in an outage."""
        if self._watchdog.done():
            self._watchdog.result()
        if self._stalled:
            raise self.connection.outage(f"the {self._group} group's consumer stalled")
        self._polled = True
        deadline = time.monotonic() + timeout_s
        fetched: Mapping[Any, list[Any]] = {}
        while not self._loss_unseen:
            if self._assigned is not None and not self._settled:
                await self._settle(self._assigned)
            left_s = max(0.0, deadline - time.monotonic())
            fetched = await self._fetch(left_s if self._settled else min(left_s, _SETTLE_S))
            if fetched or time.monotonic() >= deadline:
                break
        if self.trouble and not fetched:
            return None
        self._loss_unseen = False
        self.partition_count = len(self._consumer.partitions_for_topic(self._topic) or ())
        records = {where.partition: each for where, each in fetched.items()}
        if self._gapless:
            self._note_gaps(records)
        polled = {p: self._joiners[p].messages(each) for p, each in records.items()}
        return {partition: messages for partition, messages in polled.items() if messages}

    async def _fetch(self, timeout_s: float) -> Mapping[Any, list[Any]]:
        """Also raises what stops us from joining, and tells the group that we are alive."""
        fetched: Mapping[Any, list[Any]] = {}
        with suppress(TimeoutError):  # `getmany` ignores its own timeout during a rebalance.
            async with asyncio.timeout(timeout_s + _SETTLE_S):
                fetched = await self._consumer.getmany(timeout_ms=timeout_s * 1000)
        if self._settled:
            return fetched
        for where, messages in fetched.items():  # Not until the worker knows that it holds them.
            self._consumer.seek(where, messages[0].offset)
        return {}

    async def _settle(self, assigned: frozenset[int]) -> None:
        """Takes up the group's assignment."""
        self._expected = {p: await self._consumer.committed(self._at(p)) for p in assigned}
        if assigned is self._assigned:
            self._joiners = {partition: Joiner() for partition in assigned}
            self.held, self._settled = assigned, True
            logger.info("%s holds partitions %s", self._group, sorted(assigned))

    def _note_gaps(self, polled: Mapping[int, list[Any]]) -> None:
        for partition, records in polled.items():
            expected = self._expected.get(partition)
            if expected is not None and records[0].offset > expected:
                logger.error(
                    "%d records of %s, partition %d, expired before the %s read them",
                    *(records[0].offset - expected, self._topic, partition, self._group),
                )
            self._expected[partition] = records[-1].offset + 1

    def _at(self, partition: int) -> Any:
        return TopicPartition(self._topic, partition)

    async def commit(self, next_offsets: Mapping[int, int]) -> None:
        offsets = {
            self._at(partition): self._joiners[partition].safe_offset(offset)
            for partition, offset in next_offsets.items()
            if partition in self.held
        }
        try:
            if offsets:
                await self._consumer.commit(offsets)
        except errors.CommitFailedError:
            logger.info("%s is rebalancing, so some records will be read again", self._group)

    async def behind(self) -> dict[int, tuple[int, int]] | None:
        """Our position and the end, where they differ. None while the group is rebalancing."""
        assigned = self._assigned
        places = [self._at(partition) for partition in self.held]
        if not places:
            await self._witness.end_offsets([self._at(0)])  # Only to learn of an outage.
        # The high-water mark, so that an open transaction counts until it has ended.
        ends = await self._witness.end_offsets(places)
        try:
            spans = {at.partition: (await self._consumer.position(at), ends[at]) for at in places}
        except errors.IllegalStateError:  # No longer ours.
            return None
        if not self._settled or assigned is not self._assigned or len(spans) < len(self.held):
            return None
        return {partition: span for partition, span in spans.items() if span[0] < span[1]}

    async def _watch(self) -> None:
        """A stall is many looks at one position, with records waiting and the worker polling."""
        timeout_s = self.connection.settings.timeout_s
        looks: dict[tuple[int, int] | None, int] = {}  # By partition and position.
        while not self._stalled:
            await asyncio.sleep(timeout_s / _LOOKS_PER_TIMEOUT)
            try:
                async with asyncio.timeout(timeout_s / 2):
                    behind, self.trouble = await self.behind(), None
            except (TimeoutError, errors.KafkaError):
                behind = None
                self.trouble = str(self.connection.outage(f"cannot read {self._topic}"))
            stuck = [None] if behind is None else [(p, at) for p, (at, _) in behind.items()]
            looks = {key: looks.get(key, 0) + self._polled for key in stuck}
            self._polled = False
            self._stalled = max(looks.values(), default=0) >= _STALL_LOOKS
