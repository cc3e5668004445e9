"""The telemetry that is not samples, and the JSON form that all records share."""

from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from rackwatch.core.blocks import Block
from rackwatch.core.errors import InputError
from rackwatch.core.times import LATEST_MS

MAX_NAME_LENGTH = 255
CLEARED = "operator.cleared"  # The code of the event that tells of an accepted `clear`.

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f]+$")]
TimeMs = Annotated[int, Field(ge=0, le=LATEST_MS)]

# Where a job's nodes differ, the first of these is the job's. `node_failed` is this node's failure,
# `peer_failed` another's, and `ended` says that nobody has told how.
JobState = Literal[
    "running", "node_failed", "peer_failed", "out_of_memory", "failed",
    "timed_out", "preempted", "cancelled", "completed", "ended",
]  # fmt: skip

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened at an instant, such as `xid.79`. docs/formats.md lists the codes."""

    time_ms: TimeMs
    device: Name
    code: Name
    text: str = ""
    details: dict[str, str] = field(default_factory=dict)
    count: Annotated[int, Field(ge=1, lt=2**32)] = 1  # Like occurrences that this stands for.


@dataclass(frozen=True, slots=True)
class Gpu:
    """A GPU's names. Whatever the source does not know is left empty."""

    index: Annotated[int, Field(ge=0)] | None = None
    pci: str = ""  # As `devices.pci_address` spells it.
    uuid: str = ""
    serial: str = ""
    model: str = ""
    firmware: str = ""  # The VBIOS version, or its like.

    @property
    def bare_uuid(self) -> str:
        """As it is the same from every tool."""
        return self.uuid.lower().removeprefix("gpu-")


@dataclass(frozen=True, slots=True)
class Allocation:
    """One run of a job on one node, or one pod, as the scheduler lists it."""

    job: Name
    start_ms: TimeMs
    gpus: tuple[int, ...]  # Their indexes, or one of the other keys of `jobs.Jobs`.
    aliases: tuple[Name, ...] = ()  # What the node may call it, such as its pod's name.
    user: str = ""  # On Kubernetes, the namespace.
    state: JobState = "running"
    end_ms: TimeMs | None = None  # None while it runs.
    node_count: Annotated[int, Field(ge=1, lt=2**32)] = 1  # Of the whole job.

    @property
    def run(self) -> tuple[str, int, tuple[str, ...]]:
        """What tells it from the node's others. A job that is requeued keeps its id."""
        return self.job, self.start_ms, self.aliases


@dataclass(frozen=True, slots=True)
class Inventory:
    """What one source knows of a node. It adds to what is known and never removes a GPU."""

    time_ms: TimeMs
    node: Name
    gpus: tuple[Gpu, ...] = ()
    boot_id: str = ""
    driver: str = ""
    rack: str = ""  # Counts only for a node that the site file does not place.
    # All the jobs or pods on the node now, by GPU index. None if this source cannot tell.
    jobs: dict[int, tuple[Name, ...]] | None = None
    jobs_cover: tuple[int, ...] = ()  # If any, `jobs` tells of these GPUs alone.
    # From the scheduler: all that runs on the node now, and what has newly ended there.
    allocations: tuple[Allocation, ...] | None = None

    @property
    def tells_jobs(self) -> bool:
        return self.jobs is not None or self.allocations is not None


@dataclass(frozen=True, slots=True)
class Tick:
    """The service's clock, written into the log so that detectors need not read one."""

    time_ms: TimeMs


Item = Block | Event | Inventory | Tick


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def to_json(record: object) -> bytes:
    shape: Any = type(record)
    return _adapter(shape).dump_json(record)


def from_json(shape: type[T], text: bytes | str) -> T:
    key: Any = shape
    try:
        record: T = _adapter(key).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, (shape.__name__.strip("_").lower(), *first["loc"])))
        raise InputError(f"{place}: {first['msg']}") from None
    return record
