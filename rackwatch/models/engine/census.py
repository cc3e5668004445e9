"""What each node has: how many GPUs and ports, and whether its versions are its rack's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.devices import owner_of
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.table import OWNERS, Table

# When a GPU first reported, or a port was first up. Its first word makes it outlast a `clear`.
JOINED_S = "judged joined_s"

_LEAST_ALIKE = 3
_NEARLY_ALL = 0.75


class Count(NamedTuple):
    """Grids over some owners and seconds, of their devices of one kind."""

    devices: Floats
    first_s: Floats  # When the first of them joined.
    last_s: Floats  # When the latest so far did.


def note_joined(table: Table, slots: Ints, time_ms: Ints) -> None:
    joined_s = table.column(JOINED_S)
    if (new := np.isnan(joined_s[slots])).any():
        np.fmin.at(joined_s, slots[new], -(-time_ms[new] // 1000))


@dataclass
class Census:
    """A view of the nodes' parts and versions. Make a new one when versions or places change."""

    tables: Mapping[str, Table]
    identities: Identities
    owners: int = 0  # How many there were when it was made.

    def count(self, kind: str, owners: Ints, steps_s: Ints) -> Count:
        table, shape = self.tables.get(kind) or Table(kind), (len(steps_s), len(owners))
        column_of = np.full(len(self.tables[OWNERS].names), -1)
        column_of[owners] = np.arange(len(owners))
        joined_s, column = table.column(JOINED_S)[: len(table.owner)], column_of[table.owner]
        here = (joined_s <= steps_s[-1]) & (column >= 0)
        joined_s, column = joined_s[here], column[here]
        cells = np.searchsorted(steps_s, joined_s) * len(owners) + column
        joins = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        first_s, last_s = np.full(len(owners), np.inf), np.zeros(joins.size)
        np.minimum.at(first_s, column, joined_s)
        np.maximum.at(last_s, cells, joined_s)
        last_s = np.maximum.accumulate(last_s.reshape(shape))
        return Count(joins.cumsum(axis=0).astype(float), first_s, last_s)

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
