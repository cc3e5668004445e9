"""What the detectors could see. `models/unjudged.py` puts it into words."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from rackwatch.core.records import Event

UNEXPLAINED = "log.unexplained"  # The code of a line that looks like a fault, and is not known.
MAX_UNEXPLAINED = 20


@dataclass(frozen=True, slots=True)
class Coverage:
    """How much each rule has judged: lately in a live stream, and at all in a replay."""

    devices: dict[str, int] = field(default_factory=dict)  # By kind.
    judged: dict[str, int] = field(default_factory=dict)  # Devices, by "rule kind".
    metrics: frozenset[str] = frozenset()  # As "kind metric". Only those that a rule watches.
    kernel_logs: int = 0  # How many have been read.
    unexplained: list[Event] = field(default_factory=list)  # The latest, with repeats counted.


def combined(parts: Iterable[Coverage]) -> Coverage:
    devices: Counter[str] = Counter()
    judged: Counter[str] = Counter()
    metrics, kernel_logs, lines = frozenset[str](), 0, list[Event]()
    for part in parts:
        devices.update(part.devices)
        judged.update(part.judged)
        metrics |= part.metrics
        kernel_logs += part.kernel_logs
        lines += part.unexplained
    lines.sort(key=lambda line: line.time_ms)
    return Coverage(dict(devices), dict(judged), metrics, kernel_logs, lines[-MAX_UNEXPLAINED:])
