"""Starting, stopping, reloading and crashing real processes."""

import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest

from rackwatch.api.server import serve
from rackwatch.core.errors import InputError
from rackwatch.core.records import Event
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service, store_directory
from rackwatch.pipeline.store import open_store
from tests.support.disks import SmallDisk
from tests.support.serving import RACKWATCH, Serving, body_of, eventually, power, run_rackwatch


def drains(service):
    actions = service.get("actions")["items"]
    return sorted((each["target"], each["status"]) for each in actions if each["type"] == "drain")


def lose_gpu(node):
    return Event(now_ms(), f"{node}/gpu0", "xid.79")


class Sender:
    """An agent: it sends each body until that is acknowledged, and then makes the next."""

    def __init__(self, node):
        self.node, self.acknowledged = node, []
        self._start_ms = now_ms() - 86_400_000

    def send(self, service):
        first = len(self.acknowledged)
        watts = [(first + offset) % 997 for offset in range(25)]
        reply = service.post(body_of(power(self.node, watts, self._start_ms + 1000 * first)))
        if reply.is_success:
            self.acknowledged += watts
        return reply


def assert_stored_exactly(data_dir, senders):
    expected = {(f"{s.node}/gpu0", len(s.acknowledged), sum(s.acknowledged)) for s in senders}
    with closing(open_store(StoreSettings(), store_directory(data_dir))) as store:
        for sql in (
            "SELECT device, count(power_w), sum(power_w) FROM gpu_samples FINAL GROUP BY device",
            "SELECT device, sum(count), sum(sum) FROM rollups FINAL GROUP BY device",
        ):
            assert set(map(tuple, store.database.rows(sql))) == expected


def test_after_kill_9_under_load_every_acknowledged_sample_is_stored_once(tmp_path):
    senders = [Sender(f"n{number}") for number in range(4)]

    def send_until_killed(sender):
        with pytest.raises(httpx.TransportError):
            while True:
                assert sender.send(service).is_success

    with Serving(tmp_path) as service, ThreadPoolExecutor(len(senders)) as pool:
        # Once with everything still in the log, and once with rows stored but not rolled up.
        for counter in ("ingest_samples", "stored_samples"):
            running = [pool.submit(send_until_killed, sender) for sender in senders]
            try:
                eventually(lambda name=counter: service.get("status")["counters"][name] > 2000)
            finally:
                service.stop(signal.SIGKILL)
            for each in running:
                each.result()
            service.start()
        assert all(sender.send(service).is_success for sender in senders)  # Those cut off.
        service.settle()
        assert service.stop() == 0
    assert_stored_exactly(service.data_dir, senders)


def test_after_a_full_disk_every_acknowledged_sample_is_stored_once(tmp_path):
    sender = Sender("n1")
    with SmallDisk(tmp_path / "disk", 256) as disk:
        with Serving(tmp_path, data_dir=disk.directory) as service:
            service.get("incidents")
            assert all(sender.send(service).is_success for _ in range(5))
            with disk.full(service.process.pid):
                # The log's file may still have room, and the store may free some.
                refused = eventually(lambda: (reply := sender.send(service)).is_error and reply)
                assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
                eventually(lambda: service.get("status")["workers"]["writer"]["trouble"])
                assert service.http.get("/healthz").is_success
            assert all(sender.send(service).is_success for _ in range(5))
            service.settle()
            assert service.stop() == 0
        assert_stored_exactly(disk.directory, [sender])


def test_an_incident_and_its_drain_survive_restarts_undoubled(tmp_path):
    fault, site = lose_gpu("n0"), tmp_path / "site.yaml"
    site.write_text("racks: [{name: r1, nodes: 'n[0-199]'}]")  # Enough for a budget of three.
    with Serving(tmp_path, "--config", site) as service:
        service.send(fault)
        eventually(lambda: drains(service))
        [incident] = service.get("incidents")["items"]
        for number, stop in enumerate([signal.SIGKILL, signal.SIGTERM], 1):
            assert service.stop(stop) == (0 if stop == signal.SIGTERM else -stop)
            service.start()
            service.send(fault, lose_gpu(f"n{number}"))  # The new one shows that both were read.
            eventually(lambda count=number + 1: len(drains(service)) >= count)
        assert drains(service) == [(node, "planned") for node in ("n0", "n1", "n2")]
        assert service.get("incidents", target="n0/gpu0")["items"] == [incident]


def test_a_changed_site_file_applies_and_a_bad_one_does_not(tmp_path):
    site = tmp_path / "site.yaml"
    site.write_text("")
    with Serving(tmp_path, "--config", site) as service:

        def settings():
            return service.get("status")["settings"]

        site.write_text("racks: [{name: r07, nodes: n1}]\nstore: {raw_retention_days: 30, user: a}")
        assert eventually(lambda: settings()["needs_restart"]) == ["store.user"]
        site.write_text("rakcs: []")
        assert "did you mean 'racks'" in eventually(lambda: settings()["error"])
        assert "rackwatch_settings_ok 0" in service.http.get("/metrics").text
        service.send(lose_gpu("n1"), power("n1", [1], now_ms() - 20 * 86_400_000))
        [incident] = eventually(lambda: service.get("incidents")["items"])
        eventually(lambda: service.get("status")["counters"]["stored_samples"] == 1)
        assert incident["rack"] == "r07"
        site.write_text("")
        eventually(lambda: settings()["reloads"] == 2)
        shortened = ["store.raw_retention_days"]  # That would drop data, so it waits.
        assert (settings()["error"], settings()["needs_restart"]) == (None, shortened)
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: settings()["reloads"] == 3)


def test_a_store_outage_stops_neither_ingest_nor_detection_until_the_log_is_full(tmp_path):
    site = tmp_path / "site.yaml"
    with socket.socket() as dead:  # Ours, and never listening.
        dead.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead.getsockname()[1]}"
        site.write_text(f"store: {{url: '{url}'}}\nserver: {{max_backlog_mib: 1}}")
        with Serving(tmp_path, "--config", site) as service:
            service.send(lose_gpu("n1"))
            eventually(lambda: "critical gpu.lost" in service.output)
            assert service.http.get("/api/v1/incidents").status_code == 503
            assert service.post(body_of(power("n1", [1])) * 10_000).is_success
            assert "max_backlog_mib" in service.post(body_of(power("n1", [1]))).json()["error"]
            eventually(lambda: service.http.get("/readyz").status_code == 503)
            assert "max_backlog_mib" in service.get("status")["troubles"]["log"]
            assert service.stop() == 0


def test_a_bug_in_a_worker_ends_the_process(tmp_path):
    broken = """if True:
        from rackwatch.cli.main import main
        from rackwatch.models.engine.runtime import Runtime
        Runtime.add_record = lambda *_: 1 / 0
        main()"""
    with Serving(tmp_path, launcher=[sys.executable, "-c", broken]) as service:
        service.send(lose_gpu("n1"))
        assert service.process.wait(60) == 1
        assert "detector failed" in service.output
        assert "ZeroDivisionError" in service.output


def test_a_token_guards_all_but_health_and_is_never_logged(tmp_path):
    (tmp_path / "token").write_text("s3cret\n")
    (tmp_path / "site.yaml").write_text("server: {token_file: token}")
    with Serving(tmp_path, "--config", tmp_path / "site.yaml", "--role", "api") as service:
        assert service.http.get("/healthz").is_success
        body = body_of(power("n1", [1]))
        for given in ("", "Bearer", "Bearer s3cre", "Basic s3cret"):
            assert service.post(body, authorization=given).status_code == 401
        assert service.http.get("/metrics").status_code == 401
        assert service.post(body, authorization="Bearer s3cret", host="a.example").is_success
        refused = run_rackwatch("status", "--url", service.url)
        assert (refused.returncode, "RACKWATCH_TOKEN" in refused.stderr) == (2, True)
        allowed = run_rackwatch("status", "--url", service.url, RACKWATCH_TOKEN="s3cret")
        assert "Roles: api\n" in allowed.stdout
        assert "s3cre" not in service.output


@pytest.mark.parametrize(
    ("listen", "cause"),
    [
        *(
            (each, "needs a token")
            for each in ("0.0.0.0:0", "[::]:0", ":0", "192.0.2.1:0", "a.b:0")
        ),
        *((each, "HOST:PORT") for each in ("8460", "localhost:x", "localhost:70000", "a@[::1]:1")),
    ],
)
def test_an_open_or_malformed_address_is_refused_unbound(listen, cause, tmp_path, monkeypatch):
    monkeypatch.delenv("RACKWATCH_TOKEN", raising=False)
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("it tried to bind"))
    with pytest.raises(InputError, match=cause):
        serve(Service(None, tmp_path / "data"), listen)
    assert not (tmp_path / "data").exists()


def test_more_agents_can_stay_connected_than_the_soft_limit_on_files(tmp_path):
    limited = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh", *RACKWATCH]
    with Serving(tmp_path, "--role", "api", launcher=limited) as service, ExitStack() as idle:
        for _ in range(100):
            idle.enter_context(socket.create_connection(("127.0.0.1", service.http.base_url.port)))
        assert httpx.get(f"{service.url}/healthz", trust_env=False, timeout=30).is_success


def test_a_busy_port_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run_rackwatch("serve", "--listen", listen, "--data-dir", tmp_path)
    assert result.returncode == 2
    assert result.stderr.startswith(f"rackwatch: cannot listen on {listen}: the port is in use")


def test_a_caller_can_serve_in_a_thread_and_without_the_api_only_health_answers(
    tmp_path, monkeypatch
):
    monkeypatch.delenv("RACKWATCH_TOKEN", raising=False)
    urls, stop = [], threading.Event()
    service = Service(None, tmp_path, ["controller"])
    with ThreadPoolExecutor(1) as pool, httpx.Client(trust_env=False) as http:
        served = pool.submit(serve, service, "127.0.0.1:0", on_ready=urls.append, stop=stop)
        try:
            [url] = eventually(lambda: urls)
            assert http.get(f"{url}/readyz").status_code == 200
            assert http.post(f"{url}/api/v1/ingest").status_code == 404
        finally:
            stop.set()
        served.result()
