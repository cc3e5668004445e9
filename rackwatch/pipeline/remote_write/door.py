"""The door for Prometheus remote write. A request is checked, and kept in the log as it came.

Its samples become telemetry only beside those of other requests, which is the assembler's work.
"""

import struct
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np
import zstandard

from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.placement import place
from rackwatch.core.aliases import Aliases, aliases
from rackwatch.core.arrays import Ints
from rackwatch.core.blocks import Schema
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import PLANT_KINDS, owner_of
from rackwatch.core.errors import InputError, LimitError
from rackwatch.core.frames import Layout, Subject
from rackwatch.core.protobuf import unsnappy
from rackwatch.core.records import Inventory
from rackwatch.core.scopes import SenderScope
from rackwatch.core.topology import Topology
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.remote_write import requests, written_series
from rackwatch.pipeline.remote_write.requests import Request, Version

Encoding = Literal["snappy", "zstd"]
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)

MAX_MESSAGE_BYTES = 32 * 2**20

_FORMAT = 1
_HEADER = struct.Struct("<BBBq")  # The format, the protocol's version, the encoding, and a time.
_MOST_ADMITTED = 1_000_000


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

    def read(self) -> Request:
        is_snappy = self.encoding == "snappy"
        message = unsnappy(self.body, MAX_MESSAGE_BYTES) if is_snappy else _unzstd(self.body)
        return requests.read(message, self.version)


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


class Taken(NamedTuple):
    """How much of a request is durable, and what was wrong with the rest."""

    samples: int
    histograms: int  # These two are not stored, but a sender takes less than all for a failure.
    exemplars: int
    complaint: str


class RemoteWrite:
    """The checker and appender of remote write's requests. Safe to share between threads."""

    def __init__(self, log: Log, topology: Callable[[], Topology]) -> None:
        self._log, self._topology = log, topology
        self._aliases = aliases(*topology().site.server.mappings)
        # The keys of the series that each limited token may send, while the site file stands.
        self._admitted: tuple[Topology | None, set[tuple[int, int]]] = None, set()

    def take(
        self, body: bytes, version: Version, encoding: Encoding, scope: SenderScope | None
    ) -> Taken:
        """Returns once it would survive a crash. If it raises, none of it has been kept."""
        written, topology = Written(version, encoding, service_ms(), body), self._topology()
        request = written.read()
        if scope:
            self._check_scope(request, scope, topology)
        store, time_ms = topology.site.store, request.samples.time_ms
        too_old = int(np.count_nonzero(time_ms < store.earliest_ms(written.arrived_ms)))
        too_new = int(np.count_nonzero(time_ms > store.latest_ms(written.arrived_ms)))
        if len(time_ms):
            self._log.append("series", [("", written.pack())])
        complaints = {
            "samples are older than store.raw_retention_days": too_old,
            "samples are too far in the future; check the sender's clock": too_new,
            "series have no __name__": request.nameless,
        }
        told = "; ".join(f"{count} {what}" for what, count in complaints.items() if count)
        return Taken(len(time_ms) - too_old - too_new, request.histograms, request.exemplars, told)

    def _check_scope(self, request: Request, scope: SenderScope, topology: Topology) -> None:
        seen_under, admitted = self._admitted
        if seen_under is not topology or len(admitted) > _MOST_ADMITTED:
            self._admitted = topology, (admitted := set())
        keys = [(hash(scope), key) for key in request.series_keys()]
        new = np.array([at for at, key in enumerate(keys) if key not in admitted], np.int64)
        for owner, subject in _subjects(request, new, self._aliases):
            if error := scope.objection(owner, subject, topology):
                raise error
        admitted.update(keys)


def _subjects(request: Request, which: Ints, table: Aliases) -> list[tuple[str, Subject]]:
    """What the frames of these series will be about."""
    wanted = [each for each in request.series(which) if written_series.is_wanted(each, table)]
    places = place(wanted, written_series.naming(table), HostNames("", overrides=False))
    examples = places.by_device()[0]
    about = {(owner_of(p.device) or p.identity.node, p.kind, p.identity.rack) for p in examples}
    subjects: list[tuple[str, Subject]] = []
    for owner, kind, rack in sorted(about):
        subjects.append((owner, Layout(Schema(written_series.SOURCE, kind, ()), 0, (), owner, 0)))
        if kind not in PLANT_KINDS:
            subjects.append((owner, Inventory(0, owner, rack=rack)))
    return subjects
