"""Settings of the sources that read exporters, network ports, and cooling and power equipment."""

import re
from collections import Counter
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.settings.base import Hosts, Section, SitePath, unknown
from rackwatch.core.settings.urls import Url


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$", coerce_numbers_to_str=True)]
Seconds = Annotated[float, Field(ge=0.05, le=86_400)]
Word = Annotated[str, Field(pattern=r"^[^/\x00-\x1f]+$", max_length=100)]
# `OWNER`, or `OWNER/PART` where several endpoints belong to one owner.
DeviceName = Annotated[str, Field(pattern=r"^[^/\x00-\x1f]+(/[^/\x00-\x1f]+)?$", max_length=100)]


class Endpoint(Section):
    """The address and login of an HTTP server that a source reads."""

    url: Url
    user: str | None = Field(None, description="The user to log in as")
    password_file: SitePath | None = Field(
        None, description="A file that holds the user's password"
    )
    ca_file: SitePath | None = Field(None, description="The CA of the server's certificate, in PEM")
    verify: bool = Field(True, description="Whether to check the server's certificate")
    timeout_s: Seconds = Field(10, description="How long to wait for a reply")

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if bool(self.user) != bool(self.password_file):
            raise ValueError("set `user` and `password_file` together")
        if self.ca_file and not (self.verify and urlsplit(self.url).scheme == "https"):
            raise ValueError("`ca_file` needs a `url` that starts with https://, and `verify`")
        return self


class Exporter(Endpoint):
    """The settings shared by the sources that read Prometheus metrics over HTTP."""

    interval_s: Seconds = Field(5, description="Time between readings")
    token_file: SitePath | None = Field(None, description="A file that holds a bearer token")
    headers: dict[HeaderName, HeaderValue] = Field(
        {}, description="Sent with each request, such as Mimir's `X-Scope-OrgID`"
    )
    header_files: dict[HeaderName, SitePath] = Field(
        {}, description="As `headers`, with each secret value in a file"
    )
    mappings: tuple[SitePath, ...] = Field((), description="Mapping files, which outrank ours")
    stale_after_s: Seconds | None = Field(
        120, description="Values that stay the same this long are frozen; null trusts them"
    )

    @model_validator(mode="after")
    def _check_headers(self) -> Self:
        if "authorization" in map(str.lower, self.headers):
            raise ValueError(
                "keep credentials out of `headers`; use `header_files` or `token_file`"
            )
        login = ["Authorization"] if self.user or self.token_file else []
        names = Counter(name.lower() for name in (*self.headers, *self.header_files, *login))
        for name in (name for name, count in names.items() if count > 1):
            raise ValueError(f"the header {name} is set twice")
        return self


class ScrapeSettings(Exporter):
    """The settings for reading one exporter's metrics page."""

    url: Url = Field("http://127.0.0.1:9400/metrics", description="An exporter's metrics page")
    node: Word | None = Field(None, description="The exporter's node, whatever its labels say")


class FederateSettings(Exporter):
    """The settings for reading many nodes' series from a site's own Prometheus."""

    interval_s: Seconds = Field(15, description="Time between readings")
    timeout_s: Seconds = Field(60, description="How long to wait for a reply")
    match: tuple[str, ...] = Field(
        ('{__name__=~"DCGM_(FI|EXP)_.+|nvidia_smi_.+|(amd_)?(gpu|pcie)_.+|npu_chip_info_.+"}',),
        min_length=1,
        description="Selectors of the series to fetch",
    )


_DCGM_FIELDS = (
    *(100, 101, 112, 140, 150, 155, 156, 164, 240, 241),  # Clocks, heat, power and throttling.
    *(203, 204, 250, 252),  # Use.
    *(230, 310, 311, 393, 394, 395, 396),  # Xids and memory errors.
    *(202, 237, 238, 409, 419, 429, 439),  # PCIe and NVLink.
)


class DcgmiSettings(Section):
    """The settings for reading GPUs by following `dcgmi dmon`."""

    enabled: bool = False
    interval_s: Seconds = Field(1, description="Time between readings")
    command: tuple[str, ...] = Field(("dcgmi",), min_length=1, description="How to run dcgmi")
    fields: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        _DCGM_FIELDS,
        min_length=1,
        description="DCGM's numbers of the fields to watch",
    )


class PortSettings(Section):
    """The settings for reading a node's InfiniBand or Ethernet ports."""

    interval_s: Seconds = Field(10, description="Time between readings")
    ignore: tuple[str, ...] = Field((), description="Adapters to leave out, such as `mlx5_bond_*`")


class RedfishSettings(Endpoint):
    """The settings for reading one Redfish service, or one on each of a list of nodes."""

    name: DeviceName | None = Field(None, description="The CDU, rack, node or switch that this is")
    nodes: Hosts = Field((), description="One endpoint for each, with `{node}` in the `url`")
    auth: Literal["session", "basic"] = Field("session", description="How to log in")
    interval_s: Seconds = Field(10, description="Time between readings of all but leak detectors")
    leak_interval_s: Seconds = Field(1, description="Time between readings of leak detectors")
    discover_s: Seconds = Field(3600, description="Time between searches for equipment")
    sensors: Annotated[str, AfterValidator(_check_pattern)] | None = Field(
        None, description="Also keep the sensors whose ids match this regular expression"
    )

    @model_validator(mode="after")
    def _check_nodes(self) -> Self:
        if bool(self.nodes) != ("{node}" in self.url) or (self.nodes and self.name):
            raise ValueError(
                "`nodes` goes with `{node}` in the `url`, and takes the place of `name`"
            )
        return self


def _check_distinct(endpoints: tuple[RedfishSettings, ...]) -> tuple[RedfishSettings, ...]:
    names = Counter(name for each in endpoints for name in (each.name, *each.nodes) if name)
    for name in (name for name, count in names.items() if count > 1):
        raise ValueError(f"two endpoints are named {name!r}; add a part, as in `{name}/shelf2`")
    return endpoints


RedfishEndpoints = Annotated[tuple[RedfishSettings, ...], AfterValidator(_check_distinct)]


Table = Literal["holding", "input", "coil", "discrete"]
PlantKind = Literal["loop", "pump", "power"]
_PLANT: tuple[PlantKind, ...] = get_args(PlantKind)


class Register(Section):
    """One entry of a Modbus register map: where a metric is, and how to decode it."""

    metric: Word = Field(description="From the catalogue; or any name, if `kind` is set")
    address: int = Field(ge=0, le=0xFFFF, description="As on the wire, where the first is 0")
    table: Table = "holding"
    type: Literal["uint16", "int16", "uint32", "int32", "float32"] = "uint16"
    word_order: Literal["big", "little"] = Field("big", description="`big`: the high word first")
    scale: float = Field(1, description="The value is the raw number times this, plus `offset`")
    offset: float = 0
    bit: int | None = Field(None, ge=0, le=31, description="Use only this bit; 0 is the lowest")
    invert: bool = Field(False, description="Zero means yes, as from a contact that opens")
    absent: float | None = Field(None, description="The raw number that means no sensor")
    part: Word | None = Field(None, description="Such as `pump1`, `primary` or `leak-floor`")
    kind: PlantKind | None = Field(None, description="Follows from `metric`")

    @property
    def width(self) -> int:
        """How many addresses it takes."""
        return 1 if self.type.endswith("16") else 2

    @property
    def device_kind(self) -> PlantKind:
        kinds = [kind for kind in _PLANT if self.metric in CATALOGUE[kind]]
        return self.kind or kinds[0]

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        known = {name for kind in _PLANT for name in CATALOGUE[kind]}
        if not self.kind and self.metric not in known:
            raise ValueError(f"{unknown('metric', self.metric, known)} (set `kind` to keep it)")
        if self.table in ("coil", "discrete") and (self.type != "uint16" or self.bit is not None):
            raise ValueError(f"a {self.table} is one bit, so it takes no `type` or `bit`")
        if self.bit is not None and (self.type == "float32" or self.bit >= 16 * self.width):
            raise ValueError(f"a {self.type} has no bit {self.bit}")
        if self.address + self.width > 0x10000:
            raise ValueError(f"a {self.type} at {self.address} runs past the last address")
        if self.device_kind == "pump" and not self.part:
            raise ValueError("say which pump this is, such as `part: pump1`")
        return self


class ModbusSettings(Section):
    """The address and register map of one CDU or rack that is read over Modbus TCP."""

    name: Word = Field(description="The CDU or rack that this is")
    host: str = Field(min_length=1)
    port: int = Field(502, ge=1, le=0xFFFF)
    unit: int = Field(1, ge=0, le=255, description="The unit identifier")
    interval_s: Seconds = Field(1, description="Time between readings")
    timeout_s: Seconds = Field(2, description="How long to wait for a reply")
    max_gap: int = Field(8, ge=0, le=120, description="Unused addresses that one read may span")
    registers: tuple[Register, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        kinds: dict[str | None, str] = {}
        seen = set()
        for i, each in enumerate(self.registers):
            device = "/".join(filter(None, (self.name, each.part)))
            if (each.part, each.metric) in seen:
                raise ValueError(f"registers[{i}]: {device} has {each.metric} twice; set `part`")
            seen.add((each.part, each.metric))
            if kinds.setdefault(each.part, each.device_kind) != each.device_kind:
                raise ValueError(
                    f"registers[{i}]: {device} is a {kinds[each.part]}, and {each.metric} belongs"
                    f" to a {each.device_kind}; set `part`"
                )
        return self
