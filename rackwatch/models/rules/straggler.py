"""A GPU that holds up its job. `slow_rank` judges those whose job is known.

Here the others are compared with their node and rack. Those may run other jobs under other
settings, so only a low clock counts, and only if nothing else could have caused it.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.baselines.rack_load import FRESH_S, peer_median
from rackwatch.models.engine.window import Window
from rackwatch.models.jobs.beat import BUSY_PCT, BUSY_W, LOCKED, POWER_CAP
from rackwatch.models.rule import Condition, HoldSettings, JobRule, hold
from rackwatch.models.rules import slow_rank
from rackwatch.models.rules.slow_rank import LESS_POWER, MORE_POWER, MORE_WORK

_BEAT_S = 10
_AVERAGED = ("sm_clock_mhz", "power_w", "tensor_active_ratio")


class Settings(HoldSettings):
    """The limits on how far a GPU or a node may part from its peers."""

    for_s: float = hold(90)
    deficit_ratio: float = Field(0.08, gt=0, lt=1, description="Of clock, against its job or node")
    node_deficit_ratio: float = Field(0.15, gt=0, lt=1, description="A node against its rack")
    lead_ratio: float = Field(0.12, gt=0, description="Of activity or power, against its job")


def _judge(window: Window) -> Iterator[Condition]:
    # Only busy readings are averaged, so a checkpoint or a wait on other ranks changes nothing.
    clock = window.mean("sm_clock_mhz")
    use = window.mean("utilization_pct")
    busy = np.where(np.isnan(use), window.mean("power_w") >= BUSY_W, use >= BUSY_PCT)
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
    chosen = window.share("clock_event_reasons", LOCKED | POWER_CAP)[rows]  # NaN if not told.
    limit_w = window.mean("power_limit_w")[rows]

    def deficit(signal: str, peers: Floats, setting: str, excused: Bools) -> Condition:
        limit = window.setting(setting)
        behind = 1 - own[0] / peers[0]
        if (behind > limit / 2).any():
            behind[excused | (chosen > 0) | _has_heavier_work(own, peers)] = 0
            if signal == "gpu":
                behind[limit_w < LESS_POWER * peer_median(window, limit_w)] = 0
                # With no reasons to read, a lock or a cap shows only in its being shared.
                alone = window.nodes.total(behind > limit) <= 1
                behind[np.isnan(chosen) & ~(alone & ~(own[1] > LESS_POWER * peers[1]))] = 0
            for row, column in np.argwhere(beat[rows] & (behind > limit / 2)).tolist():
                if window.has_partners(window.slots[column], window.steps_s[rows[row]]):
                    behind[row, column] = np.nan  # Not a recovery, if a backlog has shown it slow.
        value = np.where(beat, window.spread(rows, behind), np.nan)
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

    yield deficit("gpu", peer_median(window, own), "deficit_ratio", np.zeros(chosen.shape, bool))
    # Nodes run different jobs under different caps, so a whole node needs an unexplained deficit.
    few = window.rack_groups.total(lately[rows]) < 3 * window.nodes.total(lately[rows])
    peers = window.rack_groups.median(own)
    yield deficit("node", peers, "node_deficit_ratio", np.isnan(chosen) | few)


def _has_heavier_work(own: Floats, peers: Floats) -> Bools:
    """Tensor activity is a share of the cycles, so the same work at a lower clock shows as more."""
    (mhz, watts, tensor), (peers_mhz, peers_w, peers_tensor) = own, peers
    more_work = (tensor * mhz > MORE_WORK * peers_tensor * peers_mhz) & ~(
        watts < LESS_POWER * peers_w
    )
    return np.asarray(more_work | (watts > MORE_POWER * peers_w))


_METRICS = (
    *_AVERAGED,
    "sm_active_ratio",
    "utilization_pct",
    "clock_event_reasons",
    "power_limit_w",
)
RULES = (JobRule("gpu.straggler", Settings, {"gpu": _METRICS}, _judge, slow_rank.judge),)
