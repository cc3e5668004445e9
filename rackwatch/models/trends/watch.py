"""The watch list: GPUs ranked by a linear model that can say why. It never drains or pages."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.times import to_iso
from rackwatch.core.topology import Topology
from rackwatch.models.trends.features import FEATURES, Fleet

_REASONS = 3
_LEAST_SHARE = 0.1  # Of the largest contribution, for another to be worth naming.


@dataclass(frozen=True)
class Model:
    """The linear model that ranks GPUs for the watch list.

    Log-odds are `intercept` plus each weight times log(1 + its feature).
    """

    weights: dict[str, float]
    intercept: float | None = None  # None if the score is only an order, and not a risk.
    horizon_days: int | None = None
    trained_ms: int = 0
    version: Literal[1] = 1

    @property
    def vector(self) -> Floats:
        return np.array([self.weights.get(feature.name, 0) for feature in FEATURES])

    def score(self, features: Floats) -> Floats:
        return np.log1p(features) @ self.vector


# What a site might do by hand. It ranks until a trained model has beaten it.
RULE_OF_THUMB = Model(
    {"incidents_30d": 4, "remaps_14d": 2, "xids_14d": 2, "corrected_errors_14d": 0.5}
)


@dataclass(frozen=True)
class Watched:
    """One GPU on the watch list, with its rank and the reasons for it."""

    rank: int
    device: str
    node: str
    rack: str
    risk: float | None  # The chance of a critical hardware incident within the horizon.
    reasons: tuple[str, ...]
    uuid: str = ""
    serial: str = ""


@dataclass(frozen=True)
class WatchList:
    """The GPUs most likely to fail, in order, as they were ranked at one moment."""

    at_ms: int
    ranked_by: str
    horizon_days: int | None
    items: tuple[Watched, ...]
    version: Literal[1] = 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "at": to_iso(self.at_ms),
            "ranked_by": self.ranked_by,
            "horizon_days": self.horizon_days,
            "items": [asdict(item) for item in self.items],
            "next": None,
        }


def top(score: Floats, size: int) -> Ints:
    """The highest that stand above the typical GPU, which has nothing to be watched for."""
    order = np.argsort(-score, kind="stable")[:size]
    return order[score[order] > np.median(score)] if len(score) else order


def rank(fleet: Fleet, model: Model, size: int, topology: Topology, at_ms: int) -> WatchList:
    days, today = fleet.days, len(fleet.days) - 1
    gpus = np.flatnonzero(fleet.in_service(today))
    features = fleet.features(today)[gpus]
    score, items = model.score(features), list[Watched]()
    typical = np.log1p(np.median(features, axis=0)) if len(gpus) else 0
    for row in top(score, size).tolist():
        above = np.log1p(features[row]) - typical
        contributions = np.where(above > 0, above * model.vector, 0)
        strongest = np.argsort(-contributions, kind="stable")[:_REASONS]
        named = strongest[contributions[strongest] > max(0, _LEAST_SHARE * contributions.max())]
        if not len(named):
            continue
        device = days.devices[gpus[row]]
        place = topology.place(device, "gpu", days.cards.names.racks.get(device.split("/")[0], ""))
        odds = None if model.intercept is None else np.exp(min(30, model.intercept + score[row]))
        risk = None if odds is None else round(float(odds / (1 + odds)), 4)
        reasons = tuple(FEATURES[i].describe(features[row, i]) for i in named)
        details = days.cards.details(device)
        items.append(
            Watched(len(items) + 1, device, place.node, place.rack, risk, reasons, **details)
        )
    trained = f"model of {to_iso(model.trained_ms)[:10]}"
    ranked_by = "rule of thumb" if model.intercept is None else trained
    return WatchList(at_ms, ranked_by, model.horizon_days, tuple(items))
