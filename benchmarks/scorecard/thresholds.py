"""The comparison: static alerts of the sort that sites put in Prometheus, with the same limits.

They see every metric that Rackwatch sees, and are judged kindly: any alert on anything that a
fault reaches counts as catching it.
"""

from dataclasses import dataclass

import numpy as np

from rackwatch.core.blocks import Block
from rackwatch.core.records import Event

FOR_S = 60
FATAL_XIDS = {f"xid.{code}" for code in (48, 62, 64, 74, 79, 95, 119, 120, 140, 143)}


def _bits(mask):
    return lambda value, _: (np.nan_to_num(value).astype(int) & mask) != 0


def _rose(per_min):
    return lambda value, minute_ago: value - minute_ago > per_min


def _spins(values, _):
    return (values[..., 0] >= 99) & (values[..., 1] < 0.3 * values[..., 2])


# Kind of device, metrics, test of (the value, the value a minute ago), seconds to hold, drains.
ALERTS = [
    ("gpu", "temperature_c", lambda value, _: value > 75, FOR_S, False),
    ("gpu", "clock_event_reasons", _bits(0xA0), FOR_S, False),
    ("gpu", "clock_event_reasons", _bits(0x48), FOR_S, True),
    ("gpu", "ecc_uncorrected_total", _rose(0), 0, True),
    ("gpu", "row_remap_failed", lambda value, _: value > 0, 0, True),
    ("gpu", "ecc_corrected_total", _rose(10), FOR_S, False),
    ("gpu", "nvlink_errors_total", _rose(10), FOR_S, False),
    ("gpu", "pcie_replays_total", _rose(31), FOR_S, False),
    ("gpu", "nvlink_links_up", lambda value, _: value < 18, 300, False),
    ("gpu", "pcie_link_width", lambda value, _: value < 16, 300, False),
    ("gpu", "power_w", lambda value, _: np.isnan(value), 300, False),  # absent()
    ("gpu", "utilization_pct power_w power_limit_w", _spins, 300, False),
    ("loop", "fluid_level_pct", lambda value, _: value < 80, FOR_S, False),
    ("loop", "leak", lambda value, _: value > 0, 0, True),
    ("loop", "flow_lpm", lambda value, _: value < 64, FOR_S, False),
    ("loop", "supply_temperature_c", lambda value, _: value > 25.5, FOR_S, False),
    ("loop", "pressure_drop_kpa", lambda value, _: value > 150, FOR_S, False),
    ("pump", "failed", lambda value, _: value > 0, FOR_S, False),
    ("power", "supplies_failed", lambda value, _: value > 0, FOR_S, False),
]


@dataclass(frozen=True)
class Alert:
    at_ms: int
    device: str
    drains: bool


class Thresholds:
    """Takes a simulation's items in order, in stretches of more than a minute."""

    def __init__(self, interval_s, start_ms):
        self.alerts = []
        self._interval_ms, self._start_ms = round(interval_s * 1000), start_ms
        self._held = {}
        self._tails = {}

    def add(self, item, rename):
        if isinstance(item, Event) and (item.code in FATAL_XIDS or item.code == "gpu.init_failed"):
            self.alerts.append(Alert(item.time_ms, rename(item.device), True))
        if isinstance(item, Block) and len(item):
            for number, (kind, metrics, *rest) in enumerate(ALERTS):
                columns = [item.schema.columns.get(metric) for metric in metrics.split()]
                if kind == item.schema.kind and None not in columns:
                    values = item.values[:, columns if len(columns) > 1 else columns[0]]
                    self._judge((number, item.devices), item, values, *rest)

    def _judge(self, key, block, values, test, for_s, drains):
        step = (block.time_ms - self._start_ms) // self._interval_ms
        grid = np.full((step.max() - step.min() + 1, len(block.devices), *values.shape[1:]), np.nan)
        grid[step - step.min(), block.device_index] = values
        back = max(1, 60_000 // self._interval_ms)
        both = np.vstack([self._tails.get(key, np.full((back, *grid.shape[1:]), np.nan)), grid])
        self._tails[key] = both[-back:]
        held = self._held.setdefault(key, np.zeros(grid.shape[1], int))
        needed = 1 + for_s * 1000 // self._interval_ms
        for row, true in enumerate(test(grid, both[:-back])):
            held[:] = (held + 1) * true
            at_ms = self._start_ms + int(step.min() + row) * self._interval_ms
            fired = np.flatnonzero(held == needed)
            self.alerts += [Alert(at_ms, block.devices[column], drains) for column in fired]
