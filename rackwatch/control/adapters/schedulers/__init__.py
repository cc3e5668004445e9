"""One scheduler a file."""

from rackwatch.control.adapters.protocols import Scheduler
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.settings.node_access import JobAccess
from rackwatch.core.settings.scheduler import KubernetesSettings, SlurmSettings
from rackwatch.core.settings.site import Site


def build_scheduler(site: Site, name: str = DEFAULT_SCHEDULER) -> Scheduler | None:
    match settings := site.all_schedulers.get(name):
        case None:
            return None
        case SlurmSettings():
            from rackwatch.control.adapters.schedulers.slurm import Slurm

            return Slurm(settings)
        case KubernetesSettings():
            from rackwatch.control.adapters.schedulers.kubernetes import Kubernetes

            access = site.run_on_node(name)
            return Kubernetes(settings, access.namespace if isinstance(access, JobAccess) else None)
        case _:
            from rackwatch.control.adapters.schedulers.webhook import WebhookScheduler

            return WebhookScheduler(settings)
