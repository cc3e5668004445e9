"""A recorded `clear` reaches a replay's detectors and its controller, at its own time."""

import numpy as np
import pytest

from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.traces import replay
from tests.support.scenes import START_MS, Scene, second

CLEAR_S = 300.4


@pytest.fixture(params=[1, 10**9], ids=["small batches", "one batch"], autouse=True)
def batch_rows(request, monkeypatch):
    monkeypatch.setattr(replay, "_BATCH_ROWS", request.param)


def replayed(scene, *more):
    pieces = (
        block.take((block.time_ms - START_MS) // 20_000 == i)
        for block in scene.blocks()
        for i in range(len(scene.seconds) // 20)
    )
    return replay.replay_items([*pieces, *scene.events, *more], scene.site)


def spans(report):
    return [
        (each.kind, second(each.opened_ms), each.resolved_ms and second(each.resolved_ms))
        for each in report.incidents
    ]


def cleared(scene, target="n1"):
    return scene.event(CLEAR_S, target, "operator.cleared", who="ops")


def test_it_ends_an_xid_and_its_drain_but_not_the_next():
    scene = Scene(nodes=2).event(100, "n1/gpu0", "xid.79").event(400, "n1/gpu0", "xid.79")
    report = replayed(cleared(scene))
    assert spans(report) == [("gpu.lost", 100, CLEAR_S), ("gpu.lost", 400, None)]
    steps = [(a.type, second(a.at_ms)) for a in report.actions if a.type in ("drain", "release")]
    assert steps == [("drain", 100), ("release", CLEAR_S), ("drain", 400)]
    assert "cleared by ops: text" in [action.reason for action in report.actions]


def test_a_fault_that_goes_on_is_found_again_and_a_repeat_changes_nothing():
    scene = cleared(Scene(nodes=1).set("n1/gpu0", 100, clock_event_reasons=0x40))
    once = replayed(scene)
    assert spans(once) == [  # It must last 30 s, and then waits 10 s for a shared cause.
        ("gpu.thermal_throttle", 140, CLEAR_S),
        ("gpu.thermal_throttle", 342, None),
    ]
    assert replayed(cleared(scene)).incidents == once.incidents


def test_a_rack_s_clear_leaves_a_node_s_fault_able_to_end():
    scene = Scene(nodes=2).set("n1/gpu0", 100, 305, clock_event_reasons=0x40)
    [(kind, opened_s, resolved_s)] = spans(replayed(cleared(scene, "r1")))
    assert (kind, opened_s) == ("gpu.thermal_throttle", 140)
    assert 360 < resolved_s < 370


def test_a_gpu_that_is_listed_again_after_a_clear_is_missed_again():
    scene = cleared(Scene(nodes=1, seconds=1600).mute("n1/gpu3", 0))
    gpus = tuple(Gpu(index) for index in range(4))
    listed = [Inventory(START_MS + at_ms, "n1", gpus, "boot") for at_ms in (0, 400_000)]
    assert spans(replayed(scene, *listed))[-1][::2] == ("gpu.lost", None)


def test_one_that_no_person_could_have_typed_still_counts():
    scene = Scene(nodes=1).event(100, "n1/gpu0", "xid.79")
    odd = Event(START_MS + 200_000, "n1", "operator.cleared", "\n" * 900, {"who": "a\tb" * 200})
    assert np.isclose(spans(replayed(scene, odd))[0][2], 200)
