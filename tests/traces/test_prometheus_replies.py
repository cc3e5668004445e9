"""What Thanos, Mimir, VictoriaMetrics and each version of Prometheus ask and answer."""

import json
from contextlib import closing
from urllib.parse import parse_qsl, urlsplit

import pytest

from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.settings.sources import FederateSettings
from rackwatch.traces.prometheus_server import PrometheusServer
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.prometheus_json import Caveats, QueryReply
from rackwatch.traces.replay import replay_files
from tests.collectors.endpoints import NOW, make, web_server
from tests.support.serving import run_rackwatch

NAME = "DCGM_FI_DEV_GPU_TEMP"
SERIES = {"metric": {"__name__": NAME, "Hostname": "n1", "gpu": "0"}, "values": [[NOW / 1e3, "60"]]}


class Server:
    """A query API with one sample. `more` is added to each reply."""

    def __init__(self):
        self.names, self.more, self.range_ends = [NAME], {}, "1"
        self.requests, self.ranges = [], []

    def __call__(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        self.requests.append((query, request.headers))
        if url.path in ("/metrics", "/federate"):
            return 200, f'{NAME}{{gpu="0"}} 60\n'
        if url.path.endswith("/values"):
            data = self.names
        elif url.path.endswith("/query_range"):
            self.ranges.append(query["query"])
            data = {"resultType": "matrix", "result": [SERIES]}
        elif self.range_ends:
            data = {"resultType": "vector", "result": [{"value": [60, self.range_ends]}]}
        else:
            return 422, {"status": "error", "error": "no subqueries"}
        return 200, {"status": "success", "data": data, **self.more}


@pytest.fixture
def server():
    server = Server()
    with web_server(server) as server.url:
        yield server


def read(url, **settings):
    """The warnings."""
    warnings = []
    parsed = parse(FederateSettings, {"url": url, **settings})
    with closing(PrometheusServer(parsed, Hints(), warnings.append)) as reader:
        reader.survey(NOW, NOW + 60_000)
        list(reader.read(NOW, NOW + 60_000))
    return warnings


def test_whole_replies_are_asked_for(server):
    server.more = {"isPartial": False, "warnings": [], "infos": ["PromQL info: not a counter"]}
    assert read(server.url) == []
    asked = {(q["partial_response"], q["deny_partial_response"]) for q, _ in server.requests}
    assert asked == {("false", "1")}


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"warnings": ["store east is down"]}, "store east is down"),
        ({"isPartial": True}, "is partial"),
    ],
)
def test_a_backtest_says_once_that_replies_were_partial(server, more, words):
    server.more = more
    span = ("--start", "2027-01-15T08:00:00Z", "--end", "2027-01-15T08:01:00Z")
    result = run_rackwatch("backtest", "--json", "--prometheus", server.url, *span)
    [warning] = json.loads(result.stdout)["coverage"]["warnings"]
    assert words in warning and server.url in warning


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_warnings_are_found_wherever_the_text_is_cut(size):
    decoy = {"metric": {"warnings": "[", "note": '"isPartial": true'}, "value": [1, "2"]}
    reply = {
        "isPartial": True,
        "data": {"result": [decoy]},
        "warnings": ['a {"metric": ]', "b\x1b"],
    }
    text, warnings = json.dumps(reply, indent=1), []
    parser = QueryReply(Caveats(warnings.append))
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    assert len([samples for piece in pieces for samples in parser.feed(piece)]) == 1
    assert [each.rpartition("warned: ")[2] for each in warnings[1:]] == [
        """'a {"metric": ]'""",
        r"'b\x1b'",
    ]
    assert "is partial" in warnings[0] and not parser.cut_short


def test_a_saved_reply_s_warnings_reach_the_report(tmp_path):
    data = {"resultType": "matrix", "result": [SERIES]}
    path = tmp_path / "reply.json"
    path.write_text(json.dumps({"status": "success", "data": data, "warnings": ["east is down"]}))
    [warning] = replay_files([path], Site(), Hints()).warnings
    assert warning == f"{path}: the reply may be partial, as the server warned: 'east is down'"


def test_a_flood_of_warnings_is_cut_short(server):
    server.more = {"warnings": [f"store {number} is down" for number in range(500)]}
    warnings = read(server.url)
    assert len(warnings) == 11 and warnings[-1].endswith("there were more warnings")


@pytest.mark.parametrize(("ends", "range_ms"), [("2", 29_999), ("1", 30_000), (None, 30_000)])
def test_each_instant_lies_in_one_step(server, ends, range_ms):
    server.range_ends = ends
    read(server.url)
    assert server.ranges[0].endswith(f"[{range_ms}ms])")


def test_health_series_are_fetched_and_the_rest_of_node_exporter_is_not(server):
    health = ["DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_CLOCK_EVENTS_COUNT"]
    health += ["nvidia_smi_gpu_info", "node_boot_time_seconds", "node_infiniband_link_downed_total"]
    server.names = [*health, "up", "node_cpu_seconds_total", "node_filesystem_free_bytes"]
    read(server.url)
    assert [query.split('"')[1] for query in server.ranges] == health


def test_headers_are_sent_by_a_backtest_and_by_both_sources(server, tmp_path):
    key = tmp_path / "key"
    key.write_text("first\n")
    settings = {"headers": {"X-Scope-OrgID": 42}, "header_files": {"X-Api-Key": str(key)}}
    read(server.url, **settings)
    for name, url in (("scrape", f"{server.url}/metrics"), ("federate", server.url)):
        [source] = make(name, {name: [{"url": url, **settings}]})
        with closing(source):
            source.read(NOW)
            key.write_text(f"after {name}")
            source.read(NOW + 1000)
    sent = [(headers["x-scope-orgid"], headers["x-api-key"]) for _, headers in server.requests]
    keys = [*["first"] * 4, "after scrape", "after scrape", "after federate"]
    assert sent == [("42", each) for each in keys]
    key.write_text("two\nlines")
    with pytest.raises(UnavailableError, match="one line") as refusal:
        read(server.url, **settings)
    assert "two\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"headers": {"authorization": "Bearer x"}}, "keep credentials out"),
        ({"headers": {"X-A": "1"}, "header_files": {"x-a": "f"}}, "set twice"),
        ({"token_file": "t", "header_files": {"Authorization": "f"}}, "set twice"),
        ({"headers": {"X A": "1"}}, "headers"),
        ({"headers": {"X-A": "1\nX-B: 2"}}, "headers"),
    ],
)
def test_wrong_headers_are_refused(server, settings, words):
    with pytest.raises(InputError, match=words):
        read(server.url, **settings)


def test_a_missing_tenant_is_explained():
    refusal = pytest.raises(InputError, match=r"'no org id'.*X-Scope-OrgID in `headers`")
    with web_server(lambda _: (401, "no org id\n")) as url, refusal:
        read(url)
