"""The GPUs that this node should have. A GPU's name belongs to its PCI slot.

NVML numbers the GPUs that it finds, so when one is missing at a boot the rest shift down. Names
that followed those numbers would blame the last GPU and give the others each other's history.
"""

import itertools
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


class GpuSlots:
    """The GPUs that this node should have, each with the number that belongs to its PCI slot."""

    def __init__(self, state_dir: Path | None, *, read_only: bool = False) -> None:
        path = state_dir / "gpus.json" if state_dir else None
        stored = recall(_Stored, path)
        self._path = None if read_only else path
        self._was_stored = stored is not None
        gpus = stored.gpus if stored else ()
        self._slots = {gpu.index: gpu for gpu in gpus if gpu.index is not None}

    @property
    def has_list(self) -> bool:
        """True also if the list is empty because a person had every GPU forgotten."""
        return self._was_stored or bool(self._slots)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for _, gpu in sorted(self._slots.items()))

    def find(self, name: str) -> int | None:
        """The number of the GPU with this PCI address or UUID."""
        wanted = _bare(name)
        matches = (i for i, gpu in self._slots.items() if wanted in (gpu.pci, _bare(gpu.uuid)))
        return next(matches, None) if wanted else None

    def learn(self, seen: Iterable[Gpu]) -> None:
        """Takes GPUs as a source numbers them. Those with no number or address add nothing."""
        before = self.gpus
        placed = [gpu for gpu in seen if gpu.index is not None and gpu.pci]
        present = {gpu.pci for gpu in placed}
        # Known slots first, so that a card's old slot has its new card before anything moves.
        for gpu in sorted(placed, key=lambda gpu: self.find(gpu.pci) is None):
            self._place(self._slot_for(gpu, present), gpu)
        if self.gpus != before:
            remember(_Stored(self.gpus), self._path)

    def forget(self, name: str) -> list[Gpu]:
        """`name` is such as `gpu3`, or `all`."""
        choices = {f"gpu{index}": [index] for index in self._slots} | {EVERY_GPU: [*self._slots]}
        if name not in choices:
            raise InputError(f"--forget: {unknown('GPU', name, choices)}")
        gone = [self._slots.pop(index) for index in choices[name]]
        if not remember(_Stored(self.gpus), self._path):
            raise InputError(f"{self._path} cannot be written; run this as the agent's user")
        return gone

    def _slot_for(self, gpu: Gpu, present: set[str]) -> int:
        if (index := self.find(gpu.pci)) is not None:
            return index
        # Firmware and hypervisors renumber buses: a known card at a new address has not moved.
        if (index := self.find(gpu.uuid)) is not None and self._slots[index].pci not in present:
            return index
        choices = itertools.chain([gpu.index or 0], itertools.count())
        return next(index for index in choices if index not in self._slots)

    def _place(self, index: int, gpu: Gpu) -> None:
        was_at = self.find(gpu.uuid)
        if was_at is not None and was_at != index:
            self._slots[was_at] = Gpu(was_at, self._slots[was_at].pci)
        known = self._slots.get(index)
        if known and (not gpu.uuid or was_at == index):
            # The same card. Sources spell its names differently, so only the gaps are filled.
            kept = {key: value for key, value in asdict(known).items() if value and key != "pci"}
            gpu = replace(gpu, **kept)
        self._slots[index] = replace(gpu, index=index)


def _bare(name: str) -> str:
    return name.lower().removeprefix("gpu-")
