"""Hours of untidy telemetry, and the comparison of answers that add up in another order."""

import numpy as np
import pytest

from rackwatch.core.blocks import Block, Schema
from tests.support.stores import HOUR, MINUTE, SECOND, T0

START, END = T0 + 9 * HOUR + 17 * MINUTE, T0 + 14 * HOUR + 41 * MINUTE  # Across a midnight.
NODES = ("n1", "n2", "n3", "n4")  # Each of two shards has some.


def untidy(kind, devices, metrics, seed=0):
    """Readings with gaps, peaks, counters that are reset, and a source that is slow."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(len(devices)):
        every_ms = 3 * MINUTE if number == 1 else 20 * SECOND
        times_ms = np.arange(START, END, every_ms)
        for from_ms in rng.integers(START, END, 3 * (number > 0)):
            length_ms = rng.choice([1, 2, 5, 70]) * MINUTE
            times_ms = times_ms[(times_ms < from_ms) | (times_ms >= from_ms + length_ms)]
        values = [_values(metric, len(times_ms), rng) for metric in metrics]
        rows.append((np.full(len(times_ms), number), times_ms, np.column_stack(values)))
    columns = map(np.concatenate, zip(*rows, strict=True))
    return Block(Schema("test", kind, tuple(metrics)), tuple(devices), *columns)


def _values(metric, count, rng):
    if metric.endswith("_total"):
        totals = np.cumsum(rng.integers(1, 9, count) * (rng.random(count) < 0.1))
        resets = np.where(rng.random(count) < 0.01, totals, 0)
        return (totals - np.maximum.accumulate(resets)).astype(float)
    if metric == "clock_event_reasons":
        return rng.choice([0.0, 4, 8, 32, 72, 136], count)
    if metric in ("up", "leak"):
        return (rng.random(count) < 0.5).astype(float)
    return (200 + 20 * rng.standard_normal(count) + 90 * (rng.random(count) < 0.002)).round(1)


def assert_alike(found, expected):
    """Each maps a name to rows. Only a sum's last digits may differ."""
    assert found.keys() == expected.keys()
    for name, rows in expected.items():
        assert len(found[name]) == len(rows), name
        for own, row in zip(found[name], rows, strict=True):
            near = [pytest.approx(x, rel=1e-9, nan_ok=True) if type(x) is float else x for x in row]
            assert list(own) == near, name
