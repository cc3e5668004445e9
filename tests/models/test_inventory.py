"""Nodes that lack what their profile gives them, or differ from their rack."""

import pytest

from rackwatch.core.records import Gpu, Inventory
from tests.support.scenes import START_MS, Scene, found, second, targets

DAY_S = 86_400


def test_a_missing_gpu_is_critical_from_the_start():
    report = Scene(seconds=60).mute("n2/gpu3", 0).replay()
    assert found(report) == [("node.misconfigured", "n2", "critical")]
    assert "3 of the 4 GPUs" in report.incidents[0].summary
    assert second(report.incidents[0].opened_ms) <= 20
    assert targets(report, "drain") == ["n2"]


def test_a_node_with_no_peers_is_judged_by_its_profile():
    report = Scene(nodes=1, seconds=60).mute("n1/gpu0", 0).replay()
    assert found(report) == [("node.misconfigured", "n1", "critical")]


def test_one_reading_is_enough_in_a_replay():
    assert found(Scene(seconds=1).mute("n2/gpu3", 0).replay()) == [
        ("node.misconfigured", "n2", "critical")
    ]
    assert found(Scene(seconds=2).mute("n2/gpu3", 0, 1).replay()) == []


@pytest.mark.parametrize("metric", ["job_gpus", "mig_instances"])
def test_a_node_whose_series_may_be_only_some_is_not_counted(metric):
    scene = Scene(seconds=200).set("n2/gpu1", **{metric: 3}).mute("n2/gpu3", 0)
    assert found(scene.replay()) == []


def test_it_clears_when_the_gpu_comes():
    [incident] = Scene(seconds=300).mute("n2/gpu3", 0, 100).replay().incidents
    assert 100 < second(incident.resolved_ms) < 200


def test_gpus_that_begin_one_by_one_are_not_missing():
    scene = Scene(seconds=400)
    for index in range(4):
        scene.mute(f"n2/gpu{index}", 0, 60 * index)
    assert found(scene.replay()) == []


def test_a_gpu_that_goes_is_lost_and_not_also_missing():
    report = Scene(seconds=300).mute("n2/gpu3", 100).replay()
    assert found(report) == [("gpu.lost", "n2/gpu3", "critical")]


@pytest.mark.parametrize("gpus", [5, 8])
def test_a_wrong_profile_drains_nothing(gpus):
    scene = Scene(seconds=300)
    scene.settings["racks"][0]["rules"] = {"node.inventory": {"gpus": gpus}}
    report = scene.replay()
    assert found(report) == [("node.misconfigured", "r1", "warning")]
    assert targets(report, "drain") == []


def test_a_port_that_never_comes_up_is_a_ticket():
    scene = Scene(nodes=2, seconds=400)
    scene.settings["racks"][0]["rules"] = {"node.inventory": {"ports": 2}}
    for port in ("n1/mlx5_0", "n1/mlx5_1", "n2/mlx5_0", "n2/mlx5_1"):
        scene.add("link", port, up=1)
    scene.set("n1/mlx5_1", end=200, up=0).set("n2/mlx5_1", up=0)
    assert found(scene.replay()) == [("node.misconfigured", "n2", "warning")]


def fleet(*changes):
    """Five nodes for three days. Each change is an hour, a node, a driver and a firmware."""
    scene = Scene(nodes=5, seconds=3 * DAY_S, interval_s=1800)
    for hour, node, driver, firmware in [
        *((0, f"n{i}", "570", "a") for i in range(1, 6)),
        *changes,
    ]:
        gpus = tuple(Gpu(i, uuid=f"{node}-{i}", firmware=firmware) for i in range(4))
        scene.events.append(Inventory(START_MS + hour * 3_600_000, node, gpus, driver=driver))
    return scene.replay()


def test_a_rolling_upgrade_is_no_fault():
    assert found(fleet(*((4 * i, f"n{i}", "580", "b") for i in range(1, 6)))) == []


@pytest.mark.parametrize(
    ("driver", "firmware", "said"), [("580", "a", "driver 570"), ("570", "b", "firmware A")]
)
def test_a_node_that_an_upgrade_left_behind_is_a_ticket_until_it_follows(driver, firmware, said):
    report = fleet(
        *((hour, f"n{i}", driver, firmware) for i, hour in enumerate([1, 2, 3, 4, 50], 1))
    )
    assert found(report) == [("node.misconfigured", "n5", "warning")]
    [incident] = report.incidents
    assert f"n5 has {said}, where 4 of the 5 nodes of r1" in incident.summary
    assert second(incident.opened_ms) // 3600 == 28
    assert second(incident.resolved_ms) // 3600 in (50, 51)
