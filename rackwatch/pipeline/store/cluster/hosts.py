"""A cluster's hosts: whether they are set up to hold shards, and which tables they lack."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.pipeline.store.cluster.shard_map import Shard, ShardMap
from rackwatch.pipeline.store.database import Database

_ADDRESS = "concat(host_name, ':', toString(port))"


class Host(NamedTuple):
    """A host, as the cluster's definition lists it."""

    address: str
    shard_number: int
    weight: int
    replicates_itself: bool  # Its shard's `internal_replication`.
    shard_name: str | None  # Its macro `shard`, if it answers.


def listed(database: Database) -> list[Host]:
    """In the cluster's order. Raises `InputError` unless they can hold shards."""
    defined = database.rows(
        f"""SELECT {_ADDRESS}, shard_num, shard_weight, internal_replication FROM system.clusters
        WHERE cluster = {{cluster:String}} ORDER BY shard_num, replica_num""",
        cluster=database.cluster,
    )
    if not defined:
        raise InputError(
            f"store.cluster: {database.description} has no cluster {database.cluster!r} in its "
            "remote_servers"
        )
    answers = database.rows(
        f"""SELECT {_ADDRESS}, shard_num, getMacro('shard')
        FROM clusterAllReplicas('{database.cluster}', system.clusters)
        WHERE cluster = {{cluster:String}} AND is_local SETTINGS skip_unavailable_shards = 1""",
        cluster=database.cluster,
    )
    names = {(address, number): name for address, number, name in answers}
    hosts = [
        Host(address, number, weight, bool(internal), names.get((address, number)))
        for address, number, weight, internal in defined
    ]
    if found := fault(hosts):
        raise InputError(f"store.cluster: in the cluster {database.cluster!r}, {found}")
    return hosts


def fault(hosts: Sequence[Host]) -> str | None:
    """What would double or hide rows, or write them to each replica apart."""
    sizes = Counter(host.shard_number for host in hosts)
    for host in hosts:
        if sizes[host.shard_number] > 1 and not host.replicates_itself:
            return f"shard {host.shard_number} needs internal_replication set to true"
        if not host.weight:
            return f"shard {host.shard_number} needs a weight above 0"
    answering = [host for host in hosts if host.shard_name is not None]
    for one, other in combinations(answering, 2):
        together = one.shard_number == other.shard_number
        if together != (one.shard_name == other.shard_name):
            both = f"{one.address} and {other.address}"
            if together:
                return f"{both} are replicas of one shard, so they need the same macro `shard`"
            return f"{both} are in different shards, so they need different macros `shard`"
    return None


def shards_of(hosts: Sequence[Host]) -> tuple[Shard, ...]:
    """Raises `UnavailableError` unless every host answers, as a change of the tables needs."""
    shards = {}
    for host in hosts:
        if host.shard_name is None:
            raise UnavailableError(
                f"ClickHouse at {host.address} does not answer as a host of the cluster, and "
                "tables are changed only while every host does"
            )
        shards[host.shard_number] = Shard(host.shard_name, host.weight)
    return tuple(shards.values())


def check(hosts: Sequence[Host], maps: Iterable[ShardMap]) -> None:
    """Raises `InputError` if rows would be looked for, or put, on another shard than their own."""
    for shards in {each.shards for each in maps}:
        for number, shard in enumerate(shards, 1):
            own = [host for host in hosts if host.shard_number == number]
            if not own or any(
                host.weight != shard.weight or host.shard_name not in (None, shard.name)
                for host in own
            ):
                raise InputError(
                    f"store.cluster: the store has rows on shard {number}, with the macro `shard` "
                    f"{shard.name!r} and the weight {shard.weight}, which the cluster no longer "
                    "lists so. Put it back as it was; a new shard goes at the end of the list"
                )


def lacking(database: Database, tables: Collection[str]) -> dict[str, str]:
    """The definition of each of these tables that some hosts have and others lack.

    Each comes after the tables that it reads. Every host must answer.
    """
    found = database.rows(
        f"""SELECT name, any(create_table_query)
        FROM clusterAllReplicas('{database.cluster}', system.tables)
        WHERE database = {{database:String}} AND name IN {{tables:Array(String)}} GROUP BY name
        HAVING count() < (SELECT uniqExact(host_name, port) FROM system.clusters
            WHERE cluster = {{cluster:String}})
        ORDER BY indexOf(['View', 'Distributed'], any(engine)), name""",
        cluster=database.cluster,
        database=database.name,
        tables=list(tables),
    )
    return dict(map(tuple, found))
