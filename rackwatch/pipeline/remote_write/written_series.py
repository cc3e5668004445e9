"""From requests of remote write to telemetry. Python runs only for a series that is new."""

from collections.abc import Hashable, Iterator
from itertools import repeat

import numpy as np

from rackwatch.collectors.formats.assembly import Assembler, is_needed
from rackwatch.collectors.formats.numbering import Numbering
from rackwatch.collectors.formats.placement import Naming
from rackwatch.collectors.formats.series import EXPORTER_VITALS, Identity, Samples, Series, identify
from rackwatch.core.aliases import Aliases
from rackwatch.core.arrays import Ints, extended
from rackwatch.core.records import Item
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.remote_write.requests import Request
from rackwatch.pipeline.remote_write.scrapes import Scrapes

SOURCE = "remote_write"

# These carry a node's name without being its readings, so they would speak for a dead one. Our
# own have been round through Prometheus.
_NOT_MACHINES = (
    *EXPORTER_VITALS,
    *("scrape_", "prometheus_", "alertmanager_", "ALERTS", "vm_", "vmagent_", "rackwatch_"),
    *("kube", "container_", "apiserver_", "etcd_", "coredns_"),
)
_SCRAPE_LABELS = ("instance", "job", "prometheus_replica", "replica", "__replica__")
_NEW, _IGNORED = -2, -1
_MOST_IGNORED = 500_000
_SPARE_SERIES = 100_000  # Beyond twice those that are alive, before all are learned again.
_AHEAD_MS = 60_000


def naming(table: Aliases) -> Naming:
    """A request has many nodes' series, so none stands in for one that its labels do not name."""
    return Naming("", table=table, may_be_filtered=False)


def is_wanted(series: Series, table: Aliases) -> bool:
    """Whether it is a reading of some machine that its labels name."""
    if series.name in ("", "up") or series.name.startswith(_NOT_MACHINES):
        return False
    said = identify(*series, table)
    names_plant = not said.gpu and (said.rack or said.cdu)
    return bool(said.node or said.address or names_plant)


class WrittenSeries:
    """The reader of all that Prometheus servers write, in the order in which it came."""

    def __init__(self, table: Aliases, numbering: Numbering) -> None:
        self._table = table
        self._assembler = Assembler(SOURCE, naming(table), is_history=True, numbering=numbering)
        self.ignored = 0
        self._ignored: set[int] = set()
        self._streams: dict[Hashable, int] = {}
        self._followed_ms: Ints = np.empty(0, np.int64)  # For each stream.
        self._forget_series()

    def _forget_series(self) -> None:
        """Every request spells its series out, so they are learned again as they come."""
        self.scrapes = Scrapes()
        self._assembler.learn([])
        self._numbers: dict[int, int] = {}  # By key.
        self._unplaced: dict[int, Series] = {}
        self._placed = 0
        # For each series: its stream, and its place in the assembler's list once it has one.
        self._stream, self._place = np.empty((2, 0), np.int64)

    def take(self, request: Request, number: int, now_ms: int) -> None:
        """`number` is the request's. Raises `InputError`, with nothing taken, for a bad label."""
        keys = request.series_keys()
        own = np.fromiter(map(self._numbers.get, keys, repeat(_NEW)), np.int64, len(keys))
        unknown = np.flatnonzero(own == _NEW).tolist()
        if new := [at for at in unknown if keys[at] not in self._ignored]:
            self._add([keys[at] for at in new], request.series(np.array(new)))
        own[unknown] = [self._numbers.get(keys[at], _IGNORED) for at in unknown]
        samples = request.samples._replace(series=own[request.samples.series])
        is_kept = (samples.series >= 0) & (samples.time_ms >= 0) & (samples.time_ms <= LATEST_MS)
        self.scrapes.hold(samples.take(is_kept), number, now_ms)

    def _add(self, keys: list[int], all_series: list[Series]) -> None:
        if len(self._ignored) > _MOST_IGNORED:
            self._ignored.clear()
        targets, streams = [], []
        for key, series in dict(zip(keys, all_series, strict=True)).items():
            if not is_wanted(series, self._table):
                self._ignored.add(key)
                self.ignored += 1
                continue
            self._unplaced[len(self._numbers)] = series
            self._numbers[key] = len(self._numbers)
            said = identify(*series, self._table)
            machine = said.cluster, said.node or said.address or said.cdu or said.rack
            labels = series.labels
            whose = said.cluster if "instance" in labels else machine
            targets.append((whose, *map(labels.get, _SCRAPE_LABELS)))
            stream = machine, *self._stream_of(series, said)
            streams.append(self._streams.setdefault(stream, len(self._streams)))
        self.scrapes.add_series(targets)
        self._stream = extended(self._stream, streams)
        self._place = extended(self._place, [_NEW] * len(streams))
        unfollowed = len(self._streams) - len(self._followed_ms)
        self._followed_ms = extended(self._followed_ms, [-1] * unfollowed)

    def _stream_of(self, series: Series, said: Identity) -> tuple[Hashable, ...]:
        """A stream's samples must be followed in order, whichever pods or replicas they are from.

        Were an Xid gauge to go back in time, it would seem that the GPU had been reset.
        """
        gpu = said.gpu and (said.gpu.index, said.gpu.uuid, said.gpu.pci)
        return gpu, series.name if is_needed(series.name, self._table) else series.labels.get("job")

    def items(self, now_ms: int, time_ms: int, *, everything: bool = False) -> Iterator[Item]:
        """What is ready. `now_ms` is on the clock that `take` is told, and `time_ms` the date."""
        namesakes = self._assembler.namesakes
        samples = self.scrapes.release(now_ms, everything=everything)
        self._place_new(samples)
        is_crowded = len(self._numbers) > 2 * self.scrapes.awaited + _SPARE_SERIES
        is_outdated = self._assembler.namesakes != namesakes
        yield from self._assemble(samples, time_ms)
        if is_crowded or is_outdated:
            self._place_new(rest := self.scrapes.release(now_ms, everything=True))
            yield from self._assemble(rest, time_ms)
            self._forget_series()

    def _place_new(self, samples: Samples) -> None:
        """Only now, with their scrapes whole, since one series' labels can name another's node."""
        if new := np.unique(samples.series[self._place[samples.series] == _NEW]).tolist():
            self._assembler.add([self._unplaced.pop(number) for number in new])
            self._place[new] = self._placed + np.arange(len(new))
            self._placed += len(new)

    def _assemble(self, samples: Samples, time_ms: int) -> Iterator[Item]:
        stream = self._stream[samples.series]
        is_next = samples.time_ms > self._followed_ms[stream]
        # One time from the future must not put all that follow it in the past.
        np.maximum.at(self._followed_ms, stream, np.minimum(samples.time_ms, time_ms + _AHEAD_MS))
        samples = samples._replace(series=self._place[samples.series])
        if is_next.any():
            yield from self._assembler.items(samples.take(is_next))
        if not is_next.all():
            yield from self._assembler.overtaken_items(samples.take(~is_next))
