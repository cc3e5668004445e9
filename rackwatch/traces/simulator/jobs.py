"""The work that the GPUs are given: idle, start-up, training with ripple, and checkpoints."""

import math
from collections import defaultdict

import numpy as np

from rackwatch.core.arrays import Floats
from rackwatch.traces.simulator.cluster import Cluster

_MEAN_JOB_S = 7200
_SHORTEST_JOB_S = 600
_IDLE_S = (20, 300)
_START_UP_S = (20, 90)
_START_UP_ACTIVITY = 0.12
_CHECKPOINT_ACTIVITY = 0.06
_WAITING_SAVES = 0.5  # A GPU that waits for a slower one spins, and saves only part of its power.


class Jobs:
    """The work that the simulated GPUs are given.

    Nodes are dealt into groups once, and each group runs one job after another.
    """

    def __init__(
        self,
        cluster: Cluster,
        churn: float,
        holds: list[tuple[slice, float, float]],
        rng: np.random.Generator,
    ) -> None:
        """No job ends by itself during one of `holds`: some GPUs, a start and an end."""
        self._churn = churn
        self._first_gpu = np.array(_deal(cluster, rng)) * cluster.gpus_per_node
        count = len(self._first_gpu)
        self._gpu_count = np.diff(self._first_gpu, append=len(cluster.gpus))
        self._group = np.repeat(np.arange(count), self._gpu_count)
        self._rng, *self._group_rngs = rng.spawn(count + 1)
        self._holds: dict[int, list[tuple[float, float]]] = defaultdict(list)
        for gpus, start_s, end_s in sorted(holds, key=lambda hold: hold[1]):
            for group in np.unique(self._group[gpus]):
                self._holds[group].append((start_s - _IDLE_S[1] - _START_UP_S[1], end_s))

        self._launch_s, self._train_s, self._end_s = np.zeros((3, count))
        self._step_s, self._ripple, self._save_every_s, self._save_s = np.ones((4, count))
        self.level = np.zeros(len(cluster.gpus))  # Each GPU's activity while its job trains.
        self.memory_share = np.zeros(len(cluster.gpus))
        self.running = np.ones(len(cluster.gpus), bool)
        for group in range(count):  # The run opens on jobs that are already training.
            self._submit(group, launch_s=-_START_UP_S[1] - rng.uniform(0, 200))

    def _submit(self, group: int, launch_s: float) -> None:
        rng = self._group_rngs[group]
        self._launch_s[group] = launch_s
        self._train_s[group] = launch_s + rng.uniform(*_START_UP_S)
        length_s = _SHORTEST_JOB_S + rng.exponential(_MEAN_JOB_S)
        end_s = max(0, self._train_s[group]) + length_s / self._churn if self._churn else math.inf
        for from_s, to_s in self._holds[group]:
            end_s = to_s if from_s <= end_s < to_s else end_s
        self._end_s[group] = end_s
        self._step_s[group] = rng.uniform(1.5, 12)
        self._ripple[group] = rng.uniform(0.01, 0.06)
        self._save_every_s[group] = rng.uniform(400, 1800)
        self._save_s[group] = rng.uniform(8, 45)

        count = self._gpu_count[group]
        gpus = slice(self._first_gpu[group], self._first_gpu[group] + count)
        # Half of all jobs are pipelines, whose stages divide the group and differ in weight.
        stage_count = rng.choice([1, 1, 1, 2, 4, 8])
        stages = rng.uniform(0.75, 1, stage_count)
        weight = (stages / stages.max())[np.arange(count) * stage_count // count]
        self.level[gpus] = rng.uniform(0.5, 1) * weight
        self.memory_share[gpus] = rng.uniform(0.4, 0.95) * weight

    def crash(self, gpus: slice, until_s: float) -> None:
        """Ends the jobs on these GPUs. The next ones are launched some time after `until_s`."""
        for group in np.unique(self._group[gpus]):
            self._replace(group, until_s)

    def _replace(self, group: int, free_s: float) -> None:
        launch_s = free_s + self._group_rngs[group].uniform(*_IDLE_S)
        self._submit(group, min(max(launch_s, self._launch_s[group]), 1e12))

    def activity(self, time_s: float, speed: Floats) -> Floats:
        """How hard each GPU is asked to work, from 0 to about 1, given its clock's share."""
        for group in np.flatnonzero(self._end_s <= time_s):
            self._replace(int(group), time_s)
        age_s = time_s - self._train_s
        running = time_s >= self._launch_s
        saving = age_s % self._save_every_s >= self._save_every_s - self._save_s
        training = (age_s >= 0) & ~saving
        ripple = 1 + self._ripple * np.sin(2 * np.pi * age_s / self._step_s)
        otherwise = running * np.where(age_s < 0, _START_UP_ACTIVITY, _CHECKPOINT_ACTIVITY)
        pace = np.minimum.reduceat(speed, self._first_gpu)  # A job moves at its slowest GPU's.
        busy = 1 - _WAITING_SAVES * (1 - pace[self._group] / speed)
        self.running = running[self._group]
        asked = np.where(
            training[self._group], self.level * ripple[self._group] * busy, otherwise[self._group]
        )
        return asked * (0.975 + 0.05 * self._rng.random(len(asked)))


def _deal(cluster: Cluster, rng: np.random.Generator) -> list[int]:
    """Each group's first node."""
    pod = cluster.platform.nodes_per_pod
    firsts: list[int] = []
    node = 0
    while node < len(cluster.nodes):
        firsts.append(node)
        node += min(int(rng.choice([1, 2, 4, 8, 8, pod, pod])), pod - node % pod)
    return firsts
