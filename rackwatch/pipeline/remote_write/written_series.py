"""From requests of remote write to telemetry. Python runs only for a series that is new."""

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from itertools import compress

import numpy as np

from rackwatch.collectors.formats.assembly import Assembler, is_needed
from rackwatch.collectors.formats.numbering import Numbering
from rackwatch.collectors.formats.placement import Naming, by_origin
from rackwatch.collectors.formats.series import EXPORTER_VITALS, Identity, Samples, Series, identify
from rackwatch.core.aliases import Aliases
from rackwatch.core.arrays import Ints, alike, extended_at, grouped, numbered
from rackwatch.core.records import Item
from rackwatch.core.times import LATEST_MS
from rackwatch.pipeline.remote_write.keys import ABSENT, KeyTable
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
_UNPLACED = -1
_MOST_IGNORED = 500_000
_SPARE_SERIES = 100_000  # Beyond twice those that are alive, before all are learned again.
_AHEAD_MS = 60_000


def naming(table: Aliases) -> Naming:
    """A request has many nodes' series, so none stands in for one that its labels do not name."""
    return Naming("", table=table, may_be_filtered=False)


def is_wanted(series: Series, table: Aliases) -> bool:
    """Whether it is a reading of some machine that its labels name."""
    return _is_reading(series.name) and _names_machine(identify(*series, table))


@lru_cache(maxsize=4096)
def _is_reading(name: str) -> bool:
    return name not in ("", "up") and not name.startswith(_NOT_MACHINES)


def _names_machine(said: Identity) -> bool:
    names_plant = not said.gpu and (said.rack or said.cdu)
    return bool(said.node or said.address or names_plant)


def _machine(said: Identity) -> Hashable:
    return said.cluster, said.node or said.address or said.cdu or said.rack


def _target(labels: dict[str, str], said: Identity) -> Hashable:
    whose = said.cluster if "instance" in labels else _machine(said)
    return whose, *map(labels.get, _SCRAPE_LABELS)


def _stream(needed_name: str, labels: dict[str, str], said: Identity) -> Hashable:
    """A stream's samples must be followed in order, whichever pods or replicas they are from.

    Were an Xid gauge to go back in time, it would seem that the GPU had been reset.
    """
    gpu = said.gpu and (said.gpu.index, said.gpu.uuid, said.gpu.pci)
    return _machine(said), gpu, needed_name or labels.get("job")


class WrittenSeries:
    """The reader of all that Prometheus servers write, in the order in which it came."""

    def __init__(self, table: Aliases, numbering: Numbering) -> None:
        self._table = table
        # dcgm-exporter has a few uncatalogued metrics, which would double the frames and rows.
        self._assembler = Assembler(
            SOURCE, naming(table), is_history=True, numbering=numbering, packs_gpus=True
        )
        self.ignored = 0
        self._ignored = KeyTable()
        self._streams: dict[Hashable, int] = {}
        self._followed_ms: Ints = np.empty(0, np.int64)  # For each stream.
        self._forget_series()

    def _forget_series(self) -> None:
        """Every request spells its series out, so they are learned again as they come."""
        self.scrapes = Scrapes()
        self._assembler.learn([])
        self._numbers = KeyTable()
        self._unplaced: dict[int, Series] = {}
        self._placed = 0
        # For each series: its stream, and its place in the assembler's list once it has one.
        self._stream, self._place = np.empty((2, 0), np.int64)

    def take(
        self, request: Request, series_at: Callable[[Ints], list[Series]], number: int, now_ms: int
    ) -> None:
        """`number` is the request's. Raises `InputError`, with nothing taken, for a bad label."""
        keys, hints, numbers = request.keys, request.hints, self._numbers
        own = numbers.find(keys) if hints is None else numbers.find_by_hints(keys, hints)
        unknown = (own == ABSENT).nonzero()[0]
        if len(unknown) and len(new := unknown[self._ignored.find(keys[unknown]) == ABSENT]):
            new = new[alike(keys[new])[0]]
            series = series_at(new)
            is_reading = np.array([_is_reading(each.name) for each in series])
            self._ignore(keys[new[~is_reading]])
            self._add(keys[new[is_reading]], list(compress(series, is_reading)))
            own[unknown] = self._numbers.find(keys[unknown])
        samples = request.samples._replace(series=own[request.samples.series])
        is_kept = (samples.series >= 0) & (samples.time_ms >= 0) & (samples.time_ms <= LATEST_MS)
        self.scrapes.hold(samples if is_kept.all() else samples.take(is_kept), number, now_ms)

    def _add(self, keys: Ints, all_series: list[Series]) -> None:
        names: dict[str, int] = {}
        name = numbered([each.name for each in all_series], names)
        examples, origin = by_origin(all_series, self._table)
        origins = [(each.labels, identify(*each, self._table)) for each in examples]
        wanted = np.array([_names_machine(said) for _, said in origins], bool)[origin]
        self._ignore(keys[~wanted])
        name, origin, count = name[wanted], origin[wanted], len(self._numbers)
        self._numbers.add(keys[wanted], count + np.arange(len(name)))
        self._unplaced.update(enumerate(compress(all_series, wanted.tolist()), count))
        self._place = extended_at(self._place, count, np.full(len(name), _UNPLACED))

        needed = [each if is_needed(each, self._table) else "" for each in names]
        firsts, like = alike(origin, numbered(needed, {})[name])
        pairs = list(zip(origin[firsts].tolist(), name[firsts].tolist(), strict=True))
        self.scrapes.add_series([_target(*origins[at]) for at, _ in pairs], like)
        streams = (_stream(needed[own], *origins[at]) for at, own in pairs)
        followed = len(self._streams)
        self._stream = extended_at(self._stream, count, numbered(streams, self._streams)[like])
        unfollowed_ms = np.full(len(self._streams) - followed, -1)
        self._followed_ms = extended_at(self._followed_ms, followed, unfollowed_ms)

    def _ignore(self, keys: Ints) -> None:
        if len(self._ignored) > _MOST_IGNORED:
            self._ignored = KeyTable()
        self._ignored.add(keys, 0)
        self.ignored += len(keys)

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
        if self._unplaced and len(new := samples.series[self._place[samples.series] == _UNPLACED]):
            new = new[grouped(new)[0]]
            self._assembler.add(list(map(self._unplaced.pop, new.tolist())))
            self._place[new] = self._placed + np.arange(len(new))
            self._placed += len(new)

    def _assemble(self, samples: Samples, time_ms: int) -> Iterator[Item]:
        stream = self._stream[samples.series]
        is_next = samples.time_ms > self._followed_ms[stream]
        # One time from the future must not put all that follow it in the past.
        np.maximum.at(self._followed_ms, stream, np.minimum(samples.time_ms, time_ms + _AHEAD_MS))
        samples = samples._replace(series=self._place[samples.series])
        if is_next.any():
            yield from self._assembler.items(samples if is_next.all() else samples.take(is_next))
        if not is_next.all():
            yield from self._assembler.overtaken_items(samples.take(~is_next))
