"""The first release's frames, and its reports of simulated faults."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

import rackwatch
from rackwatch.core.blocks import Schema
from rackwatch.core.records import Event, Gpu, Inventory, Tick
from tests.released.frozen import LATER_MS, REWRITTEN, START_MS, V1, decoded, unzipped

FIGURES = ("id", "opened_at", "summary", "evidence")
REWORDED = b"nothing for 60 s while", b"nothing since 2026-01-01 00:00:46 UTC, while"
REPLAYS = {
    "xids": (
        "hgx-8",
        [
            ("gpu.lost", "n001/gpu2"),
            ("gpu.memory_failing", "n002/gpu5"),
            ("gpu.application_error", "n003/gpu0"),
            ("gpu.memory_failing", "n004/gpu7"),
        ],
    ),
    "link": ("hgx-8", [("link.errors", "n002/gpu1"), ("link.down", "n003/gpu4")]),
    "rack-cooling": ("gb200-nvl72", [("coolant.low_flow", "r01")]),
    "leak": ("gb200-nvl72", [("coolant.leak", "r01")]),
    "cold-plate": (
        "gb200-nvl72",
        [("link.errors", "n010/gpu2"), ("gpu.cooling_degraded", "n003/gpu1")],
    ),
}


def test_every_type_of_frame_gives_back_what_went_in():
    found = decoded((V1 / "frames.rwt").read_bytes())
    [block] = found.blocks
    assert block.schema == Schema("nvml", "gpu", ("temperature_c", "power_w", "vendor_counter"))
    assert [block.devices[i] for i in block.device_index] == ["n1/gpu0", "n1/gpu1", "n1/gpu0"]
    assert (block.time_ms - START_MS).tolist() == [0, 1, 1000]
    values = [[61, 650.25, 2.0**53], [64, np.nan, -0.5], [62, 0, 1e-9]]
    np.testing.assert_array_equal(block.values, values)
    text, details = "GPU has fallen off the bus at 64 °C", {"pid": "4242", "process": "train"}
    gpus = Gpu(0, "0000:19:00", "GPU-a", "1650001", "H100"), Gpu(1, "0000:3b:00"), Gpu(uuid="GPU-c")
    jobs = {0: (), 1: ("job-1", "team/pod-2")}
    assert found.records == [
        Event(START_MS + 500, "n1/0000:3b:00", "xid.79", text, details, 3),
        Inventory(START_MS, "n1", gpus, "boot-1", "580.95.05", "r1", jobs),
        Tick(START_MS + 2000),
    ]


def test_a_replay_joins_the_frames_by_their_inventory():
    report = rackwatch.replay(V1 / "frames.rwt")
    [incident] = report.incidents
    assert (report.samples, report.warnings) == (8, [])
    assert (incident.kind, incident.target) == ("gpu.lost", "n1/gpu1")
    assert incident.jobs == ("job-1", "team/pod-2")


@pytest.mark.parametrize("name", REPLAYS)
def test_a_simulated_fault_gives_the_report_that_the_release_gave(name):
    profile, incidents = REPLAYS[name]
    report = rackwatch.replay(V1 / f"replays/{name}.rwt", config=V1 / f"replays/{profile}.yaml")
    assert [(each.kind, each.target) for each in report.incidents] == incidents
    assert report.warnings == []
    now, then = report.to_dict(), json.loads(unzipped(f"replays/{name}.json.gz").replace(*REWORDED))
    del now["coverage"]
    for new, old in zip(now.pop("incidents"), then.pop("incidents"), strict=True):
        assert new.pop("began_at") == new["opened_at"]
        if old["evidence"][0]["rule"] in REWRITTEN:
            assert_same_trouble(new, old)
        else:
            assert new == old
    assert now == then  # With every action: no rewritten rule has moved one.


def assert_same_trouble(new, old):
    """A rewritten rule may change an incident's figures and times, and with those its id."""
    assert without(new, *FIGURES) == without(old, *FIGURES)
    assert in_time(new["opened_at"], old["opened_at"])
    seen = {(each["rule"], each["signal"], each["device"]): each for each in new["evidence"]}
    # The list is capped, so each more that a rewritten rule finds pushes one off its end.
    known = {(each["rule"], each["signal"], each["device"]) for each in old["evidence"]}
    added = sum(rule in REWRITTEN for rule, _, _ in seen.keys() - known)
    assert len(new["evidence"]) == len(old["evidence"])
    for each in old["evidence"][: len(old["evidence"]) - added]:
        same = seen[each["rule"], each["signal"], each["device"]]
        assert in_time(same["at"], each["at"]) if each["rule"] in REWRITTEN else same == each


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def in_time(new, old):
    late = datetime.fromisoformat(new) - datetime.fromisoformat(old)
    return late <= timedelta(milliseconds=LATER_MS)
