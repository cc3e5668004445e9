"""The ladder of repairs, and what a hold remembers of its repairs and its check."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from rackwatch.core.times import to_iso

Step = Literal["reset", "reboot", "power_cycle"]
Rung = Literal[Step, "person"]  # What a fault calls for, from the least to the most.
STEPS: tuple[Step, ...] = get_args(Step)
RUNGS: tuple[Rung, ...] = get_args(Rung)

# Exit statuses that say more than "failed". They are those of sysexits.h.
EXIT_NO_WAY = 69  # This node cannot take that step, so the ladder passes over it.
EXIT_NOT_RUN = 75  # Nothing was done or proved, and it is worth trying again.

RepairState = Literal[
    "planned",  # In `observe` mode: it would be taken.
    "waiting",  # A guard is in the way.
    "running",  # The intent is recorded, and nothing has proved yet that the step happened.
    "done",  # It happened, and the check is to come.
    "mended",  # The node passed its check after it.
    "failed",  # It did not happen, or did not mend the fault.
    "passed_over",  # The node turned out to have no way to take it.
]
CheckState = Literal[
    "asked",  # A person has asked for it, and it starts once no job runs there.
    "running",
    "postponed",  # It did not run, and will be tried again.
    "judging",  # Its command has passed, and the detectors have yet to see all of its load.
    "passed",
    "failed",
    "stopped",
]


def in_words(rung: Rung) -> str:
    return rung.replace("_", " ")


@dataclass(frozen=True, slots=True)
class Repair:
    """One step of the ladder on one node: to come, under way or over."""

    step: Step
    state: RepairState
    since_ms: int  # When it entered this state.
    kind: str = ""  # Of the fault that it is for.
    devices: tuple[str, ...] = ()  # Those that had failed.
    started_ms: int = 0
    guard: str = ""  # The name of the one that it waits for.
    detail: str = ""  # Why it is in this state.
    approved_by: str = ""
    by_hand: bool = False  # Rackwatch only saw it happen.
    postponed: int = 0  # How often its command has not run.
    is_ordered: bool = False  # A person chose the step, and not the ladder.

    @property
    def is_to_come(self) -> bool:
        return self.state in ("planned", "waiting")

    @property
    def was_taken(self) -> bool:
        return not self.is_to_come and self.state != "passed_over"

    @property
    def summary(self) -> str:
        phrase = {
            "planned": "would come next",
            "waiting": "waits",
            "running": "is under way",
            "done": "is done",
            "mended": "has mended it",
            "failed": "failed",
            "passed_over": "was passed over",
        }[self.state]
        told = f"a {in_words(self.step)}{' by hand' * self.by_hand} {phrase}"
        return f"{told}: {self.detail.rstrip('.')}" if self.detail else told

    def to_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "state": self.state,
            "since": to_iso(self.since_ms),
            "started_at": to_iso(self.started_ms) if self.started_ms else None,
            "kind": self.kind or None,
            "devices": list(self.devices),
            "guard": self.guard or None,
            "detail": self.detail,
            "approved_by": self.approved_by or None,
            "by_hand": self.by_hand,
        }


@dataclass(frozen=True, slots=True)
class Mending:
    """What a held node's faults call for, and what has been done about them."""

    rungs: dict[str, Rung] = field(default_factory=dict)  # By device that is still to be mended.
    kind: str = ""  # Of the fault that calls for the most.
    repairs: tuple[Repair, ...] = ()  # Oldest first. Only the last can be unfinished.
    evidence: str = ""  # Where it was saved before the first repair, or why it was not.
    ends_jobs: bool = False  # The wait for jobs is over, and the scheduler is to end them.
    handed_over: str = ""  # Why Rackwatch takes no further step.
    trouble: str = ""  # What on-call must be told.
    overdue: Step | None = None  # Set if that trouble is that this step has waited too long.

    @property
    def repair(self) -> Repair | None:
        """The latest."""
        return self.repairs[-1] if self.repairs else None

    @property
    def state(self) -> RepairState | None:
        return self.repairs[-1].state if self.repairs else None

    @property
    def rung(self) -> Rung | None:
        return max(self.rungs.values(), key=RUNGS.index, default=None)

    @property
    def has_rebooted(self) -> bool:
        return any(each.was_taken and each.step != "reset" for each in self.repairs)

    @property
    def was_sent_down(self) -> bool:
        """Whether Rackwatch itself has told the node to reboot."""
        return any(r.was_taken and r.step != "reset" and not r.by_hand for r in self.repairs)

    @property
    def is_rebooting(self) -> bool:
        """Whether its silence is of our making: it was sent down, and is not checked yet."""
        return self.was_sent_down and self.state in ("running", "done")

    def to_dict(self) -> dict[str, Any]:
        return {
            "calls_for": self.rung,
            "steps": [each.to_dict() for each in self.repairs],
            "evidence": self.evidence or None,
            "handed_over": self.handed_over or None,
            "trouble": self.trouble or None,
        }


@dataclass(frozen=True, slots=True)
class Check:
    """The latest test of a held node or rack under load."""

    state: CheckState
    since_ms: int  # When it entered this state.
    started_ms: int
    number: int = 1  # Among its hold's checks. One that is tried again keeps its number.
    detail: str = ""
    postponed: int = 0  # How often it has not run.
    asked_by: str = ""

    @property
    def is_owed(self) -> bool:
        """Whether a person has asked for it, and it has yet to end."""
        return bool(self.asked_by) and self.state not in ("passed", "failed", "stopped")

    @property
    def is_under_way(self) -> bool:
        return self.state in ("running", "judging")

    @property
    def summary(self) -> str:
        phrase = {
            "asked": "starts once no job runs there",
            "running": "is running",
            "postponed": "did not run, and will be tried again",
            "judging": "has passed, and the detectors are judging its load",
            "passed": "passed",
            "failed": "failed",
            "stopped": "was stopped",
        }[self.state]
        return f"its check {phrase}: {self.detail}" if self.detail else f"its check {phrase}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "since": to_iso(self.since_ms),
            "started_at": to_iso(self.started_ms),
            "detail": self.detail,
        }
