"""The output of `nvidia-smi -q`, from the file to its incidents."""

from zoneinfo import ZoneInfo

import pytest

import rackwatch
from rackwatch.core.errors import InputError
from rackwatch.traces.readers import bug_report, smi_query
from rackwatch.traces.readers.smi_report import BANNER
from tests.support.scenes import found
from tests.traces.text_reading import Reading

ADDRESSES = ("00000000:19:00.0", "00000000:3B:00.0", "00000000:4C:00.0")
GPU = "node/gpu1"
LOST = "Unable to determine the device handle for GPU"


def report(*odd, at="Mon Mar  2 10:00:00 2026", without=None):
    """Three GPUs. The second has the `odd` lines, which outrank its healthy ones."""
    lines = ["", BANNER, "", f"Timestamp : {at}", "Driver Version : 580.82.07", "Attached GPUs : 3"]
    for index, address in enumerate(ADDRESSES):
        fields = [*odd] if index == 1 else []
        fields += ["VBIOS Version : 96.00.74.00.01", "GPU Recovery Action : None"]
        fields += ["Temperature", f"    GPU Current Temp : {50 + index} C"]
        if index != without:
            lines += [f"GPU {address}", *(f"    {field}" for field in fields), ""]
    return "\n".join(lines) + "\n"


def fabric(status="Success", *health, state="Completed"):
    lines = (f"State : {state}", f"Status : {status}", "Health", *(f"    {h}" for h in health))
    return "Fabric", *(f"    {line}" for line in lines)


@pytest.fixture
def replay(tmp_path):
    def run(text):
        (tmp_path / "saved.txt").write_text(text)
        return found(rackwatch.replay(tmp_path / "saved.txt"))

    return run


def in_bug_report(text):
    facts = "Date: Mon Mar  2 10:00:00 UTC 2026\nuname: Linux node 6.8.0"
    return f"{bug_report.BANNER}\n{facts}\n\n_______\n\n{text}\n_______\n"


@pytest.mark.parametrize("wrap", [str, in_bug_report])
@pytest.mark.parametrize(
    ("lines", "kind", "severity"),
    [
        ((), None, None),
        (("GPU Recovery Action : Drain and Reset",), "gpu.hardware_error", "critical"),
        (("GPU Recovery Action : Drain P2P",), "gpu.hardware_error", "warning"),
        (
            ("GPU Reset Status", "  Reset Required : Yes", "  Drain and Reset Recommended : Yes"),
            "gpu.hardware_error",
            "critical",
        ),
        (("Performance State : GPU requires reset",), "gpu.hardware_error", "critical"),
        (("Product Brand : GPU is lost", "Fan Speed : Unknown Error"), "gpu.lost", "critical"),
        (("Fan Speed : ERR!",), "telemetry.fault", "warning"),
        (("Display Mode : Unknown Error",), None, None),
        (("Retired Pages", "  Pending Page Blacklist : Yes"), "gpu.memory_failing", "warning"),
        (fabric("Success", "Bandwidth : Full", "Incorrect Configuration : None"), None, None),
        (fabric("N/A", "Summary : N/A", state="In Progress"), None, None),
        (fabric("Insufficient Permissions"), None, None),
        (fabric("Insufficient Resources"), "link.down", "critical"),
        (fabric("Unknown Error"), "link.down", "critical"),
        (fabric("Success", "Route Unhealthy : True"), "link.errors", "critical"),
        (fabric("Success", "Bandwidth : Degraded"), "link.degraded", "warning"),
        (
            fabric("Success", "Incorrect Configuration : Insufficient Nvlink Resources"),
            "link.down",
            "critical",
        ),
    ],
)
def test_one_report(replay, wrap, lines, kind, severity):
    assert replay(wrap(report(*lines))) == ([(kind, GPU, severity)] if kind else [])


@pytest.mark.parametrize("wrap", [str, in_bug_report])
@pytest.mark.parametrize(
    ("text", "kind", "target"),
    [
        (f"{LOST}0000:3B:00.0: Unknown Error", "gpu.lost", "node/0000:3b:00"),
        (f"{LOST} 0000:3B:00.0: GPU is lost.  Reboot the system", "gpu.lost", "node/0000:3b:00"),
        (f"{LOST}1: 0000:3B:00.0: Unknown Error\nNo devices were found", "gpu.lost", GPU),
        (f"{LOST}0000:3B:00.0: Unknown Error\n{report(without=1)}", "gpu.lost", GPU),
        (f"{LOST}1: 0000:3B:00.0: GPU requires reset", "gpu.hardware_error", GPU),
        ("No devices were found", "gpu.lost", "node"),
        (
            "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580",
            "node.misconfigured",
            "node",
        ),
    ],
)
def test_what_it_prints_in_place_of_a_gpu(replay, wrap, text, kind, target):
    assert replay(wrap(text)) == [(kind, target, "critical")]


def test_a_complaint_that_is_no_fault_of_the_node_s(replay):
    assert replay(f"{LOST}0000:5D:00.0: Insufficient Permissions\n{report()}") == []
    assert replay(f"Failed to initialize NVML: Driver Not Loaded\n{report()}") == []


def loop(*readings):
    return "".join(
        report(*lines, at=f"Mon Mar  2 10:{minute:02}:00 2026")
        for minute, lines in enumerate(readings)
    )


def test_a_loop_is_judged_over_time(replay):
    hot = ("Clocks Throttle Reasons", "  HW Slowdown : Active", "    HW Thermal Slowdown : Active")
    assert replay(loop((), hot, hot, hot)) == [("gpu.thermal_throttle", GPU, "critical")]
    assert replay(loop((), hot, (), ())) == []
    timers = [
        ("Clocks Event Reasons Counters", f"  SW Thermal Slowdown : {minute * 20_000_000} us")
        for minute in range(5)
    ]
    assert replay(loop(*timers)) == [("gpu.thermal_throttle", GPU, "warning")]


def test_a_gpu_that_leaves_a_loop_renumbers_no_other():
    reading = Reading(smi_query, report() + report(at="Mon Mar  2 10:00:05 2026", without=1))
    times_ms = [1772445600_000, 1772445605_000]
    assert reading.points["node/gpu2", "temperature_c"] == [(at, 52) for at in times_ms]
    assert reading.values[GPU, "temperature_c"] == [51]


def test_a_loop_runs_on_through_the_end_of_summer_time():
    text = report(at="Sun Oct 25 02:59:50 2026") + report(at="Sun Oct 25 02:00:10 2026")
    points = Reading(smi_query, text, timezone=ZoneInfo("Europe/Paris")).points
    (first_ms, _), (second_ms, _) = points[GPU, "temperature_c"]
    assert second_ms - first_ms == 20_000


def test_readings_with_no_time_are_spaced_as_told_and_warned_of():
    reading = Reading(smi_query, 2 * report(at="soon"), interval_s=5)
    assert reading.points[GPU, "temperature_c"] == [(0, 51), (5000, 51)]
    assert "1970" in reading.warnings[0]


def test_inventory_has_the_vbios_and_the_driver():
    text = "\n".join(f"    {line}" for line in report("VBIOS Version : N/A").splitlines())
    placed, inventory = Reading(smi_query, text, node="n7", rack="r1").inventories
    assert (placed.rack, inventory.node, inventory.driver) == ("r1", "n7", "580.82.07")
    assert [gpu.firmware for gpu in inventory.gpus] == ["96.00.74.00.01", "", "96.00.74.00.01"]


@pytest.mark.parametrize("padding", [0, 20_000])
def test_a_kernel_log_after_a_report_is_read_too(replay, padding):
    xid = "[ 12.000000] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
    assert replay(report(*["Extra : N/A"] * padding) + xid) == [("gpu.lost", GPU, "critical")]


def test_a_report_of_no_gpu_is_refused():
    with pytest.raises(InputError, match="lists no GPU"):
        Reading(smi_query, f"{BANNER}\nHIC Info : N/A\n")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("Completed, Success, Healthy", None),
        ("In Progress, [N/A], N/A", None),
        ("Completed, Timeout, N/A", "link.down"),
        ("Completed, Success, Unhealthy", "link.errors"),
    ],
)
def test_a_table_has_the_same_words(replay, cells, kind):
    text = f"index, fabric.state, fabric.status, fabric.health.summary\n1, {cells}\n"
    assert replay(text) == ([(kind, GPU, "critical")] if kind else [])
