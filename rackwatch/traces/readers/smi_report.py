"""The indented report that `nvidia-smi -q` prints, alone or inside a bug report."""

import re
from collections.abc import Iterator

import numpy as np

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.devices import gpu_name, pci_address
from rackwatch.core.records import Gpu, Inventory

BANNER = "==============NVSMI LOG=============="

_GPU_HEADING = re.compile(r"GPU ([0-9A-Fa-f:.]+)")
_NUMBER = re.compile(r"P?(-?[0-9]+(?:\.[0-9]+)?)(?:x| .*)?")
_WORDS = {"Yes": 1.0, "No": 0.0, "Active": 1.0, "Not Active": 0.0}

_CORRECTED = r"(?:[SD]RAM Correctable|Single Bit/Total)"
_UNCORRECTED = r"(?:[SD]RAM Uncorrectable(?: Parity| SEC-DED)?|Double Bit/Total)"
_REASON = r"Clocks (?:Event|Throttle) Reasons/(?:HW Slowdown/)?"
_POWER = r"(?:GPU )?Power Readings/"

# A metric is the sum of the fields that match, each times its weight.
_METRICS: tuple[tuple[str, str, float], ...] = (
    ("temperature_c", r"Temperature/GPU Current Temp", 1),
    ("memory_temperature_c", r"Temperature/Memory Current Temp", 1),
    ("temperature_margin_c", r"Temperature/GPU T\.Limit Temp", 1),
    ("power_w", rf"{_POWER}(?:Average )?Power Draw", 1),
    ("power_limit_w", rf"{_POWER}(?:Current|Enforced) Power Limit", 1),
    ("sm_clock_mhz", r"Clocks/SM", 1),
    ("sm_clock_max_mhz", r"Max Clocks/SM", 1),
    ("memory_clock_mhz", r"Clocks/Memory", 1),
    ("performance_state", r"Performance State", 1),
    ("utilization_pct", r"Utilization/(?:Gpu|GPU)", 1),
    ("memory_used_mib", r"FB Memory Usage/Used", 1),
    ("memory_total_mib", r"FB Memory Usage/Total", 1),
    ("ecc_corrected_total", rf"(?i:ECC Errors)/Volatile/{_CORRECTED}", 1),
    ("ecc_uncorrected_total", rf"(?i:ECC Errors)/Volatile/{_UNCORRECTED}", 1),
    ("ecc_corrected_lifetime_total", rf"(?i:ECC Errors)/Aggregate/{_CORRECTED}", 1),
    ("ecc_uncorrected_lifetime_total", rf"(?i:ECC Errors)/Aggregate/{_UNCORRECTED}", 1),
    ("sram_threshold_exceeded", r"ECC Errors/Aggregate/SRAM Threshold Exceeded", 1),
    ("retired_pages_corrected_total", r"Retired Pages/Single Bit ECC", 1),
    ("retired_pages_uncorrected_total", r"Retired Pages/Double Bit ECC", 1),
    ("row_remaps_corrected_total", r"Remapped Rows/Correctable Error", 1),
    ("row_remaps_uncorrected_total", r"Remapped Rows/Uncorrectable Error", 1),
    ("row_remap_pending", r"Remapped Rows/Pending", 1),
    ("row_remap_failed", r"Remapped Rows/Remapping Failure Occurred", 1),
    ("pcie_replays_total", r"PCI/Replays Since Reset", 1),
    ("pcie_link_width", r"PCI/GPU Link Info/Link Width/Current", 1),
    ("pcie_link_width_max", r"PCI/GPU Link Info/Link Width/Max", 1),
    ("clock_event_reasons", rf"{_REASON}Idle", 0x1),
    ("clock_event_reasons", rf"{_REASON}Applications Clocks Setting", 0x2),
    ("clock_event_reasons", rf"{_REASON}SW Power Cap", 0x4),
    ("clock_event_reasons", rf"{_REASON}HW Slowdown", 0x8),
    ("clock_event_reasons", rf"{_REASON}Sync Boost", 0x10),
    ("clock_event_reasons", rf"{_REASON}SW Thermal Slowdown", 0x20),
    ("clock_event_reasons", rf"{_REASON}HW Thermal Slowdown", 0x40),
    ("clock_event_reasons", rf"{_REASON}HW Power Brake Slowdown", 0x80),
    ("clock_event_reasons", rf"{_REASON}Display Clock Setting", 0x100),
)
_SCHEMA = Schema("nvidia-smi", "gpu", tuple(dict.fromkeys(name for name, _, _ in _METRICS)))
_ANY_METRIC = re.compile("|".join(f"({path})" for _, path, _ in _METRICS))


class SmiReport:
    """A parser of the indented report that `nvidia-smi -q` prints.

    Feed it every line; it passes over those that are no part of the report.
    """

    def __init__(self) -> None:
        self.reading_count = 0  # Only the first is kept.
        self._header: dict[str, str] = {}
        self._gpus: dict[str, dict[str, str]] = {}  # By PCI address, each field by its path.
        self._fields: dict[str, str] | None = None
        self._path: list[tuple[int, str]] = []

    def feed(self, line: str) -> None:
        text = line.strip()
        if not text:
            return
        self.reading_count += text == BANNER
        name, _, value = (part.strip() for part in text.partition(": "))
        indent = len(line) - len(line.lstrip())
        heading = _GPU_HEADING.fullmatch(text)
        if heading and not indent and (pci := pci_address(heading[1])):
            self._fields, self._path = self._gpus.setdefault(pci, {}), []
        elif not indent:
            self._fields = None
            if name in ("Driver Version", "Attached GPUs") and value:
                self._header.setdefault(name, value)
        elif self._fields is not None:
            self._path = [*(step for step in self._path if step[0] < indent), (indent, name)]
            if value:
                self._fields.setdefault("/".join(step[1] for step in self._path), value)

    def items(self, time_ms: int, node: str, known: dict[str, Gpu]) -> Iterator[Inventory | Block]:
        """`known` has what /proc says of each GPU, which includes any that nvidia-smi lost."""
        # An index is a place in PCI order. With a GPU missing, the places may have moved.
        everyone = sorted(self._gpus.keys() | known.keys())
        attached = self._header.get("Attached GPUs", "")
        numbered = bool(self._gpus) and attached.isdecimal() and int(attached) <= len(everyone)
        gpus = {
            pci: self._gpu(index if numbered else None, pci, known.get(pci, Gpu()))
            for index, pci in enumerate(everyone)
        }
        if gpus:
            driver = self._header.get("Driver Version", "")
            yield Inventory(time_ms, node, tuple(gpus.values()), driver=driver)
        if self._gpus:
            indices = ((pci, gpus[pci].index) for pci in self._gpus)
            names = [f"{node}/{pci}" if i is None else gpu_name(node, i) for pci, i in indices]
            values = np.array([_readings(fields) for fields in self._gpus.values()])
            yield Block.at(time_ms, _SCHEMA, names, values)

    def _gpu(self, index: int | None, pci: str, known: Gpu) -> Gpu:
        fields = self._gpus.get(pci, {})
        uuid, serial = fields.get("GPU UUID", ""), fields.get("Serial Number", "")
        return Gpu(
            index,
            pci,
            uuid if uuid.startswith("GPU-") else known.uuid,
            serial if serial.isalnum() else "",
            known.model or fields.get("Product Name", ""),
        )


def _readings(fields: dict[str, str]) -> list[float]:
    sums: dict[str, float] = {}
    for path, text in fields.items():
        number = _NUMBER.fullmatch(text)
        value = float(number[1]) if number else _WORDS.get(text)
        if value is not None and (match := _ANY_METRIC.fullmatch(path)) and match.lastindex:
            metric, _, weight = _METRICS[match.lastindex - 1]
            sums[metric] = sums.get(metric, 0) + value * weight
    return [sums.get(metric, np.nan) for metric in _SCHEMA.metrics]
