from contextlib import closing

import numpy as np
import pytest

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.frames import cut
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import CLEARED, Event, Tick
from rackwatch.core.scopes import ScopeError, SenderScope
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.pipeline import backpressure
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.sqlite import SqliteLog
from tests.support.serving import body_of, power

DAY_MS = 86_400_000


@pytest.fixture
def log(tmp_path):
    with closing(SqliteLog(tmp_path)) as log:
        yield log


@pytest.fixture
def ingest(log):
    topology = Topology(Site(racks=[{"name": "r01", "nodes": "n1"}]))
    return Ingest(log, lambda: topology, Backpressure(lambda: 0))


def reasons(checked):
    return {position: str(error) for position, (_, error) in checked.refused.items()}


def test_frames_are_keyed_by_rack_or_else_by_node(ingest):
    checked = ingest.send([power("n1", [1]), power("n2", [1])])
    assert [key for key, _ in checked.messages] == ["r01", "n2"]


def test_samples_out_of_time_and_ticks_are_refused_but_no_event_is(ingest):
    now = now_ms()
    events = [Event(at, "n1/gpu0", "xid.79") for at in (0, now + 999 * DAY_MS)]
    wrong = [power("n1", [1], now - 8 * DAY_MS), power("n1", [1], now + 400 * DAY_MS), Tick(now)]
    checked = ingest.check(cut(body_of(*events, *wrong)))
    assert (checked.accepted, checked.samples) == (2, 0)
    assert reasons(checked) == {
        2: "n1: samples are older than raw retention",
        3: "n1: samples are too far in the future; check the sender's clock",
        4: "only the service itself may write a tick",
    }


def test_no_sender_may_speak_for_a_job(ingest):
    checked = ingest.check([frames.encode_record(JobSummary(now_ms(), "slurm:1"))])
    assert reasons(checked) == {0: "only the detectors may write a job's summary"}
    assert checked.messages == []


def logged(log):
    with closing(log.reader("telemetry", "detector")) as reader:
        return frames.Decoder().decode(each.value for each in reader.poll(0).get(0, []))


@pytest.mark.parametrize("offset_days", [-9000, 400])
def test_a_wrong_clock_is_refused_but_reaches_the_log_and_is_not_set_aside(
    ingest, log, offset_days
):
    at_ms = now_ms() + offset_days * DAY_MS
    checked = ingest.check([body_of(power("n1", [7], at_ms)), body_of(power("n2", [1], -5))])
    ingest.keep([checked])
    assert (checked.accepted, list(checked.refused)) == (0, [0, 1])
    assert [block.time_ms.tolist() for block in logged(log).blocks] == [[at_ms]]
    assert [reason for _, reason in log.dead_letters(9)] == [reasons(checked)[1]]
    assert (ingest.counts["frames"], ingest.counts["refused_frames"]) == (0, 2)


def test_send_has_all_or_nothing_stored_but_logs_the_rows_out_of_time(ingest, log):
    schema, times = Schema("test", "gpu", ("power_w",)), np.array([1000, now_ms()])
    mixed = Block(schema, ("n2/gpu0",), np.zeros(2, int), times, np.ones((2, 1)))
    with pytest.raises(InputError, match="older than raw retention"):
        ingest.send([power("n1", [1]), mixed])
    assert [block.time_ms.tolist() for block in logged(log).blocks] == [[1000]]


def test_a_trace_that_holds_a_clear_is_kept_without_it(ingest, log):
    xid, clear = Event(5, "n1/gpu0", "xid.79"), Event(6, "n1", CLEARED, "mended", {"who": "ada"})
    checked = ingest.check(cut(body_of(xid, clear, power("n1", [1]))))
    ingest.keep([checked])
    assert list(checked.refused) == [1]
    assert "only the controller" in reasons(checked)[1]
    kept = logged(log)
    assert (kept.records, len(kept.blocks)) == ([xid], 1)


def test_a_wrong_clock_is_no_way_round_a_scope_and_each_sender_has_its_own(ingest, log):
    only_n1, sent = SenderScope("t", "all", frozenset({"n1"})), [power("n2", [1], 1000)]
    with pytest.raises(ScopeError):
        ingest.send(sent, only_n1)
    own = [body_of(*sent), body_of(power("n2", [1]))]
    limited, free = ingest.check_together([(own, only_n1), (own, None)])
    assert (limited.messages, limited.samples, len(free.messages), free.samples) == ([], 0, 2, 1)
    assert not logged(log).blocks


def test_damage_to_any_byte_of_a_frame_costs_only_that_frame(ingest):
    first, middle, last = (body_of(power(node, [1, 2])) for node in ("n1", "n2", "n3"))
    flipped = (middle[:i] + bytes([byte ^ 0x21]) + middle[i + 1 :] for i, byte in enumerate(middle))
    for damaged in (*flipped, *(middle[:length] for length in range(1, len(middle)))):
        checked = ingest.check(cut(first + damaged + last))
        kept = [frame for _, frame in checked.messages]
        assert (kept[0], kept[-1]) == (first, last)
        assert checked.refused or checked.samples == 6


@pytest.mark.parametrize("batch_bytes", [1, 2**20])
def test_senders_checked_together_get_what_each_would_alone(ingest, monkeypatch, batch_bytes):
    monkeypatch.setattr("rackwatch.pipeline.ingest._BATCH_BYTES", batch_bytes)
    bodies = [
        body_of(power("n1", [1, -5, np.nan]), Event(5, "n1", "node.boot")),
        body_of(power("n2", [1], 0), power("n2", [1, 2])),
        body_of(power("n3", [1])) + b"junk",
        body_of(power("n4", [1])),
        body_of(power("n4", [1, 2])),
        body_of(Event(5, "n5", "node.boot")),
    ]
    senders = [list(cut(body)) for body in bodies]
    together = ingest.check_together([(sent, None) for sent in senders])
    assert [(each.samples, each.rejected) for each in together] == [
        *((1, 1), (2, 0), (1, 0), (1, 0), (2, 0), (0, 0))
    ]
    for sent, checked in zip(senders, together, strict=True):
        alone = ingest.check(sent)
        assert (checked.messages, reasons(checked)) == (alone.messages, reasons(alone))
        assert checked.decoded_bytes == alone.decoded_bytes


@pytest.mark.parametrize("age_ms", [0, 30 * DAY_MS])
def test_a_small_body_cannot_decompress_without_limit(ingest, age_ms):
    schema, rows = Schema("test", "gpu", ("power_w",)), 40_000
    times = np.full(rows, now_ms() - age_ms)
    block = Block(schema, ("n1/gpu0",), np.zeros(rows, int), times, np.ones((rows, 1)))
    [(_, frame)] = frames.encode(block)
    for sent in (frame, frame[:-1] + bytes([frame[-1] ^ 1])):
        with pytest.raises(LimitError):
            ingest.check_together([([sent] * 200, None)])
    with pytest.raises(LimitError, match="decompress to more than"):
        ingest.check([frame] * 200)


def test_a_flood_of_bad_frames_is_counted_but_not_all_set_aside(ingest, log):
    ingest.keep([ingest.check([b"junk"] * 500)])
    assert ingest.counts["refused_frames"] == 500
    assert len(log.dead_letters(1000)) == 20


def test_backpressure_waits_for_a_slow_worker_but_only_once_for_a_stalled_one(monkeypatch):
    class Worker:
        lag = waited_s = records_per_sleep = 0

        def sleep(self, seconds):
            self.waited_s += seconds
            self.lag = max(0, self.lag - self.records_per_sleep)

        def monotonic(self):
            return self.waited_s

    worker = Worker()
    monkeypatch.setattr(backpressure, "time", worker)
    gate = Backpressure(lambda: worker.lag, max_unread_bytes=10**8, patience_s=5)

    def send_twenty():
        for _ in range(20):
            gate.admit(100, 4 * 10**7)
            worker.lag += 100

    send_twenty()
    assert (worker.lag, round(worker.waited_s)) == (2000, 5)
    worker.lag, worker.records_per_sleep = 0, 10
    send_twenty()
    assert worker.lag == 300
