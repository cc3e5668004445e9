"""What the coolant loops, pumps and power shelves report of their state."""

from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.gpu_sensors import Readings
from rackwatch.traces.simulator.plant import Plant
from rackwatch.traces.simulator.pumps import TOP_SPEED

_SUPPLIES_PER_SHELF = 6
_STATIC_KPA = 150  # What the full reservoir holds the return side at.
_FULL_LEVEL_PCT = 90
_LEVEL_PCT_PER_C, _FILLED_AT_C = 0.25, 29  # The whole loop expands into the reservoir.


@dataclass
class PlantSensors:
    """The noisy sensors of the simulated coolant loops, pumps and power shelves."""

    cluster: Cluster
    plant: Plant
    rng: np.random.Generator

    def _read(self, truth: Floats, error: Floats | float, decimals: int = 1) -> Floats:
        noise = self.rng.standard_normal(len(truth)).clip(-3, 3)
        reading: Floats = (truth + error * noise).round(decimals)
        return reading

    def _loop(
        self, flow_lpm: Floats, supply_c: Floats, return_c: Floats, drop_kpa: Floats, lost: Floats
    ) -> Readings:
        unsteadiness = 0.005 + 0.04 * lost**2  # Air in the loop makes it surge.
        return_kpa = self._read(_STATIC_KPA * (1 - lost), 0.5)
        drop_kpa = self._read(drop_kpa, drop_kpa * unsteadiness)
        return {
            "flow_lpm": self._read(flow_lpm, flow_lpm * unsteadiness),
            "supply_temperature_c": self._read(supply_c, 0.05),
            "return_temperature_c": self._read(return_c, 0.05),
            "supply_pressure_kpa": (return_kpa + drop_kpa).round(1),
            "return_pressure_kpa": return_kpa,
            "pressure_drop_kpa": drop_kpa,
        }

    def rack_loops(self, now: Conditions) -> Readings:
        plant, cdu = self.plant, self.cluster.cdu_of_rack
        return self._loop(
            plant.flow_lpm, plant.supply_c, plant.return_c, plant.drop_kpa[cdu], now.fluid_lost[cdu]
        ) | {"leak": now.leak.astype(float)}

    def cdu_loops(self, now: Conditions) -> Readings:
        plant = self.plant
        flow_lpm = plant.cdu_total(plant.flow_lpm)
        mixed_c = plant.cdu_total(plant.flow_lpm * plant.return_c) / flow_lpm
        swell_pct = _LEVEL_PCT_PER_C * ((plant.cdu_supply_c + mixed_c) / 2 - _FILLED_AT_C)
        held_pct = (_FULL_LEVEL_PCT - 5 + swell_pct) * (1 - now.fluid_lost)
        level_pct = self._read(5 + held_pct, 0.1).clip(0, 100)
        loop = self._loop(flow_lpm, plant.cdu_supply_c, mixed_c, plant.drop_kpa, now.fluid_lost)
        return loop | {"fluid_level_pct": level_pct, "leak": 0}

    def pumps(self, now: Conditions) -> Readings:
        pumps = self.plant.pumps
        true_pct = 100 * pumps.speed.ravel() / TOP_SPEED
        speed_pct = self._read(true_pct, 0.003 * true_pct)
        return {"speed_pct": speed_pct, "failed": pumps.failed.ravel().astype(float)}

    def rack_power(self, now: Conditions) -> Readings:
        return {"power_kw": self._read(self.plant.rack_kw, 0.002 * self.plant.rack_kw, 2)}

    def shelves(self, now: Conditions) -> Readings:
        # The supplies share one busbar, so those that work divide the rack's load between them.
        working = (_SUPPLIES_PER_SHELF - now.supplies_failed).reshape(len(self.cluster.racks), -1)
        share = working / working.sum(axis=1, keepdims=True)
        true_kw = (share * self.plant.rack_kw[:, None]).ravel()
        power_kw = self._read(true_kw, 0.004 * true_kw, 2)
        rated_kw = self.cluster.platform.shelf_kw * working.ravel() / _SUPPLIES_PER_SHELF
        return {
            "power_kw": power_kw,
            "load_pct": (100 * power_kw / rated_kw).round(1),
            "supplies": _SUPPLIES_PER_SHELF,
            "supplies_failed": now.supplies_failed,
        }
