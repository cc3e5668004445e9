"""How hot each GPU is, and how hot it should be. docs/cooling.md describes the model.

Between beats, which are ten seconds apart, readings are only added up. The model steps at beats.
"""

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.models.baselines.gpu_beat import BEAT_S, Beat, Coolant, Memory, Thermal
from rackwatch.models.baselines.gpu_heating import Heating
from rackwatch.models.baselines.rack_load import loop_reading
from rackwatch.models.engine.table import RACKS
from rackwatch.models.engine.window import Window
from rackwatch.models.missing import filled

METRICS = ("temperature_c", "power_w", "utilization_pct")
INLET_DOUBT_C = 12  # An error in the inlet matters as far as two loads differ.


def thermal(window: Window) -> tuple[Ints, Bools, Thermal]:
    """The rows in which any GPU has a beat, which GPUs do, and what is known of all then.

    Between its beats a GPU still serves as a peer, until its readings are stale.
    """
    return window.shared(_run)


def rack_warming_c(window: Window) -> Floats:
    """A grid of how much each rack's median GPU had surely warmed, as of its latest beat."""
    gpus, racks = window.related["gpu"], window.related[RACKS]
    rows, _, model = thermal(gpus)
    if not len(rows):
        return racks.latest("rack warming", np.full(racks.shape, np.nan))
    median_c = gpus.by_rack(gpus.rack_groups.median(model.warming_c - model.warming_doubt_c))
    return racks.latest("rack warming", racks.spread(rows, median_c))


def _run(window: Window) -> tuple[Ints, Bools, Thermal]:
    rows, beat, means = _means(window)
    coolant = np.stack([each[rows] for each in _coolant(window)], axis=1)
    history = np.empty((len(Thermal._fields), *beat.shape))
    if len(rows):
        names = (*Thermal._fields, *Memory._fields)
        columns = [window.table.column(f"heating {name}") for name in names]
        state = np.stack([column[window.slots] for column in columns])
        shown = state[: len(history)]
        heating = Heating(window.table, window.slots, window.table.owner[window.slots])
        now, memory = Thermal(*shown), Memory(*state[len(history) :])
        for i, time_s in enumerate(window.time_s[rows, 0]):
            step = Beat(window, now, memory, beat[i], time_s)
            step.run(heating, means[:, i], Coolant(*coolant[i][:, window.rack_column]))
            history[:, i] = np.where(step.fresh, shown, np.nan)
        state[np.isinf(state)] = np.nan
        for column, values in zip(columns, state, strict=True):
            column[window.slots] = values
    return rows, beat, Thermal(*history)


def _means(window: Window) -> tuple[Ints, Bools, Floats]:
    """The rows with beats, the beats, and the means of `METRICS` since each GPU's beat before."""
    heat, power, use = map(window.mean, METRICS)
    # A sensor that has failed may read 0 °C, which no GPU in service is.
    read, used = (heat > 0) & ~np.isnan(power), ~np.isnan(use)
    parts = {"heat": (heat, read), "power": (power, read), "use": (use, used)}
    totals = [
        window.total(f"heating sum of {n}", np.where(at, v, 0)) for n, (v, at) in parts.items()
    ]
    totals += [window.total("heating readings", read), window.total("heating uses", used)]
    beat = window.beats(BEAT_S)
    rows = np.flatnonzero(beat.any(axis=1))
    if not len(rows):
        return rows, beat[rows], np.empty(0)
    sums = np.empty((len(totals), len(rows), window.shape[1]))
    for i, total in enumerate(totals):
        at_beats = np.where(beat[rows], total[rows], np.nan)
        sums[i] = at_beats - filled(window.previous(f"heating total {i}", at_beats), 0)
    return rows, sums[3] > 0, sums[:3] / sums[[3, 3, 4]]


def _coolant(window: Window) -> Coolant:
    """Grids with a column for each rack."""
    supply, racks = loop_reading(window, "supply_temperature_c"), window.related[RACKS]
    known = racks.previous("supply", supply)
    first = racks.latest("first supply", np.where(np.isnan(known), supply, np.nan))
    shift = filled(racks.latest("supply", supply) - first, 0)
    return Coolant(supply, shift, loop_reading(window, "flow_lpm"))
