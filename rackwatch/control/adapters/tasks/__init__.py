"""The ways in which a site resets, reboots and checks a node."""

from functools import partial

from rackwatch.control.adapters.protocols import Performer, Scheduler, TaskName
from rackwatch.control.adapters.tasks.programs import run_site_command
from rackwatch.core.settings.site import Site


def build_performers(site: Site, scheduler: Scheduler | None) -> dict[TaskName, Performer]:
    """A site's own command replaces the built-in way. A task with no way at all is left out."""
    actions, own = site.actions, site.actions.repair.commands
    commands: dict[TaskName, tuple[str, ...]] = {
        "reset": own.reset,
        "reboot": own.reboot,
        "power_cycle": own.power_cycle,
        "check": actions.release.check,
    }
    return {
        name: partial(run_site_command, command, actions.directory)
        for name, command in commands.items()
        if command
    }
