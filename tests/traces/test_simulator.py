"""The simulator against physics, its profiles and itself. No detector takes part."""

import itertools
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import yaml
from pyarrow import csv

from rackwatch.core import frames
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.errors import InputError
from rackwatch.core.records import Inventory
from rackwatch.core.settings.site import Site
from rackwatch.traces.simulator import FAULT_TYPES, Fault, Scenario, Simulation, workloads
from tests.traces.simulated import GPU, Run, run


def test_blocks_of_any_length_hold_the_same_samples():
    faults = (Fault("reboot", "n003", 20, 30), Fault("ecc-uncorrected", GPU, 41))
    scenario = Scenario(duration_s=90, faults=faults, churn=100)
    whole, cut = Run(scenario, 90), Run(scenario, 7)
    for device, metric in [(GPU, "power_w"), (GPU, "nvlink_errors_total"), ("r01", "flow_lpm")]:
        np.testing.assert_array_equal(whole.all(device, metric), cut.all(device, metric))
    assert (whole.events, whole.inventories) == (cut.events, cut.inventories)
    other = Run(replace(scenario, seed=1))
    assert not np.array_equal(whole.one("r01", "flow_lpm"), other.one("r01", "flow_lpm"))


def test_slow_sampling_sees_the_same_cluster():
    fault = f"thermal-throttle:{GPU}@50"
    fast, slow = run(fault), run(fault, interval_s=30)
    np.testing.assert_array_equal(
        fast.all(GPU, "sm_clock_mhz")[::30], slow.all(GPU, "sm_clock_mhz")
    )


def test_ten_samples_a_second_give_the_same_temperatures():
    fast, usual = run(interval_s=0.1, duration_s=30), run(duration_s=30)
    means = [each.all(GPU, "temperature_c").mean(axis=0) for each in (fast, usual)]
    np.testing.assert_allclose(*means, atol=1)


@pytest.mark.parametrize(
    ("profile", "limit_c", "rack_kw"), [("gb200-nvl72", 75, 120), ("gb300-nvl72", 75, 140)]
)
def test_a_healthy_rack_stays_inside_its_profile(profile, limit_c, rack_kw):
    healthy = run(profile=profile, racks=8, duration_s=1500, interval_s=5, churn=10)
    assert 65 < np.nanmax(healthy.all(GPU, "temperature_c")) < limit_c
    supply_c = healthy.all("r01", "supply_temperature_c")
    assert 20 < supply_c.min() < supply_c.max() < 25
    assert 0.8 * rack_kw < healthy.all("r01", "power_kw").max() < rack_kw
    assert healthy.all("r01/shelf1", "power_kw").max() < rack_kw / 4
    assert healthy.all("r01", "pressure_drop_kpa").max() < 150
    reasons = healthy.all(GPU, "clock_event_reasons")
    assert set(reasons[~np.isnan(reasons)]) == {0, 1, 2, 4}
    assert {label.fault for label in healthy.simulation.labels} >= {"reboot", "gap", "app-xid"}


def test_slots_differ_as_in_a_real_server():
    servers = run(profile="hgx-8", cooling="liquid")
    power_w, temperature_c = (servers.all(GPU, name) for name in ("power_w", "temperature_c"))
    rise_at_limit_c = 700 * (temperature_c.mean(axis=0) - 25) / power_w.mean(axis=0)
    assert 12 < np.ptp(rise_at_limit_c.reshape(-1, 8).mean(axis=0)) < 16
    assert {block.schema.kind for block in servers.blocks} == {"gpu"}


@pytest.mark.parametrize("faults", [(), ("low-flow@0=0.5",)])
def test_the_coolant_carries_off_the_racks_heat(faults):
    rack = run(*faults)
    rise_c = rack.one("r01", "return_temperature_c") - rack.one("r01", "supply_temperature_c")
    carried_kw = (0.067 * rack.one("r01", "flow_lpm") * rise_c)[-30:].mean()
    assert 0.83 < carried_kw / rack.one("r01", "power_kw")[-30:].mean() < 0.91


def test_pressure_tells_a_blockage_from_a_weak_pump():
    def after(fault, metric):
        return run(fault).one("r01", metric)[-20:].mean() / run().one("r01", metric).mean()

    assert after("low-flow", "flow_lpm") < 0.45 and after("low-flow", "pressure_drop_kpa") > 1.1
    assert after("pump-failure", "flow_lpm") == pytest.approx(0.45, abs=0.01)
    assert after("pump-failure", "pressure_drop_kpa") == pytest.approx(0.45**2, abs=0.01)
    assert after("fluid-loss", "return_pressure_kpa") < 0.4
    hotter_c = run("low-flow").all(GPU, "temperature_c") - run().all(GPU, "temperature_c")
    assert hotter_c[-20:].mean(axis=0).min() > 10


def test_a_cold_plate_warms_only_its_own_gpu_and_through_a_lag():
    grid, devices = run(f"cold-plate:{GPU}@100=0.4").grid(GPU, "temperature_c")
    extra_c = grid - run().all(GPU, "temperature_c")
    own_c = extra_c[:, devices.index(GPU)]
    rise_c = run().one(GPU, "temperature_c")[200:].mean() - 26
    assert not extra_c[:100].any()
    assert own_c[200:].mean() == pytest.approx(0.4 * rise_c, rel=0.15)
    assert 0.5 < own_c[110:116].mean() / own_c[200:].mean() < 0.8
    assert np.abs(np.delete(extra_c, devices.index(GPU), axis=1).mean(axis=0)).max() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_throttling_holds_the_temperature_with_a_flickering_flag(seed):
    hot = run(f"thermal-throttle:{GPU}@50", seed=seed)
    reasons = hot.one(GPU, "clock_event_reasons").astype(int)
    assert 0.2 < (reasons[120:] & 0x20 > 0).mean() < 0.8
    assert not (reasons & 0x48).any()
    assert hot.one(GPU, "temperature_c")[120:].mean() == pytest.approx(87, abs=1.5)
    clock_mhz = hot.one(GPU, "sm_clock_mhz")
    assert clock_mhz[120:].mean() < 0.95 * clock_mhz[:50].mean()


def test_a_label_says_whether_the_cold_plate_really_throttled():
    kinds = [run(f"cold-plate:{GPU}={size}").simulation.labels[0].kind for size in (0.2, 3)]
    assert kinds == ["gpu.cooling_degraded", "gpu.thermal_throttle"]


def test_a_power_cap_is_met_by_lowering_clocks():
    capped = run("power-cap@100=0.5")
    assert capped.all(GPU, "power_w")[100:].mean(axis=0).max() < 603
    assert (capped.all(GPU, "power_limit_w")[100:] == 600).all()
    assert (capped.all(GPU, "clock_event_reasons")[100:] == 4).mean() > 0.8
    assert capped.all(GPU, "sm_clock_mhz")[100:].mean() < 0.95 * 2062


def test_a_reboot_leaves_a_gap_a_new_boot_and_fresh_counters():
    rebooted = run("reboot:n002@50+100")
    replays = rebooted.one(GPU, "pcie_replays_total")
    assert np.flatnonzero(np.isnan(replays)).tolist() == list(range(50, 150))
    assert replays[49] > 0 == replays[150]
    assert rebooted.one(GPU, "nvlink_links_up")[[49, 150, 200]].tolist() == [18, 0, 18]
    before, after = (each for each in rebooted.inventories if each.node == "n002")
    assert before.boot_id != after.boot_id and before.gpus == after.gpus
    assert after.time_ms - before.time_ms == 150_000


@pytest.mark.parametrize(
    ("fault", "device", "metric", "low", "high"),
    [
        (f"straggler:{GPU}", GPU, "sm_clock_mhz", 1400, 1660),
        (f"hw-slowdown:{GPU}", GPU, "clock_event_reasons", 0x8, 0x8),
        ("power-brake:n002", GPU, "clock_event_reasons", 0x88, 0x88),
        (f"ecc-uncorrected:{GPU}", GPU, "ecc_uncorrected_total", 1, 1),
        (f"remap-failed:{GPU}", GPU, "row_remap_failed", 1, 1),
        (f"ecc-corrected:{GPU}", GPU, "ecc_corrected_total", 100, 400),
        (f"nvlink-errors:{GPU}", GPU, "nvlink_errors_total", 500, 700),
        (f"nvlink-down:{GPU}=2", GPU, "nvlink_links_up", 16, 16),
        (f"pcie-replays:{GPU}", GPU, "pcie_replays_total", 500, 720),
        (f"pcie-narrow:{GPU}", GPU, "pcie_link_width", 8, 8),
        ("pump-failure", "cdu1/pump1", "failed", 1, 1),
        ("fluid-loss", "cdu1", "fluid_level_pct", 20, 25),
        ("warm-supply", "r01", "supply_temperature_c", 33, 36),
        ("warm-supply:cdu1", "cdu1", "supply_temperature_c", 33, 36),
        ("leak", "r01", "leak", 1, 1),
        ("psu-failure:r01/shelf2=2", "r01/shelf2", "supplies_failed", 2, 2),
    ],
)
def test_a_fault_shows_where_and_when_it_was_put(fault, device, metric, low, high):
    faulty, healthy = run(fault).one(device, metric), run().one(device, metric)
    np.testing.assert_array_equal(faulty[:120], healthy[:120])
    assert low <= faulty[-1] <= high
    assert not low <= healthy[-1] <= high


@pytest.mark.parametrize(
    ("fault", "missing", "codes"),
    [
        (f"gpu-lost:{GPU}", 1, ["xid.79"]),
        (f"gpu-vanished:{GPU}", 1, []),
        (f"failed-start:{GPU}", 1, ["gpu.init_failed"]),
        ("silent-node:n002", 4, []),
        ("gap:n002", 0, []),
        (f"ecc-uncorrected:{GPU}", 0, ["xid.48", "xid.63", "xid.94"]),
    ],
)
def test_what_goes_missing_and_what_is_logged(fault, missing, codes):
    faulty = run(fault)
    assert np.isnan(faulty.all(GPU, "power_w")[-1]).sum() == missing
    boots = [("n002", "node.boot")] if fault.startswith("failed-start") else []
    logged = [("n002/0009:01:00", code) for code in codes]
    assert [(event.device, event.code) for event in faulty.events] == boots + logged


def test_a_stuck_sensor_thaws_when_its_fault_ends():
    power_w = run(f"stuck-sensor:{GPU}@50+100").one(GPU, "power_w")
    assert len(set(power_w[49:150])) == 1 < len(set(power_w[150:]))


def test_no_fault_at_its_largest_gives_an_impossible_reading():
    for name, fault_type in FAULT_TYPES.items():
        size = f"={fault_type.size.high}" if fault_type.size else ""
        profile = "hgx-8" if fault_type.cooling == "air" else "gb200-nvl72"
        settings = {"duration_s": 150, "interval_s": 10, "all_metrics": True}
        worst = run(f"{name}@5{size}", profile=profile, **settings)
        assert sum(block.within_bounds()[1] for block in worst.blocks) == 0, name
        assert not any(np.isnan(block.values).any() for block in worst.blocks), name


def test_churn_never_idles_a_faulty_gpu():
    busy = run(f"straggler:{GPU}@600", duration_s=1200, interval_s=5, churn=50, racks=2)
    idle = busy.all(GPU, "clock_event_reasons")[120:] == 1
    assert idle.any() and not (busy.one(GPU, "clock_event_reasons")[120:] == 1).any()


def test_the_site_file_names_every_node():
    simulation = Simulation(Scenario("hgx-8", racks=260, cooling="liquid"))
    site = Site.model_validate(yaml.safe_load(simulation.site_yaml))
    assert tuple(node for rack in site.racks for node in rack.nodes) == simulation.cluster.nodes
    assert (site.racks[4].name, site.racks[4].cdu) == ("r05", "cdu2")
    assert not Simulation(Scenario("hgx-8")).site.cdu_names


@pytest.mark.parametrize(
    ("fault", "settings", "message"),
    [
        ("cold-plat", {}, "did you mean 'cold-plate'"),
        ("leak@soon", {}, "is not NAME"),
        ("leak=2", {}, "has no size"),
        ("leak+0", {}, "more than 0"),
        ("leak@900", {}, "outside the run's 240 s"),
        ("leak:n001", {}, "choose from r01"),
        ("leak", {"coolant_sensors": False}, "no sensor"),
        ("psu-failure", {"profile": "hgx-8"}, "no sensor"),
        ("fan-failure", {}, "needs air cooling"),
        ("low-flow", {"profile": "hgx-8", "cooling": "air"}, "needs liquid cooling"),
        ("gap", {"cooling": "air"}, "cooled by liquid, not 'air'"),
        ("gap", {"cdu_mode": "delta"}, "did you mean 'delta-t'"),
        ("gap", {"profile": "hgx-8", "cooling": "air", "cdu_mode": "flow"}, "has no CDU"),
        ("low-flow=1", {}, "from 0.01 to 0.85"),
        ("leak", {"profile": "immersion"}, "choose from gb200-nvl72"),
        ("leak", {"interval_s": float("nan")}, "interval"),
    ],
)
def test_a_wrong_scenario_says_why(fault, settings, message):
    with pytest.raises(InputError, match=message):
        run(fault, **settings)


def test_the_simulator_does_not_load_the_detectors():
    script = "import sys, rackwatch.traces.simulator.workloads; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "rackwatch.traces.simulator.gpus" in loaded
    assert not [name for name in loaded if name.startswith("rackwatch.models")]


def test_the_fleet_sends_a_frame_for_each_node_with_every_metric():
    first, second = itertools.islice(workloads.fleet().seconds(), 2)
    assert [len(item.jobs) for item in first.items if isinstance(item, Inventory)] == [8] * 2048
    assert Counter(Counter(owner for owner, _ in second.frames).values()) == {1: 2048}
    (block,) = frames.Decoder().decode(frame for _, frame in second.frames).blocks
    assert set(block.schema.metrics) == set(CATALOGUE["gpu"])
    assert block.sample_count == 16_384 * len(CATALOGUE["gpu"])


def test_the_rack_sends_a_million_samples_of_which_a_quarter_are_constant():
    first, second = itertools.islice(workloads.rack().seconds(), 2)
    assert second.sample_count == pytest.approx(1e6, rel=0.001)
    assert second.blocks[0].values.shape == (72, 10_000)
    constant = (first.blocks[0].values == second.blocks[0].values).all(axis=0)
    assert constant.mean() == pytest.approx(0.25, abs=0.01)


def test_readings_scatter_more_than_one_real_job_and_less_than_another(recordings):
    def scatter(power_w, temperature_c):
        power = np.diff(power_w, axis=0).std(axis=0) / power_w.mean(axis=0)
        return np.array([np.median(power), np.median(np.diff(temperature_c, axis=0).std(axis=0))])

    def recorded(name):
        table = csv.read_csv(recordings / "dcgm/h100x8-10hz" / name)
        columns = (table[column].to_numpy() for column in ("power_w", "temp_c"))
        return scatter(*(column.reshape(-1, 8)[1000:3000:10] for column in columns))

    servers = run(profile="hgx-8", racks=8)
    simulated = scatter(servers.all(GPU, "power_w"), servers.all(GPU, "temperature_c"))
    assert (recorded("t3_telemetry.csv") < simulated).all()
    assert (simulated < recorded("t13_node0_telemetry.csv")).all()
