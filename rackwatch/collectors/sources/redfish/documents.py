"""What a Redfish resource says of its equipment: its name, its health and its readings."""

import math
from typing import Any

from rackwatch.collectors.formats.series import owner_name
from rackwatch.core.connections.redfish_documents import Document, Get, section, text

_HEALTH = {"OK": 0.0, "Warning": 1.0, "Critical": 2.0}
# From a sensor's unit to the catalogue's. `LiquidFlow` and `Pressure` are deprecated types.
_SCALES = {"L/s": 60, "LiquidFlow": 60, "Pa": 0.001, "Pressure": 0.001, "PressurePa": 0.001}


def number(document: Document, key: str) -> float:
    found: Any = document.get(key)
    return float(found) if type(found) in (int, float) and abs(found) < 1e300 else math.nan


def id_of(path: str) -> str:
    """A resource's id, which is the last step of its path, fit for a device's name."""
    return owner_name(path.rstrip("/").rpartition("/")[2])[:70]


def titled(noun: str, identifier: str) -> str:
    """`pump1`, from `1` or from `Pump1`."""
    if identifier.lower().startswith(noun):
        return noun + identifier[len(noun) :]
    return noun + ("" if identifier[:1].isdigit() else "-") + identifier


def state(document: Document) -> str:
    return text(section(document, "Status"), "State")


def health(document: Document) -> float:
    """0 for OK, 1 for Warning, 2 for Critical. BMCs call an empty slot Critical too."""
    said = text(section(document, "Status"), "Health")
    return math.nan if state(document) == "Absent" else _HEALTH.get(said, math.nan)


def sensor_reading(sensor: Document) -> float:
    if state(sensor) in ("Absent", "Disabled", "UnavailableOffline"):
        return math.nan
    return number(sensor, "Reading")


def coolant_reading(sensor: Document) -> float:
    """A flow in L/min, a pressure in kPa."""
    unit = text(sensor, "ReadingUnits") or text(sensor, "ReadingType")
    return sensor_reading(sensor) * _SCALES.get(unit, 1)


def excerpt(get: Get, document: Document, key: str) -> float:
    """A reading that a resource copies from a sensor, or the sensor's if it only points there."""
    copied = section(document, key)
    if "Reading" not in copied and (source := text(copied, "DataSourceUri")):
        return coolant_reading(get(source))
    return number(copied, "Reading")
