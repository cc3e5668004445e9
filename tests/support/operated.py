"""A real service in approve mode, with named tokens and a stand-in scheduler on loopback."""

import base64
from contextlib import contextmanager

import yaml

from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from tests.support.receiver import Receiver
from tests.support.serving import Serving, eventually

RIGHTS = {
    "agents": ["ingest"],
    "wall": ["read"],
    "robot": ["operate"],
    "oncall": ["ingest", "read", "operate"],
}
RACKS = [
    {"name": "r1", "nodes": "n[1-8]", "domain": "d1"},
    {"name": "r2", "nodes": "n[9-12]", "domain": "d1"},
    {"name": "r3", "nodes": "n[13-14]"},
]


def secret(name):
    return f"s3cret-of-{name}"


def bearer(name):
    return {"authorization": f"Bearer {secret(name)}"}


class Operated(Serving):
    def command(self, verb, target="", **more):
        return self.http.post("/api/v1/commands", json={"verb": verb, "target": target, **more})

    def lose_gpu(self, node, text=""):
        """The incident, once its drain waits for approval."""
        self.send(Event(now_ms(), f"{node}/gpu0", "xid.79", text))
        [incident] = eventually(lambda: self.get("incidents", target=f"{node}/gpu0")["items"])
        self.wait_for_drain(node, "waiting")
        return incident

    def wait_for_drain(self, target, state):
        eventually(
            lambda: [d["state"] for d in self.get("drains", target=target)["items"]][:1] == [state]
        )

    def scheduled(self, node):
        """What the scheduler has been asked to do with it."""
        asked = self.scheduler.messages
        return [each["type"] for each in asked if node in each["nodes"]]


@contextmanager
def operated(directory):
    """Its own `http` holds the token with every right."""
    for name in RIGHTS:
        (directory / name).write_text(secret(name))
    (directory / "key").write_text(f"whsec_{base64.b64encode(bytes(range(32))).decode()}")
    with Receiver() as scheduler:
        site = {
            "racks": RACKS,
            "actions": {"mode": "approve"},
            "scheduler": {"type": "webhook", "url": scheduler.url, "secret_file": "key"},
            "server": {
                "tokens": {n: {"file": n, "rights": rights} for n, rights in RIGHTS.items()}
            },
        }
        (directory / "site.yaml").write_text(yaml.safe_dump(site))
        with Operated(directory, "--config", directory / "site.yaml") as service:
            service.scheduler = scheduler
            service.http.headers.update(bearer("oncall"))
            yield service
