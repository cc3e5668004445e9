"""A service that the controller posts to."""

from typing import Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rackwatch.core.settings.base import Section, SitePath, unknown
from rackwatch.core.settings.urls import Url


def typed(*types: str) -> BeforeValidator:
    """Explains a missing or wrong `type`, which pydantic would call a discriminator."""

    def check(given: Any) -> Any:
        if isinstance(given, Section):
            return given
        if not isinstance(given, dict) or "type" not in given:
            raise ValueError(f"put `type` under it, set to one of {', '.join(types)}")
        if given["type"] not in types:
            raise ValueError(unknown("type", given["type"], types))
        return given

    return BeforeValidator(check)


class Outbound(Section):
    """The connection settings shared by the services that the controller posts to."""

    ca_file: SitePath | None = Field(None, description="The CA of the server's certificate, in PEM")
    proxy: Url | None = Field(None, description="An HTTP proxy; the environment's is not used")
    timeout_s: float = Field(5, ge=0.05, le=10, description="How long to wait for a reply")


class Addressed(Outbound):
    """The settings of a service at one URL, which is given outright or in a file.

    Exactly one of `url` and `url_file` must be set.
    """

    url: Url | None = Field(None, description="Where to post")
    url_file: SitePath | None = Field(
        None, description="A file that holds the URL, if that is secret"
    )

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if bool(self.url) == bool(self.url_file):
            raise ValueError("set `url` or `url_file`, and not both")
        return self


class SignedWebhook(Addressed):
    """The settings of a site's own receiver, whose requests are signed with a shared key."""

    type: Literal["webhook"]
    secret_file: SitePath = Field(description="A file that holds the key that signs each request")
