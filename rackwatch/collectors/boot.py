"""Which boot this is, and when it was."""

from dataclasses import dataclass
from typing import Literal

from rackwatch.collectors.setup import Setup
from rackwatch.collectors.state import recall, remember
from rackwatch.core.errors import UnavailableError


@dataclass(frozen=True)
class Boot:
    """One boot of this node: its id, its time, and whether its event has been handed on."""

    id: str
    time_ms: int
    announced: bool = False
    version: Literal[1] = 1


def this_boot(setup: Setup) -> Boot:
    """The kernel's own figure moves when the clock is set, so the first that we saw is kept."""
    try:
        boot_id = (setup.proc / "sys/kernel/random/boot_id").read_text().strip()
        time_s = int((setup.proc / "stat").read_text().partition("\nbtime ")[2].split()[0])
    except (OSError, IndexError) as error:
        raise UnavailableError(f"{setup.proc} does not say when Linux booted: {error}") from None
    known = recall(Boot, setup.state_file("boot.json"))
    if known and known.id == boot_id:
        return known
    boot = Boot(boot_id, time_s * 1000)
    keep_boot(setup, boot)
    return boot


def keep_boot(setup: Setup, boot: Boot) -> None:
    remember(boot, setup.state_file("boot.json"))
