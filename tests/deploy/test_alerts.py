import json
import re
import sys

import yaml

from tests.deploy.checks import DEPLOY, attempt, run
from tests.services.daemons import program
from tests.support.serving import Serving, eventually

ALERTS = DEPLOY / "prometheus" / "alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]

# Two hours, a point a minute.
HEALTHY = {
    "up": "1x120",
    "process_start_time_seconds": "5x60 3600x60",  # One restart is no trouble.
    "rackwatch_worker_up:detector": "1x60 0 1x59",
    "rackwatch_worker_up:controller": "1x120",
    "rackwatch_worker_up:writer": "1x120",
    "rackwatch_worker_lag_records:writer": "9000 200 12000 4000 " * 30,
    "rackwatch_stored_samples_total": "0+1000x60 0+1000x60",
    "rackwatch_ingest_failed_appends_total": "0x60 3x60",
    "rackwatch_ingest_refused_frames_total": "0x60 3x60",
    "rackwatch_late_rows_total": "0x60 500x60",
    "rackwatch_trouble": "0x60 1 0x59",
    "rackwatch_fleet_visible": "1x60 0 1x59",
    "rackwatch_settings_ok": "1x120",
    "rackwatch_settings_need_restart": "0x120",
}
TROUBLES = [
    ({}, []),
    ({"up": "1x30 0x90"}, ["ProcessDown"]),
    ({"rackwatch_worker_up:controller": "1x30"}, ["RoleMissing"]),
    ({"rackwatch_worker_up:detector": "1x30 0x90"}, ["RoleMissing", "WorkerDown"]),
    ({"rackwatch_worker_up:writer": "1x30 0x90"}, ["WorkerDown"]),
    ({"rackwatch_stored_samples_total": "0+1000x30 30000x90"}, ["NothingStored"]),
    ({"rackwatch_stored_samples_total": "0+1000x30"}, ["NothingStored"]),
    ({"rackwatch_worker_lag_records:writer": "0+5000x120"}, ["FallingBehind"]),
    ({"rackwatch_ingest_failed_appends_total": "0+5x120"}, ["IngestRefused"]),
    ({"rackwatch_ingest_refused_frames_total": "0+5x120"}, ["FramesDropped"]),
    ({"rackwatch_late_rows_total": "0+5x120"}, ["SamplesLate"]),
    ({"process_start_time_seconds": "0+60x120"}, ["Restarting"]),
    ({"rackwatch_trouble": "0x30 1x90"}, ["CouldMissAFault"]),
    ({"rackwatch_fleet_visible": "1x30 0x90"}, ["FleetUnseen"]),
    ({"rackwatch_settings_ok": "1x30 0x90"}, ["SettingsRejected"]),
    ({"rackwatch_settings_need_restart": "0x30 1x90"}, ["RestartNeeded"]),
]


def scenario(changes, alerts):
    """Which alerts fire at any time in the two hours."""
    series = []
    for key, values in (HEALTHY | changes).items():
        name, _, worker = key.partition(":")
        labels = 'job="rackwatch", instance="a"' + (f', worker="{worker}"' if worker else "")
        series.append({"series": f"{name}{{{labels}}}", "values": values.strip()})
    fired = 'group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[2h]))'
    expected = [{"labels": f'{{alertname="Rackwatch{name}"}}', "value": 1} for name in alerts]
    check = {"expr": fired, "eval_time": "119m", "exp_samples": expected}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def test_each_trouble_fires_its_alerts_and_a_blip_fires_none(tmp_path):
    run(program("promtool"), "check", "rules", "--lint-fatal", ALERTS)
    tests = {"rule_files": [str(ALERTS)], "tests": [scenario(*each) for each in TROUBLES]}
    (tmp_path / "tests.yaml").write_text(json.dumps(tests))
    run(program("promtool"), "test", "rules", tmp_path / "tests.yaml")
    tested = {f"Rackwatch{name}" for _, alerts in TROUBLES for name in alerts}
    assert tested == {rule["alert"] for rule in RULES}


def test_a_real_service_has_every_metric_and_satisfies_the_probe(tmp_path):
    expressions = " ".join(rule["expr"] for rule in RULES)
    used = set(re.findall(r'(?:rackwatch|process)_\w+(?:\{worker="\w+"\})?', expressions))
    assert len(used) > 10
    with Serving(tmp_path) as service:
        eventually(lambda: "rackwatch_stored_samples_total" in service.http.get("/metrics").text)
        page = service.http.get("/metrics").text
        run(sys.executable, DEPLOY / "probe", f"{service.url}/readyz")
        assert attempt(sys.executable, DEPLOY / "probe", f"{service.url}/none").returncode == 1
    assert [name for name in used if not re.search(rf"^{re.escape(name)}[ {{]", page, re.M)] == []
