"""Decides which device and metric each labelled series is."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rackwatch.collectors.formats.series import Identity, Series, identify, owner_name
from rackwatch.core.aliases import Alias, Aliases, aliases, normalised
from rackwatch.core.devices import PLANT_KINDS, DeviceKind, gpu_name
from rackwatch.core.records import MAX_NAME_LENGTH, Gpu


@dataclass(frozen=True)
class Naming:
    """What to call the things that series leave unnamed, or name in their own way."""

    node: str
    overrides_node: bool = False  # `node` also replaces a host name, if the series have just one.
    rack: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)
    table: Aliases = field(default_factory=aliases)


@dataclass(frozen=True, slots=True)
class Place:
    """The device and the metric that one labelled series stands for."""

    kind: DeviceKind
    device: str
    alias: Alias | None  # The catalogue's metric, if the series is one.
    own_name: str
    identity: Identity  # With the node and the rack filled in.


def place(all_series: Sequence[Series], naming: Naming) -> list[Place]:
    """Series are placed together, because one's labels can fill the gaps in another's."""
    renamed = [_renamed(series, naming.renames) for series in all_series]
    identities = _with_nodes([identify(*series, naming.table) for series in renamed], naming)
    slots = _Slots(identities)
    return [
        _place(series, identity, slots, naming.table)
        for series, identity in zip(renamed, identities, strict=True)
    ]


def _renamed(series: Series, renames: Mapping[str, str]) -> Series:
    labels = {renames.get(label, label): value for label, value in series.labels.items()}
    return Series(renames.get(series.name, series.name), labels)


def _with_nodes(identities: list[Identity], naming: Naming) -> list[Identity]:
    at_address = {each.address: each.node for each in identities if each.address and each.node}
    nodes = [each.node or at_address.get(each.address, each.address) for each in identities]
    named = set(nodes) - {""}
    if len(named) == 1:
        nodes = [naming.node if naming.overrides_node else named.pop()] * len(nodes)
    return [
        replace(each, node=node or naming.node, rack=each.rack or naming.rack)
        for each, node in zip(identities, nodes, strict=True)
    ]


class _Slots:
    """Finds the device of a GPU that a series names by something other than its index."""

    def __init__(self, identities: Sequence[Identity]) -> None:
        self._devices: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()
        for each in identities:
            if each.gpu and each.gpu.index is not None:
                self._remember(each.node, each.gpu, each.device(each.node))

    def _remember(self, node: str, gpu: Gpu, device: str) -> str:
        self._taken.add(device)
        for name in filter(None, (gpu.uuid, gpu.pci, gpu.serial)):
            self._devices.setdefault((node, name), device)
        return device

    def device(self, identity: Identity, gpu: Gpu) -> str:
        node = identity.node
        if gpu.index is not None:
            return identity.device(node)
        for name in (gpu.uuid, gpu.pci, gpu.serial):
            if known := self._devices.get((node, name)):
                return known
        if gpu.pci:
            return self._remember(node, gpu, identity.device(node))
        names = (gpu_name(node, index) for index in itertools.count())
        return self._remember(node, gpu, next(name for name in names if name not in self._taken))


def _place(series: Series, identity: Identity, slots: _Slots, table: Aliases) -> Place:
    labels = dict(identity.other_labels)
    # A link's count is not its GPU's, and AMD's later partitions report zero for the whole card.
    is_part = any(normalised(label) in table.part_labels for label in labels)
    is_part |= series.labels.get("gpu_partition_id", "0") not in ("0", "NA", "")
    meanings = {} if is_part else _meanings(series, table)
    plant = identity.cdu or identity.rack or identity.node
    plant_kind = next((kind for kind in meanings if kind in PLANT_KINDS), None)
    names_plant = "node" not in series.labels and not {"rack", "cdu"}.isdisjoint(series.labels)
    kind: DeviceKind
    if identity.gpu:
        kind, device = "gpu", slots.device(identity, identity.gpu)
    elif plant_kind == "pump":
        number = owner_name(labels.pop("pump", "0")).removeprefix("pump")[:40]
        kind, device = "pump", f"{plant}/pump{number}"
    elif plant_kind and (names_plant or "host" not in meanings):
        # A rack's loop is often labelled with the CDU that feeds it as well.
        kind, device = plant_kind, identity.rack if "rack" in series.labels else plant
    elif names_plant and not identity.address:
        kind, device = "loop", identity.rack if "rack" in series.labels else plant
    else:
        kind, device = "host", identity.node
    return Place(kind, device, meanings.get(kind), _own_name(series.name, labels), identity)


def _meanings(series: Series, table: Aliases) -> dict[DeviceKind, Alias]:
    """The best for each kind. Where a label picks the meaning, the bare name has none."""
    found = table.metrics(series.name)
    picked = [alias for alias in found if alias.labels.keys() & series.labels.keys()]
    return {
        alias.kind: alias
        for alias in reversed(picked or found)
        if alias.labels.items() <= series.labels.items()
    }


def _own_name(name: str, labels: Mapping[str, str]) -> str:
    if labels:
        name += "{" + ",".join(f"{label}={value}" for label, value in sorted(labels.items())) + "}"
    name = "".join(letter if letter >= " " else " " for letter in name)
    if len(name) <= MAX_NAME_LENGTH:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]
    return f"{name[: MAX_NAME_LENGTH - len(digest) - 1]}~{digest}"
