"""What a rack's GPUs and its coolant loop know of each other. Grids have a column for each rack."""

from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.models.engine.table import RACKS
from rackwatch.models.engine.window import Window
from rackwatch.models.missing import filled

FRESH_S = 100  # A reading stands for the present this long: three slow scrapes.


def fresh(window: Window, metric: str) -> Floats:
    """Each device's latest reading, or NaN once that is stale."""
    value = window.mean(metric)
    stale = np.isnan(value) & ~(window.gap_s(metric, value) <= FRESH_S)
    return np.where(stale, np.nan, window.latest(f"{metric} mean", value))


def loop_reading(window: Window, metric: str) -> Floats:
    """The latest reading of each rack's own loop."""
    loops = window.related["loop"]
    return loops.by_rack(np.where(np.isnan(loops.racks), np.nan, fresh(loops, metric)))


def peer_median(gpus: Window, values: Floats) -> Floats:
    """The median of a GPU's node, or of its rack if the node has too few to outvote it."""
    in_node = gpus.nodes.median(values, at_least=3)
    if (np.isnan(in_node) & ~np.isnan(values)).any():
        in_node = np.where(np.isnan(in_node), gpus.rack_groups.median(values, at_least=2), in_node)
    return np.where(np.isnan(values), np.nan, in_node)


@dataclass(frozen=True, slots=True)
class Load:
    """Grids of the power that each rack's GPUs draw, and of how much it is changing."""

    kw: Floats  # What the GPUs draw, lagged as the coolant feels it. NaN if they are not read.
    reported_kw: Floats  # The same with no lag, in the seconds when any of them reports.
    swing: Floats  # How far that is from the last few minutes' level, as a share.
    latest_kw: Floats  # What the GPUs draw by their latest readings, with no lag.


def _load(racks: Window) -> Load:
    gpus = racks.related["gpu"]
    power = fresh(gpus, "power_w")
    kw = gpus.by_rack(filled(power, 0) / 1000, np.add)
    # Only a rack's own reports move its averages, so other racks' timing cannot matter.
    total = np.where(np.isnan(gpus.by_rack(gpus.mean("power_w"))), np.nan, kw)
    now = racks.average("load", total, 30, readings=2, start=False)
    before = racks.average("load", total, 120, readings=5, start=False)
    known = kw > 0
    swing = np.abs(now - before) / np.fmax(np.fmax(now, before), 1e-9)
    now, swing, kw = (np.where(known, each, np.nan) for each in (now, swing, kw))
    return Load(now, total, swing, kw)


def load(window: Window) -> Load:
    """The rule for overload asks in every window, so the averages miss none."""
    return window.related[RACKS].shared(_load)


def trays_in_place(loops: Window, rows: Ints) -> Floats:
    """At these rows, the share of each loop's trays that are surely there: their GPUs report.

    Silence is as likely a fault in collection, so it stands for half of the trays at most. If
    the whole rack has fallen silent, the share is NaN.
    """
    gpus = loops.related["gpu"]
    if not gpus.shape[1] or not (away := gpus.overdue[rows]).any():
        return np.ones((len(rows), loops.shape[1]))
    met = gpus.heard[rows] | ~np.isnan(gpus.quiet_s[rows])
    share = 1 - gpus.by_rack(away.astype(float), np.add) / gpus.by_rack(met.astype(float), np.add)
    return np.where(share == 0, np.nan, np.maximum(np.nan_to_num(share, nan=1), 0.5))[
        :, loops.rack_column
    ]
