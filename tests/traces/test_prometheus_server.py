"""Backtests on a real Prometheus, with a backfilled past."""

import json
import socket
import subprocess

import httpx
import pytest

from rackwatch.core.times import now_ms, to_iso
from tests.services import free_ports
from tests.services.daemons import Daemons, answers, program
from tests.support.serving import run_rackwatch

HOURS = 14  # More than two of the reader's stretches.
START_S = now_ms() // 3_600_000 * 3600 - 20 * 86_400
STEPS = HOURS * 120


def openmetrics():
    """n1 throttles in hour 5 to 7; n2 loses a GPU in hour 3; n3 stops in hour 13."""
    fields = {
        "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": lambda n, g, h: (
            32 * ((n, g) == (1, 0) and 5 <= h < 7)
        ),
        "DCGM_FI_DEV_XID_ERRORS": lambda n, g, h: 79 * ((n, g) == (2, 1) and h >= 3),
        "DCGM_FI_DEV_FB_USED": lambda *_: 1,  # No rule judges it.
    }
    for name, value in fields.items():
        for node, gpu in ((node, gpu) for node in (1, 2, 3) for gpu in (0, 1)):
            labels = f'Hostname="n{node}",gpu="{gpu}",UUID="GPU-{node}{gpu}",cluster="c{node // 3}"'
            for step in range(STEPS - 120 * (node == 3)):
                yield f"{name}{{{labels}}} {value(node, gpu, step / 120)} {START_S + 30 * step}\n"
    for step in range(20):
        yield f'vrm_celsius{{instance="n2:9100",phase="a"}} 120 {START_S + 30 * step}\n'
    yield "# EOF\n"


class Backfilled(Daemons):
    def start(self):
        past, config, data = (self.directory / name for name in ("past", "config", "data"))
        past.write_text("".join(openmetrics()))
        config.write_text("")
        backfill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", past, data]
        subprocess.run(backfill, check=True, capture_output=True)
        address = f"127.0.0.1:{free_ports(1)[0]}"
        flags = [f"--config.file={config}", f"--web.listen-address={address}"]
        flags += [f"--storage.tsdb.path={data}", "--storage.tsdb.retention.time=1y"]
        self.launch("prometheus", program("prometheus"), *flags)
        self.url = f"http://{address}"
        with httpx.Client(base_url=self.url, trust_env=False) as http:
            self.wait_until(lambda: answers(http, "/-/ready"))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Backfilled(tmp_path_factory.mktemp("prometheus")) as server:
        yield server.url


def backtest(*arguments):
    result = run_rackwatch("backtest", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_last_month_in_one_command_with_no_site_file(url):
    result = backtest("--prometheus", url, "--since", "30d")
    found = [(each["kind"], each["target"]) for each in result["unchanged"]]
    assert found == [
        ("gpu.lost", "n2/gpu1"),
        ("gpu.thermal_throttle", "n1/gpu0"),
        ("node.silent", "n3"),
    ]
    lost = result["unchanged"][0]
    assert lost["opened_at"] == to_iso((START_S + 3 * 3600) * 1000)
    assert (lost["severity"], lost["evidence"][0]["uuid"]) == ("critical", "GPU-21")
    assert result["samples"] == 2 * (6 * STEPS - 2 * 120)  # None twice, and none made up.
    assert result["candidate"]["gpu_hours_out"] == pytest.approx(2 * 11, abs=0.02)


def test_a_fine_step_stays_under_the_point_limit_and_a_site_picks_its_series(url, tmp_path):
    site = {"agent": {"federate": [{"url": url, "match": ['{cluster="c1"}']}]}}
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    span = ("--start", to_iso(START_S * 1000), "--end", to_iso((START_S + 12_000) * 1000))
    result = backtest(
        "--prometheus", url, "--config", tmp_path / "site.yaml", *span, "--interval", 1
    )
    assert (result["gpus"], result["samples"]) == (2, 2 * 2 * 400)


def test_mistakes_are_one_line(url):
    with socket.socket() as dead:  # Ours, and never listening.
        dead.bind(("127.0.0.1", 0))
        for address, status, words in (
            (url, 2, "no GPU or coolant metrics"),
            (f"{url}/elsewhere", 2, "answered 404"),
            ("ftp://127.0.0.1", 2, "--prometheus"),
            (f"http://127.0.0.1:{dead.getsockname()[1]}", 3, "cannot read"),
        ):
            result = run_rackwatch("backtest", "--prometheus", address)
            assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
            assert words in result.stderr


def test_the_metrics_of_a_site_s_rules_are_fetched(url, tmp_path):
    rules = [
        {"name": "site.memory", "metric": "memory_used_mib", "above": 0},
        {"name": "site.vrm_hot", "metric": "vrm_celsius{phase=a}", "above": 100},
    ]
    site = {
        "site_rules": rules,
        "nodes": [{"name": "n[1-2]", "rules": {"site.memory": {"above": 1}}}],
    }
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    span = ("--start", to_iso(START_S * 1000), "--end", to_iso((START_S + 600) * 1000))
    result = backtest("--prometheus", url, "--config", tmp_path / "site.yaml", *span)
    assert sorted((each["kind"], each["target"]) for each in result["new"]) == [
        ("site.memory", "n3/gpu0"),
        ("site.memory", "n3/gpu1"),
        ("site.vrm_hot", "n2"),
    ]
