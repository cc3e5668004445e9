"""The records that the history models read, and the model and watch list that they keep."""

import pyarrow as pa

from rackwatch.core.incidents import Incident
from rackwatch.core.records import Event, Inventory, from_json, to_json
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.watch import Model, WatchList
from rackwatch.pipeline.store.database import Database, instant


def cards(database: Database) -> Cards:
    """Of the inventories that list GPUs, those that differ from the node's one before."""
    found = database.rows(
        """SELECT record FROM (
            SELECT record, cityHash64(JSONExtractRaw(record, 'gpus'), rack) AS said,
                lagInFrame(said) OVER (PARTITION BY device ORDER BY time, digest) AS before
            FROM inventory WHERE JSONLength(record, 'gpus') > 0
        ) WHERE said != before"""
    )
    return Cards(from_json(Inventory, text) for (text,) in found)


def node_incidents(database: Database, since_ms: int) -> list[Incident]:
    found = database.rows(
        f"""SELECT record FROM incidents FINAL
        WHERE node != '' AND severity != 'info' AND merged_into = '' AND NOT shadow
            AND (resolved_at IS NULL OR resolved_at >= {instant("since_ms")})""",
        since_ms=max(0, since_ms),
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
    table = "watch_models" if isinstance(record, Model) else "watch_lists"
    database.insert(table, pa.table({"record": [to_json(record)]}))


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
