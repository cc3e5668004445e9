"""The console's pages on the whole fleet: python -m benchmarks.console

Each is the request that the page makes, through the service's own routes, without a socket. The
service runs no worker, and its clock stands still. `benchmarks.history` says what the store holds.
"""

import statistics
import time
from unittest.mock import patch

from fastapi import FastAPI
from fastapi.testclient import TestClient

from benchmarks.history import DAY_S, HOUR_S, JOB, NOW_S, history, settle
from benchmarks.tables import at_most, print_table, print_targets
from rackwatch.api import jobs, nodes_and_racks
from rackwatch.api.console.fleet import read_fleet
from rackwatch.core.clock import SteadyClock
from rackwatch.core.times import to_iso
from rackwatch.pipeline.allocator import keep_for_reuse
from rackwatch.pipeline.service import Service

RUNS = 3


def pages(shown):
    """Each one's address, the seconds that it shows, and its target."""
    node, rack = f"/api/v1/nodes/{shown['node']}", f"/api/v1/racks/{shown['rack']}"
    return {
        "A node's page for an hour": (node, HOUR_S, 0.3),
        "A node's page for 2 days": (node, 2 * DAY_S, 1),
        "A node's page for 30 days": (node, 30 * DAY_S, 1),
        "A rack's page for an hour": (rack, HOUR_S, None),
        "A rack's page for 30 days": (rack, 30 * DAY_S, None),
        "The page of a day's job on the whole fleet": (f"/api/v1/jobs/{JOB}", None, 1),
    }


def timed(client, path, length_s):
    """The median wall time, and CPU time of all threads."""
    query = {"start": to_iso(1000 * (NOW_S - length_s))} if length_s else {"brief": True}
    runs = []
    for _ in range(RUNS):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        answer = client.get(path, params={**query, "plots": True}).raise_for_status()
        runs.append((time.perf_counter() - wall_s, time.process_time() - cpu_s))
    if not answer.json()["plots"]:
        raise SystemExit(f"{path} found no readings")
    return tuple(map(statistics.median, zip(*runs, strict=True)))


def main():
    keep_for_reuse()  # As `rackwatch serve` does.
    with (
        history(__doc__, ["gpu", "power", "loop"]) as made,
        patch.object(SteadyClock, "__call__", lambda _: 1000 * NOW_S),
        Service(made.site, made.directory, ["api"]) as service,
    ):
        settle(service.store)
        app, wanted = FastAPI(), pages(made.shown)
        for module in (nodes_and_racks, jobs):
            app.include_router(module.routes(service))
        with TestClient(app) as client:
            times = {name: timed(client, path, span) for name, (path, span, _) in wanted.items()}
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        read_fleet(service.store.database, service.topology, {}, 1000 * NOW_S)
        times["The map"] = time.perf_counter() - wall_s, time.process_time() - cpu_s
    print_table(
        f"The console on {8 * len(made.nodes):,} GPUs",
        ["Page", "Seconds", "CPU-seconds"],
        ([name, f"{wall_s:.2f}", f"{cpu_s:.2f}"] for name, (wall_s, cpu_s) in times.items()),
    )
    print_targets(
        "console",
        (at_most(n, times[n][0], most, "{:.2f} s") for n, (_, _, most) in wanted.items() if most),
    )


if __name__ == "__main__":
    main()
