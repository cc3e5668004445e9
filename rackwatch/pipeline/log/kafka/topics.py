"""Our four topics: makes those that are missing, checks the rest, and trims the control log."""

import asyncio
import logging
from typing import Any, NamedTuple

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rackwatch.core.connections.kafka import Connection
from rackwatch.core.errors import InputError
from rackwatch.core.frames import MAX_FRAME_BYTES
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.pipeline.log.protocol import GROUPS

logger = logging.getLogger(__name__)

CHECKPOINTS, DEAD_LETTERS = "checkpoints", "dead-letters"
CHECKPOINT_PARTITIONS = 8  # A name's partition follows from this, so it must never change.

_HOUR_MS = 3_600_000
_MAX_STATE_BYTES = 64 * 2**20
_USUAL_REPLICAS = 3
# With any other value of these, records would be lost.
_VITAL = ("cleanup.policy",)
_ADVISED = ("max.message.bytes", "message.timestamp.type", "unclean.leader.election.enable")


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
    telemetry = {
        "max.message.bytes": MAX_FRAME_BYTES + 2**12,
        "retention.ms": settings.retention_hours * _HOUR_MS,
        "segment.ms": _HOUR_MS,
    }
    control = {"max.message.bytes": _MAX_STATE_BYTES, "retention.ms": -1, "retention.bytes": -1}
    checkpoints = {
        "cleanup.policy": "compact",
        "max.message.bytes": _MAX_STATE_BYTES,
        "segment.bytes": 2 * _MAX_STATE_BYTES,  # The newest segment is never compacted.
    }
    dead_letters = {
        "retention.ms": 7 * 24 * _HOUR_MS,
        "retention.bytes": 2**28,
        "segment.bytes": 2**26,
    }
    return {
        "telemetry": _Plan(settings.partitions, common | telemetry),
        "control": _Plan(1, common | control),
        CHECKPOINTS: _Plan(CHECKPOINT_PARTITIONS, common | checkpoints),
        DEAD_LETTERS: _Plan(1, common | dead_letters),
    }


async def prepare(connection: Connection) -> None:
    """Several processes may do this at once."""
    settings = connection.settings
    admin = await connection.start(AIOKafkaAdminClient)
    plans = _plans(settings)
    existing = await admin.list_topics()
    if missing := {part: p for part, p in plans.items() if settings.named(part) not in existing}:
        await _create(admin, settings, missing)
    while not await _check(admin, settings, plans):
        await asyncio.sleep(0.1)  # A new topic takes a moment to reach every broker.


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
    wanted = [
        NewTopic(
            settings.named(part),
            plan.partitions,
            replicas,
            topic_configs={key: str(value) for key, value in (plan.config | in_sync).items()},
        )
        for part, plan in plans.items()
    ]
    for name, code, *cause in (await admin.create_topics(wanted)).topic_errors:
        error = errors.for_code(code)
        if error in (errors.NoError, errors.TopicAlreadyExistsError):
            continue
        if error.retriable:
            raise error(name)
        raise InputError(
            f"Kafka would not make the topic {name}: {(cause and cause[0]) or error.__name__}; "
            "have it made as docs/kafka.md describes"
        )


async def _check(admin: Any, settings: KafkaSettings, plans: dict[str, _Plan]) -> bool:
    """False if some topic is not there yet."""
    names = [settings.named(part) for part in plans]
    found = {each["topic"]: each["partitions"] for each in await admin.describe_topics()}
    if not all(found.get(name) for name in names):
        return False
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    [described] = await admin.describe_configs(resources)
    configs = {}
    for code, cause, _, name, entries in described.resources:
        if errors.for_code(code).retriable:
            return False
        if code:
            logger.warning("cannot check the settings of the topic %s: %s", name, cause)
        configs[name] = {key: value for key, value, *_ in entries}
    for name, (part, plan) in zip(names, plans.items(), strict=True):
        _check_partitions(name, part, len(found[name]), plan.partitions)
        _check_config(name, part, configs[name], plan.config)
        replicas = len(found[name][0]["replicas"])
        if replicas >= _USUAL_REPLICAS and configs[name].get("min.insync.replicas") == "1":
            logger.warning("the topic %s should have min.insync.replicas=2, not 1", name)
    return True


def _check_partitions(name: str, part: str, count: int, planned: int) -> None:
    if count == planned:
        return
    if part != "telemetry":
        raise InputError(
            f"the Kafka topic {name} has {count} partitions and must have {planned}; "
            "make it again, or set another kafka.prefix"
        )
    logger.info("the topic %s keeps its %d partitions; kafka.partitions is unused", name, count)


def _check_config(name: str, part: str, config: dict[str, str], planned: dict[str, object]) -> None:
    vital = (*_VITAL, "retention.ms", "retention.bytes") if part == "control" else _VITAL
    for key in (*vital, *_ADVISED):
        if key in planned and key in config and config[key] != str(planned[key]):
            problem = f"the Kafka topic {name} should have {key}={planned[key]}, not {config[key]}"
            if key in vital:
                raise InputError(f"{problem}, which would lose records")
            logger.warning("%s", problem)


async def trim_control(admin: Any, settings: KafkaSettings) -> None:
    """Deletes what every group has committed past. No clock may: a decision must last."""
    partition = TopicPartition(settings.named("control"), 0)
    needed = []
    for group in GROUPS["control"]:
        committed = await admin.list_consumer_group_offsets(settings.named(group))
        needed.append(committed[partition].offset if partition in committed else 0)
    if min(needed) > 0:
        await admin.delete_records({partition: RecordsToDelete(before_offset=min(needed))})
