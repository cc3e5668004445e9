"""What a node's own counters say of its memory, its disks, its PCIe bus and its CPUs.

Counters alarm on a rise only: what they held at first sight may be long mended.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.findings import Severity, split_advice
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import beyond, raised
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

_KIND = "node.hardware_error"

_COUNTERS: dict[str, tuple[Severity, str]] = {
    "dimm_uncorrected_total": (
        "critical",
        "Uncorrected errors in the memory of {device} rose by {increase} to {total}; "
        "find the DIMM in the BMC's log, and replace it.",
    ),
    "memory_corrupted_mib": (
        "warning",
        "The kernel of {device} has retired {total} MiB of damaged memory; "
        "find the DIMM in the kernel log, and plan to replace it.",
    ),
    "pcie_fatal_total": (
        "critical",
        "Fatal PCIe errors on {device} rose by {increase} to {total}; "
        "find the card in the kernel log, reseat it and reboot.",
    ),
    "pcie_nonfatal_total": (
        "warning",
        "Uncorrected PCIe errors on {device} rose by {increase} to {total}; "
        "find the card in the kernel log, and reseat it if they go on.",
    ),
}
# The bits of the critical warning in an NVMe drive's SMART log.
_NVME: dict[int, tuple[Severity, str]] = {
    0x1: ("warning", "has almost no spare blocks left; replace it."),
    0x2: ("warning", "is too hot or too cold; check its airflow."),
    0x4: ("warning", "says that it is no longer reliable; replace it."),
    0x8: ("critical", "has made itself read-only; replace it."),
    0x30: ("warning", "may lose data when the power fails; replace it."),
}
_FAILED: dict[str, tuple[Severity, str]] = {
    "nvme_dead": ("critical", "An NVMe controller of {device} is dead; reboot, or replace it."),
    "filesystems_failed": (
        "warning",
        "A filesystem of {device} gives errors or does not answer; check its disk or its server.",
    ),
}
_RAID = ("raid_disks", "raid_disks_active", "raid_disks_failed")
_FILESYSTEMS = ("filesystems_read_only", "filesystems_writable")
_CORRECTED = "dimm_corrected_total"
_FLOOD_AVERAGE_S = 300


class CounterSettings(HoldSettings):
    """The timing of the rule for uncorrected errors in a node's memory and on its PCIe bus."""

    for_s: float = hold(0)


def _errors(window: Window) -> Iterator[Condition]:
    for metric in window.metrics.intersection(_COUNTERS):
        severity, summary = _COUNTERS[metric]
        seen, advice = split_advice(summary)
        rise, total = window.increase(metric), window.peak(metric)
        yield Condition(
            signal=metric,
            kind=_KIND,
            severity=severity,
            bad=rise > 0,
            known=~np.isnan(rise),
            recovered=total == 0,  # Only a boot takes the count back.
            until_renewed=True,
            summary=seen,
            advice=advice,
            evidence={"increase": rise, "total": total},
        )


class MemorySettings(HoldSettings):
    """The limits on a node's corrected memory errors, and on memory that it has lost."""

    for_s: float = hold(120)
    clear_s: float = seconds(600, "How long it must be gone to clear")
    corrected_per_min: float | None = Field(10, gt=0, description="Corrected errors, all DIMMs")
    lost_pct: float | None = Field(2, gt=0, description="Memory gone, of the most that it has had")


def _memory(window: Window) -> Iterator[Condition]:
    if _CORRECTED in window.metrics:
        rate = window.rate_per_min(_CORRECTED, _FLOOD_AVERAGE_S)
        limit = window.setting("corrected_per_min")
        gap_s = window.gap_s(_CORRECTED, window.peak(_CORRECTED))
        yield Condition(
            signal=_CORRECTED,
            kind=_KIND,
            severity="warning",
            # Errors must keep coming: one burst, as from a patrol scrub, is no fault.
            bad=(rate > limit) & (60 * window.increase(_CORRECTED) / gap_s > limit),
            known=~np.isnan(rate),
            recovered=~(rate > limit / 2),
            flicker_s=60,
            summary="{device} corrects {per_min:.0f} memory errors a minute, against a limit of "
            "{limit}",
            advice="find the DIMM in the kernel log, and plan to replace it.",
            evidence={"per_min": rate, "limit": limit},
        )
    if (metric := "memory_total_mib") in window.metrics:
        total = window.peak(metric)
        most = window.highest(f"{metric} most", total)
        summary = (
            "{device} has {value:.0f} MiB of memory, and had {limit:.0f}; look for a dead DIMM."
        )
        allowed = most * window.setting("lost_pct") / 100
        yield beyond(metric, _KIND, "warning", summary, total, below=most, tolerance=allowed)


class DiskSettings(HoldSettings):
    """The timing of the rule for a node's drives, filesystems and software RAID."""


def _disks(window: Window) -> Iterator[Condition]:
    if (metric := "nvme_warnings") in window.metrics:
        for bits, (severity, fault) in _NVME.items():
            summary = "An NVMe drive of {device} " + fault
            yield raised(f"nvme {bits:#x}", _KIND, severity, summary, window.share(metric, bits))
    for metric in window.metrics.intersection(_FAILED):
        yield raised(metric, _KIND, *_FAILED[metric], window.peak(metric))
    if not window.metrics.isdisjoint(_RAID):
        wanted, active, failed = map(window.peak, _RAID)
        summary = "Software RAID on {device} is short of {value} of its disks; see /proc/mdstat."
        yield raised("raid", _KIND, "warning", summary, np.fmax(wanted - active, failed))
    if window.metrics.issuperset(_FILESYSTEMS):
        yield _turned_read_only(window)


def _turned_read_only(window: Window) -> Condition:
    """Many are mounted read-only on purpose. One that has turned also leaves the writable ones.

    A person who remounts or swaps a disk looks the same, so this drains nothing.
    """
    read_only, writable = map(window.peak, _FILESYSTEMS)
    before, writable_before = (window.previous(m, window.peak(m)) for m in _FILESYSTEMS)
    turned = (read_only > before) & (writable < writable_before)
    # It lasts until no more are read-only than just before it turned.
    usual = window.latest("read-only before turning", np.where(turned, before, np.nan))
    changes = np.where(turned, 1, np.where(read_only <= usual, 0, np.nan))
    summary = "A filesystem of {device} has turned read-only; check its disk in the kernel log."
    lasting = window.latest("turned read-only", changes)
    flag = np.where(np.isnan(read_only), np.nan, lasting > 0)
    return raised("read_only", _KIND, "warning", summary, flag)


class CpuSettings(HoldSettings):
    """The limit on the temperature of a node's CPUs."""

    for_s: float = hold(300)
    above_c: float | None = Field(100, description="Server CPUs slow down from about 95 °C")


def _cpu(window: Window) -> Iterator[Condition]:
    summary = "A CPU of {device} is at {value} °C, over {limit} °C; check its cooling."
    hottest, limit = window.peak("temperature_c"), window.setting("above_c")
    yield beyond("temperature_c", _KIND, "warning", summary, hottest, above=limit, margin=5)


_DISKS = ("nvme_warnings", *_FAILED, *_RAID, *_FILESYSTEMS)

RULES = (
    SampleRule("host.errors", CounterSettings, {"host": tuple(_COUNTERS)}, _errors),
    SampleRule("host.memory", MemorySettings, {"host": (_CORRECTED, "memory_total_mib")}, _memory),
    SampleRule("host.disks", DiskSettings, {"host": _DISKS}, _disks),
    SampleRule("host.cpu", CpuSettings, {"host": ("temperature_c",)}, _cpu),
)
