"""Remote write to a real `serve`: by hand, and from a real Prometheus and a real vmagent."""

import itertools
import json
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import zstandard

from rackwatch.core.protobuf import snappy
from rackwatch.core.times import now_ms
from tests.collectors.endpoints import web_server
from tests.services import free_ports
from tests.services.daemons import Daemons, program
from tests.services.prometheus import PrometheusServer
from tests.support.remote_write import V2, body, dcgm, field, message, scrape, varint
from tests.support.serving import Serving, eventually

TOKENS = {
    "all": {"rights": ["ingest", "read"]},
    "reader": {"rights": ["read"]},
    "n5": {"rights": ["ingest"], "speaks_for": "nodes", "owners": "n5"},
}
WRITTEN = "x-prometheus-remote-write-samples-written"


def secret(name):
    return name.ljust(32, "x")


class Exporter:
    """A stand-in for dcgm-exporter on one node. A sender with several shards splits each scrape."""

    def __init__(self, node):
        self._node, self._count, self.xid = node, itertools.count(), 0

    def __call__(self, _):
        samples = scrape(1000 * next(self._count), self._node)
        samples += [(dcgm("XID_ERRORS", self._node, 2), 0, self.xid)] * bool(self.xid)
        lines = []
        for labels, _, value in samples:
            name = labels.pop("__name__")
            own = (f'{k}="{v}"' for k, v in labels.items() if k not in ("instance", "job"))
            lines.append(f"{name}{{{','.join(own)}}} {value}\n")
        return 200, "".join(lines)


class Vmagent(Daemons):
    def __init__(self, directory, config, url):
        super().__init__(directory)
        (directory / "scrape.yml").write_text(json.dumps(config))
        self._url = url

    def start(self):
        self.launch(
            "vmagent",
            program("vmagent"),
            f"-httpListenAddr=127.0.0.1:{free_ports(1)[0]}",
            f"-promscrape.config={self.directory}/scrape.yml",
            f"-remoteWrite.url={self._url}",
            f"-remoteWrite.bearerToken={secret('all')}",
            f"-remoteWrite.tmpDataPath={self.directory}/queue",
            "-remoteWrite.maxRowsPerBlock=5",
        )


def scraping(url):
    job = {"job_name": "dcgm", "static_configs": [{"targets": [url.removeprefix("http://")]}]}
    return {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The real senders start first, and have been scraping while the other tests ran."""
    home = tmp_path_factory.mktemp("write")
    for name in TOKENS:
        (home / name).write_text(secret(name))
    tokens = {name: {"file": name, **own} for name, own in TOKENS.items()}
    metrics = {"gpu": {"power_w": [{"name": "acme_power_mw", "scale": 0.001}]}}
    (home / "acme.yaml").write_text(json.dumps({"version": 1, "metrics": metrics}))
    server = {"tokens": tokens, "mappings": ["acme.yaml"]}
    (home / "site.yaml").write_text(json.dumps({"server": server}))
    listen = f"127.0.0.1:{free_ports(1)[0]}"
    exporters, url = {"p1": Exporter("p1"), "v1": Exporter("v1")}, f"http://{listen}/api/v1/write"
    with ExitStack() as stack:
        p1, v1 = (stack.enter_context(web_server(each)) for each in exporters.values())
        queue = {"min_shards": 3, "batch_send_deadline": "2s"}
        to = {"url": url, "authorization": {"credentials": secret("all")}, "queue_config": queue}
        stack.enter_context(PrometheusServer(home / "p", scraping(p1) | {"remote_write": [to]}))
        service = Serving(home, "--config", home / "site.yaml", "--listen", listen)
        service.http.headers["authorization"] = f"Bearer {secret('all')}"
        stack.enter_context(service)
        stack.enter_context(Vmagent(home, scraping(v1), url))
        yield SimpleNamespace(service=service, exporters=exporters)


def write(site, content, token="all", encoding="snappy", kind="application/x-protobuf"):
    headers = {"content-encoding": encoding, "content-type": kind}
    headers["authorization"] = f"Bearer {secret(token)}"
    return site.service.http.post("/api/v1/write", content=content, headers=headers)


def bad_reference():
    return snappy(field(4, b"") + field(5, field(1, varint(0) + varint(7))))


@pytest.mark.parametrize(
    ("content", "how", "status", "cause"),
    [
        (b"", {}, 400, "Snappy"),
        (message(scrape(1)), {}, 400, "Snappy"),
        (snappy(b"\x0a\x09cut"), {}, 400, "not a request of remote write 1.0"),
        (body(scrape(1), 2), {}, 400, "as its Content-Type says"),
        (body(scrape(1), 1), {"kind": V2}, 400, "as its Content-Type says"),
        (bad_reference(), {"kind": V2}, 400, "symbols"),
        (body(scrape(1000)), {}, 400, "12 samples are older than"),
        (body(scrape(2**62)), {}, 400, "too far in the future"),
        (body([({"node": "n1"}, now_ms(), 1)]), {}, 400, "no __name__"),
        (b"junk", {"encoding": "zstd"}, 400, "Zstandard"),
        (varint(2**31) + b"x", {}, 413, "larger than"),
        (b"", {"encoding": "gzip"}, 415, "snappy or zstd"),
        (b"", {"kind": "application/json"}, 415, "application/x-protobuf"),
        (
            b"",
            {"kind": "application/x-protobuf; proto=io.prometheus.write.v3.Request"},
            415,
            "proto",
        ),
        (b"", {"token": "reader"}, 403, "ingest"),
        (body(scrape(now_ms(), "n6")), {"token": "n5"}, 403, "n6: the token 'n5'"),
        (body(scrape(now_ms(), "n5", rack="r1")), {"token": "n5"}, 403, "rack r1"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_request_gets_its_status_and_a_reason(site, content, how, status, cause):
    reply = write(site, content, **how)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text


def test_what_is_acknowledged_in_any_form_outlives_a_crash(site):
    at_ms, old = now_ms(), scrape(1000, "n4")
    replies = [
        write(site, body(scrape(at_ms, "n1"))),
        write(site, body(scrape(at_ms, "n2"), 2), kind=V2),
        write(site, zstandard.compress(message(scrape(at_ms, "n3"))), encoding="zstd"),
        write(site, body([*old, *scrape(at_ms, "n4")])),
        write(site, body(scrape(at_ms, "n5")), token="n5"),
    ]
    mapped = {"__name__": "acme_power_mw", "node": "a1", "gpu": "0"}
    assert write(site, body([(mapped, at_ms, 250_000)])).status_code == 204
    assert [(each.status_code, each.headers[WRITTEN]) for each in replies] == [
        (status, "12") for status in (204, 204, 204, 400, 204)
    ]
    assert write(site, snappy(field(3, b"metadata"))).status_code == 204
    site.service.stop(signal.SIGKILL)
    site.service.start()
    expected = [[503 + at_ms // 1000 % 3]] * 5
    eventually(
        lambda: [site.service.values(f"n{n}/gpu3", "power_w") for n in range(1, 6)] == expected
    )
    eventually(lambda: site.service.values("a1/gpu0", "power_w") == [250])


def test_an_xid_goes_from_an_exporter_through_each_real_sender_to_an_incident(site):
    service = site.service

    def faults():
        found = service.get("incidents")["items"]
        return {
            (e["kind"], e["target"], e["severity"]) for e in found if e["kind"] != "node.silent"
        }

    for node, exporter in site.exporters.items():
        eventually(lambda n=node: len(service.values(f"{n}/gpu3", "temperature_c")) > 2)
        exporter.xid = 79
    eventually(lambda: len(faults()) >= 2)
    assert faults() == {("gpu.lost", f"{node}/gpu2", "critical") for node in site.exporters}
