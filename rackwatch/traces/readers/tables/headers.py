"""What one column's header says: a role, or a metric with its unit and perhaps its device."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from rackwatch.collectors.formats.prometheus import parse_series_name
from rackwatch.core.aliases import Alias, aliases, normalised
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind
from rackwatch.traces.readers.tables.units import Unit, split_unit, unit_of

NAMELESS = "value"  # Stands for the metric where a legend gives only the device.

_OWN_ROLES = ("kind", "device")
_GPU_IN_LEGEND = re.compile(r"(.*)(?<![a-z0-9])gpu[\s_:#=-]*(\d{1,3})(?![a-z0-9])(.*)", re.I)
_BRACKETS = re.compile(r"\s*[\[(].*")
_SEPARATORS = " \t-_:/|,.="


@dataclass(frozen=True)
class Meaning:
    """The catalogued metric that a header names, with its stated unit and the one wanted."""

    alias: Alias
    stated: Unit | None
    wanted: Unit | None


@dataclass(frozen=True)
class Header:
    """One column's heading, taken apart into a name, labels and perhaps a device."""

    name: str  # Empty for a column to leave out.
    labels: Mapping[str, str] = field(default_factory=dict)
    device: tuple[tuple[str, str], ...] = ()  # Roles and their values.
    unit: Unit | None = None  # From the name that --column replaced.

    @property
    def stated(self) -> Unit | None:
        return self.unit or split_unit(self.name)[1]

    def role(self) -> tuple[str, int] | None:
        if self.device:
            return None
        if normalised(self.name) in _OWN_ROLES:
            return normalised(self.name), 0
        if found := aliases().role(self.name) or aliases().label(self.name):
            return found[0], found[1] if aliases().role(self.name) else 1000 + found[1]
        found = aliases().role(_BRACKETS.sub("", split_unit(self.name)[0]))
        return found if found and found[0] == "time" else None

    def meaning(self, kind: DeviceKind) -> Meaning | None:
        """The catalogued metric that this is for such a device."""
        return next((each for each in self._meanings() if each.alias.kind == kind), None)

    def is_metric(self) -> bool:
        return bool(self._meanings())

    def _meanings(self) -> list[Meaning]:
        found = _meanings(self.name, self.unit)
        return [each for each in found if each.alias.applies(dict(self.labels))]

    def has_odd_unit(self) -> bool:
        """Whether only what is in its brackets keeps this from being a catalogued metric."""
        bare = Header(_BRACKETS.sub("", self.name))
        return bare.is_metric() and not self.is_metric()

    def is_known(self) -> bool:
        return bool(self.device or self.role() or self.is_metric())


@lru_cache(maxsize=4096)
def _meanings(header: str, given: Unit | None) -> tuple[Meaning, ...]:
    stem, suffix = split_unit(header)
    stated, found = given or suffix, []
    for name in dict.fromkeys((header, stem, split_unit(stem)[0])):
        for alias in aliases().metrics(name):
            if alias.combine or alias.equals is not None:  # A column is read alone, as it stands.
                continue
            wanted = unit_of(CATALOGUE[alias.kind][alias.metric])
            if name == header and not given and not name.endswith(("]", ")")):
                found.append(Meaning(alias, None, wanted))  # The mapping knows this name's unit.
            elif stated is None or (wanted and stated.quantity == wanted.quantity):
                found.append(Meaning(alias, stated, wanted))
    return tuple(found)


def parse_header(text: str, renames: Mapping[str, str], *, legends: bool = True) -> Header:
    """`legends` allows for a device in the header, where the rows do not name one."""
    header = _renamed(Header(text), renames)
    if header.role() or header.is_metric():
        return header
    if "{" in header.name and (series := parse_series_name(header.name)):
        return _renamed(_from_series(*series), renames)
    if legends and (legend := _from_legend(header.name)):
        return _renamed(legend, renames)
    return header


def _renamed(header: Header, renames: Mapping[str, str]) -> Header:
    stem, stated = split_unit(header.name)
    for name in (header.name, stem):
        for theirs, ours in renames.items():
            if normalised(theirs) == normalised(name):
                stated = split_unit(ours)[1] if ours.endswith(("]", ")")) else stated
                return replace(header, name="" if ours == "-" else ours, unit=stated)
    return header


def _from_series(name: str, labels: dict[str, str]) -> Header:
    roles: dict[str, str] = {}
    ranked = [(found, label) for label in labels if (found := aliases().label(label))]
    for (role, _), label in sorted(ranked):
        if labels[label]:
            roles.setdefault(role, labels[label])
    parts = [f"{k}={v}" for k, v in labels.items() if normalised(k) in aliases().part_labels]
    name = (name or NAMELESS) + (f"{{{','.join(parts)}}}" if parts else "")
    return Header(name, labels, tuple(roles.items()))


def _from_legend(text: str) -> Header | None:
    """`n1 GPU 0`, `gpu0_temp`, `n1/gpu0 power_w`, `r01 flow_lpm` or just `0`."""
    if re.fullmatch(r"\d{1,2}", text):
        return Header(NAMELESS, device=(("gpu", text),))
    if match := _GPU_IN_LEGEND.fullmatch(text):
        gpu = ("gpu", match[2])
        before, after = (part.strip(_SEPARATORS) for part in (match[1], match[3]))
        rest = f"{before} {after}".strip()
        if Header(rest).is_metric():
            return Header(rest, device=(gpu,))
        node, name = _owner_and_metric(rest) or (before, after)
        if not node and re.fullmatch(r"\(?[\w.-]*\d[\w.-]*\)?", name):
            node, name = name.strip("()"), ""
        return Header(name or NAMELESS, device=(("node", node), gpu) if node else (gpu,))
    if (found := _owner_and_metric(text)) and re.search(r"\d", found[0]) and "_" in found[1]:
        owner, name = found
        role = "rack" if not Header(name).meaning("gpu") else "gpu" if owner.isdigit() else "node"
        return Header(name, device=((role, owner),))
    return None


def _owner_and_metric(text: str) -> tuple[str, str] | None:
    first, _, after = text.partition(" ")
    before, _, last = text.rpartition(" ")
    for owner, name in ((first, after), (last, before)):
        if Header(name := name.strip(_SEPARATORS)).is_metric():
            return owner.strip(_SEPARATORS + "()"), name
    return None
