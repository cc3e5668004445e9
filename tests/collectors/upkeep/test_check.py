"""The check, through the real NVML worker, on stand-in GPUs and a stand-in dcgmi."""

import json

import pynvml as nv
import pytest
from typer.testing import CliRunner

from rackwatch.cli.main import build_app
from rackwatch.collectors.handover import driver_to_ourselves
from rackwatch.collectors.upkeep.check import check
from rackwatch.core.errors import InputError
from tests.support import nvml_stub
from tests.support.stand_ins import diag


def notable(checked):
    return {
        (item.device, item.name): item.verdict
        for item in checked.items
        if item.verdict in ("failed", "not_run")
    }


def test_a_healthy_node_passes_and_reports_in_json(gpus, node, programs):
    programs.dcgmi(diag(4))
    arguments = ["check", "--json", "--node", "n1", "--data-dir", str(node.directory.parent)]
    result = CliRunner().invoke(build_app(["check"]), arguments)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["version"], report["verdict"]) == (0, 1, "passed")
    assert report["summary"] == "n1 passed its check: 4 GPUs passed dcgmi diag at level 3."
    assert report["gpus"][3] == {
        "device": "gpu3",
        "uuid": nvml_stub.uuid(103),
        "serial": "1650000000103",
        "model": "Stub GPU",
    }
    assert {tuple(item) for item in report["items"]} == {("name", "device", "verdict", "detail")}
    assert programs.calls == ["dcgmi diag -r 3 --json"]
    assert not node.directory.parent.exists()


def test_each_fault_is_named_by_its_slot_and_the_node_is_not_loaded(gpus, node, programs):
    programs.dcgmi(diag(4))
    node.expect(11)
    gpus.fit([0, *range(2, 11)])
    faults = [
        {"recovery_action": 1},
        {"remap_pending": 1},
        {"remap_failed": 1},
        {"sram_exceeded": 1},
        {"fabric_status": 23},
        {"fabric_state": 2},
        {"recovery_action": 3},
        {"error": nv.NVML_ERROR_RESET_REQUIRED},
        {"power_error": nv.NVML_ERROR_UNKNOWN},
    ]
    for gpu, fault in zip(gpus.gpus[1:], faults, strict=False):
        setattr(gpu, *fault.popitem())
    checked = check(node.setup(), node.directory, 3)
    assert notable(checked) == {
        ("gpu1", "inventory"): "failed",
        ("gpu2", "recovery"): "failed",
        ("gpu3", "pending_remap"): "failed",
        ("gpu4", "failed_remap"): "failed",
        ("gpu5", "sram"): "failed",
        ("gpu6", "fabric"): "failed",
        ("gpu7", "fabric"): "not_run",
        ("gpu8", "recovery"): "not_run",
        ("gpu9", "inventory"): "failed",
        ("gpu10", "inventory"): "failed",
    }
    assert checked.outcome.sentence == (
        "n1 failed its check on gpu1 (also on gpu2, gpu3, gpu4 and 4 more): "
        "it does not answer at 0000:2a:00 (the driver does not list it)."
    )
    assert programs.calls == []


def test_the_profile_says_how_many_gpus_there_are(gpus, node):
    checked = check(node.setup(nodes=[{"name": "n1", "profile": "hgx-8"}]), node.directory, None)
    assert checked.outcome == (1, "n1 failed its check: it has 4 of the 8 GPUs in its profile")
    with pytest.raises(InputError, match="whole number"):
        check(node.setup(rules={"node.inventory": {"gpus": "many"}}), node.directory, None)


def test_no_driver_fails_only_where_gpus_are_expected_and_overdue(gpus, node):
    gpus.init_error = nv.NVML_ERROR_DRIVER_NOT_LOADED
    assert check(node.setup(), node.directory, None).verdict == "not_run"
    node.expect(4)
    assert check(node.setup(), node.directory, None).verdict == "failed"
    node.booted(30)
    assert check(node.setup(), node.directory, None).verdict == "not_run"


def test_a_busy_gpu_passes_a_prolog_but_is_never_loaded(gpus, node, programs):
    programs.dcgmi(diag(4))
    gpus.gpus[2].pid = 4711
    assert notable(check(node.setup(), node.directory, 3)) == {("gpu2", "diag"): "not_run"}
    gpus.gpus[0].remap_pending = 1
    arguments = ["check", "--quick", "--allow-pending-remap", "--node", "n1", "--data-dir"]
    result = CliRunner().invoke(build_app(["check"]), [*arguments, str(node.directory.parent)])
    assert (result.exit_code, programs.calls) == (0, [])
    assert result.stdout.endswith("4 GPUs passed a quick look, with no load.\n")


def test_what_the_load_breaks_outranks_a_diag_that_died(gpus, node, programs):
    programs.add("dcgmi", "gpus.count = 3; gpus.gpus[0].remap_pending = 1; sys.exit(203)")
    assert notable(check(node.setup(), node.directory, 3)) == {
        (None, "diag"): "not_run",
        ("gpu0", "after_load.pending_remap"): "failed",
        ("gpu3", "after_load.inventory"): "failed",
    }


def test_a_container_runs_the_host_s_dcgmi(gpus, node, programs):
    node.enter_container()
    programs.add("nsenter", "sys.exit(127)")
    assert "dcgmi is not installed" in check(node.setup(), node.directory, 2).outcome.sentence
    assert programs.calls == ["nsenter --target=1 --mount --wd=. -- dcgmi diag -r 2 --json"]


def test_a_hung_driver_fails(gpus, node):
    gpus.gpus[2].hang = 1
    checked = check(node.setup(agent={"nvml": {"deadline_s": 1}}), node.directory, None)
    assert notable(checked)["gpu2", "inventory"] == "failed"
    assert "has not returned" in checked.outcome.sentence
    gpus.init_hang = 1
    checked = check(node.setup(agent={"nvml": {"deadline_s": 0.01}}), node.directory, None)
    assert (checked.verdict, "did not start" in checked.outcome.sentence) == ("failed", True)


def test_it_stays_out_of_a_reset_s_way(node):
    node.expect(4)
    with driver_to_ourselves(node.directory, 0):
        assert check(node.setup(), node.directory, None).outcome.status == 75


def test_links_that_stay_down_fail_a_check_but_stop_no_job(gpus, node, programs):
    programs.dcgmi(diag(4))
    gpus.gpus[1].links_down = 6
    assert notable(check(node.setup(), node.directory, 3)) == {("gpu1", "nvlink"): "failed"}
    assert check(node.setup(), node.directory, None).verdict == "passed"
