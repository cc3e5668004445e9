import gc
from dataclasses import replace

import numpy as np
import pytest

from rackwatch.core.findings import Finding
from rackwatch.core.report import Report
from rackwatch.models.engine import checkpoint
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.models.engine.window import Window
from rackwatch.traces.replay import Replayer
from tests.support.scenes import START_MS, Scene, second


def troubled():
    scene = Scene(racks=2, nodes=2, seconds=300, interval_s=0.5)
    scene.set("n1/gpu0", 30, 90, clock_event_reasons=lambda s: np.where(s % 3 < 1, 0x20, 0))
    scene.set("n1/gpu1", 50, nvlink_errors_total=lambda s: s // 1).mute("n2/gpu3", 70, 150)
    scene.set("n3/gpu0", 120, ecc_uncorrected_total=1).mute("n4/", 100, 220)
    return scene.set("r2", 200, flow_lpm=30, pressure_drop_kpa=17)


def between(blocks, start_ms, end_ms):
    return [b.take((b.time_ms > start_ms) & (b.time_ms <= end_ms)) for b in blocks]


def run_live(runtime, blocks, seconds, skew_ms=0):
    """Feeds each second's samples and then its tick."""
    verdicts = []
    for now_ms in (START_MS + 1000 * each for each in seconds):
        for block in between(blocks, now_ms - 1000, now_ms):
            runtime.add_samples(runtime.narrow(replace(block, time_ms=block.time_ms + skew_ms)))
        verdicts += [each for each in runtime.tick(now_ms) if isinstance(each, Finding)]
    return verdicts


def firing(verdicts):
    return {(v.kind, v.target) for v in verdicts if isinstance(v, Finding) and v.firing}


EXPECTED = {
    ("gpu.thermal_throttle", "n1/gpu0"),
    ("link.errors", "n1/gpu1"),
    ("gpu.lost", "n2/gpu3"),
    ("gpu.memory_failing", "n3/gpu0"),
    ("node.silent", "n4"),
    ("coolant.low_flow", "r2"),
}


@pytest.mark.parametrize("seed", range(3))
def test_results_do_not_depend_on_where_the_stream_is_cut(seed):
    scene, rng = troubled(), np.random.default_rng(seed)
    whole, blocks = scene.replay(), list(scene.blocks())
    assert {(each.kind, each.target) for each in whole.incidents} == EXPECTED
    replayer = Replayer(scene.site)
    cuts = [START_MS - 1, *sorted(rng.integers(START_MS, whole.end_ms, 40)), whole.end_ms]
    for start_ms, end_ms in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        for i in rng.permutation(len(blocks)):
            replayer.add(replayer.runtime.narrow(between([blocks[i]], start_ms, end_ms)[0]))
        replayer.advance(int(end_ms))
    pieces = replayer.finish(Report(end_ms=whole.end_ms))
    assert (pieces.incidents, pieces.actions) == (whole.incidents, whole.actions)


@pytest.fixture(scope="module")
def live():
    scene = troubled()
    blocks = list(scene.blocks())
    return scene, blocks, run_live(LiveRuntime(scene.site), blocks, range(300))


def test_a_live_stream_finds_what_a_replay_finds(live):
    assert firing(live[2]) >= EXPECTED
    assert {target for _, target in firing(live[2])} == {target for _, target in EXPECTED}


def test_results_do_not_depend_on_how_racks_are_dealt_to_workers(live):
    scene, blocks, together = live
    first = [b for b in blocks if b.devices[0].startswith(("r1", "n1", "n2"))]
    apart = run_live(LiveRuntime(scene.site), first, range(300))
    assert apart == [verdict for verdict in together if verdict.place.rack == "r1"]


def test_a_checkpoint_carries_on_exactly(live):
    scene, blocks, unbroken = live
    runtime, verdicts = LiveRuntime(scene.site), []
    for start in range(0, 300, 20):
        verdicts += run_live(runtime, blocks, range(start, start + 20))
        state, offset = checkpoint.restore(checkpoint.dump(runtime.state, start))
        assert offset == start
        runtime = LiveRuntime(scene.site, state)
    assert verdicts == unbroken


def test_new_settings_apply_without_losing_state():
    scene = Scene(nodes=1, seconds=200).set("n1/gpu0", 50, temperature_c=80)
    scene.set("n1/gpu1", 0, 70, ecc_uncorrected_total=1).set("n1/gpu1", 70, ecc_uncorrected_total=2)
    others = scene.settings["rules"] = {"gpu.cooling_degraded": {"mode": "off"}}
    blocks, runtime = list(scene.blocks()), LiveRuntime(scene.site)
    assert run_live(runtime, blocks, range(72)) == []
    scene.settings["rules"] = others | {"gpu.overheating": {"severity": "critical"}}
    runtime.reconfigure(scene.site)
    ecc, heat = run_live(runtime, blocks, range(72, 100))
    assert (second(ecc.at_ms), second(heat.at_ms), heat.severity) == (70, 80, "critical")
    scene.settings["rules"] = others | {"gpu.overheating": {"mode": "off"}}
    runtime.reconfigure(scene.site)
    assert [(v.key, v.firing) for v in run_live(runtime, blocks, range(100, 105))] == [
        (heat.key, False)
    ]


@pytest.mark.parametrize("skew_ms", [-3 * 3_600_000, 90_000])
def test_a_node_with_a_wrong_clock_is_neither_silent_nor_unwatched(skew_ms):
    scene = Scene(nodes=1, seconds=150).set("n1/gpu0", 100, ecc_uncorrected_total=1)
    verdicts = run_live(LiveRuntime(scene.site), list(scene.blocks()), range(150), skew_ms)
    tickets = {("telemetry.fault", "n1"), ("telemetry.fault", "r1")}
    assert firing(verdicts) == {("gpu.memory_failing", "n1/gpu0"), *tickets}
    assert {each.dating.age_ms // 5000 for each in verdicts} == {0}


def test_samples_from_far_ahead_are_reported_and_blind_nothing():
    scene = Scene(nodes=1, seconds=100).set("n1/gpu0", 80, ecc_uncorrected_total=1)
    blocks = [block for block in scene.blocks() if block.schema.kind == "gpu"]
    runtime = LiveRuntime(scene.site)
    assert firing(run_live(runtime, blocks, range(50), 7_200_000)) == {("telemetry.fault", "n1")}
    assert firing(run_live(runtime, blocks, range(50, 100))) == {("gpu.memory_failing", "n1/gpu0")}


def test_late_and_repeated_samples_are_not_judged_but_a_late_leak_is():
    scene = Scene(nodes=1, seconds=200).set("n1/gpu0", 0, ecc_uncorrected_total=3)
    scene.set("n1/gpu0", 0, 50, ecc_uncorrected_total=0, temperature_c=99).set("r1", 20, 25, leak=1)
    blocks, runtime = list(scene.blocks()), LiveRuntime(scene.site)
    assert run_live(runtime, blocks, range(100, 120)) == []
    for now_s, expected in [(120, {("coolant.leak", "r1")}), (190, set())]:
        for block in between(blocks, 0, START_MS + 110_000):
            runtime.add_samples(runtime.narrow(block))
        assert firing(run_live(runtime, blocks, range(now_s, now_s + 70))) == expected
    assert runtime.late_rows > 500


def test_a_second_source_that_lags_is_still_judged():
    scene = Scene(nodes=1, seconds=100)
    faulty = Scene(nodes=1, seconds=100).set("n1/gpu0", 50, row_remap_pending=1)
    slow = [replace(b, schema=replace(b.schema, source="slow")) for b in faulty.blocks()]
    blocks, runtime, verdicts = list(scene.blocks()), LiveRuntime(scene.site), []
    for now_s in range(10, 100):
        for block in between(slow, START_MS + (now_s - 11) * 1000, START_MS + (now_s - 10) * 1000):
            runtime.add_samples(runtime.narrow(block))
        verdicts += run_live(runtime, blocks, [now_s])
    assert firing(verdicts) == {("gpu.memory_failing", "n1/gpu0")}


def test_our_own_downtime_is_not_the_nodes_silence():
    scene = Scene(nodes=1, seconds=700).mute("", 45, 620)
    seconds = [*range(50), *range(600, 700)]
    assert run_live(LiveRuntime(scene.site), list(scene.blocks()), seconds) == []


def test_a_window_is_freed_without_the_cycle_collector_which_a_service_seldom_runs():
    scene = Scene(seconds=12)
    gc.collect()
    gc.disable()
    try:
        run_live(LiveRuntime(scene.site), list(scene.blocks()), range(12))
        assert not [each for each in gc.get_objects() if type(each) is Window]
    finally:
        gc.enable()
