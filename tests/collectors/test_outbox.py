"""The spool, the outbox and the HTTP sink."""

import random
import resource
import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

from rackwatch.collectors import spool
from rackwatch.collectors.http_sink import HttpSink
from rackwatch.collectors.outbox import Outbox, wait_for_work
from rackwatch.collectors.spool import Parcel, Spool, Worth
from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import Event, Inventory
from tests.support.agents import ACCEPTED, Receiver
from tests.support.serving import eventually

MIB = 2**20
FRAME = [("n1", frames.encode_record(Event(1, "n1", "xid.79")))]


def sample(number):
    return Block.at(number, Schema("test", "gpu", ("n",)), ["n1/gpu0"], np.array([[number]], float))


def sink_to(receiver, token=lambda: None):
    return HttpSink(receiver.url, token, None)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spool.sqlite"


@pytest.fixture
def open_box(receiver, path):
    with ExitStack() as stack:

        def open_box(wait):
            box = Outbox(sink_to(receiver), Spool(path, MIB, "n1"), wait)
            stack.callback(box.close, 0)
            return box

        yield open_box


@pytest.fixture
def box(open_box):
    return open_box(wait_for_work)


def put_each(box, numbers):
    for number in numbers:
        box.put([sample(number)])
        box.flush()


def fill(queue, worth, count, size=1000):
    for number in range(count):
        queue.add([Parcel(queue.next_id(), worth, number, "n1", bytes(size))])


def drain(queue):
    parcels = []
    while batch := queue.peek(MIB):
        parcels += batch
        queue.remove(batch)
    return parcels


def losses(parcels):
    reports = [parcel.frame for parcel in parcels if parcel.frame.startswith(frames.MAGIC)]
    return frames.Decoder().decode(reports).records


@contextmanager
def files_cannot_grow():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_after_an_outage_records_go_first_and_then_samples_in_order(receiver, box):
    receiver.go_down()
    put_each(box, range(20))
    assert box.put([Inventory(0, "n1"), Event(0, "n1", "xid.79")])
    put_each(box, range(20, 40))
    receiver.come_back()
    eventually(lambda: 39 in receiver.values("n1/gpu0", "n"))
    assert [type(item) for item in receiver.items()[:3]] == [Inventory, Event, Block]
    assert receiver.values("n1/gpu0", "n") == list(range(40))


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_lost_or_reordered_however_requests_fail(receiver, open_box, seed):
    box = open_box(lambda wake, backoff_s: wake.wait(backoff_s and backoff_s / 200))
    faults, steps = random.Random(seed), random.Random(seed)
    receiver.answer = lambda *_: faults.choice([ACCEPTED, ACCEPTED, (503, {}), (200, "<html>")])
    for number in range(200):
        put_each(box, [number])
        if number % 10 == 0:
            box.put([Event(number, "n1", "xid.13")])
        threading.Event().wait(steps.choice([0, 0, 0.003]))
    eventually(lambda: 199 in receiver.values("n1/gpu0", "n"))
    assert list(dict.fromkeys(receiver.values("n1/gpu0", "n"))) == list(range(200))
    assert [event.time_ms for event in receiver.events("xid.13")] == list(range(0, 200, 10))


def test_an_event_waits_for_no_flush_and_no_backoff(receiver, open_box):
    backoffs_s = []

    def wait(wake, backoff_s):
        """Skips nine backoffs, and makes the tenth outlast the test."""
        if backoff_s is None:
            return wait_for_work(wake, None)
        backoffs_s.append(backoff_s)
        return wait_for_work(wake, 3600) if len(backoffs_s) == 10 else None

    receiver.go_down()
    box = open_box(wait)
    put_each(box, [0])
    eventually(lambda: len(backoffs_s) == 10)
    assert backoffs_s[0] <= 0.2 and all(5 <= each <= 10 for each in backoffs_s[6:])
    receiver.come_back()
    box.put([Event(0, "n1", "xid.79")])
    eventually(lambda: receiver.events("xid.79"))


def test_an_agent_that_is_in_touch_writes_no_samples(receiver, open_box, path):
    idle = threading.Event()
    box = open_box(lambda wake, backoff_s: (idle.set(), wait_for_work(wake, backoff_s)))
    journal = path.with_name("spool.sqlite-wal")
    eventually(idle.is_set)
    before = journal.read_bytes()
    for number in range(3):
        idle.clear()
        put_each(box, [number])
        eventually(idle.is_set)
    assert (journal.read_bytes(), len(receiver.bodies)) == (before, 3)


def test_what_a_silent_service_holds_up_is_kept_for_the_next_start(receiver, box, path):
    release = threading.Event()
    receiver.answer = lambda *_: (release.wait(), (503, {}))[1]
    put_each(box, range(3))
    box.close(0)
    release.set()
    with closing(Spool(path, MIB, "n1")) as again:
        assert [parcel.time_ms for parcel in drain(again)] == [0, 1, 2]


def test_a_proxy_s_size_limit_is_found_and_only_what_cannot_pass_is_dropped(receiver, box, caplog):
    receiver.answer = lambda _, body: (413, "too large") if len(body) > 600 else ACCEPTED
    huge = Event(0, "n1", "xid.1", random.Random(0).randbytes(2000).hex())
    box.put([huge, *map(sample, range(30))])
    box.flush()
    eventually(lambda: receiver.values("n1/gpu0", "n") == list(range(30)))
    assert "too large, and is dropped" in caplog.text


def test_a_full_spool_stays_within_its_limit_drops_old_samples_and_counts_them(path):
    with closing(Spool(path, MIB, "n1")) as queue:
        fill(queue, Worth.EVENTS, 5)
        fill(queue, Worth.INVENTORY, 5)
        for _ in range(3):
            fill(queue, Worth.SAMPLES, 1000)
            assert sum(file.stat().st_size for file in path.parent.iterdir()) <= MIB
        parcels = drain(queue)
    kept = [parcel.time_ms for parcel in parcels if parcel.worth == Worth.SAMPLES]
    reports = losses(parcels)
    assert kept == list(range(1000 - len(kept), 1000))
    assert sum(int(report.details["samples"]) for report in reports) == 3000 - len(kept)
    assert {(report.device, report.code) for report in reports} == {("n1", "spool.dropped")}
    assert len(parcels) == len(kept) + len(reports) + 10


def test_events_are_dropped_last(path):
    with closing(Spool(path, MIB, "n1")) as queue:
        fill(queue, Worth.EVENTS, 100)
        fill(queue, Worth.INVENTORY, 100)
        fill(queue, Worth.SAMPLES, 100)
        fill(queue, Worth.EVENTS, 800)
        parcels = drain(queue)
    assert {parcel.worth for parcel in parcels} == {Worth.EVENTS}
    assert "events" in losses(parcels)[-1].details


def test_a_full_disk_stops_nothing_and_what_it_held_is_sent_later(path, monkeypatch):
    monkeypatch.setattr(spool, "_RETRY_DISK_S", 0)
    monkeypatch.setattr(spool.log, "disabled", True)  # Captured output is a file too.
    with closing(Spool(path, MIB, "n1")) as queue:
        fill(queue, Worth.EVENTS, 2)
        with files_cannot_grow():
            fill(queue, Worth.EVENTS, 3)
            assert not queue.sync()
            assert len(drain(queue)) == 3
        assert queue.return_to_disk()
        assert len(drain(queue)) == 2
        assert queue.sync()


def test_a_damaged_spool_is_set_aside_and_a_newer_one_is_left_alone(path):
    path.write_bytes(b"rubbish" * 1000)
    with closing(Spool(path, MIB, "n1")) as queue:
        assert queue.on_disk
    assert path.with_suffix(".damaged").read_bytes() == b"rubbish" * 1000
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="version 2"):
        Spool(path, MIB, "n1")


@pytest.mark.parametrize("status", [200, 400])
def test_the_service_s_refusal_is_final_and_is_told(receiver, status, caplog):
    receiver.answer = lambda *_: (status, {"refused": [{"frame": 0, "reason": "too old"}]})
    with closing(sink_to(receiver)) as sink:
        sink.send(FRAME)
    assert "dropped: too old" in caplog.text


@pytest.mark.parametrize(
    "answer", [(200, "<html>"), (400, "plain HTTP"), (301, ""), (403, {}), (404, {}), (503, {})]
)
def test_any_other_answer_means_later(receiver, answer):
    receiver.answer = lambda *_: answer
    with closing(sink_to(receiver)) as sink, pytest.raises(UnavailableError, match=str(answer[0])):
        sink.send(FRAME)


def test_a_new_token_is_picked_up(receiver):
    receiver.answer = lambda h, _: ACCEPTED if h["authorization"] == "Bearer new" else (401, {})
    with closing(sink_to(receiver, iter(["old", "new"]).__next__)) as sink:
        with pytest.raises(UnavailableError, match="token_file"):
            sink.send(FRAME)
        sink.send(FRAME)
    assert len(receiver.bodies) == 1
