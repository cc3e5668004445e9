"""Every GPU's latest readings, by rack and node."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rackwatch.core.hostlist import natural_order
from rackwatch.core.times import to_iso
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store.database import IN_RANGE, Database

METRICS = ("temperature_c", "utilization_pct", "power_w", "sm_clock_mhz")
FRESH_MS = 90_000  # Three of the slowest usual scrapes.

_UNPLACED_GROUP = 16


def said_racks(database: Database) -> dict[str, str]:
    """The rack that each node's own telemetry names."""
    sql = "SELECT device, argMax(rack, time) FROM inventory WHERE rack != '' GROUP BY device"
    return {node: rack for node, rack in database.rows(sql)}  # noqa: C416


def read_fleet(
    database: Database, topology: Topology, said: dict[str, str], now_ms: int
) -> dict[str, Any]:
    # argMax passes over NULL, which merges sources, and a repeated row cannot change it.
    latest = ", ".join(f"toInt32(round(argMax({metric}, time)))" for metric in METRICS)
    table = database.arrow(
        f"""SELECT device, {latest} FROM gpu_samples WHERE {IN_RANGE} GROUP BY device
        SETTINGS max_threads = 1, max_block_size = 65536""",  # These save a third of its CPU time.
        start_ms=now_ms - FRESH_MS,
        end_ms=now_ms + FRESH_MS,
    )
    gpus: dict[str, dict[str, list[int | None]]] = defaultdict(dict)
    for device, *readings in zip(*(column.to_pylist() for column in table.columns), strict=True):
        node, _, part = device.partition("/")
        gpus[node][part] = readings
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
