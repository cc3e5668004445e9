"""A replay says what it could not judge, and reads one host under all its spellings."""

import pytest

import rackwatch
from tests.support.scenes import Scene
from tests.support.serving import run_rackwatch
from tests.traces.pages import Pages, gpu


def detectors(report):
    return {each["name"]: each for each in report.to_dict()["coverage"]["detectors"]}


def table(path, header, *rows):
    lines = (f"2026-03-01T10:00:{10 * i:02}Z,{row}" for i, row in enumerate(rows))
    path.write_text("\n".join([f"timestamp,{header}", *lines]))
    return path


def test_each_idle_detector_has_its_reason():
    scene = Scene(seconds=30, rules={"gpu.ecc": {"mode": "off"}})
    report = scene.set("n1/", temperature_c=float("nan")).replay()
    seen = detectors(report)
    assert not report.coverage["nothing_judged"]
    assert (seen["gpu.overheating"]["judged"], seen["gpu.overheating"]["of"]) == (12, 16)
    assert seen["gpu.overheating"]["why"] is None
    assert seen["gpu.ecc"]["why"] == "Turned off"
    assert seen["coolant.pump"]["why"] == "No coolant or power readings"
    assert seen["gpu.cooling_degraded"]["why"] == "Too little to go on"
    assert seen["gpu.health"]["why"] == "Metrics are missing"
    assert "recovery_action" in seen["gpu.health"]["needs"]
    assert seen["gpu.xid"]["why"].startswith("No kernel log")


def test_no_incidents_never_stands_alone(tmp_path):
    path = table(tmp_path / "a.csv", "node,gpu,memory_used_mib,heat", "n1,0,5,99", "n1,0,5,99")
    said = run_rackwatch("replay", path).stdout
    assert said.splitlines()[-1] == "0 incidents, 0 planned drains, but nothing was judged."
    assert "not known as any metric of ours: heat" in said


def test_a_quiet_kernel_log_has_been_judged(tmp_path):
    path = tmp_path / "kern.log"
    path.write_text("2026-03-01T10:00:00+0000 n1 kernel: usb 1-1: new high-speed USB device\n")
    report = rackwatch.replay(path)
    assert not report.coverage["nothing_judged"]
    assert detectors(report)["gpu.xid"]["judged"] == 1


def test_a_line_that_looks_like_a_fault_is_shown(tmp_path):
    path = tmp_path / "kern.log"
    line = "nvme nvme{}: fatal wobble error"
    path.write_text(
        "".join(f"2026-03-01T1{i}:00:00+0000 n{i} kernel: {line.format(i)}\n" for i in range(2))
    )
    [shown] = rackwatch.replay(path).coverage["unexplained"]
    assert (shown["line"], shown["count"]) == (line.format(1), 2)


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["Birch.example.org", "BIRCH", "birch"], {"birch/gpu0": 3}),
        (
            ["birch.a.org", "birch.b.org", "Birch.A.org"],
            {"birch.a.org/gpu0": 2, "birch.b.org/gpu0": 1},
        ),
    ],
)
def test_a_table_s_spellings(tmp_path, spellings, expected):
    path = table(tmp_path / "a.csv", "node,gpu,power_w", *(f"{each},0,300" for each in spellings))
    report = rackwatch.replay(path)
    assert {each["id"]: each["metrics"]["power_w"]["count"] for each in report.devices} == expected


def test_a_series_that_made_an_event_is_not_unknown():
    names = "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_FI_DEV_XID_ERRORS", "acme_gpu_wobble"
    pages = Pages(lambda _: [gpu(0), *(gpu(0, name=name, value=0) for name in names)])
    assert pages.report.coverage["unknown_metrics"] == ["acme_gpu_wobble"]
