"""What to simulate, and the truth to score a detector against."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from rackwatch.core.errors import InputError
from rackwatch.core.settings.base import unknown
from rackwatch.core.times import LATEST_MS, to_iso
from rackwatch.traces.simulator.cluster import PLATFORMS, Cluster, Cooling
from rackwatch.traces.simulator.faults import FAULT_TYPES
from rackwatch.traces.simulator.pumps import CDU_MODES

DEFAULT_START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
MAX_RACKS = 4096
FAULT_SYNTAX = "NAME[:TARGET][@SECONDS][+DURATION][=SIZE]"

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_FAULT = re.compile(rf"([^:@+=]+)(?::([^@+=]+))?(?:@{_NUMBER})?(?:\+{_NUMBER})?(?:={_NUMBER})?")


@dataclass(frozen=True)
class Fault:
    """A request for one fault in a scenario.

    By default it strikes the first part that it can, halfway through the run.
    """

    name: str
    target: str | None = None
    start_s: float | None = None
    duration_s: float | None = None
    size: float | None = None

    def __post_init__(self) -> None:
        if self.name not in FAULT_TYPES:
            listing = "".join(f"\n  {name:17}{t.meaning}" for name, t in FAULT_TYPES.items())
            problem = unknown("fault", self.name, FAULT_TYPES).partition("; choose")[0]
            raise InputError(f"{problem}\nThe faults are:{listing}")
        limits = FAULT_TYPES[self.name].size
        if self.size is not None and limits is None:
            raise InputError(f"fault {self.name} has no size")
        if self.size is not None and limits and not limits.low <= self.size <= limits.high:
            raise InputError(
                f"fault {self.name}: the size ({limits.meaning}) must be "
                f"from {limits.low:g} to {limits.high:g}, not {self.size:g}"
            )
        if self.duration_s is not None and not self.duration_s > 0:
            raise InputError(f"fault {self.name}: the duration must be more than 0 seconds")

    @classmethod
    def parse(cls, text: str) -> "Fault":
        match = _FAULT.fullmatch(text.strip())
        if not match:
            example = "cold-plate:n003/gpu1@120+300=0.4"
            raise InputError(f"fault {text!r} is not {FAULT_SYNTAX}, such as {example}")
        start_s, duration_s, size = (float(n) if n else None for n in match.groups()[2:])
        return cls(match[1], match[2], start_s, duration_s, size)


@dataclass(frozen=True)
class Label:
    """What really happened."""

    fault: str
    kind: str | None  # The incident that it deserves; None for a harmless disturbance.
    target: str
    start_ms: int
    end_ms: int | None  # None if it never ends.
    size: float | None
    culprit: str | None = None  # The GPU at fault, where the target is a job.

    def to_dict(self) -> dict[str, Any]:
        return {
            "fault": self.fault,
            "kind": self.kind,
            "target": self.target,
            "start": to_iso(self.start_ms),
            "end": None if self.end_ms is None else to_iso(self.end_ms),
            "size": self.size,
            "culprit": self.culprit,
        }


@dataclass(frozen=True)
class Scenario:
    """The plan of a simulation: the cluster, the length of the run, the seed and the faults."""

    profile: str = "gb200-nvl72"
    racks: int = 1
    duration_s: float = 600
    interval_s: float = 1
    seed: int = 0
    start_ms: int = DEFAULT_START_MS
    faults: tuple[Fault, ...] = ()
    churn: float = 1  # Scales how often jobs change and harmless disturbances come; 0 is never.
    coolant_sensors: bool = True  # On the platforms that have them.
    all_metrics: bool = False  # Every catalogued GPU metric, not only those about health.
    cooling: str | None = None  # By default air, if the platform and the rest of the plan allow.
    cdu_mode: str = "speed"  # What the CDUs hold constant.
    job_names: bool = True  # Whether the inventories say which job is on which GPU.

    def __post_init__(self) -> None:
        if self.profile not in PLATFORMS:
            choices = ", ".join(PLATFORMS)
            raise InputError(f"profile {self.profile!r} is not simulated; choose from {choices}")
        coolings = ("air", "liquid") if PLATFORMS[self.profile].upwind else ("liquid",)
        if self.cooling not in (None, *coolings):
            choices = " or ".join(coolings)
            raise InputError(f"{self.profile} is cooled by {choices}, not {self.cooling!r}")
        if self.cdu_mode not in CDU_MODES:
            raise InputError(unknown("CDU mode", self.cdu_mode, CDU_MODES))
        if self.cooling == "air" and self.cdu_mode != "speed":
            raise InputError(f"CDU mode {self.cdu_mode}: an air-cooled cluster has no CDU")
        for noun, value, low, high in (
            ("number of racks", self.racks, 1, MAX_RACKS),
            ("interval in seconds", self.interval_s, 0.01, 3600),
            ("duration in seconds", self.duration_s, self.interval_s, 10**9),
            ("seed", self.seed, 0, 2**64),
            ("churn", self.churn, 0, 100),
        ):
            if not low <= value <= high:
                raise InputError(f"the {noun} must be from {low:,} to {high:,}, not {value}")
        if not 0 <= self.start_ms <= LATEST_MS - 1000 * self.duration_s:
            raise InputError("the run must lie between the years 1970 and 2255")

    @property
    def cooled_by(self) -> Cooling:
        if self.cooling:
            return "air" if self.cooling == "air" else "liquid"
        needs = {FAULT_TYPES[fault.name].cooling for fault in self.faults}
        wet = "liquid" in needs or self.cdu_mode != "speed" or not PLATFORMS[self.profile].upwind
        return "liquid" if wet else "air"

    @property
    def has_coolant_sensors(self) -> bool:
        return self.coolant_sensors and PLATFORMS[self.profile].coolant_sensors


@dataclass(frozen=True)
class Episode:
    """A fault with nothing left to a default."""

    name: str
    target: str
    start_s: float
    end_s: float
    size: float

    def label(self, start_ms: int) -> Label:
        fault_type = FAULT_TYPES[self.name]
        end_ms = start_ms + round(1000 * self.end_s) if math.isfinite(self.end_s) else None
        label = Label(
            self.name,
            fault_type.kind,
            self.target,
            start_ms + round(1000 * self.start_s),
            end_ms,
            self.size,
        )
        return label if fault_type.size else replace(label, size=None)


def settle(fault: Fault, scenario: Scenario, cluster: Cluster) -> Episode:
    """Fills in a fault's defaults, and refuses one that this cluster could not show."""
    fault_type = FAULT_TYPES[fault.name]
    if fault_type.cooling not in (None, cluster.cooling):
        raise InputError(
            f"fault {fault.name} needs {fault_type.cooling} cooling, "
            f"and this {scenario.profile} cluster has {cluster.cooling}"
        )
    choices = [names for scope in fault_type.scopes if (names := cluster.names[scope])]
    if not choices or (fault.name == "leak" and not scenario.has_coolant_sensors):
        raise InputError(
            f"fault {fault.name}: this {scenario.profile} cluster has no sensor for it"
        )
    target = fault.target or choices[0][0]
    part = cluster.part(target)
    if part is None or part.scope not in fault_type.scopes:
        spans = " or ".join(f"{n[0]} to {n[-1]}" if len(n) > 1 else n[0] for n in choices)
        raise InputError(f"fault {fault.name} cannot strike {target!r}; choose from {spans}")
    start_s = scenario.duration_s // 2 if fault.start_s is None else fault.start_s
    if not 0 <= start_s < scenario.duration_s:
        raise InputError(
            f"fault {fault.name} starts at {start_s:g} s, "
            f"outside the run's {scenario.duration_s:g} s"
        )
    duration_s = fault.duration_s or fault_type.duration_s or math.inf
    default_size = fault_type.size.default if fault_type.size else 0
    size = default_size if fault.size is None else fault.size
    return Episode(fault.name, target, start_s, start_s + duration_s, size)
