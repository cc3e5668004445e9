"""Tells from NVML's readings that a GPU has been reset, even while the agent was stopped.

NVML has no count of resets. It has levels that fall only when the driver starts a GPU afresh: its
volatile counters, and its own calls for a reset.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rackwatch.collectors.formats.kernel_messages import CALLS_FOR_RESET
from rackwatch.collectors.nvml.journal import Attempts
from rackwatch.collectors.state import recall, remember
from rackwatch.core.records import TimeMs

_READINGS = 3  # A level must hold for so many, so that a stray value is neither a rise nor a fall.
_SAVE_S = 60

_COUNTERS = {
    "energy_j_total": "its energy counter has started again",
    "ecc_corrected_total": "its volatile count of corrected ECC errors has fallen",
    "ecc_uncorrected_total": "its volatile count of uncorrected ECC errors has fallen",
}
_CALLS = {
    "recovery_action": "the driver no longer asks for a recovery action",
    "reset_required": "the driver no longer asks for a reset",
    "row_remap_pending": "its pending row remap has been made",
}
_MEANINGS = _COUNTERS | _CALLS


@dataclass
class _Mark:
    """What is known of one GPU since its last reset."""

    unreset_ms: TimeMs = 0  # The last time at which it showed no sign of one.
    highest: dict[str, float] = field(default_factory=dict)  # By level.
    # Without persistence mode the driver unloads, and so zeroes the counters, whenever it is idle.
    persistent: bool = True


@dataclass(frozen=True)
class _Stored:
    boot_id: str
    marks: dict[str, _Mark]
    lacks_driver: bool = False
    version: Literal[1] = 1


class Resets:
    """A watcher of each GPU's levels for a reset. It knows a GPU by its PCI address."""

    def __init__(self, path: Path | None, boot_id: str) -> None:
        stored = recall(_Stored, path)
        self._path, self._boot_id = path, boot_id
        if not stored or stored.boot_id != boot_id:
            stored = _Stored(boot_id, {})
        self._marks = stored.marks
        self.lacks_driver = stored.lacks_driver  # The node's GPUs have been reported lost for that.
        self._recent: dict[str, dict[str, deque[float]]] = defaultdict(dict)
        self._save_at = time.monotonic() + _SAVE_S

    def observe(self, now_ms: int, cards: Mapping[str, Any]) -> list[tuple[str, int, str]]:
        """Takes the worker's readings by address. Gives each reset's address, time and evidence.

        The time is the earliest that it can have been, so that it ends no fault that came after.
        """
        resets = []
        for pci, card in cards.items():
            mark = self._marks.setdefault(pci, _Mark())
            if evidence := self._judge(mark, self._recent[pci], card):
                resets.append((pci, mark.unreset_ms + 1, evidence))
                self._marks[pci], self._recent[pci], self._save_at = _Mark(), {}, 0
        for pci, mark in self._marks.items():
            recent = self._recent[pci].items()
            if not any(values[-1] < mark.highest.get(level, 0) for level, values in recent):
                mark.unreset_ms = now_ms
        if time.monotonic() >= self._save_at:
            self.save()
        return resets

    def take(self, attempts: Attempts) -> list[tuple[str, int, str]]:
        """Takes what `repair reset` has tried, and gives the resets that it proved, once each."""
        for pci, proved_ms in attempts.items():
            mark = self._marks.setdefault(pci, _Mark())
            # It turns persistence mode off, so the counters may fall even if it fails.
            for level in _MEANINGS if proved_ms else _COUNTERS:
                mark.highest.pop(level, None)
                self._recent[pci].pop(level, None)
            self._save_at = 0
        evidence = "`rackwatch repair reset` has reset it, and it answers well"
        return [(pci, time_ms, evidence) for pci, time_ms in attempts.items() if time_ms]

    def save(self) -> None:
        self._save_at = time.monotonic() + _SAVE_S
        remember(_Stored(self._boot_id, self._marks, self.lacks_driver), self._path)

    def _judge(self, mark: _Mark, recent: dict[str, deque[float]], card: Any) -> str:
        values = card.get("fast", {}) | card.get("slow", {})
        for level, value in _levels(values, card["troubles"]):
            recent.setdefault(level, deque(maxlen=_READINGS)).append(value)
        held = {level: each for level, each in recent.items() if len(each) == _READINGS}
        fallen = [level for level, each in held.items() if max(each) < mark.highest.get(level, 0)]
        is_called_for = any(recent[level][-1] for level in _CALLS if level in recent)
        is_well = values and not (card["troubles"] or is_called_for)
        signs = [level for level in fallen if level in _CALLS or mark.persistent]
        if signs and is_well:
            return _MEANINGS[signs[0]]
        for level, each in held.items():
            # Counters that fell on a GPU that is still broken are no evidence later either.
            before = 0 if level in fallen and level in _COUNTERS else mark.highest.get(level, 0)
            mark.highest[level] = max(before, min(each))
        if not any(each[-1] < mark.highest.get(level, 0) for level, each in recent.items()):
            mark.persistent = values.get("persistent", mark.persistent)
        return ""


def _levels(values: dict[str, Any], troubles: dict[str, str]) -> Iterator[tuple[str, float]]:
    for level in (*_COUNTERS, "row_remap_pending"):
        if math.isfinite(values.get(level, math.nan)):
            yield level, values[level]
    if values.get("recovery_action") in (0, *CALLS_FOR_RESET):
        yield "recovery_action", float(values["recovery_action"] > 0)
    if "gpu.reset_required" in troubles:
        yield "reset_required", 1
    elif values and not troubles:
        yield "reset_required", 0
