"""What the console draws: an incident's plots, and the fleet."""

import json
import os
import re
import tracemalloc

import pytest

from rackwatch.api.console.fleet import FRESH_MS, read_fleet
from rackwatch.api.console.plots import Plotter
from rackwatch.api.console.report import render_report
from rackwatch.api.runbooks import runbook_of
from rackwatch.cli.replay import command as replay
from rackwatch.core.errors import InputError
from rackwatch.core.findings import Finding, Place
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import KINDS
from rackwatch.core.records import Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store.nodes import reported_racks
from rackwatch.traces.replay import replay_items
from rackwatch.traces.simulator import Fault, Scenario, Simulation
from tests.support.stores import MINUTE, SECOND, T0, block, running_store

NAN = float("nan")


def plotter(kind, place, target="n1/gpu0"):
    finding = Finding(T0, kind, "self", target, place, kind, "warning", "")
    incident = Incident("id", kind, "warning", target, place, "", T0, evidence=(finding,))
    return Plotter(incident, Topology(Site()))


def test_each_fault_leads_with_its_own_metric_against_peers_and_limits():
    faults = ("low-flow:r01@150", "thermal-throttle:n020/gpu1@150", "ecc-uncorrected:n030/gpu2@150")
    scenario = Scenario(racks=2, duration_s=240, churn=0, faults=tuple(map(Fault.parse, faults)))
    site, items = Simulation(scenario).site, list(Simulation(scenario).run())
    page = render_report(replay_items(items, site), ["run"], reversed(items), Topology(site))
    report = json.loads(re.search(r'id="report">(.*?)</script>', page)[1])
    plots = {i["target"]: report["evidence"][i["id"]]["plots"] for i in report["incidents"]}
    flow, gpus = plots["r01"][:2]
    assert (flow["metric"], flow["limits"]) == ("flow_lpm", {"critical": 40, "warning": 64})
    assert flow["values"][-1] < 40 < 64 < min(flow["values"][0], flow["peers"]["low"][-1])
    assert (gpus["metric"], gpus["peers"]["count"] + bool(gpus["device"])) == ("temperature_c", 72)
    hot = plots["n020/gpu1"][0]
    assert hot["values"][-1] > hot["limits"]["limit"] == 75 > hot["peers"]["high"][-1]
    ecc = plots["n030/gpu2"][0]
    assert (ecc["metric"], ecc["values"][0], ecc["values"][-1]) == ("ecc_uncorrected_total", 0, 1)


def test_peers_are_the_nodes_gpus_or_the_rack_that_telemetry_names():
    readings = [("n1/gpu0", T0, 1000), ("n1/gpu1", T0, 1900), ("n1/gpu2", T0, NAN)]
    readings += [("n2/gpu0", T0, 2000), ("n3/gpu0", T0, 5), ("n1/gpu0", T0 + 6 * MINUTE, 7)]
    for kind, highest in (("gpu.hw_slowdown", 1900), ("gpu.straggler", 2000)):
        made = plotter(kind, Place("n1", "r1"))
        made.add(Inventory(0, "n2", rack="r1"))
        made.add(block(["sm_clock_mhz"], readings))
        [plot] = made.to_dict()["plots"]
        assert (plot["values"], plot["peers"]["low"], plot["peers"]["high"]) == (
            [1000],
            [1900],
            [highest],
        )


def test_a_silent_node_is_shown_by_one_of_its_gpus():
    made = plotter("node.silent", Place("n1"), "n1")
    made.add(block(["power_w"], [("n1/gpu1", T0, 2), ("n1/gpu0", T0, 1)]))
    [plot] = made.to_dict()["plots"]
    assert (plot["device"], plot["values"]) == ("n1/gpu0", [1])


def test_a_plotters_memory_does_not_grow_with_the_telemetry():
    made = plotter("gpu.lost", Place("n1"))
    piece = block(["power_w"], [("n1/gpu0", T0 - ms, 300) for ms in range(10_000)])
    made.add(piece)
    tracemalloc.start()
    for _ in range(100):
        made.add(piece)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < piece.values.nbytes
    assert set(made.to_dict()["plots"][0]["values"]) == {300}


def test_the_fleet_merges_sources_drops_old_readings_and_places_every_node(tmp_path):
    topology = Topology(Site.model_validate({"racks": [{"name": "r1", "nodes": "a,b"}]}))
    heat = [("a/gpu0", T0 - SECOND, 50), ("a/gpu0", T0, 61.6), ("b/gpu0", T0 - FRESH_MS - 1, 70)]
    heat += [(f"{node}/gpu0", T0, 40) for node in ("c", "x10", "x9")]
    power = block(["power_w"], [("a/gpu0", T0 + SECOND, 700)], source="other")
    with running_store("embedded", tmp_path) as store:
        said = [Inventory(T0, node, rack="r2") for node in "ac"]
        store.write([block(["temperature_c"], heat), power, *said])
        fleet = read_fleet(store.database, topology, reported_racks(store.database), T0)
    groups = {group["name"]: dict(group["nodes"]) for group in fleet["groups"]}
    assert {name: list(nodes) for name, nodes in groups.items()} == {
        "r1": ["a", "b"],
        "r2": ["c"],
        "x9+": ["x9", "x10"],
    }
    assert groups["r1"] == {"a": {"gpu0": [62, None, 700, None]}, "b": {}}


def test_every_kind_has_a_runbook_in_the_form_that_the_console_shows():
    for kind in KINDS:
        labels = [re.match(r"- \*\*(\w+):\*\* ", line) for line in runbook_of(kind).splitlines()]
        assert labels and all(labels), kind


def test_html_is_refused_before_the_replay_if_it_would_fail_or_do_harm(tmp_path):
    recording, pipe = tmp_path / "run.csv", tmp_path / "pipe"
    recording.write_text("timestamp,node,gpu,power_w\n")
    os.mkfifo(pipe)
    for file, html, cause in [
        (recording, recording, "would overwrite it"),
        (recording, tmp_path / "none" / "out.html", "a directory that exists"),
        (pipe, tmp_path / "out.html", "reads it twice"),
    ]:
        with pytest.raises(InputError, match=cause):
            replay([file], html=html)
