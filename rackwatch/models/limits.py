"""The shapes of condition that many rules share."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rackwatch.core.arrays import Bools, Floats
from rackwatch.core.findings import Severity, split_advice
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition

# A noisy reading near its limit crosses back and forth; that is still one excursion.
NOISE_S = 3


def at_once(condition: Condition, plain: Bools) -> Condition:
    """The condition, with no wait for `for_s` where it is bad and `plain`."""
    return replace(condition, plain=plain) if plain.any() else condition


def first_sight(window: Window) -> Bools:
    """Each device's first reading, which in a snapshot is the only one that there will be."""
    return window.heard & np.isnan(window.quiet_s)


def beyond(
    signal: str,
    kind: str,
    severity: Severity,
    summary: str,
    value: Floats,
    *,
    above: Floats | float | None = None,
    below: Floats | float | None = None,
    tolerance: Floats | float = 0,
    margin: Floats | float = 0,
    also: Mapping[str, Floats] | None = None,
) -> Condition:
    """A reading past a limit by more than `tolerance`, until it is back inside by `margin`.

    The summary may use `{value}`, `{limit}` and the names in `also`, and may end in "; advice".
    """
    limit = above if above is not None else below
    assert limit is not None, "give above or below"
    excess = value - limit if above is not None else limit - value
    seen, advice = split_advice(summary)
    return Condition(
        signal=signal,
        kind=kind,
        severity=severity,
        bad=excess > tolerance,
        known=~np.isnan(value),
        recovered=~(excess > -margin),
        flicker_s=NOISE_S,
        summary=seen,
        advice=advice,
        evidence={"value": value, "limit": limit, **(also or {})},
    )


def raised(signal: str, kind: str, severity: Severity, summary: str, flag: Floats) -> Condition:
    """A flag, or a count of failed things, that is not zero."""
    seen, advice = split_advice(summary)
    return Condition(
        signal=signal,
        kind=kind,
        severity=severity,
        bad=flag > 0,
        known=~np.isnan(flag),
        summary=seen,
        advice=advice,
        evidence={"value": flag},
    )
