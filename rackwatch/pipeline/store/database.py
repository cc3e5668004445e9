"""Queries and inserts, from any thread, with every failure turned into one of ours."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from rackwatch.core.arrays import Ints
from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline.store.cluster import shard_map
from rackwatch.pipeline.store.engines import TIMEOUT_S, Engine

if TYPE_CHECKING:
    from clickhouse_connect.driver import Client

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

INSERT_ROWS = 2**17
INSERT_BYTES = 72 * 2**20

_BAD_CREDENTIALS = {192, 193, 194, 516}
_FULL_DISK = ("No space left", "Disk quota exceeded", "NOT_ENOUGH_SPACE")


def instant(parameter: str) -> str:
    """SQL for a parameter that is given in milliseconds."""
    return f"fromUnixTimestamp64Milli({{{parameter}:Int64}}, 'UTC')"


def named(index: Ints, names: Sequence[str]) -> pa.Array:
    """A column of text to insert, with no string made for each row."""
    distinct = pa.array(names).dictionary_encode()  # ClickHouse refuses a name that is repeated.
    return pa.DictionaryArray.from_arrays(distinct.indices.to_numpy()[index], distinct.dictionary)


IN_RANGE = f"time >= {instant('start_ms')} AND time < {instant('end_ms')}"


_WAIT_S = TIMEOUT_S // 2  # A server must give up before we do, or retries pile up behind it.

_ON_A_CLUSTER: dict[str, int | str] = {
    "insert_quorum": "auto",
    "insert_quorum_timeout": _WAIT_S * 1000,
    "distributed_ddl_task_timeout": _WAIT_S,
    "distributed_ddl_output_mode": "throw",
    "replication_wait_for_inactive_replica_timeout": _WAIT_S,
    "receive_timeout": _WAIT_S,  # For a replica to sync, or a shard to say anything.
    "distributed_foreground_insert": 1,  # Or it returns with the rows in one host's queue.
    "parallel_distributed_insert_select": 0,  # It would pass over the sharding key.
    "skip_unavailable_shards": 0,
    "optimize_skip_unused_shards": 1,
    "distributed_product_mode": "global",  # An owner's days may lie on several shards.
    # A rollup must see the rows that were inserted. So a shard's first replica takes every writer's
    # inserts and reads while it is up, and none serves that lags by as long as a rollup waits.
    "load_balancing": "in_order",
    "prefer_localhost_replica": 0,
    "max_replica_delay_for_distributed_queries": 5,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
}
# Where a server lacks one of these, it has no need of it.
_OF_LATER_VERSIONS = ("deduplicate_insert", "enable_alp_codec")


def _query_settings(settings: StoreSettings) -> dict[str, int | str]:
    memory_bytes = settings.query_memory_mib * 2**20
    chosen: dict[str, int | str] = {
        "async_insert": 0,  # An insert must be on disk when it returns.
        "insert_deduplicate": 0,  # Rows replace each other by key; blocks have no identity.
        "deduplicate_insert": "disable",  # It overrides `insert_deduplicate`.
        "optimize_on_insert": 0,  # A merge of its own, for repeats that FINAL drops anyway.
        # An insert names its columns. Looking for gaps in each costs a fifth of a small one.
        "input_format_defaults_for_omitted_fields": 0,
        "max_partitions_per_insert_block": 0,  # A backfill may span every hour that is kept.
        "max_partition_size_to_drop": 0,
        "optimize_arithmetic_operations_in_aggregate_functions": 0,  # It brings overflows back.
        "do_not_merge_across_partitions_select_final": 1,
        # On a server, a user's limit would be shared with every other process.
        "max_memory_usage" if settings.url else "max_memory_usage_for_user": memory_bytes,
        "max_bytes_before_external_group_by": memory_bytes // 4,
        "max_bytes_before_external_sort": memory_bytes // 4,
        "max_block_size": 8192,  # Rows are wide.
        "output_format_arrow_compression_method": "none",
    }
    if not settings.url:
        chosen["max_threads"] = 2  # Memory grows with threads.
        chosen["enable_alp_codec"] = 1
        chosen["local_filesystem_read_method"] = "pread"
    return chosen | _ON_A_CLUSTER if settings.cluster else chosen


def _known(client: Client, settings: Mapping[str, int | str]) -> dict[str, int | str]:
    lacking = {name for name in _OF_LATER_VERSIONS if name not in client.server_settings}
    return {name: value for name, value in settings.items() if name not in lacking}


class Database:
    """A pool of clients of one ClickHouse database.

    It lends each call a client of its own, since a client serves one call at a time.
    """

    def __init__(self, engine: Engine, settings: StoreSettings) -> None:
        self.name = settings.database
        self.cluster = settings.cluster
        self.is_sharded = False  # Migrating finds it out.
        self.is_shared = bool(settings.url)  # Whether another process can write to it.
        self.description = engine.name
        self._engine = engine
        self._settings = _query_settings(settings)
        self._idle: list[Client] = []
        self._lent = 0
        self._closed = False
        self._has_answered = False
        self._changed = threading.Condition()

    def rows(self, sql: str, **parameters: object) -> Sequence[Sequence[Any]]:
        with self._client() as client:
            return client.query(sql, parameters).result_rows

    def arrow(self, sql: str, **parameters: object) -> pa.Table:
        with self._client() as client:
            data = client.raw_query(sql, parameters, fmt="ArrowStream")
        return pa.ipc.open_stream(data).read_all()

    def command(self, sql: str, **parameters: object) -> None:
        with self._client() as client:
            client.command(sql, parameters)

    def next_revision(self, table: str, column: str = "revision") -> int:
        """A number that outranks the table's rows, whatever clock they were written by."""
        [(highest,)] = self.rows(f"SELECT max({column}) FROM {table}")
        return int(highest) + 1

    def exists(self) -> bool:
        with self._client(in_database=False) as client:
            return bool(client.command(f"EXISTS DATABASE `{self.name}`"))

    def create_if_missing(self) -> None:
        """Looks first, so that a user who may not create databases can use one made for it."""
        if not self.exists():
            self.create()

    def create(self) -> None:
        with self._client(in_database=False) as client:
            on_cluster = f" ON CLUSTER `{self.cluster}`" if self.cluster else ""
            client.command(f"CREATE DATABASE IF NOT EXISTS `{self.name}`{on_cluster}")

    def define(self, statement: str, alp: bool) -> None:
        """Runs a statement that changes the tables, and waits until every replica has changed."""
        settings = {"alter_sync": 2} | ({"enable_alp_codec": 1} if alp else {})
        with self._client() as client:
            client.command(statement, settings=_known(client, settings))

    def engines(self) -> dict[str, str]:
        """Of each table and view on the host that we talk to."""
        sql = "SELECT name, engine FROM system.tables WHERE database = currentDatabase()"
        return dict(map(tuple, self.rows(sql)))

    def local(self, table: str) -> str:
        """The name under which each host keeps its rows of a table."""
        is_split = self.is_sharded and shard_map.is_sharded(table)
        return shard_map.local_name(table) if is_split else table

    def on_each_shard(self, verb: str, table: str, rest: str = "") -> None:
        """Runs a statement, such as `ALTER TABLE`, where a table's rows are.

        A host that is down or slow does its part later, and is not waited for.
        """
        if (local := self.local(table)) == table:
            self.command(f"{verb} {table} {rest}")
            return
        settings = {
            "distributed_ddl_output_mode": "null_status_on_timeout_only_active",
            "distributed_ddl_task_timeout": 5,
        }
        with self._client() as client:
            client.command(f"{verb} {local} ON CLUSTER `{self.cluster}` {rest}", settings=settings)

    def sync_replicas(self, tables: Iterable[str]) -> None:
        """Waits until the host that we talk to has the rows that were inserted through others.

        A sharded table needs no wait, since it is read on the replicas that took its rows.
        """
        for table in tables:
            if self.cluster and self.local(table) == table:
                self.command(f"SYSTEM SYNC REPLICA {table} LIGHTWEIGHT")

    def insert(self, table: str, rows: pa.Table) -> None:
        """In pieces, since ClickHouse fills in every column of each row, given or not."""
        count = max(-(-rows.num_rows // INSERT_ROWS), -(-rows.nbytes // INSERT_BYTES), 1)
        step = max(1, -(-rows.num_rows // count))
        for start in range(0, rows.num_rows, step):
            with self._client() as client:
                self._engine.insert(client, table, rows.slice(start, step))

    def insert_selected(self, sql: str, **parameters: object) -> None:
        """Runs an `INSERT ... SELECT` whose every group is of one owner and within one day.

        Such a group lies on one shard, which therefore finishes it, and sends only the result.
        """
        settings = {"distributed_group_by_no_merge": 2} if self.is_sharded else {}
        with self._client() as client:
            self._engine.keep_reserve()
            client.command(sql, parameters, settings=settings)

    def close(self) -> None:
        """Waits for the calls in progress."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._lent)
            while self._idle:
                self._idle.pop().close()
            self._engine.close()

    @contextmanager
    def _client(self, in_database: bool = True) -> Iterator[Client]:
        from clickhouse_connect.driver.exceptions import ClickHouseError, StreamFailureError
        from urllib3.exceptions import HTTPError

        with self._changed:
            if self._closed:
                raise UnavailableError(f"{self.description} is closed")
            client = self._idle.pop() if self._idle else None
            self._lent += 1
        try:
            client = client or self._connect()
            client.database = self.name if in_database else None
            yield client
        except (ClickHouseError, StreamFailureError, HTTPError, OSError) as error:
            raise self._explain(error) from error
        finally:
            with self._changed:
                if client:
                    self._idle.append(client)
                self._lent -= 1
                self._changed.notify_all()

    def _connect(self) -> Client:
        client = self._engine.connect()
        for name, value in _known(client, self._settings).items():
            client.set_client_setting(name, value)
        self._has_answered = True
        return client

    def _explain(self, error: Exception) -> Exception:
        cause = str(error).strip().partition("\n")[0][:500]
        if getattr(error, "code", None) in _BAD_CREDENTIALS:
            # At the start this is a mistake in the settings. Later it is the server that changed.
            shape = UnavailableError if self._has_answered else InputError
            return shape(f"{self.description} refused the login; check store.user and its password")
        if any(sign in str(error) for sign in _FULL_DISK):
            self._engine.disk_is_full()
            return UnavailableError(f"{self.description} has a full disk: {cause}")
        return UnavailableError(
            f"{self.description} is unavailable: {_network_fault(error) or cause}"
        )


def _network_fault(error: BaseException | None) -> str | None:
    """The system's own few words, which each library on the way has wrapped in its own."""
    said = None
    while error:
        if isinstance(error, TimeoutError):
            said = "it does not answer in time"
        elif isinstance(error, (OSError, HTTPException)):
            said = getattr(error, "strerror", None) or "it has closed the connection"
        error = error.__cause__ or error.__context__
    return said
