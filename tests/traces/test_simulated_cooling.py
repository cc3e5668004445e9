"""The simulator's air, pumps and service work, against physics."""

import numpy as np
import pytest

from rackwatch.traces.simulator import Fault, Scenario
from tests.traces.simulated import GPU, run

MODES = ("speed", "flow", "pressure", "delta-t")
FRONT, REAR = 1, 0  # The second breathes the first one's exhaust.


def on_air(*faults):
    return run(*faults, profile="hgx-8", racks=2, duration_s=560, interval_s=5)


def extra_c(fault):
    """What a fault adds to each GPU's temperature, as instants by nodes by slots."""
    extra = on_air(fault).all(GPU, "temperature_c") - on_air().all(GPU, "temperature_c")
    return extra.reshape(len(extra), -1, 8)


def late(rack, device, metric):
    return rack.one(device, metric)[-20:].mean()


def rise_c(rack, device="r01"):
    return late(rack, device, "return_temperature_c") - late(rack, device, "supply_temperature_c")


def test_servers_have_air_unless_the_plan_needs_coolant():
    plans = [{}, {"faults": (Fault("low-flow"),)}, {"cdu_mode": "flow"}, {"cooling": "liquid"}]
    assert [Scenario("hgx-8", **plan).cooled_by for plan in plans] == ["air", *["liquid"] * 3]


def test_heat_sinks_take_minutes_and_each_has_its_own_lag():
    def left_after_a_minute(cooling):
        cut = run("power-brake:r01@10", profile="hgx-8", cooling=cooling, duration_s=500)
        temperature_c = cut.all(GPU, "temperature_c")
        before, after, end = (temperature_c[t : t + 10].mean(axis=0) for t in (0, 65, 490))
        return (after - end) / (before - end)

    air = left_after_a_minute("air")
    assert np.median(left_after_a_minute("liquid")) < 0.1 < 0.3 < np.median(air)
    assert np.ptp(air) > 0.2


def test_a_rear_card_breathes_the_front_ones_exhaust():
    cooler_c = -extra_c(f"power-brake:n002/gpu{FRONT}@0")[-20:, 1].mean(axis=0)
    assert cooler_c[REAR] > np.delete(cooler_c, [FRONT, REAR]).max() + 1


def test_the_fans_follow_the_hottest_card_and_so_cool_its_neighbours():
    settled_c = extra_c("cold-plate:n002/gpu3@0=0.5")[-20:].mean(axis=0)
    assert settled_c[1, 3] > 5 and (np.delete(settled_c[1], 3) < -1).all()
    assert np.abs(np.delete(settled_c, 1, axis=0)).max() < 0.2


def test_a_failed_fan_slowly_warms_its_whole_node_and_no_other():
    extra = extra_c("fan-failure:n002@50")
    settled_c = extra[-20:].mean(axis=0)
    assert settled_c[1].min() > 2 and np.abs(np.delete(settled_c, 1, axis=0)).max() < 0.2
    assert extra[12:14, 1].mean() < 0.8 * settled_c[1].mean()
    (label,) = on_air("fan-failure:n002@50").simulation.labels
    assert (label.kind, label.target) == ("gpu.cooling_degraded", "n002")


def test_a_starved_tray_warms_only_itself_and_hardly_shows_in_the_racks_flow():
    starved = run("starved-tray:n002@50")
    extra = (starved.all(GPU, "temperature_c") - run().all(GPU, "temperature_c"))[-20:].mean(axis=0)
    assert extra[4:8].min() > 3 and np.abs(np.delete(extra, range(4, 8))).max() < 0.5
    assert 0.96 < late(starved, "r01", "flow_lpm") / late(run(), "r01", "flow_lpm") < 0.99


@pytest.mark.parametrize(
    ("mode", "held"), [("flow", "flow_lpm"), ("pressure", "pressure_drop_kpa")]
)
def test_a_cdu_holds_its_flow_or_its_pressure_against_a_blockage(mode, held):
    clear, blocked = (run(*f, racks=4, cdu_mode=mode) for f in ([], ["low-flow:r01@20=0.4"]))
    assert late(blocked, "cdu1", held) == pytest.approx(late(clear, "cdu1", held), rel=0.005)
    assert late(blocked, "r01", "flow_lpm") < 0.7 * late(clear, "r01", "flow_lpm")
    neighbour = late(blocked, "r02", "flow_lpm") / late(clear, "r02", "flow_lpm")
    assert neighbour == pytest.approx(1 / 0.9 if mode == "flow" else 1, abs=0.01)


def test_under_delta_t_control_the_flow_follows_each_racks_load():
    busy, idle = (run(*faults, cdu_mode="delta-t") for faults in ([], ["reboot:r01@20+900"]))
    assert rise_c(busy) == pytest.approx(17, abs=0.5)
    assert late(idle, "r01", "flow_lpm") == pytest.approx(40, abs=1)
    assert late(idle, "cdu1/pump1", "speed_pct") < 0.7 * late(busy, "cdu1/pump1", "speed_pct")
    mixed = run("power-cap:r02@20=0.6", racks=3, cdu_mode="delta-t")
    assert [rise_c(mixed, loop) for loop in ("r02", "cdu1")] == pytest.approx([17, 17], abs=0.7)


@pytest.mark.parametrize(
    ("mode", "size", "kind"),
    [
        ("delta-t", 0.3, None),
        ("delta-t", 0.7, "coolant.low_flow"),
        ("speed", 0.3, "coolant.low_flow"),
    ],
)
def test_a_blockage_that_the_pumps_make_up_is_not_labelled_low_flow(mode, size, kind):
    blocked = run("power-cap@0=0.6", f"low-flow@10={size}", cdu_mode=mode)
    assert blocked.simulation.labels[1].kind == kind
    assert (rise_c(blocked) < 17.5 and mode == "delta-t") == (kind is None)


@pytest.mark.parametrize("mode", MODES)
def test_a_changeover_dips_the_flow_for_seconds_and_fails_no_pump(mode):
    changed = run("pump-changeover@30", cdu_mode=mode, duration_s=70)
    share = changed.one("r01", "flow_lpm") / run(cdu_mode=mode, duration_s=70).one(
        "r01", "flow_lpm"
    )
    assert 0.4 < share.min() < 0.7 and 5 < (share < 0.9).sum() < 15
    running = changed.all("cdu1/pump1", "speed_pct")[[29, -1]] > 1
    assert running.tolist() == [[True, False], [False, True]]
    assert not changed.all("cdu1/pump1", "failed").any()
    assert changed.simulation.labels[0].kind is None


def test_a_pulled_tray_takes_its_share_of_the_flow_and_comes_back():
    pulled = run("tray-pull:n002@50+100", cdu_mode="pressure")
    share = pulled.one("r01", "flow_lpm") / run(cdu_mode="pressure").one("r01", "flow_lpm")
    assert [share[130:150].mean(), share[-20:].mean()] == pytest.approx([17 / 18, 1], abs=0.005)
    assert np.flatnonzero(np.isnan(pulled.one(GPU, "power_w"))).tolist() == list(range(50, 150))


def test_a_new_set_point_overshoots_and_settles():
    raised_c = run("set-point@10=1").one("r01", "supply_temperature_c")
    raised_c = raised_c - run().one("r01", "supply_temperature_c")
    assert 2.5 < raised_c.max() < 3.5 and raised_c[-20:].mean() == pytest.approx(1, abs=0.1)


def test_a_rolling_reboot_takes_each_node_in_turn():
    rolled = run("rolling-reboot@10", profile="hgx-8", duration_s=400, interval_s=10)
    away = np.isnan(rolled.all(GPU, "power_w")[:, ::8])
    assert (10 * away.argmax(axis=0)).tolist() == [10, 70, 130, 190]
    assert (10 * away.sum(axis=0)).tolist() == [180] * 4
    assert [event.device for event in rolled.events] == ["n001", "n002", "n003", "n004"]


def test_a_slow_loss_lowers_the_level_long_before_the_flow():
    seeping = run("slow-loss@0=0.9")
    lost_pct = late(run(), "cdu1", "fluid_level_pct") - late(seeping, "cdu1", "fluid_level_pct")
    assert lost_pct == pytest.approx(85 * 0.9 * 230 / 3600, rel=0.05)
    assert late(seeping, "r01", "flow_lpm") > 0.99 * late(run(), "r01", "flow_lpm")
    assert not seeping.one("r01", "leak").any()
