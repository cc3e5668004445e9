import numpy as np

from rackwatch.core.records import Gpu, Inventory
from rackwatch.traces.replay import replay_items
from tests.support.scenes import START_MS, Scene, found, second, targets

THERMAL = {"clock_event_reasons": 0x20, "temperature_c": 88}
HALVED = {"clock_event_reasons": 0x48}


def test_a_starved_rack_is_one_incident_one_page_and_one_drain():
    scene = Scene(nodes=18).set("r1", 100, 300, flow_lpm=20, pressure_drop_kpa=170)
    report = scene.set("n", 105, 340, **HALVED).replay()
    assert found(report) == [("coolant.low_flow", "r1", "critical")]
    [incident] = report.incidents
    assert len(incident.members) == 72
    assert [(a.type, a.target) for a in report.actions] == [
        *(("page", "r1"), ("drain", "r1"), ("resolve", "r1"))
    ]
    assert 399 <= second(incident.resolved_ms) <= 410  # Once the GPUs have cooled as well.


def test_a_symptom_that_opened_first_becomes_a_member():
    scene = Scene().set("n1/gpu0", 100, **THERMAL).set("r1", 300, flow_lpm=20)
    report = scene.replay()
    assert found(report) == [("coolant.low_flow", "r1", "critical")]
    assert report.incidents[0].members == ("n1/gpu0",)


def test_warm_supply_escalates_when_gpus_throttle():
    scene = Scene().set("r1", 100, supply_temperature_c=33).set("n", 300, **THERMAL)
    report = scene.replay()
    assert found(report) == [("coolant.temperature", "r1", "critical")]
    assert second(report.incidents[0].opened_ms) < 190
    assert [(a.type, second(a.at_ms)) for a in report.actions] == [("page", 320), ("drain", 320)]


def test_a_mild_excursion_and_one_hot_gpu_do_not_drain_the_rack():
    report = Scene().set("r1", 50, supply_temperature_c=26).set("n1/gpu0", 400, **THERMAL).replay()
    assert [each.target for each in report.incidents] == ["r1", "n1/gpu0"]
    assert report.actions == []


def test_warm_supply_explains_the_hottest_slot_passing_its_limit():
    scene = Scene().set("n1/gpu0", temperature_c=lambda s: np.where(s < 100, 73, 77), power_w=900)
    scene.settings["rules"] = {"gpu.cooling_degraded": {"mode": "off"}}
    report = scene.set("r1", 100, supply_temperature_c=27).replay()
    assert found(report) == [("coolant.temperature", "r1", "warning")]


def test_one_blocked_rack_of_two_is_not_its_cdu():
    scene = Scene(racks=2, nodes=1)
    scene.add("loop", "cdu1", flow_lpm=160)
    report = scene.set("r1", 100, flow_lpm=20).set("cdu1", 100, flow_lpm=100).replay()
    assert (found(report), targets(report, "drain")) == (
        *([("coolant.low_flow", "r1", "critical")], ["r1"]),
    )


def test_valves_that_close_beside_a_blocked_rack_do_not_make_it_the_cdu_s_fault():
    scene = Scene(racks=3, nodes=1).set("r", 200, pressure_drop_kpa=135)
    assert found(scene.set("r1", 200, flow_lpm=50).replay()) == [
        ("coolant.low_flow", "r1", "warning")
    ]


def test_a_cdu_that_a_blocked_rack_disturbs_explains_nothing_in_its_other_racks():
    scene = Scene(racks=3, nodes=2)
    scene.add("loop", "cdu1", flow_lpm=240)
    scene.set("r1", 100, flow_lpm=20).set("cdu1", 100, flow_lpm=180)
    report = scene.set("n3/gpu0", 200, **HALVED).set("n5/gpu0", 200, **THERMAL).replay()
    assert targets(report, "drain") == ["r1", "n3"]


def test_a_cool_gpu_s_slowdown_is_not_its_rack_s_cooling():
    scene = Scene().set("r1", 100, flow_lpm=55).set("n2/gpu0", 100, temperature_c=78)
    report = scene.set("n1/gpu0", 200, clock_event_reasons=8, temperature_c=39).replay()
    assert targets(report, "drain") == ["n1"]


def test_a_symptom_that_outlasts_its_cause_opens_on_its_own():
    scene = Scene(seconds=900).set("r1", 100, 200, flow_lpm=20).set("n1/gpu0", 110, **THERMAL)
    cooling, gpu = scene.replay().incidents
    assert (cooling.kind, gpu.target, gpu.resolved_ms) == ("coolant.low_flow", "n1/gpu0", None)
    assert cooling.resolved_ms == gpu.opened_ms


def test_racks_that_fail_together_are_their_cdu():
    report = Scene(racks=3, nodes=2).set("r", 100, flow_lpm=20).set("n", 110, **THERMAL).replay()
    assert found(report) == [("coolant.low_flow", "cdu1", "critical")]
    assert (targets(report, "page"), targets(report, "drain")) == (["cdu1"], ["r1", "r2", "r3"])


def test_a_pump_explains_its_racks_but_not_one_blocked_rack():
    scene = Scene(racks=3, nodes=1)
    scene.add("pump", "cdu1/pump0", failed=1)
    assert [each.target for each in scene.set("r1", 100, flow_lpm=20).replay().incidents] == [
        *("cdu1", "r1")
    ]
    assert found(scene.set("r", 100, flow_lpm=20).replay()) == [
        ("coolant.pump", "cdu1", "critical")
    ]


def test_a_leak_explains_the_loss_of_flow_and_pages_for_itself():
    report = Scene().set("r1", 100, flow_lpm=20).set("r1", 300, leak=1).replay()
    assert found(report) == [("coolant.leak", "r1", "critical")]
    assert (targets(report, "page"), targets(report, "drain")) == (["r1", "r1"], ["r1"])


def test_a_brake_on_a_whole_node_is_one_incident():
    report = Scene().set("n1/", 100, clock_event_reasons=0x88).replay()
    assert found(report) == [("gpu.power_brake", "n1", "warning")]
    assert len(report.incidents[0].members) == 4


def test_many_bad_trays_are_one_rack_incident_that_drains_only_them():
    scene = Scene(nodes=6)
    for node in (1, 2, 3):
        scene.event(100, f"n{node}/gpu0", "xid.79")
    report = scene.replay()
    assert found(report) == [("gpu.lost", "r1", "critical")]
    assert targets(report, "drain") == ["n1", "n2", "n3"]


def test_clean_ups_on_the_other_gpus_follow_the_fatal_xid():
    scene = Scene().event(100, "n1/gpu0", "xid.79")
    for gpu in range(4):
        scene.event(100.2, f"n1/gpu{gpu}", "xid.154", recovery_action="2")
        scene.event(101, f"n1/gpu{gpu}", "xid.45")
    report = scene.replay()
    assert found(report) == [("gpu.lost", "n1/gpu0", "critical")]
    assert len(report.actions) == 2


def test_two_faults_on_one_node_are_one_drain():
    report = Scene().event(100, "n1/gpu0", "xid.48").event(200, "n1/gpu1", "xid.119").replay()
    assert (len(report.incidents), targets(report, "drain")) == (2, ["n1"])


def test_the_kernel_s_name_and_the_sampler_s_are_one_gpu():
    scene = Scene().mute("n1/gpu2", 100).event(100, "n1/0000:19:00", "xid.79")
    assert found(scene.replay()) == [("gpu.lost", "n1/0000:19:00", "critical")]
    inventory = Inventory(START_MS + 500_000, "n1", (Gpu(2, "0000:19:00"),))
    report = replay_items([*scene.blocks(), *scene.events, inventory], scene.site)
    assert found(report) == [("gpu.lost", "n1/gpu2", "critical")]
    assert report.events == [{"device": "n1/gpu2", "code": "xid.79", "count": 1}]


def test_a_silent_rack_is_one_incident():
    scene = Scene(racks=3, nodes=3)
    for node in (1, 2, 3):
        scene.mute(f"n{node}/", 100)
    assert found(scene.replay()) == [("node.silent", "r1", "warning")]


def test_a_silent_site_is_our_own_outage_and_drains_nothing():
    report = Scene(racks=3, nodes=3).mute("n", 100, 400).replay()
    assert found(report) == [("telemetry.fault", "pipeline", "critical")]
    assert [action.type for action in report.actions] == ["page", "resolve"]


def test_the_end_of_a_replay_opens_what_waits_and_resolves_nothing():
    [incident] = Scene(seconds=125).set("n1/gpu0", 100, **THERMAL).replay().incidents
    assert (second(incident.opened_ms), incident.resolved_ms) == (124, None)


def test_an_incident_names_the_jobs_that_it_hit():
    scene = Scene(nodes=2).event(100, "n1/gpu0", "xid.79").set("r1", 300, leak=1)
    jobs = [
        Inventory(START_MS + at_s * 1000, node, jobs=running)
        for at_s, node, running in [
            (0, "n1", {0: ("long gone",)}),
            (10, "n1", {0: ("killed",), 1: ("neighbour",)}),
            (99, "n1", {1: ("neighbour",)}),
            (0, "n2", {3: ("other",)}),
            (400, "n2", {3: ("later",)}),
        ]
    ]
    report = replay_items([*scene.blocks(), *scene.events, *jobs], scene.site)
    assert [each.jobs for each in report.incidents] == [("killed",), ("neighbour", "other")]


def test_a_node_being_commissioned_is_watched_but_neither_pages_nor_drains():
    scene = Scene()
    scene.settings["nodes"] = [{"name": "n[1-2]", "state": "commissioning"}]
    report = scene.event(100, "n1/gpu0", "xid.79").replay()
    assert (found(report), report.actions) == ([("gpu.lost", "n1/gpu0", "critical")], [])
