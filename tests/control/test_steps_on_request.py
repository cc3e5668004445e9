"""A repair or a check that a person asks for."""

import pytest

from rackwatch.control.adapters.protocols import NodeState, Result
from rackwatch.core.errors import InputError
from tests.control.test_repairs import BUSY, HOT, repairing, steps, told


def drained_by_hand(target="n1", **more):
    rig = repairing(**more)
    rig.command("drain", target)
    return rig.wait(15)


def test_a_node_that_a_person_drained_is_rebooted_when_idle_and_stays_out():
    rig = drained_by_hand(mode="approve")
    rig.scheduler.states["n1"] = BUSY
    assert rig.wait(15).command("repair", "n1", step="reboot").outcome == "done"
    rig.wait(300).restart()
    assert steps(rig.wait(60)) == []
    rig.scheduler.states["n1"] = NodeState("ours")
    rig.wait(30).restart()
    assert steps(rig.wait(30)) == ["reboot"]
    assert rig.boot("n1").wait(30).command("check", "n1").outcome == "done"
    rig.wait(4000)
    assert (steps(rig), rig.checked, rig.drained, told(rig)) == (["reboot"], ["n1"], ["n1"], [])
    assert rig.hold("n1").check.state == "passed"


def test_a_step_that_fails_on_such_a_node_is_told_and_no_other_follows():
    rig = drained_by_hand()
    rig.results["reboot"] = Result("failed", "no route")
    rig.command("repair", "n1", step="reboot")
    assert steps(rig.wait(4000)) == ["reboot"]
    assert ["a reboot failed: no route (" in each for each in told(rig)] == [True]


def test_a_node_that_was_handed_over_returns_if_the_step_mends_it():
    rig = repairing().xid("n1")
    for _ in range(2):
        rig.wait(30).boot("n1").xid("n1")
    assert rig.wait(600).hold("n1").mending.handed_over
    rig.command("repair", "n1", step="power_cycle")
    assert steps(rig.wait(30)) == ["reboot", "power_cycle", "power_cycle"]
    assert (rig.boot("n1").wait(60).drained, rig.state.alerts) == ([], {})


def test_a_pause_and_a_leak_hold_it_back():
    rig = drained_by_hand()
    rig.command("pause")
    assert "once drains are resumed" in rig.command("repair", "n1", step="reboot").detail
    assert steps(rig.wait(60)) == []
    rig.begin("coolant.leak", "r1").wait(15).command("resume")
    assert (steps(rig.wait(600)), rig.hold("n1").mending.repair.guard) == ([], "plant")


@pytest.mark.parametrize(
    ("site", "target", "step", "cause"),
    [
        ({}, "n2", "reboot", "drain it first"),
        ({}, "n1", "reset", "calls for a reboot at least"),
        ({"mode": "observe"}, "n1", "reboot", "observe mode"),
        ({"steps": ["reboot"]}, "n1", "power_cycle", "no way to make a power cycle"),
        ({"mode": "auto"}, "n1", "reboot", "in the middle of a reboot"),
    ],
)
def test_a_repair_is_refused_with_its_cause(site, target, step, cause):
    rig = repairing(**{"mode": "approve", **site}).xid("n1").wait(60)
    before = rig.hold("n1")
    receipt = rig.command("repair", target, step=step)
    assert (receipt.outcome, cause in receipt.detail, rig.hold("n1")) == ("refused", True, before)


def test_a_repair_needs_its_step_and_is_not_for_a_rack():
    rig = drained_by_hand("r1")
    with pytest.raises(InputError, match="which step"):
        rig.command("repair", "n1")
    assert "name one of its nodes" in rig.command("repair", "r1", step="reboot").detail
    rig.command("check", "r1")
    assert len(rig.wait(60).checked) == 18


def test_what_has_a_fault_is_not_loaded():
    rig = repairing("approve").xid("n1").wait(60)
    assert "must not be loaded" in rig.command("check", "n1").detail
    assert rig.wait(60).checked == []


@pytest.mark.parametrize(("ending", "drained"), [("done", []), ("failed", ["n1"])])
def test_a_release_waits_for_the_check_and_a_failure_stops_it(ending, drained):
    rig = repairing()
    rig.configure(release={"check": "diagnose", "needs": {HOT: "healthy"}})
    rig.begin(HOT, "n1/gpu0").wait(60).end(HOT, "n1/gpu0").scheduler.states["n1"] = BUSY
    assert rig.wait(300).command("check", "n1").outcome == "done"
    assert rig.command("check", "n1").outcome == "refused"
    assert (rig.wait(4000).checked, rig.drained) == ([], ["n1"])
    rig.results["check"] = Result(ending, "as it was")
    rig.scheduler.states["n1"] = NodeState("ours")
    assert (rig.wait(4000).checked, rig.drained) == (["n1"], drained)
