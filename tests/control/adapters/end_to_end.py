"""A real `rackwatch serve` in auto mode, from a fatal Xid to a drain and a page."""

import json
from contextlib import contextmanager

from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.support.serving import Serving, eventually


@contextmanager
def serving_after_a_lost_gpu(directory, scheduler, receiver):
    """Yields once n1 is drained and paged for. Nodes called `ALL` and `n[1-3]` lost one too."""
    (directory / "pagerduty.key").write_text("k" * 32)
    pagerduty = {"type": "pagerduty", "key_file": "pagerduty.key", "url": f"{receiver.url}/page"}
    site = {
        "racks": [{"name": "r01", "nodes": "n[1-3]"}],
        "actions": {"mode": "auto", "read_scheduler_s": 0.5},
        "scheduler": scheduler,
        "pagers": {"oncall": pagerduty},
        "heartbeat": {"url": f"{receiver.url}/beat"},
    }
    (directory / "site.yaml").write_text(json.dumps(site))

    def posted(path):
        return [request.json for request in receiver.requests if request.path == path]

    def pages():
        return [each["payload"] for each in posted("/page") if "payload" in each]

    with Serving(directory, "--config", directory / "site.yaml") as service:
        nodes = ("n1", "ALL", "n[1-3]")
        service.send(*(Event(now_ms(), f"{node}/gpu0", "xid.79") for node in nodes))
        eventually(lambda: drains(service) == {"n1": "done", "ALL": "blocked", "n[1-3]": "blocked"})
        page = eventually(lambda: [each for each in pages() if each["source"] == "n1/gpu0"])[0]
        assert (page["class"], page["severity"], page["group"]) == ("gpu.lost", "critical", "r01")
        assert "drain" in page["custom_details"]
        eventually(lambda: posted("/beat"))
        yield service


def drains(service):
    actions = service.get("actions")["items"]
    return {each["target"]: each["status"] for each in actions if each["type"] == "drain"}
