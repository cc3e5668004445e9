import numpy as np
import pytest

from rackwatch.core.records import Gpu, Inventory
from rackwatch.traces.replay import replay_items
from tests.support.scenes import START_MS, Scene, found, second, targets

GPU = "n1/gpu2"


def rising(per_s, base=0):
    return lambda seconds: base + np.floor((seconds - 100) * per_s)


FAULTS = [
    # Device, readings from second 100, kind, severity, deadline in seconds at 1 Hz.
    ("r1", {"leak": 1}, "coolant.leak", "critical", 5),
    (GPU, {"ecc_uncorrected_total": 1}, "gpu.memory_failing", "critical", 10),
    (GPU, {"row_remap_failed": 1}, "gpu.memory_failing", "critical", 10),
    (GPU, {"row_remap_pending": 1}, "gpu.memory_failing", "warning", 10),
    (GPU, {"recovery_action": 2}, "gpu.hardware_error", "critical", 30),
    (GPU, {"healthy": 0}, "gpu.hardware_error", "warning", 30),
    (GPU, {"clock_event_reasons": 0x88}, "gpu.power_brake", "warning", 30),
    (GPU, {"clock_event_reasons": 0x24}, "gpu.thermal_throttle", "warning", 60),
    (GPU, {"clock_event_reasons": 0x68}, "gpu.thermal_throttle", "critical", 60),
    (GPU, {"clock_event_reasons": 0x08}, "gpu.hw_slowdown", "critical", 60),
    (GPU, {"temperature_c": 80, "power_w": 1100}, "gpu.overheating", "warning", 60),
    (GPU, {"memory_temperature_c": 99}, "gpu.overheating", "warning", 60),
    (GPU, {"nvlink_errors_total": rising(0.5, 7)}, "link.errors", "warning", 60),
    (GPU, {"pcie_replays_total": rising(1, 3)}, "link.errors", "warning", 60),
    ("r1", {"flow_lpm": 55}, "coolant.low_flow", "warning", 60),
    ("r1", {"flow_lpm": 35}, "coolant.low_flow", "critical", 60),
    ("r1", {"supply_temperature_c": 29}, "coolant.temperature", "warning", 90),
    ("r1", {"supply_temperature_c": 15}, "coolant.temperature", "warning", 90),
    ("r1", {"pressure_drop_kpa": 170}, "coolant.pressure", "warning", 90),
    ("r1", {"ph": 4}, "coolant.quality", "warning", 330),
    (GPU, {"sm_active_ratio": 0}, "telemetry.fault", "warning", 180),
]


@pytest.mark.parametrize(("device", "readings", "kind", "severity", "deadline_s"), FAULTS)
@pytest.mark.parametrize("interval_s", [0.1, 1, 30])
def test_each_fault_gives_one_incident(device, readings, kind, severity, deadline_s, interval_s):
    report = Scene(nodes=1, interval_s=interval_s).set(device, 100, **readings).replay()
    assert found(report) == [(kind, device, severity)]
    [incident] = report.incidents
    assert 0 <= second(incident.opened_ms) - 100 <= deadline_s + (interval_s > 1) * 120
    assert incident.resolved_ms is None
    assert incident.evidence[0].evidence
    drained = [device.partition("/")[0]] if severity == "critical" else []
    assert targets(report, "drain") == drained


def blips(bits, every_s, length_s=1):
    return lambda seconds: np.where(seconds % every_s < length_s, bits, 0)


@pytest.mark.parametrize(
    "readings",
    [
        {},
        {"clock_event_reasons": 0x117},
        {"clock_event_reasons": blips(0x08, 20)},
        {"clock_event_reasons": blips(0x20, 120, 3)},
        {"temperature_c": lambda seconds: np.where(seconds % 100 < 5, 80, 60)},
        {"nvlink_errors_total": 5000},
        {"nvlink_errors_total": rising(1 / 60, 7)},
        {"pcie_replays_total": rising(0.2, 3)},
        {"nvlink_errors_total": 0x7FFFFFF0, "ecc_uncorrected_total": 0x7FFFFFF2},
        {"recovery_action": 5},
        {"utilization_pct": 4294967295},
    ],
)
def test_what_is_normal_raises_nothing(readings):
    assert found(Scene(nodes=1).set(GPU, 100, **readings).replay()) == []


@pytest.mark.parametrize("every_s", [2, 5, 10])
def test_a_flickering_thermal_flag_is_one_incident(every_s):
    report = Scene().set(GPU, 100, 400, clock_event_reasons=blips(0x20, every_s)).replay()
    assert found(report) == [("gpu.thermal_throttle", GPU, "warning")]
    assert 450 <= second(report.incidents[0].resolved_ms) <= 460


def test_a_reading_that_hovers_at_its_limit_does_not_flap():
    scene = Scene().set(GPU, 100, 200, temperature_c=80)
    scene.set(GPU, 200, temperature_c=lambda seconds: np.where(seconds % 200 < 150, 74, 77))
    [incident] = scene.replay().incidents
    assert incident.resolved_ms is None


def test_counters_alarm_on_increases_only_and_survive_resets():
    scene = Scene().set(GPU, 0, ecc_uncorrected_total=4).set(GPU, 200, ecc_uncorrected_total=0)
    scene.set(GPU, 100, 101, ecc_uncorrected_total=0)  # One bad reading.
    assert found(scene.replay()) == []
    [incident] = scene.set(GPU, 300, ecc_uncorrected_total=1).replay().incidents
    assert second(incident.opened_ms) == 300


def test_a_reset_of_the_gpu_resolves_its_ecc_errors():
    [incident] = Scene().set(GPU, 100, 300, ecc_uncorrected_total=2).replay().incidents
    assert 300 < second(incident.resolved_ms) < 400


def test_a_new_card_brings_its_own_counts_and_clears_the_old_fault():
    scene = Scene().set(GPU, 0, ecc_uncorrected_lifetime_total=0)
    scene.set(GPU, 300, ecc_uncorrected_lifetime_total=9).set(GPU, 0, 300, row_remap_failed=1)
    cards = [
        Inventory(START_MS + at_ms, "n1", (Gpu(2, "0000:19:00", uuid),))
        for at_ms, uuid in [(0, "GPU-old"), (300_000, "GPU-new")]
    ]
    [incident] = replay_items([*scene.blocks(), *cards], scene.site).incidents
    assert [finding.signal for finding in incident.evidence] == ["row_remap_failed"]
    assert second(incident.resolved_ms) == 300


@pytest.mark.parametrize(("interval_s", "deadline_s"), [(0.1, 30), (1, 30), (30, 120)])
def test_a_vanished_gpu(interval_s, deadline_s):
    report = Scene(nodes=1, interval_s=interval_s).mute(GPU, 100).replay()
    assert found(report) == [("gpu.lost", GPU, "critical")]
    assert 100 < second(report.incidents[0].opened_ms) <= 100 + deadline_s
    assert targets(report, "drain") == ["n1"]


def test_a_gpu_that_the_agent_expects_and_never_reads_is_lost():
    scene = Scene(nodes=1)
    inventory = Inventory(START_MS, "n1", tuple(map(Gpu, range(5))), boot_id="b")
    report = replay_items([*scene.blocks(), inventory], scene.site)
    assert found(report) == [("gpu.lost", "n1/gpu4", "critical")]


def test_gpus_read_at_different_seconds_of_a_slow_sweep_are_not_lost():
    scene = Scene(nodes=2, seconds=1800)
    for node in (1, 2):
        for gpu in range(4):
            for start in range(-60, 1800, 60):
                offset = start + 20 * node + gpu // 2
                scene.mute(f"n{node}/gpu{gpu}", offset + 1, offset + 60)
    assert found(scene.replay()) == []


@pytest.mark.parametrize("gap_s", [10, 50])
def test_a_short_silence_of_a_whole_node_is_no_fault(gap_s):
    assert found(Scene().mute("n1/", 100, 100 + gap_s).replay()) == []


def test_a_silent_node_is_not_four_lost_gpus():
    report = Scene().mute("n1/", 100, 400).replay()
    assert found(report) == [("node.silent", "n1", "warning")]
    assert 400 < second(report.incidents[0].resolved_ms) < 420
    assert report.actions == []


def test_a_tray_s_leak_detector_does_not_hide_a_dead_node():
    scene = Scene().mute("n1/", 100)
    scene.add("loop", "n1/leak-cold-plate", leak=0)
    assert found(scene.replay()) == [("node.silent", "n1", "warning")]


def test_a_gap_in_the_whole_recording_is_nobody_s_fault():
    assert found(Scene().mute("", 100, 500).replay()) == []


def test_silent_coolant_sensors_are_a_telemetry_fault():
    assert found(Scene().mute("r1", 100).replay()) == [("telemetry.fault", "r1", "warning")]


@pytest.mark.parametrize(
    ("device", "readings"),
    [
        (GPU, {"power_w": 612, "temperature_c": lambda seconds: 60 - (seconds - 100) // 10}),
        (GPU, {"temperature_c": 60, "power_w": lambda seconds: 90 + 500 * (seconds < 150)}),
        (GPU, {"temperature_c": 60, "power_w": 651.25}),
        ("r1", {"return_temperature_c": 40.02}),
        ("r1", {"flow_lpm": 80, "supply_temperature_c": 23, "return_temperature_c": 40}),
    ],
)
def test_a_stuck_sensor_is_reported_and_never_drains(device, readings):
    report = Scene(nodes=1).set(device, 100, **readings).replay()
    assert found(report) == [("telemetry.fault", device, "warning")]


def test_a_source_that_never_had_noise_is_not_stuck():
    scene = Scene(nodes=1).set("n1", 0, power_w=700, temperature_c=lambda s: 40 + s // 20)
    assert found(scene.replay()) == []


def test_a_port_that_was_up_and_stays_down():
    scene = Scene(nodes=1, seconds=900)
    for port in range(3):
        scene.add("link", f"n1/mlx5_{port}", up=1)
    scene.set("n1/mlx5_0", up=0).set("n1/mlx5_1", 100, 200, up=0).set("n1/mlx5_2", 100, up=0)
    assert found(scene.replay()) == [("link.down", "n1/mlx5_2", "warning")]


@pytest.mark.parametrize(
    ("device", "readings", "kind"),
    [
        ("r1/shelf0", {"power_kw": 33}, "power.overload"),
        ("r1", {"power_kw": 125}, "power.overload"),
        ("r1/shelf0", {"supplies_failed": 1, "load_pct": 110}, "power.redundancy_lost"),
    ],
)
def test_power_limits_come_from_the_profile(device, readings, kind):
    scene = Scene(nodes=1)
    scene.add("power", "r1/shelf1", power_kw=29)
    scene.add("power", device, **readings)
    assert found(scene.replay()) == [(kind, "r1", "warning")]


def test_gpus_alone_can_overload_a_rack_that_has_no_meter():
    scene = Scene(nodes=1, rules={"power.overload": {"rack_limit_kw": 2.5}})
    assert found(scene.replay()) == [("power.overload", "r1", "warning")]


def test_a_rack_s_limits_do_not_apply_to_one_connector():
    scene = Scene(nodes=1)
    scene.add("loop", "cdu1/primary", flow_lpm=5, supply_temperature_c=12)
    assert found(scene.replay()) == []


@pytest.mark.parametrize(
    ("codes", "kind", "severity"),
    [
        (["xid.13", "xid.31", "xid.43", "xid.45"], "gpu.application_error", "info"),
        (["xid.94", "xid.63"], "gpu.memory_failing", "warning"),
        (["xid.45", "xid.62", "xid.45"], "gpu.hardware_error", "critical"),
        (["xid.94", "xid.119"], "gpu.hardware_error", "critical"),
        (["xid.13", "xid.48", "xid.79"], "gpu.lost", "critical"),
        (["xid.31", "xid.74", "xid.45"], "link.errors", "critical"),
        (["xid.9999"], "gpu.hardware_error", "warning"),
        (["gpu.init_failed"], "gpu.lost", "critical"),
    ],
)
def test_a_burst_acts_on_its_worst_code(codes, kind, severity):
    scene = Scene(nodes=1)
    for i, code in enumerate(codes):
        scene.event(100 + 3 * i, GPU, code)
    report = scene.replay()
    assert found(report) == [(kind, GPU, severity)]
    assert targets(report, "drain") == (["n1"] if severity == "critical" else [])


def test_an_xid_that_a_gauge_already_held_does_not_drain():
    report = Scene(nodes=1).event(0, GPU, "xid.79", sticky="true").replay()
    assert found(report) == [("gpu.lost", GPU, "warning")]


def test_a_fatal_xid_lasts_until_a_reboot_and_an_application_error_fades():
    scene = Scene(nodes=3, seconds=3000, interval_s=30)
    scene.event(10, "n1/gpu0", "xid.79").event(20, "n2/gpu0", "xid.79")
    scene.event(2000, "n2", "node.boot").event(30, "n3/gpu0", "xid.13")
    ends = [each.resolved_ms and second(each.resolved_ms) for each in scene.replay().incidents]
    assert ends == [None, 2000, 630]
