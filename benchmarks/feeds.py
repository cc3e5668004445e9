"""A workload's requests, made once and kept on disk, so that sending them costs next to nothing."""

import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar, NamedTuple

from benchmarks import remote_write
from benchmarks.ledger import Ledger
from rackwatch.core.blocks import Block
from rackwatch.core.times import now_ms
from rackwatch.pipeline.store.database import HOUR_MS, MINUTE_MS
from rackwatch.traces.simulator.workloads import Second, Workload

REQUEST_SAMPLES = 10_000


class Round(NamedTuple):
    """What is read and what is sent in one second."""

    blocks: list[Block]  # As they should be stored.
    bodies: list[bytes]
    stale_markers: int = 0


@dataclass(frozen=True)
class Form:
    """A way to send a workload."""

    path: ClassVar[str]
    headers: ClassVar[dict[str, str]] = {}
    connections: ClassVar[int]
    due_ms: ClassVar[int] = 200  # How far into its second a round is sent, once all is read.
    max_lag_s: ClassVar[int] = 10
    interval_s: int = 1

    @property
    def warm_up_s(self) -> int:
        """Every series and layout is new at first."""
        return 5

    def rounds(self, seconds: Iterable[Second]) -> Iterator[Round]:
        raise NotImplementedError


class Frames(Form):
    """Each frame is a body of its own, as agents send them."""

    path = "/api/v1/ingest"
    connections = 2048  # Each agent has one, and waits for no other's answer.

    def rounds(self, seconds: Iterable[Second]) -> Iterator[Round]:
        return (Round(each.blocks, [frame for _, frame in each.frames]) for each in seconds)


class BareSeries(Form):
    """Remote write with the fewest labels, which is the cheapest way into the peer."""

    path, headers = remote_write.PATH, remote_write.HEADERS
    connections = 4  # More would only make the peer's threads contend.

    def rounds(self, seconds: Iterable[Second]) -> Iterator[Round]:
        encoder = remote_write.Encoder()
        for second in seconds:
            count = request_count(second.sample_count, REQUEST_SAMPLES)
            yield Round(second.blocks, encoder.requests([second.blocks], count))


def request_count(samples: int, samples_per_request: int) -> int:
    return max(1, round(samples / samples_per_request))


def joined(frames: Sequence[bytes], count: int) -> list[bytes]:
    """The frames, shared evenly between at most `count` bodies."""
    size, count = len(frames), min(count, len(frames))
    return [b"".join(frames[size * i // count : size * (i + 1) // count]) for i in range(count)]


@dataclass(frozen=True, eq=False)
class Feed:
    """The rounds of one run, in a file. Any number of runs may send them."""

    workload: Workload
    form: Form
    start_ms: int
    file: Path
    ledger: Ledger
    samples: list[int]  # In each round.
    bodies: int
    wire_bytes: int
    stale_markers: int

    def __iter__(self) -> Iterator[list[bytes]]:
        with self.file.open("rb") as file:
            for _ in self.samples:
                yield pickle.load(file)


def past_start_ms(seconds: int) -> int:
    """On the hour, so that every run of a length makes as many rollups."""
    return (now_ms() - 1000 * seconds - MINUTE_MS) // HOUR_MS * HOUR_MS


def make(workload: Workload, form: Form, seconds: int, file: Path) -> Feed:
    start_ms, ledger, samples = past_start_ms(seconds), Ledger(), []
    bodies = wire_bytes = stale_markers = 0
    with file.open("wb") as out:
        for each in form.rounds(islice(workload.seconds(start_ms), seconds)):
            pickle.dump(each.bodies, out)
            before = ledger.samples
            ledger.add(each.blocks)
            samples.append(ledger.samples - before)
            bodies += len(each.bodies)
            wire_bytes += sum(map(len, each.bodies))
            stale_markers += each.stale_markers
        out.flush()
        os.fsync(out)  # Or it would be written out during a run, and hold up the server's syncs.
    return Feed(workload, form, start_ms, file, ledger, samples, bodies, wire_bytes, stale_markers)
