"""One name for each node, rack and CDU, whatever its letter case and its domain."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.records import Event, Gpu, Inventory, Item

AnItem = TypeVar("AnItem", bound=Item)
CardsOf = Callable[[str], Sequence[Gpu]]

_NO_DOMAIN = ("localdomain", "local")  # What a host that has none may call it.
_PADDING = re.compile(r"(?<![0-9])0+(?=[0-9])")


@lru_cache(maxsize=2**16)
def _split(spelling: str) -> tuple[str, str]:
    """The host and the domain, in lower case. `10.0.0.1` and `cdu1.2` have no domain."""
    whole = spelling.lower().rstrip(".")
    host, _, domain = whole.partition(".")
    if not host or not domain.rpartition(".")[2][:1].isalpha():
        return whole or spelling, ""
    return host, "" if domain in _NO_DOMAIN else domain


def host_of(spelling: str) -> str:
    """What all the spellings of one name have in common."""
    return _split(spelling)[0]


def likeness_of(spelling: str) -> str:
    """What a person may mean by a name: its host, without the zeros that pad its numbers."""
    return _PADDING.sub("", host_of(spelling))


class Listing:
    """The names that a site file gives, indexed by host, and the domains that are the site's."""

    def __init__(self, names: Iterable[str] = (), domains: Iterable[str] = ()) -> None:
        self.names = frozenset(names)
        self.domains = frozenset(domain.lower().strip(".") for domain in domains)
        self.name_of = lru_cache(maxsize=2**16)(self._name_of)
        self.by_host: dict[str, list[str]] = {}
        for name in sorted(self.names):
            self.by_host.setdefault(host_of(name), []).append(name)

    def domain_of(self, spelling: str) -> str:
        """Empty for one of the site's own."""
        domain = _split(spelling)[1]
        return "" if domain in self.domains else domain

    def _name_of(self, spelling: str) -> str:
        """The listed name that it would get if it were its host's only spelling, or itself."""
        if spelling in self.names or host_of(spelling) not in self.by_host:
            return spelling
        return Names(self).of(spelling)


class Names:
    """The name that each spelling stands for, settled when it is first met.

    A name that the site file lists always stands for itself. Two domains, or two sets of GPUs,
    never get one name unless a GPU shows that they are one machine. In doubt, a spelling stays a
    name of its own. A choice is changed only where a new site file contradicts it.
    """

    def __init__(
        self,
        listing: Listing,
        settled: dict[str, str] | None = None,
        cards_of: CardsOf = lambda _: (),
    ) -> None:
        """It keeps `settled` up to date. A spelling whose name is empty there is settled now."""
        self.settled = {} if settled is None else settled
        self._listing, self._cards_of = listing, cards_of
        self._by_host: dict[str, list[str]] = {}
        doubted = [each for each, name in self.settled.items() if not self._stands(each, name)]
        for spelling in doubted:
            del self.settled[spelling]
        for spelling in self.settled:
            self._by_host.setdefault(host_of(spelling), []).append(spelling)
        self.meet(doubted)

    def _stands(self, spelling: str, name: str) -> bool:
        listing = self._listing
        if not name or spelling in listing.names:
            return spelling == name
        if listing.domains and listing.domain_of(spelling) != listing.domain_of(name):
            return False
        return name in listing.names or host_of(name) not in listing.by_host

    def meet(self, spellings: Iterable[str], inventories: Iterable[Inventory] = ()) -> None:
        """Settles those that are new, with the help of any inventory that came with them."""
        new: dict[str, list[str]] = defaultdict(list)
        for spelling in set(spellings).difference(self.settled):
            new[host_of(spelling)].append(spelling)
        brought: dict[str, list[Gpu]] = defaultdict(list)
        for inventory in inventories if new else ():
            brought[inventory.node] += inventory.gpus

        def cards_of(name: str) -> Sequence[Gpu]:
            return [*brought.get(name, ()), *self._cards_of(name)]

        for host, group in new.items():
            # The plainest goes first, so that it is the name of those that follow.
            for spelling in sorted(group, key=lambda each: (len(each), each.swapcase())):
                self.settled[spelling] = self._choose(spelling, group, cards_of)
                self._by_host.setdefault(host, []).append(spelling)

    def of(self, spelling: str) -> str:
        """Its name. For one that has not been met, the name that it would get."""
        return self.settled.get(spelling) or self._choose(spelling, [spelling], self._cards_of)

    def device(self, device: str) -> str:
        owner = owner_of(device)
        return self.of(owner) + device[len(owner) :]

    def namesakes(self, name: str) -> set[str]:
        """The other names that have its host."""
        return self._candidates(host_of(name)).keys() - {name}

    def renames(self, spellings: Iterable[str]) -> dict[str, str]:
        """The names of those that are not their own names."""
        return {each: name for each in spellings if (name := self.of(each)) != each}

    def _candidates(self, host: str) -> dict[str, set[str]]:
        """The names that have this host, each with the domains that it has been spelt with."""
        domain_of = self._listing.domain_of
        domains = {name: {domain_of(name)} for name in self._listing.by_host.get(host, ())}
        for spelling in self._by_host.get(host, ()):
            domains.setdefault(self.settled[spelling], set()).add(domain_of(spelling))
        return domains

    def _choose(self, spelling: str, met_with: Collection[str], cards_of: CardsOf) -> str:
        listing = self._listing
        if spelling in listing.names or not (candidates := self._candidates(host_of(spelling))):
            return spelling
        domain, own = listing.domain_of(spelling), cards_of(spelling)
        verdicts = {name: _same_cards(own, cards_of(name)) if own else None for name in candidates}
        possible = [name for name in candidates if verdicts[name] is not False]
        fitting = [name for name in possible if domain in candidates[name]]
        if not listing.domains:  # Then a name with no domain may have any one.
            is_alone = {listing.domain_of(each) for each in met_with} <= {"", domain}
            fitting = fitting or [
                name for name in possible if not domain or (is_alone and candidates[name] == {""})
            ]
            fitting = [name for name in possible if verdicts[name]] or fitting
        return fitting[0] if len(fitting) == 1 else spelling


def _same_cards(these: Sequence[Gpu], those: Sequence[Gpu]) -> bool | None:
    """True if they share a card, False if they only differ, and None if nothing shows which."""
    pairs = [(one, other) for one in these for other in those if one.uuid and other.uuid]
    if any(one.bare_uuid == other.bare_uuid for one, other in pairs):
        return True
    return False if any(_share_a_slot(*pair) for pair in pairs) else None


def _share_a_slot(one: Gpu, other: Gpu) -> bool:
    if one.pci and other.pci:
        return one.pci == other.pci
    return one.index is not None and one.index == other.index


def spellings_in(item: Item) -> set[str]:
    """The nodes, racks and CDUs that it names."""
    if isinstance(item, Block):
        return set(map(owner_of, item.devices))
    if isinstance(item, Inventory):
        return {item.node, item.rack or item.node}
    return {owner_of(item.device)} if isinstance(item, Event) else set()


def renamed(item: AnItem, renames: Mapping[str, str]) -> AnItem:
    """The item, with its owners' spellings replaced."""

    def rename(device: str) -> str:
        owner, slash, part = device.partition("/")
        return renames.get(owner, owner) + slash + part

    if renames and isinstance(item, Block):
        numbers: dict[str, int] = {}
        moved = [numbers.setdefault(rename(each), len(numbers)) for each in item.devices]
        index = np.array(moved, np.int64)[item.device_index]
        return replace(item, devices=tuple(numbers), device_index=index)
    if renames and isinstance(item, Inventory):
        return replace(item, node=rename(item.node), rack=renames.get(item.rack, item.rack))
    if renames and isinstance(item, Event):
        return replace(item, device=rename(item.device))
    return item
