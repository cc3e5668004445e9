"""The Kafka cluster, if there is one. A change to any of these needs a restart."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rackwatch.core.settings.base import Section, SitePath


def _split(given: Any) -> Any:
    return [part.strip() for part in given.split(",")] if isinstance(given, str) else given


class KafkaSettings(Section):
    """The settings for reaching a Kafka cluster, and for Rackwatch's topics on it."""

    brokers: Annotated[tuple[str, ...], BeforeValidator(_split)] = Field(
        (), description="HOST:PORT of some brokers; with none, the log is embedded"
    )
    prefix: str = Field(
        "rackwatch",
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$",
        max_length=200,
        description="Starts the name of every topic, group and transactional id",
    )
    partitions: int = Field(8, ge=1, le=4096, description="Of a new telemetry topic")
    replicas: int | None = Field(
        None, ge=1, le=9, description="Of new topics; by default 3, or as many as there are brokers"
    )
    retention_hours: int = Field(24, ge=1, description="Of a new telemetry topic")
    timeout_s: float = Field(
        10, ge=1, le=300, description="How long a broker or a worker may be silent"
    )
    tls: bool = Field(False, description="Encrypt, and check the brokers' certificates")
    ca_file: SitePath | None = Field(None, description="The CA of those certificates, in PEM")
    certificate_file: SitePath | None = Field(None, description="Our own certificate, in PEM")
    key_file: SitePath | None = Field(None, description="Its key, unless that file holds it too")
    user: str | None = Field(None, description="Log in by SASL as this user")
    password_file: SitePath | None = Field(
        None, description="A file that holds the user's password"
    )
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        "SCRAM-SHA-512", description="The SASL mechanism"
    )

    @field_validator("brokers")
    @classmethod
    def _check_brokers(cls, brokers: tuple[str, ...]) -> tuple[str, ...]:
        for broker in brokers:
            host, _, port = broker.rpartition(":")
            if not (host and port.isdecimal() and 0 < int(port) < 2**16) or set(host) & set("/@ "):
                raise ValueError("give each broker as HOST:PORT, such as kafka1:9092")
        return brokers

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        for name, needed in (
            ("tls", "brokers"),
            ("user", "brokers"),
            ("ca_file", "tls"),
            ("certificate_file", "tls"),
            ("key_file", "certificate_file"),
            ("user", "password_file"),
            ("password_file", "user"),
        ):
            if getattr(self, name) and not getattr(self, needed):
                raise ValueError(f"`{name}` needs `{needed}` too")
        if self.mechanism == "PLAIN" and not self.tls:
            raise ValueError("PLAIN sends the password as it is, so set `tls` or use SCRAM")
        return self

    def named(self, part: str) -> str:
        """The full name of a topic, a group or a transactional id."""
        return f"{self.prefix}.{part}"
