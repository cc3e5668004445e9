"""What one detector tells another of a job, since a job spans partitions of the log."""

import base64
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from rackwatch.core.arrays import Floats
from rackwatch.core.records import Name, TimeMs

BEAT_S = 30

# The columns of a summary: means over one beat. A `busy_` one leaves out the idle moments.
READINGS = (
    "power_w",
    "utilization_pct",
    "sm_active_ratio",
    "tensor_active_ratio",
    "power_limit_w",
    "busy_w",
    "busy_mhz",
    "busy_locked",  # The share of readings with that clock event reason.
    "busy_capped",
    "swing_w",  # The standard deviation of the power.
    "age_s",  # Not zero if the GPU sent no power in this beat, and these are from an earlier one.
)


def _unpack(text: object) -> Floats:
    if not isinstance(text, str):
        raise ValueError("should be base64 text")
    return np.frombuffer(base64.b64decode(text, validate=True), "<f8").copy()


def _pack(numbers: Floats) -> str:
    return base64.b64encode(numbers.astype("<f8", copy=False).tobytes()).decode()


# An array that JSON carries as its bytes, flattened, so that NaN survives.
Packed = Annotated[Floats, PlainValidator(_unpack), PlainSerializer(_pack)]


@dataclass(frozen=True, slots=True, eq=False)
class JobSummary:
    """One beat of those of a job's GPUs that one detector sees. With none, the job has left it."""

    time_ms: TimeMs  # The end of the beat. Live, it is by the service's clock.
    job: Name
    gpus: tuple[Name, ...] = ()
    readings: Packed = field(default_factory=lambda: np.zeros(0))  # `READINGS` for each GPU.
    racks: dict[str, str] = field(default_factory=dict)  # As nodes have reported them.
    partition: int = 0

    def __post_init__(self) -> None:
        if self.readings.size != len(self.gpus) * len(READINGS):
            raise ValueError(f"each GPU needs {len(READINGS)} readings")
