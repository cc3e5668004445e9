"""What a leak detector's resource says: dry, wet, or that it cannot tell."""

import math
from collections.abc import Collection
from enum import Enum, auto

from rackwatch.collectors.sources.redfish.documents import health, state
from rackwatch.core.connections.redfish_documents import Document, text

# NVIDIA's firmware calls a broken sensor Critical, as it does a wet one, but also Degraded.
_OUT_OF_ORDER = ("Degraded", "Disabled", "StandbyOffline", "UnavailableOffline")


class Said(Enum):
    """One resource's word on one detector."""

    DRY = auto()
    WET = auto()
    TRIPPED = auto()  # Wet or broken: it gives no `Status.State` to tell which.
    FAILED = auto()
    EMPTY = auto()  # There is no detector in this place, or it gives no state.
    NOTHING = auto()  # No reply, or the detector is still starting.


def said_by(detector: Document) -> Said:
    working, word = state(detector), text(detector, "DetectorState")
    if word == "Unavailable" or working in _OUT_OF_ORDER or detector.get("Enabled") is False:
        return Said.FAILED
    if word in ("Warning", "Critical"):
        return {"": Said.TRIPPED, "Absent": Said.FAILED}.get(working, Said.WET)
    if word == "OK" and working != "Absent":
        return Said.DRY
    if "DetectorState" not in detector and working == "Enabled" and health(detector) >= 0:
        return Said.WET if health(detector) else Said.DRY  # Early firmware gives only the health.
    is_empty = working == "Absent" or "DetectorState" in detector
    return Said.EMPTY if is_empty and working not in ("Starting", "Updating") else Said.NOTHING


def metrics(words: Collection[Said], was_fitted: bool) -> dict[str, float]:
    """One detector, from every place that shows it. One that has failed is never dry."""
    answers = bool({Said.DRY, Said.WET, Said.TRIPPED}.intersection(words))
    failed = Said.FAILED in words or (was_fitted and Said.EMPTY in words and not answers)
    if failed:
        return {"leak": 1 if Said.WET in words else math.nan, "leak_detector_failed": 1}
    if answers:
        return {"leak": Said.WET in words or Said.TRIPPED in words, "leak_detector_failed": 0}
    return {"leak": math.nan, "leak_detector_failed": math.nan}
