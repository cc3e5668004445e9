"""The first release's detector checkpoint, taken 480 s into a simulated trace."""

from dataclasses import replace

import numpy as np
import pytest

from rackwatch.core.decisions import decode_control
from rackwatch.core.findings import Renewal
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.hysteresis import Episode
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.models.engine.migration import migrate
from rackwatch.models.registry import load_site
from tests.released.frozen import LATER_MS, REWRITTEN, START_MS, V1, decoded

SAVED = (V1 / "checkpoint/detector.checkpoint").read_bytes()
BEFORE, AFTER = range(481), range(481, 900)


def detectors(state=None):
    return LiveRuntime(load_site(V1 / "replays/gb200-nvl72.yaml"), state)


def run(runtime, seconds, change=lambda block: block):
    """Feeds it the trace as the service would: a tick, and then what arrives in that second."""
    trace, found = decoded((V1 / "replays/cold-plate.rwt").read_bytes()), []
    for second in (START_MS // 1000 + each for each in seconds):
        found += runtime.tick(1000 * second)
        for record in trace.records:
            if record.time_ms // 1000 == second:
                found += runtime.add_record(record)
        for block in trace.blocks:
            arriving = change(block.take(block.time_ms // 1000 == second))
            runtime.add_samples(runtime.narrow(arriving))
    # The first release neither dated its findings nor said which owners it had met.
    known_then = (each for each in found if getattr(each, "change", "") != "met")
    return [replace(each, dating=None) for each in known_then]


def test_it_holds_an_open_episode_waiting_rows_and_a_pending_card_swap():
    state, next_offset = checkpoint.restore(SAVED)
    assert (next_offset, state.ticks, state.tick_s) == (12345, 481, START_MS // 1000 + 480)
    gpus = state.tables["gpu"].names
    assert sorted(gpus) == [f"n{node:03}/gpu{i}" for node in range(1, 19) for i in range(4)]
    episodes = [
        (key, gpus[slot], episode.asserted_s - START_MS // 1000)
        for key, by_slot in state.episodes.items()
        for slot, episode in by_slot.items()
    ]
    assert episodes == [("link.errors gpu nvlink_errors_total", "n010/gpu2", 331)]
    waiting = sorted((rows.schema.kind, len(rows.slot)) for rows in state.waiting)
    assert waiting == [
        ("gpu", 72),
        ("loop", 1),
        ("loop", 1),
        ("power", 1),
        ("power", 4),
        ("pump", 2),
    ]
    assert state.swaps == [Renewal(START_MS + 480_000, "n015/gpu0")]
    assert state.identities.cards["n015/gpu0"].uuid == "GPU-replacement"


def test_restored_detectors_find_what_uninterrupted_ones_do():
    restored = run(detectors(checkpoint.restore(SAVED)[0]), AFTER)
    released = (V1 / "checkpoint/findings.txt").read_bytes().splitlines()
    assert_same_findings(restored, [decode_control(line) for line in released])
    uninterrupted = detectors()
    run(uninterrupted, BEFORE)
    assert_same_findings(restored, run(uninterrupted, AFTER))


def assert_same_findings(found, expected):
    """Exactly, but for the figures and times of the rewritten rules."""
    for new, old in zip(found, expected, strict=True):
        if getattr(old, "rule", "") in REWRITTEN:
            assert new.at_ms <= old.at_ms + LATER_MS
            assert new.evidence["expected_c"] == pytest.approx(old.evidence["expected_c"], abs=1)
            new = replace(new, at_ms=old.at_ms, summary=old.summary, evidence=old.evidence)
        assert new == old


def test_only_its_baselines_show_the_gpu_to_be_hotter_than_it_was():
    def against_its_past(runtime):
        found = run(runtime, AFTER)
        return {each.target for each in found if getattr(each, "signal", "") == "baseline"}

    assert against_its_past(detectors(checkpoint.restore(SAVED)[0])) == {"n003/gpu1"}
    assert against_its_past(detectors()) == set()


def test_the_release_s_columns_go_and_a_later_checkpoint_is_left_alone():
    state, _ = checkpoint.restore(SAVED)
    names = {name for table in state.tables.values() for name in table.memory}
    assert not {name for name in names if name.startswith(("thermal ", "loss under "))}
    assert not names & {"usual flow", "kw", "anomaly flow_lpm 5"}
    saved = checkpoint.dump(state, 0)
    assert checkpoint.dump(*checkpoint.restore(saved)) == saved


def with_episode(monkeypatch, key, device, metric, to):
    """The checkpoint, as if the release had also had this finding open."""

    def open_and_migrate(state):
        slot, now_s = state.tables[key.split()[1]].slot_of[device], state.tick_s
        state.episodes[key] = {slot: Episode(now_s - 90, now_s, now_s, 90, 0, now_s - 290)}
        if (latest := state.tables["loop"].memory.get(f"anomaly {metric} 5")) is not None:
            latest[slot] = to(latest[slot])
        migrate(state)

    monkeypatch.setattr(checkpoint, "migrate", open_and_migrate)
    return detectors(checkpoint.restore(SAVED)[0])


def changed(device, metric, to):
    def change(block):
        if device not in block.devices or metric not in block.schema.metrics:
            return block
        values = block.values.copy()
        rows = block.device_index == block.devices.index(device)
        cells = np.ix_(rows, [block.schema.metrics.index(metric)])
        values[cells] = to(values[cells])
        return replace(block, values=values)

    return change


def firing(found, target, signal):
    about = (each for each in found if each.target == target)
    return [each.firing for each in about if getattr(each, "signal", "") == signal]


FAULTS = [
    ("gpu.cooling_degraded gpu baseline", "n005/gpu2", "temperature_c", lambda c: c + 5),
    ("coolant.hydraulics loop blockage", "r01", "pressure_drop_kpa", lambda kpa: 1.5 * kpa),
    ("coolant.hydraulics loop fluid_loss", "r01", "return_pressure_kpa", lambda kpa: 0.6 * kpa),
    ("coolant.anomaly loop channels", "r01", "supply_temperature_c", lambda c: c + 4),
]


@pytest.mark.parametrize(("key", "device", "metric", "to"), FAULTS, ids=[f[0] for f in FAULTS])
def test_an_open_fault_stays_open_until_it_is_mended(monkeypatch, key, device, metric, to):
    runtime, signal = with_episode(monkeypatch, key, device, metric, to), key.split()[2]
    found = run(runtime, range(481, 620), changed(device, metric, to))
    assert firing(found, device, signal) == [True]
    assert firing(run(runtime, range(620, 900)), device, signal)[-1] is False


def test_a_flow_that_was_low_at_the_upgrade_is_not_learned_as_the_usual_one(tmp_path):
    site = tmp_path / "site.yaml"
    stated = (V1 / "replays/gb200-nvl72.yaml").read_text()
    site.write_text(stated + "rules: {coolant.low_flow: {nominal_lpm: null}}\n")

    def low_flow(state):
        low = changed("r01", "flow_lpm", lambda lpm: 0.7 * lpm)
        found = run(LiveRuntime(load_site(site), state), range(481, 620), low)
        return firing(found, "r01", "flow_lpm warning")

    assert low_flow(checkpoint.restore(SAVED)[0]) == [True]
    assert low_flow(None) == []
