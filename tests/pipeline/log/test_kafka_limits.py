"""Brokers that cap messages or refuse topic settings, as hosted ones do."""

import random
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rackwatch.collectors.kafka_sink import KafkaSink
from rackwatch.core.connections import kafka_producer
from rackwatch.core.connections.pieces import SizeLimit
from rackwatch.core.errors import InputError, LimitError, UnavailableError
from rackwatch.pipeline.log.kafka import KafkaLog
from rackwatch.pipeline.log.kafka.joiner import Joiner
from rackwatch.pipeline.log.protocol import FencedError
from tests.support.serving import eventually

LARGE, OTHER = (random.Random(seed).randbytes(5 * 2**19) for seed in (1, 2))
SERVERLESS = {"cleanup.policy", "compression.type", "max.message.bytes", "message.timestamp.type"}
SERVERLESS |= {"retention.bytes", "retention.ms"}


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


def by_hand(kafka, max_bytes=None):
    """Settings whose topics exist, by default with the broker's own limit of about 1 MiB."""
    settings = kafka.settings(partitions=1)
    size = {"max.message.bytes": str(max_bytes)} if max_bytes else {}
    topics = [
        NewTopic(settings.named(part), partitions, 1, topic_configs=config | size)
        for part, partitions, config in (
            ("telemetry", 1, {}),
            ("control", 1, {"retention.ms": "-1"}),
            ("checkpoints", 8, {"cleanup.policy": "compact"}),
            ("dead-letters", 1, {}),
        )
    ]
    kafka.admin(lambda admin: admin.create_topics(topics))
    names = {topic.name for topic in topics}
    eventually(lambda: names <= set(kafka.admin(lambda admin: admin.list_topics())))
    return settings


def config_of(kafka, name):
    resource = ConfigResource(ConfigResourceType.TOPIC, name)
    [reply] = kafka.admin(lambda admin: admin.describe_configs([resource]))
    return {key: value for key, value, *_ in reply.resources[0][-1]}


def read_all(reader):
    records = []
    while reader.lag():
        records += reader.poll(0.5).get(0, [])
    return records


def values(reader):
    return [record.value for record in read_all(reader)]


def police(monkeypatch, allows):
    """Answers as a broker's creation policy does, and passes on to the broker what it allows."""
    create = AIOKafkaAdminClient.create_topics

    async def policed(admin, topics, **options):
        [topic] = topics
        if all(allows(*each) for each in topic.topic_configs.items()):
            return await create(admin, topics, **options)
        return SimpleNamespace(topic_errors=[(topic.name, errors.PolicyViolationError.errno, "no")])

    monkeypatch.setattr(AIOKafkaAdminClient, "create_topics", policed)


def serverless(key, value):
    return key in SERVERLESS and not (key == "max.message.bytes" and int(value) > 8 * 2**20)


@pytest.mark.parametrize(
    ("allows", "max_bytes", "policy"),
    [(serverless, "8388608", "compact"), (lambda *_: False, "1048588", "delete")],
)
def test_it_starts_and_restarts_with_the_settings_that_are_allowed(
    kafka, opened, monkeypatch, caplog, allows, max_bytes, policy
):
    police(monkeypatch, allows)
    settings, state = kafka.settings(), 4 * LARGE
    opened(KafkaLog(settings)).save("detector-0", state)
    assert opened(KafkaLog(settings)).load("detector-0") == state
    config = config_of(kafka, settings.named("checkpoints"))
    assert (config["max.message.bytes"], config["cleanup.policy"]) == (max_bytes, policy)
    assert "segment.bytes=134217728" in caplog.text
    assert ("outlasts the topic's retention" in caplog.text) == (policy == "delete")
    assert not any("trial" in name for name in kafka.admin(lambda admin: admin.list_topics()))


def test_a_topic_that_is_refused_whatever_its_settings_stops_the_start(kafka):
    with pytest.raises(InputError, match="would not make the topic"):
        KafkaLog(kafka.settings().model_copy(update={"prefix": "t" * 249}))


@pytest.mark.parametrize("max_bytes", [None, 100_000])
def test_nothing_is_lost_on_topics_with_small_limits(kafka, opened, max_bytes):
    settings = by_hand(kafka, max_bytes)
    log, sink = opened(KafkaLog(settings)), opened(KafkaSink(settings, str))
    many = [bytes([number]) * 3000 for number in range(100)]
    sink.send([("n1", frame) for frame in (LARGE, *many)])
    log.append("telemetry", [("n1", OTHER)])
    assert values(log.reader("telemetry", "writer")) == [LARGE, *many, OTHER]

    holder = log.exclusive("control")
    holder.append([b"small", LARGE])
    log.append("control", [("", OTHER)])
    holder.append([b"still the holder"])
    assert values(log.reader("control", "history")) == [b"small", LARGE, OTHER, b"still the holder"]

    for save in (holder.save, log.save):
        for state in (LARGE, OTHER[: 2**21], b"small"):
            save("state", state)
            assert log.load("state") == state
    log.set_aside(LARGE, "why")
    assert [letter.reason for letter in log.dead_letters(10)] == ["why"]


def test_a_limit_that_is_lowered_while_running_is_learned(kafka, opened):
    settings = kafka.settings()
    log = opened(KafkaLog(settings))
    holder = log.exclusive("control")
    for part, vital in (("control", "retention.ms=-1"), ("checkpoints", "cleanup.policy=compact")):
        config = dict([vital.split("="), ("max.message.bytes", "1000000")])
        resource = ConfigResource(ConfigResourceType.TOPIC, settings.named(part), config)
        kafka.admin(lambda admin, resource=resource: admin.alter_configs([resource]))
        eventually(lambda at=resource.name: config_of(kafka, at)["max.message.bytes"] == "1000000")
    log.save("detector-0", LARGE)
    assert log.load("detector-0") == LARGE
    with pytest.raises(FencedError, match="too large for the topic"):
        holder.append([b"first", LARGE])
    log.exclusive("control").append([b"first", LARGE])
    assert values(log.reader("control", "history")) == [b"first", LARGE]


def test_a_topic_that_takes_no_piece_is_a_limit_and_not_an_outage(kafka, opened):
    settings = by_hand(kafka, 1000)
    log = opened(KafkaLog(settings))
    for write in (
        lambda: opened(KafkaSink(settings, str)).send([("n1", LARGE[:20_000])]),
        lambda: log.save("detector-0", LARGE[:20_000]),
        lambda: log.exclusive("control").append([LARGE[:20_000]]),
    ):
        with pytest.raises(LimitError, match=r"raise its max\.message\.bytes"):
            write()


def test_a_save_that_stops_between_pieces_leaves_the_checkpoint_before(kafka, opened, monkeypatch):
    log = opened(KafkaLog(by_hand(kafka).model_copy(update={"timeout_s": 10})))
    log.save("detector-0", LARGE)
    batches = kafka_producer._batches

    def only_the_first(*arguments):
        yield next(batches(*arguments))
        raise errors.KafkaConnectionError

    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(kafka_producer, "_batches", only_the_first)
        log.save("detector-0", OTHER)
    assert log.load("detector-0") == LARGE


def test_a_commit_at_a_joined_message_keeps_its_first_pieces(kafka, opened):
    log = opened(KafkaLog(by_hand(kafka)))
    log.append("telemetry", [("n1", b"done"), ("n1", LARGE)])
    reader = log.reader("telemetry", "writer")
    reader.commit({0: read_all(reader)[-1].offset})
    reader.close()
    assert values(log.reader("telemetry", "writer")) == [LARGE]


def in_three_pieces(value):
    return [(piece, headers) for _, piece, headers in SizeLimit(5000).cut(b"r1", value[:12_000])]


def as_records(pieces, first_offset=0, timestamp=0):
    return [
        SimpleNamespace(offset=offset, timestamp=timestamp, value=value, headers=headers)
        for offset, (value, headers) in enumerate(pieces, first_offset)
    ]


def test_pieces_of_several_senders_may_interleave():
    one, other, joiner = in_three_pieces(LARGE), in_three_pieces(OTHER), Joiner()
    records = as_records([one[0], other[0], (b"tick", ()), one[1], one[2], other[1], other[2]])
    assert joiner.messages(records[:5]) == [(2, b"tick"), (4, LARGE[:12_000])]
    assert [joiner.safe_offset(offset) for offset in (3, 5)] == [0, 1]
    assert joiner.messages(records[5:]) == [(6, OTHER[:12_000])]
    assert joiner.safe_offset(7) == 7
    assert Joiner().messages(records[1:]) == [(2, b"tick"), (6, OTHER[:12_000])]


def test_a_sender_that_died_between_pieces_holds_commits_back_only_for_a_while():
    joiner = Joiner()
    joiner.messages(as_records([in_three_pieces(LARGE)[0], *[(b"tick", ())] * 2000]))
    assert joiner.safe_offset(2001) == 0
    joiner.messages(as_records([(b"tick", ())], 2001, timestamp=600_000))
    assert joiner.safe_offset(2002) == 2002
