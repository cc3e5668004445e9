"""How the controller reaches a node: to run a program there, or through its BMC."""

from typing import Annotated, Literal

from pydantic import Field

from rackwatch.core.settings.base import Hosts, Section
from rackwatch.core.settings.outbound import typed
from rackwatch.core.settings.sources import Endpoint


class SshAccess(Section):
    """The settings for running Rackwatch's commands on a node over SSH."""

    type: Literal["ssh"]


class SrunAccess(Section):
    """The settings for running Rackwatch's commands on a node with `srun --no-allocate`."""

    type: Literal["srun"]


NodeAccess = Annotated[SshAccess | SrunAccess, Field(discriminator="type"), typed("ssh", "srun")]


class Bmc(Endpoint):
    """The Redfish service through which some nodes are power cycled."""

    nodes: Hosts = Field((), description="The nodes that it is for; all of them by default")
