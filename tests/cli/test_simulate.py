import json
import subprocess
import sys

import pytest

from rackwatch.core.times import now_ms, to_iso
from tests.support.serving import Serving, eventually, run_rackwatch


def rackwatch(directory, line):
    command = [sys.executable, "-m", "rackwatch.cli.main", *line.split()]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


def test_a_simulated_fault_replays_as_its_label_says(tmp_path):
    options = "--duration 40 --fault gpu-lost:n003/gpu2@15"
    rackwatch(tmp_path, f"simulate -o a.rwt {options} --site-out site.yaml --labels-out truth.json")
    rackwatch(tmp_path, f"simulate -o b.rwt {options}")
    assert (tmp_path / "a.rwt").read_bytes() == (tmp_path / "b.rwt").read_bytes()

    (label,) = json.loads((tmp_path / "truth.json").read_text())["labels"]
    report = json.loads(rackwatch(tmp_path, "replay a.rwt --config site.yaml --json").stdout)
    (incident,) = report["incidents"]
    assert (incident["kind"], incident["target"]) == (label["kind"], label["target"])
    assert (label["target"], label["start"]) == ("n003/gpu2", "2026-01-01T00:00:15.000+00:00")


def test_a_live_run_keeps_pace_with_the_clock_and_its_fault_is_found(tmp_path):
    with Serving(tmp_path, RACKWATCH_TOKEN="secret") as service:
        service.http.headers["Authorization"] = "Bearer secret"
        start_ms = now_ms() - 20_000
        line = ["simulate", "--to", service.url, "--start", to_iso(start_ms), "--duration", 24]
        result = run_rackwatch(*line, "--fault=gpu-lost:n003/gpu2@15", RACKWATCH_TOKEN="secret")
        assert result.returncode == 0, result.stderr
        assert now_ms() >= start_ms + 23_000
        [incident] = eventually(lambda: service.get("incidents")["items"])
        assert (incident["kind"], incident["target"]) == ("gpu.lost", "n003/gpu2")
        eventually(lambda: len(service.values("n001/gpu0", "power_w")) == 24)
        refused = run_rackwatch(*line)
        assert refused.returncode == 3 and "token" in refused.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fault help", "stuck-sensor"),
        ("--cooling air", "cooled by liquid"),
        ("--cdu-mode presure", "did you mean 'pressure'"),
        ("--start yesterday", "ISO 8601"),
        ("--labels-out nowhere/truth.json", "no directory nowhere"),
        ("--to http://127.0.0.1:1", "either --output FILE or --to URL"),
        ("--site-out a.rwt", "different files"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(tmp_path, options, message):
    result = rackwatch(tmp_path, f"simulate -o a.rwt {options}")
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
