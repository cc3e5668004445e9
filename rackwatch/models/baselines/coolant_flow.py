"""The flow to expect of a coolant loop at its present load, whatever its CDU holds constant.

Each loop learns a curve of flow against load. The curve is flat under constant flow or pressure,
and slopes under constant ΔT, so the mode of control needs no setting. docs/coolant.md has the
model.
"""

from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.models.baselines.coolant_loop import (
    ARM_S,
    BEAT_S,
    KW_PER_LPM_K,
    MEMORY_S,
    beat_s,
    resistance,
    rise_c,
    steady,
)
from rackwatch.models.baselines.rack_load import load, trays_in_place
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.table import Table
from rackwatch.models.engine.window import Window

SLOWEST_PUMPS = 0.25  # No control runs pumps under this share of their full flow.

_BANDS = 32  # Of load, each √2 times the last: from half a kW to 30 MW.
_SLACK = 0.9  # A load must fall under this share before it excuses any flow.
_DESIGN_RISE_C = 18  # What a nominal flow is taken to be sized for, until more heat is seen.
_QUICK_S, _SLOW_S = 20, 100  # Pumps follow a load with a lag between these.
_RECENT_S = 30
_SETTLED = 0.05
_ON_ITS_WAY = 0.7  # While the lags of a load are further apart, the pumps have yet to answer it.
_SHORT, _MADE_UP = 0.8, 0.85  # Shares of the expected flow at which learning stops, and resumes.
_NARROWED = 1.15  # Times the usual resistance.


@dataclass(frozen=True, slots=True)
class Flow:
    """Grids of the flow to expect of each loop. They are NaN until something is known."""

    lpm: Floats  # The least that is right for the load, and for the trays that are in place.
    sure_lpm: Floats  # What was seen at this load or a heavier one: the mark of a recovery.
    needed_lpm: Floats  # What any mode of control gives this load. NaN if the load is not known.
    full_lpm: Floats


def _bands(table: Table, name: str) -> Floats:
    return table.column(f"flow by {name}", 3, _BANDS)


def _band(kw: Floats) -> Ints:
    return np.asarray(np.clip(2 * np.log2(2 * kw), 0, _BANDS - 1), np.int64)


def start_curve(table: Table, name: str, kw: Floats, lpm: Floats, learned_s: Floats) -> None:
    """Puts one point on each loop's curve, where it is known."""
    loops = np.flatnonzero((kw > 0) & (lpm > 0))
    point = np.column_stack([kw, lpm, np.minimum(learned_s, MEMORY_S)])
    _bands(table, name)[loops, :, _band(kw[loops])] = point[loops]


class _Curve:
    """Each loop's mean load and flow in each band of load, for one measure of load."""

    def __init__(self, window: Window, name: str) -> None:
        self._slots, self._on_same_pumps = window.slots, window.shared(_on_same_pumps)
        self._heaviest_column = window.table.column(f"heaviest {name}")
        self._bands_column = _bands(window.table, name)
        self._lags_column = window.table.column(f"lagged {name}", 4)
        self._bands = np.nan_to_num(self._bands_column[self._slots])
        self._lags = self._lags_column[self._slots]
        self.light = self.heavy = self._age_s = np.full(len(self._slots), np.nan)

    def follow(self, kw: Floats, for_s: Floats) -> None:
        """Takes the load. While it changes, the pumps answer to one from `light` to `heavy`."""
        read = (for_s > 0) & ~np.isnan(kw)
        light, heavy, age_s = np.nan_to_num(self._lags[:, :3]).T
        # A rise may have come only just before its reading, so it counts from the next.
        sure_kw = np.minimum(kw, np.maximum(np.nan_to_num(self._lags[:, 3], nan=np.inf), light))
        self._age_s = age_s = age_s + for_s
        quick, slow = (
            np.maximum(-np.expm1(-for_s / lag_s), for_s / age_s) for lag_s in (_QUICK_S, _SLOW_S)
        )
        self.light = light + (sure_kw - light) * np.where(kw < light, quick, slow)
        self.heavy = heavy + (kw - heavy) * np.where(kw > heavy, quick, slow)
        self._lags[read] = np.column_stack([self.light, self.heavy, age_s, kw])[read]

    def expect(self, may_slow: Bools) -> tuple[Floats, Floats]:
        """The four flows of `Flow`, and the heaviest load that has been learned."""
        kw, lpm, learned_s = self._bands.transpose(1, 0, 2)
        kw, lpm = (np.where(learned_s >= ARM_S, each, np.nan) for each in (kw, lpm))
        full, heaviest = np.fmax.reduce(lpm, axis=1), np.fmax.reduce(kw, axis=1)
        # More load never takes less flow, and less load takes less at most in proportion.
        least = np.fmax.reduce(lpm * _share(self.light[:, None], kw), axis=1)
        heavier = np.where(kw >= _SLACK * self.heavy[:, None], lpm, np.nan)
        sure = np.fmin(np.fmin.reduce(heavier, axis=1), full)
        # Shared pumps ran as fast as they did for the heaviest of their racks.
        of_any = self._on_same_pumps.highest(self._heaviest_column)[self._slots]
        needed = full * _share(self.light, np.where(may_slow, np.fmax(of_any, heaviest), heaviest))
        return np.stack([least, sure, needed, full]), heaviest

    def learn(self, lpm: Floats, for_s: Floats) -> None:
        """The flow is put down to the heavier load, so a change never makes the curve too high."""
        watched = self._age_s > _RECENT_S  # At first, nothing shows whether the flow has settled.
        watched &= self.light > _ON_ITS_WAY * self.heavy
        loops = np.flatnonzero(watched & (for_s > 0) & (self.heavy > 0) & (lpm > 0))
        band = _band(self.heavy[loops])
        kw, usual, learned_s = self._bands[loops, :, band].T
        # A spell with both pumps running must not become the flow that is owed.
        seen = np.where(learned_s >= ARM_S, np.minimum(lpm[loops], usual / _MADE_UP), lpm[loops])
        learned_s = np.minimum(learned_s + for_s[loops], MEMORY_S)
        weight = for_s[loops] / learned_s
        self._bands[loops, :, band] = np.column_stack(
            [kw + (self.heavy[loops] - kw) * weight, usual + (seen - usual) * weight, learned_s]
        )
        kw, _, learned_s = self._bands.transpose(1, 0, 2)
        self._heaviest_column[self._slots] = np.where(learned_s >= ARM_S, kw, 0).max(axis=1)

    def save(self) -> None:
        self._bands_column[self._slots], self._lags_column[self._slots] = self._bands, self._lags


def _share(kw: Floats, of_kw: Floats) -> Floats:
    return np.minimum(kw / (_SLACK * of_kw), 1)


class _Loops:
    """The model of the window's loops, which takes one beat at a time."""

    def __init__(self, window: Window, nominal_lpm: Floats) -> None:
        self._slots, self._nominal = window.slots, nominal_lpm
        self._by_gpus, self._by_heat = _Curve(window, "gpus"), _Curve(window, "heat")
        self._column = window.table.column("flow trouble", 2)
        self._short, self._stalled = self._column[self._slots].T > 0

    def expect(self, gpus_kw: Floats, heat_kw: Floats, for_s: Floats, may_slow: Bools) -> Floats:
        """The four flows of `Flow`. The load is the GPUs' power, or else the loop's own heat."""
        self._by_gpus.follow(gpus_kw, for_s)
        # A loop with no thermometers has one load at all times, and so a curve of one point.
        self._by_heat.follow(np.nan_to_num(heat_kw, nan=1), for_s)
        by_gpus, _ = self._by_gpus.expect(may_slow)
        by_heat, most_kw = self._by_heat.expect(may_slow)
        by_heat[2, np.isnan(heat_kw)] = np.nan
        by_heat[[0, 2]] = np.where(self._stalled, by_heat[3], by_heat[[0, 2]])
        least, sure, needed, full = np.where(np.isnan(by_gpus[0]), by_heat, by_gpus)
        least = np.where(may_slow & ~np.isnan(needed), needed, least)
        # However much it has been given, a load needs only the flow that carries its heat away.
        carrying = self._by_heat.light / (KW_PER_LPM_K * _SLACK * _DESIGN_RISE_C)
        needed = np.where(self._stalled | np.isnan(heat_kw), needed, np.minimum(needed, carrying))

        # A nominal flow is a point on the curve that is known from the start, and its ceiling.
        rated_kw = np.fmax(KW_PER_LPM_K * _DESIGN_RISE_C * self._nominal, most_kw)
        load_kw = np.where(np.isnan(heat_kw), self._by_gpus.light, self._by_heat.light)
        share = _share(load_kw, rated_kw)
        share[self._stalled & np.isnan(by_gpus[0])] = 1
        met = full >= _SHORT * self._nominal
        owed = self._nominal * np.where(np.isnan(share) & met, least / full, np.fmin(share, 1))
        least, needed = (np.fmin(np.fmax(each, owed), self._nominal) for each in (least, needed))
        full = np.where(np.isnan(self._nominal), full, self._nominal)
        least = np.maximum(least, SLOWEST_PUMPS * full)
        sure = np.fmin(np.fmax(sure, np.where(np.isnan(sure), full, owed)), full)
        return np.stack([least, sure, needed, full])

    def learn(
        self, lpm: Floats, expected: Floats, for_s: Floats, usable: Bools, stalling: Bools
    ) -> None:
        """Once the flow is short, nothing is learned until it is back, however the load falls."""
        least, sure = expected[:2]
        beat, made_up = for_s > 0, ~(lpm < _MADE_UP * sure)
        self._stalled = np.where(beat, (self._stalled | stalling) & ~made_up, self._stalled)
        short = (self._short | (lpm < _SHORT * least)) & ~made_up
        self._short = np.where(beat, short, self._short)
        for curve in (self._by_gpus, self._by_heat):
            curve.learn(lpm, for_s * (usable & ~self._short & ~self._stalled))

    def save(self) -> None:
        self._column[self._slots] = np.column_stack([self._short, self._stalled])
        self._by_gpus.save()
        self._by_heat.save()


def _expect(window: Window) -> Flow:
    lpm, rise = steady(window, "flow", window.mean("flow_lpm")), rise_c(window)
    recent_lpm = window.average("recent flow", window.mean("flow_lpm"), _RECENT_S, readings=3)
    recent_rise = window.average("recent rise", rise, _RECENT_S, readings=3)
    gpus_kw, resisting = load(window).latest_kw, resistance(window)
    beat = window.beats(BEAT_S) & ~np.isnan(lpm)
    expected = np.full((4, *window.shape), np.nan)
    if len(rows := np.flatnonzero(beat.any(axis=1))):
        # A control slows the pumps because ΔT has fallen. If flow halves with no such lead, the
        # heat only seems to have gone: too little coolant reaches the thermometer to show it.
        stalling = (window.mean("flow_lpm") < recent_lpm / 2) & (rise > _SLACK * recent_rise)
        stalling &= window.quiet_s < 2 * _RECENT_S  # Slower readings may have missed the lead.
        usable = (np.abs(lpm / recent_lpm - 1) < _SETTLED) & ~window.faulty
        # A CDU's pumps serve all its racks, so another's job may have been what kept them fast.
        may_slow = _under_cdu(window) & ~(resisting.now > _NARROWED * resisting.usual)
        heat_kw, for_s = KW_PER_LPM_K * lpm * np.maximum(rise, 0), beat * beat_s(window)
        loops = _Loops(window, window.setting("nominal_lpm") * window.racks)
        for row, trays in zip(rows, trays_in_place(window, rows), strict=True):
            # The last readings of a rack that has mostly gone say nothing of its load.
            kw = np.where(trays > 0.5, gpus_kw[row, window.rack_column], np.nan)
            flows = loops.expect(kw, heat_kw[row], for_s[row], may_slow[row]) * np.fmin(trays, 1)
            loops.learn(lpm[row], flows, for_s[row], usable[row], stalling[row])
            # Zero stands for "not known", which would otherwise be filled with an older value.
            expected[:, row] = np.where(
                beat[row] & (window.racks > 0), np.nan_to_num(flows), np.nan
            )
        loops.save()
    held = (window.latest(f"expected flow {n}", each) for n, each in enumerate(expected))
    return Flow(*(np.where(each > 0, each, np.nan) for each in held))


def _under_cdu(window: Window) -> Bools:
    places = map(window.table.places.__getitem__, window.slots.tolist())
    return np.array([bool(place.cdu and place.rack) for place in places])


def _on_same_pumps(window: Window) -> Groups:
    """Of all the table's loops: the racks of each CDU, and every other loop by itself."""
    places = enumerate(window.table.places)
    pumps = [f"of {place.cdu}" if place.cdu and place.rack else str(at) for at, place in places]
    return Groups(np.unique(pumps, return_inverse=True)[1])


def expected_flow(window: Window) -> Flow:
    """`coolant.low_flow` asks first in every window, so its `nominal_lpm` is the one used."""
    return window.shared(_expect)
