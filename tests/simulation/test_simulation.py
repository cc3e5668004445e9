"""A few lives of the whole service. `python -m benchmarks.simulation` runs thousands."""

import pytest

from tests.simulation.run import play
from tests.simulation.sabotage import FAULTS, with_fault

# Each of these has found a fault. A change to the generator gives a seed another story.
KEPT = (1, 14, 24, 25, 32, 39, 44, 45, 51, 56, 59, 98, 119, 160, 174, 189)
KEPT += (243, 293, 338, 355, 425, 440, 472, 517, 556, 681, 705, 736, 887, 1024, 1038)
KEPT += (1536, 1898, 2067, 2102, 2105, 2114, 2115, 2129, 2190, 3049, 5166, 5181, 6206)
FIRST_TO_NOTICE = (3, 0, 90, 6, 5, 1, 30, 0, 0)  # As `benchmarks.simulation --faults` lists them.


@pytest.mark.parametrize("seed", KEPT)
def test_no_invariant_is_broken(seed):
    assert play(seed).invariants.reached["clear"]  # It has run on to its repairs.


def test_a_seed_replays_exactly():
    first, second = play(2), play(2)
    assert (first.story, first.log.topics) == (second.story, second.log.topics)


@pytest.mark.parametrize(("fault", "seed"), list(zip(FAULTS, FIRST_TO_NOTICE, strict=True)))
def test_a_fix_that_is_taken_out_is_noticed(fault, seed):
    with with_fault(fault), pytest.raises(AssertionError, match=r"^[1-6]: "):
        play(seed)
