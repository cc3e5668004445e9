"""Past incidents that show a part itself to be at fault, and the parts that keep having them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rackwatch.core.devices import owner_of
from rackwatch.core.findings import Finding
from rackwatch.core.incidents import Incident
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.days import DAY_MS
from rackwatch.models.trends.rules import OffenderSettings

_BROKEN = ("gpu.lost", "gpu.memory_failing", "gpu.hardware_error", "link.")
_SLOWED = ("gpu.hw_slowdown", "gpu.thermal_throttle")  # Short of critical, it may be the room.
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


class Remark(NamedTuple):
    """What a history rule has to say of one device."""

    target: str
    kind: str
    summary: str
    evidence: dict[str, float | str]


def _is_hardware(finding: Finding) -> bool:
    if finding.consequence or finding.severity == "info":
        return False
    return finding.kind.startswith(_BROKEN) or (
        finding.kind in _SLOWED and finding.severity == "critical"
    )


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
            card = cards.at(device, at_ms) if _GPU.fullmatch(device) else None
            kind = findings[0].kind
            faults.append(Fault(device, card, kind, at_ms, critical_ms, incident.resolved_ms))
    return sorted(faults, key=lambda fault: (fault.at_ms, fault.device))


def _separate(faults: Sequence[Fault], settings: OffenderSettings, now_ms: int) -> list[Fault]:
    """A burst counts once, and so does a trouble that clears and comes straight back."""
    counted = []
    last_ms, cleared_ms = float("-inf"), dict[str, int]()
    for fault in faults:
        quiet_ms = fault.at_ms - max(last_ms, cleared_ms.get(fault.kind, last_ms))
        if quiet_ms > settings.apart_s * 1000:
            counted.append(fault)
        last_ms = fault.at_ms
        cleared_ms[fault.kind] = fault.resolved_ms or fault.at_ms
    return [each for each in counted if each.at_ms > now_ms - settings.within_days * DAY_MS]


def repeat_offenders(
    faults: Sequence[Fault],
    cards: Cards,
    settings_of: Callable[[str], OffenderSettings],
    now_ms: int,
) -> Iterator[Remark]:
    """A node answers only for the faults that no one card explains."""
    by_card, by_node = defaultdict(list), defaultdict(list)
    for fault in faults:
        if fault.card:
            by_card[fault.card].append(fault)
    guilty = set()
    for card, own in by_card.items():
        slot = cards.slot_now(card)
        settings = settings_of(slot or own[-1].device)
        if len(counted := _separate(own, settings, now_ms)) >= settings.incidents:
            guilty.add(card)
            if slot:
                details = cards.details(slot)
                yield _remark(slot, "The card in ", counted, settings, "replace the card", details)
    for fault in faults:
        if fault.card not in guilty:
            by_node[owner_of(fault.device)].append(fault)
    for node, own in by_node.items():
        settings = settings_of(node)
        if len(counted := _separate(own, settings, now_ms)) >= settings.incidents:
            advice = "take it out between jobs and run full diagnostics"
            yield _remark(node, "", counted, settings, advice, {})


def _remark(
    target: str,
    prefix: str,
    counted: list[Fault],
    settings: OffenderSettings,
    advice: str,
    details: dict[str, str],
) -> Remark:
    kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(f.kind for f in counted).most_common())
    summary = (
        f"{prefix}{target} has had {len(counted)} separate hardware incidents in "
        f"{settings.within_days} days ({kinds}), against a limit of {settings.incidents - 1}; "
        f"{advice}."
    )
    devices = ", ".join(dict.fromkeys(fault.device for fault in counted))
    evidence: dict[str, float | str] = {"incidents": len(counted), "devices": devices, **details}
    return Remark(target, "node.repeat_offender", summary, evidence)
