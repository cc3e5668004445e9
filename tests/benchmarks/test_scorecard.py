"""What the scorecard leaves unscored, which must rest on what truly happened."""

from benchmarks.scorecard import simulated
from rackwatch.traces.simulator import Fault, Scenario


def test_a_blockage_that_the_pumps_make_up_is_noted_and_not_scored():
    faults = (Fault("power-cap", start_s=0, size=0.6), Fault("low-flow", start_s=200, size=0.3))
    scenario = Scenario(duration_s=420, interval_s=10, faults=faults, cdu_mode="delta-t")
    notes = []
    rows = simulated.score(scenario, notes)
    assert "coolant.low_flow" not in rows
    assert notes == ["not scored, as the pumps make it up: low-flow=0.3"]
