"""A real service between a real Alertmanager and a stand-in for PagerDuty."""

import hmac
import json
import signal

import httpx
import pytest
import yaml

from rackwatch.core.records import Event, Inventory
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms, to_iso
from tests.deploy.checks import run
from tests.docs.pages import examples
from tests.services import free_ports
from tests.services.alertmanager import AlertmanagerServer
from tests.services.daemons import program
from tests.support.receiver import Receiver
from tests.support.serving import Serving, eventually

TOKENS = {
    "alertmanager": {"file": "alertmanager", "rights": ["ingest"]},
    "n9": {"file": "n9", "rights": ["ingest"], "owners": "n9"},
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory, listen = tmp_path_factory.mktemp("webhooks"), f"127.0.0.1:{free_ports(1)[0]}"
    for name in (*TOKENS, "all", "key", "signing"):
        (directory / name).write_text(f"s3cret-of-{name}\n")
    login = {"authorization": {"credentials_file": str(directory / "alertmanager")}}
    url = f"http://{listen}/api/v1/alerts"
    with (
        Receiver() as pagerduty,
        AlertmanagerServer(directory / "am", url, http_config=login) as alertmanager,
    ):
        signed = {"key_file": "key", "webhook_secret_file": "signing"}
        site = {
            "racks": [{"name": "r1", "nodes": "n[1-18]"}],
            "alerts": {"drain": "site.disk_full"},
            "pagers": {
                "alerts": {"type": "alertmanager", "urls": alertmanager.url},
                "oncall": {"type": "pagerduty", "url": pagerduty.url, **signed},
            },
            "server": {"token_file": "all", "tokens": TOKENS},
        }
        (directory / "site.yaml").write_text(yaml.safe_dump(site))
        with Serving(directory, "--config", directory / "site.yaml", "--listen", listen) as service:
            service.http.headers["authorization"] = "Bearer s3cret-of-all"
            service.alertmanager, service.pagerduty = alertmanager, pagerduty
            service.directory = directory
            yield service


def post_alerts(service, *labels, token="alertmanager"):
    alerts = [{"status": "firing", "labels": {"alertname": "Odd", **each}} for each in labels]
    headers = {"authorization": f"Bearer s3cret-of-{token}"}
    return service.http.post("/api/v1/alerts", json={"alerts": alerts}, headers=headers)


def as_prometheus(service, *alerts):
    url = f"{service.alertmanager.url}/api/v2/alerts"
    httpx.post(url, json=alerts, trust_env=False, timeout=60).raise_for_status()


def site_incidents(service, **filters):
    found = service.get("incidents", **filters)["items"]
    return {(each["kind"], each["target"]): each for each in found if "site." in each["kind"]}


def pages_in_alertmanager(service):
    ours = [each for each in service.alertmanager.firing() if "service" in each["labels"]]
    return {each["labels"]["target"]: each for each in ours}


def notified(service):
    """How many notifications Alertmanager has had an answer to."""
    lines = httpx.get(f"{service.alertmanager.url}/metrics", trust_env=False).text.splitlines()
    name = 'alertmanager_notification_latency_seconds_count{integration="webhook"'
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def test_the_round_trip_through_alertmanager_and_a_crash(service):
    service.send(Inventory(now_ms(), "Stray.example.org", rack="r7"))
    service.settle()
    alerts = [
        {"labels": {"alertname": "DiskFull", "severity": "critical", "instance": "N1.a.org:9100"}},
        {"labels": {"alertname": "Slow", "severity": "critical", "Hostname": "stray", "gpu": "1"}},
    ]
    as_prometheus(service, *alerts)
    eventually(lambda: notified(service) >= 2)
    service.stop(signal.SIGKILL)
    service.start()
    eventually(lambda: len(site_incidents(service)) == 2)
    incidents = site_incidents(service)
    assert incidents["site.slow", "Stray.example.org/gpu1"]["rack"] == "r7"
    incident = incidents["site.disk_full", "n1"]
    for path in (
        f"console/incidents/{incident['id']}",
        f"console/incidents/{incident['id']}/plots",
    ):
        assert service.get(path)

    # Only the one that calls for a drain goes back, and it then comes round to us again.
    page = eventually(lambda: pages_in_alertmanager(service).get("n1"))
    assert page["labels"]["node"] == "n1"
    assert page["generatorURL"] == f"{service.url}/incidents/{incident['id']}"
    for link in ("console_url", "runbook_url"):
        assert httpx.get(page["annotations"][link], trust_env=False).status_code == 200
    eventually(lambda: notified(service) >= 3)

    assert list(pages_in_alertmanager(service)) == ["n1"]
    ended = {"startsAt": to_iso(now_ms() - 2000), "endsAt": to_iso(now_ms() - 1000)}
    as_prometheus(service, *(each | ended for each in alerts))
    eventually(lambda: all(each["resolved_at"] for each in site_incidents(service).values()))
    eventually(lambda: service.alertmanager.firing() == [])
    assert len(service.get("incidents")["items"]) == 2


def test_alerts_outside_a_token_s_scope_are_refused(service):
    assert post_alerts(service, {"node": "n9"}, token="wrong").status_code == 401
    assert post_alerts(service, {"node": "n8"}, token="n9").status_code == 403
    reply = post_alerts(service, {"node": "n8"}, {"node": "n9"}, token="n9").json()
    assert (reply["alerts"], [each[:3] for each in reply["refused"]]) == (1, ["n8:"])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "Invalid JSON"),
        (b'[{"labels": {}}]', 400, "not Alertmanager's webhook"),
        (b'{"alerts": [{"status": "firing", "labels": {"a": 1}}]}', 400, "alerts.0.labels.a"),
        (b" " * (2**24 + 1), 413, "limit"),
    ],
    ids=["cut short", "a list", "a number", "too large"],
)
def test_a_bad_notification_is_refused_with_its_cause(service, body, status, cause):
    reply = service.http.post("/api/v1/alerts", content=body)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True)


def tell(service, event_id, what="acknowledged", secret="signing", agent="Zoë", **incident):
    """As PagerDuty does: with no token, and a signature for each of its secrets."""
    event = {"id": event_id, "event_type": f"incident.{what}", "data": incident}
    body = json.dumps({"event": event | {"agent": agent and {"summary": agent}}}).encode()
    digest = hmac.digest(f"s3cret-of-{secret}".encode(), body, "sha256").hex()
    headers = {"x-pagerduty-signature": f"v1={'0' * 64}, v1={digest}"}
    return httpx.post(
        f"{service.url}/api/v1/pagerduty", content=body, headers=headers, trust_env=False
    )


def test_an_acknowledgement_in_pagerduty_is_one_here(service):
    service.send(Event(now_ms(), "n2/gpu0", "xid.79"))
    paged = service.pagerduty
    trigger = eventually(lambda: [each for each in paged.messages if "n2/gpu0" in str(each)])[0]
    key, title = trigger["dedup_key"], trigger["payload"]["summary"]
    assert trigger["payload"]["component"] == "n2"
    assert [link["text"] for link in trigger["links"]] == ["Console", "Runbook"]

    def acknowledged_by(reply):
        assert reply.status_code == 202
        eventually(lambda: service.http.get(f"/api/v1/audit/{reply.json()['id']}").is_success)
        return service.get(f"incidents/{key}")["acknowledged_by"]

    assert tell(service, "0", secret="all", incident_key=key).status_code == 401
    assert acknowledged_by(tell(service, "1", incident_key=f"{key}/2")) == "Zoë (PagerDuty)"
    lapsed = tell(service, "2", "unacknowledged", agent=None, incident_key=key)
    assert acknowledged_by(lapsed) is None
    assert tell(service, "1", incident_key=f"{key}/2").status_code == 202
    untitled = tell(service, "3", agent="a\nb", incident_key=None, title=title)
    assert acknowledged_by(untitled) == "'a\\nb' (PagerDuty)"
    audit = service.get("audit", target=key)["items"]
    assert sorted(each["who"][:3] for each in audit) == ["'a\\", "Zoë", "nob"]


def test_whatever_else_pagerduty_signs_gets_a_2xx(service):
    replies = [
        tell(service, "4", "resolved", incident_key="0" * 16),
        tell(service, "5", incident_key="another tool's", title="Disk full"),
        tell(service, "6"),
    ]
    assert [(r.status_code, r.json()) for r in replies] == [(202, {"outcome": "ignored"})] * 3
    assert tell(service, "7", incident_key="0" * 16).status_code == 202


def test_a_token_is_no_signature_and_a_missing_secret_is_tried_again(service):
    assert service.http.post("/api/v1/pagerduty", content=b"{}").status_code == 401
    assert service.http.post("/api/v1/pagerduty", content=b" " * 2**19).status_code == 413
    secret = service.directory / "signing"
    away = secret.rename(secret.with_name("away"))
    reply = tell(service, "8")
    away.rename(secret)
    assert (reply.status_code, str(secret) in reply.text) == (503, False)


def test_the_manual_s_examples_are_valid_and_take_no_alert_from_its_old_receiver(tmp_path):
    config, *sites = examples("alerts.md", "yaml")
    (tmp_path / "am.yml").write_text(config)
    routed = run(
        program("amtool"),
        "config",
        "routes",
        "test",
        f"--config.file={tmp_path}/am.yml",
        "alertname=A",
    )
    assert routed.split() == ["rackwatch,oncall"]
    for text in sites:
        parse(Site, yaml.safe_load(text))
