"""Which boot this is, and when it was."""

from dataclasses import dataclass, replace
from typing import Literal

from rackwatch.collectors.setup import Setup
from rackwatch.collectors.state import recall, remember
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import TimeMs

REREAD_FILE = "reread.json"  # While it exists, the kernel log must be read again from the boot.

_SMALL_STEP_MS = 10_000  # Less than any reboot takes, so it cannot put two boots' events in doubt.
_YOUNG_MS = 3_600_000


@dataclass(frozen=True)
class Boot:
    """One boot of this node: its id, its time, and whether its event has been handed on."""

    id: str
    time_ms: TimeMs
    announced: bool = False
    version: Literal[1] = 1


def this_boot(setup: Setup) -> Boot:
    """The boot as it was saved, so that its event has the same time whenever it is sent."""
    boot, known = _ask_the_kernel(setup), recall(Boot, setup.state_file("boot.json"))
    if known and known.id == boot.id:
        return known
    keep_boot(setup, boot)
    return boot


def by_the_clock(setup: Setup, boot: Boot, now_ms: int) -> Boot:
    """The boot, dated afresh and so unannounced if the clock has been set since it was dated.

    A boot ends the faults before it. So an old one moves only if the clock is now behind it: a
    clock that jumps ahead for a moment must not end a week of faults.
    """
    time_ms = _ask_the_kernel(setup).time_ms
    may_move = now_ms - time_ms < _YOUNG_MS or now_ms < boot.time_ms
    if may_move and abs(time_ms - boot.time_ms) > _SMALL_STEP_MS:
        return replace(boot, time_ms=time_ms, announced=False)
    return boot


def keep_boot(setup: Setup, boot: Boot) -> None:
    remember(boot, setup.state_file("boot.json"))


def _ask_the_kernel(setup: Setup) -> Boot:
    """The kernel's figure for the time moves whenever the clock is set."""
    try:
        boot_id = (setup.proc / "sys/kernel/random/boot_id").read_text().strip()
        time_s = int((setup.proc / "stat").read_text().partition("\nbtime ")[2].split()[0])
    except (OSError, IndexError) as error:
        raise UnavailableError(f"{setup.proc} does not say when Linux booted: {error}") from None
    return Boot(boot_id, time_s * 1000)
