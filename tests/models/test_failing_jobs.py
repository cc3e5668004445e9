from collections import defaultdict

import numpy as np
import pytest

from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.days import DAY_MS
from rackwatch.models.trends.failing_jobs import JobEnds
from rackwatch.models.trends.history import FleetHistory
from rackwatch.models.trends.offenders import OffenderSettings, repeat_offenders

NOW_MS = 20_000 * DAY_MS
NODES, USERS = 40, 12


def usual(seed=0, count=3000, nodes=NODES):
    """Runs as (node, user, age in days, share of the job, failed). Some users often fail."""
    random = np.random.default_rng(seed)
    user, rates = random.integers(USERS, size=count), random.beta(1, 7, USERS)
    columns = random.integers(nodes, size=count), user, random.integers(30, size=count)
    return list(zip(*columns, np.ones(count), random.random(count) < rates[user], strict=True))


def blamed(runs, at_once=False, **settings):
    node, user, age, share, failed = map(np.array, zip(*runs, strict=True))
    failures = defaultdict(list)
    for number in np.flatnonzero(failed):
        end_ms = NOW_MS - age[number] * DAY_MS - (0 if at_once else 10 * number)
        failures[f"n{node[number]}"].append((end_ms - 5, end_ms, f"slurm:{number}"))
    names = [f"n{number}" for number in range(node.max() + 1)]
    ends = JobEnds(names, node, user, age, share, share * failed, failures)
    history = FleetHistory(NOW_MS, Cards([]), None, [], ends)
    return [
        each.target for each in repeat_offenders(history, lambda _: OffenderSettings(**settings))
    ]


def failing(node, users, times=1, share=1.0):
    return [(node, user, 0, share, True) for user in users for _ in range(times)]


def test_a_node_that_has_just_begun_to_fail_everyones_jobs_is_blamed():
    runs = usual() + failing(3, range(8), times=2)
    assert blamed(runs) == ["n3"]
    assert blamed(runs, chance=0) == []


@pytest.mark.parametrize("count", [300, 3000])
def test_luck_seldom_blames_any_node(count):
    assert sum(bool(blamed(usual(seed, count))) for seed in range(20)) <= 1


@pytest.mark.parametrize(
    "more",
    [
        pytest.param(failing(3, [0], 500), id="one script or array"),
        pytest.param(failing(3, [0, 1], 500), id="two"),
        pytest.param(
            [run for node in range(32) for run in failing(node, range(8), share=1 / 32)],
            id="big jobs",
        ),
        pytest.param(
            [run for node in range(NODES) for run in failing(node, range(8), 3)], id="an outage"
        ),
        pytest.param(
            [run for node in range(10) for run in failing(node, range(20, 26), 9)],
            id="users who fail everywhere",
        ),
    ],
)
def test_what_is_no_nodes_fault(more):
    assert blamed(usual() + more) == []


def test_one_crash_that_ends_many_jobs_is_one_failure():
    others = [run for run in usual() if run[0] != 3]
    assert blamed(others + failing(3, range(8))) == ["n3"]
    assert blamed(others + failing(3, range(8)), at_once=True) == []


def test_a_node_with_none_to_compare_with_is_not_blamed():
    assert blamed(failing(0, range(20))) == []
