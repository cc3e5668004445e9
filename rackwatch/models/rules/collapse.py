"""A busy GPU that is stuck at a fraction of its clock and power, and gives no reason.

It needs no peers. Not every driver flags locked clocks, but a lock holds one value and is set
between jobs, while a failing power supply strikes under load or lets the clock wander.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_BUSY_PCT = 80
_SLOWEST_WORKING_STATE = 2  # Beyond this P-state, the driver has chosen to save power.
_AT_CAP = 0.85
_WANDERS = 0.3  # The share of readings in which the clock moves.
_RECOVERED = 1.3  # Times the limit.
_LOW = "collapse low"


class Settings(HoldSettings):
    """The limits on how far a busy GPU's clock and power may fall with no reason given."""

    for_s: float = hold(120)
    clock_ratio: float = Field(0.45, gt=0, lt=1, description="Of its best clock under load")
    power_ratio: float = Field(0.5, gt=0, lt=1, description="Of its highest power under load")
    floor_ratio: float = Field(
        0.25, gt=0, lt=1, description="Of its rated clock, for a GPU that was never seen well"
    )


def _judge(window: Window) -> Iterator[Condition]:
    use, power = window.mean("utilization_pct"), window.mean("power_w")
    clock = np.where(use >= _BUSY_PCT, window.mean("sm_clock_mhz"), np.nan)
    busy, was_busy = clock > 0, window.previous("collapse use", use) >= _BUSY_PCT
    best_mhz = window.highest("collapse clock", clock)
    best_w = window.highest("collapse power", np.where(busy, power, np.nan))
    rated_mhz = window.highest("collapse rated", window.peak("sm_clock_max_mhz"))
    fallen_mhz = best_mhz * window.setting("clock_ratio")
    floor_mhz = rated_mhz * window.setting("floor_ratio")
    limit_mhz = np.fmax(fallen_mhz, floor_mhz)
    stuck = low = busy & (clock <= limit_mhz)
    if low.any() or _LOW in window.table.memory:
        onset = low & ~(window.previous(_LOW, np.where(busy, low, np.nan)) > 0)
        under_load = window.latest("collapse onset", np.where(onset, was_busy, np.nan)) > 0
        wanders = _wanders(window, np.where(low, clock, np.nan), onset)
        fell = (clock <= fallen_mhz) & (power <= best_w * window.setting("power_ratio"))
        never_well = (clock <= floor_mhz) & (window.peak("clock_event_reasons") == 0)
        stuck = low & ((fell & under_load) | ((fell | never_well) & wanders)) & ~_explained(window)
    yield Condition(
        signal="collapse",
        kind="gpu.straggler",
        severity="warning",
        bad=stuck,
        known=busy,
        recovered=clock > _RECOVERED * limit_mhz,
        flicker_s=10,
        summary="{device} is busy at only {sm_clock_mhz:.0f} of {expected_mhz:.0f} MHz "
        "with no reason given",
        remarks=("and draws {power_w:.0f} W",),
        advice="if nobody has locked its clocks, check its power supply and power-cycle the node.",
        evidence={
            "sm_clock_mhz": clock,
            "expected_mhz": np.where(clock <= fallen_mhz, best_mhz, rated_mhz),
            "power_w": power,
            "highest_power_w": best_w,
        },
    )


def _wanders(window: Window, low_mhz: Floats, onset: Bools) -> Bools:
    step_mhz = np.abs(low_mhz - window.previous("collapse low clock", low_mhz))
    moved = np.where(onset, 0, np.sign(step_mhz))
    return window.average("collapse moves", moved, 30, readings=4) > _WANDERS


def _explained(window: Window) -> Bools:
    capped = window.mean("power_w") >= _AT_CAP * window.peak("power_limit_w")
    resting = window.peak("performance_state") > _SLOWEST_WORKING_STATE
    return (window.peak("clock_event_reasons") > 0) | capped | resting


_METRICS = (
    "sm_clock_mhz",
    "sm_clock_max_mhz",
    "power_w",
    "power_limit_w",
    "utilization_pct",
    "performance_state",
    "clock_event_reasons",
)
RULES = (SampleRule("gpu.clock_collapse", Settings, {"gpu": _METRICS}, _judge),)
