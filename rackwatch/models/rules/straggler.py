"""A GPU whose clock stays under those of its busy peers, with no heavier work to excuse it."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.rack_load import FRESH_S, peer_median
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_BEAT_S = 10
_BUSY_PCT = 80
_BUSY_W = 250  # Where utilisation is not reported.
_HARDER = 1.05  # More power or tensor activity than its peers by this much is heavier work.
_CAPPED_LEEWAY = 1.6
_POWER_CAP = 0x04
_CHOSEN_BITS = 0x02 | _POWER_CAP  # Application clocks or a power cap: someone asked for this.

_AVERAGED = ("sm_clock_mhz", "power_w", "tensor_active_ratio")


class Settings(HoldSettings):
    """The limits on how far a GPU's or a node's clock may fall below its peers'."""

    for_s: float = hold(90)
    deficit_ratio: float = Field(0.08, gt=0, lt=1, description="Against the node's other GPUs")
    node_deficit_ratio: float = Field(0.15, gt=0, lt=1, description="A node against its rack")


def _judge(window: Window) -> Iterator[Condition]:
    # Only busy readings are averaged, so a checkpoint or a wait on other ranks changes nothing.
    clock = window.mean("sm_clock_mhz")
    use = window.mean("utilization_pct")
    busy = np.where(np.isnan(use), window.mean("power_w") >= _BUSY_W, use >= _BUSY_PCT)
    busy &= clock > 0
    series = [np.where(busy, window.mean(metric), np.nan) for metric in _AVERAGED]
    means = [
        window.average(f"busy {metric}", values, 15, readings=2)
        for metric, values in zip(_AVERAGED, series, strict=True)
    ]
    lately = busy | (window.gap_s("busy sm_clock_mhz", series[0]) <= FRESH_S / 2)
    beat = window.beats(_BEAT_S) & busy
    rows = np.flatnonzero(beat.any(axis=1))
    if not len(rows):
        return
    own = np.where(lately[rows], np.stack([mean[rows] for mean in means]), np.nan)
    capped = window.share("clock_event_reasons", _POWER_CAP)[rows] > 0

    def deficit(signal: str, peers: Floats, setting: str, comparable: Bools) -> Condition:
        harder = (own[1:] > _HARDER * peers[1:]).any(axis=0)
        behind = np.where(harder | ~comparable, 0, 1 - own[0] / peers[0])
        # At one cap all draw the same, and heavier work shows only as a lower clock.
        behind = np.where(capped & (own[1] * _HARDER > peers[1]), behind / _CAPPED_LEEWAY, behind)
        value = np.where(beat, window.spread(rows, behind), np.nan)
        limit = window.setting(setting)
        return Condition(
            signal=signal,
            kind="gpu.straggler",
            severity="warning",
            bad=value > limit,
            known=~np.isnan(value),
            recovered=value < limit / 2,
            flicker_s=25,
            summary="{device} runs at {sm_clock_mhz:.0f} MHz while its busy peers run at "
            "{peers_mhz:.0f} MHz",
            advice="watch it, check its power limit, and reset it between jobs.",
            evidence={
                "sm_clock_mhz": means[0],
                "peers_mhz": window.spread(rows, peers[0]),
                "power_w": means[1],
                "power_limit_w": window.mean("power_limit_w"),
            },
        )

    yield deficit("gpu", peer_median(window, own), "deficit_ratio", np.ones(own[0].shape, bool))
    # Nodes run different jobs under different caps, so a whole node needs an unexplained deficit.
    unexplained = window.share("clock_event_reasons", _CHOSEN_BITS)[rows] == 0
    others = window.rack_groups.total(lately[rows]) >= 3 * window.nodes.total(lately[rows])
    yield deficit(
        "node", window.rack_groups.median(own), "node_deficit_ratio", unexplained & others
    )


_METRICS = (*_AVERAGED, "utilization_pct", "clock_event_reasons", "power_limit_w")
RULES = (SampleRule("gpu.straggler", Settings, {"gpu": _METRICS}, _judge),)
