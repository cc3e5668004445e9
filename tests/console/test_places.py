"""Nodes, racks and jobs in the API, the commands and Chromium, on data whose answer is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from rackwatch.api.places.happenings import Happenings
from rackwatch.api.places.readings import Grid, Span
from rackwatch.cli.main import build_app
from rackwatch.core.errors import InputError
from rackwatch.core.holds import Hold
from rackwatch.core.job_history import stints_in
from rackwatch.core.records import Allocation, Event, Gpu, Inventory
from rackwatch.core.repairs import Mending, Repair
from rackwatch.core.times import now_ms, to_iso
from rackwatch.pipeline.service import store_directory
from rackwatch.traces.replay import replay_items
from tests.support.jobs import UNPROFILED, Training
from tests.support.scenes import START_MS
from tests.support.serving import Serving, eventually
from tests.support.stores import DAY, HOUR, MINUTE, block, running_store

MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"
NOW_MS = now_ms() // HOUR * HOUR
RUN_S, GPUS = 1200, 16
NAN = np.nan


def training(**more):
    return Training(seconds=RUN_S, **more).set("n", temperature_c=60, ecc_uncorrected_total=0)


def died(scene, at_s, state):
    for node in scene.nodes:
        start_ms, end_ms = START_MS, START_MS + 1000 * at_s
        run = Allocation("slurm:4711", start_ms, (0, 1, 2, 3), state=state, end_ms=end_ms)
        scene.events.append(Inventory(end_ms, node, allocations=(run,)))
    return scene.run(None, at_s)


SCENES = {
    "fine": training,
    "slow": lambda: training().slow("n3/gpu1", 500, 860, pace=0.75),
    "unprofiled": lambda: training(lacking=UNPROFILED).slow("n3/gpu1", 500, 860, mhz=1485),
    "always-slow": lambda: training().slow("n2/gpu0", 0, mhz=1485),
    "hung": lambda: training().hang("n4/gpu2", 600),
    "recovered": lambda: training().hang("n4/gpu2", 300, 780),
    "gap": lambda: training().mute("n2/", 300, 540),
    "unclocked": lambda: training(lacking=("sm_clock_mhz",)),
    "own-fault": lambda: died(training(), 900, "failed"),
    "half": lambda: training().event(600, "n1/gpu3", "xid.79"),
    "killed": lambda: died(training().event(890, "n1/gpu3", "xid.79"), 900, "failed"),
}


def began_ms(name):
    return NOW_MS - HOUR * (2 + list(SCENES).index(name))


def played(name):
    """A scene's telemetry and incidents, moved to an hour and a job of its own."""
    scene, job, shift_ms = SCENES[name](), f"job:ml/{name}", began_ms(name) - START_MS
    scene.run(gpus=range(2 if name == "half" else 4)).run(None, RUN_S)
    items = []
    for item in (*scene.blocks(), *scene.events):
        item = replace(item, time_ms=item.time_ms + shift_ms)
        if isinstance(item, Inventory):
            runs = [
                replace(
                    run, job=job, start_ms=run.start_ms + shift_ms, end_ms=run.end_ms + shift_ms
                )
                for run in item.allocations or ()
            ]
            jobs = item.jobs and dict.fromkeys(item.jobs, (job,))
            item = replace(item, jobs=jobs, allocations=tuple(runs) or None)
        items.append(item)
    # The gap is left unnoticed, as if no detector had seen it.
    found = [] if name == "gap" else replay_items(items, scene.site).incidents
    end_ms = began_ms(name) + 1000 * RUN_S
    return items, [replace(each, resolved_ms=each.resolved_ms or end_ms) for each in found]


def long_ago():
    """Twenty days back, n1 has two spells of 10 hours, with one hot second and a new card."""
    times_ms = [NOW_MS - day * DAY + 10 * MINUTE * i for day in (20, 10) for i in range(60)]
    rows = [(gpu, at_ms, 60, 5) for gpu in ("n1/gpu0", "n2/gpu0") for at_ms in times_ms]
    rows.append(("n1/gpu0", NOW_MS - 20 * DAY + 1000, 97, 5))
    rows.append(("n1/gpu0", NOW_MS - 9 * DAY, 60, 2))  # Its counter has been reset.
    yield block(("temperature_c", "ecc_corrected_total"), rows)
    for days, serial in ((25, "111"), (15, "222")):
        yield Inventory(NOW_MS - days * DAY, "n1", (Gpu(0, uuid=f"GPU-{serial}", serial=serial),))
    yield Event(NOW_MS - 20 * DAY, "n1/gpu0", "xid.13", MARKUP, count=3)


def plant():
    """100 L/min that warm by 10 K carry 67 kW. The shelves report in turn, and one stops."""
    times_ms = range(began_ms("fine"), began_ms("fine") + 10 * MINUTE, 10_000)
    loop = ("flow_lpm", "supply_temperature_c", "return_temperature_c")
    yield block(loop, [(r, at, 100, 30, 40) for r in ("r1", "r2") for at in times_ms], kind="loop")
    rows = [("r1/shelf1", at_ms, 40) for at_ms in times_ms]
    rows += [("r1/shelf2", at_ms + 5000, 40) for at_ms in times_ms[:30]]
    yield block(("power_kw",), rows + [("r2", at_ms, 70) for at_ms in times_ms], kind="power")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("places")
    items, incidents = [*long_ago(), *plant()], []
    for name in SCENES:
        own, found = played(name)
        items, incidents = items + own, incidents + found
    with running_store("embedded", store_directory(directory / "data")) as store:
        store.roll_up(store.write(items))
        store.write_decisions(incidents, [])
    site = directory / "site.yaml"
    site.write_text(json.dumps(Training().settings))
    with Serving(directory, "--config", site) as service:
        eventually(lambda: not service.get("status")["troubles"].keys() - {"paging"})
        yield service


def job(service, name, **parameters):
    return service.get(f"jobs/job:ml/{name}", **parameters)


def during(name, seconds=RUN_S):
    return {"start": to_iso(began_ms(name)), "end": to_iso(began_ms(name) + 1000 * seconds)}


def plot_of(answer, title):
    return next(each for each in answer["plots"] if each["title"] == title)


def readings(*rows):
    values = np.array(rows, float)
    devices = [f"d{row}" for row in range(len(rows))]
    return Grid(Span(0, 60_000 * values.shape[1], 60_000), devices, *[values] * 4)


def test_a_sum_is_left_out_where_a_part_of_it_is_unknown():
    grid = readings([1, 1, 1, 1, NAN], [2, NAN, NAN, 2, NAN])
    np.testing.assert_array_equal(grid.total(grid.mean), [3, 3, NAN, 3, NAN])


@pytest.mark.parametrize("length_ms", [1, HOUR, 30 * DAY, 400 * DAY, 20_000 * DAY])
def test_any_range_has_few_steps(length_ms):
    assert 1 <= len(Span(12_345, 12_345 + length_ms).times_ms) <= 301


def test_a_hold_and_its_repairs_are_on_the_time_axis():
    steps = (
        Repair("reset", "failed", 3000, started_ms=2000),
        Repair("reboot", "running", 4000, started_ms=4000),
        Repair("power_cycle", "waiting", 5000),
    )
    hold = Hold(
        "h", "n1", "node", ("n1",), 1000, "a fault", state="held", mending=Mending(repairs=steps)
    )
    marks = [(m["lane"], m["start"], m["end"]) for m in Happenings([], [hold], [], False).marks()]
    assert marks == [
        ("holds", to_iso(1000), None),
        ("repairs", to_iso(2000), to_iso(3000)),
        ("repairs", to_iso(4000), None),
    ]


def test_a_nodes_jobs_end_as_the_scheduler_later_says():
    run = Allocation("slurm:1", 10, (0,), state="failed", end_ms=19)
    reports = [
        Inventory(10, "n1", jobs={0: ("slurm:1",)}),
        Inventory(20, "n1", jobs={0: ("slurm:2",)}),
        Inventory(30, "n1", allocations=(run,)),
    ]
    found = [(each.job, each.end_ms, each.state) for each in stints_in(reports)]
    assert found == [("slurm:1", 20, "failed"), ("slurm:2", None, "running")]


@pytest.mark.parametrize(
    ("name", "headline", "odd", "true_hours", "least_share"),
    [
        ("slow", "It was slowed", "n3/gpu1", 0.25 * GPUS * 360 / 3600, 0.9),
        ("unprofiled", "It was slowed", "n3/gpu1", 0.25 * GPUS * 360 / 3600, 0.7),
        ("hung", "It hung", "n4/gpu2", GPUS * 600 / 3600, 0.9),
        ("recovered", "It hung", "n4/gpu2", GPUS * 480 / 3600, 0.9),
    ],
)
def test_a_delay_is_priced_near_its_true_cost(
    service, name, headline, odd, true_hours, least_share
):
    found = job(service, name, plots=True)
    assert found["answer"]["headline"] == f"{headline}, waiting for {odd}"
    assert least_share * true_hours <= found["gpu_hours_lost"] <= 1.1 * true_hours
    assert (found["waited_for"], found["gpu_hours"]) == (odd, 5.333)
    power = plot_of(found, "Board power")
    assert [line["label"] for line in power["lines"]] == [odd]
    assert power["peers"]["label"] == "15 other ranks"


def test_a_rank_that_was_always_slow_is_named_and_not_priced(service):
    found = job(service, "always-slow")
    assert (found["waited_for"], found["gpu_hours_lost"]) == ("n2/gpu0", None)
    assert "slow from the start" in found["cost_method"][0]


@pytest.mark.parametrize(
    ("name", "hardware", "words"),
    [
        ("fine", "fine", "Its hardware was fine"),
        ("own-fault", "fine", "It failed. Look at the job's own logs."),
        ("half", "fine", "Its hardware was fine"),  # The GPU that was lost was not its own.
        ("gap", "unknown", "4 of its 16 GPUs, on n2, gave no temperature or clock for up to 4 min"),
        ("unclocked", "unknown", "No source gave its GPUs' clock."),
        ("killed", "faulty", "It most likely died of this: GPU lost on n1/gpu3"),
    ],
)
def test_hardware_is_called_fine_only_if_it_was_seen(service, name, hardware, words):
    found = job(service, name)
    assert (found["hardware"], found["gpu_hours_lost"]) == (hardware, None)
    assert words in " ".join([*map(str, found["answer"].values()), *found["unseen"]])
    assert len(found["incidents"]) == (name == "killed")
    assert bool(found["unseen"]) == (hardware == "unknown")
    assert found["nodes"] == ["n1", "n2", "n3", "n4"]
    assert len(found["gpus"]) == found["gpu_count"]


def test_a_month_keeps_its_peak_and_its_gaps(service):
    month = {"start": to_iso(NOW_MS - 30 * DAY), "end": to_iso(NOW_MS - 8 * DAY)}
    node = service.get("nodes/N1.example.org", plots=True, **month)
    [gpu] = node["gpus"]
    assert (node["name"], gpu["serial"], gpu["temperature_c"]["max"]) == ("n1", "222", 97)
    assert (gpu["new_errors"]["ecc_corrected_total"], gpu["power_w"]["max"]) == (2, None)
    assert node["peers"]["temperature_c"]["max"] == 60
    [line] = plot_of(node, "Core temperature")["lines"]
    known = [value for value in line["values"] if value is not None]
    assert max(known) == 97
    assert 9 <= len(known) <= 11  # Two spells of 10 hours in steps of 3, and one reading.
    labels = [each["label"] for each in node["timeline"]]
    assert labels == ["New card in n1/gpu0", "xid.13 on n1/gpu0, 3 times"]
    assert node["unseen_in_range"][0] == "Its GPUs have no readings for 21 d of this range."


def test_a_nodes_past_has_its_job_its_xid_and_its_incident(service):
    node = service.get("nodes/n1", **during("killed"))
    assert [(each["id"], each["state"]) for each in node["jobs"]] == [("job:ml/killed", "failed")]
    assert [each["code"] for each in node["events"]] == ["xid.79"]
    assert [each["kind"] for each in node["incidents"]] == ["gpu.lost"]
    assert service.get("nodes/n2", **during("killed"))["incidents"] == []


def test_a_node_that_is_not_seen_is_not_called_well(service):
    service.send(block(("temperature_c",), [("n3/gpu0", now_ms() + 10 * MINUTE, 60)]))
    service.send(block(("temperature_c",), [("n4/gpu0", now_ms() - 2 * MINUTE, 60)]))
    service.settle()
    for name, words in (("n2", "Its newest reading is dated"), ("n3", "fast"), ("n4", "is slow")):
        node = service.get(f"nodes/{name}", brief=True)
        assert node["answer"]["level"] != "ok"
        assert words in " ".join(node["unseen"])


def test_a_racks_heat_is_set_against_its_power(service):
    rack = service.get("racks/R1", plots=True, **during("fine", 600))
    assert rack["balance"] == {"heat_kw": 67, "power_kw": 80, "carried_ratio": 0.8375}
    heat, power = plot_of(rack, "Heat balance")["lines"]
    assert (heat["values"][-5], power["values"][-5]) == (67, None)  # One shelf is not the rack.
    cdu = service.get("racks/cdu1", **during("fine", 600))
    assert (cdu["scope"], cdu["racks"], cdu["gpus"]["count"]) == ("cdu", ["r1", "r2"], GPUS)
    assert (cdu["balance"]["heat_kw"], cdu["balance"]["power_kw"]) == (134, 150)
    unmetered = service.get("racks/r1", **during("slow"))
    assert set(unmetered["balance"].values()) == {None}
    assert len(unmetered["unseen_in_range"]) == 2


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("nodes/nn1", 404, "did you mean 'n1'?"),
        ("nodes/r1", 404, "'r1' is a rack"),
        ("racks/n1", 404, "'n1' is a node"),
        ("racks/cdu", 404, "did you mean 'cdu1'?"),
        ("nodes/x' OR 1 --", 404, "there is no node"),
        ("nodes/n1?start=yesterday", 400, "ISO 8601"),
        ("racks/r1?start=2026-01-02&end=2026-01-01", 400, "must be after"),
        ("nodes/n1?strat=2026-01-01", 400, "strat"),
    ],
)
def test_a_mistake_is_told(service, path, status, words):
    response = service.http.get(f"/api/v1/{path}")
    assert (response.status_code, words in response.json()["error"]) == (status, True)


def test_the_commands_give_the_services_answers(service):
    def run(*arguments):
        app = build_app(["node", "job"])
        return CliRunner().invoke(app, [*arguments, "--url", service.url], catch_exceptions=False)

    text = run("node", "n1", "--since", "21d").output
    assert ("97 °C" in text, "xid.13" in text, "\x1b" in text) == (True, True, False)
    assert "It hung, waiting for n4/gpu2." in run("job", "job:ml/hung").output
    assert json.loads(run("job", "job:ml/hung", "--json").output) == job(service, "hung")
    with pytest.raises(InputError, match="did you mean 'n1'"):
        run("node", "nn1")


def test_a_person_goes_from_a_job_to_its_node_and_its_rack(service, visit):
    page = visit(f"{service.url}/jobs/job:ml/slow", viewport={"width": 390, "height": 800})
    expect(page.locator(".answer")).to_contain_text("It was slowed, waiting for n3/gpu1")
    expect(page.locator(".plot").first).to_contain_text("15 other ranks")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".answer").get_by_role("link", name="n3/gpu1").click()
    expect(page.locator("h1")).to_have_text("n3")
    expect(page.locator(".timeline")).to_contain_text("Straggler on n3/gpu1")
    expect(page.locator(".lanes")).to_contain_text("job:ml/slow")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".facts").get_by_role("link", name="r2").click()
    expect(page.locator(".members a")).to_have_text(["n3", "n4"])
    expect(page.locator(".plot").first).to_contain_text("8 GPUs: range and median")


def test_a_fault_shows_alike_on_the_node_the_rack_and_in_capacity(service, visit):
    service.send(Event(now_ms(), "n1/gpu1", "xid.79", MARKUP))
    page = visit(f"{service.url}/nodes/n1?last=30d")
    expect(page.locator(".answer")).to_contain_text("Not fit for jobs")
    expect(page.locator(".timeline").first).to_be_visible()
    expect(page.locator(".aside")).to_contain_text(MARKUP[:20])
    expect(page.get_by_role("button", name="Silence", exact=True)).to_be_visible()
    line = page.locator(".plot path.subject").first.get_attribute("d")
    assert (line.count("M"), page.locator("img").count()) == (4, 0)  # No line crosses a gap.
    eventually(lambda: service.get("nodes/n1", brief=True)["open"]["holds"])
    why = service.get("capacity")["items"][0]["unfit"]["n1"]
    assert service.get("nodes/n1", brief=True)["why_unfit"] == why
    assert service.get("racks/r1", brief=True)["nodes"][0]["why_unfit"] == why
