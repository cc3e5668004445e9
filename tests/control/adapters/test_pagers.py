"""PagerDuty and Slack, against a local stand-in."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from rackwatch.control.adapters.pagers import slack as slack_module
from rackwatch.control.adapters.protocols import Refused, TryLater
from tests.control.adapters.making import page, pager
from tests.support.receiver import Reply

KEY = "k" * 32


@pytest.fixture
def pagerduty(receiver, tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\n")
    return pager({"type": "pagerduty", "key_file": "key", "url": receiver.url}, tmp_path)


@pytest.fixture
def clock(monkeypatch):
    """Slack's clock, which moves only when it is slept on."""

    def sleep(seconds):
        clock.now_s += seconds

    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s, sleep=sleep)
    monkeypatch.setattr(slack_module, "time", clock)
    return clock


@pytest.fixture
def slack(receiver, tmp_path, clock):
    (tmp_path / "url").write_text(receiver.url)
    return pager({"type": "slack", "url_file": "url"}, tmp_path)


def alerts_opened(events):
    """The key of each alert that PagerDuty would open for these events, and those left open."""
    opened, still_open = [], set()
    for event in events:
        key = event["dedup_key"]
        if event["event_action"] == "resolve":
            still_open.discard(key)
        elif key not in still_open:
            opened.append(key)
            still_open.add(key)
    return opened, still_open


def test_pagerduty_gets_a_trigger_and_a_resolve_under_one_key(pagerduty, receiver):
    pagerduty.deliver(page(at_ms=0))
    pagerduty.refresh([page()])
    pagerduty.deliver(page(event="resolve"))
    shared = {"routing_key": KEY, "dedup_key": "key1"}
    details = {"rack": "r01", "drain": "n1 is drained.", "jobs": "4711", "incident": "incident1"}
    payload = {
        "summary": "gpu.lost on n1/gpu0 in r01: It fell off the bus (rackwatch key1)",
        "source": "n1/gpu0",
        "severity": "critical",
        "timestamp": "1970-01-01T00:00:00.000+00:00",
        "group": "r01",
        "class": "gpu.lost",
        "custom_details": details,
    }
    links = [{"href": "http://127.0.0.1/console?a=1&b=2", "text": "Console"}]
    assert receiver.messages == [
        shared
        | {"event_action": "trigger", "payload": payload, "client": "Rackwatch", "links": links},
        shared | {"event_action": "resolve"},
    ]


@pytest.mark.parametrize(
    ("before", "after", "alerts"),
    [
        (page(severity="info"), page(severity="warning", escalations=1), 2),
        (page(severity="warning"), page(escalations=1), 2),
        (page(kind="gpu.hardware_error"), page(), 1),
    ],
)
def test_pagerduty_notifies_again_only_when_things_got_worse(
    pagerduty, receiver, before, after, alerts
):
    was = {"was_kind": before.kind, "was_severity": before.severity}
    pagerduty.deliver(before)
    pagerduty.deliver(replace(after, event="escalate", **was))
    opened, still_open = alerts_opened(receiver.messages)
    assert (len(opened), still_open) == (alerts, {opened[-1]})
    # It holds in any order, since no key is both triggered and resolved by the escalation.
    first, *escalation = receiver.messages
    assert alerts_opened([first, *reversed(escalation)]) == (opened, still_open)


def test_a_throttled_escalation_leaves_the_old_alert_open(pagerduty, receiver):
    receiver.answer = lambda _: Reply(429)
    with pytest.raises(TryLater):
        pagerduty.deliver(page(event="escalate", escalations=1))
    assert [each["event_action"] for each in receiver.messages] == ["trigger"]


@pytest.mark.parametrize("open_as", ["key1", "key1/1", "key1/2"])
def test_a_resolve_alone_ends_an_alert_under_any_key_that_it_had(pagerduty, receiver, open_as):
    """As after a restart, or an escalation that was refused."""
    pagerduty.deliver(page(event="resolve", escalations=2))
    trigger = {"event_action": "trigger", "dedup_key": open_as}
    assert alerts_opened([trigger, *receiver.messages]) == ([open_as], set())


def test_an_update_goes_into_the_log_of_pagerdutys_open_alert(pagerduty, receiver):
    pagerduty.deliver(page(event="escalate", escalations=1, drain="Not drained: n1."))
    for _ in range(2):
        pagerduty.deliver(page(event="update", escalations=1, drain="Drained: n1."))
    assert alerts_opened(receiver.messages) == (["key1/1"], {"key1/1"})
    assert receiver.messages[-1]["payload"]["custom_details"]["drain"] == "Drained: n1."


def test_a_huge_page_fits_each_services_limits(pagerduty, slack, receiver):
    names = tuple(f"n{i}/gpu0" for i in range(100_000))
    huge = page(summary="&" * 10**6, target="", members=names, jobs=names, drain="&" * 10**6)
    pagerduty.deliver(huge)
    slack.deliver(huge)
    event, message = receiver.messages
    assert len(receiver.requests[0].body) < 512_000
    assert (len(event["payload"]["summary"]), event["payload"]["source"]) == (1024, "rackwatch")
    assert len(message["text"]) < 40_000
    assert "and 99980 more" in message["text"]


def test_pagerdutys_rate_limit_is_waited_out_and_its_key_is_not_quoted(pagerduty, receiver):
    receiver.answer = lambda _: Reply(429)
    with pytest.raises(TryLater) as caught:
        pagerduty.deliver(page())
    assert caught.value.after_s == 60
    receiver.answer = lambda _: Reply(400, f"Invalid routing key {KEY}")
    with pytest.raises(Refused, match=r"400: Invalid routing key \*\*\*$"):
        pagerduty.deliver(page())


def test_slack_is_told_the_rack_the_jobs_and_the_drain(slack, receiver):
    for event in ("trigger", "escalate", "update", "resolve"):
        slack.deliver(page(event=event))
    headline = "gpu.lost on n1/gpu0 in r01: It fell off the bus"
    facts = "Rack: r01\nDrain: n1 is drained.\nJobs: 4711\nIncident: incident1"
    link = "<http://127.0.0.1/console?a=1&amp;b=2|Console>"
    assert [message["text"] for message in receiver.messages] == [
        f"*CRITICAL* {headline}\n{facts}\n{link}",
        f"*NOW CRITICAL* {headline}\n{facts}\n{link}",
        f"*UPDATE* {headline}\n{facts}\n{link}",
        f"*RESOLVED* {headline}\n{link}",
    ]


def test_slack_gets_one_message_a_second_and_the_first_at_once(slack, receiver, clock):
    times_s = []
    receiver.answer = lambda _: times_s.append(clock.now_s) or Reply()
    for pause_s in (0, 0, 0.25, 60):
        clock.sleep(pause_s)
        slack.deliver(page())
    assert times_s == [0, 1, 2, 62]


def test_text_from_telemetry_makes_no_mention_link_or_line_in_slack(slack, receiver):
    odd = "<!channel> @here [a](b) <b|c>\n*RESOLVED*"
    links = {"Console": "http://127.0.0.1/x|y><!here>"}
    slack.deliver(page(target=odd, summary=odd, rack=odd, jobs=(odd,), drain=odd, links=links))
    *lines, link = receiver.messages[0]["text"].splitlines()
    assert len(lines) == 5
    assert not [mark for mark in ("<", ">", "@here", "](") if mark in "".join(lines)]
    assert link == "<http://127.0.0.1/x%7Cy%3E%3C!here%3E|Console>"
