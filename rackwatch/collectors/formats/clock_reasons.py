"""NVML's mask of clock event reasons, from tools that give each reason apart."""

import re
from dataclasses import dataclass

import numpy as np

from rackwatch.collectors.formats.counts import Count, Run, window_ms
from rackwatch.collectors.formats.series import Series
from rackwatch.core.aliases import normalised
from rackwatch.core.arrays import Bools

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


@dataclass
class _Spell:
    """A run of readings above zero."""

    since_ms: float = -np.inf
    rises: int = 0


class CountedReasons:
    """A judge of when a reason is in force, from dcgm-exporter's counts of it.

    The total counts onsets, so it shows a reason only as it starts. The windowed count is of DCGM's
    samples that had the reason, and one such sample stays in it for minutes. So the reason is in
    force while that count rises, and while it is level because the window is full.
    """

    def __init__(self) -> None:
        self._spells: dict[tuple[str, Count], _Spell] = {}

    def in_force(self, device: str, run: Run) -> Bools:
        rose: Bools = run.values > run.before
        if not (span_ms := run.counted.window_ms):
            return rose
        spell = self._spells.setdefault((device, run.counted), _Spell())
        starts = run.before == 0
        since_ms = np.maximum.accumulate(np.where(starts, run.time_ms, spell.since_ms))
        rises = spell.rises + np.cumsum(rose)
        rises -= np.maximum.accumulate(np.where(starts, rises - rose, 0))
        spell.since_ms, spell.rises = since_ms[-1], rises[-1]
        # A count that climbed and stopped short of the window's end is of a spell that is over.
        has_filled = run.time_ms - since_ms >= span_ms
        came_full = (rises <= 1) & (run.values >= 0.8 * span_ms / _USUAL_SAMPLING_MS)
        is_full = came_full | (has_filled & (run.values >= span_ms / _SLOWEST_SAMPLING_MS))
        lasts: Bools = is_full & ~(run.values < run.before)
        return rose | lasts
