"""How the controller reaches a node: to run a program there, or through its BMC."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rackwatch.core.settings.base import Hosts, Section
from rackwatch.core.settings.outbound import typed
from rackwatch.core.settings.sources import Endpoint

_NODE = "{node}"


def _listed(given: Any) -> Any:
    if isinstance(given, str) and len(given.split()) > 1:
        raise ValueError(f"no shell splits this, so give a list: [{', '.join(given.split())}]")
    return [given] if isinstance(given, str) else given


def _some(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words:
        raise ValueError("name a program")
    return words


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("this is a path on the node, so it must start with /")
    return path


Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Program = Annotated[Words, AfterValidator(_some)]
NodePath = Annotated[str, AfterValidator(_absolute)]
ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$")]


class Access(Section):
    """The settings shared by the ways of running Rackwatch's commands on a node."""

    program: Program = Field(
        ("/opt/rackwatch/bin/rackwatch",),
        description="Rackwatch on the node, with whatever goes before it, such as `sudo -n`",
    )
    site_file: NodePath | None = Field(None, description="The site file's path on the node")
    level: int | None = Field(None, ge=1, le=4, description="The level of the check's diagnostic")

    _directory: Path = Path()

    def model_post_init(self, context: Path | None, /) -> None:
        if context:
            self._directory = context.absolute()

    @property
    def directory(self) -> Path:
        """Where its program starts: the site file's, since any word may be a relative path."""
        return self._directory


class SshAccess(Access):
    """The settings for running Rackwatch's commands on a node over SSH."""

    type: Literal["ssh"]
    user: str | None = Field(None, min_length=1, description="By default, ssh's own choice")
    options: Words = Field((), description="More arguments for ssh, such as `[-i, node.key]`")


class SrunAccess(Access):
    """The settings for running Rackwatch's commands on a node with `srun --no-allocate`."""

    type: Literal["srun"]
    options: Words = Field((), description="More arguments for srun")


class JobAccess(Access):
    """The settings for running Rackwatch's commands on a node as Kubernetes Jobs."""

    type: Literal["kubernetes"]
    image: str = Field(min_length=1, description="The agent's image, with `dcgmi` added")
    namespace: ObjectName = Field("rackwatch", description="Where the Jobs are made")
    pull_secrets: tuple[ObjectName, ...] = Field((), description="For the image's registry")
    runtime_class: ObjectName | None = Field(
        "nvidia", description="The runtime that mounts the driver; null for the default one"
    )
    config_map: ObjectName | None = Field(
        None, description="A ConfigMap whose key `site.yaml` takes the place of `site_file`"
    )
    state_dir: NodePath = Field("/var/lib/rackwatch-agent", description="The agent's, on the host")
    start_timeout_s: float = Field(
        300, gt=0, description="A pod that has not started in this time has not run"
    )

    @model_validator(mode="after")
    def _has_one_site_file(self) -> Self:
        if self.config_map and self.site_file:
            raise ValueError("set `config_map` or `site_file`, and not both")
        return self


class CommandAccess(Access):
    """The settings for running Rackwatch's commands on a node through the site's own command."""

    type: Literal["command"]
    command: Program = Field(
        description="Runs the words that are appended to it on $RACKWATCH_NODE"
    )


NodeAccess = Annotated[
    SshAccess | SrunAccess | JobAccess | CommandAccess,
    Field(discriminator="type"),
    typed("ssh", "srun", "kubernetes", "command"),
]


class Bmc(Endpoint):
    """The Redfish service through which some nodes are power cycled."""

    nodes: Hosts = Field((), description="The nodes that it is for; by default, all the others")
    system: str | None = Field(
        None,
        pattern=r"^[^/]+$",
        description="The id of the host's system, if that is not plain. It may hold `{node}`",
    )
    auth: Literal["session", "basic"] = Field("session", description="How to log in")

    def of(self, node: str) -> Self:
        """With the node's name filled in."""
        system = self.system and self.system.replace(_NODE, node)
        return self.model_copy(update={"url": self.url.replace(_NODE, node), "system": system})

    @property
    def service(self) -> str:
        """Redfish's paths are fixed, so a URL's own path does not tell two services apart."""
        parts = urlsplit(self.url)
        host = (parts.hostname or "").rstrip(".")
        return host if parts.port in (None, 80, 443) else f"{host}:{parts.port}"

    @model_validator(mode="after")
    def _tells_nodes_apart(self) -> Self:
        if len(set(self.nodes)) != 1 and _NODE not in f"{self.service} {self.system}":
            raise ValueError(
                "this would power cycle one system for every node; put `{node}` in the `url`'s"
                " host name or in `system`, or name one node under `nodes`"
            )
        return self


def _check_bmcs(bmcs: tuple[Bmc, ...]) -> tuple[Bmc, ...]:
    """No node has two entries, and no system two nodes."""
    general = [bmc for bmc in bmcs if not bmc.nodes]
    if len(general) > 1:
        raise ValueError("only one entry may have no `nodes`")
    by_node: dict[str, Bmc] = {}
    for bmc in bmcs:
        for node in (node for node in bmc.nodes if node in by_node):
            raise ValueError(f"{node} is under two entries")
        by_node |= {node: bmc.of(node) for node in bmc.nodes}
    for bmc in general:
        for node in _also_led_to(bmc, list(by_node.values())):
            by_node.setdefault(node, bmc.of(node))
    sharing: dict[str, dict[str | None, str]] = defaultdict(dict)  # By service, and by system.
    for node, bmc in by_node.items():
        others = sharing[bmc.service]
        # An entry that names no system may mean any.
        alike = (
            other
            for system, other in others.items()
            if not bmc.system or system in (None, bmc.system)
        )
        for other in alike:
            raise ValueError(f"{other} and {node} would power cycle one system at {bmc.service}")
        others[bmc.system] = node
    return bmcs


def _also_led_to(general: Bmc, named: list[Bmc]) -> list[str]:
    """The names with which the entry for all other nodes would come to one of these."""
    by_service = _NODE in general.service
    pattern = re.escape(general.service if by_service else general.system or "")
    pattern = pattern.replace(re.escape(_NODE), "(.+)")
    places = (bmc.service if by_service else bmc.system or "" for bmc in named)
    return [found[1] for place in places if (found := re.fullmatch(pattern, place))]


Bmcs = Annotated[tuple[Bmc, ...], AfterValidator(_check_bmcs)]
