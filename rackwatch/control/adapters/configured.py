"""The adapters that a site file names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rackwatch.control.adapters.pagers import build_heartbeat, build_pagers
from rackwatch.control.adapters.protocols import Pager, Performer, Scheduler, TaskName
from rackwatch.control.adapters.schedulers import build_scheduler
from rackwatch.control.adapters.tasks import build_performers
from rackwatch.control.cluster_view import Wiring
from rackwatch.core.settings.site import Site


@dataclass(frozen=True)
class Adapters:
    """A site's scheduler, pagers, heartbeat and ways to act on a node. Building calls none."""

    scheduler: Scheduler | None = None
    pagers: Mapping[str, Pager] = field(default_factory=dict)  # By the name that routes use.
    heartbeat: Callable[[], object] | None = None
    performers: Mapping[TaskName, Performer] = field(default_factory=dict)  # Those that it has.

    @classmethod
    def build(cls, site: Site) -> "Adapters":
        scheduler = build_scheduler(site)
        performers = build_performers(site, scheduler)
        return cls(scheduler, build_pagers(site), build_heartbeat(site), performers)

    @property
    def wiring(self) -> Wiring:
        return Wiring(self.scheduler is not None, tuple(self.pagers), frozenset(self.performers))
