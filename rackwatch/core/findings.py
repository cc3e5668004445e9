"""What detectors tell the controller."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal, get_args

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


def severity_rank(severity: Severity) -> int:
    return SEVERITIES.index(severity)


def split_advice(summary: str) -> tuple[str, str]:
    """What was seen, and what to do about it. The second is empty if the summary does not say."""
    seen, separator, advice = summary.rpartition("; ")
    return (seen, advice) if separator else (summary, "")


def with_advice(seen: str, advice: str) -> str:
    return f"{seen}; {advice}" if advice else seen


def stable_id(*parts: object) -> str:
    """The same parts give the same id on any machine, so that a repeat can be recognised."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class Place:
    """Where a device is. Whatever does not apply, or is not known, is empty."""

    node: str = ""
    rack: str = ""
    cdu: str = ""
    switch: str = ""  # What a network port is cabled to.


@dataclass(frozen=True, slots=True)
class Finding:
    """One rule's verdict on one signal of one device."""

    at_ms: int  # The time of the sample or event that settled it.
    rule: str
    signal: str  # A metric or an event code.
    target: str
    place: Place
    kind: str
    severity: Severity
    summary: str
    evidence: dict[str, int | float | str] = field(default_factory=dict)
    jobs: tuple[str, ...] = ()  # What was running there.
    firing: bool = True  # False withdraws it.
    interval_s: float = 0  # The time between the readings behind it.
    # An event has no "all clear", so its finding lasts for a time, or until a reboot or a new card.
    lasts_s: float | None = None
    until_renewed: bool = False
    consequence: bool = False  # It usually follows another fault on the same node.
    shadow: bool = False

    @property
    def key(self) -> str:
        """A later finding with the same key replaces this one."""
        return f"{self.rule} {self.signal} {self.target}"

    @property
    def id(self) -> str:
        return stable_id(self.key, self.at_ms, self.firing, self.severity, self.shadow)


@dataclass(frozen=True, slots=True)
class Renewal:
    """The news that a node has rebooted, or that a slot has a new card."""

    at_ms: int
    target: str

    @property
    def id(self) -> str:
        return stable_id("renewal", self.target, self.at_ms)


DetectorOutput = Finding | Renewal
