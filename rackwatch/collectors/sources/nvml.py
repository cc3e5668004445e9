"""NVIDIA GPUs, through NVML. The calls are made in another process, since they can hang."""

import ctypes
import math
import time
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from rackwatch.collectors.boot import this_boot
from rackwatch.collectors.handover import Yielding
from rackwatch.collectors.nvml.journal import JOURNAL_FILE, Attempts, read_attempts
from rackwatch.collectors.nvml.process import START_DEADLINES, HungError, Worker
from rackwatch.collectors.nvml.resets import Resets
from rackwatch.collectors.setup import PartialError, Polled, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.jobs import Jobs
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.devices import gpu_name, pci_address
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Event, Gpu, Inventory, Item

_PATIENCE_S = 0.5  # A GPU that answers later is in the next reading.
_SHORTEST_RATE_S = 0.15
_RESTART_DEADLINES = 2
_REPEAT_S = 300  # A trouble that lasts is reported again, before its finding would lapse.
_CERTAIN = ("gpu.lost", "gpu.reset_required", "source.hung")  # The rest must last to count.
_NOT_METRICS = ("persistent", "architecture", "in_cluster")

Troubles = dict[tuple[str, str], str]  # Text, by device and event code.


class _NoDriverError(UnavailableError):
    """The error for a driver or library that is missing or broken, as it then is for jobs too."""


def make(setup: Setup) -> list[Polled]:
    if setup.is_standby:
        return [Polled("nvml", AgentAway(setup))]
    nvml, settings = Nvml(setup), setup.site.agent.nvml
    source = Yielding(nvml, setup.state_dir)
    deadline_s = 60 + 2 * START_DEADLINES * settings.deadline_s
    polled = [Polled("nvml", source, deadline_s=deadline_s, commit=nvml.commit)]
    if settings.jobs:
        polled.append(Polled("jobs", Jobs(setup, lambda: nvml.processes)))
    return polled


def require_library(setup: Setup) -> None:
    """A container is given the library as it starts or never, so its lack proves no GPU lost."""
    if _should_have_gpus(setup):
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # This does not open the driver.
        except OSError as error:
            raise UnavailableError(
                f"this node has NVIDIA GPUs, but {error}; the driver may still be loading, "
                "or this container lacks NVIDIA's runtime"
            ) from None


def _expected_gpus(setup: Setup) -> list[Gpu]:
    listed = setup.listed_gpus() or ()
    return [gpu for gpu in listed if gpu.uuid.startswith("GPU-") and not setup.is_lent(gpu.pci)]


def _should_have_gpus(setup: Setup) -> bool:
    if setup.listed_gpus() is not None:
        return bool(_expected_gpus(setup))
    for device in setup.sysfs.glob("bus/pci/devices/*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            lent = setup.is_lent(device.name.removesuffix(".0"))
            if vendor.startswith("0x10de") and kind.startswith("0x03") and not lent:
                return True
    return False


class AgentAway:
    """A standby's source for NVIDIA GPUs. It reads none, and is down once that has lasted."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._patience_s = setup, setup.site.agent.nvml.lost_after_s
        self._down_at = time.monotonic() + self._patience_s

    def read(self, now_ms: int) -> list[Item]:
        if time.monotonic() < self._down_at or not _should_have_gpus(self._setup):
            raise AbsentError("a standby does not open the driver")
        raise UnavailableError(
            f"the agent has not run for {self._patience_s:g} s, so no GPU is read; "
            "find out why it does not start"
        )

    def close(self) -> None:
        pass


class Nvml:
    """The source for NVIDIA GPUs, which calls NVML in another process since calls can hang.

    GPUs are named by NVML's indexes here. The agent turns those into their slots' names.
    """

    def __init__(self, setup: Setup) -> None:
        self.processes: dict[int, list[int] | None] = {}  # By GPU; None if the driver won't say.
        self._setup, self._settings = setup, setup.site.agent.nvml
        self._worker = Worker(setup.state_file("nvml.lock"))
        self._driver = ""  # Empty while there is no worker.
        self._failure: Troubles = {}
        self._journal = setup.state_file(JOURNAL_FILE)
        self._attempts: Attempts = {}  # Those in the journal that are still to be told.
        self._has_told_journal = False
        self._lost_at = math.inf  # When the GPUs count as lost, unless the driver works by then.
        self._restart_at = self._slow_at = -math.inf
        self._identities: dict[int, dict[str, str]] = {}
        self._card_troubles: dict[int, dict[str, str]] = {}
        self._report_at: dict[tuple[str, str], float] = {}
        self._schemas = dict.fromkeys(("fast", "slow"), Schema("nvml", "gpu", ()))

    def read(self, now_ms: int) -> list[Item]:
        items: list[Item] = []
        troubles = self._failure
        if time.monotonic() >= self._restart_at:
            try:
                items, troubles = self._read(now_ms)
            except (UnavailableError, OSError) as error:
                self.close()
                code = "source.hung" if isinstance(error, HungError) else "gpu.read_error"
                troubles = self._failure = {(self._setup.node, code): str(error)}
                self._restart_at = time.monotonic() + _RESTART_DEADLINES * self._settings.deadline_s
                if isinstance(error, HungError | _NoDriverError):
                    lost_at = time.monotonic() + self._settings.lost_after_s
                    self._lost_at = min(self._lost_at, lost_at)
        items += self._due_events(now_ms, troubles)
        items += self._lost_gpus(now_ms, troubles)
        if troubles:
            causes = (f"{device}: {text}" for (device, _), text in troubles.items())
            raise PartialError("; ".join(causes), items)
        return items

    @cached_property
    def _resets(self) -> Resets:
        return Resets(self._setup.state_file("resets.json"), this_boot(self._setup).id)

    def commit(self) -> None:
        if self._has_told_journal and self._journal:
            self._has_told_journal = False
            self._journal.unlink(missing_ok=True)

    def close(self) -> None:
        self._has_told_journal = False  # A reset may add to it now.
        if self._driver:
            self._resets.save()
        self._worker.stop()
        self._driver, self._identities, self._card_troubles = "", {}, {}

    def _start(self) -> None:
        self._worker.start()
        patience_s = START_DEADLINES * self._settings.deadline_s
        started = self._worker.ask(False, patience_s)["results"].get("start")
        if started is None:
            raise HungError(f"the driver did not start in {patience_s:g} s; reboot the node")
        if "error" in started:
            self.close()
            if started["absent"] and not _should_have_gpus(self._setup):
                raise AbsentError(f"no NVIDIA GPU here ({started['error']})")
            raise (UnavailableError if started["forbidden"] else _NoDriverError)(
                f"NVML cannot start ({started['error']}); check that `nvidia-smi` works, and that "
                "this user can open /dev/nvidia* and load libnvidia-ml.so.1"
            )
        self._driver, self._slow_at = started["driver"], -math.inf
        self._attempts = read_attempts(self._journal, this_boot(self._setup).id)

    def _lost_gpus(self, now_ms: int, troubles: Troubles) -> list[Event]:
        """The news that the driver has been away too long to be loading or being upgraded.

        It is about the node, so that the driver's return ends no fault of a single GPU.
        """
        if time.monotonic() < self._lost_at or not (gpus := _expected_gpus(self._setup)):
            return []
        self._lost_at, self._resets.lacks_driver = time.monotonic() + _REPEAT_S, True
        self._resets.save()
        details = {"inferred_from": "no_driver", "gpus": " ".join(f"gpu{g.index}" for g in gpus)}
        text = f"NVML: {'; '.join(troubles.values())}"
        return [Event(now_ms, self._setup.node, "gpu.lost", text, details)]

    def _reset_events(self, now_ms: int, cards: dict[int, Any]) -> list[Event]:
        node, named = self._setup.node, (card for card in cards.values() if card["identity"])
        by_address = {pci_address(card["identity"]["pci"]) or "": card for card in named}
        attempts, self._attempts = self._attempts, {}
        self._has_told_journal |= bool(attempts)
        resets = self._resets.take(attempts) + self._resets.observe(now_ms, by_address)
        events = [
            Event(time_ms, f"{node}/{pci}", "gpu.reset", f"NVML: {evidence}")
            for pci, time_ms, evidence in resets
        ]
        if self._resets.lacks_driver and any(card.get("fast") for card in cards.values()):
            self._resets.lacks_driver = False
            self._resets.save()
            events.append(Event(now_ms, node, "gpu.reset", "NVML: the driver works again"))
        return events

    def _read(self, now_ms: int) -> tuple[list[Item], Troubles]:
        patience_s = min(_PATIENCE_S, self._settings.deadline_s)
        if not self._driver:
            began = time.monotonic()
            self._start()
            if self._setup.state_dir is None:  # The only reading, and rates need one before it.
                self._worker.ask(True, patience_s)
                time.sleep(_SHORTEST_RATE_S)
            now_ms += round((time.monotonic() - began) * 1000)
            patience_s = self._settings.deadline_s
        if slow := time.monotonic() >= self._slow_at:
            half_a_turn_s = self._setup.site.agent.interval_s / 2
            self._slow_at = time.monotonic() + self._settings.slow_interval_s - half_a_turn_s
        reply = self._worker.ask(slow, patience_s)
        xids = reply["results"].pop("xids", {}).get("xids", [])
        cards = {int(index): card for index, card in reply["results"].items()}
        troubles = self._troubles(cards, reply["stuck_s"])
        if cards:
            self._lost_at = math.inf
        resets = self._reset_events(now_ms, cards)
        for index, card in cards.items():
            if card.get("slow"):
                for name in _NOT_METRICS:
                    card["slow"].pop(name, None)
                self.processes = self.processes | {index: card["slow"].pop("pids", None)}
        items: list[Item] = [*self._inventory(now_ms, cards), *resets]
        items += filter(None, (self._block(now_ms, group, cards) for group in self._schemas))
        for (gpu, xid), count in Counter(map(tuple, xids)).items():
            text = f"NVML reports Xid {xid}"
            items.append(Event(now_ms, self._name(gpu), f"xid.{xid}", text, count=count))
        return items, troubles

    def _name(self, index: int | None) -> str:
        return self._setup.node if index is None else gpu_name(self._setup.node, index)

    def _troubles(self, cards: dict[int, Any], stuck_s: dict[str, float]) -> Troubles:
        self._card_troubles |= {index: card["troubles"] for index, card in cards.items()}
        troubles = {
            (self._name(index), code): text
            for index, own in self._card_troubles.items()
            for code, text in own.items()
        }
        deadline_s = self._settings.deadline_s
        hung = [task for task, taken_s in stuck_s.items() if taken_s >= deadline_s]
        text = f"a driver call has not returned in {deadline_s:g} s"
        if hung and not cards:
            # One GPU's call may hold a lock that the others wait for, so none can be blamed.
            if len(hung) == len(stuck_s) and all(str(i) in hung for i in self._card_troubles):
                raise HungError(f"{text}, and no GPU answers; reboot the node if this lasts")
            return troubles | {(self._setup.node, "source.hung"): text}
        names = (self._name(int(task) if task.isdecimal() else None) for task in hung)
        return troubles | {(name, "source.hung"): text for name in names}

    def _due_events(self, now_ms: int, troubles: Troubles) -> list[Event]:
        now = time.monotonic()
        self._report_at = {
            key: self._report_at.get(
                key, now + self._settings.deadline_s * (key[1] not in _CERTAIN)
            )
            for key in troubles
        }
        due = [key for key, report_at in self._report_at.items() if report_at <= now]
        self._report_at |= dict.fromkeys(due, now + _REPEAT_S)
        return [Event(now_ms, *key, f"NVML: {troubles[key]}") for key in due]

    def _inventory(self, now_ms: int, cards: dict[int, Any]) -> list[Inventory]:
        known = self._identities | {i: c["identity"] for i, c in cards.items() if c["identity"]}
        if known == self._identities:
            return []
        self._identities = known
        gpus = tuple(
            Gpu(index, **{**names, "pci": pci_address(names["pci"]) or ""})
            for index, names in sorted(known.items())
        )
        return [Inventory(now_ms, self._setup.node, gpus, driver=self._driver)]

    def _block(self, now_ms: int, group: str, cards: dict[int, Any]) -> Block | None:
        # A lost GPU has no row at all: a row of blanks would still be a sign of life.
        rows = {index: card[group] for index, card in sorted(cards.items()) if card.get(group)}
        if not rows:
            return None
        schema = self._schemas[group]
        if len(metrics := set(schema.metrics).union(*rows.values())) > len(schema.metrics):
            schema = self._schemas[group] = Schema("nvml", "gpu", tuple(sorted(metrics)))
        values = [[row.get(metric, math.nan) for metric in schema.metrics] for row in rows.values()]
        return Block.at(now_ms, schema, list(map(self._name, rows)), np.array(values, float))
