"""A frame's bytes: its header, its compression, and the limits on what it may come to."""

import re
import struct
import threading
from typing import TypeVar

import zstandard

from rackwatch.core.devices import owner_of
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.records import Event, Inventory, Tick, from_json

MAGIC = b"\x89RWF"
VERSION = 1
HEADER = struct.Struct("<4sBBII")  # Magic, version, type, layout bytes, payload bytes.

# The types of frame.
SAMPLES = 0
RECORD_TYPES: dict[int, type[Event | Inventory | Tick]] = {1: Event, 2: Inventory, 3: Tick}
JOB_SUMMARY = 4

MAX_FRAME_BYTES = 8 * 2**20
MAX_DECOMPRESSED_BYTES = 16 * 2**20
MAX_JSON_VALUES = 50_000  # In a layout or a record. Parsed, each takes 100 bytes or more.
MAX_BODY_DECOMPRESSED_BYTES = 128 * 2**20  # All that one request may come to.
TEXT_WEIGHT = 4  # Parsed JSON takes several times the memory of its text.

T = TypeVar("T")

_ZSTD_HEADER_BYTES = 18
_SMALL_MATRIX_BYTES = 2**13  # One node's reading. A Huffman table for it costs much and gains 1%.
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class _Zstd(threading.local):
    """Contexts are costly to make and unsafe to share, so each thread keeps its own."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.compress_lightly = zstandard.ZstdCompressor(level=-1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


def compress(data: bytes) -> bytes:
    return _zstd.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        size = zstandard.frame_content_size(data)
        if size <= 0:
            raise InputError("the frame does not state its decompressed size")
        if size > MAX_DECOMPRESSED_BYTES:
            raise LimitError(f"{size} bytes decompressed; the limit is {MAX_DECOMPRESSED_BYTES}")
        return _zstd.decompress(data)
    except zstandard.ZstdError as error:
        raise InputError(f"the frame is corrupt: {error}") from None


def parse_json(shape: type[T], text: bytes) -> T:
    """Counts the values first, since 16 MiB of `{},` would take gigabytes to parse."""
    if len(text) > MAX_JSON_VALUES:
        bare = _JSON_STRING.sub(b"", text, count=2 * MAX_JSON_VALUES)
        if sum(map(bare.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
            raise LimitError(f"more than {MAX_JSON_VALUES} JSON values, which is the limit")
    return from_json(shape, text)


def pack(number: int, layout: bytes, payload: bytes) -> bytes:
    """A whole frame. The layout is compressed already."""
    is_light = number == SAMPLES and len(payload) <= _SMALL_MATRIX_BYTES
    payload = _zstd.compress_lightly(payload) if is_light else compress(payload)
    return HEADER.pack(MAGIC, VERSION, number, len(layout), len(payload)) + layout + payload


def read_header(data: bytes, start: int = 0) -> tuple[int, int, int]:
    """A frame's type, where its layout ends, and its whole size."""
    if len(data) - start < HEADER.size:
        raise InputError("the frame is cut short")
    magic, version, number, layout_bytes, payload_bytes = HEADER.unpack_from(data, start)
    if magic != MAGIC:
        raise InputError("not a Rackwatch frame")
    size = HEADER.size + layout_bytes + payload_bytes
    if size > MAX_FRAME_BYTES:
        raise LimitError(f"a frame of {size} bytes; the limit is {MAX_FRAME_BYTES}")
    if version != VERSION:
        raise InputError(f"frame version {version} is not {VERSION}; upgrade this Rackwatch")
    return number, HEADER.size + layout_bytes, size


def is_tick(frame: bytes) -> bool:
    return frame[5:6] == b"\x03"


def is_telemetry(frame: bytes) -> bool:
    """Ticks and job summaries are only for the detectors, and are never stored."""
    return frame[5:6] not in (b"\x03", b"\x04")


def owner_of_record(record: Event | Inventory | Tick) -> str:
    if isinstance(record, Event):
        return owner_of(record.device)
    return record.node if isinstance(record, Inventory) else ""


def decompressed_bytes(frame: bytes) -> int:
    """The most that decoding will decompress. It reads only headers, which decoding enforces."""
    layout, payload_bytes = layout_and_payload_bytes(frame)
    return stated_bytes(layout) + payload_bytes


def layout_and_payload_bytes(frame: bytes) -> tuple[bytes, int]:
    """The layout is still compressed, and is empty for a record."""
    if len(frame) < HEADER.size:
        return b"", 0
    _, _, number, layout_bytes, _ = HEADER.unpack_from(frame)
    end = HEADER.size + layout_bytes
    layout = frame[HEADER.size : end] if number == SAMPLES else b""
    return layout, stated_bytes(frame[end : end + _ZSTD_HEADER_BYTES])


def stated_bytes(compressed: bytes) -> int:
    """Zero for what `decompress` will refuse unread, with the reason."""
    try:
        size = zstandard.frame_content_size(compressed) if compressed else 0
    except zstandard.ZstdError:
        return 0
    return size if 0 < size <= MAX_DECOMPRESSED_BYTES else 0
