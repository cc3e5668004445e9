"""What `rackwatch repair reset` leaves for the agent, since NVML may show no trace of a reset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rackwatch.collectors.state import recall, remember
from rackwatch.core.records import TimeMs

JOURNAL_FILE = "reset-journal.json"

Attempts = dict[str, TimeMs | None]  # By PCI address: when it was reset, if that was proved.


@dataclass(frozen=True)
class _Stored:
    boot_id: str
    attempts: Attempts
    version: Literal[1] = 1


def read_attempts(path: Path | None, boot_id: str) -> Attempts:
    stored = recall(_Stored, path)
    return stored.attempts if stored and stored.boot_id == boot_id else {}


def add_attempts(path: Path, boot_id: str, attempts: Attempts) -> bool:
    """Returns whether they are safe. A proved reset stays until the agent has told of it."""
    earlier = read_attempts(path, boot_id)
    latest = {pci: time_ms or earlier.get(pci) for pci, time_ms in attempts.items()}
    return remember(_Stored(boot_id, earlier | latest), path)
