"""Uncorrected ECC errors and row remapping.

Counters alarm on a rise only: a repaired card keeps its lifetime counts. Flags alarm as they
stand, since a card that could not remap a row is due for replacement whenever that happened.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rackwatch.core.findings import Severity
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import raised
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_KIND = "gpu.memory_failing"

_COUNTERS = ("ecc_uncorrected_total", "ecc_uncorrected_lifetime_total")
_FLAGS: dict[str, tuple[Severity, str]] = {
    "row_remap_failed": ("critical", "{device} could not remap a bad memory row; replace it."),
    "sram_threshold_exceeded": ("critical", "{device} has had too many SRAM errors; replace it."),
    "row_remap_pending": ("warning", "{device} has a memory row to remap; reset it when idle."),
}


class Settings(HoldSettings):
    """The timing of the rules for uncorrected ECC errors and row remapping."""

    for_s: float = hold(0)


def _ecc(window: Window) -> Iterator[Condition]:
    for metric in window.awake(_COUNTERS):
        rise, total = window.increase(metric), window.peak(metric)
        yield Condition(
            signal=metric,
            kind=_KIND,
            severity="critical",
            bad=rise > 0,
            known=~np.isnan(rise),
            recovered=total == 0,  # Only a reset of the GPU takes the count back.
            until_renewed=True,
            summary="Uncorrected ECC errors on {device} rose by {increase} to {total}",
            advice="reset the GPU, and replace it if they return.",
            evidence={"increase": rise, "total": total},
        )


def _remapping(window: Window) -> Iterator[Condition]:
    for metric in window.awake(_FLAGS):
        flag = raised(metric, _KIND, *_FLAGS[metric], window.peak(metric))
        yield replace(flag, rung="person") if flag.severity == "critical" else flag


RULES = (
    SampleRule("gpu.ecc", Settings, {"gpu": _COUNTERS}, _ecc),
    SampleRule("gpu.row_remap", Settings, {"gpu": tuple(_FLAGS)}, _remapping),
)
