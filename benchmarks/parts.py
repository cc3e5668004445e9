"""The parts of the benchmark: what each one runs, what it prints, and its targets."""

import multiprocessing
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from benchmarks import feeds, live, peers, replay, sizing, sources, stages
from benchmarks.feeds import REQUEST_SAMPLES, BareSeries, Feed, Form, Frames
from benchmarks.ledger import Result
from benchmarks.peers import VictoriaMetrics
from benchmarks.scrapes import Scrapes
from benchmarks.systems import Embedded, System, ThroughKafka, scratch_directory
from benchmarks.tables import (
    Target,
    answer_ms,
    at_least,
    at_most,
    figure,
    print_columns,
    print_table,
    print_targets,
    read_targets,
    stretches,
)
from rackwatch.traces.simulator import workloads
from rackwatch.traces.simulator.workloads import Workload

QUICK_PARTS = ("remote-write", "text", "frames", "kafka", "per-node", "sustained", "small", "csv")
PARTS = (*QUICK_PARTS, "bytes", "dashboards", "console", "scale-out", "stages")
EXTRAS = ("rack", "long", "sizing")

_FLEET_RACKS, _SMALL_RACKS, _SUSTAINED_RACKS, _HOUR_RACKS, _FILE_RACKS = 512, 24, 1400, 51, 32


def _size(default: float, least: float, meaning: str) -> Any:
    return field(default=default, metadata={"least": least, "meaning": meaning})


@dataclass(frozen=True)
class Sizes:
    """How long and how large the runs are. Each is an option of the command."""

    seconds: int = _size(120, 30, "of telemetry in a run")
    peer_seconds: int = _size(120, 10, "the most of a run of frames that the peer is sent")
    scrape_s: int = _size(5, 2, "the interval of `remote-write`")
    sustained_seconds: int = _size(240, 30, "of each run of `sustained`")
    sustained_runs: int = _size(3, 1, "how many those are")
    file_gb: float = _size(1, 0.001, "the CSV's size; the text is twice as large")
    bytes_minutes: int = _size(60, 2, "of telemetry in `bytes`")
    long_minutes: int = _size(25, 2, "of telemetry in `long`")
    scale: float = _size(1, 0.001, "shrinks every load, for a try")


QUICK = Sizes(seconds=60, peer_seconds=15, sustained_seconds=45, sustained_runs=1, file_gb=0.2)


def _ns_a_sample(run: Result, name: str) -> str:
    cpu_s = run.figures[name]
    return f"{1e9 * cpu_s / run.figures['counted']:,.0f}" if cpu_s else ""


_LIVE_ROWS = {
    "Version": lambda run: run.version,
    "GPUs": figure("gpus", "{:,.0f}"),
    "Samples a second": figure("per_s", "{:,.0f}"),
    "Series that never change": figure("constant_share", "{:.0%}"),
    "Samples a request": figure("per_request", "{:,.0f}"),
    "Bytes a sample on the wire": figure("wire_bytes", "{:.1f}", "samples"),
    "Samples per CPU-second": figure("rate", "{:.2f} M", 1e6),
    "The same in the run's second half": figure("late_rate", "{:.2f} M", 1e6),
    "CPU (cores)": figure("per_s", "{:.2f}", "rate"),
    "CPU a sample (ns)": lambda run: f"{1e9 / run.figures['rate']:,.0f}",
    "Of that, the server's time in the kernel": lambda run: _ns_a_sample(run, "kernel_cpu_s"),
    "Of that, the broker's": lambda run: _ns_a_sample(run, "broker_cpu_s"),
    "The warm-up, in which every series is new: samples": figure("warm_up_samples", "{:,.0f}"),
    "The warm-up: CPU (s)": figure("warm_up_cpu_s", "{:.1f}"),
    "Peak memory (MB)": figure("peak_mb", "{:,.0f}"),
    "Of that, mapped files, such as libraries": figure("mapped_mb", "{:,.0f}"),
    "Merges of the average raw row": figure("merges", "{:.1f}"),
    "Furthest behind real time (s)": figure("behind_s", "{:.1f}"),
    "The load generator, which is not counted (cores)": figure("generator_cores", "{:.2f}"),
}
_STORED_ROWS = {
    "GPUs": figure("gpus", "{:,.0f}"),
    "Samples": figure("samples", "{:,.0f}"),
    "Bytes a sample: raw samples": figure("sample_bytes", "{:.3f}", "samples"),
    "Bytes a sample: all other tables, or the index": figure("other_bytes", "{:.3f}", "samples"),
    "Of that, hourly rollups": figure("hourly_bytes", "{:.3f}", "samples"),
    "Making the hourly rollups (CPU-seconds)": figure("hourly_cpu_s", "{:.1f}"),
    "Hottest GPUs (ms)": answer_ms("hottest"),
    "One GPU's last hour (ms)": answer_ms("hour"),
    "An hour with no data (ms)": answer_ms("nothing"),
}


class Bench(ExitStack):
    """Has a method for each part. Parts that need the same run or the same feed share it."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.targets: list[Target] = []
        self.checks: list[tuple[str, bool]] = []
        self._directory = scratch_directory(self)
        self._made: dict[tuple, Any] = {}

    def remote_write(self) -> None:
        form, load = Scrapes(self.sizes.scrape_s), self._fleet()
        feed = self._feed(load, form, max(self.sizes.seconds, 2 * form.warm_up_s))
        ours, peer = (self._live(shape, feed) for shape in (Embedded, VictoriaMetrics))
        title = f"Remote write with dcgm-exporter's labels, scraped every {form.interval_s} s"
        _print_live(title, {Embedded.name: ours, VictoriaMetrics.name: peer})
        self._judge(_faster(title, ours, peer, 2))

    def text(self) -> None:
        run = self._replay("Replay of text", replay.measure_text, 2)
        targets = [_against_pyarrow("Prometheus text in `replay`", run, "cpu_s", 5)]
        nodes = max(10, round(256 * self.sizes.scale))
        runs = {
            "a scrape": self._run("Scrape", sources.measure_scrape),
            "federation": self._run("Federation", sources.measure_federation, nodes),
        }
        rows = {"Samples": figure("samples", "{:,.0f}")}
        for label, name in (
            ("The first reading", "first_s"),
            ("A later reading", "steady_s"),
            ("After a tenth of the pods have changed", "churn_s"),
            ("pyarrow splitting the lines", "pyarrow_s"),
        ):
            rows[f"{label} (ms of CPU)"] = figure(name, "{:,.2f}", 1e-3)
        print_columns("Prometheus text in the agent", runs, rows)
        for name, run in runs.items():
            targets.append(_against_pyarrow(f"Prometheus text in {name}", run, "steady_s", 5))
        self._judge(*targets)

    def frames(self) -> None:
        self._judge(self._beside_the_peer("Frames, embedded", Embedded, self._fleet(), 10))

    def kafka(self) -> None:
        self._judge(self._beside_the_peer("Frames, through Kafka", ThroughKafka, self._fleet(), 6))

    def per_node(self) -> None:
        load, title = self._fleet(), "Frames, with a request from each node"
        batched = self._batched(Embedded, load)
        singly = self._live(Embedded, self._feed(load, Frames()))
        _print_live(title, {"From each node": singly, "Batched": batched})
        share = singly.figures["rate"] / batched.figures["rate"]
        self._judge(at_least(f"{title}, against the batched rate", share, 0.85))

    def sustained(self) -> None:
        seconds, count = self.sizes.sustained_seconds, self.sizes.sustained_runs
        load = self._fleet(_SUSTAINED_RACKS)
        runs = {f"Run {n}": self._batched(Embedded, load, seconds, n) for n in range(1, count + 1)}
        title = f"{runs['Run 1'].figures['per_s'] / 1e6:.1f} M samples a second for {seconds} s"
        _print_live(title, runs)
        _print_over_time(runs)
        kept = sum(map(_kept_up, runs.values()))
        cores = ", ".join(map(_LIVE_ROWS["CPU (cores)"], runs.values()))
        reached = f"{kept} in {count}, on {cores} cores"
        self._judge(Target(f"{title}: runs that keep up", "every run", reached, kept == count))

    def small(self) -> None:
        load = self._fleet(_SMALL_RACKS)
        title = f"{32 * load.scenario.racks} GPUs"
        faster = self._beside_the_peer(title, Embedded, load, 2, self.sizes.seconds)
        peak_mb = self._batched(Embedded, load).figures["peak_mb"]
        self._judge(faster, at_most(f"{title}: peak memory", peak_mb, 400, "{:,.0f} MB"))

    def csv(self) -> None:
        run = self._replay("Replay of a CSV", replay.measure, 1)
        title = f"`replay` of a CSV of {run.figures['bytes'] / 1e9:.2g} GB"
        self._judge(
            _against_pyarrow(title, run, "cpu_s", 4),
            at_most(f"{title}: peak memory", run.figures["peak_mb"], 1000, "{:,.0f} MB"),
        )

    def bytes(self) -> None:
        self._judge(self._stored("the fleet", self._fleet(_HOUR_RACKS)))

    def console(self) -> None:
        self._command("console", "--keep", self._directory)

    def dashboards(self) -> None:
        self._command("dashboards", "--keep", self._directory)

    def scale_out(self) -> None:
        self._command("scale_out")

    def stages(self) -> None:
        self._print_stages(self._fleet())

    def rack(self) -> None:
        self._print_stages(self._rack())
        self._judge(
            self._beside_the_peer("The rack, embedded", Embedded, self._rack(), 5),
            self._beside_the_peer("The rack, through Kafka", ThroughKafka, self._rack(), 3),
            self._stored("the rack", self._rack(0.1)),
        )

    def long(self) -> None:
        minutes = self.sizes.long_minutes
        run, peer = self._batched(Embedded, self._fleet(), 60 * minutes), self._peer(self._fleet())
        title = f"Frames, embedded, for {minutes} minutes"
        _print_live(title, {Embedded.name: run, VictoriaMetrics.name: peer})
        _print_over_time({title: run})
        self._judge(_faster(title, run, peer, 10))

    def sizing(self) -> None:
        kafka = self._batched(ThroughKafka, self._fleet())
        staged = self._staged(self._fleet(), self.sizes.seconds)
        hour = self._staged(self._fleet(_HOUR_RACKS), 60 * self.sizes.bytes_minutes)
        rows = (sizing.row(gpus, staged, kafka, hour) for gpus in sizing.GPUS)
        print_table("Sizing (extrapolated, not measured)", sizing.HEADER, rows)

    def _fleet(self, racks: int = _FLEET_RACKS) -> Workload:
        return workloads.fleet(max(2, round(racks * self.sizes.scale)))

    def _rack(self, share: float = 1) -> Workload:
        return workloads.rack(max(100, round(10_000 * share * self.sizes.scale)))

    def _feed(self, load: Workload, form: Form, seconds: int | None = None) -> Feed:
        key = load, form, seconds or self.sizes.seconds
        if key not in self._made:
            self._made[key] = _apart(feeds.make, *key, self._directory / str(len(self._made)))
        return self._made[key]

    def _run(self, label: str, measure: Callable[..., Result], *arguments: Any) -> Result:
        key = label, *arguments
        if key not in self._made:
            self._made[key] = run = _apart(measure, *arguments)
            self.checks += ((f"{label}: {check}", passed) for check, passed in run.checks.items())
        return self._made[key]

    def _live(
        self, shape: type[System], feed: Feed, per_request: int | None = None, turn: int = 1
    ) -> Result:
        how = "batched frames" if per_request else type(feed.form).__name__
        label = f"{shape.name}, {feed.ledger.gpus:,} GPUs, {how}, run {turn}"
        return self._run(label, live.measure, shape, feed, per_request)

    def _batched(
        self, shape: type[System], load: Workload, seconds: int | None = None, turn: int = 1
    ) -> Result:
        return self._live(shape, self._feed(load, Frames(), seconds), REQUEST_SAMPLES, turn)

    def _peer(self, load: Workload, seconds: int | None = None) -> Result:
        seconds = seconds or min(self.sizes.seconds, self.sizes.peer_seconds)
        return self._live(VictoriaMetrics, self._feed(load, BareSeries(), seconds))

    def _staged(self, load: Workload, seconds: int) -> Result:
        return self._run("Stages", stages.measure, load, seconds)

    def _replay(self, label: str, measure: Callable[..., Result], times: int) -> Result:
        size_bytes = round(times * 1e9 * self.sizes.file_gb * self.sizes.scale)
        return self._run(label, measure, workloads.fleet(_FILE_RACKS, faults=False), size_bytes)

    def _beside_the_peer(
        self, title: str, shape: type[System], load: Workload, least: int, peer_s: int | None = None
    ) -> Target:
        ours, peer = self._batched(shape, load), self._peer(load, peer_s)
        _print_live(title, {shape.name: ours, VictoriaMetrics.name: peer})
        return _faster(title, ours, peer, least)

    def _stored(self, name: str, load: Workload) -> Target:
        seconds = 60 * self.sizes.bytes_minutes
        runs = {"Rackwatch": self._staged(load, seconds)}
        runs[VictoriaMetrics.name] = self._run("The peer's hour", peers.backfill, load, seconds)
        title = f"a tenth of {name} for {self.sizes.bytes_minutes} minutes"
        print_columns(f"After {title}", runs, _STORED_ROWS)
        ours, peers_bytes = (
            r.figures["sample_bytes"] + r.figures["other_bytes"] for r in runs.values()
        )
        measure = f"Bytes a sample, with all rollups, against the peer: {title}"
        return at_most(measure, ours / peers_bytes, 1)

    def _print_stages(self, load: Workload) -> None:
        rows = {stage: stage for stage in (stages.ENCODE, *stages.SERVICE)} | {"The service": "all"}
        print_columns(
            "Stage by stage, in nanoseconds of CPU a sample",
            {load.name: self._staged(load, self.sizes.seconds)},
            {label: figure(stage, "{:.0f}", 1e-9) for label, stage in rows.items()},
        )

    def _command(self, module: str, *arguments: object) -> None:
        command = [sys.executable, "-m", f"benchmarks.{module}", "--scale", str(self.sizes.scale)]
        command += map(str, arguments)
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        print(done.stdout, end="", flush=True)
        self.targets += read_targets(done.stdout)
        self.checks.append((f"benchmarks.{module}: its own checks pass", not done.returncode))

    def _judge(self, *targets: Target) -> None:
        print_targets("this part", targets)
        self.targets += targets


def _apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a fresh process, so that no run inherits another's memory or its ClickHouse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _print_live(title: str, runs: dict[str, Result]) -> None:
    print_columns(title, runs, _LIVE_ROWS)


def _print_over_time(runs: dict[str, Result]) -> None:
    header = ["", "Until (s)", "CPU (cores)", "Memory (MB)", "Behind (s)"]
    lines = ([label, *row] for label, run in runs.items() for row in stretches(run.timeline))
    print_table("Over time", header, lines)


def _kept_up(run: Result) -> bool:
    """Lag rises and falls with each insert, so it is its low points that must not climb."""
    fifth = len(run.timeline) // 5
    early_s, late_s = (
        min(moment.behind_s for moment in part)
        for part in (run.timeline[fifth : 2 * fifth], run.timeline[-fifth:])
    )
    return late_s - early_s < 1 and all(run.checks.values())


def _faster(title: str, ours: Result, peer: Result, least: int) -> Target:
    peer_rate = max(peer.figures["rate"], peer.figures["late_rate"])
    measure = f"{title}: samples per CPU-second against the peer"
    return at_least(measure, ours.figures["rate"] / peer_rate, least)


def _against_pyarrow(title: str, run: Result, name: str, most: int) -> Target:
    ours_s, theirs_s = run.figures[name], run.figures["pyarrow_s"]
    target = at_most(f"{title}: CPU against pyarrow's", ours_s / theirs_s, most)
    return target._replace(reached=f"{target.reached} ({ours_s:.3g} s against {theirs_s:.3g} s)")
