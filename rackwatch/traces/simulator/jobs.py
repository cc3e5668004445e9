"""The work that the GPUs are given: named jobs, whose ranks wait for the slowest."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import Conditions

NO_JOB = 0

_FIRST_NUMBER = 1001
_MEAN_JOB_S = 7200
_SHORTEST_JOB_S = 600
_IDLE_S = (20, 300)
_START_UP_S = (30, 180)
_QUEUE_S = 5  # From when its nodes take jobs again, to the launch of one that has waited for them.
_LOADING_SHARE = 0.7  # Of start-up. For the rest, the ranks wait for the first to get ready.
# What each costs, as a share of the heaviest job's dynamic power.
_HELD_ACTIVITY, _SPIN_ACTIVITY, _COPY_ACTIVITY = 0.02, 0.06, 0.06
_COPY_BUSY = 0.2


@dataclass(frozen=True)
class Work:
    """What each GPU does in one step. A GPU that a job holds may do none of the three."""

    computing: Floats  # The share of the time, weighted by how heavy the job's kernels are.
    spinning: Floats  # The share of the time in a kernel that only waits for another rank.
    copying: Floats  # 1 while it loads or saves a model.
    busy: Floats  # The share of the time in any kernel, which is what utilisation measures.
    activity: Floats  # The power that all this asks for, from 0 to about 1.
    clock_lock: Floats  # This and the cap are the job's own choice, as shares of the highest.
    power_cap: Floats


class Jobs:
    """The work that the simulated GPUs are given.

    GPUs are dealt into groups once, and each group runs one job after another.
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
        self._first_gpu = np.array(_deal(cluster, rng))
        count = len(self._first_gpu)
        self._gpu_count = np.diff(self._first_gpu, append=len(cluster.gpus))
        self._group = np.repeat(np.arange(count), self._gpu_count)
        self._rng, *self._group_rngs = rng.spawn(count + 1)
        self._holds: dict[int, list[tuple[float, float]]] = defaultdict(list)
        for gpus, start_s, end_s in sorted(holds, key=lambda hold: hold[1]):
            for group in np.unique(self._group[gpus]):
                self._holds[group].append((start_s - _IDLE_S[1] - _START_UP_S[1], end_s))

        self._number, self._next_number = np.zeros(count, np.int64), _FIRST_NUMBER
        self._launch_s, self._loaded_s, self._train_s, self._end_s = np.zeros((4, count))
        self._step_s, self._ripple, self._level, self._lock, self._cap = np.ones((5, count))
        self._save_every_s, self._save_s, self._test_every_s, self._test_s = np.ones((4, count))
        self._saves_alone = np.zeros(count, bool)
        self._weight = np.ones(len(cluster.gpus))  # Each rank's work, as a share of the most.
        self.memory_share = np.zeros(len(cluster.gpus))
        self.drained = np.zeros(len(cluster.gpus), bool)  # No new job is launched on these.
        for group in range(count):  # The run opens on jobs that are already training.
            self._submit(group, launch_s=-_START_UP_S[1] - rng.uniform(0, 100))
        self.work = self._share_out(0, Conditions(cluster), np.ones(len(cluster.gpus)))

    def numbers(self, time_s: float) -> Ints:
        """The job on each GPU, or `NO_JOB`."""
        return np.where(time_s >= self._launch_s, self._number, NO_JOB)[self._group]

    def number(self, gpu: int) -> int:
        """The job that is on a GPU, or else the one that is next."""
        return int(self._number[self._group[gpu]])

    def running(self, time_s: float) -> dict[str, tuple[float, slice]]:
        """When each job was launched, and its GPUs."""
        groups = zip(self._number, self._launch_s, self._first_gpu, self._gpu_count, strict=True)
        return {
            job_name(int(number)): (float(launch_s), slice(int(first), int(first + count)))
            for number, launch_s, first, count in groups
            if launch_s <= time_s
        }

    def level(self, gpu: int) -> float:
        """A GPU's activity while its job trains and no rank is slow."""
        return float(self._level[self._group[gpu]] * self._weight[gpu])

    def span(self, gpus: slice) -> slice:
        """These GPUs and all that share a job with them."""
        first, last = self._group[gpus.start], self._group[gpus.stop - 1]
        stop = self._first_gpu[last] + self._gpu_count[last]
        return slice(int(self._first_gpu[first]), int(stop))

    def _submit(self, group: int, launch_s: float) -> None:
        rng = self._group_rngs[group]
        self._number[group] = self._next_number
        self._next_number += 1
        start_up_s = rng.uniform(*_START_UP_S)
        self._launch_s[group] = launch_s
        self._loaded_s[group] = launch_s + _LOADING_SHARE * start_up_s
        self._train_s[group] = launch_s + start_up_s
        length_s = _SHORTEST_JOB_S + rng.exponential(_MEAN_JOB_S)
        end_s = max(0, self._train_s[group]) + length_s / self._churn if self._churn else math.inf
        for from_s, to_s in self._holds[group]:
            end_s = to_s if from_s <= end_s < to_s else end_s
        self._end_s[group] = end_s

        self._step_s[group] = rng.uniform(1.5, 12)
        self._ripple[group] = rng.uniform(0.01, 0.06)
        self._level[group] = rng.uniform(0.5, 1)
        self._saves_alone[group] = alone = rng.random() < 0.5
        self._save_every_s[group] = rng.uniform(600, 1800)
        self._save_s[group] = rng.uniform(20, 120) if alone else rng.uniform(8, 45)
        self._test_every_s[group] = rng.uniform(1800, 3600)
        self._test_s[group] = rng.uniform(60, 480) if rng.random() < 0.3 else 0
        self._lock[group] = rng.uniform(0.7, 0.9) if rng.random() < 0.12 else 1
        self._cap[group] = round(rng.uniform(0.6, 0.85), 2) if rng.random() < 0.12 else 1

        count = self._gpu_count[group]
        gpus = slice(self._first_gpu[group], self._first_gpu[group] + count)
        # Half of all jobs are pipelines, whose stages divide the group and differ in weight.
        stage_count = min(rng.choice([1, 1, 1, 2, 4, 8]), count)
        stages = rng.uniform(0.75, 1, stage_count)
        self._weight[gpus] = (stages / stages.max())[np.arange(count) * stage_count // count]
        self.memory_share[gpus] = rng.uniform(0.4, 0.95) * self._weight[gpus]

    def crash(self, gpus: slice, until_s: float) -> None:
        """Ends the jobs on these GPUs. The next ones are launched some time after `until_s`."""
        for group in np.unique(self._group[gpus]):
            self._replace(group, until_s)

    def _replace(self, group: int, free_s: float) -> None:
        launch_s = free_s + self._group_rngs[group].uniform(*_IDLE_S)
        self._submit(group, min(max(launch_s, self._launch_s[group]), 1e12))

    def step(self, time_s: float, now: Conditions, speed: Floats) -> None:
        """`speed` is each GPU's clock, as a share of the highest."""
        for ended in (self._end_s <= time_s).nonzero()[0]:
            self._replace(int(ended), time_s)
        if self.drained.any():
            kept = np.logical_or.reduceat(self.drained, self._first_gpu) & (self._launch_s > time_s)
            delay_s = kept * np.maximum(0, time_s + _QUEUE_S - self._launch_s)
            for times_s in (self._launch_s, self._loaded_s, self._train_s, self._end_s):
                times_s += delay_s
        self.work = self._share_out(time_s, now, speed)

    def _share_out(self, time_s: float, now: Conditions, speed: Floats) -> Work:
        group, first = self._group, self._first_gpu

        # Each job is in one phase.
        age_s = time_s - self._train_s
        running = time_s >= self._launch_s
        awake = running & ~np.logical_or.reduceat(now.rank_stuck, first)
        starting, begun = awake & (age_s < 0), awake & (age_s >= 0)
        saving = begun & _ends_period(age_s, self._save_every_s, self._save_s)
        testing = begun & ~saving & _ends_period(age_s, self._test_every_s, self._test_s)
        training = begun & ~saving & ~testing
        all_copy = (starting & (time_s < self._loaded_s)) | (saving & ~self._saves_alone)

        # A step lasts as long as its slowest rank needs, and the others spin for the rest of it.
        needs = np.where(now.rank_pace < 1, 1 / now.rank_pace, self._weight) / speed
        duty = needs * (training / np.maximum.reduceat(needs, first))[group]
        duty[first] += testing
        copying = all_copy[group].astype(float)
        copying[first] = starting | saving
        in_kernel = (running[group] & ~now.rank_stuck) * (1 - copying)
        spinning = in_kernel - duty

        ripple = 1 + self._ripple * np.sin(2 * np.pi * age_s / self._step_s)
        jitter = 0.975 + 0.05 * self._rng.random(len(group))
        computing = (self._level * ripple)[group] * duty * jitter
        activity = computing + _SPIN_ACTIVITY * spinning + _COPY_ACTIVITY * copying
        return Work(
            computing,
            spinning,
            copying,
            in_kernel + _COPY_BUSY * copying,
            np.maximum(activity, (_HELD_ACTIVITY * running)[group]),
            np.where(running, self._lock, 1)[group],
            np.where(running, self._cap, 1)[group],
        )


def _ends_period(age_s: Floats, every_s: Floats, for_s: Floats) -> Bools:
    return age_s % every_s >= every_s - for_s


def job_name(number: int) -> str:
    return f"slurm:{number}"


def _deal(cluster: Cluster, rng: np.random.Generator) -> list[int]:
    """Each group's first GPU. Sizes come from a shuffled deck, so that a few racks have all."""
    node = cluster.gpus_per_node
    pod = cluster.platform.nodes_per_pod * node
    deck: list[int] = []
    firsts: list[int] = []
    gpu = 0
    while gpu < len(cluster.gpus):
        deck = (
            deck or rng.permutation([0, *(n * node for n in (1, 2, 4, 8)), pod, 2 * pod]).tolist()
        )
        size = deck.pop()
        firsts += [gpu] if size else [gpu, gpu + node // 2]  # Two jobs share a node.
        # Only the largest jobs run on into the next pod.
        gpu += min(size or node, max(size, pod) - gpu % pod)
    return firsts
