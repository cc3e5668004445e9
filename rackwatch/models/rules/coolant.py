"""Leaks, pumps, and a loop's readings against its profile.

Limits on flow, temperature and pressure describe a whole rack, so they do not apply to a tray's
connector or to a CDU's facility side. A CDU is held to its racks' temperatures and summed flow.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.findings import Severity
from rackwatch.models.baselines.coolant_flow import SLOWEST_PUMPS, expected_flow
from rackwatch.models.baselines.coolant_loop import LEAST_DROP_KPA, drop_kpa, rise_c
from rackwatch.models.baselines.gpu_thermal import rack_warming_c
from rackwatch.models.baselines.rack_load import load
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import NOISE_S, beyond, raised
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds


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


_DIP_S = 15  # A mean over this long rides out a pump changeover.
_COLD_C = 2  # A loop that warms by less carries no heat to speak of.
_STOPPED = 0.05  # Of the full flow.
_FELT_C = 3
_LEVEL_S = 1800  # A mean over this long rides out a top-up's surge and a spell of heat.


class FlowSettings(HoldSettings):
    """The limits on how low a loop's flow and coolant level may fall."""

    for_s: float = hold(15)
    nominal_lpm: float | None = Field(
        None, gt=0, description="A rack's flow at full load; learned if unset"
    )
    warning_ratio: float = Field(0.8, ge=0, le=1, description="Share of expected flow that is low")
    critical_ratio: float = Field(
        0.5, ge=0, le=1, description="Share of expected flow that is critical"
    )
    level_min_pct: float | None = Field(None, description="Lowest level in a tank or reservoir")
    level_fall_pct: float = Field(10, gt=0, description="Points that a level may fall by")


def _flow(window: Window) -> Iterator[Condition]:
    flow, expected = window.mean("flow_lpm"), expected_flow(window)
    warning, critical = window.setting("warning_ratio"), window.setting("critical_ratio")
    lasting = window.average("lasting flow", flow, _DIP_S) < expected.lpm * warning
    # A flow that still covers a light load can wait, unless no control would run pumps so slowly.
    starved = (flow < expected.needed_lpm * warning) | (
        flow < expected.full_lpm * (SLOWEST_PUMPS + 0.05)
    )
    unpowered = np.isnan(load(window).latest_kw[:, window.rack_column])
    # An idle rack is as cold, so its GPUs' silence counts only if we could have heard them.
    has_nodes = window.highest("has had GPUs", (~unpowered).astype(float)) > 0
    is_described = has_nodes | window.on_cdu | ~np.isnan(window.setting("nominal_lpm"))
    switched_off = unpowered & is_described & (rise_c(window) < _COLD_C)
    unfelt_c = _unfelt_stop_c(window, ~unpowered & (flow < _STOPPED * expected.full_lpm))
    turned_down = np.where(expected.lpm < 0.95 * expected.full_lpm, expected.lpm, np.nan)
    levels: tuple[tuple[Severity, Floats, Bools], ...] = (
        ("warning", warning, lasting),
        ("critical", critical, starved & ~switched_off & np.isnan(unfelt_c)),
    )
    for severity, ratio, counts in levels:
        yield Condition(
            signal=f"flow_lpm {severity}",
            kind="coolant.low_flow",
            severity=severity,
            bad=(flow < expected.lpm * ratio) & counts,
            known=~np.isnan(flow + expected.lpm),
            # A drain lightens the load, and that alone must not pass for a repair.
            recovered=~(flow < np.fmax(expected.sure_lpm, expected.lpm) * (ratio + 0.05)),
            flicker_s=NOISE_S,
            summary="Coolant flow at {device} is {value:.0f} L/min, against a nominal "
            "{nominal:.0f} L/min",
            remarks=(
                "of which this load calls for {expected_lpm:.0f}",
                "but its GPUs have warmed by only {warming_c:.0f} °C, so the meter may be wrong",
            ),
            advice="check pumps, valves and filters.",
            evidence={
                "value": flow,
                "limit": expected.lpm * ratio,
                "expected_lpm": turned_down,
                "nominal": expected.full_lpm,
                "warming_c": unfelt_c,
            },
        )
    if "fluid_level_pct" in window.metrics:
        yield from _level(window)


def _unfelt_stop_c(window: Window, stopped: Bools) -> Floats:
    """The GPUs' warming where nothing bears out a meter that reads no flow, and NaN elsewhere.

    Stopped pumps take the pressure with them. A closed valve does not, but heats GPUs in seconds.
    """
    warming_c = rack_warming_c(window)[:, window.rack_column]
    unfelt = stopped & (warming_c < _FELT_C) & ~(drop_kpa(window) < LEAST_DROP_KPA)
    return np.where(unfelt, np.maximum(warming_c, 0), np.nan)


def _level(window: Window) -> Iterator[Condition]:
    summary = (
        "The fluid level at {device} is {value}%, under {limit}%; look for a leak, and refill."
    )
    level, limit = window.mean("fluid_level_pct"), window.setting("level_min_pct")
    kind = "coolant.low_flow"
    yield beyond("fluid_level_pct", kind, "warning", summary, level, below=limit, margin=2)
    # The mark never falls, so no leak is slow enough to be learned.
    mark = window.highest("level mark", window.average("level", level, _LEVEL_S, readings=10))
    fall = window.setting("level_fall_pct")
    yield beyond(
        "fluid_loss",
        "coolant.pressure",
        "warning",
        "The fluid level at {device} has fallen to {value:.0f}% from {usual_pct:.0f}%; "
        "look for a loss of fluid, and refill.",
        level,
        below=mark - fall,
        margin=fall / 3,
        also={"usual_pct": mark},
    )


class TemperatureSettings(HoldSettings):
    """The limits on a loop's supply and return temperatures."""

    supply_min_c: float | None = Field(None, description="Coldest supply, for condensation")
    supply_max_c: float | None = Field(45, description="Warmest supply")
    return_max_c: float | None = Field(65, description="Warmest return")
    tolerance_c: float = Field(0.5, ge=0, description="Allowance for a sensor's error")
    overshoot_c: float = Field(2, ge=0, description="How far past a limit an overshoot may go")
    overshoot_s: float = seconds(300, "How long an overshoot may last")


def _temperature(window: Window) -> Iterator[Condition]:
    for side, setting, words in (
        ("supply", "supply_max_c", "over the limit of {limit} °C; check the CDU and its water"),
        ("supply", "supply_min_c", "under the limit of {limit} °C; check for condensation"),
        ("return", "return_max_c", "over the limit of {limit} °C; check the flow and the load"),
    ):
        value, limit = window.mean(f"{side}_temperature_c"), _whole_loops(window, setting)
        above, below = (None, limit) if setting == "supply_min_c" else (limit, None)
        past_limit = beyond(
            setting,
            "coolant.temperature",
            "warning",
            f"Coolant {side} at {{device}} is {{value:.1f}} °C, {words}.",
            value,
            above=above,
            below=below,
            tolerance=window.setting("tolerance_c"),
        )
        # A CDU's valve lags a change of load, so a small excess must last to count.
        far = np.abs(value - limit) > window.setting("overshoot_c")
        lasting = _past_limit_s(window, past_limit) >= window.setting("overshoot_s")
        yield replace(past_limit, bad=past_limit.bad & (far | lasting))


def _past_limit_s(window: Window, condition: Condition) -> Floats:
    """The time since a reading was last inside its limit, or else since the first reading."""
    name = f"{condition.signal} inside_s"
    inside_s = np.where(condition.known & ~condition.bad, window.time_s, np.nan)
    first_s = -window.highest(f"{name} first", np.where(condition.known, -window.time_s, np.nan))
    return window.time_s - np.fmax(window.latest(name, inside_s), first_s)


class PressureSettings(HoldSettings):
    """The limit on the coolant's drop in pressure across a rack."""

    drop_max_kpa: float | None = Field(None, gt=0, description="Largest drop across a rack")


def _pressure(window: Window) -> Iterator[Condition]:
    limit = np.where(window.on_cdu, np.nan, _whole_loops(window, "drop_max_kpa"))
    yield beyond(
        "pressure_drop_kpa",
        "coolant.pressure",
        "warning",
        "The pressure drop across {device} is {value:.0f} kPa, over the limit of {limit} kPa; "
        "look for a blockage.",
        drop_kpa(window),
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
