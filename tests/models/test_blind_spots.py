"""What the agent reports when it cannot see, or can see again."""

from tests.support.scenes import Scene, found, second, targets


def scene():
    return Scene(nodes=1, seconds=400)


def test_a_damaged_spool_is_a_ticket():
    report = scene().event(10, "n1", "spool.damaged").replay()
    assert found(report) == [("telemetry.fault", "n1", "warning")]


def test_a_port_whose_counters_are_full_is_a_ticket():
    ports = scene()
    ports.add("link", "n1/mlx5_0:1", counters_saturated=1)
    ports.add("link", "n1/mlx5_1:1", counters_saturated=0)
    assert found(ports.replay()) == [("telemetry.fault", "n1/mlx5_0:1", "warning")]


def test_a_node_with_no_driver_is_drained_and_its_incident_ends_with_the_driver_s_return():
    lost = scene().event(10, "n1", "gpu.lost", inferred_from="no_driver")
    report = lost.event(100, "n1", "gpu.reset").replay()
    assert found(report) == [("node.misconfigured", "n1", "critical")]
    assert targets(report, "drain") == ["n1"]
    assert 100 <= second(report.incidents[0].resolved_ms) < 200


def test_an_xid_after_a_reset_is_a_second_incident():
    twice = Scene(nodes=1, seconds=3000, interval_s=10).event(10, "n1/gpu0", "xid.79")
    report = twice.event(300, "n1/gpu0", "gpu.reset").event(2500, "n1/gpu0", "xid.79").replay()
    assert [each.resolved_ms is None for each in report.incidents] == [False, True]
    assert len(targets(report, "page")) == 2


def test_a_driver_that_works_again_mends_no_dimm():
    report = scene().event(10, "n1", "memory.uncorrected").event(60, "n1", "gpu.reset").replay()
    assert found(report) == [("node.hardware_error", "n1", "critical")]
    assert report.incidents[0].resolved_ms is None
