"""The layout of a frame of samples: the names of its source, its devices and its metrics."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from rackwatch.core.blocks import Schema
from rackwatch.core.devices import DeviceKind, owner_of
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.frames.wire import compress, parse_json
from rackwatch.core.records import Name, to_json

MAX_DEVICES = 4096
MAX_METRICS = 20_000
KEY_COLUMNS = 2  # A row of the matrix starts with its time and its device's place in the layout.

K = TypeVar("K")
V = TypeVar("V")

_LAYOUT_CACHE_BYTES = 64 * 2**20
_ENTRY_BYTES, _NAME_BYTES = 500, 120  # What Python adds to a cached layout, and to each name.


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """What a frame of samples is about: its columns, and one owner's devices."""

    schema: Schema
    schema_number: int  # Far quicker to hash.
    devices: tuple[str, ...]
    owner: str
    row_bytes: int


@dataclass(frozen=True, slots=True)
class _Layout:
    """A layout as its JSON has it."""

    source: Name
    kind: DeviceKind
    devices: tuple[Name, ...]
    metrics: tuple[Name, ...]


class LayoutCache(Generic[K, V]):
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


def names_bytes(names: tuple[str, ...]) -> int:
    return _NAME_BYTES * len(names) + sum(map(len, names))


def parse_layout(text: bytes) -> _Layout:
    layout = parse_json(_Layout, text)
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


_encoded_layouts: LayoutCache[tuple[Schema, tuple[str, ...]], bytes] = LayoutCache()


def encode_layout(schema: Schema, devices: tuple[str, ...]) -> bytes:
    if encoded := _encoded_layouts.get((schema, devices)):
        return encoded
    text = to_json(_Layout(schema.source, schema.kind, devices, schema.metrics))
    parse_layout(text)  # Refuse here what every reader would refuse.
    # The text stands for the schema, which a fleet's thousands of entries share.
    size_bytes = len(text) + names_bytes(devices)
    return _encoded_layouts.put((schema, devices), compress(text), size_bytes)
