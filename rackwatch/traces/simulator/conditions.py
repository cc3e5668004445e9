"""Everything that a fault can change. Faults write it afresh each step and the physics reads it."""

import numpy as np

from rackwatch.traces.simulator.cluster import Cluster

NVLINKS = 18
PCIE_LANES = 16


class Conditions:
    """Everything that a fault can change, which faults write each step and the physics reads.

    As made, it describes a healthy cluster.
    """

    def __init__(self, cluster: Cluster) -> None:
        gpus, nodes = len(cluster.gpus), len(cluster.nodes)
        racks, cdus = len(cluster.racks), len(cluster.cdus)

        self.thermal_resistance = np.ones(gpus)  # Each of these four is a share of normal.
        self.power_limit = np.ones(gpus)
        self.clock_ceiling = np.ones(gpus)
        self.rank_pace = np.ones(gpus)  # The speed that it holds its job to, whatever its clock.
        self.rank_stuck = np.zeros(gpus, bool)
        self.hardware_slowdown = np.zeros(gpus, bool)
        self.power_brake = np.zeros(gpus, bool)
        self.off_bus = np.zeros(gpus, bool)
        self.remap_failed = np.zeros(gpus, bool)
        self.power_sensor_stuck = np.zeros(gpus, bool)
        self.new_uncorrected_errors = np.zeros(gpus)
        self.corrected_errors_per_s = np.zeros(gpus)
        self.nvlink_errors_per_s = np.zeros(gpus)
        self.pcie_replays_per_s = np.zeros(gpus)
        self.nvlinks_up = np.full(gpus, float(NVLINKS))
        self.pcie_lanes = np.full(gpus, float(PCIE_LANES))

        self.powered_off = np.zeros(nodes, bool)
        self.unheard = np.zeros(nodes, bool)  # Running, but its telemetry is lost.
        self.airflow = np.ones(nodes)  # At a given fan speed, as a share of normal.
        self.tray_conductance = np.ones(nodes)

        self.conductance = np.ones(racks)  # Flow at a given pressure, as a share of normal.
        self.rack_warming_c = np.zeros(racks)
        self.leak = np.zeros(racks, bool)
        self.supplies_failed = np.zeros(len(cluster.shelves))

        self.cdu_warming_c = np.zeros(cdus)
        self.set_point_raised_c = np.zeros(cdus)
        self.pump_changeover = np.zeros(cdus, bool)  # For the one step in which it is ordered.
        self.pump_failed = np.zeros(cdus, bool)
        self.pumping = np.ones(cdus)  # What the standby pump can do, as a share of normal flow.
        self.fluid_lost = np.zeros(cdus)
