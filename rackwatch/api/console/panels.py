"""Which readings tell an incident's story, whom to compare them with, and their limits."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rackwatch.core.catalogue import CATALOGUE, Metric
from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding, Place
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.topology import Topology
from rackwatch.models.registry import resolve

_MOST_PANELS = 8

# Signals that judge one metric against their evidence's `limit`, and are not named after it.
_SIGNAL_METRICS = {
    "supply_max_c": "supply_temperature_c",
    "supply_min_c": "supply_temperature_c",
    "return_max_c": "return_temperature_c",
    "blockage": "pressure_drop_kpa",
    "bypass": "pressure_drop_kpa",
    "fluid_loss": "return_pressure_kpa",
    "conductivity_max_us_cm": "conductivity_us_cm",
    "particles_max_per_ml": "particles_per_ml",
    "ph_max": "ph",
    "ph_min": "ph",
}
_OWN_UNITS = frozenset({"ucr"})  # Its finding counts in trillionths.
_HEAT_LIMITS = {"temperature_c": "limit_c", "memory_temperature_c": "memory_limit_c"}


@dataclass
class Panel:
    """The plan for one plot of an incident: a metric, its device, its peers and its limits."""

    metric: str
    device: str  # Empty where a whole rack's GPUs are the subject.
    peers: set[str]  # The nodes or racks whose like devices it is compared with.
    rack: str = ""  # If set, so are this rack's other nodes, which only telemetry may name.
    limits: dict[str, float] = field(default_factory=dict)


def catalogued(metric: str, kind: str = "") -> Metric | None:
    known = [
        (own != kind, metrics[metric]) for own, metrics in CATALOGUE.items() if metric in metrics
    ]
    return min(known, key=lambda pair: pair[0])[1] if known else None


def choose_panels(incident: Incident, topology: Topology) -> list[Panel]:
    """The most telling first. Some will turn out to have no readings."""
    panels: dict[str, Panel] = {}
    for finding in incident.evidence:
        for metric in _metrics(finding):
            if metric not in panels:
                panels[metric] = _panel(metric, finding, incident, topology)
            if panels[metric].device == finding.target:
                panels[metric].limits |= _limits(metric, finding)
    if rack := incident.place.rack:
        for metric in kind_of(incident.kind).gpu_plots:
            panels.setdefault(metric, Panel(metric, "", _nodes(rack, topology), rack))
    chosen = list(panels.values())
    if not incident.place.node:  # What a shared cause does to GPUs comes second only to itself.
        chosen[1:] = sorted(chosen[1:], key=lambda panel: panel.metric != "temperature_c")
    places = {finding.target: finding.place for finding in incident.evidence}
    for panel in chosen:
        heat = _heat_limit(panel.metric, places.get(panel.device, incident.place), topology)
        panel.limits = heat | panel.limits
    return chosen[:_MOST_PANELS]


def _judged(finding: Finding) -> str | None:
    named = (word for word in finding.signal.split() if catalogued(word))
    return _SIGNAL_METRICS.get(finding.signal) or next(named, None)


def _metrics(finding: Finding) -> Iterator[str]:
    if "sm_active_ratio" in finding.evidence:
        yield "sm_active_ratio"
    if metric := finding.evidence.get("channel") or _judged(finding):
        yield str(metric)
    yield from kind_of(finding.kind).plots


def _panel(metric: str, finding: Finding, incident: Incident, topology: Topology) -> Panel:
    place = finding.place
    if kind_of(finding.kind).reach == "job":  # It is shown by the rank that stands out.
        gpu = str(finding.evidence.get("gpu", ""))
        return Panel(metric, gpu, {owner_of(gpu)})
    if not place.node:
        siblings = topology.racks_of_cdu.get(place.cdu, ()) if place.rack else ()
        return Panel(metric, finding.target, {place.rack or place.cdu, *(r.name for r in siblings)})
    rack_wide = not incident.place.node or kind_of(finding.kind).plot_peers == "rack"
    if rack_wide and place.rack:
        return Panel(
            metric, finding.target, {place.node, *_nodes(place.rack, topology)}, place.rack
        )
    return Panel(metric, finding.target, {place.node})


def _nodes(rack: str, topology: Topology) -> set[str]:
    return set(topology.racks[rack].nodes) if rack in topology.racks else set()


def _limits(metric: str, finding: Finding) -> dict[str, float]:
    """As they stood when it was found."""
    known, facts = catalogued(metric), finding.evidence
    if (
        metric != _judged(finding)
        or metric in _OWN_UNITS
        or not known
        or known.behaviour != "gauge"
    ):
        return {}
    label: str = finding.severity if finding.signal.endswith(finding.severity) else "limit"
    if "flow_lpm" in facts:  # A pressure drop's limit moves with the flow.
        label += f" at {facts['flow_lpm']:.0f} L/min:"
    names = {"limit": label, "expected": "expected"}
    return {label: float(facts[name]) for name, label in names.items() if name in facts}


def _heat_limit(metric: str, place: Place, topology: Topology) -> dict[str, float]:
    """Most findings about a hot GPU carry no limit, so this one is today's."""
    if metric not in _HEAT_LIMITS:
        return {}
    limit = getattr(resolve(topology.rule_layers(place))["gpu.overheating"], _HEAT_LIMITS[metric])
    return {} if limit is None else {"limit": limit}
