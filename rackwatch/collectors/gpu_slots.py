"""A GPU's name belongs to its PCI slot, or where no address is given, to its UUID.

NVML numbers the GPUs that it finds, so when one is missing at a boot the rest shift down. Names
that followed those numbers would blame the last GPU and give the others each other's history.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from rackwatch.collectors.state import recall, remember
from rackwatch.core.errors import InputError
from rackwatch.core.records import Gpu
from rackwatch.core.settings.base import unknown

EVERY_GPU = "all"


@dataclass(frozen=True)
class _Stored:
    gpus: tuple[Gpu, ...]
    version: Literal[1] = 1


class Slots:
    """One node's GPUs, each with the number under which it was first seen."""

    def __init__(self, gpus: Iterable[Gpu] = ()) -> None:
        self._slots: dict[int, Gpu] = {}
        self._named: dict[str, int] = {}  # By address and by UUID.
        self._called: dict[int, int] = {}  # By slot, the source's last number for it. Latest last.
        self._shared: set[str] = set()  # Addresses and UUIDs that several GPUs go by.
        for gpu in gpus:
            if gpu.index is not None:
                self._put(gpu.index, gpu)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for _, gpu in sorted(self._slots.items()))

    @property
    def follows_its_source(self) -> bool:
        """Whether the source has been heard, and numbers every GPU as we do."""
        return bool(self._called) and all(slot == own for slot, own in self._called.items())

    def find(self, name: str) -> int | None:
        """The number of the GPU with this PCI address or UUID."""
        return self._named.get(_bare(name))

    def number(self, seen: Iterable[Gpu]) -> dict[Gpu, int]:
        """Our number for each of the GPUs that a source has read together."""
        gpus = self._without_shared_names(list(seen))
        present = {gpu.pci for gpu in gpus.values()}

        def turn(gpu: Gpu) -> tuple[bool, bool, bool, bool]:
            # Known slots first, so that a card's old slot has its new card before anything moves.
            unknown_slot, unknown_card = self.find(gpu.pci) is None, self.find(gpu.uuid) is None
            return gpu.index is None, not (gpu.pci or gpu.uuid), unknown_slot, unknown_card

        numbers: dict[Gpu, int] = {}
        taken: set[int] = set()
        for given, gpu in sorted(gpus.items(), key=lambda pair: turn(pair[1])):
            slot = numbers[given] = self._slot_for(gpu, present, taken)
            taken.add(slot)
            if gpu.pci or gpu.uuid or slot not in self._slots:
                self._place(slot, gpu)
                if gpu.index is not None:
                    self._called.pop(slot, None)
                    self._called[slot] = gpu.index
        return numbers

    def _without_shared_names(self, seen: list[Gpu]) -> dict[Gpu, Gpu]:
        """Partitions of one card share its names, and so do GPUs whose names were blanked out."""
        indexes: dict[str, set[int]] = defaultdict(set)
        for gpu in seen:
            for name in (gpu.pci, gpu.uuid):
                if name and gpu.index is not None and self.find(name) is None:
                    indexes[name].add(gpu.index)
        shared = self._shared = self._shared | {n for n, each in indexes.items() if len(each) > 1}
        return {
            gpu: replace(
                gpu,
                pci="" if gpu.pci in shared else gpu.pci,
                uuid="" if gpu.uuid in shared else gpu.uuid,
            )
            for gpu in seen
        }

    def _slot_for(self, gpu: Gpu, present: set[str], taken: set[int]) -> int:
        if (index := self.find(gpu.pci)) is not None:
            return index
        # Firmware and hypervisors renumber buses: a known card at a new address has not moved.
        if (index := self.find(gpu.uuid)) is not None:
            was_at = self._slots[index].pci
            if not (gpu.pci and was_at and was_at in present):
                return index
        is_named = bool(gpu.pci or gpu.uuid)
        heirs: Iterable[int] = ()
        if gpu.index is not None:
            # A new card follows the one that last had its number, unless that one is still there.
            heirs = (
                slot
                for slot, called in reversed(self._called.items())
                if called == gpu.index and not (slot in taken and _differ(gpu, self._slots[slot]))
            )
            if not is_named:
                return next(iter(heirs), gpu.index)
        elif not is_named:  # A serial number is the last resort: two GPUs on one board share it.
            heirs = (slot for slot, each in self._slots.items() if each.serial == gpu.serial)
        choices = itertools.chain([gpu.index or 0], itertools.count())
        return next(itertools.chain(heirs, (each for each in choices if each not in self._slots)))

    def _place(self, index: int, gpu: Gpu) -> None:
        was_at = self.find(gpu.uuid)
        if was_at is not None and was_at != index:
            self._put(was_at, Gpu(was_at, self._slots[was_at].pci))
        known = self._slots.get(index)
        if known and (not gpu.uuid or was_at == index):
            # The same card. Sources spell its names differently, so only the gaps are filled.
            kept = {key: value for key, value in asdict(known).items() if value}
            kept.update(pci=gpu.pci or known.pci, firmware=gpu.firmware or known.firmware)
            gpu = replace(gpu, **kept)
        self._put(index, replace(gpu, index=index))

    def _put(self, index: int, gpu: Gpu) -> None:
        if index in self._slots:
            self._remove(index)
        self._slots[index] = gpu
        self._named.update((_bare(name), index) for name in (gpu.pci, gpu.uuid) if _bare(name))

    def _remove(self, index: int) -> Gpu:
        gpu = self._slots.pop(index)
        for name in (gpu.pci, gpu.uuid):
            self._named.pop(_bare(name), None)
        return gpu


class GpuSlots(Slots):
    """The GPUs that this node should have, which are remembered from one boot to the next."""

    def __init__(self, state_dir: Path | None, *, read_only: bool = False) -> None:
        path = state_dir / "gpus.json" if state_dir else None
        stored = recall(_Stored, path)
        super().__init__(stored.gpus if stored else ())
        self._path = None if read_only else path
        self._was_stored = stored is not None

    @property
    def has_list(self) -> bool:
        """True also if the list is empty because a person had every GPU forgotten."""
        return self._was_stored or bool(self._slots)

    def listed(self) -> tuple[Gpu, ...] | None:
        """The GPUs, or None if the node has never had a list of them."""
        return self.gpus if self.has_list else None

    def learn(self, seen: Iterable[Gpu]) -> None:
        """Takes GPUs as a source numbers them. Those with no number or address add nothing."""
        before = self.gpus
        self._called.clear()  # Sources here number differently, so only an address shows an heir.
        self.number(gpu for gpu in seen if gpu.index is not None and gpu.pci)
        if self.gpus != before:
            remember(_Stored(self.gpus), self._path)

    def forget(self, name: str) -> list[Gpu]:
        """`name` is such as `gpu3`, or `all`."""
        choices = {f"gpu{index}": [index] for index in self._slots} | {EVERY_GPU: [*self._slots]}
        if name not in choices:
            raise InputError(f"--forget: {unknown('GPU', name, choices)}")
        gone = [self._remove(index) for index in choices[name]]
        if not remember(_Stored(self.gpus), self._path):
            raise InputError(f"{self._path} cannot be written; run this as the agent's user")
        return gone


def _differ(one: Gpu, other: Gpu) -> bool:
    """Whether two GPUs that have no name in common cannot be one."""
    return bool((one.pci and other.pci) or (one.uuid and other.uuid))


def _bare(name: str) -> str:
    return name.lower().removeprefix("gpu-")
