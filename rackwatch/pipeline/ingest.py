"""The door of the telemetry log: nothing is acknowledged until it has been decoded and synced."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rackwatch.core import frames
from rackwatch.core.arrays import Bools, Ints
from rackwatch.core.blocks import Block
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import InputError, LimitError, UnavailableError
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import CLEARED, Event, Item, Tick
from rackwatch.core.scopes import SenderScope
from rackwatch.core.topology import Topology
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.log.protocol import Log

MAX_FRAMES = 100_000

Sender = tuple[list[bytes], SenderScope | None]  # Frames, and the limit on what they are about.

_BATCH_BYTES = 8 * 2**20
_TOGETHER_BYTES = 16 * 2**20
_DEAD_LETTERS_PER_S = 20  # Each costs a sync, and a broken fleet would send thousands.


@dataclass(slots=True)
class Checked:
    """One sender's frames, sorted into those to keep and those to refuse.

    A frame that is refused only for its times is among the messages too. The writer will set it
    aside, but the detectors must see it: a sender whose clock is wrong may be reporting a leak.
    """

    messages: list[tuple[str, bytes]] = field(default_factory=list)  # For the log.
    accepted: int = 0  # Frames.
    refused: dict[int, tuple[bytes, InputError]] = field(default_factory=dict)  # By position.
    samples: int = 0
    rejected: int = 0  # Values outside physical bounds.
    decoded_bytes: int = 0


class _Decoders(threading.local):
    def __init__(self, unpack: frames.Unpack | None) -> None:
        self.own = frames.Decoder(unpack)


class Ingest:
    """The checker and appender of the telemetry that senders bring.

    Only frames that decode reach the log. One `keep` can serve many senders with one sync. Safe to
    share between threads.
    """

    def __init__(
        self,
        log: Log,
        topology: Callable[[], Topology],
        backpressure: Backpressure,
        unpack: frames.Unpack | None = None,
    ) -> None:
        self.counts = Counter(
            samples=0, rejected_values=0, frames=0, refused_frames=0, failed_appends=0
        )
        self._log, self._topology, self._backpressure = log, topology, backpressure
        self._decoders = _Decoders(unpack)
        self._lock = threading.Lock()
        self._dead_letters = (0, 0)  # A second, and how many were set aside in it.

    def send(self, items: Iterable[Item], scope: SenderScope | None = None) -> Checked:
        """Has all of the items stored, or raises and has none stored."""
        checked = self.check(_encoded(items), scope)
        errors = [error for _, error in checked.refused.values()]
        if not errors:
            self.keep([checked])
            return checked
        if late := [frame for frame, error in checked.refused.values() if _is_for_time(error)]:
            self.keep([self.check(_encoded(self._rows_out_of_time(late)))])
        raise errors[0]

    def relay(self, items: Iterable[Item]) -> None:
        """For what has been acknowledged already. Only its bad frames are set aside."""
        parts = (part for item in items for part in self._by_timeliness(item))
        encoded = (frame for part in parts for frame in self._encodable(part))
        for batch in frames.batches(encoded, _BATCH_BYTES):
            for start in range(0, len(batch), MAX_FRAMES):
                self.keep([self.check(batch[start : start + MAX_FRAMES])])

    def _encodable(self, item: Item) -> list[bytes]:
        """One owner that is past a frame's limits must not cost the others their samples."""
        try:
            return list(_encoded([item]))
        except InputError as error:
            owners = list(map(owner_of, item.devices)) if isinstance(item, Block) else []
            if not isinstance(item, Block) or len(set(owners)) == 1:
                self._log.set_aside(b"", f"{owners[0] if owners else item}: {error}")
                return []
        names, number = np.unique(owners, return_inverse=True)
        is_low = number[item.device_index] < len(names) // 2
        halves = (item.take(half).compacted() for half in (is_low, ~is_low) if half.any())
        return [frame for half in halves for frame in self._encodable(half)]

    def _by_timeliness(self, item: Item) -> Iterator[Item]:
        """A frame with one row that is out of time would be refused whole."""
        if isinstance(item, Block) and (outside := self._is_out_of_time(item)).any():
            yield from (item.take(outside), item.take(~outside))
        else:
            yield item

    def _is_out_of_time(self, block: Block) -> Bools:
        earliest_ms, latest_ms = self._bounds_ms()
        return (block.time_ms < earliest_ms) | (block.time_ms > latest_ms)

    def _rows_out_of_time(self, sent: list[bytes]) -> Iterator[Block]:
        """Without the other rows of their frames, which the writer would store."""
        for decoded in self._decoders.own.batches(sent, _BATCH_BYTES):
            for block in decoded.blocks:
                yield block.take(self._is_out_of_time(block))

    def check(self, sent: Iterable[bytes], scope: SenderScope | None = None) -> Checked:
        """Raises `LimitError` if there is too much, before it has decompressed any of it."""
        own, decoded_bytes = _limited(sent)
        checked = Checked(decoded_bytes=decoded_bytes)
        self._sort([(own, scope)], [checked])
        return checked

    def check_together(self, senders: Sequence[Sender]) -> list[Checked]:
        """Many small senders for the array work of one.

        Raises `LimitError` if they are too much at once, though each may pass its own `check`.
        """
        results = [Checked(decoded_bytes=_limited(own)[1]) for own, _ in senders]
        if sum(checked.decoded_bytes for checked in results) > _TOGETHER_BYTES:
            raise LimitError(f"together they decompress to more than {_TOGETHER_BYTES} bytes")
        self._sort(senders, results)
        return results

    def _sort(self, senders: Sequence[Sender], results: Sequence[Checked]) -> None:
        """Adds each sender's frames and counts to its result."""
        topology, (earliest_ms, latest_ms) = self._topology(), self._bounds_ms()
        sent = (frame for own, _ in senders for frame in own)
        whose = (
            (scope, into) for (own, scope), into in zip(senders, results, strict=True) for _ in own
        )
        for decoded in self._decoders.own.batches(
            sent, _BATCH_BYTES, earliest_ms=earliest_ms, latest_ms=latest_ms
        ):
            samples, rejected = _counts(decoded)
            for index, frame in enumerate(decoded.frames):
                scope, into = next(whose)
                owner, subject = decoded.owners[index], decoded.subjects[index]
                error = _objection(subject)
                if scope and subject and not error:
                    error = scope.objection(owner, subject, topology)
                if error := error or decoded.refused.get(index):
                    into.refused[into.accepted + len(into.refused)] = frame, error
                else:
                    into.accepted += 1
                    into.samples += samples[index]
                    into.rejected += rejected[index]
                if not error or _is_for_time(error):
                    into.messages.append((topology.log_key(owner), frame))

    def _bounds_ms(self) -> tuple[int, int]:
        store, time_ms = self._topology().site.store, service_ms()
        return store.earliest_ms(time_ms), store.latest_ms(time_ms)

    def keep(self, senders: Sequence[Checked]) -> None:
        """Returns once the good frames would survive a crash."""
        refused = [each for checked in senders for each in checked.refused.values()]
        unusable = [(frame, error) for frame, error in refused if not _is_for_time(error)]
        for frame, error in unusable[: self._dead_letter_allowance(len(unusable))]:
            self._log.set_aside(frame, str(error))
        if messages := [message for checked in senders for message in checked.messages]:
            self._backpressure.admit(
                len(messages), sum(checked.decoded_bytes for checked in senders)
            )
            try:
                self._log.append("telemetry", messages)
            except UnavailableError:
                with self._lock:
                    self.counts["failed_appends"] += 1
                raise
        with self._lock:
            self.counts.update(
                samples=sum(checked.samples for checked in senders),
                rejected_values=sum(checked.rejected for checked in senders),
                frames=sum(checked.accepted for checked in senders),
                refused_frames=len(refused),
            )

    def _dead_letter_allowance(self, wanted: int) -> int:
        with self._lock:
            second = int(time.monotonic())
            used = self._dead_letters[1] if self._dead_letters[0] == second else 0
            allowed = min(wanted, _DEAD_LETTERS_PER_S - used)
            self._dead_letters = second, used + allowed
        return allowed


def _encoded(items: Iterable[Item]) -> Iterator[bytes]:
    return (frame for item in items for _, frame in frames.encode(item))


def _objection(subject: frames.Subject | None) -> InputError | None:
    if isinstance(subject, Tick):
        return InputError("only the service itself may write a tick")
    if isinstance(subject, JobSummary):
        return InputError("only the detectors may write a job's summary")
    if isinstance(subject, Event) and subject.code == CLEARED:
        return InputError(f"only the controller may write {CLEARED}; use `rackwatch drains clear`")
    return None


def _is_for_time(error: InputError) -> bool:
    return isinstance(error, frames.OutOfTimeError)


def _counts(decoded: frames.Decoded) -> tuple[list[int], list[int]]:
    """Each frame's samples, and its values that are outside physical bounds."""
    samples, rejected = np.zeros((2, len(decoded.frames)), np.int64)
    for block, origin in zip(decoded.blocks, decoded.origins, strict=True):
        bounded, outside = block.within_bounds()
        kept = _present(bounded)
        np.add.at(samples, origin, kept)
        if outside:
            np.add.at(rejected, origin, _present(block) - kept)
    return samples.tolist(), rejected.tolist()


def _present(block: Block) -> Ints:
    """The samples in each row."""
    missing, counts = np.isnan(block.values), np.full(len(block), len(block.schema.metrics))
    return counts - missing.sum(axis=1) if missing.any() else counts


def _limited(sent: Iterable[bytes]) -> tuple[list[bytes], int]:
    """The frames, and all that they decompress to: layouts, matrices and records, good or bad."""
    own, size, max_bytes = [], 0, frames.MAX_BODY_DECOMPRESSED_BYTES
    for frame in sent:
        own.append(frame)
        size += frames.decompressed_bytes(frame)
        if len(own) > MAX_FRAMES:
            raise LimitError(f"more than {MAX_FRAMES} frames at once; send fewer in each request")
        if size > max_bytes:
            raise LimitError(f"the frames decompress to more than {max_bytes} bytes; send fewer")
    return own, size
