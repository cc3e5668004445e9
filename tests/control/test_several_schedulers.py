"""One controller, with r1 (n1, n2) under `hpc`, r2 (n3, n4) under `k8s`, and r3 under neither."""

from types import SimpleNamespace

import pytest

from rackwatch.cli.doctor import _check_node
from rackwatch.control.adapters.protocols import NodeState, TryLater
from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from tests.control.rig import FakeScheduler, Rig

NODES = [f"n{number}" for number in range(1, 7)]
SSH = {"type": "ssh"}
REPAIRS = {"repair": {"mode": "auto"}}


def site(placed=("hpc", "k8s", None), hpc=(), k8s=(), top=None, **actions):
    racks = [
        {"name": f"r{i + 1}", "nodes": NODES[2 * i : 2 * i + 2], "scheduler": name}
        for i, name in enumerate(placed)
    ]
    schedulers = {"hpc": {"type": "slurm", **dict(hpc)}, "k8s": {"type": "kubernetes", **dict(k8s)}}
    actions = {"mode": "auto", "budgets": {"floor_nodes": 6}, **actions}
    return parse(
        Site, {"racks": racks, "schedulers": schedulers, "scheduler": top, "actions": actions}
    )


class Several(Rig):
    """Both schedulers list every node."""

    def __init__(self, **changes):
        super().__init__(3, 2)
        self.hpc, self.k8s = FakeScheduler(NODES), FakeScheduler(NODES)
        self.schedulers = {"hpc": self.hpc, "k8s": self.k8s}
        self.reload(site(**changes))
        self.wait(15)

    def states(self):
        return {target: hold.state for target, hold in self.state.holds.items()}

    def noticed(self):
        return [each.detail for each in self.receipts if each.command.target]


class Stateless(FakeScheduler):
    def nodes(self):
        return None


def test_a_node_is_drained_only_through_its_own_scheduler():
    rig = Several()
    rig.k8s.states["n1"] = NodeState("theirs")
    rig.wait(15).xid("n1", "n3", "n5").wait(60)
    assert (rig.hpc.changes, rig.k8s.changes) == ([("drain", "n1")], [("drain", "n3")])
    assert rig.hold("n5").detail == "the site file names no scheduler for n5"


def test_one_that_is_down_stops_nothing_on_another_and_lifts_nothing():
    rig = Several(k8s={"run_on_node": SSH}, **REPAIRS).xid("n1")
    rig.hpc.readable = False
    rig.wait(300).xid("n2", "n3").wait(60)
    assert ("reboot", "n3") in rig.performed
    rig.boot("n3").wait(120)
    assert rig.k8s.changes == [("drain", "n3"), ("release", "n3")]
    assert rig.states() == {"n1": "held", "n2": "waiting"}
    [page] = [page for _, page in rig.pages if page.target == "n2/gpu0"]
    assert "the scheduler hpc's state is not known: no answer" in page.drain
    rig.restart()
    rig.hpc.readable = True
    assert rig.wait(90).states() == {"n1": "held", "n2": "held"}
    assert (rig.hold("n1").retakes, rig.noticed()) == (0, [])


def test_the_page_about_failing_drains_names_their_scheduler():
    rig = Several()
    rig.k8s.trouble = TryLater("no route")
    rig.xid("n1", "n3").wait(90)
    [page] = [page for _, page in rig.pages if page.kind == "rackwatch.scheduler"]
    assert "k8s: no route" in page.summary
    assert (page.members, rig.hpc.having("ours")) == (("n3",), ["n1"])


def test_one_that_reports_no_state_stands_beside_one_that_does():
    rig = Several(run_on_node=SSH, **REPAIRS)
    rig.schedulers["k8s"] = hook = Stateless(NODES)
    rig.wait(15).xid("n1", "n3").wait(60)
    assert (hook.having("ours"), rig.states()) == (["n3"], {"n1": "held", "n3": "held"})
    assert rig.hold("n3").mending.repair.guard == "approval"
    assert {node for _, node in rig.performed} == {"n1"}
    rig.command("drain", "n2")
    rig.hpc.states["n2"] = NodeState("in_service")
    assert rig.wait(30).noticed()[-1] == "n2 was resumed in the scheduler hpc"


def test_a_budget_counts_each_scheduler_s_own_nodes_even_while_it_is_down():
    rig = Several(budgets={"floor_nodes": 2, "held_pct": 100})
    rig.hpc.states |= dict.fromkeys(("n1", "n3", "n4"), NodeState("theirs"))
    rig.wait(15).hpc.readable = False
    rig.wait(15).xid("n3").xid("n4")
    assert (rig.k8s.having("ours"), rig.hold("n4").guard) == (["n3"], "out")


def test_only_its_own_scheduler_s_hold_excuses_a_node_s_silence():
    rig = Several()
    rig.hpc.states |= dict.fromkeys(("n1", "n3"), NodeState("theirs"))
    view = rig.wait(15).controller.view
    assert [view.is_away(node) for node in ("n1", "n3", "n5")] == [True, False, False]


def test_a_held_rack_that_moves_is_drained_in_its_new_scheduler():
    rig = Several().begin("coolant.low_flow", "r1").xid("n1").wait(15)
    holds = {target: hold.id for target, hold in rig.state.holds.items()}
    rig.k8s.states.clear()  # Its nodes have yet to join.
    rig.reload(site(("k8s", "k8s", None)))
    assert rig.wait(60).states() == {"r1": "waiting", "n1": "waiting"}
    assert "the scheduler k8s has no node of r1" in rig.hold("r1").detail
    assert "its drain in hpc is left for a person to lift" in rig.noticed()[0]
    rig.restart()
    rig.k8s.states |= dict.fromkeys(NODES, NodeState("in_service"))
    assert rig.wait(60).k8s.having("ours") == ["n1", "n2"]
    assert {target: hold.id for target, hold in rig.state.holds.items()} == holds
    rig.command("release", "r1")
    assert (rig.wait(30).k8s.having("ours"), rig.hpc.having("ours")) == (["n1"], ["n1", "n2"])


def test_a_move_while_the_controller_is_away_is_no_resume():
    rig = Several().xid("n1")
    rig.reload(site(("k8s", "k8s", None)))
    rig.restart(after_s=600)
    assert (rig.wait(30).k8s.having("ours"), rig.hold("n1").scheduler) == (["n1"], "k8s")


def test_a_hold_goes_on_as_it_was_when_its_scheduler_gets_a_name():
    rig = Rig(3, 2).xid("n1").wait(15)
    before = rig.hold("n1")
    rig.schedulers = {"hpc": rig.scheduler, "k8s": FakeScheduler(NODES)}
    rig.reload(site())
    hold = rig.wait(60).hold("n1")
    assert (hold.id, hold.since_ms, hold.retakes) == (before.id, before.since_ms, 0)
    rig.command("release", "n1")
    assert rig.wait(15).scheduler.changes == [("drain", "n1"), ("release", "n1")]


def test_a_node_that_leaves_a_held_rack_for_another_scheduler_s_is_left_alone():
    rig = Several().begin("coolant.low_flow", "r1")
    given = site().model_dump(exclude_defaults=True)
    given["racks"][0]["nodes"], given["racks"][1]["nodes"] = ["n1"], ["n2", "n3", "n4"]
    rig.reload(parse(Site, given))
    rig.wait(60).command("release", "r1")
    assert (rig.wait(30).hpc.having("ours"), rig.k8s.changes, rig.states()) == (["n2"], [], {})


@pytest.mark.parametrize(
    ("shared", "ways"),
    [
        (SSH, ["ssh", "ssh", "ssh"]),
        ({"type": "srun"}, ["srun", None, None]),
        ({"type": "kubernetes", "image": "x"}, [None, "kubernetes", None]),
    ],
)
def test_the_shared_way_to_a_node_serves_only_the_schedulers_that_it_fits(shared, ways):
    found = map(site(run_on_node=shared).run_on_node, ("hpc", "k8s", "default"))
    assert [each and each.type for each in found] == ways
    assert site(k8s={"run_on_node": SSH}, run_on_node=shared).run_on_node("k8s").type == "ssh"


@pytest.mark.parametrize(
    ("node", "found"), [("n3", (True, "k8s (kubernetes)")), ("n5", (False, "none can drain n5"))]
)
def test_doctor_says_which_scheduler_a_node_has(node, found):
    checks = _check_node(SimpleNamespace(site=site(), node=node), SimpleNamespace(gpus=()), [])
    [check] = [each for each in checks if each.name == "scheduler"]
    assert (check.ok, check.detail.partition(";")[0]) == found


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"racks": [{"name": "r1", "scheduler": "hcp"}]}, "did you mean 'hpc'"),
        ({"racks": [{"name": "r1", "scheduler": "hpc"}]}, "list them"),
        (
            {"scheduler": {"type": "slurm"}, "schedulers": {"default": {"type": "slurm"}}},
            "that is the name of `scheduler`",
        ),
        (
            {"actions": {"run_on_node": SSH}, "scheduler_names": {"n3": "n1"}},
            "ssh may take n1 and n3 for one host",
        ),
    ],
)
def test_a_site_file_that_is_unclear_is_refused(changes, problem):
    with pytest.raises(InputError, match=problem):
        parse(Site, site().model_dump(exclude_defaults=True) | changes)


def test_each_failing_scheduler_has_its_own_page():
    rig = Several()
    rig.hpc.trouble = rig.k8s.trouble = TryLater("no route")
    rig.xid("n1").wait(90).xid("n3").wait(90)
    pages = [page.members for _, page in rig.pages if page.kind == "rackwatch.scheduler"]
    assert pages == [("n1",), ("n3",)]
    assert "no scheduler for n5" in rig.command("drain", "n5").detail
