"""Leak detectors that break."""

import numpy as np

from tests.support.scenes import Scene, found, second, targets

BROKEN = {"leak": np.nan, "leak_detector_failed": 1}


def scene(seconds=600):
    detectors = Scene(nodes=2, seconds=seconds)
    for name in ("r1/leak-floor", "r1/leak-manifold"):
        detectors.add("loop", name, leak=0, leak_detector_failed=0)
    return detectors


def test_a_broken_detector_pages_by_name_and_drains_nothing():
    report = scene(4000).set("r1/leak-floor", 3000, 3600, **BROKEN).replay()
    assert found(report) == [("telemetry.fault", "r1/leak-floor", "critical")]
    assert [(each.type, each.status) for each in report.actions][:1] == [("page", "planned")]
    assert targets(report, "drain") == []
    assert "leak detector r1/leak-floor" in report.incidents[0].summary
    assert 3600 < second(report.incidents[0].resolved_ms) < 3800


def test_a_leak_beside_a_broken_detector_is_a_leak():
    report = (
        scene().set("r1/leak-floor", 100, **BROKEN).set("r1/leak-manifold", 200, leak=1).replay()
    )
    assert [kind for kind, _, _ in found(report)] == ["telemetry.fault", "coolant.leak"]
    assert targets(report, "drain") == ["r1"]


def test_a_detector_that_breaks_while_wet_leaves_the_leak_open():
    wet = scene(8000).set("r1/leak-floor", 100, leak=1).set("r1/leak-floor", 130, **BROKEN)
    still_open = [each.kind for each in wet.replay().incidents if each.resolved_ms is None]
    assert still_open == ["coolant.leak", "telemetry.fault"]
