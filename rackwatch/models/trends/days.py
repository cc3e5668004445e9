"""A day of each GPU in a dozen numbers, which is all that the history models read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.devices import owner_of
from rackwatch.models.engine.groups import Groups
from rackwatch.models.trends.cards import Cards

DAY_MS = 86_400_000
LOADED_W = 150

_LEAST_LOADED_HOURS = 2

# A day's rise in each is added up over its metrics.
_COUNTERS = {
    "corrected_errors": ("ecc_corrected_total",),
    "remaps": (
        "row_remaps_corrected_total",
        "row_remaps_uncorrected_total",
        "retired_pages_corrected_total",
        "retired_pages_uncorrected_total",
    ),
    "nvlink_errors": (
        "nvlink_errors_total",
        "nvlink_replays_total",
        "nvlink_recoveries_total",
        "nvlink_crc_flit_errors_total",
        "nvlink_crc_data_errors_total",
        "nvlink_symbol_errors_total",
    ),
    "pcie_replays": ("pcie_replays_total",),
}
COLUMNS = ("temperature_c", "power_w", "peak_c", "margin_c", "throttled_minutes", *_COUNTERS)

# What `summarise` needs of each hour of these metrics. Extremes are those of the minutes' means.
NEEDS = {
    ("temperature_c", "power_w"): ("minutes", "mean", "highest"),
    ("temperature_margin_c",): ("lowest",),
    ("clock_event_reasons",): ("throttled_minutes",),
    tuple(metric for metrics in _COUNTERS.values() for metric in metrics): ("first", "last"),
}

Hours = Mapping[str, Floats]  # One metric's needs over one day: hours by GPUs, NaN where missing.


def nodes_of(devices: Sequence[str]) -> Groups:
    return Groups(np.unique([owner_of(device) for device in devices], return_inverse=True)[1])


def summarise(devices: Sequence[str], hours: Mapping[str, Hours]) -> dict[str, Floats]:
    """Each of `COLUMNS`, by GPU."""
    heat, power = hours["temperature_c"], hours["power_w"]
    nodes = nodes_of(devices)
    # A node's GPUs must be averaged over the same time, or the coolant would not cancel out.
    usual = np.where(nodes.median(power["mean"]) >= LOADED_W, nodes.median(power["minutes"]), 0)
    total = np.maximum(usual.sum(axis=0), 1)
    missed = (
        np.where(usual > 0, np.abs(np.nan_to_num(each["minutes"]) - usual), 0).sum(axis=0)
        for each in (heat, power)
    )
    whole = (np.maximum(*missed) <= 0.05 * total) & (total >= 60 * _LEAST_LOADED_HOURS)

    def under_load(metric: Hours) -> Floats:
        weight = np.where(np.isnan(metric["mean"]), 0, usual)
        mean = np.nansum(metric["mean"] * weight, axis=0) / np.maximum(weight.sum(axis=0), 1)
        return np.where(whole, mean, np.nan)

    return {
        "temperature_c": under_load(heat),
        "power_w": under_load(power),
        "peak_c": np.fmax.reduce(heat["highest"]),
        "margin_c": np.fmin.reduce(hours["temperature_margin_c"]["lowest"]),
        "throttled_minutes": np.nansum(hours["clock_event_reasons"]["throttled_minutes"], axis=0),
        **{
            name: np.sum([_increase(hours[metric]) for metric in metrics], axis=0)
            for name, metrics in _COUNTERS.items()
        },
    }


def _increase(counter: Hours) -> Floats:
    """A counter that falls has been reset, and counts from zero."""
    readings = np.stack([counter["first"], counter["last"]], axis=1).reshape(48, -1)
    total, before = np.zeros(readings.shape[1]), readings[0]
    for reading in readings:
        total += np.nan_to_num(np.where(reading < before, reading, reading - before))
        before = np.where(np.isnan(reading), before, reading)
    return total


@dataclass(frozen=True)
class Days:
    """Grids of days by GPUs, for days in UTC that follow each other."""

    first_day: int  # Since the epoch.
    devices: Sequence[str]
    columns: Mapping[str, Floats]
    cards: Cards

    def __len__(self) -> int:
        return len(self.seen)

    @cached_property
    def seen(self) -> Bools:
        return ~np.isnan(self.columns["remaps"])

    @cached_property
    def nodes(self) -> Groups:
        return nodes_of(self.devices)

    def row(self, time_ms: int) -> int:
        return time_ms // DAY_MS - self.first_day

    @cached_property
    def card_numbers(self) -> dict[str, int]:
        names = (each.card for device in self.devices for each in self.cards.changes(device))
        return {card: number for number, card in enumerate(dict.fromkeys(names))}

    @cached_property
    def card(self) -> Ints:
        """The number of the card that was in each slot when the day ended."""
        grid = np.empty(self.seen.shape, np.int64)
        for column, device in enumerate(self.devices):
            for nth, (at_ms, card) in enumerate(self.cards.changes(device)):
                grid[max(0, self.row(at_ms)) if nth else 0 :, column] = self.card_numbers[card]
        return grid

    @cached_property
    def swapped(self) -> Bools:
        """The days that two cards shared, whose numbers belong to neither."""
        return np.asarray(np.diff(self.card, axis=0, prepend=self.card[:1]) != 0)
