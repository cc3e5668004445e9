"""Everything that the detectors remember, which is what a checkpoint holds."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from rackwatch.core.devices import gpu_name, owner_of
from rackwatch.core.findings import Renewal
from rackwatch.core.records import Event, Inventory
from rackwatch.models.engine.dating import WaitingRoom
from rackwatch.models.engine.hysteresis import REASSERT_S, Episode
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.intake import JUDGED, JUDGED_STEP_S, Rows
from rackwatch.models.engine.repeats import Repeats
from rackwatch.models.engine.table import OWNERS, RACKS, Table
from rackwatch.models.engine.window import HEARD_S, RESTING
from rackwatch.models.jobs.memory import JobMemory

MAX_AHEAD_MS = 60_000  # A tick from further ahead is from a wrong clock.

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
    undated: WaitingRoom = field(default_factory=WaitingRoom)
    repeats: Repeats = field(default_factory=Repeats)
    unexplained: dict[str, Event] = field(default_factory=dict)  # Kernel lines, by their shape.
    metric_ticks: dict[str, dict[str, int]] = field(default_factory=dict)  # When each last came.
    jobs: JobMemory = field(default_factory=JobMemory)

    def table(self, kind: str) -> Table:
        if kind not in self.tables:
            self.tables[kind] = Table(kind)
        return self.tables[kind]

    def unlocate(self) -> None:
        """Has every device placed again before it is next judged.

        Its settings may then be new, so no metric stays at rest.
        """
        for table in self.tables.values():
            table.places.clear()
            for name in [name for name in table.memory if name.startswith(RESTING)]:
                del table.memory[name]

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
        return [(each, slot) for each in self.episodes_of(kind) for slot in slots & each.keys()]

    def episodes_of(self, kind: str) -> list[dict[int, Episode]]:
        return [each for key, each in self.episodes.items() if key.split(" ")[1] == kind]

    def remove(self, kind: str, names: Collection[str]) -> None:
        """Drops devices altogether, which renumbers the rest."""
        table = self.table(kind)
        kept = np.array([name not in names for name in table.names], bool) if names else None
        if kept is None or kept.all():
            return
        new_slot = table.keep(kept)
        for episodes in self.episodes_of(kind):
            moved = {int(new_slot[slot]): each for slot, each in episodes.items() if kept[slot]}
            episodes.clear()
            episodes.update(moved)
        for i, rows in enumerate(self.waiting):
            if rows.schema.kind == kind:
                rows = rows.take(kept[rows.slot])
                self.waiting[i] = replace(rows, slot=new_slot[rows.slot])
        self.unlocate()

    def remove_owners(self, owners: Collection[str]) -> None:
        """Drops nodes, racks or CDUs, with their devices."""
        if owners:
            for kind, table in list(self.tables.items()):
                self.remove(kind, {name for name in table.names if owner_of(name) in owners})
            self.identities.forget_nodes(owners)

    def rewind(self, now_ms: int) -> None:
        """Drops whatever was judged beyond this time, by a clock that has since been set back."""
        for kind, table in list(self.tables.items()):
            ahead = table.column(JUDGED_STEP_S) * 1000 > now_ms + MAX_AHEAD_MS
            if kind not in (OWNERS, RACKS):
                self.remove(kind, {table.names[slot] for slot in np.flatnonzero(ahead)})
        # The owners stay, so that one which never speaks again is still found silent.
        for kind in (OWNERS, RACKS):
            self.forget(kind, self.table(kind).names)
            self.table(kind).memory.clear()
        self.table(OWNERS).column(HEARD_S)[:] = self.tick_s = now_ms // 1000
        self.clears.clear()
        self.cleared_ms.clear()
        self.jobs.judged.clear()  # Their findings lapse.
        self.jobs.beat_s = 0
        self.reassert()  # The controller doubts what it knows of an owner that is met again.

    def reassert(self) -> None:
        """Has every condition that holds reported again at its next reading."""
        for episodes in self.episodes.values():
            for episode in episodes.values():
                if episode.asserted_s is not None:
                    episode.asserted_s -= REASSERT_S
