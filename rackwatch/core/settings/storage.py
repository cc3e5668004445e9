"""Where telemetry is kept, and for how long."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from rackwatch.core.settings.base import Section, SitePath
from rackwatch.core.settings.urls import Url, check_no_query

_DAY_MS = 86_400_000
_MAX_AHEAD_MS = 26 * 3_600_000  # The widest mistake of time zone.

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$", max_length=100)]


class StoreSettings(Section):
    """The settings for where telemetry is kept, and for how long."""

    raw_retention_days: int = Field(7, ge=1, description="How long every sample is kept")
    rollup_retention_months: int = Field(13, ge=1, description="How long minute rollups are kept")
    query_memory_mib: int = Field(
        768, ge=512, description="The most that queries use at once; on a server, each query"
    )
    reserve_mib: int = Field(64, ge=1, description="Disk that the embedded store holds back")
    url: Annotated[Url, AfterValidator(check_no_query)] | None = Field(
        None, description="A ClickHouse server, in place of the embedded store"
    )
    database: Identifier = Field("rackwatch", description="The database; made if it is missing")
    user: str = Field("default", description="The server's user")
    password_file: SitePath | None = Field(
        None, description="A file that holds the user's password"
    )
    password_env: str | None = Field(None, description="Or an environment variable that holds it")
    ca_file: SitePath | None = Field(None, description="The CA of the server's certificate, in PEM")
    cluster: Identifier | None = Field(None, description="Shard and replicate over this cluster")

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        for name in ("password_file", "password_env", "ca_file", "cluster"):
            if getattr(self, name) and not self.url:
                raise ValueError(f"`{name}` is for a server, so set `url` too")
        if self.password_file and self.password_env:
            raise ValueError("set `password_file` or `password_env`, not both")
        if self.ca_file and urlsplit(self.url or "").scheme != "https":
            raise ValueError("`ca_file` needs a `url` that starts with https://")
        return self

    @property
    def raw_retention_ms(self) -> int:
        return self.raw_retention_days * _DAY_MS

    @property
    def rollup_retention_ms(self) -> int:
        """A month counts as 31 days, so that no calendar makes retention shorter than stated."""
        return self.rollup_retention_months * 31 * _DAY_MS

    def earliest_ms(self, now_ms: int) -> int:
        """The oldest sample that the store takes."""
        return max(0, now_ms - self.raw_retention_ms)

    def latest_ms(self, now_ms: int) -> int:
        """The newest sample that the store takes, allowing for a sender's clock."""
        return now_ms + _MAX_AHEAD_MS
