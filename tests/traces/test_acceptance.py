"""The test of a rack: who is tested, what the service saw, and each node's verdict."""

import json
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from rackwatch.api import loads as load_routes
from rackwatch.control.adapters.protocols import NodeState, Result
from rackwatch.core.findings import Place
from rackwatch.core.holds import Hold
from rackwatch.core.records import Allocation
from rackwatch.core.repairs import Check
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.traces.acceptance import checks, tables
from rackwatch.traces.acceptance.verdicts import decide
from rackwatch.traces.replay import replay_items
from rackwatch.traces.sections import as_html, as_text
from rackwatch.traces.simulator import Fault, Scenario, Simulation, jobs
from tests.support.stores import HOUR, MINUTE, T0, block, emptied, incident, running_store

END = T0 + 10 * MINUTE
PASSED = Result("done")
RACK = {"name": "r1", "nodes": "n[1-9]", "cdu": "c1"}
METRICS = ("temperature_c", "power_w", "power_limit_w", "sm_clock_mhz")


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(opened):
    return emptied(opened)


def load_of(store, site, troubles=(), lags=None):
    """What the route says, in a service whose workers have these lags."""
    lags = dict.fromkeys(("detector", "controller", "history"), 0) if lags is None else lags
    service = SimpleNamespace(
        store=store,
        site=site,
        topology=Topology(site),
        troubles=lambda: dict(troubles),
        runners={name: SimpleNamespace(lag=lambda n=lag: n) for name, lag in lags.items()},
    )
    [route] = load_routes.routes(service).routes
    return route.endpoint(site.racks[0].name, T0, END)


def readings(node, watts=900, celsius=60, until_ms=END):
    times = range(T0, until_ms, 10_000)
    return block(METRICS, [(f"{node}/gpu0", at, celsius, watts, 1200, 2000) for at in times])


def not_passed(report):
    nodes = (each for each in report["nodes"] if each["verdict"] != "passed")
    return {each["node"]: (each["verdict"], each["reasons"][0]) for each in nodes}


def test_the_detectors_find_three_bad_nodes_in_a_cold_rack_under_an_even_load(store, monkeypatch):
    def even(_, time_s, now, speed):
        one, on = np.ones(len(speed)), np.full(len(speed), float(time_s >= 20))
        return jobs.Work(on, 0 * one, 0 * one, on, on, one, one)

    monkeypatch.setattr(jobs.Jobs, "_share_out", even)
    faults = ("cold-plate:n002/gpu1@0", "starved-tray:n003@0", "straggler:n004/gpu2@0")
    plan = {"interval_s": 5, "churn": 0, "job_names": False, "start_ms": T0}
    simulation = Simulation(Scenario(faults=tuple(map(Fault.parse, faults)), **plan))
    items = list(simulation.run(600))
    store.write(items)
    store.write_decisions(replay_items(items, simulation.site).incidents, [])
    load = load_of(store, simulation.site)
    report = decide(dict.fromkeys(load["nodes"], PASSED), {}, load)
    assert {node: why.partition(":")[0] for node, (_, why) in not_passed(report).items()} == {
        "n002": "gpu.cooling_degraded",
        "n003": "gpu.cooling_degraded",
        "n004": "gpu.straggler",
    }
    assert report["counts"] == {"passed": 15, "failed": 3, "not_run": 0}
    assert report["nodes"][2]["peak_c"] > report["median"]["peak_c"] + 3


def test_a_node_that_was_not_judged_does_not_pass(store):
    site = parse(Site, {"racks": [RACK]})
    store.write([readings(f"n{n}", celsius=60 + n) for n in (1, 5, 6, 7, 8, 9)])
    store.write([readings("n2", watts=170), readings("n3", until_ms=T0 + 5 * MINUTE)])
    blind = {"kind": "telemetry.fault", "severity": "warning", "place": Place("n5", "r1")}
    mended = incident("b", T0 - HOUR, "n1/gpu0", kind="gpu.overheating", resolved_ms=T0 + MINUTE)
    store.write_decisions([incident("a", T0, "n5/gpu0", **blind), mended], [])
    told = {"version": 1, "verdict": "passed", "items": [], "gpus": [{}, {"serial": "<b>"}]}
    results = {f"n{n}": PASSED for n in range(1, 9)} | {
        "n6": Result("done", "", f"Welcome\n{{ to n6\n{json.dumps(told, indent=1)}\n{{}}\nBye"),
        "n7": Result("not_run", "no dcgmi"),
    }
    load = load_of(store, site)
    report = decide(results, {"n9": "busy"}, load)
    assert {node: why for node, (_, why) in not_passed(report).items()} == {
        "n2": "its check passed, but it never loaded its GPUs",
        "n3": "its check passed, but the readings of n3/gpu0 stopped before the end",
        "n4": "its check passed, but the service has no GPU telemetry from it for that time; "
        "check its agent and clock",
        "n5": "its check passed, but its readings are in doubt: It's gone",
        "n6": "its check passed, but the service heard from only 1 of its 2 GPUs",
        "n7": "its check did not run: no dcgmi",
        "n9": "not tested: busy",
    }
    assert (report["verdict"], report["counts"]["failed"]) == ("not_run", 0)
    assert report["median"] == {"peak_c": 65.5, "power_w": 900, "clock_mhz": 2000}
    shown = tables.heading(report), tables.sections(report)
    assert "n8 passed 600 68 2.5 900 0 2,000 0" in " ".join(as_text(*shown).split())
    assert "<td>&lt;b&gt;</td>" in as_html(*shown)
    assert decide({"n1": PASSED}, {}, load)["verdict"] == "passed"
    assert decide({"n1": PASSED}, {}, load | {"not_judged": "why"})["verdict"] == "not_run"


def test_faults_fail_the_nodes_that_they_name_and_the_plant_s_fail_the_rack(store):
    def opened(name, target, kind, place, severity="warning", at_ms=T0 + MINUTE, **more):
        return incident(name, at_ms, target, kind=kind, severity=severity, place=place, **more)

    store.write([readings(f"n{n}") for n in range(1, 10)])
    incidents = [
        opened("a", "leaf1", "link.errors", Place(switch="leaf1"), members=("n1/mlx5_0",)),
        opened("b", "n2", "node.misconfigured", Place("n2", "r1"), "critical", T0 - HOUR),
        opened("c", "n3/gpu0", "gpu.overheating", Place("n3", "r1"), resolved_ms=END - MINUTE),
        opened("d", "n4/gpu0", "gpu.application_error", Place("n4", "r1")),
        opened("e", "c1", "coolant.pump", Place(cdu="c1")),
        opened("f", "r2", "coolant.low_flow", Place(rack="r2", cdu="c1")),
    ]
    store.write_decisions(incidents, [])
    load = load_of(store, parse(Site, {"racks": [RACK]}))
    results = dict.fromkeys(load["nodes"], PASSED) | {"n5": Result("unknown", "it hung")}
    report = decide(results, {}, load)
    assert (list(not_passed(report)), report["counts"]["failed"]) == (["n1", "n2", "n3", "n5"], 4)
    assert [each["id"] for each in report["faults"]] == ["e"]
    assert decide({"n9": PASSED}, {}, load)["verdict"] == "failed"


@pytest.mark.parametrize(
    ("after_s", "service", "is_judged"),
    [
        (5, {}, False),
        (20, {"troubles": {"paging": "no pager"}}, True),
        (20, {"lags": {}}, False),  # The detectors are in other processes.
        (120, {"lags": {}}, True),
        (120, {"lags": {"history": 1}}, False),
        (120, {"troubles": {"detectors": "behind"}}, False),
    ],
)
def test_the_service_says_when_it_has_judged(opened, monkeypatch, after_s, service, is_judged):
    monkeypatch.setattr(load_routes, "service_ms", lambda: END + 1000 * after_s)
    load = load_of(opened, parse(Site, {"racks": [RACK | {"nodes": "unheard"}]}), **service)
    assert (load["not_judged"] is None) == is_judged


class Pods:
    list_jobs_s = None

    def nodes(self):
        states = dict.fromkeys(("n1", "n2", "n3"), NodeState("in_service"))
        states |= dict.fromkeys(("n4.example.org", "n5"), NodeState("ours"))
        return states | {"n6": NodeState("ours", busy=True), "n7": NodeState("theirs")}

    def jobs(self):
        return {"n3": [Allocation("a", 0, ())], "n2": [Allocation("b", 0, (), end_ms=1)]}


def test_a_rack_is_planned_by_its_own_scheduler_s_names_and_jobs():
    racks = [
        {"name": "r1", "nodes": "west-[3,5]", "scheduler": "k8s"},
        {"name": "r2", "nodes": "n5"},
    ]
    given = {"racks": racks, "scheduler_names": {"west-3": "n3", "west-5": "n5"}}
    given |= {"scheduler": {"type": "slurm"}, "schedulers": {"k8s": {"type": "kubernetes"}}}
    site = parse(Site, given)
    plan = checks.plan(Topology(site), site.racks[0], Pods(), [], in_service=True)
    assert plan == ({"west-5": "n5"}, {"west-3": "jobs still run there"})


@pytest.mark.parametrize(("in_service", "more"), [(False, []), (True, ["n1", "n8"])])
def test_a_busy_node_is_never_tested_and_one_in_service_only_by_leave(in_service, more):
    states = [{"name": "n[2-3]", "state": "commissioning"}, {"name": "n9", "state": "retired"}]
    site = parse(Site, {"racks": [RACK], "nodes": states, "scheduler": {"type": "kubernetes"}})
    hold = Hold("h", "n5", "node", ("n5",), 0, "", state="held", check=Check("running", 0, 0))
    plan = checks.plan(Topology(site), site.racks[0], Pods(), [hold.to_dict()], in_service)
    assert sorted(plan.tested.values()) == sorted(["n2", "n4.example.org", "n7", *more])
    assert plan.refused["n3"] == plan.refused["n6"] == "jobs still run there"
    assert in_service or "rackwatch drains add r1" in plan.refused["n1"]
    assert "n9" not in plan.refused


def test_the_checks_run_together_and_an_interruption_stops_them():
    together, stopped = threading.Barrier(3, timeout=30), []

    def check(task, stop):
        together.wait()
        if task.node == "n1":
            raise KeyboardInterrupt
        stopped.append(stop.wait(30) and task.as_json)

    with pytest.raises(KeyboardInterrupt):
        checks.run(check, {node: node for node in ("n1", "n2", "n3")}, 60)
    assert stopped == [True, True]


def test_a_far_hotter_node_does_not_pass_for_want_of_time_to_judge_it(store):
    site, times = parse(Site, {"racks": [RACK]}), range(END - 3 * MINUTE, END, 10_000)
    heat_c = {f"n{n}": 84 if n == 2 else 63 for n in range(1, 10)}
    rows = [(f"{n}/gpu0", at, c, 900, 1200, 2000) for n, c in heat_c.items() for at in times]
    store.write([block(METRICS, rows)])
    report = decide(dict.fromkeys(heat_c, PASSED), {}, load_of(store, site))
    [(node, (verdict, why))] = not_passed(report).items()
    assert (node, verdict, "21 °C over" in why) == ("n2", "not_run", True)
