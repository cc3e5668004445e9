"""Grids in the form in which the console draws them, and numbers as the answers give them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rackwatch.api.places.readings import FRESH_MS, Grid, Span, is_heard, median
from rackwatch.core.arrays import Floats
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind

Plot = dict[str, Any]

_WORDS = {"min": "lowest", "max": "highest", "mean": "mean", "increase": "increase"}
_OVERALL: dict[str, Callable[[Floats], Any]] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "increase": np.sum,
}


def short(value: float) -> float | None:
    """Four digits, but a large count keeps its units."""
    if not math.isfinite(value):
        return None
    return round(value) if abs(value) >= 1000 else float(f"{value:.4g}")


def overall(values: Floats, statistic: str) -> float | None:
    """One figure for all the readings that there are."""
    known = values[~np.isnan(values)]
    return short(float(_OVERALL[statistic](known))) if len(known) else None


def values_of(grid: Grid, statistic: str) -> Floats:
    values: Floats = getattr(grid, statistic)
    return values


def duration(length_ms: float) -> str:
    units = ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"))
    size, unit = next((each for each in units if length_ms >= 1.5 * each[0]), units[-1])
    return f"{round(length_ms / size)} {unit}"


def band(low: Floats, middle: Floats, high: Floats, label: str) -> dict[str, Any] | None:
    """The range and the median of some devices, given each one's values."""
    if not len(middle):
        return None
    edges = {"low": np.fmin.reduce(low), "median": median(middle), "high": np.fmax.reduce(high)}
    listed = {name: list(map(short, each.tolist())) for name, each in edges.items()}
    return {"label": label, "count": len(middle), **listed}


def plot(
    kind: DeviceKind,
    metric: str,
    span: Span,
    statistic: str,
    lines: Mapping[str, Floats],
    peers: dict[str, Any] | None = None,
    **own: object,
) -> Plot | None:
    """None if there is nothing to draw. `own` overrides what the catalogue says."""
    drawn = {label: values for label, values in lines.items() if is_heard(values[None]).any()}
    if not drawn and not peers:
        return None
    known, step_ms = CATALOGUE[kind][metric], span.step_ms
    step = "minute" if step_ms == 60_000 else "hour" if step_ms == 3_600_000 else duration(step_ms)
    return {
        "metric": metric,
        "title": known.meaning,
        "unit": known.unit,
        "counts": known.behaviour != "gauge",
        "note": f"{_WORDS[statistic]} in each {step}",
        "times_ms": span.times_ms.tolist(),
        "gap_ms": max(step_ms, FRESH_MS),  # No line joins readings that are further apart.
        "lines": [
            {"label": label, "values": list(map(short, values.tolist()))}
            for label, values in drawn.items()
        ],
        "peers": peers,
        "limits": {},
        **own,
    }
