"""What nvidia-smi prints in place of a reading, as events."""

import re
from collections.abc import Iterator

import numpy as np

from rackwatch.core.arrays import Ints
from rackwatch.core.records import Event

LOST_HANDLE = re.compile(
    r"Unable to (?:determine|get) the (?:device handle|PCI bus id) for (?!.*Permissions)"
    r"(?:GPU|the target device(?=: GPU is lost)) ?(?:(?P<index>\d{1,3}): )?"
    r"(?P<pci>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})?",
    re.I,
)

_MINUTE_MS = 60_000
_TEXTS = {
    "gpu.read_error": "nvidia-smi could not read the GPU",
    "gpu.lost": "nvidia-smi reports that the GPU is lost",
    "gpu.reset_required": "nvidia-smi reports that the GPU requires a reset",
}

_Key = tuple[str, str, int]  # Device, code and minute.


class Faults:
    """A collector of the faults that nvidia-smi prints in place of readings.

    It folds them into one event for each device, code and minute.
    """

    def __init__(self) -> None:
        self._open: dict[_Key, tuple[int, int]] = {}  # The first time, and the count.
        self._touched: set[_Key] = set()

    def add(self, device: str, code: str, time_ms: int, count: int = 1) -> None:
        key = device, code, time_ms // _MINUTE_MS
        first_ms, before = self._open.get(key, (time_ms, 0))
        self._open[key] = min(first_ms, time_ms), before + count
        self._touched.add(key)

    def add_rows(self, names: list[str], code: str, name: Ints, time_ms: Ints, cells: Ints) -> None:
        rows = np.flatnonzero(cells)
        rows = rows[np.lexsort((time_ms[rows], name[rows]))]
        name, time_ms = name[rows], time_ms[rows]
        starts = np.flatnonzero(
            np.diff(name, prepend=-1) | np.diff(time_ms // _MINUTE_MS, prepend=-1)
        )
        for at, count in zip(starts, np.add.reduceat(cells[rows], starts), strict=True):
            self.add(names[name[at]], code, int(time_ms[at]), int(count))

    def finished(self) -> Iterator[Event]:
        """The minutes that nothing has added to since the last call."""
        for key in [key for key in self._open if key not in self._touched]:
            device, code, _ = key
            time_ms, count = self._open.pop(key)
            yield Event(time_ms, device, code, _TEXTS[code], count=count)
        self._touched.clear()

    def rest(self) -> Iterator[Event]:
        self._touched.clear()
        return self.finished()
