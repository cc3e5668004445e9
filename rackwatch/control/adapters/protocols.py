"""What the controller needs of a scheduler and of a pager.

Adapters are called from worker threads, several at once, and never from the controller's own.
Building one does no I/O. Every call gives up within about ten seconds, and ends in one of three
ways: it returns; it raises `UnavailableError` (or `TryLater`), and is made again; or it raises
`Refused`. An error's text is shown to operators, so it never holds a secret.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from rackwatch.core.errors import UnavailableError
from rackwatch.core.pages import Page
from rackwatch.core.records import Allocation

__all__ = ["NodeState", "Order", "Page", "Pager", "Refused", "Scheduler", "Standing", "TryLater"]


class TryLater(UnavailableError):
    """The failure of a call to a service that is busy or broken.

    With no `after_s`, the caller backs off as it sees fit.
    """

    def __init__(self, message: str, after_s: float | None = None) -> None:
        super().__init__(message)
        self.after_s = after_s


class Refused(RuntimeError):
    """The failure of a call that would fail again: a bad key, a missing right, a bad body."""


Standing = Literal[
    "in_service",  # It takes jobs.
    "ours",  # Rackwatch's drain is on it, whether or not it is also down.
    "theirs",  # Someone else has drained or cordoned it, or has put their reason over ours.
    "down",  # Out of service with nobody's hold on it: not responding, not ready, rebooting.
]


@dataclass(frozen=True, slots=True)
class NodeState:
    """One node as the scheduler sees it."""

    standing: Standing
    reason: str = ""  # The scheduler's own words, for a node that is not in service.
    busy: bool = False  # Jobs still run there. It matters only when `ours`: a check waits for it.
    has_gpus: bool = True  # Budgets are shares of the GPU nodes, or of all if none has any.
    boot_ms: int | None = None  # When it last booted or became ready again, if the scheduler says.
    unfinished: bool = False  # From `drain`: it is ours, but pods are still to be evicted.


@dataclass(frozen=True, slots=True)
class Order:
    """One drain or release, of a node or of a rack."""

    id: str  # The same on every retry, for a receiver that must not act twice.
    target: str  # The node or rack, by Rackwatch's name for it.
    nodes: tuple[str, ...]  # By the scheduler's names. They come from telemetry: keep them text.
    reason: str  # One line. The adapter adds whatever marks a hold as ours.
    kind: str = ""  # Of the incident; empty for an operator's drain.
    incident: str = ""
    rack: str = ""


class Scheduler(Protocol):
    """The system that places jobs on nodes.

    An adapter changes only nodes that are in service or ours, so any call is safe to repeat.
    """

    def nodes(self) -> Mapping[str, NodeState] | None:
        """Every node, by the scheduler's name for it. Never a partial answer: raise instead.

        None means that this kind of scheduler has no state to read, as with a plain webhook.
        Ownership is then the receiver's concern.
        """

    def drain(self, order: Order) -> Mapping[str, NodeState]:
        """Stops new jobs on the nodes, and says how each stands afterwards.

        It reads each node first, and changes only those in service. One that is already ours
        keeps its reason. A name that the scheduler lacks, or that is not one plain name, is left
        out of the answer. While any node is `unfinished`, the same order is given again every
        few seconds, perhaps by another process, so a call does one round of work and returns.
        To answer `in_service` is to say that a person has lifted this order's drain.
        """

    def release(self, order: Order) -> None:
        """Reads each node first, lifts the drain from those that are ours, and skips the rest."""


@runtime_checkable
class JobLister(Protocol):
    """A scheduler that can also say which jobs are where."""

    list_jobs_s: float | None  # How often to ask, if at all.

    def jobs(self) -> Mapping[str, Sequence[Allocation]]:
        """Those that run or have lately ended, by the scheduler's name for each node.

        It is called after `nodes`, makes one listing however many jobs there are, and may take a
        minute. Never a partial answer: raise instead.
        """


class Pager(Protocol):
    """A service that brings pages to people."""

    def deliver(self, page: Page) -> None:
        """Sends one page. Those of one key come in order, and after a crash one may come twice."""

    def refresh(self, firing: Sequence[Page]) -> None:
        """About once a minute, the last page delivered here under each key that is unresolved.

        It is for services that forget an alert, or miss its end, unless that is repeated, so it is
        called even when nothing fires. The rest do nothing.
        """
