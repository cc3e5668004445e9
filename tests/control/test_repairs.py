"""The ladder of repairs, on a controller with a clock of our own."""

from dataclasses import replace

import pytest

from rackwatch.control.adapters.protocols import NodeState, Result
from rackwatch.core.findings import Renewal
from tests.control.rig import IN_SERVICE, Rig, finding, spread

MEMORY, HOT = "gpu.memory_failing", "gpu.cooling_degraded"
COMMANDS = {"reset": "reset", "reboot": "reboot", "power_cycle": "cycle"}
BUSY = NodeState("ours", busy=True)


def repairing(mode="auto", steps=COMMANDS, check="diagnose", paging=None, racks=4, **more):
    repair = {"mode": mode, "commands": {step: COMMANDS[step] for step in steps}, **more}
    return Rig(racks=racks, repair=repair, release={"check": check}, paging=paging or {})


def steps(rig):
    return [step for step, _ in rig.performed]


def told(rig):
    """What on-call has been woken with about repairs."""
    pages = (page for _, page in rig.pages if page.kind == "rackwatch.repair")
    return [page.summary for page in pages if page.event == "trigger"]


def woken_for(rig):
    return {page.kind for _, page in rig.pages if page.severity == "critical"}


def busy_with_a_lost_gpu(rig):
    rig.xid("n1").scheduler.states["n1"] = BUSY
    return rig


def test_a_lost_gpu_is_rebooted_checked_and_returned_with_no_person():
    rig = busy_with_a_lost_gpu(repairing())
    assert (rig.wait(7200).performed, rig.hold("n1").mending.repair.guard) == ([], "jobs")
    rig.scheduler.states["n1"] = NodeState("ours")
    assert (rig.wait(600).performed, rig.checked) == ([("reboot", "n1")], [])
    assert (rig.boot("n1").wait(15).checked, rig.drained) == (["n1"], [])
    assert [rig.listed(each) for each in ("repair", "check", "release")] == [[("n1", "done")]] * 3
    assert (told(rig), rig.state.alerts) == ([], {})


def test_by_default_it_only_records_what_it_would_do():
    rig = Rig(racks=4, repair={"commands": COMMANDS}).xid("n1").wait(4000)
    assert (rig.performed, rig.listed("repair")) == ([], [("n1", "planned")])
    assert "observe mode" in rig.command("approve", "n1").detail
    rig.configure(repair={"mode": "auto", "commands": COMMANDS})
    assert rig.wait(15).performed == [("reboot", "n1")]


def test_a_node_that_is_only_planned_to_be_drained_is_never_touched():
    rig = repairing()
    rig.configure(mode="observe")
    assert rig.xid("n1").wait(600).performed == []


def test_each_step_needs_its_own_approval():
    rig = repairing("approve").xid("n1", kind=MEMORY).wait(600)
    assert rig.pages[-1][1].drain == "Drained, and waiting for approval to reset: n1."
    assert rig.command("approve", "n1").detail == "approved a reset of n1"
    assert steps(rig.wait(15)) == ["reset"]
    rig.xid("n1", kind=MEMORY).wait(600)
    assert (steps(rig), rig.hold("n1").mending.repair.guard) == (["reset"], "approval")


def test_a_reset_that_exits_0_ends_its_fault_even_with_a_fast_clock_and_no_agent():
    rig = repairing().xid("n1", kind=MEMORY, age_s=-50).wait(30)
    assert (steps(rig), rig.drained, rig.state.open) == (["reset"], [], {})


@pytest.mark.parametrize(
    ("kind", "ways", "taken"),
    [
        (MEMORY, COMMANDS, ["reset", "reboot"]),
        (MEMORY, ["reboot", "power_cycle"], ["reboot", "power_cycle"]),
        (MEMORY, ["reset", "power_cycle"], ["reset", "power_cycle"]),
        ("gpu.lost", COMMANDS, ["reboot", "power_cycle"]),
        ("gpu.lost", ["reset", "reboot"], ["reboot"]),
    ],
)
def test_a_fault_that_always_returns_climbs_and_ends_with_a_person(kind, ways, taken):
    rig = repairing(steps=ways)
    for _ in range(3):
        rig.xid("n1", kind=kind).wait(60)
        if rig.state.holds and rig.hold("n1").mending.state == "running":
            rig.boot("n1")
        rig.wait(3600).restart()
    assert (steps(rig), rig.drained, len(told(rig))) == (taken, ["n1"], 1)
    assert "waits for a person to mend" in rig.hold("n1").detail
    rig.restart(after_s=4 * 86_400)
    assert steps(rig.wait(300)) == taken


def test_a_clear_or_three_days_start_the_ladder_again():
    rig = repairing(steps=["reboot"]).xid("n1").wait(30).boot("n1").wait(30).xid("n1").wait(30)
    rig.command("clear", "n1")
    rig.wait(30).xid("n1").wait(30).boot("n1").wait(30).restart(after_s=3 * 86_400)
    assert steps(rig.xid("n1").wait(30)) == ["reboot"] * 3


def test_a_failed_check_climbs_a_rung():
    rig = repairing()
    rig.results["check"] = Result("failed", "exit status 1")
    rig.xid("n1", kind=MEMORY).wait(60).boot("n1").wait(4000)
    assert (steps(rig), rig.checked, rig.drained) == (["reset", "reboot"], ["n1"] * 2, ["n1"])
    assert "its check failed: exit status 1" in told(rig)[0]


def test_a_check_that_did_not_run_is_tried_again_and_is_no_verdict():
    rig = repairing()
    rig.results["check"] = Result("not_run", "exit status 75")
    rig.xid("n1", kind=MEMORY).wait(1200)
    assert (steps(rig), rig.drained, rig.listed("check")) == (
        ["reset"],
        ["n1"],
        [("n1", "blocked")],
    )
    assert told(rig) == [
        "n1 is not mended: it has had a reset, but its check cannot be run "
        "(critical gpu.memory_failing on n1/gpu0)."
    ]
    assert 8 <= len(rig.checked) <= 12
    rig.results.clear()
    assert (rig.wait(300).drained, rig.state.alerts) == ([], {})


@pytest.mark.parametrize("ending", ["done", "unknown"])
def test_a_reboot_that_never_comes_is_told_and_followed_by_a_power_cycle(ending):
    rig = repairing()
    rig.results["reboot"] = Result(ending)
    assert (steps(rig.xid("n1").wait(1800)), told(rig)) == (["reboot"], [])
    assert steps(rig.wait(30)) == ["reboot", "power_cycle"]
    assert told(rig) == [
        "n1 is not mended: a reboot failed: nothing proved it within 1800 s; a power cycle "
        "comes next (critical gpu.lost on n1/gpu0)."
    ]
    assert (rig.boot("n1").wait(30).drained, rig.state.alerts) == ([], {})


def test_a_node_that_booted_without_its_agent_is_not_power_cycled():
    rig = repairing().xid("n1").wait(60)
    rig.scheduler.states["n1"] = NodeState("ours", boot_ms=rig.now_ms)
    assert steps(rig.wait(4000)) == ["reboot"]
    assert "its agent has not reported" in told(rig)[0]


def test_a_command_that_fails_is_told_at_once():
    rig = repairing()
    rig.results["reset"] = Result("failed", "exit status 1: in use")
    assert steps(rig.xid("n1", kind=MEMORY).wait(15)) == ["reset", "reboot"]
    assert told(rig) == [
        "n1 is not mended: a reset failed: exit status 1: in use; a reboot comes next "
        "(critical gpu.memory_failing on n1/gpu0)."
    ]


def test_a_step_that_the_node_has_no_way_to_take_is_passed_over_and_not_counted():
    rig = repairing()
    rig.results["reset"] = Result("no_way", "it shares its NVLink domain")
    rig.xid("n1", kind=MEMORY).wait(30).boot("n1").xid("n1", kind=MEMORY).wait(30)
    assert steps(rig) == ["reset", "reboot", "power_cycle"]
    assert ["a reboot failed" in each for each in told(rig)] == [True]


def test_a_step_that_did_not_run_is_tried_again_for_a_time():
    rig = repairing(steps=["reboot"])
    rig.results["reboot"] = Result("not_run", "exit status 75")
    assert (steps(rig.xid("n1").wait(1200)), len(told(rig))) == (["reboot"] * 9, 1)


@pytest.mark.parametrize("sent", [False, True])
def test_a_crash_repeats_no_reboot_and_loses_no_node(sent):
    rig = repairing()
    rig.xid("n1").running_errands = sent
    assert rig.wait(15).hold("n1").mending.state == "running"
    rig.running_errands = True
    rig.restart(after_s=5)
    assert steps(rig.wait(1900)) == ["reboot"] * sent + ["power_cycle"]
    assert rig.boot("n1").wait(30).drained == []


def test_after_a_crash_the_agent_s_word_proves_a_reset():
    rig = repairing()
    rig.xid("n1", kind=MEMORY).running_errands = False
    rig.wait(15).running_errands = True
    rig.restart(after_s=5)
    rig.give(Renewal(rig.now_ms, "n1/gpu0", "reset"))
    assert (rig.wait(30).performed, rig.checked, rig.drained) == ([], ["n1"], [])


def test_an_outage_of_the_service_does_not_time_a_reboot_out():
    rig = repairing().xid("n1").wait(30)
    rig.restart(after_s=7200)
    assert (steps(rig.wait(30).boot("n1").wait(120)), rig.drained) == (["reboot"], [])


def test_late_news_of_an_earlier_boot_does_not_prove_a_reboot():
    rig = busy_with_a_lost_gpu(repairing()).wait(600)
    rig.scheduler.states["n1"] = NodeState("ours")
    rig.wait(15).give(Renewal(rig.now_ms - 300_000, "n1"))
    assert (rig.wait(300).checked, rig.hold("n1").mending.state) == ([], "running")


def test_a_node_that_the_scheduler_saw_boot_is_not_rebooted_before_its_agent_speaks():
    rig = busy_with_a_lost_gpu(repairing()).wait(60)
    rig.scheduler.states["n1"] = NodeState("ours", boot_ms=rig.now_ms)
    assert (rig.wait(120).boot("n1").wait(30).performed, rig.drained) == ([], [])


@pytest.mark.parametrize("lifted", [IN_SERVICE, NodeState("down", "reboot timed out")])
def test_a_drain_that_is_lost_during_our_reboot_is_taken_again(lifted):
    rig = repairing().xid("n1").wait(30)
    rig.scheduler.states["n1"] = lifted
    assert (rig.wait(30).drained, steps(rig)) == (["n1"], ["reboot"])
    assert rig.boot("n1").wait(30).drained == []


def test_a_condition_gets_time_to_clear_after_a_repair_and_then_climbs():
    cleared, stayed = (repairing().begin("gpu.lost", "n1/gpu0").wait(30) for _ in range(2))
    assert cleared.boot("n1").wait(90).end("gpu.lost", "n1/gpu0").wait(30).drained == []
    assert steps(stayed.boot("n1").wait(285)) == ["reboot"]
    assert (steps(stayed.wait(30)), stayed.checked) == (["reboot", "power_cycle"], [])


def test_the_silence_of_a_node_that_we_rebooted_is_no_ticket():
    rig = repairing().xid("n1").wait(30).begin("node.silent", "n1", severity="warning").wait(300)
    rig.boot("n1").wait(15)
    assert (rig.state.open, rig.checked) == ({}, [])
    assert rig.end("node.silent", "n1").wait(15).drained == []


@pytest.mark.parametrize("by_hand", ["n1", "n1/gpu0"])
def test_a_reset_or_reboot_by_hand_leads_to_the_check_twice(by_hand):
    rig = Rig(racks=4, release={"check": "diagnose"})
    for _ in range(3):
        rig.xid("n1", kind=MEMORY).wait(60)
        rig.give(Renewal(rig.now_ms, by_hand, "reset" if "/" in by_hand else "restarted"))
        rig.wait(4000)
    assert (rig.checked, rig.drained, told(rig)) == (["n1"] * 2, ["n1"], [])


def test_resetting_two_failed_gpus_in_turn_is_one_repair():
    rig = repairing("observe").xid("n1", kind=MEMORY).xid("n1", kind=MEMORY, gpu=1)
    for gpu in range(2):
        assert rig.wait(60).checked == []
        rig.give(Renewal(rig.now_ms, f"n1/gpu{gpu}", "reset"))
    assert (rig.wait(30).drained, rig.listed("repair")) == ([], [("n1", "done")])


def test_a_card_that_must_be_replaced_is_never_repaired_or_returned():
    rig = repairing(first={"gpu.*": "reboot"}, paging={"ticket_when_repaired": True})
    more = {"until_renewed": True, "rung": "person"}
    rig.give(finding(rig.topology, rig.now_ms, "n1/gpu0", MEMORY, **more))
    rig.wait(60).boot("n1").wait(4000)
    assert (rig.performed, rig.checked, rig.drained) == ([], [], ["n1"])
    assert rig.pages[0][1].severity == "critical"


@pytest.mark.parametrize("kind", ["coolant.leak", "coolant.low_flow", "power.overload"])
@pytest.mark.parametrize("target", ["r1", "n1/loop"])
def test_no_setting_repairs_the_plant_or_a_node_beside_its_fault(kind, target):
    rig = repairing(first={"*": "power_cycle"}).begin(kind, target)
    assert rig.wait(60).xid("n1").wait(3600).performed == []
    rig.command("approve", "n1")
    assert rig.wait(60).performed == []


@pytest.mark.parametrize("target", ["r1", "n1/loop"])
def test_a_leak_that_has_dried_still_keeps_the_power_as_it_is(target):
    rig = repairing().begin("coolant.leak", target).xid("n1").end("coolant.leak", target)
    assert rig.wait(4000).performed == []


def test_a_repair_obeys_a_pause_a_silence_and_an_operator_s_drain():
    paused, silenced, drained = (busy_with_a_lost_gpu(repairing()) for _ in range(3))
    paused.command("pause")
    silenced.command("silence", "r1", for_s=900)
    drained.command("drain", "n1")
    for rig in (paused, silenced, drained):
        rig.scheduler.states["n1"] = NodeState("ours")
        assert rig.wait(600).performed == []
    paused.command("resume")
    assert [steps(rig.wait(330)) for rig in (paused, silenced, drained)] == [["reboot"]] * 2 + [[]]


def test_another_s_hold_is_never_touched():
    rig = busy_with_a_lost_gpu(repairing())
    rig.scheduler.states["n1"] = NodeState("theirs", "firmware")
    assert rig.wait(600).performed == []


def test_pods_without_gpus_hold_up_a_reboot_but_not_a_reset():
    rig = repairing().xid("n1").xid("n19", kind=MEMORY)
    rig.scheduler.states |= dict.fromkeys(("n1", "n19"), NodeState("ours", has_other_work=True))
    assert rig.wait(600).performed == [("reset", "n19")]


def test_a_scheduler_that_cannot_say_whether_jobs_run_needs_an_approval():
    rig = repairing()
    rig.scheduler.nodes = lambda: None
    assert rig.wait(15).xid("n1").wait(600).performed == []
    rig.command("approve", "n1")
    assert steps(rig.wait(15)) == ["reboot"]


def test_repairs_have_a_budget_of_their_own():
    nodes = spread(5)
    rig = repairing(racks=60, budget={"at_once": 2, "repairs": 3}, timeout_s=7200)
    assert len(rig.xid(*nodes).wait(600).performed) == 2
    rig.boot(*(node for _, node in rig.performed)).restart()
    assert len(rig.wait(2900).performed) == 3
    assert len(rig.wait(200).performed) == 4


@pytest.mark.parametrize("end_jobs", [False, True])
def test_after_the_wait_for_jobs_they_are_ended_or_on_call_is_told(end_jobs):
    rig = busy_with_a_lost_gpu(repairing(wait_for_jobs_s=3600, end_jobs=end_jobs))
    assert (rig.wait(3585).scheduler.ended, told(rig)) == ([], [])
    assert (rig.wait(30).scheduler.ended, len(told(rig))) == (["n1"] * end_jobs, 1 - end_jobs)
    assert (len(told(rig.wait(600))), rig.performed) == (1, [])
    assert rig.scheduler.ended == ["n1"] * end_jobs


def test_evidence_is_saved_once_before_the_first_step_and_cannot_stop_it():
    rig = repairing()
    rig.wiring = replace(rig.wiring, tasks={"default": rig.wiring.tasks["default"] | {"evidence"}})
    rig.restart()
    rig.results = {"evidence": Result("failed", "no tool"), "reset": Result("failed")}
    assert steps(rig.xid("n1", kind=MEMORY).wait(30)) == ["evidence", "reset", "reboot"]
    assert rig.hold("n1").mending.evidence == "none was saved: no tool"


def test_a_node_is_not_given_back_in_the_middle_of_its_reboot():
    rig = repairing().xid("n1").wait(30)
    for verb in ("release", "clear"):
        assert "in the middle of a reboot" in rig.command(verb, "n1").detail
    assert "may still happen" in rig.command("reject", "n1").detail
    assert (steps(rig.wait(4000)), rig.drained, told(rig)) == (["reboot"], ["n1"], [])
    rig.command("release", "n1")
    assert rig.drained == []


@pytest.mark.parametrize("kind", [HOT, "gpu.straggler", "gpu.thermal_throttle"])
def test_a_node_that_passes_but_runs_hot_or_slow_stays_out(kind):
    rig = repairing().xid("n1").wait(30)
    rig.running_errands = False
    passed = rig.carry_out(rig.boot("n1").wait(300).hold("n1"))
    rig.pulsing, rig.running_errands = False, True
    rig.wait(15).give(passed)
    assert rig.hold("n1").check.state == "judging"
    rig.pulsing = True
    rig.begin(kind, "n1/gpu2", severity="warning").end(kind, "n1/gpu2").wait(4000)
    assert (steps(rig), rig.drained, rig.hold("n1").gate) == (["reboot"], ["n1"], "person")
    assert f"under its load, n1/gpu2 has {kind}" in told(rig)[0]


def test_a_ticket_from_before_the_check_says_nothing_of_its_load():
    rig = repairing()
    rig.give(finding(rig.topology, rig.now_ms, "n1/gpu1", "gpu.straggler", "warning"))
    assert rig.xid("n1").wait(30).boot("n1").wait(30).drained == []


def test_a_repaired_node_that_cannot_be_checked_is_told_at_once():
    rig = repairing(check=()).xid("n1").wait(30).boot("n1")
    assert (rig.drained, "the site has no check" in told(rig)[0]) == (["n1"], True)


def woken(rig):
    critical = (page for _, page in rig.pages if page.severity == "critical")
    return [(page.kind, page.event) for page in critical if page.event != "update"]


def test_a_site_may_choose_to_sleep_through_what_mends_itself():
    rig = busy_with_a_lost_gpu(repairing(paging={"ticket_when_repaired": True})).wait(7200)
    rig.scheduler.states["n1"] = NodeState("ours")
    assert (rig.wait(60).boot("n1").wait(30).drained, woken(rig)) == ([], [])
    rig.xid("n1").wait(30).boot("n1").wait(30).xid("n1")
    assert woken(rig) == [("rackwatch.repair", "trigger")]


@pytest.mark.parametrize(
    "obstacle",
    [{"steps": ["reset"]}, {"check": ()}, {"mode": "approve"}, {"budget": {"repairs": 0}}],
)
def test_on_call_is_woken_if_it_will_not_mend_itself(obstacle):
    rig = repairing(paging={"ticket_when_repaired": True}, **obstacle).xid("n1")
    assert woken(rig) == [("gpu.lost", "trigger")]


def test_on_call_is_woken_when_a_quiet_repair_is_paused():
    rig = busy_with_a_lost_gpu(repairing(paging={"ticket_when_repaired": True})).wait(60)
    rig.command("pause")
    assert woken(rig) == [("gpu.lost", "trigger")]


@pytest.mark.parametrize("site", [{"check": ()}, {"steps": ["reboot"]}])
def test_taking_a_node_over_resolves_the_page_about_its_repair(site):
    rig = repairing(**site)
    rig.results["check"] = Result("failed")
    assert len(told(rig.xid("n1").wait(30).boot("n1").wait(60))) == 1
    rig.command("reject", "n1")
    assert (rig.wait(4000).drained, rig.state.alerts) == (["n1"], {})


@pytest.mark.parametrize("checking", [False, True])
def test_a_node_that_a_person_has_taken_over_stays_out_through_their_reboots(checking):
    rig = repairing("observe").xid("n1").wait(30)
    if checking:
        rig.running_errands = False
        assert rig.boot("n1").wait(30).hold("n1").check.state == "running"
    assert rig.command("reject", "n1").outcome == "done"
    rig.running_errands = True
    assert (rig.boot("n1").wait(7200).checked, rig.drained) == ([], ["n1"])
    rig.command("clear", "n1")
    assert (rig.wait(60).checked, rig.drained) == (["n1"], [])


def test_a_check_that_fails_after_a_clear_is_told():
    rig = repairing("approve").xid("n1").wait(30)
    rig.results["check"] = Result("failed", "bad memory.")
    rig.command("clear", "n1")
    assert told(rig.wait(60)) == [
        "n1 is not mended: its check failed: bad memory (critical gpu.lost on n1/gpu0)."
    ]


def test_a_leak_is_never_a_ticket_because_its_tray_s_repair_has_paged():
    rig = repairing(paging={"ticket_when_repaired": True})
    rig.results["reboot"] = Result("failed", "no")
    assert woken_for(rig.xid("n1").wait(60)) == {"rackwatch.repair"}
    assert "coolant.leak" in woken_for(rig.begin("coolant.leak", "n1/loop"))


def test_taking_a_quiet_repair_over_wakes_nobody():
    rig = busy_with_a_lost_gpu(repairing(paging={"ticket_when_repaired": True})).wait(60)
    rig.command("reject", "n1")
    assert woken_for(rig.wait(60)) == set()


def test_a_repeat_offender_says_why_it_is_not_checked():
    rig = repairing().begin("node.repeat_offender", "n1/gpu3", severity="warning")
    rig.xid("n1").wait(30).boot("n1").wait(60)
    assert "repeat offender" in rig.hold("n1").detail and "repeat offender" in told(rig)[-1]
