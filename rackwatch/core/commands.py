"""What operators ask of the controller, and the audit trail of its answers."""

import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from rackwatch.core import hostlist
from rackwatch.core.clock import service_ms
from rackwatch.core.errors import InputError
from rackwatch.core.findings import stable_id
from rackwatch.core.kinds import check_kind
from rackwatch.core.records import CLEARED, MAX_NAME_LENGTH, Event
from rackwatch.core.repairs import Step
from rackwatch.core.times import LATEST_MS, to_iso

MAX_WHY_LENGTH = 500

# Each with what its `target` names.
Verb = Literal[
    "acknowledge",  # An open incident's id, or a page's key, for the incidents that it stands for.
    "unacknowledge",  # The same.
    "verdict",  # Any incident's id, with `real`.
    "approve",  # A node or rack whose drain or repair waits; or a CDU or incident id, for all.
    "reject",  # The same. A drain's faults are accepted; a repair is left to the person.
    "drain",  # A node or rack. It stays out until a person releases it.
    "repair",  # A node that we hold, with `step`.
    "check",  # A node or rack that we hold, and that has no fault now.
    "release",  # A node or rack that we hold, or its incident. Its faults are then accepted.
    "clear",  # A device, node, rack or CDU: forgets its faults, and releases it if none is left.
    "silence",  # A device, or a host list of nodes, racks or CDUs; empty for all. See `kind`.
    "unsilence",  # A silence's id, which is that of the command that made it.
    "pause",  # Nothing. Stops all drains, repairs and automatic releases.
    "resume",  # Nothing.
    "return_card",  # A card, which has gone back to its vendor. Only the audit trail has it.
    "keep_card",  # A card. It undoes `return_card`.
    "configure",  # Nothing. Only the audit trail has it, for a change of the site file.
]

_UNTARGETED = ("pause", "resume", "silence", "configure")
_NEED_A_REASON = ("reject", "drain", "repair", "check", "release", "clear", "silence", "pause")


@dataclass(frozen=True, slots=True)
class Command:
    """Something that a person asks of Rackwatch.

    Making a malformed one raises `InputError`. The controller ignores a repeat of an `id`.
    """

    verb: Verb
    who: str
    target: str = ""
    why: str = ""
    kind: str = ""  # A silence's: a kind or a pattern such as `link.*`; empty for all but leaks.
    start_ms: int | None = None  # A silence's; at once by default.
    end_ms: int | None = None  # A silence must have one.
    real: bool | None = None  # A verdict's: true for a real fault, false for a false alarm.
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    at_ms: int = field(default_factory=service_ms)
    # What its sender saw. It is refused if the hold is now another, or has a fault not listed here.
    hold: str = ""
    incidents: tuple[str, ...] | None = None
    step: Step | None = None  # A repair's.

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise InputError(f"{self.verb}: {problem}")
        if self.verb == "silence":
            hostlist.expand(self.target)
            check_kind(self.kind)

    def _problem(self) -> str | None:
        names = (self.who, self.target, self.kind, self.id, self.hold, *(self.incidents or ()))
        if not all(text.isprintable() for text in (*names, self.why)):
            return "give one line of printable text"
        if max(map(len, names)) > MAX_NAME_LENGTH or len(self.why) > MAX_WHY_LENGTH:
            return f"a name has at most {MAX_NAME_LENGTH} characters, and a reason {MAX_WHY_LENGTH}"
        if not self.who:
            return "say who asks for it"
        if not self.target and self.verb not in _UNTARGETED:
            return "give a target"
        if not self.why.strip() and self.verb in _NEED_A_REASON:
            return "give a reason"
        if self.verb == "verdict" and self.real is None:
            return "say whether the fault was real"
        if self.verb == "repair" and not self.step:
            return "say which step: reset, reboot or power_cycle"
        start_ms = max(self.start_ms or 0, self.at_ms)
        if self.verb == "silence" and not start_ms < (self.end_ms or 0) <= LATEST_MS:
            return "give an end that is in the future, and after the start"
        return None


@dataclass(frozen=True, slots=True)
class Receipt:
    """An entry of the audit trail: a command, and what came of it.

    `done` means that the controller has taken it. A drain or release then follows in its hold.
    """

    command: Command
    at_ms: int
    outcome: Literal["done", "refused", "not_found"]
    detail: str  # A sentence for the person who asked.
    revision: int = 0  # Later entries have higher ones.

    def to_dict(self) -> dict[str, Any]:
        command = self.command
        return {
            "id": command.id,
            "at": to_iso(self.at_ms),
            "who": command.who,
            "verb": command.verb,
            "target": command.target,
            "why": command.why,
            "real": command.real,
            "outcome": self.outcome,
            "detail": self.detail,
        }


def as_typed(text: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Text from outside, in a form that a command takes: only what a person could type."""
    return (text if text.isprintable() else ascii(text))[:max_length]


def event_of_clear(command: Command) -> Event:
    """How an accepted `clear` reaches the detectors, and stands in the stored telemetry."""
    return Event(command.at_ms, command.target, CLEARED, command.why, {"who": command.who})


def clear_of_event(event: Event) -> Command:
    """The command behind a recorded event, for a replay's controller."""
    return Command(
        "clear",
        as_typed(event.details.get("who") or "a person"),
        as_typed(event.device),
        as_typed(event.text.strip() or "no reason was recorded", MAX_WHY_LENGTH),
        id=stable_id(CLEARED, event.device, event.time_ms),
        at_ms=event.time_ms,
    )
