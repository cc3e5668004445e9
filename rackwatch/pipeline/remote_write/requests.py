"""The messages of Prometheus remote write, 1.0 and 2.0, as arrays. No Python runs per sample."""

import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise, repeat
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from ptars import HandlerPool

from rackwatch.collectors.formats.series import Samples, Series, joined
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.protobuf import messages
from rackwatch.pipeline.remote_write.keys import ABSENT, Bytes, KeyTable, keys_of, windows

Version = Literal[1, 2]
Message = bytes | memoryview

_MAX_LABEL_BYTES = 2**26
_MOST_KNOWN = 2_700_000  # They take 128 MiB.
_NAME = b"__name__"
_NAME_LABEL = b"\n\x08" + _NAME  # How 1.0's label of that name starts.
# What is not read is left as bytes.
_MESSAGES = messages(
    "write",
    {
        "Request1": "repeated bytes series = 1; repeated bytes symbols = 4",
        "Series1": "repeated bytes labels = 1; repeated Sample samples = 2;"
        "repeated bytes exemplars = 3; repeated bytes histograms = 4",
        "Labels": "repeated bytes labels = 1",
        "Label": "bytes name = 1; bytes value = 2",
        "Request2": "repeated bytes old_series = 1; repeated bytes symbols = 4;"
        "repeated Series2 series = 5",
        "Series2": "repeated uint32 labels = 1; repeated Sample samples = 2;"
        "repeated bytes histograms = 3; repeated bytes exemplars = 4",
        "Sample": "double value = 1; int64 time_ms = 2",
    },
)
# How a series of 1.0 with one sample ends, in hexadecimal. A value of zero is left out.
#     12 10 09 (eight of the value) 10 (six of the time)
#                             12 07 10 (six of the time)
_SAMPLE_BYTES, _ZERO_SAMPLE_BYTES = 18, 9
_TAIL = np.dtype(
    {
        "names": ["head", "value", "zero_head", "end"],
        "formats": ["<u4", "<f8", "<u2", "<u8"],
        "offsets": [0, 3, 9, 10],
    }
)


class Request(NamedTuple):
    """What one request holds, but for its labels. Its samples' series are places in `keys`."""

    keys: Ints
    samples: Samples
    nameless: int = 0  # How many series have no `__name__`.
    histograms: int = 0
    exemplars: int = 0
    hints: Ints | None = None  # For each key, as `KeyTable.find_by_hints` takes them.


class Parser:
    """A reader of messages, which is quickest for series that it has met. Safe to share.

    In 1.0 nearly all of a message is labels. Bytes that have once been a series' labels need not be
    read again, so such bytes followed by one sample are a whole and sound series.
    """

    def __init__(self) -> None:
        self._known, self._lock = KeyTable(), threading.Lock()

    def parse(self, message: Message, version: Version) -> Request:
        if version == 2:
            return _parse_2(message)
        return self.parse_together(message, [0, len(message)])[0]

    def parse_together(self, several: Message, edges: Sequence[int]) -> list[Request]:
        """Messages of 1.0 end to end, for the fixed costs of one. An error in any is one of all."""
        lists = _split(several, 1, edges)["series"]
        data, starts, ends = _strings(series := lists.values)
        sample_bytes, time_ms, values = _last_samples(data, ends)
        keys = keys_of(data, starts, np.maximum(starts, ends - sample_bytes))
        with self._lock:
            numbers = self._known.find(keys)
        is_usual = (numbers != ABSENT) & (sample_bytes > 0)
        requests = []
        for first, end in pairwise(lists.offsets.to_pylist()):
            own = slice(first, end)  # Copied, so that a request that is kept keeps no other.
            samples = Samples(np.arange(end - first), time_ms[own].copy(), values[own].copy())
            request = Request(keys[own].copy(), samples, hints=numbers[own].copy())
            if not is_usual[own].all():
                request = self._completed(request, series[own], is_usual[own])
            requests.append(request)
        return requests

    def _completed(self, request: Request, series: Any, is_usual: Bools) -> Request:
        """With the series that are not usual read in full."""
        keys, rest = request.keys, np.flatnonzero(~is_usual)
        read = self._parse_whole(series.take(rest))
        keys[rest], samples = read.keys, read.samples._replace(series=rest[read.samples.series])
        samples = joined([request.samples.take(is_usual), samples])
        return read._replace(keys=keys, samples=samples, hints=request.hints)

    def _parse_whole(self, series: Any) -> Request:
        fields = _decoded("Series1", series, 1).to_struct_array()
        labels = fields.field("labels")
        keys = keys_of(*_strings(_encoded(labels)))
        is_named = _sums(_is_name_1(labels), labels.offsets.to_numpy()) > 0
        with self._lock:
            if len(self._known) > _MOST_KNOWN:
                self._known = KeyTable()
            self._known.add(new := keys[is_named], len(self._known) + np.arange(len(new)))
        return _request(keys, is_named, fields)


def _last_samples(data: Bytes, ends: Ints) -> tuple[Ints, Ints, Floats]:
    """The size, time and value of what looks like a sample before each end. Else the size is 0."""
    rows = windows(data, np.maximum(ends - _SAMPLE_BYTES, 0), _SAMPLE_BYTES)
    tail = rows.view(_TAIL)[:, 0]
    end, head = tail["end"].copy(), tail["head"] & 0xFFFFFF
    has_time = (end & 0x8080_8080_8080_FF00 == 0x0080_8080_8080_1000) & (ends >= _SAMPLE_BYTES)
    has_value, has_zero = head == 0x09_1012, tail["zero_head"] == 0x0712
    sizes = np.where(has_value, _SAMPLE_BYTES, _ZERO_SAMPLE_BYTES * has_zero) * has_time
    # Each of the time's bytes holds seven bits: join them in twos, and then the three pairs.
    pairs = (end >> 16 & 0x007F_007F_007F | end >> 17 & 0x3F80_3F80_3F80).view(np.int64)
    time_ms = pairs & 0x3FFF | pairs >> 2 & 0x3FFF << 14 | pairs >> 4 & 0x3FFF << 28
    return sizes, time_ms, np.where(has_value, tail["value"], 0)


def _parse_2(message: Message) -> Request:
    request = _split(message, 2)
    series, symbols = request["series"].values, request["symbols"].values
    labels = series.field("labels")
    references, offsets = labels.values.to_numpy().astype(np.int64), labels.offsets.to_numpy()
    if (offsets % 2).any() or references.max(initial=-1) >= len(symbols):
        raise InputError("a series' labels are not pairs of places in the request's symbols")
    if pc.binary_length(symbols).to_numpy()[references].sum() > _MAX_LABEL_BYTES:
        raise LimitError(f"spelt out, the labels are over {_MAX_LABEL_BYTES} bytes; send fewer")
    # A series' key is that of its words' keys, end to end.
    words = np.fromiter(map(hash, symbols.to_numpy(zero_copy_only=False)), np.int64, len(symbols))
    edges = 8 * offsets.astype(np.int64)
    keys = keys_of(words[references].view(np.uint8), edges[:-1], edges[1:])
    is_name = pc.equal(symbols, _NAME).to_numpy(zero_copy_only=False)
    return _request(keys, _sums(is_name[references[::2]], offsets // 2) > 0, series)


def _request(keys: Ints, is_named: Bools, series: Any) -> Request:
    samples = series.field("samples")
    return Request(
        keys,
        Samples(
            np.repeat(np.arange(len(series)), np.diff(samples.offsets.to_numpy())),
            samples.values.field("time_ms").to_numpy(),
            samples.values.field("value").to_numpy(),
        ),
        int(np.count_nonzero(~is_named)),
        len(series.field("histograms").values),
        len(series.field("exemplars").values),
    )


def series_at(message: Message, version: Version, places: Ints) -> list[Series]:
    """Some series of a message that has been parsed. Those with the same labels share them."""
    request = _split(message, version)
    chosen = request["series"].values.take(places)
    if version == 1:
        labels = _decoded("Series1", chosen, 1)["labels"]
        words, is_name = labels.values, _is_name_1(labels)
        is_other = ~is_name
    else:
        labels = chosen.field("labels")
        words = request["symbols"].values.take(labels.values)
        is_name = np.zeros(len(words), bool)
        is_name[1::2] = pc.equal(words, _NAME).to_numpy(zero_copy_only=False)[::2]
        is_other = ~(is_name | np.roll(is_name, -1))
    offsets = labels.offsets.to_numpy()
    names = map(_name, _picked(words, offsets, is_name), repeat(version))
    others = map(_labels, _picked(words, offsets, is_other), repeat(version))
    return list(map(Series, names, others))


def _picked(words: Any, offsets: Ints, is_picked: Bools) -> list[bytes]:
    """For each series, some of its words as one message."""
    edges = np.append(0, np.cumsum(is_picked))[offsets].astype(np.int32)
    lists = pa.ListArray.from_arrays(edges, words.filter(is_picked))
    return list(_encoded(lists).to_numpy(zero_copy_only=False))


def _split(message: Message, version: Version, edges: Sequence[int] = ()) -> Any:
    """With `edges`, it is several messages end to end."""
    offsets = np.array(edges or (0, len(message)), np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(message)]
    encoded = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
    request = _decoded(f"Request{version}", encoded, version)
    if len(request["symbols" if version == 1 else "old_series"].values):
        raise InputError(f"the body is not of remote write {version}.0, as its Content-Type says")
    return request


def _decoded(kind: str, encoded: Any, version: Version) -> Any:
    try:
        return _coder(kind).array_to_record_batch(encoded)
    except ValueError:
        raise InputError(f"the body is not a request of remote write {version}.0") from None


def _encoded(labels: Any) -> Any:
    """Each list of labels as a sender would spell it."""
    return _coder("Labels").record_batch_to_array(pa.record_batch([labels], ["labels"]))


@cache
def _coder(kind: str) -> Any:
    described = _MESSAGES[kind].DESCRIPTOR
    return HandlerPool([described.file]).get_for_message(described)


def _strings(array: Any) -> tuple[Bytes, Ints, Ints]:
    """The bytes of a whole array of strings, and where each starts and ends."""
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int32, len(array) + 1).astype(np.int64)
    return np.frombuffer(data, np.uint8), edges[:-1], edges[1:]


def _sums(flags: Bools, offsets: Ints) -> Ints:
    return np.diff(np.append(0, np.cumsum(flags))[offsets])


def _is_name_1(labels: Any) -> Bools:
    is_name: Bools = pc.starts_with(labels.values, _NAME_LABEL).to_numpy(zero_copy_only=False)
    return is_name


@lru_cache(maxsize=2**14)
def _name(encoded: bytes, version: Version) -> str:
    words = _MESSAGES["Labels"].FromString(encoded).labels
    if not words:
        return ""
    return _label(words[-1])[1] if version == 1 else _text(words[-1])


@lru_cache(maxsize=2**15)  # One dictionary for all of a GPU's series.
def _labels(encoded: bytes, version: Version) -> dict[str, str]:
    words = _MESSAGES["Labels"].FromString(encoded).labels[:]
    if version == 1:
        return dict(map(_label, words))
    return dict(zip(map(_text, words[::2]), map(_text, words[1::2]), strict=True))


@lru_cache(maxsize=2**12)
def _text(word: bytes) -> str:
    return word.decode(errors="replace")


@lru_cache(maxsize=2**12)  # A node's GPUs have most of their labels in common.
def _label(message: bytes) -> tuple[str, str]:
    try:
        label = _MESSAGES["Label"].FromString(message)
    except DecodeError:
        raise InputError("a label is not a name and a value") from None
    return _text(label.name), _text(label.value)
