"""Memory and links that still work but are getting worse. None of this drains by default."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Floats
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import beyond
from rackwatch.models.missing import filled
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

_NOW_S, _USUAL_S = 60, 6 * 3600
_DAY_S = 86_400
_BUSY_PCT = 50


def _accelerating(window: Window, metric: str, kind: str, noun: str, advice: str) -> Condition:
    """A steady trickle of corrected errors is normal, however old the card. A quickening is not."""
    value = window.peak(metric)
    first = np.isnan(window.gap_s(metric, value)) & ~np.isnan(value)
    age_s = window.time_s - window.latest(
        f"{metric} first_s", np.where(first, window.time_s, np.nan)
    )
    now, usual = (window.rate_per_min(metric, over_s) for over_s in (_NOW_S, _USUAL_S))
    if (usual > 0).any():  # They start from zero, so allow for how little of their span has passed.
        now = now / -np.expm1(np.maximum(age_s, 1) / -_NOW_S)
        usual = usual / -np.expm1(np.maximum(age_s, 1) / -_USUAL_S)
    least = window.setting("least_per_min")
    return Condition(
        signal=metric,
        kind=kind,
        severity="warning",
        bad=(now > np.maximum(least, window.setting("speed_up") * usual))
        & (window.increase(metric) > 0),
        known=~np.isnan(now),
        recovered=now < np.maximum(least / 2, usual / 2),
        flicker_s=45,
        summary=f"{{device}} has {{per_min:.0f}} {noun} a minute, "
        f"against its usual {{usual_per_min:.1f}}",
        advice=f"{advice}.",
        evidence={"per_min": now, "usual_per_min": usual, "total": value},
    )


class MemorySettings(HoldSettings):
    """The limits on how fast a GPU's corrected errors and remapped rows may grow."""

    clear_s: float = seconds(600, "How long it must be gone to clear")
    least_per_min: float = Field(10, gt=0, description="Fewer corrected errors never count")
    speed_up: float = Field(2, gt=1, description="The last minute's rate over the usual one")
    remaps_per_day: float | None = Field(3, gt=0, description="Newly remapped rows or pages")


_CORRECTED = ("ecc_corrected_total", "ecc_corrected_lifetime_total")
_REMAPS = (
    "row_remaps_corrected_total",
    "row_remaps_uncorrected_total",
    "retired_pages_corrected_total",
    "retired_pages_uncorrected_total",
)


def _memory(window: Window) -> Iterator[Condition]:
    kind, advice = "gpu.memory_failing", "watch it, and plan to replace it"
    for metric in window.awake(_CORRECTED):
        yield _accelerating(window, metric, kind, "corrected ECC errors", advice)
    for metric in window.awake(_REMAPS):
        count = window.rate_per_min(metric, _DAY_S) * _DAY_S / 60
        summary = "{device} has retired about {value:.0f} memory rows in a day; " + advice + "."
        limit = window.setting("remaps_per_day") - 0.5  # The count fades as it ages.
        yield beyond(metric, kind, "warning", summary, count, above=limit, margin=limit / 2)


class LinkSettings(HoldSettings):
    """The limits on a working link's corrected errors and uncorrectable codewords."""

    clear_s: float = seconds(120, "How long it must be gone to clear")
    least_per_min: float = Field(600, gt=0, description="Fewer corrected errors never count")
    speed_up: float = Field(3, gt=1, description="The last minute's rate over the usual one")
    ucr_max: float | None = Field(1e-9, gt=0, description="Uncorrectable codeword ratio")


_CRC = ("nvlink_crc_flit_errors_total", "nvlink_crc_data_errors_total")
_PCIE = {"pcie_link_width": "is x{value} wide", "pcie_link_generation": "runs at Gen{value}"}


def _pcie_top(window: Window, metric: str, loaded: Floats) -> Floats:
    """The card's maximum, unless its peers fall short of theirs too, which is then the wiring."""
    top, best = window.peak(f"{metric}_max"), window.highest(f"{metric} seen", window.peak(metric))
    short = best < window.latest(f"{metric} top", top)
    if not (loaded < top).any():
        return top
    racks = window.rack_groups
    as_wired = (window.nodes.total(~short) == 0) & (racks.total(short) >= racks.total(~short))
    return np.where(as_wired, np.nan, top)


def _degraded(window: Window) -> Iterator[Condition]:
    kind, advice = "link.degraded", "watch it, and reseat or replace the link"
    for metric in window.awake((*_CRC, "fec_corrected_total")):
        yield _accelerating(window, metric, kind, "corrected link errors", advice)
    for metric in window.metrics.intersection(_PCIE):
        # An idle GPU narrows and slows its link to save power, so only load proves anything.
        value = np.where(window.mean("utilization_pct") >= _BUSY_PCT, window.peak(metric), np.nan)
        best = np.fmax(window.highest(f"{metric} best", value), _pcie_top(window, metric, value))
        if metric == "pcie_link_width" and (value < 16).any():
            best = np.fmax(best, window.nodes.median(value, at_least=3))
        summary = (
            f"The PCIe link of {{device}} {_PCIE[metric]} under load, not {{limit}}; reseat it."
        )
        yield beyond(metric, kind, "warning", summary, value, below=best)
    if "rate_gbps" in window.metrics:
        rate = np.where(window.peak("up") == 0, np.nan, window.peak("rate_gbps"))
        summary = "{device} has trained at {value} Gb/s, not {limit}; " + advice + "."
        yield beyond(
            "rate_gbps", kind, "warning", summary, rate, below=window.highest("rate", rate)
        )
    if "ucr" in window.metrics:
        summary = "{device} loses {value} codewords in a trillion, over {limit}; " + advice + "."
        ratio, limit = window.mean("ucr") * 1e12, window.setting("ucr_max") * 1e12
        yield beyond("ucr", kind, "warning", summary, ratio, above=limit, margin=limit / 2)


class FlapSettings(HoldSettings):
    """The number of drops, and the time that they fall within, that make a link a flapping one."""

    for_s: float = hold(0)
    drops: float = Field(3, gt=1, description="Drops that make a flap")
    within_s: float = Field(43_200, gt=0, description="About how long a drop is remembered")


def _flapping(window: Window) -> Iterator[Condition]:
    up = window.peak("up" if window.kind == "link" else "nvlink_links_up")
    # Links are down after a reboot, but then the node has been away too.
    watched = window.gap_s("flap up", up) <= 1.5 * window.period_s
    drops = ((up < window.previous("flap up", up)) & watched).astype(float)
    if "downs_total" in window.metrics:  # A port's own count also has those between readings.
        counted = np.where(watched | np.isnan(up), window.increase("downs_total"), 0)
        drops = np.where(np.isnan(window.peak("downs_total")), drops, filled(counted, 0))
    if "drops" in window.table.memory or drops.any():
        keep = np.exp(filled(window.quiet_s, 0) * window.heard / -window.setting("within_s"))
        recent = np.where(window.heard, window.smoothed("drops", keep, drops), np.nan)
        summary = (
            "A link of {device} has dropped about {value:.0f} times lately; replace its cable."
        )
        limit = window.setting("drops") - 0.5
        yield beyond("drops", "link.flapping", "warning", summary, recent, above=limit, margin=1)


_DEGRADED = {
    "gpu": (*_CRC, *_PCIE, *(f"{metric}_max" for metric in _PCIE), "utilization_pct"),
    "link": ("fec_corrected_total", "rate_gbps", "up", "ucr"),
}
_FLAPPING = {"gpu": ("nvlink_links_up",), "link": ("up", "downs_total")}

RULES = (
    SampleRule("gpu.memory_worsening", MemorySettings, {"gpu": (*_CORRECTED, *_REMAPS)}, _memory),
    SampleRule("link.degraded", LinkSettings, _DEGRADED, _degraded),
    SampleRule("link.flapping", FlapSettings, _FLAPPING, _flapping),
)
