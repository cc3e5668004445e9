"""What the driver says of a GPU: Xids, SXids, failures to start or answer, and health fields."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rackwatch.core.records import Event
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import raised
from rackwatch.models.rule import Condition, EventRule, HoldSettings, SampleRule, hold
from rackwatch.models.xid_catalogue import Diagnosis, classify

_REBOOT = "Reboot the node, and replace the GPU if it happens again"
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
    "gpu.lost", "critical", "that no working driver reaches its GPUs", "Mend the driver, or reboot"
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
    if (metric := "recovery_action") in window.metrics:
        action = window.peak(metric)
        summary = "The driver asks for recovery action {value} on {device}; reset or reboot it."
        needed = np.where(action == _RECOVER_IMEX, 0, action)
        yield raised(metric, "gpu.hardware_error", "critical", summary, needed)
    if (metric := "healthy") in window.metrics:
        summary = "Its maker's own health check has failed {device}; see the maker's tools for why."
        yield raised("unhealthy", "gpu.hardware_error", "warning", summary, 1 - window.peak(metric))


RULES = (
    EventRule("gpu.xid", _xid),
    EventRule("gpu.driver_failure", _failure),
    SampleRule("gpu.health", HealthSettings, {"gpu": ("recovery_action", "healthy")}, _health),
)
