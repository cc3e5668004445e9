"""What detectors tell the controller."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from rackwatch.core.devices import owner_of
from rackwatch.core.repairs import Rung

GAUGE_XID = "DCGM reports Xid"  # How the text of an event from that gauge begins.
_SAME_CLOCK_MS = 60_000
_TOGETHER_MS = 3000
_OLD_NEWS_MS = 86_400_000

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
class Dating:
    """When something was so by the service's clock, whatever its sender's clock said."""

    true_ms: int
    age_ms: int = 0  # How long before its arrival that was, if nothing shows that it still held.
    certain: bool = True  # False if it may as well be new, and from a slow clock.
    amended: bool = False  # It was passed on before, when it was not certain.
    skew_ms: int = 0  # How far ahead its sender's clock was.
    # Its sender's clock changed within a backlog, which may so have been taken for the present.
    spliced: bool = False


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
    rung: Rung | None = None  # The least repair that it calls for, if not its kind's.
    shadow: bool = False
    drains: bool | None = None  # What the site has said of it. None leaves that to its kind.
    has_namesake: bool = False  # Another node has the same host name, in another domain.
    dating: Dating | None = None  # None in a replay, where `at_ms` is the only time there is.
    ended_ms: int | None = None  # Set for history: it was over before anyone could be told.

    @property
    def key(self) -> str:
        """A later finding with the same key replaces this one."""
        return f"{self.rule} {self.signal} {self.target}"

    @property
    def may_drain(self) -> bool:
        return self.drains is not False

    @property
    def id(self) -> str:
        parts = (self.key, self.at_ms, self.firing, self.severity, self.shadow)
        return stable_id(*parts, *_amendment(self.dating))


@dataclass(frozen=True, slots=True)
class Renewal:
    """News of a device or an owner that ends some of its findings, or puts them in doubt."""

    at_ms: int
    target: str
    change: Literal[
        "restarted",  # A node has rebooted, or a slot has a new card.
        "reset",  # A GPU has been reset.
        "zeroed",  # DCGM's Xid gauge is back at zero, as after a reset or its own restart.
        "gone",  # An owner has sent nothing for so long that it is forgotten.
        "met",  # A detector that knows nothing of an owner's past has begun to judge it.
        # A node's clock was set, so its boot was at any time within `age_ms` after `true_ms`.
        "misdated",
    ] = "restarted"
    dating: Dating | None = None

    @property
    def id(self) -> str:
        change = () if self.change == "restarted" else (self.change,)
        return stable_id("renewal", self.target, self.at_ms, *change, *_amendment(self.dating))

    @property
    def is_boot(self) -> bool:
        return self.change == "restarted" and "/" not in self.target

    def ends(self, finding: Finding) -> bool:
        """Whether it ends a finding that came before it."""
        match self.change:
            case "restarted" if self.is_boot:
                return finding.until_renewed and owner_of(finding.target) == self.target
            case "restarted":
                return finding.target == self.target
            case "reset":  # Of a node, it says that the driver works again, and nothing of a DIMM.
                of_gpus = not finding.kind.startswith(("node.hardware_error", "site."))
                mended = finding.until_renewed and (of_gpus or "/" in self.target)
                return mended and finding.target == self.target
            case "zeroed":  # It can take back only what it said itself.
                from_gauge = str(finding.evidence.get("line")).startswith(GAUGE_XID)
                return from_gauge and finding.target == self.target
            case "gone":
                return owner_of(finding.target) == self.target
            case "met" | "misdated":
                return False


DetectorOutput = Finding | Renewal


def dating_of(output: DetectorOutput) -> Dating:
    return output.dating or Dating(output.at_ms)


def no_later_than(finding: Finding, now_ms: int) -> Finding:
    """One that was dated before our clock was set back would come after every boot."""
    if finding.dating and finding.dating.true_ms > now_ms:
        return replace(finding, dating=replace(finding.dating, true_ms=now_ms))
    return finding


def precedes(finding: Finding, renewal: Renewal, now_ms: int) -> bool:
    """By their sender's clock, which is exact, unless that was set between the two."""
    first, second = dating_of(finding), dating_of(renewal)
    set_by_ms = (renewal.at_ms - second.true_ms) - (finding.at_ms - first.true_ms)
    # A small step of the clock shows only in that the finding arrived well after the renewal.
    came_later = first.true_ms - second.true_ms > _TOGETHER_MS
    if first.certain and second.certain and (came_later or abs(set_by_ms) > _SAME_CLOCK_MS):
        # The step may have been our own clock's, so old news needs both clocks to agree.
        if now_ms - second.true_ms > _OLD_NEWS_MS and renewal.at_ms <= finding.at_ms:
            return False
        return first.true_ms < second.true_ms
    return finding.at_ms < renewal.at_ms


def _amendment(dating: Dating | None) -> tuple[str, ...]:
    return ("amended",) if dating and dating.amended else ()
