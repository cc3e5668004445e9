"""Leak detectors that cannot tell of a leak."""

from collections.abc import Iterator

from rackwatch.models.engine.window import Window
from rackwatch.models.limits import raised
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold

_FAILED = "leak_detector_failed"


class Settings(HoldSettings):
    """The timing of the rule for leak detectors that are broken, unplugged or switched off."""

    for_s: float = hold(5)


def _failed(window: Window) -> Iterator[Condition]:
    """Critical, since a leak can be what broke it. This kind never drains."""
    summary = (
        "The leak detector {device} is broken, unplugged or switched off; "
        "look for coolant there, since a leak can break it, and then check its cable."
    )
    yield raised(_FAILED, "telemetry.fault", "critical", summary, window.peak(_FAILED))


RULES = (SampleRule("telemetry.leak_detector", Settings, {"loop": (_FAILED,)}, _failed),)
