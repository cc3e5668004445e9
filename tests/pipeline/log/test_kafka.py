"""What only Kafka can get wrong, against a real broker."""

import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rackwatch.collectors.kafka_sink import KafkaSink
from rackwatch.core.connections.kafka import partition_of
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.frames import Decoder
from rackwatch.core.records import Event
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.kafka import KafkaLog
from rackwatch.pipeline.log.protocol import FencedError
from rackwatch.pipeline.remote_write.written import Written
from rackwatch.pipeline.workers.assembler import AssemblerWorker
from tests.services import free_ports
from tests.services.kafka import PASSWORD, USER, make_certificate
from tests.support.remote_write import body, dcgm, scrape
from tests.support.serving import eventually


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


def patiently(call, *arguments):
    """As a worker's runner does, since short timeouts are sometimes missed on a busy machine."""

    def attempt():
        with suppress(UnavailableError):
            return [call(*arguments)]

    return eventually(attempt, 120)[0]


def read_until(reader, last):
    seen = []

    def arrived():
        polled = patiently(reader.poll, 0.2)
        seen.extend(record.value for each in polled.values() for record in each)
        return last in seen

    eventually(arrived, 120)
    return seen


@contextmanager
def frozen(kafka):
    """A broker that takes connections and never answers, as behind a dead switch."""
    kafka.processes[0].send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        kafka.processes[0].send_signal(signal.SIGCONT)


def test_topics_are_made_as_documented(kafka, opened):
    settings = kafka.settings(retention_hours=2)
    opened(KafkaLog(settings))

    def described(part, *keys):
        name = settings.named(part)
        [topic] = kafka.admin(lambda admin: admin.describe_topics([name]))
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        [reply] = kafka.admin(lambda admin: admin.describe_configs([resource]))
        config = {key: value for key, value, *_ in reply.resources[0][-1]}
        return len(topic["partitions"]), *(config[key] for key in keys)

    assert described("telemetry", "retention.ms") == (3, "7200000")
    assert described("telemetry", "message.timestamp.type") == (3, "LogAppendTime")
    assert described("series", "retention.ms") == (1, "7200000")
    assert described("control", "retention.ms") == (1, "-1")
    assert described("checkpoints", "cleanup.policy") == (8, "compact")
    assert described("dead-letters", "min.insync.replicas") == (1, "1")


def test_another_assembler_carries_on_from_the_scrapes_that_the_log_kept(kafka, opened):
    log, topology = opened(KafkaLog(kafka.settings())), Topology(Site())
    ingest, frames_out = Ingest(log, lambda: topology, Backpressure(lambda: 0)), []
    ingest.keep = lambda checked: frames_out.extend(f for c in checked for _, f in c.messages)
    start_ms = now_ms() - 60_000

    def assemble(codes, first):
        for at_ms, code in zip(range(start_ms + 2000 * first, 2**62, 2000), codes, strict=False):
            samples = [*scrape(at_ms), (dcgm("XID_ERRORS"), at_ms, code)]
            patiently(
                log.append, "series", [("", Written(1, "snappy", at_ms, body(samples)).pack())]
            )
        with closing(patiently(AssemblerWorker, log, ingest, Site())) as worker:
            eventually(lambda: patiently(worker.step) or (frames_out and not worker.lag()), 120)
        decoded = Decoder().decode(frames_out)
        frames_out.clear()
        events = [(e.code, e.details) for e in decoded.records if isinstance(e, Event)]
        return sum(block.sample_count for block in decoded.blocks), events

    assert assemble([0] * 8, 0) == (8 * 13, [])
    assert assemble([79], 8) == (13, [("xid.79", {})])


@pytest.mark.parametrize(
    ("part", "partitions", "config", "complaint"),
    [
        ("control", 2, {"retention.ms": "-1"}, "has 2 partitions and must have 1"),
        ("control", 1, {}, "should have retention.ms=-1, not 604800000"),
        ("telemetry", 1, {"cleanup.policy": "compact"}, "should have cleanup.policy=delete"),
        ("checkpoints", 8, {"cleanup.policy": "compact"}, "but not .*control"),
    ],
)
def test_a_topic_that_would_lose_records_stops_the_start(
    kafka, part, partitions, config, complaint
):
    settings = kafka.settings()
    topic = NewTopic(settings.named(part), partitions, 1, topic_configs=config)
    kafka.admin(lambda admin: admin.create_topics([topic]))
    eventually(lambda: topic.name in kafka.admin(lambda admin: admin.list_topics()))
    with pytest.raises(InputError, match=complaint):
        KafkaLog(settings)


def test_the_sink_makes_no_topic_and_keys_by_rack(kafka, opened):
    settings = kafka.settings()
    sink = opened(KafkaSink(settings, {"n1": "r1", "n2": "r1", "n3": "r3"}.get))
    sent = [("n1", b"a"), ("n3", b"b"), ("n2", bytes(8 * 2**20)), ("n1", b"c")]
    with pytest.raises(UnavailableError, match=r"no topic .*telemetry.*`rackwatch serve` makes it"):
        sink.send(sent)
    assert settings.named("telemetry") not in kafka.admin(lambda admin: admin.list_topics())
    reader = opened(KafkaLog(settings)).reader("telemetry", "writer")
    sink.send(sent)
    sizes = {}
    while reader.lag():
        for partition, records in reader.poll(1).items():
            sizes.setdefault(partition, []).extend(len(record.value) for record in records)
    assert sizes == {partition_of("r1", 3): [1, 8 * 2**20, 1], partition_of("r3", 3): [1]}


def test_the_sink_loads_nothing_heavy():
    program = f"""
import sys
from rackwatch.collectors.kafka_sink import KafkaSink, KafkaSettings
sink = KafkaSink(KafkaSettings(brokers="127.0.0.1:{free_ports(1)[0]}"), str)
print(*{{"aiokafka", "pyarrow", "chdb", "sklearn"}} & set(sys.modules), end="")"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b""


def test_members_share_partitions_and_see_each_loss(kafka, opened):
    log = opened(KafkaLog(kafka.settings(timeout_s=10)))
    first = log.reader("telemetry", "detector")
    log.append("telemetry", [("r1", b"done"), ("r1", b"begun")])
    read_until(first, b"begun")
    first.commit({first.partition_of("r1"): 1})

    second = log.reader("telemetry", "detector")
    eventually(lambda: second.poll(0.1) is not None and second.partitions())
    assert len(second.partitions()) < 3
    second.close()
    # It has lost its partitions and regained them, all between two polls.
    eventually(lambda: first._member._assigned == {0, 1, 2})
    assert (first.poll(1), first.partitions()) == ({}, frozenset())
    assert first.lag() > 0
    assert read_until(first, b"begun") == [b"begun"]
    assert first.partitions() == {0, 1, 2}


def test_a_consumer_that_stalls_on_one_partition_is_replaced(kafka, opened):
    log = opened(KafkaLog(kafka.settings(timeout_s=2)))
    reader = patiently(log.reader, "telemetry", "detector")
    patiently(log.append, "telemetry", [("r1", b"before")])
    read_until(reader, b"before")
    member, stuck = reader._member, TopicPartition(log._settings.named("telemetry"), 0)

    async def stall():
        member._consumer.pause(stuck)

    member.connection.run(stall())
    patiently(log.broadcast, "telemetry", b"after")
    eventually(lambda: 0 in patiently(reader.poll, 0.2), 120)
    assert reader._member is not member


def test_an_outage_is_bounded_queues_no_ticks_and_doubles_no_decision(kafka, opened):
    log = opened(KafkaLog(kafka.settings(partitions=1, timeout_s=2)))
    ticks = patiently(log.reader, "telemetry", "detector")
    holder = patiently(log.exclusive, "control")
    patiently(log.broadcast, "telemetry", b"before")
    read_until(ticks, b"before")
    with frozen(kafka):
        for tick in (b"on its way", b"stale"):
            with pytest.raises(UnavailableError, match=r"Kafka at 127\.0\.0\.1"):
                log.broadcast("telemetry", tick)
        with pytest.raises(UnavailableError):
            ticks.lag()
        # The producer's own timeout races ours, and if it wins the hold lapses at once.
        with pytest.raises((UnavailableError, FencedError)):
            holder.append([b"intent"])
    with suppress(FencedError):  # The hold lapses if the broker is slow to wake.
        patiently(holder.append, [b"intent"])
    patiently(log.broadcast, "telemetry", b"after")
    assert b"stale" not in read_until(ticks, b"after")
    patiently(log.append, "control", [("", b"end")])
    decided = read_until(patiently(log.reader, "control", "controller"), b"end")
    assert decided == [b"intent", b"end"] or (holder._fenced and decided == [b"end"])


def test_a_takeover_by_another_process_undoes_an_unfinished_append(kafka, opened):
    settings = kafka.settings()
    old, new = opened(KafkaLog(settings)), opened(KafkaLog(settings))
    deposed = old.exclusive("control")
    deposed.append([b"recorded"])

    async def hang_before_committing():
        await deposed._producer.begin_transaction()
        await deposed._producer.send_and_wait(settings.named("control"), b"half")

    deposed._connection.run(hang_before_committing())
    new.append("control", [("", b"finding")])
    reader = new.reader("control", "controller")
    assert read_until(reader, b"recorded") == [b"recorded"]
    assert reader.lag() > 0  # The finding is hidden behind the open transaction.
    new.exclusive("control")
    assert read_until(reader, b"finding") == [b"finding"]
    eventually(lambda: reader.poll(0.1) == {} and reader.lag() == 0)


@pytest.mark.parametrize("write", [("append", [b"stale"]), ("save", "controller", b"stale")])
def test_a_deposed_process_can_write_nothing(kafka, opened, write):
    settings = kafka.settings()
    old, new = opened(KafkaLog(settings)), opened(KafkaLog(settings))
    deposed = old.exclusive("control")
    deposed.save("controller", b"old")
    successor = new.exclusive("control")
    with pytest.raises(FencedError, match="taken over"):
        getattr(deposed, write[0])(*write[1:])
    successor.append([b"fresh"])
    assert read_until(new.reader("control", "history"), b"fresh") == [b"fresh"]
    assert new.load("controller") == b"old"


def test_the_control_log_is_trimmed_behind_both_its_groups(kafka, opened):
    log = opened(KafkaLog(kafka.settings()))
    log.append("control", [("", b"a"), ("", b"b"), ("", b"c")])
    for group, offset in (("history", 1), ("controller", 2)):
        reader = log.reader("control", group)
        read_until(reader, b"c")
        reader.commit({0: offset})
    assert read_until(log.reader("control", "newcomer"), b"c") == [b"b", b"c"]


def test_telemetry_that_expired_unread_is_reported(kafka, opened, caplog):
    settings = kafka.settings(partitions=1)
    log = opened(KafkaLog(settings))
    log.append("telemetry", [("r1", value) for value in (b"a", b"b", b"c", b"d")])
    with closing(log.reader("telemetry", "writer")) as reader:
        read_until(reader, b"d")
        reader.commit({0: 1})
    expired = {TopicPartition(settings.named("telemetry"), 0): RecordsToDelete(3)}
    kafka.admin(lambda admin: admin.delete_records(expired))
    assert read_until(log.reader("telemetry", "writer"), b"d") == [b"d"]
    assert f"2 records of {settings.prefix}.telemetry, partition 0, expired" in caplog.text


def secured(kafka, directory, how, password=PASSWORD, **changes):
    certificate = kafka.directory / "broker.pem"
    (directory / "password").write_text(password + "\n")
    if how == "certificate":
        login = {"brokers": kafka.brokers("SSL"), "certificate_file": certificate}
    else:
        login = {"brokers": kafka.brokers("SASL_SSL"), "mechanism": how}
        login |= {"user": USER, "password_file": directory / "password"}
    return kafka.settings(**{"tls": True, "ca_file": certificate} | login | changes)


@pytest.mark.parametrize("how", ["SCRAM-SHA-512", "PLAIN", "certificate"])
def test_tls_and_logins(kafka, opened, tmp_path, how):
    settings = secured(kafka, tmp_path, how, partitions=1)
    log = opened(KafkaLog(settings))
    opened(KafkaSink(settings, str)).send([("n1", b"secret")])
    assert read_until(log.reader("telemetry", "writer"), b"secret") == [b"secret"]


def test_a_refused_login_says_why_and_a_new_password_needs_no_restart(kafka, opened, tmp_path):
    settings = secured(kafka, tmp_path, "SCRAM-SHA-512", password="outdated")
    opened(KafkaLog(kafka.settings(prefix=settings.prefix)))
    sink = opened(KafkaSink(settings, str))
    with pytest.raises(UnavailableError, match="Authentication failed") as refused:
        sink.send([("n1", b"a")])
    assert "outdated" not in str(refused.value)
    settings.password_file.write_text(PASSWORD)
    sink.send([("n1", b"a")])


def test_a_broker_with_another_certificate_is_not_trusted(kafka, opened, tmp_path):
    stranger = make_certificate(tmp_path / "stranger.pem")
    settings = secured(kafka, tmp_path, "PLAIN", ca_file=stranger)
    with pytest.raises(UnavailableError, match="certificate verify failed"):
        opened(KafkaSink(settings, str)).send([("n1", b"a")])


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"brokers": "localhost"}, "kafka.brokers: give each broker as HOST:PORT"),
        ({"brokers": "kafka://localhost:9092"}, "HOST:PORT"),
        ({"user": "me"}, "`user` needs `password_file`"),
        ({"ca_file": "ca.pem"}, "`ca_file` needs `tls`"),
        ({"user": "me", "password_file": "p", "mechanism": "PLAIN"}, "set `tls`"),
        ({"user": "me", "password_file": "absent"}, "kafka.password_file: /.*/absent: No such"),
        ({"tls": True, "ca_file": __file__}, "kafka.ca_file: .*: not PEM"),
    ],
)
def test_mistakes_in_the_settings_are_named(given, complaint):
    with pytest.raises(InputError, match=complaint):
        KafkaSink(parse(KafkaSettings, {"brokers": "127.0.0.1:1"} | given, ["kafka"]), str)
