"""A GPU or its memory above the platform's limit, whether or not it has begun to throttle."""

from collections.abc import Iterator

from pydantic import Field

from rackwatch.models.engine.window import Window
from rackwatch.models.limits import beyond
from rackwatch.models.rule import Condition, HoldSettings, SampleRule

_KIND = "gpu.overheating"
_MARGIN_C = 2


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
            yield beyond(metric, _KIND, "warning", summary, value, above=limit, margin=_MARGIN_C)
    if (metric := "temperature_margin_c") in window.metrics:
        summary = "{device} has {value} °C left before its own limit; check its cooling."
        value, limit = window.mean(metric), window.setting("margin_min_c")
        yield beyond(metric, _KIND, "warning", summary, value, below=limit, margin=_MARGIN_C)


_METRICS = ("temperature_c", "memory_temperature_c", "temperature_margin_c")
RULES = (SampleRule(_KIND, Settings, {"gpu": _METRICS}, _judge),)
