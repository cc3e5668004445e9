"""The adapters that a site file names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rackwatch.control.adapters.pagers import build_heartbeat, build_pagers
from rackwatch.control.adapters.protocols import Pager, Scheduler
from rackwatch.control.adapters.schedulers import build_scheduler
from rackwatch.control.cluster_view import Wiring
from rackwatch.core.settings.site import Site


@dataclass(frozen=True)
class Adapters:
    """A site's scheduler, pagers and heartbeat. Building them calls none of them."""

    scheduler: Scheduler | None = None
    pagers: Mapping[str, Pager] = field(default_factory=dict)  # By the name that routes use.
    heartbeat: Callable[[], object] | None = None
    directory: Path = Path()  # Where the site file's relative paths start.

    @classmethod
    def build(cls, site: Site, directory: Path = Path()) -> "Adapters":
        scheduler, pagers = build_scheduler(site, directory), build_pagers(site, directory)
        return cls(scheduler, pagers, build_heartbeat(site, directory), directory)

    @property
    def wiring(self) -> Wiring:
        return Wiring(self.scheduler is not None, tuple(self.pagers))
