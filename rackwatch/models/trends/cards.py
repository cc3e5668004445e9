"""Which card was in which slot when, so that history follows a card that moves."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, NamedTuple

from rackwatch.core.devices import gpu_name, owner_of
from rackwatch.core.hostlist import natural_order
from rackwatch.core.records import Gpu, Inventory
from rackwatch.models.engine.identity import Identities


class _Sighting(NamedTuple):
    at_ms: int
    card: str


class Stay(NamedTuple):
    """One card's time in one slot."""

    device: str
    start_ms: int  # When it was first seen there.
    end_ms: int | None = None  # When another was seen in its place, or it was seen elsewhere.
    renumbered: bool = False  # It has not moved since its last stay: only its index has.


def _last_slot(stays: list[Stay]) -> list[str]:
    return natural_order(stays[-1].device)


def known_names(gpu: Gpu) -> dict[str, Any]:
    names = {each.name: getattr(gpu, each.name) for each in fields(gpu)}
    return {name: value for name, value in names.items() if value not in ("", None)}


class Cards:
    """The record of which card was in which slot, and when.

    A card is known by its UUID, else by its serial, else by the slot that it is in.
    """

    def __init__(self, inventories: Iterable[Inventory]) -> None:
        ordered = sorted(inventories, key=lambda inventory: inventory.time_ms)
        self.names = Identities()
        for inventory in ordered:
            self.names.introduce(inventory)
        self._told: dict[str, list[tuple[int, Gpu]]] = defaultdict(list)
        for inventory in ordered:
            for gpu in inventory.gpus:
                self._told[self._slot(inventory.node, gpu)].append((inventory.time_ms, gpu))
        self._uuids_of_serial: dict[str, set[str]] = defaultdict(set)
        for gpu in (gpu for inventory in ordered for gpu in inventory.gpus):
            if gpu.uuid and gpu.serial:
                self._uuids_of_serial[gpu.serial].add(gpu.bare_uuid)
        self._details: dict[str, Gpu] = {}
        self._seen: list[tuple[int, str, str, str]] = []  # When, the slot, the card, its address.
        self._changes = {
            device: changes
            for device, told in self._told.items()
            if (changes := self._follow(device, told))
        }

    def _slot(self, node: str, gpu: Gpu) -> str:
        if gpu.index is not None:
            return gpu_name(node, gpu.index)
        return self.names.usual_name(f"{node}/{gpu.pci or gpu.uuid}")

    def _name(self, gpu: Gpu) -> str:
        """The two GPUs of a superchip share a serial, so a serial may stand for no one UUID."""
        uuids = self._uuids_of_serial.get(gpu.serial, ())
        return gpu.bare_uuid or (min(uuids) if len(uuids) == 1 else gpu.serial)

    def _follow(self, device: str, told: list[tuple[int, Gpu]]) -> list[_Sighting]:
        by_uuid = any(gpu.uuid for _, gpu in told)
        changes: list[_Sighting] = []
        for at_ms, gpu in told:
            if not (gpu.uuid if by_uuid else gpu.serial):
                if changes and gpu.serial and not self._details[changes[-1].card].serial:
                    last = changes[-1].card  # One source gives its UUID, and another its serial.
                    self._details[last] = replace(self._details[last], serial=gpu.serial)
                continue
            card = self._name(gpu)
            if (known := self._details.setdefault(card, gpu)) != gpu:
                self._details[card] = replace(known, **known_names(gpu))
            self._seen.append((at_ms, device, card, gpu.pci))
            if not changes or changes[-1].card != card:
                changes.append(_Sighting(at_ms, card))
        return changes

    @cached_property
    def stays(self) -> dict[str, list[Stay]]:
        """For each card that has a UUID or a serial, oldest first. Cards are in order of slot."""
        stays: dict[str, list[Stay]] = {card: [] for card in self._details}
        card_in: dict[str, str] = {}
        last_seen: dict[str, tuple[int, str, str]] = {}
        for at_ms, device, card, pci in sorted(self._seen):
            own, node, before = stays[card], owner_of(device), card_in.get(device)
            then_ms, then_node, then_pci = last_seen.get(card, (None, "", ""))
            last_seen[card] = at_ms, node, pci or then_pci
            if before == card or (then_ms, then_node) == (at_ms, node):  # Or one serial, two GPUs.
                continue
            was_there = bool(own) and own[-1].end_ms in (None, at_ms)
            for leaving in filter(None, (before, card)):
                if stays[leaving] and (last := stays[leaving][-1]).end_ms is None:
                    stays[leaving][-1] = last._replace(end_ms=at_ms)
                    del card_in[last.device]
            renumbered = was_there and bool(pci) and (then_node, then_pci) == (node, pci)
            own.append(Stay(device, at_ms, None, renumbered))
            card_in[device] = card
        return dict(sorted(stays.items(), key=lambda item: _last_slot(item[1])))

    def gpu(self, card: str) -> Gpu:
        """All that is known of its names."""
        return self._details.get(card, Gpu())

    def named(self, text: str) -> list[str]:
        """The cards that have this UUID or serial, in any case."""
        return self._by_name.get(text.strip().lower().removeprefix("gpu-"), [])

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for card, gpu in self._details.items():
            for name in {gpu.bare_uuid, gpu.serial.lower()} - {""}:
                by_name[name].append(card)
        return dict(by_name)

    def is_news(self, node: str, gpu: Gpu) -> bool:
        """Whether this puts a card where it was not known to be."""
        cards = self.named(gpu.uuid or gpu.serial)
        return self._slot(node, gpu) not in map(self.slot_now, cards)

    def changes(self, device: str) -> list[_Sighting]:
        """Oldest first. The first card to be seen in a slot is taken to have been there before."""
        return self._changes.get(device) or [_Sighting(0, device)]

    def at(self, device: str, time_ms: int) -> str:
        first, *later = self.changes(device)
        for each in reversed(later):
            if each.at_ms <= time_ms:
                return each.card
        return first.card

    def gpus_at(self, time_ms: int) -> dict[str, Gpu]:
        """By slot, all that any source has said of the card that was in it then."""
        gpus = dict.fromkeys(self._told, Gpu())
        for device, told in self._told.items():
            card = self.at(device, time_ms)
            for at_ms, gpu in told:
                if self.at(device, at_ms) == card:
                    gpus[device] = replace(gpus[device], **known_names(gpu))
        return gpus

    def slot_now(self, card: str) -> str | None:
        """None if another card has taken its place and it has not turned up elsewhere."""
        last = self.stays[card][-1] if card in self._details else Stay(card, 0)
        return last.device if last.end_ms is None else None

    def details(self, device: str) -> dict[str, str]:
        """The UUID and serial of the card that is in the slot now, as far as they are known."""
        gpu = self.gpu(self.changes(device)[-1].card)
        return {name: text for name, text in (("uuid", gpu.uuid), ("serial", gpu.serial)) if text}
