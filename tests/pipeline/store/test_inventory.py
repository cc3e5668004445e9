"""Readers of inventory answer from its weekly sums as they would from every row."""

import random
from itertools import groupby
from operator import attrgetter

import pytest

from rackwatch.core.records import Gpu, Inventory
from rackwatch.pipeline.store import inventory, nodes, place_history, spellings, watchlist
from rackwatch.pipeline.store.samples import scan
from rackwatch.pipeline.store.samples.read import Selection
from tests.support.stores import DAY, HOUR, T0

NODES = ("n1", "n1.site", "n2")
END = T0 + 60 * DAY


def cards(name, count=1):
    return tuple(Gpu(i, uuid=f"GPU-{name}{i}", serial=name) for i in range(count))


@pytest.fixture
def told(store):
    """Repeats, with changes and changes back, stored out of order and some of them twice."""
    chance, records = random.Random(3), []
    for offset_ms, node in enumerate(NODES):
        gpus, rack = cards("a"), ""
        for at_ms in range(T0 + offset_ms, END, 6 * HOUR):
            if chance.random() < 0.03:
                gpus, rack = cards(chance.choice("ab"), chance.randint(1, 2)), chance.choice("rs")
            records.append(Inventory(at_ms, node, gpus, "boot", rack=rack))
            if chance.random() < 0.02:
                records.append(Inventory(at_ms + HOUR, node, driver="570"))
    records += (Inventory(T0 + n * HOUR + 9, "n2", cards(x)) for n, x in enumerate("xyxyx"))
    sent = chance.sample(records, len(records))
    for batch in (sent[:400], sent[300:]):
        store.write(batch)
    return sorted(records, key=attrgetter("time_ms"))


def changes_in(records):
    runs = groupby((each for each in records if each.gpus), attrgetter("gpus", "rack"))
    firsts = (next(run) for _, run in runs)
    return [Inventory(each.time_ms, each.node, each.gpus, rack=each.rack) for each in firsts]


def test_changes_of_cards_are_found_among_repeats(store, told):
    def found(*args, **options):
        changes = inventory.card_changes(store.database, *args, **options)
        return [each.as_inventory() for each in changes]

    own = {node: [each for each in told if each.node == node] for node in NODES}
    apart = [each for records in own.values() for each in changes_in(records)]
    assert 15 < len(apart) < 50
    assert found("1") == sorted(apart, key=attrgetter("time_ms"))
    assert found("device != 'n2'", as_one=True) == changes_in(e for e in told if e.node != "n2")
    last = {node: [each for each in own[node] if each.gpus][-1] for node in NODES}
    assert inventory.card_counts(store.database) == {n: len(e.gpus) for n, e in last.items()}
    seen = nodes.nodes_seen(store.database, END)
    assert seen == {node: (True, each.rack) for node, each in last.items()}


def test_the_last_record_of_each_sort_stands_at_any_time(store, told):
    for at_ms in (T0, T0 + 3 * HOUR, T0 + 20 * DAY + 1, END + 30 * DAY):
        earlier = (each for each in told if each.time_ms < at_ms)
        last = {(e.node, bool(e.gpus), bool(e.boot_id), bool(e.rack)): e for e in earlier}
        standing = scan.standing_inventory(store._tables, Selection.of_owners(at_ms, at_ms, NODES))
        assert list(standing) == sorted(last.values(), key=attrgetter("time_ms"))


def test_a_spellings_cards_are_those_of_its_last_records(store):
    weeks = (Inventory(T0 + 7 * n * DAY, "n1", cards(f"c{n}")) for n in range(20))
    store.write([*weeks, Inventory(T0 + 200 * DAY, "n1", driver="570")])
    found = spellings._cards_of(store.database, ["N1.site"])("n1")
    assert {each.serial for each in found} == {f"c{n}" for n in range(4, 20)}


def test_a_card_is_sighted_once_each_time_that_it_is_told_of(store):
    sightings = inventory.Sightings()

    def look(*records):
        store.write(records)
        with sightings.new(store.database, T0) as seen:
            return [(node, gpu.serial) for node, gpu in seen]

    old, nameless = Inventory(T0 - 1, "n2", cards("c")), Inventory(T0, "n3", (Gpu(0),))
    assert look(old, nameless, Inventory(T0, "n1", cards("a"))) == [("n1", "a")]
    assert look(Inventory(T0, "n1", cards("a"))) == []
    assert look(Inventory(T0 + 1, "n1", cards("b"))) == [("n1", "b")]
    store.write([Inventory(T0 + 2, "n1", cards("a"))])
    with pytest.raises(TimeoutError), sightings.new(store.database, T0):
        raise TimeoutError
    assert look() == [("n1", "a")]


def test_readers_pass_over_the_repeats(store, monkeypatch):
    """ClickHouse would fall back on the rows without a word, if a query's expressions drifted."""
    database, rows = store.database, store.database.rows
    times_ms = range(T0, END, HOUR // 4)
    store.write([Inventory(at_ms, "n1", cards("a"), rack="r1") for at_ms in times_ms])
    limit = f"SETTINGS max_rows_to_read = {len(times_ms) // 2}"
    monkeypatch.setattr(
        database, "rows", lambda sql, **given: rows(f"SELECT * FROM ({sql}) {limit}", **given)
    )
    assert nodes.racks_named_by(database) == {"n1": "r1"}
    assert nodes.nodes_seen(database, END) == {"n1": (True, "r1")}
    assert inventory.card_counts(database) == {"n1": 1}
    for found in (watchlist.cards(database, T0), place_history.cards(database, ["n1"])):
        assert found.details("n1/gpu0")["serial"] == "a"
    with inventory.Sightings().new(database, T0) as seen:
        assert seen == [("n1", *cards("a"))]
    later = Selection.of_owners(END + 9 * DAY, END + 10 * DAY, ["n1"])
    assert [e.time_ms for e in scan.standing_inventory(store._tables, later)] == [times_ms[-1]]
