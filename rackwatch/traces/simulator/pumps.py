"""How a CDU moves its coolant: a duty pump, a standby, and the controller that sets their speed."""

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.traces.simulator.cluster import PUMPS_PER_CDU, Cluster
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.gpus import approach

CDU_MODES = ("speed", "flow", "pressure", "delta-t")  # What the controller holds constant.
TOP_SPEED = 1 / 0.68

_DROOP = 0.3  # With no flow, a pump's head is this much above nominal.
_HIGHEST_PRESSURE = 1.3  # The controller asks for no more, to spare the hoses.
_LEAST_FLOW = 0.5  # Under ΔT control, however idle the rack.
_CONTROL_LAG_S, _PUMP_LAG_S = 25, 4
_MADE_UP = 0.8  # Of the flow that the load calls for.


class Pumps:
    """Every CDU's pumps and valves. Speeds, flows and pressures are shares of nominal.

    A CDU's racks are in parallel. Each passes conductance × √pressure, and the pressure settles
    where their sum meets the pump curve.
    """

    def __init__(self, cluster: Cluster, mode: str, rng: np.random.Generator) -> None:
        racks, cdus = len(cluster.racks), len(cluster.cdus)
        self._mode = mode
        self._cdu = cluster.cdu_of_rack
        self._rack_count = np.bincount(self._cdu)
        self._first_rack = np.cumsum(self._rack_count) - self._rack_count
        self._balance = rng.uniform(1, 1.05, racks)  # Balancing valves are set a little generous.
        self._valve, self._demand = np.ones(racks), np.ones(cdus)
        self._on_duty = np.tile(np.arange(PUMPS_PER_CDU) == 0, (cdus, 1))

        self.speed = self._on_duty.astype(float)
        self.failed = np.zeros_like(self._on_duty)
        self.pressure = np.ones(cdus)
        self.rack_flow = np.ones(racks)
        self.tray_flow = np.ones(len(cluster.nodes))
        self.can_make_up = np.zeros(racks, bool)  # Whether control can win back a rack's flow.

    def step(self, step_s: float, now: Conditions, wanted_flow: Floats) -> None:
        """`wanted_flow` is what would hold each rack's ΔT at its set point."""
        trays = now.tray_conductance.reshape(len(self._cdu), -1)
        trays_open = trays.mean(axis=1).clip(min=0.01)
        conductance = now.conductance * trays_open
        openness = np.bincount(self._cdu, conductance * self._valve) / self._rack_count
        # The pressure at nominal speed. Air in the loop costs the pumps head.
        head = (1 - 0.6 * now.fluid_lost**2) * (1 + _DROOP) / (1 + _DROOP * openness**2)
        if self._mode != "speed":
            pressure = self._control(step_s, conductance, openness, wanted_flow)
            goal = np.minimum(np.sqrt(pressure / head), TOP_SPEED)
            self._demand = approach(self._demand, goal, step_s, _CONTROL_LAG_S)

        # One pump coasts down while the other spins up, so the flow dips at every change.
        self._on_duty ^= (now.pump_changeover & ~now.pump_failed)[:, None]
        self.failed = self._on_duty & now.pump_failed[:, None]
        goals = np.where(
            now.pump_failed[:, None],
            ~self._on_duty * TOP_SPEED,
            self._on_duty * self._demand[:, None],
        )
        self.speed = approach(self.speed, goals, step_s, _PUMP_LAG_S)
        drive = self.speed.max(axis=1) * np.where(now.pump_failed, now.pumping / TOP_SPEED, 1)

        self.pressure = head * drive**2
        push = self._balance * self._valve * np.sqrt(self.pressure)[self._cdu]
        self.rack_flow = push * conductance
        self.tray_flow = (trays * (push * now.conductance)[:, None]).ravel()

    def _control(
        self, step_s: float, conductance: Floats, openness: Floats, wanted_flow: Floats
    ) -> Floats:
        """The pressure that each CDU aims for. Under ΔT control this also moves the valves."""
        if self._mode == "pressure":
            return np.ones(len(openness))
        if self._mode == "flow":
            return np.minimum(openness**-2, _HIGHEST_PRESSURE)
        # The pump serves the rack that needs most, and each other rack's valve takes off the rest.
        needs = (np.maximum(wanted_flow, _LEAST_FLOW) / (self._balance * conductance)) ** 2
        self.can_make_up = _MADE_UP**2 * needs < _HIGHEST_PRESSURE
        pressure = np.minimum(np.maximum.reduceat(needs, self._first_rack), _HIGHEST_PRESSURE)
        goal = np.sqrt(np.minimum(needs / pressure[self._cdu], 1))
        self._valve = approach(self._valve, goal, step_s, _CONTROL_LAG_S)
        return pressure
