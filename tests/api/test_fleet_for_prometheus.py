"""The fleet in `/metrics`, and the limits of remote read, on a store that is filled by hand."""

import threading
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from rackwatch.api import fleet_metrics, remote_read, stored_series
from rackwatch.api.app import create_app
from rackwatch.api.credentials import Credentials
from rackwatch.api.read_hints import Hints, buckets_for
from rackwatch.control.adapters.protocols import NodeState
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.core.decisions import Decision
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Place
from rackwatch.core.holds import Hold
from rackwatch.core.protobuf import snappy
from rackwatch.core.records import to_json
from rackwatch.core.repairs import Mending, Repair
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import operations
from rackwatch.pipeline.store.samples import points
from tests.support.serving import eventually
from tests.support.stores import DAY, HOUR, MINUTE, block, incident

SITE = {
    "racks": [{"name": "r1", "nodes": "n[1-5]"}],
    "nodes": [{"name": "n5", "state": "retired"}],
}
ODD = 'odd"\\node'


def fill(store):
    now = now_ms()
    silent = {"kind": "node.silent", "severity": "warning"}
    incidents = [
        incident("accepted", holds=("n1",)),
        incident("unlisted", target=f"{ODD}/gpu0", place=Place(ODD), holds=(ODD,), kind="site.own"),
        incident("shared", target="r9", place=Place(rack="r9"), members=("x1", "x2"), **silent),
        incident("shadow", shadow=True, holds=("n4",)),
        incident("over", resolved_ms=now, holds=("n4",)),
    ]
    store.write_decisions(incidents, [])
    steps = (Repair("reset", "failed", now), Repair("reboot", "running", now))
    held = Hold("a", "n2", "node", ("n2",), now, "", state="held", mending=Mending(repairs=steps))
    ended = replace(held, state="ended", mending=Mending(repairs=(Repair("reset", "mended", now),)))
    holds = [
        held,
        replace(ended, id="b", since_ms=now),
        replace(ended, id="c", since_ms=now - 2 * DAY),
    ]
    operations.write(store.database, [Decision(holds={each.id: each for each in holds})])
    rows = [(f"n1/gpu{gpu}", now - 1000 * second, 1) for gpu in (0, 1) for second in range(500)]
    store.write([block(["power_w"], rows)])


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(Site.model_validate(SITE), tmp_path_factory.mktemp("fleet"), ["api"]) as service:
        fill(service.store)
        yield service


@pytest.fixture
def http(service):
    app = create_app(service, Credentials(service.site.server))
    return TestClient(app, base_url="http://localhost")


def scrape(http):
    """By name, without the prefix, and then by the labels' values in the labels' order."""
    found = {}
    for family in text_string_to_metric_families(http.get("/metrics").text):
        samples = {" ".join(each.labels.values()): each.value for each in family.samples}
        found[family.name.removeprefix("rackwatch_")] = samples
    return found


def above_zero(samples):
    return {labels: value for labels, value in samples.items() if value}


def read(http, name="rackwatch_gpu_power_w", matcher_type=0, step_ms=0):
    matcher = {"type": matcher_type, "name": "__name__", "value": name}
    query = {"end_ms": now_ms(), "matchers": [matcher], "hints": {"step_ms": step_ms}}
    request = remote_read.MESSAGES["Request"](queries=[query])
    return http.post("/api/v1/read", content=snappy(request.SerializeToString()))


def test_the_fleet_s_health(service, http, monkeypatch):
    out = {"n3": NodeState("theirs"), "login": NodeState("theirs", has_gpus=False)}
    saved = {"scheduler": to_json(SchedulerReading(0, out))}
    monkeypatch.setattr(service.log, "load", saved.get)
    found = scrape(http)
    opened = {"gpu.lost critical": 1, "site.own critical": 1, "node.silent warning": 1}
    assert above_zero(found["incidents_open"]) == opened
    assert found["incidents_open"]["coolant.leak critical"] == 0
    assert found["node_unfit"] == dict.fromkeys(("n1", "n2", "n3", "x1", "x2", ODD), 1) | {"n4": 0}
    assert set(service.capacity()[0].unfit) == {"n1", "n2", "n3"}
    assert found["rack_nodes"] == {"r1 healthy": 1, "r1 unfit": 3}
    assert (found["nodes_unfit"], found["nodes_drained"]) == ({"": 6}, {"": 1})
    assert above_zero(found["holds_open"]) == {"held": 1}
    repairs = {"failed reset": 1, "running reboot": 1, "mended reset": 1}
    assert above_zero(found["repairs"]) == repairs
    # No controller has run, so nobody knows what is judged.
    assert found["fleet_visible"] == {"store": 1, "coverage": 0}
    assert "rule_devices_judged" not in found


def test_only_the_api_role_speaks_of_the_fleet(service, monkeypatch):
    monkeypatch.setattr(service, "roles", ("detector",))
    app = create_app(service, Credentials(service.site.server))
    assert "fleet_visible" not in scrape(TestClient(app, base_url="http://localhost"))


def test_a_store_that_is_down_is_said_and_is_no_zero(service, http, monkeypatch):
    def refuse(*_, **__):
        raise UnavailableError("the store is down")

    assert "node_unfit" in scrape(http)
    with monkeypatch.context() as patch:
        patch.setattr(service.store.database, "rows", refuse)
        eventually(lambda: not scrape(http)["fleet_visible"]["store"])
        assert not scrape(http).keys() & {"node_unfit", "incidents_open", "nodes_unfit", "repairs"}
        assert (read(http).status_code, read(http).json()["error"]) == (503, "the store is down")
        for name in ("up", "rackwatch_node_unfit"):
            assert read(http, name).status_code == 200
        assert read(http, ".+", matcher_type=2).status_code == 200
    assert "node_unfit" in scrape(http)


def test_a_store_that_hangs_holds_nothing_up(service, http, monkeypatch):
    calls, released, rows = [], threading.Event(), service.store.database.rows

    def hang(sql, **parameters):
        calls.append(sql)
        released.wait()
        return rows(sql, **parameters)

    monkeypatch.setattr(fleet_metrics, "WAIT_S", 0.01)
    monkeypatch.setattr(remote_read, "TIMEOUT_S", 0.05)
    monkeypatch.setattr(service.store.database, "rows", hang)
    try:
        assert [scrape(http)["fleet_visible"]["store"] for _ in range(3)] == [0, 0, 0]
        assert len(eventually(lambda: calls)) == 1
        assert "the store took over" in read(http).json()["error"]
    finally:
        released.set()
    eventually(lambda: "node_unfit" in scrape(http))


@pytest.mark.parametrize(
    ("module", "limit", "most", "words"),
    [
        (stored_series, "MAX_POINTS", 400, "points"),
        (stored_series, "MAX_SERIES", 1, "series"),
        (stored_series, "MAX_METRICS", 0, "metrics"),
        (points, "MAX_ROWS_READ", 999, "stored rows"),
    ],
)
def test_a_read_past_a_limit_is_refused_and_not_cut(http, monkeypatch, module, limit, most, words):
    assert read(http).status_code == 200
    monkeypatch.setattr(module, limit, most)
    for response in (read(http), read(http, step_ms=2000)):
        assert response.status_code == 413
        assert f"{words}, which is the limit; choose fewer" in response.json()["error"]


@pytest.mark.parametrize("later_ms", [0, 1], ids=["Prometheus 2", "Prometheus 3"])
def test_a_long_chart_reads_rollups_and_gets_a_point_for_each_step(later_ms):
    def buckets(window_ms, range_ms, func):
        return buckets_for(Hints(DAY - window_ms + later_ms, 31 * DAY, HOUR, range_ms, func))

    assert buckets(5 * MINUTE, 0, "sum") == (HOUR, (31 * DAY,), "last", True)
    assert buckets(HOUR, HOUR, "max_over_time") == (HOUR, (31 * DAY,), "max", True)
    assert buckets(HOUR, HOUR, "quantile_over_time") == points.EVERY_SAMPLE
