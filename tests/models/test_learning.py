"""The detectors that learn, on readings made by hand and so independent of the simulator."""

import numpy as np
import pytest

from rackwatch.core.report import Report
from rackwatch.models.engine.groups import Groups
from rackwatch.traces.replay import Replayer, replay_items
from rackwatch.traces.simulator import Fault, Scenario, Simulation
from tests.support.scenes import Scene, found, second, targets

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


@pytest.mark.parametrize(
    ("readings", "kind"),
    [
        ({"ecc_corrected_total": lambda s: 900 + 2 ** (s / 60) // 1}, "gpu.memory_failing"),
        ({"ecc_corrected_total": lambda s: 900 + s // 2}, None),
        ({"ecc_corrected_total": lambda s: 5000 * (s > 300)}, None),
        ({"row_remaps_corrected_total": lambda s: 4 + s // 150}, "gpu.memory_failing"),
        ({"row_remaps_corrected_total": lambda s: 40 + s // 400}, None),
        ({"pcie_link_width": lambda s: np.where(s > 300, 8, 16)}, "link.degraded"),
        ({"pcie_link_width": 8, "pcie_link_width_max": 16}, "link.degraded"),
        ({"pcie_link_width": 8, "pcie_link_width_max": 16, "utilization_pct": 0}, None),
        ({"nvlink_links_up": lambda s: 18 - (s % 150 > 130)}, "link.flapping"),
    ],
)
def test_parts_that_are_getting_worse(readings, kind):
    report = Scene(nodes=1).set(GPU, **readings).replay()
    assert found(report) == ([(kind, GPU, "warning")] if kind else [])


@pytest.mark.parametrize(
    ("readings", "kind"),
    [
        ({"downs_total": lambda s: 3 + s // 150}, "link.flapping"),
        ({"fec_corrected_total": lambda s: 50 * s + 900 * np.maximum(s - 400, 0)}, "link.degraded"),
        ({"fec_corrected_total": lambda s: 5000 * s}, None),
        ({"rate_gbps": lambda s: np.where(s > 300, 200, 400)}, "link.degraded"),
        ({"ucr": 1e-7}, "link.degraded"),
    ],
)
def test_ports_that_are_getting_worse(readings, kind):
    scene = Scene(nodes=1)
    scene.add("link", "n1/mlx5_0:1", up=1)
    report = scene.set("n1/mlx5", **readings).replay()
    assert found(report) == ([(kind, "n1/mlx5_0:1", "warning")] if kind else [])


def test_ports_on_one_rail_and_nvlinks_in_one_domain_are_one_incident_each():
    scene = Scene(nodes=8)
    scene.settings["nodes"] = [{"name": "n[1-8]", "rails": {"mlx5_0": "leaf0", "mlx5_1": "leaf1"}}]
    for node in (1, 2, 3):
        scene.add("link", f"n{node}/mlx5_1:1", up=1)
        scene.set(f"n{node}/mlx5", 100, up=0)
        scene.set(f"n{node + 3}/gpu0", 100, nvlink_errors_total=lambda s: s)
    assert found(scene.replay()) == [
        *(("link.errors", "r1", "warning"), ("link.down", "leaf1", "warning"))
    ]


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
