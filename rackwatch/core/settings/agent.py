"""The agent's settings, which are the same on every node. A change needs a restart."""

from typing import Literal

from pydantic import Field, field_validator

from rackwatch.core.settings import sources
from rackwatch.core.settings.base import Hosts, Section, SitePath
from rackwatch.core.settings.server import DEFAULT_LISTEN
from rackwatch.core.settings.urls import check_no_query, check_url

KAFKA = "kafka"


class NvmlSettings(Section):
    """The settings for how the agent reads NVIDIA GPUs through the driver."""

    slow_interval_s: float = Field(10, gt=0, description="For values that are costly or steady")
    deadline_s: float = Field(10, gt=0, description="A driver call that takes longer has hung")
    lost_after_s: float = Field(
        600,
        gt=0,
        description="With no working driver for this long, the node's GPUs are lost. With only a "
        "standby for this long, a ticket opens",
    )
    jobs: bool = Field(True, description="Whether to find the job or pod on each GPU")


class AgentSettings(Section):
    """The settings for what each node's agent reads, how often, and where it sends it."""

    to: str = Field(f"http://{DEFAULT_LISTEN}", description="The URL of `serve`, or `kafka`")
    token_file: SitePath | None = Field(None, description="Holds the API's bearer token")
    ca_file: SitePath | None = Field(
        None, description="The CA of the service's certificate, in PEM"
    )
    host_name: Literal["short", "full"] = Field(
        "short", description="Whether a node's name keeps its host name's domain"
    )
    interval_s: float = Field(1, ge=0.1, le=60, description="Time between readings")
    spool_mib: int = Field(512, ge=1, description="The most disk that an outage may use")
    disabled: tuple[str, ...] = Field((), description="Sources that no agent runs")
    pollers: Hosts = Field(
        (), description="The hosts that read shared equipment, such as CDUs, for the whole site"
    )
    nvml: NvmlSettings = Field(default_factory=NvmlSettings)
    dcgmi: sources.DcgmiSettings = Field(default_factory=sources.DcgmiSettings)
    ports: sources.PortSettings = Field(default_factory=sources.PortSettings)
    scrape: tuple[sources.ScrapeSettings, ...] = ()
    federate: tuple[sources.FederateSettings, ...] = ()
    redfish: sources.RedfishEndpoints = ()
    modbus: tuple[sources.ModbusSettings, ...] = ()

    @field_validator("to")
    @classmethod
    def _check_destination(cls, to: str) -> str:
        if not all("!" <= character <= "~" for character in to):  # The agent sends it as it is.
            raise ValueError("write the URL in ASCII with no spaces; a space is %20")
        try:
            return to if to == KAFKA else check_no_query(check_url(to))
        except ValueError as error:
            raise ValueError(f"give `kafka` or the service's URL: {error}") from None
