"""Runs with a known answer, through the real door, detectors, controller and store."""

import pytest
from pytest import approx

from rackwatch.control.adapters.configured import Adapters
from rackwatch.control.adapters.protocols import Result
from rackwatch.core.commands import Command
from rackwatch.core.records import Event, Inventory
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.traces.reliability.formats import FORMATS
from tests.simulation.cluster import RACK_OF, RACKS, Pager, Scheduler
from tests.support.reports import notes_of, report_of, tables_of
from tests.support.stores import HOUR, MINUTE, SECOND, T0, block, emptied, running_store
from tests.support.virtual import VirtualRun

STEP_S = 10
THERMAL = 0x20
SITE = parse(
    Site,
    {
        "racks": [{"name": rack, "nodes": ",".join(nodes)} for rack, nodes in RACKS.items()],
        "actions": {
            "modes": {"gpu.memory_failing": "auto"},
            "repair": {"mode": "auto"},
            "release": {"healthy_s": 300},
            "budgets": {"floor_nodes": 8},
        },
    },
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        yield store


def new_run():
    scheduler = Scheduler(lambda *_: None, lambda _: None)
    performers = {"default": dict.fromkeys(("reboot", "check"), lambda *_: Result("done"))}
    return VirtualRun(SITE, Adapters({"default": scheduler}, {"p": Pager()}, None, performers), T0)


def readings(at_ms, nodes, flags=None):
    """Four GPUs a node. With `flags` they have slowdown flags, which are those for some."""
    gpus = [f"{node}/gpu{index}" for node in nodes for index in range(4)]
    heat_c = 50 + at_ms // 10_000 % 3
    if flags is None:
        return block(["temperature_c"], [(gpu, at_ms, heat_c) for gpu in gpus])
    rows = [(gpu, at_ms, heat_c, flags.get(gpu, 0)) for gpu in gpus]
    return block(["temperature_c", "clock_event_reasons"], rows)


@pytest.fixture(scope="module")
def hour(store):
    """Eight nodes of four GPUs for an hour, and a ninth for its second half. By the minute:

    5 to 11   Two GPUs of n1 are lost, until a person reboots it. Its drain is only planned.
    15 to 18  n2 has a memory error under job 7. It is drained, rebooted and checked.
    21 to 27  n3/gpu0 throttles, which an operator calls a false alarm.
    33 to 39  No node is heard.
    42 to 48  Rackwatch is stopped, and what is sent is lost.
    50 on     n5 is silent.
    54 on     An operator has drained n6.
    """
    run = new_run()
    events = {
        0: [Inventory(T0, "n2", jobs={0: ("slurm:7",)})],
        5: [Event(T0 + 5 * MINUTE, f"n1/gpu{index}", "xid.79") for index in (0, 1)],
        11: [Event(T0 + 11 * MINUTE, "n1", "node.boot")],
        15: [Event(T0 + 15 * MINUTE, "n2/gpu0", "xid.48")],
        18: [Event(T0 + 18 * MINUTE, "n2", "node.boot")],
    }
    for second in range(0, 3600, STEP_S):
        minute, at_ms = second / 60, T0 + second * SECOND
        if 42 <= minute < 48:
            continue
        nodes = {*RACK_OF, *["n9"] * (minute >= 30)}
        nodes -= {*["n2"] * (15.5 <= minute < 18), *["n5"] * (minute >= 50)}
        flags = {"n3/gpu0": THERMAL * (21 <= minute < 27)}
        items = [] if 33 <= minute < 39 else [readings(at_ms, sorted(nodes), flags)]
        if minute == 26:
            [hot] = (each for each in run.shown.incidents if each.target == "n3/gpu0")
            run.service.command(Command("verdict", "ops", hot.id, real=False, at_ms=at_ms))
        if minute == 48:
            run.now_ms = at_ms
            run.restart()
        if minute == 54:
            run.service.command(Command("drain", "ops", "n6", "a new cable", at_ms=at_ms))
        run.step(at_ms, [*events.get(minute, ()), *items])
    run.save(emptied(store))
    spans = {"whole": (T0, T0 + HOUR), "part": (T0 + 8 * MINUTE, T0 + 17 * MINUTE)}
    return {name: report_of(store, *span, SITE, T0 + HOUR) for name, span in spans.items()}


def hours(minutes):
    return approx(minutes / 60, abs=0.001)  # Figures have three decimals.


# A node is overdue one step after it misses a reading. Then the rule waits a minute, and its
# finding comes with the next step.
SILENT_AFTER = 1 + 2 * STEP_S / 60
# From the Xid: three minutes to the boot, and two readings for the proof and the check.
MENDED_AFTER = 3 + 2 * STEP_S / 60
FLEET = 32 * 60 + 4 * 30  # These are GPU-minutes.
LOST = {
    "node.silent": 4 * (10 - SILENT_AFTER),
    "operator": 4 * 6,
    "gpu.memory_failing": 4 * MENDED_AFTER,
    "gpu.lost": 2 * 6,
}
UNKNOWN = {"(every node at once)": 36 * (6 + 6), "n5": 4 * SILENT_AFTER}


def test_every_gpu_hour_is_available_lost_or_unknown(hour):
    found, lost, unknown = tables_of(hour["whole"]), sum(LOST.values()), sum(UNKNOWN.values())
    assert found["lost"] == {cause: hours(minutes) for cause, minutes in LOST.items()}
    assert found["unknown"] == {where: hours(minutes) for where, minutes in UNKNOWN.items()}
    assert found["availability"] == {
        "availability_pct": approx(100 * (FLEET - lost - unknown) / FLEET, abs=0.001),
        "availability_at_most_pct": approx(100 * (FLEET - lost) / FLEET, abs=0.002),
        "unknown_pct": approx(100 * unknown / FLEET, abs=0.001),
        "gpus": 36,
        "gpus_that_joined": 4,
        "gpus_that_left": 0,
        "listed_nodes_not_heard": 0,
        "gpu_hours": hours(FLEET),
        "gpu_hours_available": hours(FLEET - lost - unknown),
        "gpu_hours_lost": hours(lost),
        "gpu_hours_unknown": hours(unknown),
    }
    assert found["throttled"] == {"thermal": hours(6)}
    assert found["planned"] == {"gpu.lost": [1, hours(4 * (6 + 5))]}


def test_failures_and_repairs(hour):
    found = tables_of(hour["whole"])
    assert found["failures"] == {
        "failures": 3,
        "hours_between_failures": hours((60 - 12) / 3),
        "gpu_hours_between_failures": hours((FLEET - sum(UNKNOWN.values())) / 3),
        "mean_hours_to_clear": hours((6 + 6 + 3) / 3),
        "repairs": 1,
        "mean_hours_to_repair": hours(MENDED_AFTER),
        "median_hours_to_repair": hours(MENDED_AFTER),
    }
    assert list(found["mended"].values()) == [1, 1, 0, 0, 100]
    back = [1, *[hours(MENDED_AFTER)] * 3]
    assert found["returns"] == {"all": back, "unaided": back, "otherwise": [0, None, None, None]}
    assert found["repairs"] == {"reboot": [1, 1, 0, 0, 0]}


def test_incidents_jobs_holds_and_rules(hour):
    found = tables_of(hour["whole"])
    assert found["incident_totals"] == {
        "(all)": [6, 4, 0, 1, 1],
        "gpu.lost": [2, 2, 0, 0, 0],
        "gpu.memory_failing": [1, 1, 0, 0, 0],
        "gpu.thermal_throttle": [1, 0, 0, 0, 1],
        "node.silent": [1, 0, 0, 1, 0],
        "telemetry.fault": [1, 1, 0, 0, 0],
    }
    listed = {target: rest for _, _, _, target, *rest in found["incidents"].values()}
    assert list(listed)[:2] == ["pipeline", "n2/gpu0"]
    assert listed["n1/gpu0"] == listed["n1/gpu1"] == ["resolved", hours(6)]
    assert listed["n5"] == ["open", hours(10 - SILENT_AFTER)]
    assert (len(listed), listed["n3/gpu0"][0]) == (6, "false alarm")
    assert found["jobs"] == {job: [1, 1, 1, "gpu.memory_failing"] for job in ("(all)", "slurm:7")}
    [(target, (*facts, detail, waits_for))] = found["holds"].items()
    assert (target, *facts, waits_for) == ("n6", "held", "operator", 1, hours(6), "person")
    assert "a new cable" in detail
    assert found["rules"] == {
        "gpu.thermal_throttle": [1, 1, 0, 0, 100],
        "gpu.xid": [3, 0, 0, 3, None],
        "node.silent": [2, 0, 0, 2, None],
    }


def test_a_period_that_has_ended_knows_nothing_of_what_came_later(hour):
    found = tables_of(hour["part"])  # From minute 8 to minute 17.
    assert found["lost"] == {"gpu.memory_failing": hours(4 * 2), "gpu.lost": hours(2 * 3)}
    assert (found["availability"]["gpu_hours"], found["unknown"]) == (hours(32 * 9), {})
    assert found["incident_totals"]["(all)"] == [3, 3, 2, 1, 0]
    assert (found["failures"]["failures"], found["failures"]["repairs"]) == (1, 0)
    assert (found["mended"]["still_out"], found["throttled"], found["holds"]) == (1, {}, {})


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_names_the_unknown_time(hour, form):
    text = " ".join(FORMATS[form](hour["whole"]).split())
    assert "At least 74.444% of the fleet" in text
    assert "For 21.4% nothing was heard" in text
    assert "(every node at once)" in text


@pytest.mark.parametrize("lost", [("n1/gpu0", "n1/gpu1"), ("n1/gpu0", "n1/gpu1", "n1/gpu2")])
def test_each_lost_gpu_counts_from_its_own_loss_even_when_incidents_merge(store, lost):
    """The first two are lost for 94 s. A third follows 30 s later, which makes them one cause."""
    run = new_run()
    xids = [Event(T0 + (30 if gpu == "n1/gpu2" else 0) * SECOND, gpu, "xid.79") for gpu in lost]
    events = [*xids, Event(T0 + 94 * SECOND, "n1", "node.boot")]
    for at_ms in range(T0, T0 + 2 * MINUTE, 2 * SECOND):
        run.step(at_ms, [*(e for e in events if e.time_ms == at_ms), readings(at_ms, RACK_OF)])
    report = report_of(run.save(emptied(store)), T0, T0 + 2 * MINUTE, SITE)
    found, notes = tables_of(report), notes_of(report)
    assert found["lost"] == {"gpu.lost": {2: 0.052, 3: 0.07}[len(lost)]}
    assert found["incident_totals"]["(all)"][0] == {2: 2, 3: 1}[len(lost)]

    assert notes["throttled"].startswith("Not measured")
    assert notes["jobs"].startswith("Not measured") and found["jobs"]["(all)"][0] is None
    assert all(form(report).count("Not measured") == 2 for form in FORMATS.values())
