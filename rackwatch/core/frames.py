"""The frame: the one binary form of telemetry, on the wire, in the log and in trace files.

A frame is a header, a compressed layout and a compressed payload; docs/formats.md has the bytes.
Frames carry their own length, so a request body or a trace file is just frames end to end.
"""

import re
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, Generic, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import zstandard

from rackwatch.core.arrays import Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.devices import DeviceKind, owner_of
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import Event, Inventory, Item, Name, Tick, from_json, to_json
from rackwatch.core.times import LATEST_MS

MAGIC = b"\x89RWF"
VERSION = 1

MAX_FRAME_BYTES = 8 * 2**20
MAX_DECOMPRESSED_BYTES = 16 * 2**20
MAX_DEVICES = 4096
MAX_METRICS = 20_000
MAX_JSON_VALUES = 50_000  # In a layout or a record. Parsed, each takes 100 bytes or more.
MAX_BODY_DECOMPRESSED_BYTES = 128 * 2**20  # All that one request may come to.

Decompress = Callable[[bytes], bytes]
K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

_HEADER = struct.Struct("<4sBBII")  # Magic, version, type, layout bytes, payload bytes.
_ZSTD_HEADER_BYTES = 18
_SAMPLES = 0
_RECORD_TYPES: dict[int, type[Event | Inventory | Tick]] = {1: Event, 2: Inventory, 3: Tick}
_JOB_SUMMARY = 4
_TYPE_NUMBERS: dict[type, int] = {shape: number for number, shape in _RECORD_TYPES.items()}
_TYPE_NUMBERS[JobSummary] = _JOB_SUMMARY
_KEY_COLUMNS = 2  # A row of the matrix starts with its time and its device's place in the layout.
_TARGET_MATRIX_BYTES = 2**20
_LAYOUT_CACHE_BYTES = 64 * 2**20
_ENTRY_BYTES, _NAME_BYTES = 500, 120  # What Python adds to a cached layout, and to each name.
_TEXT_WEIGHT = 4  # Parsed JSON takes several times the memory of its text.
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_TOO_FAR_AHEAD = "samples are too far in the future; check the sender's clock"
_MAX_FAILED_TRIALS = 100  # Bounds the decoding that damage can cause while it is cut.


class OutOfTimeError(InputError):
    """The error for a sound frame with samples outside the times that its reader asked for."""


@dataclass(frozen=True, slots=True)
class _Layout:
    source: Name
    kind: DeviceKind
    devices: tuple[Name, ...]
    metrics: tuple[Name, ...]


class _Zstd(threading.local):
    """Contexts are costly to make and unsafe to share, so each thread keeps its own."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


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


class _Cache(Generic[K, V]):
    """A dictionary that empties itself when it has outgrown `_LAYOUT_CACHE_BYTES`."""

    def __init__(self) -> None:
        self._entries: dict[K, V] = {}
        self._bytes = 0
        self.get = self._entries.get

    def put(self, key: K, value: V, size_bytes: int) -> V:
        if self._bytes > _LAYOUT_CACHE_BYTES:
            self._entries.clear()
            self._bytes = 0
        self._entries[key] = value
        self._bytes += _ENTRY_BYTES + size_bytes
        return value


def _names_bytes(names: tuple[str, ...]) -> int:
    return _NAME_BYTES * len(names) + sum(map(len, names))


def _parse(shape: type[T], text: bytes) -> T:
    """Counts the values first, since 16 MiB of `{},` would take gigabytes to parse."""
    if len(text) > MAX_JSON_VALUES:
        bare = _JSON_STRING.sub(b"", text, count=2 * MAX_JSON_VALUES)
        if sum(map(bare.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
            raise LimitError(f"more than {MAX_JSON_VALUES} JSON values, which is the limit")
    return from_json(shape, text)


def _parse_layout(text: bytes) -> _Layout:
    layout = _parse(_Layout, text)
    for noun, names, limit in (
        ("devices", layout.devices, MAX_DEVICES),
        ("metrics", layout.metrics, MAX_METRICS),
    ):
        if len(names) > limit:
            raise LimitError(f"{len(names)} {noun} in one frame; the limit is {limit}")
        if not names or len(set(names)) < len(names):
            raise InputError(f"a frame needs one or more {noun}, each named once")
    if len({owner_of(device) for device in layout.devices}) > 1:
        raise InputError("a frame's devices must belong to one node, rack or CDU")
    return layout


_encoded_layouts: _Cache[tuple[Schema, tuple[str, ...]], bytes] = _Cache()


def _encode_layout(schema: Schema, devices: tuple[str, ...]) -> bytes:
    if encoded := _encoded_layouts.get((schema, devices)):
        return encoded
    text = to_json(_Layout(schema.source, schema.kind, devices, schema.metrics))
    _parse_layout(text)  # Refuse here what every reader would refuse.
    # The text stands for the schema, which a fleet's thousands of entries share.
    size_bytes = len(text) + _names_bytes(devices)
    return _encoded_layouts.put((schema, devices), _zstd.compress(text), size_bytes)


def _frame(number: int, layout: bytes, payload: bytes) -> bytes:
    payload = _zstd.compress(payload)
    return _HEADER.pack(MAGIC, VERSION, number, len(layout), len(payload)) + layout + payload


def encode_record(record: Event | Inventory | Tick | JobSummary) -> bytes:
    return _frame(_TYPE_NUMBERS[type(record)], b"", to_json(record))


def encode(item: Item | JobSummary) -> Iterator[tuple[str, bytes]]:
    """The item's frames, each with the node, rack, CDU or job that it is about."""
    if isinstance(item, Block):
        yield from _encode_block(item)
    elif isinstance(item, JobSummary):
        yield item.job, encode_record(item)
    else:
        yield _owner_of_record(item), encode_record(item)


def _encode_block(block: Block) -> Iterator[tuple[str, bytes]]:
    """Sorts once for all owners, since a fleet's block has thousands."""
    owned: dict[str, list[str]] = defaultdict(list)
    numbers: dict[str, int] = {}
    keys = np.zeros((len(block.devices), 2), np.int64)  # An owner's number, and a place in it.
    used = np.unique(block.device_index)
    found = []
    for device in map(block.devices.__getitem__, used.tolist()):
        owner = owner_of(device)
        found.append((numbers.setdefault(owner, len(numbers)), len(owned[owner])))
        owned[owner].append(device)
    keys[used] = np.array(found, np.int64).reshape(-1, 2)
    number, place = keys[block.device_index].T
    order = np.argsort(number, kind="stable")
    edges = np.searchsorted(number[order], np.arange(len(owned) + 1)).tolist()
    width = _KEY_COLUMNS + len(block.schema.metrics)
    matrix = np.empty((len(block), width), "<f8")
    matrix[:, 0], matrix[:, 1] = block.time_ms[order], place[order]
    matrix[:, _KEY_COLUMNS:] = block.values[order]
    step = _TARGET_MATRIX_BYTES // (8 * width)
    for (owner, devices), (first, end) in zip(owned.items(), pairwise(edges), strict=True):
        layout = _encode_layout(block.schema, tuple(devices))
        for start in range(first, end, step):
            yield owner, _frame(_SAMPLES, layout, matrix[start : min(start + step, end)].tobytes())


def _owner_of_record(record: Event | Inventory | Tick) -> str:
    if isinstance(record, Event):
        return owner_of(record.device)
    return record.node if isinstance(record, Inventory) else ""


def _read_header(data: bytes, start: int = 0) -> tuple[int, int, int]:
    """A frame's type, where its layout ends, and its whole size."""
    if len(data) - start < _HEADER.size:
        raise InputError("the frame is cut short")
    magic, version, number, layout_bytes, payload_bytes = _HEADER.unpack_from(data, start)
    if magic != MAGIC:
        raise InputError("not a Rackwatch frame")
    size = _HEADER.size + layout_bytes + payload_bytes
    if size > MAX_FRAME_BYTES:
        raise LimitError(f"a frame of {size} bytes; the limit is {MAX_FRAME_BYTES}")
    if version != VERSION:
        raise InputError(f"frame version {version} is not {VERSION}; upgrade this Rackwatch")
    return number, _HEADER.size + layout_bytes, size


def is_tick(frame: bytes) -> bool:
    return frame[5:6] == b"\x03"


def is_telemetry(frame: bytes) -> bool:
    """Ticks and job summaries are only for the detectors, and are never stored."""
    return frame[5:6] not in (b"\x03", b"\x04")


def split(stream: IO[bytes]) -> Iterator[bytes]:
    """The frames of a body or a file. Raises, with the byte offset, where the rest is not one."""
    offset = 0
    while header := stream.read(_HEADER.size):
        try:
            _, _, size = _read_header(header)
            frame = header + stream.read(size - _HEADER.size)
            if len(frame) < size:
                raise InputError("the frame is cut short")
        except InputError as error:
            raise type(error)(f"byte {offset}: {error}") from None
        yield frame
        offset += size


def cut(source: bytes | IO[bytes]) -> Iterator[bytes]:
    """Like `split`, but damage becomes a piece of its own, which decoding refuses with a reason."""
    data, stream = (source, None) if isinstance(source, bytes) else (b"", source)
    start = trials = tried_bytes = 0
    while stream or start < len(data):
        if stream and len(data) - start <= MAX_FRAME_BYTES + len(MAGIC):
            more = stream.read(MAX_FRAME_BYTES)
            data, start, stream = data[start:] + more, 0, stream if more else None
            continue
        following = data.find(MAGIC, start + 1)
        if following < 0:  # The last bytes may be the start of a magic.
            following = len(data) - len(MAGIC) if stream else len(data)
        try:
            end = start + _read_header(data, start)[2]
        except InputError:
            end = following
        # Compressed bytes may spell the magic by chance, and a wrong length may swallow frames.
        if end > following:
            if trials >= _MAX_FAILED_TRIALS or end > len(data):
                end = following
            elif tried_bytes <= MAX_BODY_DECOMPRESSED_BYTES:  # Past that, believe the length.
                tried_bytes += decompressed_bytes(frame := data[start:end])
                if Decoder().decode([frame]).refused:
                    end, trials = following, trials + 1
        yield data[start:end]
        start = end


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """What a frame of samples is about: its columns, and one owner's devices."""

    schema: Schema
    schema_number: int  # Far quicker to hash.
    devices: tuple[str, ...]
    owner: str
    row_bytes: int


Subject = Layout | Event | Inventory | Tick | JobSummary


@dataclass(slots=True)
class Decoded:
    """What some frames held. Values are as sent: see `Block.within_bounds`."""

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
        self._layouts: _Cache[bytes, Layout] = _Cache()
        self.known_layout = self._layouts.get
        self._schemas: WeakValueDictionary[tuple[object, ...], Schema] = WeakValueDictionary()

    def decode(
        self,
        frames: Iterable[bytes],
        *,
        earliest_ms: int = 0,
        latest_ms: int = LATEST_MS,
    ) -> Decoded:
        """A frame that is corrupt, oversized or has samples outside the times is refused whole.

        All the frames are in memory at once: see `batches`.
        """
        decoded = Decoded()
        parts: dict[int, list[_Part]] = defaultdict(list)
        for position, frame in enumerate(frames):
            owner = ""
            subject: Subject | None = None
            try:
                number, layout_end, size = _read_header(frame)
                if size != len(frame):
                    raise InputError("the frame is corrupt: its length is not as its header says")
                expand = self._decompress_matrix if number == _SAMPLES else decompress
                payload = expand(frame[layout_end:])
                if number == _SAMPLES:
                    encoded = frame[_HEADER.size : layout_end]
                    layout = self.known_layout(encoded) or self._learn_layout(encoded)
                    if len(payload) % layout.row_bytes:
                        raise InputError("the matrix does not fit its layout")
                    parts[layout.schema_number].append((position, layout, payload))
                    owner, subject = layout.owner, layout
                elif number in _RECORD_TYPES:
                    record: Event | Inventory | Tick = _parse(_RECORD_TYPES[number], payload)
                    decoded.records.append(record)
                    owner, subject = _owner_of_record(record), record
                elif number == _JOB_SUMMARY:  # It has no owner, since a job is no node.
                    decoded.summaries.append(subject := _parse(JobSummary, payload))
                else:
                    raise InputError(f"frame type {number} is unknown")
            except InputError as error:
                # A fresh error, since a traceback would hold the frame's decompressed bytes.
                decoded.refused[position] = type(error)(str(error))
            decoded.owners.append(owner)
            decoded.subjects.append(subject)
        for group in parts.values():
            block, origin = _join(group, earliest_ms, latest_ms, decoded.refused)
            if len(block):
                decoded.blocks.append(block)
                decoded.origins.append(origin)
        return decoded

    def _learn_layout(self, encoded: bytes) -> Layout:
        layout = _parse_layout(decompress(encoded))
        size_bytes = len(encoded) + _names_bytes(layout.devices)
        key = layout.source, layout.kind, layout.metrics
        if (schema := self._schemas.get(key)) is None:
            schema = self._schemas[key] = Schema(*key)
            size_bytes += _names_bytes(layout.metrics)
        row_bytes = 8 * (_KEY_COLUMNS + len(layout.metrics))
        known = Layout(schema, id(schema), layout.devices, owner_of(layout.devices[0]), row_bytes)
        return self._layouts.put(encoded, known, size_bytes)


def batches(
    frames: Iterable[bytes], batch_bytes: int = 2**25, decoder: Decoder | None = None
) -> Iterator[list[bytes]]:
    """Runs of frames that each decode to about `batch_bytes` at most, to bound memory.

    The layouts that `decoder` knows already take no more of it.
    """
    knows = (decoder or Decoder()).known_layout
    batch: list[bytes] = []
    layouts: set[bytes] = set()  # Frames that have the same one share it once it is decoded.
    size = 0
    for frame in frames:
        batch.append(frame)
        layout, payload_bytes = _layout_and_payload_bytes(frame)
        size += payload_bytes if layout else _TEXT_WEIGHT * payload_bytes
        if not knows(layout) and layout not in layouts:
            layouts.add(layout)
            size += _TEXT_WEIGHT * _stated_bytes(layout)
        if size >= batch_bytes:
            yield batch
            batch, layouts, size = [], set(), 0
    if batch:
        yield batch


def decompressed_bytes(frame: bytes) -> int:
    """The most that decoding will decompress. It reads only headers, which decoding enforces."""
    layout, payload_bytes = _layout_and_payload_bytes(frame)
    return _stated_bytes(layout) + payload_bytes


def _layout_and_payload_bytes(frame: bytes) -> tuple[bytes, int]:
    """The layout is still compressed, and is empty for a record."""
    if len(frame) < _HEADER.size:
        return b"", 0
    _, _, number, layout_bytes, _ = _HEADER.unpack_from(frame)
    end = _HEADER.size + layout_bytes
    layout = frame[_HEADER.size : end] if number == _SAMPLES else b""
    return layout, _stated_bytes(frame[end : end + _ZSTD_HEADER_BYTES])


def _stated_bytes(compressed: bytes) -> int:
    """Zero for what `decompress` will refuse unread, with the reason."""
    try:
        size = zstandard.frame_content_size(compressed) if compressed else 0
    except zstandard.ZstdError:
        return 0
    return size if 0 < size <= MAX_DECOMPRESSED_BYTES else 0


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
    devices = tuple(dict.fromkeys(names))
    if len(devices) < len(names):
        number = {name: index for index, name in enumerate(devices)}
        device = np.array([number[name] for name in names])[device]
    block = Block(
        schema, devices, device, time_ms[rows].astype(np.int64), matrix[rows, _KEY_COLUMNS:]
    )
    return block.compacted() if bad.any() else block, np.array(positions)[part[rows]]
