"""The signed webhook as a scheduler and as a pager, and the example that receives it."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from rackwatch.control.adapters import http
from rackwatch.control.adapters.protocols import Refused, TryLater
from tests.control.adapters.making import ODD_NAMES, order, page, pager, scheduler, standings
from tests.support.receiver import Reply

EXAMPLE = Path(__file__).resolve().parents[3] / "deploy" / "examples" / "facility-webhook.py"
SECRET = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="


@pytest.fixture
def hook(receiver, tmp_path):
    (tmp_path / "secret").write_text(f"{SECRET}\n")
    return {
        "type": "webhook",
        "url": receiver.url,
        "secret_file": tmp_path / "secret",
        "timeout_s": 10,
    }


@pytest.fixture
def fleet(receiver):
    """The standings that the receiver reports, and changes as it is told."""
    nodes = {"n1": "in_service", "n2": "theirs", "n3": "down"}

    def answer(request):
        if standing := {"drain": "ours", "release": "in_service"}.get(request.json["type"]):
            nodes.update(dict.fromkeys(request.json["nodes"], standing))
        return Reply(200, json.dumps({"nodes": {k: {"standing": v} for k, v in nodes.items()}}))

    receiver.answer = answer
    return nodes


def test_the_specifications_own_library_verifies_a_drain(hook, receiver):
    adapter = scheduler(hook)
    assert adapter.nodes() is None
    assert standings(adapter.drain(order("n1", *ODD_NAMES))) == {"n1": "ours"}
    (request,) = receiver.requests
    assert Webhook(SECRET).verify(request.body, dict(request.headers)) == {
        "version": 1,
        "type": "drain",
        "id": "order1",
        "target": "n1",
        "nodes": ["n1"],
        "reason": "Xid 79 on gpu0",
        "kind": "gpu.lost",
        "incident": "incident1",
        "rack": "r01",
    }


def test_after_our_reboot_a_node_that_is_down_is_drained_too(hook, fleet):
    scheduler(hook | {"reads_state": True}).drain(order("n2", "n3", rebooted=True))
    assert fleet == {"n1": "in_service", "n2": "theirs", "n3": "ours"}


def test_jobs_are_ended_only_when_asked_and_on_busy_nodes_of_ours(hook, receiver):
    nodes = {"n1": {"standing": "ours", "busy": True}, "n2": {"standing": "theirs", "busy": True}}
    nodes["n3"] = {"standing": "ours"}
    receiver.answer = lambda _: Reply(200, json.dumps({"nodes": nodes}))
    for ends_jobs in (False, True):
        scheduler(hook | {"reads_state": True}).drain(order(*nodes, ends_jobs=ends_jobs))
    orders = [(each["type"], each["nodes"]) for each in receiver.messages if "nodes" in each]
    assert orders == [("end_jobs", ["n1"])]


def test_only_a_repeat_has_the_same_idempotency_key(hook, receiver):
    for _ in range(2):
        scheduler(hook).drain(order("n1"))
        scheduler(hook).drain(order("n1", id="order2"))
        scheduler(hook).release(order("n1"))
        pager(hook).deliver(page(at_ms=1))
        pager(hook).deliver(page(at_ms=1, event="resolve"))
        for drain in ("Draining: n1.", "Drained: n1."):
            pager(hook).deliver(page(at_ms=1, event="update", drain=drain))
    keys = [request.headers["Idempotency-Key"] for request in receiver.requests]
    assert keys[:7] == keys[7:]
    assert len(set(keys)) == 7
    assert receiver.messages[-1].items() >= {"event": "update", "drain": "Drained: n1."}.items()


def test_with_state_only_what_is_free_is_drained_and_only_ours_released(hook, fleet, receiver):
    adapter, rack = scheduler(hook | {"reads_state": True}), order("n1", "n2", "n3", "gone")
    for _ in range(2):
        assert standings(adapter.drain(rack)) == {"n1": "ours", "n2": "theirs", "n3": "down"}
    adapter.release(rack)
    changes = [(m["type"], m["nodes"]) for m in receiver.messages if m["type"] != "state"]
    assert changes == [("drain", ["n1"]), ("release", ["n1"])]
    assert standings(adapter.nodes()) == fleet


def test_the_state_may_say_when_a_node_booted(hook, receiver):
    nodes = {"n1": {"standing": "ours", "boot_ms": 1_700_000_000_000}, "n2": {"standing": "down"}}
    receiver.answer = lambda _: Reply(200, json.dumps({"nodes": nodes}))
    adapter = scheduler(hook | {"reads_state": True})
    for states in (adapter.nodes(), adapter.drain(order("n1", "n2"))):
        assert [state.boot_ms for state in states.values()] == [1_700_000_000_000, None]


def test_a_drain_counts_only_once_the_state_shows_it(hook, receiver):
    receiver.answer = lambda _: Reply(200, '{"nodes": {"n1": {"standing": "in_service"}}}')
    with pytest.raises(TryLater, match="still has n1 in service"):
        scheduler(hook | {"reads_state": True}).drain(order("n1"))


@pytest.mark.parametrize("reply", ["", "ok", "{}", '{"nodes": {"n1": {"standing": "fine"}}}'])
def test_nothing_is_sent_when_the_state_cannot_be_read(hook, receiver, reply):
    receiver.answer = lambda _: Reply(200, reply)
    with pytest.raises(TryLater, match="bad state"):
        scheduler(hook | {"reads_state": True}).drain(order("n1"))
    assert [message["type"] for message in receiver.messages] == ["state"]


@pytest.fixture(params=[SECRET, "plain words"])
def facility(request, hook, tmp_path):
    """The example's settings. It appends to `told`, and fails while `broken` exists."""
    hook["secret_file"].write_text(request.param)
    command = [sys.executable, EXAMPLE, "--secret-file", hook["secret_file"], "--port", "0", "--"]
    command += ["sh", "-c", "test ! -e broken && cat >>told && echo >>told"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield hook | {"url": process.stdout.readline().split()[-1]}
        finally:
            process.kill()


def test_the_example_tells_the_facility_of_each_leak_once(facility, tmp_path):
    adapter, leak = pager(facility), page(kind="coolant.leak", target="r01")
    (tmp_path / "broken").touch()
    with pytest.raises(TryLater):
        adapter.deliver(leak)
    (tmp_path / "broken").unlink()
    for each in (page(), leak, leak, replace(leak, event="update"), replace(leak, event="resolve")):
        adapter.deliver(each)
    (told,) = map(json.loads, (tmp_path / "told").read_text().splitlines())
    assert (told["kind"], told["target"], told["jobs"]) == ("coolant.leak", "r01", ["4711"])


def test_the_example_refuses_a_wrong_key_an_old_request_and_a_drain(
    facility, tmp_path, monkeypatch
):
    leak = page(kind="coolant.leak")
    (tmp_path / "wrong").write_text("another")
    with pytest.raises(Refused, match="401"):
        pager(facility | {"secret_file": tmp_path / "wrong"}).deliver(leak)
    with pytest.raises(Refused, match="400"):
        scheduler(facility).drain(order("n1"))
    slow_clock = SimpleNamespace(time=lambda: time.time() - 600, monotonic=time.monotonic)
    monkeypatch.setattr(http, "time", slow_clock)
    with pytest.raises(Refused, match="401"):
        pager(facility).deliver(leak)
    assert not (tmp_path / "told").exists()
