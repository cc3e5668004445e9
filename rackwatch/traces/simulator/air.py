"""What surrounds air-cooled GPUs: the room, each server's fans, and each other's exhaust."""

import numpy as np

from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.gpus import Gpus, approach

_ROOM_C = 23
_WARMER_PER_NODE_C = 0.6  # Up a rack.
_FAN_CURVE = (45, 85), (0.6, 1.2)  # The hottest card's °C, and the share of nominal airflow.
_FAN_LAG_S = 30
_LANE_SPREAD = 0.2  # A dead fan costs the cards behind it more than those across the server.


class Air:
    """The physical model of the air that reaches each GPU: how warm it is, and how much."""

    def __init__(self, cluster: Cluster, rng: np.random.Generator) -> None:
        platform, nodes = cluster.platform, len(cluster.nodes)
        self._node = cluster.node_of_gpu
        self._slots = cluster.gpus_per_node
        rack, height = np.divmod(np.arange(nodes), platform.nodes_per_rack)
        self._aisle_c = _ROOM_C + rng.uniform(-1.5, 1.5, len(cluster.racks))[rack]
        self._aisle_c += _WARMER_PER_NODE_C * height
        self._swing_c = rng.uniform(0.3, 1, len(cluster.racks))[rack]
        self._phase, self._cycle_s = rng.uniform(0, 2 * np.pi), rng.uniform(900, 1800)

        self._front = np.arange(len(cluster.gpus)).reshape(nodes, -1)[:, platform.upwind].ravel()
        self._exhaust_c_per_w = np.tile(platform.preheat_c, nodes) / platform.power_limit_w
        self._lane = np.tile(1 + np.linspace(_LANE_SPREAD, -_LANE_SPREAD, self._slots), nodes)
        self._fans = np.ones(nodes)

        self.gpu_flow = np.ones(len(cluster.gpus))  # As a share of nominal.
        self.gpu_coolant_c = self._aisle_c[self._node]

    def step(self, time_s: float, step_s: float, now: Conditions, gpus: Gpus) -> None:
        hottest_c = gpus.temperature_c.reshape(-1, self._slots).max(axis=1)
        self._fans = approach(self._fans, np.interp(hottest_c, *_FAN_CURVE), step_s, _FAN_LAG_S)
        self.gpu_flow = self._fans[self._node] * now.airflow[self._node] ** self._lane

        # The room follows the day, and the cycling of its coolers, which some racks feel more.
        day, cycle = (np.sin(2 * np.pi * time_s / s + self._phase) for s in (86_400, self._cycle_s))
        inlet_c = self._aisle_c + 2 * day + self._swing_c * cycle
        preheat_c = self._exhaust_c_per_w * gpus.shed_w[self._front] / self.gpu_flow
        self.gpu_coolant_c = inlet_c[self._node] + preheat_c
