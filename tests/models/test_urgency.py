"""A small stream is judged some seconds at a time, and no finding comes later for that."""

import numpy as np
import pytest

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.findings import Finding
from rackwatch.core.settings.site import Site
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.models.engine.urgency import EVERY_S, Urgency
from tests.support.scenes import START_MS

GPUS = [f"n1/gpu{i}" for i in range(4)]
WELL = {
    "temperature_c": 60,
    "clock_event_reasons": 0,
    "ecc_uncorrected_total": 0,
    "recovery_action": 0,
}
HOT_RULE = {"name": "site.warm", "metric": "temperature_c", "above": 70, "for_s": 0}
# A site's settings, and what the first GPU reads while it is at fault. None is nothing at all.
FAULTS = {
    "held": ({}, {"clock_event_reasons": 0x80}),
    "at once": ({}, {"ecc_uncorrected_total": 1}),
    "plain": ({}, {"recovery_action": 1}),
    "vanished": ({}, None),
    "shortened": ({"rules": {"gpu.overheating": {"for_s": 2}}}, {"temperature_c": 92}),
    "a site's own": ({"site_rules": [HOT_RULE]}, {"temperature_c": 75}),
}


def run(settings, fault, onset_s, seconds, restart_s=None):
    """Each finding, with the second of the tick that gave it."""
    site = Site(**settings)
    runtime, found = LiveRuntime(site), []
    for second in range(seconds):
        values = np.tile(np.array([*WELL.values()], float), (len(GPUS), 1))
        if onset_s <= second < onset_s + 26:
            values[0] = [*(WELL | fault).values()] if fault else np.nan
        now_ms = START_MS + 1000 * second
        block = Block.at(now_ms, Schema("test", "gpu", tuple(WELL)), GPUS, values)
        runtime.add_samples(runtime.narrow(block))
        found += [(second, f) for f in runtime.tick(now_ms + 1000) if isinstance(f, Finding)]
        if second == restart_s:
            runtime = LiveRuntime(site, checkpoint.restore(checkpoint.dump(runtime.state, 0))[0])
    return found


@pytest.mark.parametrize("name", FAULTS)
def test_each_finding_opens_at_the_tick_that_it_would_if_none_waited(name, monkeypatch):
    def runs():
        return [run(*FAULTS[name], onset_s, 42) for onset_s in (12, 14)]

    found = runs()
    monkeypatch.setattr(Urgency, "is_due", lambda *_: True)
    assert found == runs()
    assert all(found)


def test_a_finding_clears_at_that_tick_too_and_a_restart_loses_no_sample(monkeypatch):
    found = run(*FAULTS["held"], 13, 110, restart_s=15)
    monkeypatch.setattr(Urgency, "is_due", lambda *_: True)
    assert found == run(*FAULTS["held"], 13, 110)
    assert [finding.firing for _, finding in found] == [True, False]


def test_a_healthy_stream_is_judged_a_few_seconds_at_a_time(monkeypatch):
    answers, is_due = [], Urgency.is_due
    monkeypatch.setattr(Urgency, "is_due", lambda *a: answers.append(is_due(*a)) or answers[-1])
    assert run({}, {}, 99, 40) == []
    assert sum(answers[10:]) == 30 // EVERY_S
