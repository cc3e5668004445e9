"""Whom each kind of token may speak for."""

import numpy as np
import pytest

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.records import Event, Inventory
from rackwatch.core.scopes import SenderScope
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology

SITE = Site(racks=[{"name": "r1", "nodes": "n[1-2]", "cdu": "cdu1"}], agent={"pollers": "head"})
SCOPES = {
    "nodes": SenderScope("t", "nodes", None),
    "plant": SenderScope("t", "plant", None),
    "n1": SenderScope("t", "nodes", frozenset({"n1"})),
    "row": SenderScope("t", "all", frozenset({"r1", "n2", "stray"})),
}


def samples(kind, device, source="test"):
    return Block.at(5, Schema(source, kind, ("x",)), [device], np.ones((1, 1)))


@pytest.mark.parametrize(
    ("item", "allowed"),
    [
        (samples("gpu", "n1/gpu0"), "nodes n1"),
        (samples("gpu", "stray/gpu0"), "nodes row"),
        (samples("link", "n2/mlx5_0"), "nodes row"),
        (samples("host", "n1"), "nodes n1"),
        (samples("loop", "r1"), "plant row"),
        (samples("pump", "cdu1/pump0"), "plant"),
        (samples("gpu", "r1/gpu0"), "plant row"),
        (samples("power", "unlisted-rack/shelf1"), "plant"),
        (samples("loop", "n1/leak-0"), "plant"),
        (samples("host", "n1/tray", "redfish"), "nodes plant n1"),
        (samples("link", "leaf1/7"), "nodes plant"),
        (samples("source", "a-pod/redfish"), "nodes plant"),
        (samples("host", "head"), "nodes plant"),
        (Event(5, "n1", "node.boot"), "nodes n1"),
        (Event(5, "n2", "node.boot"), "nodes row"),
        (Event(5, "cdu1", "node.boot"), "plant"),
        (Event(5, "a-pod", "source.hung"), "nodes plant"),
        (Inventory(5, "stray"), "nodes row"),
        (Inventory(5, "stray", rack="r1"), "row"),
        (Inventory(5, "stray", rack="r9"), ""),
        (Inventory(5, "n1", rack="r9"), "nodes n1"),  # The site file's word counts.
        (Inventory(5, "r1"), "plant row"),
    ],
)
def test_who_may_send_what(item, allowed):
    [(owner, frame)] = frames.encode(item)
    [subject] = frames.Decoder().decode([frame]).subjects
    objections = {n: s.objection(owner, subject, Topology(SITE)) for n, s in SCOPES.items()}
    assert [name for name, error in objections.items() if not error] == allowed.split()
    assert all(str(e).startswith(f"{owner}: the token 't' ") for e in objections.values() if e)
