"""Every GPU's latest readings, by rack and node."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from rackwatch.api.places.readings import FRESH_MS
from rackwatch.core.hostlist import natural_order
from rackwatch.core.times import to_iso
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store import nodes
from rackwatch.pipeline.store.database import Database

METRICS = ("temperature_c", "utilization_pct", "power_w", "sm_clock_mhz")

_UNPLACED_GROUP = 16
_COMPARABLE_MS = 60_000  # After longer, a node may have reported and fallen silent in between.

Readings = dict[str, list[int | None]]  # By GPU, in the order of `METRICS`.


class Absence(NamedTuple):
    """Why a node has no fresh reading."""

    why: str
    readings: Readings  # Its newest, if it still reports.


class Roll:
    """The nodes that belong on the map although their readings are not fresh.

    Readings are stored under their sender's time, so a slow clock looks like silence. It shows
    only from one call to the next, when the old readings have moved on.
    """

    def __init__(self) -> None:
        self._called_ms = 0
        self._newest_ms: dict[str, int] = {}
        self._moved_ms: dict[str, int] = {}  # When each node's old readings last moved on.

    def call(self, database: Database, now_ms: int) -> dict[str, Absence]:
        newest = nodes.newest_gpu_readings_ms(database, now_ms)
        behind = {node: ms for node, ms in newest.items() if now_ms - ms > FRESH_MS}
        moved = {
            n: at for n, at in self._moved_ms.items() if n in behind and now_ms - at < FRESH_MS
        }
        if now_ms - self._called_ms <= _COMPARABLE_MS:
            moved |= {n: now_ms for n, ms in behind.items() if ms > self._newest_ms.get(n, ms)}
        self._called_ms, self._newest_ms, self._moved_ms = now_ms, newest, moved

        # Those that are fresh now are here too, since they may not be by the next call.
        absent = {node: Absence(_stopped(ms), {}) for node, ms in newest.items()}
        absent |= {node: Absence(why, {}) for node, why in nodes.missed_nodes(database).items()}
        if moved:
            late = nodes.latest_gpu_readings(database, METRICS, now_ms, nodes.RECENT_MS)
            for node, at_ms in moved.items():
                absent[node] = Absence(_lagging(at_ms - behind[node]), late.get(node, {}))
        return absent


def _stopped(newest_ms: int) -> str:
    clock = to_iso(newest_ms)[11:19]
    return f"Its newest reading is dated {clock} UTC: it has fallen silent, or its clock is slow."


def _lagging(by_ms: int) -> str:
    lag = f"about {round(by_ms / 60_000)} min"
    return f"It still reports, but {lag} behind: its clock is slow, or its readings come late."


def read_fleet(
    database: Database,
    topology: Topology,
    said: dict[str, str],
    now_ms: int,
    absent: Mapping[str, Absence] = MappingProxyType({}),
) -> dict[str, Any]:
    """`said` has the racks that telemetry names. `notes` says why readings are not fresh."""
    fresh = nodes.latest_gpu_readings(database, METRICS, now_ms, FRESH_MS)
    gpus = {node: each.readings for node, each in absent.items()} | fresh
    return {
        "at": to_iso(now_ms),
        "metrics": METRICS,
        "fresh_s": FRESH_MS // 1000,
        "groups": [
            {**group, "nodes": [[node, gpus.get(node, {})] for node in members]}
            for group, members in _groups(topology, said, list(gpus))
        ],
        "notes": {node: each.why for node, each in absent.items() if node not in fresh},
    }


def _groups(
    topology: Topology, said: dict[str, str], heard: list[str]
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """The site file's racks, then those that telemetry names, then other nodes in runs."""
    racks = {name: list(rack.nodes) for name, rack in topology.racks.items()}
    unplaced: list[str] = []
    for node in sorted(set(heard) - topology.rack_of_node.keys(), key=natural_order):
        (racks.setdefault(said[node], []) if node in said else unplaced).append(node)
    for name, members in racks.items():
        yield {"name": name, "is_rack": True, "cdu": topology.place(name, "loop").cdu}, members
    for start in range(0, len(unplaced), _UNPLACED_GROUP):
        run = unplaced[start : start + _UNPLACED_GROUP]
        yield {"name": f"{run[0]}+", "is_rack": False, "cdu": ""}, run
