"""What the controller knows of one scheduler. None of it is recorded: a restart reads it again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rackwatch.control.adapters.protocols import NodeState, TaskName
from rackwatch.core.holds import DEFAULT_SCHEDULER

_LEFT_MS = 86_400_000

IN_SERVICE = NodeState("in_service")


@dataclass(frozen=True, slots=True)
class SchedulerReading:
    """One reading of a scheduler's own nodes, by Rackwatch's names for them."""

    at_ms: int  # When the reading began.
    out: dict[str, NodeState] = field(default_factory=dict)
    known: frozenset[str] | None = None  # None if the scheduler has no state to read.
    gpu_nodes: int = 0
    error: str = ""
    boots_ms: dict[str, int] = field(default_factory=dict)
    scheduler: str = DEFAULT_SCHEDULER

    @classmethod
    def of(
        cls, at_ms: int, nodes: Mapping[str, NodeState] | None, scheduler: str = DEFAULT_SCHEDULER
    ) -> "SchedulerReading":
        if nodes is None:
            return cls(at_ms, scheduler=scheduler)
        out = {name: node for name, node in nodes.items() if node.standing != "in_service"}
        boots_ms = {name: node.boot_ms for name, node in nodes.items() if node.boot_ms}
        gpu_nodes = sum(node.has_gpus for node in nodes.values())
        return cls(at_ms, out, frozenset(nodes), gpu_nodes, "", boots_ms, scheduler)


_UNREAD = SchedulerReading(0, error="it has not been read yet")


class SchedulerView:
    """The controller's picture of one scheduler's nodes, and of what can be done on them.

    The answer to a drain or release outranks any reading that began before it. Nodes that the site
    gives no scheduler have one of these too, which is never read.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.exists = self.is_one_of_several = False
        self.tasks: frozenset[TaskName] = frozenset()  # Those that its nodes have a way to do.
        self.period_ms = 0  # Between its readings.
        self.reading = _UNREAD  # The latest, which may have failed.
        self.last_good = _UNREAD
        self.read_before_ms = self._read_ms = 0  # Of the last two readings that worked.
        self._left_ms: dict[str, int] = {}  # When nodes dropped out of its list.
        self._theirs: frozenset[str] | None = None
        self._answers: dict[str, tuple[int, NodeState]] = {}  # Newer than the last good reading.

    @property
    def title(self) -> str:
        return f"the scheduler {self.name}" if self.is_one_of_several else "the scheduler"

    def attributed(self, error: str) -> str:
        """With the scheduler's name, if the site has others."""
        return f"{self.name}: {error}" if self.is_one_of_several else error

    def take_reading(self, reading: SchedulerReading) -> set[str] | None:
        """Returns the nodes that have left or are newly held or freed, or None for all of them."""
        self.reading, before = reading, self._theirs
        if reading.error:
            self._theirs = before or frozenset()
            return None if before is None else set()
        self._answers = {n: each for n, each in self._answers.items() if each[0] >= reading.at_ms}
        if reading.at_ms != self._read_ms:  # Or else it is the same one, by newly matched names.
            self.read_before_ms, self._read_ms = self._read_ms, reading.at_ms
        known, since_ms = reading.known or frozenset(), reading.at_ms - _LEFT_MS
        left = {n: ms for n, ms in self._left_ms.items() if ms > since_ms and n not in known}
        newly_left, self.last_good = (self.last_good.known or frozenset()) - known, reading
        self._left_ms = left | dict.fromkeys(newly_left, reading.at_ms)
        self._theirs = frozenset(n for n, each in reading.out.items() if each.standing == "theirs")
        return None if before is None else {*newly_left, *(before ^ self._theirs)}

    def take_answers(self, nodes: Mapping[str, NodeState], now_ms: int) -> None:
        """A reading that began before a drain or release ended must not undo what that said."""
        self._answers |= {name: (now_ms, node) for name, node in nodes.items()}

    def await_reading(self) -> None:
        """Its nodes have changed, so what it last said of them counts for nothing."""
        self.reading, self._theirs = _UNREAD, None

    def follow_step(self) -> None:
        """Forgets what was timed by the clock as it was. It is soon learned again."""
        self.reading, self._answers, self._read_ms = _UNREAD, {}, 0

    @property
    def has_asked(self) -> bool:
        return self.reading is not _UNREAD

    @property
    def sees_nodes(self) -> bool:
        return self.reading.known is not None

    def unreadable(self, now_ms: int) -> str:
        """Why its state is not known, or nothing if it is."""
        late = abs(now_ms - self.reading.at_ms) > 3 * self.period_ms + 30_000
        return self.reading.error or ("its last reading is too old" if late else "")

    def node(self, name: str) -> NodeState | None:
        """None if the scheduler has no such node, or does not say."""
        if self.reading.known is None:
            return None
        if name in self._answers:
            return self._answers[name][1]
        return self.reading.out.get(name, IN_SERVICE if name in self.reading.known else None)

    def having(self, standing: str, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(n for n in names if (node := self.node(n)) and node.standing == standing)

    def last_out(self) -> dict[str, NodeState]:
        """The nodes that got no jobs when it last said. Its being down has freed none of them."""
        if self.last_good.known is None:
            return {}
        nodes = self.last_good.out | {name: node for name, (_, node) in self._answers.items()}
        return {name: node for name, node in nodes.items() if node.standing != "in_service"}

    def boot_ms(self, name: str) -> int:
        """When the scheduler says that it last booted, or 0."""
        answer = self._answers.get(name)
        return max(self.reading.boots_ms.get(name, 0), (answer and answer[1].boot_ms) or 0)

    def is_theirs(self, node: str) -> bool | None:
        """Whether someone else holds it. None until the scheduler has first been asked."""
        if not self.exists:
            return False
        return None if self._theirs is None else node in self._theirs

    def has_dropped(self, node: str) -> bool:
        return node in self._left_ms
