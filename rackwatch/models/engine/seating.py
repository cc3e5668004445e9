"""What follows from the places of some of a table's devices. Ask through `Window.seated`."""

import numpy as np

from rackwatch.core.arrays import Bools, Ints
from rackwatch.models.engine.groups import Groups
from rackwatch.models.engine.table import Table


def nodes(table: Table, slots: Ints) -> Groups:
    return Groups(table.owner[slots])


def rack_groups(table: Table, slots: Ints) -> Groups:
    return Groups(table.group[slots])


def rack_runs(table: Table, slots: Ints) -> tuple[Ints, Ints, Ints]:
    """The columns in order of rack, the racks' slots, and where each rack starts in that order."""
    order = np.argsort(table.group[slots], kind="stable")
    return order, *np.unique(table.group[slots[order]], return_index=True)


def on_node(table: Table, slots: Ints) -> Bools:
    return np.array([bool(table.places[slot].node) for slot in slots.tolist()])


def on_cdu(table: Table, slots: Ints) -> Bools:
    places = map(table.places.__getitem__, slots.tolist())
    return np.array([bool(place.cdu and not place.rack) for place in places])
