"""What the controller knows of the world. None of it is recorded: a restart learns it again."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rackwatch.control.adapters.protocols import NodeState, TaskName
from rackwatch.core.coverage import Coverage, combined
from rackwatch.core.decisions import Pulse
from rackwatch.core.holds import Silence
from rackwatch.core.settings.actions import Mode, by_kind
from rackwatch.core.settings.site import Site
from rackwatch.core.times import to_ms
from rackwatch.core.topology import Topology

BLIND_MS = 90_000  # A partition whose detector is further behind than this is not being watched.
_LEFT_MS = 86_400_000

IN_SERVICE = NodeState("in_service")


@dataclass(frozen=True, slots=True)
class Wiring:
    """What a live controller is connected to. A replay has no wiring, and only ever plans."""

    scheduler: bool = False
    pagers: tuple[str, ...] = ()
    tasks: frozenset[TaskName] = frozenset()  # Those that the site has a way to carry out.


@dataclass(frozen=True, slots=True)
class SchedulerReading:
    """One reading of the scheduler, by Rackwatch's names for nodes."""

    at_ms: int  # When the reading began.
    out: dict[str, NodeState] = field(default_factory=dict)
    known: frozenset[str] | None = None  # None if the scheduler has no state to read.
    gpu_nodes: int = 0
    error: str = ""
    boots_ms: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, at_ms: int, nodes: Mapping[str, NodeState] | None) -> "SchedulerReading":
        if nodes is None:
            return cls(at_ms)
        out = {name: node for name, node in nodes.items() if node.standing != "in_service"}
        boots_ms = {name: node.boot_ms for name, node in nodes.items() if node.boot_ms}
        gpu_nodes = sum(node.has_gpus for node in nodes.values())
        return cls(at_ms, out, frozenset(nodes), gpu_nodes, boots_ms=boots_ms)


_UNREAD = SchedulerReading(0, error="it has not been read yet")


class ClusterView:
    """The controller's picture of the site file, the scheduler and the detectors' progress.

    The answer to a drain or release outranks any reading of the scheduler that began before it.
    """

    def __init__(self, site: Site, wiring: Wiring | None) -> None:
        self.read_before_ms = self._read_ms = 0  # Of the last two readings that worked.
        self._left_ms: dict[str, int] = {}  # When nodes dropped out of the scheduler's list.
        self._known: frozenset[str] = frozenset()
        self._theirs: frozenset[str] | None = None
        self.reading = _UNREAD
        self.nodes_seen = 0
        self._answers: dict[str, tuple[int, NodeState]] = {}  # Newer than the reading.
        self._pulses: dict[int, Pulse] = {}
        self._judged_ms = self._sight_ms = 0
        self.reconfigure(site, wiring)

    def reconfigure(self, site: Site, wiring: Wiring | None) -> None:
        self.settings, self.topology = site.actions, Topology(site)
        self.live = wiring is not None
        self.has_scheduler = bool(wiring and wiring.scheduler)
        if not self.has_scheduler:
            self.reading = _UNREAD
        self.tasks = wiring.tasks if wiring else frozenset()
        self.pagers = wiring.pagers if wiring and site.actions.paging.enabled else ()
        self._listed = sum(map(self.topology.is_active, self.topology.rack_of_node))
        self.maintenance = [
            Silence("", w.targets, w.kind, to_ms(w.start), to_ms(w.end), "the site file", w.why)
            for w in site.actions.maintenance
        ]

    def mode(self, kind: str) -> Mode:
        return by_kind(self.settings.modes, kind, self.settings.mode) if self.live else "observe"

    @property
    def fleet(self) -> int:
        """The number of GPU nodes."""
        reading = self.reading
        return self._listed or reading.gpu_nodes or len(reading.known or ()) or self.nodes_seen

    @property
    def reporting(self) -> int:
        """The number of nodes that should be sending telemetry."""
        return self._listed or self.nodes_seen

    def nodes_out(self) -> set[str]:
        """The nodes of the fleet that the scheduler gives no jobs."""
        topology, reading = self.topology, self.reading
        return {
            name
            for name in reading.out.keys() | self._answers.keys()
            if (node := self.node(name))
            and node.standing != "in_service"
            and topology.is_active(name)
            and (
                name in topology.rack_of_node
                if self._listed
                else node.has_gpus or not reading.gpu_nodes
            )
        }

    def take_reading(self, reading: SchedulerReading) -> set[str] | None:
        """Returns the nodes for which `is_away` may have changed, or None for all of them."""
        self.reading, before = reading, self._theirs
        self._answers = {n: each for n, each in self._answers.items() if each[0] >= reading.at_ms}
        if reading.error:
            self._theirs = before or frozenset()
            return None if before is None else set()
        if reading.at_ms != self._read_ms:  # Or else it is the same one, by newly matched names.
            self.read_before_ms, self._read_ms = self._read_ms, reading.at_ms
        known, since_ms = reading.known or frozenset(), reading.at_ms - _LEFT_MS
        left = {n: ms for n, ms in self._left_ms.items() if ms > since_ms and n not in known}
        newly_left, self._known = self._known - known, known
        self._left_ms = left | dict.fromkeys(newly_left, reading.at_ms)
        self._theirs = frozenset(n for n, each in reading.out.items() if each.standing == "theirs")
        return None if before is None else {*newly_left, *(before ^ self._theirs)}

    def is_away(self, node: str) -> bool | None:
        """Whether somebody means it to be off. None until the scheduler has first been asked."""
        if self.topology.state_of(node) == "retired" or self.has_left(node):
            return True
        if self._theirs is None:
            return None if self.has_scheduler else False
        return self.has_scheduler and node in self._theirs

    def has_left(self, node: str) -> bool:
        """Whether it has lately dropped out of the scheduler's list, as when it is scaled away."""
        return node in self._left_ms and node not in self.topology.rack_of_node

    @property
    def has_asked(self) -> bool:
        return self.reading is not _UNREAD

    def follow_step(self) -> None:
        """Forgets what was timed by the clock as it was. It is soon learned again."""
        self.reading, self._answers, self._pulses = _UNREAD, {}, {}
        self._judged_ms = self._read_ms = 0

    def take_answers(self, nodes: Mapping[str, NodeState], now_ms: int) -> None:
        """A reading that began before a drain or release ended must not undo what that said."""
        self._answers |= {name: (now_ms, node) for name, node in nodes.items()}

    def unreadable(self, now_ms: int) -> str:
        """Why the scheduler's state is not known, or nothing if it is."""
        late = abs(now_ms - self.reading.at_ms) > 3000 * self.settings.read_scheduler_s + 30_000
        return self.reading.error or ("its last reading is too old" if late else "")

    @property
    def sees_nodes(self) -> bool:
        return self.reading.known is not None

    def node(self, name: str) -> NodeState | None:
        """None if the scheduler has no such node, or does not say."""
        if self.reading.known is None:
            return None
        if name in self._answers:
            return self._answers[name][1]
        return self.reading.out.get(name, IN_SERVICE if name in self.reading.known else None)

    def boot_ms(self, name: str) -> int:
        """When the scheduler says that it last booted, or 0."""
        answer = self._answers.get(name)
        return max(self.reading.boots_ms.get(name, 0), (answer and answer[1].boot_ms) or 0)

    def having(self, standing: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(n for n in names if (node := self.node(n)) and node.standing == standing)

    def take_pulse(self, pulse: Pulse, now_ms: int) -> bool:
        """Says whether it ends a blind spell."""
        was_blind = self.sight_ms(now_ms) is None
        self._pulses[pulse.partition] = pulse
        self._judged_ms = min(each.at_ms for each in self._pulses.values())
        if was_blind:
            self._sight_ms = now_ms
        return was_blind and self.sight_ms(now_ms) is not None

    def coverage(self) -> Coverage:
        return combined(pulse.coverage for pulse in self._pulses.values())

    def has_judged(self, at_ms: int) -> bool:
        """Whether every detector has got as far as this."""
        return self._judged_ms >= at_ms

    def sight_ms(self, now_ms: int) -> int | None:
        """Since when every detector has kept up without a break. None if one is behind now."""
        if not self.live:
            return 0
        return self._sight_ms if abs(now_ms - self._judged_ms) <= BLIND_MS else None
