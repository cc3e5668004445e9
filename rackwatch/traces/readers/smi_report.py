"""The indented report that `nvidia-smi -q` prints: once or in a loop, alone or in a bug report."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, tzinfo

import numpy as np

from rackwatch.collectors.formats.log_lines import split_stamp, wall_ms
from rackwatch.core.blocks import Block
from rackwatch.core.devices import gpu_name, pci_address
from rackwatch.core.records import Event, Gpu, Inventory, Item
from rackwatch.traces.readers.smi_fields import SCHEMA, read_fields
from rackwatch.traces.readers.tables.cells import FAULT_CODES, is_missing
from rackwatch.traces.readers.tables.faults import LOST_HANDLE, Faults

BANNER = "==============NVSMI LOG=============="
GPU_HEADING = re.compile(r"GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f:.]+)")

# Printed in place of the report. Other failures to start are a user's or a container's.
_NO_DRIVER = re.compile(
    r"NVIDIA-SMI has failed because it couldn.t communicate with the NVIDIA driver"
    r"|Failed to initialize NVML: (?:Driver/library version mismatch|Driver Not Loaded)",
    re.I,
)
_NO_DEVICES = "No devices were found"


def is_complaint(text: str) -> bool:
    """Whether a line is one that nvidia-smi prints when it cannot report on a GPU."""
    return bool(LOST_HANDLE.match(text) or _NO_DRIVER.match(text) or text == _NO_DEVICES)


class SmiReport:
    """A parser of the indented report that `nvidia-smi -q` prints.

    Feed it every line; it passes over those that are no part of the report. A reading with no
    time of its own comes `interval_ms` after the one before.
    """

    def __init__(self, zone: tzinfo = UTC, interval_ms: int = 1000) -> None:
        self.started_ms: int | None = None  # None if no reading has a time.
        self.undated_count = 0
        self._zone, self._interval_ms = zone, interval_ms
        self._offset_ms, self._is_dated = 0, False  # Of the present reading, from the first.
        self._driver, self._attached = "", 0
        self._gpus: dict[str, Gpu] = {}  # By PCI address.
        self._rows: list[tuple[str, int]] = []  # Each one's PCI address and offset.
        self._values = array("d")
        self._faults: list[tuple[str, str, int]] = []  # A part of the node, a code and an offset.
        self._failure: tuple[str, int] | None = None  # One that no report has followed.
        self._listed: set[str] = set()  # In the present reading.
        self._pci, self._margin = "", 0
        self._fields: dict[str, str] = {}  # Those of the GPU at `_pci`, by their paths.
        self._path: list[tuple[int, str]] = []

    def feed(self, line: str) -> None:
        text = line.strip()
        if not text:
            return
        name, _, value = (part.strip() for part in text.partition(": "))
        indent = len(line) - len(line.lstrip())
        if self._pci and indent > self._margin:
            while self._path and self._path[-1][0] >= indent:
                self._path.pop()
            path = f"{self._path[-1][1]}/{name}" if self._path else name
            self._path.append((indent, path))
            if value:
                self._fields.setdefault(path, value)
            return
        self._end_gpu()
        if text == BANNER:
            self._margin = indent
            self._next_reading()
        elif (heading := GPU_HEADING.fullmatch(text)) and (pci := pci_address(heading[1])):
            self._start_gpu(pci, indent)
        elif lost := LOST_HANDLE.match(text):
            self._lose(lost, text)
        elif is_complaint(text):
            self._failure = self._failure or (text, self._offset_ms)
        elif indent == self._margin:
            self._read_header(name, value)

    def _read_header(self, name: str, value: str) -> None:
        if name == "Timestamp":
            self._date(value)
        elif name in ("Driver Version", "KMD Version") and value[:1].isdecimal():
            self._driver = self._driver or value.split()[0]
        elif name == "Attached GPUs" and re.fullmatch(r"[0-9]{1,4}", value):
            self._attached = max(self._attached, int(value))

    def _next_reading(self) -> None:
        self._offset_ms += self._interval_ms * bool(self._listed)
        self._listed, self._is_dated = set(), False

    def _date(self, text: str) -> None:
        if not ((stamp := split_stamp(text)) and stamp[1]):
            return
        if self._listed:
            self._next_reading()
        time_ms = wall_ms(stamp[0], self._zone)
        if self.started_ms is None:
            self.started_ms = time_ms - self._offset_ms
        if time_ms < self.started_ms + self._offset_ms - self._interval_ms:
            time_ms = wall_ms(stamp[0].replace(fold=1), self._zone)  # Summer time has ended.
        self._offset_ms, self._is_dated = time_ms - self.started_ms, True

    def _start_gpu(self, pci: str, indent: int) -> None:
        if pci in self._listed:
            self._next_reading()
        self.undated_count += not (self._listed or self._is_dated)
        self._listed.add(pci)
        self._pci, self._margin, self._failure = pci, indent, None

    def _end_gpu(self) -> None:
        pci, fields = self._pci, self._fields
        if not pci:
            return
        self._pci, self._fields, self._path = "", {}, []
        self._gpus[pci] = _filled(self._gpus.get(pci, Gpu(pci=pci)), _named(fields))
        row, faults = read_fields(fields)
        self._faults += [(pci, code, self._offset_ms) for code in sorted(faults)]
        if not all(map(math.isnan, row)):  # A row of blanks would be a sign of life.
            self._rows.append((pci, self._offset_ms))
            self._values.extend(row)

    def _lose(self, lost: re.Match[str], text: str) -> None:
        index = int(lost["index"]) if lost["index"] else None
        if pci := pci_address(lost["pci"] or ""):
            self._gpus[pci] = _filled(self._gpus.get(pci, Gpu(pci=pci)), Gpu(index))
        needs_reset = FAULT_CODES.get(text.rpartition(": ")[2].lower()) == "gpu.reset_required"
        part = pci or ("" if index is None else f"gpu{index}")
        self._faults.append(
            (part, "gpu.reset_required" if needs_reset else "gpu.lost", self._offset_ms)
        )

    def items(self, time_ms: int, node: str, known: dict[str, Gpu]) -> Iterator[Item]:
        """`time_ms` is that of the first reading.

        `known` has what /proc says of each GPU, which includes any that nvidia-smi lost.
        """
        self._end_gpu()
        gpus = self._numbered(known)
        if gpus:
            yield Inventory(time_ms, node, tuple(gpus.values()), driver=self._driver)
        names = {pci: gpu_name(node, g.index) for pci, g in gpus.items() if g.index is not None}

        def name(part: str) -> str:
            return names.get(part, f"{node}/{part}" if part else node)

        if self._rows:
            addresses, offsets_ms = zip(*self._rows, strict=True)
            listed, device = np.unique(addresses, return_inverse=True)
            times_ms = np.maximum(0, time_ms + np.array(offsets_ms))
            values = np.array(self._values).reshape(len(self._rows), -1)
            yield Block(SCHEMA, tuple(map(name, listed.tolist())), device, times_ms, values)
        faults = Faults()
        for part, code, offset_ms in self._faults:
            faults.add(name(part), code, max(0, time_ms + offset_ms))
        yield from faults.rest()
        if self._failure:
            text, offset_ms = self._failure
            failed = Event(max(0, time_ms + offset_ms), node, "gpu.lost", text)
            if text != _NO_DEVICES:
                yield replace(failed, details={"inferred_from": "no_driver"})
            elif not self._faults:  # Which would say more.
                yield failed

    def _numbered(self, known: dict[str, Gpu]) -> dict[str, Gpu]:
        # An index is a place in PCI order. With a GPU missing, the places may have moved.
        everyone = sorted(self._gpus.keys() | known.keys())
        is_whole = 0 < self._attached <= len(everyone)
        gpus = {}
        for index, pci in enumerate(everyone):
            gpu = _filled(self._gpus.get(pci, Gpu(pci=pci)), known.get(pci, Gpu()))
            gpus[pci] = replace(gpu, index=index) if is_whole else gpu
        return gpus


def _named(fields: dict[str, str]) -> Gpu:
    uuid, serial, model, firmware = (
        "" if is_missing((text := fields.get(name, "")).strip("[]")) else text
        for name in ("GPU UUID", "Serial Number", "Product Name", "VBIOS Version")
    )
    return Gpu(
        uuid=uuid if uuid.startswith("GPU-") else "",
        serial=serial if serial.isalnum() else "",
        model=model,
        firmware=firmware if re.fullmatch(r"[0-9A-Fa-f.]+", firmware) else "",
    )


def _filled(gpu: Gpu, more: Gpu) -> Gpu:
    return Gpu(
        more.index if gpu.index is None else gpu.index,
        gpu.pci,
        gpu.uuid or more.uuid,
        gpu.serial or more.serial,
        gpu.model or more.model,
        gpu.firmware or more.firmware,
    )
