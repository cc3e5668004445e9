"""Our topics: makes those that are missing, checks the rest, and trims the control log."""

import asyncio
import logging
from typing import Any, NamedTuple

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rackwatch.core.connections.kafka import Connection
from rackwatch.core.connections.pieces import MESSAGE_BYTES
from rackwatch.core.errors import InputError
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.pipeline.log.protocol import GROUPS

logger = logging.getLogger(__name__)

CHECKPOINTS, DEAD_LETTERS = "checkpoints", "dead-letters"
CHECKPOINT_PARTITIONS = 8  # A name's partition follows from this, so it must never change.

_HOUR_MS = 3_600_000
_USUAL_REPLICAS = 3
# With any other value of these, records would be lost.
_VITAL = ("cleanup.policy",)
_ADVISED = ("message.timestamp.type", "unclean.leader.election.enable")
_REFUSALS = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)


class _Plan(NamedTuple):
    partitions: int
    config: dict[str, object]


def _plans(settings: KafkaSettings) -> dict[str, _Plan]:
    common: dict[str, object] = {
        "cleanup.policy": "delete",
        "compression.type": "producer",  # Frames and states are compressed already.
        # By a sender's wrong clock, a broker would refuse records or expire them early.
        "message.timestamp.type": "LogAppendTime",
        "unclean.leader.election.enable": "false",
    }
    large = {"max.message.bytes": MESSAGE_BYTES}
    telemetry = large | {
        "retention.ms": settings.retention_hours * _HOUR_MS,
        "segment.ms": _HOUR_MS,
    }
    control = large | {"retention.ms": -1, "retention.bytes": -1}
    checkpoints = {
        **large,
        "cleanup.policy": "compact",
        "segment.bytes": 2**27,  # The newest segment is never compacted.
    }
    dead_letters = {
        "retention.ms": 7 * 24 * _HOUR_MS,
        "retention.bytes": 2**28,
        "segment.bytes": 2**26,
    }
    return {
        "telemetry": _Plan(settings.partitions, common | telemetry),
        "control": _Plan(1, common | control),
        "series": _Plan(1, common | telemetry),
        CHECKPOINTS: _Plan(CHECKPOINT_PARTITIONS, common | checkpoints),
        DEAD_LETTERS: _Plan(1, common | dead_letters),
    }


async def prepare(connection: Connection) -> dict[str, int]:
    """The largest message that each topic takes, where known. Several processes may do this."""
    settings = connection.settings
    admin = await connection.start(AIOKafkaAdminClient)
    plans = _plans(settings)
    existing = await admin.list_topics()
    if missing := {part: p for part, p in plans.items() if settings.named(part) not in existing}:
        await _create(admin, settings, missing)
    while (sizes := await _check(admin, settings, plans)) is None:
        await asyncio.sleep(0.1)  # A new topic takes a moment to reach every broker.
    return sizes


async def _create(admin: Any, settings: KafkaSettings, plans: dict[str, _Plan]) -> None:
    if "control" in plans and CHECKPOINTS not in plans:
        raise InputError(
            f"Kafka has {settings.named(CHECKPOINTS)} but not {settings.named('control')}, whose "
            "offsets it refers to; delete both to start afresh, or set another kafka.prefix"
        )
    brokers = len((await admin.describe_cluster())["brokers"])
    replicas = settings.replicas or min(_USUAL_REPLICAS, brokers)
    if replicas > brokers:
        raise errors.KafkaError(f"kafka.replicas is {replicas}, but {brokers} brokers are up")
    if replicas < _USUAL_REPLICAS and not settings.replicas:
        logger.warning("new topics get %d replica(s): a broker's loss can lose data", replicas)
    in_sync = {"min.insync.replicas": 2 if replicas >= _USUAL_REPLICAS else 1}
    for part, plan in plans.items():
        topic = _Wanted(admin, settings.named(part), plan.partitions, replicas)
        config = plan.config | in_sync
        error, cause = await topic.create(config)
        if error in _REFUSALS:
            allowed = {key: value for key, value in config.items() if await topic.may(key, value)}
            refused = ", ".join(f"{key}={config[key]}" for key in config if key not in allowed)
            error, cause = await topic.create(allowed)
            if error is errors.NoError and refused:
                logger.warning("the topic %s lacks what Kafka refuses: %s", topic.name, refused)
        if error.retriable:
            raise error(topic.name)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise InputError(
                f"Kafka would not make the topic {topic.name}: {cause}; "
                "have it made as docs/kafka.md describes"
            )


class _Wanted(NamedTuple):
    """A topic to make, or to ask about: hosted services each refuse other settings."""

    admin: Any
    name: str
    partitions: int
    replicas: int

    async def create(self, config: dict[str, object], only_ask: bool = False) -> tuple[Any, str]:
        """The class of Kafka's error, and its words."""
        texts = {key: str(value) for key, value in config.items()}
        topic = NewTopic(self.name, self.partitions, self.replicas, topic_configs=texts)
        reply = await self.admin.create_topics([topic], validate_only=only_ask)
        [(_, code, *cause)] = reply.topic_errors
        error = errors.for_code(code)
        if only_ask and error.retriable:
            raise error(self.name)
        return error, (cause and cause[0]) or error.__name__

    async def may(self, key: str, value: object) -> bool:
        """False only if that setting is what the brokers object to."""
        error, _ = await self.create({key: value}, only_ask=True)
        return error not in _REFUSALS or (await self.create({}, only_ask=True))[0] in _REFUSALS


async def _check(
    admin: Any, settings: KafkaSettings, plans: dict[str, _Plan]
) -> dict[str, int] | None:
    """As `prepare`, but None if some topic is not there yet."""
    names = [settings.named(part) for part in plans]
    found = {each["topic"]: each["partitions"] for each in await admin.describe_topics()}
    if not all(found.get(name) for name in names):
        return None
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    [described] = await admin.describe_configs(resources)
    configs = {}
    for code, cause, _, name, entries in described.resources:
        if errors.for_code(code).retriable:
            return None
        if code:
            logger.warning("cannot check the settings of the topic %s: %s", name, cause)
        configs[name] = {key: value for key, value, *_ in entries}
    sizes = {}
    for name, (part, plan) in zip(names, plans.items(), strict=True):
        _check_partitions(name, part, len(found[name]), plan.partitions)
        replicas = len(found[name][0]["replicas"])
        like_it = _Wanted(admin, f"{name}.trial", 1, replicas)
        await _check_config(name, part, configs[name], plan.config, like_it)
        if (max_bytes := configs[name].get("max.message.bytes") or "").isdecimal():
            sizes[part] = int(max_bytes)
        if replicas >= _USUAL_REPLICAS and configs[name].get("min.insync.replicas") == "1":
            logger.warning("the topic %s should have min.insync.replicas=2, not 1", name)
    return sizes


def _check_partitions(name: str, part: str, count: int, planned: int) -> None:
    if count == planned:
        return
    if part != "telemetry":
        raise InputError(
            f"the Kafka topic {name} has {count} partitions and must have {planned}; "
            "make it again, or set another kafka.prefix"
        )
    logger.info("the topic %s keeps its %d partitions; kafka.partitions is unused", name, count)


async def _check_config(
    name: str, part: str, config: dict[str, str], planned: dict[str, object], like_it: _Wanted
) -> None:
    vital = (*_VITAL, "retention.ms", "retention.bytes") if part == "control" else _VITAL
    for key in (*vital, *_ADVISED):
        if key in planned and key in config and config[key] != str(planned[key]):
            problem = f"the Kafka topic {name} should have {key}={planned[key]}, not {config[key]}"
            if key not in vital:
                logger.warning("%s", problem)
            # Expiry spares what a running service keeps writing anew. Compaction spares nothing.
            elif "compact" in config[key] or await like_it.may(key, planned[key]):
                raise InputError(f"{problem}, which would lose records")
            else:
                logger.warning(
                    "%s, but Kafka refuses that; a stop that outlasts the topic's retention "
                    "will lose records",
                    problem,
                )


async def trim_control(admin: Any, settings: KafkaSettings) -> None:
    """Deletes what every group has committed past. No clock may: a decision must last."""
    partition = TopicPartition(settings.named("control"), 0)
    needed = []
    for group in GROUPS["control"]:
        committed = await admin.list_consumer_group_offsets(settings.named(group))
        needed.append(committed[partition].offset if partition in committed else 0)
    if min(needed) > 0:
        await admin.delete_records({partition: RecordsToDelete(before_offset=min(needed))})
