"""Asks the host to reboot, unless it already has."""

import signal

from rackwatch.collectors.boot import this_boot
from rackwatch.collectors.setup import Setup
from rackwatch.collectors.upkeep.outcome import EXIT_FAILED, Outcome
from rackwatch.collectors.upkeep.programs import on_the_host, run
from rackwatch.core.repairs import EXIT_NO_WAY

_WAYS = (("systemctl", "reboot"), ("reboot",))
_LIMIT_S = 60


def reboot(setup: Setup, boot_id: str | None) -> Outcome:
    """`boot_id` is the boot to end, or None for whichever this is."""
    node, current = setup.node, this_boot(setup).id
    if boot_id is not None and _bare(boot_id) != _bare(current):
        return Outcome(0, f"{node} was not rebooted again: its boot is {current}, not {boot_id}")
    for way in _WAYS:
        ran = run(on_the_host(way, setup.proc), _LIMIT_S)
        if ran.status in (0, -signal.SIGTERM):  # The shutdown may end the program that asked.
            return Outcome(0, f"{node} has been asked to reboot, which ends its boot {current}")
        if not ran.is_missing:
            return Outcome(EXIT_FAILED, f"{node} did not reboot: {way[0]} {ran.account}")
    cause = "it has no systemctl or reboot; a container needs privilege and the host's PIDs"
    return Outcome(EXIT_NO_WAY, f"{node} cannot be rebooted from here: {cause}")


def _bare(boot_id: str) -> str:
    """The journal writes it with no dashes."""
    return boot_id.strip().lower().replace("-", "")
