"""NVML's clock event reasons and their timers. Idling, power capping and sync boost are normal."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Bools
from rackwatch.core.findings import Severity, split_advice
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import at_once, first_sight
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

HW_SLOWDOWN = 0x08
SW_THERMAL = 0x20
HW_THERMAL = 0x40
POWER_BRAKE = 0x80

_REASONS = "clock_event_reasons"
_CONTEXT = ("temperature_c", "sm_clock_mhz", "power_w")
_WITNESSES = ("sm_clock_max_mhz", "utilization_pct", "memory_temperature_c", "temperature_margin_c")

# At its limit a GPU sheds a little clock, cools, and takes it back, so the flag comes and goes.
_THERMAL_FLICKER_S = 12
_HARDWARE_FLICKER_S = 4
_FLICKER_READINGS = 12

_TIMER_AVERAGE_S = 30
_TIMER_FLICKER_S = 45  # An exporter moves its timers every 30 s, however often it is scraped.
_THERMAL_LEAST_PCT, _HARDWARE_LEAST_PCT = 5, 25  # Of the time. Less is blips.

_HOT_C, _HOT_MEMORY_C, _BUSY_PCT = 83, 95, 50
_SLOWED, _HALVED = 0.75, 0.55  # Of the highest clock.


class ThermalSettings(HoldSettings):
    """The timing of the rule for GPUs that slow their clocks because of heat."""

    for_s: float = hold(20)


class BrakeSettings(HoldSettings):
    """The timing of the rule for GPUs that are slowed by the power brake."""

    for_s: float = hold(10)


@dataclass(frozen=True, slots=True)
class _Slowdown:
    """One reason for which a GPU slows itself, with the bit and the timer that show it."""

    signal: str
    kind: str
    severity: Severity
    summary: str
    bits: int
    unless: int = 0
    timer: str = ""


_SW_THERMAL = _Slowdown(
    "sw_thermal",
    "gpu.thermal_throttle",
    "warning",
    "{device} keeps slowing its clocks because it is too hot; check its cooling.",
    SW_THERMAL,
    timer="sw_thermal_s_total",
)
_HW_THERMAL = _Slowdown(
    "hw_thermal",
    "gpu.thermal_throttle",
    "critical",
    "{device} is so hot that hardware has halved its clocks or worse; check its cooling.",
    HW_THERMAL,
    timer="hw_thermal_s_total",
)
_HW_SLOWDOWN = _Slowdown(
    "hw_slowdown",
    "gpu.hw_slowdown",
    "critical",
    "Hardware has halved the clocks of {device} or worse; check its power and cooling.",
    HW_SLOWDOWN,
    unless=HW_THERMAL | POWER_BRAKE,  # The general bit also comes with these, which say more.
)
_POWER_BRAKE = _Slowdown(
    "power_brake",
    "gpu.power_brake",
    "warning",
    "The power supply is holding the brake on {device}; check the supplies and feeds.",
    POWER_BRAKE,
    timer="power_brake_s_total",
)


def _borne_out(window: Window, bits: int) -> Bools:
    """Where the rest of a reading shows that its flag is no blip."""
    clock = window.mean("sm_clock_mhz") / window.peak("sm_clock_max_mhz")
    core_c = window.peak("temperature_c")
    hot = (core_c >= _HOT_C) | (window.peak("memory_temperature_c") >= _HOT_MEMORY_C)
    hot |= window.peak("temperature_margin_c") <= 0
    busy, halved = window.mean("utilization_pct") >= _BUSY_PCT, clock <= _HALVED
    by_bits: dict[int, Bools] = {
        SW_THERMAL: np.where(np.isnan(clock), hot, (clock <= _SLOWED) & (busy | hot)),
        HW_THERMAL: hot | halved | np.isnan(core_c),
        HW_SLOWDOWN: busy & halved,
        POWER_BRAKE: halved | np.isnan(clock),
    }
    return by_bits[bits]


def _between_flags(window: Window, flagged: Bools) -> Bools:
    """Where a slow source may just have missed the flag: it came lately, and the GPU is hot."""
    missed = ~flagged & (window.peak("temperature_c") >= _HOT_C)
    if missed.any() or flagged.any():
        since_s = window.gap_s("thermal flag", np.where(flagged, 1, np.nan))
        missed &= (window.quiet_s > 1) & (since_s < _FLICKER_READINGS * window.quiet_s)
    return missed


def _flagged(window: Window, slowdown: _Slowdown) -> Condition:
    share = window.share(_REASONS, slowdown.bits, slowdown.unless)
    thermal = slowdown.bits == SW_THERMAL
    # Hardware slowdown blips at a change of P-state, so it must fill most of a second to count.
    bad = share > 0 if thermal else share >= 0.5
    known = ~np.isnan(share)
    context = (_REASONS, *_CONTEXT) if bad.any() else ()
    seen, advice = split_advice(slowdown.summary)
    condition = Condition(
        signal=slowdown.signal,
        kind=slowdown.kind,
        severity=slowdown.severity,
        bad=bad,
        known=known & ~_between_flags(window, bad) if thermal else known,
        flicker_s=_THERMAL_FLICKER_S if thermal else _HARDWARE_FLICKER_S,
        summary=seen,
        advice=advice,
        evidence={metric: window.peak(metric) for metric in context},
    )
    if (first := bad & first_sight(window)).any():
        return at_once(condition, first & _borne_out(window, slowdown.bits))
    return condition


def _timed(window: Window, slowdown: _Slowdown) -> Condition:
    """A timer also counts what happens between two readings of the mask."""
    slowed_pct = window.rate_per_min(slowdown.timer, _TIMER_AVERAGE_S) * 100 / 60
    least_pct = _THERMAL_LEAST_PCT if slowdown.bits == SW_THERMAL else _HARDWARE_LEAST_PCT
    bad = (slowed_pct >= least_pct) & (window.increase(slowdown.timer) > 0)
    context = {metric: window.peak(metric) for metric in (_CONTEXT if bad.any() else ())}
    seen, advice = split_advice(slowdown.summary)
    return Condition(
        signal=slowdown.timer,
        kind=slowdown.kind,
        severity=slowdown.severity,
        bad=bad,
        known=~np.isnan(slowed_pct),
        flicker_s=_TIMER_FLICKER_S,
        summary=seen,
        advice=advice,
        evidence={"slowed_pct": np.minimum(slowed_pct, 100), **context},
    )


def _rule(name: str, settings: type[HoldSettings], *slowdowns: _Slowdown) -> SampleRule:
    def judge(window: Window) -> Iterator[Condition]:
        for slowdown in slowdowns:
            yield _flagged(window, slowdown)
            if window.awake([slowdown.timer]):
                yield _timed(window, slowdown)

    timers = (slowdown.timer for slowdown in slowdowns if slowdown.timer)
    return SampleRule(name, settings, {"gpu": (_REASONS, *timers, *_CONTEXT, *_WITNESSES)}, judge)


RULES = (
    _rule("gpu.thermal_throttle", ThermalSettings, _SW_THERMAL),
    _rule("gpu.hw_slowdown", HoldSettings, _HW_THERMAL, _HW_SLOWDOWN),
    _rule("gpu.power_brake", BrakeSettings, _POWER_BRAKE),
)
