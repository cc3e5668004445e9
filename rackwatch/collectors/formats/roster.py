"""The devices that labelled series are about, and what their labels say of them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats.numbering import Card, Numbering
from rackwatch.collectors.formats.placement import Place, Places
from rackwatch.collectors.formats.series import Samples
from rackwatch.core.arrays import Floats, Ints, alike, extended, extended_at, grouped, numbered
from rackwatch.core.devices import PLANT_KINDS, gpu_name
from rackwatch.core.records import Gpu, Inventory

INDEX_SERIES = "nvidia_smi_index"  # Old releases of nvidia_gpu_exporter have no such label.


class _Facts(NamedTuple):
    gpu: Gpu | None = None
    driver: str = ""
    rack: str = ""


class _Described(NamedTuple):
    """A device as some series' labels have it."""

    node: str
    name: str  # Empty for a GPU.
    facts: _Facts | None  # None if inventory has no use for them.


def _described(place: Place) -> _Described:
    said = place.identity
    is_listed = place.kind not in PLANT_KINDS and (said.gpu or said.rack)
    facts = _Facts(said.gpu, said.driver, said.rack) if is_listed else None
    return _Described(said.node, place.device, facts)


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
        self._numbers: dict[str, int] = {}
        self.devices: tuple[str, ...] = ()
        self._descriptions: dict[_Described, int] = {}
        self._cards: dict[Card | None, int] = {}
        # For each series, its places in those. It has no device until it has had a sample.
        self.device, self._description, self._card = np.empty((3, 0), np.int64)
        self._is_index = np.empty(0, bool)

    def add(self, places: Places) -> None:
        examples, like = places.by_device()
        description = numbered(map(_described, examples), self._descriptions)
        card = numbered((_card(p.identity.node, p.identity.gpu) for p in examples), self._cards)
        is_index = np.array([each.name == INDEX_SERIES for each in places.meanings], bool)
        count = len(self._is_index)
        self.device = extended_at(self.device, count, np.full(len(places), -1))
        self._description = extended_at(self._description, count, description[like])
        self._card = extended_at(self._card, count, card[like])
        self._is_index = extended(self._is_index, is_index[places.meaning])

    def admit(self, samples: Samples) -> tuple[list[Inventory], list[int]]:
        """Places the series that had no samples before. Returns the news, and the new GPUs."""
        series, time_ms, values = samples
        rows = np.flatnonzero(self.device[series] < 0)
        if not len(rows):
            return [], []
        rows = rows[grouped(time_ms[rows], series[rows])[0]]
        rows = rows[alike(series[rows])[0]]
        arrivals, descriptions = series[rows], list(self._descriptions)
        self._read_indexes(arrivals, values[rows], descriptions)
        keys = self._description[arrivals], self._card[arrivals], time_ms[rows]
        firsts, like = alike(*keys)
        description, card, first_ms = (each[firsts].tolist() for each in keys)
        slots = self._numbering.numbers(list(self._cards), set(card), self._card[series], time_ms)
        news: dict[tuple[int, str], dict[str, _Facts]] = defaultdict(dict)
        numbers, new_gpus = [], []
        for at, own_card, own_ms in zip(description, card, first_ms, strict=True):
            node, name, facts = self._named(descriptions[at], slots.get(own_card))
            numbers.append(self._numbers.setdefault(name, len(self._numbers)))
            if facts and facts.gpu and name not in self.first_ms:
                self.first_ms[name] = own_ms
                new_gpus.append(numbers[-1])
            if facts and (told := self._news(name, facts)):
                news[own_ms, node][name] = told
        self.device[arrivals] = np.array(numbers)[like]
        if len(self._numbers) > len(self.devices):
            self.devices = tuple(self._numbers)
        return list(_inventories(news)), new_gpus

    def _read_indexes(self, series: Ints, values: Floats, descriptions: list[_Described]) -> None:
        for at in np.flatnonzero(self._is_index[series] & (values >= 0) & (values < 10_000)):
            node, _, facts = descriptions[self._description[series[at]]]
            if facts and facts.gpu:
                card = _card(node, replace(facts.gpu, index=int(values[at])))
                self._card[series[at]] = self._cards.setdefault(card, len(self._cards))

    def _named(self, described: _Described, slot: int | None) -> _Described:
        node, _, facts = described
        if not (facts and (gpu := facts.gpu)):
            return described
        slot = self._numbering.find(node, gpu.pci) if slot is None else slot
        if slot is None:
            return _Described(node, f"{node}/{gpu.pci}", facts)
        if gpu.index != slot:
            facts = facts._replace(gpu=replace(gpu, index=slot))
        return _Described(node, gpu_name(node, slot), facts)

    def _news(self, device: str, said: _Facts) -> _Facts | None:
        old = self._told.get(device, _Facts())
        new = _Facts(_merged(old.gpu, said.gpu), said.driver or old.driver, said.rack or old.rack)
        self._told[device] = new
        return None if new == old else new


def _card(node: str, gpu: Gpu | None) -> Card | None:
    """A number for a GPU that has only an address would differ from one run to the next."""
    return (node, gpu) if gpu and not _has_only_an_address(gpu) else None


def _has_only_an_address(gpu: Gpu) -> bool:
    return gpu.index is None and bool(gpu.pci) and not gpu.uuid


def _inventories(news: dict[tuple[int, str], dict[str, _Facts]]) -> Iterator[Inventory]:
    for (time_ms, node), devices in news.items():
        gpus, drivers, racks = zip(*devices.values(), strict=True)
        yield Inventory(
            time_ms, node, tuple(filter(None, gpus)), driver=max(drivers), rack=max(racks)
        )
