"""A store with 30 days of a made-up fleet, for `dashboards` and `console`.

ClickHouse works every row out from a formula with noise, since simulating a month would take weeks.
Only what those benchmarks can read is made:

- The metrics that a dashboard or a page names, of GPUs, a port for each, two sources a node, and a
  loop, a meter and four shelves a rack. The store's order keeps other metrics out of their way.
- For the whole fleet: 7 days of hours; the minutes of the last 6 hours, and of the hour in which
  each range starts; the last minutes' samples.
- For the first 1,024 GPUs, which fill the blocks that one rack's rows lie in: 30 days of hours,
  2 days of minutes, and for half of them 4 hours of samples at 1 Hz.
- For one node, all 30 days of minutes, so that every partition exists.
- Each node's inventory and jobs every 3 minutes, as agents send them, but with the JSON only on the
  nodes around the one that is shown. One job has had the whole fleet for the last day.

The newest whole hour is rolled up from its minutes, as a writer does it. The other hours are made
up apart from the minutes, so this store shows speed and not that answers are right.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rackwatch.core.findings import Place
from rackwatch.core.records import Gpu, Inventory, to_json
from rackwatch.core.settings.site import Site
from rackwatch.core.topology import Topology
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import Store, open_store
from rackwatch.traces.simulator import workloads
from tests.support.stores import block, incident

HOUR_S, DAY_S = 3600, 86_400
NOW_S = 1_780_002_000 + 50 * 60  # Late in an hour, when most minutes are in no hour yet.
RANGES_S = {"1 h": HOUR_S, "4 h": 4 * HOUR_S, "6 h": 6 * HOUR_S, "24 h": DAY_S}
RANGES_S |= {"2 days": 2 * DAY_S, "7 days": 7 * DAY_S}
JOB = "slurm:1"

_NEAR_GPUS, _NEAR_NODES = 1024, 40
_THIS_HOUR_S = NOW_S // HOUR_S * HOUR_S
_DEVICE = "{devices:Array(String)}[n]"
_NOISE = "(intHash32(t * 16411 + n) % 1000 / 1000)"


def _gauge(level: float, spread: float, decimals: int) -> str:
    return f"round({level} * (0.9 + n % 41 / 200) + {spread} * {_NOISE}, {decimals})"


def _errors(one_in: int) -> str:
    """One device in so many counts an error every few minutes. A tenth stand above zero."""
    moving = f"intHash32(n + {one_in}) % {one_in} = 0"
    return f"if({moving}, intDiv(t % 10000000, 100 + n % 300), (n % 10 = 0) * (n % 17))"


def _traffic(per_s: float) -> str:
    return f"round({per_s} * (1 + n % 7) * (t - 1.7e9 + {_NOISE}))"


# By kind and metric, SQL for the value of device number `n` at the time `t`.
_VALUES = {
    "gpu": {
        "temperature_c": _gauge(60, 6, 0),
        "power_w": _gauge(550, 90, 3),
        "utilization_pct": _gauge(80, 12, 0),
        "sm_clock_mhz": _gauge(1800, 60, 0),
        "sm_active_ratio": _gauge(0.6, 0.2, 6),
        "clock_event_reasons": f"multiIf(n % 100 = 0 AND {_NOISE} < 0.3, 32, {_NOISE} < 0.2, 4, 0)",
        "ecc_corrected_total": _errors(200),
        "ecc_uncorrected_total": _errors(5000),
        "nvlink_errors_total": _errors(500),
        "pcie_replays_total": _errors(100),
    },
    "link": {
        "symbol_errors_total": _errors(100),
        "rx_errors_total": _errors(200),
        "fec_uncorrectable_total": _errors(500),
        "downs_total": _errors(2000),
        "tx_bytes_total": _traffic(1e6),
        "rx_bytes_total": _traffic(2e6),
        "tx_wait_total": _traffic(100),
        "rx_pauses_total": _traffic(10),
        "up": "n % 1000 > 0",
    },
    "source": {"up": "n % 1000 > 0", "duration_s": _gauge(0.05, 0.05, 6)},
    "power": {"power_kw": _gauge(30, 3, 2)},
    "loop": {
        "flow_lpm": _gauge(40, 1, 1),
        "supply_temperature_c": _gauge(25, 1, 1),
        "return_temperature_c": _gauge(35, 2, 1),
        "pressure_drop_kpa": _gauge(100, 4, 1),
        "leak": "0",
    },
}


@dataclass(frozen=True)
class History:
    """A built store, and the names that the benchmarks ask about."""

    site: Site
    directory: Path

    @property
    def nodes(self) -> list[str]:
        return sorted(node for rack in self.site.racks for node in rack.nodes)

    @property
    def shown(self) -> dict[str, str]:
        rack = self.site.racks[min(12, len(self.site.racks) // 2)]
        return {"rack": rack.name, "node": rack.nodes[0], "gpu": f"{rack.nodes[0]}/gpu0"}


@contextmanager
def history(description: str, kinds: Sequence[str] = tuple(_VALUES)) -> Iterator[History]:
    """As the command line asks. A store that is kept has all kinds, to serve both commands."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=float, default=1, help="the share of 16,384 GPUs")
    parser.add_argument("--keep", type=Path, help="a directory in which to build once, and reuse")
    options = parser.parse_args()
    site = workloads.fleet(max(2, round(512 * options.scale)), faults=False).site
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.keep or Path(scratch)) / f"{len(site.racks)}-racks"
        made = History(site, home)
        if not (home / "built").exists():
            with closing(open_store(site.store, store_directory(home))) as store:
                _Builder(store, made).build(_VALUES if options.keep else kinds)
            (home / "built").touch()
        yield made


def settle(store: Store) -> None:
    """Merges, and a migration's work on a kept store, run in this process and would be counted."""
    busy = "SELECT 1 FROM system.merges UNION ALL SELECT 1 FROM system.mutations WHERE NOT is_done"
    while store.database.rows(busy):
        time.sleep(0.5)


class _Builder:
    def __init__(self, store: Store, made: History) -> None:
        self._store, self._database, self._made = store, store.database, made
        nodes, racks = made.nodes, [rack.name for rack in made.site.racks]
        shelves = [f"{rack}/shelf{i}" for rack in racks for i in range(4)]
        self._devices = {
            "gpu": [f"{node}/gpu{i}" for node in nodes for i in range(8)],
            "link": [f"{node}/mlx5_{i}:1" for node in nodes for i in range(8)],
            "source": [f"{node}/{name}" for node in nodes for name in ("kmsg", "nvml")],
            "power": sorted(["facility", *racks, *shelves]),
            "loop": sorted(racks),
        }

    def build(self, kinds: Sequence[str]) -> None:
        began_s = time.perf_counter()
        self._store.write_places(Topology(self._made.site))
        with ThreadPoolExecutor(2) as pool:
            made = [pool.submit(self._rollups, kind) for kind in kinds]
            made += [
                pool.submit(self._records),
                pool.submit(self._samples, ["gpu", "power", "loop"]),
            ]
        for each in made:
            each.result()
        settle(self._store)
        self._roll_up_an_hour()
        settle(self._store)
        print(f"Built in {time.perf_counter() - began_s:.0f} s:")
        for table, rows in self._database.rows(
            """SELECT name, total_rows FROM system.tables
            WHERE database = currentDatabase() AND total_rows > 100000"""
        ):
            print(f"- {rows:,} rows of `{table}`")

    def _insert(self, table: str, columns: dict[str, str], rows: str, **given: object) -> None:
        self._database.command(
            f"""INSERT INTO {table} ({", ".join(columns)}) SELECT {", ".join(columns.values())}
            FROM ({rows}) SETTINGS max_block_size = 65536, max_insert_threads = 1, max_threads = 1,
                min_insert_block_size_rows = 4000000, min_insert_block_size_bytes = 400000000,
                max_memory_usage_for_user = 0""",
            **given,
        )

    @staticmethod
    def _grid(count: int, start_s: int, end_s: int, step_s: int, run: int, metrics: int = 1) -> str:
        """Device `n`, metric `m` and time `t`, in the store's order: `run` times, then the next."""
        steps = -((start_s - end_s) // step_s)
        run = min(run, steps)
        return f"""SELECT intDiv(number, {run}) % {count} + 1 AS n,
            intDiv(number, {run * count}) % {metrics} + 1 AS m,
            intDiv(number, {run * count * metrics}) * {run} + number % {run} AS step,
            {start_s} + {step_s} * step AS t
            FROM numbers({-(-steps // run) * run * count * metrics}) WHERE t < {end_s}"""

    def _rollups(self, kind: str) -> None:
        devices = self._devices[kind]
        near = devices[:_NEAR_GPUS] if kind not in ("link", "source") else []
        recent_s = _THIS_HOUR_S - 6 * HOUR_S
        edges_s = {_THIS_HOUR_S - each for each in RANGES_S.values() if each > 6 * HOUR_S}
        for start_s in [*sorted(edges_s), *range(recent_s, NOW_S, HOUR_S)]:
            self._minutes(kind, devices, start_s, min(start_s + HOUR_S, NOW_S - 60))
        for start_s in sorted(edges_s)[-2:] if near else ():
            self._minutes(kind, near, start_s + HOUR_S, min(start_s + DAY_S, recent_s))
        month_s, week_s = (_THIS_HOUR_S - days * DAY_S for days in (30, 7))
        if kind == "gpu":
            node = [each for each in devices if each.startswith(f"{self._made.shown['node']}/")]
            self._minutes(kind, node, month_s, _THIS_HOUR_S - 2 * DAY_S)
        for day_s in range(month_s // DAY_S * DAY_S, NOW_S, DAY_S):
            if own := devices if day_s + DAY_S > week_s else near:
                self._hours(kind, own, day_s, min(day_s + DAY_S, _THIS_HOUR_S - HOUR_S))

    def _series(self, kind: str, grid: str) -> tuple[dict[str, str], str]:
        """The columns that minutes and hours share, and rows with a `value` and its `spread`."""
        metrics = sorted(_VALUES[kind])
        cases = ", ".join(
            f"m = {m}, toFloat64({_VALUES[kind][x]})" for m, x in enumerate(metrics, 1)
        )
        rising = [m for m, x in enumerate(metrics, 1) if "1.7e9" in _VALUES[kind][x]]
        noisy = [m for m, x in enumerate(metrics, 1) if "n % 41" in _VALUES[kind][x]]
        rows = f"""SELECT *, multiIf({cases}, 0) AS value,
            if(has({[0, *rising, *noisy]}, m), ceil(value % 97 * {_NOISE}), 0) AS spread
            FROM ({grid})"""
        columns = {
            "time": "t",
            "kind": f"'{kind}'",
            "device": _DEVICE,
            "metric": f"arrayElement({metrics}, m)",
            "min": "value - spread",
            "max": "value",
            "last": f"if(has({[0, *noisy]}, m), value - intDiv(spread, 2), value)",
        }
        return columns, rows

    def _minutes(self, kind: str, devices: list[str], start_s: int, end_s: int) -> None:
        grid = self._grid(len(devices), start_s, end_s, 60, 60, len(_VALUES[kind]))
        columns, rows = self._series(kind, grid)
        columns |= {"count": "60", "sum": "60 * value - 31 * spread"}
        if kind == "gpu":
            columns["masks"] = "if(m = 1, map(toUInt64(value), toUInt32(60)), map())"
        self._insert("rollups", columns, rows, devices=devices)

    def _hours(self, kind: str, devices: list[str], start_s: int, end_s: int) -> None:
        grid = self._grid(len(devices), start_s, end_s, HOUR_S, 24, len(_VALUES[kind]))
        columns, rows = self._series(kind, grid)
        total = f"(3600 * value - round(1800 * spread * {_NOISE}))"
        minutes = f"{2**60 - 1} - if({_NOISE} < 0.002, bitShiftLeft(toUInt64(7), n % 57), 0)"
        columns |= {"count": "3600", "sum": total, "sum_of_means": f"{total} / 60"}
        columns |= {"minutes": minutes, "last_minute": "59", "rated_minutes": minutes}
        columns |= dict.fromkeys(("first_min", "first_max", "first_last"), "value")
        columns |= {"sum_of_rates": f"spread * {_NOISE} / 59"}
        if kind == "gpu":
            columns["mask_minutes"] = "if(m = 1, map(toUInt64(value), 60.), map())"
        self._insert("hourly_rollups", columns, rows, devices=devices)

    def _roll_up_an_hour(self) -> None:
        changes = self._grid(1, _THIS_HOUR_S - 30 * DAY_S, NOW_S, 60, 1)
        columns = {"time": "t - t % 3600", "id": "t", "done": f"t < {_THIS_HOUR_S - HOUR_S}"}
        self._insert("rollup_changes", columns, f"{changes} AND t < {_THIS_HOUR_S}")
        cpu_s = time.process_time()
        self._store.roll_up_hours()
        cpu_s = time.process_time() - cpu_s
        [(rows,)] = self._database.rows(
            f"SELECT count() FROM rollups WHERE toStartOfHour(time) = {_THIS_HOUR_S - HOUR_S}"
        )
        print(f"Rolling an hour up took {1e9 * cpu_s / rows / 60:.1f} ns for each sample at 1 Hz.")

    def _samples(self, kinds: list[str]) -> None:
        for kind in kinds:
            devices, values = self._devices[kind], _VALUES[kind]
            first = (devices[0], 1000 * (NOW_S - 5 * HOUR_S), *[0] * len(values))
            self._store.write([block(values, [first], kind=kind)])  # It names the metrics.
            step_s, lately_s = 1 if kind == "gpu" else 10, NOW_S - 240
            # The newest parts are as small as a writer's, and the older ones are left to merge.
            spans = [(devices, at_s, at_s + 20) for at_s in range(lately_s, NOW_S, 20)]
            spans += [
                (devices[: _NEAR_GPUS // 2], at_s, at_s + HOUR_S // 4)
                for at_s in range(lately_s - 4 * HOUR_S, lately_s, HOUR_S // 4)
            ]
            for own, start_s, end_s in spans:
                columns = {"time": "toDateTime(t)", "device": _DEVICE, **values}
                grid = self._grid(len(own), start_s, end_s, step_s, 60 // step_s)
                self._insert(f"{kind}_samples", columns, grid, devices=own)

    def _records(self) -> None:
        nodes, site = self._made.nodes, self._made.site
        at = nodes.index(self._made.shown["node"])
        cards = [
            Gpu(i, f"0000:{i:02}:00.0", f"GPU-@-{i:032}", f"@{i:09}", "H100") for i in range(8)
        ]
        jobs = dict.fromkeys(range(8), ("#",))
        record = to_json(Inventory(0, "@", tuple(cards), "b" * 32, "570.86", jobs=jobs)).decode()
        told = '{"jobs":' + record.partition('"jobs":')[2]
        # Until the last day, each 64 nodes have a new job every 2 hours.
        earlier = "concat('slurm:', toString(intDiv(t, 7200) * 1000 + intDiv(n, 64)))"
        job = f"if(t >= {NOW_S - DAY_S}, '{JOB}', {earlier})"
        texts = {
            "record": record.replace('"time_ms":0', '"time_ms":%'),
            "told": told,
            "devices": nodes,
        }
        whole = f"""replaceAll(replaceAll(replaceOne({{record:String}}, '%', toString(t * 1000)),
            '@', {_DEVICE}), '#', {job})"""
        shared = {"time": "toDateTime(t + n % 180)", "device": _DEVICE}
        shared |= {
            "digest": "intHash64(t + n)",
            "record": f"if(abs(n - {at}) < {_NEAR_NODES // 2}, {whole}, '')",
        }
        month_s, end_s = NOW_S - 30 * DAY_S, NOW_S - 180
        narrow = {"rack": "''", "driver": "'570.86'", "cards_said": "n"}
        self._insert(
            "inventory",
            shared | narrow,
            self._grid(len(nodes), month_s, end_s, 180, 10**6),
            **texts,
        )
        narrow = {
            "source": "'node[]'",
            "said": f"cityHash64({job})",
            "listed": "[]",
            "names": f"[{job}]",
        }
        narrow["told"] = f"replaceAll({{told:String}}, '#', {job})"
        for day_s in range(month_s // DAY_S * DAY_S, NOW_S, DAY_S):
            grid = self._grid(len(nodes), day_s, min(day_s + DAY_S - 180, end_s), 180, 480)
            self._insert("job_reports", shared | narrow | {"record": "''"}, grid, **texts)
        names = [
            "up",
            "lag_records",
            "stored_samples_per_s",
            "ingest_samples_per_s",
            "late_rows_per_s",
        ]
        columns = {"time": "t", "process": "'a'", "worker": "toString(n)", "value": _NOISE}
        columns["metric"] = f"arrayElement({names}, m)"
        self._insert("vitals", columns, self._grid(6, NOW_S - 7 * DAY_S, NOW_S, 15, 1, len(names)))
        self._insert(
            "spellings", {"spelling": "node", "name": "node"}, f"SELECT arrayJoin({nodes}) AS node"
        )
        # About 70 a day, each open for an hour.
        found = [
            incident(
                f"{number}",
                1000 * (NOW_S - 1234 * number),
                f"{node}/gpu0",
                place=Place(node, rack.name),
            )
            for number, (rack, node) in enumerate(
                (rack, node) for rack in site.racks for node in rack.nodes
            )
        ]
        self._store.write_decisions(
            [replace(each, resolved_ms=each.opened_ms + 1000 * HOUR_S) for each in found], []
        )
