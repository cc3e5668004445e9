"""The telemetry that is not samples, and the JSON form that all records share."""

from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from rackwatch.core.blocks import Block
from rackwatch.core.errors import InputError
from rackwatch.core.times import LATEST_MS

MAX_NAME_LENGTH = 255
CLEARED = "operator.cleared"  # The code of the event that tells of an accepted `clear`.

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f]+$")]
TimeMs = Annotated[int, Field(ge=0, le=LATEST_MS)]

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
