"""Frames that wait to be sent, in a SQLite file of bounded size."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, TypeVar

from rackwatch.collectors import state
from rackwatch.core.errors import InputError
from rackwatch.core.frames import encode_record
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms, to_iso

VERSION = 1

_PAGE_BYTES = 4096
_JOURNAL_BYTES = 256 * 2**10  # Counted within the limit.
_MEMORY_BYTES = 4 * 2**20
_RETRY_DISK_S = 60
_KEPT_SHARE = 0.95  # Dropping more than is needed keeps the reports of it few.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

_SETUP = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = 64;
PRAGMA wal_autocheckpoint = {_JOURNAL_BYTES // _PAGE_BYTES // 2};
PRAGMA journal_size_limit = {_JOURNAL_BYTES};
CREATE TABLE IF NOT EXISTS frames (
    id INTEGER PRIMARY KEY, worth INTEGER, time_ms INTEGER, owner TEXT, frame BLOB
);
CREATE INDEX IF NOT EXISTS records ON frames (id) WHERE worth > 0;
PRAGMA user_version = {VERSION};
"""

T = TypeVar("T")

log = logging.getLogger(__name__)


class Worth(IntEnum):
    """The order in which a full spool drops things."""

    SAMPLES = 0
    INVENTORY = 1
    EVENTS = 2


class Parcel(NamedTuple):
    """One frame in the spool, with its place in the order of sending and its worth."""

    id: int  # Its place in the order of sending.
    worth: Worth
    time_ms: int
    owner: str
    frame: bytes


class Spool:
    """The frames that wait to be sent, in a SQLite file of bounded size.

    It is not safe to share between threads. While the disk fails, a little is kept in memory.
    """

    def __init__(self, path: Path, limit_bytes: int, node: str) -> None:
        self._path, self._disk_bytes, self._node = path, limit_bytes - _JOURNAL_BYTES, node
        self._last_id = 0
        self._retry_disk_at = 0.0
        self.on_disk = False
        self._db = self._open_disk() or _connect(":memory:")

    def next_id(self) -> int:
        # From the clock too, so that ids made while the disk was away follow those that are on it.
        self._last_id = max(self._last_id + 1, time.time_ns() // 1000)
        return self._last_id

    def add(self, parcels: Sequence[Parcel]) -> None:
        """They now survive the end of this process, and after `sync` the loss of power."""

        def insert() -> None:
            self._db.executemany("INSERT OR REPLACE INTO frames VALUES (?, ?, ?, ?, ?)", parcels)
            self._make_room()

        self._in_transaction(insert)

    def sync(self) -> bool:
        """Apart from `add`, and safe on any thread, so that sending need not wait for the disk."""
        if not self.on_disk:
            return False
        try:
            state.sync(self._path.with_name(f"{self._path.name}-wal"))
        except OSError as error:
            log.warning("%s cannot be synced: %s", self._path, error.strerror)
            return False
        return self.on_disk

    def peek(self, max_bytes: int) -> list[Parcel]:
        """The oldest events and inventory, or if there are none the oldest samples."""

        def select(condition: str) -> list[Parcel]:
            parcels: list[Parcel] = []
            room = max_bytes
            rows = self._db.execute(f"SELECT * FROM frames WHERE {condition} ORDER BY id")
            for parcel in map(Parcel._make, rows):
                room -= len(parcel.frame)
                if parcels and room < 0:
                    break
                parcels.append(parcel)
            rows.close()
            return parcels

        return self._in_transaction(lambda: select("worth > 0") or select("1"))

    def remove(self, parcels: Sequence[Parcel]) -> None:
        ids = [(parcel.id,) for parcel in parcels]
        self._in_transaction(lambda: self._db.executemany("DELETE FROM frames WHERE id = ?", ids))

    def return_to_disk(self) -> bool:
        """Call it while the spool is empty. Returns True if what was on disk is now in reach."""
        if self.on_disk or time.monotonic() < self._retry_disk_at or not (db := self._open_disk()):
            return False
        self._db.close()
        self._db = db
        return True

    def close(self) -> None:
        self._db.close()

    def _open_disk(self) -> sqlite3.Connection | None:
        try:
            try:
                db = _connect(self._path)
            except sqlite3.DatabaseError as error:
                if not self._set_aside_if_damaged(error):
                    raise
                db = _connect(self._path)
            newest = db.execute("SELECT max(id) FROM frames").fetchone()[0]
        except (sqlite3.DatabaseError, OSError) as error:
            self._leave_disk(error)
            return None
        self._last_id, self.on_disk = max(self._last_id, newest or 0), True
        return db

    def _leave_disk(self, error: Exception) -> None:
        self.on_disk, self._retry_disk_at = False, time.monotonic() + _RETRY_DISK_S
        log.error("%s: %s; for now, what cannot be sent waits in memory", self._path, error)

    def _set_aside_if_damaged(self, error: sqlite3.DatabaseError) -> bool:
        if error.sqlite_errorcode & 0xFF not in _DAMAGED:
            return False
        kept = self._path.replace(self._path.with_suffix(".damaged"))
        self._path.with_name(f"{self._path.name}-wal").unlink(missing_ok=True)
        log.error("the spool is damaged (%s), so it is not sent; it is now %s", error, kept)
        return True

    def _in_transaction(self, work: Callable[[], T]) -> T:
        try:
            with self._db:
                return work()
        except sqlite3.DatabaseError as error:
            if not self.on_disk:
                raise
            self._db.close()
            self._db = _connect(":memory:")
            self._leave_disk(error)
            try:
                self._set_aside_if_damaged(error)
            except OSError as refusal:
                log.error("%s cannot be moved: %s", self._path, refusal.strerror)
            return self._in_transaction(work)

    def _used_bytes(self) -> int:
        pages, free = (
            self._db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count")
        )
        return int(pages - free) * _PAGE_BYTES

    def _make_room(self) -> None:
        """The report of a loss is written with the loss, so no crash can hide one."""
        limit_bytes = self._disk_bytes if self.on_disk else _MEMORY_BYTES
        if self._used_bytes() <= limit_bytes:
            return
        dropped: Counter[Worth] = Counter()
        times_ms: list[int] = []
        drop = (
            "DELETE FROM frames WHERE id IN"
            " (SELECT id FROM frames WHERE worth = ? ORDER BY id LIMIT ?)"
        )
        oldest = "SELECT time_ms FROM frames WHERE worth = ? ORDER BY id LIMIT 16"
        for worth in Worth:
            while self._used_bytes() > limit_bytes * _KEPT_SHARE:
                if not (rows := self._db.execute(oldest, [worth]).fetchall()):
                    break
                self._db.execute(drop, [worth, len(rows)])
                dropped[worth] += len(rows)
                times_ms += min(rows) + max(rows)
        event = _loss(self._node, dropped, min(times_ms), max(times_ms))
        log.warning("%s", event.text)
        report = self.next_id(), Worth.EVENTS, event.time_ms, self._node, encode_record(event)
        self._db.execute("INSERT INTO frames VALUES (?, ?, ?, ?, ?)", report)


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    try:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            raise InputError(f"{path} is of version {version}: upgrade Rackwatch, or remove it")
        db.executescript(_SETUP)
    except BaseException:
        db.close()
        raise
    return db


def _loss(node: str, dropped: Counter[Worth], first_ms: int, last_ms: int) -> Event:
    counts = {worth.name.lower(): str(count) for worth, count in dropped.items()}
    span = {"from": to_iso(first_ms), "to": to_iso(last_ms)}
    what = " and ".join(f"{count} frames of {name}" for name, count in counts.items())
    text = f"The spool is full: dropped {what}, from {span['from']} to {span['to']}"
    return Event(now_ms(), node, "spool.dropped", text, counts | span)
