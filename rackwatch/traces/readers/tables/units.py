"""Units as people and tools spell them, in headers and in cells."""

import re
from dataclasses import dataclass

from rackwatch.core.arrays import Floats
from rackwatch.core.catalogue import Metric


@dataclass(frozen=True, slots=True)
class Unit:
    """A unit of measure, as a size and a zero that convert it to others of its quantity."""

    quantity: str
    size: float
    zero: float = 0  # The reading at which the quantity's first unit reads 0.

    def convert(self, values: Floats, to: "Unit") -> Floats:
        if self == to:
            return values
        return (values - self.zero) * self.size / to.size + to.zero


# Memory is counted in powers of two, whatever the tool calls them; rates in powers of ten.
_SIZES: dict[str, dict[str, float]] = {
    "temperature": {"c celsius degc": 1},
    "power": {"mw milliwatts": 1, "w watt watts": 1e3, "kw kilowatts": 1e6, "MW": 1e9},
    "energy": {"mj millijoules": 1, "j joules": 1e3, "kj": 1e6, "wh": 3.6e6, "kwh": 3.6e9},
    "frequency": {"hz hertz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    "share": {"% pct percent percentage": 1, "ratio": 100},
    "size": {"b bytes": 1, "kib kb": 2**10, "mib mb": 2**20, "gib gb": 2**30, "tib tb": 2**40},
    "rate": {"b/s": 1, "kb/s": 1e3, "mb/s": 1e6, "gb/s": 1e9}
    | {"kib/s": 2**10, "mib/s": 2**20, "gib/s": 2**30},
    "flow": {"l/min lpm l/m": 1, "l/s lps": 60, "l/h lph": 1 / 60, "m3/h m³/h": 1000 / 60}
    | {"gpm gal/min": 3.785411784},
    "pressure": {"pa": 1, "mbar hpa": 100, "kpa": 1e3, "bar barg": 1e5, "mpa": 1e6}
    | {"psi psig psid": 6894.757293},
    "time": {"ns": 1, "us µs μs": 1e3, "ms millis": 1e6, "s sec secs seconds": 1e9}
    | {"min mins minutes": 6e10},
}
_UNITS = {
    spelling: Unit(quantity, size)
    for quantity, sizes in _SIZES.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}
_UNITS |= dict.fromkeys(("f", "fahrenheit", "degf"), Unit("temperature", 5 / 9, 32))
_UNITS["kelvin"] = Unit("temperature", 1, 273.15)

_BRACKETED = re.compile(r"(.*\S)\s*[\[(]([^\[\]()]+)[\])]")
_SUFFIXES = (re.compile(r"(.+)[\s_]([^\W_]+_[^\W_]+)"), re.compile(r"(.+)[\s_]([^\s_]+)"))


def unit(text: str) -> Unit | None:
    text = re.sub(r"[\s°º\ufffd]", "", text.replace("℃", "C").replace("℉", "F"))
    return _UNITS.get(text) or _UNITS.get(text.lower().replace("_", "/"))


def unit_of(metric: Metric) -> Unit | None:
    return unit("ratio" if metric.name.endswith("_ratio") else metric.unit)


def split_unit(header: str) -> tuple[str, Unit | None]:
    """`power.draw [W]`, `Flow (GPM)` or `temp_f` as a name and a unit."""
    if match := _BRACKETED.fullmatch(header):
        if found := unit("kelvin" if match[2] == "K" else match[2]):
            return match[1], found
        return header, None
    for suffix in _SUFFIXES:
        # `_min` is a minimum, and capitals in a name say nothing about milli and mega.
        match = suffix.fullmatch(header)
        if match and match[2].lower() != "min" and (found := unit(match[2].lower())):
            return match[1], found
    return header, None
