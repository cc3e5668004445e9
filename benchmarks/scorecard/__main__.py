"""Prints the scorecard as Markdown, and what went wrong on standard error."""

import argparse
import sys
from pathlib import Path

from benchmarks.scorecard import recordings, scenarios, simulated, training_runs

# Seeds under 8000 are for development. Figures that are published never use them.
FIRST_SEED = 8000

parser = argparse.ArgumentParser(prog="python -m benchmarks.scorecard", description=__doc__)
parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
parser.add_argument("--seeds", type=int, default=4, help="each gives 44 faults at each interval")
parser.add_argument("--gpu-days", type=int, default=700, help="healthy, at 30 s; a fifth at 1 s")
parser.add_argument("--intervals", type=int, nargs="*", default=[1, 30], metavar="SECONDS")
parser.add_argument("--recordings", type=Path, default=Path("../shared/data"))
parser.add_argument(
    "--quick",
    action="store_true",
    help="by default one development seed and 30 GPU-days, sampled every 30 s, and no recordings",
)
parser.add_argument(
    "--only",
    nargs="+",
    default=(),
    choices=scenarios.SIZES,
    metavar="FAULT",
    help="just the runs that have one of these faults; by default no healthy days or recordings",
)
asked = parser.parse_args()
if asked.quick:
    parser.set_defaults(first_seed=0, seeds=1, gpu_days=30, intervals=[30], recordings=None)
if asked.only:
    parser.set_defaults(gpu_days=0, recordings=None)
options = parser.parse_args()
seeds = range(options.first_seed, options.first_seed + options.seeds)
notes = []

for interval_s in options.intervals if seeds else ():
    print(f"Simulated faults, sampled every {interval_s} s:\n")
    print(*simulated.fault_tables(seeds, interval_s, notes, options.only), "", sep="\n", flush=True)
if options.gpu_days:
    print("Simulated healthy days:\n")
    rows = simulated.healthy_table(options.first_seed, options.intervals, options.gpu_days, notes)
    print(*rows, "", sep="\n", flush=True)
if options.recordings and options.recordings.is_dir():
    print(*training_runs.table(options.recordings / "training-runs", notes), "", sep="\n")
    print(*recordings.tables(options.recordings), sep="\n")
elif options.recordings:
    print(f"{options.recordings} is not there, so no recording was scored.", file=sys.stderr)
print(*notes, sep="\n", file=sys.stderr)
