"""What a run of `dcgmi diag` proves, from its output and its exit status."""

import json

import pytest

from rackwatch.collectors.upkeep.check import Checked
from rackwatch.collectors.upkeep.diag import judge_run
from rackwatch.collectors.upkeep.programs import Ran
from rackwatch.collectors.upkeep.survey import Seen
from rackwatch.core.records import Gpu
from tests.support.stand_ins import LOAD_TESTS, diag

GPUS = [Seen(Gpu(i, serial=f"s{i}"), i, {"ecc_uncorrected_total": 0}) for i in range(4)]
SKIP = {"status": "Skip"}


def fail(text, severity=2):
    return {"status": "Fail", "warnings": [None, {"warning": text, "error_severity": severity}]}


def outcome(printed, status=0, level=3, gpus=GPUS):
    text = printed if isinstance(printed, str) else json.dumps(printed, indent=1)
    found = Checked("n1", level, 0, 0, judge_run(Ran(status, text), gpus, level), gpus).outcome
    assert len(found.sentence) < 250
    assert found.sentence.isprintable()
    return found.status, found.sentence


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    ("changes", "status", "expected", "words"),
    [
        ({}, 0, 0, "4 GPUs passed dcgmi diag at level 3"),
        ({"targeted_power": SKIP}, 0, 0, "passed"),
        ({"targeted_power": SKIP, "targeted_stress": None}, 0, 75, "gpu1: DCGM's targeted_stress"),
        (dict.fromkeys(LOAD_TESTS, SKIP), 0, 75, "gpu1: DCGM's memory test did not pass"),
        ({"diagnostic": {"status": "Warn"}}, 0, 75, "(warn)"),
        ({"diagnostic": {"status": "Passable"}}, 0, 75, "gpu1"),
        ({"pcie": None}, 0, 75, "pcie test did not pass on it (no result)"),
        ({"memory": fail("A bit\n\x1bflipped" * 99)}, 205, 1, "gpu1: DCGM's memory test failed: A"),
        ({"eud": fail("Bad"), "pcie": SKIP}, 0, 1, "eud test failed: Bad"),
        ({"pcie": fail("Width 8", severity=5)}, 226, 1, "Width 8"),
        ({"software": fail("Persistence is off", severity=5)}, 226, 75, "Persistence is off"),
        ({"software": {"status": "Fail", "warnings": "Bad infoROM"}}, 226, 1, "Bad infoROM"),
        ({"memory": fail("Bad", severity="N/A")}, 203, 1, "Bad"),
        ({}, 226, 75, "status 226, though no test failed"),
        ({}, 205, 1, "must be isolated"),
        ({}, None, 75, "did not end in time"),
    ],
)
def test_a_pass_needs_the_load_tests_on_every_gpu(version, changes, status, expected, words):
    found, sentence = outcome(diag(version, **changes), status)
    assert (found, words in sentence) == (expected, True), sentence


@pytest.mark.parametrize(
    ("printed", "status", "words"),
    [
        ("", 217, "already running"),
        ("Error: unable to establish a connection", 235, "cannot connect"),
        ("", -9, "killed by signal 9"),
        ("", 127, "not installed"),
        ("| Software | Pass |", 0, "printed no report"),
        (json.dumps(diag(4))[:-9], 0, "printed no report"),
        ('{"a":' * 5000, 0, "printed no report"),
        ({"DCGM Diagnostic": {"test_categories": 7}}, 0, "test_categories"),
        ({"DCGM Diagnostic": {"runtime_error": "MIG is in the way"}}, 226, "MIG is in the way"),
        (diag(4, count=3), 0, "on gpu3"),
    ],
    ids=range(10),
)
def test_a_run_that_proves_nothing_is_no_failure(printed, status, words):
    found, sentence = outcome(printed, status)
    assert (found, words in sentence) == (75, True), sentence


def test_each_level_needs_its_own_tests_and_memory_only_with_ecc():
    software_only = diag(4, **dict.fromkeys(LOAD_TESTS, SKIP))
    assert [outcome(software_only, level=level)[0] for level in (1, 2)] == [0, 75]
    assert [outcome(diag(4, diagnostic=SKIP), level=level)[0] for level in (2, 3)] == [0, 75]
    assert "memtest" in outcome(diag(4), level=4)[1]
    assert outcome(diag(4, memory=SKIP), gpus=[Seen(s.gpu, s.nvml_index) for s in GPUS])[0] == 0


def test_lines_around_the_report_are_passed_over():
    assert outcome(f'Error: no host engine {{"x\n{json.dumps(diag(4))}\nBye')[0] == 0


def test_a_failure_that_belongs_to_no_gpu_fails_the_node():
    report = diag(4)
    pcie = report["DCGM Diagnostic"]["test_categories"][1]["tests"][1]
    pcie["test_summary"] = fail("A switch is down")
    assert outcome(report, 226) == (
        1,
        "n1 failed its check: DCGM's pcie test failed: A switch is down.",
    )
    pcie["test_summary"] = {"status": "Pass"}
    pcie["results"][1]["entity_group"] = "CPU"
    assert outcome(report)[0] == 75


def test_a_failure_is_told_under_our_name_for_the_gpu():
    shifted = [Seen(Gpu(i + 2), i) for i in range(4)]
    assert "on gpu3:" in outcome(diag(3, pcie=fail("Bad")), 226, gpus=shifted)[1]
    entities = [{"entity_id": i, "serial_num": f"s{3 - i}"} for i in range(4)]
    for version, serials in (
        (3, {"GPU Device Serials": {str(i): f"s{3 - i}" for i in range(4)}}),
        (4, {"entity_groups": [{"entity_group": "GPU", "entities": entities}]}),
    ):
        assert "on gpu2:" in outcome(diag(version, pcie=fail("Bad")) | serials, 226)[1]
