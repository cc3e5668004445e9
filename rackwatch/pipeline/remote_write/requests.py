"""The bodies of Prometheus remote write, 1.0 and 2.0, as arrays. No Python runs per sample."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from ptars import HandlerPool

from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.core.arrays import Ints
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.protobuf import messages

Version = Literal[1, 2]

_MAX_LABEL_BYTES = 2**26
_NAME = b"__name__"
_NAME_LABEL = b"\n\x08" + _NAME  # How 1.0's label of that name starts.
# What is not read is left as bytes. In 1.0 that includes the labels, until a series is new.
_MESSAGES = messages(
    "write",
    {
        "Request1": "repeated Series1 series = 1; repeated bytes symbols = 4",
        "Series1": "repeated bytes labels = 1; repeated Sample samples = 2;"
        "repeated bytes exemplars = 3; repeated bytes histograms = 4",
        "Label": "bytes name = 1; bytes value = 2",
        "Request2": "repeated bytes old_series = 1; repeated bytes symbols = 4;"
        "repeated Series2 series = 5",
        "Series2": "repeated uint32 labels = 1; repeated Sample samples = 2;"
        "repeated bytes histograms = 3; repeated bytes exemplars = 4",
        "Sample": "double value = 1; int64 time_ms = 2",
    },
)


@dataclass(frozen=True, slots=True)
class Request:
    """What one request holds. Its samples' series are places in `labels`."""

    version: Version
    labels: Any  # For each series, a list: of labels in 1.0, and of names and values in 2.0.
    samples: Samples
    nameless: int  # How many series have no `__name__`.
    histograms: int
    exemplars: int

    def series_keys(self) -> list[int]:
        """A number for each series, which within one process stands for its labels."""
        texts = pc.binary_join(self.labels.cast(pa.list_(pa.binary())), b"\xff")
        return list(map(hash, texts.to_numpy(zero_copy_only=False)))

    def series(self, places: Ints) -> list[Series]:
        read = _pairs_1 if self.version == 1 else _pairs_2
        found = map(read, self.labels.take(places).to_pylist())
        return [Series(each.pop("__name__", ""), _shared(*each.items())) for each in found]


def read(message: bytes, version: Version) -> Request:
    try:
        request = _splitter(version).list_to_record_batch([message])
    except ValueError:
        raise InputError(f"the body is not a request of remote write {version}.0") from None
    if len(request["symbols" if version == 1 else "old_series"].values):
        raise InputError(f"the body is not of remote write {version}.0, as its Content-Type says")
    series = request["series"].values
    labels, samples = series.field("labels"), series.field("samples")
    if version == 1:
        names = pc.sum(pc.starts_with(labels.values, _NAME_LABEL), min_count=0).as_py()
    else:
        labels, names = _spelt_out(labels, request["symbols"].values)
    return Request(
        version,
        labels,
        Samples(
            np.repeat(np.arange(len(series)), np.diff(samples.offsets.to_numpy())),
            samples.values.field("time_ms").to_numpy(),
            samples.values.field("value").to_numpy(),
        ),
        max(0, len(series) - names),
        len(series.field("histograms").values),
        len(series.field("exemplars").values),
    )


@cache
def _splitter(version: Version) -> Any:
    described = _MESSAGES[f"Request{version}"].DESCRIPTOR
    return HandlerPool([described.file]).get_for_message(described)


def _spelt_out(labels: Any, symbols: Any) -> tuple[Any, int]:
    """2.0's references as text, and how many of the labels are a series' name."""
    references = labels.values.to_numpy()
    if (labels.offsets.to_numpy() % 2).any() or (references >= len(symbols)).any():
        raise InputError("a series' labels are not pairs of places in the request's symbols")
    if pc.binary_length(symbols).to_numpy()[references].sum() > _MAX_LABEL_BYTES:
        raise LimitError(f"spelt out, the labels are over {_MAX_LABEL_BYTES} bytes; send fewer")
    is_name = pc.equal(symbols, _NAME).to_numpy(zero_copy_only=False)
    spelt = pa.ListArray.from_arrays(labels.offsets, symbols.take(references))
    return spelt, int(is_name[references[::2]].sum())


@lru_cache(maxsize=8192)
def _shared(*pairs: tuple[str, str]) -> dict[str, str]:
    """One dictionary for all of a GPU's series, since a whole fleet's may be new at once."""
    return dict(pairs)


def _pairs_1(labels: list[bytes]) -> dict[str, str]:
    return dict(map(_label, labels))


def _pairs_2(words: list[bytes]) -> dict[str, str]:
    return dict(zip(map(_text, words[::2]), map(_text, words[1::2]), strict=True))


def _text(word: bytes) -> str:
    return word.decode(errors="replace")


@lru_cache(maxsize=2**16)  # A GPU's series have all but one of their labels in common.
def _label(message: bytes) -> tuple[str, str]:
    try:
        label = _MESSAGES["Label"].FromString(message)
    except DecodeError:
        raise InputError("a label is not a name and a value") from None
    return _text(label.name), _text(label.value)
