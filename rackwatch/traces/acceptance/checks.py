"""Which of a rack's nodes may be tested, and the site's check on all of those at once."""

import json
import threading
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from rackwatch.control import scheduler_names
from rackwatch.control.adapters.protocols import (
    JobLister,
    NodeState,
    Performer,
    Result,
    Scheduler,
    Task,
)
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.settings.scheduler import KubernetesSettings
from rackwatch.core.settings.site import Rack
from rackwatch.core.topology import Topology


class Plan(NamedTuple):
    """What is to be done with a rack's nodes. A retired one is in neither part."""

    tested: dict[str, str]  # The scheduler's name for each.
    refused: dict[str, str]  # Why.


def plan(
    topology: Topology,
    rack: Rack,
    scheduler: Scheduler | None,
    holds: Iterable[Mapping[str, Any]],
    in_service: bool,
) -> Plan:
    """`holds` are the open ones, as the API gives them. `in_service` is the user's leave."""
    states = scheduler.nodes() if scheduler else None
    its_name = topology.scheduler_of(rack.name)
    names = scheduler_names.match(topology, its_name, set(), states or ())
    hold_of = {node: each for each in holds if each["state"] == "held" for node in each["nodes"]}
    with_jobs: set[str] = set()
    # Its nodes' states tell of pods only where the cordon is ours.
    settings = topology.site.all_schedulers.get(its_name)
    if isinstance(settings, KubernetesSettings) and isinstance(scheduler, JobLister):
        listed = scheduler.jobs().items()
        with_jobs = {name for name, runs in listed if any(run.end_ms is None for run in runs)}
    found = Plan({}, {})
    for node in (each for each in rack.nodes if topology.state_of(each) != "retired"):
        name, hold = names.get(node, node), hold_of.get(node)
        state = (states or {}).get(name)
        why = _why_busy(state, name in with_jobs, hold)
        is_out = state.standing != "in_service" if state else states is None and bool(hold)
        has_leave = in_service or topology.state_of(node) == "commissioning"
        if scheduler and not (why or is_out or has_leave):
            seen = "it is in service" if state else "the scheduler does not say that it is drained"
            why = f"{seen}; run `rackwatch drains add {rack.name}` first, or give --in-service"
        if why:
            found.refused[node] = why
        else:
            found.tested[node] = name
    return found


def _why_busy(state: NodeState | None, has_jobs: bool, hold: Mapping[str, Any] | None) -> str:
    if why := (state or NodeState("down")).why_not_idle("check"):
        return why
    if has_jobs:
        return "jobs still run there"
    steps = (*hold["repair"]["steps"], hold["check"] or {}) if hold else ()
    is_taken = any(each.get("state") in ("running", "judging") for each in steps)
    return "Rackwatch is repairing or checking it" if is_taken else ""


def run(
    check: Performer, nodes: Mapping[str, str], timeout_s: float, scheduler: str = DEFAULT_SCHEDULER
) -> dict[str, Result]:
    """If it is interrupted, it stops every check and waits for them before it raises."""
    stop = threading.Event()

    def perform(node: str) -> Result:
        task = Task(uuid.uuid4().hex[:16], node, nodes[node], timeout_s, reason="acceptance")
        return check(replace(task, as_json=True, scheduler=scheduler), stop)

    with ThreadPoolExecutor(max(1, len(nodes))) as pool:
        try:
            return dict(zip(nodes, pool.map(perform, nodes), strict=True))
        finally:
            stop.set()


def report_in(output: str) -> dict[str, Any] | None:
    """The built-in check's report, which other lines may come before or after."""
    decoder, at = json.JSONDecoder(), len(output)
    while at >= 0:
        at = output.rfind("\n{", 0, at)
        try:
            found, _ = decoder.raw_decode(output, at + 1)
        except (ValueError, RecursionError):
            continue  # It was some other line.
        if _is_report(found):
            return dict(found)
    return None


def _is_report(found: Any) -> bool:
    if not (isinstance(found, dict) and found.get("version") == 1 and "verdict" in found):
        return False
    lists = found.get("items"), found.get("gpus")
    return all(isinstance(each, list) and all(isinstance(e, dict) for e in each) for each in lists)
