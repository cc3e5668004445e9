import csv
import io

from rackwatch.core.records import Event
from rackwatch.core.times import now_ms, to_iso
from tests.support.reports import tables_of
from tests.support.serving import Serving, eventually, power, run_rackwatch


def test_a_running_service_and_its_stopped_store_give_the_report(tmp_path):
    with Serving(tmp_path) as service:
        service.send(power("n1", [300], now_ms() - 600_000), Event(now_ms(), "n1/gpu0", "xid.79"))
        eventually(lambda: service.get("incidents")["items"])
        live = run_rackwatch("report", "--url", service.url, "--format", "csv")
        for query in ("2200-01-01", "2020-01-02&end=2020-01-01", "2020-01-01&until=2020-01-02"):
            assert service.http.get(f"/api/v1/report?start={query}").status_code == 400
        end = to_iso(now_ms() - 300_000)
        before = service.get("report", start="2020-01-01", end=end)
        assert (before["end"], tables_of(before)["incidents"]) == (end, {})
        assert service.stop() == 0
    figures = {row["item"]: row["value"] for row in csv.DictReader(io.StringIO(live.stdout))}
    assert figures["failures"] == "1"
    assert "history begins at" in live.stderr

    stopped = run_rackwatch("report", "--until", end, "--data-dir", service.data_dir)
    assert f"to {end[:10]} {end[11:16]} UTC" in stopped.stdout
    lines = [" ".join(line.split()) for line in stopped.stdout.splitlines()]
    assert {"GPUs 1", "Failures 0"} <= set(lines)


def test_a_duration_needs_its_unit():
    result = run_rackwatch("report", "--since", "7")
    assert (result.returncode, result.stdout) == (2, "")
    assert "such as 7d" in result.stderr


def test_a_period_runs_forwards():
    result = run_rackwatch("report", "--since", "7d", "--until", "14d")
    assert (result.returncode, result.stdout) == (2, "")
    assert "before --until" in result.stderr
