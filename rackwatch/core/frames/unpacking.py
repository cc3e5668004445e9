"""Reads what one frame holds: a record, or a layout and its matrix."""

import threading
from collections.abc import Callable
from weakref import WeakValueDictionary

from rackwatch.core.blocks import Schema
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
    decompress,
    owner_of_record,
    parse_json,
    read_header,
)
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import Event, Inventory, Tick

Subject = Layout | Event | Inventory | Tick | JobSummary

# A frame's subject, its owner, its matrix if it has one, and the memory that reading it took.
# A named tuple would take longer to make than all else but the decompressing.
Unpacked = tuple[Subject, str, bytes, int]
Unpack = Callable[[bytes], Unpacked]


class Unpacker:
    """A reader of single frames, which remembers their layouts. Safe to share between threads."""

    def __init__(self) -> None:
        self._layouts: LayoutCache[bytes, Layout] = LayoutCache()
        self._schemas: WeakValueDictionary[tuple[object, ...], Schema] = WeakValueDictionary()
        self._learning = threading.Lock()

    def unpack(self, frame: bytes) -> Unpacked:
        """Raises `InputError` for a frame that is corrupt or oversized."""
        number, layout_end, size = read_header(frame)
        if size != len(frame):
            raise InputError("the frame is corrupt: its length is not as its header says")
        payload = decompress(frame[layout_end:])
        if number != SAMPLES:
            return *_read_record(number, payload), b"", TEXT_WEIGHT * len(payload)
        taken_bytes, encoded = len(payload), frame[HEADER.size : layout_end]
        if not (layout := self._layouts.get(encoded)):
            text = decompress(encoded)
            taken_bytes += TEXT_WEIGHT * len(text)
            layout = self._learn_layout(encoded, text)
        if len(payload) % layout.row_bytes:
            raise InputError("the matrix does not fit its layout")
        return layout, layout.owner, payload, taken_bytes

    def _learn_layout(self, encoded: bytes, text: bytes) -> Layout:
        read = parse_layout(text)
        size_bytes = len(encoded) + names_bytes(read.devices)
        key = read.source, read.kind, read.metrics
        row_bytes = 8 * (KEY_COLUMNS + len(read.metrics))
        with self._learning:
            if (schema := self._schemas.get(key)) is None:
                schema = self._schemas[key] = Schema(*key)
                size_bytes += names_bytes(read.metrics)
            layout = Layout(schema, id(schema), read.devices, owner_of(read.devices[0]), row_bytes)
            return self._layouts.put(encoded, layout, size_bytes)


def _read_record(number: int, text: bytes) -> tuple[Subject, str]:
    """The record, and its owner."""
    if number == JOB_SUMMARY:
        return parse_json(JobSummary, text), ""  # A job is no node.
    if number not in RECORD_TYPES:
        raise InputError(f"frame type {number} is unknown")
    record: Event | Inventory | Tick = parse_json(RECORD_TYPES[number], text)
    return record, owner_of_record(record)
