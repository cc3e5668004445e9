"""`rackwatch collect` and `doctor` as processes, with stand-in GPUs."""

import json
import signal
import ssl
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from rackwatch.core.blocks import Block
from rackwatch.core.records import Event
from tests.services.kafka import make_certificate
from tests.support import nvml_stub
from tests.support.agents import Collecting, Receiver, kafka_items, with_topics, xid_line
from tests.support.serving import Serving, eventually, run_rackwatch

ROOT = Path(__file__).parents[2]


@pytest.fixture
def log(tmp_path):
    """A kernel log that already holds an Xid of the second GPU."""
    path = tmp_path / "kmsg"
    path.write_text(xid_line(0, 48, nvml_stub.pci(1)))
    return path


def append(log, line):
    with log.open("a") as file:
        file.write(line)


def as_json(command, directory, *arguments, **variables):
    where = "--node", "n1", "--data-dir", directory / "agent"
    result = run_rackwatch(command, "--json", *where, *arguments, **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def checks_of(diagnosis):
    return {check["name"]: (check["ok"], check["detail"]) for check in diagnosis["checks"]}


def test_one_reading_needs_no_service_and_leaves_nothing(gpus, log, tmp_path):
    report = as_json("collect", tmp_path, "--once", "--kmsg", log, "--source", "nvml")
    devices = {device["id"]: device for device in report["devices"]}
    assert devices["n1/gpu2"]["metrics"]["temperature_c"] == {"count": 1, "min": 62, "max": 62}
    assert (devices["n1/kmsg"]["kind"], devices["n1/kmsg"]["metrics"]["up"]["min"]) == ("source", 1)
    assert report["events"] == [{"device": "n1/gpu1", "code": "xid.48", "count": 1}]
    statuses = {source["name"]: source["status"] for source in report["sources"]}
    assert statuses == {"nvml": "up", "jobs": "up", "kmsg": "up"}
    assert not (tmp_path / "agent").exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--json"], "add --once"),
        (["--standby", "--once"], "does not go with"),
        (["--kmsg", "no-such-log"], "no-such-log"),
        (["--to", "127.0.0.1:8460"], "the service's URL"),
        (["--to", "kafka"], "kafka.brokers"),
        (["--node", "a/b"], "--node"),
        (["--forget", "gpu0"], "no agent has run"),
    ],
)
def test_mistakes_are_named(arguments, complaint, tmp_path):
    result = run_rackwatch("collect", "--data-dir", tmp_path, *arguments)
    assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr


def test_an_outage_and_a_kill_lose_nothing_and_double_nothing(gpus, log, tmp_path):
    with Receiver() as receiver:
        refused = []
        receiver.answer = lambda _, body: (refused.append(body), (503, {}))[1]
        agent = Collecting(tmp_path, receiver.url, "--kmsg", log, "--source", "nvml")
        with agent:
            eventually(lambda: (tmp_path / "agent/n1/kmsg.json").exists() and gpus.field_calls > 80)
        receiver.come_back()
        append(log, xid_line(1, 79, nvml_stub.pci(3), uptime_s=6))
        gpus.gpus[0].power_error = 3  # So that readings from now on can be told from the spool's.
        with agent:
            eventually(lambda: receiver.events("xid.79") and receiver.values("n1/gpu0", "power_w"))
            gpus.gpus[2].xid = 63  # Both the driver and the kernel log report it.
            append(log, xid_line(2, 63, nvml_stub.pci(2), uptime_s=7))
            eventually(lambda: not gpus.gpus[2].xid and receiver.events("xid.63"))
            assert agent.stop() == 0
        assert gpus.shutdowns == 2
        found = [receiver.events(code) for code in ("node.boot", "xid.48", "xid.79", "xid.63")]
        devices = [[event.device for event in events] for events in found]
        assert devices == [["n1"], ["n1/gpu1"], ["n1/gpu3"], ["n1/gpu2"]]
        assert sum(watts > 0 for watts in receiver.values("n1/gpu0", "power_w")) >= 8
        times = [b.time_ms[0] for b in receiver.items(Block) if "power_w" in b.schema.metrics]
        assert times == sorted(times)


def test_a_card_that_is_missing_after_a_reboot_is_expected_until_forgotten(gpus, tmp_path):
    def run_agent():
        with (
            Receiver() as receiver,
            Collecting(tmp_path, receiver.url, "--source", "nvml") as agent,
        ):
            eventually(lambda: receiver.values("n1/gpu3", "temperature_c"))
            assert "an agent is running" in forget().stderr
            assert agent.stop(signal.SIGINT) == 0
            assert set(receiver.values("n1/gpu3", "temperature_c")) == {63}
            return [gpu.index for gpu in receiver.inventories()[-1].gpus]

    def forget():
        return run_rackwatch(
            "collect", "--forget", "gpu1", "--node", "n1", "--data-dir", tmp_path / "agent"
        )

    assert run_agent() == [0, 1, 2, 3]
    gpus.fit([0, 2, 3])
    assert run_agent() == [0, 1, 2, 3]
    diagnosis = as_json("doctor", tmp_path, "--source", "nvml", "--to", "kafka")
    ok, detail = checks_of(diagnosis)["gpus"]
    assert (ok, f"gpu1 at {nvml_stub.pci(1)}" in detail) == (False, True)
    assert "no longer expected" in forget().stdout
    assert run_agent() == [0, 2, 3]


def test_a_fault_on_a_node_becomes_the_service_s_incident(gpus, log, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    with Serving(tmp_path, RACKWATCH_TOKEN="secret") as service:
        service.http.headers["authorization"] = "Bearer secret"
        arguments = "--kmsg", log, "--source", "nvml"
        with Collecting(tmp_path, service.url, *arguments, site={"agent": {"token_file": "token"}}):
            [incident] = eventually(lambda: service.get("incidents")["items"])
            assert (incident["kind"], incident["target"]) == ("gpu.memory_failing", "n1/gpu1")
            assert set(eventually(lambda: service.values("n1/gpu2", "temperature_c"))) == {62}
        doctor = "doctor", tmp_path, "--source", "nvml", "--to", service.url
        assert as_json(*doctor, RACKWATCH_TOKEN="secret")["ok"]
        assert "needs its token" in checks_of(as_json(*doctor))["destination"][1]


def test_frames_reach_kafka_under_their_rack_even_when_that_changes(kafka, log, tmp_path):
    settings = kafka.settings()
    site = {"kafka": with_topics(settings), "racks": [{"name": "r0", "nodes": "n1"}]}
    with Collecting(tmp_path, "kafka", "--kmsg", log, site=site):
        eventually(lambda: "xid.48" in [e.code for e in kafka_items(settings) if type(e) is Event])
        site["racks"][0]["name"] = "r1"
        (tmp_path / "agent-site.yaml").write_text(json.dumps(site))
        eventually(lambda: kafka_items(settings, "r1"))
    config = "--config", tmp_path / "agent-site.yaml"
    diagnosis = as_json("doctor", tmp_path, *config, "--kmsg", log, "--to", "kafka")
    assert checks_of(diagnosis)["destination"] == (True, "kafka answers")


def test_doctor_names_the_blind_detectors_an_unknown_ca_and_a_wrong_clock(log, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(make_certificate(tmp_path / "ca.pem"))
    site = tmp_path / "site.yaml"
    site.write_text("{agent: {ca_file: ca.pem}, racks: [{name: r1, nodes: n2}]}")
    with Receiver(context) as receiver:
        receiver.answer, receiver.clock_offset_s = lambda *_: (200, {"ready": True}), -600
        doctor = "doctor", tmp_path, "--kmsg", log, "--to", receiver.url
        assert "agent.ca_file" in checks_of(as_json(*doctor))["destination"][1]
        diagnosis = as_json(*doctor, "--config", site)
    checks = checks_of(diagnosis)
    assert [checks[name][0] for name in ("destination", "clock", "rack")] == [True, False, False]
    assert "ahead of" in checks["clock"][1]
    blind = {each["rule"] for each in diagnosis["detectors"] if each["blind"]}
    assert {"gpu.thermal_throttle", "gpu.vanished", "coolant.leak"} <= blind
    assert not {"gpu.xid", "node.silent"} & blind


def test_doctor_knows_that_temperatures_do_not_show_throttling():
    from rackwatch.cli.shared.sight import sight_of
    from rackwatch.models.registry import all_rules

    seen = {"gpu": {"temperature_c", "power_w", "sm_clock_mhz", "sm_clock_max_mhz"}}
    seen["gpu"] |= {"utilization_pct", "memory_temperature_c", "temperature_margin_c"}
    throttle, heat = (
        sight_of(name, all_rules()[name].watches, seen)
        for name in ("gpu.thermal_throttle", "gpu.overheating")
    )
    assert (throttle.blind, heat.blind) == (True, False)
    assert throttle.lacks == ["clock_event_reasons", "sw_thermal_s_total"]


def test_a_node_s_agent_loads_nothing_heavy(gpus, tmp_path):
    code = (
        "import sys; from rackwatch.cli.main import build_app;"
        "build_app()(['collect', '--once'], standalone_mode=False);"
        "import rackwatch.collectors.http_sink; print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path
    )
    loaded = set(result.stderr.split())
    assert "rackwatch.collectors.sources.nvml" in loaded
    assert not loaded & {"chdb", "pyarrow", "sklearn", "httpx", "rich", "aiokafka", "pynvml"}


def test_the_nodes_package_asks_for_the_product_s_own_versions():
    whole, light = (
        set(tomllib.loads((ROOT / path).read_text())["project"]["dependencies"])
        for path in ("pyproject.toml", "deploy/agent/pyproject.toml")
    )
    assert light < whole
