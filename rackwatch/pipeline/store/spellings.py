"""The name that each spelling stands for, so that history is reached by any of them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import pyarrow as pa

from rackwatch.core.devices import owner_of
from rackwatch.core.names import CardsOf, Listing, Names, host_of
from rackwatch.core.records import Gpu, Inventory, from_json
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.inventory import newest_with_cards

_ALIKE = "splitByChar('.', lowerUTF8({}))[1] IN {{starts:Array(String)}}"
_HOSTS_AT_ONCE = 500  # A query's parameters have a limit on their size.
_RECENT_INVENTORIES = 16  # A source may list each card in a record of its own.


def settle(
    database: Database,
    listing: Listing,
    spellings: Collection[str],
    inventories: Iterable[Inventory],
) -> dict[str, str]:
    """Their names. What this settles is stored before any sample that is stored under it."""
    stored = _stored(database, spellings)
    names = Names(listing, dict(stored), _cards_of(database, spellings))
    names.meet(spellings, inventories)
    if changed := dict(names.settled.items() - stored.items()):
        revisions = [database.next_revision("spellings")] * len(changed)
        columns = {"spelling": [*changed], "name": [*changed.values()], "revision": revisions}
        database.insert("spellings", pa.table(columns))
    return {spelling: names.of(spelling) for spelling in spellings}


def known(database: Database, listing: Listing, spellings: Collection[str]) -> Names:
    """What is settled about their hosts, for a reader that must settle nothing."""
    return Names(listing, _stored(database, spellings), _cards_of(database, spellings))


def of_devices(database: Database, devices: Collection[str]) -> list[str]:
    """Every spelling under which their history may be stored."""
    owners = set(map(owner_of, devices))
    names = known(database, Listing(), owners)
    by_name: dict[str, list[str]] = {}
    for spelling, name in names.settled.items():
        by_name.setdefault(name, []).append(spelling)
    found = set(devices)
    for device in devices:
        owner = owner_of(device)
        name = names.of(owner)
        found.update(each + device[len(owner) :] for each in (name, *by_name.get(name, ())))
    return sorted(found)


def _stored(database: Database, spellings: Collection[str]) -> dict[str, str]:
    sql = f"SELECT spelling, name FROM spellings FINAL WHERE {_ALIKE.format('spelling')}"
    return dict(map(tuple, _rows(database, sql, spellings)))


def _cards_of(database: Database, spellings: Collection[str]) -> CardsOf:
    """Asks for all at once, and only if any is wanted."""

    @cache
    def by_node() -> dict[str, set[Gpu]]:
        sql = newest_with_cards(_ALIKE.format("device"), _RECENT_INVENTORIES)
        cards: dict[str, set[Gpu]] = {}
        for (text,) in _rows(database, sql, spellings):
            inventory = from_json(Inventory, text)
            cards.setdefault(inventory.node, set()).update(inventory.gpus)
        return cards

    return lambda node: list(by_node().get(node, ()))


def _rows(database: Database, sql: str, spellings: Collection[str]) -> Iterator[Sequence[Any]]:
    """For the names that may have one of the same hosts."""
    starts = sorted({host_of(each).partition(".")[0] for each in spellings})
    for first in range(0, len(starts), _HOSTS_AT_ONCE):
        yield from database.rows(sql, starts=starts[first : first + _HOSTS_AT_ONCE])
