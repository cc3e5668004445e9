"""The name that each spelling stands for, so that history is reached by any of them."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

import pyarrow as pa

from rackwatch.core.devices import owner_of
from rackwatch.core.names import Listing, Names, host_of
from rackwatch.core.records import Gpu, Inventory, from_json
from rackwatch.pipeline.store.database import Database

_RECENT_INVENTORIES = 50  # A source may list each card in a record of its own.


def settle(
    database: Database,
    listing: Listing,
    spellings: Collection[str],
    inventories: Iterable[Inventory],
) -> dict[str, str]:
    """Their names. What this settles is stored before any sample that is stored under it."""
    stored = _stored(database, spellings)
    names = Names(listing, dict(stored), cache(lambda name: _cards(database, name)))
    names.meet(spellings, inventories)
    if changed := dict(names.settled.items() - stored.items()):
        revisions = [database.next_revision("spellings")] * len(changed)
        columns = {"spelling": [*changed], "name": [*changed.values()], "revision": revisions}
        database.insert("spellings", pa.table(columns))
    return {spelling: names.of(spelling) for spelling in spellings}


def of_devices(database: Database, devices: Collection[str]) -> list[str]:
    """Every spelling under which their history may be stored."""
    stored = _stored(database, set(map(owner_of, devices)))
    names = Names(Listing(), stored, lambda name: _cards(database, name))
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
    """Those that may have one of the same hosts."""
    starts = sorted({host_of(each).partition(".")[0] for each in spellings})
    sql = """SELECT spelling, name FROM spellings FINAL
        WHERE splitByChar('.', lowerUTF8(spelling))[1] IN {starts:Array(String)}"""
    found: dict[str, str] = {}
    for first in range(0, len(starts), 500):  # A query's parameters have a limit on their size.
        found.update(map(tuple, database.rows(sql, starts=starts[first : first + 500])))
    return found


def _cards(database: Database, node: str) -> Sequence[Gpu]:
    sql = f"""SELECT record FROM inventory WHERE device = {{node:String}} AND notEmpty(gpus)
        ORDER BY time DESC LIMIT {_RECENT_INVENTORIES}"""
    records = (from_json(Inventory, text) for (text,) in database.rows(sql, node=node))
    return list({gpu for record in records for gpu in record.gpus})
