"""What every store must do, wherever ClickHouse runs."""

import re
import struct
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import nan
from pathlib import Path

import numpy as np
import pytest

from rackwatch.core.blocks import Block
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.findings import Finding, Place
from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.times import LATEST_MS
from rackwatch.core.topology import Topology
from rackwatch.models.trends.watch import RULE_OF_THUMB
from rackwatch.pipeline.store import MAX_POINTS, gpu_days, nodes, rollups, watchlist
from rackwatch.pipeline.store.rollup_totals import RollupTotals
from rackwatch.pipeline.store.samples import scan
from tests.support.serving import eventually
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
    samples,
    stored_rollups,
)

WIDE_AND_PACKED = pytest.mark.parametrize("metric", ["power_w", "vendor_metric"])
GPU = "n1/gpu0"
NO_RACKS = Topology(Site())


def stored(store):
    return samples(store.history(0, LATEST_MS))


def test_a_short_insert_after_a_long_one_stores_only_its_own_rows(store):
    store.write([block(["power_w"], [(GPU, T0 + at, 1) for at in range(5000)])])
    emptied(store).write([short := block(["power_w"], [(GPU, T0, 2)])])
    assert stored(store) == samples([short])


def test_a_series_follows_its_metric_to_wherever_a_new_layout_puts_it(store):
    assert store.series(GPU, "wanderer", T0, T0 + HOUR) == []
    store.write([block(["wanderer"], [(GPU, T0, 1)])])
    assert store.series(GPU, "wanderer", T0, T0 + HOUR) == [(T0, 1)]
    store.write([block(["before", "wanderer"], [(GPU, T0 + 1, 0, 2)])])
    assert store.series(GPU, "wanderer", T0, T0 + HOUR) == [(T0, 1), (T0 + 1, 2)]


@WIDE_AND_PACKED
def test_values_come_back_bit_for_bit_and_missing_stays_missing(store, metric):
    values = [0.1 + 0.2, 0.0, -0.0, nan, 5e-324, 1.7976931348623157e308, 2.0**53 - 1, -631.95]
    values += (np.arange(2000) / 10).tolist()  # Among decimals, the codec treats those as odd.
    store.write([block([metric], [(GPU, T0 + i, value) for i, value in enumerate(values)])])
    points = store.series(GPU, metric, T0, T0 + len(values) - 1)
    assert [(at - T0, struct.pack("d", value)) for at, value in points] == [
        (i, struct.pack("d", value)) for i, value in enumerate(values) if value is not nan
    ]


def test_every_kind_of_device_has_columns(store):
    blocks = [
        block(metrics, [(f"n1/{kind}", T0, *range(len(metrics)))], kind=kind)
        for kind, metrics in CATALOGUE.items()
    ]
    store.roll_up(store.write(blocks))
    for kind in CATALOGUE:
        assert store.database.rows(f"SELECT count() FROM {kind}_samples") == [(1,)]
    assert store.database.rows("SELECT count() FROM packed_samples") == [(0,)]
    assert stored(store) == samples(blocks)
    assert stored_rollups(store) == expected_rollups(blocks)


@WIDE_AND_PACKED
def test_sources_keep_their_own_rows_and_a_series_merges_them(store, metric):
    blocks = [
        block([metric, "temperature_c"], [(GPU, T0, 1, 60), (GPU, T0 + 1, nan, 61)]),
        block([metric], [(GPU, T0, 2), (GPU, T0 + 1, 3), (GPU, T0 + 2, 4)], source="dcgm"),
    ]
    store.write(blocks)
    store.write(blocks[::-1])
    assert store.series(GPU, metric, T0, T0 + 9) == [(T0, 2), (T0 + 1, 3), (T0 + 2, 4)]
    assert store.series(GPU, "temperature_c", T0, T0 + 9) == [(T0, 60), (T0 + 1, 61)]
    assert stored(store) == samples(blocks)


def test_a_resend_with_its_columns_in_another_order_changes_nothing(store):
    first = block(["power_w", "b", "temperature_c", "a"], [(GPU, T0, 1, 2, 3, 4)])
    store.write([first])
    store.write([block(["a", "temperature_c", "b", "power_w"], [(GPU, T0, 4, 3, 2, 1)])])
    assert stored(store) == samples([first])


@pytest.mark.parametrize("pair", [("power_w", "temperature_c"), ("vendor_a", "vendor_b")])
def test_rows_that_fill_different_columns_of_one_instant_are_merged(store, pair):
    together = block(pair, [(GPU, T0, 410, nan), (GPU, T0, nan, 58), (GPU, T0 + 1, 415, nan)])
    apart = block(pair, [(GPU, T0 + 1, nan, 59), (GPU, T0, nan, nan)])
    whole = [block(pair, [(GPU, T0, 410, 58), (GPU, T0 + 1, 415, 59)])]
    totals = RollupTotals()
    for sent in (together, apart, together):
        store.roll_up(store.write([sent], totals), totals)
    store.write_decisions([incident()], [])
    store.keep_evidence(T0 + 1, NO_RACKS)
    for _ in ("before merges", "after"):
        assert stored(store) == samples(store.evidence("a", NO_RACKS)) == samples(whole)
        assert store.series(GPU, pair[1], T0, T0 + 1) == [(T0, 58), (T0 + 1, 59)]
        assert stored_rollups(store) == expected_rollups(whole)
        for table in ("gpu_samples", "packed_samples", "rollups"):
            store.database.on_each_shard("OPTIMIZE TABLE", table, "FINAL")


@pytest.mark.parametrize("totalled", [True, False])
def test_one_off_layouts_take_no_more_queries_than_one(store, monkeypatch, totalled):
    def queries(count):
        blocks = [
            block(
                [f"{'az'[i % 2]}{count}.{i}", "power_w", "m"],
                [(f"n{i // 2}/gpu0", T0 + at, i, at, -i) for at in (i % 2, 2)],
                f"source{i}",
            )
            for i in range(count)
        ]
        totals, calls, client = RollupTotals() if totalled else None, [], store.database._client
        with monkeypatch.context() as patch:
            patch.setattr(store.database, "_client", lambda: calls.append(1) or client())
            store.roll_up(store.write(blocks, totals), totals)
            assert stored(store) == samples(blocks)
        assert stored_rollups(store) == expected_rollups(blocks)
        emptied(store)
        return len(calls)

    assert queries(201 + 2 * totalled) == queries(3 + 2 * totalled)


def test_names_expire_with_their_last_samples_and_come_back_with_new_ones(store):
    def named():
        sql = "SELECT DISTINCT metrics[1] FROM {} WHERE source = 'pods'"
        found = (store.database.rows(sql.format(table)) for table in ("layouts", "chunks"))
        return [name for rows in found for (name,) in rows]

    gone, stays = (block([name], [(GPU, T0, 1)], "pods") for name in ("gone", "stays"))
    later = replace(stays, time_ms=stays.time_ms + 3 * DAY)
    store.write([gone, stays])
    store.write([later])
    store.expire(T0 + 2 * DAY, 0)
    eventually(lambda: named() == ["stays", "stays"])
    store.write([gone])
    assert stored(store) == samples([gone, later])


@WIDE_AND_PACKED
def test_a_mean_of_huge_values_is_finite(store, metric):
    huge = 2.0**1023
    rows = [(GPU, T0 + at, huge * share) for at, share in [(0, 1), (1, 1), (2, 1.75), (MINUTE, 1)]]
    store.roll_up(store.write([block([metric], rows)]))
    store.write([block([metric], [(GPU, T0 + 2 * MINUTE, huge * 1.5)])])
    means = {10: [1.25, 1, 1.5], 60: [1.25, 1, 1.5], 300: [1.25]}
    for step_s, shares in means.items():
        points = store.series(GPU, metric, T0, T0 + HOUR, step_s)
        assert [mean / huge for _, mean in points] == shares
    store.expire(T0 + DAY, 0)
    assert store.series(GPU, metric, T0, T0, 60) == [(T0, huge * 1.375)]


def test_a_fast_clock_s_rows_hide_nothing_of_the_present(store, monkeypatch):
    monkeypatch.setattr("rackwatch.pipeline.store.store.service_ms", lambda: T0 + SECOND)
    store.roll_up(store.write([block(["power_w"], [(GPU, T0 + MINUTE, 900)])]))
    store.write([block(["power_w"], [(GPU, T0, 300)])])
    assert store.series(GPU, "power_w", T0, T0 + DAY, 60) == [(T0, 300), (T0 + MINUTE, 900)]
    latest = nodes.latest_gpu_readings(store.database, ["power_w"], T0 + SECOND, 2 * MINUTE)
    assert latest == {"n1": {"gpu0": [300]}}


def test_what_a_fast_clock_dated_does_not_outrank_what_is_saved_later(store):
    store.database.command(f"INSERT INTO site_layouts (revision) SELECT {LATEST_MS * 1000}")
    store.write_places(Topology(Site(nodes=[{"name": "n1"}])))
    assert store.database.rows("SELECT owner FROM places") == [("n1",)]
    for at_ms in (T0 + 400 * DAY, T0):
        watchlist.save(store.database, replace(RULE_OF_THUMB, trained_ms=at_ms))
    assert watchlist.model(store.database).trained_ms == T0


def test_periodic_queries_leave_departed_nodes_out(store):
    said = [Inventory(T0 - 900 * DAY, node, (Gpu(0),), rack="r1") for node in ("n1", "gone")]
    store.roll_up(store.write([*said, block(["temperature_c"], [(GPU, T0, 50)])]))
    list(gpu_days.catch_up(store.database, 0))
    assert nodes.reported_racks(store.database) == {"n1": "r1"}
    assert watchlist.cards(store.database, T0 - DAY).names.racks == {"n1": "r1"}


def test_names_are_only_ever_text(store):
    names = ["it's", "a\\b", "x`); --", "{device:String}", "100%s", "time", "layout", "温度", "\\N"]
    blocks = [block(names, [(f"{name}/gpu0", T0, *range(len(names))) for name in names], "o'dd")]
    store.roll_up(store.write(blocks))
    for number, name in enumerate(names):
        assert store.series(f"{name}/gpu0", name, T0, T0) == [(T0, number)]
    assert samples(store.history(T0, T0 + 1, names)) == samples(blocks)
    assert stored_rollups(store) == expected_rollups(blocks)


@pytest.mark.parametrize("seed", range(2))
def test_rollups_stay_exact_through_late_rows_resends_and_overlapping_sources(
    store, seed, monkeypatch
):
    monkeypatch.setattr(rollups, "READ_VALUES", 2**22 if seed else 6000)
    rng = np.random.default_rng(seed)
    extras = [f"x{i}" for i in range(70)]
    blocks = []
    for source, metrics in {
        "nvml": ["power_w", "temperature_c", *extras],
        "dcgm": ["x69", "power_w", "sm_clock_mhz", "y"],
    }.items():
        rows = [
            (device, T0 + second * SECOND, *np.where(draws < 200, nan, draws / 4))
            for device in (GPU, "n1/gpu1", f"{source}/gpu0")
            for second in rng.choice(np.arange(-70, 70, 3), 25, replace=False)
            for draws in [rng.integers(0, 1000, len(metrics))]
        ]
        blocks.append(block(metrics, rows, source))
    for whole in blocks:
        order = rng.permutation(len(whole))
        for rows in (order[:40], order[25:]):
            store.roll_up(store.write([whole.take(rows)]))
    assert stored(store) == samples(blocks)
    assert stored_rollups(store) == expected_rollups(blocks)


def test_totals_match_reading_back_bit_for_bit_however_rows_are_cut(store, monkeypatch):
    rng = np.random.default_rng(0)
    rows = [
        (f"n1/gpu{gpu}", T0 + second * SECOND, *np.where(draws < 0.1, nan, draws * [1, 1, 5]))
        for second in range(40, 100)
        for gpu in range(second // 30)
        for draws in [rng.random(3)]
    ]
    three = block(["power_w", "x", "clock_event_reasons"], rows)
    lone = block(["y"], [(GPU, row[1], row[2]) for row in rows if row[0] == GPU], "dcgm")
    totals, touched = RollupTotals(), defaultdict(set)
    for piece in (whole.take(at) for whole in (three, lone) for at in np.s_[:7, 7:50, 50:]):
        for minute_ms, devices in store.write([piece], totals).items():
            touched[minute_ms] |= devices
    with monkeypatch.context() as patch:
        patch.delattr(rollups, "read_blocks")
        store.roll_up(touched, totals)
    sql = (
        "SELECT * EXCEPT revision, bitShiftRight(revision, 42) FROM rollups FINAL ORDER BY 1, 3, 4"
    )
    totalled = store.database.rows(sql)
    assert stored_rollups(store) == expected_rollups([three, lone])
    store.database.on_each_shard("TRUNCATE TABLE", "rollups", "SYNC")
    store.roll_up(touched)
    assert store.database.rows(sql) == totalled


@WIDE_AND_PACKED
@pytest.mark.parametrize("trouble", ["resend", "twice", "late", "source", "writer", "merged"])
def test_totals_are_not_trusted_unless_they_saw_each_row_once(store, metric, trouble):
    totals = RollupTotals()
    first = block([metric], [(GPU, T0 + 1, 1), (GPU, T0 + 2, 2), ("n2/gpu0", T0, 3)])
    more = {
        "resend": first.take(slice(2)),
        "twice": block([metric], [(GPU, T0 + 3, 5), (GPU, T0 + 3, 5)]),
        "late": block([metric], [(GPU, T0, 7)]),
        "source": block([metric], [(GPU, T0 + 2, 9)], "dcgm"),
        "writer": block([metric], [(GPU, T0 + 3, 5)]),
        "merged": block([metric], [(GPU, T0 + 2, 9)]),  # Another writer's correction.
    }[trouble]
    touched = store.write([first], totals)
    store.write([more], RollupTotals() if trouble in ("writer", "merged") else totals)
    if trouble == "merged":
        for table in ("gpu_samples", "packed_samples"):
            store.database.on_each_shard("OPTIMIZE TABLE", table, "FINAL")
    store.roll_up(touched, totals)
    assert stored_rollups(store) == expected_rollups([first, more])


def test_a_minute_too_large_to_read_at_once_is_rolled_up_in_slices(store, monkeypatch):
    for module in (rollups, scan):
        monkeypatch.setattr(module, "READ_VALUES", 2000)
    sizes, read_blocks = [], rollups.read_blocks

    def reading(*arguments):
        return (sizes.append(len(each)) or each for each in read_blocks(*arguments))

    monkeypatch.setattr(rollups, "read_blocks", reading)
    blocks = [
        block(["power_w", "x"], [(GPU, T0 + 20 * i, i, -i) for i in range(40)]),
        block(["power_w"], [(GPU, T0 + 30 * i, 7) for i in range(9)], "dcgm"),
    ]
    store.roll_up(store.write(blocks))
    assert stored_rollups(store) == expected_rollups(blocks)
    assert max(sizes) <= 15


def test_a_rollup_counts_the_values_of_a_bit_mask(store):
    rows = [(GPU, T0 + i, 1, mask) for i, mask in enumerate([0, 0x20, nan, 0x20, 0x48])]
    rows += [("n1/gpu1", T0, 1, nan), ("n1/gpu2", T0, 1, 4)]
    store.roll_up(store.write([block(["power_w", "clock_event_reasons"], rows)]))
    found = store.database.rows("SELECT device, masks FROM rollups WHERE notEmpty(masks)")
    assert dict(found) == {GPU: {0: 1, 0x20: 2, 0x48: 1}, "n1/gpu2": {4: 1}}


def test_a_corrected_value_replaces_the_first_in_rows_and_rollups(store):
    for value in (9, 5):
        store.roll_up(store.write([block(["power_w"], [(GPU, T0, value)])]))
    assert store.series(GPU, "power_w", T0, T0) == [(T0, 5)]
    assert stored_rollups(store) == {(GPU, "power_w", T0): (1, 5, 5, 5, 5)}


def test_many_long_names_are_rolled_up(store):
    blocks = [block(["power_w"], [(f"{'n' * 200}{i}/gpu0", T0, i) for i in range(900)])]
    store.roll_up(store.write(blocks))
    assert stored_rollups(store) == expected_rollups(blocks)


@WIDE_AND_PACKED
def test_steps_give_means_even_for_minutes_with_no_rollup_yet(store, metric):
    rows = [(GPU, T0 + at * SECOND, value) for at, value in [(0, 1), (5, 2), (30, 6), (60, 7)]]
    store.roll_up(store.write([block([metric], rows)]))
    store.write([block([metric], [(GPU, T0 + 2 * MINUTE, 9)])])

    def means(step_s):
        points = store.series(GPU, metric, T0, T0 + HOUR, step_s)
        return [((at - T0) // SECOND, mean) for at, mean in points]

    assert means(10) == [(0, 1.5), (30, 6), (60, 7), (120, 9)]
    assert means(60) == [(0, 3), (60, 7), (120, 9)]
    assert means(300) == [(0, 5)]


def test_too_many_points_suggests_a_step(store):
    count = MAX_POINTS + 1
    one = block(["power_w"], [(GPU, T0, 1)])
    store.write([replace(one.take(np.zeros(count, int)), time_ms=T0 + np.arange(count))])
    with pytest.raises(LimitError, match="give a `step`"):
        store.series(GPU, "power_w", T0, T0 + HOUR)
    assert len(store.series(GPU, "power_w", T0 + 1, T0 + HOUR)) == MAX_POINTS


def test_odd_ranges_and_steps(store):
    store.roll_up(store.write([block(["power_w"], [(GPU, T0, 1)])]))
    for step_s in (None, 60):
        assert store.series(GPU, "power_w", -(10**15), 10**15, step_s) == [(T0, 1)]
        assert store.series(GPU, "unheard_of", 0, T0, step_s) == []
    for step_s in (0, -1, nan, 1e300):
        with pytest.raises(InputError, match="`step`"):
            store.series(GPU, "power_w", 0, T0, step_s)
    with pytest.raises(InputError, match="before"):
        store.series(GPU, "power_w", T0, 0)


def test_events_and_inventory_are_stored_once(store):
    event = Event(T0, "n1/0000:19:00", "xid.48", "it's \\ bad\n", {"pid": "7"}, 3)
    records = [Inventory(T0, "n1", (Gpu(0, uuid="GPU-1"), Gpu()), driver="580"), event]
    records.append(replace(event, time_ms=LATEST_MS))
    twin = replace(event, text="another line")
    store.write(records)
    store.write([*records, twin, twin])
    assert sorted(map(repr, store.history(0, LATEST_MS + 1))) == sorted(map(repr, [*records, twin]))
    columns = "owner, code, count, text, details['pid']"
    assert ("n1", "xid.48", 3, event.text, "7") in store.database.rows(
        f"SELECT {columns} FROM events"
    )
    assert store.database.rows("SELECT driver, gpus[1].uuid FROM inventory FINAL") == [
        ("580", "GPU-1")
    ]


def test_history_comes_in_bounded_slices_in_time_order(store, monkeypatch):
    monkeypatch.setattr(scan, "READ_VALUES", 2000)
    devices = ["n1", GPU, "n10/gpu0", "n1-b/gpu0", "n2/gpu0"]
    rows = [(device, T0 + i * 700, i, -i) for device in devices for i in range(-5, 5)]
    whole = block(["power_w", "extra"], rows)
    store.write([whole, Event(T0, "n2", "boot")])
    blocks = [item for item in store.history(0, LATEST_MS) if isinstance(item, Block)]
    assert samples(blocks) == samples([whole])
    assert {each.schema for each in blocks} == {whole.schema}
    assert max(map(len, blocks)) <= 15
    assert (np.diff(np.concatenate([each.time_ms for each in blocks])) >= 0).all()
    chosen = list(store.history(T0, T0 + 700, ["n1"]))
    assert samples(chosen) == [s for s in samples([whole]) if s[1] in devices[:2] and s[3] == T0]
    assert len(chosen) == 1


def test_the_highest_revision_wins_and_lists_leave_out_merged_and_shadow(store):
    finding = Finding(T0, "xid", "xid.79", GPU, Place("n1"), "gpu.lost", "critical", "", {"n": 1.5})
    resolved = incident("a", resolved_ms=T0 + 5, revision=2, evidence=(finding,))
    lasting = incident("b", T0 + 1, "r1", kind="coolant.leak")
    merged, shadow = incident("c", merged_into="b", revision=2), incident("d", shadow=True)
    store.write_decisions(
        [resolved, lasting, merged, shadow], [action(status="blocked", revision=2)]
    )
    store.write_decisions([incident("a"), incident("c")], [action()])
    assert store.incidents().items == [lasting, resolved]
    assert store.incidents(open_only=True).items == [lasting]
    assert store.incidents(kind="gpu.lost").items == [resolved]
    assert store.incidents(target="r1").items == [lasting]
    assert store.incidents(shadow=True).items == [shadow]
    assert (store.incident("c"), store.incident("' OR 1")) == (merged, None)
    assert [each.status for each in store.actions(incident="a").items] == ["blocked"]
    assert store.actions(incident="b").items == []


def test_pages_neither_skip_nor_repeat_while_items_arrive(store):
    store.write_decisions([], [action(f"x_{i}", T0 + i // 3) for i in range(6)])
    first = store.actions(2)
    store.write_decisions([], [action("new", T0 + HOUR)])
    second = store.actions(2, first.next)
    third = store.actions(2, second.next)
    assert [a.id[-1] for page in (first, second, third) for a in page.items] == list("543210")
    assert third.next is None
    for limit, cursor in [(0, None), (1001, None), (1, "nonsense")]:
        with pytest.raises(InputError):
            store.incidents(limit, cursor)


def test_retention_drops_samples_first_and_rollups_later(store):
    blocks = [
        block(["power_w", "x"], [(GPU, at, 1, 1), (GPU, at + 1, 3, 3)]) for at in (T0, T0 + DAY)
    ]
    store.roll_up(store.write([*blocks, Event(T0, GPU, "xid.13")]))
    store.expire(T0 + DAY, T0)
    assert stored(store) == samples(blocks[1:])
    # A straggler for an expired minute must not replace the rollup of the whole.
    store.roll_up(store.write([block(["power_w", "x"], [(GPU, T0 + 2, 8, 8)])]))
    assert store.series(GPU, "x", T0, T0 + DAY, 60) == [(T0, 2), (T0 + DAY, 2)]
    store.expire(T0 + 9 * DAY, T0 + DAY)
    assert stored_rollups(store) == expected_rollups(blocks[1:])
    assert list(store.history(0, LATEST_MS)) == [Event(T0, GPU, "xid.13")]


def test_evidence_is_the_same_before_its_copy_and_after_retention(store):
    many = ["power_w", *(f"x{i}" for i in range(300))]
    near = [
        block(["power_w", "x"], [(d, T0 - MINUTE, 1, 2) for d in (GPU, "n1/gpu1", "n2/gpu0")]),
        block(["flow_lpm"], [("r1", T0 + MINUTE, 70)], kind="loop"),
        block(many, [(GPU, T0, *range(301))], "wide"),
    ]
    neighbour = block(many, [("n1/gpu1", T0, *range(301))], "wide")
    far = block(["power_w"], [("n3/gpu0", T0, 1), (GPU, T0 - HOUR, 1), (GPU, T0 + HOUR, 1)])
    event = Event(T0, "n1/0000:19:00", "xid.79")
    store.write([*near, neighbour, far, event, Event(T0, "n3", "boot")])
    store.write_decisions([incident(members=("n2/gpu0",)), incident("m", merged_into="a")], [])
    expected = sorted([*samples(near), ("wide", "n1/gpu1", "power_w", T0, 0)])

    store.expire(T0 + 9 * DAY, 0)  # It must wait for the copy.
    assert not store.keep_evidence(T0, NO_RACKS)
    assert samples(store.evidence("a", NO_RACKS)) == expected
    assert store.keep_evidence(T0 + 1, NO_RACKS)
    store.database.command("TRUNCATE TABLE evidence_copies SYNC")  # As if a crash came first.
    assert [store.keep_evidence(T0 + 1, NO_RACKS) for _ in range(2)] == [True, False]
    store.expire(T0 + 9 * DAY, 0)
    assert stored(store) == []
    assert (
        samples(store.evidence("a", NO_RACKS)) == samples(store.evidence("m", NO_RACKS)) == expected
    )
    assert [item for item in store.evidence("a", NO_RACKS) if isinstance(item, Event)] == [event]
    assert list(store.evidence("unknown", NO_RACKS)) == []


def test_threads_write_one_minute_at_once(store):
    blocks = [block(["power_w", "x"], [(GPU, T0 + i, i, i)]) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: store.roll_up(store.write([each])), blocks))
    assert stored_rollups(store) == expected_rollups(blocks)


def test_the_manual_s_queries_return_rows(store):
    [(now_ms,)] = store.database.rows("SELECT toUnixTimestamp64Milli(now64(3))")
    metrics = ["temperature_c", "power_w", "clock_event_reasons", "vendor_metric"]
    store.roll_up(store.write([block(metrics, [("n001/gpu0", now_ms, 60, 500, 0x20, 1)])]))
    store.roll_up_hours()
    store.write_decisions([incident(opened_ms=now_ms, target="n001/gpu0")], [])
    store.keep_evidence(now_ms + 1, NO_RACKS)
    manual = (Path(__file__).parents[3] / "docs" / "store.md").read_text()
    queries = [q for text in re.findall(r"```sql\n(.*?)```", manual, re.S) for q in text.split(";")]
    queries = [query for query in queries if "SELECT" in query and "GRANT" not in query]
    assert len(queries) >= 5
    for query in queries:
        assert store.database.rows(query), query
