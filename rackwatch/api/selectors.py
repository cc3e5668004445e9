"""Stored telemetry under Prometheus's names and labels, and the matchers that choose among it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from rackwatch.core.devices import DEVICE_KINDS, DeviceKind, owner_of
from rackwatch.core.errors import InputError
from rackwatch.core.topology import Topology

NAME = "__name__"
PLACE_LABELS = ("node", "rack", "cdu")
DEVICE_LABELS = (*PLACE_LABELS, "device", "gpu")
RESOLUTION = "resolution"

_PREFIX = "rackwatch_"
_OUR_NAME = re.compile(rf"{_PREFIX}({'|'.join(DEVICE_KINDS)})_(\w+)", re.ASCII)
_SCRAPE_LABELS = ("job", "instance")
_RESERVED = {*DEVICE_LABELS, *_SCRAPE_LABELS, RESOLUTION, "metric"}
_LABELLED = re.compile(r"([^{]+)\{([A-Za-z]\w*=.*)\}", re.ASCII)
_BETWEEN_LABELS = re.compile(r",(?=[A-Za-z]\w*=)", re.ASCII)
_GPU_PART = re.compile(r"gpu([0-9]+)")

T = TypeVar("T")
Labels = dict[str, str]


class Matcher(NamedTuple):
    """A condition on one label. A series that lacks the label has it empty."""

    label: str
    value: str
    is_regex: bool = False
    is_negated: bool = False

    @property
    def is_exact(self) -> bool:
        return not self.is_regex and not self.is_negated

    def accepts(self, values: Sequence[str]) -> list[bool]:
        """Arrow's expressions are RE2's, as Prometheus's are, so none can take long."""
        if not self.is_regex:
            return [(value == self.value) != self.is_negated for value in values]
        try:
            found = pc.match_substring_regex(pa.array(values, pa.string()), f"^(?s:{self.value})$")
        except pa.ArrowInvalid as error:
            raise InputError(f"the matcher on {self.label!r}: {str(error)[:200]}") from None
        return [each != self.is_negated for each in found.to_pylist()]


def matching(matchers: Iterable[Matcher], labelled: Mapping[T, Labels]) -> list[T]:
    """The keys whose labels satisfy every matcher."""
    keys = list(labelled)
    for matcher in matchers:
        values = [labelled[key].get(matcher.label, "") for key in keys]
        keys = list(compress(keys, matcher.accepts(values)))
    return keys


def is_ours(matchers: Sequence[Matcher]) -> bool:
    """Whether it asks for stored telemetry by name, so that `{node="n1"}` does not read it all."""
    if any(each.is_exact and each.value and each.label in _SCRAPE_LABELS for each in matchers):
        return False
    return any(
        _PREFIX in each.value if each.is_regex else _OUR_NAME.fullmatch(each.value)
        for each in matchers
        if each.label == NAME and not each.is_negated
    )


def exactly(matchers: Iterable[Matcher]) -> Labels:
    """The labels that they require one value of."""
    return {each.label: each.value for each in matchers if each.is_exact and each.value}


def metric_named(name: str) -> list[tuple[DeviceKind, str]]:
    """The kind and the metric that the name stands for, if it is one of ours."""
    match = _OUR_NAME.fullmatch(name)
    return [(kind, match[2]) for kind in DEVICE_KINDS if match and match[1] == kind]


def metric_labels(kind: DeviceKind, metric: str) -> Labels:
    """A metric from outside the catalogue may have labels of its own: `fan_rpm{side=left}`."""
    name, labels = metric, {}
    if labelled := _LABELLED.fullmatch(metric):
        name = labelled[1]
        for label, _, value in (each.partition("=") for each in _BETWEEN_LABELS.split(labelled[2])):
            labels[f"exported_{label}" if label in _RESERVED else label] = value
    legal = re.sub(r"\W", "_", name, flags=re.ASCII)
    if legal != name:  # Two metrics must not become one series.
        labels["metric"] = name
    return {NAME: f"{_PREFIX}{kind}_{legal}", **labels}


def device_labels(
    device: str, kind: DeviceKind, topology: Topology, said_racks: Mapping[str, str]
) -> Labels:
    """`said_racks` has the racks that nodes' own telemetry names."""
    place = topology.place(device, kind, said_racks.get(owner_of(device), ""))
    gpu = _GPU_PART.fullmatch(device.partition("/")[2])
    labels = {"device": device, "node": place.node, "rack": place.rack, "cdu": place.cdu}
    return labels | {"gpu": gpu[1] if gpu else ""}
