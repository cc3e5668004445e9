"""The site file as a whole, and the parts that describe the machines."""

import re
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.settings.actions import ActionSettings
from rackwatch.core.settings.agent import AgentSettings
from rackwatch.core.settings.alerts import AlertSettings
from rackwatch.core.settings.base import Hosts, OwnerName, Section, parse, read_yaml, unknown
from rackwatch.core.settings.history import HistorySettings
from rackwatch.core.settings.kafka import KafkaSettings
from rackwatch.core.settings.kernel_patterns import SitePatterns
from rackwatch.core.settings.node_access import NodeAccess, SshAccess
from rackwatch.core.settings.pagers import HeartbeatSettings, PagerSettings
from rackwatch.core.settings.scheduler import SchedulerName, SchedulerSettings
from rackwatch.core.settings.server import ServerSettings
from rackwatch.core.settings.site_rules import SiteRules
from rackwatch.core.settings.storage import StoreSettings

DEFAULT_PROFILE = "generic"

_THROUGH = {"srun": "slurm", "kubernetes": "kubernetes"}  # The ways to a node that a scheduler is.


# Each rule owns its settings, so `models.registry.check_rules` is what checks these.
RuleOverrides = dict[str, dict[str, Any]]


class Profile(Section):
    """The rule settings for one kind of machine, which may build on another profile's."""

    base: str | None = Field(None, description="The profile that this one starts from")
    rules: RuleOverrides = Field({}, description="Limits of this kind of machine")


class Rack(Section):
    """One rack in the site file: its nodes and platform, and what cools, connects and runs it."""

    name: OwnerName
    profile: str | None = Field(None, description="Its platform; the site's `profile` by default")
    nodes: Hosts = Field((), description="A Slurm host list, or a list of them")
    cdu: OwnerName | None = Field(None, description="The CDU that cools it")
    domain: OwnerName | None = Field(None, description="Its NVLink domain, if that spans racks")
    switch: OwnerName | None = Field(None, description="The switch that its nodes are cabled to")
    scheduler: SchedulerName | None = Field(
        None, description="One of `schedulers`; the top-level `scheduler` by default"
    )
    rules: RuleOverrides = Field({}, description="Rule settings for the rack and its nodes")


class Cdu(Section):
    """One coolant distribution unit in the site file, with rule settings of its own."""

    name: OwnerName
    rules: RuleOverrides = Field({}, description="Rule settings for the CDU's own loop and pumps")


class Nodes(Section):
    """An entry of the site file that sets some nodes' profile, state, cabling or rules."""

    name: Hosts = Field(description="A Slurm host list, or a list of them")
    profile: str | None = Field(None, description="Replaces the rack's profile")
    state: Literal["active", "commissioning", "retired"] | None = Field(
        None, description="A node that is not active is watched, but never paged for or drained"
    )
    switch: OwnerName | None = Field(None, description="Replaces the rack's switch")
    rails: dict[str, OwnerName] = Field({}, description="Each adapter's switch: `mlx5_0: leaf1`")
    rules: RuleOverrides = Field({}, description="Rule settings for these nodes")


@cache
def built_in_profiles() -> dict[str, Profile]:
    given = read_yaml(Path(__file__).with_name("profiles.yaml"))
    return {name: parse(Profile, profile) for name, profile in given.items()}


class Site(Section):
    """The whole site file: the machines, and the settings of every part of Rackwatch."""

    version: int = Field(1, ge=1, le=1, description="The version of this file's format")
    profile: str = Field(DEFAULT_PROFILE, description="The platform of whatever names no other")
    profiles: dict[str, Profile] = Field({}, description="New profiles, or changes to ours")
    racks: tuple[Rack, ...] = ()
    cdus: tuple[Cdu, ...] = ()
    nodes: tuple[Nodes, ...] = ()
    dns_domains: tuple[OwnerName, ...] = Field(
        (), description="The site's own. A host in any other is never taken for one of the site's"
    )
    scheduler_names: dict[str, str] = Field(
        {}, description="The scheduler's name for a host, where the two differ"
    )
    rules: RuleOverrides = Field({}, description="Rule settings for the whole site")
    kernel_patterns: SitePatterns = Field((), description="Your own lines of the kernel log")
    site_rules: SiteRules = Field((), description="Your own rules on any metric")
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    actions: ActionSettings = Field(default_factory=ActionSettings)
    scheduler: SchedulerSettings | None = Field(
        None, description="Where drains go, unless a node's rack names another"
    )
    schedulers: dict[SchedulerName, SchedulerSettings] = Field(
        {}, description="Those that racks name, by a name of yours"
    )
    pagers: dict[str, PagerSettings] = Field({}, description="Where pages go, by a name of yours")
    heartbeat: HeartbeatSettings | None = Field(None, description="Told that the controller works")
    agent: AgentSettings = Field(default_factory=AgentSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    server: ServerSettings = Field(default_factory=ServerSettings)
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    store: StoreSettings = Field(default_factory=StoreSettings)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_headings(cls, given: Any) -> Any:
        if isinstance(given, dict):
            fields = cls.model_fields
            return {k: value for k, value in given.items() if value is not None or k not in fields}
        return given

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        uses: dict[str, str | None] = {"profile": self.profile}
        uses |= {f"profiles.{name}": name for name in self.profiles}
        uses |= {f"racks[{i}].profile": rack.profile for i, rack in enumerate(self.racks)}
        uses |= {f"nodes[{i}].profile": nodes.profile for i, nodes in enumerate(self.nodes)}
        for place, name in uses.items():
            try:
                self.lineage(name or self.profile)
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None
        roles = dict.fromkeys(self.cdu_names, "a CDU")
        for i, rack in enumerate(self.racks):
            members = [(node, f"a node of {rack.name}") for node in rack.nodes]
            for name, role in [(rack.name, "a rack"), *members]:
                if name in roles:
                    raise ValueError(f"racks[{i}]: {name!r} is already {roles[name]}")
                roles[name] = role
        return self

    @model_validator(mode="after")
    def _check_routes(self) -> Self:
        for i, route in enumerate(self.actions.paging.routes):
            for name in (name for name in route.to if name not in self.pagers):
                problem = unknown("pager", name, self.pagers or ["those under `pagers`"])
                raise ValueError(f"actions.paging.routes[{i}].to: {problem}")
        return self

    @model_validator(mode="after")
    def _check_schedulers(self) -> Self:
        if self.scheduler and DEFAULT_SCHEDULER in self.schedulers:
            raise ValueError(f"schedulers.{DEFAULT_SCHEDULER}: that is the name of `scheduler`")
        known = self.all_schedulers
        for i, rack in enumerate(self.racks):
            if rack.scheduler and rack.scheduler not in known:
                choices = self.schedulers or ["those under `schedulers`"]
                problem = unknown("scheduler", rack.scheduler, choices)
                raise ValueError(f"racks[{i}].scheduler: {problem}")
            if rack.scheduler and not rack.nodes:
                raise ValueError(f"racks[{i}].scheduler: it is for the rack's `nodes`; list them")
        return self

    @model_validator(mode="after")
    def _check_ssh(self) -> Self:
        """ssh goes by the scheduler's name for a node, and two schedulers may have one name."""
        shared = self.actions.run_on_node
        if not (self.schedulers and isinstance(shared, SshAccess)):
            return self
        seen: dict[str, tuple[str, str]] = {}
        for rack in self.racks:
            name = rack.scheduler or DEFAULT_SCHEDULER
            for node in rack.nodes if self.run_on_node(name) is shared else ():
                host = re.sub(r"\.[a-z].*", "", self.scheduler_names.get(node, node).lower())
                its_name, other = seen.setdefault(host, (name, node))
                if its_name != name:
                    raise ValueError(
                        f"actions.run_on_node: ssh may take {other} and {node} for one host; give"
                        f" the scheduler {its_name} or {name} a `run_on_node` of its own"
                    )
        return self

    @property
    def all_schedulers(self) -> dict[str, SchedulerSettings]:
        """By name, with the top-level one under `DEFAULT_SCHEDULER`."""
        return ({DEFAULT_SCHEDULER: self.scheduler} if self.scheduler else {}) | self.schedulers

    def run_on_node(self, scheduler: str) -> NodeAccess | None:
        """The way to a scheduler's nodes. Another cluster's srun or Job could reach a namesake."""
        given, shared = self.all_schedulers.get(scheduler), self.actions.run_on_node
        if given and given.run_on_node:
            return given.run_on_node
        if self.schedulers and shared and shared.type in _THROUGH:
            return shared if given and given.type == _THROUGH[shared.type] else None
        return shared

    @cached_property
    def cdu_names(self) -> frozenset[str]:
        return frozenset([*(r.cdu for r in self.racks if r.cdu), *(c.name for c in self.cdus)])

    def lineage(self, name: str) -> list[str]:
        """A profile's name after those of the profiles that it builds on."""
        names: list[str] = []
        known = built_in_profiles()
        step: str | None = name
        while step:
            if step in names:
                raise ValueError(f"profile {step!r} builds on itself")
            layers = [layer[step] for layer in (self.profiles, known) if step in layer]
            if not layers:
                raise ValueError(unknown("profile", step, {*known, *self.profiles}))
            names.insert(0, step)
            step = next((layer.base for layer in layers if layer.base), None)
        return names
