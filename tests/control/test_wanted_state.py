"""A node stays out for as long as it is wanted out, whoever else touches the scheduler."""

from dataclasses import replace

import pytest

from rackwatch.control.adapters.protocols import NodeState, Result
from rackwatch.control.controller import Controller
from rackwatch.control.drains.capacity import capacity
from rackwatch.core.decisions import Recollection
from rackwatch.core.findings import Dating, Renewal
from tests.control.rig import IN_SERVICE, Rig, finding

THEIRS = NodeState("theirs", "firmware")
CHECKED = {"release": {"check": "diagnose"}}


def unfit(rig):
    holds, incidents = rig.state.holds.values(), rig.state.open.values()
    racks = capacity(rig.topology, holds, incidents, None, "rack")
    return [node for rack in racks for node in rack.unfit]


def put(rig, node, state, wait_s=15):
    rig.scheduler.states[node] = state
    return rig.wait(wait_s)


@pytest.mark.parametrize("meanwhile", [THEIRS, NodeState("down")])
def test_a_drain_that_was_taken_over_is_taken_again_past_every_budget(meanwhile):
    rig = Rig(budgets={"nodes": 1}).xid("n1").boot("n1")
    put(rig, "n1", meanwhile, 3600).xid("n19")
    assert (rig.hold("n1").state, rig.hold("n1").guard) == ("waiting", "ownership")
    assert put(rig, "n1", IN_SERVICE).drained == ["n1", "n19"]


def test_a_hold_that_needs_only_health_can_end_while_another_has_it():
    rig = Rig(release={"needs": {"gpu.lost": "healthy"}}).xid("n1").boot("n1")
    assert not put(rig, "n1", THEIRS, 1900).state.holds
    assert put(rig, "n1", IN_SERVICE).drained == []


@pytest.mark.parametrize("told_by", ["agent", "agent, late", "scheduler"])
def test_a_drain_that_a_reboot_lifts_is_taken_again_once(told_by):
    rig = Rig().xid("n1").wait(3600)
    boot_ms = rig.now_ms
    lifted = NodeState("in_service", boot_ms=boot_ms if told_by == "scheduler" else None)
    if told_by == "agent":
        rig.boot("n1")
    put(rig, "n1", lifted, 60)
    if told_by == "agent, late":
        assert rig.drained == []
        rig.give(Renewal(boot_ms, "n1"))
    assert (rig.wait(15).drained, rig.hold("n1").to_dict()["release_needs"]) == (["n1"], "person")
    assert not put(rig, "n1", lifted, 60).state.holds  # A person who insists has the last word.


def test_a_resume_long_after_the_boot_is_a_person_s():
    rig = Rig().xid("n1").boot("n1").wait(900)
    assert not put(rig, "n1", IN_SERVICE, 60).state.holds


def test_a_rack_keeps_a_node_that_reboots_and_a_new_leak_takes_back_one_that_was_resumed():
    rig = Rig(nodes=3).begin("coolant.low_flow", "r1").boot("n1")
    rig.scheduler.states["n2"] = IN_SERVICE
    assert put(rig, "n1", IN_SERVICE, 30).drained == ["n1", "n3"]
    assert rig.begin("coolant.leak", "r1").drained == ["n1", "n2", "n3"]


@pytest.mark.parametrize("verb", ["reject", "release"])
def test_a_person_accepts_whatever_else_the_same_fault_shows(verb):
    rig = Rig(mode="approve" if verb == "reject" else "auto").xid("n1").wait(15)
    rig.command(verb, "n1")
    rig.wait(15).give(finding(rig.topology, rig.now_ms, "n1/gpu0", "gpu.lost", signal="vanished"))
    assert (rig.wait(60).state.holds, unfit(rig)) == ({}, ["n1"])
    assert [event for event, _ in rig.sent()].count("trigger") == 1
    assert "n1" in rig.xid("n1", gpu=1).state.holds


@pytest.mark.parametrize("later_s", [600, 2 * 86_400])
def test_a_fault_is_accepted_only_until_the_node_may_have_booted(later_s):
    rig = Rig().xid("n1").wait(15)
    rig.command("release", "n1")
    rig.wait(300).give(Renewal(rig.now_ms, "n1", "misdated", Dating(rig.now_ms - 200_000, 200_000)))
    rig.now_ms += later_s * 1000
    assert rig.wait(15).begin("gpu.memory_failing", "n1/gpu0").wait(90).drained == ["n1"]


def test_a_boot_ends_a_fault_that_was_dated_just_before_our_clock_was_set_back():
    rig, ahead_ms = Rig(), 3_600_000
    xid = finding(rig.topology, rig.now_ms + ahead_ms, "n1/gpu0", "gpu.lost", until_renewed=True)
    rig.give(replace(xid, dating=Dating(xid.at_ms)))
    assert rig.wait(300).drained == ["n1"]
    rig.give(Renewal(rig.now_ms + ahead_ms, "n1", dating=Dating(rig.now_ms, skew_ms=ahead_ms)))
    assert not rig.wait(15).state.tracked


def test_accepting_a_lesser_fault_does_not_accept_the_gpu_s_loss():
    rig = Rig().begin("gpu.memory_failing", "n1/gpu0")
    rig.command("release", "n1")
    assert rig.wait(15).xid("n1").wait(15).drained == ["n1"]


@pytest.mark.parametrize(("error", "drained"), [("", []), ("too hot", ["n1"])])
def test_a_clear_runs_the_check_first_even_in_a_pause(error, drained):
    rig = Rig(**CHECKED).xid("n1")
    rig.results["check"] = Result("failed" if error else "done", error)
    rig.command("pause")
    rig.scheduler.states["n1"] = NodeState("ours", busy=True)
    receipt = rig.wait(15).command("clear", "n1")
    assert receipt.detail.endswith("n1 will be released once its check has passed")
    assert (rig.wait(60).checked, rig.drained) == ([], ["n1"])
    assert (put(rig, "n1", NodeState("ours"), 30).checked, rig.drained) == (["n1"], drained)


def test_a_release_from_one_incident_names_the_other_fault():
    rig = Rig().xid("n1").begin("link.down", "n1/mlx5_0")
    first, second = rig.hold("n1").incidents
    for receipt in (
        rig.command("release", first),
        rig.command("release", "n1", incidents=(first,)),
    ):
        assert receipt.outcome == "refused"
        assert f"link.down on n1/mlx5_0 (incident {second})" in receipt.detail
    assert rig.command("release", "n1", incidents=(first, second)).outcome == "done"


@pytest.mark.parametrize("verb", ["release", "clear"])
def test_a_command_for_an_earlier_hold_is_refused(verb):
    rig = Rig().xid("n1").wait(15)
    seen, seen_ms = rig.hold("n1").id, rig.now_ms
    rig.command("release", "n1")
    rig.wait(30).xid("n1", gpu=1).wait(15)
    assert rig.command(verb, "n1", hold=seen).outcome == "refused"
    assert rig.command(verb, "n1", at_ms=seen_ms).outcome == "refused"
    assert (rig.drained, rig.state.owed_events) == (["n1"], {})


@pytest.mark.parametrize(("change", "ends"), [("reset", True), ("zeroed", False)])
def test_a_reset_ends_the_incident_and_the_hold_says_what_it_waits_for(change, ends):
    rig = Rig().xid("n1").wait(15)
    rig.give(Renewal(rig.now_ms, "n1/gpu0", change))
    assert (not rig.state.open, rig.drained) == (ends, ["n1"])
    assert ("waits for a person" in rig.hold("n1").detail) == ends


@pytest.mark.parametrize("verb", ["silence", "clear"])
@pytest.mark.parametrize(("typed", "likely"), [("r01", "r1"), ("N7", "n7"), ("n7.lan/gpu0", "n7")])
def test_a_mistyped_name_is_refused_with_the_likely_one(verb, typed, likely):
    receipt = Rig(racks=2).command(verb, typed, for_s=60 if verb == "silence" else None)
    assert (receipt.outcome, receipt.detail[-len(likely) - 2 : -2]) == ("refused", likely)


def test_a_name_that_resembles_none_may_be_silenced_ahead_of_time():
    assert Rig(racks=2).command("silence", "login[1-2]", for_s=60).outcome == "done"


def test_a_change_of_the_site_file_is_audited_without_its_secrets():
    rig = Rig(racks=1)
    rig.configure(mode="approve", budgets={"nodes": 3})
    rig._more = {"heartbeat": {"url": "http://127.0.0.1:1/sesame"}}
    rig.configure()
    rig.restart()
    assert [(each.command.verb, each.detail) for each in rig.receipts] == [
        (
            "configure",
            "actions.budgets.nodes went from its default to 3; "
            "actions.mode went from auto to approve",
        ),
        ("configure", "heartbeat.url was set"),
    ]
    assert not any(b"sesame" in record for record in rig.log)


def silence_of(rig, node):
    silent = finding(rig.topology, rig.now_ms, node, "node.silent", "warning", signal="silent node")
    rig.give(silent)
    return rig.wait(15)


def test_a_node_that_another_holds_gets_no_ticket_until_it_is_back_and_still_silent():
    rig = silence_of(put(Rig(), "n1", THEIRS), "n1")
    rig.restart()
    assert not rig.wait(60).state.open
    assert [each.kind for each in put(rig, "n1", IN_SERVICE).state.open.values()] == ["node.silent"]


def test_retiring_a_node_ends_its_ticket():
    rig = silence_of(Rig(), "n1")
    assert rig.state.open
    rig._more = {"nodes": [{"name": "n1", "state": "retired"}]}
    rig.configure()
    assert not rig.state.open


def test_a_node_that_is_scaled_away_leaves_nothing_behind():
    rig = put(Rig(), "spot1", IN_SERVICE)
    del rig.scheduler.states["spot1"]
    assert not silence_of(rig.wait(15), "spot1").state.tracked


@pytest.mark.parametrize("restarts", [False, True])
def test_a_resume_does_not_accept_a_fault_that_came_before_it_was_noticed(restarts):
    rig = Rig().begin("gpu.hw_slowdown", "n1/gpu1").wait(60)
    rig.scheduler.states["n1"] = IN_SERVICE
    rig.now_ms += 5000
    if restarts:
        rig.controller = Controller(rig.site, rig.state, rig.wiring)
    assert rig.xid("n1").wait(30).drained == ["n1"]
    assert rig.hold("n1").cause == "critical gpu.lost on n1/gpu0"
    assert not put(rig, "n1", IN_SERVICE, 60).state.holds  # Now the person has seen both.


def test_a_resume_of_a_rack_s_node_does_not_accept_a_leak_that_came_before_it_was_noticed():
    rig = Rig(nodes=3).begin("coolant.low_flow", "r1").wait(60)
    rig.scheduler.states["n2"] = IN_SERVICE
    rig.now_ms += 5000
    assert rig.begin("coolant.leak", "r1").wait(15).drained == ["n1", "n2", "n3"]


def test_a_hold_that_took_a_recalled_one_s_place_outlives_a_restart():
    lost, rig = Rig(mode="approve").xid("n1"), Rig(mode="approve").wait(15)
    rig.state.begin_anew(rig.now_ms)
    rig.give(
        finding(rig.topology, rig.now_ms, "n1/gpu0", "gpu.lost", until_renewed=True),
        Recollection(None, [], [lost.hold("n1")], [], [], []),
    )
    kept = rig.hold("n1").id
    rig.restart(after_s=15)
    assert rig.hold("n1").id == kept != lost.hold("n1").id
