"""Which card was in which slot when, so that history follows a card that moves."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from rackwatch.core.devices import gpu_name
from rackwatch.core.records import Gpu, Inventory
from rackwatch.models.engine.identity import Identities


class _Sighting(NamedTuple):
    at_ms: int
    card: str


def known_names(gpu: Gpu) -> dict[str, Any]:
    return {name: value for name, value in asdict(gpu).items() if value not in ("", None)}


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
        self._details: dict[str, Gpu] = {}
        self._changes = {
            device: changes
            for device, told in self._told.items()
            if (changes := self._follow(told))
        }
        arrivals = sorted((each[-1], device) for device, each in self._changes.items())
        self._slot_of = {sighting.card: device for sighting, device in arrivals}

    def _slot(self, node: str, gpu: Gpu) -> str:
        if gpu.index is not None:
            return gpu_name(node, gpu.index)
        return self.names.usual_name(f"{node}/{gpu.pci or gpu.uuid}")

    def _follow(self, told: list[tuple[int, Gpu]]) -> list[_Sighting]:
        by_uuid = any(gpu.uuid for _, gpu in told)
        changes: list[_Sighting] = []
        for at_ms, gpu in told:
            if not (gpu.uuid if by_uuid else gpu.serial):
                continue
            card = gpu.uuid.lower().removeprefix("gpu-") if by_uuid else gpu.serial
            if gpu.serial or card not in self._details:
                self._details[card] = gpu
            if not changes or changes[-1].card != card:
                changes.append(_Sighting(at_ms, card))
        return changes

    def changes(self, device: str) -> list[_Sighting]:
        """Oldest first. The first card to be seen in a slot is taken to have been there before."""
        return self._changes.get(device) or [_Sighting(0, device)]

    def at(self, device: str, time_ms: int) -> str:
        first, *later = self.changes(device)
        return next((each.card for each in reversed(later) if each.at_ms <= time_ms), first.card)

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
        return self._slot_of.get(card) if card in self._details else card

    def details(self, device: str) -> dict[str, str]:
        """The UUID and serial of the card that is in the slot now, as far as they are known."""
        gpu = self._details.get(self.changes(device)[-1].card, Gpu())
        return {name: text for name, text in (("uuid", gpu.uuid), ("serial", gpu.serial)) if text}
