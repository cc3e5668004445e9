"""A loop against its own past: pressure for its flow, and heat carried for the power drawn."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools
from rackwatch.models.baselines.coolant_loop import expected_flow, steady, usual_level
from rackwatch.models.baselines.rack_load import load
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import beyond
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_KW_PER_LPM_K = 0.067  # 25% propylene glycol. Only ratios are used, so other fluids do as well.
_FLOW_EXPONENT = 1.9  # Between smooth pipes' 1.75 and orifices' 2.
_LEAST_DROP_KPA = 5  # Under this, a gauge's own error swamps the reading.


class Settings(HoldSettings):
    """The limit on how far a loop's resistance or pressure may move from its baseline."""

    change_ratio: float = Field(0.3, gt=0, lt=1, description="Change of resistance or pressure")


def _pressure(window: Window) -> Iterator[Condition]:
    """A blockage raises the resistance to flow; a weak pump leaves it as it was."""
    across = window.mean("supply_pressure_kpa") - window.mean("return_pressure_kpa")
    drop = np.where(
        np.isnan(window.mean("pressure_drop_kpa")), across, window.mean("pressure_drop_kpa")
    )
    flow = np.where(window.mean("flow_lpm") > 0, window.mean("flow_lpm"), np.nan)
    # A control valve, or racks that come and go under a CDU, change the resistance on purpose.
    fixed = np.isnan(window.mean("valve_position_pct")) & ~window.on_cdu & ~np.isnan(window.racks)
    resistance = steady(window, "resistance", np.where(fixed, drop / flow**_FLOW_EXPONENT, np.nan))
    usual = usual_level(window, "resistance", resistance)
    expected = usual * flow**_FLOW_EXPONENT
    change = window.setting("change_ratio")
    also = {"expected_kpa": expected, "flow_lpm": flow}
    measured = np.where(expected >= _LEAST_DROP_KPA, resistance * flow**_FLOW_EXPONENT, np.nan)
    seen = "The pressure drop across {device} is {value:.0f} kPa, where {flow_lpm:.0f} L/min "
    seen += "usually takes {expected_kpa:.0f} kPa; "
    kind, margin = "coolant.pressure", expected * change / 2
    summary = seen + "look for a blockage or a closing valve."
    limit = expected * (1 + change)
    yield beyond(
        "blockage", kind, "warning", summary, measured, above=limit, margin=margin, also=also
    )
    summary = seen + "look for a bypass or air in the loop."
    limit = expected * (1 - change)
    yield beyond(
        "bypass", kind, "warning", summary, measured, below=limit, margin=margin, also=also
    )

    yield _weak_pump(window, np.abs(resistance / usual - 1) < change / 2)

    static = steady(window, "static", window.mean("return_pressure_kpa"))
    usual = usual_level(window, "static", static)
    yield beyond(
        "fluid_loss",
        kind,
        "warning",
        "Return pressure at {device} has fallen to {value:.0f} kPa from {usual_kpa:.0f} kPa; "
        "look for a loss of fluid.",
        np.where(np.isnan(usual), np.nan, static),
        below=usual * (1 - change),
        margin=usual * change / 2,
        also={"usual_kpa": usual},
    )


def _weak_pump(window: Window, same_resistance: Bools) -> Condition:
    """Flow and pressure have fallen together."""
    flow, expected = window.mean("flow_lpm"), expected_flow(window)
    limit = expected.lpm * (1 - window.setting("change_ratio"))
    return Condition(
        signal="weak_pump",
        kind="coolant.low_flow",
        severity="warning",
        bad=(flow < limit) & same_resistance,
        known=~np.isnan(limit),
        recovered=flow > expected.at_full_load_lpm * (1 - window.setting("change_ratio") / 2),
        summary="Coolant flow at {device} has fallen to {flow_lpm:.0f} L/min from "
        "{usual_lpm:.0f} L/min, and its pressure with it",
        advice="check the pumps.",
        evidence={"flow_lpm": flow, "usual_lpm": expected.at_full_load_lpm},
    )


class BalanceSettings(HoldSettings):
    """The limit on the gap between the power that a rack draws and the heat its loop carries."""

    for_s: float = hold(90)
    imbalance_ratio: float = Field(0.25, gt=0, lt=1, description="Heat not accounted for")


def _balance(window: Window) -> Iterator[Condition]:
    """Each kW that the GPUs draw must leave in the coolant, with a share for the other parts."""
    rise = window.mean("return_temperature_c") - window.mean("supply_temperature_c")
    heat = steady(window, "heat", _KW_PER_LPM_K * window.mean("flow_lpm") * rise)
    drawn = load(window)
    kw, swing = drawn.kw[:, window.rack_column], drawn.swing[:, window.rack_column]
    # The share for the other parts depends on the load, so each level has its own baseline.
    level = np.round(np.log(np.where((swing < 0.1) & (window.racks == 1), kw, np.nan)) / 0.2)
    usual = np.full(window.shape, np.nan)
    for each in np.unique(level[np.isfinite(level)]):
        ratio = np.where(level == each, np.maximum(heat / kw, 1e-9), np.nan)
        usual = np.fmax(usual, usual_level(window, f"balance {each}", ratio))
    expected = usual * kw
    expected[expected < 3 * _KW_PER_LPM_K * window.mean("flow_lpm")] = np.nan  # Lost in noise.
    limit = window.setting("imbalance_ratio")
    yield beyond(
        "heat_balance",
        "coolant.anomaly",
        "warning",
        "The coolant of {device} carries away {heat_kw:.0f} kW, where this load usually gives "
        "{expected_kw:.0f} kW; check its sensors, and look for flow that bypasses the trays.",
        np.abs(heat / expected - 1),
        above=limit,
        margin=limit / 2,
        also={"heat_kw": heat, "expected_kw": expected},
    )


_PRESSURES = ("pressure_drop_kpa", "supply_pressure_kpa", "return_pressure_kpa")
_TEMPERATURES = ("supply_temperature_c", "return_temperature_c")

RULES = (
    SampleRule("coolant.hydraulics", Settings, {"loop": (*_PRESSURES, "flow_lpm")}, _pressure),
    SampleRule("coolant.heat_balance", BalanceSettings, {"loop": _TEMPERATURES}, _balance),
)
