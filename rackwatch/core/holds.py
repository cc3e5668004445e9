"""Nodes and racks that are out of service, or should be, and the silences that spare them."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from rackwatch.core import accounts
from rackwatch.core.repairs import Check, Mending
from rackwatch.core.times import to_iso

DEFAULT_SCHEDULER = "default"  # The name of the site file's top-level `scheduler`.

HoldState = Literal[
    "waiting",  # A guard blocks the drain. A person can approve or reject it.
    "planned",  # In `observe` mode or a replay: it would be out of service.
    "draining",  # The intent is recorded, and the scheduler has yet to confirm it.
    "held",
    "releasing",
    "ended",
]
HoldScope = Literal["node", "rack"]
# What a hold can ask to have done outside: by the scheduler, and then on the node.
Effect = Literal["drain", "release", "evidence", "repair", "check"]
SCHEDULER_EFFECTS: tuple[Effect, ...] = ("drain", "release")
# What a release waits for, from the least to the most. A repair turns `repair` into `check`.
Gate = Literal["healthy", "check", "repair", "person"]
GATES: tuple[Gate, ...] = get_args(Gate)
Ending = Literal[
    "",  # Its detail says all that there is to say.
    "rejected",  # By a person, before it was drained.
    "observed",  # It was only ever planned, and has stayed healthy.
]


@dataclass(frozen=True, slots=True)
class Hold:
    """One stay of a node or rack out of service.

    A target has one at a time, however many faults it has. Only `control.drains.transitions`
    makes or changes one.
    """

    id: str
    target: str
    scope: HoldScope
    nodes: tuple[str, ...]
    opened_ms: int
    cause: str  # Why it is wanted.
    rack: str = ""
    domain: str = ""
    cdu: str = ""
    kind: str = ""
    incidents: tuple[str, ...] = ()
    state: HoldState = "waiting"
    since_ms: int = 0  # When it entered this state.
    guard: str = ""  # The name of the one that blocks it.
    detail: str = ""  # Why it is in this state, or what it waits for.
    approved_by: str = ""
    drained_by: str = ""  # A person asked for it, so it needs no fault.
    gates: dict[str, Gate] = field(default_factory=dict)  # By the device that failed.
    covered: bool = False  # Its rack was out already, so it took no drain of its own.
    taken: tuple[str, ...] = ()  # The nodes that the scheduler has confirmed as ours.
    theirs: tuple[str, ...] = ()  # The nodes last seen under someone else's hold.
    unfinished: bool = False  # Evictions go on.
    healthy_ms: int | None = None  # Since when nothing has been wrong.
    # The effect that has no outcome yet, and its nodes. These three names are stored.
    errand: Effect | Literal[""] = ""
    errand_nodes: tuple[str, ...] = ()
    errands: int = 0  # How many effects there have been.
    retry_ms: int = 0  # The next follows a reading of the scheduler that began after this.
    failures: int = 0  # In a row.
    error: str = ""  # The last of them.
    retakes: int = 0  # How often its drain has been lifted or taken over, and so is wanted again.
    spared_ms: int | None = None  # When a person last resumed some of a rack's nodes.
    cleared_by: str = ""  # Who has said that it is mended, and why. Only its check is left.
    mending: Mending = field(default_factory=Mending)
    check: Check | None = None
    swapped: tuple[str, ...] = ()  # The failed GPUs that have had a new card since.
    scheduler: str = DEFAULT_SCHEDULER  # The one that has its drain, or last had it.
    lacks_check: bool = False  # Only a check is left, and the site has none, so it needs a person.
    ending: Ending = ""
    revision: int = 0  # The highest is current.

    @property
    def gate(self) -> Gate:
        return max(self.gates.values(), key=GATES.index, default="healthy")

    @property
    def is_real(self) -> bool:
        """The scheduler has been, or is about to be, told."""
        return self.state in ("draining", "held", "releasing")

    @property
    def is_out(self) -> bool:
        return self.is_real or self.state == "planned"

    @property
    def was_mended_unaided(self) -> bool:
        """Its repairs put it back in service, and no person had a hand in that."""
        mending = self.mending
        helped = any(each.by_hand or each.approved_by for each in mending.repairs)
        helped |= bool(self.approved_by or self.cleared_by)
        return self.state == "ended" and mending.state == "mended" and not helped

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "target": self.target,
            "scope": self.scope,
            "nodes": list(self.nodes),
            "rack": self.rack or None,
            "kind": self.kind or None,
            "incidents": list(self.incidents),
            "cause": self.cause,
            "opened_at": to_iso(self.opened_ms),
            "state": self.state,
            "since": to_iso(self.since_ms),
            "guard": self.guard or None,
            "detail": self.detail,
            "error": self.error or None,
            "approved_by": self.approved_by or None,
            "release_needs": "person" if self.gate == "repair" else self.gate,
            "repair": self.mending.to_dict(),
            "check": self.check and self.check.to_dict(),
            "account": accounts.of_hold(self).to_dict(),
            "release_warning": accounts.release_warning(self),
        }


@dataclass(frozen=True, slots=True)
class Silence:
    """A time in which the faults that it covers are recorded, but neither paged nor drained."""

    id: str
    targets: tuple[str, ...]  # Host lists of devices, nodes, racks, CDUs or switches; none is all.
    kind: str  # A pattern. A leak is covered only when it is named in full.
    start_ms: int
    end_ms: int
    who: str
    why: str
    ended: bool = False
    revision: int = 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "targets": list(self.targets),
            "kind": self.kind or None,
            "start": to_iso(self.start_ms),
            "end": to_iso(self.end_ms),
            "who": self.who,
            "why": self.why,
        }


@dataclass(frozen=True, slots=True)
class Capacity:
    """The active nodes of a rack or an NVLink domain, and those that no new job should get."""

    name: str
    nodes: int
    unfit: dict[str, str]  # Why, by node.

    def to_dict(self) -> dict[str, Any]:
        healthy = self.nodes - len(self.unfit)
        return {"name": self.name, "nodes": self.nodes, "healthy": healthy, "unfit": self.unfit}
