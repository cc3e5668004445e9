from dataclasses import replace

import pytest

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


@pytest.mark.parametrize(("drains", "nodes"), [(None, 0), (True, 18)])
def test_a_sites_own_kind_takes_a_rack_only_if_the_site_says_so(drains, nodes):
    rig = Rig()
    rig.give(finding(rig.topology, rig.now_ms, "r1", "site.door_open", drains=drains))
    assert len(rig.wait(60).drained) == nodes


def test_it_keeps_no_recovered_rack_out():
    rig = Rig().begin("coolant.low_flow", "r1")
    assert len(rig.wait(60).drained) == 18
    rig.give(finding(rig.topology, rig.now_ms, "r1", "site.door_open", drains=False))
    assert rig.end("coolant.low_flow", "r1").wait(2400).drained == []
