"""The scores on real training runs: tickets as recorded, and cooling faults added to them."""

from collections import Counter
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.traces.readers.base import Hints
from rackwatch.traces.readers.detect import read_file
from rackwatch.traces.replay import replay_items

START_MS, INLET_C = 1_780_000_000_000, 26
LOSSES = (0.25, 0.15)
FAULTS_PER_HOST = 3  # So that a host with many runs does not decide the score.
LOADED_W, LOADED_PCT, LOADED_SHARE = 150, 30, 0.7


@dataclass(frozen=True)
class Run:
    """One host's recording of one job."""

    name: str
    host: str
    blocks: list[Block]
    start_ms: int
    end_ms: int

    @property
    def gpus(self):
        """Their names within the host, such as `/gpu0`."""
        return sorted({d.removeprefix(self.host) for block in self.blocks for d in block.devices})

    @property
    def half_ms(self):
        return (self.end_ms - self.start_ms) / 2

    def overlaps(self, other):
        return (
            self.host == other.host
            and self.start_ms < other.end_ms
            and other.start_ms < self.end_ms
        )

    def halves(self, block, gpu):
        """Which of a block's rows are one GPU's before halfway, and which after."""
        own = (np.array(block.devices) == self.host + gpu)[block.device_index]
        late = block.time_ms - self.start_ms > self.half_ms
        return np.array([own & ~late, own & late])

    def as_node(self, gpu=None, loss=0.0):
        """The run as a node of its own, with one GPU's rise made larger from halfway."""
        for block in self.blocks:
            values = block.values.copy()
            if gpu:
                cells = self.halves(block, gpu)[1], block.schema.columns["temperature_c"]
                values[cells] = np.round(INLET_C + (1 + loss) * (values[cells] - INLET_C))
            devices = tuple(self.name + each.removeprefix(self.host) for each in block.devices)
            time_ms = block.time_ms - self.start_ms + START_MS
            yield replace(block, devices=devices, time_ms=time_ms, values=values)

    def works_throughout(self, gpu):
        seen, loaded = np.zeros((2, 2))
        for block in self.blocks:
            power_w, use_pct = (
                block.values[:, block.schema.columns[metric]]
                for metric in ("power_w", "utilization_pct")
            )
            halves = self.halves(block, gpu)
            seen += halves.sum(axis=1)
            loaded += (halves & (power_w >= LOADED_W) & (use_pct >= LOADED_PCT)).sum(axis=1)
        return (loaded > LOADED_SHARE * seen).all()


def read_runs(folder):
    """Longest first. Jobs that shared a host recorded the same GPUs, so only the longest counts."""
    runs = []
    for number, path in enumerate(sorted(folder.rglob("*.csv"))):
        items = read_file(path, Hints(), print, lambda _: None)
        blocks = [item for item in items if isinstance(item, Block)]
        time_ms = np.concatenate([block.time_ms for block in blocks])
        host = owner_of(blocks[0].devices[0])
        runs.append(Run(f"run{number}", host, blocks, int(time_ms.min()), int(time_ms.max())))
    kept = []
    for run in sorted(runs, key=lambda run: -run.half_ms):
        if not any(map(run.overlaps, kept)):
            kept.append(run)
    return kept


def _victims(runs):
    """The first GPU that works throughout, in runs where another does too."""
    faults = Counter()
    for run in runs:
        working = list(filter(run.works_throughout, run.gpus))
        if len(working) > 1 and faults[run.host] < FAULTS_PER_HOST:
            faults[run.host] += 1
            yield run, working[0]


def _tickets(blocks):
    site = parse(Site, {"rules": {"node.silent": {"mode": "off"}}})  # Every run ends.
    return [each for each in replay_items(blocks, site).incidents if each.severity != "info"]


def _delays_s(victims, loss):
    """For each added fault that was found on its GPU, how long that took."""
    tickets = _tickets(block for run, gpu in victims for block in run.as_node(gpu, loss))
    for run, gpu in victims:
        after_ms = [
            each.opened_ms - START_MS - run.half_ms
            for each in tickets
            if (each.kind, each.target) == ("gpu.cooling_degraded", run.name + gpu)
        ]
        if caught_ms := [each for each in after_ms if each > 0]:
            yield min(caught_ms) / 1000


def table(folder, notes):
    """The Markdown rows for a folder with a CSV for each run. False tickets go to `notes`."""
    runs = read_runs(folder)
    gpu_days = sum(len(run.gpus) * (run.end_ms - run.start_ms) for run in runs) / 86_400_000
    false = _tickets(block for run in runs for block in run.as_node())
    notes += [f"training runs: {each.summary}" for each in false]
    cells = [len({run.host for run in runs}), len(runs), f"{gpu_days:.1f}", len(false)]
    victims = list(_victims(runs))
    for loss in LOSSES:
        delays_s = list(_delays_s(victims, loss))
        cells += [
            f"{len(delays_s)} of {len(victims)}",
            f"{median(delays_s):.0f} s" if delays_s else "",
        ]
    heads = ["Hosts", "Runs", "GPU-days", "False tickets"]
    heads += [head for loss in LOSSES for head in (f"{loss:.0%} loss found", "Median delay")]
    return ["| " + " | ".join(map(str, row)) + " |" for row in (heads, ["---"] * len(heads), cells)]
