"""Cooling that has got worse, seen from the GPUs alone: one plate, one node, or the whole rack."""

from collections.abc import Iterator, Mapping

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.findings import Severity
from rackwatch.models.baselines.gpu_beat import Thermal
from rackwatch.models.baselines.gpu_excess import (
    Excess,
    against_its_past,
    against_its_rack_s_past,
    against_same_slot,
    known_warming_c,
)
from rackwatch.models.baselines.gpu_thermal import METRICS, thermal
from rackwatch.models.baselines.stillness import still_s
from rackwatch.models.engine.table import RACKS
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_KIND = "gpu.cooling_degraded"
_TREND_S = 600  # Anything quicker may be a step, which has no trend to follow.
_FLICKER_S = 25
_FROZEN_S = 15


class Settings(HoldSettings):
    """The limits on how much hotter a GPU or node may run than its baseline and its peers."""

    loss_ratio: float = Field(0.07, gt=0, description="Extra rise against its own baseline")
    node_loss_ratio: float = Field(0.2, gt=0, description="The same, for a node against its rack")
    slot_loss_ratio: float = Field(0.16, gt=0, description="Against the same slot in other nodes")
    throttle_c: float = Field(87, description="Where it throttles, if it reports no margin")


def _hours_left(window: Window, rows: Ints, beat: Bools, model: Thermal) -> Floats:
    """Follows the loss on from when it was last negligible, if it has grown steadily since."""
    expected_c, time_s = model.rise_c - model.excess_c, window.time_s[rows]
    loss = window.spread(rows, np.where(beat, model.excess_c / expected_c, np.nan))
    loss = np.where(beat, window.average("excess", loss, _TREND_S / 5)[rows], np.nan)
    fine_s, half_s = (
        window.latest(f"excess under {level}", np.where(loss < level, time_s, np.nan))
        for level in (0.02, 0.045)
    )
    taken_s = time_s - fine_s
    steady = (taken_s >= _TREND_S) & (half_s - fine_s >= taken_s / 8) & (loss > 0.045)
    c_per_s = np.where(steady, (loss - 0.02) * expected_c, np.nan) / np.fmax(taken_s, 1)
    margin_c = window.latest(
        "beat margin", np.where(beat, window.mean("temperature_margin_c")[rows], np.nan)
    )
    room_c = np.where(
        np.isnan(margin_c), window.setting("throttle_c") - model.temperature_c, margin_c
    )
    hours: Floats = np.maximum(room_c, 0) / c_per_s / 3600
    return hours


def _gpus(window: Window) -> Iterator[Condition]:
    rows, beat, model = thermal(window)
    if not len(rows):
        return

    def condition(
        signal: str, shares: Floats, summary: str, advice: str, evidence: Mapping[str, Floats]
    ) -> Condition:
        share, of_limit = (window.spread(rows, each) for each in np.where(beat, shares, np.nan))
        shown = evidence if (share > 1).any() else {}
        return Condition(
            signal=signal,
            kind=_KIND,
            severity="warning",
            bad=share > 1,
            known=~np.isnan(share),
            recovered=of_limit < 0.5,
            flicker_s=_FLICKER_S,
            summary=summary,
            advice=advice,
            remarks=("and at this rate will throttle in about {hours_left:.1f} hours",),
            evidence={name: window.spread(rows, each) for name, each in shown.items()},
        )

    def one_gpu(signal: str, excess: Excess, against: str, **also: Floats) -> Condition:
        summary = (
            "{device} is at {temperature_c:.0f} °C and {power_w:.0f} W, where "
            f"{against} would put it at {{expected_c:.0f}} °C"
        )
        evidence = {
            "temperature_c": model.temperature_c,
            "expected_c": model.temperature_c - excess.over_c,
            "power_w": model.power_w,
            "loss_pct": 100 * excess.over_c / (model.rise_c - excess.over_c),
        }
        advice = "watch it, and reseat or replace its cold plate or heat sink."
        return condition(signal, excess.shares, summary, advice, evidence | also)

    cap_w = window.latest("beat cap", np.where(beat, window.peak("power_limit_w")[rows], np.nan))
    past, (slot, side, whole) = (
        against_its_past(window, model),
        against_same_slot(window, model, cap_w),
    )
    hours_left = _hours_left(window, rows, beat, model)
    yield one_gpu("baseline", past, "its past and its neighbours", hours_left=hours_left)
    yield one_gpu("slot", slot, "the same slot in other nodes")
    share, over_c = _of_node(window, beat, model, [past, slot], side, whole)
    yield condition(
        "node",
        share,
        "{device} is in a node where several GPUs run about {excess_c:.0f} °C too hot",
        "check the node's fans and air intake, or its coolant hoses and valve.",
        {"excess_c": over_c},
    )


def _of_node(
    window: Window, beat: Bools, model: Thermal, own: list[Excess], side: Excess, for_slot: Excess
) -> tuple[Floats, Floats]:
    """Most of a node is too hot for its rack, or a side or two GPUs for the rest of it.

    Either way its GPUs share the cause, and all are told so, which makes one incident on the node.
    Returns the node's shares, as an `Excess` has them, and by how many °C its hot GPUs are over.
    """
    nodes, whole = window.nodes, [against_its_rack_s_past(window, model), for_slot]
    each = np.fmax.reduce([excess.shares for excess in own])
    most = nodes.median(np.stack([excess.shares for excess in whole]), at_least=2)
    by_slot = np.fmax(most[1], nodes.second_highest(side.shares))
    shares = np.fmax.reduce([most[0], by_slot, nodes.second_highest(each)])
    # A pause or a new job may stop the comparison that showed the trouble, which is no recovery.
    last = window.latest("beat node for slot", np.where(beat, by_slot[1], np.nan))
    shares[1] = np.fmax(shares[1], np.fmax(last, nodes.total(_paused(model)) > 1))
    over_c = np.fmax.reduce([excess.over_c for excess in (*own, side, *whole)])
    return shares, nodes.second_highest(over_c)


def _paused(model: Thermal) -> Bools:
    """Where a change of load hides a warming that had been seen."""
    return (model.warm > 0) & (model.warming_doubt_c > model.warming_c / 2)


class RackSettings(HoldSettings):
    """The limits on how far a rack's GPUs may warm together before its cooling is blamed."""

    for_s: float = hold(20)
    warming_c: float = Field(4, gt=0, description="How far most GPUs must be over their baselines")
    critical_c: float = Field(15, gt=0, description="The same, for cooling that has collapsed")


def _rack(racks: Window) -> Iterator[Condition]:
    gpus = racks.related["gpu"]
    rows, beat, model = thermal(gpus)
    if not beat.any():
        return
    # A power reading that has frozen says nothing of the load.
    frozen = gpus.shared(still_s)["power_w"][rows] > _FROZEN_S
    still = gpus.latest("beat frozen", np.where(beat, frozen, np.nan)) > 0
    model = model._replace(warming_c=model.warming_c * ~still, warm=model.warm * ~still)
    warming = known_warming_c(model) - model.warming_doubt_c
    judged = ~np.isnan(warming)
    nodes = gpus.by_rack(judged / np.maximum(gpus.nodes.total(judged), 1), np.add)
    beating = gpus.by_rack(beat.astype(float)) > 0
    # The upper half of two nodes may be one blocked tray, so take the cooler half's middle too.
    middle = gpus.rack_groups.median(warming, at_least=8)
    most = gpus.rack_groups.median(np.where(warming <= middle, warming, np.nan))
    value = racks.spread(rows, np.where(beating & (nodes > 1.5), gpus.by_rack(most), np.nan))
    lasting = np.where(_paused(model), np.inf, model.warming_c)
    typical = racks.spread(rows, gpus.by_rack(gpus.rack_groups.median(lasting)))
    levels: tuple[tuple[str, Severity, Floats], ...] = (
        ("gpu_warming", "warning", racks.setting("warming_c")),
        ("gpu_overheating", "critical", racks.setting("critical_c")),
    )
    for signal, severity, limit in levels:
        yield Condition(
            signal=signal,
            kind="coolant.anomaly",
            severity=severity,
            bad=value > limit,
            known=~np.isnan(value),
            recovered=typical < limit / 2,
            flicker_s=_FLICKER_S,
            summary="Most GPUs in {device} are at least {warming_c:.0f} °C hotter than their load "
            "explains",
            advice="check the rack's coolant flow and supply temperature, or its air.",
            evidence={"warming_c": value, "limit": limit},
        )


RULES = (
    SampleRule(
        _KIND, Settings, {"gpu": (*METRICS, "temperature_margin_c", "power_limit_w")}, _gpus
    ),
    SampleRule("coolant.inferred", RackSettings, {RACKS: ()}, _rack),
)
