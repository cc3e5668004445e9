"""Which device a row is about, and what the row says of that device's identity."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackwatch.collectors.formats.host_names import Clusters
from rackwatch.collectors.formats.numbering import Card, Numbering
from rackwatch.core.arrays import Ints
from rackwatch.core.devices import DEVICE_KINDS, DeviceKind, gpu_name, owner_of, pci_address
from rackwatch.core.records import MAX_NAME_LENGTH, Gpu, Inventory
from rackwatch.traces.readers.base import DEFAULT_NODE, Hints
from rackwatch.traces.readers.tables.cells import is_missing, tidy
from rackwatch.traces.readers.tables.long import SEPARATOR, joined

DEFAULT_LOOP = "loop"

_INDEX = re.compile(r"(?:(?:gpu|card|nvidia|cuda|npu|device)[\s_:#-]*)?(\d{1,4})(?:[.,]0+)?", re.I)
_KINDS: dict[str, DeviceKind] = {kind: kind for kind in DEVICE_KINDS}


@dataclass(frozen=True)
class Subject:
    """What rows with the same identifying cells are about. With no kind, `problem` says why."""

    kind: DeviceKind | None = None
    name: str = ""
    plant: str = ""  # Who owns the coolant and power metrics on the row.
    alone: bool = False  # The row states its kind.
    inventory: Inventory | None = None
    problem: str = ""
    card: Card | None = None  # A GPU whose number, and so whose name, is yet to be settled.


@dataclass
class Namer:
    """The part that names a row's device from its identifying cells."""

    hints: Hints
    strict: bool
    _numbering: Numbering = field(default_factory=Numbering)
    _clusters: Clusters = field(default_factory=Clusters)

    def subjects(self, rows: Sequence[Mapping[str, str]], about_gpus: bool) -> list[Subject]:
        self._clusters.meet(
            (_host(cells["node"]), _cluster(cells), cells.get("uuid", ""))
            for cells in rows
            if "node" in cells
        )
        return [self._subject(cells, about_gpus) for cells in rows]

    def numbered(self, known: list[Subject], first: int, row: Ints, time_ms: Ints) -> list[Subject]:
        """The subjects from `first` on, with their GPUs named, given each row's subject."""
        new = range(first, len(known))
        numbers = self._numbering.numbers([each.card for each in known], new, row, time_ms)
        return [_numbered(known[at], numbers[at]) if at in numbers else known[at] for at in new]

    def _subject(self, cells: Mapping[str, str], about_gpus: bool) -> Subject:
        facts = {role: text for role, text in cells.items() if not is_missing(text)}
        if any(
            len(t) > MAX_NAME_LENGTH - 20 or re.search(r"[\x00-\x1f]", t) for t in cells.values()
        ):
            return Subject(problem="a device's name is too long or has control characters")
        if "kind" in cells:
            return self._stated(facts)
        for role in ("node", "rack", "cdu"):
            if role in facts:  # A slash would be read as the start of a part's name.
                facts[role] = facts[role].replace("/", "_")
        plant = facts.get("rack") or facts.get("cdu")
        names_gpu = facts.keys() & {"gpu", "uuid", "pci", "device"}
        has_gpu_column = cells.keys() & {"gpu", "uuid", "pci", "device"}
        if about_gpus and (names_gpu or not plant or ("node" in facts and not has_gpu_column)):
            return self._gpu(cells, facts, plant)
        plant = plant or facts.get("device") or facts.get("node") or self.hints.rack
        if not plant and (self.strict or cells.keys() & {"rack", "cdu"}):
            return Subject(problem="it names no rack or cdu")
        return Subject("loop", plant or DEFAULT_LOOP, plant or DEFAULT_LOOP)

    def _stated(self, facts: Mapping[str, str]) -> Subject:
        kind, name = _KINDS.get(facts.get("kind", "").lower()), facts.get("device", "")
        if kind is None:
            return Subject(problem=f"its kind is not one of {', '.join(DEVICE_KINDS)}")
        if not owner_of(name):
            return Subject(problem="it names no device")
        if kind == "gpu" and "/" not in name:
            return self._gpu(facts, facts, facts.get("rack"))
        rack = facts.get("rack") or self.hints.rack
        placed = Inventory(0, owner_of(name), rack=rack) if rack and kind == "gpu" else None
        return Subject(kind, name, alone=True, inventory=placed)

    def _gpu(
        self, cells: Mapping[str, str], facts: Mapping[str, str], plant: str | None
    ) -> Subject:
        owner, _, label = (facts.get("gpu") or facts.get("device", "")).rpartition("/")
        node = self._clusters.name(_host(owner_of(owner) or facts.get("node", "")), _cluster(facts))
        if not node and (self.strict or (cells.get("node") == "" and not self.hints.node)):
            return Subject(problem="it names no node")
        node = node or self.hints.node or DEFAULT_NODE
        uuid = facts.get("uuid", label if re.match(r"GPU-[0-9a-f]{8}", label) else "")
        pci = pci_address(facts.get("pci", label)) or ""
        serial = facts.get("serial", "")
        match = _INDEX.fullmatch(label)
        index = int(match[1]) if match else None
        if match and uuid.startswith("MIG-"):  # A slice would look like a new card in the slot.
            uuid = ""
        if not (label or pci or uuid or serial):
            if self.strict or cells.keys() & {"gpu", "uuid", "pci", "device"}:
                return Subject(problem="it names no gpu")
            index = 0
        if self.strict and index is None and not pci:
            # Order of appearance differs from one request to the next.
            return Subject(problem="it gives neither the GPU's index nor its PCI address")
        gpu = Gpu(index, pci, uuid, serial, facts.get("model", ""), facts.get("firmware", ""))
        rack = facts.get("rack") or self.hints.rack or ""
        gpus = (gpu,) if gpu != Gpu(index) else ()
        inventory = Inventory(0, node, gpus, driver=facts.get("driver", ""), rack=rack)
        # A label that is no index tells its GPU from the others, as a UUID would.
        card = node, Gpu(index, pci, uuid or ("" if match else label), serial)
        return Subject(
            "gpu",
            f"{node}/{pci}" if index is None else gpu_name(node, index),
            plant or self.hints.rack or (node if "node" in facts else DEFAULT_LOOP),
            inventory=None if inventory == Inventory(0, node) else inventory,
            card=None if self.strict else card,
        )

    def name_at(self, node: str, pci: str) -> str:
        index = self._numbering.find(node, pci)
        return f"{node}/{pci}" if index is None else gpu_name(node, index)


def _host(text: str) -> str:
    return re.sub(r":\d+$", "", text)


def _cluster(cells: Mapping[str, str]) -> str:
    text = cells.get("cluster", "")
    return "" if is_missing(text) else text.replace("/", "_")


def _numbered(subject: Subject, index: int) -> Subject:
    assert subject.card
    inventory = subject.inventory
    if inventory:
        inventory = replace(inventory, gpus=tuple(replace(g, index=index) for g in inventory.gpus))
    return replace(subject, name=gpu_name(subject.card[0], index), inventory=inventory)


class Subjects:
    """A numbering of the subjects of a table's rows.

    Python runs once for each subject, not for each row.
    """

    def __init__(
        self, namer: Namer, roles: list[str], fixed: Mapping[str, str], about_gpus: bool
    ) -> None:
        self._namer, self._roles, self._fixed, self._about_gpus = namer, roles, fixed, about_gpus
        self._keys = pa.array([], pa.string())
        self.all: list[Subject] = []
        self._sorts: dict[Subject, int] = {}
        self.sort_of: Ints = np.zeros(0, np.int64)
        self._numbers: dict[str, int] = {}
        self.name_of: Ints = np.zeros(0, np.int64)
        self.plant_of: Ints = np.zeros(0, np.int64)
        self.names = np.zeros(0, object)
        self._announced: Ints = np.zeros(0, np.int64)  # For each name, its latest subject.

    @property
    def sorts(self) -> list[Subject]:
        """One for each way in which rows are treated."""
        return list(self._sorts)

    def of(self, columns: list[pa.Array], time_ms: Ints) -> Ints:
        """Each row's subject. Where rows have no times, `time_ms` need only give their order."""
        keys = joined(columns) if columns else pa.array([""])
        found, first = pc.index_in(keys, self._keys), len(self.all)
        if found.null_count:
            self._add(pc.unique(keys.filter(found.is_null())))
            found = pc.index_in(keys, self._keys)
        subject = np.broadcast_to(found.to_numpy().astype(np.int64), len(time_ms))
        if first < len(self.all):
            self.all[first:] = new = self._namer.numbered(self.all, first, subject, time_ms)
            self._index(new)
        return subject

    def _add(self, keys: pa.Array) -> None:
        rows = [
            dict(zip(self._roles, map(tidy, key.split(SEPARATOR)), strict=False), **self._fixed)
            for key in keys.to_pylist()
        ]
        self._keys = pa.concat_arrays([self._keys, keys])
        self.all += self._namer.subjects(rows, self._about_gpus)

    def _index(self, new: list[Subject]) -> None:
        sorts = (Subject(each.kind, alone=each.alone, problem=each.problem) for each in new)
        numbers = self._numbers
        self.sort_of = np.r_[
            self.sort_of, [self._sorts.setdefault(s, len(self._sorts)) for s in sorts]
        ]
        self.name_of = np.r_[self.name_of, [numbers.setdefault(s.name, len(numbers)) for s in new]]
        self.plant_of = np.r_[
            self.plant_of, [numbers.setdefault(s.plant, len(numbers)) for s in new]
        ]
        self.names = np.array(list(numbers), object)
        self._announced = np.r_[self._announced, np.full(len(numbers) - len(self._announced), -1)]

    def inventories(self, subject: Ints, time_ms: Ints) -> Iterator[Inventory]:
        """What is new or has changed, at the time of the first row that says so."""
        name = self.name_of[subject]
        if np.array_equal(self._announced[name], subject):
            return
        order = np.lexsort((time_ms, name))
        subject, name, time_ms = subject[order], name[order], time_ms[order]
        starts = np.diff(name, prepend=-1) != 0
        changes = np.flatnonzero(
            subject != np.where(starts, self._announced[name], np.roll(subject, 1))
        )
        self._announced[name] = subject
        gpus: dict[Inventory, list[Gpu]] = {}
        for row in changes[np.argsort(time_ms[changes], kind="stable")]:
            if inventory := self.all[subject[row]].inventory:
                node = replace(inventory, time_ms=int(time_ms[row]), gpus=())
                gpus.setdefault(node, []).extend(inventory.gpus)
        for node, found in gpus.items():
            yield replace(node, gpus=tuple(found))
