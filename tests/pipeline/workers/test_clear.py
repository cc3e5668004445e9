"""A `clear` reaches the detectors only through the controller, and only if that accepts it."""

from contextlib import closing
from dataclasses import replace

import pytest

from rackwatch.core import frames
from rackwatch.core.commands import Command, event_of_clear
from rackwatch.core.decisions import encode_control
from rackwatch.core.errors import UnavailableError
from rackwatch.core.findings import Finding
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.workers.controller.worker import ControllerWorker
from tests.support.scenes import START_MS, Scene
from tests.support.serving import eventually


@pytest.fixture
def log(tmp_path):
    with closing(SqliteLog(tmp_path)) as opened:
        yield opened


def clear(target, **more):
    return Command("clear", "ops", target, "replaced", **more)


def run(log, *commands, until=lambda state: not state.owed_events):
    log.append("control", [("", encode_control(each)) for each in commands])
    with closing(ControllerWorker(log, Site())) as worker:

        def done():
            worker.step()
            return worker.leading and until(worker._state)

        eventually(done)


def events(log):
    with closing(log.reader("telemetry", "detector")) as reader:
        return frames.Decoder().decode(each.value for each in reader.poll(0).get(0, [])).records


def test_a_refused_or_repeated_clear_tells_the_detectors_nothing(log):
    accepted, late = clear("n1"), clear("n2", at_ms=now_ms() - 86_400_000)
    run(log, accepted, late)
    run(log, replace(accepted, at_ms=accepted.at_ms + 1))
    assert events(log) == [event_of_clear(accepted)]


def test_a_crash_between_the_decision_and_the_event_loses_nothing(log, monkeypatch):
    append, refused, command = log.append, [], clear("n1")

    def full(topic, messages):
        if topic == "telemetry":
            refused.append(messages)
            raise UnavailableError("the log is full")
        append(topic, messages)

    with monkeypatch.context() as patch:
        patch.setattr(log, "append", full)
        run(
            log,
            command,
            Command("pause", "ops", why="w"),
            until=lambda s: refused and s.marks.paused_by,
        )
    assert events(log) == []
    run(log, clear("n1", id=command.id))
    assert events(log) == [event_of_clear(command)]


def test_the_detectors_ignore_a_repeat_even_after_a_restart():
    scene = Scene(nodes=1, seconds=200).set("n1/gpu0", 50, clock_event_reasons=0x40)
    event = event_of_clear(clear("n1", at_ms=START_MS + 55_000))
    runtime, found_s = LiveRuntime(scene.site), []
    for second in range(200):
        for block in scene.blocks():
            runtime.add_samples(runtime.narrow(block.take(scene.seconds == second)))
        if second in (55, 62):
            runtime.add_record(event)
            runtime = LiveRuntime(
                scene.site, checkpoint.restore(checkpoint.dump(runtime.state, 0))[0]
            )
        outputs = runtime.tick(START_MS + second * 1000)
        found_s += [(each.at_ms - START_MS) / 1000 for each in outputs if isinstance(each, Finding)]
    assert found_s == [86]  # Thirty seconds from the first reading after the clear.
