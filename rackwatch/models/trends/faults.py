"""Past incidents that show a part itself to be at fault."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rackwatch.core.findings import Finding, severity_rank
from rackwatch.core.incidents import Incident
from rackwatch.core.kinds import kind_of
from rackwatch.models.trends.cards import Cards

_GPU = re.compile(r".*/(gpu\d+|[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})")


@dataclass(frozen=True, slots=True)
class Fault:
    """One device's part in one incident. An incident escalates, so each stage has its own time."""

    device: str
    card: str | None  # None if the device is not a GPU.
    kind: str
    at_ms: int
    critical_ms: int | None
    resolved_ms: int | None
    incident: str
    summary: str


def card_at(cards: Cards, device: str, at_ms: int) -> str | None:
    """The card that a device was then, by any of its names. None if it is not a GPU."""
    slot = cards.names.usual_name(device)
    return cards.at(slot, at_ms) if _GPU.fullmatch(slot) else None


def _is_hardware(finding: Finding) -> bool:
    least = kind_of(finding.kind).hardware_from
    if finding.consequence or least is None:
        return False
    return severity_rank(finding.severity) >= severity_rank(least)


def hardware_faults(incidents: Iterable[Incident], cards: Cards) -> list[Fault]:
    """Oldest first. An incident with no node is a rack's, a CDU's or a switch's."""
    faults = []
    for incident in incidents:
        if incident.shadow or incident.merged_into or not incident.place.node:
            continue
        by_device = defaultdict(list)
        for finding in filter(_is_hardware, incident.evidence):
            by_device[cards.names.usual_name(finding.target)].append(finding)
        for device, findings in by_device.items():
            times = [(max(each.at_ms, incident.opened_ms), each.severity) for each in findings]
            at_ms, _ = min(times)
            critical_ms = min(
                (ms for ms, severity in times if severity == "critical"), default=None
            )
            card, lead = card_at(cards, device, at_ms), findings[0]
            stages = at_ms, critical_ms, incident.resolved_ms
            faults.append(Fault(device, card, lead.kind, *stages, incident.id, lead.summary))
    return sorted(faults, key=lambda fault: (fault.at_ms, fault.device))
