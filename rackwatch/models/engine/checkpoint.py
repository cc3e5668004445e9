"""The runtime's state as bytes: a JSON index and plain arrays, with no pickle."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zstandard

from rackwatch.core.blocks import Schema
from rackwatch.core.errors import InputError
from rackwatch.core.findings import Renewal
from rackwatch.core.records import Event, from_json, to_json
from rackwatch.models.engine.dating import WaitingRoom
from rackwatch.models.engine.hysteresis import Episode
from rackwatch.models.engine.identity import Identities
from rackwatch.models.engine.intake import Rows
from rackwatch.models.engine.migration import migrate
from rackwatch.models.engine.repeats import Repeats
from rackwatch.models.engine.state import State
from rackwatch.models.engine.table import Table
from rackwatch.models.jobs.memory import JobMemory

VERSION = 1


@dataclass(frozen=True)
class _Index:
    """The arrays follow in this order: each table's memory, then each waiting batch's three."""

    next_offset: int
    devices: dict[str, list[str]]
    memory: dict[str, list[str]]
    waiting: list[tuple[Schema, int]]
    swaps: list[Renewal]
    episodes: dict[str, dict[int, Episode]]
    identities: Identities
    ticks: int
    tick_s: int
    clears: list[Event] = field(default_factory=list)
    cleared_ms: dict[str, int] = field(default_factory=dict)
    undated: WaitingRoom = field(default_factory=WaitingRoom)
    used_tick: dict[str, dict[str, int]] = field(default_factory=dict)
    repeats: Repeats = field(default_factory=Repeats)
    unexplained: dict[str, Event] = field(default_factory=dict)
    metric_ticks: dict[str, dict[str, int]] = field(default_factory=dict)
    jobs: JobMemory = field(default_factory=JobMemory)


def dump(state: State, next_offset: int) -> bytes:
    """`next_offset` is the first record of the log that the state does not reflect."""
    index = _Index(
        next_offset,
        {kind: table.names for kind, table in state.tables.items()},
        {kind: list(table.memory) for kind, table in state.tables.items()},
        [(rows.schema, rows.tick) for rows in state.waiting],
        state.swaps,
        state.episodes,
        state.identities,
        state.ticks,
        state.tick_s,
        state.clears,
        state.cleared_ms,
        state.undated,
        {kind: table.used_tick for kind, table in state.tables.items()},
        state.repeats,
        state.unexplained,
        state.metric_ticks,
        state.jobs,
    )
    arrays: list[Any] = [a for table in state.tables.values() for a in table.memory.values()]
    arrays += [a for rows in state.waiting for a in (rows.slot, rows.time_ms, rows.values)]
    pieces = [to_json(index) + b"\n", *(piece for array in arrays for piece in _npy(array))]
    # Piece by piece, since a copy of the whole would be the peak of the process's memory.
    packer = zstandard.ZstdCompressor(1, write_checksum=True).compressobj(sum(map(len, pieces)))
    return b"".join([bytes([VERSION]), *map(packer.compress, pieces), packer.flush()])


def _npy(array: Any) -> tuple[bytes, Any]:
    """What `np.save` would write: a header, and a view of the array's bytes."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return header.getvalue(), array.ravel("A").view(np.uint8)


class DamagedError(ValueError):
    """The failure to read a checkpoint whose bytes are not as they were written."""


def restore(data: bytes) -> tuple[State, int]:
    if data[1:5] == zstandard.FRAME_HEADER and data[0] > VERSION:
        raise InputError(f"detector checkpoint version {data[0]} needs a newer Rackwatch")
    try:
        state, next_offset = _read(io.BytesIO(zstandard.decompress(data[1:])))
    except (zstandard.ZstdError, InputError, ValueError, EOFError, KeyError, MemoryError) as error:
        raise DamagedError(f"a detector's checkpoint is damaged: {error}") from None
    migrate(state)
    return state, next_offset


def _read(body: io.BytesIO) -> tuple[State, int]:
    index = from_json(_Index, body.readline())
    tables = {kind: Table(kind) for kind in index.devices}
    for kind, table in tables.items():
        table.slots(index.devices[kind])
        table.used_tick = index.used_tick.get(kind, {})
        table.memory = {name: np.load(body) for name in index.memory[kind]}
    waiting = [
        Rows(schema, np.load(body), np.load(body), np.load(body), tick)
        for schema, tick in index.waiting
    ]
    state = State(
        tables,
        waiting,
        index.swaps,
        index.episodes,
        index.identities,
        index.ticks,
        index.tick_s,
        index.clears,
        index.cleared_ms,
        index.undated,
        index.repeats,
        index.unexplained,
        index.metric_ticks,
        index.jobs,
    )
    return state, index.next_offset
