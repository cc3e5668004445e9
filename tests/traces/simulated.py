"""Runs of the simulator, as arrays."""

from functools import cache

import numpy as np

from rackwatch.core.blocks import Block
from rackwatch.core.records import Event, Inventory
from rackwatch.traces.simulator import Fault, Scenario, Simulation

GPU = "n002/gpu1"


class Run:
    def __init__(self, scenario, block_s=60):
        self.simulation = Simulation(scenario)
        self.items = list(self.simulation.run(block_s))
        self.blocks = [item for item in self.items if isinstance(item, Block)]
        self.events = [item for item in self.items if isinstance(item, Event)]
        self.inventories = [item for item in self.items if isinstance(item, Inventory)]

    def grid(self, device, metric):
        """Instants by the devices that share a block with `device`, and their names."""
        scenario = self.simulation.scenario
        blocks = [b for b in self.blocks if device in b.devices and metric in b.schema.columns]
        count = int(np.ceil(scenario.duration_s / scenario.interval_s))
        grid = np.full((count, len(blocks[0].devices)), np.nan)
        for block in blocks:
            row = (block.time_ms - scenario.start_ms) // round(1000 * scenario.interval_s)
            grid[row, block.device_index] = block.values[:, block.schema.columns[metric]]
        return grid, blocks[0].devices

    def all(self, device, metric):
        return self.grid(device, metric)[0]

    def one(self, device, metric):
        grid, devices = self.grid(device, metric)
        return grid[:, devices.index(device)]


@cache
def run(*faults, **settings):
    settings = {"duration_s": 240, "churn": 0} | settings
    return Run(Scenario(faults=tuple(map(Fault.parse, faults)), **settings))
