"""The manual's examples, run as they are written."""

import json
import re
import shlex
import shutil
import tomllib

import pytest

from rackwatch.core import decisions, frames
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.deploy.checks import DEPLOY, check_site, parse_command, run
from tests.docs.pages import DOCS, examples
from tests.services.daemons import program
from tests.support.serving import Serving, eventually, power, run_rackwatch


def install(directory, module, code, group, entries):
    """As pip would, for a process that has the directory on its path."""
    (directory / f"{module}.py").write_text(code)
    metadata = directory / f"{module}-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def report(*arguments, **variables):
    result = run_rackwatch(*arguments, "--json", **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_source_reads_its_probe(tmp_path):
    [code], [toml] = (examples("agent.md", each, "Writing a source") for each in ("python", "toml"))
    [(group, entries)] = tomllib.loads(toml)["project"]["entry-points"].items()
    install(tmp_path, "site_probe", code, group, entries)
    (tmp_path / "class/probe").mkdir(parents=True)
    (tmp_path / "class/probe/millidegrees").write_text("23500\n")
    flags = ["--source=probe", "--node=n1", "--sysfs", tmp_path, "--data-dir", tmp_path]
    devices = report("collect", "--once", *flags, PYTHONPATH=str(tmp_path))["devices"]
    metrics = {device["id"]: device["metrics"] for device in devices}
    assert metrics["n1"]["inlet_temperature_c"]["max"] == 23.5
    assert metrics["n1/probe"]["up"]["min"] == 1


def test_the_detector_finds_the_one_racing_fan(tmp_path):
    [code] = examples("detection.md", "python", "Writing a detector")
    install(tmp_path, "site_fan", code, "rackwatch.rules", {"fan": "site_fan:RULE"})
    rows = [f"{1_750_000_000 + s},n1,{gpu},{(60, 99)[gpu]}" for s in range(90) for gpu in (0, 1)]
    (tmp_path / "fans.csv").write_text("\n".join(["timestamp,node,gpu,fan_speed_pct", *rows]))
    [incident] = report("replay", tmp_path / "fans.csv", PYTHONPATH=str(tmp_path))["incidents"]
    assert (incident["kind"], incident["target"]) == ("gpu.cooling_degraded", "n1/gpu1")
    assert "at 99%, over 95%" in incident["summary"]


@pytest.mark.parametrize(
    ("page", "heading"), [("site-file.md", None), ("deploying.md", "One machine")]
)
def test_the_site_files_are_valid(tmp_path, page, heading):
    for text in examples(page, "yaml", heading):
        (tmp_path / "site.yaml").write_text(text)
        check_site(tmp_path / "site.yaml")


def test_prometheus_accepts_its_settings(tmp_path):
    [text] = examples("deploying.md", "yaml", "Watching Rackwatch")
    (tmp_path / "prometheus.yml").write_text(text)
    (tmp_path / "rackwatch.token").write_text("token")
    shutil.copy(DEPLOY / "prometheus" / "alerts.yaml", tmp_path)
    run(program("promtool"), "check", "config", tmp_path / "prometheus.yml")


@pytest.mark.parametrize("page", ["deploying.md", "site-file.md"])
def test_the_commands_accept_their_lines(page):
    lines = re.findall(r"^\S*rackwatch (.+)", "".join(examples(page, "sh")), re.MULTILINE)
    assert lines
    for line in lines:
        parse_command(shlex.split(line, comments=True))


def test_the_table_of_formats_has_the_code_s_versions():
    from rackwatch.collectors import spool
    from rackwatch.core.settings.site import Site
    from rackwatch.models.engine import checkpoint
    from rackwatch.pipeline.log import sqlite_file

    text = (DOCS / "backup-and-upgrade.md").read_text()
    modules = (frames, decisions, checkpoint, sqlite_file, spool)
    listed = [int(number) for number in re.findall(r"\| ([0-9]+) \|", text)]
    assert listed == [Site().version, *(module.VERSION for module in modules)]


def follow(heading, service, root):
    [script] = examples("backup-and-upgrade.md", "sh", heading)
    for line in script.splitlines():
        if line == "systemctl stop rackwatch":
            assert service.stop() == 0
        elif line == "systemctl start rackwatch":
            service.start()
        else:
            run(*(word.replace("/var/", f"{root}/") for word in line.split()))


def test_a_backup_brings_back_samples_incidents_and_silences(tmp_path):
    (tmp_path / "backups").mkdir()
    with Serving(tmp_path, data_dir=tmp_path / "lib/rackwatch") as service:
        service.send(power("n1", [100, 200]), Event(now_ms(), "n1/gpu0", "xid.79"))
        [incident] = eventually(lambda: service.get("incidents")["items"])
        silence = {"verb": "silence", "target": "n2", "why": "repairs", "for_s": 3600}
        assert service.http.post("/api/v1/commands", json=silence).status_code == 200
        follow("Back up", service, tmp_path)
        service.send(power("n1", [300]))
        service.settle()
        assert service.values("n1/gpu0", "power_w") == [100, 200, 300]

        follow("Restore", service, tmp_path)
        shutil.rmtree(tmp_path / "lib/rackwatch.old")
        assert service.values("n1/gpu0", "power_w") == [100, 200]
        [restored] = service.get("incidents")["items"]
        assert (restored["id"], restored["resolved_at"]) == (incident["id"], None)
        [kept] = eventually(lambda: service.get("silences")["items"])
        # Only a controller that has its state back knows this id.
        ended = service.http.post(
            "/api/v1/commands", json={"verb": "unsilence", "target": kept["id"]}
        )
        assert ended.status_code == 200, ended.text

    elsewhere = tmp_path / "elsewhere"
    shutil.unpack_archive(tmp_path / "backups/rackwatch.tar", elsewhere)
    shutil.rmtree(tmp_path / "lib")
    result = run_rackwatch("export", "-o", tmp_path / "all.csv", "--data-dir", elsewhere)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "all.csv").read_text().count("n1/gpu0") == 2
