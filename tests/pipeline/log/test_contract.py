"""What every Log must do. Another joins by adding its opener to `open_log`."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from rackwatch.pipeline.log.kafka import KafkaLog
from rackwatch.pipeline.log.protocol import FencedError
from rackwatch.pipeline.log.sqlite import SqliteLog


@pytest.fixture(params=["embedded", "kafka"])
def open_log(request, tmp_path):
    """Each call closes the log and opens it again, as a restart does."""
    if request.param == "kafka":
        opener = partial(KafkaLog, request.getfixturevalue("kafka").settings())
    else:
        opener = partial(SqliteLog, tmp_path)
    with ExitStack() as opened:

        def reopen():
            opened.close()
            log = opener()
            opened.callback(log.close)
            return log

        yield reopen


def keyed(*values):
    return [("r01", value) for value in values]


def read_all(reader):
    """The records by partition, and the offsets that would commit them."""
    records = {}
    while reader.lag():
        for partition, more in reader.poll(1).items():
            records.setdefault(partition, []).extend(more)
    return records, {partition: each[-1].offset + 1 for partition, each in records.items()}


def values(reader):
    return [record.value for each in read_all(reader)[0].values() for record in each]


def test_each_group_reads_everything_in_order_and_topics_stay_apart(open_log):
    log = open_log()
    log.append("telemetry", keyed(b"a", b"", b"\0c"))
    log.append("telemetry", [])
    log.append("control", keyed(b"x"))
    log.append("telemetry", keyed(b"d"))
    for group in ("writer", "detector"):
        assert values(log.reader("telemetry", group)) == [b"a", b"", b"\0c", b"d"]
    assert values(log.reader("control", "history")) == [b"x"]


def test_a_restart_resumes_at_the_commit_even_inside_one_append(open_log):
    log = open_log()
    log.append("control", keyed(b"a", b"b", b"c"))
    for group in ("controller", "history"):
        reader = log.reader("control", group)
        [(partition, records)] = read_all(reader)[0].items()
        reader.commit({partition: records[1].offset})
    reader = open_log().reader("control", "controller")
    assert reader.lag() > 0
    assert values(reader) == [b"b", b"c"]


def test_lag_counts_what_has_just_been_appended(open_log):
    log = open_log()
    reader = log.reader("telemetry", "detector")
    assert values(reader) == []
    log.append("telemetry", keyed(b"a", b"b"))
    assert reader.lag() == 2
    assert list(read_all(reader)[0]) == [reader.partition_of("r01")]


def test_a_group_that_has_not_started_loses_nothing(open_log):
    log = open_log()
    log.append("telemetry", keyed(b"a"))
    reader = log.reader("telemetry", "writer")
    reader.commit(read_all(reader)[1])
    assert values(open_log().reader("telemetry", "detector")) == [b"a"]


def test_offsets_are_never_reused(open_log):
    offsets = []
    for _ in range(3):
        log = open_log()
        log.append("control", keyed(b"a", b"b"))
        for group in ("controller", "history"):
            reader = log.reader("control", group)
            records, ends = read_all(reader)
            reader.commit(ends)
        offsets += [record.offset for each in records.values() for record in each]
    assert len(offsets) == 6
    assert offsets == sorted(set(offsets))


def test_a_broadcast_reaches_every_partition(open_log):
    log = open_log()
    log.broadcast("telemetry", b"tick")
    reader = log.reader("telemetry", "detector")
    records, _ = read_all(reader)
    assert {partition: [r.value for r in each] for partition, each in records.items()} == {
        partition: [b"tick"] for partition in reader.partitions()
    }


def test_an_append_wakes_a_waiting_reader(open_log):
    log = open_log()
    reader = log.reader("control", "controller")
    assert reader.poll(0.01) == {}
    with ThreadPoolExecutor() as pool:
        polled = pool.submit(reader.poll, 60)
        log.append("control", keyed(b"a"))
        assert [r.value for each in polled.result(30).values() for r in each] == [b"a"]


def test_concurrent_appenders_each_keep_their_order(open_log):
    log = open_log()

    def send(sender):
        for number in range(25):
            log.append("telemetry", keyed(bytes([sender, number])))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(8)))
    seen = values(log.reader("telemetry", "writer"))
    for sender in range(8):
        assert [number for who, number in seen if who == sender] == list(range(25))


def test_a_poll_is_bounded(open_log):
    log = open_log()
    sent = [bytes([number]) * 2**18 for number in range(64)]
    log.append("telemetry", keyed(*sent))
    reader = log.reader("telemetry", "writer")
    first = [record.value for each in reader.poll(60).values() for record in each]
    assert 0 < len(first) <= 32
    assert first + values(reader) == sent


def test_checkpoints_and_dead_letters_survive_a_restart(open_log):
    log = open_log()
    log.save("r01", b"old")
    log.save("r01", b"new")
    large = random.Random(0).randbytes(12 * 2**20)
    log.save("large", large)
    for number in range(100):
        log.save(f"other{number % 20}", b"later")
    log.set_aside(b"junk", "first")
    log.set_aside(b"junk", "second")
    log = open_log()
    assert (log.load("r01"), log.load("r02")) == (b"new", None)
    assert log.load("large") == large
    assert [letter.reason for letter in log.dead_letters(5)] == ["second", "first"]


def test_a_later_holder_fences_the_earlier_and_sees_all_that_it_wrote(open_log):
    log = open_log()
    reader = log.reader("control", "controller")
    deposed = log.exclusive("control")
    deposed.append([b"a", b"b"])
    log.append("control", keyed(b"finding"))
    successor = log.exclusive("control")
    assert values(reader) == [b"a", b"b", b"finding"]
    for _ in range(2):
        with pytest.raises(FencedError):
            deposed.append([b"stale"])
    with pytest.raises(FencedError):
        deposed.save("snapshot", b"stale")
    deposed.close()
    assert log.load("snapshot") is None
    successor.save("snapshot", b"fresh")
    assert log.load("snapshot") == b"fresh"
    successor.append([b"c"])
    successor.close()
    assert values(reader) == [b"c"]
