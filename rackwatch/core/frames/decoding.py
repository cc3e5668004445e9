"""Turns many frames into one block for each schema, and refuses those that are unsound."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np

from rackwatch.core.arrays import Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import InputError
from rackwatch.core.frames.layouts import (
    KEY_COLUMNS,
    Layout,
    LayoutCache,
    names_bytes,
    parse_layout,
)
from rackwatch.core.frames.wire import (
    HEADER,
    JOB_SUMMARY,
    RECORD_TYPES,
    SAMPLES,
    TEXT_WEIGHT,
    Decompress,
    decompress,
    owner_of_record,
    parse_json,
    read_header,
)
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import Event, Inventory, Item, Tick
from rackwatch.core.times import LATEST_MS

BATCH_BYTES = 32 * 2**20

Subject = Layout | Event | Inventory | Tick | JobSummary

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


class Decoder:
    """A reader that turns many frames into one block for each schema.

    Each thread needs its own.
    """

    def __init__(self, decompress_matrix: Decompress = decompress) -> None:
        self._decompress_matrix = decompress_matrix
        self._layouts: LayoutCache[bytes, Layout] = LayoutCache()
        self._schemas: WeakValueDictionary[tuple[object, ...], Schema] = WeakValueDictionary()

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
        for position, frame in enumerate(frames):
            owner = ""
            subject: Subject | None = None
            try:
                number, layout_end, size = read_header(frame)
                if size != len(frame):
                    raise InputError("the frame is corrupt: its length is not as its header says")
                if number == SAMPLES:
                    matrix = self._decompress_matrix(frame[layout_end:])
                    taken_bytes += len(matrix)
                    encoded = frame[HEADER.size : layout_end]
                    if not (layout := self._layouts.get(encoded)):
                        text = decompress(encoded)
                        taken_bytes += TEXT_WEIGHT * len(text)
                        layout = self._learn_layout(encoded, text)
                    if len(matrix) % layout.row_bytes:
                        raise InputError("the matrix does not fit its layout")
                    parts[layout.schema_number].append((position, layout, matrix))
                    owner, subject = layout.owner, layout
                else:
                    text = decompress(frame[layout_end:])
                    taken_bytes += TEXT_WEIGHT * len(text)
                    owner, subject = _read_record(number, text, decoded)
            except InputError as error:
                # A fresh error, since a traceback would hold the frame's decompressed bytes.
                decoded.refused[position] = type(error)(str(error))
            decoded.frames.append(frame)
            decoded.owners.append(owner)
            decoded.subjects.append(subject)
            if taken_bytes >= batch_bytes:
                break
        for group in parts.values():
            block, origin = _join(group, earliest_ms, latest_ms, decoded.refused)
            if len(block):
                decoded.blocks.append(block)
                decoded.origins.append(origin)
        return decoded

    def _learn_layout(self, encoded: bytes, text: bytes) -> Layout:
        layout = parse_layout(text)
        size_bytes = len(encoded) + names_bytes(layout.devices)
        key = layout.source, layout.kind, layout.metrics
        if (schema := self._schemas.get(key)) is None:
            schema = self._schemas[key] = Schema(*key)
            size_bytes += names_bytes(layout.metrics)
        row_bytes = 8 * (KEY_COLUMNS + len(layout.metrics))
        known = Layout(schema, id(schema), layout.devices, owner_of(layout.devices[0]), row_bytes)
        return self._layouts.put(encoded, known, size_bytes)


def _read_record(number: int, text: bytes, into: Decoded) -> tuple[str, Subject]:
    """Returns its owner and itself."""
    if number == JOB_SUMMARY:
        into.summaries.append(summary := parse_json(JobSummary, text))
        return "", summary  # A job is no node.
    if number not in RECORD_TYPES:
        raise InputError(f"frame type {number} is unknown")
    record: Event | Inventory | Tick = parse_json(RECORD_TYPES[number], text)
    into.records.append(record)
    return owner_of_record(record), record


def _join(
    parts: list[_Part],
    earliest_ms: int,
    latest_ms: int,
    refused: dict[int, InputError],
) -> tuple[Block, Ints]:
    positions, layouts, payloads = zip(*parts, strict=True)
    schema, row_bytes = layouts[0].schema, layouts[0].row_bytes
    matrix = np.frombuffer(b"".join(payloads), "<f8").reshape(-1, row_bytes // 8)
    part = np.repeat(np.arange(len(parts)), np.array(list(map(len, payloads))) // row_bytes)
    names: list[str] = []
    first: dict[Layout, int] = {}
    for layout in dict.fromkeys(layouts):
        first[layout] = len(names)
        names += layout.devices
    time_ms, place = matrix[:, 0].copy(), matrix[:, 1].copy()
    device_count = np.array([len(layout.devices) for layout in layouts])[part]
    is_placed = (place >= 0) & (place < device_count)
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
    device = np.array([first[layout] for layout in layouts])[part[rows]]
    device += place[rows].astype(np.int64)
    if len({layout.owner for layout in first}) < len(first):  # Only then may a name come twice.
        numbers: dict[str, int] = {}
        device = np.array([numbers.setdefault(name, len(numbers)) for name in names])[device]
        names = list(numbers)
    block = Block(
        schema, tuple(names), device, time_ms[rows].astype(np.int64), matrix[rows, KEY_COLUMNS:]
    )
    return block.compacted() if bad.any() else block, np.array(positions)[part[rows]]
