"""From an Xid to the scheduler and back to the operator, through a whole service."""

from contextlib import closing

import pytest

from rackwatch.control.adapters import configured
from rackwatch.core.commands import Command
from rackwatch.core.decisions import decode_control
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.frames import encode_record
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from rackwatch.pipeline.commands import CommandSubmitter
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.operations import find_pause, list_audit, list_holds, list_silences
from tests.control.rig import FakeScheduler, site_of
from tests.support.serving import eventually


def test_a_fault_is_drained_listed_and_cleared(tmp_path, monkeypatch):
    scheduler, beats = FakeScheduler(["n1", "n2"]), []
    monkeypatch.setattr(configured, "build_scheduler", lambda *_: scheduler)
    monkeypatch.setattr(configured, "build_heartbeat", lambda *_: lambda: beats.append(1))
    with Service(site_of(1, 2, {"mode": "auto"}), tmp_path) as service:
        database = service.store.database

        def silences():
            return list_silences(database, 100, None, now_ms()).items

        def ask(*words, **more):
            return service.commands.submit(
                Command(words[0], "ada", *words[1:], why="so", **more), 60
            )

        service.log.append(
            "telemetry", [("r1", encode_record(Event(now_ms(), "n1/gpu0", "xid.79")))]
        )
        eventually(lambda: [hold.state for hold in list_holds(database).items] == ["held"])
        assert [list(rack.unfit) for rack in service.capacity()] == [["n1"]]
        silence = ask("silence", "n2", end_ms=now_ms() + 600_000).command.id
        assert [each.id for each in silences()] == [silence]
        assert ask("pause") == find_pause(database)
        ask("resume"), ask("unsilence", silence)
        assert (find_pause(database), silences()) == (None, [])
        assert ask("clear", "n1").detail == "forgot 1 finding on n1; releasing n1"
        eventually(lambda: not list_holds(database).items and beats)
        assert scheduler.changes == [("drain", "n1"), ("release", "n1")]
        assert [each.command.who for each in list_audit(database, verb="clear").items] == ["ada"]
    assert service.failure is None


def test_only_the_command_is_written_even_while_the_store_is_away(tmp_path):
    def store():
        raise UnavailableError("it is away")

    command = Command("clear", "ada", "n1", why="so")
    with closing(SqliteLog(tmp_path)) as log:
        assert CommandSubmitter(log, store).submit(command) is None
        [[record]] = log.reader("control", "test").poll(0).values()
        assert decode_control(record.value) == command
        assert log.reader("telemetry", "test").lag() == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ({"verb": "drain", "why": ""}, "give a reason"),
        ({"verb": "drain", "why": "a\nb"}, "one line"),
        ({"verb": "verdict"}, "whether the fault was real"),
        ({"verb": "silence"}, "give an end"),
        ({"verb": "silence", "end_ms": 2**42, "target": "n[1-"}, "brackets"),
        ({"verb": "silence", "end_ms": 2**42, "kind": "link.dwon"}, "link.down"),
    ],
)
def test_a_malformed_command_never_reaches_the_log(command, message):
    with pytest.raises(InputError, match=message):
        Command(**{"who": "ada", "target": "n1", "why": "so"} | command)
