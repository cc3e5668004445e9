"""What the service saw of a rack under a test's load: each node's figures, and its faults."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import Any

from rackwatch.core.devices import owner_of
from rackwatch.core.findings import dating_of
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.core.settings.site import Rack
from rackwatch.core.times import to_iso
from rackwatch.pipeline.store.loads import GpuLoad

Json = dict[str, Any]

_SLACK_MS = 15_000  # An agent sends every few seconds.


def interval_ms(gpu: GpuLoad) -> float:
    return (gpu.last_ms - gpu.first_ms) / max(1, gpu.readings - 1)


def describe(
    rack: Rack, gpus: Sequence[GpuLoad], incidents: Iterable[Incident], start_ms: int, end_ms: int
) -> Json:
    """`incidents` are those that have been open at some time since the start."""
    current = [each for each in incidents if each.resolved_ms is None or _is_new(each, start_ms)]
    gpus_of: dict[str, list[GpuLoad]] = defaultdict(list)
    for gpu in gpus:
        gpus_of[owner_of(gpu.device)].append(gpu)
    return {
        "rack": rack.name,
        "faults": [_brief(each) for each in current if _fails_the_rack(each, rack)],
        "nodes": {
            node: _figures(gpus_of[node], end_ms) | _troubles(node, current) for node in rack.nodes
        },
    }


def _is_new(incident: Incident, start_ms: int) -> bool:
    """What a serviced rack had before, and lost under the load, is not held against it."""
    seen_ms = (dating_of(finding).true_ms for finding in incident.evidence)
    return max([incident.opened_ms, *seen_ms]) >= start_ms


def _fails_the_rack(incident: Incident, rack: Rack) -> bool:
    place = incident.place
    is_ours = place.rack == rack.name if place.rack else place.cdu == rack.cdu
    return kind_of(incident.kind).reach == "plant" and not place.node and is_ours


def _troubles(node: str, incidents: Iterable[Incident]) -> Json:
    faults, blinds = [], []
    for incident in incidents:
        if node not in map(owner_of, (incident.target, *incident.members)):
            continue
        kind, severity = kind_of(incident.kind), incident.severity
        own = (each for each in incident.evidence if owner_of(each.target) == node)
        is_grave = severity == "critical" and incident.resolved_ms is None and kind.in_report
        is_unfit = any(kind_of(each.kind).fails_a_check(each.severity) for each in own)
        if is_grave or is_unfit or kind.fails_a_check(severity) or kind.reach == "plant":
            faults.append(_brief(incident))
        elif kind.blinds:
            blinds.append(_brief(incident))
    return {"faults": faults, "blinded_by": blinds}


def _brief(incident: Incident) -> Json:
    told = incident.to_dict()
    names = ("id", "kind", "severity", "target", "opened_at", "resolved_at", "summary")
    return {name: told[name] for name in names}


def _figures(gpus: Sequence[GpuLoad], end_ms: int) -> Json:
    def over(combine: Any, values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return round(combine(known), 1) if known else None

    each = [
        {
            "device": gpu.device,
            "loaded_s": round(gpu.loaded * max(1000, interval_ms(gpu)) / 1000),
            "last_read_at": to_iso(gpu.last_ms),
            "read_to_the_end": end_ms - gpu.last_ms <= 2 * interval_ms(gpu) + _SLACK_MS,
            "peak_c": over(max, [gpu.peak_c]),
            "power_w": over(mean, [gpu.power_w]),
            "clock_mhz": over(mean, [gpu.clock_mhz]),
        }
        for gpu in gpus
    ]
    return {
        "peak_c": over(max, (gpu.peak_c for gpu in gpus)),
        "power_w": over(mean, (gpu.power_w for gpu in gpus)),
        "clock_mhz": over(mean, (gpu.clock_mhz for gpu in gpus)),
        "gpus": each,
    }
