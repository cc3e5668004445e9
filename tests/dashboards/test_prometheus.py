"""A real Prometheus that scrapes a real service and reads from it, and the dashboard on both."""

import re
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from rackwatch.api.remote_read import MAX_REQUEST_BYTES, MESSAGES
from rackwatch.core.decisions import Decision
from rackwatch.core.holds import Hold
from rackwatch.core.protobuf import snappy, unsnappy
from rackwatch.core.records import Event, Inventory
from rackwatch.core.repairs import Mending, Repair
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import open_store, operations
from tests.docs.pages import examples
from tests.services.prometheus import PrometheusServer
from tests.support.grafana import ALL_BOARDS, View
from tests.support.serving import Serving, eventually
from tests.support.stores import DAY, HOUR, MINUTE, block

BOARD = ALL_BOARDS["overview"]
PANELS = {panel["title"]: panel for panel in BOARD["panels"]}
SITE = {"racks": [{"name": "r1", "nodes": "n[1-2]"}, {"name": "r2", "nodes": "n3"}]}
GPUS = ("n1/gpu0", "n1/gpu1", "n2/gpu0", "n3/gpu0", "stray/gpu0")
METRICS = ("temperature_c", "power_w", "utilization_pct", "sm_clock_mhz", "pcie_replays_total")
POWER = "rackwatch_gpu_power_w"
WATTS = np.random.default_rng(0).integers(300, 700, 1800).astype(float)  # For each second.


def readings(start_ms, devices=GPUS):
    """Half an hour at 1 Hz, between the whole seconds. Each GPU draws a watt more than the last."""
    rows = [
        (device, start_ms + 1000 * second + 500, 60, watts + number, 90, 1900, second)
        for number, device in enumerate(devices)
        for second, watts in enumerate(WATTS)
    ]
    return block(METRICS, rows)


def store_history(directory, start_ms, long_ago_ms):
    """As earlier runs left it: rollups alone of a month ago, and `N3` as a spelling of n3."""
    times = range(start_ms, start_ms + 30 * MINUTE, 10_000)
    odd = ["fan_rpm{device=sda,side=a,b}", "fan_rpm{side=right}", "odd name", "odd-name"]
    items = [
        readings(long_ago_ms, GPUS[:1]),
        readings(start_ms, [*GPUS[:3], "N3/gpu0", GPUS[4]]),
        block(
            ["flow_lpm", "supply_temperature_c"], [("r1", t, 40, 25) for t in times], kind="loop"
        ),
        block(odd, [("n1", at, 1, 2, 3, 4) for at in times], kind="host"),
        block(["power_w"], [(GPUS[0], start_ms + 500, 1)], "another source"),
        Inventory(start_ms, "stray", rack="its own"),
    ]
    repaired = Hold("h", "n1", "node", ("n1",), start_ms, "", state="ended", since_ms=start_ms)
    repaired = replace(repaired, mending=Mending(repairs=(Repair("reset", "mended", start_ms),)))
    with closing(open_store(StoreSettings(), store_directory(directory))) as store:
        spellings = "('N3', 'n3'), ('n3', 'n3'), ('n1', 'n1'), ('n2', 'n2'), ('stray', 'stray')"
        store.database.command(f"INSERT INTO spellings (spelling, name) VALUES {spellings}")
        store.roll_up(store.write(items))
        operations.write(store.database, [Decision(holds={repaired.id: repaired})])
        store.expire(long_ago_ms + DAY, 0)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Prometheus has the manual's settings, and external labels as most do."""
    directory = tmp_path_factory.mktemp("prometheus")
    start_ms = now_ms() // MINUTE * MINUTE - 30 * MINUTE
    long_ago_ms = start_ms // HOUR * HOUR - 30 * DAY
    store_history(directory / "data", start_ms, long_ago_ms)
    (directory / "site.yaml").write_text(yaml.safe_dump(SITE))
    with Serving(directory, "--config", directory / "site.yaml") as service:
        [text] = examples("grafana.md", "yaml", "Through Prometheus")
        config = yaml.safe_load(text.replace("127.0.0.1:8460", service.url.partition("//")[2]))
        config["global"] = {"scrape_interval": "1s", "external_labels": {"cluster": "west"}}
        with PrometheusServer(directory / "prometheus", config) as prometheus:
            service.send(*(Event(now_ms(), f"{node}/gpu0", "xid.79") for node in ("n2", "stray")))
            times = {"start_s": start_ms // 1000, "long_ago_s": long_ago_ms // 1000}
            yield SimpleNamespace(service=service, prometheus=prometheus, **times)


def values(world, expression, **parameters):
    [series] = world.prometheus.query(expression, **parameters)
    return [float(value) for _, value in series.get("values") or [series["value"]]]


def labels(world, selector):
    return [each["metric"] for each in world.prometheus.query(selector, time=world.start_s + 60)]


def test_every_second_comes_back_with_its_time(world):
    [series] = world.prometheus.query(
        f'{POWER}{{device="n1/gpu0"}}[30m]', time=world.start_s + 1800
    )
    assert series["metric"] == {
        "__name__": POWER,
        **{"device": "n1/gpu0", "node": "n1", "gpu": "0", "rack": "r1"},
    }
    expected = [[world.start_s + second + 0.5, f"{watts:g}"] for second, watts in enumerate(WATTS)]
    assert series["values"] == expected


@pytest.mark.parametrize(
    ("matchers", "expected"),
    [
        ('node="n1"', GPUS[:2]),
        ('node!="n1"', GPUS[2:]),
        ('node=~"n|n2|n3"', GPUS[2:4]),
        ('device!~"n./gpu0"', (GPUS[1], GPUS[4])),
        ('rack="r1", gpu="0"', (GPUS[0], GPUS[2])),
        ('rack="r2"', GPUS[3:4]),
        ('rack="its own"', GPUS[4:]),
        ('cdu="", absent!="x"', GPUS),
        ('rakc="r1"', ()),
        ('absent=~".+"', ()),
        ('job="rackwatch"', ()),
        ('node=~"(.*)*(.*)*(.*)*x"', ()),
        ("""node="n1') OR 1=1 --\\\\" """, ()),
        ("""gpu="0') OR 1=1 --\\\\" """, ()),
    ],
)
def test_matchers_choose_as_prometheus_s_own_do(world, matchers, expected):
    found = labels(world, f"{POWER}{{{matchers}}}")
    assert sorted(each["device"] for each in found) == list(expected)


def test_any_stored_metric_has_a_name_and_keeps_its_labels(world):
    found = labels(world, '{__name__=~"rackwatch_host_(fan|odd).*"}')
    shared = {"device": "n1", "node": "n1", "rack": "r1"}
    fan, odd = (
        {"__name__": f"rackwatch_host_{name}", **shared} for name in ("fan_rpm", "odd_name")
    )
    expected = [fan | {"exported_device": "sda", "side": "a,b"}, fan | {"side": "right"}]
    expected += [odd | {"metric": "odd name"}, odd | {"metric": "odd-name"}]
    assert len(found) == len(expected)
    assert all(each in found for each in expected)
    assert labels(world, 'rackwatch_host_fan_rpm{side="right"}') == [expected[1]]
    assert labels(world, '{node="n1"}') == []
    listed = world.prometheus.ask("series", **{"match[]": f'{POWER}{{rack="r1"}}'})["data"]
    assert [each["device"] for each in listed] == list(GPUS[:3])


@pytest.mark.parametrize(
    ("first_s", "last_s", "step_s", "window_s"),
    [(600, 1800, 300, 120), (607, 1790, 15, 40), (613, 1700, 420, 90)],
)
def test_thinning_changes_no_answer(world, first_s, last_s, step_s, window_s):
    """The first reads rollups, and raw samples for the last minutes."""
    span = {"start": world.start_s + first_s, "end": world.start_s + last_s, "step": step_s}
    windows = [WATTS[end - window_s : end] for end in range(first_s, last_s + 1, step_s)]
    selector = f'{POWER}{{device="n1/gpu0"}}'
    assert values(world, selector, **span) == [window[-1] for window in windows]
    for name, work in {"max": max, "min": min, "avg": np.mean, "sum": sum, "count": len}.items():
        found = values(world, f"{name}_over_time({selector}[{window_s}s])", **span)
        assert found == pytest.approx(list(map(work, windows))), name


def test_rates_subqueries_and_offsets(world):
    at, selector = world.start_s + 1200, f'{POWER}{{device="n1/gpu0"}}'
    for window in ("30s", "15m"):
        rate = f'rate(rackwatch_gpu_pcie_replays_total{{device="n1/gpu0"}}[{window}])'
        assert values(world, rate, time=at) == pytest.approx([1])
    assert values(world, f"{selector} - {selector} offset 7s", time=at) == [
        WATTS[1199] - WATTS[1192]
    ]
    inner = f"sum_over_time(abs({selector})[95s:10s])"
    assert values(world, inner, time=at) == [sum(WATTS[1109:1200:10])]
    forced = inner.replace("{", '{resolution="raw",')
    assert values(world, forced, start=at, end=at + 60, step=60)[0] == sum(WATTS[1109:1200:10])


def test_rollups_serve_where_the_samples_have_expired(world):
    at = world.long_ago_s + 1800
    assert values(world, f"{POWER}[30m]", time=at) == list(WATTS[59::60])
    assert values(world, f"max_over_time({POWER}[30m])", time=at) == [max(WATTS)]
    month = {"start": at - 3600, "end": world.start_s, "step": 7200}
    means = values(world, f"avg_over_time({POWER}[2h])", **month)
    assert means == pytest.approx([WATTS.mean()])
    minutes = values(world, f'{POWER}{{gpu="1",resolution="1m"}}[30m]', time=world.start_s + 1800)
    assert minutes == list(WATTS[59::60] + 1)


def request(*matchers, **more):
    listed = [{"type": kind, "name": name, "value": value} for kind, name, value in matchers]
    query = {"end_ms": 2**63 - 1, "start_ms": -(2**63), "matchers": listed}
    return snappy(MESSAGES["Request"](queries=[query], **more).SerializeToString())


OURS = (0, "__name__", POWER)
REFUSALS = {
    "Snappy": (b"\xff\x01not snappy", 400),
    "ReadRequest": (snappy(b"\x0a\x7fshort"), 400),
    "SAMPLES": (request(OURS, accepted_response_types=[1]), 400),
    "matcher's type": (request(OURS, (4, "node", "n1")), 400),
    "matcher on 'node'": (request(OURS, (2, "node", "(")), 400),
    "resolution": (request(OURS, (0, "resolution", "5m")), 400),
    "100 matchers": (request(*[OURS] * 101), 413),
    "decompressed": (snappy(bytes(MAX_REQUEST_BYTES + 1)), 413),
    "the body is larger": (bytes(MAX_REQUEST_BYTES + 1), 413),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_bad_request_gets_a_reason(world, words):
    body, status = REFUSALS[words]
    response = world.service.http.post("/api/v1/read", content=body)
    assert (response.status_code, words in response.json()["error"]) == (status, True), (
        response.text
    )


def test_a_client_may_give_no_hints_and_ask_for_all_time(world):
    response = world.service.http.post("/api/v1/read", content=request(OURS, (0, "gpu", "1")))
    [result] = MESSAGES["Response"].FromString(unsnappy(response.content, 2**20)).results
    [series] = map(MESSAGES["Series"].FromString, result.series)
    assert [sample.value for sample in series.samples] == list(WATTS + 1)


@pytest.fixture(scope="module")
def scraped(world):
    """Once both faults, and the detectors' first count, are in Prometheus."""
    world.service.send(block(["temperature_c"], [("n2/gpu1", now_ms(), 60)]))
    world.service.settle()
    ready = "rackwatch_nodes_unfit == 2 and on () sum(rackwatch_holds_open) == 2"
    eventually(lambda: world.prometheus.query(f"{ready} and on () rackwatch_rule_devices > 0"))
    return world


def shown(world, title):
    """The panel's series over the last hour, asked for as Grafana asks."""
    [target], end_s = PANELS[title]["targets"], now_ms() / 1000
    step_s = View(0, HOUR).step_s(PANELS[title])
    expression = target["expr"].replace("$node", "n1").replace("$__interval", f"{step_s}s")
    if target["instant"]:
        return world.prometheus.query(expression)
    if "_over_time" in expression:  # Aligned, the others would end before the first scrape.
        end_s -= end_s % step_s
    return world.prometheus.query(expression, start=end_s - 3600, end=end_s, step=step_s)


@pytest.mark.parametrize("title", PANELS)
def test_each_panel_has_data(scraped, title):
    found = shown(scraped, title)
    assert found
    named = re.findall(r"{{(\w+)}}", PANELS[title]["targets"][0].get("legendFormat", ""))
    assert all(series["metric"].keys() >= set(named) for series in found)


def test_the_figures_are_the_fleet_s(scraped):
    figures = {"Critical incidents": "2", "Nodes unfit": "2", "Nodes drained": "0"}
    assert {title: shown(scraped, title)[0]["value"][1] for title in figures} == figures
    assert sorted(each["metric"]["node"] for each in shown(scraped, "Unfit nodes")) == [
        "n2",
        "stray",
    ]
    racks = {s["metric"]["rack"]: s["values"][0][1] for s in shown(scraped, "Hottest GPU by rack")}
    assert racks == {"r1": "60", "r2": "60", "its own": "60"}


def test_the_variable_offers_every_node(world):
    variable = BOARD["templating"]["list"][1]
    found = world.prometheus.query(re.fullmatch(r"query_result\((.+)\)", variable["query"])[1])
    lines = ['{{node="{node}"}} 1 0'.format(**each["metric"]) for each in found]
    offered = sorted(re.search(variable["regex"].strip("/"), line)[1] for line in lines)
    assert offered == ["n1", "n2", "n3", "stray"]
