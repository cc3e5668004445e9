"""Runs the whole-service simulation on many seeds, or shows that it finds known faults.

    python -m benchmarks.simulation              seeds 0 to 1999
    python -m benchmarks.simulation --seed 24    one seed, with its story
    python -m benchmarks.simulation --faults     the first seed that finds each fault

It exits with 1 if a seed breaks an invariant, or if no seed finds one of the faults.
"""

import argparse
import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.tables import print_table
from tests.simulation.run import play
from tests.simulation.sabotage import FAULTS, with_fault


def outcome(seed: int) -> Counter[str] | str:
    """What the run met, or what went wrong in it."""
    logging.disable(logging.CRITICAL)
    try:
        return play(seed).invariants.reached
    except Exception as error:  # noqa: BLE001 - a crash of the service is a finding too
        return f"{type(error).__name__}: {error}"


def first_to_find(fault: str, seeds: range) -> list[str]:
    for seed in seeds:
        with with_fault(fault):
            found = outcome(seed)
        if isinstance(found, str) and not isinstance(outcome(seed), str):
            return [fault, str(seed), found[:90]]
    return [fault, "", "not found"]


def run_seeds(pool: ProcessPoolExecutor, seeds: range) -> bool:
    reached: Counter[str] = Counter()
    failed = 0
    for seed, found in zip(seeds, pool.map(outcome, seeds), strict=True):
        if isinstance(found, str):
            failed += 1
            print(f"seed {seed}: {found[:200]}", flush=True)
        else:
            reached += found
    rows = ([name, f"{count:,}"] for name, count in reached.most_common())
    print_table(f"{failed} of {len(seeds):,} seeds failed", ["The rest met", "Times"], rows)
    return not failed


def run_faults(pool: ProcessPoolExecutor, seeds: range) -> bool:
    rows = list(pool.map(partial(first_to_find, seeds=seeds), FAULTS))
    print_table("With one fix taken out", ["Fault", "First seed", "Found as"], rows)
    return all(seed for _, seed, _ in rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=2000, help="how many seeds")
    parser.add_argument("--seed", type=int, help="tell the story of this seed alone")
    parser.add_argument("--faults", action="store_true", help="take each fix out in turn")
    given = parser.parse_args()
    if given.seed is not None:
        print("\n".join(play(given.seed).story))
        return
    with ProcessPoolExecutor() as pool:
        run = run_faults if given.faults else run_seeds
        sys.exit(not run(pool, range(given.first, given.first + given.seeds)))


if __name__ == "__main__":
    main()
