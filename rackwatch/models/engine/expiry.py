"""Drops what the detectors remember of things that have gone, so that those cost nothing more.

Age is counted in ticks, so neither an outage nor a jump of the clock makes anything old.
"""

from collections.abc import Container

import numpy as np

from rackwatch.models.engine.clocks import ARRIVED_TICK
from rackwatch.models.engine.intake import NEWEST_MS
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import OWNERS, RACKS

_LAYOUT_TICKS = 600  # A sender may make a new layout for each reading.


def expire(state: State, listed: Container[str], keep_ticks: float) -> list[str]:
    """Forgets the owners, devices and columns that have long had no use, and names the owners.

    An owner that the site file lists is still expected. So is a device that has a finding, such as
    a GPU that has vanished, for as long as its owner is.
    """
    gone = {name for name in _unheard(state, OWNERS, keep_ticks) if name not in listed}
    for kind, table in list(state.tables.items()):
        table.expire_columns(
            state.ticks, lambda name: _LAYOUT_TICKS if name.startswith(NEWEST_MS) else keep_ticks
        )
        if kind not in (OWNERS, RACKS):
            troubled = {table.names[slot] for each in state.episodes_of(kind) for slot in each}
            unheard = _unheard(state, kind, keep_ticks)
            state.remove(kind, set(unheard) - troubled)
    state.remove_owners(gone)
    state.episodes = {key: each for key, each in state.episodes.items() if each}
    return sorted(gone)


def _unheard(state: State, kind: str, keep_ticks: float) -> list[str]:
    table = state.table(kind)
    arrived = table.column(ARRIVED_TICK)
    arrived[np.isnan(arrived)] = state.ticks  # One that is only expected counts from now.
    return [table.names[slot] for slot in np.flatnonzero(state.ticks - arrived > keep_ticks)]
