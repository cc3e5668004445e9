"""The records of the control log: findings and commands in, the controller's decisions out."""

from dataclasses import dataclass, field

from rackwatch.core.commands import Command, Receipt
from rackwatch.core.coverage import Coverage
from rackwatch.core.errors import InputError
from rackwatch.core.findings import Finding, Renewal
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.pages import Alert, Page
from rackwatch.core.records import Event, from_json, to_json

VERSION = 1


@dataclass(frozen=True, slots=True)
class Pulse:
    """A detector's word that it has judged its partition up to a time, by the service's clock."""

    at_ms: int
    partition: int
    gpu_nodes: int  # All that it has seen there.
    coverage: Coverage = field(default_factory=Coverage)


@dataclass(frozen=True, slots=True)
class Tracked:
    """A finding that holds now. Its times are by the controller's clock, not the node's."""

    finding: Finding
    due_ms: int  # When it stops waiting for a shared cause and opens an incident of its own.
    expires_ms: int | None = None
    incident: str | None = None
    orphaned: bool = False  # Its incident's cause has cleared, and it is given time to follow.
    began_ms: int = 0  # When the fault that it shows first became an incident.
    true_ms: int = 0  # When it was last known to be so.
    heard_ms: int = 0  # When it last arrived.

    @property
    def age_ms(self) -> int:
        """How old it was when it reached the service. Waiting there does not age it."""
        dating = self.finding.dating
        return dating.age_ms if dating else self.heard_ms - self.true_ms

    @property
    def withdrawn(self) -> bool:
        """It has cleared, or is in doubt, and will lapse unless it is found again."""
        return self.expires_ms is not None and self.finding.lasts_s is None


@dataclass(frozen=True, slots=True)
class Mark:
    """Something to bear in mind for a time: a boot, a pause, a drain that a budget counts."""

    at_ms: int
    until_ms: int
    note: str = ""


@dataclass(frozen=True, slots=True)
class Delivery:
    """A page that some pagers have yet to take."""

    page: Page
    action: Action
    pagers: tuple[str, ...]
    refusals: tuple[str, ...] = ()


@dataclass(slots=True)
class Decision:
    """Changes to the controller's state. Applying them in order rebuilds it with no policy run.

    None removes an entry.
    """

    at_ms: int = 0
    next_offset: int = 0  # Inputs before this place in the control log are accounted for.
    revision: int = 0  # The highest that any action or receipt has been given.
    seen: list[str] = field(default_factory=list)  # Inputs' ids, so that a repeat is ignored.
    tracked: dict[str, Tracked | None] = field(default_factory=dict)  # By the finding's key.
    incidents: dict[str, Incident] = field(default_factory=dict)
    holds: dict[str, Hold] = field(default_factory=dict)
    silences: dict[str, Silence] = field(default_factory=dict)
    marks: dict[str, dict[str, Mark | None]] = field(default_factory=dict)  # By group and name.
    alerts: dict[str, Alert | None] = field(default_factory=dict)
    outbox: dict[str, Delivery | None] = field(default_factory=dict)  # By its action's id.
    owed_resolves: dict[str, Alert | None] = field(default_factory=dict)  # By the page's key.
    # For the telemetry log, by the id of the command behind each.
    owed_events: dict[str, Event | None] = field(default_factory=dict)
    actions: dict[str, Action] = field(default_factory=dict)
    receipts: list[Receipt] = field(default_factory=list)


RECALLING = "recalling"  # The group of the mark with which a new log asks for a recollection.


@dataclass(frozen=True, slots=True)
class Recollection:
    """What the store shows as in force, for a controller whose log is new or was lost."""

    pause: Command | None
    silences: list[Silence]
    holds: list[Hold]
    incidents: list[Incident]
    pages: list[Action]  # The latest under each key that has not been resolved.
    clears: list[Command]  # The latest of each target.
    repaired: list[Hold] = field(default_factory=list)  # The latest that had repairs, and ended.
    revision: int = 0  # The highest of its receipts and actions.


ControlRecord = Finding | Renewal | Pulse | Command | Decision | Recollection

_SHAPES: dict[bytes, type[ControlRecord]] = {
    b"finding": Finding,
    b"renewal": Renewal,
    b"pulse": Pulse,
    b"command": Command,
    b"decision": Decision,
    b"recollection": Recollection,
}
_TAGS = {shape: tag for tag, shape in _SHAPES.items()}


def encode_control(record: ControlRecord) -> bytes:
    return b"%d %s %s" % (VERSION, _TAGS[type(record)], to_json(record))


def decode_control(data: bytes) -> ControlRecord:
    version, _, rest = data.partition(b" ")
    tag, _, text = rest.partition(b" ")
    if version != b"%d" % VERSION or tag not in _SHAPES:
        raise InputError(f"not a version {VERSION} control record: {data[:40]!r}")
    return from_json(_SHAPES[tag], text)
