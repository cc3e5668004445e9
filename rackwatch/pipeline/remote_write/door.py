"""The door for Prometheus remote write. A request is checked, and kept in the log as it came.

Its samples become telemetry only beside those of other requests, which is the assembler's work.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.placement import place
from rackwatch.collectors.formats.series import Series
from rackwatch.core.aliases import Aliases, aliases
from rackwatch.core.blocks import Schema
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import PLANT_KINDS, owner_of
from rackwatch.core.frames import Layout, Subject
from rackwatch.core.records import Inventory
from rackwatch.core.scopes import SenderScope
from rackwatch.core.topology import Topology
from rackwatch.pipeline.log.protocol import Log
from rackwatch.pipeline.remote_write import written_series
from rackwatch.pipeline.remote_write.keys import ABSENT, KeyTable
from rackwatch.pipeline.remote_write.requests import Request, Version
from rackwatch.pipeline.remote_write.written import Encoding, RequestCache, Written

_MOST_ADMITTED = 1_000_000


class Sent(NamedTuple):
    """One request as it comes to the door, and the limit on what it may be about."""

    body: bytes
    version: Version
    encoding: Encoding
    scope: SenderScope | None


class Taken(NamedTuple):
    """How much of a request is durable, and what was wrong with the rest."""

    samples: int
    histograms: int  # These two are not stored, but a sender takes less than all for a failure.
    exemplars: int
    complaint: str


class RemoteWrite:
    """The checker and appender of remote write's requests. It serves one thread at a time."""

    def __init__(self, log: Log, topology: Callable[[], Topology]) -> None:
        self.cache = RequestCache()
        self._log, self._topology = log, topology
        self._aliases = aliases(*topology().site.server.mappings)
        # The keys of the series that each limited token may send, while the site file stands.
        self._admitted, self._admitted_under = KeyTable(), topology()

    def take_together(self, senders: Sequence[Sent]) -> list[Taken | Exception]:
        """Returns once they would survive a crash. Of one that has an error, nothing is kept."""
        outcomes: list[Taken | Exception] = []
        records: list[tuple[str, bytes]] = []
        several = [Written(s.version, s.encoding, service_ms(), s.body) for s in senders]
        read: Sequence[Request | None] = [None] * len(several)
        if len(several) > 1:
            with suppress(Exception):  # It is met again below, where its sender is known.
                read = self.cache.keep_together(several)
        for sent, written, request in zip(senders, several, read, strict=True):
            try:
                request = self._checked(written, request or self.cache.keep(written), sent.scope)
            except Exception as error:  # noqa: BLE001 (its own sender alone gets it)
                outcomes.append(error)
                continue
            outcomes.append(self._taken(request, written.arrived_ms))
            if len(request.samples.series):
                records.append(("", written.pack()))
        if records:
            self._log.append("series", records)
        return outcomes

    def _checked(self, written: Written, request: Request, scope: SenderScope | None) -> Request:
        topology = self._topology()
        if not scope:
            return request
        if self._admitted_under is not topology or len(self._admitted) > _MOST_ADMITTED:
            self._admitted, self._admitted_under = KeyTable(), topology
        keys = request.keys ^ hash(scope)
        if len(new := np.flatnonzero(self._admitted.find(keys) == ABSENT)):
            for owner, subject in _subjects(written.series(new), self._aliases):
                if error := scope.objection(owner, subject, topology):
                    raise error
            self._admitted.add(keys[new], 0)
        return request

    def _taken(self, request: Request, arrived_ms: int) -> Taken:
        store, time_ms = self._topology().site.store, request.samples.time_ms
        too_old = int(np.count_nonzero(time_ms < store.earliest_ms(arrived_ms)))
        too_new = int(np.count_nonzero(time_ms > store.latest_ms(arrived_ms)))
        complaints = {
            "samples are older than store.raw_retention_days": too_old,
            "samples are too far in the future; check the sender's clock": too_new,
            "series have no __name__": request.nameless,
        }
        told = "; ".join(f"{count} {what}" for what, count in complaints.items() if count)
        return Taken(len(time_ms) - too_old - too_new, request.histograms, request.exemplars, told)


def _subjects(series: list[Series], table: Aliases) -> list[tuple[str, Subject]]:
    """What the frames of these series will be about."""
    wanted = [each for each in series if written_series.is_wanted(each, table)]
    places = place(wanted, written_series.naming(table), HostNames("", overrides=False))
    examples = places.by_device()[0]
    about = {(owner_of(p.device) or p.identity.node, p.kind, p.identity.rack) for p in examples}
    subjects: list[tuple[str, Subject]] = []
    for owner, kind, rack in sorted(about):
        subjects.append((owner, Layout(Schema(written_series.SOURCE, kind, ()), 0, (), owner, 0)))
        if kind not in PLANT_KINDS:
            subjects.append((owner, Inventory(0, owner, rack=rack)))
    return subjects
