"""The devices of one kind, and everything that is remembered about them, in arrays."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.findings import Place

# Two tables are not of devices. Owners are the nodes, racks and CDUs that devices belong to. Racks
# are the groups that are judged together: a rack, or else a CDU, or a node that is in no rack.
OWNERS = "owner"
RACKS = "rack"


class Table:
    """The devices of one kind, and all that is remembered about them, in arrays.

    Each device has a slot: its index in every array here.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.names: list[str] = []
        self.slot_of: dict[str, int] = {}
        self.memory: dict[str, Floats] = {}
        self.used_tick: dict[str, int] = {}  # Of each column, as of the last `expire_columns`.
        self._used: set[str] = set()
        # These follow from the site file, and are filled again when it changes.
        self.places: list[Place] = []
        self.owner: Ints = np.zeros(0, np.int64)  # A slot in the table of owners.
        self.group: Ints = np.zeros(0, np.int64)  # A slot in the table of racks.
        self.scope: Ints = np.zeros(0, np.int64)  # Which set of rule settings applies.
        self.racks: Ints = np.zeros(0, np.int64)  # How many racks it stands for; 0 for a part.
        self._seated: tuple[Ints, dict[Any, Any]] | None = None
        self._looked_up: tuple[Sequence[str], Ints] | None = None

    def slots(self, names: Sequence[str]) -> Ints:
        """Adds any names that are new."""
        if self._looked_up and self._looked_up[0] == names:  # As a fleet's are, second by second.
            return self._looked_up[1]
        try:
            slots = np.fromiter(map(self.slot_of.__getitem__, names), np.int64, len(names))
        except KeyError:
            slots = np.fromiter(map(self.slot, names), np.int64, len(names))
        slots.flags.writeable = False
        self._looked_up = tuple(names), slots
        return slots

    def slot(self, name: str) -> int:
        slot = self.slot_of.setdefault(name, len(self.names))
        if slot == len(self.names):
            self.names.append(name)
        return slot

    def locate(self, describe: Callable[[str], tuple[Place, int, int, int, int]]) -> None:
        """Gives each new device its place, owner, group, scope and number of racks."""
        if new := self.names[len(self.places) :]:
            known, self._seated = len(self.places), None
            places, owner, group, scope, racks = zip(*map(describe, new), strict=True)
            self.places += places
            self.owner = np.concatenate([self.owner[:known], owner])
            self.group = np.concatenate([self.group[:known], group])
            self.scope = np.concatenate([self.scope[:known], scope])
            self.racks = np.concatenate([self.racks[:known], racks])

    def seating(self, slots: Ints) -> dict[Any, Any]:
        """A cache for what follows from the places of these slots, kept until others come."""
        if self._seated is None or not np.array_equal(self._seated[0], slots):
            self._seated = slots, {}
        return self._seated[1]

    def column(self, name: str, *shape: int) -> Floats:
        """A remembered number, or array of `shape`, for each slot. It starts as NaN."""
        self._used.add(name)
        column = self.memory.get(name)
        if column is None:
            column = np.zeros((0, *shape))
        if len(column) < len(self.names):
            room = np.full((len(self.names) - len(column), *column.shape[1:]), np.nan)
            column = self.memory[name] = np.concatenate([column, room])
        return column

    def fields(self, name: str, *shape: int) -> Floats:
        """A `column` turned round, so that each of its numbers has all slots in a run of memory."""
        column = self.memory[name] = np.asfortranarray(self.column(name, *shape))
        return column.T

    def expire_columns(self, tick: int, keep_ticks: Callable[[str], float]) -> None:
        """Drops those that no rule has asked for in so long, as for a metric that nobody sends."""
        used = {n: tick if n in self._used else self.used_tick.get(n, tick) for n in self.memory}
        self.used_tick = {name: at for name, at in used.items() if tick - at <= keep_ticks(name)}
        self.memory = {name: self.memory[name] for name in self.used_tick}
        self._used.clear()

    def keep(self, kept: Bools) -> Ints:
        """Drops the other devices. Returns the new slot for each old one that is kept."""
        self.memory = {name: each[kept[: len(each)]] for name, each in self.memory.items()}
        self.names = list(compress(self.names, kept))
        self.slot_of = {name: slot for slot, name in enumerate(self.names)}
        self.owner = self.group = self.scope = self.racks = np.zeros(0, np.int64)
        self._seated = self._looked_up = None
        return np.cumsum(kept) - 1
