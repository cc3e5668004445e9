"""What a coolant loop's readings mean, and their usual levels, learned from its healthy past."""

from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.models.engine.window import Window

KW_PER_LPM_K = 0.067  # 25% propylene glycol. Water carries 4% more.
FLOW_EXPONENT = 1.9  # Between smooth pipes' 1.75 and orifices' 2.
LEAST_DROP_KPA = 5  # Under this, a gauge's own error swamps the reading.
BEAT_S = 10
ARM_S = 60
MEMORY_S = 6 * 3600
LEAK_MEMORY_S = 30 * 86_400  # A leak that takes weeks must not be learned as it goes.
_NEAR = 0.1


def rise_c(window: Window) -> Floats:
    return window.mean("return_temperature_c") - window.mean("supply_temperature_c")


def drop_kpa(window: Window) -> Floats:
    drop = window.mean("pressure_drop_kpa")
    across = window.mean("supply_pressure_kpa") - window.mean("return_pressure_kpa")
    return np.where(np.isnan(drop), across, drop)


def beat_s(window: Window) -> Floats:
    """The time that a beat stands for. A long silence is no evidence, so it counts for little."""
    return np.clip(np.nan_to_num(window.quiet_s), BEAT_S, 30)


def steady(window: Window, name: str, value: Floats) -> Floats:
    """The readings, less their noise."""
    mean = window.average(f"steady {name}", value, 10, readings=2)
    return np.where(np.isnan(value), np.nan, mean)


def usual_level(window: Window, name: str, value: Floats, memory_s: float = MEMORY_S) -> Floats:
    """The value's long mean as it stood before each beat. It learns only near that mean."""
    column = window.table.column(f"usual {name}", 2)
    usual = np.full(window.shape, np.nan)
    beat = window.beats(BEAT_S) & ~np.isnan(value)
    if not beat.any():
        return usual
    mean, learned_s = np.nan_to_num(column[window.slots].T)
    healthy_s = beat_s(window) * (beat & (value > 0) & ~window.faulty)
    for row in np.flatnonzero(beat.any(axis=1)):
        armed = learned_s >= ARM_S
        usual[row] = np.where(beat[row] & armed, mean, np.nan)
        for_s = healthy_s[row] * (~armed | (np.abs(value[row] - mean) <= _NEAR * mean))
        learned_s = learned_s + for_s
        weight = for_s / np.clip(learned_s, 1, memory_s)
        mean = mean + np.where(for_s > 0, value[row] - mean, 0) * weight
    column[window.slots] = np.column_stack([mean, learned_s])
    return usual


@dataclass(frozen=True, slots=True)
class Resistance:
    """Grids of each rack's drop in pressure for its flow. `usual` is NaN except at its beats."""

    now: Floats
    usual: Floats


def _resistance(window: Window) -> Resistance:
    flow = np.where(window.mean("flow_lpm") > 0, window.mean("flow_lpm"), np.nan)
    # A control valve, or racks that come and go under a CDU, change the resistance on purpose.
    fixed = np.isnan(window.mean("valve_position_pct")) & ~window.on_cdu & ~np.isnan(window.racks)
    now = np.where(fixed, drop_kpa(window) / flow**FLOW_EXPONENT, np.nan)
    now = steady(window, "resistance", now)
    return Resistance(now, usual_level(window, "resistance", now))


def resistance(window: Window) -> Resistance:
    return window.shared(_resistance)
