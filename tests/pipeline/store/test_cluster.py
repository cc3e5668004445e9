"""The store on a cluster: where its rows lie, and shards that come, fail and are misplaced."""

from contextlib import closing

import pytest
import yaml

from rackwatch.core.errors import InputError, UnavailableError
from rackwatch.core.times import LATEST_MS, now_ms
from rackwatch.pipeline.store import engines, open_store
from rackwatch.pipeline.store.cluster import arrangement, hosts
from rackwatch.pipeline.store.cluster.hosts import Host
from rackwatch.pipeline.store.cluster.shard_map import Shard, ShardMap
from rackwatch.pipeline.store.cluster.statements import Rewriter
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.migrate import MIGRATIONS, statements, table_names
from tests.support.serving import run_rackwatch
from tests.support.shards import CLUSTER
from tests.support.stores import (
    DAY,
    HOUR,
    T0,
    Hosts,
    block,
    emptied,
    expected_rollups,
    samples,
    stored_rollups,
)

NODES = [f"n{number}" for number in range(12)]


def readings(*times_ms, watts=1):
    """Of two GPUs in each node, one metric with a column and one packed."""
    gpus = [f"{node}/gpu{number}" for node in NODES for number in range(2)]
    return block(["power_w", "x"], [(gpu, at, watts, 2) for gpu in gpus for at in times_ms])


def shards_of(store, table, day_ms=T0):
    """Each node's, on that day."""
    found = store.database.rows(
        f"""SELECT owner, groupUniqArray(_shard_num) FROM {table}
        WHERE toDate(time) = toDate({day_ms // 1000}, 'UTC') GROUP BY owner"""
    )
    return dict(map(tuple, found))


def site_file_of(hosts, directory):
    path = directory / "site.yaml"
    path.write_text(yaml.safe_dump({"store": hosts.settings.model_dump(mode="json")}))
    return path


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Each test leaves its two shards up."""
    directory = tmp_path_factory.mktemp("cluster")
    with closing(Hosts(directory, 2)) as two, closing(open_store(two.settings, directory)) as store:
        two.store = store
        yield two


@pytest.fixture
def store(cluster):
    return emptied(cluster.store)


def test_an_owner_s_samples_and_rollups_lie_on_one_shard_and_small_tables_on_all(store):
    store.roll_up(store.write([readings(T0, T0 + HOUR)]))
    placed = shards_of(store, "gpu_samples")
    assert {tuple(own) for own in placed.values()} == {(1,), (2,)}
    assert shards_of(store, "packed_samples") == shards_of(store, "rollups") == placed
    fronts = {name for name, engine in store.database.engines().items() if engine == "Distributed"}
    of_samples = {name for name in table_names() if name.endswith("_samples")}
    assert fronts == of_samples | {"rollups", "hourly_rollups", "table_sizes"}


def test_hours_expire_with_minutes_on_every_shard(store):
    store.roll_up(store.write([readings(T0, later_ms := T0 + 40 * DAY)]))
    store.roll_up_hours()
    assert set(map(tuple, shards_of(store, "hourly_rollups").values())) == {(1,), (2,)}
    store.expire(0, later_ms)
    for table in ("rollups", "hourly_rollups", "rollup_changes"):
        left = store.database.rows(f"SELECT DISTINCT toInt64(time) * 1000 FROM {table}")
        assert left == [(later_ms,)]


def test_inserts_wait_for_a_quorum_and_the_server_gives_up_before_we_do(store):
    settings = dict(map(tuple, store.database.rows("SELECT name, value FROM system.settings")))
    assert (settings["insert_quorum"], settings["distributed_foreground_insert"]) == ("auto", "1")
    [(made,)] = store.database.rows("SHOW CREATE TABLE gpu_samples_local")
    assert "min_compressed_bytes_to_fsync_after_fetch = 1" in made
    assert int(settings["insert_quorum_timeout"]) / 1000 < engines.TIMEOUT_S
    assert 0 < int(settings["distributed_ddl_task_timeout"]) < engines.TIMEOUT_S
    assert int(settings["max_memory_usage"]) == 768 * 2**20
    assert settings["max_memory_usage_for_user"] == "0"


def test_a_shard_that_is_down_fails_what_needs_it_and_loses_nothing(cluster, store, tmp_path):
    before, during = readings(T0), readings(T0 + 1)
    store.roll_up(store.write([before]))
    node_on = {shard: node for node, [shard] in shards_of(store, "gpu_samples").items()}
    cluster.restart(down=1)
    try:
        assert store.series(f"{node_on[1]}/gpu0", "power_w", T0, T0) == [(T0, 1)]
        for call in (
            lambda: store.series(f"{node_on[2]}/gpu0", "power_w", T0, T0),
            lambda: store.database.rows("SELECT count() FROM rollups"),
            lambda: store.write([during]),
            lambda: arrangement.extend(store.database, table_names(), cluster.settings, T0),
        ):
            with pytest.raises(UnavailableError):
                call()
        with closing(open_store(cluster.settings, tmp_path)) as restarted:
            assert restarted.incidents().items == []
    finally:
        cluster.restart()
    store.roll_up(store.write([during]))
    assert samples(store.history(0, LATEST_MS)) == samples([before, during])
    assert stored_rollups(store) == expected_rollups([before, during])


def test_nothing_is_stored_while_a_shard_is_missing_from_the_cluster(cluster, store, tmp_path):
    cluster.restart(count=1)
    try:
        with closing(open_store(cluster.settings, tmp_path)) as restarted:
            for call in (
                restarted.ping,
                lambda: store.horizons(cluster.settings, T0),
                lambda: store.write([readings(T0)]),
            ):
                with pytest.raises(UnavailableError, match=r"rows on shard 2.*Put it back"):
                    call()
    finally:
        cluster.restart(count=2)
    assert store.write([readings(T0)])


def test_a_sharded_database_is_not_taken_for_one_server_s(cluster, tmp_path):
    with pytest.raises(InputError, match=r"is sharded, so set store\.cluster"):
        open_store(cluster.settings.model_copy(update={"cluster": None}), tmp_path)


def test_an_older_server_is_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "LEAST_VERSION", "99.1")
    with pytest.raises(InputError, match=r"is version \d+\.\d+.*needs 99\.1 or later"):
        open_store(cluster.settings, tmp_path)


def test_a_new_shard_takes_only_days_that_had_no_rows_and_later_migrations_keep_that(
    tmp_path, monkeypatch
):
    today_ms = now_ms() // DAY * DAY
    ahead_ms = today_ms + 3 * DAY  # A fast clock's, which puts the new shard off until day 5.
    with closing(Hosts(tmp_path, 2)) as two, closing(open_store(two.settings, tmp_path)) as store:
        site_file = site_file_of(two, tmp_path)
        store.roll_up(store.write([readings(today_ms, ahead_ms)]))
        placed = shards_of(store, "rollups", today_ms)

        two.restart(count=3)
        assert shards_of(store, "rollups", today_ms) == placed
        said = run_rackwatch("store", "shards", "--config", site_file)
        assert "Shard 3 takes no rows until" in said.stdout, said.stderr
        assert said.returncode == 1
        said = run_rackwatch("store", "extend", "--config", site_file)
        assert "Shard 3 takes its share of rows from" in said.stdout, said.stderr
        assert "lack" not in said.stdout

        later = tmp_path / "later.sql"
        later.write_text(
            """ALTER TABLE gpu_samples MODIFY SETTING old_parts_lifetime = 20;
            ALTER TABLE gpu_samples MODIFY COLUMN power_w CODEC(ZSTD(3));
            ALTER TABLE gpu_samples ADD COLUMN IF NOT EXISTS a Float64 ALIAS 2 * power_w;
            ALTER TABLE gpu_samples ADD COLUMN IF NOT EXISTS b UInt8 DEFAULT 7;
            ALTER TABLE gpu_samples RENAME COLUMN IF EXISTS b TO c;"""
        )
        monkeypatch.setitem(MIGRATIONS, len(MIGRATIONS) + 1, later)
        open_store(two.settings, tmp_path).close()

        days_ms = [today_ms, ahead_ms, today_ms + 5 * DAY - 1, today_ms + 5 * DAY]
        store.roll_up(store.write([corrected := readings(*days_ms, watts=3)]))
        for table in ("gpu_samples", "rollups"):
            *old, new = (shards_of(store, table, day_ms) for day_ms in days_ms)
            assert old == [placed] * 3
            assert {tuple(own) for own in new.values()} == {(1,), (2,), (3,)}
        assert stored_rollups(store) == expected_rollups([corrected])
        for node in NODES[:4]:
            assert store.series(f"{node}/gpu0", "x", 0, LATEST_MS) == [(at, 2) for at in days_ms]
        sql = "SELECT count(), min(a), max(c) FROM gpu_samples FINAL GROUP BY device"
        assert store.database.rows(sql) == [(4, 6, 7)] * 2 * len(NODES)


def test_an_unsharded_cluster_takes_migrations_with_the_rights_that_it_had(tmp_path):
    rights = (
        "SELECT, INSERT, ALTER, CREATE DATABASE, CREATE TABLE, CREATE VIEW, SYSTEM SYNC REPLICA"
    )
    grants = [f"GRANT {rights} ON rackwatch.*", "GRANT CLUSTER ON *.*", "GRANT TABLE ENGINE ON *"]
    with closing(Hosts(tmp_path, 2, user=({}, grants))) as two:
        with closing(Database(engines.Server(two.settings), two.settings)) as database:
            database.create()
            for number in range(1, 10):
                for written in statements(MIGRATIONS[number], alp=False):
                    database.command(*Rewriter(database.name, CLUSTER).statements(written))
                database.command(f"INSERT INTO migrations (number) SELECT {number}")
            said = run_rackwatch("store", "shards", "--config", site_file_of(two, tmp_path))
            assert (said.returncode, "is not sharded" in said.stdout) == (0, True), said.stderr
            assert database.rows("SELECT max(number) FROM migrations") == [(9,)]
        with closing(open_store(two.settings, tmp_path)) as store:
            assert store.database.engines().keys() == table_names()
            assert "Distributed" not in store.database.engines().values()
            store.roll_up(store.write([readings(T0, T0 + DAY)]))
            store.expire(T0 + DAY, T0 + DAY)
            assert stored_rollups(store) == expected_rollups([readings(T0 + DAY)])


def test_a_table_s_path_says_which_hosts_share_it():
    made = "CREATE TABLE IF NOT EXISTS {} (a UInt8) ENGINE = ReplacingMergeTree(a) ORDER BY a"
    whole = "('/clickhouse/rackwatch/{database}/{table}', '{shard}-{replica}', a)"
    unsharded, sharded = Rewriter("d", "c"), Rewriter("d", "c", ShardMap((Shard("1", 1),)))
    for rewriter, table in ((unsharded, "rollups"), (unsharded, "holds"), (sharded, "holds")):
        [statement] = rewriter.statements(made.format(table))
        assert f"{table} ON CLUSTER `c`" in statement
        assert f"ReplicatedReplacingMergeTree{whole}" in statement


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE rollups",
        "CREATE MATERIALIZED VIEW IF NOT EXISTS v TO a AS SELECT 1",
        "ALTER TABLE rollups ADD COLUMN a UInt8, MODIFY SETTING old_parts_lifetime = 1",
    ],
)
def test_a_migration_that_would_go_wrong_on_a_cluster_is_refused(statement):
    with pytest.raises(ValueError, match=statement):
        Rewriter("d", "c").statements(statement)


def test_the_key_follows_weights_and_each_addition():
    first = ShardMap((Shard("a", 1), Shard("b", 2)))
    cluster = [*first.shards, Shard("c", 1), Shard("d", 1), Shard("e", 5)]
    grown = first.extended(cluster[:4], 100).extended(cluster, 200)
    assert ShardMap.from_comment(grown.comment) == grown == grown.extended(cluster, 300)
    assert grown.key.replace("cityHash64(splitByChar('/', device)[1])", "h") == (
        "if(time < toDateTime(200, 'UTC'), if(time < toDateTime(100, 'UTC'), h % 3, h % 5), h % 10)"
    )


def host(number, name, weight=1, replicates_itself=True):
    return Host("h:9000", number, weight, replicates_itself, name)


@pytest.mark.parametrize(
    ("listed", "fault"),
    [
        ([host(1, "a"), host(1, "b")], "need the same macro"),
        ([host(1, "a"), host(2, "a")], "need different macros"),
        ([host(1, "a", replicates_itself=False)] * 2, "internal_replication"),
        ([host(1, "a", weight=0)], "weight"),
        ([host(1, "a"), host(1, None), host(2, "b", replicates_itself=False)], ""),
    ],
)
def test_hosts_that_would_double_or_hide_rows_are_named(listed, fault):
    found = hosts.fault(listed)
    assert fault in found if fault else found is None


@pytest.mark.parametrize(
    "listed",
    [
        [host(1, "b"), host(2, "a")],
        [host(1, "a"), host(2, "b", weight=2)],
        [host(1, "a"), host(2, "new"), host(3, "b")],
    ],
)
def test_shards_may_not_change_places_or_weights(listed):
    maps = [ShardMap((Shard("a", 1), Shard("b", 1)))]
    hosts.check([host(1, "a"), host(2, None), host(3, "new")], maps)
    with pytest.raises(InputError, match="Put it back"):
        hosts.check(listed, maps)
