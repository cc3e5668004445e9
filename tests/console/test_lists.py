"""What the console's lists, map and search are given, with no browser."""

import socket
from dataclasses import replace

import pytest

from rackwatch.api.console import cache, search, sight
from rackwatch.api.console.fleet import Roll, read_fleet
from rackwatch.core.findings import Finding, Place
from rackwatch.core.records import Gpu, Inventory
from rackwatch.core.settings.site import Site
from rackwatch.core.times import to_iso
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store.incidents import list_incidents
from rackwatch.pipeline.store.nodes import reported_racks
from tests.support.serving import Serving
from tests.support.stores import HOUR, MINUTE, SECOND, T0, block, incident, running_store

NO_SITE = Topology(Site())
SITE = Topology(Site.model_validate({"racks": [{"name": "r01", "nodes": "n025", "cdu": "cdu1"}]}))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The tests share it, each with names and times of its own."""
    with running_store("embedded", tmp_path_factory.mktemp("lists")) as store:
        yield store


def heat(*rows):
    return block(["temperature_c"], [(f"{node}/gpu0", at_ms, 60) for node, at_ms in rows])


def test_incidents_are_filtered_by_range_rack_severity_and_state(store):
    here, t = {"kind": "site.listed", "place": Place("a1", "ra", "cdua")}, T0 - 9 * HOUR
    long = incident("long", t, "a1", resolved_ms=t + 3 * HOUR, **here)
    brief = incident("brief", t + HOUR, "a1", resolved_ms=t + 2 * HOUR, severity="warning", **here)
    shared = replace(long, id="shared", opened_ms=t + 4 * HOUR, resolved_ms=None, target="cdua")
    shared = replace(shared, place=Place(cdu="cdua"), holds=("ra", "rb"))
    store.write_decisions([long, brief, shared], [])

    def listed(**filters):
        found = list_incidents(store.database, kind="site.listed", **filters).items
        return [each.id for each in found]

    assert listed(start_ms=t + 2 * HOUR + 1, end_ms=t + 4 * HOUR) == ["long"]
    assert listed(start_ms=T0) == listed(racks=["rb"]) == ["shared"]
    assert listed(end_ms=t) == listed(racks=["r' OR 1"]) == []
    assert listed(racks=["ra"]) == listed(racks=["cdua"]) == ["shared", "brief", "long"]
    assert listed(severity="warning") == ["brief"]
    first = list_incidents(store.database, 1, kind="site.listed", resolved_only=True)
    assert first.items == [long]
    assert listed(resolved_only=True, cursor=first.next) == ["brief"]


def on_the_map(store, roll, now_ms):
    database = store.database
    absent = roll.call(database, now_ms)
    fleet = read_fleet(database, NO_SITE, reported_racks(database), now_ms, absent)
    return {node: gpus for group in fleet["groups"] for node, gpus in group["nodes"]}, fleet


def test_a_slow_clock_is_told_from_silence_and_both_stay_on_the_map(store):
    roll, t = Roll(), T0 - 2 * HOUR
    store.write([heat(("well", t), ("mute", t - 100 * SECOND), ("slow", t - 2 * MINUTE))])
    nodes, fleet = on_the_map(store, roll, t)
    assert nodes == {"well": {"gpu0": [60, None, None, None]}, "mute": {}, "slow": {}}
    assert fleet["notes"].keys() == {"mute", "slow"}

    store.write([heat(("slow", t - 110 * SECOND))])
    for later_ms in (10 * SECOND, 20 * SECOND):  # It need not report between each two calls.
        nodes, fleet = on_the_map(store, roll, t + later_ms)
        assert (nodes["slow"], nodes["mute"]) == (nodes["well"], {})
        assert fleet["notes"]["slow"].startswith("It still reports, but about 2 min behind")
        assert fleet["notes"]["mute"].startswith("Its newest reading is dated 09:58:20 UTC")

    store.write([heat(("well", t + 30 * SECOND))])  # It fell silent while nobody was looking.
    nodes, fleet = on_the_map(store, roll, t + 3 * MINUTE)
    assert nodes["well"] == nodes["slow"] == {}


def test_a_node_stays_on_the_map_in_its_rack_for_as_long_as_its_silence_is_open(store):
    silent = incident("silent", T0, "gone", kind="node.silent", place=Place("gone"))
    sign = Finding(T0, "node.silent", "silent node", "m1", Place("m1"), "node.silent", "info", "")
    crowd = incident("crowd", T0, "all", kind="telemetry.fault", place=Place())
    crowd = replace(crowd, members=("m1", "m2"), evidence=(sign,))
    store.write([Inventory(T0, "gone", rack="r9")])
    store.write_decisions([silent, crowd], [])
    _, fleet = on_the_map(store, Roll(), T0 + 20 * HOUR)
    assert {group["name"]: group["nodes"] for group in fleet["groups"]} == {
        "r9": [["gone", {}]],
        "m1+": [["m1", {}], ["m2", {}]],
    }
    assert fleet["notes"]["gone"] == silent.summary
    store.write_decisions([replace(e, resolved_ms=T0, revision=2) for e in (silent, crowd)], [])
    assert on_the_map(store, Roll(), T0 + 20 * HOUR)[0] == {}


@pytest.fixture(scope="module")
def index(store):
    others = [f"x{number}" for number in range(100)]
    store.settle_names(SITE.listing, ["n025", "far.example.org", "loop7", *others], [])
    card = Gpu(2, uuid="GPU-AB12cd34-5678", serial="1652300042")
    store.write(
        [
            block(["power_w"], [(f"n025/gpu{gpu}", T0, 500) for gpu in (1, 2)]),
            block(["flow_lpm"], [("loop7", T0, 80)], kind="loop"),
            Inventory(T0 - 5 * HOUR, "n025", (card,), jobs={2: ("slurm:4711",)}),
            Inventory(T0, "n025", (card,), jobs={2: ("job:ml/train-7b",)}),
        ]
    )
    past = incident("88d89279cc694a8e", target="n025/gpu5", resolved_ms=T0)
    store.write_decisions([past, incident("leak", target="r01", kind="coolant.leak")], [])
    return search.Index(store.database, SITE, T0)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        *((each, "node n025") for each in ("n025", "N025.example.org", "n25", "025", "n025/mlx5")),
        *((each, "gpu n025/gpu2") for each in ("n025/gpu2", "N25/GPU2", "n025/2")),
        *((each, "card n025/gpu2") for each in ("1652300042", "300042", "gpu-ab12CD34", "AB12c")),
        ("n025/gpu5", "gpu n025/gpu5"),
        ("FAR", "node far.example.org"),
        ("x7", "node x7"),
        ("r1", "rack r01"),
        ("loop7", "rack loop7"),
        ("cdu", "cdu cdu1"),
        ("4711", "job slurm:4711"),
        ("train", "job job:ml/train-7b"),
        ("88D8", "incident 88d89279cc694a8e"),
        ("leak", "incident leak"),
    ],
)
def test_the_search_puts_what_was_meant_first(index, text, first):
    found = index.find(text)[0]
    assert f"{found.type} {found.name}" == first


def test_the_search_is_bounded_and_text_stays_text(index):
    assert len(index.find("x")) == search.MOST_FOUND
    for text in ("' OR 1 --", "%", "//", "{text:String}", "\\", "\0", "n026/gpu2"):
        assert index.find(text) == []


def test_it_is_blind_with_no_detector_or_no_gpu_and_a_pagers_trouble_is_not_that():
    idle = {"name": "gpu.hot", "judged": 0, "why": "No GPU readings", "advice": "run the agent"}
    status = {
        "workers": {"writer": {"lag": 9, "trouble": None}},
        "troubles": {"paging": "oncall has refused a page"},
        "coverage": {"nothing_judged": True, "detectors": [idle, {"judged": 4}]},
    }
    seen = sight.describe(status, has_readings=True)
    assert (seen["blind"], seen["troubles"]) == ([], ["Oncall has refused a page."])
    assert [gap["detectors"] for gap in seen["gaps"]] == [["gpu.hot"]]
    status["troubles"]["detectors"] = "a detector is behind"
    assert sight.describe(status, has_readings=False)["blind"] == [
        "A detector is behind.",
        "The store has no GPU's reading from the last 90 s, and is catching up.",
    ]


def test_one_slow_answer_at_a_start_is_not_kept_for_long_but_a_second_is(monkeypatch):
    clock_s = [0]
    monkeypatch.setattr(cache, "time", type("Clock", (), {"monotonic": lambda: clock_s[0]}))

    def make(_):
        clock_s[0] += 3
        return clock_s[0]

    shared, answers = cache.Cache(3, make), []
    for _ in range(3):
        answers.append(shared.get())
        clock_s[0] += 4
    assert answers == [3, 10, 10]


def test_with_the_store_down_every_route_says_so_in_a_sentence(tmp_path):
    needed = {"start": to_iso(T0), "device": "n1/gpu0", "metric": "power_w", "q": "n1"}
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        (tmp_path / "site.yaml").write_text(f"store: {{url: '{url}'}}")
        with Serving(tmp_path, "--config", tmp_path / "site.yaml") as service:
            answers = {}
            for path, methods in service.http.get("/openapi.json").json()["paths"].items():
                if path.startswith("/api/") and "get" in methods:
                    taken = methods["get"].get("parameters", ())
                    query = {
                        each["name"]: needed.get(each["name"], "n1")
                        for each in taken
                        if each["required"] and each["in"] == "query"
                    }
                    answers[path] = service.http.get(path, params=query)
                    misspelt = service.http.get(path, params=query | {"nod": "n1"})
                    assert misspelt.status_code == 400, path
                    assert "there is no parameter 'nod'" in misspelt.json()["error"]
    statuses = {path: answer.status_code for path, answer in answers.items()}
    assert {path for path in statuses if statuses[path] not in (200, 404, 503)} == set()
    assert statuses["/api/v1/console/fleet"] == statuses["/api/v1/incidents"] == 503
    for path, answer in answers.items():
        if answer.status_code == 503:
            assert answer.json()["error"].endswith(" is unavailable: Connection refused"), path
