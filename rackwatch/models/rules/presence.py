"""GPUs that vanish while their neighbours report, owners that fall silent, and wrong clocks."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.core.arrays import Bools, Floats
from rackwatch.models.engine.clocks import ARRIVED_TICK, SKEW_MS, SKEWED_MS
from rackwatch.models.engine.table import OWNERS
from rackwatch.models.engine.window import Window
from rackwatch.models.missing import filled
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds

_SKEW_LASTS_S = 600  # Longer than the slowest source waits between readings.
_ONE_SCRAPE_S = 2
_SLICES, _MIG_MODE, _JOB_GPUS = "mig_instances", "mig_enabled", "job_gpus"


class VanishedSettings(HoldSettings):
    """The timing of the rule for a GPU that stops reporting while its neighbours go on."""

    for_s: float = hold(20)
    repartition_s: float | None = Field(
        900, gt=0, description="How long a GPU may have no MIG slices; null for no limit"
    )


class UnlistedSettings(HoldSettings):
    """The timing of the rule for a GPU that stops reporting for what may be a harmless reason."""

    for_s: float = hold(20)


def _missing(window: Window) -> Bools:
    # Only another GPU can vouch for the source: if all are missing, it may be the exporter.
    missing = window.overdue
    if missing.any():
        # A backlog may come one GPU at a time, so live, each arrival is only one witness.
        missing = missing & (window.newest if window.live else window.nodes.total(window.heard) > 0)
        if window.live:
            missing &= ~_still_arrives(window)
    return missing


def _still_arrives(window: Window) -> Bools:
    """A GPU whose readings come as often as ever is only behind its neighbours, however far."""
    tick = window.table.column(ARRIVED_TICK)[window.slots][None]
    return np.asarray(window.nodes.highest(tick) - tick <= 1.5 * window.period_s)


def _when_last_heard(window: Window, metric: str) -> Floats:
    """The metric in each GPU's last report, or zero if that did not have it."""
    name, value = f"{metric} last heard", window.peak(metric)
    if name not in window.table.memory and not (value > 0).any():
        return np.zeros(window.shape)
    return window.latest(name, np.where(window.heard, filled(value, 0), np.nan))


def _was_sliced(window: Window) -> Bools:
    """An exporter shows a GPU in MIG mode only through its slices, so none means no series."""
    return (_when_last_heard(window, _SLICES) > 0) | (_when_last_heard(window, _MIG_MODE) > 0)


def _left_with_its_job(window: Window) -> Bools:
    """A query for a job's GPUs loses them all at once when the job ends. A fault takes one."""
    size, left = _when_last_heard(window, _JOB_GPUS), np.zeros(window.shape, bool)
    node = window.table.owner[window.slots]
    for column in np.flatnonzero((window.shared(_missing) & (size > 0)).any(axis=0)).tolist():
        peers = np.flatnonzero(node == node[column])
        together = abs(window.quiet_s[:, peers] - window.quiet_s[:, [column]]) <= _ONE_SCRAPE_S
        gone = (together & ~window.heard[:, peers]).sum(axis=1)
        left[:, column] = (size[:, column] > 0) & (gone >= size[:, column])
    return left


def _vanished(window: Window) -> Iterator[Condition]:
    missing = window.shared(_missing)
    excused = window.shared(_was_sliced) & ~(window.quiet_s > window.setting("repartition_s"))
    lost = missing & ~excused & ~window.shared(_left_with_its_job)
    yield Condition(
        signal="vanished",
        kind="gpu.lost",
        severity="critical",
        bad=lost,
        known=lost | window.heard,
        summary="{device} has sent nothing since {quiet_since}, while the node's other GPUs report",
        advice="reboot the node, and replace the GPU if it stays away.",
        evidence={"quiet_s": window.quiet_s},
    )


def _unlisted(window: Window) -> Iterator[Condition]:
    missing, left = window.shared(_missing), window.shared(_left_with_its_job)
    for signal, which, reason, advice in (
        ("job", left, "its series ended with its job", "if a query left it out, ask for all GPUs"),
        (
            "slices",
            window.shared(_was_sliced) & ~left,
            "its MIG slices have gone",
            "check its layout",
        ),
    ):
        yield Condition(
            signal=signal,
            kind="telemetry.fault",
            severity="warning",
            bad=missing & which,
            known=(missing & which) | window.heard,
            summary="{device} has not been judged since {quiet_since}, as " + reason,
            advice=f"{advice}.",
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
            summary="{device} has sent nothing since {quiet_since}",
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
        words={"way": ((window.heard & fast).astype(int), ("behind", "ahead of"))},
    )


# The last three are signs of life, for when no GPU that reports has slices or a job.
_UNLISTED = (_SLICES, _MIG_MODE, _JOB_GPUS, "temperature_c", "power_w", "utilization_pct")

RULES = (
    SampleRule("gpu.vanished", VanishedSettings, {"gpu": ()}, _vanished),
    SampleRule("gpu.unlisted", UnlistedSettings, {"gpu": _UNLISTED}, _unlisted),
    SampleRule("node.silent", SilentSettings, {OWNERS: ()}, _silent),
    SampleRule("telemetry.clock", ClockSettings, {OWNERS: ()}, _clock),
)
