"""The report, on what the real controller records, against figures worked out by hand."""

import csv
import io
from html.parser import HTMLParser

import pytest

from rackwatch.core.findings import Finding, Place
from rackwatch.core.records import Gpu, Inventory
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.pipeline.store import operations
from rackwatch.traces.reliability.formats import as_csv, as_html, as_text
from tests.control.rig import IN_SERVICE, START_MS, Rig
from tests.support.reports import notes_of, report_of, tables_of
from tests.support.stores import DAY, HOUR, MINUTE, block, emptied, incident, running_store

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
    """Eight racks of two nodes of four GPUs, read every ten minutes."""
    return hear(emptied(opened), [f"n{node}" for node in range(1, 17)])


def hear(store, nodes, start_ms=START, end_ms=END, every_ms=10 * MINUTE):
    gpus = [f"{node}/gpu{index}" for node in nodes for index in range(4)]
    rows = [(gpu, at_ms, 50) for at_ms in range(start_ms, end_ms, every_ms) for gpu in gpus]
    store.roll_up(store.write([block(["temperature_c"], rows)]))
    return store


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


def tables(store, start_ms=START, end_ms=END, **more):
    return tables_of(report_of(store, start_ms, end_ms, **more))


def test_a_drain_costs_the_node_s_gpus_until_a_person_resumes_it_in_the_scheduler(store):
    cluster = Cluster().xid("n1", kind=MEMORY).wait(3600)
    cluster.scheduler.states["n1"] = IN_SERVICE
    found = tables(cluster.wait(15).wait(120).boot("n1").wait(480).save(store))
    assert cluster.listed("release") == []
    assert found["lost"] == {MEMORY: pytest.approx(4, **NEAR)}
    wanted = {"availability_pct": 99.375, "gpus": 64, "gpu_hours": 640, "gpu_hours_lost": 4}
    assert {name: found["availability"][name] for name in wanted} == pytest.approx(wanted, abs=0.02)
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


def test_only_the_part_of_a_hold_within_the_period_counts(opened):
    cluster = Cluster()
    cluster.command("drain", "n3")
    cluster.wait(60).save(hear(emptied(opened), ["n1"]))
    found = tables(opened, END - 2 * HOUR)
    assert found["lost"] == {"operator": 8}  # It has sent nothing, so it is taken to be like n1.
    assert found["availability"]["availability_pct"] == 50


def test_a_silent_node_is_down_while_it_is_unheard_and_a_shadow_incident_is_nothing(opened):
    store = hear(hear(emptied(opened), ["n5"]), ["n1", "n2"], end_ms=START + HOUR)
    hear(hear(store, ["n1"], START + 90 * MINUTE), ["n2"], START + 2 * HOUR)
    silent = {"kind": "node.silent", "severity": "warning", "resolved_ms": START + 2 * HOUR}
    incidents = [
        incident("a", START + HOUR, "r1", members=("n1", "n2"), place=Place(rack="r1"), **silent),
        incident("b", START, "n5/gpu0", shadow=True),
    ]
    store.write_decisions(incidents, [])
    found = tables(store)
    assert (found["lost"], found["unknown"]) == ({"node.silent": 4 * 0.5 + 4 * 1}, {})
    assert (found["failures"]["failures"], list(found["incidents"])) == (0, ["a"])


def test_a_gpu_is_lost_from_its_loss_and_once_under_both_its_names(store):
    def finding(hour, target, kind="gpu.lost"):
        return Finding(START + hour * HOUR, "r", "s", target, Place("n1"), kind, "critical", "")

    evidence = finding(8, "n1/0000:01:00"), finding(8, "n1/gpu0"), finding(1, "n1/gpu1", MEMORY)
    store.write_decisions([incident("a", START + HOUR, evidence=evidence)], [])
    found = tables(store)
    assert (found["lost"], found["availability"]["gpus"]) == ({"gpu.lost": 2}, 64)


def test_a_gpu_that_joined_or_left_counts_for_its_time_unless_the_site_file_lists_it(opened):
    store = hear(hear(emptied(opened), ["n1"]), ["late"], START + 6 * HOUR)
    hear(store, ["gone"], end_ms=START + 3 * HOUR)
    found = tables(store)["availability"]
    assert (found["gpu_hours"], found["availability_pct"]) == (4 * (10 + 4 + 3), 100)
    assert (found["gpus"], found["gpus_that_joined"], found["gpus_that_left"]) == (12, 4, 4)

    site = parse(Site, {"racks": [{"name": "r1", "nodes": "n1,gone,never"}]})
    report = report_of(store, START, END, site)
    assert tables_of(report)["unknown"] == {"gone": 4 * 7}
    assert "leaves out 1 of the site file's nodes" in notes_of(report)["availability"]


def test_a_gap_at_either_end_of_the_period_is_unknown_and_not_a_joining_or_a_leaving(opened):
    store = hear(hear(emptied(opened), ["n1"]), ["n2"], START + 2 * HOUR, END - HOUR)
    hear(
        hear(store, ["n2"], START - 3 * DAY, START - 3 * DAY + HOUR),
        ["n2"],
        END + DAY,
        END + DAY + 1,
    )
    assert tables(store, now_ms=END + 2 * DAY)["unknown"] == {"n2": 4 * (2 + 1)}


def test_a_period_in_which_nothing_was_heard_is_not_measured(store):
    report = report_of(store, END + DAY, END + DAY + HOUR)
    found, notes = tables_of(report), notes_of(report)
    assert found["availability"]["availability_pct"] is found["failures"]["failures"] is None
    assert found["unknown"] == {"(every node at once)": 64}
    for name in ("availability", "lost", "throttled", "failures", "incidents", "rules"):
        assert notes[name].startswith("Not measured")


@pytest.mark.parametrize(("every_s", "unknown_s"), [(1, 200), (20, 200), (60, 240), (90, 180)])
def test_a_gap_is_measured_to_about_a_reading(opened, every_s, unknown_s):
    store = hear(emptied(opened), ["n1"], START, START + 540_000, 1000 * every_s)
    back_ms = START + 1000 * (540 + unknown_s)
    hear(store, ["n1"], back_ms, START + 30 * MINUTE, 1000 * every_s)
    found = tables(store, end_ms=START + 30 * MINUTE)["unknown"]
    assert found == {"(every node at once)": pytest.approx(4 * unknown_s / 3600, abs=every_s / 900)}


def test_the_newest_readings_count_before_they_have_rollups(opened):
    rows = [("n1/gpu0", at_ms, 50) for at_ms in range(START, START + 90_000, 1000)]
    emptied(opened).write([block(["temperature_c"], rows)])
    assert tables(opened, end_ms=START + 95_000)["availability"]["availability_pct"] == 100
    assert tables(opened, end_ms=START + 180_000)["availability"]["availability_pct"] == 50


def test_a_long_list_of_incidents_is_cut_and_says_so(store):
    store.write_decisions([incident(str(n), START + n, kind=MEMORY) for n in range(501)], [])
    report = report_of(store, START, END)
    found = tables_of(report)
    assert (found["incident_totals"]["(all)"][0], len(found["incidents"])) == (501, 500)
    assert "first 500 of 501" in notes_of(report)["incidents"]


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
    assert found["availability"]["gpu_hours_lost"] == 0
    assert "only 1 of 64 GPUs" in notes_of(report_of(store, START, END))["throttled"]


def test_time_before_the_history_is_not_uptime(store):
    assert tables(store, START - 100 * HOUR)["availability"]["gpu_hours"] == 640
    empty = report_of(emptied(store), START, END)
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
    report = report_of(store, START, END)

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
