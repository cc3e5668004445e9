"""The replicated tables, made by three hosts in one real ZooKeeper. chDB replicates no rows."""

from contextlib import ExitStack, closing

import pytest

from rackwatch.core.errors import UnavailableError
from rackwatch.pipeline.store.cluster import arrangement, hosts
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.engines import Server
from rackwatch.pipeline.store.migrate import migrate, table_names
from tests.services.zookeeper import ZooKeeper
from tests.support import shards
from tests.support.stores import Hosts

ONLY_THE_FIRST_HAS_TABLES = (
    " SETTINGS additional_table_filters = {'system.tables': 'shardNum() < 2'}"
)


def test_hosts_join_their_shard_s_tables_whatever_they_choose_about_alp(tmp_path, monkeypatch):
    def host(shard, replica, alp):
        more = f"""<zookeeper><node><host>127.0.0.1</host><port>{keeper.port}</port></node>
            </zookeeper><macros><shard>{shard}</shard><replica>{replica}</replica></macros>"""
        grants = [*shards.documented_grants(), "GRANT SELECT ON system.replicas"]
        user = {"enable_alp_codec": int(alp)}, grants
        made = stack.enter_context(closing(Hosts(tmp_path / replica, 2, user=user, more=more)))
        return stack.enter_context(closing(Database(Server(made.settings), made.settings)))

    with ExitStack() as stack:
        keeper = stack.enter_context(ZooKeeper(tmp_path))
        first, twin, other = host(1, "a", True), host(1, "b", False), host(2, "c", False)
        migrate(first)
        with pytest.raises(UnavailableError, match="code: 122"):  # It has not asked the first.
            migrate(twin)

        # The engines cannot reach each other, so the first one's answer is handed over.
        rows = first.rows
        with monkeypatch.context() as patch:
            patch.setattr(
                first, "rows", lambda sql, **k: rows(sql + ONLY_THE_FIRST_HAS_TABLES, **k)
            )
            definitions = arrangement.lacking(first, table_names())
        assert definitions.keys() == first.engines().keys()
        monkeypatch.setattr(hosts, "lacking", lambda *_: definitions)
        for joining in (twin, other):
            joining.create_if_missing()
            arrangement.settle(joining, table_names())
            assert joining.engines() == first.engines()
            assert arrangement.shard_maps(joining) == arrangement.shard_maps(first)

        replicated = sum(engine.startswith("Replicated") for engine in first.engines().values())
        sql = "SELECT endsWith(table, '_local'), total_replicas FROM system.replicas"
        for database, of_its_shard in ((first, 2), (twin, 2), (other, 1)):
            assert len(found := database.rows(sql)) == replicated
            assert set(found) == {(0, 3), (1, of_its_shard)}
