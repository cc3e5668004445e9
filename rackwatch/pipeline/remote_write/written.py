"""A request of remote write as the log keeps it, and the reading of it."""

import struct
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import zstandard

from rackwatch.collectors.formats.series import Series
from rackwatch.core.arrays import Ints
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.protobuf import snappy_size, unsnappy, unsnappy_together
from rackwatch.pipeline.remote_write.requests import Message, Parser, Request, Version, series_at

Encoding = Literal["snappy", "zstd"]
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)

MAX_MESSAGE_BYTES = 32 * 2**20

_FORMAT = 1
_HEADER = struct.Struct("<BBBq")  # The format, the protocol's version, the encoding, and a time.
_MAX_KEPT_BYTES = 48 * 2**20
_TOGETHER_BYTES = 4 * 2**20  # Of messages. More would only outgrow the processor's cache.
_KEY_BYTES = 256
_ENTRY_BYTES = 1000  # Python's own, for a request that is kept.


class Written(NamedTuple):
    """One request as the log keeps it."""

    version: Version
    encoding: Encoding
    arrived_ms: int
    body: bytes

    def pack(self) -> bytes:
        encoding = ENCODINGS.index(self.encoding)
        return _HEADER.pack(_FORMAT, self.version, encoding, self.arrived_ms) + self.body

    @classmethod
    def unpack(cls, record: bytes) -> "Written":
        header = record[: _HEADER.size].ljust(_HEADER.size, b"\0")
        form, version, encoding, arrived_ms = _HEADER.unpack(header)
        if form != _FORMAT or version not in get_args(Version) or encoding >= len(ENCODINGS):
            raise InputError("it is not a request of remote write, in a form that we know")
        return cls(version, ENCODINGS[encoding], arrived_ms, record[_HEADER.size :])

    def message(self) -> Message:
        is_snappy = self.encoding == "snappy"
        return unsnappy(self.body, MAX_MESSAGE_BYTES) if is_snappy else _unzstd(self.body)

    def series(self, places: Ints) -> list[Series]:
        """Those at these places in the request. It reads the body again, so is for new ones."""
        return series_at(self.message(), self.version, places)


class RequestCache:
    """Lets the door and the assembler of one process read a request once between them.

    `keep` and `take` each give what the request holds. Safe to share between threads.
    """

    def __init__(self) -> None:
        self._parser, self._lock = Parser(), threading.Lock()
        self._kept: OrderedDict[tuple[int, bytes], tuple[Written, Request]] = OrderedDict()
        self._kept_bytes = 0
        self._is_followed = False

    def keep(self, written: Written) -> Request:
        """For the door. The oldest requests make room."""
        return self._hold(written, self._parser.parse(written.message(), written.version))

    def keep_together(self, several: Sequence[Written]) -> list[Request]:
        """As `keep`, for less. Raises `InputError` if any is bad, and does not say which."""
        if any((each.version, each.encoding) != (1, "snappy") for each in several):
            return list(map(self.keep, several))
        runs = (unsnappy_together(run, MAX_MESSAGE_BYTES) for run in _runs(several))
        requests = (each for run in runs for each in self._parser.parse_together(*run))
        return list(map(self._hold, several, requests))

    def _hold(self, written: Written, request: Request) -> Request:
        with self._lock:
            # One without samples, as metadata is, never reaches the log.
            if (
                self._is_followed
                and len(request.samples.series)
                and _key(written) not in self._kept
            ):
                self._kept[_key(written)] = written, request
                self._kept_bytes += _size(written, request)
            while self._kept_bytes > _MAX_KEPT_BYTES:
                self._kept_bytes -= _size(*self._kept.popitem(last=False)[1])
        return request

    def take(self, written: Written) -> Request:
        """For the assembler, which frees the memory. Nothing is kept until it has first come."""
        with self._lock:
            self._is_followed = True
            if kept := self._kept.pop(_key(written), None):
                self._kept_bytes -= _size(*kept)
        if kept and kept[0] == written:
            return kept[1]
        return self._parser.parse(written.message(), written.version)


def _runs(several: Sequence[Written]) -> Iterator[list[bytes]]:
    """Their bodies, a few at a time."""
    run: list[bytes] = []
    size = 0
    for written in several:
        run.append(written.body)
        if (size := size + snappy_size(written.body, MAX_MESSAGE_BYTES)) >= _TOGETHER_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def _key(written: Written) -> tuple[int, bytes]:
    """It is far quicker to hash than the whole body."""
    return written.arrived_ms, written.body[-_KEY_BYTES:]


def _size(written: Written, request: Request) -> int:
    arrays = request.keys, request.hints, *request.samples
    return (
        _ENTRY_BYTES + len(written.body) + sum(each.nbytes for each in arrays if each is not None)
    )


def _unzstd(body: bytes) -> bytes:
    try:
        message = zstandard.ZstdDecompressor().stream_reader(body).read(MAX_MESSAGE_BYTES + 1)
    except zstandard.ZstdError as error:
        raise InputError(f"the body is not in Zstandard's format: {error}") from None
    if len(message) > MAX_MESSAGE_BYTES:
        raise LimitError(f"decompressed, the body is larger than {MAX_MESSAGE_BYTES} bytes")
    if not message:
        raise InputError("the body is cut short")
    return message
