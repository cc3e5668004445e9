"""status, incidents, record and export against one real service."""

import json
import signal
import socket
import subprocess

import pytest

from rackwatch.core import frames
from rackwatch.core.frames import cut
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms, to_iso
from tests.support.serving import RACKWATCH, Serving, environment, eventually, power, run_rackwatch

START_MS = now_ms() - 60_000


@pytest.fixture(scope="module")
def fault():
    return Event(now_ms(), "n1/gpu0", "xid.79")


@pytest.fixture(scope="module")
def service(tmp_path_factory, fault):
    with Serving(tmp_path_factory.mktemp("service")) as service:
        service.send(fault, power("n1", [1, 2, 3], START_MS + 2000), power("n2", [9], START_MS))
        service.settle()
        eventually(lambda: service.get("actions")["items"])
        yield service


def output_of(*arguments):
    result = run_rackwatch(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def contents(trace):
    decoded = frames.Decoder().decode(cut(trace.read_bytes()))
    return decoded.records, sorted(v for block in decoded.blocks for v in block.values.ravel())


def test_status_and_incidents(service):
    url = ("--url", service.url)
    assert json.loads(output_of("status", "--json", *url))["ready"] is True
    [incident] = json.loads(output_of("incidents", "--open", "--json", *url))["incidents"]
    shown = output_of("incidents", incident["id"], *url)
    assert "CRITICAL  gpu.lost  n1/gpu0" in shown
    assert "drain     n1: planned" in shown
    missing = run_rackwatch("incidents", "nothing", *url)
    assert (missing.returncode, "no incident 'nothing'" in missing.stderr) == (2, True)


def test_a_service_that_is_down_is_one_line_and_leaves_no_file(tmp_path):
    with socket.socket() as dead:  # Ours, and never listening.
        dead.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead.getsockname()[1]}"
        result = run_rackwatch("export", "-o", tmp_path / "out.csv", "--url", url)
    assert result.stderr.startswith(f"rackwatch: cannot reach {url}")
    assert (result.returncode, result.stderr.count("\n"), list(tmp_path.iterdir())) == (3, 1, [])


def test_record_takes_the_recent_past_of_one_node(service, fault, tmp_path):
    output_of("record", "-o", tmp_path / "t", "--url", service.url, "--since", "1h", "--node", "n1")
    assert contents(tmp_path / "t") == ([fault], [1, 2, 3])


def test_ctrl_c_keeps_what_record_has(service, tmp_path):
    command = [*RACKWATCH, "record", "-o", tmp_path / "live.rwt", "--url", service.url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment()) as recording:
        try:
            assert recording.stderr.readline().startswith(b"Recording")
            service.send(power("n3", [77]))
        finally:
            recording.send_signal(signal.SIGINT)
        assert recording.wait(60) == 0
    assert contents(tmp_path / "live.rwt") == ([], [77])


def test_an_incidents_export_replays_to_the_same_incident(service, tmp_path):
    [incident] = service.get("incidents", kind="gpu.lost")["items"]
    table = tmp_path / "out.csv"
    said = output_of("export", "-o", table, "--url", service.url, "--incident", incident["id"])
    assert f"{table}.events.rwt" in said
    report = json.loads(output_of("replay", "--json", table, f"{table}.events.rwt"))
    assert (report["samples"], [each["kind"] for each in report["incidents"]]) == (3, ["gpu.lost"])


def test_export_reads_a_stopped_services_store_and_converts_files(tmp_path):
    stored, part = tmp_path / "stored.parquet", tmp_path / "part.rwt"
    with Serving(tmp_path) as service:
        service.send(power("n1", [1, 2, 3], START_MS + 2000))
        busy = run_rackwatch("export", "-o", stored, "--data-dir", service.data_dir)
        assert (busy.returncode, "another Rackwatch" in busy.stderr) == (2, True)
        service.settle()
        service.send(power("n1", [4]))
    crashed = run_rackwatch("export", "-o", stored, "--data-dir", service.data_dir)
    assert (crashed.returncode, "only in the log" in crashed.stderr) == (0, True)
    span = ("--start", to_iso(START_MS + 1000), "--end", to_iso(START_MS + 2000))
    output_of("export", stored, "-o", part, *span)
    assert contents(part) == ([], [2])
