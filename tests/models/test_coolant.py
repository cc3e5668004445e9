"""The rules that learn a coolant loop, on readings made by hand."""

from dataclasses import replace

import numpy as np
import pytest

from rackwatch.core.report import Report
from rackwatch.models import registry
from rackwatch.models.rule import SampleRule
from rackwatch.traces.replay import Replayer
from tests.support.scenes import START_MS, Scene, found, second, targets

TICKET, PAGE = [("coolant.low_flow", "r1", "warning")], [("coolant.low_flow", "r1", "critical")]
LOSS = [("coolant.pressure", "r1", "warning")]
FULL_KW = 80


@pytest.fixture(autouse=True)
def only_the_loop_s_rules(monkeypatch):
    """The GPUs here have a power and no physics, so their own rules have nothing true to say."""
    rules = registry.all_rules()
    for name, rule in list(rules.items()):
        if isinstance(rule, SampleRule) and "loop" not in rule.watches and "power" not in name:
            monkeypatch.setitem(rules, name, replace(rule, judge=lambda window: ()))


def steps(*levels):
    """A function of the seconds, from (start, level) pairs."""
    starts, values = np.array(levels, float).T
    return lambda s: values[np.searchsorted(starts, s, "right") - 1]


def lagged(values, interval_s, lag_s):
    result = values.copy()
    for i in range(1, len(result)):
        result[i] += (result[i - 1] - values[i]) * np.exp(-interval_s / lag_s)
    return result


FULL = steps((0, 1))


def rack(control="flow", load=FULL, pump=FULL, trays=FULL, *, known="profile", **timing):
    """A rack whose CDU holds its flow, its pressure or its ΔT. `known` is what the site says."""
    timing = {"nodes": 1, "seconds": 1500, "interval_s": 5, **timing}
    scene, rng, interval_s = Scene(**timing), np.random.default_rng(1), timing["interval_s"]
    s = scene.seconds
    heat_kw = lagged(FULL_KW * (0.2 + 0.8 * load(s)) * trays(s), interval_s, 25)
    demand = lagged(np.clip(heat_kw / FULL_KW, 0.35, 1), interval_s, 40)
    speed = pump(s) * {"flow": 1 / trays(s), "pressure": 1, "delta-t": demand}[control]
    flow_lpm = 82 * speed * trays(s)
    rise_c = lagged(heat_kw / (0.067 * np.maximum(flow_lpm, 15)), interval_s, 20)
    scene.set("n", power_w=lambda s: 120 + 900 * load(s))
    scene.set(
        "r1",
        flow_lpm=flow_lpm * rng.normal(1, 0.005, len(s)),
        return_temperature_c=23 + rise_c + rng.normal(0, 0.1, len(s)),
        pressure_drop_kpa=90 * speed**1.8 * rng.normal(1, 0.005, len(s)),
    )
    del scene.settings["racks"][0]["cdu"]
    if known == "nodes":
        scene.settings["racks"][0]["profile"] = "generic"
    elif known == "nothing":
        scene.settings["racks"] = []
    return scene


KNOWN = pytest.mark.parametrize("known", ["profile", "nodes", "nothing"])


@KNOWN
@pytest.mark.parametrize("interval_s", [5, 30])
@pytest.mark.parametrize(
    "load",
    [
        steps((0, 1), (500, 0), (620, 0.6), (900, 0), (1250, 1)),
        steps((0, 0), (500, 1), (1000, 0.4)),
        steps((0, 0.8), (400, 0), (1080, 1)),
    ],
)
def test_pumps_that_follow_the_load_are_no_fault(known, interval_s, load):
    assert found(rack("delta-t", load, known=known, interval_s=interval_s).replay()) == []


@KNOWN
@pytest.mark.parametrize(("control", "left"), [("flow", 0), ("pressure", 0.4), ("delta-t", 0.25)])
def test_a_collapse_pages_whatever_the_site_file_says(known, control, left):
    report = rack(control, pump=steps((0, 1), (300, left)), known=known, seconds=450).replay()
    assert found(report) == PAGE
    [page] = [action for action in report.actions if action.type == "page"]
    assert second(page.at_ms) <= 345


def test_a_flow_that_was_always_short_of_nominal_is_not_learned():
    assert found(rack(pump=steps((0, 0.4)), seconds=300).replay()) == PAGE


@pytest.mark.parametrize(("left", "expected"), [(0.45, TICKET), (0.2, PAGE)])
def test_a_loop_that_kept_its_flow_at_idle_is_held_to_it(left, expected):
    scene = rack("flow", steps((0, 1), (200, 0)), steps((0, 1), (1000, left)), known="nodes")
    assert found(scene.replay()) == expected


def test_a_cdu_may_slow_at_idle_when_another_rack_s_job_ends():
    scene = rack("flow", steps((0, 1), (200, 0)), steps((0, 1), (1000, 0.45)))
    scene.settings["racks"][0]["cdu"] = "cdu1"
    assert found(scene.replay()) == []


def test_a_rack_that_has_never_been_busy_does_not_need_the_flow_of_its_neighbour_s_job():
    scene = Scene(racks=2, nodes=1, seconds=1200, interval_s=10)
    scene.set("n1", power_w=130).set("r1", return_temperature_c=25).set("n2", 600, power_w=130)
    scene.set("r2", 600, return_temperature_c=29).set("r1", 660, return_temperature_c=29)
    scene.set(
        "r",
        660,
        flow_lpm=lambda s: 26 + s % 20 / 100,
        pressure_drop_kpa=lambda s: 13 + s % 20 / 100,
    )
    assert found(scene.replay()) == []


def test_a_flow_that_sinks_but_still_carries_a_light_load_wakes_nobody():
    scene = rack(
        "pressure", steps((0, 0.2)), lambda s: np.interp(s, [600, 750], [1, 0.4]), known="nothing"
    )
    assert found(scene.replay()) == TICKET


@KNOWN
def test_pumps_that_stop_under_an_idle_rack_page(known):
    scene = rack(pump=steps((0, 1), (600, 0)), known=known, seconds=750)
    assert (
        found(scene.set("r1", return_temperature_c=lambda s: 24.5 + s % 10 / 50).replay()) == PAGE
    )


@KNOWN
def test_a_lighter_load_is_no_repair(known):
    load, pump = steps((0, 1), (500, 0)), steps((0, 1), (300, 0.45), (1300, 1))
    [incident] = rack("flow", load, pump, known=known).replay().incidents
    assert 1300 < second(incident.resolved_ms) < 1450


def test_a_repair_shows_at_idle_in_a_loop_that_is_known_to_slow():
    load, pump = steps((0, 0), (300, 1), (800, 0)), steps((0, 1), (700, 0.3), (1300, 1))
    [incident] = rack("delta-t", load, pump).replay().incidents
    assert 1300 < second(incident.resolved_ms) < 1450


@pytest.mark.parametrize(("load", "expected"), [(0, []), (1, PAGE)])
def test_with_no_thermometer_the_gpus_say_what_share_of_the_nominal_flow_is_owed(load, expected):
    scene = rack("flow", steps((0, load)), steps((0, 0.35)), nodes=18, seconds=120)
    assert found(scene.set("r1", return_temperature_c=np.nan).replay()) == expected


@pytest.mark.parametrize("known", ["profile", "nodes"])
def test_a_rack_that_was_switched_off_first_does_not_page(known):
    scene = rack(pump=steps((0, 1), (900, 0)), known=known).mute("n", 300)
    scene.set("r1", 300, return_temperature_c=lambda s: 23 + 14 * np.exp((300 - s) / 60))
    assert [each.severity for each in scene.replay().incidents if "flow" in each.kind] == [
        "warning"
    ]


@KNOWN
def test_a_pump_changeover_is_routine(known):
    pump = steps((0, 1), (500, 0.7), (520, 1.04))
    assert found(rack(pump=pump, known=known, seconds=650, interval_s=1).replay()) == []


@pytest.mark.parametrize("control", ["flow", "pressure"])
def test_pulled_trays_are_routine_and_the_same_loss_of_paths_without_them_is_not(control):
    scene = rack(control, trays=steps((0, 1), (600, 0.78)), nodes=9, seconds=900, known="nodes")
    scene.set("r1", return_temperature_c=np.nan)
    assert len(scene.replay().incidents) == 1
    assert found(scene.mute("n1/", 600).mute("n2/", 600).replay()) == []


@pytest.mark.parametrize(
    ("supply_c", "end_s", "deadline_s"),
    [(26.5, 700, None), (26.5, 1500, 860), (28, 700, 560)],
)
def test_a_brief_small_overshoot_is_routine(supply_c, end_s, deadline_s):
    scene = rack(seconds=900).set("r1", 500, end_s, supply_temperature_c=supply_c)
    report = scene.set("r1", return_temperature_c=np.nan).replay()
    assert found(report) == ([("coolant.temperature", "r1", "warning")] if deadline_s else [])
    assert all(second(each.opened_ms) <= deadline_s for each in report.incidents)


@pytest.mark.parametrize(("by_c", "count"), [(4, 0), (10, 1)])
def test_a_new_set_point_is_routine_and_a_jump_is_not(by_c, count):
    scene = rack(known="nodes", seconds=900)
    scene.set("r1", 500, supply_temperature_c=23 + by_c, return_temperature_c=37.6 + by_c)
    assert found(scene.replay()) == [("coolant.anomaly", "r1", "warning")] * count


@pytest.mark.parametrize(
    ("metric", "full", "swing"), [("fluid_level_pct", 85, 3), ("return_pressure_kpa", 140, 10)]
)
@pytest.mark.parametrize("lost", [0, 0.35])
def test_a_slow_loss_of_fluid_is_a_ticket_and_a_daily_swing_is_not(metric, full, swing, lost):
    scene = rack(known="nodes", seconds=86_400, interval_s=120).mute("n", 0)
    day = scene.seconds / 86_400
    scene.set("r1", **{metric: full * (1 - lost * day) + swing * np.sin(2 * np.pi * day)})
    report = scene.replay()
    assert found(report) == (LOSS if lost else [])
    assert all("loss of fluid" in each.summary for each in report.incidents)
    assert targets(report, "drain") == []


def test_what_is_learned_of_flow_does_not_depend_on_where_the_stream_is_cut():
    load, pump = steps((0, 1), (200, 0), (600, 1)), steps((0, 1), (800, 0.3))
    scene = rack("delta-t", load, pump, known="nodes", seconds=900)
    whole, blocks, replayer = scene.replay(), list(scene.blocks()), Replayer(scene.site)
    assert found(whole) == PAGE
    for start_ms in range(START_MS, whole.end_ms + 1, 7000):
        for block in blocks:
            now = (block.time_ms >= start_ms) & (block.time_ms < start_ms + 7000)
            replayer.add(replayer.runtime.narrow(block.take(now)))
        replayer.advance(start_ms + 6999)
    assert replayer.finish(Report(end_ms=whole.end_ms)).incidents == whole.incidents
    memory = replayer.runtime.state.tables["loop"].memory
    assert not any(np.isinf(each).any() for each in memory.values())


def loop(**levels):
    """A loop under no profile, so that only its own past can show a fault."""
    scene = Scene(nodes=1, seconds=900, rules={"coolant.anomaly": {"mode": "off"}})
    scene.settings["racks"][0]["profile"] = "generic"
    return scene.set("r1", **levels)


@pytest.mark.parametrize(
    ("readings", "kind", "words"),
    [
        ({"pressure_drop_kpa": 160}, "coolant.pressure", "blockage"),
        ({"flow_lpm": 48, "pressure_drop_kpa": 42}, "coolant.low_flow", "check the pumps"),
        ({"return_pressure_kpa": 60}, "coolant.pressure", "loss of fluid"),
        ({"return_temperature_c": 31}, "coolant.anomaly", "carries away 43 kW"),
    ],
)
def test_a_loop_s_physics_names_the_trouble(readings, kind, words):
    report = loop(return_pressure_kpa=120).set("r1", 500, **readings).replay()
    assert found(report) == [(kind, "r1", "warning")]
    assert words in report.incidents[0].summary


@pytest.mark.parametrize("flow_lpm", [0, 4, 32])
def test_with_no_nominal_flow_a_loop_s_own_past_stands_in(flow_lpm):
    scene = loop().set("r1", 500, flow_lpm=flow_lpm, pressure_drop_kpa=np.nan)
    scene.set("n", 500, temperature_c=75)
    assert found(scene.replay()) == [("coolant.low_flow", "r1", "critical")]
    assert found(scene.mute("n", 0).replay()) == PAGE


def test_pumps_that_follow_the_load_down_are_no_fault():
    scene = loop().set("r1", 500, flow_lpm=lambda s: 48 + s % 2, pressure_drop_kpa=42)
    scene.set("n", 450, power_w=lambda s: 390 + s % 2, temperature_c=lambda s: 45 + s % 2)
    assert found(scene.replay()) == []


def vibrating(level):
    rng = np.random.default_rng(5)
    return Scene(nodes=1, seconds=1500).set(
        "r1", **{"Pump vibration": lambda s: level(s) + rng.normal(0, 0.02, len(s))}
    )


def test_a_shift_in_a_channel_that_nobody_catalogued():
    [incident] = vibrating(lambda s: 1 + 0.2 * (s >= 400) * (s < 900)).replay().incidents
    assert (incident.kind, incident.evidence[0].evidence["channel"]) == (
        *("coolant.anomaly", "Pump vibration"),
    )
    assert 400 < second(incident.opened_ms) < 450
    assert 900 < second(incident.resolved_ms) < 950


def test_slow_drift_of_the_same_size_is_not_an_anomaly():
    assert found(vibrating(lambda s: 1 + 0.2 * s / 1500).replay()) == []


def test_a_spike_is_no_anomaly():
    assert found(vibrating(lambda s: 1 + 2 * (s == 500)).replay()) == []


def test_a_step_in_the_first_minutes_does_not_hide_the_next():
    [incident] = vibrating(steps((0, 0.8), (100, 1), (420, 1.2))).replay().incidents
    assert 420 < second(incident.opened_ms) < 480


def test_a_huge_shift_ends_when_the_channel_is_most_of_the_way_back():
    [incident] = vibrating(steps((0, 1), (400, 4), (900, 1.2))).replay().incidents
    assert 900 < second(incident.resolved_ms) < 960


def test_a_valve_that_is_not_read_may_turn_a_light_load_down():
    scene = rack("delta-t", steps((0, 1), (400, 0), (900, 1)))
    scene.set("r1", pressure_drop_kpa=lambda s: np.where(s < 1200, 90, 130) + s % 2)
    assert found(scene.replay()) == []


@pytest.mark.parametrize("drop_kpa", [55, 130])
def test_a_valve_may_hold_a_rack_s_flow_while_the_pumps_answer_to_another(drop_kpa):
    scene = Scene(racks=2, nodes=1, interval_s=5, rules={"coolant.anomaly": {"mode": "off"}})
    scene.set("r", pressure_drop_kpa=lambda s: np.where(s < 300, 90, drop_kpa) + s % 2)
    assert found(scene.replay()) == []


def test_a_rack_on_shared_pumps_that_loses_a_sixth_of_its_flow_is_blocked():
    scene = Scene(racks=2, nodes=1, interval_s=5, rules={"coolant.anomaly": {"mode": "off"}})
    report = scene.set("r1", 300, flow_lpm=lambda s: 66 + s % 2 / 10).replay()
    assert found(report) == [("coolant.pressure", "r1", "warning")]


def test_a_rack_that_falls_silent_takes_its_load_with_it():
    scene = rack("delta-t", steps((0, 1), (500, -0.15)), seconds=900, interval_s=10)
    assert found(scene.mute("n", 500).replay()) == []
