import pytest

from rackwatch.control.adapters.protocols import NodeState
from rackwatch.control.cluster_view import Wiring
from rackwatch.control.drains.capacity import capacity
from rackwatch.control.paging.delivery import Delivered
from tests.control.rig import IN_SERVICE, Rig, finding, spread

NAMES = ("oncall", "tickets", "facility")
PAGERS = {"pagers": {name: {"type": "slack", "url_file": "unread"} for name in NAMES}}
ROUTES = [
    {"to": "oncall"},
    {"to": "tickets", "severities": "warning"},
    {"to": "facility", "kinds": "coolant.*", "severities": ["warning", "critical"]},
]


def routed(**paging):
    return Rig(site=PAGERS, pagers=NAMES, paging={"routes": ROUTES, **paging})


def told(rig):
    return [(pager, page.event, page.severity) for pager, page in rig.pages]


def test_a_page_names_the_rack_the_jobs_and_the_drain_and_links_onward():
    rig = Rig(paging={"links": {"Grafana": "https://g.example/d/x?rack={rack}&gpu={target}"}})
    rig.give(finding(rig.topology, rig.now_ms, "n1/gpu0", "gpu.lost", jobs=("4711",)))
    [(_, page)] = rig.pages
    assert (page.rack, page.jobs, page.drain) == ("r1", ("4711",), "Draining: n1.")
    assert page.links == {"Grafana": "https://g.example/d/x?rack=r1&gpu=n1%2Fgpu0"}


def test_a_leak_s_page_says_that_jobs_are_still_running():
    assert "Jobs are still running" in Rig().begin("coolant.leak", "r1").pages[0][1].drain


def test_by_default_a_warning_pages_nobody():
    assert Rig().begin("gpu.straggler", "n1/gpu0", severity="warning").actions == {}


def test_trigger_escalate_and_resolve_share_a_key_and_follow_the_routes():
    rig = routed().begin("coolant.low_flow", "r1", severity="warning")
    rig.begin("coolant.low_flow", "r1").end("coolant.low_flow", "r1")
    assert told(rig) == [
        *(("tickets", "trigger", "warning"), ("facility", "trigger", "warning")),
        *(("tickets", "escalate", "critical"), ("facility", "escalate", "critical")),
        ("oncall", "trigger", "critical"),
        *((name, "resolve", "critical") for name in ("tickets", "facility", "oncall")),
    ]
    assert len({page.key for _, page in rig.pages}) == 1
    assert rig.pages[2][1].was_severity == "warning"


def test_a_cleanly_drained_gpu_is_a_ticket_and_any_other_a_page():
    rig = routed(ticket_when_drained=True)
    rig.xid("n1").xid("n19", age_s=3600)
    rig.running_errands = False
    assert len(rig.xid("n37").wait(15).pages) == 2
    assert [(pager, page.target) for pager, page in rig.wait(15).pages] == [
        *(("tickets", "n1/gpu0"), ("oncall", "n19/gpu0"), ("oncall", "n37/gpu0"))
    ]
    rig.command("release", "n1")
    assert len(rig.pages) == 3


def test_the_switch_stops_pages_and_not_drains_and_what_is_open_is_sent_later():
    rig = Rig(paging={"enabled": False}).xid("n1")
    assert (rig.listed("page"), rig.pages, rig.drained) == ([("n1/gpu0", "planned")], [], ["n1"])
    rig.configure(paging={})
    assert (rig.listed("page"), len(rig.pages)) == ([("n1/gpu0", "done")], 1)


def test_after_three_pages_the_rest_are_one_storm_which_ends_with_the_last():
    nodes = spread(8)
    rig = Rig()
    for node in nodes:
        rig.xid(node).wait(15).restart()
    assert [target for _, target in rig.sent()] == ["n1/gpu0", "n19/gpu0", "n37/gpu0", "storm"]
    assert rig.wait(300).xid("n500").sent()[-1] == ("trigger", "n500/gpu0")
    assert ("resolve", "storm") not in rig.boot(*nodes[:-1]).sent()
    assert rig.boot(nodes[-1]).sent()[-1] == ("resolve", "storm")


def test_a_storm_that_nobody_heard_is_sent_once_somebody_can():
    off, unwired = Rig(paging={"enabled": False}), Rig(pagers=())
    off.xid(*spread(8)).configure(paging={})
    unwired.xid(*spread(8)).wiring = Wiring(unwired.wiring.schedulers, ("pager",))
    unwired.restart()
    for rig in (off, unwired):
        assert rig.xid("n500").sent()[3:] == [("trigger", "storm")]


def test_a_cdu_is_not_folded_into_a_storm_of_racks():
    rig = Rig().begin("coolant.low_flow", "r5", "r9", "r13")
    for rack in ("r1", "r2", "r3"):
        rig.begin("coolant.low_flow", rack)
    assert {("trigger", "storm"), ("trigger", "cdu1")} <= set(rig.sent())


def test_a_cause_that_takes_the_place_of_a_page_never_folds():
    rig = Rig().begin("coolant.low_flow", "r1")
    rig.begin("coolant.low_flow", "cdu2", "cdu3", "cdu4", "cdu5").begin("coolant.low_flow", "cdu1")
    assert ("trigger", "storm") in rig.sent()
    assert rig.sent()[-2:] == [("trigger", "cdu1"), ("resolve", "r1")]


def test_a_fault_that_returns_after_a_resume_pages_under_a_new_key():
    rig = Rig().xid("n1").wait(60)
    rig.scheduler.states["n1"] = IN_SERVICE
    assert [page.drain for _, page in rig.wait(60).pages] == [
        "Draining: n1.",
        "Nothing is drained.",
    ]
    del rig.pages[1]
    rig.xid("n1").wait(15).xid("n1").restart()
    rig.boot("n1")
    assert [event for event, _ in rig.sent()] == ["trigger", "resolve"] * 2
    first, ended, second, last = (page.key for _, page in rig.pages)
    assert first == ended != second == last


def test_leaks_never_fold():
    racks = [f"r{1 + 4 * i}" for i in range(6)]
    assert len(Rig().begin("coolant.leak", *racks).pages) == 6


def test_undelivered_pages_survive_a_restart_in_order():
    rig = Rig()
    rig.delivering = False
    rig.xid("n1").boot("n1").delivering = True
    rig.restart()
    rig.restart()
    assert rig.sent() == [("trigger", "n1/gpu0"), ("resolve", "n1/gpu0")]


def test_a_refused_page_is_recorded_as_failed():
    rig = Rig()
    rig.delivering = False
    [action_id] = rig.xid("n1").state.outbox
    rig.give(Delivered(action_id, "pager", "bad key"))
    assert rig.actions[action_id].status == "failed"
    assert rig.actions[action_id].reason.endswith("pager: bad key")


def refuse(rig):
    rig.give(*(Delivered(a, p, "401") for a, each in rig.state.outbox.items() for p in each.pagers))
    rig.delivering = True


@pytest.mark.parametrize("then", [Rig.restart, lambda rig: rig.wait(300)])
def test_a_refused_page_is_offered_again(then):
    rig = Rig()
    rig.delivering = False
    refuse(rig.begin("coolant.leak", "r1"))
    assert rig.wait(60).pages == []
    then(rig)
    assert (rig.wait(900).sent(), rig.listed("page")) == ([("trigger", "r1")], [("r1", "done")])


def test_a_refused_page_is_forgotten_when_its_fault_ends():
    rig = Rig()
    rig.delivering = False
    refuse(rig.xid("n1"))
    assert rig.boot("n1").wait(600).sent() == [("resolve", "n1/gpu0")]
    assert not any("owed" in group for group in rig.state.marks.snapshot())


def test_a_page_that_was_queued_when_paging_went_off_is_sent_when_it_returns():
    rig = Rig()
    rig.delivering = False
    rig.begin("coolant.leak", "r1").configure(paging={"enabled": False})
    rig.delivering = True
    rig.wait(600).configure(paging={})
    assert rig.sent() == [("trigger", "r1")]


def test_an_escalation_while_paging_is_off_is_sent_when_it_returns():
    routes = [{"severities": ["warning", "critical"]}]
    rig = Rig(paging={"routes": routes}).begin("coolant.low_flow", "r1", severity="warning")
    rig.configure(paging={"routes": routes, "enabled": False})
    rig.begin("coolant.low_flow", "r1").configure(paging={"routes": routes})
    assert told(rig) == [("pager", "trigger", "warning"), ("pager", "escalate", "critical")]
    assert rig.pages[1][1].was_severity == "warning"


def test_an_acknowledgement_names_its_person_and_stays():
    rig = Rig().xid("n1")
    [incident_id] = rig.state.open
    rig.command("acknowledge", incident_id)
    assert rig.xid("n1", gpu=1).state.open[incident_id].acknowledged_by == "ada"
    assert rig.command("acknowledge", "nothing").outcome == "not_found"


def test_capacity_leaves_out_what_is_held_should_be_down_or_silent():
    rig = Rig(racks=2, mode="approve")
    rig.scheduler.states["n2"] = NodeState("down", "Not responding")
    rig.xid("n1").begin("node.silent", "n3", severity="warning")
    known = (
        rig.state.holds.values(),
        rig.state.open.values(),
        rig.controller.view.scheduler_at("").reading,
    )
    first, second = (each.to_dict() for each in capacity(rig.topology, *known, "domain"))
    assert (first["healthy"], list(first["unfit"]), second["healthy"]) == (
        15,
        ["n1", "n2", "n3"],
        18,
    )
