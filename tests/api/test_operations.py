"""Operators' routes and commands, against one real service. Each test has nodes of its own."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rackwatch.cli.main import build_app
from rackwatch.core.errors import InputError, UnavailableError
from tests.support.operated import RIGHTS, bearer, operated, secret
from tests.support.serving import Serving, eventually

MANUAL = Path(__file__).parents[2] / "docs" / "api.md"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with operated(tmp_path_factory.mktemp("operated")) as service:
        yield service
        assert "s3cret" not in service.output


def run(url, *arguments, **variables):
    app = build_app(["incidents", "drains", "silence"])
    variables = {"RACKWATCH_URL": url, "RACKWATCH_TOKEN": secret("oncall"), **variables}
    result = CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def cli(service):
    return lambda *arguments, **variables: run(service.url, *arguments, **variables)


def test_a_drain_is_approved_counted_released_and_audited(service, cli):
    incident = service.lose_gpu("n1")
    assert re.search("WAITING +n1", cli("drains"))
    assert service.scheduled("n1") == []
    cli("incidents", "acknowledge", incident["id"])
    assert "by oncall (token)" in cli("drains", "approve", "n1")
    service.wait_for_drain("n1", "held")
    [domain, _] = json.loads(cli("drains", "capacity", "--by", "domain", "--json"))["capacity"]
    assert (domain["name"], domain["nodes"], "n1" in domain["unfit"]) == ("d1", 12, True)
    assert "n1: critical gpu.lost" in cli("drains", "capacity")
    cli("drains", "release", "n1", "--why", "tray swapped")
    service.wait_for_drain("n1", "ended")
    assert service.scheduled("n1") == ["drain", "release"]
    assert " n1 " not in cli("drains") and re.search("ENDED +n1", cli("drains", "--all"))
    assert "oncall (token)  release n1: tray swapped" in cli("drains", "audit", "n1")
    assert service.get(f"incidents/{incident['id']}")["acknowledged_by"] == "oncall (token)"


def test_a_false_alarm_is_rejected_judged_and_cleared(service, cli):
    incident = service.lose_gpu("n2")
    cli("drains", "reject", "n2", "--why", "a test of ours")
    cli("drains", "clear", "n2/gpu0", "--why", "a test of ours")
    eventually(lambda: service.get(f"incidents/{incident['id']}")["resolved_at"])
    cli("incidents", "verdict", incident["id"], "false")
    [verdict] = service.get("audit", target=incident["id"], verb="verdict")["items"]
    assert (verdict["real"], service.scheduled("n2")) == (False, [])
    assert service.get(f"audit/{verdict['id']}") == verdict


def test_a_pause_holds_back_even_a_persons_drain(service, cli):
    cli("drains", "pause", "--why", "firmware day")
    cli("drains", "add", "n13", "--why", "bent rail")
    assert re.search(r"Paused by oncall \(token\) at \S+ firmware day", cli("drains"))
    assert service.scheduled("n13") == []
    cli("drains", "resume")
    service.wait_for_drain("n13", "held")
    assert service.get("mode") == {
        "mode": "approve",
        "modes": {},
        "repair_mode": "observe",
        "pause": None,
    }


def test_a_silence_blocks_a_drain_until_it_is_ended(service, cli):
    made = cli("silence", "add", "n[9-10]", "--kind", "gpu.*", "--for", "2h", "--why", "recabling")
    [silence] = json.loads(cli("silence", "--json"))["silences"]
    start, end = (datetime.fromisoformat(silence[key]) for key in ("start", "end"))
    assert silence["id"] in made and abs(end - start - timedelta(hours=2)) < timedelta(seconds=5)
    service.lose_gpu("n9")
    assert service.get("drains", target="n9")["items"][0]["guard"] == "silence"
    cli("silence", "end", silence["id"])
    assert "0 silences" in cli("silence") and "recabling" in cli("silence", "--all")


def test_commands_refuse_what_they_cannot_do(cli):
    for arguments, cause in [
        (("drains", "release", "n14", "--why", "x"), "no hold on 'n14'"),
        (("silence", "add", "", "--for", "1h", "--why", "x"), "name a target"),
        (("silence", "add", "n1", "--why", "x"), "one of --for and --end"),
        (("silence", "add", "n1", "--end", "noon", "--why", "x"), "not an ISO 8601 time"),
    ]:
        with pytest.raises(InputError, match=cause):
            cli(*arguments)
    with pytest.raises(InputError, match="'wall' lacks the right to operate"):
        cli("drains", "resume", RACKWATCH_TOKEN=secret("wall"))


@pytest.mark.parametrize(
    ("order", "status", "cause"),
    [
        ({"verb": "reboot"}, 400, "verb: Input should be"),
        ({"verb": "drain", "target": "n1"}, 400, "give a reason"),
        ({"verb": "drain", "target": "n1", "why": "a\nb"}, 400, "one line"),
        ({"verb": "pause", "why": "x", "who": "root"}, 400, "who: Extra"),
        ({"verb": "pause", "why": "x", "for_s": 60}, 400, "only for a silence"),
        ({"verb": "pause", "why": "x", "target": "r1"}, 400, "the whole site"),
        ({"verb": "silence", "why": "x"}, 400, "give an end"),
        ({"verb": "silence", "why": "x", "end": 5}, 400, "ISO 8601"),
        ({"verb": "silence", "why": "x", "for_s": 1e300}, 400, "for_s"),
        ({"verb": "silence", "why": "x", "for_s": 9, "kind": "gpu.lots"}, 400, "did you mean"),
        ({"verb": "verdict", "target": "none", "real": True}, 404, "no incident"),
        ({"verb": "approve", "target": "n14"}, 404, "no drain or repair of 'n14'"),
        ({"verb": "resume"}, 409, "not paused"),
    ],
)
def test_a_bad_command_gets_its_status_and_cause(service, order, status, cause):
    reply = service.command(**order)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text


def test_a_retry_under_one_id_is_one_command(service):
    first, again = (service.command("clear", "n8", why="x", id="ticket-4711") for _ in range(2))
    assert first.json() == again.json()
    assert len(service.get("audit", target="n8")["items"]) == 1
    assert service.command("clear", "n7", why="x", id="ticket-4711").status_code == 409


@pytest.mark.parametrize("path", ["capacity", "audit"])
def test_pages_add_up_to_the_whole_list(service, path):
    for _ in range(3 * (path == "audit")):
        service.command("clear", "n6", why="x")
    pages = [service.get(path, limit=2)]
    while pages[-1]["next"]:
        pages.append(service.get(path, limit=2, cursor=pages[-1]["next"]))
    assert len(pages) > 1
    assert [item for page in pages for item in page["items"]] == service.get(path)["items"]
    assert service.http.get(f"/api/v1/{path}?cursor=x").status_code == 400


def test_openapi_and_the_manual_have_every_route_and_each_enforces_its_right(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    assert "text/csv" in paths["/api/v1/ingest"]["post"]["requestBody"]["content"]
    described = {(m.upper(), path): op for path, ops in paths.items() for m, op in ops.items()}
    public = {route for route, operation in described.items() if "tags" not in operation}
    listed = re.findall(r"`(GET|POST) (/[^`?]*)", MANUAL.read_text())
    assert {(m, re.sub(r"{\w+}", "ID", path)) for m, path in public} == {
        (m, re.sub(r"[A-Z]+$", "ID", path)) for m, path in listed
    }
    for (method, path), operation in described.items():
        needed = {right for way in operation["security"] for right in way["token"]}
        is_signed = path == "/api/v1/pagerduty"  # No token opens it.
        assert needed or is_signed or not path.startswith("/api/")
        for name in ("nobody", "agents", "wall", "robot"):
            status = service.http.request(method, path, headers=bearer(name)).status_code
            allowed = not (needed or is_signed) or bool(needed & set(RIGHTS.get(name, ())))
            assert (status not in (401, 403), status < 500) == (allowed, True), (path, name)
    assert service.http.get("/docs").status_code == 404


def test_with_no_controller_a_command_is_queued_and_not_called_done(tmp_path):
    with Serving(tmp_path, "--role", "api") as service:
        with pytest.raises(UnavailableError, match="safely queued"):
            run(service.url, "drains", "pause", "--why", "x", SUDO_USER="zoë")
        assert "by zoë (unverified)" in service.output
