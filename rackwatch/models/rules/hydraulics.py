"""A loop against its own past: pressure for its flow, and heat carried for the power drawn."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.coolant_flow import expected_flow
from rackwatch.models.baselines.coolant_loop import (
    BEAT_S,
    FLOW_EXPONENT,
    KW_PER_LPM_K,
    LEAK_MEMORY_S,
    LEAST_DROP_KPA,
    drop_kpa,
    resistance,
    rise_c,
    steady,
    usual_level,
)
from rackwatch.models.baselines.rack_load import load, trays_in_place
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import beyond
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_STATIC_SHARE = 2 / 3  # Of `change_ratio`: static pressure is the steadiest that a loop has.
_ABOUT = 0.85  # Flows that are closer than this are the same, as far as the load is known.
_RETURN_SHARE = 0.25  # Of a change in the drop, the most that shows on the return side.


class Settings(HoldSettings):
    """The limit on how far a loop's resistance or pressure may move from its baseline."""

    change_ratio: float = Field(0.3, gt=0, lt=1, description="Change of resistance or pressure")


def _pressure(window: Window) -> Iterator[Condition]:
    """A blockage raises the resistance to flow; a weak pump leaves it as it was."""
    flow, resisting, change = (
        window.mean("flow_lpm"),
        resistance(window),
        window.setting("change_ratio"),
    )
    expected = resisting.usual * flow**FLOW_EXPONENT
    measured = np.where(expected >= LEAST_DROP_KPA, resisting.now * flow**FLOW_EXPONENT, np.nan)
    also = {"expected_kpa": expected, "flow_lpm": flow}
    seen = "The pressure drop across {device} is {value:.0f} kPa, where {flow_lpm:.0f} L/min "
    seen += "usually takes {expected_kpa:.0f} kPa; "
    kind, margin = "coolant.pressure", expected * change / 2
    same_resistance = np.abs(resisting.now / resisting.usual - 1) < change / 2
    change = np.where(_has_valve(window, ~np.isnan(measured) & ~same_resistance), np.inf, change)
    yield beyond(
        "blockage",
        kind,
        "warning",
        seen + "look for a blockage or a closing valve.",
        measured,
        # A pulled tray closes one of the parallel paths.
        above=expected * (1 + change) / _trays(window, expected) ** FLOW_EXPONENT,
        margin=margin,
        also=also,
    )
    summary = seen + "look for a bypass or air in the loop."
    limit = expected * (1 - change)
    yield beyond(
        "bypass", kind, "warning", summary, measured, below=limit, margin=margin, also=also
    )
    yield _weak_pump(window, same_resistance)
    yield _fluid_loss(window)


def _trays(window: Window, judged: Floats) -> Floats:
    """The share of trays in place, in the rows that have something to judge."""
    rows = np.flatnonzero(~np.isnan(judged).all(axis=1))
    return window.spread(rows, np.fmin(trays_in_place(window, rows), 1))


def _has_valve(window: Window, resistance_moved: Bools) -> Bools:
    """Whether a control valve that is not read has shown itself, by keeping the flow right.

    It turns a light load down, or holds the flow while the pumps answer to another rack. Pumps
    that serve one rack would hold its flow against a blockage too, so there that proves nothing.
    """
    flow, expected = window.mean("flow_lpm"), expected_flow(window)
    shown = resistance_moved & (flow > _ABOUT * expected.lpm)
    if shown.any():
        turned_down = np.maximum(flow, expected.lpm) < 0.9 * expected.full_lpm
        shown &= turned_down | (_shares_pumps(window) & (_ABOUT * flow < expected.sure_lpm))
    return window.highest("has valve", shown.astype(float)) > 0


def _shares_pumps(window: Window) -> Bools:
    places = window.table.places
    served = Counter(cdu for cdu, _ in {(p.cdu, p.rack) for p in places if p.cdu and p.rack})
    return np.array([served[places[slot].cdu] > 1 for slot in window.slots.tolist()])


def _weak_pump(window: Window, same_resistance: Bools) -> Condition:
    """Flow and pressure have fallen together."""
    flow, expected = window.mean("flow_lpm"), expected_flow(window)
    change = window.setting("change_ratio")
    return Condition(
        signal="weak_pump",
        kind="coolant.low_flow",
        severity="warning",
        bad=(flow < expected.lpm * (1 - change)) & same_resistance,
        known=~np.isnan(flow + expected.lpm) & window.beats(BEAT_S),
        recovered=flow > np.fmax(expected.sure_lpm, expected.lpm) * (1 - change / 2),
        summary="Coolant flow at {device} has fallen to {flow_lpm:.0f} L/min from "
        "{usual_lpm:.0f} L/min, and its pressure with it",
        advice="check the pumps.",
        evidence={"flow_lpm": flow, "usual_lpm": expected.sure_lpm},
    )


def _fluid_loss(window: Window) -> Condition:
    """The return side stands at the expansion tank's pressure, which falls as fluid is lost."""
    read, drop = window.mean("return_pressure_kpa"), drop_kpa(window)
    read = np.where(np.isnan(read), window.mean("supply_pressure_kpa") - drop, read)
    static, drop = steady(window, "static", read), steady(window, "drop", drop)
    usual = usual_level(window, "static", static, LEAK_MEMORY_S)
    by_pumps = _RETURN_SHARE * np.nan_to_num(np.abs(drop - usual_level(window, "drop", drop)))
    fall = np.maximum(usual * _STATIC_SHARE * window.setting("change_ratio"), LEAST_DROP_KPA)
    return beyond(
        "fluid_loss",
        "coolant.pressure",
        "warning",
        "Return pressure at {device} has fallen to {value:.0f} kPa from {usual_kpa:.0f} kPa; "
        "look for a loss of fluid.",
        np.where(np.isnan(usual), np.nan, static),
        below=usual - fall,
        tolerance=by_pumps,
        margin=fall / 2,
        also={"usual_kpa": usual},
    )


class BalanceSettings(HoldSettings):
    """The limit on the gap between the power that a rack draws and the heat its loop carries."""

    for_s: float = hold(90)
    imbalance_ratio: float = Field(0.25, gt=0, lt=1, description="Heat not accounted for")


def _balance(window: Window) -> Iterator[Condition]:
    """Each kW that the GPUs draw must leave in the coolant, with a share for the other parts."""
    heat = steady(window, "heat", KW_PER_LPM_K * window.mean("flow_lpm") * rise_c(window))
    drawn = load(window)
    kw, swing = drawn.kw[:, window.rack_column], drawn.swing[:, window.rack_column]
    # The share for the other parts depends on the load, so each level has its own baseline.
    level = np.round(np.log(np.where((swing < 0.1) & (window.racks == 1), kw, np.nan)) / 0.2)
    usual = np.full(window.shape, np.nan)
    for each in np.unique(level[np.isfinite(level)]):
        ratio = np.where(level == each, np.maximum(heat / kw, 1e-9), np.nan)
        usual = np.fmax(usual, usual_level(window, f"balance {each}", ratio))
    expected = usual * kw
    expected[expected < 3 * KW_PER_LPM_K * window.mean("flow_lpm")] = np.nan  # Lost in noise.
    expected[_trays(window, expected) < 0.9] = np.nan  # A silent tray may still give heat.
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
