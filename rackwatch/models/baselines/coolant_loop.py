"""What is usual for a coolant loop, learned from its own healthy past."""

from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.rack_load import load
from rackwatch.models.engine.window import Window

_BEAT_S = 10
_ARM_S = 60
_MEMORY_S = 6 * 3600
_NEAR = 0.1


def steady(window: Window, name: str, value: Floats) -> Floats:
    """The readings, less their noise."""
    mean = window.average(f"steady {name}", value, 10, readings=2)
    return np.where(np.isnan(value), np.nan, mean)


def usual_level(window: Window, name: str, value: Floats) -> Floats:
    """The value's long mean as it stood before each beat. It learns only near that mean."""
    column = window.table.column(f"usual {name}", 2)
    mean, learned_s = np.nan_to_num(column[window.slots].T)
    usual = np.full(window.shape, np.nan)
    beat = window.beats(_BEAT_S) & ~np.isnan(value)
    for row in np.flatnonzero(beat.any(axis=1)):
        armed = learned_s >= _ARM_S
        usual[row] = np.where(beat[row] & armed, mean, np.nan)
        near = ~armed | (np.abs(value[row] - mean) <= _NEAR * mean)
        learning = beat[row] & near & (value[row] > 0) & ~window.faulty[row]
        for_s = learning * np.clip(np.nan_to_num(window.quiet_s[row]), _BEAT_S, 30)
        learned_s = learned_s + for_s
        weight = for_s / np.clip(learned_s, 1, _MEMORY_S)
        mean = mean + np.where(learning, value[row] - mean, 0) * weight
    column[window.slots] = np.column_stack([mean, learned_s])
    return usual


@dataclass(frozen=True, slots=True)
class Flow:
    """Grids of the flow that is usual for each coolant loop.

    They are NaN except at a loop's beats.
    """

    at_full_load_lpm: Floats
    lpm: Floats  # Pumps and valves may follow a lighter load down this far.
    load_known: Bools


def _expected_flow(window: Window) -> Flow:
    flow = steady(window, "flow", window.mean("flow_lpm"))
    usual = usual_level(window, "flow", flow)
    kw = load(window).kw[:, window.rack_column]
    heaviest = window.highest("kw", np.where(np.abs(flow / usual - 1) <= _NEAR, kw, np.nan))
    return Flow(usual, usual * np.fmin(kw / heaviest, 1), ~np.isnan(kw / heaviest))


def expected_flow(window: Window) -> Flow:
    return window.shared(_expected_flow)
