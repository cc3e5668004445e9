"""The writers, on the real store, with a log of two partitions that the tests can steer."""

from itertools import pairwise

import pytest

from rackwatch.core import frames
from rackwatch.core.decisions import Decision, encode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Renewal
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import Event, Tick
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.times import LATEST_MS
from rackwatch.core.topology import Topology
from rackwatch.pipeline.log.protocol import Record
from rackwatch.pipeline.store import hours, self_metrics
from rackwatch.pipeline.workers.decision_writer import DecisionWriter
from rackwatch.pipeline.workers.hour_roller import LOOK_MS
from rackwatch.pipeline.workers.telemetry_writer import TelemetryWriter
from tests.support.stores import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    T0,
    action,
    block,
    emptied,
    expected_rollups,
    incident,
    running_store,
    samples,
    stored_rollups,
)


class Log:
    """It is its own reader. Asking for one starts again from the commits, as after a crash."""

    def __init__(self):
        self.values = {0: [], 1: []}
        self.committed = {0: 0, 1: 0}
        self.held = frozenset(self.values)
        self.reasons = []

    def send(self, *items, partition=0):
        for item in items:
            encoded = [("", item)] if isinstance(item, bytes) else frames.encode(item)
            self.values[partition] += [frame for _, frame in encoded]

    def reader(self, topic, group):
        self.polled = dict(self.committed)
        return self

    def poll(self, timeout_s):
        found = {
            p: [Record(*pair) for pair in enumerate(self.values[p])][self.polled[p] :]
            for p in self.held
        }
        self.polled |= {p: len(self.values[p]) for p in self.held}
        return {p: records for p, records in found.items() if records}

    def partitions(self):
        return self.held

    def commit(self, next_offsets):
        assert next_offsets.keys() <= self.held
        self.committed |= next_offsets

    def lag(self):
        return sum(len(self.values[p]) - self.polled[p] for p in self.held)

    def set_aside(self, value, reason):
        self.reasons.append(reason)

    def close(self):
        pass


class Clock:
    now_ms = T0

    def __call__(self):
        return self.now_ms

    def run(self, writer, seconds):
        for _ in range(seconds):
            writer.step()
            self.now_ms += SECOND


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(backend):
    return emptied(backend)


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def start(log, store, clock):
    return lambda **settings: TelemetryWriter(log, store, StoreSettings(**settings), clock)


def reading(time_ms, node="n1", power_w=500):
    return block(["power_w", "extra"], [(f"{node}/gpu0", time_ms, power_w, 1.5)])


def stored(store):
    return samples(store.history(0, LATEST_MS))


def fail_once(monkeypatch, owner, name, call=1, done=False):
    """With `done`, the call takes effect and only its answer is lost."""
    real, calls = getattr(owner, name), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) != call:
            return real(*arguments)
        if done:
            real(*arguments)
        raise UnavailableError("not now")

    monkeypatch.setattr(owner, name, failing)


def test_a_backlog_of_many_inserts_carries_on_from_the_one_that_failed(
    log, store, clock, start, monkeypatch
):
    monkeypatch.setattr("rackwatch.pipeline.workers.telemetry_writer.INSERT_BYTES", 1)
    writer, sent = start(), [reading(T0, node) for node in ("n1", "n2", "n3")]
    log.send(sent[0], b"junk", *sent[1:])
    fail_once(monkeypatch, store, "write", call=3)
    with pytest.raises(UnavailableError):
        clock.run(writer, 4)
    assert writer.lag() == 1
    clock.run(writer, 1)
    assert (stored(store), writer.samples_stored, len(log.reasons)) == (samples(sent), 6, 1)


def test_samples_are_readable_in_seconds_and_committed_after_their_rollup(log, store, clock, start):
    writer = start()
    log.send(Tick(T0), reading(T0), JobSummary(T0, "slurm:1"))
    clock.run(writer, 3)
    assert (stored(store), writer.lag()) == ([], 1)
    clock.run(writer, 1)
    assert (stored(store), writer.lag()) == (samples([reading(T0)]), 0)
    clock.run(writer, 55)
    assert (stored_rollups(store), log.committed[0]) == ({}, 0)
    clock.run(writer, 10)
    assert (stored_rollups(store), log.committed[0]) == (expected_rollups([reading(T0)]), 3)


@pytest.mark.parametrize(("insert_s", "began_s"), [(2, [3, 7, 11]), (6, [3, 11, 19])])
def test_a_slow_insert_shortens_the_next_wait_but_leaves_time_to_gather_frames(
    log, store, clock, start, monkeypatch, insert_s, began_s
):
    writer, write, began_ms = start(), store.write, []

    def slow_write(*arguments):
        began_ms.append(clock())
        clock.now_ms += insert_s * SECOND
        return write(*arguments)

    monkeypatch.setattr(store, "write", slow_write)
    while len(began_ms) < 3:
        log.send(reading(clock()))
        clock.run(writer, 1)
    assert began_ms == [T0 + at_s * SECOND for at_s in began_s]


def test_a_sustained_load_rolls_each_minute_up_once_and_keeps_committing(
    log, store, clock, start, monkeypatch
):
    writer, sent, minutes, rolling_up = start(), [], [], store.rolling_up
    monkeypatch.setattr(
        store, "rolling_up", lambda due, totals: minutes.extend(due) or rolling_up(due, totals)
    )
    monkeypatch.delattr("rackwatch.pipeline.store.rollups.read_blocks")  # Totals must serve.
    for second in range(140):
        sent.append(block(["extra"], [("n1/gpu0", clock() - SECOND, second)]))
        log.send(sent[-1])
        clock.run(writer, 1)
    assert minutes == [T0 - MINUTE, T0, T0 + MINUTE]
    assert 115 < log.committed[0] <= 121
    writer.close()
    assert stored_rollups(store) == expected_rollups(sent)
    assert (log.committed[0], writer.samples_stored) == (140, 140)


def test_bad_frames_and_values_are_counted_and_the_rest_is_kept(log, store, clock, start):
    writer = start()
    half_expired = block(["extra"], [("n2/gpu0", T0 - 8 * DAY, 1), ("n2/gpu0", T0, 2)])
    log.send(b"junk", reading(T0 + 27 * HOUR), half_expired, reading(T0, power_w=-1))
    clock.run(writer, 4)
    assert stored(store) == [
        ("nvml", "n1/gpu0", "extra", T0, 1.5),
        ("nvml", "n2/gpu0", "extra", T0, 2),
    ]
    assert (writer.samples_stored, writer.values_rejected, writer.frames_set_aside) == (2, 1, 3)
    for reason, words in zip(log.reasons, ["cut short", "future", "retention"], strict=True):
        assert words in reason


@pytest.mark.parametrize("then", ["retry", "crash"])
@pytest.mark.parametrize(
    ("owner", "name", "call", "done"),
    [
        ("store", "write", 1, False),
        ("store", "write", 1, True),
        ("log", "set_aside", 2, False),
        ("store", "rolling_up", 1, False),
        ("log", "commit", 2, False),
    ],
)
def test_a_failure_at_any_step_loses_and_doubles_nothing(
    log, store, clock, start, monkeypatch, owner, name, call, done, then
):
    writer = start()
    sent = [block(["extra"], [("n1/gpu0", T0 - HOUR + i, i)]) for i in range(3)]
    event = Event(T0, "n1", "boot")
    log.send(sent[0], b"junk", event, b"more junk")
    log.send(sent[1], partition=1)
    fail_once(monkeypatch, {"store": store, "log": log}[owner], name, call, done)
    with pytest.raises(UnavailableError):
        clock.run(writer, 20)
    assert log.committed == {0: 0, 1: 0}
    log.send(sent[2])
    if then == "crash":
        writer = start()
    clock.run(writer, 20)
    assert stored(store) == samples(sent)
    assert stored_rollups(store) == expected_rollups(sent)
    assert list(store.history(T0, T0 + 1)) == [event]
    assert (log.committed, writer.samples_stored) == ({0: 5, 1: 1}, 3)
    assert then == "crash" or len(log.reasons) == writer.frames_set_aside == 2


def test_a_long_rollup_lets_new_rows_in_and_starts_over_after_a_failure(
    log, store, clock, start, monkeypatch
):
    monkeypatch.setattr("rackwatch.pipeline.workers.telemetry_writer.ROLLUP_S", 0)
    monkeypatch.setattr("rackwatch.pipeline.store.rollups.READ_VALUES", 1)
    monkeypatch.setattr("rackwatch.pipeline.store.rollup_totals.MAX_CELLS", 0)
    writer = start()
    sent = [block(["extra"], [(f"n1/gpu{i}", T0 - HOUR, i) for i in range(4)])]
    log.send(sent[0])
    clock.run(writer, 10)
    sent.append(block(["extra"], [("n1/gpu0", T0 - HOUR + 1, 9)]))
    log.send(sent[1])
    clock.run(writer, 4)
    assert (stored(store), stored_rollups(store), log.committed[0]) == (samples(sent), {}, 0)
    fail_once(monkeypatch, store.database, "insert", done=True)
    with pytest.raises(UnavailableError):
        clock.run(writer, 20)
    assert log.committed[0] == 0
    clock.run(writer, 20)
    assert (stored_rollups(store), log.committed[0]) == (expected_rollups(sent), 2)


def test_in_an_outage_the_backlog_stays_in_the_log(log, store, clock, start, monkeypatch):
    def down(items, totals):
        raise UnavailableError("down")

    writer = start()
    monkeypatch.setattr(store, "write", down)
    log.send(reading(T0))
    clock.run(writer, 3)
    for _ in range(3):
        with pytest.raises(UnavailableError):
            writer.step()
        log.send(reading(T0))
    writer.close()
    assert (log.polled[0], log.committed[0], writer.lag()) == (1, 0, 4)


def test_a_partition_that_is_taken_away_is_finished_by_its_next_holder(log, store, clock, start):
    writer = start()
    sent = [reading(T0 - HOUR), reading(T0 - HOUR, "n2"), reading(T0 - HOUR + 1, "n2")]
    log.send(sent[0])
    log.send(sent[1], partition=1)
    clock.run(writer, 4)
    log.held = frozenset({0})
    log.send(sent[2], partition=1)
    clock.run(writer, 10)
    assert log.committed == {0: 1, 1: 0}
    log.held = frozenset({1})
    clock.run(start(), 10)
    assert log.committed == {0: 1, 1: 2}
    assert stored_rollups(store) == expected_rollups(sent)


def pass_two_days(store, clock):
    """Gives the readings that bear the clock out."""
    clock.now_ms += 2 * DAY
    store.write(since := [reading(T0 + days * DAY, "n9") for days in (1, 2)])
    return since


@pytest.mark.parametrize("wrong_days", [500, -500])
def test_a_wrong_clock_from_the_start_deletes_and_refuses_nothing(
    log, store, clock, start, wrong_days
):
    sent = [reading(T0 - 3 * DAY), reading(T0)]
    store.roll_up(store.write(sent))
    store.write_decisions([incident()], [])
    self_metrics.write(store.database, T0, "p", [("writer", "up", 1)])
    clock.now_ms += wrong_days * DAY
    sent.append(reading(T0 + MINUTE))
    log.send(sent[-1])
    clock.run(start(), 70)
    assert (log.reasons, log.committed[0]) == ([], 1)
    assert stored(store) == samples(sent)
    assert stored_rollups(store) == expected_rollups(sent)
    assert samples(store.evidence("a", Topology(Site()))) == samples(sent[1:])
    store.database.command("OPTIMIZE TABLE vitals FINAL")
    assert store.database.rows("SELECT count() FROM vitals") == [(1,)]


def test_an_empty_store_believes_its_first_samples_and_not_the_clock(log, store, clock, start):
    clock.now_ms += 500 * DAY
    log.send(reading(T0))
    clock.run(start(), 4)
    assert stored(store) == samples([reading(T0)])


def test_vitals_expire_after_31_days_of_them(store, start):
    rows = f"SELECT toDateTime({T0 // SECOND}) - number * 86400 FROM numbers(34)"
    store.database.command(f"INSERT INTO vitals (time) {rows}")
    start().step()
    assert store.database.rows("SELECT count() FROM vitals") == [(32,)]


def test_a_fast_clock_s_samples_are_rolled_up_and_committed_at_once(log, store, clock, start):
    log.send(ahead := reading(T0 + 25 * HOUR))
    clock.run(start(), 10)
    assert (stored_rollups(store), log.committed[0]) == (expected_rollups([ahead]), 1)


def test_retention_follows_the_settings_and_evidence_outlives_it(log, store, clock, start):
    writer = start()
    log.send(reading(T0))
    store.write_decisions([incident()], [])
    clock.run(writer, 4)
    since = pass_two_days(store, clock)
    clock.run(writer, 2)
    assert stored(store) == samples([reading(T0), *since])
    writer.reconfigure(Site(store=StoreSettings(raw_retention_days=1)))
    clock.run(writer, 61)
    assert stored(store) == samples(since)
    assert samples(store.evidence("a", Topology(Site()))) == samples([reading(T0)])


def test_a_rack_s_evidence_covers_the_nodes_that_the_site_gives_it(log, store, clock, start):
    writer = start()
    site = Site(racks=[{"name": "r1", "nodes": "n1"}], store={"raw_retention_days": 1})
    writer.reconfigure(site)
    log.send(reading(T0))
    place = Topology(site).place("r1", "loop")
    store.write_decisions([incident(kind="coolant.low_flow", target="r1", place=place)], [])
    clock.run(writer, 4)
    since = pass_two_days(store, clock)
    clock.run(writer, 122)
    assert stored(store) == samples(since)
    assert samples(store.evidence("a", Topology(Site()))) == samples([reading(T0)])


def test_places_follow_the_site(store, start):
    writer = start()
    racks = [{"name": "r1", "nodes": "n[1-2]", "cdu": "c1", "switch": "s1", "profile": "hgx-8"}]
    nodes = [{"name": "n2", "switch": "s2", "profile": "generic"}, {"name": "n9"}]
    writer.reconfigure(parse(Site, {"racks": racks, "nodes": nodes}))
    writer.step()
    columns = "owner, kind, node, rack, cdu, domain, switch, profile"
    assert store.database.rows(f"SELECT {columns} FROM places ORDER BY owner") == [
        ("c1", "cdu", "", "", "c1", "", "", ""),
        ("n1", "node", "n1", "r1", "c1", "r1", "s1", "hgx-8"),
        ("n2", "node", "n2", "r1", "c1", "r1", "s2", "generic"),
        ("n9", "node", "n9", "", "", "", "", "generic"),
        ("r1", "rack", "", "r1", "c1", "r1", "s1", "hgx-8"),
    ]
    writer.reconfigure(Site())
    writer.step()
    assert store.database.rows("SELECT * FROM places") == []


def test_decisions_are_stored_and_then_committed(log, store, monkeypatch):
    writer = DecisionWriter(log, store)
    resolved = incident(resolved_ms=T0 + 1, revision=2)
    records = [
        Decision(incidents={"a": incident()}, actions={"x": action()}),
        Renewal(T0, "n1"),
        Decision(incidents={"a": resolved}),
    ]
    log.send(*map(encode_control, records), b"junk")
    fail_once(monkeypatch, store, "write_decisions")
    fail_once(monkeypatch, log, "commit")
    for _ in range(2):
        with pytest.raises(UnavailableError):
            writer.step()
        assert log.committed[0] == 0
    writer.step()
    assert (store.incidents().items, store.actions().items) == ([resolved], [action()])
    assert (log.committed[0], len(log.reasons), writer.lag()) == (4, 1, 0)


def test_a_flood_of_bad_frames_costs_one_dead_letter_for_each_reason(log, store, clock, start):
    log.send(*(reading(T0 + 27 * HOUR + second * SECOND, "fast") for second in range(200)))
    log.send(b"junk", reading(T0))
    clock.run(start(), 5)
    assert [reason[:9] for reason in log.reasons] == ["fast: sam", "the frame"]
    assert stored(store) == samples([reading(T0)])


def test_a_crash_before_a_change_is_noted_leaves_no_stale_hour(
    log, store, clock, start, monkeypatch
):
    clock.now_ms = T0 + 3 * HOUR
    store.roll_up(store.write([reading(T0, power_w=100)]))
    store.roll_up_hours()
    log.send(reading(T0 + MINUTE, power_w=300))
    crashing = start()
    crashing.step()
    fail_once(monkeypatch, hours, "note_changes")
    crashing.close()
    writer = start()
    for _ in range(4):
        writer.step()
        clock.now_ms += LOOK_MS
    assert store.database.rows("SELECT sum FROM hourly_rollups FINAL WHERE metric = 'power_w'") == [
        (400,)
    ]


def test_only_the_holder_of_the_first_partition_rolls_hours_up(log, store, clock, start):
    store.roll_up(store.write([reading(T0 - 2 * HOUR)]))
    writer = start()
    for held, waiting in (({1}, 1), ({0}, 0)):
        log.held = frozenset(held)
        for _ in range(3):
            writer.step()
            clock.now_ms += LOOK_MS
        assert len(hours.waiting(store.database)) == waiting


def test_a_steady_light_load_is_inserted_less_often_until_a_quiet_spell(
    log, store, clock, start, monkeypatch
):
    writer, inserted_ms = start(), []
    monkeypatch.setattr(store, "write", lambda *_: inserted_ms.append(clock()) or {})
    for second in range(85):
        if not 56 <= second < 70:
            log.send(reading(clock()))
        clock.run(writer, 1)
    waits_s = [(later - at) // SECOND for at, later in pairwise(inserted_ms)]
    assert waits_s == [4] * 9 + [8, 8, 18, 4, 4]
