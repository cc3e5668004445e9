"""What `SqliteLog` promises beyond the contract in test_contract.py."""

import os
import sqlite3
from contextlib import closing

import pytest

from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.pipeline.log.sqlite import MAX_DEAD_LETTERS, SqliteLog
from tests.support.disks import SmallDisk

MIB = [("r01", bytes(2**20))]


def consume(log, group):
    reader, taken = log.reader("telemetry", group), []
    while records := reader.poll(0).get(0):
        taken += [record.value for record in records]
        reader.commit({0: records[-1].offset + 1})
    return taken


def test_a_second_user_of_the_directory_is_refused(tmp_path):
    with closing(SqliteLog(tmp_path)), pytest.raises(InputError, match="in use by another"):
        SqliteLog(tmp_path)
    SqliteLog(tmp_path).close()


def test_a_newer_format_and_a_foreign_file_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format 2, not 1; upgrade"):
        SqliteLog(tmp_path)
    (tmp_path / "log.sqlite").write_text("not a database" * 100)
    with pytest.raises(InputError, match="move it aside"):
        SqliteLog(tmp_path)


def test_a_backlog_refuses_telemetry_until_both_groups_have_read_it(tmp_path):
    with closing(SqliteLog(tmp_path, max_backlog_bytes=2**20)) as log:
        log.append("telemetry", MIB)
    with closing(SqliteLog(tmp_path, max_backlog_bytes=2**20)) as log:
        for group in ("writer", "detector"):
            with pytest.raises(UnavailableError, match="max_backlog_mib"):
                log.broadcast("telemetry", b"tick")
            log.append("control", MIB)
            consume(log, group)
        log.append("telemetry", MIB)


def test_the_space_of_a_backlog_is_given_back(tmp_path):
    with closing(SqliteLog(tmp_path)) as log:
        log.append("telemetry", MIB * 80)
        consume(log, "writer")
        assert (tmp_path / "log.sqlite").stat().st_size > 80 * 2**20
        consume(log, "detector")
    assert (tmp_path / "log.sqlite").stat().st_size < 34 * 2**20


def test_only_the_newest_dead_letters_are_kept(tmp_path):
    with closing(SqliteLog(tmp_path)) as log:
        for number in range(MAX_DEAD_LETTERS + 3):
            log.set_aside(b"junk", str(number))
        kept = [int(letter.reason) for letter in log.dead_letters(1000)]
    assert kept == list(range(MAX_DEAD_LETTERS + 2, 2, -1))


def test_a_full_disk_refuses_every_write_and_the_log_recovers(tmp_path):
    with SmallDisk(tmp_path / "disk", 16) as disk, closing(SqliteLog(disk.directory)) as log:
        log.append("telemetry", [("", b"before")])
        with disk.full(os.getpid()):
            for write in (
                lambda: log.append("telemetry", MIB),
                lambda: log.append("control", MIB),
                lambda: log.save("state", bytes(2**20)),
                lambda: consume(log, "detector"),
            ):
                with pytest.raises(UnavailableError):
                    write()
        log.append("telemetry", [("", b"after")])
        assert consume(log, "writer") == consume(log, "detector") == [b"before", b"after"]
        assert log.reader("control", "history").lag() == 0


def test_a_reader_that_falls_behind_and_catches_up_gets_each_record_once(tmp_path):
    """The newest records come from memory, and those that did not fit there from the file."""
    sent, read = [], []
    with closing(SqliteLog(tmp_path)) as log:
        log.append("telemetry", [("", b"before the reader")])
        reader = log.reader("telemetry", "detector")
        for count in (1, 30, 2, 0, 25, 1):
            values = [bytes([len(sent) + i]) * 700_000 for i in range(count)]
            log.append("telemetry", [("", value) for value in values])
            sent += values
            read += reader.poll(0).get(0, [])
        while polled := reader.poll(0):
            read += polled[0]
    assert read == list(enumerate([b"before the reader", *sent]))
    assert read[1].value is sent[0]
    assert read[31].value is not sent[30]
