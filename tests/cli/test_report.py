import csv
import io

from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.support.serving import Serving, eventually, power, run_rackwatch


def test_a_running_service_and_its_stopped_store_give_the_report(tmp_path):
    with Serving(tmp_path) as service:
        service.send(power("n1", [300], now_ms() - 600_000), Event(now_ms(), "n1/gpu0", "xid.79"))
        eventually(lambda: service.get("incidents")["items"])
        live = run_rackwatch("report", "--url", service.url, "--format", "csv")
        assert service.http.get("/api/v1/report?start=2200-01-01").status_code == 400
        assert service.stop() == 0
    figures = {row["item"]: row["value"] for row in csv.DictReader(io.StringIO(live.stdout))}
    assert figures["failures"] == "1"
    assert "history begins at" in live.stderr

    stopped = run_rackwatch("report", "--since", "7d", "--data-dir", service.data_dir)
    lines = [" ".join(line.split()) for line in stopped.stdout.splitlines()]
    assert {"GPUs 1", "Failures 1"} <= set(lines)


def test_a_duration_needs_its_unit():
    result = run_rackwatch("report", "--since", "7")
    assert (result.returncode, result.stdout) == (2, "")
    assert "such as 7d" in result.stderr
