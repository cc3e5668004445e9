"""The files that the first release wrote, and ways to compare with them."""

import gzip
import json
from pathlib import Path

from rackwatch.core import frames
from rackwatch.core.records import to_json

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
START_MS = 1_767_225_600_000

# These rules have been rewritten since, so their figures may differ, and they may be this late.
REWRITTEN = {
    "gpu.cooling_degraded",
    "gpu.thermal_throttle",
    "coolant.inferred",
    "coolant.low_flow",
    "coolant.hydraulics",
    "coolant.temperature",
    "coolant.anomaly",
}
LATER_MS = 60_000


def unzipped(name):
    return gzip.decompress((V1 / name).read_bytes())


def decoded(data):
    """Frames end to end, none of which may be refused."""
    result = frames.Decoder().decode(frames.cut(data))
    assert result.refused == {}
    return result


def as_json(record):
    return json.loads(to_json(record))


def body_of_control_record(line):
    """Read without Rackwatch's help."""
    return json.loads(line.split(b" ", 2)[2])


def cut_to(old, new):
    """`new` without the keys that `old` lacks, since a later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [cut_to(*pair) for pair in zip(old, new, strict=True)]
    return new
