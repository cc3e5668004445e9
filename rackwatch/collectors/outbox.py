"""Gets frames to their destination in order, through outages, with events first."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from rackwatch.collectors.spool import Parcel, Spool, Worth
from rackwatch.core import frames
from rackwatch.core.blocks import Block
from rackwatch.core.errors import InputError, LimitError, UnavailableError
from rackwatch.core.records import Event, Item

MAX_BACKOFF_S = 10

_FIRST_BACKOFF_S = 0.1
_BATCH_BYTES = 200 * 2**10  # Small enough for the service's fast lane, and for an event to pass.

log = logging.getLogger(__name__)


class Sink(Protocol):
    """A destination for the agent's frames, such as the service or Kafka."""

    def send(self, frames: Sequence[tuple[str, bytes]]) -> None:
        """Takes (owner, frame) pairs, and returns once each is safe or refused for good.

        Raises `UnavailableError` to be called again, or `LimitError` to be given fewer.
        """

    def close(self) -> None: ...


def wait_for_work(wake: threading.Event, backoff_s: float | None) -> None:
    """Returns once woken, or after the backoff if there is one."""
    if backoff_s is None:
        wake.wait()
    else:
        # An event cuts the wait short, but a storm of them must not hammer the service.
        time.sleep(_FIRST_BACKOFF_S)
        wake.wait(backoff_s - _FIRST_BACKOFF_S)


class Outbox:
    """The queue that gets frames to a sink in order, through outages, with events first.

    Events and inventory go to the spool at once. Samples do only if they have to wait, so an agent
    that is in touch hardly writes to its disk.
    """

    def __init__(
        self,
        sink: Sink,
        spool: Spool,
        wait: Callable[[threading.Event, float | None], None] = wait_for_work,
    ) -> None:
        self._sink, self._spool, self._wait = sink, spool, wait
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._fresh: list[Parcel] = []  # Samples since the last flush.
        self._ready: list[Parcel] = []  # Samples that are being sent without having been spooled.
        self._backlog = True  # The spool may hold something.
        self._records_have_left = False
        self._closing = self._closed = False
        self._backoff_s = 0.0
        self._batch_bytes = _BATCH_BYTES
        self._thread = threading.Thread(target=self._run, name="sender", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def awaits_lost_events(self) -> bool:
        """Whether events were lost, and those that waited have left to make room for them."""
        return self._spool.has_lost_events and self._records_have_left

    def forget_loss(self) -> None:
        self._spool.forget_loss()

    def put(self, items: Iterable[Item]) -> bool:
        """Returns whether the events among them, and all before, would survive a crash."""
        encoded = list(_encode(items))
        with self._lock:
            if self._closed:
                return False
            parcels = [Parcel(self._spool.next_id(), *each) for each in encoded]
            self._fresh += (parcel for parcel in parcels if parcel.worth == Worth.SAMPLES)
            if not (records := [parcel for parcel in parcels if parcel.worth != Worth.SAMPLES]):
                return self._spool.on_disk
            self._keep(records)
        self._wake.set()
        return self._spool.sync()

    def flush(self) -> None:
        """Sends the samples that have gathered, or spools them behind what is waiting."""
        with self._lock:
            fresh, self._fresh = self._fresh, []
            if self._backlog or self._ready or sum(len(p.frame) for p in fresh) > self._batch_bytes:
                self._spool_ready()
                self._keep(fresh)
            else:
                self._ready = fresh
        if not self._backoff_s:
            self._wake.set()

    def close(self, timeout_s: float) -> None:
        """What has not left by then is in the spool for the next start."""
        self.flush()
        self._closing = True
        self._wake.set()
        self._thread.join(timeout_s)
        with self._lock:
            self._spool_ready()
            self._closed = True
            if self._backlog and not self._spool.on_disk:
                log.error("what waited in memory, because the spool cannot be written, is lost")
            self._spool.close()

    def _keep(self, parcels: list[Parcel]) -> None:
        if parcels:
            self._spool.add(parcels)
            self._backlog = True
            self._records_have_left &= all(each.worth == Worth.SAMPLES for each in parcels)

    def _spool_ready(self) -> None:
        self._keep(self._ready)
        self._ready = []

    def _run(self) -> None:
        while True:
            self._wake.clear()
            closing = self._closing
            if (batch := self._next_batch()) and self._send(batch):
                continue
            if closing:
                return self._sink.close()
            self._wait(self._wake, random.uniform(0.5, 1) * self._backoff_s if batch else None)

    def _next_batch(self) -> list[Parcel]:
        with self._lock:
            if self._closed:
                return []
            if self._backlog or self._spool.return_to_disk():
                self._spool_ready()
                batch = self._sound_batch()
                self._backlog = bool(batch)
                self._records_have_left = all(each.worth == Worth.SAMPLES for each in batch)
                return batch
            return self._ready

    def _sound_batch(self) -> list[Parcel]:
        """SQLite does not notice bytes that change inside a frame, but its checksums do."""
        while True:
            batch = self._spool.peek(self._batch_bytes)
            if not (damaged := frames.Decoder().decode(each.frame for each in batch).refused):
                return batch
            self._spool.discard([batch[place] for place in damaged])

    def _send(self, batch: list[Parcel]) -> bool:
        """Returns whether to go on without a pause."""
        try:
            self._sink.send([(parcel.owner, parcel.frame) for parcel in batch])
        except LimitError as error:
            if len(batch) > 1:
                self._batch_bytes = sum(len(parcel.frame) for parcel in batch) // 2
                self._settle(batch, done=False)
                return True
            log.error("a frame from %s is too large, and is dropped: %s", batch[0].owner, error)
        except (UnavailableError, InputError) as error:  # A wrong secret can be mended in time.
            if not self._backoff_s:
                log.warning("cannot send, so readings are spooled: %s", error)
            self._backoff_s = min(MAX_BACKOFF_S, 2 * self._backoff_s or 2 * _FIRST_BACKOFF_S)
            self._settle(batch, done=False)
            return False
        if self._backoff_s:
            log.info("sending again")
        self._backoff_s = 0
        self._settle(batch, done=True)
        return True

    def _settle(self, batch: list[Parcel], done: bool) -> None:
        with self._lock:
            if self._closed:
                return
            if not done:
                self._spool_ready()
            elif batch is self._ready:
                self._ready = []
            else:
                self._spool.remove(batch)


def _encode(items: Iterable[Item]) -> Iterator[tuple[Worth, int, str, bytes]]:
    for item in items:
        if not isinstance(item, Block):
            worth = Worth.EVENTS if isinstance(item, Event) else Worth.INVENTORY
            time_ms = item.time_ms
        elif len(item):
            worth, time_ms = Worth.SAMPLES, int(item.time_ms[0])
        else:
            continue
        yield from ((worth, time_ms, owner, frame) for owner, frame in frames.encode(item))
