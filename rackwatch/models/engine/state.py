"""Everything that the detectors remember, which is what a checkpoint holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from rackwatch.core.devices import gpu_name, owner_of
from rackwatch.core.findings import Renewal
from rackwatch.core.records import Event, Inventory
from rackwatch.models.engine.hysteresis import Episode
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.intake import JUDGED, Rows
from rackwatch.models.engine.table import Table
from rackwatch.models.engine.window import HEARD_S

_REPEATS_MS = 30 * 86_400_000  # How long a clear is remembered, to know a repeat of it.


@dataclass(slots=True)
class State:
    """The detectors' memory of one stream: baselines, episodes, and what waits to be judged."""

    tables: dict[str, Table] = field(default_factory=dict)
    waiting: list[Rows] = field(default_factory=list)
    swaps: list[Renewal] = field(default_factory=list)
    # By "rule kind signal", then by slot.
    episodes: dict[str, dict[int, Episode]] = field(default_factory=dict)
    identities: Identities = field(default_factory=Identities)
    ticks: int = 0
    tick_s: int = 0
    clears: list[Event] = field(default_factory=list)  # Those that samples have yet to reach.
    cleared_ms: dict[str, int] = field(default_factory=dict)  # The latest, by target.

    def table(self, kind: str) -> Table:
        if kind not in self.tables:
            self.tables[kind] = Table(kind)
        return self.tables[kind]

    def unlocate(self) -> None:
        """Has every device placed again before it is next judged."""
        for table in self.tables.values():
            table.places.clear()

    def take(self, until_s: int, max_ticks: int | None = None) -> list[Rows]:
        """Removes the waiting rows up to a time, and those that have waited long enough."""
        due: list[Rows] = []
        waiting: list[Rows] = []
        for rows in self.waiting:
            waited = max_ticks is not None and self.ticks - rows.tick >= max_ticks
            ready = (rows.time_ms <= until_s * 1000) | waited
            due += [rows.take(ready)] if ready.any() else []
            waiting += [] if ready.all() else [rows.take(~ready)]
        self.waiting = waiting
        return due

    def expect(self, inventory: Inventory) -> None:
        """Counts a GPU that has never reported as missing from now."""
        table = self.table("gpu")
        indexes = (gpu.index for gpu in inventory.gpus if gpu.index is not None)
        slots = table.slots([gpu_name(inventory.node, index) for index in indexes])
        heard_s = table.column(HEARD_S)
        heard_s[slots[np.isnan(heard_s[slots])]] = inventory.time_ms // 1000

    def forget(self, kind: str, names: Iterable[str]) -> None:
        """Drops devices' baselines and episodes, but not how far they have been judged."""
        for episodes, slot in self._unlearn(kind, names):
            del episodes[slot]

    def note_clear(self, clear: Event) -> None:
        """Has it wait for its time, unless it is a repeat."""
        if clear.time_ms > self.cleared_ms.get(clear.device, -1):
            recent = self.cleared_ms.items()
            self.cleared_ms = {n: ms for n, ms in recent if ms > clear.time_ms - _REPEATS_MS}
            self.cleared_ms[clear.device] = clear.time_ms
            self.clears.append(clear)

    def start_afresh(self, clear: Event) -> None:
        """Forgets a device, or all that is in a node or a rack, because a person has mended it.

        An episode stays if the controller still holds its finding, which only it can withdraw.
        """
        target = self.identities.usual_name(clear.device)
        for kind, table in self.tables.items():
            placed = zip(table.names, table.places, strict=False)
            names = {name for name, place in placed if place.rack == target}
            names.update(name for name in table.names if target in (name, owner_of(name)))
            for episodes, slot in self._unlearn(kind, names):
                name, asserted_s = table.names[slot], episodes[slot].asserted_s
                named = clear.device in (name, owner_of(name))
                if asserted_s is None or (named and asserted_s * 1000 <= clear.time_ms):
                    del episodes[slot]

    def _unlearn(self, kind: str, names: Iterable[str]) -> list[tuple[dict[int, Episode], int]]:
        """Drops devices' baselines, and says where their episodes are."""
        table = self.table(kind)
        slots = {table.slot_of[name] for name in names if name in table.slot_of}
        for name in table.memory:
            if not name.startswith(JUDGED):
                table.column(name)[list(slots)] = np.nan
        own = (each for key, each in self.episodes.items() if key.split(" ")[1] == kind)
        return [(episodes, slot) for episodes in own for slot in slots & episodes.keys()]
