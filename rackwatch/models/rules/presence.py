"""GPUs that vanish while their neighbours report, owners that fall silent, and wrong clocks."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.models.engine.clocks import SKEW_MS, SKEWED_MS
from rackwatch.models.engine.table import OWNERS
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

_SKEW_LASTS_S = 600  # Longer than the slowest source waits between readings.


class VanishedSettings(HoldSettings):
    """The timing of the rule for a GPU that stops reporting while its neighbours go on."""

    for_s: float = hold(20)


def _vanished(window: Window) -> Iterator[Condition]:
    # Only another GPU can vouch for the source: if all are missing, it may be the exporter.
    missing = window.overdue
    if missing.any():
        # A backlog may come one GPU at a time, so live, each arrival is only one witness.
        missing = missing & (window.newest if window.live else window.nodes.total(window.heard) > 0)
    yield Condition(
        signal="vanished",
        kind="gpu.lost",
        severity="critical",
        bad=missing,
        known=missing | window.heard,
        summary="{device} has sent nothing for {quiet_s} s while the node's other GPUs report",
        advice="reboot the node, and replace the GPU if it stays away.",
        evidence={"quiet_s": window.quiet_s},
    )


class SilentSettings(HoldSettings):
    """The timing of the rule for nodes and sensors that stop reporting."""

    for_s: float = hold(60)
    clear_s: float = seconds(10, "How long it must report again to clear")
    forget_s: float = Field(
        604_800, ge=600, description="When a silent node that no rack lists is forgotten; site-wide"
    )


def _silent(window: Window) -> Iterator[Condition]:
    for signal, kind, which, advice in (
        ("node", "node.silent", window.on_node, "check the node and its agent"),
        ("plant", "telemetry.fault", ~window.on_node, "check its agent and its controller"),
    ):
        yield Condition(
            signal=f"silent {signal}",
            kind=kind,
            severity="warning",
            bad=window.overdue & which,
            known=window.overdue | window.heard,
            summary="{device} has sent nothing for {quiet_s} s",
            advice=f"{advice}.",
            evidence={"quiet_s": window.quiet_s},
        )


class ClockSettings(HoldSettings):
    """How wrong a sender's clock must be to earn a ticket."""

    for_s: float = hold(20)
    ahead_s: float = seconds(60, "How fast it may be")
    behind_s: float = seconds(150, "How slow it may be, delays on the way included")


def _clock(window: Window) -> Iterator[Condition]:
    skew_s = window.table.column(SKEW_MS)[window.slots] / 1000
    lately = window.time_s - window.table.column(SKEWED_MS)[window.slots] / 1000 < _SKEW_LASTS_S
    fast, slow = skew_s > window.setting("ahead_s"), -skew_s > window.setting("behind_s")
    yield Condition(
        signal="clock",
        kind="telemetry.fault",
        severity="warning",
        bad=window.heard & lately & (fast | slow),
        known=window.heard,
        summary="The times that {device} sends are {error_s:.0f} s {way} ours",
        advice="set its clock. Its readings are judged as they arrive, and stored under its times.",
        evidence={"error_s": np.abs(skew_s)},
        words={"way": (np.broadcast_to(fast.astype(int), window.shape), ("behind", "ahead of"))},
    )


RULES = (
    SampleRule("gpu.vanished", VanishedSettings, {"gpu": ()}, _vanished),
    SampleRule("node.silent", SilentSettings, {OWNERS: ()}, _silent),
    SampleRule("telemetry.clock", ClockSettings, {OWNERS: ()}, _clock),
)
