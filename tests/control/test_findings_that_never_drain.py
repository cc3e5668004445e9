from dataclasses import replace

from rackwatch.control.drains.capacity import capacity
from tests.control.rig import Rig, finding


def own(rig, **more):
    return finding(rig.topology, rig.now_ms, "n1/gpu0", "site.vrm_hot", **more)


def unfit(rig):
    [rack] = capacity(rig.topology, rig.state.holds.values(), rig.state.open.values(), None, "rack")
    return list(rack.unfit)


def test_it_pages_and_leaves_the_node_fit():
    rig = Rig(racks=1)
    rig.give(own(rig, drains=False))
    rig.wait(15).restart()
    assert [(page.severity, page.target) for _, page in rig.pages] == [("critical", "n1/gpu0")]
    assert (rig.wait(60).drained, unfit(rig)) == ([], [])


def test_it_drains_once_it_is_found_again_with_leave_to():
    rig = Rig(racks=1)
    rig.give(first := own(rig, drains=False))
    rig.wait(15).give(replace(first, at_ms=rig.now_ms, drains=True))
    assert (rig.wait(15).drained, unfit(rig)) == (["n1"], ["n1"])
