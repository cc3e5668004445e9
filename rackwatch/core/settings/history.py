"""The periodic jobs over stored history. Their rules are set under `rules`, like any other."""

from pydantic import Field

from rackwatch.core.settings.base import Section


class HistorySettings(Section):
    """The settings of the periodic jobs over stored history, and of the watch list."""

    interval_s: int = Field(3600, ge=1, le=86_400, description="Time between runs of the jobs")
    watch_list_size: int = Field(20, ge=1, le=1000, description="Most GPUs on the watch list")
    horizon_days: int = Field(7, ge=1, le=60, description="How far ahead the watch list looks")
    training_days: int = Field(180, ge=14, le=730, description="History that `train` learns from")
