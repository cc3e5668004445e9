"""The adapters that a site file names."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from rackwatch.control.adapters.node_check import run_check
from rackwatch.control.adapters.pagers import build_heartbeat, build_pagers
from rackwatch.control.adapters.protocols import Pager, Scheduler
from rackwatch.control.adapters.schedulers import build_scheduler
from rackwatch.control.cluster_view import Wiring
from rackwatch.core.settings.actions import Release
from rackwatch.core.settings.site import Site


@dataclass(frozen=True)
class Adapters:
    """A site's scheduler, pagers, heartbeat and release check. Building them calls none of them."""

    scheduler: Scheduler | None = None
    pagers: Mapping[str, Pager] = field(default_factory=dict)  # By the name that routes use.
    heartbeat: Callable[[], object] | None = None
    # Tests a node until told to stop, and says why it failed, or nothing if it passed.
    check: Callable[[str, threading.Event], str] = field(default=partial(run_check, Release()))

    @classmethod
    def build(cls, site: Site) -> "Adapters":
        check = partial(run_check, site.actions.release)
        return cls(build_scheduler(site), build_pagers(site), build_heartbeat(site), check)

    @property
    def wiring(self) -> Wiring:
        return Wiring(self.scheduler is not None, tuple(self.pagers))
