"""What the controller needs of a scheduler, of a pager, and of whatever acts on a node.

Adapters are called from worker threads, several at once, and never from the controller's own.
Building one does no I/O. Every call gives up within about ten seconds, and ends in one of three
ways: it returns; it raises `UnavailableError` (or `TryLater`), and is made again; or it raises
`Refused`. An error's text is shown to operators, so it never holds a secret.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from rackwatch.core.errors import UnavailableError
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.pages import Page
from rackwatch.core.records import Allocation
from rackwatch.core.repairs import Step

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


TaskName = Literal["evidence", Step, "check"]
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
    busy: bool = False  # Jobs still run there, so a check or a repair must wait.
    has_gpus: bool = True  # Budgets are shares of the GPU nodes, or of all if none has any.
    boot_ms: int | None = None  # When it last booted or became ready again, if the scheduler says.
    unfinished: bool = False  # From `drain`: it is ours, but pods are still to be evicted.
    rebooting: bool = False  # The scheduler has been asked to reboot it, and it is not back yet.
    has_other_work: bool = False  # Pods that use no GPU run there, and a reboot would stop them.

    def why_not_idle(self, task: TaskName) -> str:
        """What the task would disturb, or nothing if the node is free for it."""
        if self.busy:
            return "jobs still run there"
        if self.has_other_work and task in ("reboot", "power_cycle"):
            return "pods that use no GPU still run there; see `scheduler.evict`"
        return "it is about to reboot" if self.rebooting and task == "check" else ""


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
    # A repair has rebooted it. A drain then takes it even if it is down, and a release ends a
    # `down` that only the reboot explains.
    rebooted: bool = False
    ends_jobs: bool = False  # A drain is also to end whatever still runs on our nodes.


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


Ending = Literal[
    "done",
    "failed",
    "not_run",  # Nothing was done or proved. It may be tried again.
    "no_way",  # This node cannot do it at all.
    "unknown",  # It began, and then its connection was lost or its time ran out.
]


@dataclass(frozen=True, slots=True)
class Task:
    """Something to be done on one node, or to it."""

    id: str  # Hexadecimal, and never used for another attempt.
    node: str  # By Rackwatch's name for it. Names come from telemetry: keep them text.
    scheduler_name: str
    timeout_s: float
    devices: tuple[str, ...] = ()  # Those that failed, such as `n1/gpu3` or `n1` itself.
    reason: str = ""  # Its drain's.
    as_json: bool = False  # The built-in check is to print JSON, which is then the whole output.
    scheduler: str = DEFAULT_SCHEDULER  # The one in which the node is called `scheduler_name`.


@dataclass(frozen=True, slots=True)
class Result:
    """How a task ended."""

    ending: Ending
    detail: str = ""  # One line for an operator.
    output: str = ""  # What its program printed, or the end of that if it is very long.


# Carries out a task, however long that takes, unless the event is set. It reports a failure of
# the task, or of the way to the node, as its result.
Performer = Callable[[Task, threading.Event], Result]


class Pager(Protocol):
    """A service that brings pages to people."""

    def deliver(self, page: Page) -> None:
        """Sends one page. Those of one key come in order, and after a crash one may come twice."""

    def refresh(self, firing: Sequence[Page]) -> None:
        """About once a minute, the last page delivered here under each key that is unresolved.

        It is for services that forget an alert, or miss its end, unless that is repeated, so it is
        called even when nothing fires. The rest do nothing.
        """
