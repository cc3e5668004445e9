"""An incident's stored evidence must give that incident again."""

import pytest

from rackwatch.core.topology import Topology
from rackwatch.traces import export
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.replay import replay_files, replay_items
from rackwatch.traces.simulator import Fault, Scenario, Simulation
from tests.support.stores import emptied, running_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with running_store("embedded", tmp_path_factory.mktemp("store")) as store:
        yield store


def gist(incident):
    cards = {finding.evidence.get("serial") for finding in incident.evidence}
    return incident.kind, incident.severity, incident.target, incident.jobs, cards


@pytest.mark.parametrize(
    ("fault", "sensors"),
    [
        ("cold-plate:n004/gpu1@900", True),
        ("straggler:n004/gpu1@900", True),
        ("gpu-lost:n004/gpu1@900", True),
        ("silent-node:n004@900", True),
        ("warm-supply:r01@900=6", False),
        ("pump-failure:cdu1@900", True),
    ],
)
def test_evidence_replays_to_its_incident(store, tmp_path, fault, sensors):
    faults = (Fault.parse(fault),)
    scenario = Scenario(
        duration_s=1260, interval_s=10, faults=faults, coolant_sensors=sensors, churn=0
    )
    simulation = Simulation(scenario)
    items = list(simulation.run(block_s=600))
    [original] = replay_items(items, simulation.site).incidents
    emptied(store).write(items)
    store.write_decisions([original], [])
    topology = Topology(simulation.site)
    assert store.keep_evidence(original.opened_ms + 1, topology)
    export.write(store.evidence(original.id, topology), tmp_path / "incident.rwt")
    [again] = replay_files([tmp_path / "incident.rwt"], simulation.site, Hints()).incidents
    assert gist(again) == gist(original)
    assert abs(again.opened_ms - original.opened_ms) <= 30_000
