"""What is usual for each of a loop's channels, known to the catalogue or not.

A channel has a level, which follows slow drift, and a spread, which is wider the more it wanders.
Its shift is how many spreads it has lately been from its level. docs/coolant.md has the model.
"""

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.models.engine.window import Window

MAX_CHANNELS = 32  # For each loop, in order of name.
STATE, SHIFT = "anomaly channel ", "anomaly shift "  # With a channel's name, its two columns.

_CALM = 2 / 3  # The share of the limit under which readings are learned from.
_TRAIN_S, _TRAIN_BEATS = 360, 72
_LEAST_BEATS = 10
_DRIFT_S = 360
_NEWEST_WEIGHT = 0.25  # Of each beat in a shift.
# A deviation counts for this many limits at most, so that a short spike opens nothing and a
# huge shift ends as soon as a small one.
_MOST = 2.5
_HUGE = 5  # In limits.
_SPREAD_A_SIGMA = 0.46  # A shift is a mean of several beats, and so is quieter than one.
_MOST_WANDER = 4
_LEAST_SHARE, _LEAST_SHARE_IF_SMOOTH = 0.0025, 0.02  # Of a channel's level, as its least spread.

# What a catalogued channel means is known, so its spread is never less than routine work needs: a
# new set point, a pump changeover, a few pulled trays. Rules that know the physics look closer.
_ROUTINE_BY_UNIT = {"°C": 1.0, "kPa": 1.5, "%": 2.0, "kW": 8.0}
_ROUTINE = {"return_temperature_c": 2.5, "valve_position_pct": 6.0}
_ROUTINE_SHARE = {
    "flow_lpm": 0.06,
    "pressure_drop_kpa": 0.12,
    "supply_pressure_kpa": 0.12,
    "return_pressure_kpa": 0.05,
}
FOLLOW_LOAD = (
    *("flow_lpm", "pressure_drop_kpa", "supply_pressure_kpa"),
    *("return_temperature_c", "heat_removed_kw", "valve_position_pct"),
)


class Channels:
    """The window's loops' state, with the channels side by side: loops by channels by the rest."""

    def __init__(self, window: Window, names: list[str]) -> None:
        self._window = window
        # For each channel: its level, spread and weights, and its latest calm readings.
        width = 2 + MAX_CHANNELS + _TRAIN_BEATS
        self._columns = [window.table.column(STATE + name, width) for name in names]
        self._state = np.stack([column[window.slots] for column in self._columns], axis=1)
        self.level, self._spread = self._state[..., 0], self._state[..., 1]
        self._weights = self._state[..., 2 : 2 + MAX_CHANNELS]
        self._past = self._state[..., 2 + MAX_CHANNELS :]
        self._shifts = [window.table.column(SHIFT + name) for name in names]
        self._shift = np.nan_to_num(np.column_stack([each[window.slots] for each in self._shifts]))
        self._progress = np.nan_to_num(window.table.column("anomaly progress", 2)[window.slots])
        self._follow_load = np.array([name in FOLLOW_LOAD for name in names])
        self._routine = np.array([_routine(name) for name in names])
        self._routine_share = np.array([_ROUTINE_SHARE.get(name, 0) for name in names])

    def step(
        self, loops: Ints, now: Floats, for_s: Floats, limit: Floats, settling: Bools, upset: Bools
    ) -> tuple[Floats, Ints]:
        """Takes a beat. Gives each loop's distance, NaN until it is armed, and its worst channel.

        A loop is `settling` while its rack's load changes, and `upset` by a fault that another
        rule has found. What follows the load has no level to keep through either.
        """
        limits, error = limit[:, None], now - self.level[loops]
        deviation = error / self._spread[loops]
        read, wild = ~np.isnan(deviation), np.abs(deviation) > _MOST * limits
        adrift = (settling | upset)[:, None] & self._follow_load
        adrift |= settling[:, None] & ~(np.abs(deviation) > limits)
        newest = np.clip(deviation, -_MOST * limits, _MOST * limits)
        shift = self._shift[loops] + _NEWEST_WEIGHT * (newest - self._shift[loops])
        shift = self._shift[loops] = np.where(read & ~adrift, shift, 0)
        whitened = np.einsum("lc,lcw->lw", shift, np.nan_to_num(self._weights[loops]))
        distance = np.where(read.any(axis=1), np.sqrt((whitened**2).sum(axis=1)), np.nan)

        # A shifted channel keeps its level, unless the load has moved. The rest drift on.
        shifted = wild | ((np.abs(shift) > limits / 2) & (distance > _CALM * limit)[:, None])
        pace = np.where(adrift, 1, ~shifted * for_s[:, None] / _DRIFT_S)
        self.level[loops] += pace * np.nan_to_num(error)
        # After a huge shift, a machine never settles exactly where it was: most of the way will do.
        huge = (np.abs(deviation) > _HUGE * limits) & (np.abs(shift) > limits)
        self._spread[loops] *= np.where(huge, 1.1, 1)
        calm = ~(distance > _CALM * limit) & ~(settling & read.any(axis=1)) & ~upset
        self._remember(loops[calm], now[calm], for_s[calm])
        return distance, np.abs(shift).argmax(axis=1)

    def _remember(self, loops: Ints, values: Floats, for_s: Floats) -> None:
        """Keeps calm readings, and fits again whenever enough new ones have come."""
        beats = self._progress[loops, 0].astype(np.int64)
        self._past[loops, :, beats] = values
        self._progress[loops] += np.column_stack([np.ones(len(loops)), for_s])
        beats, learned_s = self._progress[loops].T
        due = (beats >= _TRAIN_BEATS) | ((learned_s >= _TRAIN_S) & (beats >= _LEAST_BEATS))
        for loop in loops[due].tolist():
            self._fit(loop)

    def _fit(self, loop: int) -> None:
        past = self._past[loop, :, : int(self._progress[loop, 0])].T
        self._progress[loop] = 0
        # A channel that is always zero has no scale, and is some other rule's flag.
        used = np.flatnonzero((np.isnan(past).mean(axis=0) < 0.5) & (np.abs(past) > 0).any(axis=0))
        if not len(used := used[:MAX_CHANNELS]):
            return
        past = np.where(np.isnan(past[:, used]), np.nanmean(past[:, used], axis=0), past[:, used])
        level, size = np.median(past[-len(past) // 3 :], axis=0), np.abs(past).mean(axis=0)
        routine = np.maximum(self._routine[used], self._routine_share[used] * size)
        spread = np.fmax.reduce([_spread(past, size), routine, 0.95 * self._spread[loop, used]])
        self._weights[loop] = 0
        self._weights[loop, used, : len(used)] = _whitening(past, spread).T
        self._spread[loop, used] = spread
        known = self.level[loop, used]
        self.level[loop, used] = np.where(np.isnan(known), level, known)

    def save(self) -> None:
        slots = self._window.slots
        for channel, (state, shift) in enumerate(zip(self._columns, self._shifts, strict=True)):
            state[slots], shift[slots] = self._state[:, channel], self._shift[:, channel]
        self._window.table.column("anomaly progress")[slots] = self._progress


def _routine(name: str) -> float:
    unit = CATALOGUE["loop"][name].unit if name in CATALOGUE["loop"] else ""
    return _ROUTINE.get(name, _ROUTINE_BY_UNIT.get(unit, 0))


def _spread(past: Floats, size: Floats) -> Floats:
    """How far each channel moves in a minute or so, with more room for one that wanders.

    It goes by a quantile of the moves, so one step in the past does not hide the next.
    """

    def sigma(lag: int) -> Floats:
        return np.asarray(np.quantile(np.abs(past[lag:] - past[:-lag]), 0.68, axis=0) / 2**0.5)

    beats = len(past)
    jitter = np.abs(np.diff(past, axis=0)).mean(axis=0) * np.pi**0.5 / 2  # Also as a sigma.
    slow = np.mean([sigma(-(-beats * n // 18)) for n in (1, 2, 3, 4)], axis=0)  # 20 to 80 s.
    wander = np.where(jitter > 1e-9 * size, np.clip(slow / jitter, 1, _MOST_WANDER), _MOST_WANDER)
    few_readings = 1 + 6 / beats
    least = size * np.minimum(_LEAST_SHARE * wander**2, _LEAST_SHARE_IF_SMOOTH)
    # So that a level which trails a steady drift is only three spreads behind it.
    moves = past[beats // 3 :] - past[: -(beats // 3)]
    drift = np.abs(np.median(moves, axis=0)) * (np.abs(np.sign(moves).mean(axis=0)) > 0.6)
    return np.asarray(np.max([_SPREAD_A_SIGMA * few_readings * slow * wander, drift, least], 0))


def _whitening(past: Floats, spread: Floats) -> Floats:
    """Weights under which channels that move together are not counted twice."""
    scaled = (past - past.mean(axis=0)) / np.maximum(past.std(axis=0), spread)
    shared = scaled.T @ scaled / len(scaled) * (1 - shrinkage(scaled))
    np.fill_diagonal(shared, 1)
    # Each channel is taken to be partly independent, so a tight pair cannot magnify noise.
    return np.linalg.inv(np.linalg.cholesky((shared + np.eye(len(spread))) / 2))


def shrinkage(centred: Floats) -> float:
    """The share of its channels' covariances that is chance, after Ledoit and Wolf (2004).

    scikit-learn has this too, but importing it takes a fifth of a small site's memory.
    """
    beats, channels = centred.shape
    covariance = centred.T @ centred / beats
    spread = np.sum((covariance - np.eye(channels) * covariance.trace() / channels) ** 2)
    chance = (np.mean(np.sum(centred**2, axis=1) ** 2) - np.sum(covariance**2)) / beats
    return float(np.clip(chance / spread, 0, 1)) if spread else 0
