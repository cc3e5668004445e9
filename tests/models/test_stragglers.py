"""Stragglers: against the node and rack where no job is known, and else within the job."""

import numpy as np
import pytest

from tests.support.jobs import JOB, POWER_ONLY, UNPROFILED, Training, only_job_rules  # noqa: F401
from tests.support.scenes import Scene, found, second, targets

GPU = "n1/gpu2"
SLOW = [("gpu.straggler", GPU, "warning")]


def clocked():
    return Scene().set("n", sm_clock_mhz=1900, clock_event_reasons=0)


def test_a_straggler_is_a_ticket_and_never_a_drain():
    scene = clocked().set(GPU, 200, sm_clock_mhz=1600)
    scene.settings["rules"] = {"gpu.straggler": {"severity": "critical"}}
    report = scene.replay()
    assert found(report) == [("gpu.straggler", GPU, "critical")]
    assert second(report.incidents[0].opened_ms) <= 380
    assert targets(report, "drain") == []


def test_a_straggler_shows_without_utilisation():
    scene = clocked().set("n", utilization_pct=np.nan).set(GPU, 200, sm_clock_mhz=1600)
    assert found(scene.replay()) == [("gpu.straggler", GPU, "warning")]


def test_a_slow_node_is_found_against_its_rack():
    report = clocked().set("n2/", 200, sm_clock_mhz=1400).replay()
    assert found(report) == [("gpu.straggler", "n2", "warning")]


@pytest.mark.parametrize(
    ("where", "end", "readings"),
    [
        (GPU, 600, {"power_w": lambda s: 700 + s % 3}),  # Its share of the job is heavier.
        (GPU, 600, {"utilization_pct": 10}),
        (GPU, 250, {}),
        (GPU, 600, {"clock_event_reasons": 4}),  # A neighbour's heavier job, or a lower cap.
        (GPU, 600, {"clock_event_reasons": 2}),
        (GPU, 600, {"clock_event_reasons": np.nan}),  # It draws what the others do, as at a cap.
        ("n", 600, {"clock_event_reasons": 4}),
        ("n2/", 600, {"clock_event_reasons": 4}),
    ],
)
def test_what_is_not_a_straggler(where, end, readings):
    assert found(clocked().set(where, 200, end, sm_clock_mhz=1400, **readings).replay()) == []


def test_tensor_activity_does_not_excuse_a_slow_clock():
    assert found(Training(seconds=500).slow(GPU, 300, mhz=1485).replay()) == SLOW


@pytest.mark.parametrize(("gpus", "wanted"), [([GPU], SLOW), ([GPU, "n1/gpu3"], [])])
def test_with_no_reasons_and_no_job_a_shared_low_clock_is_taken_for_a_setting(gpus, wanted):
    scene = Training(seconds=500, lacking=["clock_event_reasons"])
    for gpu in gpus:
        scene.compute(gpu, 300, work=0.7, mhz=1400)
    assert found(scene.replay()) == wanted


@pytest.mark.parametrize(
    ("shape", "own", "said"),
    [
        ({}, {"mhz": 1485}, "1485 MHz"),
        ({"interval_s": 30, "lacking": UNPROFILED}, {"mhz": 1485}, "1485 MHz"),
        ({}, {"mhz": 1485, "clock_event_reasons": 2}, "1485 MHz"),
        ({}, {"mhz": 1485, "clock_event_reasons": 4}, "1485 MHz"),
        ({}, {}, "SMs are active"),
        ({"racks": 1, "nodes": 1, "interval_s": 1}, {}, "SMs are active"),
        ({"lacking": POWER_ONLY}, {"mhz": 1485}, "it draws"),
        ({"lacking": (*POWER_ONLY, "utilization_pct")}, {"work": 1}, "it draws"),
    ],
)
def test_the_rank_that_its_job_waits_for(shape, own, said):
    report = Training(**shape).run().slow(GPU, 300, 600, **own).replay()
    assert found(report) == SLOW
    [ticket] = report.incidents
    assert said in ticket.summary
    assert (ticket.jobs, ticket.place.rack) == ((JOB,), "r1")
    assert 390 <= second(ticket.opened_ms) <= 480
    assert 600 < second(ticket.resolved_ms) <= 800


def test_a_rank_that_was_always_slow_shows_by_its_activity():
    assert found(Training(seconds=400).run().slow(GPU, 0).replay()) == SLOW


def test_two_slow_ranks_do_not_hide_each_other():
    scene = Training(seconds=500).run().slow(GPU, 200).compute("n3/gpu0", 200, work=0.75)
    assert sorted(each.target for each in scene.replay().incidents) == [GPU, "n3/gpu0"]


def test_a_capped_node_that_its_job_waits_for_is_found_against_other_racks():
    scene = Training(racks=3, nodes=1).run().slow("n2/", 300, mhz=1485, clock_event_reasons=4)
    assert found(scene.replay()) == [("gpu.straggler", "n2", "warning")]


def test_a_straggler_s_ticket_ends_with_its_job():
    [ticket] = Training().run().slow(GPU, 100).run(None, 600).replay().incidents
    assert 600 <= second(ticket.resolved_ms) <= 660


def test_a_rank_has_the_settings_of_its_own_rack():
    scene = Training(seconds=500).run().slow(GPU, 200, mhz=1485)
    scene.settings["racks"][0]["rules"] = {"gpu.straggler": {"mode": "shadow"}}
    report = scene.replay()
    assert (found(report), [each.target for each in report.shadow_incidents]) == ([], [GPU])


HEALTHY = {
    "stages": lambda s: s.compute("n1/", work=0.6, active=0.5).compute(
        "n4/", work=1.2, active=0.98, mhz=1700, clock_event_reasons=4
    ),
    "a stage of one GPU": lambda s: s.compute("n", active=0.6).compute(GPU, work=1.3, active=0.9),
    "one rank evaluates": lambda s: s.spin("n", 200, 800).compute(GPU, 200, 800),
    "all slow down, and the lightest stages least": lambda s: (
        s.compute("n1/", work=0.85).compute("n2/gpu0", work=0.81).compute("n", 300, work=0.75)
    ),
    "a cap on all that spares the lightest stage": lambda s: s.compute(
        "n", 300, work=0.7, power_limit_w=460
    ).compute("n1/", work=0.6, power_limit_w=460),
    "a lighter phase": lambda s: s.compute("n", 300, work=0.7, active=0.6),
    "one rank's work lightens": lambda s: s.compute(GPU, 300, work=0.6, active=0.6),
    "a cap that slows nobody else": lambda s: s.compute(
        "n2/", 300, work=0.7, mhz=1400, clock_event_reasons=4
    ),
    "a neighbour with locked clocks": lambda s: s.run("slurm:2", nodes=["n2"]).compute(
        "n2/", 300, work=0.7, mhz=1400
    ),
}


@pytest.mark.parametrize("lacking", [(), POWER_ONLY], ids=["profiled", "power"])
@pytest.mark.parametrize("name", HEALTHY)
def test_what_holds_up_no_job(name, lacking):
    assert found(HEALTHY[name](Training(lacking=lacking).run()).replay()) == []
