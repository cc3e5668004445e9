"""What the scorecard simulates: runs with faults, and healthy days."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from rackwatch.core.devices import owner_of
from rackwatch.traces.simulator import CDU_MODES, FAULT_TYPES, Fault, Scenario, Simulation
from rackwatch.traces.simulator.cluster import Cluster

# Sizes are drawn evenly from these ranges. Each starts where an operator would want to know.
IN_A_NODE = {
    "cold-plate": (0.18, 0.4),
    "thermal-throttle": (6, 20),
    "straggler": (0.12, 0.4),
    "slow-rank": (0.2, 0.5),
    "hang": None,
    "starved-tray": (0.45, 0.7),
    "hw-slowdown": None,
    "power-brake": None,
    "gpu-lost": None,
    "gpu-vanished": None,
    "failed-start": None,
    "ecc-uncorrected": None,
    "remap-failed": None,
    "ecc-corrected": (0.05, 2),
    "nvlink-errors": (0.5, 50),
    "nvlink-down": None,
    "pcie-replays": (1, 50),
    "pcie-narrow": None,
    "silent-node": None,
    "stuck-sensor": None,
    "app-xid": None,
}
IN_A_RACK = {"low-flow": (0.3, 0.8), "warm-supply": (5, 18), "leak": None, "psu-failure": None}
IN_A_CDU = {"pump-failure": (0.3, 0.7), "fluid-loss": (0.6, 1), "slow-loss": (0.3, 0.8)}
SENSORLESS = {"low-flow": (0.4, 0.7), "warm-supply": (8, 18)}
SIZES = IN_A_NODE | IN_A_RACK | IN_A_CDU | {"fan-failure": (0.4, 0.6)}
_RUN_S, _SLOW_RUN_S = 1500, 2700  # The slowest loss takes 20 minutes to lower the level a tenth.

# Each sort of healthy cluster, and its share of the GPU-days.
HEALTHY = (
    *((Scenario(cdu_mode=mode), 0.175) for mode in CDU_MODES),
    (Scenario("hgx-8"), 0.24),
    (Scenario("hgx-8", cooling="liquid", cdu_mode="pressure"), 0.06),
)
_SERVICE_WORK = ("set-point", "pump-changeover", "tray-pull", "rolling-reboot")
_MOST_RACKS, _SHORTEST_HEALTHY_S = 20, 7200


def cluster_name(scenario):
    if scenario.profile == "hgx-8":
        return f"8-GPU servers, {scenario.cooled_by}"
    if not scenario.coolant_sensors:
        return "NVL72, no coolant sensors"
    return f"NVL72, constant {scenario.cdu_mode.replace('delta-t', 'ΔT')}"


def faulty(seed, interval_s):
    """Every fault once or more. Four seeds in a row put each coolant fault in each CDU mode."""
    rng = np.random.default_rng(seed)
    modes = islice(cycle(CDU_MODES), seed % len(CDU_MODES), None)

    def scenario(names, sizes=SIZES, **settings):
        duration_s = _SLOW_RUN_S if "slow-loss" in names else _RUN_S
        plan = Scenario(duration_s=duration_s, interval_s=interval_s, **settings)
        while True:  # Until the jobs are dealt so that each fault can have its own.
            metrics = rng.random() < 1 / 3  # Many sites do not collect tensor activity.
            plan = replace(plan, seed=int(rng.integers(2**32)), all_metrics=bool(metrics))
            if faults := _place(rng, plan, names, sizes):
                return replace(plan, faults=faults)

    small = iter(rng.permutation(list(IN_A_NODE)).tolist())
    for large in [*([name] for name in IN_A_RACK), [], ["low-flow"], []]:
        yield scenario([*large, *islice(small, 3)], racks=4, cdu_mode=next(modes))
    for name in IN_A_CDU:
        yield scenario([name], racks=2, cdu_mode=next(modes))
    for name in SENSORLESS:
        blind = {"coolant_sensors": False, "job_names": False, "cdu_mode": next(modes)}
        yield scenario([name, "cold-plate"], SIZES | SENSORLESS, racks=2, **blind)
    servers = {"profile": "hgx-8", "racks": 8}
    yield scenario(["cold-plate", "fan-failure", "straggler", "hang"], **servers)
    yield scenario(["cold-plate", "fan-failure", "slow-rank", "thermal-throttle"], **servers)
    wet = {"cooling": "liquid", "cdu_mode": next(modes), "job_names": False}
    yield scenario(["cold-plate", "starved-tray", "straggler"], **servers, **wet)


def _place(rng, plan, names, sizes):
    """Never two faults in one rack, nor two in the nodes of one job. None if they do not fit."""
    simulation = Simulation(plan)
    cluster = simulation.cluster
    rack_of = {
        gpu: cluster.racks[r] for gpu, r in zip(cluster.gpus, cluster.rack_of_gpu, strict=True)
    }
    free, faults = list(cluster.gpus), []
    for name in names:
        fault_type = FAULT_TYPES[name]
        # It takes a few ranks to say which of them is the odd one.
        ranks = 4 if fault_type.kind in ("gpu.straggler", "job.hung") else 1
        choices = [gpu for gpu in free if len(simulation.job_gpus(gpu)) >= ranks]
        if not choices:
            return None
        gpu = choices[rng.integers(len(choices))]
        rack, scope = rack_of[gpu], fault_type.scopes[0]
        job = set(simulation.job_gpus(gpu) if scope in ("gpu", "node") else ())
        free = [each for each in free if rack_of[each] != rack and each not in job]
        places = {"gpu": gpu, "node": owner_of(gpu), "rack": rack, "shelf": f"{rack}/shelf1"}
        size = sizes[name] and round(rng.uniform(*sizes[name]), 3)
        faults.append(Fault(name, places.get(scope), int(rng.integers(400, 700)), size=size))
    return tuple(faults)


def healthy(seed, interval_s, gpu_days):
    """One run for each sort of cluster. Each has every sort of service work that it can."""
    for number, (plan, share) in enumerate(HEALTHY):
        rack_s = gpu_days * share * 86_400 / Cluster(plan.profile, 1).gpus_per_rack
        racks = int(np.clip(rack_s // _SHORTEST_HEALTHY_S, 1, _MOST_RACKS))
        duration_s = max(round(rack_s / racks), 10 * interval_s)
        work = [x for x in _SERVICE_WORK if FAULT_TYPES[x].cooling in (None, plan.cooled_by)]
        yield replace(
            plan,
            racks=racks,
            duration_s=duration_s,
            interval_s=interval_s,
            seed=seed * len(HEALTHY) + number,
            faults=tuple(Fault(x, start_s=duration_s * (i + 1) // 6) for i, x in enumerate(work)),
            all_metrics=number % 3 == 1,
        )
