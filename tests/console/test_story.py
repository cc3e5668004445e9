"""An incident's page, its account in the CLI, and a replay's file, in real Chromium."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from rackwatch.api.parameters import parse_time_ms
from rackwatch.cli import drains, incidents
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.support.operated import operated, secret
from tests.support.serving import eventually, run_rackwatch

MARKUP = "<img src=x onerror=alert(1)>"
START_S = 1_780_000_000


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    with operated(tmp_path_factory.mktemp("story")) as service:
        yield service


def cli(service, group, *arguments):
    given = [*arguments, "--url", service.url]
    return CliRunner().invoke(group.command, given, env={"RACKWATCH_TOKEN": secret("oncall")})


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_the_page_the_cli_and_the_queue_tell_of_a_silence_and_a_rejection_alike(service, visit):
    incident = service.lose_gpu("n1")
    first = service.get("queue", limit=1)
    tasks = first["items"] + service.get("queue", cursor=first["next"])["items"]
    assert {(each["target"], each["scope"], each["what"]) for each in tasks} == {
        ("n1", "node", "Approve or reject the drain"),
        ("n1/gpu0", "node", "Acknowledge the incident"),
    }
    assert "It waits for a person. Approve or reject" in cli(service, drains).output
    service.command("reject", "n1", why=MARKUP)
    service.command("silence", "r1", why="recabling", for_s=600)
    page = visit(f"{service.url}/incidents/{incident['id']}", "oncall")
    rejected = f"Rejected by oncall (token): {MARKUP}."
    expect(page.locator(".deeds")).to_contain_text(f"Drain rejected: n1{rejected}")
    expect(page.locator(".deeds")).to_contain_text("By oncall (token): recabling.")
    expect(page.locator(".facts")).to_contain_text("silenced")
    for verdict in ("Real fault", "False alarm"):
        expect(button(page, verdict)).to_be_visible()
    assert (
        f"n1: ended. Drain rejected. {rejected}" in cli(service, incidents, incident["id"]).output
    )
    [listed] = json.loads(cli(service, incidents, "--json").output)["incidents"]
    assert listed["account"]["parts"][1]["detail"].startswith(rejected)

    for name, path in (("n1/gpu0", "/nodes/n1"), ("r1", "/racks/r1")):
        link = page.locator(".answers").get_by_role("link", name=name, exact=True)
        url = urlsplit(link.get_attribute("href"))
        before_ms = parse_time_ms(incident["opened_at"]) - parse_time_ms(
            parse_qs(url.query)["start"][0]
        )
        assert (url.path, before_ms) == (path, 1_800_000)
    button(page, "End silence").click()
    page.keyboard.press("Enter")
    expect(page.locator(".timeline")).to_contain_text("oncall (token): the silence has ended")
    expect(page.locator(".deeds")).not_to_contain_text("Silenced")


def test_a_merged_incident_leads_to_its_cause_and_offers_no_release(service, visit):
    symptom = service.lose_gpu("n9")
    service.command("approve", "n9")
    service.send(*(Event(now_ms(), f"n9/gpu{index}", "xid.79", "") for index in range(1, 4)))
    cause = eventually(lambda: service.get(f"incidents/{symptom['id']}")["merged_into"])
    page = visit(f"{service.url}/incidents/{symptom['id']}", "oncall")
    expect(page.locator(".facts .badge")).to_have_text("still failing, under its cause")
    expect(page.locator(".banner").get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("link", name="Go to its cause")).to_have_attribute(
        "href", f"/incidents/{cause}"
    )


def test_bad_requests_are_refused_with_a_reason(service):
    for path, status in (
        ("accounts?incident=none", 404),
        ("accounts", 400),
        ("queue?cursor=x", 400),
    ):
        assert service.http.get(f"/api/v1/{path}").status_code == status
    for order in (("repair", "n2", "--step", "reboot"), ("check", "n2")):
        assert "drain it first" in str(cli(service, drains, *order, "--why", "a test").exception)


def replayed(visit, path):
    result = run_rackwatch("replay", path, "--html", path.with_suffix(".html"))
    assert result.returncode == 0, result.stderr
    return visit(path.with_suffix(".html").as_uri())


def test_a_replay_tells_since_when_what_was_drained_already_and_what_ended(visit, tmp_path):
    rows = (
        f"{START_S + second},n1,{gpu},{89 if gpu == 2 and 200 < second < 400 else 60}\n"
        for second in range(0, 1200, 2)
        for gpu in range(4)
        if gpu or second <= 60
    )
    (tmp_path / "lost.csv").write_text("timestamp,node,gpu,temperature_c\n" + "".join(rows))
    page = replayed(visit, tmp_path / "lost.csv")
    lost, hot = page.locator("article").all()
    expect(lost).to_contain_text("n1/gpu0 has sent nothing since 2026-05-28 20:27:40 UTC")
    expect(hot.locator(".deeds")).to_contain_text("Would be drained: n1")
    expect(page.locator(".contents li > :last-child")).to_have_text(
        ["still open at the end", "resolved"]
    )
    assert page.locator("article a").count() == 0


def test_a_kernel_logs_file_is_headed_by_its_events(visit, tmp_path):
    line = (
        "2026-05-28T20:00:00+00:00 n1 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off\n"
    )
    (tmp_path / "kern.log").write_text(line)
    heading = replayed(visit, tmp_path / "kern.log").locator("main > header > p").first
    assert heading.inner_text().startswith("1 event, 2026-05-28")
