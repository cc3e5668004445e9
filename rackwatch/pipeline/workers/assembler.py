"""Turns the requests of remote write into frames, and appends those to the telemetry log."""

import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rackwatch.collectors.formats.numbering import Numbering
from rackwatch.core.aliases import aliases
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError
from rackwatch.core.records import Gpu, Item, from_json, to_json
from rackwatch.core.settings.site import Site
from rackwatch.pipeline.ingest import Ingest
from rackwatch.pipeline.log.protocol import Log, Record
from rackwatch.pipeline.remote_write.written import RequestCache, Written
from rackwatch.pipeline.remote_write.written_series import WrittenSeries

logger = logging.getLogger(__name__)

RELEASE_EVERY_MS = 1000
COMMIT_EVERY_MS = 10_000
RELEARN_MS = 150_000  # Two scrapes, at the slowest interval that anyone uses for GPUs.

_PROGRESS, _SLOTS = "assembler", "assembler-slots"
_LONGEST_STEP_MS = 2000
_BATCH_SAMPLES, _MOST_HELD = 500_000, 5_000_000
_REMEMBERED_BODIES = 20_000


@dataclass(frozen=True, slots=True)
class _Progress:
    """Every request before this one has become telemetry."""

    offset: int = 0
    arrived_ms: int = 0  # The latest of theirs. It shows when a new log's offsets begin again.
    version: int = 1


@dataclass(frozen=True, slots=True)
class _Slots:
    """By node, the GPUs that its exporter now numbers otherwise, as after it has lost one."""

    gpus: dict[str, tuple[Gpu, ...]]
    version: int = 1


class AssemblerWorker:
    """The worker that joins the series of remote write. Of several, one is active.

    It saves little. The log keeps the last few scrapes, and after a restart it reads those
    again in silence, so that it knows an Xid that is new from one that was always there.
    """

    def __init__(
        self,
        log: Log,
        ingest: Ingest,
        site: Site,
        clock_ms: Callable[[], int] = service_ms,
        cache: RequestCache | None = None,
    ) -> None:
        """`cache` is the door's, if that is in this process."""
        self._cache = cache or RequestCache()
        self._log, self._ingest, self._clock_ms = log, ingest, clock_ms
        self._aliases = aliases(*site.server.mappings)
        self._reader = log.reader("series", "assembler")
        self._polled: deque[Record] = deque()
        self._due: list[Item] = []
        self._waiting = 0
        self._start()

    def _start(self) -> None:
        self._renumber({})
        self._polled.clear()
        self._partition: int | None = None
        self._done = self._read = _Progress()
        self._slots = _Slots({})
        self._is_relearning = False
        self._arrivals: deque[tuple[int, int]] = deque()  # Some requests' offsets and times.
        self._bodies: dict[int, None] = {}
        # Time as the waiting samples feel it. An outage or a jump of the clock hardly moves it.
        self._now_ms = self._released_ms = self._committed_ms = self._seen_ms = 0
        self._unreleased = 0

    def _renumber(self, known: Mapping[str, Sequence[Gpu]]) -> None:
        self._numbering = Numbering(known)
        self._series = WrittenSeries(self._aliases, self._numbering)

    @property
    def ignored_series(self) -> int:
        return self._series.ignored

    def lag(self) -> int:
        return self._reader.lag() + len(self._polled) + self._waiting

    def step(self) -> None:
        self._pass_on()
        if not self._polled:
            self._poll()
        while self._polled and self._unreleased < _BATCH_SAMPLES:
            self._take(self._polled[0])
            self._waiting = 1
            self._polled.popleft()
        is_due = self._now_ms - self._released_ms >= RELEASE_EVERY_MS
        if self._waiting and (is_due or self._unreleased >= _BATCH_SAMPLES):
            self._release()
            self._pass_on()
        if self._now_ms - self._committed_ms >= COMMIT_EVERY_MS:
            self._commit()

    def close(self) -> None:
        try:
            self._pass_on()
            self._commit()
        finally:
            self._reader.close()

    def _poll(self) -> None:
        polled = self._reader.poll(0.5)
        if self._partition not in (None, *self._reader.partitions()):
            self._start()  # Another may move the log on meanwhile.
        for partition, records in polled.items():
            self._polled += records
            self._partition = partition
        if not polled and not self._is_relearning:
            self._reach(self._clock_ms())

    def _reach(self, time_ms: int) -> None:
        longest_ms = RELEARN_MS if self._is_relearning else _LONGEST_STEP_MS
        self._now_ms += min(max(time_ms - self._seen_ms, 0), longest_ms)
        self._seen_ms = time_ms

    def _take(self, record: Record) -> None:
        if not self._read.offset:
            saved = self._log.load(_PROGRESS)
            self._done = from_json(_Progress, saved) if saved else _Progress()
            saved = self._log.load(_SLOTS)
            self._slots = from_json(_Slots, saved) if saved else _Slots({})
            self._renumber(self._slots.gpus)
        try:
            self._read_request(record, Written.unpack(record.value))
        except InputError as error:
            self._log.set_aside(record.value, str(error))
        except Exception as error:  # noqa: BLE001
            self._recover(record.value, error)
        self._read = _Progress(record.offset + 1, max(self._read.arrived_ms, self._seen_ms))

    def _read_request(self, record: Record, written: Written) -> None:
        done = self._done
        is_done = record.offset < done.offset and written.arrived_ms <= done.arrived_ms
        if self._is_relearning and not is_done:
            self._end_relearning()
        self._is_relearning = is_done
        self._reach(written.arrived_ms)
        if not self._arrivals or abs(written.arrived_ms - self._arrivals[-1][1]) >= 1000:
            self._arrivals.append((record.offset, written.arrived_ms))
        request = self._cache.take(written)
        # A repeat would be joined with other samples than at first, and so be stored anew.
        if (body := hash(written.body)) not in self._bodies:
            self._series.take(request, written.series, record.offset, self._now_ms)
            self._unreleased += len(request.samples.series)
            self._bodies[body] = None
            if len(self._bodies) > _REMEMBERED_BODIES:
                del self._bodies[next(iter(self._bodies))]
        if is_done and record.offset + 1 == done.offset:
            self._end_relearning()

    def _end_relearning(self) -> None:
        """A scrape that is not whole yet is passed on later, just as it was before."""
        self._release()
        self._is_relearning = False

    def _release(self) -> None:
        everything = self._series.scrapes.count > _MOST_HELD
        items: list[Item] = []
        try:
            items += self._series.items(self._now_ms, self._clock_ms(), everything=everything)
        except Exception as error:  # noqa: BLE001
            self._recover(b"", error)
        self._due += () if self._is_relearning else items
        self._released_ms, self._unreleased = self._now_ms, 0

    def _recover(self, record: bytes, error: Exception) -> None:
        """A bug costs the scrapes that wait. To stop would be to meet it again at every start."""
        logger.error("the assembler starts afresh", exc_info=error)
        self._renumber(self._numbering.unusual)
        self._log.set_aside(record, f"remote write lost the scrapes that waited: {error!r}")

    def _pass_on(self) -> None:
        if self._due:
            self._ingest.relay(self._due)
            self._due = []
        self._waiting = min(1, self._series.scrapes.count)

    def _commit(self) -> None:
        """It is called only when all that has been released is in the telemetry log."""
        oldest = self._series.scrapes.oldest_request
        offset = self._read.offset if oldest is None else oldest
        if self._partition is not None and not self._is_relearning and offset != self._done.offset:
            if (slots := _Slots(self._numbering.unusual)) != self._slots:
                self._log.save(_SLOTS, to_json(slots))
                self._slots = slots
            self._log.save(_PROGRESS, to_json(done := _Progress(offset, self._read.arrived_ms)))
            self._done, arrivals = done, self._arrivals
            until_ms = next((ms for at, ms in reversed(arrivals) if at <= offset), 0) - RELEARN_MS
            while len(arrivals) > 1 and arrivals[1][1] <= until_ms:
                arrivals.popleft()
            self._reader.commit({self._partition: min(offset, arrivals[0][0]) if arrivals else 0})
        self._committed_ms = self._now_ms
