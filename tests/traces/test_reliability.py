"""The report, on what the real controller records, against figures worked out by hand."""

import csv
import io
from html.parser import HTMLParser

import pytest

from rackwatch.core.findings import Finding, Place
from rackwatch.core.records import Gpu, Inventory
from rackwatch.pipeline.store import operations
from rackwatch.pipeline.store.reliability import read_period
from rackwatch.traces.reliability.figures import summarise
from rackwatch.traces.reliability.formats import as_csv, as_html, as_text
from tests.control.rig import IN_SERVICE, START_MS, Rig
from tests.support.stores import HOUR, MINUTE, block, emptied, incident, running_store

FLOW, MEMORY = "coolant.low_flow", "gpu.memory_failing"
START = START_MS // MINUTE * MINUTE
END = START + 10 * HOUR
NEAR = {"abs": 0.1}  # The rig's clock moves 15 s at a time.


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(opened):
    """Eight racks of two nodes of four GPUs."""
    gpus = [(f"n{node}/gpu{i}", START, 50) for node in range(1, 17) for i in range(4)]
    opened.roll_up(emptied(opened).write([block(["temperature_c"], gpus)]))
    return opened


class Cluster(Rig):
    def __init__(self, **actions):
        self.decisions = []
        super().__init__(racks=8, nodes=2, **actions)

    def recorded(self, decision):
        self.decisions.append(decision)

    def incident_on(self, target):
        return next(each.id for each in self.state.open.values() if each.target == target)

    def save(self, store):
        incidents = [each for decision in self.decisions for each in decision.incidents.values()]
        actions = [each for decision in self.decisions for each in decision.actions.values()]
        store.write_decisions(incidents, actions)
        operations.write(store.database, self.decisions)
        return store


def tables(store, start_ms=START, end_ms=END):
    """Each section's rows by their names; a row of one figure is that figure."""
    report = summarise(read_period(store.database, start_ms, end_ms))
    return {
        section["name"]: {
            name: cells[0] if len(cells) == 1 else cells for name, *cells in section["rows"]
        }
        for section in report["sections"]
    }


def test_a_drain_costs_the_node_s_gpus_until_a_person_resumes_it_in_the_scheduler(store):
    cluster = Cluster().xid("n1", kind=MEMORY).wait(3600)
    cluster.scheduler.states["n1"] = IN_SERVICE
    found = tables(cluster.wait(15).wait(120).boot("n1").wait(480).save(store))
    assert cluster.listed("release") == []
    assert found["lost"] == {MEMORY: pytest.approx(4, **NEAR)}
    assert found["availability"] == pytest.approx(
        {"availability_pct": 99.375, "gpus": 64, "gpu_hours": 640, "gpu_hours_lost": 4}, abs=0.02
    )
    failures = found["failures"]
    assert (failures["failures"], failures["hours_between_failures"]) == (1, 10)
    assert (failures["gpu_hours_between_failures"], failures["repairs"]) == (640, 1)
    assert failures["mean_hours_to_repair"] == pytest.approx(1, abs=0.01)
    assert found["planned"] == found["holds"] == {}


def test_observe_mode_s_plans_are_kept_apart_from_what_happened(store):
    found = tables(Cluster(mode="observe").xid("n1").wait(60).save(store))
    assert found["lost"] == {"gpu.lost": pytest.approx(10, **NEAR)}  # The one GPU did go.
    assert found["planned"] == {"gpu.lost": [1, pytest.approx(40, **NEAR)]}
    assert found["holds"]["n1"][:3] == ["planned", "gpu.lost", 1]
    assert (found["failures"]["repairs"], found["failures"]["mean_hours_to_repair"]) == (0, None)


def test_a_drain_that_waits_for_approval_costs_nothing(store):
    found = tables(Cluster(mode="approve").xid("n1", kind=MEMORY).wait(60).save(store))
    assert found["lost"] == found["planned"] == {}
    assert found["holds"]["n1"][0] == "waiting"


def test_a_node_in_a_drained_rack_counts_once_and_outlasts_the_rack(store):
    cluster = Cluster().begin(FLOW, "r1").wait(900).xid("n1", kind=MEMORY).wait(900)
    cluster.end(FLOW, "r1").wait(2400)
    assert cluster.drained == ["n1"]
    found = tables(cluster.save(store))
    assert found["lost"] == pytest.approx({MEMORY: 4 * 9, FLOW: 8 * 1}, **NEAR)
    assert list(found["holds"]) == ["n1"]


def test_only_the_part_of_a_hold_within_the_period_counts(store):
    cluster = Cluster()
    cluster.command("drain", "n3")
    cluster.wait(60).save(store)
    store.roll_up(
        store.write([block(["power_w"], [(f"n1/gpu{i}", END - HOUR, 1) for i in range(4)])])
    )
    found = tables(store, END - 2 * HOUR)
    assert found["lost"] == {
        "operator": 8
    }  # It has sent nothing since, so it is taken to be like n1.
    assert found["availability"]["availability_pct"] == 50


def test_a_silent_node_is_down_and_a_shadow_incident_is_not(store):
    silent = {"kind": "node.silent", "severity": "warning", "resolved_ms": START + 2 * HOUR}
    incidents = [
        incident("a", START + HOUR, "r1", members=("n1", "n2"), place=Place(rack="r1"), **silent),
        incident("b", START, "n5/gpu0", shadow=True),
        incident("c", START, "n6/gpu0", merged_into="a"),
    ]
    store.write_decisions(incidents, [])
    found = tables(store)
    assert found["lost"] == {"node.silent": 8}
    assert found["failures"]["failures"] == 0


def test_a_node_that_was_silent_throughout_is_still_of_the_fleet(store):
    store.write([Inventory(START - HOUR, "old", (Gpu(0), Gpu(1)))])
    silent = {"kind": "node.silent", "severity": "warning"}
    store.write_decisions([incident(name, START, name, **silent) for name in ("old", "login")], [])
    found = tables(store)
    assert (found["lost"], found["availability"]["gpus"]) == ({"node.silent": 20}, 66)


def test_the_latest_verdict_decides_what_is_noise(store):
    cluster = Cluster(mode="observe").xid("n1", "n3", "n5", kind=MEMORY).wait(60)
    cluster.begin("gpu.straggler", "n7/gpu0", severity="warning").wait(60)
    for target, real in [("n1", True), ("n1", False), ("n3", True)]:
        cluster.command("verdict", cluster.incident_on(f"{target}/gpu0"), real=real)
    found = tables(cluster.save(store))
    assert list(found["rules"].items()) == [
        (MEMORY, [3, 1, 1, 1, 50]),
        ("gpu.straggler", [1, 0, 0, 1, None]),
    ]
    assert found["failures"]["failures"] == 2


def test_jobs_count_once_each(store):
    slow = {"kind": "gpu.straggler", "severity": "warning"}
    incidents = [
        incident("a", START, jobs=("7", "8")),
        incident("b", START, jobs=("8",), **slow),
        incident("c", START, jobs=("9",), kind="gpu.application_error", severity="info"),
    ]
    store.write_decisions(incidents, [])
    assert list(tables(store)["jobs"].items()) == [
        ("(all)", [2, 2, 1, "gpu.lost gpu.straggler"]),
        ("8", [1, 2, 1, "gpu.lost gpu.straggler"]),
        ("7", [1, 1, 1, "gpu.lost"]),
    ]


def test_each_throttled_moment_has_one_cause_and_power_capping_has_none(store):
    masks = [0x20] * 6 + [0x48] * 6 + [0x88] * 12 + [0x08] * 30 + [0x04] * 60
    rows = [("n1/gpu0", START + 30_000 * n, mask) for n, mask in enumerate(masks)]
    store.roll_up(store.write([block(["clock_event_reasons"], rows)]))
    found = tables(store)
    assert found["throttled"] == {"thermal": 0.1, "power brake": 0.1, "hardware slowdown": 0.25}
    assert found["availability"]["availability_pct"] == 100


def test_time_before_the_history_is_not_uptime(store):
    assert tables(store, START - 100 * HOUR)["availability"]["gpu_hours"] == 640
    empty = summarise(read_period(emptied(store).database, START, END))
    assert empty["start"] == empty["end"]
    assert "Availability % n/a" in " ".join(as_text(empty).split())


class ResultPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_text_from_telemetry_stays_text(store):
    jobs = ("=1+1", " @SUM(A1)", "-2", 'a","b;=1', "<script>x</script>&amp;", "\x9b2J")
    finding = Finding(START, "<img src=x>", "s", "n1/gpu0", Place("n1"), "gpu.lost", "critical", "")
    store.write_decisions([incident("a", START, jobs=jobs, evidence=(finding,))], [])
    report = summarise(read_period(store.database, START, END))

    rows = list(csv.DictReader(io.StringIO(as_csv(report))))
    assert {row["item"] for row in rows if row["section"] == "jobs"} == {
        *("(all)", "'=1+1", "' @SUM(A1)", "'-2", 'a","b;=1', "<script>x</script>&amp;", " 2J")
    }
    assert [row["value"] for row in rows if row["item"] == "gpu_hours_lost"] == ["10.0"]
    page = ResultPage(as_html(report))
    assert not page.tags & {"script", "img"}
    assert {"<script>x</script>&amp;", "<img src=x>"} <= set(page.texts)
    assert as_text(report).replace("\n", "").isprintable()


def test_the_share_mended_unaided_and_the_time_from_fault_to_return(store):
    repair = {"mode": "auto", "commands": {"reboot": "reboot"}}
    cluster = Cluster(repair=repair, release={"check": "diagnose"}, budgets={"floor_nodes": 9})
    cluster.xid("n1").wait(720).boot("n1").wait(30)
    cluster.xid("n3").wait(1440).boot("n3").wait(30)
    cluster.xid("n5", "n7").wait(3600)  # Neither comes back from its reboot.
    cluster.command("release", "n5")
    cluster.command("drain", "n9")
    cluster.wait(15).save(store)
    found = tables(store)
    assert found["mended"] == {
        "nodes_drained": 4,
        "mended_unaided": 2,
        "returned_otherwise": 1,
        "still_out": 1,
        "mended_unaided_pct": 50,
    }
    assert found["returns"] == {
        "all": pytest.approx([3, 0.4, 0.533, 1], abs=0.01),
        "unaided": pytest.approx([2, 0.3, 0.3, 0.4], abs=0.01),
        "otherwise": pytest.approx([1, 1, 1, 1], abs=0.01),
    }
    assert found["repairs"] == {"reboot": [4, 2, 2, 0, 0]}
    later = tables(store, START + HOUR)
    assert (later["mended"]["mended_unaided_pct"], later["repairs"]) == (0, {})
    assert later["returns"]["all"] == found["returns"]["otherwise"]
