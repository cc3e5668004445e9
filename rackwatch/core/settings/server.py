"""The service's own settings."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, IPvAnyNetwork, model_validator

from rackwatch.core.settings.base import Hosts, Section, SitePath
from rackwatch.core.settings.urls import Url, check_no_query

DEFAULT_LISTEN = "127.0.0.1:8460"

Right = Literal["ingest", "read", "operate"]
RIGHTS: tuple[Right, ...] = get_args(Right)

SpeaksFor = Literal["all", "nodes", "plant"]
TokenName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.@-]{1,64}$")]


class TokenSettings(Section):
    """One named API token: the file that holds it, and the rights that it gives."""

    file: SitePath = Field(description="Holds the token")
    rights: tuple[Right, ...] = Field(min_length=1, description="None of them implies another")
    speaks_for: SpeaksFor = Field("all", description="What its telemetry may be about")
    owners: Hosts = Field(
        (), description="If given, the only nodes, racks and CDUs that its telemetry may be about"
    )

    @model_validator(mode="after")
    def _check_scope(self) -> Self:
        if "owners" in self.model_fields_set and not self.owners:
            raise ValueError("`owners` is empty; name some, or leave it out to allow any")
        if (self.owners or self.speaks_for != "all") and "ingest" not in self.rights:
            raise ValueError("`speaks_for` and `owners` limit only the right to `ingest`")
        return self


class TlsSettings(Section):
    """The certificate with which the service speaks HTTPS."""

    cert_file: SitePath = Field(description="The certificate and then any intermediates, in PEM")
    key_file: SitePath = Field(description="Its private key, in PEM, with no passphrase")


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
    url: Annotated[Url, AfterValidator(check_no_query)] | None = Field(
        None, description="Where people reach the service, for pages' links; by default, `listen`"
    )
    token_file: SitePath | None = Field(None, description="Holds a token with every right")
    tokens: dict[TokenName, TokenSettings] = Field(
        {}, description="More tokens, by the name that the audit trail records"
    )
    tls: TlsSettings | None = Field(None, description="Serves HTTPS, and no plain HTTP")
    proxy: ProxySettings | None = Field(None, description="A proxy that signs people in")
    mappings: tuple[SitePath, ...] = Field(
        (), description="Mapping files for remote write, which outrank ours"
    )
    max_backlog_mib: int = Field(
        8192, ge=1, description="Ingest is refused while this much telemetry waits in the log"
    )

    _listening_url: str = ""

    def note_listening(self, url: str) -> None:
        """The service calls this once it has its socket, which the file alone does not settle."""
        self._listening_url = url

    @property
    def link_url(self) -> str:
        """What links to the service begin with. Empty if nothing says where it is."""
        return (self.url or self._listening_url).rstrip("/")

    @property
    def secret_files(self) -> list[Path]:
        tls = [self.tls.cert_file, self.tls.key_file] if self.tls else []
        named = [token.file for token in self.tokens.values()]
        return [*filter(None, [self.token_file]), *named, *tls]
