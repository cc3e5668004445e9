"""The devices that labelled series are about, and what their labels say of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats.numbering import Card, Numbering
from rackwatch.collectors.formats.placement import Place
from rackwatch.collectors.formats.series import Samples
from rackwatch.core.arrays import Ints, extended
from rackwatch.core.devices import PLANT_KINDS, gpu_name
from rackwatch.core.records import Gpu, Inventory

INDEX_SERIES = "nvidia_smi_index"  # Old releases of nvidia_gpu_exporter have no such label.


class _Facts(NamedTuple):
    gpu: Gpu | None = None
    driver: str = ""
    rack: str = ""


def _merged(old: Gpu | None, new: Gpu | None) -> Gpu | None:
    if not (old and new):
        return old or new
    same_card = new.uuid in ("", old.uuid) or not old.uuid
    return Gpu(
        old.index if new.index is None else new.index,
        new.pci or old.pci,
        new.uuid or old.uuid,
        new.serial or (old.serial if same_card else ""),
        new.model or old.model,
        new.firmware or (old.firmware if same_card else ""),
    )


class Roster:
    """The devices of one stream of series. A series gets its own at its first sample."""

    def __init__(self, numbering: Numbering | None = None) -> None:
        self.first_ms: dict[str, int] = {}  # When each GPU was first heard.
        self._numbering = numbering or Numbering()
        self._told: dict[str, _Facts] = {}  # By device, what inventory has said.
        self.forget_series()

    def forget_series(self) -> None:
        """What is remembered about devices stays."""
        self._waiting: dict[int, Place] = {}  # The series that have had no sample.
        self._numbers: dict[str, int] = {}
        self.devices: tuple[str, ...] = ()
        self.device: Ints = np.empty(0, np.int64)  # Each series' place in `devices`.
        self._cards: dict[Card | None, int] = {}
        self._card: Ints = np.empty(0, np.int64)

    def add(self, places: Sequence[Place]) -> None:
        self._waiting.update(enumerate(places, len(self.device)))
        self.device = extended(self.device, [-1] * len(places))
        self._card = extended(self._card, [self._card_of(p, p.identity.gpu) for p in places])

    def _card_of(self, place: Place, gpu: Gpu | None) -> int:
        # A number for a GPU that has only an address would differ from one run to the next.
        card = (place.identity.node, gpu) if gpu and not _has_only_an_address(gpu) else None
        return self._cards.setdefault(card, len(self._cards))

    def admit(self, samples: Samples) -> tuple[list[Inventory], list[int]]:
        """Places the series that had no samples before. Returns the news, and the new GPUs."""
        series, time_ms, values = samples
        rows = np.flatnonzero(self.device[series] < 0)
        if not len(rows):
            return [], []
        rows = rows[np.lexsort((series[rows], time_ms[rows]))]
        rows = rows[np.sort(np.unique(series[rows], return_index=True)[1])]
        arrivals = series[rows].tolist()
        for number, value in zip(arrivals, values[rows].tolist(), strict=True):
            each = self._waiting[number]
            if each.series.name == INDEX_SERIES and each.identity.gpu and 0 <= value < 10_000:
                numbered = replace(each.identity.gpu, index=int(value))
                self._card[number] = self._card_of(each, numbered)
        new = set(self._card[arrivals].tolist())
        slots = self._numbering.numbers(list(self._cards), new, self._card[series], time_ms)
        news: dict[tuple[int, str], dict[str, _Facts]] = defaultdict(dict)
        new_gpus = []
        for number, first_ms in zip(arrivals, time_ms[rows].tolist(), strict=True):
            each = self._waiting.pop(number)
            name, gpu = self._named(each, slots.get(int(self._card[number])))
            self.device[number] = self._numbers.setdefault(name, len(self._numbers))
            if gpu and name not in self.first_ms:
                self.first_ms[name] = first_ms
                new_gpus.append(self._numbers[name])
            if facts := self._news(name, each, gpu):
                news[first_ms, each.identity.node][name] = facts
        self.devices = tuple(self._numbers)
        return list(_inventories(news)), new_gpus

    def _named(self, place: Place, slot: int | None) -> tuple[str, Gpu | None]:
        node, gpu = place.identity.node, place.identity.gpu
        if not gpu:
            return place.device, None
        slot = self._numbering.find(node, gpu.pci) if slot is None else slot
        if slot is None:
            return f"{node}/{gpu.pci}", gpu
        return gpu_name(node, slot), gpu if gpu.index == slot else replace(gpu, index=slot)

    def _news(self, device: str, place: Place, gpu: Gpu | None) -> _Facts | None:
        said = place.identity
        if place.kind in PLANT_KINDS or not (gpu or said.rack):
            return None
        old = self._told.get(device, _Facts())
        new = _Facts(_merged(old.gpu, gpu), said.driver or old.driver, said.rack or old.rack)
        self._told[device] = new
        return None if new == old else new


def _has_only_an_address(gpu: Gpu) -> bool:
    return gpu.index is None and bool(gpu.pci) and not gpu.uuid


def _inventories(news: dict[tuple[int, str], dict[str, _Facts]]) -> Iterator[Inventory]:
    for (time_ms, node), devices in news.items():
        gpus, drivers, racks = zip(*devices.values(), strict=True)
        yield Inventory(
            time_ms, node, tuple(filter(None, gpus)), driver=max(drivers), rack=max(racks)
        )
