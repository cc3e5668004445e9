from dataclasses import replace

import pytest

from rackwatch.control.adapters.protocols import NodeState, Result
from rackwatch.core.errors import UnavailableError
from tests.control.rig import IN_SERVICE, Rig

FLOW, SLOW = "coolant.low_flow", "gpu.hw_slowdown"


def recovered(kind, target, **actions):
    return Rig(racks=4, **actions).begin(kind, target).end(kind, target)


def test_a_rack_is_released_after_half_an_hour_without_a_relapse():
    rig = recovered(FLOW, "r1").wait(1000).begin(FLOW, "r1").end(FLOW, "r1")
    assert len(rig.wait(1785).drained) == 18
    assert rig.wait(15).drained == []
    assert (rig.listed("drain"), rig.listed("release")) == ([("r1", "done")], [("r1", "done")])


@pytest.mark.parametrize("gap", ["detectors", "sensor", "controller", "pause"])
def test_time_without_fresh_data_is_not_healthy_time(gap):
    rig = recovered(FLOW, "r1")
    if gap == "sensor":
        rig.begin("telemetry.fault", "r1", severity="warning")
    elif gap == "pause":
        rig.command("pause")
    rig.pulsing = gap != "detectors"
    rig.restart(after_s=2000) if gap == "controller" else rig.wait(2000)
    assert len(rig.drained) == 18
    if gap != "pause":
        rig.pulsing = True
        assert len(rig.end("telemetry.fault", "r1").wait(1700).drained) == 18
        assert rig.wait(130).drained == []


def test_an_idle_gpu_proves_nothing():
    assert recovered(SLOW, "n1/gpu0").wait(4000).drained == ["n1"]


def test_the_check_waits_for_jobs_to_finish_and_then_releases():
    rig = recovered(SLOW, "n1/gpu0", release={"check": "diag"})
    rig.scheduler.states["n1"] = NodeState("ours", busy=True)
    assert rig.wait(2000).checked == []
    rig.scheduler.states["n1"] = NodeState("ours")
    assert (rig.wait(15).checked, rig.drained) == (["n1"], [])


def test_a_failed_check_is_not_run_again_and_needs_a_person():
    rig = recovered(SLOW, "n1/gpu0", release={"check": "diag"})
    rig.results["check"] = Result("failed", "exit status 1")
    assert (rig.wait(4000).checked, rig.hold("n1").gate) == (["n1"], "person")
    assert rig.hold("n1").detail == "its check failed: exit status 1"


def test_a_fault_that_the_check_s_load_brings_back_fails_it():
    rig = recovered(SLOW, "n1/gpu0", release={"check": "diag"})
    rig.running_errands = False
    passed = rig.carry_out(rig.wait(1800).hold("n1"))
    rig.begin(SLOW, "n1/gpu0").end(SLOW, "n1/gpu0").give(passed)
    assert (rig.hold("n1").state, rig.hold("n1").gate) == ("held", "person")


def test_a_repeat_offender_waits_for_a_person():
    rig = recovered(SLOW, "n1/gpu0", release={"check": "diag"})
    rig.begin("node.repeat_offender", "n1", severity="warning").end("node.repeat_offender", "n1")
    assert (rig.wait(2000).checked, rig.drained) == ([], ["n1"])


def test_a_site_can_choose_what_a_kind_needs():
    rig = Rig(racks=4, release={"needs": {"gpu.lost": "healthy"}}).xid("n1").boot("n1")
    assert rig.wait(1815).drained == []


def test_a_hardware_fault_outlasts_a_reboot_and_is_listed_until_it_is_cleared():
    rig = Rig(racks=4, release={"remind_s": 3600}).xid("n1").boot("n1").wait(7215)
    reminders = [page for _, page in rig.pages if page.kind == "rackwatch.holds"]
    assert [page.event for page in reminders] == ["trigger", "resolve", "trigger"]
    assert "n1 (needs a person)" in reminders[0].summary
    assert rig.command("clear", "n1").detail == "forgot 0 findings on n1; releasing n1"
    assert (rig.drained, rig.state.alerts) == ([], {})


def test_old_evidence_cannot_reopen_what_was_cleared_but_new_can():
    rig = Rig(racks=4).xid("n1").wait(30)
    rig.command("clear", "n1/gpu0")
    rig.restart(after_s=1)
    assert (rig.xid("n1", age_s=20).state.open, rig.drained) == ({}, [])
    assert rig.xid("n1").drained == ["n1"]


def test_clearing_one_gpu_does_not_release_a_node_with_another_fault():
    rig = Rig(racks=4).xid("n1").xid("n1", gpu=1, kind="gpu.memory_failing").boot("n1")
    assert "still held" in rig.command("clear", "n1/gpu0").detail
    assert rig.drained == ["n1"]
    rig.command("clear", "n1/gpu1")
    assert rig.drained == []


def test_clearing_a_rack_s_leak_keeps_its_broken_node_out():
    rig = Rig(racks=4).xid("n1").begin("coolant.leak", "r1").end("coolant.leak", "r1").wait(1900)
    assert len(rig.drained) == 18
    rig.command("clear", "r1")
    assert rig.drained == ["n1"]


def test_an_operator_s_drain_ends_only_with_a_release():
    rig = Rig(racks=4)
    assert rig.command("drain", "n[1-9]").outcome == "not_found"
    rig.command("drain", "n1")
    rig.wait(1900).command("clear", "n1")
    assert rig.drained == ["n1"]
    rig.command("release", "n1")
    assert rig.drained == []


def test_a_release_that_is_failing_is_called_off_if_the_fault_returns():
    rig = recovered(FLOW, "r1")
    rig.scheduler.trouble = UnavailableError("timed out")
    rig.wait(1815).begin(FLOW, "r1").scheduler.trouble = None
    assert (len(rig.wait(60).drained), rig.listed("release")) == (18, [("r1", "failed")])


def test_evictions_go_on_until_they_finish_or_the_node_is_resumed():
    rig = Rig(racks=4)
    calls, drain = [], rig.scheduler.drain
    rig.scheduler.drain = lambda order: (
        calls.append(order) or {n: replace(s, unfinished=True) for n, s in drain(order).items()}
    )
    assert rig.xid("n1").wait(30).listed("drain") == [("n1", "done")]
    rig.scheduler.states["n1"] = IN_SERVICE
    assert (rig.wait(30).drained, len(calls)) == ([], 3)


def test_a_drain_of_ours_that_the_log_has_lost_waits_for_a_person():
    rig = Rig(racks=4)
    rig.scheduler.states["n7"] = NodeState("ours")
    assert rig.wait(1900).drained == ["n7"]
    rig.command("release", "n7")
    assert rig.wait(30).state.holds == {}


def test_plans_that_would_need_a_person_lapse_so_that_observe_stays_useful():
    rig = Rig(racks=4, mode="observe").xid("n1", "n19").boot("n1", "n19").wait(1815)
    assert (rig.xid("n37").listed("drain")[-1], rig.listed("release")) == (("n37", "planned"), [])
