"""The two benchmark loads, each about a million samples a second."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from rackwatch.core import frames
from rackwatch.core.arrays import Floats
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind
from rackwatch.core.records import Item
from rackwatch.core.settings.site import Site
from rackwatch.traces.simulator.cluster import Cluster
from rackwatch.traces.simulator.recorder import SOURCE
from rackwatch.traces.simulator.scenario import DEFAULT_START_MS, Fault, Scenario
from rackwatch.traces.simulator.simulation import Simulation

# Each with its start, in seconds. A real fleet of this size has a fault every few hours. Those that
# need a busy GPU come first, and so lie far from those that crash their jobs.
_FLEET_FAULTS = {
    "hw-slowdown": 6,
    "power-brake": 8,
    "nvlink-errors": 10,
    "ecc-uncorrected": 12,
    "gpu-lost": 14,
}
_FLEET_RACKS = 512
_FLEET_JOB_ENDS_EVERY_S = 5  # 17,280 a day, where Meta has told of 7,200 on as many GPUs.
_FIRST_JOB_END_S = 7
_QUEUED_S = 250  # How long the next job has waited already, so that most follow at once.


@dataclass(frozen=True)
class Second:
    """One second of a benchmark load's telemetry."""

    time_ms: int
    items: list[Item]  # With each node's inventory at first, and whenever its jobs change.

    @property
    def blocks(self) -> list[Block]:
        return [item for item in self.items if isinstance(item, Block)]

    @property
    def sample_count(self) -> int:
        return sum(block.sample_count for block in self.blocks)

    @cached_property
    def frames(self) -> list[tuple[str, bytes]]:
        """Each with the node, rack or CDU that it is about."""
        return [frame for item in self.items for frame in frames.encode(item)]


class _Extras:
    """Metrics outside the catalogue, mixed as the 16 columns of a busy H100's recording are.

    Four never change, three are small integers, one is in tenths, three are ratios to six places,
    four are byte rates that are noise in all but their first digit, and one is a counter.
    """

    _LEVEL = np.array([8e4, 3e4, 4, 0, 55, 90, 45, 500, 0.5, 0.2, 0.3, 4e8, 6e9, 5e10, 5e10, 5e5])
    _SPREAD = np.array([0, 0, 0, 0, 0.03, 0.015, 0.2, 0.03, *[0.2] * 7, 0.05])
    _DECIMALS = np.array([0, 0, 0, 0, 0, 0, 0, 1, 6, 6, 6, 0, 0, 0, 0, 0])

    def __init__(self, rows: int, width: int, rng: np.random.Generator) -> None:
        self._rng = rng
        sort = np.arange(width) % len(self._LEVEL)
        self._is_counter = sort == len(self._LEVEL) - 1
        self.metrics = tuple(f"vendor_{column:05}" for column in range(width))
        self._scale = 10.0 ** self._DECIMALS[sort]
        self._level = self._LEVEL[sort] * self._scale * rng.uniform(0.8, 1.1, (rows, width))
        self._spread = self._level * self._SPREAD[sort]
        self._totals = (self._level[:, self._is_counter] * 1e5).round()

    def read(self) -> Floats:
        noise = self._rng.standard_normal(self._level.shape, np.float32)
        values: Floats = np.abs(self._level + self._spread * noise).round() / self._scale
        self._totals += values[:, self._is_counter]
        values[:, self._is_counter] = self._totals
        return values


@dataclass(frozen=True)
class Workload:
    """A benchmark load: a scenario, and the extra readings that bring it up to size."""

    name: str
    scenario: Scenario
    extras_per_gpu: int = 0
    chips: tuple[tuple[DeviceKind, tuple[str, ...], int], ...] = ()  # Kind, devices and width.
    job_ends_every_s: int | None = None  # The simulator's own jobs outlast a short run.

    @property
    def site(self) -> Site:
        return Simulation(self.scenario).site

    @property
    def site_yaml(self) -> str:
        return Simulation(self.scenario).site_yaml

    def seconds(self, start_ms: int = DEFAULT_START_MS) -> Iterator[Second]:
        """Without end. The values do not depend on `start_ms`."""
        simulation = Simulation(replace(self.scenario, start_ms=start_ms))
        rng = np.random.default_rng(self.scenario.seed)
        gpu_extras = _Extras(len(simulation.cluster.gpus), self.extras_per_gpu, rng)
        chips = []
        for kind, devices, width in self.chips:
            extras = _Extras(len(devices), width, rng)
            chips.append((Schema(SOURCE, kind, extras.metrics), devices, extras))
        wide: Schema | None = None
        for second in count():
            time_ms = start_ms + 1000 * second
            if self.job_ends_every_s and (second - _FIRST_JOB_END_S) % self.job_ends_every_s == 0:
                self._end_a_job(simulation, rng)
            items: list[Item] = []
            for item in simulation.advance_to(second + 1):
                if self.extras_per_gpu and isinstance(item, Block) and item.schema.kind == "gpu":
                    wide = wide or Schema(SOURCE, "gpu", item.schema.metrics + gpu_extras.metrics)
                    values = np.hstack([item.values, gpu_extras.read()])
                    item = replace(item, schema=wide, values=values)
                items.append(item)
            items += (Block.at(time_ms, schema, names, x.read()) for schema, names, x in chips)
            yield Second(time_ms, items)

    def _end_a_job(self, simulation: Simulation, rng: np.random.Generator) -> None:
        """Any but those on a faulty GPU, whose fault would be hidden."""
        names, now_s = simulation.cluster.gpus, simulation.elapsed_s
        faulty = {fault.target for fault in self.scenario.faults}
        running = simulation.jobs.running(now_s).values()
        if sound := [gpus for _, gpus in running if faulty.isdisjoint(names[gpus])]:
            simulation.jobs.crash(sound[rng.integers(len(sound))], now_s - _QUEUED_S)


def fleet(racks: int = _FLEET_RACKS, *, faults: bool = True) -> Workload:
    """16,384 GPUs in air-cooled nodes of 8 and racks of 32, with every metric.

    Jobs come and go, and five GPUs fail in the first 15 s. The first node stays sound.
    """
    nodes = Cluster("hgx-8", racks).nodes[1:]
    struck = tuple(
        Fault(name, f"{nodes[turn * len(nodes) // len(_FLEET_FAULTS)]}/gpu{turn}", start_s)
        for turn, (name, start_s) in enumerate(_FLEET_FAULTS.items() if faults else ())
    )
    scenario = Scenario("hgx-8", racks, faults=struck, churn=0, all_metrics=True)
    every_s = max(1, round(_FLEET_JOB_ENDS_EVERY_S * _FLEET_RACKS / racks))
    return Workload("fleet", scenario, job_ends_every_s=every_s)


def rack(metrics_per_gpu: int = 10_000) -> Workload:
    """One NVL72. Each of 36 CPUs has half as many metrics as a GPU, and 18 switches the rest."""
    cpus = tuple(f"n{node:03}/cpu{i}" for node in range(1, 19) for i in range(2))
    switches = tuple(f"r01/switch{i}" for i in range(1, 19))
    return Workload(
        "rack",
        Scenario("gb200-nvl72", churn=0, all_metrics=True),
        extras_per_gpu=metrics_per_gpu - len(CATALOGUE["gpu"]),
        chips=(("cpu", cpus, metrics_per_gpu // 2), ("switch", switches, metrics_per_gpu * 5 // 9)),
    )
