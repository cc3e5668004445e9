"""Cooling that has got worse, seen from the GPUs alone: one plate, one node, or the whole rack."""

from collections.abc import Iterator, Mapping

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Floats, Ints
from rackwatch.models.baselines.gpu_thermal import INLET_DOUBT_C, METRICS, Thermal, thermal
from rackwatch.models.baselines.rack_load import fresh
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.table import RACKS
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_KIND = "gpu.cooling_degraded"
_LEAST_C = 2.5  # Sensors read whole degrees.
_TREND_S = 600  # Anything quicker may be a step, which has no trend to follow.
_ADVICE = "watch it, and reseat or replace its cold plate or heat sink."


class Settings(HoldSettings):
    """The limits on how much hotter a GPU or node may run than its baseline and its peers."""

    loss_ratio: float = Field(0.12, gt=0, description="Extra rise against its own baseline")
    node_loss_ratio: float = Field(0.2, gt=0, description="The same, for a node against its rack")
    slot_loss_ratio: float = Field(0.15, gt=0, description="Against the same slot in other nodes")
    throttle_c: float = Field(87, description="Where it throttles, if it reports no margin")


def _too_hot(
    signal: str,
    model: Thermal,
    expected_c: Floats,
    allowed_c: Floats,
    against: str,
    also: Mapping[str, Floats] | None = None,
) -> Condition:
    excess_c = np.where(model.beat, model.rise_c - expected_c, np.nan)
    return Condition(
        signal=signal,
        kind=_KIND,
        severity="warning",
        bad=excess_c > allowed_c,
        known=~np.isnan(excess_c + allowed_c),
        recovered=excess_c < allowed_c / 2,
        flicker_s=25,
        summary="{device} is at {temperature_c:.0f} °C and {power_w:.0f} W, where "
        f"{against} would put it at {{expected_c:.0f}} °C",
        advice=_ADVICE,
        remarks=("and at this rate will throttle in about {hours_left:.1f} hours",),
        evidence={
            "temperature_c": model.temperature_c,
            "expected_c": model.temperature_c - excess_c,
            "power_w": model.power_w,
            "loss_pct": 100 * excess_c / expected_c,
            **(also or {}),
        },
    )


def _hours_left(window: Window, model: Thermal, margin_c: Floats) -> Floats:
    """Follows the loss on from when it was last negligible, if it has grown steadily since."""
    loss = np.where(model.beat, model.rise_c / model.expected_c - 1, np.nan)
    fine_s, half_s = (
        window.latest(f"loss under {level}", np.where(loss < level, window.time_s, np.nan))
        for level in (0.03, 0.07)
    )
    taken_s = window.time_s - fine_s
    steady = (taken_s >= _TREND_S) & (half_s - fine_s >= taken_s / 8)
    c_per_s = np.where(steady & (loss > 0.07), (loss - 0.03) * model.expected_c, np.nan) / np.fmax(
        taken_s, 1
    )
    room_c = np.where(
        np.isnan(margin_c), window.setting("throttle_c") - model.temperature_c, margin_c
    )
    hours: Floats = np.maximum(room_c, 0) / c_per_s / 3600
    return hours


def _slot_groups(window: Window) -> Groups:
    """The GPUs with the same index in a rack's nodes."""
    index = window.table.column("index")
    for slot in window.slots[np.isnan(index[window.slots])].tolist():
        digits = window.table.names[slot].rpartition("/gpu")[2]
        index[slot] = min(int(digits), 4095) if digits.isdecimal() else 4095
    return Groups(window.rack_column * 4096 + index[window.slots].astype(np.int64))


def _against_other_nodes(window: Window, model: Thermal, rows: Ints) -> Condition:
    """A blocked tray heats all its GPUs alike, so only the rest of the rack can show it."""
    rise_c = model.rise_c[rows]
    warming_c = model.warming_c[rows] + rise_c * 0
    alone_c = rise_c - warming_c
    added, scaled = window.rack_groups.median(np.stack([warming_c, warming_c / alone_c]))
    expected_c = alone_c + np.maximum(np.maximum(added, scaled * alone_c), 0)
    allowed_c = np.maximum(window.setting("node_loss_ratio") * expected_c, 2 * _LEAST_C)
    allowed_c += model.warming_doubt_c[rows]
    judged = ~np.isnan(warming_c)
    nodes = window.rack_groups.total(judged / window.nodes.total(judged))
    whole_node = window.nodes.median((rise_c - expected_c) / allowed_c, at_least=2) > 0.5
    expected_c = np.where(nodes > 2.5, np.where(whole_node, expected_c, rise_c), np.nan)
    expected, allowed = window.spread(rows, expected_c), window.spread(rows, allowed_c)
    return _too_hot("node", model, expected, allowed, "its past and the rack's other nodes")


def _against_same_slot(window: Window, model: Thermal, rows: Ints) -> Condition:
    """One that was bad from the first second has no good past, but slots run alike in all nodes."""
    power_w = np.where(model.settled[rows], model.power_w[rows], np.nan)
    resistance = model.rise_c[rows] / power_w
    in_node, node_power_w = window.nodes.median(np.stack([resistance, power_w]), at_least=3)
    share = np.where(np.abs(power_w / node_power_w - 1) < 0.2, resistance / in_node, np.nan)
    usual = _slot_groups(window).median(share, at_least=3)
    # A node with a slot missing or idle has another median, which this takes out again.
    share = share / window.nodes.median(share / usual, at_least=3)
    scatter = 1.48 * window.rack_groups.median(np.abs(share / usual - 1))
    expected_c = model.rise_c[rows] * usual / share
    allowed_c = np.maximum(window.setting("slot_loss_ratio"), 5 * scatter) * expected_c
    allowed_c += INLET_DOUBT_C * np.abs(power_w / node_power_w - 1) + model.lingering_c[rows]
    allowed_c = np.maximum(allowed_c, 2 * _LEAST_C) + np.nan_to_num(model.doubt_c[rows])
    expected, allowed = window.spread(rows, expected_c), window.spread(rows, allowed_c)
    return _too_hot("slot", model, expected, allowed, "the same slot in other nodes")


def _gpus(window: Window) -> Iterator[Condition]:
    model = thermal(window)
    margin_c = fresh(window, "temperature_margin_c")
    rows = np.flatnonzero(~np.isnan(model.rise_c).all(axis=1))
    if len(rows):
        allowed = np.maximum(window.setting("loss_ratio") * model.expected_c, _LEAST_C)
        trend = {"hours_left": _hours_left(window, model, margin_c)}
        against = "its past and its neighbours"
        yield _too_hot("baseline", model, model.expected_c, allowed + model.doubt_c, against, trend)
        yield _against_other_nodes(window, model, rows)
        yield _against_same_slot(window, model, rows)


class RackSettings(HoldSettings):
    """The limit on how far a rack's GPUs may warm together before its cooling is blamed."""

    for_s: float = hold(20)
    warming_c: float = Field(4, gt=0, description="How far most GPUs must be over their baselines")


def _rack(racks: Window) -> Iterator[Condition]:
    gpus = racks.related["gpu"]
    model = thermal(gpus)
    warming = model.warming_c - model.warming_doubt_c
    rows = np.flatnonzero(~np.isnan(warming).all(axis=1))
    if not len(rows):
        return
    judged = ~np.isnan(warming[rows])
    nodes = gpus.by_rack(judged / np.maximum(gpus.nodes.total(judged), 1), np.add)
    beating = gpus.by_rack(model.beat[rows].astype(float)) > 0
    # The upper half of two nodes may be one blocked tray, so take the cooler half's middle too.
    middle = gpus.rack_groups.median(warming[rows], at_least=8)
    most = gpus.rack_groups.median(np.where(warming[rows] <= middle, warming[rows], np.nan))
    value = racks.spread(rows, np.where(beating & (nodes > 1.5), gpus.by_rack(most), np.nan))
    typical = racks.spread(rows, gpus.by_rack(gpus.rack_groups.median(model.warming_c[rows])))
    limit = racks.setting("warming_c")
    yield Condition(
        signal="gpu_warming",
        kind="coolant.anomaly",
        severity="warning",
        bad=value > limit,
        known=~np.isnan(value),
        recovered=typical < limit / 2,
        flicker_s=25,
        summary="Most GPUs in {device} are at least {warming_c:.0f} °C hotter than their load "
        "explains",
        advice="check the rack's coolant flow and supply temperature, or its air.",
        evidence={"warming_c": value, "limit": limit},
    )


RULES = (
    SampleRule(_KIND, Settings, {"gpu": (*METRICS, "temperature_margin_c")}, _gpus),
    SampleRule("coolant.inferred", RackSettings, {RACKS: ()}, _rack),
)
