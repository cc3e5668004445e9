"""What surrounds the GPUs: coolant loops, pumps and power shelves."""

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.gpus import approach

KW_PER_LPM_C = 0.067  # Density times specific heat of 25% propylene glycol.

_SUPPLY_C = 21.8
_NOMINAL_DROP_KPA = 110
_PUMP_DROOP = 0.3  # With no flow, the pumps' head is this much above nominal.
_LIQUID_SHARE = 0.9  # The rest of a rack's heat goes to the air.
_SHELF_EFFICIENCY = 0.97
_PREHEAT_SHARE = 0.25  # The part of the loop's rise that the coolant has had at a cold plate.
_SUPPLY_LAG_S, _RETURN_LAG_S = 15, 25


class Plant:
    """The physical model of what surrounds the GPUs: coolant loops, pumps and power shelves."""

    def __init__(self, cluster: Cluster, rng: np.random.Generator) -> None:
        self._cluster = cluster
        racks, cdus = len(cluster.racks), len(cluster.cdus)
        self._rack_count = np.bincount(cluster.cdu_of_rack)
        self._balance = rng.uniform(1, 1.05, racks)  # Balancing valves are set a little generous.
        self._setpoint_c = _SUPPLY_C + rng.uniform(-0.4, 0.4, cdus)
        self._phase = rng.uniform(0, 2 * np.pi, cdus)

        self.rack_kw = np.zeros(racks)
        self.flow = np.ones(racks)  # As a share of nominal.
        self.drop_kpa = np.zeros(cdus)
        self.cdu_supply_c = self._setpoint_c.copy()
        self.supply_c = self.cdu_supply_c[cluster.cdu_of_rack]
        self.return_c = self.supply_c.copy()
        self._rack_warming_c, self._rise_c = np.zeros((2, racks))

    @property
    def flow_lpm(self) -> Floats:
        return self.flow * self._cluster.platform.flow_lpm

    @property
    def cold_plate_c(self) -> Floats:
        return self.supply_c + _PREHEAT_SHARE * self._rise_c

    def cdu_total(self, by_rack: Floats) -> Floats:
        return np.asarray(np.bincount(self._cluster.cdu_of_rack, by_rack), np.float64)

    def step(self, time_s: float, step_s: float, now: Conditions, gpu_power_w: Floats) -> None:
        cluster, platform = self._cluster, self._cluster.platform
        gpus_w = gpu_power_w.reshape(len(cluster.racks), -1).sum(axis=1)
        load = gpus_w / (cluster.gpus_per_rack * platform.power_limit_w)
        nodes_on = (~now.powered_off).reshape(len(cluster.racks), -1).sum(axis=1)
        load_w = gpus_w + nodes_on * platform.node_overhead_w * (0.6 + 0.4 * load)
        load_kw = (load_w + platform.switch_w) / 1000
        self.rack_kw = load_kw / _SHELF_EFFICIENCY

        # A CDU's racks are in parallel. Each passes conductance × √pressure, and the pressure
        # settles where their sum meets the pump curve. Air in the loop costs the pumps head.
        openness = self.cdu_total(now.conductance) / self._rack_count
        head = now.pumping**2 * (1 - 0.6 * now.fluid_lost**2)
        pressure = head * (1 + _PUMP_DROOP) / (1 + _PUMP_DROOP * openness**2)
        self.drop_kpa = _NOMINAL_DROP_KPA * pressure
        self.flow = self._balance * now.conductance * np.sqrt(pressure)[cluster.cdu_of_rack]

        # The supply follows the load, the day, and a control valve that hunts a little.
        day, hunting = (np.sin(2 * np.pi * time_s / s + self._phase) for s in (86_400, 420))
        goal_c = self._setpoint_c + 0.5 * day + 0.15 * hunting + now.cdu_warming_c
        goal_c += 0.8 * self.cdu_total(load) / self._rack_count
        self.cdu_supply_c = approach(self.cdu_supply_c, goal_c, step_s, _SUPPLY_LAG_S)
        self._rack_warming_c = approach(
            self._rack_warming_c, now.rack_warming_c, step_s, _SUPPLY_LAG_S
        )
        self.supply_c = self.cdu_supply_c[cluster.cdu_of_rack] + self._rack_warming_c

        rise_c = _LIQUID_SHARE * load_kw / (KW_PER_LPM_C * self.flow_lpm)
        self._rise_c = approach(self._rise_c, rise_c, step_s, _RETURN_LAG_S)
        self.return_c = approach(self.return_c, self.supply_c + rise_c, step_s, _RETURN_LAG_S)
