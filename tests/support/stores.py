"""Stores for tests, and small builders of what goes in them."""

import os
import socket
import uuid
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.findings import Place
from rackwatch.core.incidents import Action, Incident
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.pipeline.store import open_store
from rackwatch.pipeline.store.cluster import arrangement
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.engines import Server
from rackwatch.pipeline.store.migrate import table_names
from tests.support import shards
from tests.support.clickhouse_bridge import PASSWORD, USER, Bridge

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
T0 = 1_780_000_000_000 // DAY * DAY + 12 * HOUR

SERVER_URL = os.environ.get("RACKWATCH_TEST_CLICKHOUSE_URL")
# "shards" takes the same way through HTTP as "bridge", which is one server, so that is left out.
BACKENDS = os.environ.get("RACKWATCH_TEST_STORES", "embedded shards").split()
BACKENDS += ["server"] if SERVER_URL else []


def bridge_settings(bridge, directory, password=PASSWORD, **more):
    password_file = directory / "password"
    password_file.write_text(password + "\n")
    return StoreSettings(url=bridge.url, user=USER, password_file=password_file, **more)


def server_settings():
    prefix = "RACKWATCH_TEST_CLICKHOUSE_"
    return StoreSettings(
        url=SERVER_URL,
        database=f"rackwatch_test_{uuid.uuid4().hex}",
        user=os.environ.get(f"{prefix}USER", "default"),
        password_env=f"{prefix}PASSWORD" if f"{prefix}PASSWORD" in os.environ else None,
        cluster=os.environ.get(f"{prefix}CLUSTER"),
    )


class Hosts:
    """The bridge as a server, or as emulated shards, with only the rights that the manual gives."""

    def __init__(self, directory, count, sharded=True, user=None, more=""):
        directory.mkdir(exist_ok=True)
        self.count, self._user, self._more = count, user or shards.rackwatch_user(sharded), more
        self._config = directory / "clickhouse.xml"
        self._held = socket.socket(), socket.socket()  # The ports of a shard that is up, and down.
        for each in self._held:
            each.bind(("127.0.0.1", 0))
        self._configure(self._user)
        self.bridge = Bridge(directory / "data", config=self._config)
        cluster = shards.CLUSTER if sharded else None
        self.settings = bridge_settings(self.bridge, directory, cluster=cluster)

    def _configure(self, user, down=0):
        ports = [each.getsockname()[1] for each in self._held]
        listed = ports[:1] * (self.count - down) + ports[1:] * down
        shards.write_config(self._config, listed, user, self._more)

    def restart(self, count=None, user=None, down=0):
        """`down` is how many of the last shards refuse connections."""
        self.count = count or self.count
        self.bridge.kill()
        self._configure(user or self._user, down)
        self.bridge.start()

    def close(self):
        self.bridge.kill()
        for each in self._held:
            each.close()


_HOSTS = {}  # Of each running store that has them.


@contextmanager
def running_store(backend, directory):
    """Besides `BACKENDS` there is "grown", whose second shard starts at the midnight after `T0`."""
    with ExitStack() as stack:
        settings, hosts = server_settings() if backend == "server" else StoreSettings(), None
        if backend in ("bridge", "shards", "grown"):
            count = 2 if backend == "shards" else 1
            hosts = stack.enter_context(closing(Hosts(directory, count, backend != "bridge")))
            settings = hosts.settings
        store = stack.enter_context(closing(open_store(settings, directory)))
        if backend == "server":
            on_cluster = f" ON CLUSTER `{settings.cluster}`" if settings.cluster else ""
            drop = f"DROP DATABASE {settings.database}{on_cluster} SYNC"
            stack.callback(store.database.command, drop)
        if backend == "grown":
            hosts.restart(count=2)
            arrangement.extend(store.database, table_names(), settings, T0 - DAY)
        if hosts:
            _HOSTS[store] = hosts
            stack.callback(_HOSTS.pop, store)
        yield store


@contextmanager
def as_grafana(store):
    """The store's database with the rights and settings of Grafana's user, where it has users.

    chDB has one user at a time, so the store cannot write meanwhile.
    """
    if not (hosts := _HOSTS.get(store)):
        yield store.database
        return
    hosts.restart(user=shards.grafana_user())
    try:
        with closing(Database(Server(hosts.settings), hosts.settings)) as database:
            database._settings = {}
            yield database
    finally:
        hosts.restart()


def emptied(store):
    """Quicker than a new store. Layouts stay, since the store remembers that it wrote them."""
    for (table,) in store.database.rows(
        """SELECT name FROM system.tables WHERE database = currentDatabase()
        AND (total_rows > 0 OR {everywhere:Bool} AND endsWith(name, '_local'))
        AND engine LIKE '%MergeTree' AND name NOT IN ('migrations', 'layouts', 'chunks')""",
        everywhere=store.database.is_sharded and store not in _HOSTS,
    ):
        store.database.on_each_shard("TRUNCATE TABLE", table.removesuffix("_local"), "SYNC")
    return store


def block(metrics, rows, source="nvml", kind="gpu"):
    """Each row is a device, a time, and then its values."""
    devices = tuple(dict.fromkeys(row[0] for row in rows))
    number = {device: index for index, device in enumerate(devices)}
    return Block(
        Schema(source, kind, tuple(metrics)),
        devices,
        np.array([number[row[0]] for row in rows]),
        np.array([row[1] for row in rows]),
        np.array([row[2:] for row in rows], float),
    )


def samples(items):
    """Sorted (source, device, metric, time, value), with any repeats left in."""
    return sorted(
        (item.schema.source, item.devices[device], metric, int(time_ms), float(value))
        for item in items
        if isinstance(item, Block)
        for device, time_ms, row in zip(item.device_index, item.time_ms, item.values, strict=True)
        for metric, value in zip(item.schema.metrics, row, strict=True)
        if not np.isnan(value)
    )


def expected_rollups(blocks):
    """Worked out a sample at a time, sharing no code with the store."""
    points = {}
    for _, device, metric, time_ms, value in samples(blocks):
        minute = points.setdefault((device, metric, time_ms // MINUTE * MINUTE), {})
        minute[time_ms] = max(value, minute.get(time_ms, value))
    return {
        key: (len(at), sum(at.values()), min(at.values()), max(at.values()), at[max(at)])
        for key, at in points.items()
    }


def stored_rollups(store):
    rows = store.database.rows(
        """SELECT device, metric, toUnixTimestamp(time) * 1000, count, sum, min, max, last
        FROM rollups FINAL"""
    )
    rollups = {tuple(row[:3]): tuple(row[3:]) for row in rows}
    assert len(rollups) == len(rows)
    return rollups


def incident(name="a", opened_ms=T0, target="n1/gpu0", **more):
    fields = {"kind": "gpu.lost", "severity": "critical", "place": Place("n1", "r1"), **more}
    return Incident(id=name, target=target, summary="It's gone", opened_ms=opened_ms, **fields)


def action(name="x", at_ms=T0, of="a", **more):
    fields = {"type": "drain", "target": "n1", "status": "planned", "reason": "", **more}
    return Action(id=name, at_ms=at_ms, incident=of, **fields)
