"""Decides which device and metric each labelled series is."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.series import (
    Identity,
    Series,
    identify,
    is_later_partition,
    jobs_of,
    owner_name,
)
from rackwatch.core.aliases import COMBINED_RANK, Alias, Aliases, aliases, normalised
from rackwatch.core.devices import PLANT_KINDS, DeviceKind
from rackwatch.core.records import MAX_NAME_LENGTH

# Each MIG slice reports its own share of these. Other readings are the whole GPU's, repeated.
_SLICED = ("memory_used_mib", "memory_free_mib", "memory_total_mib")
_SLICE_COUNT = Alias("gpu", "mig_instances", 1, {}, COMBINED_RANK, combine="count")


@dataclass(frozen=True)
class Naming:
    """What to call the things that series leave unnamed, or name in their own way."""

    node: str
    overrides_node: bool = False  # `node` also replaces a host name, if the series have just one.
    rack: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)
    table: Aliases = field(default_factory=aliases)
    # Whether a query may have left some GPUs out. None: if the labels show a Prometheus server.
    may_be_filtered: bool | None = None


@dataclass(frozen=True, slots=True)
class Place:
    """The device and the metric that one labelled series stands for."""

    kind: DeviceKind
    device: str  # Empty for a GPU, whose number is settled at its first reading.
    series: Series
    identity: Identity  # With the node and the rack filled in.
    own_name: str
    alias: Alias | None  # The catalogue's metric, if the series is one.
    shares: tuple[Alias, ...]  # The catalogue's metrics that the series is a part of.
    part: str  # Series that repeat one part have this alike.
    is_kept: bool  # False if it is only a share.
    jobs: tuple[str, ...]


def place(all_series: Sequence[Series], naming: Naming, hosts: HostNames) -> list[Place]:
    renamed = [_renamed(series, naming.renames) for series in all_series]
    identities = [identify(*series, naming.table) for series in renamed]
    return [
        _place(series, replace(each, node=node, rack=each.rack or naming.rack), naming.table)
        for series, each, node in zip(renamed, identities, hosts.nodes(identities), strict=True)
    ]


def _renamed(series: Series, renames: Mapping[str, str]) -> Series:
    if not renames:
        return series
    labels = {renames.get(label, label): value for label, value in series.labels.items()}
    return Series(renames.get(series.name, series.name), labels)


def _place(series: Series, identity: Identity, table: Aliases) -> Place:
    labels = dict(identity.other_labels)
    found = _meanings(series, table)
    is_port = {"device", "port"} <= labels.keys() and any(each.kind == "link" for each in found)
    # A link's count is not its GPU's, and AMD's later partitions report zero for the whole card.
    is_part = not is_port and any(normalised(label) in table.part_labels for label in labels)
    if is_part or is_later_partition(series.labels):
        found = []
    meanings = {alias.kind: alias for alias in reversed(found) if not alias.combine}
    plant = identity.cdu or identity.rack or identity.node
    plant_kind = next((kind for kind in meanings if kind in PLANT_KINDS), None)
    # A rack's loop is often labelled with the CDU that feeds it as well.
    loop = ("rack" in series.labels and identity.rack) or plant
    names_plant = "node" not in series.labels and not {"rack", "cdu"}.isdisjoint(series.labels)
    kind: DeviceKind
    if identity.gpu:
        kind, device = "gpu", ""
    elif is_port and identity.node:
        port = owner_name(f"{labels.pop('device')}:{labels.pop('port')}")[:40]
        kind, device = "link", f"{identity.node}/{port}"
    elif plant_kind == "pump":
        number = owner_name(labels.pop("pump", "0")).removeprefix("pump")[:40]
        kind, device = "pump", f"{plant}/pump{number}"
    elif plant_kind and (names_plant or "host" not in meanings):
        kind, device = plant_kind, loop
    elif not identity.node or (
        names_plant and not (identity.address or series.name.startswith("node_"))
    ):
        kind, device = "loop", loop
    else:
        kind, device = "host", identity.node
    part = own_name = _own_name(series.name, labels)
    alias, is_kept = meanings.get(kind), True
    shares = [each for each in found if each.combine and each.kind == kind]
    if kind == "gpu" and (mig_slice := series.labels.get("GPU_I_ID")):
        part = mig_slice  # Whatever its series' names, a slice counts once.
        shares.append(_SLICE_COUNT)
        if alias and alias.metric in _SLICED:
            shares.append(replace(alias, rank=COMBINED_RANK + alias.rank, combine="sum"))
            is_kept = False
    jobs = jobs_of(series.labels) if kind == "gpu" else ()
    return Place(
        kind, device, series, identity, own_name, alias, tuple(shares), part, is_kept, jobs
    )


def _meanings(series: Series, table: Aliases) -> list[Alias]:
    """The best first. Where a label picks the meaning, the bare name has none."""
    found = table.metrics(series.name)
    picked = [alias for alias in found if alias.labels.keys() & series.labels.keys()]
    return [alias for alias in picked or found if alias.applies(series.labels)]


def _own_name(name: str, labels: Mapping[str, str]) -> str:
    if labels:
        name += "{" + ",".join(f"{label}={value}" for label, value in sorted(labels.items())) + "}"
    name = "".join(letter if letter >= " " else " " for letter in name)
    if len(name) <= MAX_NAME_LENGTH:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]
    return f"{name[: MAX_NAME_LENGTH - len(digest) - 1]}~{digest}"
