"""The services that pages go to."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rackwatch.core.settings.actions import OneOrMore
from rackwatch.core.settings.base import SitePath
from rackwatch.core.settings.outbound import Addressed, Outbound, SignedWebhook, typed
from rackwatch.core.settings.urls import Url


class PagerDutySettings(Outbound):
    """The settings of a pager that is one PagerDuty integration."""

    type: Literal["pagerduty"]
    key_file: SitePath = Field(description="A file that holds the integration key")
    url: Url = Field("https://events.pagerduty.com/v2/enqueue", description="Events API v2")
    webhook_secret_file: SitePath | None = Field(
        None, description="A file that holds the secret of the V3 webhook for acknowledgements"
    )


class AlertmanagerSettings(Outbound):
    """The settings of a pager that is a set of Alertmanager instances."""

    type: Literal["alertmanager"]
    urls: OneOrMore[Url] = Field(min_length=1, description="Every instance, and no load balancer")
    labels: dict[Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")], str] = Field(
        {}, description="Added to every alert, such as `cluster: east`"
    )
    token_file: SitePath | None = Field(None, description="A file that holds a bearer token")
    user: str | None = Field(None, description="The user to log in as")
    password_file: SitePath | None = Field(
        None, description="A file that holds the user's password"
    )

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if bool(self.user) != bool(self.password_file) or (self.user and self.token_file):
            raise ValueError("set `user` and `password_file` together, or else `token_file`")
        return self


class SlackSettings(Outbound):
    """The settings of a pager that posts to a Slack channel's webhook."""

    type: Literal["slack"]
    url_file: SitePath = Field(description="A file that holds the webhook's URL, which is a secret")


class HeartbeatSettings(Addressed):
    """An outside watcher, which raises the alarm when the posts stop."""


PagerSettings = Annotated[
    PagerDutySettings | AlertmanagerSettings | SlackSettings | SignedWebhook,
    Field(discriminator="type"),
    typed("pagerduty", "alertmanager", "slack", "webhook"),
]
