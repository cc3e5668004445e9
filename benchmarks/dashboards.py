"""Every dashboard query of ClickHouse, over ranges up to 7 days: python -m benchmarks.dashboards

`benchmarks.history` says what the store holds.
"""

import time
from contextlib import closing

from benchmarks.history import NOW_S, RANGES_S, history, settle
from benchmarks.tables import at_most, print_table, print_targets
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import open_store
from tests.support.grafana import QUERIES, View

TARGET_S = 2
SHOWN = 12


def timed(database, sql):
    """Its wall time, and the CPU time of all threads. Nothing that it read before is remembered."""
    database.command("SYSTEM DROP QUERY CONDITION CACHE")
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    database.arrow(f"SELECT * FROM ({sql}) SETTINGS max_block_size = 65409")  # As for Grafana.
    return time.perf_counter() - wall_s, time.process_time() - cpu_s


def main():
    with (
        history(__doc__) as made,
        closing(open_store(made.site.store, store_directory(made.directory))) as store,
    ):
        settle(store)
        views = [
            View(1000 * (NOW_S - each), 1000 * NOW_S, made.shown) for each in RANGES_S.values()
        ]
        times = {
            name: [timed(store.database, view.expand(query)) for view in views]
            for name, query in QUERIES.items()
        }
    costliest = sorted(times, key=lambda name: -max(cpu_s for _, cpu_s in times[name]))[:SHOWN]
    print_table(
        f"The costliest of {len(times)} queries on {8 * len(made.nodes):,} GPUs: s (and CPU-s)",
        ["Query", *RANGES_S],
        ([name, *(f"{w:.2f} ({c:.2f})" for w, c in times[name])] for name in costliest),
    )
    slowest_s = (max(wall_s for wall_s, _ in own) for own in zip(*times.values(), strict=True))
    print_targets(
        "dashboards",
        (
            at_most(f"The slowest dashboard query over {label}", wall_s, TARGET_S, "{:.2f} s")
            for label, wall_s in zip(RANGES_S, slowest_s, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
