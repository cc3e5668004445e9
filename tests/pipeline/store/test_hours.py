"""Hourly rollups give what the minutes give, whatever happens while they are made."""

from itertools import islice

import pytest

from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.errors import UnavailableError
from rackwatch.pipeline.store import gpu_days, hearing, hours, nodes, place_history, reliability
from rackwatch.pipeline.store.samples.points import Buckets, Wanted
from rackwatch.pipeline.store.samples.read import Selection
from rackwatch.pipeline.workers.hour_roller import LOOK_MS, HourRoller
from tests.support.hours import END, NODES, START, assert_alike, untidy
from tests.support.stores import DAY, HOUR, MINUTE, T0, block, emptied, running_store

ERRORS = "pcie_replays_total"
METRICS = ("temperature_c", "power_w", "clock_event_reasons", ERRORS, "vendor_level")


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(opened):
    return emptied(opened)


def send(store, *rows, metric="power_w"):
    store.roll_up(store.write([block([metric], rows)]))


def hourly_means(store, device="n1/gpu0"):
    return [mean for _, mean in store.series(device, "power_w", T0, T0 + DAY - 1, 3600)]


def stored_sums(store):
    rows = store.database.rows("SELECT sum FROM hourly_rollups FINAL ORDER BY metric, device, time")
    return [total for (total,) in rows]


def wanted(metrics, buckets, start_ms=START + 10 * MINUTE, end_ms=END):
    return Wanted("gpu", metrics, Selection.of_owners(start_ms, end_ms, []), buckets, END + DAY)


def listed(table):
    return sorted(tuple(row.values()) for row in table.to_pylist())


def answers(store):
    database, steps = store.database, Buckets(2 * HOUR, (-1,))
    database.command("TRUNCATE TABLE gpu_days")
    list(gpu_days.catch_up(database, 0))
    days, period = hearing.stored_days(database, END + DAY), (START + HOUR, END - HOUR)
    heard = hearing.read_hearing(database, days, period, END + DAY)
    found = {
        "series": store.series("n3/gpu0", "vendor_level", START, END, 5400),
        "spreads": [
            (device, metric, *step)
            for device, metric, *lists in listed(store.spreads(wanted(METRICS[:2], steps), 60))
            for step in zip(*lists, strict=True)
        ],
        "increases": listed(store.increases(wanted([ERRORS], steps), 60)),
        "minutes": listed(store.minutes(wanted(METRICS[:2], steps), 60)),
        "days": database.rows("SELECT * EXCEPT revision FROM gpu_days ORDER BY day, device"),
        "heard": sorted((gpu, own, heard.reach[gpu]) for gpu, own in heard.spans.items()),
        "throttled": [reliability._throttled(database, hearing.by_day(days, *period)).values()],
        "seen": sorted(nodes.nodes_seen(database, END + DAY - 3 * HOUR).items()),
        "last": sorted(place_history.last_heard(database, NODES, END + DAY).items()),
    }
    for statistic, end_ms in (("max", T0), ("mean", T0 + 59_999), ("last", T0 - 1), ("min", 7)):
        buckets = Buckets(3 * HOUR, (end_ms,), statistic, True)
        found[statistic] = listed(store.points(wanted(["power_w"], buckets), 1000, 60))
    return found


def test_every_reader_answers_from_hours_as_from_minutes(store):
    store.roll_up(store.write([untidy("gpu", [f"{node}/gpu0" for node in NODES], METRICS)]))
    from_minutes = answers(store)
    assert all(from_minutes.values())
    store.roll_up_hours()
    # No reader has an edge in this hour, so none needs its minutes.
    store.database.command(
        f"""ALTER TABLE rollups UPDATE sum = 0, min = 0, max = 0, last = 0, masks = map()
        WHERE toStartOfHour(time) = {(T0 + 11 * HOUR) // 1000} SETTINGS mutations_sync = 1"""
    )
    found = answers(store)
    assert found.pop("mean") != from_minutes.pop("mean")  # Its buckets end a minute after the hour.
    assert_alike(found, from_minutes)


def test_minutes_before_the_range_are_not_heard_though_their_hour_is_read(store):
    send(store, ("n2/gpu0", T0, 1), *(("n1/gpu0", T0 + n * MINUTE, 1) for n in (9, 10, 61)))
    for _ in ("from minutes", "from hours"):
        found = store.minutes(wanted(["power_w"], Buckets(), T0 + 10 * MINUTE, T0 + 2 * HOUR), 60)
        assert listed(found) == [("n1/gpu0", "power_w", [1 << 10, 1 << 1])]
        store.roll_up_hours()


def test_a_counter_counts_across_gaps_and_resets_at_any_step(store):
    totals = {0: 5, 1: 7, 30: 8, 31: 2, 40: 9, 41: 1, 59: 4, 60: 3, 200: 6}
    send(
        store, *(("n1/gpu0", T0 + n * MINUTE, total) for n, total in totals.items()), metric=ERRORS
    )
    store.roll_up_hours()

    def increases(step_ms):
        found = store.increases(wanted([ERRORS], Buckets(step_ms, (-1,)), T0, T0 + DAY), 60)
        return [increase for *_, increase in listed(found)]

    assert increases(MINUTE) == [0, 2, 1, 2, 7, 1, 3, 3, 3]
    assert increases(HOUR) == [16, 3, 3]
    assert increases(DAY) == [22]


def test_an_hour_knows_a_counter_by_its_name():
    for metrics in CATALOGUE.values():
        for name, metric in metrics.items():
            assert name.endswith("_total") == (metric.behaviour == "counter")


def test_late_samples_and_resends_count_at_once_and_only_their_owners_are_done_again(store):
    send(store, ("n1/gpu0", T0, 10), ("n2/gpu0", T0, 1))
    store.roll_up_hours()
    for late, mean in (((T0 + 5 * MINUTE, 20), 15), ((T0, 40), 30)):
        send(store, ("n1/gpu0", *late))
        assert hourly_means(store) == [mean]
        store.roll_up_hours()
        assert hourly_means(store) == [mean]
    assert stored_sums(store) == [60, 1]
    revisions = "SELECT revision FROM hourly_rollups FINAL ORDER BY device"
    assert store.database.rows(revisions) == [(3,), (1,)]


def test_an_hour_that_is_left_at_any_point_is_not_read(store, monkeypatch):
    monkeypatch.setattr(hours, "PIECE_ROWS", 1)
    store.roll_up(store.write([block(["fan_pct", "power_w"], [("n1/gpu0", T0, 1, 10)])]))
    for pieces in range(3):
        list(islice(hours.roll_up(store.database, T0), pieces))
        assert (hours.waiting(store.database), hourly_means(store)) == ({T0: 1}, [10])
    assert stored_sums(store) == [1]
    store.roll_up_hours()
    assert (hours.waiting(store.database), stored_sums(store)) == ({}, [1, 10])


def test_a_change_while_an_hour_is_rolled_up_is_not_lost(store, monkeypatch):
    send(store, ("n1/gpu0", T0, 10))
    insert = store.database.insert_selected

    def and_then_a_late_sample(*arguments, **more):
        insert(*arguments, **more)
        send(store, ("n1/gpu0", T0 + MINUTE, 20))

    monkeypatch.setattr(store.database, "insert_selected", and_then_a_late_sample)
    list(hours.roll_up(store.database, T0))
    assert (stored_sums(store), hourly_means(store)) == ([10], [15])


def test_a_writer_that_was_held_up_cannot_undo_a_newer_hour(store, monkeypatch):
    send(store, ("n1/gpu0", T0, 10))
    database = store.database

    def overtaken(sql, **parameters):
        monkeypatch.undo()
        head, query = sql.split("\n", 1)
        stale = database.arrow(query, **parameters)
        send(store, ("n1/gpu0", T0, 20))
        store.roll_up_hours()
        names = head.partition("(")[2].rstrip(")").split(", ")
        database.insert("hourly_rollups", stale.rename_columns(names))

    monkeypatch.setattr(database, "insert_selected", overtaken)
    list(hours.roll_up(database, T0))
    assert (hours.waiting(database), hourly_means(store)) == ({}, [20])


def test_minutes_that_nobody_noted_are_read_and_are_in_their_first_hour(store, monkeypatch):
    monkeypatch.setattr(hours, "note_changes", lambda *_: None)
    send(store, ("n1/gpu0", T0 + HOUR, 10))
    monkeypatch.undo()
    send(store, ("n1/gpu0", T0, 1), ("n1/gpu0", T0 + 2 * HOUR, 2))
    store.roll_up_hours()
    assert hourly_means(store) == [1, 10, 2]
    send(store, ("n2/gpu0", T0 + HOUR, 5))
    store.roll_up_hours()
    assert (hourly_means(store), stored_sums(store)) == ([1, 10, 2], [1, 10, 2, 5])


def test_an_hour_whose_sum_overflows_has_the_mean_of_its_minutes(store):
    rows = [("n1/gpu0", T0 + n * MINUTE, value) for n, value in enumerate([1.5e308, 1.5e308, 0])]
    send(store, *rows, metric="vendor_level")
    store.roll_up_hours()
    [(_, mean)] = store.series("n1/gpu0", "vendor_level", T0, T0 + DAY, 3600)
    assert mean == pytest.approx(1e308)


def work(roller, now_ms):
    """Long enough for any rest, and too short for another look."""
    for later_ms in range(0, LOOK_MS, LOOK_MS // 8):
        roller.step(now_ms + later_ms)


def test_a_writer_waits_until_an_hour_is_over_and_still(store):
    roller, now_ms = HourRoller(store), T0 + HOUR + MINUTE
    send(store, *(("n1/gpu0", T0 + n * HOUR, 1) for n in (-1, 0, 1, 5)))  # One clock is fast.
    work(roller, now_ms)
    assert len(hours.waiting(store.database)) == 4
    send(store, ("n1/gpu0", T0 + MINUTE, 1))
    work(roller, now_ms + LOOK_MS)
    assert sorted(hours.waiting(store.database)) == [T0, T0 + HOUR]
    work(roller, now_ms - 9 * DAY)  # Its own clock is set back.
    assert hours.waiting(store.database) == {}


def test_an_hour_that_fails_does_not_keep_the_others_waiting(store, monkeypatch):
    send(store, ("n1/gpu0", T0, 1), ("n1/gpu0", T0 + HOUR, 2))
    roller, insert = HourRoller(store), store.database.insert_selected

    def failing(sql, **parameters):
        if parameters["start_ms"] > T0:
            raise UnavailableError("out of memory")
        insert(sql, **parameters)

    monkeypatch.setattr(store.database, "insert_selected", failing)
    work(roller, T0 + DAY)
    with pytest.raises(UnavailableError):
        work(roller, T0 + DAY + LOOK_MS)
    work(roller, T0 + DAY + LOOK_MS)
    assert list(hours.waiting(store.database)) == [T0 + HOUR]
