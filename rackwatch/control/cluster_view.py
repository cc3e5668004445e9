"""What the controller knows of the world. None of it is recorded: a restart learns it again."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rackwatch.control.adapters.protocols import TaskName
from rackwatch.control.scheduler_view import SchedulerView
from rackwatch.core.coverage import Coverage, combined
from rackwatch.core.decisions import Pulse
from rackwatch.core.holds import DEFAULT_SCHEDULER, Hold
from rackwatch.core.settings.actions import Mode, by_kind
from rackwatch.core.settings.site import Site
from rackwatch.core.silences import maintenance_of
from rackwatch.core.topology import Topology

BLIND_MS = 90_000  # A partition whose detector is further behind than this is not being watched.


@dataclass(frozen=True, slots=True)
class Wiring:
    """What a live controller is connected to. A replay has no wiring, and only ever plans."""

    schedulers: frozenset[str] = frozenset()
    pagers: tuple[str, ...] = ()
    # By scheduler, those that the site has a way to carry out on its nodes.
    tasks: Mapping[str, frozenset[TaskName]] = field(default_factory=dict)


class ClusterView:
    """The controller's picture of the site file, the schedulers and the detectors' progress.

    A node has one scheduler. Whatever concerns a hold is asked of that one's view alone, so that
    no other's failure, or node of the same name, can bear on it.
    """

    def __init__(self, site: Site, wiring: Wiring | None) -> None:
        self.schedulers: dict[str, SchedulerView] = {}
        self.nodes_seen = 0
        self.away_until_ms = 0  # The last instant before this controller's start, or a clock step.
        self._pulses: dict[int, Pulse] = {}
        self._judged_ms = self._sight_ms = 0
        self._configure(Topology(site), wiring)

    def reconfigure(self, site: Site, wiring: Wiring | None) -> None:
        topology = Topology(site)
        for name in topology.schedulers_changed(self.topology) & self.schedulers.keys():
            self.schedulers[name].await_reading()
        self._configure(topology, wiring)

    def _configure(self, topology: Topology, wiring: Wiring | None) -> None:
        site, wired = topology.site, wiring or Wiring()
        self.settings, self.topology = site.actions, topology
        self.live = wiring is not None
        kept = {name: each for name, each in self.schedulers.items() if name in wired.schedulers}
        names = DEFAULT_SCHEDULER, *site.schedulers
        self.schedulers = {name: kept.get(name) or SchedulerView(name) for name in names}
        for name, each in self.schedulers.items():
            each.exists, each.is_one_of_several = name in wired.schedulers, bool(site.schedulers)
            each.tasks = wired.tasks.get(name, frozenset())
            each.period_ms = int(site.actions.read_scheduler_s * 1000)
        self.pagers = wiring.pagers if wiring and site.actions.paging.enabled else ()
        self._listed = sum(map(self.topology.is_active, self.topology.rack_of_node))
        self.maintenance = maintenance_of(site.actions)

    def mode(self, kind: str) -> Mode:
        return by_kind(self.settings.modes, kind, self.settings.mode) if self.live else "observe"

    def scheduler_of(self, hold: Hold) -> SchedulerView:
        """The one that the site file now gives it. Its rack may have gone from that file."""
        listed = hold.target in self.topology.racks or not hold.nodes
        return self.scheduler_at(hold.target if listed else hold.nodes[0])

    def scheduler_at(self, name: str) -> SchedulerView:
        return self.schedulers[self.topology.scheduler_of(name)]

    @property
    def fleet(self) -> int:
        """The number of GPU nodes. Only the default scheduler has nodes that no rack lists."""
        reading = self.schedulers[DEFAULT_SCHEDULER].last_good
        return self._listed or reading.gpu_nodes or len(reading.known or ()) or self.nodes_seen

    @property
    def reporting(self) -> int:
        """The number of nodes that should be sending telemetry."""
        return max(self._listed, self.nodes_seen)

    def nodes_out(self) -> set[str]:
        """The nodes of the fleet that their schedulers give no jobs."""
        topology = self.topology
        return {
            name
            for scheduler in self.schedulers.values()
            for name, node in scheduler.last_out().items()
            if topology.is_active(name)
            and (
                name in topology.rack_of_node
                if self._listed
                else node.has_gpus or not scheduler.last_good.gpu_nodes
            )
        }

    def is_away(self, node: str) -> bool | None:
        """Whether somebody means it to be off. None until its scheduler has first been asked."""
        if self.topology.state_of(node) == "retired" or self.has_left(node):
            return True
        return self.scheduler_at(node).is_theirs(node)

    def has_left(self, node: str) -> bool:
        """Whether it has lately dropped out of its scheduler's list, as when it is scaled away."""
        return node not in self.topology.rack_of_node and self.scheduler_at(node).has_dropped(node)

    def follow_step(self) -> None:
        """Forgets what was timed by the clock as it was. It is soon learned again."""
        self._pulses, self._judged_ms, self.away_until_ms = {}, 0, 0
        for scheduler in self.schedulers.values():
            scheduler.follow_step()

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
