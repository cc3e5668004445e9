"""From an Xid to the scheduler and back to the operator, through a whole service."""

import pytest

from rackwatch.control.adapters import configured
from rackwatch.core.commands import Command
from rackwatch.core.errors import InputError
from rackwatch.core.frames import encode_record
from rackwatch.core.records import Event
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from tests.control.rig import FakeScheduler, site_of
from tests.support.serving import eventually


def test_a_fault_is_drained_listed_and_cleared(tmp_path, monkeypatch):
    scheduler, beats, start_ms = FakeScheduler(["n1", "n2"]), [], now_ms()
    monkeypatch.setattr(configured, "build_scheduler", lambda *_: scheduler)
    monkeypatch.setattr(configured, "build_heartbeat", lambda *_: lambda: beats.append(1))
    with Service(site_of(1, 2, {"mode": "auto"}), tmp_path) as service:
        desk = service.desk

        def ask(*words, **more):
            return desk.submit(Command(words[0], "ada", *words[1:], why="so", **more), 60)

        service.log.append(
            "telemetry", [("r1", encode_record(Event(now_ms(), "n1/gpu0", "xid.79")))]
        )
        eventually(lambda: [hold.state for hold in desk.holds().items] == ["held"])
        assert [list(rack.unfit) for rack in desk.capacity()] == [["n1"]]
        silence = ask("silence", "n2", end_ms=now_ms() + 600_000).command.id
        assert [each.id for each in desk.silences().items] == [silence]
        assert ask("pause") == desk.pause()
        ask("resume"), ask("unsilence", silence)
        assert (desk.pause(), desk.silences().items) == (None, [])
        assert ask("clear", "n1").detail == "forgot 1 finding on n1; releasing n1"
        eventually(lambda: not desk.holds().items and beats)
        assert scheduler.changes == [("drain", "n1"), ("release", "n1")]
        assert [each.command.who for each in desk.audit(verb="clear").items] == ["ada"]
        eventually(
            lambda: any(
                getattr(item, "code", "") == "operator.cleared"
                for item in service.store.history(start_ms, now_ms())
            )
        )
    assert service.failure is None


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
