"""A GPU's place in its NVLink fabric: whether it has joined, and what it says of its routes."""

from collections.abc import Iterator

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.findings import Severity, split_advice
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import at_once, first_sight
from rackwatch.models.missing import filled
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_STATE, _STATUS = "fabric_state", "fabric_status"
_MASK, _SUMMARY = "fabric_health_mask", "fabric_health_summary"
_METRICS = (_STATE, _STATUS, _MASK, _SUMMARY)

_NOT_STARTED, _COMPLETED, _FAILED = 1, 3, 4
_UNHEALTHY, _LIMITED = 2, 3
# Where the mask's two-bit fields start. In each, 1 is true, 2 is false and 0 is unknown.
_DEGRADED_BANDWIDTH, _ROUTE_RECOVERY, _ROUTE_UNHEALTHY, _TIMEOUT_RECOVERY = 0, 2, 4, 6
_SET_UP = 8  # Four bits, in which 1 is correct and each higher number is a mistake.
_NO_PARTITION = 4

_LOOK = "read Fabric in nvidia-smi -q, and the fabric manager's log"


def _condition(
    window: Window,
    signal: str,
    kind: str,
    severity: Severity,
    summary: str,
    bad: Bools,
    known: Bools,
) -> Condition:
    seen, advice = split_advice(summary)
    return Condition(
        signal=signal,
        kind=kind,
        severity=severity,
        bad=bad & known,
        known=known,
        summary=seen,
        advice=advice,
        evidence={metric: window.peak(metric) for metric in window.metrics.intersection(_METRICS)},
    )


def _is_read(*grids: Floats) -> Bools:
    return np.asarray(~np.isnan(np.fmax.reduce(grids)))


def _fabric(window: Window) -> Iterator[Condition]:
    if not window.awake(_METRICS) and window.metrics.issuperset((_STATE, _STATUS)):
        return
    state, status = window.peak(_STATE), window.peak(_STATUS)
    # Until registration is over, the other fields mean nothing.
    settled = ~(window.latest(_STATE, state) < _COMPLETED)
    failed = settled & ((status > 0) | (state == _FAILED))
    summary = f"{{device}} has failed to join its NVLink fabric; {_LOOK}, then reset the GPU."
    known = _is_read(state, status)
    yield at_once(
        _condition(window, "joined", "link.down", "critical", summary, failed, known), failed
    )
    if not window.metrics.isdisjoint((_MASK, _SUMMARY)):
        yield from _health(window, settled)


def _health(window: Window, settled: Bools) -> Iterator[Condition]:
    known = _is_read(window.peak(_MASK), overall := window.peak(_SUMMARY))
    mask: Ints = filled(window.peak(_MASK), 0).astype(np.int64)

    def says(field: int) -> Bools:
        return np.asarray(mask >> field & 0b11 == 1)

    def judged(signal: str, kind: str, severity: Severity, seen: str, bad: Bools) -> Condition:
        return _condition(window, signal, kind, severity, f"{seen}; {_LOOK}.", bad & settled, known)

    set_up = mask >> _SET_UP & 0b1111
    recovering = says(_ROUTE_RECOVERY) | says(_TIMEOUT_RECOVERY)
    # An operator may leave a GPU out of every partition, and a recovery may succeed.
    apart = set_up == _NO_PARTITION
    wrong = (set_up > 1) & ~apart
    unhealthy = says(_ROUTE_UNHEALTHY) | ((overall == _UNHEALTHY) & ~(recovering | (set_up > 1)))
    limited = says(_DEGRADED_BANDWIDTH) | (overall == _LIMITED)
    for standing in (
        judged(
            "route",
            "link.errors",
            "critical",
            "The NVLink fabric of {device} is unhealthy",
            unhealthy,
        ),
        judged(
            "set_up",
            "link.down",
            "critical",
            "{device} is set up wrongly for its NVLink fabric",
            wrong,
        ),
        judged("partition", "link.down", "warning", "{device} is in no NVLink partition", apart),
        judged(
            "bandwidth", "link.degraded", "warning", "{device} has lost NVLink bandwidth", limited
        ),
    ):
        yield at_once(standing, first_sight(window))
    seen = "{device} is still recovering its NVLink routes"
    yield judged("recovery", "link.degraded", "warning", seen, recovering)


class RegistrationSettings(HoldSettings):
    """How long a GPU may take to join its NVLink fabric."""

    for_s: float = hold(900)  # Far longer than it takes after a boot.


def _registration(window: Window) -> Iterator[Condition]:
    if _STATE in window.metrics:
        state = window.peak(_STATE)
        waiting = (state >= _NOT_STARTED) & (state < _COMPLETED)
        # A GPU that is lent to a virtual machine may work, and never join.
        waiting &= ~(window.peak("utilization_pct") > 0)
        summary = (
            "{device} is still waiting to join its NVLink fabric; "
            "check that the fabric manager runs, and that its version is the driver's."
        )
        yield _condition(
            window, "waiting", "link.down", "warning", summary, waiting, _is_read(state)
        )


RULES = (
    SampleRule("link.fabric", HoldSettings, {"gpu": _METRICS}, _fabric, is_prompt=True),
    SampleRule(
        "link.fabric_wait",
        RegistrationSettings,
        {"gpu": (_STATE, "utilization_pct")},
        _registration,
    ),
)
