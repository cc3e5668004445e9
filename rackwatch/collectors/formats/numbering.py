"""Gives each GPU in a stream of readings the number under which it was first seen."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rackwatch.collectors.gpu_slots import Slots
from rackwatch.core.arrays import Ints, alike, looked_up
from rackwatch.core.records import Gpu

Card = tuple[str, Gpu]  # A node, and one of its GPUs as some readings name it.

_SWEEP_MS = 5000  # The longest that a tool takes to read all of a node's GPUs.


class Numbering:
    """The slots of every node in one stream of readings."""

    def __init__(self, known: Mapping[str, Sequence[Gpu]] | None = None) -> None:
        """`known` is an earlier one's `unusual`."""
        slots = {node: Slots(gpus) for node, gpus in (known or {}).items()}
        self._nodes: dict[str, Slots] = defaultdict(Slots, slots)

    @property
    def unusual(self) -> dict[str, tuple[Gpu, ...]]:
        """The GPUs of the nodes whose next readings would not give the same numbers again."""
        nodes = self._nodes.items()
        return {node: own.gpus for node, own in nodes if not own.follows_its_source and own.gpus}

    def find(self, node: str, name: str) -> int | None:
        """The number of the node's GPU with this PCI address or UUID."""
        return self._nodes[node].find(name)

    def numbers(
        self, cards: Sequence[Card | None], new: Collection[int], card: Ints, time_ms: Ints
    ) -> dict[int, int]:
        """The numbers of the `new` places in `cards`, given each reading's place and time.

        Each is settled at its first reading, beside the other GPUs that were read then.
        """
        waiting = {at: each for at in new if (each := cards[at])}
        if not waiting:
            return {}
        nodes = {node: at for at, node in enumerate({node for node, _ in waiting.values()})}
        node = looked_up(card, lambda at: nodes.get(one[0], -1) if (one := cards[at]) else -1)
        rows = np.flatnonzero(node >= 0)
        rows = rows[alike(time_ms[rows], card[rows])[0]]  # A card has many readings at once.
        rows = rows[np.lexsort((time_ms[rows], node[rows]))]
        node, card, time_ms = node[rows], card[rows], time_ms[rows]
        found: dict[int, int] = {}
        for first in np.sort(np.unique(card, return_index=True)[1]).tolist():
            if int(card[first]) in found or not (arrival := waiting.get(int(card[first]))):
                continue
            own = slice(*np.searchsorted(node, [node[first], node[first] + 1]))
            span = slice(*np.searchsorted(time_ms[own], time_ms[first] + np.array([0, _SWEEP_MS])))
            sweep = _first_sweep(card[own][span], time_ms[own][span])
            gpus = {at: each[1] for at in sweep if (each := cards[at])}
            numbers = self._nodes[arrival[0]].number(gpus.values())
            for at in gpus.keys() & waiting.keys():
                found.setdefault(at, numbers[gpus[at]])
        return found


def _first_sweep(card: Ints, time_ms: Ints) -> list[int]:
    """The cards that were read before any was read again, in the order of their readings."""
    _, firsts, which = np.unique(card, return_index=True, return_inverse=True)
    again_ms = time_ms[time_ms > time_ms[firsts][which]]
    if len(again_ms):
        firsts = firsts[time_ms[firsts] < again_ms[0]]
    return [int(each) for each in card[np.sort(firsts)]]
