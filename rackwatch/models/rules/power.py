"""A rack or a power shelf over its rating, and supplies that have failed."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from rackwatch.models.baselines.rack_load import load
from rackwatch.models.engine.table import RACKS
from rackwatch.models.engine.window import Window
from rackwatch.models.limits import beyond, raised
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold


class OverloadSettings(HoldSettings):
    """The limits on the power that a rack may draw and a shelf may supply."""

    rack_limit_kw: float | None = Field(None, gt=0, description="Most that a rack may draw")
    shelf_limit_kw: float | None = Field(None, gt=0, description="Most that a shelf may supply")
    load_max_pct: float | None = Field(100, gt=0, description="For sources that give a share")


def _overload(window: Window) -> Iterator[Condition]:
    kind = "power.overload"
    if window.kind == RACKS:  # Many racks have no meter, but their GPUs alone may be too much.
        summary = "The GPUs of {device} draw {value:.1f} kW, over its {limit} kW; cap their power."
        power, limit = load(window).reported_kw, window.setting("rack_limit_kw")
        yield beyond("gpus_kw", kind, "warning", summary, power, above=limit, margin=limit * 0.02)
        return
    part = np.isnan(window.racks)
    limit = np.where(part, window.setting("shelf_limit_kw"), window.setting("rack_limit_kw"))
    summary = "{device} draws {value:.1f} kW, over its limit of {limit} kW; cap the GPUs' power."
    power = window.mean("power_kw")
    yield beyond("power_kw", kind, "warning", summary, power, above=limit, margin=limit * 0.02)
    summary = "{device} is at {value:.0f}% of its rated load; cap the GPUs' power."
    share, limit = window.mean("load_pct"), window.setting("load_max_pct")
    yield beyond("load_pct", kind, "warning", summary, share, above=limit, margin=2)


class RedundancySettings(HoldSettings):
    """The timing of the rule for power supplies that have failed."""

    for_s: float = hold(10)


def _redundancy(window: Window) -> Iterator[Condition]:
    summary = "{value} of the supplies in {device} failed; replace before another does."
    failed = window.peak("supplies_failed")
    yield raised("supplies_failed", "power.redundancy_lost", "warning", summary, failed)


RULES = (
    SampleRule(
        "power.overload",
        OverloadSettings,
        {"power": ("power_kw", "load_pct"), RACKS: ()},
        _overload,
    ),
    SampleRule(
        "power.redundancy_lost", RedundancySettings, {"power": ("supplies_failed",)}, _redundancy
    ),
)
