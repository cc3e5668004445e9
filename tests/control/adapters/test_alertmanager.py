"""Against two real instances."""

from dataclasses import replace
from datetime import datetime

import pytest

from rackwatch.control.adapters.pagers import alertmanager as module
from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.core.times import now_ms, to_ms
from tests.control.adapters.making import page, pager
from tests.services import free_ports
from tests.services.alertmanager import AlertmanagerServer
from tests.support.receiver import Reply
from tests.support.serving import eventually


@pytest.fixture
def first(tmp_path, receiver):
    with AlertmanagerServer(tmp_path / "first", receiver.url) as server:
        yield server


@pytest.fixture
def second(tmp_path, receiver):
    with AlertmanagerServer(tmp_path / "second", receiver.url) as server:
        yield server


def to(*urls, **settings):
    return pager({"type": "alertmanager", "urls": urls} | settings)


def firing(server):
    return [(each["labels"]["alertname"], each["labels"]["severity"]) for each in server.firing()]


def test_an_alert_is_notified_and_resolved(first, receiver):
    adapter, alert = to(f"{first.url}/", labels={"cluster": "east", "severity": "no"}), page()
    adapter.deliver(alert)

    notified = eventually(lambda: receiver.messages)[0]["alerts"][0]
    assert notified["labels"] == {
        "alertname": "gpu.lost",
        "severity": "critical",
        "key": "key1",
        "service": "rackwatch",
        "target": "n1/gpu0",
        "rack": "r01",
        "cluster": "east",
    }
    assert notified["annotations"]["jobs"] == "4711"
    assert notified["annotations"]["console_url"] == notified["generatorURL"] != ""
    adapter.deliver(replace(alert, event="resolve"))
    eventually(lambda: receiver.messages[-1]["status"] == "resolved")


def test_an_escalation_replaces_the_old_alert_on_every_instance(first, second):
    adapter, old = to(first.url, second.url), page(kind="gpu.straggler", severity="warning")
    new = page(event="escalate", was_kind=old.kind, was_severity=old.severity)
    adapter.deliver(old)
    assert firing(first) == firing(second) == [("gpu.straggler", "warning")]
    adapter.deliver(new)
    adapter.refresh([old])  # A list that was made just before the escalation.
    assert firing(first) == firing(second) == [("gpu.lost", "critical")]
    adapter.deliver(replace(new, event="resolve"))
    assert firing(first) == firing(second) == []


def test_an_instance_that_was_away_catches_up_at_the_next_refresh(first, second, caplog):
    adapter, alert = to(first.url, second.url), page()
    second.kill("alertmanager")
    adapter.deliver(alert)
    assert f"cannot reach Alertmanager {second.url}" in caplog.text
    second.start()
    assert firing(second) == []
    adapter.refresh([alert])
    assert firing(first) == firing(second) == [("gpu.lost", "critical")]


def test_a_refresh_moves_the_end_on(first, monkeypatch):
    adapter, alert, later_ms = to(first.url), page(), now_ms() + 600_000
    adapter.deliver(alert)
    monkeypatch.setattr(module, "now_ms", lambda: later_ms)
    adapter.refresh([alert])
    (stored,) = first.firing()
    assert to_ms(datetime.fromisoformat(stored["endsAt"])) == later_ms + module.LASTS_MS


def test_odd_text_and_a_clock_that_is_ahead_are_taken(first):
    adapter = to(first.url)
    alert = page(target='n"1\n{{ . }} °', rack="", opened_ms=now_ms() + 3_600_000, links={})
    adapter.deliver(alert)
    assert [each["labels"]["target"] for each in first.firing()] == [alert.target]
    adapter.deliver(replace(alert, event="resolve"))
    assert first.firing() == []


def test_a_resolve_is_taken_from_a_clock_that_is_a_little_ahead(first, monkeypatch):
    monkeypatch.setattr(module, "now_ms", lambda: now_ms() + 4000)
    adapter = to(first.url)
    adapter.deliver(page())
    adapter.deliver(page(event="resolve"))
    assert firing(first) == []


def test_an_alert_outlasts_a_weekend_without_rackwatch(first, monkeypatch):
    friday_ms = now_ms() - 3 * 86_400_000
    monkeypatch.setattr(module, "now_ms", lambda: friday_ms)
    to(first.url).deliver(page())
    assert firing(first) == [("gpu.lost", "critical")]


def test_an_update_changes_the_text_and_notifies_nobody(first, receiver):
    adapter, alert = to(first.url), page(drain="Not drained: n1.")
    adapter.deliver(alert)
    eventually(lambda: receiver.messages)
    for _ in range(2):
        adapter.deliver(replace(alert, event="update", drain="Drained: n1."))
    assert [each["annotations"]["drain"] for each in first.firing()] == ["Drained: n1."]

    # Another alert's end takes a group interval, in which the update would have been notified.
    adapter.deliver(page(key="later"))
    eventually(lambda: len(receiver.messages) > 1)
    adapter.deliver(page(key="later", event="resolve"))
    eventually(lambda: receiver.messages[-1]["status"] == "resolved")
    assert [each["commonLabels"]["key"] for each in receiver.messages] == ["key1", "later", "later"]


@pytest.mark.parametrize(("status", "kept_ms"), [(200, module.REPEATED_MS), (503, module.LASTS_MS)])
def test_an_end_is_repeated_until_every_instance_has_it_or_it_lapses(
    receiver, monkeypatch, status, kept_ms
):
    receiver.answer = lambda request: Reply(status if "second" in request.path else 200)
    adapter, ended_ms = to(f"{receiver.url}/first", f"{receiver.url}/second"), now_ms()
    monkeypatch.setattr(module, "now_ms", lambda: ended_ms)
    adapter.deliver(page(event="resolve"))
    for later_ms in (kept_ms - 60_000, kept_ms, kept_ms + 60_000):
        monkeypatch.setattr(module, "now_ms", lambda later_ms=later_ms: ended_ms + later_ms)
        adapter.refresh([])
    sent, *repeated = (each.json for each in receiver.requests if "second" in each.path)
    assert repeated == [sent, sent]


def test_a_page_is_given_up_only_if_every_instance_refuses(receiver):
    receiver.answer = lambda _: Reply(400)
    with pytest.raises(Refused):
        to(receiver.url).deliver(page())
    with pytest.raises(TryLater):
        to(receiver.url, f"http://127.0.0.1:{free_ports(1)[0]}").deliver(page())


@pytest.mark.parametrize(
    ("setting", "more", "header"),
    [("token_file", {}, "Bearer s3cret"), ("password_file", {"user": "u"}, "Basic dTpzM2NyZXQ=")],
)
def test_a_login_is_sent_and_never_quoted(receiver, tmp_path, setting, more, header):
    (tmp_path / "secret").write_text("s3cret\n")
    receiver.answer = lambda request: Reply(401, request.headers["Authorization"])
    with pytest.raises(Refused, match=r"401: \w+ \*\*\*$"):
        to(receiver.url, **{setting: tmp_path / "secret"}, **more).deliver(page())
    assert receiver.requests[0].headers["Authorization"] == header
