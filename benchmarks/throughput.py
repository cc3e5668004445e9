"""Rackwatch's speed and size, alone and beside VictoriaMetrics and Prometheus.

    python -m benchmarks.throughput [PART...]

Prints Markdown as each part ends. Exits 1 if a check of correctness or of keeping up fails; a
missed target is only marked. The telemetry is simulated; docs/performance.md has the method.
"""

import argparse
import multiprocessing
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import live, peers, replay, sizing, stages
from benchmarks.ledger import Result
from benchmarks.systems import Embedded, System, ThroughKafka
from benchmarks.tables import (
    answer_ms,
    figure,
    print_columns,
    print_table,
    print_targets,
    stretches,
)
from rackwatch.traces.simulator import workloads
from tests.services.kafka import JARS

PARTS = ("realtime", "peers", "long", "hour", "stages", "scaling", "replay", "sizing")
OURS, PEERS = (Embedded, ThroughKafka), (peers.VictoriaMetrics, peers.Prometheus)

_HOUR_SHARE = 0.1  # Of each load. A tenth for an hour is the whole for six minutes.
_THREEFOLD, _SINGLY = "fleet × 3", "fleet, a frame in each request"

LIVE_ROWS = {
    "Samples a request": figure("per_request", "{:,.0f}"),
    "Samples per CPU-second": figure("rate", "{:.2f} M", 1e6),
    "The same in the run's second half": figure("late_rate", "{:.2f} M", 1e6),
    "Peak memory (MB)": figure("peak_mb", "{:,.0f}"),
    "Merges of the average raw row": lambda run: (
        f"{run.figures['merges']:.1f}" if "merges" in run.figures else ""
    ),
}
SIZE_ROWS = {
    "Bytes a sample: stored samples": figure("sample_bytes", "{:.2f}", "samples"),
    "Bytes a sample: rollups, or a peer's index": figure("other_bytes", "{:.2f}", "samples"),
    "Hottest GPUs (ms)": answer_ms("hottest"),
}
COSTS: dict[str, Callable[[Result], float]] = {
    "Bytes a sample: all on disk": lambda run: (
        run.figures["sample_bytes"] + run.figures["other_bytes"]
    ),
    "Bytes a sample: stored samples alone": lambda run: run.figures["sample_bytes"],
    "Hottest GPUs": lambda run: run.answers["hottest"][0],
    "One GPU's last hour": lambda run: run.answers["hour"][0],
}


class Bench:
    """Has a method for each part. A run gets a fresh process, and parts that need one share it."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.results: dict[str, Result] = {}
        self._best_peer_rate: dict[str, float] = {}
        self.names = [name for name in ("fleet", "rack") if options.workload in (None, name)]

    def _load(self, name: str, share: float = 1) -> workloads.Workload:
        share *= self.options.scale
        if name == "fleet":
            return workloads.fleet(max(1, round(512 * share)))
        return workloads.rack(max(100, round(10_000 * share)))

    def _run(self, label: str, measure: Callable[..., Result], *arguments: object) -> Result:
        if label not in self.results:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                self.results[label] = pool.submit(measure, *arguments).result()
        return self.results[label]

    def _live(self, shape: type[System], name: str, share: int = 1, per_request: int = 0) -> Result:
        per_request = per_request or self.options.samples_per_request
        label = f"{shape.name}, {name} × {share}, {per_request} samples a request"
        load, seconds = self._load(name, share), self.options.seconds * share  # Lag grows slowly.
        return self._run(label, live.measure, shape, load, seconds, per_request)

    def _staged(self, name: str, share: float = 1, longer: int = 1) -> Result:
        seconds = self.options.hour_seconds * longer // 10
        label = f"Stages, {name} × {share:g}, {seconds} s"
        return self._run(label, stages.measure, self._load(name, share), seconds)

    def _title(self, name: str, share: float, run: Result) -> str:
        blocks = next(self._load(name, share).seconds()).blocks
        gpus = sum(len(block.devices) for block in blocks if block.schema.kind == "gpu")
        series, constant = run.figures["per_s"], run.figures["constant_share"]
        return f"{name}, {gpus:,} GPUs, {series:,.0f} series, {constant:.0%} of them constant"

    def realtime(self) -> None:
        runs = {name: self._live(Embedded, name) for name in self.names}
        if "fleet" in self.names:
            runs[_THREEFOLD] = self._live(Embedded, "fleet", share=3)
            runs[_SINGLY] = self._live(Embedded, "fleet", per_request=1)
        _print_real_time("In real time, into one `rackwatch serve`", runs)

    def peers(self) -> None:
        rows = {"Version": lambda run: run.version, **LIVE_ROWS}
        rows |= {"Bytes a sample: on the wire": figure("wire_bytes", "{:.2f}", "samples")}
        for name in self.names:
            runs = {shape.name: self._live(shape, name) for shape in (*OURS, *PEERS)}
            embedded, kafka, *others = runs.values()
            print_columns(f"Side by side: {self._title(name, 1, embedded)}", runs, rows | SIZE_ROWS)
            rates = (run.figures[key] for run in others for key in ("rate", "late_rate"))
            best = self._best_peer_rate[name] = max(rates)
            targets = [
                _faster("embedded", embedded, best, 5),
                _faster("through Kafka", kafka, best, 3),
            ]
            targets.append(_no_dearer("Hottest GPUs", embedded, others))
            print_targets(f"{name}, against the better peer", targets)

    def long(self) -> None:
        sizes = 60 * self.options.long_minutes, self.options.samples_per_request
        label = f"fleet, {self.options.long_minutes} minutes"
        run = self._run(label, live.measure, Embedded, self._load("fleet"), *sizes)
        _print_real_time("A long run", {label: run})
        if best := self._best_peer_rate.get("fleet"):
            print_targets(
                "a long run, against the better peer", [_faster("embedded", run, best, 5)]
            )

    def hour(self) -> None:
        rows = SIZE_ROWS | {"One GPU's last hour (ms)": answer_ms("hour")}
        rows["The same for an hour with no data (ms)"] = answer_ms("nothing")
        for name in self.names:
            ours, size = self._staged(name, _HOUR_SHARE, 10), self.options.hour_seconds
            load = self._load(name, _HOUR_SHARE)
            others = {
                shape.name: self._run(
                    f"{shape.name}, {name}, long", peers.backfill, shape, load, size
                )
                for shape in PEERS
            }
            title = f"After {size:,} s: {self._title(name, _HOUR_SHARE, ours)}"
            print_columns(title, {"Rackwatch": ours, **others}, rows)
            targets = (_no_dearer(label, ours, list(others.values())) for label in COSTS)
            print_targets(f"{name} after {size:,} s, against the better peer", targets)

    def stages(self) -> None:
        rows = {stage: stage for stage in (stages.ENCODE, *stages.SERVICE)} | {"The service": "all"}
        print_columns(
            "Stage by stage: millions of samples per CPU-second (nanoseconds a sample)",
            {name: self._staged(name) for name in self.names},
            {
                label: lambda run, s=s: f"{1e-6 / run.figures[s]:.1f} ({1e9 * run.figures[s]:.0f})"
                for label, s in rows.items()
            },
        )

    def scaling(self) -> None:
        small = self._staged("fleet", _HOUR_SHARE)
        wide, long = self._staged("fleet"), self._staged("fleet", _HOUR_SHARE, 10)
        runs = {"A tenth of the fleet": small, "10 × the GPUs": wide, "10 × the duration": long}
        rows = {
            "CPU a sample (ns)": figure("all", "{:.0f}", 1e-9),
            "Peak memory, with the simulator (MB)": figure("peak_mb", "{:,.0f}"),
        }
        print_columns("Scaling", runs, rows)
        header = ["Until (s)", "CPU (cores)", "Memory (MB)"]
        print_table("The longer run over time", header, (r[:3] for r in stretches(long.timeline)))
        limits = [("GPUs", wide, "CPU a sample", 1.5), ("GPUs", wide, "memory", 10)]
        limits += [("duration", long, "CPU a sample", 1.5), ("duration", long, "memory", 1.2)]
        targets = []
        for grown, run, measure, limit in limits:
            key = "peak_mb" if measure == "memory" else "all"
            ratio = run.figures[key] / small.figures[key]
            label = f"10 × the {grown}: {measure}"
            targets.append((label, f"at most {limit}×", f"{ratio:.2f}×", ratio <= limit))
        print_targets("scaling", targets)

    def replay(self) -> None:
        size_bytes = round(1e9 * self.options.scale)
        run = self._run("Replay", replay.measure, workloads.fleet(32, faults=False), size_bytes)
        size, samples, ours_s, theirs_s, peak_mb = map(
            run.figures.get, ("bytes", "samples", "cpu_s", "pyarrow_s", "peak_mb")
        )
        reached = f"{ours_s / theirs_s:.1f}× ({ours_s:.1f} s against {theirs_s:.1f} s)"
        print_targets(
            f"`replay` of a CSV of {size / 1e9:.2f} GB and {samples / 1e6:.0f} M samples",
            [
                ("CPU, against pyarrow reading it", "at most 5×", reached, ours_s <= 5 * theirs_s),
                ("Peak memory", "under 1,000 MB", f"{peak_mb:,.0f} MB", peak_mb < 1000),
            ],
        )

    def sizing(self) -> None:
        rows = [
            sizing.row(
                site,
                per_s,
                self._staged(name),
                self._live(ThroughKafka, name),
                self._staged(name, _HOUR_SHARE, 10),
            )
            for site, name, per_s in sizing.SITES
            if name in self.names
        ]
        print_table("Sizing (extrapolated, not measured)", sizing.HEADER, rows)


def _print_real_time(title: str, runs: dict[str, Result]) -> None:
    rows = {
        "Samples a second": figure("per_s", "{:,.0f}"),
        **LIVE_ROWS,
        "CPU (cores)": figure("per_s", "{:.2f}", "rate"),
        "Furthest behind real time (s)": figure("behind_s", "{:.1f}"),
    }
    print_columns(title, runs, rows)
    header = ["Load", "Until (s)", "CPU (cores)", "Memory (MB)", "Behind (s)"]
    lines = ([label, *row] for label, run in runs.items() for row in stretches(run.timeline))
    print_table(f"{title}: over time", header, lines)
    print_targets("keeping up", (_kept_up(label, run) for label, run in runs.items()))


def _kept_up(label: str, run: Result) -> tuple[str, str, str, bool]:
    per_s, peak_mb = run.figures["per_s"], run.figures["peak_mb"]
    cores, fifth = per_s / run.figures["rate"], len(run.timeline) // 5
    # Lag rises and falls with each insert, so it is its low points that must not climb.
    floors = [
        min(m.behind_s for m in part)
        for part in (run.timeline[fifth : 2 * fifth], run.timeline[-fifth:])
    ]
    met = floors[1] - floors[0] < 1 and run.figures["behind_s"] < live.MAX_LAG_S
    reached = f"{per_s / 1e6:.2f} M a second on {cores:.2f} cores in {peak_mb:,.0f} MB"
    reached += f"; lag's low point went from {floors[0]:.1f} s to {floors[1]:.1f} s"
    if label == _THREEFOLD:
        return label, "2 cores, no growing lag", reached, met
    return label, "2 cores, no growing lag, under 2,000 MB", reached, met and peak_mb < 2000


def _faster(label: str, ours: Result, peer_rate: float, least: int) -> tuple[str, str, str, bool]:
    ratio = ours.figures["rate"] / peer_rate
    return f"Samples per CPU-second, {label}", f"at least {least}×", f"{ratio:.1f}×", ratio >= least


def _no_dearer(label: str, ours: Result, others: list[Result]) -> tuple[str, str, str, bool]:
    ratio = COSTS[label](ours) / min(map(COSTS[label], others))
    return label, "at most 1×", f"{ratio:.2f}×", ratio <= 1


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    cores, model = len(os.sched_getaffinity(0)), next(models, platform.machine())
    return f"{cores} cores of {model}, Python {platform.python_version()}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    add("--workload", choices=["fleet", "rack"], help="only this one")
    add("--seconds", type=int, default=120, help="of telemetry in each live run (default 120)")
    add("--samples-per-request", type=int, default=10_000, help="in whole frames (default 10000)")
    add("--long-minutes", type=int, default=25, help="of telemetry in `long` (default 25)")
    add("--hour-minutes", type=int, default=60, help="of telemetry in `hour` (default 60)")
    add("--scale", type=float, default=1, help="shrinks every load, for a quick try")
    options = parser.parse_args()
    options.parts = options.parts or PARTS
    if unknown := set(options.parts).difference(PARTS):
        parser.error(f"{', '.join(unknown)}: the parts are {', '.join(PARTS)}")
    if options.seconds < 15 or min(options.long_minutes, options.hour_minutes) < 2:
        parser.error("--seconds starts at 15, and minutes at 2")
    if min(options.samples_per_request, options.scale) <= 0:
        parser.error("--samples-per-request and --scale must be above 0")
    options.hour_seconds = 60 * options.hour_minutes
    programs = [peer.program for peer in PEERS]
    needed = {"peers": programs, "hour": programs, "sizing": []}
    for part in needed.keys() & set(options.parts):
        if not (JARS.exists() and all(map(shutil.which, needed[part]))):
            parser.error(f"`{part}` needs servers that are missing: run `make services`")
    return options


def main() -> int:
    options = parse_arguments()
    bench = Bench(options)
    print(f"Simulated telemetry, {options.seconds} s a run, at {options.scale:.0%} of each load,")
    print(f"on {describe_machine()}.", flush=True)
    for part in options.parts:
        began_s, done = time.monotonic(), set(bench.results)
        getattr(bench, part)()
        runs = {label: run for label, run in bench.results.items() if label not in done}
        for label, run in runs.items():
            for check in (check for check, passed in run.checks.items() if not passed):
                print(f"\n**Failed:** {label}: {check}.", flush=True)
        checks = [passed for run in runs.values() for passed in run.checks.values()]
        took_s = time.monotonic() - began_s
        print(
            f"{part}: {took_s:.0f} s; {sum(checks)} of {len(checks)} checks pass", file=sys.stderr
        )
    return 0 if all(all(run.checks.values()) for run in bench.results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
