"""The rules that a periodic job applies to stored history, and their settings."""

from pydantic import Field

from rackwatch.models.rule import HistoryRule, RuleSettings

MAX_WINDOW_DAYS = 365


class OffenderSettings(RuleSettings):
    incidents: int = Field(3, ge=2, description="Separate hardware incidents that make an offender")
    within_days: int = Field(30, ge=1, le=MAX_WINDOW_DAYS, description="How long one counts for")
    apart_s: float = Field(3600, ge=0, description="Incidents closer than this are one")


class DriftSettings(RuleSettings):
    loss_ratio: float = Field(0.08, gt=0, description="Extra rise against its own earlier days")
    throttle_c: float = Field(87, description="Where it throttles, if it reports no margin")


REPEAT_OFFENDER = HistoryRule("node.repeat_offender", OffenderSettings)
COOLING_DRIFT = HistoryRule("gpu.cooling_drift", DriftSettings)

RULES = (REPEAT_OFFENDER, COOLING_DRIFT)
