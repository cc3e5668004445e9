"""Decides which device and metric each labelled series is.

A fleet's series are its few metrics times its many sets of labels. Python runs for each of those,
and not for each series.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from rackwatch.collectors.formats.host_names import HostNames
from rackwatch.collectors.formats.series import (
    Identity,
    Series,
    identify,
    is_later_partition,
    jobs_of,
    owner_name,
    sort_of,
)
from rackwatch.core.aliases import COMBINED_RANK, Alias, Aliases, aliases, normalised
from rackwatch.core.arrays import Ints, alike, numbered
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


class Origin(NamedTuple):
    """What one set of labels says, whichever series carries it."""

    labels: dict[str, str]
    identity: Identity  # With the node and the rack filled in.
    jobs: tuple[str, ...]


class Meaning(NamedTuple):
    """What a series is a reading of, whichever machine it is from."""

    name: str
    kind: DeviceKind
    ending: str  # Of a port's or a pump's name, after its owner's.
    own_name: str
    alias: Alias | None  # The catalogue's metric, if the series is one.
    shares: tuple[Alias, ...]  # The catalogue's metrics that the series is a part of.
    part: str  # Series that repeat one part have this alike.
    is_kept: bool  # False if it is only a share.


class Place(NamedTuple):
    """The device and the metric that one labelled series stands for."""

    origin: Origin
    meaning: Meaning

    @property
    def series(self) -> Series:
        return Series(self.meaning.name, self.origin.labels)

    @property
    def identity(self) -> Identity:
        return self.origin.identity

    @property
    def kind(self) -> DeviceKind:
        return self.meaning.kind

    @property
    def device(self) -> str:
        """Empty for a GPU, whose number is settled at its first reading."""
        said, kind = self.identity, self.kind
        if kind not in PLANT_KINDS:
            return "" if kind == "gpu" else said.node + self.meaning.ending
        # A rack's loop is often labelled with the CDU that feeds it as well.
        if kind != "pump" and "rack" in self.origin.labels and said.rack:
            return said.rack
        return (said.cdu or said.rack or said.node) + self.meaning.ending


@dataclass(frozen=True, slots=True)
class Places:
    """The places of many series. The arrays give each one's entries in the lists."""

    origins: list[Origin]
    meanings: list[Meaning]
    origin: Ints
    meaning: Ints

    def __len__(self) -> int:
        return len(self.origin)

    def __iter__(self) -> Iterator[Place]:
        return self.at(slice(None))

    def at(self, rows: Ints | slice) -> Iterator[Place]:
        origins = map(self.origins.__getitem__, self.origin[rows].tolist())
        return map(Place, origins, map(self.meanings.__getitem__, self.meaning[rows].tolist()))

    def by_device(self) -> tuple[list[Place], Ints]:
        """One place for each device of each origin, and which of those each series is like."""
        ending = numbered(((each.kind, each.ending) for each in self.meanings), {})
        firsts, group = alike(self.origin, ending[self.meaning])
        return list(self.at(firsts)), group


class _Traits(NamedTuple):
    """All that a series' labels have to do with its meaning."""

    other_labels: tuple[tuple[str, str], ...]
    picking_labels: tuple[tuple[str, str], ...]  # Those that a mapping asks about.
    is_gpu: bool
    has_node: bool
    has_address: bool
    names_plant: bool
    is_later_partition: bool
    mig_slice: str


def by_origin(all_series: Sequence[Series], table: Aliases) -> tuple[list[Series], Ints]:
    """One series of each group that `identify` reads alike, and each series' group.

    It is quickest where series with the same labels share one dictionary.
    """
    names: dict[str, int] = {}
    name = numbered([each.name for each in all_series], names)
    sort = numbered((sort_of(each, table) for each in names), {})[name]
    shared = {id(each.labels): each.labels for each in all_series}
    spelling = numbered((tuple(each.items()) for each in shared.values()), {})
    firsts, group = alike(spelling[numbered([id(each.labels) for each in all_series], {})], sort)
    return [all_series[at] for at in firsts.tolist()], group


def place(all_series: Sequence[Series], naming: Naming, hosts: HostNames) -> Places:
    table, all_series = naming.table, _renamed(all_series, naming.renames)
    examples, origin = by_origin(all_series, table)
    identities = [identify(*series, table) for series in examples]
    origins = [
        Origin(labels, _filled(said, node, naming.rack), jobs_of(labels) if said.gpu else ())
        for (_, labels), said, node in zip(
            examples, identities, hosts.nodes(identities), strict=True
        )
    ]
    names: dict[str, int] = {}
    name = numbered([each.name for each in all_series], names)
    possible = [alias for each in names for alias in table.metrics(each)]
    picking = {label for alias in possible for label in (*alias.labels, *dict(alias.where))}
    traits = [_traits(each, picking) for each in origins]
    firsts, meaning = alike(name, numbered(traits, {})[origin])
    meanings = [_meaning(all_series[at].name, traits[origin[at]], table) for at in firsts.tolist()]
    return Places(origins, meanings, origin, meaning)


def _renamed(all_series: Sequence[Series], renames: Mapping[str, str]) -> Sequence[Series]:
    if not renames:
        return all_series
    shared = {id(each.labels): each.labels for each in all_series}
    new = {key: {renames.get(k, k): v for k, v in old.items()} for key, old in shared.items()}
    return [Series(renames.get(name, name), new[id(labels)]) for name, labels in all_series]


def _filled(said: Identity, node: str, rack: str) -> Identity:
    is_full = node == said.node and (said.rack or not rack)
    return said if is_full else replace(said, node=node, rack=said.rack or rack)


def _traits(origin: Origin, picking: set[str]) -> _Traits:
    labels, said, _ = origin
    return _Traits(
        tuple(said.other_labels.items()),
        tuple((label, labels[label]) for label in picking if label in labels),
        bool(said.gpu),
        bool(said.node),
        bool(said.address),
        "node" not in labels and ("rack" in labels or "cdu" in labels),
        is_later_partition(labels),
        labels.get("GPU_I_ID", ""),
    )


@lru_cache(maxsize=4096)
def _meaning(name: str, traits: _Traits, table: Aliases) -> Meaning:
    labels = dict(traits.other_labels)
    found = _aliases(name, dict(traits.picking_labels), table)
    is_port = {"device", "port"} <= labels.keys() and any(each.kind == "link" for each in found)
    # A link's count is not its GPU's, and AMD's later partitions report zero for the whole card.
    is_part = not is_port and any(normalised(label) in table.part_labels for label in labels)
    if is_part or traits.is_later_partition:
        found = []
    wholes = {alias.kind: alias for alias in reversed(found) if not alias.combine}
    plant_kind = next((kind for kind in wholes if kind in PLANT_KINDS), None)
    kind: DeviceKind
    ending = ""
    if traits.is_gpu:
        kind = "gpu"
    elif is_port and traits.has_node:
        kind, ending = "link", "/" + owner_name(f"{labels.pop('device')}:{labels.pop('port')}")[:40]
    elif plant_kind == "pump":
        kind, ending = (
            "pump",
            "/pump" + owner_name(labels.pop("pump", "0")).removeprefix("pump")[:40],
        )
    elif plant_kind and (traits.names_plant or "host" not in wholes):
        kind = plant_kind
    elif not traits.has_node or (
        traits.names_plant and not (traits.has_address or name.startswith("node_"))
    ):
        kind = "loop"
    else:
        kind = "host"
    part = own_name = _own_name(name, labels)
    alias, is_kept = wholes.get(kind), True
    shares = [each for each in found if each.combine and each.kind == kind]
    if kind == "gpu" and traits.mig_slice:
        part = traits.mig_slice  # Whatever its series' names, a slice counts once.
        shares.append(_SLICE_COUNT)
        if alias and alias.metric in _SLICED:
            shares.append(replace(alias, rank=COMBINED_RANK + alias.rank, combine="sum"))
            is_kept = False
    return Meaning(name, kind, ending, own_name, alias, tuple(shares), part, is_kept)


def _aliases(name: str, labels: dict[str, str], table: Aliases) -> list[Alias]:
    """The best first. Where a label picks the meaning, the bare name has none."""
    found = table.metrics(name)
    picked = [alias for alias in found if alias.labels.keys() & labels.keys()]
    return [alias for alias in picked or found if alias.applies(labels)]


def _own_name(name: str, labels: Mapping[str, str]) -> str:
    if labels:
        name += "{" + ",".join(f"{label}={value}" for label, value in sorted(labels.items())) + "}"
    name = "".join(letter if letter >= " " else " " for letter in name)
    if len(name) <= MAX_NAME_LENGTH:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]
    return f"{name[: MAX_NAME_LENGTH - len(digest) - 1]}~{digest}"
