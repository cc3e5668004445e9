"""What surrounds liquid-cooled GPUs: coolant loops and power shelves."""

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.gpus import Gpus, approach
from rackwatch.traces.simulator.pumps import Pumps

KW_PER_LPM_C = 0.067  # Density times specific heat of 25% propylene glycol.

_SUPPLY_C = 21.8
_NOMINAL_DROP_KPA = 110
_RISE_SET_POINT_C = 17  # Under ΔT control: a rack at its limit needs a little over nominal flow.
_LIQUID_SHARE = 0.9  # The rest of a rack's heat goes to the air.
_SHELF_EFFICIENCY = 0.97
_PREHEAT_SHARE = 0.25  # The part of the loop's rise that the coolant has had at a cold plate.
_SUPPLY_LAG_S, _RETURN_LAG_S = 15, 25


class Plant:
    """The physical model of what surrounds the GPUs: coolant loops, pumps and power shelves."""

    def __init__(self, cluster: Cluster, cdu_mode: str, rng: np.random.Generator) -> None:
        self._cluster = cluster
        racks, cdus = len(cluster.racks), len(cluster.cdus)
        self._rack_count = np.bincount(cluster.cdu_of_rack)
        self.pumps = Pumps(cluster, cdu_mode, rng)
        self._setpoint_c = _SUPPLY_C + rng.uniform(-0.4, 0.4, cdus)
        self._phase = rng.uniform(0, 2 * np.pi, cdus)

        self.rack_kw = np.zeros(racks)
        self.cdu_supply_c = self._setpoint_c.copy()
        self.supply_c = self.cdu_supply_c[cluster.cdu_of_rack]
        self.return_c = self.supply_c.copy()
        self._rack_warming_c, self._rise_c = np.zeros((2, racks))

    @property
    def flow_lpm(self) -> Floats:
        return self.pumps.rack_flow * self._cluster.platform.flow_lpm

    @property
    def drop_kpa(self) -> Floats:
        return _NOMINAL_DROP_KPA * self.pumps.pressure

    @property
    def gpu_flow(self) -> Floats:
        """Through each cold plate, as a share of nominal."""
        return self.pumps.tray_flow[self._cluster.node_of_gpu]

    @property
    def gpu_coolant_c(self) -> Floats:
        return (self.supply_c + _PREHEAT_SHARE * self._rise_c)[self._cluster.rack_of_gpu]

    def cdu_total(self, by_rack: Floats) -> Floats:
        return np.asarray(np.bincount(self._cluster.cdu_of_rack, by_rack), np.float64)

    def step(self, time_s: float, step_s: float, now: Conditions, gpus: Gpus) -> None:
        cluster, platform = self._cluster, self._cluster.platform
        gpus_w = gpus.power_w.reshape(len(cluster.racks), -1).sum(axis=1)
        load = gpus_w / (cluster.gpus_per_rack * platform.power_limit_w)
        nodes_on = (~now.powered_off).reshape(len(cluster.racks), -1).sum(axis=1)
        load_w = gpus_w + nodes_on * platform.node_overhead_w * (0.6 + 0.4 * load)
        load_kw = (load_w + platform.switch_w) / 1000
        self.rack_kw = load_kw / _SHELF_EFFICIENCY

        lpm_c = _LIQUID_SHARE * load_kw / KW_PER_LPM_C  # The flow times the rise that it takes.
        self.pumps.step(step_s, now, lpm_c / (_RISE_SET_POINT_C * platform.flow_lpm))

        # The supply follows the load, the day, and a control valve that hunts a little.
        day, hunting = (np.sin(2 * np.pi * time_s / s + self._phase) for s in (86_400, 420))
        goal_c = self._setpoint_c + now.set_point_raised_c + now.cdu_warming_c
        goal_c += 0.5 * day + 0.15 * hunting
        goal_c += 0.8 * self.cdu_total(load) / self._rack_count
        self.cdu_supply_c = approach(self.cdu_supply_c, goal_c, step_s, _SUPPLY_LAG_S)
        self._rack_warming_c = approach(
            self._rack_warming_c, now.rack_warming_c, step_s, _SUPPLY_LAG_S
        )
        self.supply_c = self.cdu_supply_c[cluster.cdu_of_rack] + self._rack_warming_c

        rise_c = lpm_c / self.flow_lpm
        self._rise_c = approach(self._rise_c, rise_c, step_s, _RETURN_LAG_S)
        self.return_c = approach(self.return_c, self.supply_c + rise_c, step_s, _RETURN_LAG_S)
