"""The simulator's jobs: who runs where, who waits for whom, and what the labels say."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest

from rackwatch.core.errors import InputError
from rackwatch.traces.simulator import Scenario, Simulation
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.jobs import Jobs
from tests.traces.simulated import GPU, run


def placed(inventories):
    """The GPUs that each job has been said to be on."""
    gpus = defaultdict(set)
    for inventory in inventories:
        for index, (job,) in inventory.jobs.items():
            gpus[job].add(f"{inventory.node}/gpu{index}")
    return gpus


def against_healthy(fault, metric):
    """Late readings as shares of a healthy run's: of the GPU, its job's other ranks, the rest."""
    faulty, healthy = (run(*faults, racks=3, all_metrics=True) for faults in ([fault], []))
    grid, devices = faulty.grid(GPU, metric)
    share = grid[-60:].mean(axis=0) / healthy.all(GPU, metric)[-60:].mean(axis=0)
    own, ranks = np.isin(devices, GPU), np.isin(devices, faulty.simulation.job_gpus(GPU))
    return share[own].item(), share[ranks & ~own], share[~ranks]


@cache
def an_hour_of_work():
    """Each job's steps, as arrays of instants by ranks."""
    cluster = Cluster("hgx-8", 60)
    jobs, now = Jobs(cluster, 1, [], np.random.default_rng(0)), Conditions(cluster)
    numbers, works = [], []
    for time_s in range(0, 3600, 10):
        jobs.step(time_s, now, np.ones(len(cluster.gpus)))
        numbers.append(jobs.numbers(time_s))
        works.append(vars(jobs.work))
    numbers, works = np.array(numbers), {k: np.array([w[k] for w in works]) for k in works[0]}
    on = (numbers == number for number in np.unique(numbers)[1:])
    boxes = [np.ix_(each.any(axis=1), each.any(axis=0)) for each in on]
    return [{name: values[box] for name, values in works.items()} for box in boxes]


@pytest.mark.parametrize(("profile", "racks"), [("gb200-nvl72", 8), ("hgx-8", 32)])
def test_jobs_cover_every_gpu_and_some_span_racks_or_share_a_node(profile, racks):
    simulation = Simulation(Scenario(profile, racks))
    jobs = placed(item for item in simulation.advance_to(1) if hasattr(item, "jobs"))
    cluster, sizes = simulation.cluster, [len(gpus) for gpus in jobs.values()]
    assert sum(sizes) == len(cluster.gpus) and len(set(sizes)) >= 5
    assert min(sizes) < cluster.gpus_per_node and max(sizes) > cluster.gpus_per_rack
    assert set(simulation.job_gpus(GPU)) in jobs.values()
    with pytest.raises(InputError, match="not one of"):
        simulation.job_gpus("n001")


def test_a_node_tells_when_its_job_ends_and_when_the_next_begins():
    crashed = run(f"app-xid:{GPU}@20", duration_s=340, interval_s=10)
    told = [each for each in crashed.inventories if each.node == "n002"]
    (first,), between, (second,) = (each.jobs.get(1, ()) for each in told)
    assert first != second and not between and second.startswith("slurm:")
    ended, began = ((each.time_ms - told[0].time_ms) // 10_000 for each in told[1:])
    idle = crashed.one(GPU, "clock_event_reasons") == 1
    assert np.flatnonzero(idle).tolist() == list(range(ended, began))


def test_a_node_that_cannot_be_heard_tells_of_its_jobs_only_afterwards():
    quiet = run(f"app-xid:{GPU}@20", "gap:n002@15+20", duration_s=38)
    times_ms = [each.time_ms for each in quiet.inventories if each.node == "n002"]
    assert np.diff(times_ms).tolist() == [35_000]


def test_job_names_can_be_withheld():
    unnamed = run(f"app-xid:{GPU}@5", duration_s=10, job_names=False)
    assert [each.jobs for each in unnamed.inventories] == [None] * 18


@pytest.mark.parametrize(("fault", "clock"), [("slow-rank", 1), ("straggler", 0.6)])
def test_a_job_waits_for_its_slowest_rank_at_full_utilisation(fault, clock):
    fault = f"{fault}:{GPU}@60=0.4"
    own, ranks, others = against_healthy(fault, "tensor_active_ratio")
    assert own >= 0.99 and (ranks >= 0.58).all() and (ranks < 0.82).all()
    assert others == pytest.approx(1, abs=0.001)  # Only their coolant is shared.
    assert (against_healthy(fault, "power_w")[1] < 0.9).all()
    assert against_healthy(fault, "utilization_pct")[1] == pytest.approx(1, abs=0.005)
    assert against_healthy(fault, "sm_clock_mhz")[0] == pytest.approx(clock, abs=0.03)


def test_a_hung_job_spins_but_for_the_rank_that_stopped():
    fault = f"hang:{GPU}@60"
    own, ranks, others = against_healthy(fault, "utilization_pct")
    assert own == 0 and (ranks >= 1).all() and (others == 1).all()
    assert not against_healthy(fault, "tensor_active_ratio")[1].any()
    assert (against_healthy(fault, "power_w")[1] < 0.5).all()
    hung = run(fault, racks=3, all_metrics=True)
    (label,) = hung.simulation.labels
    assert (label.kind, label.culprit) == ("job.hung", GPU)
    assert placed(hung.inventories)[label.target] == set(hung.simulation.job_gpus(GPU))


def test_healthy_jobs_pause_in_ways_that_look_like_a_hang_but_end():
    saved_s, tested_s = [], []
    for job in an_hour_of_work():
        rest_spin = (job["spinning"][:, 1:] == 1).all(axis=1)
        saved_s.append(10 * (rest_spin & (job["copying"][:, 0] == 1)).sum())
        tested_s.append(10 * (rest_spin & (job["computing"][:, 0] > 0)).sum())
    assert 120 < max(saved_s) < 720 and 240 < max(tested_s) < 980
    assert 0.1 < np.mean(np.array(tested_s) > 0) < 0.4


def test_stages_differ_but_locks_and_caps_hold_for_a_whole_job():
    jobs = an_hour_of_work()
    for setting in ("clock_lock", "power_cap"):
        assert not any(np.ptp(job[setting]) for job in jobs)
        assert 0.03 < np.mean([job[setting].max() < 1 for job in jobs]) < 0.25
    waits = [job["spinning"][0].max() for job in jobs if job["computing"][0].all()]
    assert 0.3 < np.mean(np.array(waits) > 0) < 0.7 and max(waits) <= 0.25
