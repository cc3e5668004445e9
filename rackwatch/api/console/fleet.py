"""Every GPU's latest readings, by rack and node."""

from collections.abc import Iterator
from typing import Any

from rackwatch.core.hostlist import natural_order
from rackwatch.core.times import to_iso
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.nodes import latest_gpu_readings

METRICS = ("temperature_c", "utilization_pct", "power_w", "sm_clock_mhz")
FRESH_MS = 90_000  # Three of the slowest usual scrapes.

_UNPLACED_GROUP = 16


def read_fleet(
    database: Database, topology: Topology, said: dict[str, str], now_ms: int
) -> dict[str, Any]:
    gpus = latest_gpu_readings(database, METRICS, now_ms, FRESH_MS)
    return {
        "at": to_iso(now_ms),
        "metrics": METRICS,
        "fresh_s": FRESH_MS // 1000,
        "groups": [
            {**group, "nodes": [[node, gpus.get(node, {})] for node in nodes]}
            for group, nodes in _groups(topology, said, list(gpus))
        ],
    }


def _groups(
    topology: Topology, said: dict[str, str], heard: list[str]
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """The site file's racks, then those that telemetry names, then other nodes in runs."""
    racks = {name: list(rack.nodes) for name, rack in topology.racks.items()}
    unplaced: list[str] = []
    for node in sorted(set(heard) - topology.rack_of_node.keys(), key=natural_order):
        (racks.setdefault(said[node], []) if node in said else unplaced).append(node)
    for name, nodes in racks.items():
        yield {"name": name, "is_rack": True, "cdu": topology.place(name, "loop").cdu}, nodes
    for start in range(0, len(unplaced), _UNPLACED_GROUP):
        nodes = unplaced[start : start + _UNPLACED_GROUP]
        yield {"name": f"{nodes[0]}+", "is_rack": False, "cdu": ""}, nodes
