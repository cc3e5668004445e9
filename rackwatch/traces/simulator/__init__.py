"""A seeded model of a GPU cluster, with labelled faults. It knows nothing of the detectors."""

from rackwatch.traces.simulator.faults import FAULT_TYPES
from rackwatch.traces.simulator.pumps import CDU_MODES
from rackwatch.traces.simulator.scenario import Fault, Label, Scenario
from rackwatch.traces.simulator.simulation import Simulation

__all__ = ["CDU_MODES", "FAULT_TYPES", "Fault", "Label", "Scenario", "Simulation"]
