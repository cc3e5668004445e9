"""What a detector remembers of jobs. It is part of the checkpoint."""

from dataclasses import dataclass, field

from rackwatch.core.findings import Finding
from rackwatch.core.job_summaries import JobSummary, Packed
from rackwatch.models.engine.hysteresis import Episode


@dataclass(slots=True)
class Part:
    """One partition's share of a job."""

    reached_s: int  # The latest beat that it has told of.
    heard_tick: int
    gpus: tuple[str, ...] = ()  # As of the last of its beats that was judged.


@dataclass(slots=True)
class Trouble:
    """A run of bad beats on one target, and its finding once there is one."""

    episode: Episode
    finding: Finding | None = None


@dataclass(slots=True)
class Job:
    """A job that is judged here."""

    parts: dict[int, Part] = field(default_factory=dict)  # By partition.
    waiting: dict[int, dict[int, JobSummary]] = field(default_factory=dict)  # By beat, partition.
    judged_s: int = 0
    gpus: tuple[str, ...] = ()  # Its ranks.
    racks: dict[str, str] = field(default_factory=dict)
    left_s: dict[str, int] = field(default_factory=dict)  # When ranks have lately dropped out.
    columns: dict[str, Packed] = field(default_factory=dict)  # A number for each rank.
    numbers: dict[str, float] = field(default_factory=dict)
    troubles: dict[str, dict[str, Trouble]] = field(default_factory=dict)  # By rule and target.


@dataclass(slots=True)
class JobMemory:
    """The jobs that a detector summarises, and those that it judges."""

    beat_s: int = 0  # The end of the last beat that was summarised.
    told: list[str] = field(default_factory=list)  # The jobs that had GPUs in it.
    judged: dict[str, Job] = field(default_factory=dict)
