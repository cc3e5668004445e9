"""The ways in which a site resets, reboots and checks a node."""

from functools import partial
from typing import TYPE_CHECKING, assert_never

from rackwatch.control.adapters.protocols import Performer, Scheduler, TaskName
from rackwatch.control.adapters.schedulers.slurm import Slurm
from rackwatch.control.adapters.tasks import launchers
from rackwatch.control.adapters.tasks.on_node import OnNode, Runner
from rackwatch.control.adapters.tasks.power_cycle import power_cycle
from rackwatch.control.adapters.tasks.programs import run_site_command
from rackwatch.control.adapters.tasks.slurm_reboot import SlurmReboot
from rackwatch.core.settings.node_access import (
    CommandAccess,
    JobAccess,
    NodeAccess,
    SrunAccess,
    SshAccess,
)
from rackwatch.core.settings.scheduler import KubernetesSettings, SlurmSettings
from rackwatch.core.settings.site import Site

if TYPE_CHECKING:
    from rackwatch.control.adapters.schedulers.kubernetes import Kubernetes


def build_performers(site: Site, scheduler: Scheduler | None) -> dict[TaskName, Performer]:
    """A site's own command replaces the built-in way. A task with no way at all is left out."""
    actions, own = site.actions, site.actions.repair.commands
    commands: dict[TaskName, tuple[str, ...]] = {
        "reset": own.reset,
        "reboot": own.reboot,
        "power_cycle": own.power_cycle,
        "check": actions.release.check,
    }
    return _built_in(site, scheduler) | {
        name: partial(run_site_command, command, actions.directory)
        for name, command in commands.items()
        if command
    }


def _built_in(site: Site, scheduler: Scheduler | None) -> dict[TaskName, Performer]:
    access = site.actions.run_on_node
    performers = _on_node(access, site, scheduler) if access else {}
    if isinstance(scheduler, Slurm):
        performers["reboot"] = SlurmReboot(scheduler, otherwise=performers.get("reboot"))
    if bmcs := site.actions.repair.bmcs:
        performers["power_cycle"] = partial(power_cycle, bmcs)
    return performers


def _on_node(
    access: NodeAccess, site: Site, scheduler: Scheduler | None
) -> dict[TaskName, Performer]:
    """Kubernetes' client is slow to import, so only a site that has it does so."""
    runner: Runner
    directory, site_file = site.actions.directory, access.site_file
    match access:
        case SshAccess():
            runner = partial(launchers.over_ssh, access, directory)
        case SrunAccess():
            given = site.scheduler
            slurm = given if isinstance(given, SlurmSettings) else SlurmSettings(type="slurm")
            runner = partial(launchers.by_srun, access, slurm, directory)
        case CommandAccess():
            runner = partial(launchers.by_command, access, directory)
        case JobAccess():
            from rackwatch.control.adapters.tasks.kubernetes import JobRunner
            from rackwatch.control.adapters.tasks.kubernetes_job import site_file_of

            runner, site_file = JobRunner(_cluster(site, scheduler), access), site_file_of(access)
        case _:
            assert_never(access)
    on_node = OnNode(runner, access, site_file)
    reboot: Performer = on_node.reboot
    if isinstance(access, JobAccess) or isinstance(site.scheduler, KubernetesSettings):
        from rackwatch.control.adapters.tasks import kubernetes

        reboot = partial(kubernetes.reboot, _cluster(site, scheduler), on_node)
    return {
        "evidence": on_node.evidence,
        "reset": on_node.reset,
        "reboot": reboot,
        "check": on_node.check,
    }


def _cluster(site: Site, scheduler: Scheduler | None) -> "Kubernetes":
    """Under another scheduler, it is the one that the controller runs in."""
    from rackwatch.control.adapters.schedulers.kubernetes import Kubernetes

    if isinstance(scheduler, Kubernetes):
        return scheduler
    given = site.scheduler
    return Kubernetes(
        given if isinstance(given, KubernetesSettings) else KubernetesSettings(type="kubernetes")
    )
