"""A sudden change in any of a loop's channels, known to the catalogue or not.

A Ledoit-Wolf covariance, fitted by scikit-learn on the loop's own calm past, measures how far the
channels are from their reference levels. Those levels follow slow drift, and a channel that
wanders gets more room than one that only jitters, so it takes an abrupt shift to count.
"""

import re
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.models.baselines.rack_load import load
from rackwatch.models.engine.table import Table
from rackwatch.models.engine.window import EVERY_METRIC, Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

MAX_CHANNELS = 32  # For each loop, in order of name.
MAX_NAMES = 128  # Outside the catalogue, that are remembered for one loop.

_BEAT_S = 5
_TRAIN_S, _TRAIN_BEATS = 360, 72
_LEAST_BEATS = 10
_DRIFT_S = 240
_WANDER_LAG_S = 20
_LEAST_SHARE, _LEAST_SHARE_IF_STILL = 0.004, 0.02  # Of a channel's level, as its least spread.
_LEAST_SPREAD = {"°C": 0.4, "kPa": 1.5, "%": 2.0, "kW": 2.0}
_STEADY_LOAD = 0.05
# These follow the load through lags, so their least spread is wide. Where the load is not known,
# a change in one is most likely a change of job, and it is left out.
_FOLLOW_LOAD = {"return_temperature_c": 1.5, "heat_removed_kw": 8.0, "valve_position_pct": 6.0}
_PREFIX = "anomaly channel "
_READ_S = re.compile("anomaly (.+) read_s")  # Where `Window.gap_s` keeps a channel's last time.
# A name that a loop has stopped sending is forgotten, and sooner if nothing was learned from it.
_FORGET_S, _FORGET_UNFITTED_S = 3600, 300


class Settings(HoldSettings):
    """The limit on how far a loop's channels may move together from their reference levels."""

    for_s: float = hold(10)
    clear_s: float = seconds(15, "How long it must be gone to clear")
    distance: float = Field(6, gt=0, description="Mahalanobis distance that counts as a change")


class _Model:
    """The window's loops' state, with the channels side by side: loops by channels by the rest."""

    def __init__(self, window: Window, channels: list[str]) -> None:
        self._window, self._channels = window, channels
        # For each channel: its level, spread and weights, and its latest calm readings.
        width = 2 + MAX_CHANNELS + _TRAIN_BEATS
        self._columns = [window.table.column(_PREFIX + name, width) for name in channels]
        self._state = np.stack([column[window.slots] for column in self._columns], axis=1)
        self.level, self._spread = self._state[..., 0], self._state[..., 1]
        self._weights = self._state[..., 2 : 2 + MAX_CHANNELS]
        self._past = self._state[..., 2 + MAX_CHANNELS :]
        self._progress = np.nan_to_num(window.table.column("anomaly progress", 2)[window.slots])
        units = (CATALOGUE["loop"][c].unit if c in CATALOGUE["loop"] else "" for c in channels)
        self._least = np.maximum(
            [_LEAST_SPREAD.get(unit, 0) for unit in units],
            [_FOLLOW_LOAD.get(name, 0) for name in channels],
        )

    def score(self, loops: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Each loop's distance, NaN until it is armed, and each channel's own deviation."""
        deviation = (values - self.level[loops]) / self._spread[loops]
        weights = np.nan_to_num(self._weights[loops])
        whitened = np.einsum("lc,lcw->lw", np.nan_to_num(deviation), weights)
        distance = np.sqrt((whitened**2).sum(axis=1))
        return np.where(np.isnan(deviation).all(axis=1), np.nan, distance), deviation

    def remember(self, loops: Ints, values: Floats, for_s: Floats) -> None:
        """Keeps calm readings, and fits again whenever enough new ones have come."""
        beats = self._progress[loops, 0].astype(np.int64)
        self._past[loops, :, beats] = values
        self._progress[loops] += np.column_stack([np.ones(len(loops)), for_s])
        beats, learned_s = self._progress[loops].T
        due = (beats >= _TRAIN_BEATS) | ((learned_s >= _TRAIN_S) & (beats >= _LEAST_BEATS))
        for loop in loops[due].tolist():
            self._fit(loop)

    def _fit(self, loop: int) -> None:
        from sklearn.covariance import LedoitWolf

        beats, learned_s = self._progress[loop]
        self._progress[loop] = 0
        past = self._past[loop, :, : int(beats)].T
        # A channel that is always zero has no scale, and is some other rule's flag.
        used = np.flatnonzero((np.isnan(past).mean(axis=0) < 0.5) & (np.abs(past) > 0).any(axis=0))
        if not len(used := used[:MAX_CHANNELS]):
            return
        mean = np.nanmean(past[:, used], axis=0)
        centred = np.nan_to_num(past[:, used] - mean)
        sigma = centred.std(axis=0)
        still = sigma <= 1e-9 * np.abs(mean)
        unit = centred / np.where(still, np.inf, sigma)
        lag = max(1, round(_WANDER_LAG_S * beats / learned_s))
        wander = np.clip((unit[lag:] * unit[:-lag]).mean(axis=0), 0, 0.9)
        spread = sigma * np.sqrt((1 + wander) / (1 - wander)) * (1 + 6 / beats)
        least = np.abs(mean) * np.where(still, _LEAST_SHARE_IF_STILL, _LEAST_SHARE)
        spread = np.fmax.reduce([spread, least, self._least[used], 0.95 * self._spread[loop, used]])
        # Each channel is taken to be partly independent, so a tight pair cannot magnify noise.
        shared = LedoitWolf(assume_centered=True).fit(unit * sigma / spread).covariance_
        np.fill_diagonal(shared, 1)
        whitening = np.linalg.inv(np.linalg.cholesky((shared + np.eye(len(used))) / 2))
        self._weights[loop] = 0
        self._weights[loop, used, : len(used)] = whitening.T
        self._spread[loop, used] = spread
        self.level[loop, used] = np.where(
            np.isnan(self.level[loop, used]), mean, self.level[loop, used]
        )

    def save(self) -> None:
        slots = self._window.slots
        for channel, column in enumerate(self._columns):
            column[slots] = self._state[:, channel]
        self._window.table.column("anomaly progress")[slots] = self._progress


def _channels(window: Window) -> dict[str, Bools]:
    """In order of name, the channels of the window's loops, each with the loops that have it."""
    channels = _remembered(window)
    own = [loops for name, loops in channels.items() if name not in CATALOGUE["loop"]]
    room = MAX_NAMES - np.sum(own, axis=0) - np.zeros(window.shape[1])
    for each in window.readings:  # Asking for each name's grid would cost more than all the rest.
        names = list(each.columns)
        loops, loop = np.unique(each.cells % window.shape[1], return_inverse=True)
        rows, samples = np.nonzero(~np.isnan(each.values))
        new = np.zeros((len(names), len(loops)), bool)
        new[rows, loop[samples]] = True
        for name in channels.keys() & each.columns.keys():
            new[each.columns[name]] &= ~channels[name][loops]
        limited = new.copy()
        limited[[each.columns[name] for name in CATALOGUE["loop"] if name in each.columns]] = False
        refused = limited & (limited.cumsum(axis=0) > room[loops])
        room[loops] -= (limited & ~refused).sum(axis=0)
        for row in np.flatnonzero((taken := new & ~refused).any(axis=1)).tolist():
            channels.setdefault(names[row], np.zeros(window.shape[1], bool))[loops] |= taken[row]
    return {
        name: channels[name] for name in sorted(channels.keys() - {"leak", "leak_detector_failed"})
    }


def _remembered(window: Window) -> dict[str, Bools]:
    """The channels that the window's loops have sent lately. It forgets their others.

    It only peeks at the columns, so those of a loop that has gone are left to expire.
    """
    table, channels = window.table, {}
    sending = window.heard.any(
        axis=0
    )  # A loop that is silent as a whole keeps what it has learned.
    for match in list(filter(None, map(_READ_S.fullmatch, table.memory))):
        name, read_s = match[1], _peek(table.memory[match[0]], window.slots)
        if not (has := ~np.isnan(read_s)).any():
            continue
        unread_s = window.steps_s[0] - read_s
        if (stale := sending & (unread_s > _FORGET_UNFITTED_S)).any():
            if name in window.metrics:
                stale &= np.isnan(window.mean(name)).all(axis=0)
            if _PREFIX + name in table.memory:
                level = _peek(table.memory[_PREFIX + name][:, 0], window.slots)
                stale &= np.isnan(level) | (unread_s > _FORGET_S)
            _forget(table, name, window.slots[stale])
        if (has := has & ~stale).any():
            channels[name] = has
    return channels


def _peek(column: Floats, slots: Ints) -> Floats:
    return np.append(column, np.nan)[np.minimum(slots, len(column))]


def _forget(table: Table, name: str, slots: Ints) -> None:
    keys = (f"anomaly {name} read_s", f"anomaly {name} {_BEAT_S}", _PREFIX + name)
    for key in table.memory.keys() & keys:
        table.column(key)[slots] = np.nan
    if np.isnan(table.memory[keys[0]]).all():
        for key in keys:
            table.memory.pop(key, None)


def _readings(window: Window, channels: dict[str, Bools]) -> tuple[Floats, Bools]:
    """Smoothed readings as rows by loops by channels, and where the rack's load is changing."""
    swing = load(window).swing[:, window.rack_column]
    grids = []
    for name, loops in channels.items():
        value = np.where(loops, window.mean(name), np.nan)
        mean = window.average(f"anomaly {name}", value, _BEAT_S)
        unread = np.isnan(value) & ~(window.gap_s(f"anomaly {name}", value) <= 60)
        grids.append(np.where(unread | (np.isnan(swing) & (name in _FOLLOW_LOAD)), np.nan, mean))
    return np.stack(grids, axis=-1), swing > _STEADY_LOAD


def _judge(window: Window) -> Iterator[Condition]:
    if not window.metrics or not (loops_of := _channels(window)):
        return
    channels = list(loops_of)
    values, changing = _readings(window, loops_of)
    beat = window.beats(_BEAT_S)
    if not beat.any():
        return
    model, limit = _Model(window, channels), window.setting("distance")
    distance = np.full(window.shape, np.nan)
    worst = np.zeros(window.shape, np.int64)
    reading, level = distance.copy(), distance.copy()
    for row in np.flatnonzero(beat.any(axis=1)):
        loops = np.flatnonzero(beat[row])
        now, settling = values[row, loops], changing[row, loops]
        for_s = np.clip(np.nan_to_num(window.quiet_s[row, loops]), _BEAT_S, 60)
        far, deviation = model.score(loops, now)
        size = np.nan_to_num(np.abs(deviation))
        top = size.argmax(axis=1)
        distance[row, loops], worst[row, loops] = np.where(settling, np.nan, far), top
        reading[row, loops], level[row, loops] = (
            now[np.arange(len(loops)), top],
            model.level[loops, top],
        )
        # A shifted channel keeps its level, unless the load has moved. The rest drift on.
        shifted = size > limit[loops, None] / 2
        follows = settling[:, None] & (
            np.isin(channels, list(_FOLLOW_LOAD)) | ~(size > limit[loops, None])
        )
        pace = np.where(follows, 1, ~shifted * for_s[:, None] / _DRIFT_S)
        model.level[loops] += pace * np.nan_to_num(now - model.level[loops])
        calm = ~(far > limit[loops] * 2 / 3) & ~(settling & ~np.isnan(far))
        calm &= ~window.faulty[row, loops]
        model.remember(loops[calm], now[calm], for_s[calm])
    model.save()
    yield Condition(
        signal="channels",
        kind="coolant.anomaly",
        severity="warning",
        bad=distance > limit,
        known=~np.isnan(distance),
        recovered=distance < limit * 2 / 3,
        flicker_s=2 * _BEAT_S,
        summary="{channel} at {device} has moved abruptly to {value} from its usual {usual}",
        advice="watch the loop, and check its pumps and valves.",
        evidence={"value": reading, "usual": level, "distance": distance},
        words={"channel": (worst, channels)},
    )


RULES = (SampleRule("coolant.anomaly", Settings, {"loop": EVERY_METRIC}, _judge),)
