"""What the driver says of a GPU: Xids, SXids, failures to start or answer, and health fields."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rackwatch.core.arrays import Bools
from rackwatch.core.records import Event
from rackwatch.core.repairs import Rung
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import at_once, first_sight, raised
from rackwatch.models.rule import Condition, EventRule, HoldSettings, SampleRule, hold
from rackwatch.models.xid_catalogue import Diagnosis, classify

_REBOOT = "Reboot the node, and replace the GPU if it happens again"
# Only a reset or a reboot withdraws these.
_LATCHED_ACTIONS: dict[str, tuple[tuple[int, ...], Rung, str]] = {
    "recovery_action": ((1, 4), "reset", "reset it"),
    "reboot_action": ((2, 6, 7), "reboot", "reboot the node"),
}
_SMI_OFF_BUS = 15
_RECOVER_IMEX = 5  # The one recovery action that is about software and not the GPU.

_FAILURES = {
    "gpu.off_bus": Diagnosis("gpu.lost", "critical", "that it has fallen off the bus", _REBOOT),
    "gpu.lost": Diagnosis("gpu.lost", "critical", "that the driver cannot reach it", _REBOOT),
    "gpu.init_failed": Diagnosis("gpu.lost", "critical", "that it failed to start", _REBOOT),
    "gpu.reset_required": Diagnosis(
        "gpu.hardware_error", "critical", "that it needs a reset", "Reset the GPU"
    ),
}
_NO_DRIVER = Diagnosis(
    "node.misconfigured",
    "critical",
    "that no working driver reaches its GPUs",
    "Mend the driver, or reboot",
)


def _failure(event: Event) -> Diagnosis | None:
    if event.details.get("inferred_from") == "no_driver":
        return _NO_DRIVER
    return _FAILURES.get(event.code)


def _xid(event: Event) -> Diagnosis | None:
    family, _, number = event.code.partition(".")
    if family not in ("xid", "sxid") or not number.isdecimal():
        return None
    found = classify(event)
    label = f"{'Xid' if family == 'xid' else 'SXid'} {number}"
    found = replace(found, meaning=f"{found.meaning} ({label})")
    if event.details.get("sticky") and found.severity == "critical":
        # An exporter's gauge keeps its last code for ever, so this may be long mended.
        advice = "It was already there at the first reading, so check when it happened"
        return replace(found, severity="warning", advice=advice)
    return found


class HealthSettings(HoldSettings):
    """The timing of the rule for GPUs that report bad health or ask for a recovery action."""

    for_s: float = hold(10)


def _health(window: Window) -> Iterator[Condition]:
    kind = "gpu.hardware_error"
    if window.awake([metric := "recovery_action"]):
        action = window.peak(metric)
        asks = "The driver asks for recovery action {value} on {device}"
        is_mild = action != _RECOVER_IMEX
        for signal, (actions, rung, advice) in _LATCHED_ACTIONS.items():
            latched = np.isin(action, actions)
            is_mild &= ~latched
            grave = raised(signal, kind, "critical", f"{asks}; {advice}.", action * latched)
            yield replace(grave, plain=latched, rung=rung)
        # A healthy Blackwell asks to drain peer-to-peer traffic before it changes bandwidth mode.
        summary = (
            f"{asks}; read it in nvidia-smi -q, and if it lasts, stop the jobs that use NVLink."
        )
        mild = raised("mild_action", kind, "warning", summary, action * is_mild)
        yield at_once(mild, first_sight(window))
    if window.awake([metric := "healthy"]):
        summary = "Its maker's own health check has failed {device}; see the maker's tools for why."
        verdict = window.peak(metric)
        failed = raised(
            "unhealthy", kind, "warning", summary, np.where(verdict < 0, np.nan, 1 - verdict)
        )
        yield at_once(failed, first_sight(window))


class UnreadableSettings(HoldSettings):
    """The timing of the rule for accelerators that their maker's exporter cannot query."""

    for_s: float = hold(60)


def _unreadable(window: Window) -> Iterator[Condition]:
    verdict = window.peak("healthy")
    latest, unread = window.latest("healthy", verdict), np.maximum(-verdict, 0)
    blind: Bools = np.zeros(window.shape, bool)
    if (verdict < 0).any():
        # When no chip of several answers, the fault may be the exporter's own.
        blind = (window.nodes.total(latest >= 0) == 0) & (window.nodes.total(latest < 0) > 1)
    summary = "Its maker's exporter cannot query {device}; reset it, or reboot the node."
    yield raised("unreadable", "gpu.lost", "critical", summary, unread * ~blind)
    summary = "The exporter can query no chip on the node of {device}; check it and the driver."
    yield raised("all_unreadable", "telemetry.fault", "warning", summary, unread * blind)


def _smi_exit(window: Window) -> Iterator[Condition]:
    """When nvidia-smi fails, its exporter drops every GPU's series, so none is seen to vanish."""
    code = window.peak("smi_exit_code")
    summary = "nvidia-smi on {device} says that a GPU has fallen off the bus; reboot the node."
    yield raised("off_bus", "gpu.lost", "critical", summary, code * (code == _SMI_OFF_BUS))
    summary = "nvidia-smi fails on {device}, so its GPUs are not judged; run it there to see why."
    yield raised(
        "failing", "telemetry.fault", "warning", summary, abs(code) * (code != _SMI_OFF_BUS)
    )


RULES = (
    EventRule("gpu.xid", _xid),
    EventRule("gpu.driver_failure", _failure),
    SampleRule(
        "gpu.health",
        HealthSettings,
        {"gpu": ("recovery_action", "healthy")},
        _health,
        is_prompt=True,
    ),
    SampleRule("gpu.unreadable", UnreadableSettings, {"gpu": ("healthy",)}, _unreadable),
    SampleRule("gpu.smi_exit", HoldSettings, {"host": ("smi_exit_code",)}, _smi_exit),
)
