"""The adapters that a site file names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rackwatch.control.adapters.pagers import build_heartbeat, build_pagers
from rackwatch.control.adapters.protocols import Pager, Performer, Scheduler, TaskName
from rackwatch.control.adapters.schedulers import build_scheduler
from rackwatch.control.adapters.tasks import build_performers
from rackwatch.control.cluster_view import Wiring
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.settings.site import Site


@dataclass(frozen=True)
class Adapters:
    """A site's schedulers, pagers, heartbeat and ways to act on a node. Building calls none."""

    schedulers: Mapping[str, Scheduler] = field(default_factory=dict)  # By the name that racks use.
    pagers: Mapping[str, Pager] = field(default_factory=dict)  # By the name that routes use.
    heartbeat: Callable[[], object] | None = None
    # By scheduler, those that its nodes have.
    performers: Mapping[str, Mapping[TaskName, Performer]] = field(default_factory=dict)

    @classmethod
    def build(cls, site: Site) -> "Adapters":
        built = {
            name: build_scheduler(site, name) for name in (DEFAULT_SCHEDULER, *site.schedulers)
        }
        schedulers = {name: each for name, each in built.items() if each}
        performers = {name: build_performers(site, each, name) for name, each in built.items()}
        return cls(schedulers, build_pagers(site), build_heartbeat(site), performers)

    @property
    def wiring(self) -> Wiring:
        tasks = {name: frozenset(own) for name, own in self.performers.items()}
        return Wiring(frozenset(self.schedulers), tuple(self.pagers), tasks)
