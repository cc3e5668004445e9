"""From the few resources that matter, one device's metrics."""

import math
from collections.abc import Callable, Mapping, Sequence

from rackwatch.collectors.sources.redfish.documents import (
    coolant_reading,
    excerpt,
    health,
    number,
    sensor_reading,
    state,
)
from rackwatch.core.connections.redfish_documents import Document, Get, section, text

Values = dict[str, float]


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


# Each metric's property, and how several connectors' readings come to one.
_CONNECTOR: dict[str, tuple[str, Callable[[Sequence[float]], float]]] = {
    "flow_lpm": ("FlowLitersPerMinute", sum),
    "supply_temperature_c": ("SupplyTemperatureCelsius", max),
    "return_temperature_c": ("ReturnTemperatureCelsius", max),
    "supply_pressure_kpa": ("SupplyPressurekPa", _mean),
    "return_pressure_kpa": ("ReturnPressurekPa", _mean),
    "pressure_drop_kpa": ("DeltaPressurekPa", max),
    "heat_removed_kw": ("HeatRemovedkW", sum),
    "valve_position_pct": ("ValvePositionPercent", _mean),
}
_LINK_STATES = {"LinkUp": 1.0, "LinkDown": 0.0, "NoLink": 0.0, "Starting": 0.0, "Training": 0.0}
_LEVELS = {"OK": 0.0, "Warning": 1.0, "Critical": 2.0}


def loop(get: Get, paths: Sequence[str]) -> Values:
    """Connectors as one. A sum that lacks a term is unknown, or a lost reply would be lost flow."""
    documents = [get(path) for path in paths]
    fitted = [each for each in documents if state(each) != "Absent"]
    # A closed valve adds no flow, and what stands behind it says nothing of the open ones' coolant.
    flowing = [each for each in fitted if state(each) != "Disabled"]
    values = {}
    for metric, (key, merge) in _CONNECTOR.items():
        having = [each for each in flowing or fitted if key in each]
        if merge is sum:  # A supply pipe and its return pipe carry the same coolant.
            having = [c for c in having if c.get("CoolantConnectorType") != "Return"] or having
        readings = [excerpt(get, each, key) for each in having]
        known = [reading for reading in readings if not math.isnan(reading)]
        whole = all(documents) and len(known) == len(readings)
        values[metric] = merge(known) if known and (whole or merge is not sum) else math.nan
    if fitted and not flowing:
        values["flow_lpm"] = 0  # Its meter may give null, or its last reading.
    return values


def unit(get: Get, path: str, connectors: Sequence[str]) -> Values:
    return loop(get, connectors) | {"health": health(get(path))}


def pump(get: Get, path: str) -> Values:
    document = get(path)
    return {
        "speed_pct": excerpt(get, document, "PumpSpeedPercent"),
        "failed": min(health(document), 1),
    }


def reservoir(get: Get, path: str) -> Values:
    document = get(path)
    return {
        "fluid_level_pct": excerpt(get, document, "FluidLevelPercent"),
        "fluid_level_status": _LEVELS.get(text(document, "FluidLevelStatus"), math.nan),
    }


def _has_failed(supply: Document) -> bool:
    return health(supply) > 0 or text(supply, "LineInputStatus") in ("LossOfInput", "OutOfRange")


def shelf(get: Get, metrics_path: str, supply_paths: Sequence[str]) -> Values:
    metrics, supplies = get(metrics_path), [get(path) for path in supply_paths]
    fitted = [each for each in supplies if each and state(each) != "Absent"]
    failed = sum(map(_has_failed, fitted))
    all_known = bool(supplies) and all(supplies)
    return {
        "power_kw": excerpt(get, metrics, "PowerWatts") / 1000,
        "load_pct": excerpt(get, metrics, "PowerLoadPercent"),
        "energy_kwh_total": excerpt(get, metrics, "EnergykWh"),
        "temperature_c": excerpt(get, metrics, "TemperatureCelsius"),
        "supplies": len(fitted) if all_known else math.nan,
        "supplies_failed": failed if all_known or failed else math.nan,
    }


def port(get: Get, path: str, metrics_path: str) -> Values:
    document, metrics = get(path), get(metrics_path)
    frames = section(metrics, "Networking")
    turned_off = document.get("InterfaceEnabled") is False or document.get("Enabled") is False
    up = math.nan if turned_off else _LINK_STATES.get(text(document, "LinkStatus"), math.nan)
    return {
        "up": up,
        "rate_gbps": number(document, "CurrentSpeedGbps") if up == 1 else math.nan,
        "tx_bytes_total": number(metrics, "TXBytes"),
        "rx_bytes_total": number(metrics, "RXBytes"),
        "rx_errors_total": number(metrics, "RXErrors"),
        "tx_packets_total": number(frames, "TXFrames"),
        "rx_packets_total": number(frames, "RXFrames"),
        "tx_discards_total": number(frames, "TXDiscards"),
        "tx_pauses_total": _total(frames, "TXPauseXOFFFrames", "TXPFCFrames"),
        "rx_pauses_total": _total(frames, "RXPauseXOFFFrames", "RXPFCFrames"),
    }


def _total(document: Document, *keys: str) -> float:
    counts = [number(document, key) for key in keys if key in document]
    return sum(counts) if counts else math.nan


def coolant_metric(sensor: Document) -> str | None:
    """What a chassis's lone sensor measures, if that is the coolant."""
    kind = text(sensor, "ReadingType")
    if kind in ("LiquidFlowLPM", "LiquidFlow"):
        return "flow_lpm"
    side = {"LiquidInlet": "supply", "LiquidOutlet": "return"}.get(text(sensor, "PhysicalContext"))
    if side and kind == "Temperature":
        return f"{side}_temperature_c"
    return f"{side}_pressure_kpa" if side and kind.startswith("Pressure") else None


def coolant_sensors(get: Get, paths: Mapping[str, str]) -> Values:
    return {metric: coolant_reading(get(path)) for metric, path in paths.items()}


def other_sensors(get: Get, paths: Mapping[str, str]) -> Values:
    return {name: sensor_reading(get(path)) for name, path in paths.items()}
