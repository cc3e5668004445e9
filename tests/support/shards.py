"""Two shards in one chDB, behind the bridge: all that the tests put in place of a real cluster.

Both shards are the engine itself, so Distributed tables, their keys, the split of inserts, the
planning of queries, the merging of answers and the user's rights are ClickHouse's own. What stands
in is this:

- Statements lose `ON CLUSTER`, and `SYSTEM SYNC REPLICA` only refuses a Distributed table.
- Tables are not replicated, though their engines are named as if they were.
  Given a ZooKeeper, tables are replicated, but chDB leaves them read-only, and so `ALTER` and
  `INSERT` are only parsed.
- A shard's macro `shard` is its number, and `prefer_localhost_replica` stays on.
- The shards share each table, and a filter made from its key shows each shard only its own rows.
- chDB lets any user read any system table, so the rights to those are checked here. It takes
  no `changeable_in_readonly`, so Grafana's profile loses its constraints.
"""

import re
from itertools import cycle
from pathlib import Path
from xml.etree import ElementTree

from tests.support.clickhouse_bridge import quoted

ROOT = Path(__file__).parents[2]
CLUSTER = "main"

# Those that a server lets every user read.
OPEN_SYSTEM_TABLES = {"one", "databases", "tables", "columns", "settings"}
TESTS_OWN_RIGHTS = "GRANT TRUNCATE, OPTIMIZE ON rackwatch.*"


def documented_grants(sharded=True):
    """Rackwatch's rights, from the manual: those for any server, and then those for a cluster."""
    manual = (ROOT / "docs" / "clickhouse.md").read_text()
    anywhere, on_a_cluster = re.findall(r"```sql\n(GRANT .*?)```", manual, re.DOTALL)
    return re.findall(r"(GRANT [^;]*?)\s+TO rackwatch;", anywhere + on_a_cluster * sharded)


def rackwatch_user(sharded=True):
    """The settings of its profile, and its grants."""
    return {}, [*documented_grants(sharded), TESTS_OWN_RIGHTS]


def grafana_user():
    made = ElementTree.parse(ROOT / "deploy" / "grafana" / "clickhouse-user.xml")
    profile = [each for each in made.find("profiles/grafana") if each.tag != "constraints"]
    settings = {each.tag: each.text for each in profile}
    return settings, [query.text for query in made.iterfind("users/grafana/grants/query")]


def write_config(path, ports, user, more=""):
    """A shard at the first port is the engine itself, and one at any other is down.

    The ports must be bound and not listening. chDB has one user, so `user` takes its place.
    """
    settings, grants = user
    profile = "".join(f"<{k}>{value}</{k}>" for k, value in settings.items() if k != "readonly")
    shard = "<shard><replica><host>{}</host><port>{}</port></replica></shard>"
    listed = map(shard.format, cycle(["127.0.0.1", "localhost"]), ports)  # Or they count as one.
    path.write_text(
        f"""<clickhouse>
        <tcp_port>{ports[0]}</tcp_port>{more or "<macros><shard>any</shard></macros>"}
        <remote_servers><{CLUSTER}>{"".join(listed)}</{CLUSTER}></remote_servers>
        <background_pool_size>2</background_pool_size>
        <readonly>{settings.get("readonly", 0)}</readonly>
        <users_config>{path}</users_config>
        <profiles><default/><own>{profile}</own></profiles>
        <users><default>
            <password/><networks><ip>127.0.0.1</ip></networks><profile>own</profile>
            <grants>{"".join(f"<query>{grant}</query>" for grant in grants)}</grants>
        </default></users>
        </clickhouse>"""
    )


class Emulation:
    """What the bridge does to each statement, in its own process."""

    def __init__(self, config):
        config = ElementTree.parse(config)
        grants = " ".join(query.text for query in config.iter("query"))
        self.readable = OPEN_SYSTEM_TABLES | set(re.findall(r"SELECT ON system\.(\w+)", grants))
        self.may_use_cluster = bool(re.search(r"\bCLUSTER\b", grants))
        self.may_sync = "SYSTEM SYNC REPLICA" in grants
        self.shards = len(config.findall("remote_servers/*/shard"))
        self.has_zookeeper = config.find("zookeeper") is not None
        self.readonly = config.findtext("readonly")
        self._fronts, self._prepared = None, set()

    def run(self, session, sql, **options):
        read = re.findall(r"\bsystem\.(\w+)", sql) + ["macros"] * ("getMacro(" in sql)
        for table in set(read) - self.readable:
            raise refusal(f"SELECT ON system.{table}")
        sql, on_cluster = re.subn(f" ON CLUSTER `{CLUSTER}`", "", sql)
        if on_cluster and not self.may_use_cluster:
            raise refusal("CLUSTER")
        if synced := re.fullmatch(r"SYSTEM SYNC REPLICA (\w+) LIGHTWEIGHT\s*", sql):
            if not self.may_sync:
                raise refusal("SYSTEM SYNC REPLICA")
            if synced[1] in self.fronts(session):
                raise RuntimeError(f"Code: 36. Table {synced[1]} is not replicated")
            sql = "SELECT 1"
        sql = sql.replace("getMacro('shard')", "concat(left(getMacro('shard'), 0), shard_num)")
        if not self.has_zookeeper:
            sql = re.sub(r"Replicated(\w*MergeTree)\('[^']*', '[^']*'(?:, )?", r"\1(", sql)
            shown = r"replaceRegexpOne(engine, '.*MergeTree', 'Replicated\\0')"
            sql = sql.replace("SELECT name, engine FROM", f"SELECT name, {shown} FROM")
        elif sql.startswith(("ALTER", "INSERT")):
            sql = f"EXPLAIN AST {sql}"
        if sql.startswith("CREATE"):
            self._fronts, self._prepared = None, set()
        elif session not in self._prepared:
            if self.shards > 1:
                session.query(f"SET additional_table_filters = {self.filters(session)}")
            session.query(f"SET readonly = {self.readonly}")  # In the profile it would bar filters.
            self._prepared.add(session)
        return session.query(sql, "TabSeparated", **options)

    def fronts(self, session):
        """Each sharded table's name on the shards, and its key."""
        if self._fronts is None:
            sql = "SELECT name, engine_full FROM system.tables WHERE engine = 'Distributed'"
            text = session.query(sql, "TabSeparatedRaw").bytes().decode()
            found = re.findall(r"(\w+)\tDistributed\('\w+', '(\w+)', '(\w+)', (.*)\)", text)
            self._fronts = {name: (f"{db}.{local}", key) for name, db, local, key in found}
        return self._fronts

    def filters(self, session):
        own = f" % {self.shards} + 1 = shardNum() OR shardNum() = 0"
        fronts = self.fronts(session).values()
        return "{" + ", ".join(f"'{name}': {quoted(f'({key}){own}')}" for name, key in fronts) + "}"


def refusal(right):
    return RuntimeError(f"Code: 497. It is necessary to have the grant {right}. (ACCESS_DENIED)")
