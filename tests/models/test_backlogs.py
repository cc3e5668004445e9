"""A fault that came and went in an outage drains nothing, whatever its backlog looks like."""

import numpy as np
import pytest

from rackwatch.core.records import Event
from tests.control.rig import START_MS
from tests.models.test_live import HOUR_S, Live


def after_a_leak(old_skew_s, skew_s, wet_until_s):
    """The poller is away from 40 s to 640 s. Its clock is set, and its rack is wet from then."""
    live = Live()
    live.run(10, lambda s: live.send("r1", s, leak=0))
    live.run(30, lambda s: live.send("r1", s + old_skew_s, leak=0)).run(600, step_s=30)
    for times_s in np.split(np.arange(42, 642), 5):
        live.send("r1", times_s + skew_s, leak=times_s < wet_until_s)
        live.run(2)
    return live.run(140, lambda s: live.send("r1", s + skew_s, leak=s < wet_until_s), step_s=5)


@pytest.mark.parametrize(("old_skew_s", "skew_s"), [(-HOUR_S, 0), (0, HOUR_S), (0, -HOUR_S)])
@pytest.mark.parametrize(("wet_until_s", "drains"), [(200, 0), (HOUR_S, 3)])
def test_a_leak_in_a_backlog_from_a_clock_that_was_set_drains_only_if_it_lasts(
    old_skew_s, skew_s, wet_until_s, drains
):
    assert len(after_a_leak(old_skew_s, skew_s, wet_until_s).scheduler.changes) == drains


@pytest.mark.parametrize(("parts", "wet_from_s"), [(5, 100), (5, 200), (20, 200)])
@pytest.mark.parametrize(("wet_until_s", "drains"), [(400, 0), (HOUR_S, 3)])
def test_a_leak_in_the_first_backlog_from_a_fast_clock_drains_only_if_it_lasts(
    parts, wet_from_s, wet_until_s, drains
):
    live = Live().run(640, step_s=30)
    for times_s in np.split(np.arange(42, 642), parts):
        live.send("r1", times_s + HOUR_S, leak=(times_s > wet_from_s) & (times_s < wet_until_s))
        live.run(2)
    live.run(140, lambda s: live.send("r1", s + HOUR_S, leak=s < wet_until_s), step_s=5)
    assert len(live.scheduler.changes) == drains


def test_a_gpu_that_stops_within_a_backlog_is_not_taken_for_a_slow_clock():
    live = Live().healthy(10).run(1200, step_s=30)
    for first_s, last_s in ((10, 300), (300, 310), (600, 600), (900, 900)):
        times_s = np.arange(first_s, last_s)  # Its last ten seconds come in ten seconds.
        if len(times_s):
            live.send("n1/gpu0", times_s, clock_event_reasons=8 * (times_s > 260))
        live.send("n1/gpu1", np.arange(first_s, first_s + 290), power_w=100)
        live.run(10, step_s=10)
    assert (live.pages, live.drained) == ([], [])


def test_an_xid_does_not_overtake_the_boot_that_ended_it():
    live = Live().healthy(30, skew_s=-400)
    live.now_ms += 600_000  # The service is stopped, and the node's clock is put right.
    for device, at_s, code in (("n1/gpu1", 230, "xid.48"), ("n1", 400, "node.boot")):
        event = Event(START_MS + 1000 * at_s, device, code)
        live.give(*live.runtime.add_record(event, live.now_ms))
    live.send("n1/gpu0", np.arange(32, 300), power_w=100)
    live.run(2).healthy(30)  # By its clock as it was, the Xid would be of this minute.
    assert (live.pages, live.scheduler.changes) == ([], [])
    assert ("gpu.memory_failing", 230, 400) in live.listed_incidents()
