"""The benchmark's checks of what was found must be able to fail."""

import pytest

from benchmarks.faults import Faults
from rackwatch.traces.simulator import workloads

LOAD = workloads.fleet(10)
MEMORY, LOST = ("gpu.memory_failing", "n025/gpu3"), ("gpu.lost", "n033/gpu4")
BRAKE = ("gpu.power_brake", "n009/gpu1")


@pytest.mark.parametrize(
    ("seconds", "found", "all_found", "nothing_else"),
    [
        (20, [MEMORY, LOST], True, True),
        (20, [MEMORY, LOST, BRAKE], True, True),
        (40, [MEMORY, LOST], False, True),
        (20, [MEMORY, ("gpu.lost", "n033/gpu5")], False, False),
        (20, [MEMORY, LOST, ("node.silent", "n001")], True, False),
    ],
)
def test_a_run_must_find_its_faults_and_no_others(seconds, found, all_found, nothing_else):
    assert list(Faults(LOAD, seconds).check_found(found).values()) == [all_found, nothing_else]


def test_only_a_slowed_gpu_may_be_found_to_straggle():
    faults = Faults(LOAD, 20)
    assert all(faults.check_findings([MEMORY, LOST, ("gpu.straggler", BRAKE[1])]).values())
    assert not all(faults.check_findings([MEMORY, LOST, ("gpu.straggler", "n001/gpu0")]).values())


def test_a_fatal_fault_must_have_a_hold():
    assert all(Faults(LOAD, 20).check_held(["n025", "n033"]).values())
    assert not any(Faults(LOAD, 20).check_held(["n025"]).values())
