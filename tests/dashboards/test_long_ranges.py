"""Every query gives the same from minutes, from hours and from two shards, which do its sums."""

import re

import pytest

from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.findings import Place
from rackwatch.core.records import Gpu, Inventory
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from tests.support.grafana import QUERIES, View
from tests.support.hours import END, NODES, START, assert_alike, untidy
from tests.support.stores import DAY, HOUR, MINUTE, as_grafana, incident, running_store

SITE = {"racks": [{"name": "r1", "nodes": list(NODES[:3])}, {"name": "r2", "nodes": [NODES[3]]}]}
WORDS = set(re.findall(r"\w+", " ".join(query.sql for query in QUERIES.values())))
CHOSEN = {"rack": "r1", "node": "n1", "gpu": "n1/gpu0"}
# Its edges are within hours, and a midnight lies between them.
LONG = View(END - 3 * DAY, END - MINUTE, CHOSEN)
SHORT = View(END - HOUR, END - MINUTE, CHOSEN)
SIZE = "pipeline: Size of the store"
METRICS = "|".join(rf"\b{name}\b" for own in CATALOGUE.values() for name in own if name in WORDS)


def fill(store):
    devices = {
        "gpu": [f"{node}/gpu{i}" for node in NODES for i in range(2)],
        "link": [f"{node}/mlx5_0:1" for node in NODES],
        "source": [f"{node}/nvml" for node in NODES],
        "loop": ["r1", "r2"],
    }
    items = [
        untidy(kind, own, [metric for metric in CATALOGUE[kind] if metric in WORDS])
        for kind, own in devices.items()
    ]
    # Meters that miss different minutes of an hour are only estimated, so these miss none.
    meters = ("facility", "r1", "r1/shelf1", "r2/shelf1", "r2/shelf2")
    items += (untidy("power", [name], ["power_kw"], seed) for seed, name in enumerate(meters))
    store.write_places(Topology(parse(Site, SITE)))
    store.roll_up(store.write([*items, Inventory(START, "n1", (Gpu(0, serial="S1"),))]))
    store.write_decisions([incident("a", END - 9 * MINUTE, place=Place("n1", "r1"))], [])


def unlike(pattern):
    """One of each form of query that has the pattern. Many differ only in a metric."""
    found = (query for query in QUERIES.values() if re.search(pattern, query.sql))
    return {re.sub(rf"'[^']*'|{METRICS}|\d", "", query.sql): query for query in found}.values()


def asked():
    """Those that can read samples are asked over a short range as well."""
    found = {name: LONG.expand(query) for name, query in QUERIES.items() if name != SIZE}
    return found | {f"{query.name}, short": SHORT.expand(query) for query in unlike("_samples")}


def answers(database, queries):
    """A variable's values have no order."""
    found = {name: database.rows(sql) for name, sql in queries.items()}
    return {name: sorted(rows) if "$" in name else rows for name, rows in found.items()}


@pytest.fixture(scope="module")
def from_minutes(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        fill(store)
        return answers(store.database, asked())


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    with running_store("shards", tmp_path_factory.mktemp("shards")) as store:
        fill(store)
        store.roll_up_hours()
        # No step has an edge in this hour, so no query may need its minutes.
        store.database.command(
            "ALTER TABLE rollups_local DELETE WHERE toHour(time) = 23 SETTINGS mutations_sync = 1"
        )
        with as_grafana(store) as database:
            yield database


def test_hours_on_two_shards_give_what_minutes_on_one_server_give(from_minutes, sharded):
    assert all(from_minutes[name] for name, query in QUERIES.items() if "hourly_" in query.sql)
    assert_alike(answers(sharded, asked()), from_minutes)
    shards = sharded.rows("SELECT _shard_num, sum(count) FROM hourly_rollups GROUP BY _shard_num")
    assert len(shards) == 2
    assert sharded.rows(LONG.expand(QUERIES[SIZE]))[0][0] > 100_000


def unaggregated(database, sql):
    """The sharded tables from which a query's plan brings rows that no shard has grouped."""
    found, above = [], []
    for (line,) in database.rows(f"EXPLAIN {sql}"):
        depth = len(line) - len(line.lstrip(" │├└─"))
        above = [*(each for each in above if each[0] < depth), (depth, line[depth:])]
        if read := re.match(r"ReadFromMergeTree \(\w+\.(\w+)_local", line[depth:]):
            steps = [step.split()[0] for _, step in above]
            grouped_at = max(
                (i for i, s in enumerate(steps) if s in ("Aggregating", "Distinct")), default=-1
            )
            gathered_at = max(i for i, step in enumerate(steps) if step == "Union")
            found += [read[1]] * (grouped_at < gathered_at)
    return found


def test_the_shards_do_the_grouping(sharded):
    assert unaggregated(sharded, "SELECT sum(sum) FROM (SELECT * FROM rollups FINAL)")
    for query in unlike("_samples|rollups"):
        assert not unaggregated(sharded, LONG.expand(query)), query.name
