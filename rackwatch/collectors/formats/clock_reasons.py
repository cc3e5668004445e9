"""NVML's mask of clock event reasons, from tools that give each reason apart."""

import re
from collections.abc import Sequence

import numpy as np

from rackwatch.collectors.formats.counts import Count, Runs, ends_of_runs, latest, window_ms
from rackwatch.collectors.formats.series import Series
from rackwatch.core.aliases import normalised
from rackwatch.core.arrays import Floats, extended

REASONS = "clock_event_reasons"

_FLAG = re.compile(r"(?:nvidia_smi_)?clocks_(?:event|throttle)_reasons_(\w+)")
_COUNTS = ("dcgm_exp_clock_events_count", "dcgm_exp_clock_events_total")
_BITS = {  # nvidia-smi's names, and then dcgm-exporter's.
    name: bit
    for bit, names in {
        0x1: ("gpu_idle",),
        0x2: ("applications_clocks_setting", "clocks_setting"),
        0x4: ("sw_power_cap", "power_cap"),
        0x8: ("hw_slowdown",),
        0x10: ("sync_boost",),
        0x20: ("sw_thermal_slowdown", "sw_thermal"),
        0x40: ("hw_thermal_slowdown", "hw_thermal"),
        0x80: ("hw_power_brake_slowdown", "hw_power_brake"),
        0x100: ("display_clock_setting", "display_clocks"),
    }.items()
    for name in names
}
_SLOWEST_SAMPLING_MS = 60_000
_USUAL_SAMPLING_MS = 30_000


def flag_bit(name: str) -> int | None:
    """The bit of the reason that a column or a series of this name is a flag for."""
    flag = _FLAG.fullmatch(normalised(name))
    return _BITS.get(flag[1]) if flag else None


def counts_reasons(name: str) -> bool:
    return normalised(name) in _COUNTS


def reason_count(series: Series) -> Count:
    name, labels = series
    return Count(name, _BITS.get(labels.get("clock_event", "")), window_ms(name, labels))


class CountedReasons:
    """A judge of when a reason is in force, from dcgm-exporter's counts of it.

    The total counts onsets, so it shows a reason only as it starts. The windowed count is of DCGM's
    samples that had the reason, and one such sample stays in it for minutes. So the reason is in
    force while that count rises, and while it is level because the window is full.
    """

    def __init__(self) -> None:
        # For each track, of its latest spell: a run of readings above zero.
        self._since_ms, self._rises = np.empty((2, 0))

    def bits(self, runs: Runs, counts: Sequence[Count]) -> Floats:
        """For each reading, its reason's bit if that is in force, and else zero."""
        track, _, counted, time_ms, values, before = runs
        if (more := track.max(initial=0) + 1 - len(self._rises)) > 0:
            self._since_ms = extended(self._since_ms, np.full(more, -np.inf))
            self._rises = extended(self._rises, np.zeros(more))
        is_first, is_last = ends_of_runs(track)
        rose, starts = values > before, before == 0
        start, total = latest(starts | is_first), np.cumsum(rose)
        since_ms = np.where(starts, time_ms, self._since_ms[track])[start]
        rises = total + (np.where(starts, 0, self._rises[track]) + rose - total)[start]
        self._since_ms[track[is_last]] = since_ms[is_last]
        self._rises[track[is_last]] = rises[is_last]
        bit, span_ms = np.array([(c.code or 0, c.window_ms or 0) for c in counts], float)[counted].T
        # A count that climbed and stopped short of the window's end is of a spell that is over.
        has_filled = time_ms - since_ms >= span_ms
        came_full = (rises <= 1) & (values >= 0.8 * span_ms / _USUAL_SAMPLING_MS)
        is_full = came_full | (has_filled & (values >= span_ms / _SLOWEST_SAMPLING_MS))
        lasts = (span_ms > 0) & is_full & ~(values < before)
        return np.where(rose | lasts, bit, 0)
