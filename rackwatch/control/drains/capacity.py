"""Healthy capacity by rack or NVLink domain, for schedulers that place whole jobs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.core.devices import owner_of
from rackwatch.core.holds import Capacity, Hold
from rackwatch.core.incidents import Incident
from rackwatch.core.topology import Topology


def unfit_nodes(
    topology: Topology,
    holds: Iterable[Hold],
    incidents: Iterable[Incident],
    reading: SchedulerReading | None,
) -> dict[str, str]:
    """Why, by node: it is out of service, should be, or is silent, whatever the mode."""
    unfit: dict[str, str] = {}
    for incident in incidents:
        failing = list(map(owner_of, incident.failing))
        if incident.kind == "node.silent":
            unfit |= dict.fromkeys(failing, "it sends no telemetry")
        mended = set(map(owner_of, incident.recovered_ms)).difference(failing)
        # A person may have accepted the fault, but it is still there.
        for target in (each for each in incident.holds if each not in mended):
            nodes = topology.racks[target].nodes if target in topology.racks else (target,)
            unfit |= dict.fromkeys(nodes, f"critical {incident.kind} on {incident.target}")
    for name, node in reading.out.items() if reading else ():
        unfit[name] = node.reason or "out of service in the scheduler"
    for hold in holds:
        unfit |= dict.fromkeys(hold.nodes, hold.cause)
    return unfit


def capacity(
    topology: Topology,
    holds: Iterable[Hold],
    incidents: Iterable[Incident],
    reading: SchedulerReading | None,
    by: Literal["rack", "domain"],
) -> list[Capacity]:
    unfit = unfit_nodes(topology, holds, incidents, reading)
    groups: dict[str, list[str]] = defaultdict(list)
    for name, rack in topology.racks.items():
        group = topology.domain(name) if by == "domain" else name
        groups[group] += filter(topology.is_active, rack.nodes)
    return [
        Capacity(name, len(own), {node: unfit[node] for node in own if node in unfit})
        for name, own in groups.items()
    ]
