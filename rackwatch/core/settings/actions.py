"""What the controller may do. docs/actions.md explains each of these."""

from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from rackwatch.core import hostlist
from rackwatch.core.findings import Severity
from rackwatch.core.kinds import check_kind
from rackwatch.core.repairs import Rung
from rackwatch.core.settings.base import Section
from rackwatch.core.settings.node_access import Bmcs, NodeAccess, Words
from rackwatch.core.settings.urls import Url

Mode = Literal["observe", "approve", "auto"]

T = TypeVar("T")


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _host_list(text: str) -> str:
    hostlist.expand(text)
    return text


Kind = Annotated[str, AfterValidator(check_kind)]
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_listed)]


def by_kind(table: dict[str, T], kind: str, default: T) -> T:
    """The kind's own entry, or else that of the longest pattern that matches it."""
    matching = [pattern for pattern in table if fnmatchcase(kind, pattern)]
    return table[max(matching, key=lambda each: (each == kind, len(each)))] if matching else default


class Budgets(Section):
    """The limits on how much Rackwatch drains without a person."""

    nodes: int = Field(10, ge=0, description="Nodes drained in any `nodes_window_s`")
    nodes_window_s: float = Field(600, gt=0)
    held_pct: float = Field(2, ge=0, le=100, description="GPU nodes held lately, on nobody's word")
    held_window_s: float = Field(86_400, gt=0, description="How long a hold counts for `held_pct`")
    out_pct: float = Field(10, ge=0, le=100, description="No drain once so many are out at all")
    floor_nodes: int = Field(2, ge=0, description="Neither share counts as fewer nodes than this")
    per_domain: int = Field(4, ge=0, description="Such nodes in one rack or NVLink domain")
    racks: int = Field(1, ge=0, description="Whole racks drained in any `racks_window_s`")
    racks_window_s: float = Field(3600, gt=0)


class Maintenance(Section):
    """A silence that the site file plans, with its start, its end and what it covers."""

    start: AwareDatetime
    end: AwareDatetime
    why: str = Field(min_length=1)
    targets: OneOrMore[Annotated[str, AfterValidator(_host_list)]] = Field(
        (), description="Host lists of nodes, racks, CDUs or switches; the whole site by default"
    )
    kind: Kind = Field("", description="A kind or a pattern; everything but leaks by default")

    @field_validator("start", "end", mode="before")
    @classmethod
    def _has_a_zone(cls, given: Any) -> Any:
        if isinstance(given, datetime) and given.tzinfo is None:
            raise ValueError("give the time zone too, as in 2030-01-31T08:00:00Z")
        return given

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        if self.end <= self.start:
            raise ValueError("`end` must come after `start`")
        return self


class Release(Section):
    """The settings for what a held node must pass before it returns to service."""

    healthy_s: float = Field(1800, gt=0, description="How long nothing may be wrong, on fresh data")
    check: OneOrMore[str] = Field(
        (), description="A command and its arguments that tests $RACKWATCH_NODE under load"
    )
    check_timeout_s: float = Field(3600, gt=0, description="A check that takes longer has failed")
    needs: dict[Kind, Literal["healthy", "check", "person"]] = Field(
        {}, description="By kind: `healthy`, `check` or `person`"
    )
    remind_s: float = Field(86_400, ge=60, description="Holds this old are listed, this often")


class RepairCommands(Section):
    """A site's own commands, each of which replaces a built-in step on $RACKWATCH_NODE."""

    reset: Words = Field((), description="Resets its GPUs, and exits 0 if that worked")
    reboot: Words = Field((), description="Asks for a reboot, and need not wait for it")
    power_cycle: Words = Field((), description="Turns its power off and on")


class RepairBudget(Section):
    """The limits on how many repairs Rackwatch makes without a person."""

    at_once: int = Field(4, ge=0, description="Nodes that are being reset or rebooted together")
    repairs: int = Field(10, ge=0, description="Repairs begun in any `window_s`")
    window_s: float = Field(3600, gt=0)
    per_node: int = Field(2, ge=1, description="After so many, a node's next fault is a person's")
    per_node_window_s: float = Field(259_200, gt=0)


class RepairSettings(Section):
    """The settings for whether, how and how often a held node is reset or rebooted."""

    mode: Mode = Field(
        "observe", description="Whether repairs are recorded, confirmed by a person, or made"
    )
    first: dict[Kind, Rung] = Field(
        {}, description="By kind, the least step to take, or `person` for none"
    )
    commands: RepairCommands = Field(default_factory=RepairCommands)
    bmcs: Bmcs = Field((), description="For the built-in power cycle")
    budget: RepairBudget = Field(default_factory=RepairBudget)
    wait_for_jobs_s: float | None = Field(
        None, ge=0, description="How long jobs may hold up a repair before on-call is told"
    )
    end_jobs: bool = Field(False, description="After that wait, have the scheduler end the jobs")
    timeout_s: float = Field(1800, gt=0, description="A step not proved in this time has failed")

    @model_validator(mode="after")
    def _waits_before_ending_jobs(self) -> Self:
        if self.end_jobs and self.wait_for_jobs_s is None:
            raise ValueError("`end_jobs` needs `wait_for_jobs_s`, the time that jobs get first")
        return self


class Route(Section):
    """A choice of pagers for the pages of some severities and kinds."""

    to: OneOrMore[str] = Field((), description="Pagers' names; all of them by default")
    severities: OneOrMore[Severity] = ("critical",)
    kinds: OneOrMore[Kind] = Field(("*",), description="Kinds, or patterns such as `coolant.*`")


class Paging(Section):
    """The settings for whether pages are sent, where they go, and when they fold into storms."""

    enabled: bool = Field(True, description="If false, pages are recorded and not sent")
    routes: tuple[Route, ...] = Field(
        default_factory=lambda: (Route(),), description="A page takes every route that it fits"
    )
    ticket_when_drained: bool = Field(
        False, description="A GPU fault whose node was drained is routed as a warning"
    )
    ticket_when_repaired: bool = Field(
        False, description="So is any fault that Rackwatch is mending by itself"
    )
    storm_pages: int = Field(3, ge=1, description="Pages of one kind before the rest fold")
    storm_window_s: float = Field(300, gt=0)
    links: dict[str, Url] = Field(
        {}, description="More URLs by label, with {incident}, {kind}, {target}, {rack} or {node}"
    )


class ActionSettings(Section):
    """The settings for what the controller may do about an incident, and within what limits."""

    mode: Mode = Field(
        "observe", description="Whether drains are recorded, confirmed by a person, or made"
    )
    modes: dict[Kind, Mode] = Field({}, description="Replaces `mode` for a kind or a pattern")
    budgets: Budgets = Field(default_factory=Budgets)
    maintenance: tuple[Maintenance, ...] = ()
    boot_grace_s: float = Field(600, ge=0, description="Time for links to train after a boot")
    evidence_s: float = Field(
        600, ge=360, description="Evidence that is older than this when it arrives drains nothing"
    )
    read_scheduler_s: float = Field(15, gt=0, le=300, description="Time between its readings")
    run_on_node: NodeAccess | None = Field(
        None, description="How to run Rackwatch's own reset and check on a held node"
    )
    repair: RepairSettings = Field(default_factory=RepairSettings)
    release: Release = Field(default_factory=Release)
    paging: Paging = Field(default_factory=Paging)

    _directory: Path = Path()

    def model_post_init(self, context: Path | None, /) -> None:
        commands = (command for _, command in self.repair.commands)
        if context and (self.release.check or any(commands)):
            self._directory = context.absolute()

    @property
    def directory(self) -> Path:
        """Where commands run: the site file's, since any word of one may be a relative path."""
        return self._directory

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        """Site files of version 1 may have `queue_s`. Evidence that waits no longer goes stale."""
        is_section = isinstance(given, dict)
        return {k: v for k, v in given.items() if k != "queue_s"} if is_section else given
