"""The file under `SqliteLog`: its format, its lock, and what its errors mean."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from rackwatch.core.errors import InputError, UnavailableError

VERSION = 1

_PAGE_BYTES = 16 * 2**10
_WAL_BYTES = 8 * 2**20
_SPARE_BYTES = 32 * 2**20  # Free pages kept for reuse; the rest go back to the file system.

_TABLES = (
    # `data` is `count` little-endian 32-bit lengths, then the values end to end.
    "batches (topic TEXT, end_offset INT, count INT, data BLOB, UNIQUE (topic, end_offset))",
    "groups (topic TEXT, name TEXT, next_offset INT, PRIMARY KEY (topic, name))",
    "checkpoints (name TEXT PRIMARY KEY, state BLOB)",
    "dead_letters (id INTEGER PRIMARY KEY, at_ms INT, reason TEXT, value BLOB)",
)
_PASSING_TROUBLE = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
}


class SqliteFile:
    """A log's SQLite file, locked for this process.

    One connection writes and another reads, so that readers never wait for the disk to sync.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / "log.sqlite"
        self._write_lock, self._read_lock = threading.Lock(), threading.Lock()
        self._closed = False
        with ExitStack() as opened:
            try:
                directory.mkdir(parents=True, exist_ok=True)
                lock = opened.enter_context((directory / "lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with self._errors():
                    self._writer = self._connect(opened)
                    self._prepare()
                    self._reader = self._connect(opened)
            except BlockingIOError:
                raise InputError(
                    f"{directory} is in use by another Rackwatch; stop it or use another --data-dir"
                ) from None
            except OSError as error:
                raise InputError(f"{directory}: {error.strerror}") from None
            except sqlite3.DatabaseError as error:
                raise InputError(f"{self.path}: {error}; move it aside to start afresh") from None
            self._opened = opened.pop_all()

    def _connect(self, opened: ExitStack) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        opened.callback(connection.close)
        return connection

    def _prepare(self) -> None:
        [(version,)] = self._writer.execute("PRAGMA user_version").fetchall()
        if version > VERSION:
            raise InputError(f"{self.path} has format {version}, not {VERSION}; upgrade Rackwatch")
        if not version:
            self._writer.executescript(
                f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;"
                "PRAGMA journal_mode = WAL; BEGIN;"
                + "".join(f"CREATE TABLE {table};" for table in _TABLES)
                + f"PRAGMA user_version = {VERSION}; COMMIT;"
            )
        self._writer.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
            f"PRAGMA wal_autocheckpoint = {_WAL_BYTES // _PAGE_BYTES};"
            f"PRAGMA journal_size_limit = {2 * _WAL_BYTES};"
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        if self._closed:
            raise UnavailableError("the log is closed")
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in _PASSING_TROUBLE:
                raise
            raise UnavailableError(f"{self.path}: {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of it is on disk at the end, or none of it."""
        with self._write_lock, self._errors():
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                yield self._writer
                self._writer.execute("COMMIT")
            finally:
                self._writer.rollback()

    @contextmanager
    def rows(self, sql: str, parameters: tuple[object, ...]) -> Iterator[sqlite3.Cursor]:
        """Closes the cursor at the end: one left open would make the WAL grow without bound."""
        with self._read_lock, self._errors(), closing(self._reader.cursor()) as cursor:
            yield cursor.execute(sql, parameters)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self.rows(sql, parameters) as rows:
            return rows.fetchall()

    def shrink(self) -> None:
        """Gives back some of the space that a backlog took, in steps short enough for appenders."""
        with self._write_lock, self._errors():
            [(free_pages,)] = self._writer.execute("PRAGMA freelist_count").fetchall()
            if (excess := free_pages - _SPARE_BYTES // _PAGE_BYTES) > 0:
                pages = min(excess, _WAL_BYTES // _PAGE_BYTES)
                self._writer.executescript(f"PRAGMA incremental_vacuum({pages})")

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            self._closed = True
            self._opened.close()
