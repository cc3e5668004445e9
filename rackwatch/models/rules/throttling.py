"""NVML's clock event reasons, bit by bit. Idling, power capping and sync boost are normal."""

from collections.abc import Iterator

import numpy as np

from rackwatch.core.findings import Severity, split_advice
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

HW_SLOWDOWN = 0x08
SW_THERMAL = 0x20
HW_THERMAL = 0x40
POWER_BRAKE = 0x80

_REASONS = "clock_event_reasons"
_CONTEXT = ("temperature_c", "sm_clock_mhz", "power_w")
_WATCHES = {"gpu": (_REASONS, *_CONTEXT)}

# At its limit a GPU sheds a little clock, cools, and takes it back, so the flag comes and goes.
_THERMAL_FLICKER_S = 12
_HARDWARE_FLICKER_S = 4


class ThermalSettings(HoldSettings):
    """The timing of the rule for GPUs that slow their clocks because of heat."""

    for_s: float = hold(20)


class BrakeSettings(HoldSettings):
    """The timing of the rule for GPUs that are slowed by the power brake."""

    for_s: float = hold(10)


def _lasting(
    window: Window,
    signal: str,
    kind: str,
    severity: Severity,
    summary: str,
    bits: int,
    unless: int = 0,
) -> Condition:
    share = window.share(_REASONS, bits, unless)
    thermal = bits == SW_THERMAL
    # Hardware slowdown blips at a change of P-state, so it must fill most of a second to count.
    bad = share > 0 if thermal else share >= 0.5
    context = (_REASONS, *_CONTEXT) if bad.any() else ()
    seen, advice = split_advice(summary)
    return Condition(
        signal=signal,
        kind=kind,
        severity=severity,
        bad=bad,
        known=~np.isnan(share),
        flicker_s=_THERMAL_FLICKER_S if thermal else _HARDWARE_FLICKER_S,
        summary=seen,
        advice=advice,
        evidence={metric: window.peak(metric) for metric in context},
    )


def _thermal(window: Window) -> Iterator[Condition]:
    summary = "{device} keeps slowing its clocks because it is too hot; check its cooling."
    yield _lasting(window, "sw_thermal", "gpu.thermal_throttle", "warning", summary, SW_THERMAL)


def _hardware(window: Window) -> Iterator[Condition]:
    summary = "{device} is so hot that hardware has halved its clocks or worse; check its cooling."
    yield _lasting(window, "hw_thermal", "gpu.thermal_throttle", "critical", summary, HW_THERMAL)
    # The general bit also comes with the two specific ones, which say more.
    summary = "Hardware has halved the clocks of {device} or worse; check its power and cooling."
    yield _lasting(
        window,
        "hw_slowdown",
        "gpu.hw_slowdown",
        "critical",
        summary,
        HW_SLOWDOWN,
        unless=HW_THERMAL | POWER_BRAKE,
    )


def _brake(window: Window) -> Iterator[Condition]:
    summary = "The power supply is holding the brake on {device}; check the supplies and feeds."
    yield _lasting(window, "power_brake", "gpu.power_brake", "warning", summary, POWER_BRAKE)


RULES = (
    SampleRule("gpu.thermal_throttle", ThermalSettings, _WATCHES, _thermal),
    SampleRule("gpu.hw_slowdown", HoldSettings, _WATCHES, _hardware),
    SampleRule("gpu.power_brake", BrakeSettings, _WATCHES, _brake),
)
