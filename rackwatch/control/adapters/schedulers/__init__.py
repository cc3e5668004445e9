"""One scheduler a file."""

from pathlib import Path

from rackwatch.control.adapters.protocols import Scheduler
from rackwatch.core.settings.scheduler import KubernetesSettings, SlurmSettings
from rackwatch.core.settings.site import Site


def build_scheduler(site: Site, site_dir: Path = Path()) -> Scheduler | None:
    """`site_dir` is where the site file's relative paths start."""
    match settings := site.scheduler:
        case None:
            return None
        case SlurmSettings():
            from rackwatch.control.adapters.schedulers.slurm import Slurm

            return Slurm(settings, site_dir)
        case KubernetesSettings():
            from rackwatch.control.adapters.schedulers.kubernetes import Kubernetes

            return Kubernetes(settings, site_dir)
        case _:
            from rackwatch.control.adapters.schedulers.webhook import WebhookScheduler

            return WebhookScheduler(settings, site_dir)
