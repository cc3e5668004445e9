"""Each card's record: its slots, faults and repairs, and whether it should go to its vendor."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rackwatch.core.commands import Receipt
from rackwatch.core.holds import Hold
from rackwatch.core.incidents import Incident
from rackwatch.core.records import Gpu
from rackwatch.core.repairs import Repair
from rackwatch.core.times import to_iso
from rackwatch.models.trends.cards import Cards, Stay
from rackwatch.models.trends.faults import Fault, card_at

# NVIDIA's criteria for return, from its guide to GPU memory error management.
FLAGS = {
    "row_remap_failed": "the remap-failure flag",
    "sram_threshold_exceeded": "the SRAM threshold flag",
}
FAILED_REMAP = "xid.64"
_REASONS = {name: f"{words} is set" for name, words in FLAGS.items()}
_REASONS[FAILED_REMAP] = "Xid 64 told of a failed row remap"


class Sign(NamedTuple):
    """One reading of a flag, or one Xid 64, in a slot."""

    at_ms: int
    device: str
    signal: str
    is_set: bool = True


class CardRepair(NamedTuple):
    """A repair that was made for a card's fault."""

    device: str
    repair: Repair
    hold: Hold


@dataclass(slots=True)
class CardRecord:
    """All that is known of one card. Its stays, faults, repairs and marks are oldest first."""

    name: str  # Its UUID, else its serial, else its slot.
    gpu: Gpu
    stays: Sequence[Stay]
    faults: list[Fault] = field(default_factory=list)
    repairs: list[CardRepair] = field(default_factory=list)
    signs: list[Sign] = field(default_factory=list)
    marks: list[Receipt] = field(default_factory=list)

    @property
    def device(self) -> str | None:
        """None if another card has taken its place, and it has not been seen since."""
        last = self.stays[-1] if self.stays else Stay(self.name, 0)
        return last.device if last.end_ms is None else None

    @property
    def returned(self) -> Receipt | None:
        last = self.marks[-1] if self.marks else None
        return last if last and last.command.verb == "return_card" else None

    @property
    def _kept_ms(self) -> int:
        return max((m.at_ms for m in self.marks if m.command.verb == "keep_card"), default=-1)

    @property
    def grounds(self) -> list[Sign]:
        """The signs that it meets the criteria."""
        return [sign for sign in self.signs if sign.is_set and not self._is_mended(sign)]

    def _is_mended(self, sign: Sign) -> bool:
        """A person's word is not enough, since it may only undo a `return` that was a slip."""
        kept_ms, flag = self._kept_ms, sign.signal.replace(FAILED_REMAP, "row_remap_failed")
        if sign.at_ms >= kept_ms:
            return False
        came_back = any(sign.at_ms < stay.start_ms <= kept_ms for stay in self.stays)
        reads_clear = any(
            each.signal == flag and not each.is_set and each.at_ms > sign.at_ms
            for each in self.signs
        )
        return came_back or reads_clear

    @property
    def criteria(self) -> tuple[bool | None, str]:
        """Whether it meets them, and why. None is not known."""
        if grounds := self.grounds:
            signals = {each.signal for each in grounds}
            return True, ", and ".join(why for name, why in _REASONS.items() if name in signals)
        read = {sign.signal for sign in self.signs if not sign.is_set}
        if unread := [words for name, words in FLAGS.items() if name not in read]:
            return None, f"no source has given {' or '.join(unread)}"
        return False, "both flags were clear when they were last read"

    @property
    def turned_up(self) -> bool:
        """Whether it was known to be bad before it came to its slot, and nobody has cleared it."""
        arrivals = [stay.start_ms for stay in self.stays if not stay.renumbered]
        if not arrivals or not self.device:
            return False
        if self.returned and self.returned.at_ms < arrivals[-1]:
            return True
        is_unanswered = len(arrivals) > 1 and self._kept_ms < arrivals[-1]
        return is_unanswered and any(sign.at_ms < arrivals[-1] for sign in self.grounds)

    @property
    def is_of_note(self) -> bool:
        return bool(self.faults or self.repairs or self.returned or self.grounds)

    def urgency(self) -> tuple[bool, bool, bool, int, int]:
        """The lowest comes first: those that still need a person, and then the most troubled."""
        last_ms = self.faults[-1].at_ms if self.faults else 0
        settled = not self.turned_up, bool(self.returned), not self.grounds
        return *settled, -len(self.faults), -last_ms

    def to_dict(self) -> dict[str, Any]:
        (meets, reason), returned = self.criteria, self.returned
        return {
            "card": self.name,
            "uuid": self.gpu.uuid or None,
            "serial": self.gpu.serial or None,
            "model": self.gpu.model or None,
            "device": self.device,
            "meets_criteria": meets,
            "reason": reason,
            "returned": returned and _mark_to_dict(returned),
            "turned_up": self.turned_up,
            "slots": [
                {"device": each.device, "since": to_iso(each.start_ms), "until": _iso(each.end_ms)}
                for each in self.stays
            ],
            "faults": [
                {
                    "incident": each.incident,
                    "kind": each.kind,
                    "severity": "warning" if each.critical_ms is None else "critical",
                    "device": each.device,
                    "at": to_iso(each.at_ms),
                    "resolved_at": _iso(each.resolved_ms),
                    "summary": each.summary,
                }
                for each in self.faults
            ],
            "repairs": [
                {
                    "step": repair.step,
                    "state": repair.state,
                    "device": device,
                    "started_at": to_iso(repair.started_ms),
                    "by_hand": repair.by_hand,
                    "detail": repair.detail,
                    "hold": hold.id,
                    "evidence": hold.mending.evidence or None,
                }
                for device, repair, hold in self.repairs
            ],
            "marks": [_mark_to_dict(each) for each in self.marks],
        }


def _iso(time_ms: int | None) -> str | None:
    return None if time_ms is None else to_iso(time_ms)


def _mark_to_dict(receipt: Receipt) -> dict[str, str]:
    command = receipt.command
    at = to_iso(receipt.at_ms)
    return {"verb": command.verb, "at": at, "who": command.who, "why": command.why}


def signs_in(incidents: Iterable[Incident]) -> Iterator[Sign]:
    for finding in (each for incident in incidents for each in incident.evidence):
        if finding.signal in _REASONS:
            yield Sign(finding.at_ms, finding.target, finding.signal)


def name_of(cards: Cards, card: str) -> str:
    """The one name that is shown for it, and that its marks are stored under."""
    return cards.gpu(card).uuid or card


def card_records(
    cards: Cards,
    faults: Iterable[Fault],
    holds: Iterable[Hold],
    signs: Iterable[Sign],
    marks: Iterable[Receipt],
) -> list[CardRecord]:
    """The most urgent first. A GPU with no UUID or serial has one only if it is of note."""
    records: dict[str, CardRecord] = {}

    def record(card: str) -> CardRecord:
        if card not in records:
            stays = cards.stays.get(card, ())
            records[card] = CardRecord(name_of(cards, card), cards.gpu(card), stays)
        return records[card]

    for card in cards.stays:
        record(card)
    for fault in faults:
        if fault.card:
            record(fault.card).faults.append(fault)
    for card, repairs in _repairs(cards, holds).items():
        record(card).repairs = sorted(repairs, key=lambda each: each.repair.started_ms)
    for sign in signs:
        if bearer := card_at(cards, sign.device, sign.at_ms):
            record(bearer).signs.append(sign)
    for mark in marks:  # Its name may have been a serial, before any source gave its UUID.
        for card in cards.named(mark.command.target):
            record(card).marks.append(mark)
    of_note = sorted((each for each in records.values() if each.is_of_note), key=CardRecord.urgency)
    return of_note + [each for each in records.values() if each.stays and not each.is_of_note]


def _repairs(cards: Cards, holds: Iterable[Hold]) -> dict[str, list[CardRepair]]:
    by_card = defaultdict(list)
    for hold in holds:
        for repair in (each for each in hold.mending.repairs if each.was_taken):
            for device in dict.fromkeys(map(cards.names.usual_name, repair.devices)):
                card = card_at(cards, device, repair.started_ms)
                # The boot that follows a change of cards repairs neither of them.
                swapped = repair.by_hand and card != card_at(cards, device, hold.opened_ms)
                if card and not swapped:
                    by_card[card].append(CardRepair(device, repair, hold))
    return by_card
