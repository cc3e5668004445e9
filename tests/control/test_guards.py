from dataclasses import replace

import pytest

from rackwatch.control.adapters.protocols import NodeState, Refused
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.findings import Dating
from rackwatch.core.records import Event
from rackwatch.core.settings.site import Site
from rackwatch.core.times import to_iso
from rackwatch.traces.replay import replay_items
from tests.control.rig import IN_SERVICE, START_MS, Rig, finding, site_of, spread

THEIRS = NodeState("theirs", "fan swap")


def guards_of(rig):
    return {hold.target: hold.guard for hold in rig.state.holds.values() if hold.guard}


def test_auto_records_an_intent_and_then_its_outcome_in_one_action():
    rig = Rig()
    rig.running_errands = False
    rig.xid("n1")
    assert (rig.listed("drain"), rig.drained) == ([("n1", "pending")], [])
    rig.running_errands = True
    rig.give()
    assert (rig.listed("drain"), rig.drained) == ([("n1", "done")], ["n1"])


def test_observe_runs_the_guards_and_pages_but_never_drains():
    rig = Rig(mode="observe")
    rig.scheduler.states["n19"] = THEIRS
    rig.wait(15).xid("n1", "n19")
    assert rig.listed("drain") == [("n1", "planned"), ("n19", "blocked")]
    assert rig.sent() == [("trigger", "n1/gpu0"), ("trigger", "n19/gpu0")]
    assert [rig.command(verb, "n19").outcome for verb in ("approve", "drain")] == ["refused"] * 2
    assert rig.scheduler.changes == []


def test_approve_waits_for_a_person_and_a_rejection_lasts():
    rig = Rig(mode="approve").begin("gpu.hw_slowdown", "n1/gpu0", "n19/gpu0")
    assert guards_of(rig) == {"n1": "approval", "n19": "approval"}
    rig.command("approve", "n1"), rig.command("reject", "n19")
    rig.wait(900)
    assert (rig.drained, list(rig.state.holds)) == (["n1"], ["n1"])
    assert rig.command("approve", "n19").outcome == "not_found"


def test_a_kind_has_its_own_mode_and_plans_use_no_real_budget():
    rig = Rig(mode="observe", modes={"gpu.*": "approve", "gpu.lost": "auto"}, budgets={"nodes": 1})
    rig.begin("link.down", "n19/mlx5_0").begin("gpu.hw_slowdown", "n37/gpu0")
    assert (rig.listed("drain")[0], guards_of(rig)) == (("n19", "planned"), {"n37": "approval"})
    assert rig.xid("n1").xid("n19").drained == ["n1"]
    assert guards_of(rig)["n19"] == "rate"


def test_going_to_auto_drains_what_still_holds_but_not_what_was_old_when_it_came():
    rig = Rig(mode="observe").xid("n1").begin("gpu.hw_slowdown", "n19/gpu0")
    rig.xid("n37", age_s=7 * 86_400).wait(900).configure(mode="auto")
    assert (rig.drained, guards_of(rig)) == (["n1", "n19"], {"n37": "stale"})


def test_a_pause_stops_even_approved_drains_and_survives_a_restart():
    rig = Rig()
    rig.command("pause")
    rig.restart()
    rig.xid("n1", "n19").command("approve", "n1")
    assert (rig.drained, guards_of(rig)) == ([], {"n1": "pause", "n19": "pause"})
    assert len(rig.pages) == 2
    rig.command("resume")
    assert rig.drained == ["n1", "n19"]


def test_ten_nodes_in_ten_minutes_across_a_restart_with_one_page_for_the_budget():
    rig = Rig().xid(*spread(8))
    rig.restart(after_s=60)
    rig.xid(*spread(15)[8:]).restart()
    rig.wait(500)
    assert len(rig.drained) == 10
    assert set(guards_of(rig).values()) == {"rate"}
    rig.wait(60)
    assert len(rig.drained) == 15
    assert [event for event, target in rig.sent() if target == "budget"] == ["trigger", "resolve"]


def test_a_long_queue_goes_on_after_an_outage_once_the_backlog_has_had_its_say():
    watched, interrupted = (Rig(budgets={"nodes": 1}).xid(*spread(3)) for _ in range(2))
    assert len(watched.wait(1215).drained) == 3
    interrupted.restart(after_s=900)
    assert (len(interrupted.drained), set(guards_of(interrupted).values())) == (1, {"outage"})
    assert interrupted.boot("n19").wait(60).drained == ["n1", "n37"]


@pytest.mark.parametrize(("racks", "most"), [(3, 2), (20, 7)])
def test_two_percent_are_held_at_once_but_never_fewer_than_two(racks, most):
    rig = Rig(racks).xid(*spread(min(racks, 9)))
    assert (len(rig.drained), set(guards_of(rig).values())) == (most, {"held"})
    rig.command("release", rig.drained[0])
    assert len(rig.drained) == most  # The next in the queue has taken its place.


def test_nothing_is_drained_once_a_tenth_of_the_gpu_nodes_are_out():
    rig = Rig(racks=10)
    rig.scheduler.states |= {f"cpu{i}": NodeState("down", has_gpus=False) for i in range(500)}
    rig.scheduler.states |= {f"n{i}": THEIRS for i in range(164, 181)}
    rig.wait(15).xid("n1", "n19")
    assert (rig.drained, guards_of(rig)) == (["n1"], {"n19": "out"})
    rig.command("approve", "n19")
    assert rig.drained == ["n1", "n19"]


def test_without_racks_the_fleet_is_the_scheduler_s_gpu_nodes():
    rig = Rig(racks=0)
    rig.scheduler.states |= {f"n{i}": IN_SERVICE for i in range(150)}
    rig.scheduler.states |= {f"cpu{i}": NodeState("down", has_gpus=False) for i in range(500)}
    assert len(rig.wait(15).xid(*spread(5)).drained) == 3


def test_four_in_a_rack_or_in_a_domain_that_spans_racks():
    rig = Rig().xid("n1", "n2", "n3", "n4", "n5", "n19")
    assert guards_of(rig) == {"n5": "domain"}
    joined = [rack.model_copy(update={"domain": "d"}) for rack in rig.site.racks[:2]]
    rig = Rig()
    site = rig.site.model_copy(update={"racks": (*joined, *rig.site.racks[2:])})
    rig.controller.reconfigure(site, rig.wiring)
    assert guards_of(rig.xid("n1", "n2", "n3", "n19", "n20")) == {"n3": "domain"}


def test_nodes_that_are_not_active_spend_no_budget():
    rig = Rig(racks=10, site={"nodes": [{"name": "n[150-180]", "state": "commissioning"}]})
    rig.scheduler.states |= {f"n{i}": THEIRS for i in range(160, 181)}
    rig.wait(15).xid("n150", "n151")
    for node in ("n152", "n153", "n154"):
        rig.command("drain", node)
    assert rig.xid("n1", "n19").drained == ["n1", "n19", "n152", "n153", "n154"]


def test_a_cdu_s_racks_take_one_drain_an_hour_or_one_approval():
    rig = Rig().begin("coolant.low_flow", "r1", "r2", "r3")
    assert rig.listed("drain") == [("r1", "done"), ("r2", "blocked"), ("r3", "blocked")]
    assert rig.sent() == [("trigger", "cdu1")]
    assert "r2, r3 (the budget of 1 rack in 60 minutes is spent)" in rig.pages[0][1].drain
    assert len(rig.drained) == 18
    rig.command("approve", "cdu1")
    rig.begin("coolant.low_flow", "r4")
    assert len(rig.drained) == 72
    assert rig.xid("n100").drained[-1] == "n100"  # Racks used none of the nodes' budgets.


def test_a_node_that_fails_in_a_drained_rack_stays_out_when_the_rack_returns():
    rig = Rig().begin("coolant.low_flow", "r1").xid("n2")
    assert rig.listed("drain") == [("r1", "done")]
    assert rig.command("release", "n3").outcome == "refused"
    rig.end("coolant.low_flow", "r1").wait(1830)
    assert rig.drained == ["n2"]
    assert ("release", "n2") not in rig.scheduler.changes


def test_a_rack_s_drain_spares_others_holds_and_catches_a_node_that_comes_back():
    rig = Rig()
    rig.scheduler.states |= {"n1": THEIRS, "n2": NodeState("down")}
    rig.begin("coolant.leak", "r1")
    rig.scheduler.states["n2"] = IN_SERVICE
    assert len(rig.wait(15).drained) == 17
    rig.command("release", "r1")
    assert (rig.drained, rig.scheduler.states["n1"]) == ([], THEIRS)


def test_a_silence_holds_back_page_and_drain_until_it_ends():
    rig = Rig()
    rig.command("silence", "n[1-2],r2", kind="link.*", for_s=400)
    rig.begin("link.down", "n1/mlx5_0", "n19/mlx5_0").xid("n2")
    assert (rig.drained, rig.sent()) == (["n2"], [("trigger", "n2/gpu0")])
    assert "silenced by ada" in rig.hold("n19").detail
    assert (len(rig.wait(400).drained), len(rig.pages)) == (3, 3)
    assert rig.state.silences == {}


def test_a_silence_can_be_ended_early():
    rig = Rig()
    silence = rig.command("silence", for_s=9999).command.id
    assert rig.xid("n1").pages == []
    rig.command("unsilence", silence)
    assert (rig.drained, len(rig.pages)) == (["n1"], 1)


def test_maintenance_covers_all_but_a_leak():
    window = {"start": to_iso(START_MS), "end": to_iso(START_MS + 10**7), "why": "new manifold"}
    rig = Rig(maintenance=[window | {"targets": "cdu1"}]).xid("n1", "n100")
    rig.begin("coolant.low_flow", "r2").begin("coolant.leak", "r3")
    assert rig.sent() == [("trigger", "n100/gpu0"), ("trigger", "r3")]
    rig.command("silence", "r4", kind="coolant.leak", for_s=600)
    assert len(rig.begin("coolant.leak", "r4").pages) == 2


def test_planned_reboots_drain_nothing_unless_a_link_stays_down():
    nodes = spread(50)
    rig = Rig().boot(*nodes).begin("link.down", *(f"{node}/gpu0" for node in nodes))
    rig.wait(120).end("link.down", *(f"{node}/gpu0" for node in nodes[1:]))
    assert (rig.drained, rig.pages) == ([], [])
    assert (rig.wait(480).drained, rig.sent()) == (["n1"], [("trigger", "n1/gpu0")])


def test_grace_never_covers_a_fatal_xid_or_a_gpu_that_does_not_start():
    rig = Rig().boot("n1", "n19").wait(5).xid("n1", kind="gpu.hardware_error")
    assert rig.begin("gpu.lost", "n19/gpu0").drained == ["n1", "n19"]


def test_old_evidence_pages_but_drains_only_once_it_is_seen_again():
    rig = Rig().xid("n1", age_s=3600)
    assert (rig.drained, guards_of(rig), len(rig.pages)) == ([], {"n1": "stale"}, 1)
    assert rig.xid("n1").drained == ["n1"]


def test_an_xid_from_before_the_last_boot_drains_nothing():
    assert Rig().boot("n1").xid("n1", age_s=30).drained == []


@pytest.mark.parametrize("wait", ["pause", "silence"])
def test_evidence_outlasts_any_wait_until_a_boot(wait):
    rig = Rig()
    rig.command(wait, **({"for_s": 7100} if wait == "silence" else {}))
    rig.xid("n1", "n19").wait(3600).boot("n19").wait(3600).command("resume")
    assert (rig.drained, guards_of(rig)) == (["n1"], {})


@pytest.mark.parametrize(("age_s", "drained"), [(0, ["n1"]), (7200, [])])
def test_the_detector_s_dating_outranks_the_sender_s_time(age_s, drained):
    rig = Rig()
    late = finding(rig.topology, START_MS - 7_200_000, "n1/gpu0", "gpu.hw_slowdown")
    rig.give(replace(late, dating=Dating(START_MS - age_s * 1000, age_s * 1000)))
    assert rig.wait(15).drained == drained


def test_another_s_drain_is_left_alone_and_ours_is_taken_when_it_goes():
    rig = Rig()
    rig.scheduler.states["n1"] = THEIRS
    rig.xid("n1")  # Before the next reading: only the drain itself finds out.
    assert rig.hold("n1").detail == "n1 is held by someone else: fan swap"
    rig.command("approve", "n1")
    assert rig.wait(3600).scheduler.changes == []
    rig.scheduler.states["n1"] = IN_SERVICE
    assert rig.wait(15).scheduler.changes == [("drain", "n1")]


def test_nothing_is_done_while_the_scheduler_cannot_be_read():
    rig = Rig().xid("n1")
    rig.scheduler.readable = False
    rig.wait(15).xid("n19").command("release", "n1")
    assert (rig.drained, guards_of(rig)) == (["n1"], {"n19": "scheduler"})
    rig.scheduler.readable = True
    assert rig.wait(15).drained == ["n19"]


def test_an_operator_s_resume_stands_until_there_is_new_evidence():
    rig = Rig().begin("gpu.hw_slowdown", "n1/gpu0")
    rig.scheduler.states["n1"] = IN_SERVICE
    rig.wait(15).restart()
    assert rig.wait(900).drained == []
    assert rig.receipts[-1].detail == "n1 was resumed in the scheduler"
    assert rig.xid("n1").drained == ["n1"]


def test_the_same_xid_again_is_new_evidence():
    rig = Rig().xid("n1")
    rig.command("release", "n1")
    assert (rig.wait(15).drained, rig.xid("n1").drained) == ([], ["n1"])


def test_a_reading_from_before_a_drain_is_not_taken_for_a_resume():
    rig = Rig()
    early = rig.controller.view.scheduler_at("").reading
    rig.xid("n1").give(early)
    assert rig.hold("n1").state == "held"


def test_a_hold_that_someone_has_taken_over_is_never_released():
    rig = Rig().begin("coolant.low_flow", "r1")
    rig.scheduler.states["n1"] = THEIRS
    rig.end("coolant.low_flow", "r1").wait(1830)
    assert (rig.drained, rig.scheduler.states["n1"]) == ([], THEIRS)


def test_a_failing_drain_is_retried_counts_once_and_pages():
    rig = Rig(budgets={"nodes": 2})
    rig.scheduler.trouble = UnavailableError("timed out")
    assert rig.xid("n1").wait(60).sent()[-1] == ("trigger", "scheduler")
    rig.scheduler.trouble = None
    assert rig.wait(15).xid("n19").drained == ["n1", "n19"]
    assert ("resolve", "scheduler") in rig.sent()


def failing(**actions):
    rig = Rig(**actions)
    rig.scheduler.trouble = UnavailableError("busy")
    return rig


def mended(rig):
    rig.scheduler.trouble = None
    return rig.wait(15)


def test_a_drain_counts_against_the_rate_until_it_lands_and_from_then():
    rig = failing().begin("gpu.lost", *(f"{node}/gpu0" for node in spread(21))).wait(1300)
    assert len(mended(rig).wait(585).drained) == 10
    assert len(rig.wait(15).drained) == 20


def test_failing_rack_drains_do_not_land_together():
    rig = failing().begin("coolant.low_flow", "r1", "r5", "r9").wait(7300)
    assert len(mended(rig).drained) == 18


def test_a_drain_that_landed_unheard_counts_from_when_it_is_seen():
    rig = Rig(budgets={"nodes": 1})
    rig.running_errands = False
    rig.xid("n1").wait(700).carry_out(rig.hold("n1"))
    rig.running_errands = True
    rig.restart()
    assert guards_of(rig.xid("n19")) == {"n19": "rate"}


def test_a_retry_answers_to_the_guards_as_they_are_now():
    crowded, cautious = failing().xid("n1"), failing().xid("n1")
    crowded.scheduler.states |= {f"n{i}": THEIRS for i in range(500, 800)}
    cautious.configure(mode="approve")
    assert guards_of(mended(crowded)) == {"n1": "out"}
    assert guards_of(mended(cautious)) == {"n1": "approval"}
    assert crowded.drained == cautious.drained == []


def test_a_retry_does_not_lean_on_an_old_xid_once_the_fresh_fault_has_gone():
    rig = failing().xid("n1", age_s=86_400, gpu=1).begin("gpu.hw_slowdown", "n1/gpu0")
    mended(rig.end("gpu.hw_slowdown", "n1/gpu0"))
    assert (rig.drained, guards_of(rig)) == ([], {"n1": "stale"})


def test_a_drain_that_never_landed_gives_its_budget_back():
    rig = failing(budgets={"nodes": 1}).xid("n1").boot("n1").wait(15)
    assert mended(rig).xid("n19").drained == ["n19"]


@pytest.mark.parametrize(("age_s", "drained", "guard"), [(0, 4, "domain"), (86_400, 0, "stale")])
def test_a_rack_s_drain_that_never_lands_covers_no_node(age_s, drained, guard):
    rig = failing()
    rig.running_errands = False
    rig.begin("coolant.low_flow", "r1").xid(*(f"n{i}" for i in range(1, 9)), age_s=age_s)
    rig.running_errands = True
    mended(rig.end("coolant.low_flow", "r1").wait(30))
    assert (len(rig.drained), set(guards_of(rig).values())) == (drained, {guard})


def test_a_rack_s_drain_makes_no_silenced_or_old_fault_count():
    rig = Rig()
    rig.command("silence", "n1", kind="gpu.*", for_s=9999)
    rig.begin("coolant.low_flow", "r1").xid("n1", "n3").xid("n2", age_s=86_400)
    rig.end("coolant.low_flow", "r1").wait(1830)
    assert (rig.drained, guards_of(rig)) == (["n3"], {"n1": "silence", "n2": "stale"})


@pytest.mark.parametrize("target", ["n1", "r1"])
def test_a_node_that_a_retry_leaves_in_service_was_resumed(target):
    """As in Kubernetes, which cordons only once under one order."""
    rig = failing().xid("n1") if target == "n1" else failing().begin("coolant.leak", "r1")
    calls, drain = [], rig.scheduler.drain

    def all_but_n1(order):
        calls.append(order)
        return drain(replace(order, nodes=order.nodes[1:])) | {"n1": IN_SERVICE}

    rig.scheduler.drain = all_but_n1
    mended(rig).wait(60)
    assert (len(calls), len(rig.drained), guards_of(rig)) == (1, 17 * (target == "r1"), {})
    assert "resumed in the scheduler" in rig.receipts[-1].detail


def test_a_rack_that_is_being_released_is_not_taken_for_a_node_s_refused_drain():
    rig = Rig()
    rig.scheduler.trouble = Refused("permission denied")
    rig.xid("n1").scheduler.trouble = None
    rig.begin("coolant.leak", "r1").running_errands = False
    rig.command("release", "r1")
    rig.wait(15).running_errands = True
    assert guards_of(rig.wait(30)) == {"n1": "refused"}


def test_a_refused_drain_is_tried_again_only_when_approved():
    rig = Rig()
    rig.scheduler.trouble = Refused("permission denied")
    rig.xid("n1").scheduler.trouble = None
    assert rig.wait(60).listed("drain") == [("n1", "failed")]
    rig.command("approve", "n1")
    assert rig.listed("drain") == [("n1", "done")]


@pytest.mark.parametrize(
    ("called", "away_s", "drained"),
    [(False, 5, 1), (True, 5, 1), (True, 9999, 1), (False, 9999, 0)],
)
def test_an_intent_without_an_outcome_is_checked_against_the_scheduler(called, away_s, drained):
    rig = Rig()
    rig.running_errands = False
    rig.xid("n1")
    if called:
        rig.carry_out(rig.hold("n1"))
    rig.running_errands = True
    rig.restart(after_s=away_s)
    assert len(rig.scheduler.changes) == drained
    assert rig.listed("drain") == [("n1", "done" if drained else "blocked")]


def test_a_command_that_waited_too_long_is_refused_but_a_pause_is_not():
    rig = Rig()
    old = {"at_ms": START_MS - 3_600_000}
    assert [rig.command(v, "n1", **old).outcome for v in ("drain", "pause")] == ["refused", "done"]


@pytest.mark.parametrize(("nodes", "planned"), [(5, 2), (250, 5)])
def test_a_replay_with_no_site_file_counts_the_nodes_that_it_sees(nodes, planned):
    events = [Event(START_MS + 5000, f"n{i}", "node.note") for i in range(nodes)]
    events += [Event(START_MS, f"n{i}/gpu0", "xid.79") for i in range(5)]
    drains = [each.status for each in replay_items(events, Site()).actions if each.type == "drain"]
    assert drains == ["planned"] * planned + ["blocked"] * (5 - planned)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"modes": {"gpu.lsot": "observe"}}, "did you mean 'gpu.lost'"),
        ({"modes": {"gpus.*": "observe"}}, "no kind of incident fits"),
        ({"evidence_s": 60}, "actions.evidence_s"),
        (
            {
                "maintenance": [
                    {"start": "2030-01-02T00:00Z", "end": "2030-01-01T00:00Z", "why": "x"}
                ]
            },
            "after",
        ),
        ({"paging": {"routes": [{"to": "nobody"}]}}, "unknown pager 'nobody'"),
    ],
)
def test_settings_that_would_silently_do_nothing_are_refused(actions, message):
    with pytest.raises(InputError, match=message):
        site_of(1, 1, actions)


def test_a_silence_covers_a_node_however_it_is_spelt():
    window = {"start": to_iso(START_MS), "end": to_iso(START_MS + 10**7), "why": "new cables"}
    rig = Rig(maintenance=[window | {"targets": "N1.example.org,x1"}])
    assert rig.xid("n1", "x1.example.org", "n2").sent() == [("trigger", "n2/gpu0")]
