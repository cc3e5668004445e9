"""What the fields under one GPU in `nvidia-smi -q` say: its readings and its faults."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from rackwatch.core.blocks import Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.traces.readers.tables.cells import FAULT_CODES, word_value

_NUMBER = re.compile(r"(-?[0-9]{1,20}(?:\.[0-9]+)?)(?:x| .*)?")

# The fabric's health is printed in words, from which NVML's mask is put together again.
_HEALTH_WORDS = {"true": 1, "degraded": 1, "false": 2, "full": 2}
_SET_UP = 1 << 8
_SET_UP_WORDS = (
    "none",
    "guid",
    "chassis",
    "partition",
    "nvlink",
    "firmware",
    "location",
    "state",
    "sync",
)

_CORRECTED = r"(?:[SD]RAM Correctable|Single Bit/Total)"
_UNCORRECTED = r"(?:[SD]RAM Uncorrectable(?: Parity| SEC-DED)?|Double Bit/Total)"
_REASON = r"Clocks (?:Event|Throttle) Reasons/(?:HW Slowdown/)?"
_TIMER = r"Clocks (?:Event|Throttle) Reasons Counters/"
_HEALTH = r"Fabric/Health/"
_POWER = r"(?:GPU )?Power Readings/"

# Each field counts times its weight. A counter or a mask is their sum, and the rest their highest.
_METRICS: tuple[tuple[str, str, float], ...] = (
    ("temperature_c", r"Temperature/GPU Current Temp", 1),
    ("memory_temperature_c", r"Temperature/Memory Current Temp", 1),
    ("temperature_margin_c", r"Temperature/GPU (?:Current )?T\.Limit Temp", 1),
    ("power_w", rf"{_POWER}(?:Average )?Power Draw", 1),
    ("power_limit_w", rf"{_POWER}(?:Current|Enforced) Power Limit", 1),
    ("fan_speed_pct", r"Fan Speed", 1),
    ("sm_clock_mhz", r"Clocks/SM", 1),
    ("sm_clock_max_mhz", r"Max Clocks/SM", 1),
    ("memory_clock_mhz", r"Clocks/Memory", 1),
    ("performance_state", r"Performance State", 1),
    ("utilization_pct", r"Utilization/GPU", 1),
    ("memory_used_mib", r"FB Memory Usage/Used", 1),
    ("memory_total_mib", r"FB Memory Usage/Total", 1),
    ("ecc_corrected_total", rf"ECC Errors/Volatile/{_CORRECTED}", 1),
    ("ecc_uncorrected_total", rf"ECC Errors/Volatile/{_UNCORRECTED}", 1),
    ("ecc_corrected_lifetime_total", rf"ECC Errors/Aggregate/{_CORRECTED}", 1),
    ("ecc_uncorrected_lifetime_total", rf"ECC Errors/Aggregate/{_UNCORRECTED}", 1),
    ("sram_threshold_exceeded", r"ECC Errors/Aggregate/SRAM Threshold Exceeded", 1),
    ("retired_pages_corrected_total", r"Retired Pages/Single Bit ECC", 1),
    ("retired_pages_uncorrected_total", r"Retired Pages/Double Bit ECC", 1),
    ("row_remaps_corrected_total", r"Remapped Rows/Correctable Error", 1),
    ("row_remaps_uncorrected_total", r"Remapped Rows/Uncorrectable Error", 1),
    ("row_remap_pending", r"Remapped Rows/Pending", 1),
    ("row_remap_pending", r"Retired Pages/Pending(?: Page Blacklist)?", 1),
    ("row_remap_failed", r"Remapped Rows/Remapping Failure Occurred", 1),
    ("pcie_replays_total", r"PCI/Replays Since Reset", 1),
    ("pcie_link_width", r"PCI/GPU Link Info/Link Width/Current", 1),
    ("pcie_link_width_max", r"PCI/GPU Link Info/Link Width/Max", 1),
    ("pcie_link_generation", r"PCI/GPU Link Info/PCIe Generation/Current", 1),
    ("pcie_link_generation_max", r"PCI/GPU Link Info/PCIe Generation/Max", 1),
    ("mig_enabled", r"MIG Mode/Current", 1),
    ("recovery_action", r"GPU Recovery Action", 1),
    ("recovery_action", r"GPU Reset Status/Reset Required", 1),
    ("recovery_action", r"GPU Reset Status/Drain and Reset Recommended", 4),
    ("fabric_state", r"Fabric/State", 1),
    ("fabric_status", r"Fabric/Status", 1),
    ("fabric_health_summary", rf"{_HEALTH}Summary", 1),
    ("fabric_health_mask", rf"{_HEALTH}Bandwidth", 1),
    ("fabric_health_mask", rf"{_HEALTH}Route Recovery in progress", 1 << 2),
    ("fabric_health_mask", rf"{_HEALTH}Route Unhealthy", 1 << 4),
    ("fabric_health_mask", rf"{_HEALTH}Access Timeout Recovery", 1 << 6),
    ("fabric_health_mask", rf"{_HEALTH}Incorrect Configuration", _SET_UP),
    ("power_cap_s_total", rf"{_TIMER}SW Power Capping", 1e-6),
    ("sw_thermal_s_total", rf"{_TIMER}SW Thermal Slowdown", 1e-6),
    ("hw_thermal_s_total", rf"{_TIMER}HW Thermal Slowdown", 1e-6),
    ("power_brake_s_total", rf"{_TIMER}HW Power Braking", 1e-6),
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
SCHEMA = Schema("nvidia-smi", "gpu", tuple(dict.fromkeys(name for name, _, _ in _METRICS)))
_ANY_METRIC = re.compile("|".join(f"({path})" for _, path, _ in _METRICS), re.I)
_SUMMED = {name for name, each in CATALOGUE["gpu"].items() if each.behaviour in ("counter", "mask")}


def read_fields(fields: Mapping[str, str]) -> tuple[list[float], set[str]]:
    """A row of `SCHEMA`, and the codes of the faults that stand in place of values."""
    values: dict[str, float] = {}
    faults = set()
    for path, text in fields.items():
        word = text.lower()
        metric, weight = _meaning(path)
        if metric and (value := _value(metric, weight, word)) is not None:
            join = sum if metric in _SUMMED else max
            values[metric] = join((values[metric], value)) if metric in values else value
        # Healthy GPUs answer "Unknown Error" for some of the extras that they lack.
        elif (code := FAULT_CODES.get(word.strip("[]"))) and (metric or code != "gpu.read_error"):
            faults.add(code)
    if faults != {"gpu.read_error"}:  # A graver fault explains it.
        faults.discard("gpu.read_error")
    return [values.get(metric, math.nan) for metric in SCHEMA.metrics], faults


@lru_cache(maxsize=1024)
def _meaning(path: str) -> tuple[str, float]:
    if (match := _ANY_METRIC.fullmatch(path)) and match.lastindex:
        metric, _, weight = _METRICS[match.lastindex - 1]
        return metric, weight
    return "", 0


def _value(metric: str, weight: float, word: str) -> float | None:
    value: float | None
    if metric != "fabric_health_mask":
        value = (
            float(number[1]) if (number := _NUMBER.fullmatch(word)) else word_value(metric, word)
        )
    elif weight == _SET_UP:
        value = next((code for code, key in enumerate(_SET_UP_WORDS, 1) if key in word), None)
    else:
        value = _HEALTH_WORDS.get(word)
    return None if value is None else value * weight
