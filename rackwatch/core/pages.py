"""What people are told, and what the controller remembers of having told them."""

from dataclasses import dataclass, field
from typing import Literal

from rackwatch.core.findings import Severity

SERVICE = "rackwatch"  # The `service` label of our pages in Alertmanager.
STORM = "storm"  # The target of a storm's page.
ALERT_RULE = "alertmanager"  # The rule of the findings that come from there.

# An update says only that the drain now stands otherwise, and should wake nobody again.
PageEvent = Literal["trigger", "escalate", "update", "resolve"]


@dataclass(frozen=True, slots=True)
class Page:
    """One step in an alert's life. A resolve repeats the fields of the page before it."""

    key: str  # The same from trigger to resolve, and never used again.
    event: PageEvent
    at_ms: int
    opened_ms: int
    kind: str  # An incident's, or one of Rackwatch's own, such as `rackwatch.budget`.
    severity: Severity
    target: str
    summary: str
    incident: str = ""  # Empty for a storm, and for Rackwatch's own notices.
    rack: str = ""
    members: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    drain: str = ""  # Sentences on what has been drained, or why not.
    links: dict[str, str] = field(default_factory=dict)  # URLs by label: Console, Grafana.
    # Under one key only these two ever change, and only on an escalation, which names the old.
    was_kind: str = ""
    was_severity: Severity | None = None
    escalations: int = 0  # So far.
    node: str = ""  # If it is about one. Under one key it never changes.
    relayed: bool = False  # It came from Alertmanager, and has no drain to tell of.


@dataclass(frozen=True, slots=True)
class Alert:
    """A page that is not yet resolved: sent, only planned, or kept back."""

    page: Page
    incident: str  # What its actions are listed under.
    pagers: tuple[str, ...] = ()  # Where it went.
    kept_back: str = ""  # Why it has not been triggered.
    standing: str | None = None  # How its drains stood when people were last told, if known.
    storm: str = ""  # The name of the storm's alert, if that is why.
