"""The detectors that learn, on readings made by hand and so independent of the simulator."""

import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf_shrinkage

from rackwatch.models.baselines.loop_channels import shrinkage
from tests.support.scenes import Scene, found

GPU = "n1/gpu2"


@pytest.mark.parametrize(
    ("readings", "kind"),
    [
        ({"ecc_corrected_total": lambda s: 900 + 2 ** (s / 60) // 1}, "gpu.memory_failing"),
        ({"ecc_corrected_total": lambda s: 900 + s // 2}, None),
        ({"ecc_corrected_total": lambda s: 5000 * (s > 300)}, None),
        ({"row_remaps_corrected_total": lambda s: 4 + s // 150}, "gpu.memory_failing"),
        ({"row_remaps_corrected_total": lambda s: 40 + s // 400}, None),
        ({"pcie_link_width": lambda s: np.where(s > 300, 8, 16)}, "link.degraded"),
        ({"pcie_link_width": 8, "pcie_link_width_max": 16}, "link.degraded"),
        ({"pcie_link_width": 8, "pcie_link_width_max": 16, "utilization_pct": 0}, None),
        ({"nvlink_links_up": lambda s: 18 - (s % 150 > 130)}, "link.flapping"),
    ],
)
def test_parts_that_are_getting_worse(readings, kind):
    report = Scene(nodes=1).set(GPU, **readings).replay()
    assert found(report) == ([(kind, GPU, "warning")] if kind else [])


@pytest.mark.parametrize(
    ("readings", "kind"),
    [
        ({"downs_total": lambda s: 3 + s // 150}, "link.flapping"),
        ({"fec_corrected_total": lambda s: 50 * s + 900 * np.maximum(s - 400, 0)}, "link.degraded"),
        ({"fec_corrected_total": lambda s: 5000 * s}, None),
        ({"rate_gbps": lambda s: np.where(s > 300, 200, 400)}, "link.degraded"),
        ({"ucr": 1e-7}, "link.degraded"),
    ],
)
def test_ports_that_are_getting_worse(readings, kind):
    scene = Scene(nodes=1)
    scene.add("link", "n1/mlx5_0:1", up=1)
    report = scene.set("n1/mlx5", **readings).replay()
    assert found(report) == ([(kind, "n1/mlx5_0:1", "warning")] if kind else [])


def test_ports_on_one_rail_and_nvlinks_in_one_domain_are_one_incident_each():
    scene = Scene(nodes=8)
    scene.settings["nodes"] = [{"name": "n[1-8]", "rails": {"mlx5_0": "leaf0", "mlx5_1": "leaf1"}}]
    for node in (1, 2, 3):
        scene.add("link", f"n{node}/mlx5_1:1", up=1)
        scene.set(f"n{node}/mlx5", 100, up=0)
        scene.set(f"n{node + 3}/gpu0", 100, nvlink_errors_total=lambda s: s)
    assert found(scene.replay()) == [
        *(("link.errors", "r1", "warning"), ("link.down", "leaf1", "warning"))
    ]


@pytest.mark.parametrize(("beats", "channels"), [(30, 1), (30, 6), (8, 20)])
def test_covariances_shrink_as_scikit_learn_s_do(beats, channels):
    rng = np.random.default_rng(channels)
    readings = rng.standard_normal((beats, channels)) + rng.standard_normal((beats, 1))
    centred = readings - readings.mean(axis=0)
    expected = ledoit_wolf_shrinkage(centred, assume_centered=True)
    assert shrinkage(centred) == pytest.approx(expected)
    assert shrinkage(centred * 0) == 0
