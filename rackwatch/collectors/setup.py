"""What a source's module is given, and what it gives back: `make(setup) -> list[Polled]`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rackwatch.collectors.source import Source
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Gpu, Item
from rackwatch.core.settings.site import Site


@dataclass(frozen=True)
class Flags:
    """The sources that the command line names. Each replaces the site file's of its kind."""

    redfish: tuple[str, ...] = ()
    scrape: tuple[str, ...] = ()
    sysfs: Path | None = None
    kmsg: Path | None = None


@dataclass(frozen=True)
class Setup:
    """What a source is made from: the site file, the node's name, the flags and some paths."""

    site: Site
    node: str
    flags: Flags = field(default_factory=Flags)
    state_dir: Path | None = None  # None for a single reading, which must leave no trace.
    # The GPUs that the node should have, or None if it has never had a list of them.
    listed_gpus: Callable[[], tuple[Gpu, ...] | None] = field(default=lambda: None)
    proc: Path = Path("/proc")
    site_file: Path | None = None
    is_standby: bool = False  # It runs while the node's agent is away, and opens no GPU.

    @property
    def sysfs(self) -> Path:
        return self.flags.sysfs or Path("/sys")

    def is_lent(self, pci: str) -> bool:
        """Whether the card at this address is passed through to a virtual machine."""
        driver = (self.sysfs / f"bus/pci/devices/{pci}.0/driver").resolve().name
        return "vfio" in driver or driver == "pci-stub"

    def state_file(self, name: str) -> Path | None:
        return self.state_dir / name if self.state_dir else None


@dataclass(frozen=True)
class Polled:
    """A source and how to poll it."""

    name: str  # Its status is the device `NODE/NAME`.
    source: Source
    interval_s: float = 0  # Never less than the agent's own.
    deadline_s: float = 120  # A reading that takes longer has hung.
    # Blocks for up to so many seconds, and returns True as soon as there is something to read.
    wait: Callable[[float], bool] | None = None
    # Called once the events of every reading so far would survive a crash.
    commit: Callable[[], None] | None = None


class PartialError(UnavailableError):
    """The error for a reading that failed but has something to show.

    That is an event that says so, or a part of the reading.
    """

    def __init__(self, cause: str, items: Sequence[Item]) -> None:
        super().__init__(cause)
        self.items = list(items)
