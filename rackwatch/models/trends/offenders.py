"""Cards and nodes that keep having hardware faults."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from pydantic import Field

from rackwatch.core.devices import owner_of
from rackwatch.models.rule import HistoryRule, Remark, RuleSettings
from rackwatch.models.trends.days import DAY_MS
from rackwatch.models.trends.faults import Fault
from rackwatch.models.trends.history import FleetHistory

MAX_WINDOW_DAYS = 365


class OffenderSettings(RuleSettings):
    """The number of hardware incidents, and the span of days, that make a repeat offender."""

    incidents: int = Field(3, ge=2, description="Separate hardware incidents that make an offender")
    within_days: int = Field(30, ge=1, le=MAX_WINDOW_DAYS, description="How long one counts for")
    apart_s: float = Field(3600, ge=0, description="Incidents closer than this are one")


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
    history: FleetHistory, settings_of: Callable[[str], OffenderSettings]
) -> Iterator[Remark]:
    """A node answers only for the faults that no one card explains."""
    faults, cards, now_ms = history.faults, history.cards, history.now_ms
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


RULES = (HistoryRule("node.repeat_offender", OffenderSettings, repeat_offenders),)
