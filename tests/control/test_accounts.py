"""What Rackwatch says that it has done and waits for, against a controller that has done it."""

from dataclasses import replace

import numpy as np
import pytest

from rackwatch.api.accounts import tasks_of
from rackwatch.control.adapters.protocols import NodeState, Result
from rackwatch.control.drains.capacity import unfit_nodes
from rackwatch.core.accounts import of_hold
from rackwatch.core.findings import Renewal
from rackwatch.core.incident_accounts import IncidentAccount, Records
from rackwatch.core.records import Inventory
from tests.control.rig import START_MS, Rig, finding, spread
from tests.models.test_live import Live

CHECK = {"check": ["true"]}
COMMANDS = dict.fromkeys(("reset", "reboot", "power_cycle"), ("true",))


class Told(Rig):
    """Keeps what the store would."""

    def __init__(self, **more):
        self.incidents, self.holds, self.silences = {}, {}, {}
        super().__init__(**{"racks": 12} | more)

    def recorded(self, decision):
        self.incidents |= decision.incidents
        self.holds |= decision.holds
        self.silences |= decision.silences

    def incident(self, target):
        return [each for each in self.incidents.values() if each.target == target][-1]

    def account(self, target):
        pauses = [each for each in self.receipts if each.command.verb == "pause"]
        lists = (list(each.values()) for each in (self.actions, self.holds, self.silences))
        pause = pauses[-1] if self.state.marks.paused_by else None
        records = Records(self.now_ms, *lists, self.receipts, pause)
        incident = self.incident(target)
        cause = self.incidents.get(incident.merged_into)
        return IncidentAccount(incident, records, cause).to_dict()

    def card(self, target):
        return [(each["headline"], *each["targets"]) for each in self.account(target)["parts"]]

    def history(self, target):
        return [each["headline"] for each in self.account(target)["history"]]

    def standing(self, target):
        account = self.hold(target).to_dict()["account"]
        return account["headline"], account["waits_for"]

    def queue(self):
        tasks = tasks_of(list(self.state.holds.values()), list(self.state.open.values()))
        return [(task["target"], task["what"]) for _, task in sorted(tasks)]


def repairing(mode="auto"):
    return Told(repair={"mode": mode, "commands": COMMANDS}, release=CHECK)


def test_a_rejected_drain_says_who_rejected_it_and_why_and_waits_no_more():
    rig = Told(mode="approve").xid("n1")
    assert rig.card("n1/gpu0") == [("Paged",), ("Waiting for approval to drain", "n1")]
    assert rig.account("n1/gpu0")["waits_for"] == "person"
    rig.wait(15).command("reject", "n1")
    account = rig.wait(600).account("n1/gpu0")
    assert account["parts"][1]["detail"].startswith("Rejected by ada: a reason.")
    assert account["waits_for"] == "its fault to clear"
    assert "waits for approval" not in str(account)


def test_the_page_of_an_open_incident_is_not_resolved_by_the_end_of_an_earlier_one():
    rig = Told().xid("n1").wait(15)
    rig.command("release", "n1")
    rig.wait(3600).xid("n1").wait(15)
    assert [event for event, _ in rig.sent() if event != "update"] == [
        "trigger",
        "resolve",
        "trigger",
    ]
    assert rig.card("n1/gpu0") == [("Paged",), ("Drained", "n1")]
    rig.command("clear", "n1")
    assert rig.wait(15).card("n1/gpu0") == [("Paged, and resolved the page",), ("Released", "n1")]


@pytest.mark.parametrize("pagers", [("pager",), ()])
def test_nor_by_the_end_of_a_notice_that_the_scheduler_refused_its_drain(pagers):
    rig = Told(pagers=pagers)
    rig.scheduler.trouble = RuntimeError("no such partition")
    rig.begin("node.misconfigured", "n1").wait(600)
    assert rig.standing("n1") == ("The scheduler refused the drain", "person")
    rig.scheduler.trouble = None
    rig.command("approve", "n1")
    assert [each.notice for each in rig.wait(60).actions.values() if each.type == "resolve"] == [
        "rackwatch.scheduler"
    ]
    assert rig.card("n1") == [("Paged" if pagers else "Would have paged",), ("Drained", "n1")]


@pytest.mark.parametrize("drained", ["n1", "r1"])
def test_a_fault_on_what_a_person_has_drained_tells_of_that_drain(drained):
    rig = Told(paging={"routes": [{"severities": ["warning", "critical"]}]})
    rig.command("drain", drained)
    rig.wait(30).begin("gpu.straggler", "n1/gpu0", "n20/gpu0", severity="warning").wait(60)
    assert rig.card("n1/gpu0")[1:] == [("Drained", drained)]
    assert rig.account("n1/gpu0")["parts"][1]["detail"] == "Drained by ada: a reason."
    assert rig.card("n20/gpu0")[1:] == [("Nothing is drained",)]
    assert {page.target: page.drain for _, page in rig.pages} == {
        "n1/gpu0": f"Drained: {drained}.",
        "n20/gpu0": "Nothing is drained.",
    }


def test_a_second_fault_shares_the_drain_and_its_history_but_not_an_earlier_one():
    rig = Told().xid("n1").wait(15)
    rig.command("clear", "n1")
    rig.wait(600).xid("n1", gpu=1).wait(600).begin("link.down", "n1/ib0", severity="warning")
    assert rig.wait(60).card("n1/ib0")[1:] == [("Drained", "n1")]
    assert [each for each in rig.history("n1/ib0") if "n1" in each.split()] == ["Drained n1"]


def test_a_merged_incident_is_still_failing_until_its_cause_ends():
    rig = Told().xid("n1").wait(15).xid("n1", gpu=1).xid("n1", gpu=2).wait(15)
    account = rig.account("n1/gpu0")
    assert (account["level"], account["headline"]) == ("critical", "Still failing, under its cause")
    assert account["cause"] == rig.incident("n1").id
    assert "Incident resolved" not in rig.history("n1/gpu0")
    rig.command("clear", "n1")
    assert rig.account("n1/gpu0")["headline"] == "Resolved with its cause"


def test_silences_and_a_pause_are_on_the_card_while_they_last_and_in_the_history_for_good():
    rig = Told(mode="approve")
    rig.command("silence", "n[19-20]", for_s=600)
    rig.command("silence", "n1", for_s=60)
    rig.xid("n1").wait(15)
    assert rig.card("n1/gpu0") == [
        ("Did not page",),
        ("Not drained while silenced", "n1"),
        ("Silenced until 2025-06-15 15:07:40 UTC",),
    ]
    assert ".000+00:00" not in str([each["detail"] for each in rig.account("n1/gpu0")["parts"]])
    second = rig.wait(15).command("silence", "r1", for_s=600).command.id
    rig.wait(60).command("unsilence", second)
    rig.wait(15).command("pause")
    rig.wait(15).command("approve", "n1")
    assert rig.card("n1/gpu0") == [
        ("Paged",),
        ("Approved, but drains are paused", "n1"),
        ("Drains and repairs are paused",),
    ]
    rig.wait(15).command("resume")
    assert rig.wait(15).card("n1/gpu0") == [("Paged",), ("Drained", "n1")]
    assert [each.split(" until")[0] for each in rig.history("n1/gpu0") if "pdated" not in each] == [
        "ada: silenced all but leaks on n1",
        "Incident opened",
        "Did not page for n1/gpu0",
        "ada: silenced all but leaks on r1",
        "A silence ran out",
        "Did not page for n1/gpu0",
        "ada: the silence has ended",
        "Paged for n1/gpu0",
        "ada: drains, repairs and automatic releases are paused",
        "ada: approved the drain of n1, once drains are resumed",
        "ada: drains are resumed",
        "Drained n1",
    ]


def test_a_repair_is_told_step_by_step_and_queued_only_while_it_needs_a_person():
    rig = repairing("approve").xid("n1").wait(15)
    rig.command("acknowledge", rig.incident("n1/gpu0").id)
    assert rig.standing("n1") == ("Drained, and waiting for approval to reboot", "person")
    assert rig.queue() == [("n1", "Approve or reject the reboot")]
    rig.scheduler.states["n1"] = NodeState("ours", busy=True)
    rig.wait(15).command("approve", "n1")
    assert rig.standing("n1") == ("Drained, and waiting to reboot", "its jobs to end")
    rig.scheduler.states["n1"] = NodeState("ours")
    assert rig.wait(30).standing("n1") == ("Drained, and rebooting", "proof of the reboot")
    rig.results["check"] = Result("not_run", "no licence")
    assert rig.boot("n1").wait(15).standing("n1")[0] == "Drained, and its check did not run"
    assert rig.queue() == []
    del rig.results["check"]
    assert rig.wait(120).card("n1/gpu0")[1] == ("Released", "n1")


def test_the_queue_has_what_only_a_person_can_move_oldest_first():
    rig = Told(release=CHECK, budgets={"nodes": 3})
    failed, taken, unmended, blocked, slow = spread(5)
    rig.results["check"] = Result("failed", "3 ECC errors")
    rig.xid(failed).wait(15).command("clear", failed)
    rig.wait(30).xid(taken).wait(15).command("reject", taken)
    rig.wait(15).xid(unmended).wait(15).xid(blocked)
    for node in (taken, unmended):
        rig.command("acknowledge", rig.incident(f"{node}/gpu0").id)
    rig.begin("gpu.straggler", f"{slow}/gpu0", severity="warning").wait(30)
    queue = rig.queue()
    assert queue[:3] == [(node, "Mend it, then clear it") for node in (failed, taken, unmended)]
    assert set(queue[3:5]) == {
        (blocked, "Approve or reject the drain"),
        (f"{blocked}/gpu0", "Acknowledge the incident"),
    }
    assert queue[5:] == [(f"{slow}/gpu0", "Acknowledge the ticket")]
    assert rig.standing(failed) == ("Drained, and failed its check", "person")
    assert rig.standing(taken) == ("Drained, and left to a person", "person")
    assert rig.hold(failed).to_dict()["release_warning"] == "Its check failed: 3 ECC errors."


@pytest.mark.parametrize(("release", "waits_for"), [({}, "person"), (CHECK, "its check")])
def test_a_hold_waits_for_a_check_only_where_the_site_has_one(release, waits_for):
    rig = Told(release={"needs": {"gpu.overheating": "check"}, **release})
    rig.begin("gpu.overheating", "n1/gpu0").wait(30).end("gpu.overheating", "n1/gpu0")
    assert rig.wait(400).standing("n1")[1] == waits_for


@pytest.mark.parametrize("rung", [None, "person"])
def test_a_release_after_a_new_card_has_no_warning(rung):
    rig = Told()
    rig.give(finding(rig.topology, START_MS, "n1/gpu0", "gpu.lost", until_renewed=True, rung=rung))
    assert rig.wait(15).hold("n1").to_dict()["release_warning"] == "Its fault has not cleared."
    rig.give(Renewal(rig.now_ms, "n1/gpu0"))
    assert rig.wait(15).hold("n1").to_dict()["release_warning"] is None


def test_a_reboot_alone_keeps_the_warning():
    rig = Told().xid("n1").wait(15).boot("n1").wait(15)
    assert "nothing has shown that it is mended" in rig.hold("n1").to_dict()["release_warning"]


def test_a_leak_that_has_only_dried_keeps_its_warning():
    rig = Told().begin("coolant.leak", "r1").end("coolant.leak", "r1").wait(900)
    assert "nothing has shown that it is mended" in rig.hold("r1").to_dict()["release_warning"]


@pytest.mark.parametrize("until_s", [-3000, 0])
@pytest.mark.parametrize("job", [(), ("slurm:7",)])
def test_a_straggler_in_a_backlog_is_dated_when_it_happened(until_s, job):
    live, times_s = Live(), np.arange(-5400, 1, 10)
    jobs = dict.fromkeys(range(4), job)
    live.give(*live.runtime.add_record(Inventory(START_MS - 5400_000, "n1", jobs=jobs)))
    for gpu in range(4):
        is_slow = (gpu == 1) & (times_s >= -4200) & (times_s <= until_s)
        clocks = np.where(is_slow, 1500, 1900)
        live.send(f"n1/gpu{gpu}", times_s, sm_clock_mhz=clocks, power_w=600, clock_event_reasons=0)
    [incident] = live.run(36).incidents.values()
    assert (incident.kind, incident.resolved_ms is None) == ("gpu.straggler", until_s == 0)
    assert incident.seen_ms == incident.began_ms
    assert -4200 < (incident.began_ms - START_MS) / 1000 < -4000


def test_a_slow_clock_moves_the_plots_and_not_the_date():
    live = Live()
    live.run(30, lambda now_s: live.send("r1", now_s - 3600, leak=1))
    [leak] = (each for each in live.incidents.values() if each.kind == "coolant.leak")
    assert leak.began_ms == leak.opened_ms
    assert 3600_000 <= leak.opened_ms - leak.seen_ms < 3630_000


def test_a_racks_failed_parts_stay_one_open_incident_until_the_last_is_mended():
    rig = Told(racks=20, nodes=3).xid("n1", "n2", "n3").wait(60)
    [before] = rig.state.open.values()
    rig.boot("n1").wait(15).command("release", "n1")
    [after] = rig.wait(600).state.open.values()
    assert (after.id, after.failing) == (before.id, ("r1", "n2/gpu0", "n3/gpu0"))
    assert "n1/" not in after.summary and after.to_dict()["recovered"] == ["n1/gpu0"]
    assert "resolve" not in {page.event for _, page in rig.pages if page.incident == after.id}
    assert sorted(unfit_nodes(rig.topology, [], [after], None)) == ["n2", "n3"]
    assert not rig.boot("n2", "n3").wait(15).state.open


def test_a_new_card_needs_no_warning_after_a_person_has_taken_the_node_over():
    rig = Told().xid("n1").wait(15)
    rig.command("reject", "n1")
    rig.boot("n1").give(Renewal(rig.now_ms, "n1/gpu0"))
    assert rig.wait(15).hold("n1").to_dict()["release_warning"] is None


def test_an_account_goes_by_a_hold_s_fields_and_not_by_its_words():
    rejected, observed = Told(mode="approve").xid("n1"), Told(mode="observe").xid("n1")
    rejected.command("reject", "n1")
    observed.boot("n1").wait(1900)
    unchecked = Told(release={"needs": {"gpu.lost": "check"}}).xid("n1").boot("n1").wait(15)
    holds = [hold for rig in (rejected, observed, unchecked) for hold in rig.holds.values()]
    assert [of_hold(replace(hold, detail="other words")).headline for hold in holds] == [
        "Drain rejected",
        "Would have been drained for a time",
        "Drained until a person clears it",
    ]
