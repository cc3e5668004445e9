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
from rackwatch.core.holds import DEFAULT_SCHEDULER
from rackwatch.core.settings.node_access import (
    CommandAccess,
    JobAccess,
    NodeAccess,
    SrunAccess,
    SshAccess,
)
from rackwatch.core.settings.scheduler import KubernetesSettings, SchedulerSettings, SlurmSettings
from rackwatch.core.settings.site import Site

if TYPE_CHECKING:
    from rackwatch.control.adapters.schedulers.kubernetes import Kubernetes


def build_performers(
    site: Site, scheduler: Scheduler | None, name: str = DEFAULT_SCHEDULER
) -> dict[TaskName, Performer]:
    """For the nodes of the scheduler of this name.

    A site's own command replaces the built-in way. A task with no way at all is left out.
    """
    actions, own = site.actions, site.actions.repair.commands
    commands: dict[TaskName, tuple[str, ...]] = {
        "reset": own.reset,
        "reboot": own.reboot,
        "power_cycle": own.power_cycle,
        "check": actions.release.check,
    }
    return _built_in(site, scheduler, name) | {
        task: partial(run_site_command, command, actions.directory)
        for task, command in commands.items()
        if command
    }


def _built_in(site: Site, scheduler: Scheduler | None, name: str) -> dict[TaskName, Performer]:
    access = site.run_on_node(name)
    performers = _on_node(access, site.all_schedulers.get(name), scheduler) if access else {}
    if isinstance(scheduler, Slurm):
        performers["reboot"] = SlurmReboot(scheduler, otherwise=performers.get("reboot"))
    if bmcs := site.actions.repair.bmcs:
        performers["power_cycle"] = partial(power_cycle, bmcs)
    return performers


def _on_node(
    access: NodeAccess, given: SchedulerSettings | None, scheduler: Scheduler | None
) -> dict[TaskName, Performer]:
    """Kubernetes' client is slow to import, so only a site that has it does so."""
    runner: Runner
    directory, site_file = access.directory, access.site_file
    match access:
        case SshAccess():
            runner = partial(launchers.over_ssh, access, directory)
        case SrunAccess():
            slurm = given if isinstance(given, SlurmSettings) else SlurmSettings(type="slurm")
            runner = partial(launchers.by_srun, access, slurm, directory)
        case CommandAccess():
            runner = partial(launchers.by_command, access, directory)
        case JobAccess():
            from rackwatch.control.adapters.tasks.kubernetes import JobRunner
            from rackwatch.control.adapters.tasks.kubernetes_job import site_file_of

            runner, site_file = JobRunner(_cluster(given, scheduler), access), site_file_of(access)
        case _:
            assert_never(access)
    on_node = OnNode(runner, access, site_file)
    reboot: Performer = on_node.reboot
    if isinstance(access, JobAccess) or isinstance(given, KubernetesSettings):
        from rackwatch.control.adapters.tasks import kubernetes

        reboot = partial(kubernetes.reboot, _cluster(given, scheduler), on_node)
    return {
        "evidence": on_node.evidence,
        "reset": on_node.reset,
        "reboot": reboot,
        "check": on_node.check,
    }


def _cluster(given: SchedulerSettings | None, scheduler: Scheduler | None) -> "Kubernetes":
    """Under another scheduler, it is the one that the controller runs in."""
    from rackwatch.control.adapters.schedulers.kubernetes import Kubernetes

    if isinstance(scheduler, Kubernetes):
        return scheduler
    return Kubernetes(
        given if isinstance(given, KubernetesSettings) else KubernetesSettings(type="kubernetes")
    )
