"""What the controller decides, and its form in reports and the API."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from rackwatch.core.findings import Finding, Place, Severity, dating_of
from rackwatch.core.kinds import kind_of
from rackwatch.core.pages import Page
from rackwatch.core.times import to_datetime, to_iso

ActionType = Literal["drain", "repair", "check", "release", "page", "update", "resolve"]
# `planned` is what would have been done. `pending` is an intent, which ends `done` or `failed`.
ActionStatus = Literal["planned", "blocked", "pending", "done", "failed"]

_LATE_MS = 360_000  # A condition that still holds is found again sooner than this.


@dataclass(frozen=True, slots=True)
class Incident:
    """One cause, with the devices that show its symptoms as `members`."""

    id: str
    kind: str
    severity: Severity
    target: str
    place: Place
    summary: str
    opened_ms: int
    cause: str = ""  # What the controller files it under, such as "rack cooling r01".
    members: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    evidence: tuple[Finding, ...] = ()
    resolved_ms: int | None = None
    merged_into: str | None = None  # A shared cause explained it, so lists leave it out.
    shadow: bool = False  # Raised by rules in shadow mode: recorded, never acted on.
    acknowledged_by: str = ""
    holds: tuple[str, ...] = ()  # The nodes and racks whose drain it has called for.
    revision: int = 1  # The highest is current.
    acknowledged_ms: int = 0
    # When each failed or silent member recovered, while the others kept the incident open.
    recovered_ms: dict[str, int] = field(default_factory=dict)

    @property
    def opened_at(self) -> datetime:
        return to_datetime(self.opened_ms)

    @property
    def resolved_at(self) -> datetime | None:
        return None if self.resolved_ms is None else to_datetime(self.resolved_ms)

    @property
    def _late(self) -> Finding | None:
        """The finding that opened it, if that was long past by then, as in a backlog."""
        known = (each for each in self.evidence if each.at_ms < self.opened_ms + _LATE_MS)
        last = max(known, key=lambda each: each.at_ms, default=None)
        return last if last and last.at_ms < self.opened_ms - _LATE_MS else None

    @property
    def seen_ms(self) -> int:
        """When its telemetry shows it, which is stored by its sender's clock."""
        return self._late.at_ms if self._late else self.opened_ms

    @property
    def began_ms(self) -> int:
        """When it happened, by the service's clock."""
        skew_ms = dating_of(self._late).skew_ms if self._late else 0
        began_ms = self.seen_ms - skew_ms
        return began_ms if began_ms < self.opened_ms - _LATE_MS else self.opened_ms

    @property
    def failing(self) -> tuple[str, ...]:
        """Its target, and the members that have not recovered."""
        return self.target, *(each for each in self.members if each not in self.recovered_ms)

    @property
    def runbook(self) -> str:
        """A path in the repository, which the service also serves."""
        return f"docs/runbooks.md#{kind_of(self.kind).runbook.replace('.', '')}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "kind": self.kind,
            "severity": self.severity,
            "target": self.target,
            "rack": self.place.rack or None,
            "members": list(self.members),
            **({"recovered": sorted(self.recovered_ms)} if self.recovered_ms else {}),
            "jobs": list(self.jobs),
            "opened_at": to_iso(self.opened_ms),
            "began_at": to_iso(self.began_ms),
            "resolved_at": None if self.resolved_ms is None else to_iso(self.resolved_ms),
            "acknowledged_by": self.acknowledged_by or None,
            "summary": self.summary,
            "runbook": self.runbook,
            "evidence": [
                {
                    "at": to_iso(finding.at_ms),
                    "device": finding.target,
                    "rule": finding.rule,
                    "signal": finding.signal,
                    "summary": finding.summary,
                    **finding.evidence,
                }
                for finding in self.evidence
            ],
        }


@dataclass(frozen=True, slots=True)
class Action:
    """The record of one drain, repair, check, release, page or resolve, and of how it went."""

    id: str
    at_ms: int
    type: ActionType
    target: str
    incident: str
    status: ActionStatus
    reason: str
    revision: int = 1
    page: Page | None = None  # What was sent, so that it can be resolved even if the log is lost.
    notice: str = ""  # The kind of a page that is not its incident's own, or `storm`.

    @property
    def at(self) -> datetime:
        return to_datetime(self.at_ms)

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "at": to_iso(self.at_ms),
            "type": self.type,
            "target": self.target,
            "incident": self.incident,
            "status": self.status,
            "reason": self.reason,
        }
