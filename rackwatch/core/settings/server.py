"""The service's own settings. A change to any of them needs a restart."""

from typing import Annotated, Literal, get_args

from pydantic import Field, IPvAnyNetwork

from rackwatch.core.settings.base import Section, SitePath

DEFAULT_LISTEN = "127.0.0.1:8460"

Right = Literal["ingest", "read", "operate"]
RIGHTS: tuple[Right, ...] = get_args(Right)

TokenName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.@-]{1,64}$")]


class TokenSettings(Section):
    """One named API token: the file that holds it, and the rights that it gives."""

    file: SitePath = Field(description="Holds the token")
    rights: tuple[Right, ...] = Field(min_length=1, description="None of them implies another")


class ProxySettings(Section):
    """The settings of a proxy that signs people in, and is believed about who they are."""

    addresses: tuple[IPvAnyNetwork, ...] = Field(
        min_length=1, description="Addresses or networks whose user header is believed"
    )
    user_header: str = Field(
        "X-Forwarded-User", pattern=r"^[A-Za-z0-9-]+$", description="Names who has signed in"
    )


class ServerSettings(Section):
    """The settings for where the service listens, whom it admits, and how much may wait."""

    listen: str = Field(DEFAULT_LISTEN, description="HOST:PORT, unless --listen gives another")
    token_file: SitePath | None = Field(None, description="Holds a token with every right")
    tokens: dict[TokenName, TokenSettings] = Field(
        {}, description="More tokens, by the name that the audit trail records"
    )
    proxy: ProxySettings | None = Field(None, description="A proxy that signs people in")
    max_backlog_mib: int = Field(
        8192, ge=1, description="Ingest is refused while this much telemetry waits in the log"
    )
