"""A GPU or its memory above the platform's limit, whether or not it has begun to throttle."""

from collections.abc import Iterator

from pydantic import Field

from rackwatch.models.engine.window import Window
from rackwatch.models.limits import at_once, beyond, first_sight
from rackwatch.models.rule import Condition, HoldSettings, SampleRule

_KIND = "gpu.overheating"
_MARGIN_C = 2
_GRAVE_C = 5  # So far past a limit, a snapshot is enough.


class Settings(HoldSettings):
    """The limits on the temperatures of a GPU's core and memory."""

    limit_c: float | None = Field(88, description="Highest core temperature")
    memory_limit_c: float | None = Field(95, description="Highest memory temperature")
    margin_min_c: float | None = Field(1, description="Least room under the GPU's own limit")


def _judge(window: Window) -> Iterator[Condition]:
    for metric, part, setting in (
        ("temperature_c", "{device}", "limit_c"),
        ("memory_temperature_c", "The memory of {device}", "memory_limit_c"),
    ):
        if metric in window.metrics:
            summary = part + " is at {value} °C, over the limit of {limit} °C; check its cooling."
            value, limit = window.mean(metric), window.setting(setting)
            hot = beyond(metric, _KIND, "warning", summary, value, above=limit, margin=_MARGIN_C)
            yield at_once(hot, first_sight(window) & (value >= limit + _GRAVE_C))
    if (metric := "temperature_margin_c") in window.metrics:
        summary = "{device} has {value} °C left before its own limit; check its cooling."
        value, limit = window.mean(metric), window.setting("margin_min_c")
        hot = beyond(metric, _KIND, "warning", summary, value, below=limit, margin=_MARGIN_C)
        yield at_once(hot, first_sight(window) & (value <= limit - _GRAVE_C))


_METRICS = ("temperature_c", "memory_temperature_c", "temperature_margin_c")
RULES = (SampleRule(_KIND, Settings, {"gpu": _METRICS}, _judge),)
