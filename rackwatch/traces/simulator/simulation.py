"""Steps the physics, applies the faults, and gives out what agents would have sent."""

import heapq
import math
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import yaml

from rackwatch.core.arrays import Bools
from rackwatch.core.errors import InputError
from rackwatch.core.records import Event, Gpu, Inventory, Item
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.traces.simulator.air import Air
from rackwatch.traces.simulator.background import disturbances
from rackwatch.traces.simulator.cluster import Cluster, Part
from rackwatch.traces.simulator.conditions import Conditions
from rackwatch.traces.simulator.faults import FAULT_TYPES
from rackwatch.traces.simulator.gpu_sensors import GpuSensors
from rackwatch.traces.simulator.gpus import SW_THERMAL, Counters, Gpus
from rackwatch.traces.simulator.jobs import NO_JOB, Jobs, job_name
from rackwatch.traces.simulator.plant import Plant
from rackwatch.traces.simulator.plant_sensors import PlantSensors
from rackwatch.traces.simulator.recorder import Recorder
from rackwatch.traces.simulator.scenario import Episode, Label, Scenario, settle

_DRIVER = "580.95.05"
_SETTLING_STEPS_S = np.geomspace(600, 10, 24)  # Ever shorter, so that the fans stop swinging.
_QUIET_BEFORE_FAULT_S = 900  # Time for a disturbance to pass and the job to come back.


@dataclass(frozen=True)
class _Active:
    episode: Episode
    part: Part
    began_s: float
    size: float


class Simulation:
    """One run of a scenario. It only moves forward; make another to start again."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.lock = threading.Lock()  # Another thread holds it to read or change the run.
        self.cluster = cluster = Cluster(scenario.profile, scenario.racks, scenario.cooled_by)
        self._interval_ms = round(1000 * scenario.interval_s)
        # Slow sampling does not coarsen the physics: it sees the same cluster less often.
        self._steps_per_sample = math.ceil(self._interval_ms / 1000)
        self._step_s = self._interval_ms / 1000 / self._steps_per_sample
        self._samples = 0

        rngs = iter(np.random.default_rng(scenario.seed).spawn(8))
        self._faults = [settle(fault, scenario, cluster) for fault in scenario.faults]
        self._labels = {episode: episode.label(scenario.start_ms) for episode in self._faults}
        self._holds = [
            (self._part(episode).gpus, episode.start_s, episode.end_s)
            for episode in self._faults
            if FAULT_TYPES[episode.name].kind
        ]
        background_rng = next(rngs)
        self.jobs = Jobs(cluster, scenario.churn, self._holds, next(rngs))
        self._upcoming = heapq.merge(
            sorted(self._faults, key=lambda episode: episode.start_s),
            filter(self._masks_no_fault, disturbances(cluster, scenario.churn, background_rng)),
            key=lambda episode: episode.start_s,
        )
        self._next = next(self._upcoming, None)
        self._active: list[_Active] = []
        self._events: list[Event] = []
        self._healthy = self._now = Conditions(cluster)
        self._boots = np.zeros(len(cluster.nodes), np.int64)

        self._gpus = Gpus(cluster, next(rngs))
        self._cooling = (
            Plant(cluster, scenario.cdu_mode, next(rngs))
            if cluster.cooling == "liquid"
            else Air(cluster, next(rngs))
        )
        self._counters = Counters(cluster, next(rngs))
        for step_s in _SETTLING_STEPS_S:
            self._move(0, step_s)
        # The truth about each GPU so far, whatever the samples have caught of it.
        self.hottest_c = self._gpus.temperature_c.copy()
        self.throttled_s = np.zeros(len(cluster.gpus))

        sensors = GpuSensors(cluster, self._gpus, self._counters, self.jobs, next(rngs))
        # Agents do not read their nodes at the same instant.
        delay_ms = next(rngs).integers(0, min(self._interval_ms, 1000) // 5, len(cluster.nodes))
        read = sensors.everything if scenario.all_metrics else sensors.health
        self._gpu_recorder = Recorder("gpu", cluster.gpus, read, delay_ms[cluster.node_of_gpu])
        self._plant_recorders = self._wire(next(rngs))
        self._told_jobs = self.jobs.numbers(0)
        self._inventories = [self._inventory(node, 0) for node in range(len(cluster.nodes))]

    @cached_property
    def site(self) -> Site:
        return parse(Site, self.cluster.site_settings())

    @property
    def site_yaml(self) -> str:
        return yaml.safe_dump(self.cluster.site_settings(), sort_keys=False)

    @property
    def labels(self) -> list[Label]:
        """The scenario's faults and the disturbances so far. Final once the run has ended."""
        return sorted(self._labels.values(), key=lambda label: label.start_ms)

    @property
    def elapsed_s(self) -> float:
        """The time of the next sample, counted from the start."""
        return self._samples * self._interval_ms / 1000

    def job_gpus(self, gpu: str) -> tuple[str, ...]:
        """The GPUs that run each job together with this one, itself included."""
        part = self.cluster.part(gpu)
        if part is None or part.scope != "gpu":
            raise InputError(f"{gpu!r} is not one of the simulated GPUs")
        return self.cluster.gpus[self.jobs.span(part.gpus)]

    def troubles(self, gpus: slice) -> list[Label]:
        """The faults and disturbances that these GPUs are under now."""
        return [self._labels[each.episode] for each in self._active_on(gpus)]

    def reboot(self, node: str, down_s: float) -> None:
        """Takes a node down now. That brings its lost GPUs back, and mends nothing else."""
        now_s = self.elapsed_s
        episode = Episode("reboot", node, now_s, now_s + down_s, 0)
        for active in self._active_on(self._part(episode).gpus):
            if (label := self._labels[active.episode]).kind == "gpu.lost":
                self._labels[active.episode] = replace(label, end_ms=self.to_ms(now_s))
                self._active.remove(active)
        self._begin(episode, now_s)

    def _active_on(self, gpus: slice) -> list[_Active]:
        return [each for each in self._active if _overlap(each.part.gpus, gpus)]

    def run(self, block_s: float = 10) -> Iterator[Item]:
        """The rest of the scenario. The samples do not depend on `block_s`."""
        while self.elapsed_s < self.scenario.duration_s:
            yield from self.advance_to(min(self.elapsed_s + block_s, self.scenario.duration_s))

    def advance_to(self, elapsed_s: float) -> list[Item]:
        """The records, and then the blocks, of every sample before that time."""
        with self.lock:
            return self._advance_to(elapsed_s)

    def _advance_to(self, elapsed_s: float) -> list[Item]:
        cluster = self.cluster
        while self.elapsed_s < elapsed_s:
            for back in reversed(range(self._steps_per_sample if self._samples else 1)):
                self._step(self.elapsed_s - back * self._step_s)
            time_ms, now = self.to_ms(self.elapsed_s), self._now
            heard = ~((now.powered_off | now.unheard)[cluster.node_of_gpu] | now.off_bus)
            self._gpu_recorder.sample(time_ms, now, heard)
            if self.scenario.job_names:
                self._tell_jobs(heard)
            for recorder in self._plant_recorders:
                recorder.sample(time_ms, now)
            self._samples += 1
        end_ms = self.to_ms(self.elapsed_s)
        records: list[Event | Inventory] = [*self._inventories]
        records += [event for event in self._events if event.time_ms < end_ms]
        self._events = [event for event in self._events if event.time_ms >= end_ms]
        self._inventories = []
        blocks = [b for r in (self._gpu_recorder, *self._plant_recorders) for b in r.flush()]
        return [*sorted(records, key=lambda record: record.time_ms), *blocks]

    def _tell_jobs(self, heard: Bools) -> None:
        """Each node whose jobs have changed says so, as soon as it can be heard."""
        numbers = self.jobs.numbers(self.elapsed_s)
        changed = heard & (numbers != self._told_jobs)
        if changed.any():
            self._told_jobs[changed] = numbers[changed]
            nodes = np.unique(self.cluster.node_of_gpu[changed]).tolist()
            self._inventories += [self._inventory(node, self.elapsed_s) for node in nodes]

    def _step(self, time_s: float) -> None:
        while self._next and self._next.start_s <= time_s:
            self._begin(self._next, time_s)
            self._next = next(self._upcoming, None)
        was_off = self._now.powered_off
        self._active = [a for a in self._active if time_s < a.episode.end_s or time_s == a.began_s]
        self._now = now = Conditions(self.cluster) if self._active else self._healthy
        for active in self._active:
            if effect := FAULT_TYPES[active.episode.name].effect:
                effect(now, active.part, active.size, time_s - active.began_s)
        self._move(time_s, self._step_s)

        booted = was_off & ~now.powered_off
        self._counters.step(self._step_s, now, self._gpus, booted[self.cluster.node_of_gpu])
        self._boots += booted
        self._told_jobs[booted[self.cluster.node_of_gpu]] = NO_JOB
        names = (self.cluster.nodes[node] for node in booted.nonzero()[0])
        self._events += (Event(self.to_ms(time_s) - 1, name, "node.boot") for name in names)
        self._inventories += [self._inventory(int(node), time_s) for node in booted.nonzero()[0]]
        np.maximum(self.hottest_c, self._gpus.temperature_c, out=self.hottest_c)
        self.throttled_s[self._gpus.reasons & SW_THERMAL != 0] += self._step_s
        for active in self._active:
            label = self._labels[active.episode]
            if (kind := self._deserves(label, active, time_s)) != label.kind:
                self._labels[active.episode] = replace(label, kind=kind)

    def _deserves(self, label: Label, active: _Active, time_s: float) -> str | None:
        """The kind of incident for a fault, by the worst that it has done so far."""
        part, cooling = active.part, self._cooling
        if label.kind == "gpu.cooling_degraded":
            throttles = (self._gpus.reasons[part.gpus] & SW_THERMAL).any()
            return "gpu.thermal_throttle" if throttles else label.kind
        unfelt = label.fault == "low-flow" and (time_s == active.began_s or not label.kind)
        if unfelt and isinstance(cooling, Plant):
            return None if cooling.pumps.can_make_up[part.racks].all() else "coolant.low_flow"
        return label.kind

    def _move(self, time_s: float, step_s: float) -> None:
        now, gpus, cooling = self._now, self._gpus, self._cooling
        self.jobs.step(time_s, now, gpus.speed)
        powered = ~now.powered_off[self.cluster.node_of_gpu]
        gpus.step(step_s, now, self.jobs.work, powered, cooling.gpu_coolant_c, cooling.gpu_flow)
        cooling.step(time_s, step_s, now, gpus)

    def _begin(self, episode: Episode, time_s: float) -> None:
        fault_type, part, size = FAULT_TYPES[episode.name], self._part(episode), episode.size
        gpu = part.gpus.start
        if episode.name == "thermal-throttle":
            coolant_c = self._cooling.gpu_coolant_c[gpu]
            size = self._gpus.resistance_to_pass_slowdown(
                gpu, self.jobs.level(gpu), coolant_c, size
            )
        if fault_type.job != "runs":
            self.jobs.crash(part.gpus, episode.end_s if fault_type.job == "waits" else time_s)
        self._events += (
            Event(self.to_ms(time_s + after_s), self.cluster.pci_name(gpu), code, text)
            for after_s, code, text in fault_type.log
            if episode.start_s + after_s < episode.end_s
        )
        self._active.append(_Active(episode, part, time_s, size))
        label = episode.label(self.scenario.start_ms)
        if label.kind == "job.hung":
            label = replace(label, target=job_name(self.jobs.number(gpu)), culprit=episode.target)
        self._labels[episode] = label

    def _masks_no_fault(self, disturbance: Episode) -> bool:
        """A reboot or a crash on a faulty part would hide the fault and make its label untrue."""
        if FAULT_TYPES[disturbance.name].job == "runs":
            return True
        struck = self.jobs.span(self._part(disturbance).gpus)
        return not any(
            start_s - _QUIET_BEFORE_FAULT_S <= disturbance.end_s
            and disturbance.start_s < end_s
            and _overlap(gpus, struck)
            for gpus, start_s, end_s in self._holds
        )

    def _part(self, episode: Episode) -> Part:
        part = self.cluster.part(episode.target)
        assert part is not None  # `settle` has checked the target.
        return part

    def _wire(self, rng: np.random.Generator) -> list[Recorder]:
        if not isinstance(self._cooling, Plant):
            return []
        cluster, sensors = self.cluster, PlantSensors(self.cluster, self._cooling, rng)
        recorders = []
        if self.scenario.has_coolant_sensors:
            recorders += [
                Recorder("loop", cluster.racks, sensors.rack_loops),
                Recorder("loop", cluster.cdus, sensors.cdu_loops),
                Recorder("pump", cluster.pumps, sensors.pumps),
            ]
        if cluster.shelves:
            recorders += [
                Recorder("power", cluster.racks, sensors.rack_power),
                Recorder("power", cluster.shelves, sensors.shelves),
            ]
        return recorders

    def _inventory(self, node: int, time_s: float) -> Inventory:
        cluster, name = self.cluster, self.cluster.nodes[node]
        first = node * cluster.gpus_per_node
        gpus = tuple(
            Gpu(
                slot,
                pci,
                f"GPU-{self._uuid(name, pci)}",
                str(1_650_000_000_000 + first + slot),
                cluster.platform.model,
            )
            for slot, pci in enumerate(cluster.platform.pci)
            if not self._now.off_bus[first + slot]
        )
        boot_id = self._uuid(name, self._boots[node])
        rack = cluster.racks[cluster.rack_of_gpu[first]]
        jobs: dict[int, tuple[str, ...]] = {
            slot: (job_name(number),)
            for slot, number in enumerate(self._told_jobs[first : first + cluster.gpus_per_node])
            if number != NO_JOB and not self._now.off_bus[first + slot]
        }
        told = jobs if self.scenario.job_names else None
        return Inventory(self.to_ms(time_s), name, gpus, boot_id, _DRIVER, rack, told)

    def _uuid(self, node: str, part: object) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.scenario.seed} {node} {part}"))

    def to_ms(self, time_s: float) -> int:
        return self.scenario.start_ms + round(1000 * time_s)


def _overlap(first: slice, second: slice) -> bool:
    return bool(first.start < second.stop and second.start < first.stop)
