"""The fleet's health, for `/metrics`. What cannot be seen is left out, and never given as zero."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import product
from typing import Any, get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from rackwatch.control.drains.capacity import unfit_nodes
from rackwatch.control.scheduler_view import SchedulerReading
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.findings import SEVERITIES
from rackwatch.core.holds import Hold, HoldState
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import KINDS
from rackwatch.core.repairs import STEPS, RepairState
from rackwatch.core.topology import Topology
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import operations
from rackwatch.pipeline.store.database import DAY_MS

logger = logging.getLogger(__name__)

WAIT_S = 2  # The longest that a scrape waits for the store.
STALE_S = 60

_REST = 10  # A reading is reused for this many times as long as it took, to spare a busy store.


class FleetMetrics:
    """The reader of the fleet's health. However many scrape it, one reading runs at a time."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._reader = ThreadPoolExecutor(1, "fleet-metrics")
        self._lock = threading.Lock()
        self._reading: Future[None] | None = None
        self._next_s = 0.0
        self._latest: tuple[float, list[Metric]] = (0, [])  # When it began, and what it found.

    def collect(self, status: Mapping[str, Any]) -> Iterator[Metric]:
        """`status` is the service's."""
        # The store may answer although it takes no decisions, as on a full disk.
        is_behind = status["workers"].get("history", {}).get("trouble")
        is_blind = status["troubles"].keys() & {"controller", "detectors"}
        parts = {
            "store": [] if is_behind else self._from_store(),
            "coverage": [] if is_blind else _coverage(status["coverage"]["detectors"]),
        }
        visible = {(part,): bool(metrics) for part, metrics in parts.items()}
        yield _gauge("fleet_visible", "0 while this part's series are left out", ["part"], visible)
        for metrics in parts.values():
            yield from metrics

    def _from_store(self) -> list[Metric]:
        with self._lock:
            if not self._reading or (self._reading.done() and time.monotonic() >= self._next_s):
                self._reading = self._reader.submit(self._read)
            reading = self._reading
        if wait([reading], WAIT_S).done:
            reading.result()
        began_s, metrics = self._latest
        return metrics if time.monotonic() - began_s < STALE_S else []

    def _read(self) -> None:
        began_s = time.monotonic()
        try:
            self._latest = began_s, list(_stored(self._service))
        except (UnavailableError, InputError) as error:
            if self._latest[1] or not self._latest[0]:  # Once for each outage.
                logger.warning("/metrics lacks the fleet's health: %s", error)
            self._latest = began_s, []
        else:
            self._next_s = began_s + min(_REST * (time.monotonic() - began_s), STALE_S / 2)


def _stored(service: Service) -> Iterator[Metric]:
    database = service.store.database
    incidents = dict.fromkeys(product(KINDS, SEVERITIES), 0) | operations.count_incidents(database)
    about = "Open incidents, without those in shadow mode"
    yield _gauge("incidents_open", about, ["kind", "severity"], incidents)

    holds, unfitting, reading = service.standing()
    yield from _nodes(service.topology, holds, unfitting, reading)
    states = Counter({(state,): 0 for state in get_args(HoldState) if state != "ended"})
    states.update((hold.state,) for hold in holds)
    yield _gauge("holds_open", "Holds of nodes and racks", ["state"], states)
    drained = {node for hold in holds if hold.is_real for node in hold.nodes}
    yield GaugeMetricFamily("rackwatch_nodes_drained", "Nodes that holds keep out", len(drained))
    handed_over = sum(bool(hold.mending.handed_over) for hold in holds)
    about = "Holds whose repair is left to a person"
    yield GaugeMetricFamily("rackwatch_holds_handed_over", about, handed_over)

    repairs = dict.fromkeys(product(STEPS, get_args(RepairState)), 0)
    repairs |= operations.count_repairs(database, service_ms() - DAY_MS)
    about = "Repairs of holds that are open, or that ended within a day"
    yield _gauge("repairs", about, ["step", "state"], repairs)


def _nodes(
    topology: Topology,
    holds: Iterable[Hold],
    incidents: Sequence[Incident],
    reading: SchedulerReading | None,
) -> Iterator[Metric]:
    unfit = unfit_nodes(topology, holds, incidents, reading)
    # A shared cause's target is no node, and the scheduler's nodes without GPUs are not ours.
    others = {*topology.racks, *topology.racks_of_cdu}
    others.update(each.target for each in incidents if not each.place.node)
    if reading:
        others.update(name for name, node in reading.out.items() if not node.has_gpus)
    nodes = sorted(filter(topology.is_active, {*topology.rack_of_node, *(unfit.keys() - others)}))
    about = "1 if no new job should get the node"
    yield _gauge("node_unfit", about, ["node"], {(node,): node in unfit for node in nodes})
    count = sum(node in unfit for node in nodes)
    yield GaugeMetricFamily("rackwatch_nodes_unfit", "Nodes that no new job should get", count)
    racks = Counter(dict.fromkeys(product(topology.racks, ("healthy", "unfit")), 0))
    racks.update(
        (rack.name, "unfit" if node in unfit else "healthy")
        for node in nodes
        if (rack := topology.rack_of_node.get(node))
    )
    yield _gauge("rack_nodes", "Active nodes in the site file's racks", ["rack", "state"], racks)


def _coverage(detectors: Sequence[Mapping[str, Any]]) -> list[Metric]:
    return [
        _gauge(name, about, ["rule"], {(each["name"],): each[field] for each in detectors})
        for name, about, field in (
            ("rule_devices", "Devices of the kinds that the rule watches", "of"),
            ("rule_devices_judged", "Those that it could judge lately", "judged"),
        )
    ]


def _gauge(name: str, about: str, labels: Sequence[str], values: Mapping[Any, int]) -> Metric:
    """`values` is keyed by tuples of the labels' values."""
    gauge = GaugeMetricFamily(f"rackwatch_{name}", about, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
