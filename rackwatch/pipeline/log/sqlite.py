"""The log of a single machine: one partition for each topic, in SQLite."""

import itertools
import shutil
import struct
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakSet

from rackwatch.core.errors import UnavailableError
from rackwatch.core.times import now_ms
from rackwatch.pipeline.log.protocol import (
    GROUPS,
    Appender,
    DeadLetter,
    FencedError,
    Reader,
    Record,
    Topic,
)
from rackwatch.pipeline.log.sqlite_file import SqliteFile

PARTITION = 0
MAX_DEAD_LETTERS = 200
MAX_DEAD_LETTER_BYTES = 64 * 2**10
POLL_BYTES = 4 * 2**20

_ROW_BYTES = 2**20
_FRESH_BYTES = 16 * 2**20  # A reader that is further behind reads the file.
_RECORD_BYTES = 130  # What Python adds to each.
# Each waking costs as much as hundreds of messages, and these wait a second or more anyway.
_GATHER_S = {"writer": 0.25, "assembler": 0.25}
# Telemetry leaves this much of the disk to the store and to the control log.
_RESERVE_SHARE, _MAX_RESERVE_BYTES = 0.05, 512 * 2**20

_Row = tuple[list[Record], int]  # The records in one row of the file, and its size in bytes.


@dataclass
class _TopicState:
    committed: dict[str, int]
    end_offset: int
    size_bytes: int
    grown: threading.Condition = field(default_factory=threading.Condition)
    waiting: list[tuple[list[bytes], Future[None]]] = field(default_factory=list)
    appending: threading.Lock = field(default_factory=threading.Lock)
    committing: threading.Lock = field(default_factory=threading.Lock)
    holder: Appender | None = None
    holding: threading.Lock = field(default_factory=threading.Lock)
    readers: WeakSet["_Reader"] = field(default_factory=WeakSet)


class SqliteLog:
    """The `Log` of a single machine, kept in SQLite.

    Appends that arrive while the disk syncs share the next transaction, and one row of it. Once
    that is on disk, the readers that keep up are handed its records in memory.
    """

    def __init__(self, directory: Path, max_backlog_bytes: int = 8 * 2**30) -> None:
        self._directory = directory
        self._max_backlog_bytes = max_backlog_bytes
        self._database = SqliteFile(directory)
        self._topics = {topic: self._recover(topic) for topic in GROUPS}

    def _recover(self, topic: Topic) -> _TopicState:
        query = self._database.query
        committed = dict.fromkeys(GROUPS[topic], 0)
        committed.update(query("SELECT name, next_offset FROM groups WHERE topic = ?", topic))
        [(end_offset, size_bytes)] = query(
            "SELECT max(end_offset), total(length(data)) FROM batches WHERE topic = ?", topic
        )
        # With every row trimmed, the commits that allowed it still tell where the log ended.
        return _TopicState(committed, end_offset or max(committed.values()), int(size_bytes))

    def append(self, topic: Topic, messages: Sequence[tuple[str, bytes]]) -> None:
        if not messages:
            return
        state = self._topics[topic]
        outcome: Future[None] = Future()
        with state.grown:
            state.waiting.append(([value for _, value in messages], outcome))
        with state.appending:
            if not outcome.done():
                self._write_waiting(topic, state)
        outcome.result()

    def _write_waiting(self, topic: Topic, state: _TopicState) -> None:
        with state.grown:
            group, state.waiting = state.waiting, []
        try:
            if topic != "control":
                self._check_room(state)
            self._insert(topic, state, [value for values, _ in group for value in values])
        except BaseException as error:
            for _, outcome in group:
                outcome.set_exception(error)
            raise
        for _, outcome in group:
            outcome.set_result(None)

    def _check_room(self, state: _TopicState) -> None:
        if state.size_bytes >= self._max_backlog_bytes:
            raise UnavailableError(
                f"{state.size_bytes / 2**20:.0f} MiB of telemetry is waiting to be stored or "
                "checked, which is the limit (server.max_backlog_mib)"
            )
        disk = shutil.disk_usage(self._directory)
        if disk.free < min(disk.total * _RESERVE_SHARE, _MAX_RESERVE_BYTES):
            raise UnavailableError(f"{self._directory}: the disk is full")

    def _insert(self, topic: Topic, state: _TopicState, values: list[bytes]) -> None:
        end_offset, rows = state.end_offset, []
        with self._database.transaction() as database:
            for run in _runs(values):
                data = b"".join([struct.pack(f"<{len(run)}I", *map(len, run)), *run])
                rows.append((_numbered(run, end_offset), len(data)))
                end_offset += len(run)
                database.execute(
                    "INSERT INTO batches VALUES (?, ?, ?, ?)", (topic, end_offset, len(run), data)
                )
        with state.grown:
            state.end_offset = end_offset
            state.size_bytes += sum(size_bytes for _, size_bytes in rows)
            for reader in state.readers:
                reader.offer(rows)
            state.grown.notify_all()

    def broadcast(self, topic: Topic, value: bytes) -> None:
        self.append(topic, [("", value)])

    def exclusive(self, topic: Topic) -> Appender:
        state = self._topics[topic]
        with state.holding:
            state.holder = _Appender(self, topic, state)
            return state.holder

    def reader(self, topic: Topic, group: str) -> Reader:
        return _Reader(self._database, topic, self._topics[topic], group)

    def set_aside(self, value: bytes, reason: str) -> None:
        with self._database.transaction() as database:
            newest = database.execute(
                "INSERT INTO dead_letters (at_ms, reason, value) VALUES (?, ?, ?)",
                (now_ms(), reason[:1000], value[:MAX_DEAD_LETTER_BYTES]),
            ).lastrowid
            database.execute(
                "DELETE FROM dead_letters WHERE id <= ? - ?", (newest, MAX_DEAD_LETTERS)
            )

    def dead_letters(self, limit: int) -> list[DeadLetter]:
        sql = "SELECT at_ms, reason FROM dead_letters ORDER BY id DESC LIMIT ?"
        return [DeadLetter(*row) for row in self._database.query(sql, limit)]

    def save(self, name: str, state: bytes) -> None:
        with self._database.transaction() as database:
            database.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", (name, state))

    def load(self, name: str) -> bytes | None:
        rows = self._database.query("SELECT state FROM checkpoints WHERE name = ?", name)
        return rows[0][0] if rows else None

    def close(self) -> None:
        self._database.close()


def _runs(values: list[bytes]) -> Iterator[list[bytes]]:
    start, edges = 0, [0, *itertools.accumulate(map(len, values))]
    while start < len(values):
        end = bisect_left(edges, edges[start] + _ROW_BYTES)
        yield values[start:end]
        start = end


def _unpack(data: bytes, first_offset: int, count: int) -> list[Record]:
    edges = itertools.accumulate(struct.unpack_from(f"<{count}I", data), initial=4 * count)
    return _numbered([data[start:end] for start, end in itertools.pairwise(edges)], first_offset)


def _numbered(values: list[bytes], first_offset: int) -> list[Record]:
    # `Record(...)` would run Python code for each.
    return list(map(tuple.__new__, itertools.repeat(Record), enumerate(values, first_offset)))


class _Appender:
    """Only one process can have the log open, so the fence need not be on disk."""

    def __init__(self, log: SqliteLog, topic: Topic, state: _TopicState) -> None:
        self._log, self._topic, self._state = log, topic, state

    def append(self, values: Sequence[bytes]) -> None:
        with self._state.holding:
            self._check_fence()
            self._log.append(self._topic, [("", value) for value in values])

    def save(self, name: str, state: bytes) -> None:
        with self._state.holding:
            self._check_fence()
            self._log.save(name, state)

    def _check_fence(self) -> None:
        if self._state.holder is not self:
            raise FencedError(f"another writer has taken over the {self._topic} log")

    def close(self) -> None:
        """It holds nothing that a successor needs."""


class _Reader:
    def __init__(self, database: SqliteFile, topic: Topic, state: _TopicState, group: str) -> None:
        self._database, self._topic, self._state, self._group = database, topic, state, group
        with state.committing:
            self._next_offset = state.committed.setdefault(group, min(state.committed.values()))
        self._fresh: deque[_Row] = deque()  # With gaps, where it has fallen too far behind.
        self._fresh_bytes = 0
        with state.grown:
            state.readers.add(self)

    def offer(self, rows: list[_Row]) -> None:
        """The caller holds `grown`."""
        for records, size_bytes in rows:
            if self._fresh_bytes < _FRESH_BYTES:
                self._fresh.append((records, size_bytes))
                self._fresh_bytes += size_bytes + _RECORD_BYTES * len(records)

    def poll(self, timeout_s: float) -> dict[int, list[Record]]:
        if not self.lag() and (gather_s := min(timeout_s, _GATHER_S.get(self._group, 0))):
            time.sleep(gather_s)
            timeout_s -= gather_s
        with self._state.grown:
            if not self._state.grown.wait_for(self.lag, timeout_s):
                return {}
            records = self._take_fresh()
            gap_end = self._fresh[0][0][0].offset if self._fresh else self._state.end_offset
        records = records or self._read(gap_end)
        return {PARTITION: records} if records else {}

    def _take_fresh(self) -> list[Record]:
        taken: list[Record] = []
        fresh, taken_bytes = self._fresh, 0
        while fresh and fresh[0][0][0].offset == self._next_offset and taken_bytes < POLL_BYTES:
            records, size_bytes = fresh.popleft()
            taken += records
            taken_bytes += size_bytes
            self._next_offset += len(records)
        self._fresh_bytes -= taken_bytes + _RECORD_BYTES * len(taken)
        return taken

    def _read(self, known_end: int) -> list[Record]:
        records: list[Record] = []
        next_offset, size_bytes = self._next_offset, 0
        with self._database.rows(
            "SELECT end_offset, count, data FROM batches "
            "WHERE topic = ? AND end_offset > ? AND end_offset <= ? ORDER BY end_offset",
            (self._topic, next_offset, known_end),
        ) as rows:
            for end_offset, count, data in rows:
                records += _unpack(data, end_offset - count, count)[next_offset - end_offset :]
                next_offset = end_offset
                if (size_bytes := size_bytes + len(data)) >= POLL_BYTES:
                    break
            else:
                next_offset = known_end
        self._next_offset = next_offset
        return records

    def partitions(self) -> frozenset[int]:
        return frozenset([PARTITION])

    def partition_of(self, key: str) -> int:
        return PARTITION

    def commit(self, next_offsets: Mapping[int, int]) -> None:
        state, next_offset = self._state, next_offsets.get(PARTITION, 0)
        if next_offset > state.end_offset:
            raise ValueError(f"offset {next_offset} is past the end of {self._topic}")
        if next_offset <= state.committed[self._group]:
            return
        with state.committing:
            self._commit(next_offset)
        self._database.shrink()

    def _commit(self, next_offset: int) -> None:
        state = self._state
        needed = min((state.committed | {self._group: next_offset}).values())
        with self._database.transaction() as database:
            database.execute(
                "INSERT OR REPLACE INTO groups VALUES (?, ?, ?)",
                (self._topic, self._group, next_offset),
            )
            spent = "FROM batches WHERE topic = ? AND end_offset <= ?"
            [(freed_bytes,)] = database.execute(
                f"SELECT total(length(data)) {spent}", (self._topic, needed)
            ).fetchall()
            database.execute(f"DELETE {spent}", (self._topic, needed))
        with state.grown:
            state.committed[self._group] = next_offset
            state.size_bytes -= int(freed_bytes)

    def lag(self) -> int:
        return self._state.end_offset - self._next_offset

    def close(self) -> None:
        with self._state.grown:
            self._state.readers.discard(self)
