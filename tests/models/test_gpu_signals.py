"""Fabric health, slowdown timers, snapshots, and other things that a GPU says of itself."""

import numpy as np
import pytest

import rackwatch
from rackwatch.models.engine.runtime import Runtime
from tests.support.scenes import START_MS, Scene, found, second, targets

GPU = "n1/gpu2"
JOINED = {"fabric_state": 3, "fabric_status": 0, "fabric_health_mask": 0x1AA}


def expected(kind, severity="warning", target=GPU):
    return [(kind, target, severity)] if kind else []


@pytest.mark.parametrize(
    ("readings", "kind", "severity"),
    [
        ({}, None, None),
        ({"fabric_health_mask": 0}, None, None),
        ({"fabric_health_mask": 0xAA, "fabric_health_summary": 1}, None, None),
        ({"fabric_state": 0, "fabric_status": 3}, None, None),
        ({"fabric_state": 2, "fabric_status": 27, "fabric_health_mask": 0x49A}, None, None),
        ({"fabric_status": 23}, "link.down", "critical"),
        ({"fabric_state": 4, "fabric_status": np.nan}, "link.down", "critical"),
        ({"fabric_health_mask": 0x19A}, "link.errors", "critical"),
        ({"fabric_health_mask": 0x5AA}, "link.down", "critical"),
        ({"fabric_health_mask": 0x4AA, "fabric_health_summary": 2}, "link.down", "warning"),
        ({"fabric_health_mask": 0x1A9}, "link.degraded", "warning"),
        ({"fabric_health_mask": 0x1A6, "fabric_health_summary": 2}, "link.degraded", "warning"),
        ({"fabric_health_mask": 0x16A}, "link.degraded", "warning"),
        ({"fabric_health_mask": np.nan, "fabric_health_summary": 2}, "link.errors", "critical"),
        ({"fabric_health_summary": 3}, "link.degraded", "warning"),
    ],
)
def test_the_fabric(readings, kind, severity):
    report = Scene(nodes=1, interval_s=10).set("n1", **JOINED).set(GPU, 100, **readings).replay()
    assert found(report) == expected(kind, severity)
    assert targets(report, "drain") == ["n1"] * (severity == "critical")


@pytest.mark.parametrize(
    ("until_s", "use", "kind"), [(600, 0, None), (2000, 0, "link.down"), (2000, 100, None)]
)
def test_joining_the_fabric_may_take_a_while_but_not_for_ever(until_s, use, kind):
    scene = Scene(nodes=1, seconds=1500, interval_s=30).set("n1", **JOINED)
    scene.set("n1", 0, until_s, fabric_state=2, fabric_status=np.nan, utilization_pct=use)
    assert found(scene.replay()) == expected(kind, target="n1")


def running(share, refresh_s=1):
    return lambda seconds: 900 + share * np.maximum(seconds // refresh_s * refresh_s - 100, 0)


@pytest.mark.parametrize(
    ("timer", "bits", "kind", "severity"),
    [
        ("sw_thermal_s_total", 0x20, "gpu.thermal_throttle", "warning"),
        ("hw_thermal_s_total", 0x48, "gpu.thermal_throttle", "critical"),
        ("power_brake_s_total", 0x88, "gpu.power_brake", "warning"),
    ],
)
@pytest.mark.parametrize("mask", ["absent", "blind", "agrees"])
@pytest.mark.parametrize(("interval_s", "refresh_s"), [(1, 1), (5, 30), (60, 1)])
def test_a_timer_raises_what_its_flag_does(
    timer, bits, kind, severity, mask, interval_s, refresh_s
):
    scene = Scene(nodes=1, interval_s=interval_s).set(GPU, **{timer: running(0.6, refresh_s)})
    scene.set(GPU, 100, clock_event_reasons={"absent": np.nan, "blind": 4, "agrees": bits}[mask])
    assert found(scene.replay()) == expected(kind, severity)


@pytest.mark.parametrize("timer", ["sw_thermal_s_total", "hw_thermal_s_total"])
@pytest.mark.parametrize(
    "reading", [5000, running(0.01), lambda s: 8.0 * (s > 200), lambda s: 1e6 * (s > 200)]
)
def test_an_old_count_a_trickle_or_one_jump_of_a_timer_raises_nothing(timer, reading):
    assert found(Scene(nodes=1).set(GPU, **{timer: reading}).replay()) == []


def test_a_timer_s_incident_ends_when_it_stops():
    scene = Scene(nodes=1).set(GPU, sw_thermal_s_total=lambda s: np.clip(s, 100, 300))
    [incident] = scene.replay().incidents
    assert second(incident.resolved_ms) == 360


@pytest.mark.parametrize(
    ("readings", "kind", "severity"),
    [
        ({"recovery_action": 1}, "gpu.hardware_error", "critical"),
        ({"recovery_action": 3}, "gpu.hardware_error", "warning"),
        ({"fabric_state": 3, "fabric_status": 10}, "link.down", "critical"),
        ({"fabric_state": 2}, None, None),
        ({"clock_event_reasons": 0x20, "sm_clock_mhz": 600}, "gpu.thermal_throttle", "warning"),
        ({"clock_event_reasons": 0x20}, None, None),
        ({"clock_event_reasons": 0x21, "sm_clock_mhz": 210, "utilization_pct": 0}, None, None),
        ({"clock_event_reasons": 0x48, "sm_clock_mhz": 345}, "gpu.thermal_throttle", "critical"),
        ({"clock_event_reasons": 0x88, "sm_clock_mhz": 345}, "gpu.power_brake", "warning"),
        ({"clock_event_reasons": 0x08, "sm_clock_mhz": 345}, "gpu.hw_slowdown", "critical"),
        ({"clock_event_reasons": 0x08}, None, None),
        ({"memory_temperature_c": 104}, "gpu.overheating", "warning"),
        ({"memory_temperature_c": 96}, None, None),
    ],
)
def test_a_snapshot_is_judged_if_it_is_plain(readings, kind, severity):
    scene = Scene(nodes=1, seconds=1).set("n1", sm_clock_mhz=1950, sm_clock_max_mhz=1980)
    assert found(scene.set(GPU, **readings).replay()) == expected(kind, severity)


def test_the_same_reading_in_a_stream_must_still_last():
    scene = Scene(nodes=1).set("n1", sm_clock_mhz=1950, sm_clock_max_mhz=1980)
    scene.set(GPU, 100, 101, clock_event_reasons=0x48, sm_clock_mhz=345)
    assert found(scene.replay()) == []


def test_a_call_to_drain_peer_to_peer_traffic_is_a_ticket():
    report = (
        Scene(nodes=1).set(GPU, recovery_action=0).set(GPU, 100, 160, recovery_action=3).replay()
    )
    assert (found(report), targets(report, "drain")) == (expected("gpu.hardware_error"), [])


@pytest.mark.parametrize(
    ("where", "until_s", "incidents"),
    [
        (GPU, 600, expected("gpu.lost", "critical")),
        (GPU, 130, []),
        ("n1", 600, expected("telemetry.fault", target="n1")),
    ],
)
def test_a_chip_that_its_exporter_cannot_query(where, until_s, incidents):
    scene = Scene(nodes=1, interval_s=5).set("n1", healthy=1).set(where, 100, until_s, healthy=-1)
    assert found(scene.replay()) == incidents


def alone(**readings):
    scene = Scene(racks=0, seconds=900, interval_s=5)
    well = {"sm_clock_mhz": 2400, "sm_clock_max_mhz": 3000, "power_w": 80, "utilization_pct": 95}
    scene.add("gpu", GPU, **well, clock_event_reasons=0, **readings)
    return scene


def wandering(seconds):
    return 600 + seconds % 35


@pytest.mark.parametrize(
    ("start_s", "idle_before", "readings", "kind"),
    [
        (300, False, {"sm_clock_mhz": 513}, "gpu.straggler"),
        (300, False, {"sm_clock_mhz": 513, "clock_event_reasons": np.nan}, "gpu.straggler"),
        (300, True, {"sm_clock_mhz": wandering}, "gpu.straggler"),
        (0, False, {"sm_clock_mhz": wandering}, "gpu.straggler"),
        (0, False, {"sm_clock_mhz": 600}, None),  # Locked all along.
        (300, True, {"sm_clock_mhz": 600}, None),  # Locked between jobs.
        (300, False, {"sm_clock_mhz": 600, "clock_event_reasons": 2}, None),
        (300, False, {"sm_clock_mhz": wandering, "clock_event_reasons": 4}, None),
        (300, False, {"sm_clock_mhz": wandering, "power_limit_w": 15}, None),
        (300, False, {"sm_clock_mhz": wandering, "utilization_pct": 3}, None),
        (300, False, {"sm_clock_mhz": 1000, "power_w": 78}, None),  # Heavier work.
        (300, False, {}, None),  # It waits for another rank.
        (850, False, {"sm_clock_mhz": 513}, None),
    ],
)
def test_a_lone_gpu_whose_clock_and_power_collapse(start_s, idle_before, readings, kind):
    scene = alone().set(GPU, start_s, **{"power_w": 15, **readings})
    if idle_before:
        scene.set(GPU, start_s - 30, start_s, utilization_pct=0)
    assert found(scene.replay()) == expected(kind)


def test_findings_do_not_depend_on_where_the_stream_is_cut():
    scene = alone(**JOINED).set(GPU, 200, 500, sm_clock_mhz=wandering, power_w=15)
    scene.set(GPU, 170, 200, utilization_pct=0).set(GPU, 0, 100, fabric_health_mask=0x19A)
    scene.set(GPU, hw_thermal_s_total=lambda s: np.clip(s, 600, 700))

    def findings(step_s):
        runtime = Runtime(scene.site)
        for block in scene.blocks():
            runtime.add_samples(runtime.narrow(block))
        ends_ms = (START_MS + 1000 * end_s for end_s in range(step_s, 901, step_s))
        return [each for end_ms in ends_ms for each in runtime.advance(end_ms)]

    whole = findings(900)
    assert {each.signal for each in whole} >= {"collapse", "route", "hw_thermal_s_total"}
    assert findings(5) == whole


def test_a_collapse_ends_when_the_clock_is_back():
    [incident] = alone().set(GPU, 200, 500, sm_clock_mhz=513, power_w=15).replay().incidents
    assert "513 of 2400 MHz" in incident.summary
    assert 550 <= second(incident.resolved_ms) <= 560


@pytest.mark.parametrize(
    ("narrow", "lanes", "incidents"),
    [
        ("n", 8, []),
        (GPU, 8, expected("link.degraded")),
        ("n1", 8, expected("link.degraded", target="n1")),
    ],
)
def test_a_narrow_pcie_link_is_the_wiring_only_if_its_peers_agree(narrow, lanes, incidents):
    scene = Scene(interval_s=10).set("n", pcie_link_width=16, pcie_link_width_max=16)
    assert found(scene.set(narrow, pcie_link_width=lanes).replay()) == incidents


def test_a_lone_gpu_s_pcie_link_is_judged_by_its_own_past():
    assert found(alone(pcie_link_width=1, pcie_link_width_max=16).replay()) == []
    scene = alone(pcie_link_width=8, pcie_link_width_max=16).set(GPU, 300, pcie_link_width=4)
    assert found(scene.replay()) == expected("link.degraded")


@pytest.mark.parametrize(
    ("where", "readings", "kind"),
    [
        (GPU, {"nvlink_links_up": 17}, "link.down"),
        (GPU, {"nvlink_links_up": 0, "mig_enabled": 1}, None),
        ("n1", {"nvlink_links_up": 0}, None),
    ],
)
def test_an_nvlink_that_never_came_up(where, readings, kind):
    scene = Scene(nodes=1, interval_s=10).set("n1", nvlink_links=18, nvlink_links_up=18)
    assert found(scene.set(where, **readings).replay()) == expected(kind)


def scrapes(path, series):
    labels = '{gpu="2",Hostname="n1"}'
    lines = (
        f"{name}{labels} {value(step)} {1_750_000_000_000 + 30_000 * step}\n"
        for step in range(12)
        for name, value in series.items()
    )
    path.write_text("".join(lines))
    return rackwatch.replay(path)


@pytest.mark.parametrize(
    ("name", "value", "kind", "severity"),
    [
        ("DCGM_FI_DEV_NVLINK_ERROR_DL_CRC", lambda i: 9000 * i, "link.errors", "warning"),
        ("DCGM_FI_DEV_NVLINK_REPLAY_TOTAL", lambda i: 50 * i, "link.errors", "warning"),
        ("DCGM_FI_DEV_NVLINK_ERROR_DL_RECOVERY", lambda i: 9 * i, "link.errors", "warning"),
        ("DCGM_FI_DEV_FABRIC_MANAGER_STATUS", lambda i: 4, "link.down", "critical"),
        ("DCGM_FI_DEV_FABRIC_MANAGER_STATUS", lambda i: 6, None, None),
        ("DCGM_FI_DEV_FABRIC_MANAGER_ERROR_CODE", lambda i: -11, "link.down", "critical"),
        ("DCGM_FI_DEV_FABRIC_MANAGER_ERROR_CODE", lambda i: 0, None, None),
        ("npu_chip_info_health_status", lambda i: -1, "gpu.lost", "critical"),
    ],
)
def test_exporters_names_reach_the_rules(tmp_path, name, value, kind, severity):
    assert found(scrapes(tmp_path / "a.prom", {name: value})) == expected(kind, severity)


def test_an_npu_s_memory_activity_is_its_use_of_bandwidth(tmp_path):
    series = {
        "npu_chip_info_hbm_utilization": lambda i: 90,
        "npu_chip_info_hbm_bandwidth_utilization": lambda i: 12,
    }
    [device] = scrapes(tmp_path / "a.prom", series).devices
    assert device["metrics"]["memory_utilization_pct"]["max"] == 12
