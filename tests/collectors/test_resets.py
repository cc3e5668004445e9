"""What counts as the reset of a GPU, from readings that the tests write."""

import pytest

from rackwatch.collectors.nvml.resets import Resets

WELL = {
    "energy_j_total": 9000,
    "ecc_uncorrected_total": 2,
    "recovery_action": 0,
    "row_remap_pending": 0,
    "persistent": True,
}
ZEROED = {"energy_j_total": 5, "ecc_uncorrected_total": 0}
ASKING = {"recovery_action": 1}
UNLOADS = {"persistent": False}


def feed(resets, *changes, start_s=0):
    """One reading a second. Returns the times of the resets."""
    found = []
    for second, change in enumerate(changes, start_s):
        values = WELL | change
        troubles = values.pop("troubles", {})
        found += resets.observe(1000 * second, {"a": {"fast": values, "troubles": troubles}})
    return [time_ms for _, time_ms, _ in found]


@pytest.mark.parametrize(
    ("before", "after", "is_reset"),
    [
        ({}, {}, False),
        ({}, ZEROED, True),
        ({}, {"ecc_uncorrected_total": 0}, True),
        (ASKING, {}, True),
        (ASKING, {"recovery_action": 3}, False),
        (ASKING, ASKING | ZEROED, False),
        ({"recovery_action": 3}, {}, False),
        ({"troubles": {"gpu.reset_required": ""}}, {}, True),
        ({"row_remap_pending": 1}, {"row_remap_pending": 1} | ZEROED, False),
        ({}, ZEROED | {"troubles": {"gpu.read_error": ""}}, False),
        (UNLOADS, UNLOADS | ZEROED, False),
        (UNLOADS, ZEROED, False),
        (UNLOADS | ASKING, UNLOADS | ZEROED, True),
    ],
)
def test_a_reset_counts_once_and_is_dated_before_anything_that_may_have_followed_it(
    tmp_path, before, after, is_reset
):
    first = Resets(tmp_path / "resets.json", "boot")
    assert feed(first, *[before] * 5) == []
    first.save()
    restarted = Resets(tmp_path / "resets.json", "boot")
    assert feed(restarted, *[after] * 9, start_s=100) == [4001] * is_reset


@pytest.mark.parametrize("blip", [ZEROED, ASKING, {"energy_j_total": 2**63}])
def test_a_stray_reading_is_no_reset(blip):
    assert feed(Resets(None, "boot"), *[{}] * 5, blip, *[{}] * 5) == []


def test_counters_that_fell_on_a_broken_gpu_do_not_count_when_its_errors_pause():
    broken = ZEROED | {"troubles": {"gpu.read_error": ""}}
    assert feed(Resets(None, "boot"), *[{}] * 5, *[broken] * 5, *[ZEROED] * 5) == []


def test_a_reboot_is_not_also_a_reset(tmp_path):
    first = Resets(tmp_path / "resets.json", "boot")
    feed(first, *[ASKING] * 5)
    first.save()
    assert feed(Resets(tmp_path / "resets.json", "next"), *[ZEROED] * 5) == []
