"""Every query of every dashboard, run on eight simulated minutes of two racks."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from rackwatch.core.blocks import Block
from rackwatch.core.commands import Command, Receipt
from rackwatch.core.decisions import Decision
from rackwatch.core.findings import Place
from rackwatch.core.holds import Hold, Silence
from rackwatch.core.records import Event, Gpu, Inventory
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.models.trends.watch import Watched, WatchList
from rackwatch.pipeline.store import operations, watchlist
from rackwatch.pipeline.store.migrate import statements
from rackwatch.pipeline.workers.self_metrics import EVERY_MS, SelfMetrics
from rackwatch.traces.simulator import Fault, Scenario, Simulation
from tests.support.decisions import store_replay
from tests.support.grafana import DIRECTORY, QUERIES, View, ports
from tests.support.stores import DAY, HOUR, MINUTE, action, block, incident, running_store

START = now_ms() // HOUR * HOUR - 2 * HOUR
END = START + 8 * MINUTE
VIEW = View(START, END, {"rack": "r01", "node": "n002", "gpu": "n002/gpu1"})
# In a rack that only its own telemetry names.
ODD_NODE, ODD_RACK = "x\\') OR 1=1 -- $__toTime+%41 <b>é", "it's \\"
FAULTS = (
    "thermal-throttle:n002/gpu1@60",
    "nvlink-errors:n002/gpu2@100",
    "app-xid:n002/gpu0@440",
    "ecc-uncorrected:n030/gpu0@300",
    "psu-failure:r01/shelf1@200",
)


def links():
    """One port counts 5 errors, is reset, and counts 2 more. Another goes down."""
    made = ports(["n001", "n002", "n003"], np.arange(START, END, 10_000))
    errors, up = (made.schema.columns[name] for name in ("symbol_errors_total", "up"))
    for after_s, total in ((60, 12), (200, 0), (300, 2)):
        made.values[(made.device_index == 1) & (made.time_ms >= START + 1000 * after_s), errors] = (
            total
        )
    made.values[(made.device_index == 2) & (made.time_ms >= END - MINUTE), up] = 0
    return made


def made_by_hand():
    times = range(START, END, 10_000)
    odd_gpu = [(f"{ODD_NODE}/gpu0", at, 33, 100) for at in times]
    sources = [(f"n00{n}/nvml", at, n - 1, 0.25 * n) for n in (1, 2) for at in times]
    return [
        links(),
        block(["power_kw"], [("facility", at, 300) for at in times], kind="power"),
        block(["up", "duration_s"], sources, kind="source"),
        block(["temperature_c", "power_w"], odd_gpu),
        Inventory(START, ODD_NODE, (Gpu(0, serial="S1"),), rack=ODD_RACK),
        Event(START, f"{ODD_NODE}/gpu0", "xid.79"),
    ]


def store_operations(store):
    at = START + 5 * MINUTE
    odd = incident("odd", at, f"{ODD_NODE}/gpu0", place=Place(ODD_NODE, ODD_RACK))
    pump = incident("pump", at, "cdu1", kind="coolant.pump", place=Place(cdu="cdu1"))
    silent = incident("s", at, "n9", kind="node.silent", severity="warning", place=Place("n9"))
    drains = [action(status, at, target="n002", status=status) for status in ("done", "planned")]
    store.write_decisions([odd, replace(pump, severity="warning"), silent], drains)
    hold = Hold("h", "n002", "node", ("n002",), at, "asked for", rack="r01", state="held")
    decision = Decision(
        holds={"h": hold},
        silences={"s": Silence("s", ("n005",), "", at, END + DAY, "ops", "repair")},
        receipts=[Receipt(Command("drain", "ops", "n002", "repair"), at, "done", "")],
    )
    operations.write(store.database, [decision])
    watched = Watched(1, "n002/gpu2", "n002", "r01", 0.1, ("NVLink errors",))
    watchlist.save(store.database, WatchList(at, "model", 7, (watched,)))


def store_self_metrics(store):
    """Two minutes of a writer that stores 1,000 samples a second, beside a detector in trouble."""
    clock = SimpleNamespace(ms=END - 2 * MINUTE)

    def status():
        stored = clock.ms - (END - 2 * MINUTE)
        return {
            "counters": {"stored_samples": stored, "late_rows": 0},
            "workers": {
                "writer": {"lag": 42, "trouble": None},
                "detector": {"lag": None, "trouble": "no broker"},
            },
        }

    worker = SelfMetrics(status, lambda: store, lambda: clock.ms)
    while clock.ms < END:
        clock.ms += EVERY_MS
        worker.step()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    faults = tuple(map(Fault.parse, FAULTS))
    scenario = Scenario(
        racks=2, duration_s=480, interval_s=2, start_ms=START, faults=faults, churn=0
    )
    simulation = Simulation(scenario)
    simulated = list(simulation.run())
    items = simulated + made_by_hand()
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        store.write_places(Topology(simulation.site))
        store.write(items)
        store.roll_up(store.write(items))  # Twice, as a restart may: no figure must double.
        report = store_replay(store, simulated, simulation.site)
        store_operations(store)
        store_self_metrics(store)
        yield SimpleNamespace(store=store, database=store.database, items=items, report=report)


def run(world, name, view=VIEW):
    sql = view.expand(QUERIES[name])
    return world.database.arrow(f"SELECT * FROM ({sql}) SETTINGS readonly = 1").to_pylist()


def only(world, name):
    [row] = run(world, name)
    return row["value"]


def series(world, name, which, view=VIEW):
    return [row["value"] for row in run(world, name, view) if row["series"] == which]


def readings(world, kind, metric, device=""):
    """Straight from what was sent: the values of the devices that match, and their times."""
    found = []
    for item in world.items:
        if isinstance(item, Block) and item.schema.kind == kind and metric in item.schema.metrics:
            chosen = np.array([bool(re.match(device, name)) for name in item.devices])
            rows = item.take(chosen[item.device_index])
            found.append((rows.values[:, item.schema.columns[metric]], rows.time_ms))
    return map(np.concatenate, zip(*found, strict=True))


def family(type_name):
    plain = re.sub(r"^(?:Nullable\(|LowCardinality\()+", "", type_name)
    families = {"DateTime": "time", "String": "text", "U?Int|Float": "number"}
    return next((f for pattern, f in families.items() if re.match(pattern, plain)), type_name)


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_gives_rows_in_the_shape_that_its_panel_needs(world, name):
    query = QUERIES[name]
    described = world.database.rows(f"DESCRIBE ({VIEW.expand(query)})")
    columns = {row[0]: family(row[1]) for row in described}
    rows = run(world, name)
    assert rows
    if query.shape == "stat":
        assert columns == {"value": "number"}
        assert len(rows) == 1 and rows[0]["value"] is not None
    elif query.shape == "variable":
        assert list(columns.values()) == ["text"]
        assert {next(iter(columns)): VIEW.variables[query.title[1:]]} in rows
    elif query.shape == "annotation":
        assert columns == {"time": "time", "text": "text", "tags": "text"}
    elif query.shape == "table":
        assert set(columns.values()) <= {"time", "text", "number"}
        matchers = [each["matcher"] for each in query.panel["fieldConfig"]["overrides"]]
        assert {each["options"] for each in matchers if each["id"] == "byName"} <= columns.keys()
    else:
        labels = [column for column in columns if column not in ("time", "value")]
        expected = {"time": "time", **dict.fromkeys(labels, "text"), "value": "number"}
        assert list(columns.items()) == list(expected.items())
        times = [row["time"] for row in rows]
        assert times == sorted(times)
        assert len({(row["time"], row["series"]) for row in rows}) == len(rows)
        assert all(row["series"] and np.isfinite(row["value"]) for row in rows)
    linked = re.findall(r"__(?:data\.fields|field\.labels)\.(\w+)", str(query.panel))
    assert set(linked) <= columns.keys()


def test_an_empty_store_gives_no_error_and_no_false_comfort(world):
    world.database.command("CREATE DATABASE bare")
    made = world.database.rows(
        """SELECT create_table_query FROM system.tables WHERE database = currentDatabase()
        ORDER BY engine = 'View'"""
    )
    for (statement,) in made:
        world.database.command(statement.replace("rackwatch.", "bare."))
    world.database.name = "bare"
    try:
        found = {name: run(world, name) for name in QUERIES}
    finally:
        world.database.name = "rackwatch"
    assert {QUERIES[name].shape for name, rows in found.items() if rows} == {"stat"}
    assert found["pipeline: Age of the newest sample"] == []
    assert found["fleet: GPU energy"] == [{"value": None}]


def test_the_read_only_user_s_sql_parses(world):
    for statement in statements(DIRECTORY.parents[1] / "deploy/grafana/clickhouse-user.sql"):
        given = statement.replace("{password:String}", "'secret'")
        [(parsed,)] = world.database.rows("SELECT formatQuery({given:String})", given=given)
        assert "grafana" in parsed


def test_fleet_totals_match_what_was_sent(world):
    watts, _ = readings(world, "gpu", "power_w", "n")
    masks, _ = readings(world, "gpu", "clock_event_reasons")
    throttled_h = np.count_nonzero(masks.astype(int) & 0xE8) * 2 / 3600
    assert only(world, "fleet: GPUs reporting") == 145
    assert only(world, "fleet: GPU energy") == pytest.approx((watts.sum() * 2 + 100 * 480) / 3600)
    assert only(world, "fleet: GPU-hours lost to throttling") == pytest.approx(throttled_h)
    thermal = series(world, "fleet: GPU-hours lost to throttling, by cause", "thermal")
    assert sum(thermal) == pytest.approx(throttled_h) and throttled_h > 0.05
    assert only(world, "fleet: Nodes out of service") == 1  # The replay's drains are only planned.
    assert only(world, "incidents: Nodes only planned out") >= 1


def test_pue_counts_a_rack_s_meter_and_not_its_shelves_as_well(world):
    kw, time_ms = readings(world, "power", "power_kw", r"r0\d$")
    racks_kw = 2 * kw[time_ms < START + MINUTE].mean()
    assert series(world, "fleet: PUE", "PUE")[0] == pytest.approx(300 / racks_kw)


def test_health_by_rack(world):
    racks = {row["rack"]: row for row in run(world, "fleet: Health by rack")}
    assert {name: row["GPUs"] for name, row in racks.items()} == {"r01": 72, "r02": 72, ODD_RACK: 1}
    for name in ("r01", "r02"):
        own = [
            i.severity for i in world.report.incidents if i.place.rack == name and not i.resolved_ms
        ]
        assert racks[name]["critical"] == own.count("critical")
        assert racks[name]["warnings"] == own.count("warning") + 1  # The pump of their CDU.
    assert (racks["r02"]["state"], racks["r02"]["nodes out"]) == ("critical", 0)
    assert racks["r01"]["nodes out"] == 1
    assert racks["r01"]["hottest"] > 85


def test_the_rack_shows_its_own_gpus_and_a_heat_balance_that_closes(world):
    cells = run(world, "rack: GPU temperature")
    assert {row["series"] for row in cells} == {
        f"n{node:03}/gpu{i}" for node in range(1, 19) for i in range(4)
    }
    heat, drawn = (series(world, "rack: Heat balance", s) for s in ("heat removed", "power drawn"))
    assert np.mean(heat) / np.mean(drawn) == pytest.approx(0.9, abs=0.03)  # A tenth goes to air.
    failed = [row["shelf"] for row in run(world, "rack: Power shelves") if row["state"] == "failed"]
    assert failed == ["r01/shelf1"]


def test_a_gpu_stands_out_from_its_peers(world):
    own, time_ms = readings(world, "gpu", "temperature_c", "n002/gpu1")
    name = "node: Temperature against peers"
    assert series(world, name, "this GPU") == own[np.argsort(time_ms)].tolist()
    assert series(world, name, "peers, 95th percentile")[150] < 75 < own[150]


def test_link_errors_count_across_minutes_and_a_reset(world):
    [worst] = run(world, "fabric: Worst ports")
    assert (worst["port"], worst["symbol errors"], worst["downs"]) == ("n002/mlx5_0:1", 7, 0)
    assert series(world, "fabric: Port errors", "symbol errors") == [5, 2]
    assert series(world, "fabric: Traffic", "sent") == pytest.approx([3e9] * 8)
    assert [row["port"] for row in run(world, "fabric: Ports that are down")] == ["n003/mlx5_0:1"]
    assert run(world, "fabric: Worst GPU links")[0]["gpu"] == "n002/gpu2"


def test_the_pipeline_shows_the_service_s_own_metrics(world):
    assert set(series(world, "pipeline: Samples", "stored")) == {1000}
    assert set(series(world, "pipeline: Records waiting", "writer")) == {42}
    assert only(world, "pipeline: Workers in an outage") == 1
    assert [row["source"] for row in run(world, "pipeline: Sources that are down")] == ["n001/nvml"]


def test_any_name_stays_text(world):
    gpu = f"{ODD_NODE}/gpu0"
    view = View(START, END, {"rack": ODD_RACK, "node": ODD_NODE, "gpu": gpu})
    found = {name: run(world, name, view) for name, q in QUERIES.items() if "${" in q.sql}
    assert not re.search(r"n0\d\d|r0\d", str(found))
    assert found["node: $gpu"] == [{"gpu": gpu}]
    assert {row["value"] for row in found["rack: GPU temperature"]} == {33}
    assert [row["code"] for row in found["node: Xids and other events"]] == ["xid.79"]
    [marked] = found["node: @Incidents"]
    assert "&lt;b&gt;" in marked["text"] and "<" not in marked["text"]


def test_long_ranges_and_expired_samples_read_rollups(world):
    """It drops the GPUs' samples for a while, so that only rollups can answer."""
    values, time_ms = readings(world, "gpu", "temperature_c", "n002/gpu1")
    minutes = [values[(time_ms - START) // MINUTE == n].mean() for n in range(8)]
    name, six_hours = "node: Temperature", replace(VIEW, start_ms=END - 6 * HOUR)
    assert series(world, name, "n002/gpu1", six_hours) == pytest.approx(minutes)
    plan = world.database.rows(f"EXPLAIN ESTIMATE {six_hours.expand(QUERIES[name])}")
    assert {row[1] for row in plan if row[3]} == {"rollups"}

    partition = f"PARTITION ID '{START // 1000}'"
    world.database.command(f"ALTER TABLE gpu_samples DETACH {partition}")
    try:
        assert series(world, name, "n002/gpu1") == pytest.approx(minutes)
    finally:
        world.database.command(f"ALTER TABLE gpu_samples ATTACH {partition}")


def test_rows_that_share_an_instant_are_one_reading(world):
    gpu = "sparse/gpu0"
    rows = [(gpu, START, 44, np.nan), (gpu, START, np.nan, 250), (gpu, START, 42, 250)]
    world.store.write([block(["temperature_c", "power_w"], rows)])
    view = View(START, END, {"rack": "", "node": "sparse", "gpu": gpu})
    assert series(world, "node: Temperature", gpu, view) == [44]
