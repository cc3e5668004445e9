"""Every dashboard query on an hour of the fleet: `python -m benchmarks.dashboards [RACKS]`.

One minute is simulated and stored as the writer would. ClickHouse then copies it forward 59 times,
a minute to an insert. Rollups merge as usual. To save time the GPUs' samples are left unmerged, and
only the GPU metrics that some dashboard names are kept, since no query reads the others. The
workload has no ports, coolant, meters, agents or incidents, so those are made up here.
"""

import re
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.findings import Place
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.topology import Topology
from rackwatch.pipeline.store import open_store
from rackwatch.traces.simulator import workloads
from tests.support.grafana import QUERIES, View, ports
from tests.support.stores import HOUR, MINUTE, block, incident

START_MS = 1_780_002_000_000  # On the hour.
TARGET_S = 1
RUNS = 3

WORDS = set(re.findall(r"\w+", " ".join(query.sql for query in QUERIES.values())))
METRICS = tuple(name for name in CATALOGUE["gpu"] if name in WORDS)


def simulated_minute(workload):
    for second in islice(workload.seconds(START_MS), 60):
        for item in second.items:
            if isinstance(item, Block):
                values = item.values[:, [item.schema.columns[name] for name in METRICS]]
                item = replace(item, schema=Schema("simulator", "gpu", METRICS), values=values)
            yield item


def made_up_minute(site):
    """A port for each GPU, of which one in a hundred has errors, read every 10 s like the rest."""
    nodes = [node for rack in site.racks for node in rack.nodes]
    times = np.arange(START_MS, START_MS + MINUTE, 10_000)
    links = ports(nodes, times, per_node=8)
    faulty = links.device_index % 100 == 0
    links.values[faulty, links.schema.columns["symbol_errors_total"]] = (
        links.time_ms[faulty] % MINUTE
    )
    racks = [(rack.name, at) for rack in site.racks for at in times]
    loop = ["flow_lpm", "supply_temperature_c", "return_temperature_c", "pressure_drop_kpa", "leak"]
    sources = [(f"{n}/{s}", at, 1, 0.1) for n in nodes for s in ("nvml", "kmsg") for at in times]
    return [
        links,
        block(loop, [(*each, 40, 25, 35, 100, 0) for each in racks], kind="loop"),
        block(["power_kw"], [(*each, 30) for each in racks], kind="power"),
        block(["up", "duration_s"], sources, kind="source"),
    ]


def load(store, workload):
    site, database = workload.site, store.database
    store.write_places(Topology(site))
    store.roll_up(store.write([*simulated_minute(workload), *made_up_minute(site)]))
    places = [Place(rack.nodes[0], rack.name) for rack in site.racks]
    store.write_decisions(
        [incident(p.node, START_MS, f"{p.node}/gpu0", place=p) for p in places], []
    )
    unused = (f"DROP COLUMN {name}" for name in CATALOGUE["gpu"] if name not in METRICS)
    database.command(f"ALTER TABLE gpu_samples {', '.join(unused)} SETTINGS mutations_sync = 1")
    database.command("SYSTEM STOP MERGES gpu_samples")
    # No dashboard reads the samples of ports or sources, only their rollups.
    for table in ("rollups", "gpu_samples", "loop_samples", "power_samples"):
        database.command(
            f"""CREATE TABLE first ENGINE = Memory AS SELECT * FROM {table}
            WHERE time < toDateTime({(START_MS + MINUTE) // 1000})
            ORDER BY {"metric, " * (table == "rollups")} device, time"""
        )
        for minute in range(1, 60):
            database.command(
                f"""INSERT INTO {table} SELECT * REPLACE (time + INTERVAL {minute} MINUTE AS time)
                FROM first SETTINGS max_threads = 1"""
            )
        database.command("DROP TABLE first")
    while database.rows("SELECT 1 FROM system.merges"):
        time.sleep(0.5)


def timed(database, sql):
    """The quickest of a few runs: its wall time, the CPU time of all threads, and its rows."""
    runs = []
    for _ in range(RUNS):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        rows = database.arrow(sql).num_rows
        runs.append((time.perf_counter() - wall_s, time.process_time() - cpu_s, rows))
        if runs[0][0] < TARGET_S / 4:
            break
    return min(runs)


def run(racks, directory):
    workload = workloads.fleet(racks)
    rack = workload.site.racks[racks // 2]
    chosen = {"rack": rack.name, "node": rack.nodes[0], "gpu": f"{rack.nodes[0]}/gpu0"}
    view = View(START_MS, START_MS + HOUR, chosen)
    with closing(open_store(StoreSettings(), directory)) as store:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        load(store, workload)
        print(f"Loaded in {time.perf_counter() - wall_s:.0f} s", end="")
        print(f" ({time.process_time() - cpu_s:.0f} s of CPU), with {len(METRICS)} GPU metrics:")
        for table, rows, parts in store.database.rows(
            """SELECT table, sum(rows), count() FROM system.parts
            WHERE active AND table IN ('gpu_samples', 'rollups') GROUP BY table"""
        ):
            print(f"{rows:,} rows of {table} in {parts} parts")
        times = {name: timed(store.database, view.expand(query)) for name, query in QUERIES.items()}
    print("\n| Query | Wall s | CPU s | Rows |\n|---|---|---|---|")
    for name, (wall_s, cpu_s, rows) in sorted(times.items(), key=lambda each: -each[1][1]):
        print(f"| {name} | {wall_s:.2f} | {cpu_s:.2f} | {rows} |")
    slowest_s, costliest_s, _ = np.max(list(times.values()), axis=0)
    print(
        f"\nOf {len(times)} queries, the slowest took {slowest_s:.2f} s (target: {TARGET_S} s)",
        end="",
    )
    print(f" and the costliest {costliest_s:.2f} s of CPU.")
    return slowest_s < TARGET_S


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        met = run(int(sys.argv[1]) if sys.argv[1:] else 512, Path(scratch))
    sys.exit(0 if met else 1)
