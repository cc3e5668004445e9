"""The detectors on other people's recordings."""

import pytest

import rackwatch
from benchmarks.scorecard.recordings import h100, skab, skab_runs
from tests.support.scenes import found, targets


@pytest.mark.parametrize(("name", "loaded"), [("t3", 8), ("t13_node0", 8), ("b1", 0)])
def test_h100s_are_quiet_as_recorded_and_each_bad_plate_is_named(recordings, name, loaded):
    incidents, delays_s = h100(recordings / f"dcgm/h100x8-10hz/{name}_telemetry.csv")
    assert (incidents, len(delays_s)) == ([], loaded)
    assert all(delay_s is not None and delay_s <= 90 for delay_s in delays_s.values())


def test_skab_s_labelled_runs(recordings):
    f1, false_alarms, _ = skab(skab_runs(recordings))
    assert f1 >= 0.82
    assert false_alarms <= 0.135


def test_skab_s_run_with_no_fault_is_quiet(recordings):
    assert found(rackwatch.replay(recordings / "coolant/skab/anomaly-free/anomaly-free.csv")) == []


EXPECTED = {
    "mlperf-unknown-error-cells.csv": [("telemetry.fault", "node/gpu0", "warning")],
    "gpud-xid-iso.log": [("gpu.memory_failing", "node/0000:19:00", "critical")],
    "gpud-xid119-dmesg-T.log": [("gpu.hardware_error", "node/0000:9b:00", "critical")],
    "gpud-xid-decode-iso.log": [("gpu.application_error", "node/0000:38:00", "info")],
    "gpud-fabricmanager.log": [("link.errors", "node/0000:86:00", "info")],
    "sxid-22013-lambda-docs.log": [("link.errors", "node/0000:0a:00", "info")],
}
COLUMNS = {
    "noheader-epoch-300w-cap.csv": "time gpu power_w temperature_c sm_clock_mhz utilization_pct"
}


@pytest.mark.parametrize("folder", ["nvidia-smi", "dcgm", "kernel", "other-accelerators"])
def test_every_other_recording_raises_only_what_it_holds(recordings, folder):
    for path in sorted(p for p in (recordings / folder).iterdir() if p.is_file()):
        report = rackwatch.replay(path, columns=COLUMNS.get(path.name, "").split() or None)
        expected = EXPECTED.get(path.name, [])
        assert found(report) == expected, path.name
        assert targets(report, "drain") == ["node" for each in expected if each[2] == "critical"]
