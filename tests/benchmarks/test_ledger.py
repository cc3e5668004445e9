"""The benchmark's check that every sample was stored must be able to fail."""

import numpy as np
import pytest

from benchmarks.ledger import Ledger
from rackwatch.core.blocks import Block, Schema

POWER, HEAT = ("gpu", "power_w", 2, 700.5), ("gpu", "temperature_c", 1, 70)


@pytest.mark.parametrize(
    ("stored", "matches"),
    [
        ([POWER, HEAT, ("gpu", "fan_speed_pct", 0, None)], True),
        ([POWER], False),
        ([POWER, HEAT, HEAT], False),
        ([("gpu", "power_w", 3, 700.5), HEAT], False),
        ([("gpu", "power_w", 2, 700.4), HEAT], False),
    ],
)
def test_only_the_same_counts_and_sums_match(stored, matches):
    schema = Schema("test", "gpu", ("power_w", "temperature_c"))
    ledger = Ledger()
    ledger.add([Block.at(0, schema, ["n/gpu0", "n/gpu1"], np.array([[700, 70], [0.5, np.nan]]))])
    assert ledger.matches(stored) == matches


def test_the_hottest_are_each_gpus_peak_in_the_last_30_seconds():
    schema, ledger = Schema("test", "gpu", ("temperature_c",)), Ledger()
    for time_ms, temperatures_c in ((0, [99, 99]), (1000, [60, 80]), (30_000, [70, 50])):
        ledger.add([Block.at(time_ms, schema, ["n/gpu0", "n/gpu1"], np.array([temperatures_c]).T)])
    assert (ledger.hottest_c, list(ledger.hour_c)) == ([70, 80], [99, 60, 70])
