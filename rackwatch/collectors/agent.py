"""The agent: polls its sources, makes one account of them, and hands that to the outbox."""

import logging
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rackwatch.collectors import sources
from rackwatch.collectors.boot import REREAD_FILE, by_the_clock, keep_boot, this_boot
from rackwatch.collectors.gpu_slots import GpuSlots
from rackwatch.collectors.merging import DRIVER, KERNEL_LOG, Merger
from rackwatch.collectors.outbox import Outbox
from rackwatch.collectors.poller import Poller, Status, until_next
from rackwatch.collectors.setup import Setup
from rackwatch.collectors.state import remember
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.records import Event, Gpu, Item
from rackwatch.core.times import now_ms

_STATUS = Schema("agent", "source", ("up", "duration_s"))
_REPEAT_S = 180  # For the inventory, and for the news that a source is still hung.
_FIRST_NAMES_S = 5
_KERNEL_FIRST_S = 0.2
_STOP_S = 3

log = logging.getLogger(__name__)


class Agent:
    """The part that polls a node's sources and makes one account of what they read.

    Use it for one `read_once` or one `run`.
    """

    def __init__(self, setup: Setup, slots: GpuSlots, named: Sequence[str] = ()) -> None:
        self._setup = setup = replace(setup, listed_gpus=self._listed_gpus)
        self._slots, self._boot = slots, this_boot(setup)
        kinds = sources.choose(setup, named)
        self._watches_node = not all(kind.shared for kind in kinds.values())
        polled = [each for name in kinds for each in sources.make(name, setup)]
        for name, count in Counter(each.name for each in polled).items():
            if count > 1:
                raise InputError(f"{count} sources are called {name!r}; give each its own name")
        interval_s = setup.site.agent.interval_s
        self._pollers = {each.name: Poller(each, interval_s, self._deliver) for each in polled}
        self._merger = Merger(setup.node, self._boot.id, slots, self._is_working, setup.is_lent)
        self._lock = threading.Lock()
        self._put: Callable[[list[Item]], bool] = lambda items: False
        self._hung: set[str] = set()
        self._clock_offset_s = math.inf  # Of the wall clock from the monotonic one.

    def statuses(self) -> dict[str, Status]:
        return {name: poller.status for name, poller in self._pollers.items()}

    def read_once(self) -> list[Item]:
        items: list[Item] = []

        def keep(more: list[Item]) -> bool:
            items.extend(more)
            return False

        self._put, stop = keep, threading.Event()
        stop.set()
        # The driver names the GPUs, and the kernel log's Xids outrank the others'.
        for stage in (*(self._only(name) for name in (DRIVER, KERNEL_LOG)), self._pollers.values()):
            waiting = [poller for poller in stage if poller.status.state == "starting"]
            for poller in waiting:
                poller.start(stop)
            for poller in waiting:
                poller.wait_for_reading()
        health = list(self._health())
        self._join()
        return items + health

    def run(self, outbox: Outbox, stop: threading.Event) -> None:
        self._put = outbox.put
        interval_s = self._setup.site.agent.interval_s
        # Nodes sample together but send apart, which spreads the service's load.
        phase_s, repeat_at = random.uniform(0.2, 0.8) * interval_s, 0.0
        try:
            self._start(stop)
            while not stop.wait(until_next(interval_s, phase_s)):
                if self._redate_boot():
                    self._tell_from_the_boot()
                if outbox.awaits_lost_events:
                    self._tell_from_the_boot()
                    outbox.forget_loss()
                if time.monotonic() >= repeat_at:
                    repeat_at = time.monotonic() + _REPEAT_S
                    self._describe_node()
                    self._hung.clear()
                outbox.put(self._health())
                outbox.flush()
                if not outbox.is_alive:
                    raise UnavailableError("the sender has failed; see the log above")
        finally:
            stop.set()
            self._join()
            outbox.close(_STOP_S)

    def _only(self, name: str) -> list[Poller]:
        return [self._pollers[name]] if name in self._pollers else []

    def _listed_gpus(self) -> tuple[Gpu, ...] | None:
        with self._lock:
            return self._slots.listed()

    def _redate_boot(self) -> bool:
        """Returns whether the clock has been set, so that the boot now has another time."""
        offset_s = time.time() - time.monotonic()
        if abs(offset_s - self._clock_offset_s) < 1:  # Asking the kernel is costly on a big node.
            return False
        self._clock_offset_s, before = offset_s, self._boot
        self._boot = by_the_clock(self._setup, before, now_ms())
        return self._boot != before

    def _tell_from_the_boot(self) -> None:
        """Says again all that can be. What keeps its time is stored once."""
        keep_boot(self._setup, replace(self._boot, announced=False))  # Until it is safe again.
        self._announce_boot()
        self._describe_node()
        remember(True, self._setup.state_file(REREAD_FILE))

    def _announce_boot(self) -> None:
        boot, node = self._boot, self._setup.node
        event = Event(boot.time_ms, node, "node.boot", f"Boot {boot.id}")
        if self._watches_node and self._put([event]):
            keep_boot(self._setup, replace(boot, announced=True))

    def _start(self, stop: threading.Event) -> None:
        if self._redate_boot():
            self._tell_from_the_boot()
        elif not self._boot.announced:
            self._announce_boot()
        unnamed = not self._slots.gpus
        for poller in self._only(DRIVER):
            poller.start(stop)
            if unnamed:  # Or the kernel log's first events would go by PCI addresses.
                poller.wait_for_reading(_FIRST_NAMES_S)
        for name, poller in self._pollers.items():
            if name != DRIVER:
                poller.start(stop)

    def _join(self) -> None:
        deadline = time.monotonic() + _STOP_S
        for poller in self._pollers.values():
            poller.join(deadline - time.monotonic())

    def _is_working(self, name: str) -> bool:
        return any(poller.status.state in ("starting", "up") for poller in self._only(name))

    def _deliver(self, source: str, items: list[Item]) -> bool:
        has_xids = any(isinstance(i, Event) and i.code.startswith("xid.") for i in items)
        if has_xids and source != KERNEL_LOG and self._is_working(KERNEL_LOG):
            time.sleep(_KERNEL_FIRST_S)  # Its line says more, and may be a moment behind.
        with self._lock:
            merged = self._merger.merge(source, items, now_ms())
        return self._put(merged)

    def _describe_node(self) -> None:
        if self._watches_node:
            with self._lock:
                inventory = self._merger.inventory(now_ms())
            self._put([inventory])

    def _health(self) -> Iterator[Item]:
        node, time_ms, statuses = self._setup.node, now_ms(), self.statuses()
        hung = {name for name, status in statuses.items() if status.hung}
        for name in sorted(hung - self._hung):
            text = f"source {name}: {statuses[name].cause}"
            log.warning("%s", text)
            yield Event(time_ms, node, "source.hung", text, {"source": name})
        self._hung = hung
        rows = {
            f"{node}/{name}": (status.state == "up", status.duration_s)
            for name, status in statuses.items()
            if status.state in ("up", "down")
        }
        if rows:
            yield Block.at(time_ms, _STATUS, list(rows), np.array(list(rows.values()), float))
