"""The simulated machines: what each platform is made of, and what every part is called."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from rackwatch.core.devices import gpu_name

Scope = Literal["gpu", "node", "rack", "shelf", "cdu", "site"]
Cooling = Literal["air", "liquid"]

RACKS_PER_CDU = 4
PUMPS_PER_CDU = 2


@dataclass(frozen=True)
class Platform:
    """The make-up and physical constants of one kind of simulated machine."""

    model: str
    pci: tuple[str, ...]
    slot_rise_c: tuple[float, ...]  # Each slot's rise over its coolant at the power limit.
    nodes_per_rack: int
    nodes_per_pod: int  # Only the largest jobs span two pods.
    power_limit_w: float
    idle_w: float
    clock_mhz: float
    memory_clock_mhz: float
    memory_mib: float
    slowdown_c: float
    node_overhead_w: float  # CPUs, memory and network cards, at full load.
    switch_w: float  # All of a rack's switch trays.
    flow_lpm: float
    shelves: int
    shelf_kw: float
    coolant_sensors: bool
    # If it can be cooled by air: the slot whose exhaust each slot breathes, or else its own, and
    # how much of its rise that accounts for.
    upwind: tuple[int, ...] = ()
    preheat_c: tuple[float, ...] = ()


_GB200 = Platform(
    model="NVIDIA GB200",
    pci=("0008:01:00", "0009:01:00", "0018:01:00", "0019:01:00"),
    slot_rise_c=(27, 36, 29, 39),
    nodes_per_rack=18,
    nodes_per_pod=18,
    power_limit_w=1200,
    idle_w=170,
    clock_mhz=2062,
    memory_clock_mhz=3996,
    memory_mib=189_471,
    slowdown_c=87,
    node_overhead_w=1000,
    switch_w=7000,
    flow_lpm=80,
    shelves=4,
    shelf_kw=33,
    coolant_sensors=True,
)

PLATFORMS = {
    "gb200-nvl72": _GB200,
    "gb300-nvl72": replace(
        _GB200, model="NVIDIA GB300", power_limit_w=1400, memory_mib=284_208, shelf_kw=38
    ),
    "hgx-8": Platform(
        model="NVIDIA H100 80GB HBM3",
        pci=tuple(f"0000:{bus}:00" for bus in ("19", "3b", "4c", "5d", "9b", "bb", "cb", "db")),
        slot_rise_c=(47, 33, 36, 44, 45, 34, 44, 35),
        nodes_per_rack=4,
        nodes_per_pod=16,
        power_limit_w=700,
        idle_w=95,
        clock_mhz=1980,
        memory_clock_mhz=2619,
        memory_mib=81_559,
        slowdown_c=87,
        node_overhead_w=2400,
        switch_w=0,
        flow_lpm=40,
        shelves=0,
        shelf_kw=0,
        coolant_sensors=False,
        upwind=(1, 1, 2, 2, 5, 5, 7, 7),
        preheat_c=(10, 0, 0, 10, 10, 0, 10, 0),
    ),
}


@dataclass(frozen=True)
class Part:
    """A target, as ranges of the cluster's arrays: what it contains, or else what contains it."""

    scope: Scope
    gpus: slice
    nodes: slice
    racks: slice
    cdus: slice
    shelves: slice


class Cluster:
    """The simulated machines: what every part is called, and what contains it."""

    def __init__(self, profile: str, rack_count: int, cooling: Cooling = "liquid") -> None:
        self.profile = profile
        self.cooling = cooling
        self.platform = platform = PLATFORMS[profile]
        self.gpus_per_node = len(platform.pci)
        self.gpus_per_rack = self.gpus_per_node * platform.nodes_per_rack
        self.racks = _numbered("r", rack_count, 2)
        self.nodes = _numbered("n", rack_count * platform.nodes_per_rack, 3)
        cdu_count = -(-rack_count // RACKS_PER_CDU) if cooling == "liquid" else 0
        self.cdus = _numbered("cdu", cdu_count, 1)
        self.gpus = tuple(gpu_name(n, i) for n in self.nodes for i in range(self.gpus_per_node))
        self.shelves = _parts(self.racks, "shelf", platform.shelves)
        self.pumps = _parts(self.cdus, "pump", PUMPS_PER_CDU)
        self.node_of_gpu = np.arange(len(self.gpus)) // self.gpus_per_node
        self.rack_of_gpu = np.arange(len(self.gpus)) // self.gpus_per_rack
        self.cdu_of_rack = np.arange(rack_count) // RACKS_PER_CDU
        self.names: dict[Scope, tuple[str, ...]] = {
            "gpu": self.gpus,
            "node": self.nodes,
            "rack": self.racks,
            "shelf": self.shelves,
            "cdu": self.cdus,
            "site": ("site",),
        }
        self._places = {
            name: (scope, index)
            for scope, names in self.names.items()
            for index, name in enumerate(names)
        }

    def part(self, name: str) -> Part | None:
        if name not in self._places:
            return None
        scope, index = self._places[name]
        gpu_counts = {
            "gpu": 1,
            "node": self.gpus_per_node,
            "rack": self.gpus_per_rack,
            "shelf": self.gpus_per_rack,
            "cdu": self.gpus_per_rack * RACKS_PER_CDU,
            "site": len(self.gpus),
        }
        first = gpu_counts[scope] * (index // self.platform.shelves if scope == "shelf" else index)
        last = min(first + gpu_counts[scope], len(self.gpus)) - 1
        gpus, nodes, racks, cdus = (
            slice(first // gpu_counts[unit], last // gpu_counts[unit] + 1)
            for unit in ("gpu", "node", "rack", "cdu")
        )
        shelves = slice(index, index + 1) if scope == "shelf" else slice(0)
        return Part(scope, gpus, nodes, racks, cdus, shelves)

    def pci_name(self, gpu: int) -> str:
        node, slot = divmod(gpu, self.gpus_per_node)
        return f"{self.nodes[node]}/{self.platform.pci[slot]}"

    def site_settings(self) -> dict[str, Any]:
        size = self.platform.nodes_per_rack
        racks = [
            {
                "name": rack,
                "profile": self.profile,
                "nodes": f"n[{self.nodes[i * size][1:]}-{self.nodes[(i + 1) * size - 1][1:]}]",
                **({"cdu": self.cdus[self.cdu_of_rack[i]]} if self.cdus else {}),
            }
            for i, rack in enumerate(self.racks)
        ]
        return {"racks": racks}


def _numbered(prefix: str, count: int, digits: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number:0{digits}}" for number in range(1, count + 1))


def _parts(owners: tuple[str, ...], noun: str, count: int) -> tuple[str, ...]:
    return tuple(f"{owner}/{part}" for owner in owners for part in _numbered(noun, count, 1))
