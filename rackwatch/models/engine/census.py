"""What each node has: how many GPUs and ports, and whether its versions are its rack's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.devices import owner_of
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.intake import Rows
from rackwatch.models.engine.table import OWNERS, Table

# When a GPU first reported, or a port was first up. Its first word makes it outlast a `clear`.
JOINED_S = "judged joined_s"
_CHOSEN = "judged chosen"  # It came from a source that may have left some of its node's out.

_LEAST_ALIKE = 3
_NEARLY_ALL = 0.75


class Count(NamedTuple):
    """Grids over some owners and seconds, of their devices of one kind."""

    devices: Floats
    first_s: Floats  # When the first of them joined.
    last_s: Floats  # When the latest so far did.
    ever: Ints  # With those that a replay knows to come later.


def note_parts(table: Table, rows: Rows, time_ms: Ints) -> None:
    """Notes the GPUs and ports that are new in these rows, which count from `time_ms`."""

    def says(metric: str) -> Bools:
        column = rows.schema.columns.get(metric)
        return np.zeros(len(time_ms), bool) if column is None else rows.values[:, column] > 0

    joined_s = table.column(JOINED_S)
    new = np.isnan(joined_s[rows.slot]) & (table.kind == "gpu" or says("up"))
    if new.any():
        np.fmin.at(joined_s, rows.slot[new], -(-time_ms[new] // 1000))
    # A query for jobs leaves out the idle GPUs, and an exporter those with no MIG slices.
    chosen = says("job_gpus") | (rows.schema.source != "nvml" and says("mig_instances"))
    if chosen.any():
        table.column(_CHOSEN)[rows.slot[chosen]] = 1


@dataclass
class Census:
    """A view of the nodes' parts and versions. Make a new one when versions or places change."""

    tables: Mapping[str, Table]
    identities: Identities
    owners: int = 0  # How many there were when it was made.

    # By kind: the last count, and all that it was made from.
    _counted: dict[str, tuple[list[bytes], Count]] = field(default_factory=dict)

    def count(self, kind: str, owners: Ints, steps_s: Ints) -> Count:
        table = self.tables.get(kind) or Table(kind)
        joined_s = table.column(JOINED_S)
        if len(steps_s) > 1 or np.count_nonzero(joined_s > steps_s[0]):
            return self._count(table, owners, steps_s)
        chosen = table.memory.get(_CHOSEN, joined_s[:0])
        facts = [each.tobytes() for each in (owners, table.owner, joined_s, chosen)]
        if kind not in self._counted or self._counted[kind][0] != facts:
            self._counted[kind] = facts, self._count(table, owners, steps_s)
        return self._counted[kind][1]

    def _count(self, table: Table, owners: Ints, steps_s: Ints) -> Count:
        shape = len(steps_s), len(owners)
        column_of = np.full(len(self.tables[OWNERS].names), -1)
        column_of[owners] = np.arange(len(owners))
        if _CHOSEN in table.memory:  # Their nodes cannot be counted.
            column_of[table.owner[table.column(_CHOSEN)[: len(table.owner)] > 0]] = -1
        joined_s, column = table.column(JOINED_S)[: len(table.owner)], column_of[table.owner]
        ever = np.bincount(column[column >= 0], minlength=len(owners))
        here = (joined_s <= steps_s[-1]) & (column >= 0)
        joined_s, column = joined_s[here], column[here]
        cells = np.searchsorted(steps_s, joined_s) * len(owners) + column
        joins = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        first_s, last_s = np.full(len(owners), np.inf), np.zeros(joins.size)
        np.minimum.at(first_s, column, joined_s)
        np.maximum.at(last_s, cells, joined_s)
        last_s = np.maximum.accumulate(last_s.reshape(shape))
        return Count(joins.cumsum(axis=0).astype(float), first_s, last_s, ever)

    @cached_property
    def odd_versions(self) -> dict[str, dict[str, str]]:
        """For "driver" and "firmware", the nodes that differ from their racks, and how."""
        firmware: dict[str, set[str]] = defaultdict(set)
        for device, version in self.identities.firmware.items():
            firmware[owner_of(device)].add(version)
        listed = {node: ", ".join(sorted(each)) for node, each in firmware.items()}
        return {
            "driver": dict(self._odd(self.identities.drivers)),
            "firmware": dict(self._odd(listed)),
        }

    def _odd(self, versions: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Only nodes with one model of GPU are compared."""
        owners = self.tables[OWNERS]
        models = {owner_of(device): card.model for device, card in self.identities.cards.items()}
        peers: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node, place in zip(owners.names, owners.places, strict=False):
            if place.rack and node in versions:
                peers[place.rack, models.get(node, "")].append(node)
        for (rack, _), nodes in peers.items():
            [(usual, count)] = Counter(map(versions.__getitem__, nodes)).most_common(1)
            if count >= max(_LEAST_ALIKE, _NEARLY_ALL * len(nodes)):
                others = f"where {count} of the {len(nodes)} nodes of {rack} have {usual}"
                yield from ((n, f"{versions[n]}, {others}") for n in nodes if versions[n] != usual)
