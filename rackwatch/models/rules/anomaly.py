"""A sudden change in any of a loop's channels, known to the catalogue or not.

It is a ticket when the channels' shifts, taken together, are far from their calm past. The levels
follow slow drift, so it takes an abrupt shift to count.
"""

import re
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.models.baselines.coolant_flow import expected_flow
from rackwatch.models.baselines.loop_channels import FOLLOW_LOAD, SHIFT, STATE, Channels
from rackwatch.models.baselines.rack_load import load
from rackwatch.models.engine.table import Table
from rackwatch.models.engine.window import EVERY_METRIC, Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

MAX_NAMES = 128  # Outside the catalogue, that are remembered for one loop.

_BEAT_S = 5
_SMOOTH_S = _BEAT_S / 2  # So that a beat stands for the readings since the last.
_STEADY_LOAD = 0.05
_AFTERMATH_S = 120
_READ_S = re.compile("anomaly (.+) read_s")  # Where `Window.gap_s` keeps a channel's last time.
# A name that a loop has stopped sending is forgotten, and sooner if nothing was learned from it.
_FORGET_S, _FORGET_UNFITTED_S = 3600, 300


class Settings(HoldSettings):
    """The limit on how far a loop's channels may move together from their reference levels."""

    for_s: float = hold(10)
    clear_s: float = seconds(15, "How long it must be gone to clear")
    distance: float = Field(6, gt=0, description="Mahalanobis distance that counts as a change")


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
            if STATE + name in table.memory:
                level = _peek(table.memory[STATE + name][:, 0], window.slots)
                stale &= np.isnan(level) | (unread_s > _FORGET_S)
            _forget(table, name, window.slots[stale])
        if (has := has & ~stale).any():
            channels[name] = has
    return channels


def _peek(column: Floats, slots: Ints) -> Floats:
    return np.append(column, np.nan)[np.minimum(slots, len(column))]


def _forget(table: Table, name: str, slots: Ints) -> None:
    keys = (f"anomaly {name} read_s", f"anomaly {name} {_SMOOTH_S}", STATE + name, SHIFT + name)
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
        mean = window.average(f"anomaly {name}", value, _SMOOTH_S)
        unread = np.isnan(value) & ~(window.gap_s(f"anomaly {name}", value) <= 60)
        # Where the load is not known, a change in what follows it is most likely a change of job.
        grids.append(np.where(unread | (np.isnan(swing) & (name in FOLLOW_LOAD)), np.nan, mean))
    return np.stack(grids, axis=-1), swing > _STEADY_LOAD


def _upset(window: Window) -> Bools:
    """Where another rule has found a fault or the flow is not back, or lately so."""
    upset = window.faulty | (window.mean("flow_lpm") < 0.8 * expected_flow(window).sure_lpm)
    return upset | (window.gap_s("upset", np.where(upset, 0.0, np.nan)) < _AFTERMATH_S)


def _judge(window: Window) -> Iterator[Condition]:
    if not window.metrics or not (loops_of := _channels(window)):
        return
    channels = list(loops_of)
    values, changing = _readings(window, loops_of)
    beat, upset = window.beats(_BEAT_S), _upset(window)
    if not beat.any():
        return
    model, limit = Channels(window, channels), window.setting("distance")
    distance = np.full(window.shape, np.nan)
    worst = np.zeros(window.shape, np.int64)
    reading, level = distance.copy(), distance.copy()
    for row in np.flatnonzero(beat.any(axis=1)):
        loops = np.flatnonzero(beat[row])
        now = values[row, loops]
        for_s = np.clip(np.nan_to_num(window.quiet_s[row, loops]), _BEAT_S, 60)
        settling = changing[row, loops]
        far, top = model.step(loops, now, for_s, limit[loops], settling, upset[row, loops])
        distance[row, loops], worst[row, loops] = np.where(settling, np.nan, far), top
        reading[row, loops] = now[np.arange(len(loops)), top]
        level[row, loops] = model.level[loops, top]
    model.save()
    yield Condition(
        signal="channels",
        kind="coolant.anomaly",
        severity="warning",
        bad=distance > limit,
        known=~np.isnan(distance),
        recovered=distance < limit * 5 / 6,
        flicker_s=2 * _BEAT_S,
        summary="{channel} at {device} has moved abruptly to {value} from its usual {usual}",
        advice="watch the loop, and check its pumps and valves.",
        evidence={"value": reading, "usual": level, "distance": distance},
        words={"channel": (worst, channels)},
    )


RULES = (SampleRule("coolant.anomaly", Settings, {"loop": EVERY_METRIC}, _judge),)
