"""How long a sensor that used to be noisy has served one value."""

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.engine.window import Window

# With load or flow, a sensor of these that has been noisy does not rest for this many seconds.
RESTLESS_S = {
    "gpu": {"power_w": 60},
    "loop": dict.fromkeys(("flow_lpm", "supply_temperature_c", "return_temperature_c"), 120),
}
_LIVELY_CHANGES = 8


def has_changed(window: Window, metric: str) -> Bools:
    value = window.peak(metric)
    differs: Bools = value != window.previous(metric, value)
    return ~np.isnan(value) & differs


def is_lively(window: Window, metric: str) -> Bools:
    """Whether the sensor has shown noise. A coarse or computed one may rest and be right."""
    changes = window.total(f"{metric} changes", has_changed(window, metric))
    return changes >= _LIVELY_CHANGES


def still_s(window: Window) -> dict[str, Floats]:
    """By metric, the time since the reading last moved.

    It is NaN where the sensor is not read, or was never noisy. Call it through `window.shared`.
    """
    return {
        metric: _still_s(window, metric) if metric in window.metrics else window.peak(metric)
        for metric in RESTLESS_S[window.kind]
    }


def _still_s(window: Window, metric: str) -> Floats:
    value, changed = window.peak(metric), has_changed(window, metric)
    read = ~np.isnan(value)

    def when_it_last_moved(name: str, grid: Floats) -> Floats:
        return window.latest(f"{metric} moved {name}", np.where(changed, grid, np.nan))

    since_s = window.time_s - when_it_last_moved("s", window.time_s)
    # It held a value like those before it, and before that it moved in most readings.
    restless = window.average(f"{metric} moves", np.where(read, changed, np.nan), 60, readings=8)
    alike = np.abs(value - window.previous(metric, value)) <= 0.15 * np.abs(value)
    noisy = (
        when_it_last_moved("noisily", np.where(alike | (value != np.floor(value)), restless, 0))
        > 0.5
    )
    return np.where(read & noisy & is_lively(window, metric), since_s, np.nan)
