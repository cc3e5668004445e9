"""Makes one account of the node from all its sources: a name for each GPU, and each Xid once."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.core.blocks import Block
from rackwatch.core.devices import gpu_name, owner_of
from rackwatch.core.records import Event, Inventory, Item

KERNEL_LOG = "kmsg"
DRIVER = "nvml"

_SAME_XID_S = 120  # An exporter's gauge may be a refresh and a scrape behind.
_STILL_READ_S = 120


class Merger:
    """The joiner of a node's sources into one account: a name for each GPU, and each Xid once.

    It is not safe to share between threads. What is about other machines passes unchanged.
    """

    def __init__(
        self,
        node: str,
        boot_id: str,
        slots: GpuSlots,
        is_working: Callable[[str], bool],
        is_lent: Callable[[str], bool] = lambda pci: False,
    ) -> None:
        self._node, self._boot_id, self._slots = node, boot_id, slots
        self._is_working, self._is_lent = is_working, is_lent
        self._driver = ""
        self._numbers: dict[str, dict[int, int]] = {}  # By source, our number for each of theirs.
        self._jobs: dict[str, dict[int, tuple[str, ...]]] = {}  # By source, in its numbers.
        self._xids: dict[tuple[str, str], tuple[str, float]] = {}  # Who last reported it, and when.
        self._read_at = -np.inf  # When a source other than the driver last read a GPU here.
        self._described = self.inventory(0)

    def inventory(self, now_ms: int) -> Inventory:
        merged: dict[int, set[str]] = defaultdict(set)
        for source, jobs in self._jobs.items():
            for theirs, names in jobs.items():
                if names and (index := self._number(source, theirs)) is not None:
                    merged[index].update(names)
        return Inventory(
            now_ms,
            self._node,
            tuple(gpu for gpu in self._slots.gpus if not self._is_lent(gpu.pci)),
            self._boot_id,
            self._driver,
            jobs={i: tuple(sorted(merged[i])) for i in sorted(merged)} if self._jobs else None,
        )

    def merge(self, source: str, items: list[Item], now_ms: int) -> list[Item]:
        merged: list[Item] = []
        if own := [i for i in items if isinstance(i, Inventory) and i.node == self._node]:
            rest = list(self._absorb(source, own))
            if (described := self.inventory(0)) != self._described:
                self._described = described
                merged.append(replace(described, time_ms=now_ms))
            merged += rest
        for item in items:
            if isinstance(item, Block) and item.schema.kind == "gpu":
                merged.append(block := self._renamed(source, item))
                if source != DRIVER and self._node in map(owner_of, block.devices):
                    self._read_at = time.monotonic()
            elif isinstance(item, Event) and owner_of(item.device) == self._node:
                event = replace(item, device=self._name(source, item.device) or self._node)
                if not (self._is_repeat(source, event) or self._is_outranked(event)):
                    merged.append(event)
            elif not (isinstance(item, Inventory) and item.node == self._node):
                merged.append(item)
        return merged

    def _absorb(self, source: str, inventories: Iterable[Inventory]) -> Iterator[Inventory]:
        """Yields whatever the node's own inventory has no place for."""
        slots = self._slots
        for inventory in inventories:
            slots.learn(inventory.gpus)
            if source == DRIVER or not self._driver:
                self._driver = inventory.driver or self._driver
            if inventory.jobs is not None:
                self._jobs[source] = inventory.jobs
            found = [(gpu, slots.find(gpu.pci or gpu.uuid)) for gpu in inventory.gpus]
            pairs = {g.index: ours for g, ours in found if g.index is not None and ours is not None}
            if pairs:
                earlier = self._numbers.get(source, {}).items()
                self._numbers[source] = {
                    k: v for k, v in earlier if v not in pairs.values()
                } | pairs
            strangers = tuple(gpu for gpu, ours in found if ours is None)
            if strangers or inventory.rack:
                yield replace(inventory, gpus=strangers, jobs=None, boot_id="")

    def _number(self, source: str, theirs: int) -> int | None:
        """None if the GPU is unidentified and its number is another's name."""
        # A source that gives only numbers, as dcgmi does, has them from the driver.
        numbers = self._numbers.get(source) or self._numbers.get(DRIVER, {})
        return numbers.get(theirs, None if theirs in numbers.values() else theirs)

    def _name(self, source: str, device: str) -> str | None:
        owner, _, part = device.partition("/")
        if owner != self._node:
            return device
        if part.startswith("gpu") and part[3:].isdecimal():
            index = self._number(source, int(part[3:]))
            return None if index is None else gpu_name(owner, index)
        index = self._slots.find(part)
        return device if index is None else gpu_name(owner, index)

    def _renamed(self, source: str, block: Block) -> Block:
        names = tuple(self._name(source, device) for device in block.devices)
        if names == block.devices:
            return block
        devices = tuple(dict.fromkeys(filter(None, names)))
        places = {name: place for place, name in enumerate(devices)}
        index = np.array([places.get(name or "", -1) for name in names])[block.device_index]
        return replace(block, devices=devices, device_index=index).take(index >= 0)

    def _is_outranked(self, event: Event) -> bool:
        """Whether it is a guess, on a point where another source is the better witness."""
        match event.code, event.details.get("inferred_from"):
            case "gpu.reset", "xid_gauge":  # An exporter's restart zeroes the gauge too.
                # The driver counts as down while one GPU is lost, but it is still a witness.
                return DRIVER in self._numbers or any(map(self._is_working, (KERNEL_LOG, DRIVER)))
            case "gpu.lost", "no_driver":  # It may be only this agent that lacks the library.
                return time.monotonic() - self._read_at < _STILL_READ_S
        return False

    def _is_repeat(self, source: str, event: Event) -> bool:
        """The kernel log's Xids always count. So does one that the kernel log turns out to lack."""
        if not event.code.startswith("xid."):
            return False
        key, now = (event.device, event.code), time.monotonic()
        if source != KERNEL_LOG:
            if event.details.get("sticky") and self._is_working(KERNEL_LOG):
                return True
            reporter, at = self._xids.get(key, (source, now))
            if reporter != source and now - at < _SAME_XID_S and self._is_working(reporter):
                return True
        self._xids[key] = source, now
        return False
