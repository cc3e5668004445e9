"""Boots and Xids in the backlog of a node whose clock was set while it was out of reach."""

import numpy as np
import pytest

from rackwatch.core.records import Event
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.live import LiveRuntime
from tests.control.rig import IN_SERVICE, START_MS
from tests.models.test_live import DAY_S, HOUR_S, Live


class Away(Live):
    """n1 is out of reach from 40 s to 840 s, and its clock may be set at 100 s and at 500 s."""

    def __init__(self, skews_s):
        super().__init__(nodes=1)
        self._skews_s = np.array(skews_s)
        self.follow(30)

    def by_its_clock(self, times_s):
        return times_s + self._skews_s[np.searchsorted([100, 500], times_s)]

    def follow(self, seconds):
        def read(now_s):
            self.send("n1/gpu0", self.by_its_clock(now_s), power_w=100)

        return self.run(seconds, read, step_s=10)

    def tell(self, device, true_s, code):
        event = Event(START_MS + 1000 * int(self.by_its_clock(true_s)), device, code)
        self.give(*self.runtime.add_record(event, self.now_ms))

    def until(self, now_s):
        return self.run(now_s - self.now_s, step_s=now_s - self.now_s)

    def lift_drain(self):
        self.scheduler.states["n1"] = IN_SERVICE
        self.give(*self.surroundings())
        return self

    def come_back(self, *events):
        self.until(840)
        for each in events:
            self.tell(*each)
        state, _ = checkpoint.restore(checkpoint.dump(self.runtime.state, 0))
        self.runtime = LiveRuntime(self.site, state)
        for times_s in np.split(np.arange(50, 850, 10), 2):
            self.send("n1/gpu0", self.by_its_clock(times_s), power_w=100)
            self.run(2)
        return self.follow(90)


def drained_node(skews_s):
    away = Away(skews_s)
    away.tell("n1/gpu0", 30, "xid.48")
    assert away.follow(10).drained == ["n1"]
    return away


# How far ahead its clock is: at first, from 100 s, and from 500 s.
SET_CLOCKS = [(-HOUR_S, -HOUR_S, 0), (0, 2 * HOUR_S, -HOUR_S), (0, -HOUR_S, 0), (0, 360, 0)]
BOOT = "n1", 300, "node.boot"


@pytest.mark.parametrize("skews_s", [*SET_CLOCKS, (0, -200, 0), (360, 360, 360), (0, 0, 0)])
def test_a_drain_that_a_boot_lifted_is_taken_again(skews_s):
    away = drained_node(skews_s).until(290).until(310).lift_drain()
    assert away.drained == []
    assert away.come_back(BOOT).drained == ["n1"]


def test_so_is_one_whose_lifting_is_seen_only_after_the_boot_is_known():
    away = drained_node((0, -HOUR_S, 0)).until(290)
    away.scheduler.readable = False
    away.come_back(BOOT).scheduler.readable = True
    assert away.lift_drain().drained == ["n1"]
    assert away.follow(10).lift_drain().follow(30).drained == []  # A person can insist.


@pytest.mark.parametrize("skew_s", [0, 360, -HOUR_S])
def test_a_resume_long_before_a_boot_stands_if_the_clock_was_not_set(skew_s):
    away = drained_node((skew_s,) * 3).until(50).lift_drain()
    assert away.come_back(BOOT).drained == []


@pytest.mark.parametrize("skews_s", [*SET_CLOCKS, (0, 2 * HOUR_S, 0), (0, 0, -400)])
def test_an_xid_after_a_boot_pages_and_drains(skews_s):
    away = Away(skews_s).follow(10).come_back(BOOT, ("n1/gpu0", 520, "xid.48"))
    assert (away.sent(), away.drained) == ([("trigger", "n1/gpu0")], ["n1"])


@pytest.mark.parametrize("before", ["boot", "clear"])
def test_an_xid_by_a_clock_that_was_slow_for_a_while_is_not_ended_by_what_came_before(before):
    away = Away((0, -HOUR_S, 0))
    if before == "boot":
        away.tell("n1", 30, "node.boot")
    else:
        away.command("clear", "n1")
    away.follow(10).come_back(("n1/gpu0", 300, "xid.48"))
    assert (away.sent(), away.drained) == ([("trigger", "n1/gpu0")], ["n1"])


@pytest.mark.parametrize("skews_s", [(2 * HOUR_S, 0, 0), (0, -HOUR_S, -HOUR_S), (360, 360, 360)])
def test_an_xid_that_the_known_clocks_put_before_the_boot_drains_nothing(skews_s):
    away = Away(skews_s).follow(10).come_back(("n1/gpu0", 80, "xid.48"), BOOT)
    assert away.scheduler.changes == []


@pytest.mark.parametrize(
    ("skews_s", "boots", "drained"),
    [((0, -HOUR_S, -HOUR_S), True, []), ((0, -HOUR_S, 0), False, ["n1"])],
)
def test_a_detector_that_never_knew_the_clock_does_as_well(skews_s, boots, drained):
    away = Away(skews_s)
    away.tell("n1", 30, "node.boot")
    away.follow(10).runtime = LiveRuntime(away.site)
    events = [("n1/gpu0", 80, "xid.48"), BOOT] if boots else [("n1/gpu0", 300, "xid.48")]
    assert away.come_back(*events).drained == drained


def test_an_old_xid_that_is_read_again_by_a_right_clock_stays_cleared():
    away = Away((0, 0, 0)).follow(10)
    away.command("clear", "n1")
    assert not away.come_back(("n1/gpu0", -DAY_S, "xid.48")).incidents
