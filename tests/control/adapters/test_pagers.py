"""PagerDuty and Slack, against a local stand-in."""

import pytest

from rackwatch.control.adapters.protocols import Refused, TryLater
from tests.control.adapters.making import page, pager
from tests.support.receiver import Reply

KEY = "k" * 32


@pytest.fixture
def pagerduty(receiver, tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\n")
    return pager({"type": "pagerduty", "key_file": "key", "url": receiver.url}, tmp_path)


@pytest.fixture
def slack(receiver, tmp_path):
    (tmp_path / "url").write_text(receiver.url)
    return pager({"type": "slack", "url_file": "url"}, tmp_path)


def test_pagerduty_gets_a_trigger_and_a_resolve_under_one_key(pagerduty, receiver):
    pagerduty.deliver(page(at_ms=0))
    pagerduty.refresh([page()])
    pagerduty.deliver(page(event="resolve"))
    shared = {"routing_key": KEY, "dedup_key": "key1"}
    details = {"rack": "r01", "drain": "n1 is drained.", "jobs": "4711", "incident": "incident1"}
    payload = {
        "summary": "gpu.lost on n1/gpu0 in r01: It fell off the bus",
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
    ("change", "actions"),
    [
        ({"was_severity": "warning"}, ["resolve", "trigger"]),
        ({"kind": "coolant.leak", "was_kind": "coolant.low_flow"}, ["resolve", "trigger"]),
        ({"was_kind": "gpu.hardware_error", "was_severity": "critical"}, ["trigger"]),
    ],
)
def test_pagerduty_notifies_again_only_when_things_got_worse(pagerduty, receiver, change, actions):
    pagerduty.deliver(page(event="escalate", **change))
    sent = [(each["event_action"], each["dedup_key"]) for each in receiver.messages]
    assert sent == [(action, "key1") for action in actions]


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
    for event in ("trigger", "escalate", "resolve"):
        slack.deliver(page(event=event))
    headline = "gpu.lost on n1/gpu0 in r01: It fell off the bus"
    facts = "Rack: r01\nDrain: n1 is drained.\nJobs: 4711\nIncident: incident1"
    link = "<http://127.0.0.1/console?a=1&amp;b=2|Console>"
    assert [message["text"] for message in receiver.messages] == [
        f"*CRITICAL* {headline}\n{facts}\n{link}",
        f"*NOW CRITICAL* {headline}\n{facts}\n{link}",
        f"*RESOLVED* {headline}\n{link}",
    ]


def test_text_from_telemetry_makes_no_mention_link_or_line_in_slack(slack, receiver):
    odd = "<!channel> @here [a](b) <b|c>\n*RESOLVED*"
    links = {"Console": "http://127.0.0.1/x|y><!here>"}
    slack.deliver(page(target=odd, summary=odd, rack=odd, jobs=(odd,), drain=odd, links=links))
    *lines, link = receiver.messages[0]["text"].splitlines()
    assert len(lines) == 5
    assert not [mark for mark in ("<", ">", "@here", "](") if mark in "".join(lines)]
    assert link == "<http://127.0.0.1/x%7Cy%3E%3C!here%3E|Console>"
