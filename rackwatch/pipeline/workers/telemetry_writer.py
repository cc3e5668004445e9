"""Moves telemetry from its log into the store."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from rackwatch.core import frames
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import UnavailableError
from rackwatch.core.names import renamed
from rackwatch.core.settings.site import Site
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.topology import Topology
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.store import Store
from rackwatch.pipeline.store.database import HOUR_MS, MINUTE_MS
from rackwatch.pipeline.store.retention import horizon_ms
from rackwatch.pipeline.store.rollup_totals import RollupTotals
from rackwatch.pipeline.workers.hour_roller import HourRoller

logger = logging.getLogger(__name__)

POLL_S = 0.5
FLUSH_MS = 3000  # Large inserts are cheap, and samples must be readable within 10 s.
HEAVY_FLUSH_MS, HEAVY_BYTES = 5000, 2**20  # Under load, fewer parts mean fewer merges.
STEADY_FLUSH_MS, STEADY_FLUSHES = 7000, 10  # A light load's inserts are most of what it costs.
MAX_BUSY_MS = 2000  # Taken off the next wait. More would shrink the inserts of a slow store.
FLUSH_BYTES = 24 * 2**20  # Of frames, which are compressed.
INSERT_BYTES = 64 * 2**20  # Decoded.
QUIET_MS = 5000  # A minute is rolled up once it is over and has had no rows for this long,
MAX_STALE_MS = 2 * MINUTE_MS  # or after this long in any case, since commits wait for it.
ROLLUP_S = 1.5  # At a stretch. A large minute takes longer than new samples can wait.
EVIDENCE_DELAY_MS = HOUR_MS  # Time for late samples and late members to come.
CAUGHT_UP_RECORDS = 10_000  # A few seconds of a large fleet.
MAX_SET_ASIDE = 50  # From one insert.
UPKEEP_MS = MINUTE_MS


@dataclass(slots=True)
class _StaleMinute:
    """A minute whose rollups lack rows that are stored."""

    first_ms: int
    last_ms: int
    devices: set[str] = field(default_factory=set)
    offsets: dict[int, int] = field(default_factory=dict)  # Where a restart must read from.


class TelemetryWriter:
    """The worker that stores telemetry, and keeps its rollups, evidence and retention.

    After `UnavailableError`, call `step` again: nothing is lost or doubled.
    """

    def __init__(
        self,
        log: Log,
        store: Store,
        settings: StoreSettings,
        clock: Callable[[], int] = service_ms,
        unpack: frames.Unpack | None = None,
    ) -> None:
        self.settings = settings
        self.samples_stored = 0
        self.values_rejected = 0
        self.frames_set_aside = 0
        self._log = log
        self._store = store
        self._clock = clock
        self._reader = log.reader("telemetry", "writer")
        self._unpack = unpack
        self._decoder = frames.Decoder(unpack)
        # A frame moves down this list, and leaves a stage only when the next one has it.
        self._buffer: list[bytes] = []
        self._due: list[bytes] = []
        self._refused: deque[tuple[bytes, str]] = deque()
        self._stale: dict[int, _StaleMinute] = {}
        self._rolling: dict[int, _StaleMinute] = {}
        self._rollup_in_progress: Iterator[None] | None = None
        self._totals = RollupTotals()
        self._hours = HourRoller(store)
        self._topology = self._placed = Topology(Site())
        self._listing = self._topology.listing
        self._names: dict[str, str] = {}  # By spelling.
        self._buffer_bytes = 0
        self._buffered_ms = 0
        self._flushes = self._flushed_ms = 0  # How many came with no quiet spell, and the last.
        self._is_behind = False  # Whether the last insert was due for its size alone.
        self._busy_ms = 0  # How long the last checkpoint kept new frames waiting in the log.
        self._buffered_from: dict[int, int] = {}  # The offsets of the first frames not yet stored.
        self._polled_to: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._upkept_ms = 0
        self._evidence_due = False

    def step(self) -> None:
        try:
            if not self._due and not self._refused:  # Otherwise the backlog stays in the log.
                self._poll()
            now_ms = self._clock()
            flush_ms = STEADY_FLUSH_MS if self._flushes >= STEADY_FLUSHES else FLUSH_MS
            flush_ms = flush_ms if self._buffer_bytes < HEAVY_BYTES else HEAVY_FLUSH_MS
            waiting = self._buffer and 0 <= now_ms - self._buffered_ms < flush_ms
            if not waiting or self._buffer_bytes >= FLUSH_BYTES:
                self._is_behind = self._buffer_bytes >= FLUSH_BYTES
                self._checkpoint(now_ms)
                self._busy_ms = min(max(0, self._clock() - now_ms), MAX_BUSY_MS)
        finally:  # Even if writing fails: dropping old data is the way out of a full disk.
            self._keep_up(self._clock())
        # One writer does it for all, and only when new samples and their minutes do not wait.
        if not self._rolling and not self._is_behind and 0 in self._reader.partitions():
            self._hours.step(self._clock())

    def reconfigure(self, site: Site) -> None:
        """Any thread may call this. Retention, evidence and the table of places follow the site."""
        self.settings, self._topology = site.store, Topology(site)

    def lag(self) -> int:
        """Frames that are not yet stored."""
        return self._reader.lag() + len(self._buffer) + len(self._due)

    def close(self) -> None:
        try:
            self._checkpoint(self._clock(), final=True)
        except UnavailableError as error:
            logger.warning("The last frames stay in the log for the next start: %s", error)
        finally:
            self._reader.close()

    def _poll(self) -> None:
        timeout_s = 0 if self._rolling and not self._buffer else POLL_S
        for partition, records in self._reader.poll(timeout_s).items():
            if not records:
                continue
            if not self._buffer:
                self._buffered_ms = self._clock() - self._busy_ms
            values = [record.value for record in records if frames.is_telemetry(record.value)]
            self._buffer += values
            self._buffer_bytes += sum(map(len, values))
            _lower(self._buffered_from, {partition: records[0].offset})
            self._polled_to[partition] = records[-1].offset + 1

    def _checkpoint(self, now_ms: int, final: bool = False) -> None:
        """The order that survives a crash at any point: the log forgets a frame only at the end."""
        began_s = time.monotonic()
        if self._buffer:
            self._flushes, self._flushed_ms = self._flushes + 1, now_ms
        elif now_ms - self._flushed_ms >= FLUSH_MS:
            self._flushes = 0
        self._due += self._buffer
        self._buffer, self._buffer_bytes = [], 0
        # 1. Store the rows.
        while self._due:
            self._write_next(now_ms)
        self._buffered_from = {}
        # 2. Keep what could not be read.
        while self._refused:
            self._log.set_aside(*self._refused[0])
            logger.warning("Set a frame aside: %s", self._refused.popleft()[1])
            self.frames_set_aside += 1
        # 3. Roll up the minutes that are complete, for long enough to keep pace with step 1.
        budget_s = math.inf if final else max(ROLLUP_S, time.monotonic() - began_s)
        while self._rolling or self._begin_rollup(now_ms, final):
            if not self._continue_rollup(budget_s):
                break
        # 4. Commit, up to the first frame of any minute that still waits.
        self._commit()

    def _write_next(self, now_ms: int) -> None:
        """Stores as many of the frames that are due as make one insert."""
        decoded = self._decode_next(now_ms)
        checked = [block.within_bounds() for block in decoded.blocks]
        renames = self._renames(decoded)
        items = [*decoded.records, *(block for block, _ in checked)]
        touched = self._store.write([renamed(item, renames) for item in items], self._totals)
        for minute_ms, devices in touched.items():
            stale = self._stale.setdefault(minute_ms, _StaleMinute(now_ms, now_ms))
            stale.last_ms = now_ms
            stale.devices |= devices
            _lower(stale.offsets, self._buffered_from)
        self._refuse([(self._due[i], str(error)) for i, error in sorted(decoded.refused.items())])
        del self._due[: len(decoded.frames)]
        self.samples_stored += sum(block.sample_count for block, _ in checked)
        self.values_rejected += sum(rejected for _, rejected in checked)

    def _renames(self, decoded: frames.Decoded) -> dict[str, str]:
        """The store is asked about a spelling once in an hour, and after a new site file."""
        listing, spelt = self._topology.listing, decoded.spellings
        if listing is not self._listing:
            self._listing, self._names = listing, {}
        if new := spelt - self._names.keys():
            self._names |= self._store.settle_names(listing, new, decoded.inventories)
        return {each: name for each in spelt if (name := self._names[each]) != each}

    def _decode_next(self, now_ms: int) -> frames.Decoded:
        """Refuses samples for their time only if the store bears the clock out."""
        decode, settings = self._decoder.decode, self.settings
        earliest_ms, latest_ms = settings.earliest_ms(now_ms), settings.latest_ms(now_ms)
        decoded = decode(self._due, INSERT_BYTES, earliest_ms=earliest_ms, latest_ms=latest_ms)
        if not decoded.refused:
            return decoded
        batch = decoded.frames
        held_ms = self._store.sample_times_ms() or self._nearest_ms(batch, now_ms)
        earliest_ms = horizon_ms(held_ms, now_ms, settings.raw_retention_ms, HOUR_MS)
        latest_ms = settings.latest_ms(max([now_ms, *held_ms]))
        doubted = list(decoded.refused)
        again = decode([batch[i] for i in doubted], earliest_ms=earliest_ms, latest_ms=latest_ms)
        decoded.blocks += again.blocks
        decoded.refused = {doubted[i]: error for i, error in again.refused.items()}
        # Of a frame that is only partly out of time, the rest counts.
        for block in decode([batch[i] for i in decoded.refused]).blocks:
            in_time = (block.time_ms >= earliest_ms) & (block.time_ms <= latest_ms)
            decoded.blocks.append(block.take(in_time))
        return decoded

    def _nearest_ms(self, batch: list[bytes], now_ms: int) -> list[int]:
        """An empty store's only witness: the time in the batch, if any, that is nearest to now."""
        blocks = self._decoder.decode(batch).blocks
        times_ms = [int(each.time_ms[np.abs(each.time_ms - now_ms).argmin()]) for each in blocks]
        return sorted(times_ms, key=lambda at_ms: abs(at_ms - now_ms))[:1]

    def _refuse(self, refused: list[tuple[bytes, str]]) -> None:
        """Each dead letter costs a round trip, so of a flood only one for each reason is kept."""
        if len(refused) > MAX_SET_ASIDE:
            logger.error("%d frames are unreadable or out of time; keeping some", len(refused))
            by_reason = {reason: (frame, reason) for frame, reason in refused}
            refused = list(by_reason.values())[:MAX_SET_ASIDE]
        self._refused.extend(refused)

    def _begin_rollup(self, now_ms: int, final: bool) -> bool:
        """Rows that come from now on make their minute stale again."""
        for minute_ms, stale in list(self._stale.items()):
            # Our clock cannot tell when a fast clock's minute is over.
            over_ms = minute_ms + MINUTE_MS if minute_ms <= now_ms else 0
            quiet = now_ms - max(stale.last_ms, over_ms) >= QUIET_MS
            if final or quiet or not 0 <= now_ms - stale.first_ms < MAX_STALE_MS:
                self._rolling[minute_ms] = self._stale.pop(minute_ms)
        return bool(self._rolling)

    def _continue_rollup(self, budget_s: float) -> bool:
        """True once it is done. After a failure it starts over."""
        deadline_s = time.monotonic() + budget_s
        pieces, self._rollup_in_progress = self._rollup_in_progress, None
        pieces = pieces or self._store.rolling_up(
            {minute_ms: stale.devices for minute_ms, stale in self._rolling.items()}, self._totals
        )
        for _ in pieces:
            if time.monotonic() >= deadline_s:
                self._rollup_in_progress = pieces
                return False
        self._rolling = {}
        return True

    def _commit(self) -> None:
        """A partition's next holder reads from its last commit, and so repeats what we began."""
        held = self._reader.partitions()
        self._polled_to = {p: offset for p, offset in self._polled_to.items() if p in held}
        safe = dict(self._polled_to)
        for stale in (*self._stale.values(), *self._rolling.values()):
            _lower(safe, {p: offset for p, offset in stale.offsets.items() if p in safe})
        if safe and safe != self._committed:
            self._reader.commit(safe)
            self._committed = safe

    def _keep_up(self, now_ms: int) -> None:
        """Retention once a minute, and then one incident's evidence a step until none is due.

        What fails waits for the next minute, so that it cannot slow the storing of samples.
        """
        if not 0 <= now_ms - self._upkept_ms < UPKEEP_MS:
            if now_ms // HOUR_MS != self._upkept_ms // HOUR_MS:  # They remember all that has gone.
                self._decoder, self._names = frames.Decoder(self._unpack), {}
            self._upkept_ms, self._evidence_due = now_ms, True
            self._store.expire(*self._store.horizons(self.settings, now_ms))
        if self._evidence_due:
            self._evidence_due = False
            # While we are behind, an incident's samples may still be in the log.
            caught_up = not self._due and self.lag() <= CAUGHT_UP_RECORDS
            delay_ms = EVIDENCE_DELAY_MS if caught_up else self.settings.raw_retention_ms
            # A copy is made once, so a clock that is ahead must not bring it on early.
            settled_ms = horizon_ms(self._store.sample_times_ms(), now_ms, delay_ms, MINUTE_MS)
            self._evidence_due = self._store.keep_evidence(settled_ms, self._topology)
        if (topology := self._topology) is not self._placed and not self._due:
            self._store.write_places(topology)
            self._placed = topology


def _lower(offsets: dict[int, int], others: dict[int, int]) -> None:
    for partition, offset in others.items():
        offsets[partition] = min(offset, offsets.get(partition, offset))
