"""The cooling model, mostly on readings made by hand and so independent of the simulator."""

import numpy as np
import pytest

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.report import Report
from rackwatch.core.settings.site import Site
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.runtime import Runtime
from rackwatch.traces.replay import Replayer, replay_items
from rackwatch.traces.simulator import Fault, Scenario, Simulation
from tests.support.scenes import START_MS, Scene, found, second, targets

GPU = "n1/gpu2"
SLOTS = (0.052, 0.036, 0.041, 0.05)  # °C a watt: 13 °C apart at 800 W.


def heated(
    scene, power_w=lambda device, s: 800 + 0 * s, loss=lambda device, s: 0, inlet_c=lambda s: 23
):
    """Gives the scene's GPUs temperatures that follow their power, by a lag unlike the model's."""
    rng, s = np.random.default_rng(3), scene.seconds
    for node in (name for rack in scene.settings["racks"] for name in rack["nodes"]):
        for slot, resistance in enumerate(SLOTS):
            device = f"{node}/gpu{slot}"
            power = power_w(device, s) * rng.normal(1, 0.02, len(s))
            lagged = power.copy()
            for i in range(1, len(s)):
                lagged[i] += (lagged[i - 1] - power[i]) * np.exp((s[i - 1] - s[i]) / 12)
            rise = resistance * (1 + loss(device, s)) * lagged + rng.normal(0, 0.3, len(s))
            busy = np.where(power > 200, 100, 0)
            scene.set(device, power_w=power, temperature_c=np.round(inlet_c(s) + rise))
            scene.set(device, utilization_pct=busy)
    scene.settings["rules"] = {"gpu.overheating": {"mode": "off"}}
    return scene


def on(target, value):
    return lambda device, s: value(s) * device.startswith(target)


@pytest.mark.parametrize("sensors", [True, False])
@pytest.mark.parametrize(("interval_s", "deadline_s"), [(1, 90), (30, 330)])
def test_a_cold_plate_that_loses_a_quarter(sensors, interval_s, deadline_s):
    scene = Scene(nodes=1, seconds=700, interval_s=interval_s)
    heated(scene, loss=on(GPU, lambda s: 0.25 * (s >= 300)))
    report = (scene if sensors else scene.mute("r1", 0)).replay()
    assert found(report) == [("gpu.cooling_degraded", GPU, "warning")]
    assert 0 < second(report.incidents[0].opened_ms) - 300 <= deadline_s
    assert "hours_left" not in report.incidents[0].evidence[0].evidence  # A step has no trend.


def test_a_baseline_never_learns_a_fault_and_a_repair_clears_it():
    scene = Scene(nodes=1, seconds=40_000, interval_s=30).mute("r1", 0)
    heated(scene, loss=on(GPU, lambda s: 0.25 * (s >= 600) * (s < 36_000)))
    [incident] = scene.replay().incidents
    assert 36_000 < second(incident.resolved_ms) < 36_400


def test_a_steady_decline_says_when_it_will_throttle():
    scene = Scene(nodes=1, seconds=9000, interval_s=10).mute("r1", 0)
    heated(scene, loss=on(GPU, lambda s: 0.15 * np.maximum(s - 3600, 0) / 3600))
    [incident] = scene.replay().incidents
    # 33 °C of rise must grow by 31 °C to reach 87 °C, which takes 6.3 hours from the onset.
    hours_left = incident.evidence[0].evidence["hours_left"]
    assert hours_left == pytest.approx(6.3 - (second(incident.opened_ms) - 3600) / 3600, rel=0.35)
    assert "will throttle in about" in incident.summary


def test_one_that_was_bad_from_the_start_is_found_by_its_slot():
    report = heated(Scene(), loss=on("n3/gpu1", lambda s: 0.3)).replay()
    assert found(report) == [("gpu.cooling_degraded", "n3/gpu1", "warning")]


def test_a_missing_gpu_does_not_make_its_neighbours_look_bad_for_their_slots():
    report = heated(Scene()).mute("n2/gpu3", 100).replay()
    assert found(report) == [("gpu.lost", "n2/gpu3", "critical")]


def test_a_blocked_tray_is_one_incident_on_its_node():
    report = heated(Scene(), loss=on("n2/", lambda s: 0.35 * (s >= 300))).replay()
    assert found(report) == [("gpu.cooling_degraded", "n2", "warning")]


@pytest.mark.parametrize(
    "fault",
    [{"loss": lambda device, s: 0.4 * (s >= 300)}, {"inlet_c": lambda s: 23 + 8 * (s >= 300)}],
)
def test_a_rack_with_no_sensors_shows_its_cooling_through_its_gpus(fault):
    report = heated(Scene(), **fault).mute("r1", 0).replay()
    assert found(report) == [("coolant.anomaly", "r1", "warning")]
    assert second(report.incidents[0].opened_ms) <= 420


def test_a_checkpoint_does_not_clear_a_rack_s_fault():
    def power_w(device, s):
        return np.where((s > 500) & (s < 640), 300, 800)

    scene = heated(Scene(seconds=1200), power_w, inlet_c=lambda s: 23 + 8 * (s >= 300))
    [incident] = scene.mute("r1", 0).replay().incidents
    assert (incident.kind, incident.resolved_ms) == ("coolant.anomaly", None)


def jobs(device, s):
    """Idle, even, idle, uneven, and capped."""
    uneven = 1100 - 220 * int(device[-1])
    return np.select([s < 100, s < 500, s < 600, s < 1100], [120, 800, 120, uneven], 450)


@pytest.mark.parametrize("inlet_c", [18, 27, 42])
@pytest.mark.parametrize("interval_s", [1, 30])
def test_changes_of_job_raise_nothing_whatever_the_unmeasured_inlet(inlet_c, interval_s):
    scene = Scene(seconds=1500, interval_s=interval_s).mute("r1", 0)
    assert found(heated(scene, jobs, inlet_c=lambda s: inlet_c + s / 1000).replay()) == []


def test_temperatures_that_ignore_the_load_are_no_cooling_fault():
    scene = Scene().mute("r1", 0).set("n", temperature_c=60).set("n", 300, power_w=250)
    assert found(scene.replay()) == []


def air_cooled(scene, power_w, loss=lambda device, s: 0, lags_s=(50, 110, 70, 90)):
    """Cards that take minutes to warm. GPUs 1 and 3 breathe the exhaust of 0 and 2."""
    rng, s = np.random.default_rng(4), scene.seconds
    for node in scene.settings["racks"][0]["nodes"]:
        devices = [f"{node}/gpu{slot}" for slot in range(4)]
        power = np.array([power_w(device, s) + rng.normal(0, 3, len(s)) for device in devices])
        sink, lag_s = np.full(power.shape, 60.0), np.array(lags_s)
        for i in range(1, len(s)):
            keep = np.exp((s[i - 1] - s[i]) / lag_s)
            sink[:, i] = keep * sink[:, i - 1] + (1 - keep) * power[:, i]
        for slot, device in enumerate(devices):
            rise = (0.03 * power[slot] + 0.08 * sink[slot]) * (1 + loss(device, s))
            heat = 24 + rise + slot % 2 * 0.03 * sink[slot - 1] + rng.normal(0, 0.3, len(s))
            scene.set(device, power_w=power[slot], temperature_c=np.round(heat))
            scene.set(device, utilization_pct=100 * (power[slot] > 150))
    scene.settings["rules"] = {"gpu.overheating": {"mode": "off"}}
    return scene.mute("r1", 0)


def upstream_comes_and_goes(device, s):
    return np.where((device[-1] != "0") | (s % 1200 > 700), 350, 60)


def test_a_neighbour_s_exhaust_is_learned_and_does_not_hide_a_fault():
    def replay(loss):
        scene = Scene(nodes=1, seconds=3600, interval_s=10)
        return air_cooled(scene, upstream_comes_and_goes, on("n1/gpu1", loss)).replay()

    assert found(replay(lambda s: 0)) == []
    # It begins as the exhaust ends, so the GPU gets cooler.
    report = replay(lambda s: 0.2 * (s >= 2400))
    assert found(report) == [("gpu.cooling_degraded", "n1/gpu1", "warning")]
    assert 2400 < second(report.incidents[0].opened_ms) < 3000


@pytest.mark.parametrize("idle_s", [0, 1500])
def test_cards_that_warm_at_their_own_pace_raise_nothing(idle_s):
    scene = Scene(nodes=1, seconds=idle_s + 900, interval_s=15)
    assert found(air_cooled(scene, lambda d, s: np.where(s >= idle_s, 350, 60)).replay()) == []


def test_one_of_two_gpus_is_found():
    scene = heated(
        Scene(nodes=1, seconds=900, interval_s=10), loss=on(GPU, lambda s: 0.15 * (s > 500))
    )
    scene.settings["racks"][0]["profile"] = "generic"
    report = scene.mute("n1/gpu0", 0).mute("n1/gpu1", 0).replay()
    assert found(report) == [("gpu.cooling_degraded", GPU, "warning")]


@pytest.mark.parametrize("onset_s", [0, 400])
def test_a_failed_fan_in_a_node_of_two_gpus_is_one_incident(onset_s):
    scene = Scene(nodes=6, seconds=700, interval_s=5)
    heated(scene, loss=on("n2/", lambda s: 0.35 * (s >= onset_s)))
    scene.settings["racks"][0]["profile"] = "generic"
    for node, slot in np.ndindex(6, 2):
        scene.mute(f"n{node + 1}/gpu{slot + 2}", 0)
    assert found(scene.replay()) == [("gpu.cooling_degraded", "n2", "warning")]


def test_a_job_whose_power_is_sampled_by_chance_is_judged_over_longer():
    rng = np.random.default_rng(1)

    def replay(worse):
        scene = Scene(nodes=1, seconds=2400, interval_s=10)
        heated(scene, loss=on(GPU, lambda s: worse * (s >= 1200)))
        return scene.set("n", power_w=lambda s: rng.uniform(500, 1100, len(s))).replay()

    assert found(replay(0)) == []
    assert found(replay(0.25)) == [("gpu.cooling_degraded", GPU, "warning")]


@pytest.mark.parametrize("onset_s", [0, 400])
@pytest.mark.parametrize("slots", ["01", "0123"], ids=["failed fan", "starved tray"])
def test_trouble_on_several_gpus_is_one_incident_on_their_node(slots, onset_s):
    def loss(device, s):
        return 0.35 * (device[:2] == "n2" and device[-1] in slots) * (s >= onset_s)

    report = heated(Scene(nodes=6, seconds=700, interval_s=5), loss=loss).replay()
    assert found(report) == [("gpu.cooling_degraded", "n2", "warning")]
    assert onset_s < second(report.incidents[0].opened_ms) < onset_s + 180


@pytest.mark.parametrize(
    ("losses", "target"), [((0.22, 0.15, 0.15, 0.22), "n2"), ((0.7, 0, 0, 0), "n2/gpu4")]
)
def test_a_warm_side_of_a_board_is_its_node_s_and_one_bad_plate_is_not(losses, target):
    scene = Scene(seconds=400, interval_s=5).mute("r1", 0)
    scene.settings["racks"][0]["profile"] = "generic"
    scene.settings["rules"] = {"gpu.overheating": {"mode": "off"}}
    for node, slot in np.ndindex(4, 8):
        loss = losses[slot - 4] if node == 1 and slot >= 4 else 0
        device, heat_c = f"n{node + 1}/gpu{slot}", 26 + 650 * SLOTS[slot % 4] * (1 + loss)
        scene.add("gpu", device)
        scene.set(device, temperature_c=lambda s, heat_c=heat_c: round(heat_c) + s % 2)
    assert found(scene.replay()) == [("gpu.cooling_degraded", target, "warning")]


# °C at 700 W in two of 512 simulated racks, whose healthy cards differ by 5%. In each, the cards
# happen to look more alike than that, but for a side of n3 or for n4/gpu1.
UNEVEN_SIDES_C = [
    [70.7, 56.5, 57.1, 66.8, 69.2, 62.4, 69.8, 58.5],
    [70.9, 56.0, 58.6, 68.9, 70.4, 61.0, 70.1, 61.5],
    [72.2, 59.3, 63.6, 70.8, 68.2, 58.5, 65.4, 59.6],
    [72.1, 56.1, 62.0, 70.1, 69.2, 62.1, 70.9, 60.3],
]
UNEVEN_SLOT_C = [
    [73.3, 52.2, 55.1, 65.8, 63.8, 54.1, 67.3, 56.3],
    [71.0, 52.5, 62.1, 67.3, 70.4, 57.2, 70.4, 57.2],
    [71.7, 53.9, 62.2, 69.2, 68.7, 56.3, 67.2, 57.8],
    [71.4, 59.8, 61.7, 67.2, 68.3, 57.9, 67.8, 60.8],
]
# At 600 W. The air of n4 is a degree warmer, which is much of the small rise of its gpu5.
WARM_NODE_C = [
    [64.6, 53.7, 53.3, 61.0, 59.0, 51.5, 61.2, 53.4],
    [65.2, 49.6, 55.7, 62.9, 66.1, 52.0, 61.6, 54.6],
    [66.7, 54.8, 53.4, 62.8, 62.4, 51.2, 64.4, 54.6],
    [65.5, 52.0, 59.1, 65.9, 63.9, 58.5, 63.6, 53.0],
]


@pytest.mark.parametrize(
    ("rack_c", "gpus", "target", "fault_c"),
    [
        (UNEVEN_SIDES_C, np.s_[2, :4], "n3", 2),
        (UNEVEN_SLOT_C, np.s_[3, 1], "n4/gpu1", 2),
        (WARM_NODE_C, np.s_[3, 5], "n4/gpu5", 4),
    ],
)
def test_a_small_rack_that_looks_even_by_chance_does_not_tighten_its_limits(
    rack_c, gpus, target, fault_c
):
    def replay(extra_c):
        scene = Scene(seconds=400, interval_s=5).mute("r1", 0)
        scene.settings["racks"][0]["profile"] = "generic"
        scene.settings["rules"] = {"gpu.overheating": {"mode": "off"}}
        heats_c = np.array(rack_c)
        heats_c[gpus] += extra_c
        for (node, slot), heat_c in np.ndenumerate(heats_c):
            device = f"n{node + 1}/gpu{slot}"
            scene.add("gpu", device)
            scene.set(device, temperature_c=lambda s, heat_c=heat_c: heat_c + s % 2 / 10)
        return found(scene.replay())

    assert replay(0) == []
    assert replay(fault_c) == [("gpu.cooling_degraded", target, "warning")]


def test_no_healthy_card_of_a_fleet_stands_out_in_its_slot_in_a_cool_room_at_a_light_load():
    """Cards differ by 5%, the air warms up a rack, and the first ten racks have a bad card."""
    racks, nodes, rng = 300, 8, np.random.default_rng(8)
    c_per_w = np.resize([0.064, 0.048], (racks, nodes, 8))
    c_per_w *= 1 + 0.05 * rng.standard_normal(c_per_w.shape).clip(-2.5, 2.5)
    c_per_w[:10, 1, 3] *= 1.7
    inlet_c = rng.uniform(20, 23, (racks, 1, 1)) + 0.6 * np.arange(nodes)[:, None]
    heat_c = (inlet_c + 450 * c_per_w).ravel()
    names = [[f"r{rack}n{node}" for node in range(nodes)] for rack in range(racks)]
    site = Site(racks=[{"name": f"r{rack}", "nodes": own} for rack, own in enumerate(names)])
    gpus = [f"{node}/gpu{slot}" for own in names for node in own for slot in range(8)]
    runtime, schema = Runtime(site), Schema("test", "gpu", ("temperature_c", "power_w"))
    for at_s in range(0, 200, 20):
        values = np.column_stack([heat_c, np.full(len(gpus), 450.0)])
        runtime.add_samples(runtime.narrow(Block.at(START_MS + 1000 * at_s, schema, gpus, values)))
    findings = runtime.advance(START_MS + 200_000)
    odd = {each.target for each in findings if each.signal == "slot"}
    assert odd == {f"r{rack}n1/gpu3" for rack in range(10)}


@pytest.mark.parametrize(
    ("worked_s", "loss", "wanted"),
    [
        (300, 0.18, []),
        (300, 0.3, [("gpu.cooling_degraded", "n2/gpu1", "warning")]),
        (0, 0.18, []),
        (0, 0.3, [("gpu.cooling_degraded", "n2/gpu1", "warning")]),
    ],
)
def test_an_idle_offset_neither_swells_nor_hides_a_loss(worked_s, loss, wanted):
    """A pause after work shows only each node's offset. One from the start shows each card's."""

    def power_w(s):
        return np.where((worked_s <= s) & (s < 750), 130, 500)

    scene = Scene(seconds=1600, interval_s=10).mute("r1", 0)
    for node, slot in np.ndindex(4, 4):
        c_per_w = 0.06 * (1 + loss * ((node, slot) == (1, 1)))
        scene.set(
            f"n{node + 1}/gpu{slot}",
            power_w=lambda s: power_w(s) + s % 20 / 10,
            utilization_pct=lambda s: 100 * (power_w(s) > 130),
            temperature_c=lambda s, c_per_w=c_per_w: 24 + c_per_w * power_w(s),
        )
    assert found(scene.replay()) == wanted


def test_a_pause_does_not_clear_a_starved_tray():
    def power_w(device, s):
        return np.where(device.startswith("n2/") & (s > 600) & (s < 800), 300, 800)

    scene = heated(Scene(seconds=1200, interval_s=10), power_w, on("n2/", lambda s: 0.35))
    assert [(each.target, each.resolved_ms) for each in scene.replay().incidents] == [("n2", None)]


def test_a_node_that_was_never_seen_idle_is_compared_over_the_same_inlet():
    def power_w(device, s):
        return np.where(device.startswith("n2/") & (s < 200), 120, 800)

    scene = heated(Scene(interval_s=5), power_w, inlet_c=lambda s: 16)
    assert found(scene.mute("r1", 0).replay()) == []


def test_nodes_that_are_still_warming_make_no_other_look_hot():
    scene = Scene(seconds=900, interval_s=10)
    heated(
        scene,
        lambda device, s: np.where((s < 400) & (device >= "n2"), 120, 800),
        lambda device, s: (
            -0.3 * np.exp((400 - s).clip(max=0) / 150) * (s >= 400) * (device >= "n2")
        ),
    )
    assert found(scene.mute("r1", 0).replay()) == []


def others_spin(device, s):
    return np.where((s >= 600) & (device >= "n2"), 250, 900)


@pytest.mark.parametrize("sensors", [True, False])
def test_pumps_that_slow_when_other_jobs_end_are_not_the_busy_node_s_fault(sensors):
    scene = Scene(nodes=6, seconds=2400, interval_s=20)
    heated(scene, others_spin, lambda device, s: 0.25 * (s >= 680))
    scene.set("r1", 660, flow_lpm=42, pressure_drop_kpa=32)
    assert found((scene if sensors else scene.mute("r1", 0)).replay()) == []


def test_other_jobs_ending_are_no_excuse_where_the_flow_is_seen_to_hold():
    scene = Scene(nodes=6, seconds=1200, interval_s=20)
    heated(scene, others_spin, on("n1/", lambda s: 0.25 * (s >= 640)))
    scene.set("r1", return_temperature_c=np.nan)
    assert found(scene.replay()) == [("gpu.cooling_degraded", "n1", "warning")]


def test_a_warm_supply_that_comes_during_the_first_checkpoint_is_not_learned():
    scene = heated(
        Scene(seconds=1200, interval_s=10),
        lambda device, s: np.where((s > 600) & (s < 660), 250, 800),
        inlet_c=lambda s: 23 + 8 * (s >= 630),
    )
    assert found(scene.mute("r1", 0).replay()) == [("coolant.anomaly", "r1", "warning")]


def test_quick_and_slow_cards_raise_nothing_as_they_warm_again():
    def power_w(device, s):
        return np.where((s < 200) | ((s > 1200) & (s < 2000)), 60, 450)

    scene = Scene(nodes=1, seconds=2700, interval_s=10)
    assert found(air_cooled(scene, power_w, lags_s=(240, 150, 60, 90)).replay()) == []


def test_a_bad_heat_sink_does_not_clear_while_it_fills_with_heat():
    def loss(device, s):
        return 0.25 * (device == GPU) * (s > 1000) * ((s < 1500) | (s > 1850))

    def power_w(device, s):
        return np.where(s % 1500 < 200, 60, 400)

    scene = air_cooled(Scene(nodes=1, seconds=2300, interval_s=10), power_w, loss)
    assert [(each.target, each.resolved_ms) for each in scene.replay().incidents] == [(GPU, None)]


def test_nodes_that_are_still_cooling_are_not_compared():
    scene = heated(
        Scene(seconds=900, interval_s=10),
        lambda device, s: np.where((s > 400) & (device >= "n2"), 300, 800),
        on("n2/", lambda s: 1.2 * np.exp((400 - s).clip(max=0) / 150) * (s > 400)),
    )
    assert found(scene.mute("r1", 0).replay()) == []


def test_a_node_that_ran_under_its_fit_at_idle_is_not_hot_when_its_load_returns():
    def power_w(device, s):
        return np.select(
            [device >= "n2", s < 300, s < 500, s < 1000, s < 1900], [800, 800, 120, 800, 120], 500
        )

    scene = heated(Scene(seconds=2600, interval_s=20), power_w)
    scene.set("n1/", 1100, 1900, temperature_c=lambda s: 18 + s % 40 / 20)
    assert found(scene.mute("r1", 0).replay()) == []


def test_a_node_of_another_make_is_not_a_starved_one():
    scene = heated(Scene(interval_s=5), loss=on("n2/", lambda s: 0.35))
    assert found(scene.set("n", power_limit_w=1200).set("n2/", power_limit_w=900).replay()) == []


def test_a_collapse_that_only_the_gpus_show_drains_the_rack():
    scene = heated(Scene(interval_s=5), loss=lambda device, s: 0.7 * (s >= 300))
    report = scene.mute("r1", 0).replay()
    assert found(report) == [("coolant.anomaly", "r1", "critical")]
    assert targets(report, "drain") == ["r1"]


def more_load(device, s):
    return np.where(s < 400, 300, 900)


@pytest.mark.parametrize(
    ("where", "reading", "kind"),
    [
        ("n", {"power_w": 301.7}, "telemetry.fault"),
        ("n", {"temperature_c": 0}, "telemetry.fault"),
        ("r1", {"supply_temperature_c": 0}, "coolant.temperature"),
        ("r1", {"flow_lpm": 0}, "coolant.low_flow"),
    ],
)
def test_a_sensor_that_fails_is_a_ticket_and_drains_nothing(where, reading, kind):
    scene = heated(Scene(seconds=900, interval_s=5), more_load).set(where, 380, 700, **reading)
    report = scene.replay()
    assert {(each.kind, each.severity) for each in report.incidents} == {(kind, "warning")}
    assert targets(report, "drain") == []


def test_a_closed_valve_keeps_its_pressure_and_shows_by_the_gpus():
    scene = heated(Scene(seconds=400, interval_s=5), loss=lambda device, s: 0.2 * (s >= 300))
    report = scene.set("r1", 300, flow_lpm=0).replay()
    assert found(report) == [("coolant.low_flow", "r1", "critical")]
    assert targets(report, "drain") == ["r1"]


def test_a_node_that_gets_a_sixth_hotter_is_found_against_its_rack_s_past():
    scene = heated(
        Scene(nodes=3, seconds=600, interval_s=10), loss=on("n2/", lambda s: (s > 400) / 6)
    )
    assert found(scene.replay()) == [("gpu.cooling_degraded", "n2", "warning")]


def test_a_rack_that_recovers_while_idle_clears():
    scene = Scene(seconds=2400, interval_s=10)
    heated(
        scene,
        lambda device, s: np.where(s < 600, 800, 120),
        lambda device, s: 0.7 * (s >= 300) * (s < 700),
    )
    [incident] = scene.mute("r1", 0).replay().incidents
    assert 700 < second(incident.resolved_ms) < 1800


def test_a_set_point_that_steps_up_by_three_degrees_each_hour_is_routine():
    scene = Scene(seconds=5400, interval_s=20)
    heated(scene, inlet_c=lambda s: 20 + 3 * (s > 600) + 3 * (s > 4200))
    assert found(scene.mute("r1", 0).replay()) == []


def test_a_gpu_that_reads_no_power_poisons_no_baseline():
    scene = heated(
        Scene(nodes=1, seconds=900, interval_s=10), loss=on(GPU, lambda s: 0.25 * (s > 600))
    )
    report = scene.set("n1/gpu0", 0, 200, power_w=0).replay()
    assert found(report) == [("gpu.cooling_degraded", GPU, "warning")]


def test_a_person_s_clear_lets_a_baseline_start_again():
    scene = heated(Scene(nodes=1, seconds=900), loss=on(GPU, lambda s: 0.25 * (s >= 300)))
    early = [block.take(block.time_ms < block.time_ms[500]) for block in scene.blocks()]
    replayer = Replayer(scene.site)
    for block in early:
        replayer.add(replayer.runtime.narrow(block))
    assert [v.target for v in replayer.runtime.advance(early[0].time_ms[-1])] == [GPU]
    replayer.add(scene.event(500, "n1", "operator.cleared").events[0])
    for block in scene.blocks():
        replayer.add(replayer.runtime.narrow(block))
    assert replayer.runtime.advance(2**42) == []


def test_learning_does_not_depend_on_where_the_stream_is_cut():
    faults = (Fault("cold-plate", "n003/gpu1", 250), Fault("low-flow", "r02", 420))
    scenario = Scenario(racks=2, duration_s=520, seed=4, faults=faults)
    simulation = Simulation(scenario)
    whole = replay_items(simulation.run(), simulation.site)
    assert [each.target for each in whole.incidents] == ["n003/gpu1", "r02"]
    simulation, replayer = Simulation(scenario), Replayer(simulation.site)
    for until_s in range(13, 521, 13):
        for item in simulation.advance_to(until_s):
            replayer.add(replayer.runtime.narrow(item) if hasattr(item, "schema") else item)
        replayer.advance(scenario.start_ms + 1000 * until_s - 1)
    assert replayer.finish(Report(end_ms=whole.end_ms)).incidents == whole.incidents


def test_group_medians_match_numpy():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 9, 60)
    values = np.where(rng.random((3, 60)) < 0.2, np.nan, rng.random((3, 60)))
    expected = np.column_stack([np.nanmedian(values[:, labels == each], axis=1) for each in labels])
    np.testing.assert_allclose(Groups(labels).median(values), expected)


def test_the_other_statistics_of_groups_match_a_plain_loop():
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(0, 12, 50), 99)
    values = np.where(rng.random(51) < 0.2, np.nan, rng.integers(0, 6, 51))
    groups, known = Groups(labels), ~np.isnan(values)
    expected = np.full((3, 51), np.nan)
    for i, label in enumerate(labels):
        members = (labels == label) & known
        top, others = np.sort(values[members])[::-1][:2], members & (np.arange(51) != i)
        expected[: len(top), i] = top
        if known[i] and others.any():
            expected[2, i] = np.median(values[others])
    statistics = (groups.highest, groups.second_highest, groups.median_of_others)
    np.testing.assert_allclose([each(values) for each in statistics], expected)
