"""Turns many frames into one block for each schema, and refuses those that are unsound."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from operator import attrgetter

import numpy as np

from rackwatch.core.arrays import Ints, numbered
from rackwatch.core.blocks import Block
from rackwatch.core.errors import InputError
from rackwatch.core.frames.layouts import KEY_COLUMNS, Layout
from rackwatch.core.frames.unpacking import Subject, Unpack, Unpacker
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import Event, Inventory, Item, Tick
from rackwatch.core.times import LATEST_MS

BATCH_BYTES = 32 * 2**20

_REMEMBERED_LISTS = 8
_TOO_FAR_AHEAD = "samples are too far in the future; check the sender's clock"


class OutOfTimeError(InputError):
    """The error for a sound frame with samples outside the times that its reader asked for."""


@dataclass(slots=True)
class Decoded:
    """What some frames held. Values are as sent: see `Block.within_bounds`."""

    frames: list[bytes] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    records: list[Event | Inventory | Tick] = field(default_factory=list)
    summaries: list[JobSummary] = field(default_factory=list)
    refused: dict[int, InputError] = field(default_factory=dict)  # By the frame's position.
    owners: list[str] = field(default_factory=list)  # For each frame; empty if unreadable.
    subjects: list[Subject | None] = field(default_factory=list)  # Likewise; None if unreadable.
    origins: list[Ints] = field(default_factory=list)  # For each block, each row's frame.

    @property
    def items(self) -> list[Item]:
        return [*self.records, *self.blocks]

    @property
    def inventories(self) -> list[Inventory]:
        return [record for record in self.records if isinstance(record, Inventory)]

    @property
    def spellings(self) -> set[str]:
        """The nodes, racks and CDUs that the frames name."""
        return {*self.owners, *(each.rack for each in self.inventories)} - {""}


_Part = tuple[int, Layout, bytes]  # A frame's position, layout and matrix.


class _DeviceList:
    """The devices of some layouts, each once, in an order that does not depend on the frames'."""

    def __init__(self, layouts: frozenset[Layout]) -> None:
        ordered = sorted(layouts, key=attrgetter("devices"))
        self.numbers = dict(zip(ordered, range(len(ordered)), strict=True))
        # For each layout, how many devices it has, and where in `places` they start.
        self.counts = np.array([len(layout.devices) for layout in ordered])
        self.starts = self.counts.cumsum() - self.counts
        self.devices = tuple(chain.from_iterable(layout.devices for layout in ordered))
        self.places = np.arange(len(self.devices))
        if len({layout.owner for layout in ordered}) < len(ordered):  # A name may come twice.
            distinct: dict[str, int] = {}
            self.places = numbered(self.devices, distinct)
            self.devices = tuple(distinct)


class Decoder:
    """A reader that turns many frames into one block for each schema.

    Each thread needs its own. Several may share the work on single frames, through `unpack`.
    """

    def __init__(self, unpack: Unpack | None = None) -> None:
        self._unpack = unpack or Unpacker().unpack
        # A fleet sends the same layouts every second.
        self._device_list = lru_cache(_REMEMBERED_LISTS)(_DeviceList)

    def batches(
        self,
        frames: Iterable[bytes],
        batch_bytes: int = BATCH_BYTES,
        *,
        earliest_ms: int = 0,
        latest_ms: int = LATEST_MS,
    ) -> Iterator[Decoded]:
        """Decodes all the frames, about `batch_bytes` at a time, to bound memory."""
        rest = iter(frames)
        while (
            decoded := self.decode(rest, batch_bytes, earliest_ms=earliest_ms, latest_ms=latest_ms)
        ).frames:
            yield decoded

    def decode(
        self,
        frames: Iterable[bytes],
        batch_bytes: float = math.inf,
        *,
        earliest_ms: int = 0,
        latest_ms: int = LATEST_MS,
    ) -> Decoded:
        """A frame that is corrupt, oversized or has samples outside the times is refused whole.

        It stops at the frame that brings the memory taken to `batch_bytes`. A layout that is known
        already takes none.
        """
        decoded, taken_bytes = Decoded(), 0
        parts: dict[int, list[_Part]] = defaultdict(list)
        subject: Subject | None
        for position, frame in enumerate(frames):
            try:
                subject, owner, matrix, size_bytes = self._unpack(frame)
            except InputError as error:
                # A fresh error, since a traceback would hold the frame's decompressed bytes.
                decoded.refused[position] = type(error)(str(error))
                subject, owner, size_bytes = None, "", 0
            if isinstance(subject, Layout):
                parts[subject.schema_number].append((position, subject, matrix))
            elif isinstance(subject, JobSummary):
                decoded.summaries.append(subject)
            elif subject:
                decoded.records.append(subject)
            decoded.frames.append(frame)
            decoded.owners.append(owner)
            decoded.subjects.append(subject)
            taken_bytes += size_bytes
            if taken_bytes >= batch_bytes:
                break
        for group in parts.values():
            listed = self._device_list(frozenset([layout for _, layout, _ in group]))
            block, origin = _join(group, listed, earliest_ms, latest_ms, decoded.refused)
            if len(block):
                decoded.blocks.append(block)
                decoded.origins.append(origin)
        return decoded


def _join(
    parts: list[_Part],
    listed: _DeviceList,
    earliest_ms: int,
    latest_ms: int,
    refused: dict[int, InputError],
) -> tuple[Block, Ints]:
    positions, layouts, payloads = zip(*parts, strict=True)
    schema, row_bytes = layouts[0].schema, layouts[0].row_bytes
    matrix = np.frombuffer(b"".join(payloads), "<f8").reshape(-1, row_bytes // 8)
    part = np.repeat(np.arange(len(parts)), np.fromiter(map(len, payloads), int) // row_bytes)
    layout = np.fromiter(map(listed.numbers.__getitem__, layouts), int)[part]
    time_ms, place = np.ascontiguousarray(matrix[:, :KEY_COLUMNS].T)
    is_placed = (place >= 0) & (place < listed.counts[layout])
    is_time = (time_ms >= 0) & (time_ms <= LATEST_MS)
    checks = (
        (is_placed, InputError, "a row names a device outside its layout"),
        (is_time, InputError, "a row's time is not in milliseconds since 1970"),
        (time_ms >= earliest_ms, OutOfTimeError, "samples are older than raw retention"),
        (time_ms <= latest_ms, OutOfTimeError, _TOO_FAR_AHEAD),
    )
    bad = np.zeros(len(parts), bool)
    for passed, shape, reason in checks:
        for index in dict.fromkeys(part[~passed].tolist()):
            refused.setdefault(positions[index], shape(f"{layouts[index].owner}: {reason}"))
            bad[index] = True
    rows = ~bad[part] if bad.any() else slice(None)
    device = listed.places[listed.starts[layout[rows]] + place[rows].astype(np.int64)]
    values = matrix[rows, KEY_COLUMNS:]
    block = Block(schema, listed.devices, device, time_ms[rows].astype(np.int64), values)
    return block.compacted() if bad.any() else block, np.array(positions)[part[rows]]
