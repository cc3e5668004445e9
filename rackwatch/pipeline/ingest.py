"""The door of the telemetry log: nothing is acknowledged until it has been decoded and synced."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rackwatch.core import frames
from rackwatch.core.arrays import Ints
from rackwatch.core.blocks import Block
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError, LimitError, UnavailableError
from rackwatch.core.records import CLEARED, Event, Item, Tick
from rackwatch.core.topology import Topology
from rackwatch.pipeline.backpressure import Backpressure
from rackwatch.pipeline.log.protocol import Log

MAX_FRAMES = 100_000
MAX_DECODED_BYTES = 128 * 2**20

_BATCH_BYTES = 8 * 2**20
_TOGETHER_BYTES = 32 * 2**20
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

    def count(self, samples: int, rejected: int, decoded_bytes: int) -> None:
        self.samples += samples
        self.rejected += rejected
        self.decoded_bytes += decoded_bytes


class _Decoders(threading.local):
    def __init__(self, decompress: frames.Decompress) -> None:
        self.decode = frames.Decoder(decompress).decode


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
        decompress: frames.Decompress = frames.decompress,
    ) -> None:
        self.counts = Counter(
            samples=0, rejected_values=0, frames=0, refused_frames=0, failed_appends=0
        )
        self._log, self._topology, self._backpressure = log, topology, backpressure
        self._decoders = _Decoders(decompress)
        self._lock = threading.Lock()
        self._dead_letters = (0, 0)  # A second, and how many were set aside in it.

    def send(self, items: Iterable[Item]) -> Checked:
        """Has all of the items stored, or raises and has none stored."""
        checked = self.check(_encoded(items))
        errors = [error for _, error in checked.refused.values()]
        if not errors:
            self.keep([checked])
            return checked
        if late := [frame for frame, error in checked.refused.values() if _is_for_time(error)]:
            self.keep([self.check(_encoded(self._rows_out_of_time(late)))])
        raise errors[0]

    def _rows_out_of_time(self, sent: list[bytes]) -> Iterator[Block]:
        """Without the other rows of their frames, which the writer would store."""
        earliest_ms, latest_ms = self._bounds_ms()
        for batch in frames.batches(sent, _BATCH_BYTES):
            for block in self._decoders.decode(batch).blocks:
                yield block.take((block.time_ms < earliest_ms) | (block.time_ms > latest_ms))

    def check(self, sent: Iterable[bytes]) -> Checked:
        """Raises `LimitError` if there is too much, however good the frames are."""
        checked = Checked()
        for full_batches, batch in enumerate(frames.batches(_limited(sent), _BATCH_BYTES)):
            decoded = self._decode(batch)
            self._sort(batch, decoded, 0, checked)
            for block in decoded.blocks:
                bounded, rejected = block.within_bounds()
                checked.count(bounded.sample_count, rejected, _row_bytes(block) * len(block))
            # Counting full batches also bounds the work spent on events and on refused frames.
            if max(checked.decoded_bytes, full_batches * _BATCH_BYTES) > MAX_DECODED_BYTES:
                raise LimitError(f"the frames decompress to more than {MAX_DECODED_BYTES} bytes")
        return checked

    def check_together(self, senders: Sequence[list[bytes]]) -> list[Checked]:
        """Many small senders for the array work of one.

        Raises `LimitError` if they are too much at once, though each may pass its own `check`.
        """
        decoded = self._decode([frame for each in senders for frame in each], _TOGETHER_BYTES)
        sender_of = np.repeat(np.arange(len(senders)), [len(each) for each in senders])
        totals = np.zeros((3, len(senders)))
        for block, origin in zip(decoded.blocks, decoded.origins, strict=True):
            bounded, rejected = block.within_bounds()
            kept = _present(bounded)
            given = _present(block) if rejected else kept
            by_row = (kept, given - kept, np.full(len(block), _row_bytes(block)))
            totals += [np.bincount(sender_of[origin], each, len(senders)) for each in by_row]
        results, start = [], 0
        for own, total in zip(senders, totals.T.astype(np.int64).tolist(), strict=True):
            results.append(checked := Checked([], 0, {}, *total))
            self._sort(own, decoded, start, checked)
            start += len(own)
        return results

    def _bounds_ms(self) -> tuple[int, int]:
        store, time_ms = self._topology().site.store, service_ms()
        return store.earliest_ms(time_ms), store.latest_ms(time_ms)

    def _decode(self, batch: list[bytes], max_bytes: int | None = None) -> frames.Decoded:
        earliest_ms, latest_ms = self._bounds_ms()
        return self._decoders.decode(
            batch, earliest_ms=earliest_ms, latest_ms=latest_ms, max_bytes=max_bytes
        )

    def _sort(self, own: list[bytes], decoded: frames.Decoded, start: int, into: Checked) -> None:
        log_key = self._topology().log_key
        for index, frame in enumerate(own, start):
            error = _objection(decoded.subjects[index]) or decoded.refused.get(index)
            if error:
                # A fresh error, since a traceback would hold the frame's decompressed bytes.
                into.refused[into.accepted + len(into.refused)] = frame, type(error)(str(error))
            else:
                into.accepted += 1
            if not error or _is_for_time(error):
                into.messages.append((log_key(decoded.owners[index]), frame))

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
    if isinstance(subject, Event) and subject.code == CLEARED:
        return InputError(f"only the controller may write {CLEARED}; use `rackwatch drains clear`")
    return None


def _is_for_time(error: InputError) -> bool:
    return isinstance(error, frames.OutOfTimeError)


def _present(block: Block) -> Ints:
    """The samples in each row."""
    missing, counts = np.isnan(block.values), np.full(len(block), len(block.schema.metrics))
    return counts - missing.sum(axis=1) if missing.any() else counts


def _row_bytes(block: Block) -> int:
    return 8 * (2 + len(block.schema.metrics))


def _limited(sent: Iterable[bytes]) -> Iterator[bytes]:
    for count, frame in enumerate(sent, 1):
        if count > MAX_FRAMES:
            raise LimitError(f"more than {MAX_FRAMES} frames at once; send fewer in each request")
        yield frame
