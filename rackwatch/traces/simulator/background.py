"""The harmless disturbances of a healthy cluster's life, at seeded random times."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rackwatch.traces.simulator.cluster import Cluster, Scope
from rackwatch.traces.simulator.scenario import Episode

_DAY_S = 86_400


class _Habit(NamedTuple):
    name: str
    scope: Scope
    per_day: float  # For each part of that scope.
    duration_s: tuple[float, float]
    size: tuple[float, float] = (0, 0)


# Busier than most real sites, so that a short run meets each of them.
_HABITS = (
    _Habit("reboot", "node", 0.1, (90, 420)),
    _Habit("reboot", "rack", 0.1, (180, 420)),
    _Habit("gap", "node", 2, (2, 10)),
    _Habit("gap", "rack", 0.5, (2, 10)),
    _Habit("gap", "site", 1, (5, 60)),
    _Habit("power-cap", "site", 4, (600, 3600), (0.55, 0.9)),
    _Habit("app-xid", "gpu", 0.03, (1, 1)),
    _Habit("rolling-reboot", "rack", 0.1, (1200, 1200)),
    _Habit("tray-pull", "node", 0.02, (600, 1800)),
    _Habit("pump-changeover", "cdu", 2, (20, 20)),
    _Habit("set-point", "cdu", 2, (1800, 7200), (0.5, 1.2)),
)


def disturbances(cluster: Cluster, churn: float, rng: np.random.Generator) -> Iterator[Episode]:
    """In order of their start, without end."""
    streams = (
        _recur(habit, cluster.names[habit.scope], churn, own_rng)
        for habit, own_rng in zip(_HABITS, rng.spawn(len(_HABITS)), strict=True)
    )
    return heapq.merge(*streams, key=lambda episode: episode.start_s)


def _recur(
    habit: _Habit, targets: tuple[str, ...], churn: float, rng: np.random.Generator
) -> Iterator[Episode]:
    time_s = 0.0
    while churn and targets:
        time_s += rng.exponential(_DAY_S / (habit.per_day * len(targets) * churn))
        start_s, duration_s = round(time_s), round(rng.uniform(*habit.duration_s))
        target, size = targets[rng.integers(len(targets))], round(rng.uniform(*habit.size), 2)
        yield Episode(habit.name, target, start_s, start_s + duration_s, size)
