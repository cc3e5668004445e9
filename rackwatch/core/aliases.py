"""Other tools' names for our metrics: one table, read from the files in `mappings/`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind
from rackwatch.core.settings.base import Section, load, unknown

# What a column or a label can say about where a sample comes from.
Role = Literal[
    "time", "node", "cluster", "gpu", "rack", "cdu",
    "uuid", "pci", "serial", "model", "driver", "firmware", "job",
]  # fmt: skip
# How a device's several series make one reading. `bits` joins masks, and `count` ignores values.
Combine = Literal["sum", "max", "bits", "count"]

COMBINED_RANK = 2**30  # What is put together from parts yields to a reading of the whole.


class Spelling(Section):
    """One name that another tool has for a metric of ours, as a mapping file gives it."""

    name: str
    scale: float = Field(1, description="Their value times this is ours")
    labels: dict[str, str] = Field({}, description="It applies only to series with these labels")
    where: dict[str, re.Pattern[str]] = Field({}, description="Likewise, by regular expression")
    equals: float | None = Field(None, description="Ours is 1 where theirs is this, and else 0")
    combine: Combine | None = Field(None, description="How a device's several series make one")

    @model_validator(mode="before")
    @classmethod
    def _from_plain_name(cls, given: object) -> object:
        return {"name": given} if isinstance(given, str | int) else given


class Mapping(Section):
    """One mapping file. Where several names in a recording mean one thing, the first wins."""

    version: Literal[1]
    prefixes: tuple[str, ...] = Field((), description="One may come before any metric's name")
    roles: dict[Role, tuple[str, ...]] = Field({}, description="Columns that identify a device")
    labels: dict[Role, tuple[str, ...]] = Field({}, description="Labels that identify a device")
    part_labels: tuple[str, ...] = Field((), description="Labels that pick a part of a device")
    ignored_labels: tuple[str, ...] = Field((), description="Labels that never split a series")
    relabel: dict[str, dict[str, str]] = Field({}, description="By series, our names for labels")
    metrics: dict[DeviceKind, dict[str, tuple[Spelling, ...]]] = Field({})

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        for kind, metrics in self.metrics.items():
            for name in metrics.keys() - CATALOGUE[kind].keys():
                raise ValueError(f"metrics.{kind}: {unknown('metric', name, CATALOGUE[kind])}")
        return self


@dataclass(frozen=True, slots=True)
class Alias:
    """One catalogued metric that a name can mean, with the scale that gives our unit."""

    kind: DeviceKind
    metric: str
    scale: float
    labels: dict[str, str]
    rank: int  # Lower wins.
    where: tuple[tuple[str, re.Pattern[str]], ...] = ()
    equals: float | None = None
    combine: Combine | None = None

    def applies(self, labels: dict[str, str]) -> bool:
        return self.labels.items() <= labels.items() and all(
            pattern.fullmatch(labels.get(label, "")) for label, pattern in self.where
        )


@lru_cache(maxsize=2**14)  # A fleet has few names, and a million series that carry them.
def normalised(name: str) -> str:
    """Case and punctuation never tell two names apart."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


class Aliases:
    """The table of what other tools' metric, column and label names mean."""

    def __init__(self, mappings: Iterable[Mapping]) -> None:
        self._metrics: dict[str, list[Alias]] = {}
        self._roles: dict[str, tuple[Role, int]] = {}
        self._labels: dict[str, tuple[Role, int]] = {}
        self.part_labels: set[str] = set()  # Normalised, like the next.
        self.ignored_labels: set[str] = set()
        self.relabel: dict[str, dict[str, str]] = {}
        for kind, metrics in CATALOGUE.items():
            for name in metrics:
                self._metrics.setdefault(name, []).append(Alias(kind, name, 1, {}, 0))
        for mapping in mappings:
            self._add(mapping)

    def _add(self, mapping: Mapping) -> None:
        for known, added in ((self._roles, mapping.roles), (self._labels, mapping.labels)):
            for role, names in added.items():
                for name in names:
                    known.setdefault(normalised(name), (role, len(known)))
        self.part_labels.update(map(normalised, mapping.part_labels))
        self.ignored_labels.update(map(normalised, mapping.ignored_labels))
        self.relabel = mapping.relabel | self.relabel
        for kind, spelt in mapping.metrics.items():
            for metric, spellings in spelt.items():
                for each in spellings:
                    rank = COMBINED_RANK if each.combine else len(self._metrics)
                    how = tuple(each.where.items()), each.equals, each.combine
                    alias = Alias(kind, metric, each.scale, each.labels, rank, *how)
                    for prefix in ("", *mapping.prefixes):
                        self._metrics.setdefault(normalised(prefix + each.name), []).append(alias)

    def metrics(self, name: str) -> list[Alias]:
        """What the name can mean. There may be one meaning for each kind of device or label."""
        return self._metrics.get(normalised(name), [])

    def role(self, name: str) -> tuple[Role, int] | None:
        """What the column identifies, and its rank among names for that."""
        return self._roles.get(normalised(name))

    def label(self, name: str) -> tuple[Role, int] | None:
        """As `role`, for Prometheus labels, where `id` and `name` mean other things."""
        return self._labels.get(normalised(name))


@cache
def aliases(*own_files: Path) -> Aliases:
    """The shipped mappings, after any of a site's own."""
    shipped = sorted(Path(__file__).with_name("mappings").glob("*.yaml"))
    return Aliases(load(Mapping, path) for path in (*own_files, *shipped))
