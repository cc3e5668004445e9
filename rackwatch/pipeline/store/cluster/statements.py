"""Turns a statement that is written for one server into those that a cluster needs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rackwatch.pipeline.store.cluster.shard_map import ShardMap, is_sharded, local_name

_HEAD = re.compile(r"(CREATE (?:TABLE|VIEW) IF NOT EXISTS|ALTER TABLE) (\w+)(\s.*)", re.DOTALL)
_ENGINE = re.compile(r"ENGINE = (\w*MergeTree)(?:\((\w+)\))?")
_SETTING = re.compile(r"\b(?:MODIFY|RESET) SETTING\b")
_STRUCTURE = re.compile(r"\b(?:COLUMN|INDEX|PROJECTION|ORDER BY|TTL)\b")
_SYNCED = "fsync_after_insert = 1"
_SYNCED_BY_REPLICAS = "min_compressed_bytes_to_fsync_after_fetch = 1"  # Or a quorum is in memory.

# A table's path in ZooKeeper decides which hosts are replicas of each other.
_WHOLE = "'/clickhouse/rackwatch/{database}/{table}', '{shard}-{replica}'"
_OF_A_SHARD = "'/clickhouse/rackwatch/{database}/{table}/{shard}', '{replica}'"


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


@dataclass(frozen=True, slots=True)
class Rewriter:
    """The way in which one database lies on a cluster.

    Each host has a replica of every table, except that with `shards` it has only its shard's part
    of the samples and rollups, behind a Distributed table of the plain name.
    """

    database: str
    cluster: str
    shards: ShardMap | None = None  # For new tables.
    maps: Mapping[str, ShardMap] = field(default_factory=dict)  # Of the existing tables.

    def statements(self, statement: str) -> list[str]:
        if statement.startswith("INSERT INTO "):
            return [statement]
        if not (head := _HEAD.fullmatch(statement)):
            raise ValueError(f"no cluster can take this migration: {statement}")
        verb, table, rest = head.groups()
        if verb == "ALTER TABLE" and _SETTING.search(rest) and _STRUCTURE.search(rest):
            # A cluster runs the one on every host, and the other on one replica of each shard.
            raise ValueError(f"change settings in a statement of their own: {statement}")
        # A view of system tables tells of one host, so it too is read from each shard.
        is_split = self.shards is not None and (is_sharded(table) or "FROM system." in rest)
        path = _OF_A_SHARD if is_split else _WHOLE
        rest = _ENGINE.sub(
            lambda m: f"ENGINE = Replicated{m[1]}({', '.join(filter(None, [path, m[2]]))})", rest
        )
        rest = rest.replace(_SYNCED, f"{_SYNCED}, {_SYNCED_BY_REPLICAS}")
        rest = rest.replace("currentDatabase()", quoted(self.database))  # Each host has its own.
        if not is_split:
            return [f"{verb} {table} ON CLUSTER `{self.cluster}`{rest}"]
        own = f"{verb} {local_name(table)} ON CLUSTER `{self.cluster}`{rest}"
        if verb != "ALTER TABLE":
            return [own, self.front("CREATE TABLE IF NOT EXISTS", table)]
        if _SETTING.search(rest):
            return [own]
        # Made anew, since a Distributed table takes only some kinds of ALTER. It has no rows.
        return [own, self.front("CREATE OR REPLACE TABLE", table)]

    def front(self, verb: str, table: str) -> str:
        """The statement that makes the Distributed table, with the columns of the shards' own."""
        local = local_name(table)
        made = f"{verb} {table} ON CLUSTER `{self.cluster}` AS `{self.database}`.{local}"
        where = ", ".join(map(quoted, (self.cluster, self.database, local)))
        shards = self.maps.get(table, self.shards)
        if not shards or not is_sharded(table):
            return f"{made} ENGINE = Distributed({where})"
        comment = quoted(shards.comment)
        return f"{made} ENGINE = Distributed({where}, {shards.key}) COMMENT {comment}"

    def copy(self, definition: str) -> str:
        """From one host's `create_table_query`, the statement for the hosts that lack the table."""
        create, kind, name, rest = definition.split(" ", 3)
        return f"{create} {kind} IF NOT EXISTS {name} ON CLUSTER `{self.cluster}` {rest}"
