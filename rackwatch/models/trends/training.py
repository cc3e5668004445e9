"""Fits the watch list's model on a site's earlier days, and tests it on the later ones."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.settings.history import HistorySettings
from rackwatch.core.times import to_iso
from rackwatch.models.trends.days import DAY_MS
from rackwatch.models.trends.features import FEATURES, Fleet
from rackwatch.models.trends.watch import RULE_OF_THUMB, Model, top

LEAST_TO_LEARN, LEAST_TO_TEST = 20, 10  # Faults.

_TEST_SHARE = 0.3
_MAX_HEALTHY_ROWS = 200_000
_LEAST_LIFT = 2  # Over chance. With few faults, noise alone can edge past a useless baseline.


@dataclass(frozen=True)
class Score:
    """How well one ranking of GPUs foretold the faults of the test days."""

    average_precision: float
    faults_listed: int  # Those whose GPU was on the list on some day of the horizon before.


@dataclass(frozen=True)
class Training:
    """The result of fitting and testing the watch list's model, with a verdict on it."""

    verdict: str
    learning_faults: int = 0
    test_faults: int = 0
    test_start: str | None = None
    chance: float | None = None  # The average precision of a random order.
    scores: dict[str, Score] | None = None
    model: Model | None = None  # Only if it has earned its place.

    def to_dict(self) -> dict[str, Any]:
        return {"version": 1, **asdict(self)}


class _Day(NamedTuple):
    features: Floats
    failure: Ints


def train(fleet: Fleet, settings: HistorySettings, now_ms: int) -> Training:
    horizon = settings.horizon_days
    # Today is not over, so the last day whose outcome is known is a horizon before yesterday.
    rows = [row for row in range(len(fleet.days) - 1 - horizon) if fleet.days.seen[row].any()]
    tested = rows[int(len(rows) * (1 - _TEST_SHARE)) :]
    # The outcomes that it learns from must all be in before the first day of the test ends.
    learned = [row for row in rows if row + horizon <= tested[0]]
    counts = [_count_faults(fleet, each, horizon) for each in (learned, tested)]
    if counts[0] < LEAST_TO_LEARN or counts[1] < LEAST_TO_TEST:
        verdict = (
            f"Too few faults to learn from: {len(rows)} days with a known outcome hold {counts[0]} "
            f"to learn from and {counts[1]} to test on, and it takes {LEAST_TO_LEARN} and "
            f"{LEAST_TO_TEST}. Nothing was saved."
        )
        return Training(verdict, counts[0], counts[1])
    models = {"model": _fit(fleet, learned, horizon), "rule_of_thumb": RULE_OF_THUMB}
    scores, chance = _test(fleet, tested, models, settings)
    start = to_iso((fleet.days.first_day + tested[0]) * DAY_MS)
    verdict = "On the held-out days the model {} the rule of thumb and chance. {}"
    result = Training("", counts[0], counts[1], start, chance, scores)
    bar = max(scores["rule_of_thumb"].average_precision, _LEAST_LIFT * chance)
    if scores["model"].average_precision <= bar:
        return replace(result, verdict=verdict.format("did not beat both", "Nothing was saved."))
    return replace(
        result,
        verdict=verdict.format("beat", "It was fitted again on all the days, and saved."),
        model=replace(_fit(fleet, rows, horizon), trained_ms=now_ms),
    )


def _day(fleet: Fleet, row: int, horizon: int) -> _Day:
    gpus = fleet.in_service(row)
    return _Day(fleet.features(row)[gpus], fleet.failures(row, horizon)[gpus])


def _count_faults(fleet: Fleet, rows: Sequence[int], horizon: int) -> int:
    each = (np.unique(fleet.failures(row, horizon)[fleet.in_service(row)]) for row in rows)
    return len({failure for failures in each for failure in failures.tolist()} - {-1})


def _fit(fleet: Fleet, rows: Sequence[int], horizon: int) -> Model:
    """A large fleet's healthy days are sampled, and weighted so that risks stay true."""
    from sklearn.linear_model import LogisticRegression

    share = min(1, _MAX_HEALTHY_ROWS / (len(rows) * len(fleet.days.devices)))
    random = np.random.default_rng(0)
    features, labels = [], []
    for day in (_day(fleet, row, horizon) for row in rows):
        kept = (day.failure >= 0) | (random.random(len(day.failure)) < share)
        features.append(np.log1p(day.features[kept]))
        labels.append(day.failure[kept] >= 0)
    failed = np.concatenate(labels)
    if failed.all():  # No healthy day to tell them from.
        return Model({}, 0, horizon)
    # Each fault is seen on every day of its horizon, so the penalty is that much stronger.
    fitted = LogisticRegression(C=1 / horizon, max_iter=1000, tol=1e-6)
    fitted.fit(np.concatenate(features), failed, sample_weight=np.where(failed, 1, 1 / share))
    weights = dict(zip((each.name for each in FEATURES), fitted.coef_[0].tolist(), strict=True))
    return Model(weights, float(fitted.intercept_[0]), horizon)


def _test(
    fleet: Fleet, rows: Sequence[int], models: dict[str, Model], settings: HistorySettings
) -> tuple[dict[str, Score], float]:
    from sklearn.metrics import average_precision_score

    labels = []
    scores: dict[str, list[Floats]] = {name: [] for name in models}
    listed: dict[str, set[int]] = {name: set() for name in models}
    for day in (_day(fleet, row, settings.horizon_days) for row in rows):
        labels.append(day.failure >= 0)
        for name, model in models.items():
            scores[name].append(score := model.score(day.features))
            listed[name].update(day.failure[top(score, settings.watch_list_size)].tolist())
    failed = np.concatenate(labels)
    return {
        name: Score(
            float(average_precision_score(failed, np.concatenate(scores[name]))),
            len(listed[name] - {-1}),
        )
        for name in models
    }, float(failed.mean())
