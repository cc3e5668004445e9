"""One node's labelled series from reading to reading, and what is new in them."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from rackwatch.collectors.formats.assembly import Assembler
from rackwatch.collectors.formats.placement import Naming
from rackwatch.collectors.formats.series import Samples, Series, identify
from rackwatch.collectors.formats.xid_gauge import is_xid_gauge
from rackwatch.core.aliases import Aliases
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.records import Gpu, Item

UNSTAMPED = -1  # The time of a sample that came without one.

_Key = tuple[str, str]  # A series' name and labels.


class Feed:
    """One node's labelled series from reading to reading, and what is new in them.

    An exporter repeats its last values until it has new ones, and for ever if it has lost them.

    Repeats are judged by the node. One idle GPU's values can stand still, and to hold back only
    those would make it look lost.
    """

    def __init__(
        self,
        source: str,
        node: str,
        table: Aliases,
        stale_after_s: float | None,
        may_be_filtered: bool = False,
    ) -> None:
        self._node, self._table, self._stale_after_s = node, table, stale_after_s
        naming = Naming(node, overrides_node=True, table=table, may_be_filtered=may_be_filtered)
        self._assembler = Assembler(source, naming)
        self._moved_ms = 0  # When a GPU's value last changed.
        self._keys: list[_Key] = []
        self._gauges: dict[Gpu | None, Series] = {}  # Each GPU's Xid gauge.
        self._cleared = 0  # How many gauges have gone. The assembler lists them after the rest.
        # For each series:
        self.every_series: Ints = np.empty(0, np.int64)  # `items` is quickest with this very one.
        self._of_gpu: Bools = np.empty(0, bool)
        self._last_ms: Ints = np.empty(0, np.int64)
        self._last_values: Floats = np.empty(0)

    def learn(self, series: Sequence[Series]) -> None:
        """Replaces the list of series. Those that stay keep their last samples."""
        shared = {id(each.labels): each.labels for each in series}
        texts = {at: str(labels) for at, labels in shared.items()}
        keys = [(sys.intern(name), texts[id(labels)]) for name, labels in series]
        before = {key: number for number, key in enumerate(self._keys)}
        old = np.array([before.get(key, -1) for key in keys], np.int64)
        self._keys, self.every_series = keys, np.arange(len(keys))
        self._last_ms = np.append(self._last_ms, UNSTAMPED)[old]
        self._last_values = np.append(self._last_values, -np.inf)[old]

        alike = {labels: each for (_, labels), each in zip(keys, series, strict=True)}
        gpu_of = {labels: identify(*each, self._table).gpu for labels, each in alike.items()}
        gpus = [gpu_of[labels] for _, labels in keys]
        self._of_gpu = np.array([gpu is not None for gpu in gpus], bool)

        # The Xid gauge goes when DCGM restarts. Call that zero, or the code's return is missed.
        gauges = {g: each for g, each in zip(gpus, series, strict=True) if is_xid_gauge(each.name)}
        gone = [each for g, each in self._gauges.items() if g in gpus and g not in gauges]
        # A GPU that has left the page, as a lost one does, may come back without its gauge.
        away = {g: each for g, each in self._gauges.items() if g not in gpus}
        self._gauges, self._cleared = away | gauges, len(gone)
        self._assembler.learn([*series, *gone])

    def is_frozen(self, now_ms: int) -> bool:
        return now_ms - self._moved_ms > 1000 * (self._stale_after_s or math.inf)

    def items(self, samples: Samples, now_ms: int) -> list[Item]:
        """Whatever these samples say that has not been said."""
        new = self._fresh(samples, now_ms)
        if not len(new.series):
            return []
        if cleared := self._cleared:
            self._cleared = 0
            new = Samples(
                np.append(new.series, len(self._keys) + np.arange(cleared)),
                np.append(new.time_ms, np.full(cleared, new.time_ms.max())),
                np.append(new.values, np.zeros(cleared)),
            )
        items = list(self._assembler.items(new))
        self._assembler.expect_again(new)
        return items

    def _fresh(self, samples: Samples, now_ms: int) -> Samples:
        """Those that are no repeats, each with a time."""
        series, time_ms, values = samples
        own = slice(None) if series is self.every_series else series
        of_gpu = self._of_gpu[own]
        # As bytes, a NaN is the same as the NaN before it.
        now, last = values[of_gpu].tobytes(), self._last_values[own][of_gpu].tobytes()
        moved = self._stale_after_s is None or not now or now != last
        if moved:
            self._moved_ms = now_ms
        # A stamp that steps back is new too: someone has mended a clock.
        is_fresh = time_ms != self._last_ms[own]
        self._last_ms[own], self._last_values[own] = time_ms, values
        if self.is_frozen(now_ms):
            is_fresh[:] = False
        if len(unstamped := (time_ms == UNSTAMPED).nonzero()[0]):
            samples = Samples(series, time_ms := time_ms.copy(), values)
            time_ms[unstamped], is_fresh[unstamped] = now_ms, moved
        return samples if np.count_nonzero(is_fresh) == len(is_fresh) else samples.take(is_fresh)
