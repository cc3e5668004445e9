"""How hot each GPU should be for the power that it draws.

Temperature follows power through two lags of about equal weight, one too short to see and one of
about 20 s. So a GPU's rise above its inlet is proportional to its lagged power, by a factor that
is its own: healthy GPUs in one server differ by up to 14 °C. The model learns that factor twice.
Against its neighbours, for hours, it shows a failing cold plate. On its own, for minutes, it shows
what the whole rack's coolant is doing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.rack_load import FRESH_S, loop_reading, peer_median
from rackwatch.models.engine.table import RACKS
from rackwatch.models.engine.window import Window

_BEAT_S = 10
METRICS = ("temperature_c", "power_w", "utilization_pct")

_LAG_S = 20
_DEFAULT_INLET_C = 27
INLET_DOUBT_C = 12  # An error in the inlet matters as far as the load has moved since learning.
_LOADED_W, _LOADED_PCT, _LOADED_RISE_C = 150, 30, 8
_ARM_BEATS = 4  # Of settled load, which itself takes about 80 s from idle.
_PEER_MEMORY_S, _OWN_MEMORY_S = 6 * 3600, 1200
# A GPU this far from its baseline may be in the early part of a fault, so nothing is learned.
_PEER_GATE, _OWN_GATE_C = 0.06, 2


@dataclass(frozen=True, slots=True)
class Thermal:
    """Grids of how hot each GPU is, and how hot it should be for the power that it draws.

    From `rise_c` on, they are NaN in rows where no GPU has a beat.
    """

    beat: Bools  # Where a GPU is to be judged. Between its beats it still serves as a peer.
    settled: Bools
    temperature_c: Floats
    power_w: Floats
    rise_c: Floats  # Above the inlet, under load.
    expected_c: Floats  # The rise that its baseline and its neighbours give.
    doubt_c: Floats  # How far noise and changes of load could put that out.
    lingering_c: Floats  # Heat that may be left from a higher load.
    warming_c: Floats  # Above its own recent baseline, whatever its neighbours do.
    warming_doubt_c: Floats  # How much of that a change of load could explain.


class _Baseline:
    """A mean temperature at a mean power. The line through it starts at the inlet."""

    def __init__(self, window: Window, name: str) -> None:
        self._slots = window.slots
        self._column = window.table.column(f"thermal {name}", 6)
        self._state = np.nan_to_num(self._column[self._slots].T)
        self.temperature_c, self.power_w, self.learned_s = self._state[:3]
        self.beats, self.noise, self.suspect = self._state[3:]

    def predict(self, power_w: Floats, inlet_c: Floats) -> tuple[Floats, Floats]:
        """The rise to expect, and the load as a share of the baseline's. NaN until armed."""
        load = power_w / np.where(self.beats >= _ARM_BEATS, self.power_w, np.nan)
        return np.maximum(self.temperature_c - inlet_c, 1) * load, load

    def learn(self, for_s: Floats, heat_c: Floats, power_w: Floats, memory_s: Floats | int) -> None:
        self.learned_s += for_s
        self.beats += for_s > 0
        weight = np.minimum(1, for_s / np.clip(self.learned_s, 1, memory_s))
        self.temperature_c += np.where(for_s > 0, weight * (heat_c - self.temperature_c), 0)
        self.power_w += np.where(for_s > 0, weight * (power_w - self.power_w), 0)

    def save(self) -> None:
        self._column[self._slots] = self._state.T


class _Smoothed(NamedTuple):
    """Smoothed readings: whole grids, or one row of each."""

    for_s: Floats  # The time that each GPU's beat stands for; 0 if it has none in this row.
    temperature_c: Floats
    power_w: Floats
    shed: Floats  # Power given up in the last minutes, whose heat lingers, as a share.
    supply_c: Floats
    supply_shift_c: Floats
    settled: Bools
    busy: Bools


def thermal(window: Window) -> Thermal:
    return window.shared(_run)


def _run(window: Window) -> Thermal:
    beat = window.beats(_BEAT_S)
    rows = np.flatnonzero(beat.any(axis=1))
    inputs = _smooth(window, beat)
    results = np.full((6, len(rows), window.shape[1]), np.nan)
    if len(rows):
        peer, own = _Baseline(window, "peer"), _Baseline(window, "own")
        idle_column = window.table.column("thermal inlet")
        idle_inlet_c = idle_column[window.slots]
        for i, row in enumerate(rows):
            now = _Smoothed._make(grid[row] for grid in inputs)
            inlet_c = np.where(np.isnan(now.supply_c), idle_inlet_c, now.supply_c)
            inlet_c[np.isnan(inlet_c)] = _DEFAULT_INLET_C
            results[:4, i] = _against_peers(window, now, peer, inlet_c)
            results[4:, i] = _against_itself(now, own, inlet_c)
            # An idle GPU is a thermometer for its own inlet.
            idle = (now.for_s > 0) & now.settled & ~now.busy & (now.shed < 0.5)
            if idle.any():
                reading_c = now.temperature_c - np.minimum(0.04 * now.power_w, 7)
                idle_inlet_c = np.where(idle, reading_c, idle_inlet_c)
        peer.save()
        own.save()
        idle_column[window.slots] = idle_inlet_c
    grids = (window.spread(rows, each) for each in results)
    return Thermal(beat, inputs.settled, inputs.temperature_c, inputs.power_w, *grids)


def _smooth(window: Window, beat: Bools) -> _Smoothed:
    heat, power = window.mean("temperature_c"), window.mean("power_w")
    both = heat + power
    read = ~np.isnan(both)
    heat, power = np.where(read, heat, np.nan), np.where(read, power, np.nan)
    # The lags start from zero: what came before the first reading is unknown, so wait it out.
    lagged = (power + window.average("thermal", power, _LAG_S, start=False)) / 2
    watts = window.average("thermal lagged", lagged, 10, readings=3)
    recent = window.average("thermal", power, 40, readings=3.5, start=False)
    past = window.average("thermal", power, 120, start=False)
    celsius = window.average("thermal heat", heat, 10, readings=3)
    gap_s = window.gap_s("thermal", both)
    watts = np.where((read | (gap_s <= FRESH_S)) & (watts > 0), watts, np.nan)
    supply = loop_reading(window, "supply_temperature_c")
    racks = window.related[RACKS]
    known = racks.previous("supply", supply)
    first = racks.latest("first supply", np.where(np.isnan(known), supply, np.nan))
    shift = np.nan_to_num(racks.latest("supply", supply) - first)
    use = window.average("thermal use", window.mean("utilization_pct"), 10, readings=2)
    return _Smoothed(
        np.where(beat & read, np.clip(np.nan_to_num(gap_s), _BEAT_S, 30), 0),
        celsius,
        watts,
        np.maximum(past / watts - 1, 0),
        supply[:, window.rack_column],
        shift[:, window.rack_column],
        np.abs(recent - watts) <= 0.15 * watts,
        (watts >= _LOADED_W) & ~(use < _LOADED_PCT),
    )


def _against_peers(
    window: Window, now: _Smoothed, baseline: _Baseline, inlet_c: Floats
) -> tuple[Floats, ...]:
    rise = now.temperature_c - inlet_c
    rise[~(now.busy & (rise >= _LOADED_RISE_C))] = np.nan
    alone, load = baseline.predict(now.power_w, inlet_c)
    growth = rise / alone
    own = np.stack([rise - alone, growth, load, now.shed]) + growth * 0
    added, scaled, peer_load, peer_shed = peer_median(window, own)
    # Warmer coolant adds to every rise and weaker flow multiplies it: allow for the worse.
    expected = np.maximum(alone + added, alone * scaled)
    excess = rise - expected
    doubt = INLET_DOUBT_C * np.abs(load - peer_load)
    doubt += 0.5 * alone * np.maximum(now.shed - peer_shed, 0)
    noise = np.sqrt(baseline.noise)
    calm = np.abs(excess) <= _PEER_GATE * expected + doubt + 2 * noise
    # Neighbours learn from the same readings, so what is left of a change of load cancels out.
    together = window.nodes.median(now.settled + rise * 0) == 1
    learning = now.settled & together & ~np.isnan(rise) & (calm | np.isnan(load))
    common = np.nan_to_num(added)
    if (arming := learning & np.isnan(load)).any():
        common[arming] = np.nan_to_num(window.nodes.median(own[0]))[arming]
    baseline.learn(now.for_s * learning, now.temperature_c - common, now.power_w, _PEER_MEMORY_S)
    # No fault makes a GPU cooler, so the cool side measures noise alone.
    cool = (now.for_s > 0) & (excess < 0)
    baseline.noise[cool] += 0.05 * (np.minimum(excess[cool] ** 2, 4) - baseline.noise[cool])
    doubt += np.maximum(3 * noise - 1, 0)
    return rise, expected, doubt, 0.5 * rise * now.shed


def _against_itself(now: _Smoothed, baseline: _Baseline, inlet_c: Floats) -> tuple[Floats, Floats]:
    # A measured change of supply has its own rule, so it is taken out here.
    heat_c, inlet_c = now.temperature_c - now.supply_shift_c, inlet_c - now.supply_shift_c
    expected, load = baseline.predict(now.power_w, inlet_c)
    moved = np.abs(load - 1)
    warming = heat_c - inlet_c - expected
    doubt = INLET_DOUBT_C * moved + 0.5 * expected * now.shed
    # A GPU that has got no hotter proves nothing, whatever its power has done.
    doubt = np.maximum(doubt, warming - np.maximum(heat_c - baseline.temperature_c, 0))
    # Doubt can keep a GPU from becoming suspect, but only a cool reading clears it.
    suspect = warming > _OWN_GATE_C + doubt * (1 - baseline.suspect)
    baseline.suspect[:] = np.where(now.for_s > 0, suspect, baseline.suspect)
    memory_s = np.where(moved > 0.15, 60, _OWN_MEMORY_S)  # A new job needs a new baseline soon.
    baseline.learn(now.for_s * (now.settled & ~suspect), heat_c, now.power_w, memory_s)
    return warming, doubt
