"""Frames that wait to be sent, in a SQLite file of bounded size."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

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
_LAST_LIKELY_VERSION = 100  # A higher number is damage, and not a later release's.
# Our statements are fixed, so an error in one means that the tables are not as we made them.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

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
CREATE TABLE IF NOT EXISTS newest_event (id INTEGER);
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


@dataclass(frozen=True)
class _Receipt:
    """What is kept outside the spool, since one that is emptied or cut short may look sound."""

    newest_event_id: int = 0
    has_lost_events: bool = False
    version: Literal[1] = 1


class Spool:
    """The frames that wait to be sent, in a SQLite file of bounded size.

    It is not safe to share between threads. While the disk fails, a little is kept in memory.
    """

    def __init__(self, path: Path, limit_bytes: int, node: str) -> None:
        self._path, self._disk_bytes, self._node = path, limit_bytes - _JOURNAL_BYTES, node
        self._last_id = 0
        self._retry_disk_at = 0.0
        self.on_disk = False
        self._receipt_path, self._receipt_lock = path.with_name("receipt.json"), threading.Lock()
        self._receipt = state.recall(_Receipt, self._receipt_path) or _Receipt()
        self._newest_event_id = 0
        self._damage = ""  # Found, and not yet reported.
        self._db = self._open_disk() or _connect(":memory:")
        self._report_damage()

    @property
    def has_lost_events(self) -> bool:
        """True from a loss until `forget_loss`, across restarts too."""
        return self._receipt.has_lost_events

    def forget_loss(self) -> None:
        self._sign(has_lost_events=False)

    def next_id(self) -> int:
        # From the clock too, so that ids made while the disk was away follow those that are on it.
        self._last_id = max(self._last_id + 1, time.time_ns() // 1000)
        return self._last_id

    def add(self, parcels: Sequence[Parcel]) -> None:
        """They now survive the end of this process, and after `sync` the loss of power."""

        event_ids = [parcel.id for parcel in parcels if parcel.worth == Worth.EVENTS]

        def insert() -> None:
            self._db.executemany("INSERT OR REPLACE INTO frames VALUES (?, ?, ?, ?, ?)", parcels)
            if event_ids:
                self._db.execute(
                    "REPLACE INTO newest_event (rowid, id) VALUES (1, ?)", event_ids[-1:]
                )
            self._make_room()

        self._in_transaction(insert)
        if event_ids and self.on_disk:
            self._newest_event_id = event_ids[-1]

    def sync(self) -> bool:
        """Apart from `add`, and safe on any thread, so that sending need not wait for the disk."""
        if not self.on_disk:
            return False
        newest_event_id = self._newest_event_id
        try:
            state.sync(self._path.with_name(f"{self._path.name}-wal"))
        except OSError as error:
            log.warning("%s cannot be synced: %s", self._path, error.strerror)
            return False
        if newest_event_id > self._receipt.newest_event_id:
            self._sign(newest_event_id=newest_event_id)
        return self.on_disk

    def peek(self, max_bytes: int) -> list[Parcel]:
        """The oldest events and inventory, or if there are none the oldest samples."""

        def select(condition: str) -> list[Parcel]:
            parcels: list[Parcel] = []
            room = max_bytes
            rows = self._db.execute(f"SELECT * FROM frames WHERE {condition} ORDER BY id")
            for parcel in map(Parcel._make, rows):
                if not (isinstance(parcel.frame, bytes) and isinstance(parcel.owner, str)):
                    raise sqlite3.DatabaseError("a row is not as it was written")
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

    def discard(self, damaged: Sequence[Parcel]) -> None:
        """Removes frames whose bytes have changed, and reports that."""
        self.remove(damaged)
        if not self.has_lost_events:  # One report is enough for a spool with many such.
            self._note_damage("some frames are not as they were written")
            self._report_damage()

    def return_to_disk(self) -> bool:
        """Call it while the spool is empty. Returns True if what was on disk is now in reach."""
        if self.on_disk or time.monotonic() < self._retry_disk_at or not (db := self._open_disk()):
            return False
        self._db.close()
        self._db = db
        self._report_damage()
        return True

    def close(self) -> None:
        self._db.close()

    def _open_disk(self, after: sqlite3.DatabaseError | None = None) -> sqlite3.Connection | None:
        """`after` is what the open file has just failed with. Only damage earns a new file."""
        try:
            try:
                if after:
                    raise after
                db = self._connect_to_file()
            except sqlite3.DatabaseError as error:
                if not self._set_aside_if_damaged(error):
                    raise
                db = self._connect_to_file()
        except (sqlite3.DatabaseError, OSError) as error:
            self._leave_disk(error)
            return None
        self.on_disk = True
        return db

    def _connect_to_file(self) -> sqlite3.Connection:
        db = _connect(self._path)
        try:
            newest_id, newest_event_id = (
                db.execute(f"SELECT CAST(max(id) AS INTEGER) FROM {table}").fetchone()[0] or 0
                for table in ("frames", "newest_event")
            )
        except BaseException:
            db.close()
            raise
        if newest_event_id < self._receipt.newest_event_id:
            self._note_damage("it lacks events that were written to it")
        self._last_id = max(self._last_id, newest_id, self._receipt.newest_event_id)
        return db

    def _sign(self, **changes: Any) -> None:
        with self._receipt_lock:
            self._receipt = replace(self._receipt, **changes)
            state.remember(self._receipt, self._receipt_path)

    def _note_damage(self, cause: str) -> None:
        self._damage, self._newest_event_id = self._damage or cause, 0
        self._sign(newest_event_id=0, has_lost_events=True)

    def _report_damage(self) -> None:
        if cause := self._damage:
            self._damage = ""
            event = Event(now_ms(), self._node, "spool.damaged", f"The spool is damaged: {cause}")
            log.error("%s", event.text)
            self.add([self._parcel(event)])

    def _parcel(self, report: Event) -> Parcel:
        return Parcel(
            self.next_id(), Worth.EVENTS, report.time_ms, self._node, encode_record(report)
        )

    def _leave_disk(self, error: Exception) -> None:
        self.on_disk, self._retry_disk_at = False, time.monotonic() + _RETRY_DISK_S
        log.error("%s: %s; for now, what cannot be sent waits in memory", self._path, error)

    def _set_aside_if_damaged(self, error: sqlite3.DatabaseError) -> bool:
        # An error with no code is Python's or our own, about a value that cannot be right.
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _DAMAGED:
            return False
        self._note_damage(str(error))
        if self._path.exists():
            kept = self._path.replace(self._path.with_suffix(".damaged"))
            log.error("the damaged spool is not sent; it is now %s", kept)
        self._path.with_name(f"{self._path.name}-wal").unlink(missing_ok=True)
        return True

    def _in_transaction(self, work: Callable[[], T]) -> T:
        try:
            with self._db:
                return work()
        except sqlite3.DatabaseError as error:
            if not self.on_disk:
                raise
            self._db.close()
            self._db = self._open_disk(after=error) or _connect(":memory:")
            self._report_damage()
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
        if dropped[Worth.EVENTS] and not self.has_lost_events:
            self._sign(has_lost_events=True)
        self._db.execute("INSERT INTO frames VALUES (?, ?, ?, ?, ?)", self._parcel(event))


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    try:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > _LAST_LIKELY_VERSION:
            raise sqlite3.DatabaseError(f"its version reads {version}")
        if version > VERSION:
            raise InputError(f"{path} is of version {version}: upgrade Rackwatch, or remove it")
        db.executescript(_SETUP)
    except UnicodeDecodeError as error:  # SQLite's complaint quotes the damaged bytes.
        db.close()
        raise sqlite3.DatabaseError("its list of tables cannot be read") from error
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
