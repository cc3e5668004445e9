"""How a database lies on its cluster: finding that out, and taking in new hosts and shards.

A new database is sharded, even over one shard, so that more can be added. One that was made with
every host a replica of everything stays so, and needs no right to ask other hosts anything.
"""

from collections.abc import Collection, Mapping

from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline.store.cluster import hosts
from rackwatch.pipeline.store.cluster.shard_map import ShardMap, is_sharded, local_name
from rackwatch.pipeline.store.cluster.statements import Rewriter
from rackwatch.pipeline.store.database import DAY_MS, HOUR_MS, Database

# The first sharded table to be made, and the last that a new host is given. So its engine shows
# the arrangement, and a host without it is one of a new cluster or one that has yet to join.
_WITNESS = "packed_samples"
_SPARE_MS = HOUR_MS  # Writers go on storing while the tables change.


def settle(database: Database, tables: Collection[str] = ()) -> None:
    """Sets `database.is_sharded`, and checks the settings and the hosts against the tables.

    A host that has yet to join is given `tables`. Without them, nothing is changed.
    """
    engines = database.engines()
    if not database.cluster:
        if engines.get(_WITNESS) == "Distributed":
            raise InputError(f"the database {database.name!r} is sharded, so set store.cluster")
        return
    if not engines.get("migrations", "Replicated").startswith("Replicated"):
        raise InputError(
            f"store.cluster is set, but database {database.name!r} was made without replicas. "
            "Name a new database, or remove the setting"
        )
    if _WITNESS not in engines and tables:
        _give_tables(database, tables)
        engines = database.engines()
    database.is_sharded = engines.get(_WITNESS, "Distributed") == "Distributed"
    check(database)


def check(database: Database) -> None:
    """Raises `UnavailableError` if the cluster's shards are no longer those that hold the rows.

    It is an outage, so that detection and paging go on while the cluster is put right.
    """
    if database.is_sharded and (maps := shard_maps(database)):
        try:
            hosts.check(hosts.listed(database), maps.values())
        except InputError as error:
            raise UnavailableError(str(error)) from None


def rewriter(database: Database, tables: Collection[str]) -> Rewriter | None:
    """For statements that change the tables. One server needs none."""
    if not database.cluster:
        return None
    if not database.is_sharded:
        return Rewriter(database.name, database.cluster)
    shards = ShardMap(hosts.shards_of(hosts.listed(database)))
    _give_tables(database, tables)
    maps = shard_maps(database)
    return Rewriter(database.name, database.cluster, maps.get(_WITNESS, shards), maps)


def extend(
    database: Database, tables: Collection[str], settings: StoreSettings, now_ms: int
) -> None:
    """Gives new hosts the tables, and new shards a share of the days that can have no rows yet."""
    check(database)
    _give_tables(database, tables)
    if not (database.cluster and database.is_sharded):
        return
    shards, maps = hosts.shards_of(hosts.listed(database)), shard_maps(database)
    newest = " UNION ALL ".join(f"SELECT toInt64(max(time)) * 1000 FROM {table}" for table in maps)
    latest_ms = settings.latest_ms(max(now_ms, *(at_ms for (at_ms,) in database.rows(newest))))
    since_s = ((latest_ms + _SPARE_MS) // DAY_MS + 1) * DAY_MS // 1000
    for table, before in maps.items():
        if (after := before.extended(shards, since_s)) != before:
            front = Rewriter(database.name, database.cluster, after).front
            database.define(front("CREATE OR REPLACE TABLE", table), alp=True)


def shard_maps(database: Database) -> Mapping[str, ShardMap]:
    found = database.rows(
        """SELECT name, comment FROM system.tables
        WHERE database = currentDatabase() AND engine = 'Distributed' AND comment LIKE '[{%'"""
    )
    return {name: ShardMap.from_comment(comment) for name, comment in found if is_sharded(name)}


def lacking(database: Database, tables: Collection[str]) -> dict[str, str]:
    """The definition of each table that some host lacks, in the order in which to make them."""
    found = hosts.lacking(database, [*tables, *map(local_name, tables)])
    return dict(sorted(found.items(), key=lambda table: table[0] == _WITNESS))


def _give_tables(database: Database, tables: Collection[str]) -> None:
    """Copies the definitions that other hosts have.

    ZooKeeper refuses a replica that differs from them, as one made by the migrations would: by
    what later migrations have altered, or by another choice about ALP.
    """
    if database.cluster and (definitions := lacking(database, tables)):
        database.create()
        for definition in definitions.values():
            database.define(Rewriter(database.name, database.cluster).copy(definition), alp=True)
