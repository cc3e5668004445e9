"""A reading that is copied through a stencil must be the one that would have been assembled."""

import random

import numpy as np
import pytest

from rackwatch.collectors.formats.assembly import Assembler
from rackwatch.collectors.formats.placement import Naming
from rackwatch.collectors.formats.series import Samples, Series
from rackwatch.collectors.formats.stencil import Stencil
from rackwatch.core.blocks import Block

FIELDS = ["DEV_XID_ERRORS", "DEV_GPU_TEMP", "DEV_TOTAL_ENERGY_CONSUMPTION", "DEV_UNHEARD_OF"]
PLAIN = [
    Series(name, {"gpu": gpu, "Hostname": "n1", "pod": "p"})
    for name in (*(f"DCGM_FI_{field}" for field in FIELDS), "temperature_c")
    for gpu in "01"
]
GPU = PLAIN[0].labels
MASK = Series("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", GPU)
POWER_CAPS = Series("DCGM_EXP_CLOCK_EVENTS_COUNT", GPU | {"clock_event": "power_cap"})
XIDS = Series("DCGM_EXP_XID_ERRORS_COUNT", GPU | {"xid": "31"})


def shown(item):
    if not isinstance(item, Block):
        return item
    devices = [item.devices[at] for at in item.device_index]
    return item.schema, devices, item.time_ms.tolist(), item.values.tobytes()


def readings(rng, count):
    time_ms, odd = 1_767_225_600_000, {}
    for _ in range(60):
        time_ms += rng.choice([15_000, 15_000, 200_000])
        if rng.random() < 0.2:
            odd = {rng.randrange(count): rng.choice([np.nan, 0x7FFFFFF2, 79, None])}
        usual = [0, 0, *(rng.randrange(90) for _ in PLAIN[2:]), *[1] * (count - len(PLAIN))]
        given = {at: v for at, v in (dict(enumerate(usual)) | odd).items() if v is not None}
        times_ms = np.full(len(given), time_ms)
        times_ms[-1] += rng.random() < 0.1
        yield Samples(np.array(list(given)), times_ms, np.array(list(given.values()), float))


@pytest.mark.parametrize(
    ("more", "is_copied"),
    [
        ([], True),
        ([Series("coolant_supply_c", {"cdu": "c1"})], True),
        ([Series("DCGM_EXP_XID_ERRORS_COUNT", GPU)], True),
        ([XIDS], True),
        ([POWER_CAPS], False),
        ([POWER_CAPS, MASK], True),
        ([Series("DCGM_FI_DEV_FB_USED", GPU | {"GPU_I_ID": "1"})], False),
        ([Series("node_boot_time_seconds", {"Hostname": "n1"})], False),
        ([Series("DCGM_FI_DEV_GPU_TEMP", GPU | {"pod": "q"})], None),  # While either is missing.
    ],
)
def test_a_stencil_changes_nothing(more, is_copied, monkeypatch):
    copies, fill = [], Stencil.fill
    monkeypatch.setattr(Stencil, "fill", lambda *given: copies.append(1) or fill(*given))
    plain, quick = (Assembler("scrape", Naming("n1", may_be_filtered=True)) for _ in range(2))
    for each in (plain, quick):
        each.learn(PLAIN + more)
    for samples in readings(random.Random(len(str(more))), len(PLAIN + more)):
        assert list(map(shown, quick.items(samples))) == list(map(shown, plain.items(samples)))
        quick.expect_again(samples)
    assert is_copied in (None, bool(copies))


@pytest.mark.parametrize("seed", range(3))
def test_counts_are_followed_behind_a_stencil(seed, monkeypatch):
    """When the mask goes blank or an Xid's count is back, what came meanwhile decides."""
    copies, fill = [], Stencil.fill
    monkeypatch.setattr(Stencil, "fill", lambda *given: copies.append(1) or fill(*given))
    plain, quick = (Assembler("scrape", Naming("n1")) for _ in range(2))
    rng, time_ms, caps, xids = random.Random(seed), 1_767_225_600_000, 10, 1
    for turn in range(120):
        for each in (plain, quick) if turn % 50 == 0 else ():
            each.learn([PLAIN[2], MASK, POWER_CAPS, XIDS])
        time_ms += rng.choice([60_000] * 9 + [-60_000])
        caps = rng.choice([caps, caps, caps + 1, caps - 1, 0]) % 12
        xids = rng.choice([1, np.nan]) if turn % 7 == 0 else xids
        values = np.array([60, rng.choice([4, 4, 4, 0, np.nan]), caps, xids], float)
        samples = Samples(np.arange(4), np.full(4, time_ms), values)
        assert list(map(shown, quick.items(samples))) == list(map(shown, plain.items(samples)))
        quick.expect_again(samples)
    assert len(copies) > 40
