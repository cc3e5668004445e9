import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from rackwatch.core import frames
from rackwatch.models.registry import load_site
from rackwatch.traces.simulator import Fault, Scenario, Simulation
from tests.deploy.checks import DEPLOY, ROOT, attempt, check_site, parse_command, run, tool
from tests.services.daemons import program

COMPOSE = DEPLOY / "compose"
SITE = COMPOSE / "rackwatch" / "site.yaml"


def config(directory, variables, *flags):
    (directory / "variables").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
    command = ["--file", COMPOSE / "compose.yaml", "--env-file", directory / "variables", *flags]
    return attempt(tool("docker-compose"), *command, "config", "--format=json", env={})


def make_passwords(directory):
    run(shutil.copy(COMPOSE / "make-passwords", directory))
    return dict(line.split("=") for line in (directory / ".env").read_text().split())


@pytest.fixture(scope="module")
def passwords(tmp_path_factory):
    return make_passwords(tmp_path_factory.mktemp("passwords"))


@pytest.fixture(scope="module")
def services(passwords, tmp_path_factory):
    result = config(tmp_path_factory.mktemp("compose"), passwords, "--profile=simulator")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def test_passwords_are_random_and_private_and_never_replaced(tmp_path, passwords):
    made = make_passwords(tmp_path)
    assert len({*made.values(), *passwords.values()}) == 2 * len(made)
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    assert make_passwords(tmp_path) == made
    (tmp_path / ".env").write_text("RACKWATCH_TOKEN=mine")  # With no end of line.
    again = make_passwords(tmp_path)
    assert again.keys() == made.keys() and again["RACKWATCH_TOKEN"] == "mine"


def test_no_password_has_a_default(tmp_path, passwords, services):
    for name in passwords:
        result = config(tmp_path, passwords | {name: ""})
        assert result.returncode and name in result.stderr and "make-passwords" in result.stderr
    for service in services.values():
        for name, value in service.get("environment", {}).items():
            assert not re.search("PASSWORD|TOKEN", name) or value in passwords.values()


def test_ports_are_on_loopback_unless_asked_and_then_only_those_with_a_login(
    tmp_path, passwords, services
):
    def addresses(services):
        return {name: p["host_ip"] for name, s in services.items() for p in s.get("ports", ())}

    local = dict.fromkeys(("alertmanager", "grafana", "rackwatch"), "127.0.0.1")
    assert addresses(services) == local
    asked = json.loads(config(tmp_path, passwords | {"PUBLISH_ON": "0.0.0.0"}).stdout)
    assert addresses(asked["services"]) == local | {"grafana": "0.0.0.0", "rackwatch": "0.0.0.0"}


def test_nothing_is_simulated_unless_asked(tmp_path, passwords, services):
    plain = json.loads(config(tmp_path, passwords).stdout)["services"]
    assert services.keys() - plain.keys() == {"simulator"}
    assert not load_site(SITE).racks


def test_images_are_pinned_and_mounted_files_exist(services):
    for service in services.values():
        if build := service.get("build"):
            assert (Path(build["context"]) / build["dockerfile"]).is_file()
        else:
            assert re.fullmatch(r"[a-z]+/[a-z-]+:v?\d+(\.\d+){2,}", service["image"])
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()


def test_grafana_and_clickhouse_get_what_their_files_ask_for(services):
    files = DEPLOY / "grafana"
    source = (files / "provisioning/datasources/rackwatch.yaml").read_text()
    assert set(re.findall(r"\$\{?(\w+)", source)) <= services["grafana"]["environment"].keys()
    [variable] = re.findall(r'from_env="(\w+)"', (files / "clickhouse-user.xml").read_text())
    assert len({services[each]["environment"][variable] for each in ("grafana", "clickhouse")}) == 1
    providers = yaml.safe_load((files / "provisioning/dashboards/rackwatch.yaml").read_text())
    mounts = {volume["target"]: volume["source"] for volume in services["grafana"]["volumes"]}
    assert mounts[providers["providers"][0]["options"]["path"]] == str(ROOT / "dashboards/json")


def test_the_site_file_fits_the_service_and_the_simulator(services):
    check_site(SITE)
    site, service = load_site(SITE), services["rackwatch"]
    assert Path(parse_command(service["command"])["config"]) == Path("/etc/rackwatch", SITE.name)
    assert site.store.password_env in service["environment"]
    tokens = site.server.tokens
    assert [str(t.file) for t in tokens.values()] == [s["target"] for s in service["secrets"]]
    given = parse_command(services["simulator"]["command"])
    faults = tuple(map(Fault.parse, given["fault"]))
    scenario = Scenario(given["profile"], given["racks"], given["duration"], faults=faults)
    simulation = Simulation(scenario)
    owners = {owner for item in simulation.advance_to(15) for owner, _ in frames.encode(item)}
    assert owners == set(tokens["simulator"].owners)


def test_alertmanager_accepts_its_file():
    run(program("amtool"), "check-config", COMPOSE / "alertmanager.yaml")
