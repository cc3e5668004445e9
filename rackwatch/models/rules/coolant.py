"""Leaks, pumps, and a loop's readings against its profile.

Limits on flow, temperature and pressure describe a whole rack, so they do not apply to a tray's
connector or to a CDU's facility side. A CDU is held to its racks' temperatures and summed flow.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Floats
from rackwatch.core.findings import Severity
from rackwatch.models.baselines.coolant_loop import expected_flow
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import NOISE_S, beyond, raised
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold


def _whole_loops(window: Window, setting: str) -> Floats:
    return np.where(np.isnan(window.racks), np.nan, window.setting(setting))


class LeakSettings(HoldSettings):
    """The timing of the rule for leak detectors, which by default does not wait."""

    for_s: float = hold(0)


def _leak(window: Window) -> Iterator[Condition]:
    summary = (
        "A leak detector has tripped at {device}; send someone now: "
        "jobs are still running, and Rackwatch does not cut power or coolant."
    )
    yield raised("leak", "coolant.leak", "critical", summary, window.peak("leak"))


_LOW_FLOW: tuple[Severity, ...] = ("warning", "critical")


class FlowSettings(HoldSettings):
    """The limits on how low a loop's flow and coolant level may fall."""

    for_s: float = hold(15)
    nominal_lpm: float | None = Field(None, gt=0, description="A rack's flow; learned if unset")
    warning_ratio: float = Field(0.8, ge=0, le=1, description="Share of nominal that is low")
    critical_ratio: float = Field(0.5, ge=0, le=1, description="Share of nominal that is critical")
    level_min_pct: float | None = Field(None, description="Lowest level in a tank or reservoir")


def _flow(window: Window) -> Iterator[Condition]:
    kind = "coolant.low_flow"
    flow = window.mean("flow_lpm")
    stated = window.setting("nominal_lpm") * window.racks
    # With no nominal flow in the profile, the loop's own past stands in for it.
    learned, unstated = expected_flow(window), np.isnan(stated) & ~np.isnan(window.racks)
    nominal = np.where(unstated, learned.lpm, stated)
    full = np.where(unstated, learned.at_full_load_lpm, stated)
    for severity in _LOW_FLOW:
        ratio = window.setting(f"{severity}_ratio")
        low = flow < nominal * ratio
        if severity == "critical":  # A rack that may just be switched off is not drained.
            low &= ~unstated | learned.load_known
        yield Condition(
            signal=f"flow_lpm {severity}",
            kind=kind,
            severity=severity,
            bad=low,
            known=~np.isnan(flow) & ~(unstated & np.isnan(nominal)),
            recovered=~(flow < full * (ratio + 0.05)),
            flicker_s=NOISE_S,
            summary="Coolant flow at {device} is {value:.0f} L/min, against a nominal "
            "{nominal:.0f} L/min",
            advice="check pumps, valves and filters.",
            evidence={"value": flow, "limit": nominal * ratio, "nominal": full},
        )
    summary = (
        "The fluid level at {device} is {value}%, under {limit}%; look for a leak, and refill."
    )
    level, limit = window.mean("fluid_level_pct"), window.setting("level_min_pct")
    yield beyond("fluid_level_pct", kind, "warning", summary, level, below=limit, margin=2)


class TemperatureSettings(HoldSettings):
    """The limits on a loop's supply and return temperatures."""

    supply_min_c: float | None = Field(None, description="Coldest supply, for condensation")
    supply_max_c: float | None = Field(45, description="Warmest supply")
    return_max_c: float | None = Field(65, description="Warmest return")
    tolerance_c: float = Field(0.5, ge=0, description="Allowance for a sensor's error")


def _temperature(window: Window) -> Iterator[Condition]:
    for side, setting, words in (
        ("supply", "supply_max_c", "over the limit of {limit} °C; check the CDU and its water"),
        ("supply", "supply_min_c", "under the limit of {limit} °C; check for condensation"),
        ("return", "return_max_c", "over the limit of {limit} °C; check the flow and the load"),
    ):
        value, limit = window.mean(f"{side}_temperature_c"), _whole_loops(window, setting)
        above, below = (None, limit) if setting == "supply_min_c" else (limit, None)
        yield beyond(
            setting,
            "coolant.temperature",
            "warning",
            f"Coolant {side} at {{device}} is {{value:.1f}} °C, {words}.",
            value,
            above=above,
            below=below,
            tolerance=window.setting("tolerance_c"),
        )


class PressureSettings(HoldSettings):
    """The limit on the coolant's drop in pressure across a rack."""

    drop_max_kpa: float | None = Field(None, gt=0, description="Largest drop across a rack")


def _pressure(window: Window) -> Iterator[Condition]:
    drop = window.mean("pressure_drop_kpa")
    across = window.mean("supply_pressure_kpa") - window.mean("return_pressure_kpa")
    limit = np.where(window.on_cdu, np.nan, _whole_loops(window, "drop_max_kpa"))
    yield beyond(
        "pressure_drop_kpa",
        "coolant.pressure",
        "warning",
        "The pressure drop across {device} is {value:.0f} kPa, over the limit of {limit} kPa; "
        "look for a blockage.",
        np.where(np.isnan(drop), across, drop),
        above=limit,
        margin=limit * 0.03,
    )


class QualitySettings(HoldSettings):
    """The limits on the coolant's conductivity, particle count and pH."""

    for_s: float = hold(300)
    conductivity_max_us_cm: float | None = Field(None, description="From the coolant's data sheet")
    particles_max_per_ml: float | None = Field(None, description="From the coolant's data sheet")
    ph_min: float | None = Field(6.5, description="Lowest pH")
    ph_max: float | None = Field(10.5, description="Highest pH")


def _quality(window: Window) -> Iterator[Condition]:
    for metric, setting, noun in (
        ("conductivity_us_cm", "conductivity_max_us_cm", "conductivity"),
        ("particles_per_ml", "particles_max_per_ml", "particle count"),
        ("ph", "ph_max", "pH"),
        ("ph", "ph_min", "pH"),
    ):
        summary = "The coolant's " + noun + " at {device} is {value}, past {limit}; test the fluid."
        limit = window.setting(setting)
        above, below = (None, limit) if setting == "ph_min" else (limit, None)
        yield beyond(
            setting,
            "coolant.quality",
            "warning",
            summary,
            window.mean(metric),
            above=above,
            below=below,
            margin=limit * 0.02,
        )


class PumpSettings(HoldSettings):
    """The timing of the rule for pumps that report a failure."""

    for_s: float = hold(10)


def _pump(window: Window) -> Iterator[Condition]:
    summary = "The pump {device} reports a fault; check that another has taken over, and repair it."
    yield raised("failed", "coolant.pump", "warning", summary, window.peak("failed"))


_TEMPERATURES = ("supply_temperature_c", "return_temperature_c")
_PRESSURES = ("pressure_drop_kpa", "supply_pressure_kpa", "return_pressure_kpa")
_QUALITIES = ("conductivity_us_cm", "particles_per_ml", "ph")

RULES = (
    SampleRule("coolant.leak", LeakSettings, {"loop": ("leak",)}, _leak),
    SampleRule("coolant.low_flow", FlowSettings, {"loop": ("flow_lpm", "fluid_level_pct")}, _flow),
    SampleRule("coolant.temperature", TemperatureSettings, {"loop": _TEMPERATURES}, _temperature),
    SampleRule("coolant.pressure", PressureSettings, {"loop": _PRESSURES}, _pressure),
    SampleRule("coolant.quality", QualitySettings, {"loop": _QUALITIES}, _quality),
    SampleRule("coolant.pump", PumpSettings, {"pump": ("failed",)}, _pump),
)
