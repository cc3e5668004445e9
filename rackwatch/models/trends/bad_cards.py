"""A card that was returned, or should have been, and is in a slot again."""

from collections.abc import Callable, Iterator

from rackwatch.core.times import to_iso
from rackwatch.models.rule import HistoryRule, Remark, RuleSettings
from rackwatch.models.trends.card_records import CardRecord
from rackwatch.models.trends.history import FleetHistory

BAD_CARD = "gpu.bad_card"


def bad_cards(history: FleetHistory, _: Callable[[str], RuleSettings]) -> Iterator[Remark]:
    for record in history.card_records:
        if record.turned_up:
            device = record.stays[-1].device
            before = ", ".join(dict.fromkeys(stay.device for stay in record.stays[:-1]))
            summary = (
                f"The card in {device} was in {before or 'another node'}, and {_past(record)}; "
                f"take it out, or if it was repaired, run `rackwatch cards keep {record.name}`."
            )
            evidence: dict[str, float | str] = {"devices": before, "incidents": len(record.faults)}
            evidence |= history.cards.details(device)
            yield Remark(device, "node.repeat_offender", summary, evidence)


def _past(record: CardRecord) -> str:
    (meets, reason), past = record.criteria, []
    if mark := record.returned:
        why = f" ({mark.command.why})" if mark.command.why else ""
        past.append(f"was marked as returned on {to_iso(mark.at_ms)[:10]}{why}")
    if meets:
        past.append(f"meets NVIDIA's criteria for return: {reason}")
    return " and ".join(past)


RULES = (HistoryRule(BAD_CARD, RuleSettings, bad_cards),)
