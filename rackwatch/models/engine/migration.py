"""Turns the baselines of release 0.1.0 into those of today's cooling and coolant models.

Learning afresh would take a fault that was there at the upgrade for normal. Each step knows the
release's columns by their names and removes them, so a later checkpoint passes through unchanged.
A loop's usual resistance, static pressure and heat balance mean what they did, and stay.
"""

from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.devices import owner_of
from rackwatch.models.baselines.coolant_flow import start_curve
from rackwatch.models.baselines.coolant_loop import FLOW_EXPONENT
from rackwatch.models.baselines.gpu_heating import CHASSIS_LAG_S, DEFAULT_INLET_C, Heating
from rackwatch.models.baselines.loop_channels import SHIFT, STATE
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import Table

# How the release judged.
_ARM_BEATS = 4
_LEAST_LOSS = 0.12  # That opened a `baseline` episode, by default.
_SAME_LOAD = 0.15
_INLET_C = 27
_MEMORY_S = 6 * 3600
# How far its means, and its inlet from an idle GPU, may be from the truth.
_MEAN_DOUBT_C, _IDLE_DOUBT_C = 0.3, 4
_EXHAUST_C_PER_W = 0.012
_JITTER_PER_NOISE = 3  # It measured noise after smoothing.
_MOST_SHIFT = 15  # In spreads, as `Channels` caps it by default.


class _Baseline(NamedTuple):
    """The release's mean temperature at a mean power. It is NaN for a GPU that had not armed."""

    temperature_c: Floats
    power_w: Floats
    learned_s: Floats
    beats: Floats
    noise: Floats
    suspect: Floats


def migrate(state: State) -> None:
    """Changes the state in place."""
    gpus, loops = state.tables.get("gpu"), state.tables.get("loop")
    if gpus and "thermal peer" in gpus.memory:
        _heating(gpus, _troubled(state, gpus, "gpu.cooling_degraded gpu baseline"))
    if loops and "usual flow" in loops.memory:
        short = ("coolant.low_flow loop flow_lpm", "coolant.hydraulics loop weak_pump")
        _flow(loops, _troubled(state, loops, *short))
    if loops:
        _channels(loops, _troubled(state, loops, "coolant.anomaly loop channels"))


def _troubled(state: State, table: Table, *keys: str) -> Bools:
    """The devices with an episode under a key that starts with any of these."""
    slots = [slot for key, each in state.episodes.items() if key.startswith(keys) for slot in each]
    return np.isin(np.arange(len(table.names)), slots)


def _take(table: Table, name: str, *shape: int) -> Floats:
    """Removes a column. One that the release never made is NaN."""
    table.column(name, *shape)
    table.used_tick.pop(name, None)
    return table.memory.pop(name)


def _baseline(table: Table, name: str) -> _Baseline:
    fields = _take(table, f"thermal {name}", 6).T
    return _Baseline(*np.where(_Baseline(*fields).beats >= _ARM_BEATS, fields, np.nan))


def _heating(table: Table, degraded: Bools) -> None:
    """The release kept hours against a GPU's peers, and its own last minutes.

    The first becomes the fit, and the second what warming is measured from.
    """
    peer, own = _baseline(table, "peer"), _baseline(table, "own")
    idle_inlet_c, read_s = _take(table, "thermal inlet"), _take(table, "thermal read_s")
    sink_w, chassis_w = (_take(table, f"thermal {lag_s}") + read_s * 0 for lag_s in (20, 120))
    node = np.unique([owner_of(name) for name in table.names], return_inverse=True)[1]
    nodes, inlet_c = Groups(node), np.nan_to_num(idle_inlet_c, nan=_INLET_C)

    # A GPU that was never loaded has only its own.
    usual = _Baseline(*np.where(np.isnan(peer.beats), own, peer))
    heat_c = usual.temperature_c + _drift_c(usual, own, inlet_c, nodes, degraded)
    heating = Heating(table, np.arange(len(node)), node)
    usual_w = np.where(np.isnan(usual.power_w), sink_w, usual.power_w)
    variance = _MEAN_DOUBT_C**2 + 1 / usual.beats + _exhaust_doubt_c(peer, nodes, degraded) ** 2
    heating.teach(usual_w, heat_c, variance)
    heating.teach(usual_w * 0, idle_inlet_c + heat_c * 0, np.full(len(node), _IDLE_DOUBT_C**2))
    recent_fit_c = heating.settled_rise_c(own.power_w)

    # Suspicion keeps the fit from learning a known fault, until the GPU is seen to be cool.
    loss = np.where(degraded, _LEAST_LOSS, np.nan)
    carried = {
        "read_s": read_s,
        "sink_w": sink_w,
        "chassis_w": chassis_w,
        "unseen": np.exp(-own.learned_s / CHASSIS_LAG_S),
        "idle_inlet_c": idle_inlet_c,
        "usual_w": peer.power_w,
        "judged_s": peer.learned_s,
        "stray": peer.noise,
        "jitter": _JITTER_PER_NOISE * peer.noise,
        "suspect": degraded,
        "loss": loss,
        "excess_c": loss * (heat_c - inlet_c),
        "recent_s": own.learned_s,
        "recent_fit_c": recent_fit_c,
        "recent_error_c": own.temperature_c - DEFAULT_INLET_C - recent_fit_c,
        "warm": own.suspect,
    }
    for name, values in carried.items():
        table.column(f"heating {name}")[:] = values
    # When a steady decline began. The marks have moved a little.
    for old, new in ((0.03, 0.02), (0.07, 0.045)):
        table.column(f"excess under {new}")[:] = _take(table, f"loss under {old}")
    for name in list(table.memory):
        if name.startswith(("thermal ", "temperature_margin_c ")):
            _take(table, name)


def _drift_c(
    usual: _Baseline, own: _Baseline, inlet_c: Floats, nodes: Groups, degraded: Bools
) -> Floats:
    """How far each node had moved as a whole, which the baselines against peers left out."""
    load = own.power_w / usual.power_w
    drift_c = own.temperature_c - inlet_c - (usual.temperature_c - inlet_c) * load
    drift_c[degraded | ~(np.abs(load - 1) < _SAME_LOAD)] = np.nan
    return np.nan_to_num(nodes.median(drift_c))


def _exhaust_doubt_c(peer: _Baseline, nodes: Groups, degraded: Bools) -> Floats:
    """A GPU that learned for longer than a neighbour did so partly without its exhaust."""
    learned_s = np.minimum(peer.learned_s, _MEMORY_S)
    least_s = -nodes.highest(-learned_s)
    doubt_c = _EXHAUST_C_PER_W * peer.power_w * (1 - least_s / learned_s)
    # A suspect learns nothing, so it would stay in doubt even after a repair.
    return np.where(degraded, 0, np.nan_to_num(doubt_c))


def _flow(table: Table, short: Bools) -> None:
    """The usual flow, and the heaviest load seen at it, become the first point of each curve."""
    (lpm, learned_s), gpus_kw = _take(table, "usual flow", 2).T, _take(table, "kw")
    start_curve(table, "gpus", gpus_kw, lpm, learned_s)
    # It kept no usual heat, but a loop carries at least what its GPUs draw, and what it does now.
    heat_kw = np.fmax(np.fmax(gpus_kw, table.column("steady heat 10")), 1)
    start_curve(table, "heat", heat_kw, lpm, learned_s)
    table.column("flow trouble", 2)[:, 0] = short
    resistance, resisted_s = table.column("usual resistance", 2).T
    drop = np.column_stack([resistance * lpm**FLOW_EXPONENT, np.minimum(learned_s, resisted_s)])
    table.column("usual drop", 2)[:] = drop


def _channels(table: Table, shifted: Bools) -> None:
    """Levels, spreads and weights stay. Readings are smoothed for less, and shifts are new."""
    for key in [key for key in table.memory if key.startswith("anomaly ") and key.endswith(" 5")]:
        name = key.removeprefix("anomaly ").removesuffix(" 5")
        if f"anomaly {name} read_s" not in table.memory:
            continue  # A column of a channel that is named "5".
        value = table.column(f"anomaly {name} 2.5")[:] = _take(table, key)
        if STATE + name in table.memory:
            level, spread = table.column(STATE + name)[:, :2].T
            shift = np.clip((value - level) / spread, -_MOST_SHIFT, _MOST_SHIFT)
            table.column(SHIFT + name)[:] = np.where(shifted, shift, np.nan)
            if name == "fluid_level_pct":
                table.column("level mark")[:] = level
