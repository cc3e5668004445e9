"""The records that the history models read, and the model and watch list that they keep."""

from functools import lru_cache

import pyarrow as pa

from rackwatch.core.incidents import Incident
from rackwatch.core.records import Event, from_json, to_json
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.watch import Model, WatchList
from rackwatch.pipeline.store import inventory
from rackwatch.pipeline.store.database import DAY_MS, Database, instant


def cards(database: Database, since_ms: int) -> Cards:
    """Of the inventories that list GPUs, those that differ from the node's one before.

    A node that has left no trace since `since_ms` is not read, unless it has had an incident.
    """
    since = instant("since_ms")
    nodes = f"""device IN (
        SELECT device FROM inventory GROUP BY device HAVING max(time) >= {since}
        UNION ALL SELECT DISTINCT splitByChar('/', device)[1] FROM (
            SELECT DISTINCT device FROM gpu_days WHERE day >= toDate({since}))
        UNION ALL SELECT DISTINCT owner FROM events WHERE time >= {since}
        UNION ALL SELECT DISTINCT node FROM incidents)"""
    return _cards_in(frozenset(inventory.card_changes(database, nodes, since_ms=max(0, since_ms))))


@lru_cache(maxsize=1)
def _cards_in(changes: frozenset[inventory.CardsTold]) -> Cards:
    """Cards seldom move, and a large fleet's take a second to follow."""
    return Cards(each.as_inventory() for each in sorted(changes))


def node_incidents(database: Database) -> list[Incident]:
    found = database.rows(
        """SELECT record FROM incidents FINAL
        WHERE node != '' AND severity != 'info' AND merged_into = '' AND NOT shadow"""
    )
    return [from_json(Incident, text) for (text,) in found]


def xids(database: Database, since_ms: int) -> list[Event]:
    """A storm of one code is one event a day, counted by the minutes that it touched."""
    found = database.rows(
        f"""SELECT toUnixTimestamp64Milli(min(time)), device, code, uniqExact(toStartOfMinute(time))
        FROM events WHERE startsWith(code, 'xid.') AND time >= {instant("since_ms")}
        GROUP BY toDate(time), device, code""",
        since_ms=max(0, since_ms),
    )
    return [Event(at_ms, device, code, count=count) for at_ms, device, code, count in found]


def save(database: Database, record: Model | WatchList) -> None:
    """It outranks those saved before, even one that a wrong clock dated in the future."""
    row: dict[str, object] = {"record": to_json(record)}
    if isinstance(record, Model):
        table, column, at_ms = "watch_models", "trained_ms", record.trained_ms
    else:
        table, column, at_ms = "watch_lists", "revision", record.at_ms
        row["day"] = pa.scalar(at_ms // DAY_MS, pa.date32())
    row[column] = max(at_ms, database.next_revision(table, column))
    database.insert(table, pa.Table.from_pylist([row]))


def model(database: Database) -> Model | None:
    """The newest in the format that this version reads."""
    found = database.rows(
        """SELECT record FROM watch_models WHERE JSONExtractUInt(record, 'version') = 1
        ORDER BY trained_ms DESC LIMIT 1"""
    )
    return from_json(Model, found[0][0]) if found else None


def watch_list(database: Database) -> WatchList | None:
    found = database.rows("SELECT record FROM watch_lists ORDER BY revision DESC LIMIT 1")
    return from_json(WatchList, found[0][0]) if found else None
