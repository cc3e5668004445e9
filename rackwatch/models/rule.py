"""What a detector is: a function from a window of samples, an event or history to what is wrong."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import Field

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.findings import Severity
from rackwatch.core.records import Event
from rackwatch.core.repairs import Rung
from rackwatch.core.settings.base import Section
from rackwatch.core.settings.site import Site
from rackwatch.models.engine.window import Window
from rackwatch.models.trends.history import FleetHistory
from rackwatch.models.xid_catalogue import Diagnosis

if TYPE_CHECKING:
    from rackwatch.models.jobs.beat import Beat, Verdict


def seconds(default: float, description: str) -> Any:
    return Field(default, ge=0, description=description)


def hold(default_s: float) -> Any:
    return seconds(default_s, "How long it must last to count")


class RuleSettings(Section):
    """The settings that every rule has: whether it runs and acts, and at what severity."""

    mode: Literal["on", "shadow", "off"] = Field("on", description="Shadow records but never acts")
    severity: Severity | None = Field(None, description="Replaces the rule's own severities")


class HoldSettings(RuleSettings):
    """The settings of a rule over samples: how long trouble must last, and be gone to clear."""

    for_s: float = hold(30)
    clear_s: float = seconds(60, "How long it must be gone to clear")

    @property
    def drains(self) -> bool | None:
        """Whether the site wants its critical findings to drain. None leaves that to their kind."""
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Condition:
    """Where something is wrong, in grids of the window's shape. The runtime adds the patience."""

    signal: str
    kind: str
    severity: Severity
    bad: Bools
    known: Bools  # Where there was a reading to judge.
    summary: str  # What was seen. `{device}` and the names in `evidence` are filled in.
    advice: str = ""  # What to do about it.
    evidence: Mapping[str, Floats | float] = field(default_factory=dict)
    # Evidence that is text: a grid of places in a list.
    words: Mapping[str, tuple[Ints, Sequence[str]]] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()  # Like `summary`; each is added if all its numbers are known.
    recovered: Bools | None = None  # Where it is well clear, if that is less than "not bad".
    flicker_s: float = 0  # Good readings for this long do not interrupt `for_s`.
    plain: Bools | None = None  # Where a bad reading is so plain that it need not last.
    until_renewed: bool = False
    rung: Rung | None = None  # The least repair that it calls for, if not its kind's.


@dataclass(frozen=True, slots=True)
class SampleRule:
    """A rule over samples. It remembers only through the window's own methods."""

    name: str
    settings: type[HoldSettings]
    watches: Mapping[str, tuple[str, ...]]  # Metrics, by kind of device.
    judge: Callable[[Window], Iterable[Condition]]
    # It may find a reading `plain` that is not its device's first, whatever its `for_s`.
    is_prompt: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class JobRule(SampleRule):
    """A rule that also sees each beat of a whole job. Its name is the kind of what it finds."""

    judge_job: Callable[["Beat"], Iterable["Verdict"]]


class EventSettings(RuleSettings):
    """The settings of a rule over events: how long a fault stays open, and each code's severity."""

    clear_s: float = seconds(600, "How long a fault that needs no reset stays open")
    severities: dict[str, Severity] = Field({}, description="By event code, such as `xid.94`")


@dataclass(frozen=True, slots=True)
class EventRule:
    """A rule over single events. It remembers nothing: the runtime counts repeats for it."""

    name: str
    diagnose: Callable[[Event], Diagnosis | None]
    settings: type[EventSettings] = EventSettings


@dataclass(frozen=True, slots=True)
class SiteEventRule:
    """An event rule that is also told the site file, and whether the event's device is a GPU."""

    name: str
    diagnose: Callable[[Event, Site, bool], Diagnosis | None]
    settings: type[EventSettings] = EventSettings


class Remark(NamedTuple):
    """What a history rule has to say of one device."""

    target: str
    kind: str
    summary: str
    evidence: dict[str, float | str]


@dataclass(frozen=True, slots=True)
class HistoryRule:
    """A rule over stored history. The trends worker applies it, and a stream or replay never."""

    name: str
    settings: type[RuleSettings]
    # Its second argument gives the rule's settings for a device.
    judge: Callable[[FleetHistory, Callable[[str], Any]], Iterable[Remark]]


Rule = SampleRule | EventRule | SiteEventRule | HistoryRule
