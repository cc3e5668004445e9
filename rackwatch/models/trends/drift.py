"""Cooling that gets worse over days, too slowly for a baseline of hours to notice.

Temperature is the inlet plus resistance times power, and so are their means. A GPU's first loaded
days give its resistance. What it has gained since is its own only as far as its node's other GPUs
have not gained it too: that part is the coolant's, or the job's.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Floats, Ints
from rackwatch.models.baselines.gpu_thermal import INLET_DOUBT_C
from rackwatch.models.rule import HistoryRule, Remark, RuleSettings
from rackwatch.models.trends.days import LOADED_W, Days
from rackwatch.models.trends.history import FleetHistory

WINDOW_DAYS = 60

_BASELINE_DAYS = 3
_LEAST_PEERS = 3
_INLET_C = 27  # An error here cancels out, but for the doubt below.
_LEAST_RISE_C, _LEAST_EXCESS_C = 8, 2
_STALE_DAYS = 7  # Idleness mends nothing, but an old reading proves little.
_TREND_DAYS, _LEAST_TREND_DAYS = 14, 5


class DriftSettings(RuleSettings):
    """The limit on how much hotter a GPU may run than it did on its own earlier days."""

    loss_ratio: float = Field(0.08, gt=0, description="Extra rise against its own earlier days")
    throttle_c: float = Field(87, description="Where it throttles, if it reports no margin")


class Loss(NamedTuple):
    """Grids, days by GPUs, of how much hotter each GPU ran than was expected.

    They are NaN where a GPU cannot be judged.
    """

    excess_c: Floats
    expected_c: Floats  # The rise that its baseline and its neighbours give.
    doubt_c: Floats


def loss(days: Days, last: int, count: int = WINDOW_DAYS) -> Loss:
    """Of the `count` rows that end with `last`. No later row is read."""
    rows = slice(max(0, last + 1 - WINDOW_DAYS), last + 1)
    nodes = days.nodes
    power_w, rise_c = days.columns["power_w"][rows], days.columns["temperature_c"][rows] - _INLET_C
    # A tray that has been opened starts afresh, and its GPUs share their baseline's days.
    opened = np.logical_or.accumulate((nodes.total(days.swapped[rows]) > 0)[::-1])[::-1]
    loaded = (power_w >= LOADED_W) & (rise_c >= _LEAST_RISE_C) & ~opened
    power_w, rise_c = np.where(loaded, power_w, np.nan), np.where(loaded, rise_c, np.nan)
    counts = nodes.total(loaded) >= _LEAST_PEERS
    nth = np.cumsum(counts, axis=0)
    early = counts & (nth <= _BASELINE_DAYS)
    then_w, then_c = (
        np.where(nth[-1] > _BASELINE_DAYS, np.where(early, each, 0).sum(axis=0), np.nan)
        / _BASELINE_DAYS
        for each in (power_w, rise_c)
    )
    load = np.where(nth > _BASELINE_DAYS, power_w, np.nan)[-count:] / then_w
    rise_c, alone_c = rise_c[-count:], then_c * load
    added_c, scaled, peer_load = nodes.median(
        np.stack([rise_c - alone_c, rise_c / alone_c, load]), _LEAST_PEERS
    )
    # Warmer coolant adds to every rise and weaker flow multiplies it: allow for the worse.
    expected_c = np.maximum(alone_c + added_c, alone_c * scaled)
    return Loss(rise_c - expected_c, expected_c, INLET_DOUBT_C * np.abs(load - peer_load))


def drifting(
    history: FleetHistory, settings_of: Callable[[str], DriftSettings]
) -> Iterator[Remark]:
    """It takes two judged days over the limit, and holds until a day under half of it."""
    days = history.days
    found = loss(days, len(days) - 1)
    limits = np.array([settings_of(device).loss_ratio for device in days.devices])
    allowed_c = np.maximum(limits * found.expected_c, _LEAST_EXCESS_C)
    holds = over = np.zeros(len(days.devices), bool)
    for excess_c, limit_c, doubt_c in zip(found.excess_c, allowed_c, found.doubt_c, strict=True):
        bad = excess_c > limit_c + doubt_c
        holds = (holds | (over & bad)) & ~(excess_c + doubt_c < limit_c / 2)
        over = np.where(np.isnan(excess_c), over, bad)
    holds = holds & (found.excess_c[-_STALE_DAYS:] > 0).any(axis=0)
    for gpu in np.flatnonzero(holds).tolist():
        yield _remark(days, found, gpu, settings_of(days.devices[gpu]))


def _remark(days: Days, found: Loss, gpu: int, settings: DriftSettings) -> Remark:
    judged = np.flatnonzero(~np.isnan(found.excess_c[:, gpu]))[-_TREND_DAYS:]
    excess_c, expected_c = found.excess_c[judged, gpu], found.expected_c[judged, gpu]
    own = {
        name: column[judged + len(days) - len(found.excess_c), gpu]
        for name, column in days.columns.items()
    }
    temperature_c, power_w = own["temperature_c"][-1], own["power_w"][-1]
    facts = {
        "temperature_c": temperature_c,
        "expected_c": temperature_c - excess_c[-1],
        "power_w": power_w,
        "loss_pct": 100 * excess_c[-1] / expected_c[-1],
    }
    forecast = ""
    if pace := _pace(judged, excess_c / expected_c):
        # It throttles first at its hottest, where the same loss is worth more degrees.
        peak_c = own["peak_c"][-3:].max()
        margin_c = np.fmin.reduce(own["margin_c"][-3:])
        room_c = settings.throttle_c - peak_c if np.isnan(margin_c) else margin_c
        c_per_day = pace * (peak_c - _INLET_C) / (1 + excess_c[-1] / expected_c[-1])
        facts["days_left"] = max(room_c, 0) / c_per_day
        forecast = f", and at this rate will throttle in about {facts['days_left']:.0f} days"
    device = days.devices[gpu]
    summary = (
        f"{device} has drifted to {temperature_c:.0f} °C at {power_w:.0f} W, where its earlier "
        f"days and its neighbours would put it at {facts['expected_c']:.0f} °C{forecast}; "
        "plan to reseat or replace its cold plate or heat sink."
    )
    rounded = {name: round(float(value), 1) for name, value in facts.items()}
    return Remark(
        device, "gpu.cooling_degraded", summary, {**rounded, **days.cards.details(device)}
    )


def _pace(day: Ints, share: Floats) -> float | None:
    """Loss gained a day, if a line fits better than any step, which has no trend to follow."""
    if len(day) < _LEAST_TREND_DAYS:
        return None
    line = np.polyfit(day, share, 1)
    steps = (np.split(share, [at]) for at in range(1, len(day)))
    as_step = min(sum(side.var() * len(side) for side in sides) for sides in steps)
    as_line = np.sum((share - np.polyval(line, day)) ** 2)
    return float(line[0]) if line[0] > 0 and as_line < as_step else None


RULES = (HistoryRule("gpu.cooling_drift", DriftSettings, drifting),)
