"""Metrics that do not change are passed over, and no finding shows it."""

import numpy as np
import pytest

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.findings import Finding
from rackwatch.core.settings.site import Site
from rackwatch.models.engine import checkpoint, sight
from rackwatch.models.engine.live import LiveRuntime
from rackwatch.models.engine.window import Window
from tests.support.scenes import START_MS

GPUS = [f"n1/gpu{i}" for i in range(4)]
COUNTERS = ("ecc_corrected_total", "nvlink_crc_flit_errors_total", "pcie_replays_total")


def feed(runtime, second, **metrics):
    """One reading of each GPU, and the ticks that have it judged."""
    now_ms = START_MS + 1000 * second
    values = np.column_stack([np.broadcast_to(each, 4) for each in metrics.values()]).astype(float)
    block = Block.at(now_ms, Schema("test", "gpu", tuple(metrics)), GPUS, values)
    runtime.add_samples(runtime.narrow(block))
    return [each for each in runtime.tick(now_ms + 2000) if isinstance(each, Finding)]


@pytest.fixture
def rested(monkeypatch):
    """The metrics that have rested, once for each window."""
    metrics, rests = [], Window._rests

    def noting(window, metric):
        if is_resting := rests(window, metric):
            metrics.append(metric)
        return is_resting

    monkeypatch.setattr(Window, "_rests", noting)
    return metrics


def bursts(seed, readings=240):
    """Counters that stand still for minutes, with bursts, a reset and lost readings between."""
    rng = np.random.default_rng(seed)
    rises = np.zeros((readings, len(COUNTERS), 4))
    for counter in [*range(len(COUNTERS))] * 3:
        start = rng.integers(5, readings)
        rises[start : start + rng.choice([1, 3, 25]), counter, rng.integers(2)] = 2000
    rises[10:25, 2, 2] = 10  # One that is sure to be found, and to clear.
    counts = 70 + rises.cumsum(axis=0)
    counts[150:, :, 1] -= counts[150, :, 1]
    counts[rng.random(counts.shape) < 0.05] = np.nan
    return counts


@pytest.mark.parametrize("seed", range(2))
def test_rates_and_findings_are_as_if_every_reading_were_judged(seed, rested, monkeypatch):
    def run():
        runtime, found = LiveRuntime(Site()), []
        for number, counts in enumerate(bursts(seed)):
            found += feed(runtime, 3 * number, **dict(zip(COUNTERS, counts, strict=True)))
            if number == 100:
                saved = checkpoint.dump(runtime.state, 0)
                runtime = LiveRuntime(Site(), checkpoint.restore(saved)[0])
        found += feed(runtime, 3 * number + 3, **dict.fromkeys(COUNTERS, 1e6))
        memory = runtime.state.table("gpu").memory
        return found, {name: each for name, each in memory.items() if " rate " in name}

    found, rates = run()
    assert set(rested) == set(COUNTERS)
    monkeypatch.setattr(Window, "_rests", lambda *_: False)
    expected, expected_rates = run()
    assert found == expected
    assert {each.firing for each in found} == {True, False}
    assert rates.keys() == expected_rates.keys()
    for name, rate in rates.items():
        np.testing.assert_allclose(rate, expected_rates[name], rtol=1e-9)


def test_a_rule_that_is_switched_on_sees_a_flag_that_has_been_resting(rested):
    runtime = LiveRuntime(Site(rules={"gpu.row_remap": {"mode": "off"}}))
    for second in range(1, 9):
        assert feed(runtime, second, row_remap_failed=[0, 1, 0, 0]) == []
    assert rested
    runtime.reconfigure(Site())
    [finding] = feed(runtime, 9, row_remap_failed=[0, 1, 0, 0])
    assert (finding.kind, finding.target) == ("gpu.memory_failing", "n1/gpu1")


def test_a_resting_metric_still_counts_as_judged(rested):
    runtime = LiveRuntime(Site())
    for second in range(0, 300, 10):
        feed(runtime, second, ecc_uncorrected_total=0)
        runtime.state.ticks += sight.LATELY_TICKS // 25
    assert len(rested) > 20
    assert sight.coverage(runtime.state).judged["gpu.ecc gpu"] == 4


def test_a_beat_of_the_cooling_model_may_fall_on_a_reading_with_no_power():
    runtime, found = LiveRuntime(Site()), []
    for second in range(0, 40, 5):
        metrics = {"temperature_c": 60, "power_w": 600} if second % 10 else {"utilization_pct": 99}
        found += feed(runtime, second, **metrics)
    assert found == []
