"""Telemetry that cannot be true: frozen sensors, fields that contradict each other, bad clocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.models.baselines.stillness import RESTLESS_S, has_changed, is_lively, still_s
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import raised
from rackwatch.models.rule import Condition, EventRule, HoldSettings, SampleRule, hold
from rackwatch.models.xid_catalogue import Diagnosis

_KIND = "telemetry.fault"
_CHANCE_READINGS = {"gpu": 12, "loop": 60}  # Fewer may repeat by chance.
_BUSY_PCT = 90
_BUSY_W = 150


@dataclass(frozen=True)
class _Witness:
    """If `other` moves by `swing`, physics moves `metric` too."""

    metric: str
    other: str
    swing: float
    summary: str


_WITNESSES = {
    "gpu": (
        _Witness(
            "power_w", "temperature_c", 10, "{value} W while its temperature moved {moved} °C"
        ),
        _Witness("temperature_c", "power_w", 200, "{value} °C while its power moved {moved} W"),
    ),
    "loop": (
        _Witness(
            "flow_lpm", "pressure_drop_kpa", 30, "{value} L/min while pressure moved {moved} kPa"
        ),
    ),
}


class Settings(HoldSettings):
    """The timing of the rules for frozen sensors, contradictory fields and failed sources."""

    for_s: float = hold(120)


def _stuck(window: Window) -> Iterator[Condition]:
    if window.kind == "link":
        summary = "{device} has full error counters, which hide new errors; run `perfquery -R`."
        yield raised("saturated", _KIND, "warning", summary, window.peak("counters_saturated"))
        return
    for witness in _WITNESSES[window.kind]:
        value, other = window.peak(witness.metric), window.mean(witness.other)
        changed = has_changed(window, witness.metric)
        then = window.latest(f"{witness.metric} witness", np.where(changed, other, np.nan))
        moved: Floats = np.abs(other - then)
        # A reading to a hundredth of a watt that never moves has no such excuse.
        fine = (witness.metric == "power_w") & (np.abs(value * 10 - np.round(value * 10)) > 1e-6)
        lively = is_lively(window, witness.metric) | fine
        bad = (moved >= witness.swing) & ~np.isnan(value) & lively
        yield Condition(
            signal=f"stuck {witness.metric}",
            kind=_KIND,
            severity="warning",
            bad=bad,
            known=bad | changed,
            summary=f"The {witness.metric} sensor of {{device}} is stuck at {witness.summary}",
            advice="restart its source, and do not trust the reading.",
            evidence={"value": value, "moved": moved},
        )
    for metric, for_s in window.shared(still_s).items():
        if metric in window.metrics:
            yield _frozen(window, metric, for_s)


def _frozen(window: Window, metric: str, for_s: Floats) -> Condition:
    """A sensor, or an exporter that has lost its engine, may serve its last value for ever."""
    bad = for_s >= RESTLESS_S[window.kind][metric]
    bad &= for_s >= _CHANCE_READINGS[window.kind] * window.period_s
    if window.kind == "gpu":
        bad &= window.mean("utilization_pct") >= _BUSY_PCT
    return Condition(
        signal=f"frozen {metric}",
        kind=_KIND,
        severity="warning",
        bad=bad & ~(window.peak("flow_lpm") == 0),
        known=bad | has_changed(window, metric),
        summary=f"The {metric} reading of {{device}} has been frozen at {{value}} "
        "for {still_s} s",
        advice="restart its source, and do not trust the reading.",
        evidence={"value": window.peak(metric), "still_s": for_s},
    )


def _contradiction(window: Window) -> Iterator[Condition]:
    heat, power = window.peak("temperature_c"), window.mean("power_w")
    yield Condition(
        signal="temperature_c",
        kind=_KIND,
        severity="warning",
        bad=(heat == 0) & (power >= _BUSY_W),
        known=~np.isnan(heat + power),
        recovered=heat > 0,
        summary="{device} reads 0 °C while it draws {power_w} W",
        advice="restart its source, and do not trust the reading.",
        evidence={"power_w": power},
    )
    if "sm_active_ratio" in window.metrics:
        active, busy = window.peak("sm_active_ratio"), window.mean("utilization_pct")
        yield Condition(
            signal="sm_active_ratio",
            kind=_KIND,
            severity="warning",
            bad=(active == 0) & (busy >= _BUSY_PCT) & (power >= _BUSY_W),
            known=~np.isnan(active + busy + power),
            recovered=active > 0,
            summary="{device} shows no SM activity while {utilization_pct}% busy at {power_w} W",
            advice="restart DCGM, and do not trust its profiling fields.",
            evidence={"utilization_pct": busy, "power_w": power},
        )


def _source_down(window: Window) -> Iterator[Condition]:
    summary = "The source {device} keeps failing; run `rackwatch doctor` there."
    yield raised("up", _KIND, "warning", summary, 1 - window.peak("up"))


_COMPLAINTS = {
    "gpu.read_error": Diagnosis(
        _KIND, "warning", "errors in place of some readings", "Check the driver and its kernel log"
    ),
    "source.hung": Diagnosis(
        _KIND, "warning", "a driver call that does not return", "Check the kernel log, and reboot"
    ),
    "spool.damaged": Diagnosis(
        _KIND, "warning", "that its spool was damaged, and what waited there lost", "Check its disk"
    ),
    "spool.dropped": Diagnosis(
        _KIND, "warning", "that its spool filled and dropped samples", "Check why it could not send"
    ),
}

_WATCHED = {
    "gpu": (*RESTLESS_S["gpu"], "temperature_c", "utilization_pct"),
    "loop": (*RESTLESS_S["loop"], "pressure_drop_kpa"),
    "link": ("counters_saturated",),
}
_COMPARED = {"gpu": ("sm_active_ratio", "utilization_pct", "power_w", "temperature_c")}

RULES = (
    SampleRule("telemetry.stuck", Settings, _WATCHED, _stuck),
    SampleRule("telemetry.contradiction", Settings, _COMPARED, _contradiction),
    SampleRule("telemetry.source_down", Settings, {"source": ("up",)}, _source_down),
    EventRule("telemetry.source", lambda event: _COMPLAINTS.get(event.code)),
)
