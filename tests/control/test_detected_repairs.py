"""Repairs and checks as the real detectors' findings drive them."""

import pytest

from rackwatch.control.adapters.protocols import Result
from rackwatch.control.drains.lifecycle import Outcome
from tests.control.test_repairs import repairing, steps, told
from tests.support.scenes import Scene

GPU = "n1/gpu0"


def play(rig, scene):
    found = [finding for each in scene.replay().incidents for finding in each.evidence]
    for finding in sorted(found, key=lambda each: each.at_ms):
        rig.wait((finding.at_ms - rig.now_ms) / 1000).give(finding)
    return rig.wait(30)


def short():
    return Scene(nodes=1, seconds=60)


@pytest.mark.parametrize(
    ("scene", "first"),
    [
        (short().event(10, GPU, "xid.48"), "reset"),
        (short().event(10, GPU, "xid.74"), "reset"),
        (short().event(10, GPU, "xid.79"), "reboot"),
        (short().event(10, GPU, "xid.48").event(10, GPU, "xid.64"), None),
        (short().event(10, GPU, "xid.154", recovery_action="2"), "reboot"),
        (short().event(10, GPU, "gpu.unplugged"), "power_cycle"),
        (short().event(10, "n1", "cpu.hard_lockup"), "reboot"),
        (short().set(GPU, 10, ecc_uncorrected_total=1), "reset"),
        (short().set(GPU, 10, recovery_action=4), "reset"),
        (short().set(GPU, 10, recovery_action=7), "reboot"),
        (short().set(GPU, 10, row_remap_failed=1), None),
        (short().set(GPU, 10, sram_threshold_exceeded=1), None),
    ],
)
def test_a_fault_starts_at_the_rung_that_its_advice_names(scene, first):
    rig = play(repairing(), scene)
    assert rig.scheduler.changes[0] == ("drain", "n1")
    assert steps(rig)[:1] == ([first] if first else [])


@pytest.mark.parametrize(
    ("under_load", "is_back"),
    [
        ({}, True),
        ({"temperature_c": 74}, False),
        ({"clock_event_reasons": 0x88, "sm_clock_mhz": 345}, False),
    ],
)
def test_a_node_whose_diagnostic_passes_returns_only_if_it_ran_like_its_peers(under_load, is_back):
    rig = repairing().xid("n1").wait(30)
    rig.running_errands = False
    checking = rig.boot("n1").wait(30).hold("n1")
    assert checking.check.state == "running"

    play(rig, Scene(seconds=900).set(GPU, 300, **under_load))
    rig.running_errands = True
    rig.give(Outcome(checking, result=Result("done")))

    assert (rig.wait(600).drained, steps(rig)) == ([] if is_back else ["n1"], ["reboot"])
    assert ["under its load" in each for each in told(rig)] == [True] * (not is_back)
