from contextlib import closing

import numpy as np
import pytest

from rackwatch.control.controller import Controller
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.decisions import decode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Event
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.models.registry import check_rules
from rackwatch.models.trends.cards import Cards
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.store import gpu_days, watchlist
from rackwatch.pipeline.workers.trends import TrendsWorker, run_trends, train_watch_list
from tests.support.histories import History, card, fault
from tests.support.stores import DAY, HOUR, MINUTE, T0, block

GPU = "n1/gpu0"
TODAY = T0 // DAY


@pytest.fixture
def log(tmp_path):
    with closing(SqliteLog(tmp_path)) as log:
        yield log


def site_with(**settings):
    return check_rules(parse(Site, settings), "test")


def published(log):
    with closing(log.reader("control", "controller")) as reader:
        return [decode_control(record.value) for record in reader.poll(0).get(0, [])]


def run(jobs, log):
    before = len(published(log))
    for _ in range(30):
        jobs.step()
        if found := published(log)[before:]:
            return found
    pytest.fail("nothing was published")


def test_a_day_is_summarised_from_rollups_and_again_only_if_they_change(store):
    def add(*rows):
        metrics = ["ecc_corrected_total", "clock_event_reasons"]
        store.roll_up(store.write([block(metrics, [(GPU, T0 + row[0], *row[1:]) for row in rows])]))
        reads = len(list(gpu_days.catch_up(store.database, 0)))
        today = gpu_days.read(store.database, TODAY, TODAY, Cards([])).columns
        return reads, today["corrected_errors"].item(), today["throttled_minutes"].item()

    assert add((0, 100, 0x20), (1000, 103, 0x04), (HOUR, 110, 0x40)) == (1, 10, 1.5)
    assert add((2 * HOUR, 2, 0)) == (1, 12, 1.5)  # A reset.
    store.database.on_each_shard("OPTIMIZE TABLE", "rollups", "FINAL")
    assert list(gpu_days.catch_up(store.database, 0)) == []


def test_drift_in_samples_becomes_one_ticket_and_no_action(store, log):
    history = History(nodes=1, days=9, first_day=TODAY - 8)
    history.resistance[3:, 2] *= 1 + 0.04 * np.arange(1, 7)
    day, minute, gpu = np.indices((9, 240, 4)).reshape(3, -1)
    values = np.column_stack([history.temperature_c[day, gpu], history.power_w[day, gpu]])
    values[minute >= 180] = 30, 70  # Idle.
    schema = Schema("test", "gpu", ("temperature_c", "power_w"))
    time_ms = history.ms(0) + day * DAY + minute * MINUTE
    store.roll_up(store.write([Block(schema, tuple(history.devices), gpu, time_ms, values)]))
    [finding] = run(TrendsWorker(log, store, Site, lambda: T0), log)
    assert finding.evidence["power_w"] == pytest.approx(history.power_w[-1, 2], abs=0.1)
    assert "will throttle in about" in finding.summary
    controller = Controller(Site())
    controller.apply([finding], T0)
    controller.apply([], T0 + 2 * HOUR)
    decision = controller.state.take_changes()
    [incident] = decision.incidents.values()
    assert (incident.kind, incident.target) == ("gpu.cooling_degraded", "n1/gpu2")
    assert (incident.severity, incident.resolved_ms, decision.actions) == ("warning", None, {})


def add_offender(store):
    store.write([card(T0 - 20 * DAY, GPU, "a"), card(T0 - 3 * DAY, "n2/gpu1", "a")])
    store.write([card(T0 - 4 * DAY, GPU, "b"), card(T0 - DAY, GPU, "b")])
    faults = [fault(T0 - 9 * DAY, GPU), fault(T0 - 5 * DAY, GPU), fault(T0 - DAY, "n2/gpu1")]
    store.write_decisions(faults, [])


def test_several_writers_say_the_same_and_an_outage_ends_nothing(store, log, monkeypatch):
    add_offender(store)
    now_ms = T0 + 5 * MINUTE
    jobs = TrendsWorker(log, store, Site, lambda: now_ms)
    [first] = run(jobs, log)
    assert (first.kind, first.target, first.lasts_s) == ("node.repeat_offender", "n2/gpu1", 9000)
    assert run(TrendsWorker(log, store, Site, lambda: T0 + 50 * MINUTE), log) == [first]

    def down(*_, **__):
        raise UnavailableError("down")

    now_ms += HOUR
    with monkeypatch.context() as patch:
        patch.setattr(store.database, "rows", down)
        for _ in range(2):
            with pytest.raises(UnavailableError, match="down"):
                jobs.step()
    [again] = published(log)[2:]
    assert (again.key, again.at_ms) == (first.key, T0 + HOUR)
    store.write_decisions([fault(T0, "n2/gpu1")], [])
    now_ms += HOUR
    assert run(jobs, log)[0].evidence["incidents"] == 4


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"mode": "off"}, []),
        ({"incidents": 4}, []),
        ({"mode": "shadow", "severity": "critical"}, [("critical", True, "r2")]),
    ],
)
def test_a_history_rule_is_set_like_any_other(store, own, expected):
    add_offender(store)
    site = site_with(racks=[{"name": "r2", "nodes": "n2", "rules": {"node.repeat_offender": own}}])
    found = run_trends(store, site, T0).findings()
    assert [(each.severity, each.shadow, each.place.rack) for each in found] == expected


def test_training_changes_the_list_that_grafana_reads(store):
    def table():
        return store.database.rows("SELECT device, reasons[1], ranked_by FROM watch_list LIMIT 1")

    assert (run_trends(store, Site(), T0).rank().items, list(table())) == ((), [])
    history = History(nodes=100, days=80, first_day=TODAY - 79).with_faults(120, warned=0.7)
    history.columns["nvlink_errors"][-2:, 7] = 5000
    history.store_days(store)
    store.write([Event(T0 - DAY + i * MINUTE // 2, "n9/gpu0", "xid.63") for i in range(600)])
    run_trends(store, Site(), T0 + 1).rank()
    assert table() == [("n9/gpu0", "hardware Xids in 14 days: 300", "rule of thumb")]
    trained = train_watch_list(store, Site(), T0 + 2)
    assert watchlist.model(store.database) == trained.model
    assert table() == [("n2/gpu3", "NVLink errors in 2 days: 10,000", "model of 2026-05-28")]
