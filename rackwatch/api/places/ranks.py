"""Which GPUs a job had and when, and how much of that time their readings cover."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rackwatch.api.places.figures import duration
from rackwatch.api.places.lookup import Directory
from rackwatch.api.places.readings import Grid, HeardMinutes, around, beside, rolled_to_ms
from rackwatch.core import hostlist
from rackwatch.core.arrays import Floats, Ints
from rackwatch.core.devices import gpu_name, owner_of
from rackwatch.core.job_history import Job
from rackwatch.core.jobs import SOME_GPUS
from rackwatch.pipeline.store.database import HOUR_MS, MINUTE_MS

Spell = tuple[int, int]  # A start and an end, in milliseconds.

# Without the first two, no fault of cooling or of speed could have been found.
_NEEDED = {"temperature_c": "temperature", "sm_clock_mhz": "clock"}
_WANTED = {"ecc_uncorrected_total": "ECC error count"}
_MOST_GPU_HOURS = 400_000  # That are checked for gaps.
_MOST_UNROLLED_GPUS = 1024  # A larger job's newest minutes would be too many samples to read.
_LAST_BIT = 59  # Of an hour's minutes.


class Ranks:
    """A job's GPUs, each with the spells for which the job had it."""

    def __init__(self, directory: Directory, job: Job, now_ms: int) -> None:
        start_ms, end_ms = job.span_ms
        self.start_ms, self.end_ms = start_ms, max(start_ms + 1, end_ms or now_ms)
        self.spells: dict[str, list[Spell]] = defaultdict(list)
        # By node, where nothing says which of its GPUs the job had.
        self._on_node: dict[str, list[Spell]] = defaultdict(list)
        self.is_counted = bool(job.stays)  # Whether its GPUs, and no others, are all known.
        for stay in job.stays:
            spell = stay.start_ms, min(stay.end_ms or self.end_ms, self.end_ms)
            if stay.gpu >= 0:
                self.spells[gpu_name(stay.node, stay.gpu)].append(spell)
            else:
                self._on_node[stay.node].append(spell)
            self.is_counted &= stay.gpu != SOME_GPUS
        self._follow_scheduler(job)
        self.nodes = job.nodes
        self._read_minutes(directory, now_ms)
        self.spells = dict(self.spells)

    def _follow_scheduler(self, job: Job) -> None:
        """A listing sees a run up to a minute after it starts, and misses a short one."""
        placed = {stay.node for stay in job.stays}
        for node, run in job.runs:
            if node not in placed:
                self._on_node[node].append((run.start_ms, run.end_ms or self.end_ms))
                self.is_counted = False

    def _read_minutes(self, directory: Directory, now_ms: int) -> None:
        about = len(self.spells) + 8 * len(self._on_node)
        end_ms = min(self.end_ms, now_ms)
        if about > _MOST_UNROLLED_GPUS:
            end_ms = min(end_ms, rolled_to_ms(now_ms))
        earliest_ms = (end_ms // HOUR_MS - max(_MOST_GPU_HOURS // max(about, 1), 1)) * HOUR_MS
        self._checked = max(self.start_ms, earliest_ms), end_ms
        # A large job's take long, and are mostly not needed until the page has read all else.
        self._minutes = beside(self._heard_minutes, directory)
        found = self._minutes.result().values() if self._on_node else ()
        heard = {gpu for each in found for gpu in each.gpus}
        for gpu in heard - self.spells.keys():
            if spells := self._on_node.get(owner_of(gpu)):
                self.spells[gpu] = spells
        self._unheard = self._on_node.keys() - set(map(owner_of, heard))
        self.is_counted &= not self._unheard

    def _heard_minutes(self, directory: Directory) -> dict[str, HeardMinutes]:
        if self._checked[1] <= self.start_ms:
            return {}
        return directory.reader(self.nodes).minutes([*_NEEDED, *_WANTED], *self._checked)

    def spells_of(self, device: str) -> list[Spell]:
        """When the job was on a GPU, or on the node of any other device."""
        node, _, part = device.partition("/")
        if part.startswith("gpu") and part[3:].isdecimal():
            return self.spells.get(device) or self._on_node.get(node, [])
        return self._by_node.get(node, [])

    @cached_property
    def _by_node(self) -> dict[str, list[Spell]]:
        by_node = defaultdict(list, {node: [*own] for node, own in self._on_node.items()})
        for gpu, spells in self.spells.items():
            by_node[owner_of(gpu)] += spells
        return dict(by_node)

    @cached_property
    def _all(self) -> Ints:
        return np.array([each for own in self.spells.values() for each in own], int).reshape(-1, 2)

    def gpu_hours(self, start_ms: int, end_ms: int) -> float:
        """What the job held between two times."""
        return float(np.diff(self._all.clip(start_ms, max(start_ms, end_ms))).sum() / HOUR_MS)

    def own(self, grid: Grid, values: Floats) -> Floats:
        """Without the steps in which a GPU was another job's."""
        starts_ms, kept = grid.span.times_ms, np.full(values.shape, np.nan)
        for row, gpu in enumerate(grid.devices):
            for start_ms, end_ms in self.spells[gpu]:
                steps = (starts_ms + grid.span.step_ms > start_ms) & (starts_ms < end_ms)
                kept[row, steps] = values[row, steps]
        return kept

    def near(self, odd: str | None, count: int) -> list[str]:
        """Nodes that have about so many ranks between them, and that of the odd rank."""
        nodes = max(2, count * len(self.nodes) // max(len(self.spells), 1))
        return around(self.nodes, odd and owner_of(odd), nodes)

    def unseen(self) -> tuple[list[str], list[str]]:
        """What keeps us from saying that its hardware was fine, and what only qualifies that."""
        start_ms, end_ms = self._checked
        if end_ms // MINUTE_MS <= -(-self.start_ms // MINUTE_MS):
            return ["Its run is too short for its readings to be judged."], []
        grave = list(dict.fromkeys(self._gaps(_NEEDED)))
        if self._unheard:
            grave.insert(
                0, f"No GPU of {hostlist.some(self._unheard)} gave a reading while it ran."
            )
        if start_ms > self.start_ms:
            checked = duration(end_ms - start_ms)
            grave.append(f"It is so large that only its last {checked} were checked for gaps.")
        return grave, list(self._gaps(_WANTED))

    def _gaps(self, metrics: dict[str, str]) -> Iterator[str]:
        gaps: dict[str, list[str]] = defaultdict(list)
        for metric, noun in metrics.items():
            heard = self._minutes.result()[metric]
            if not (lacking := self._lacking_minutes(heard)):
                continue
            if not heard.gpus:
                gaps["No source gave its GPUs' {}."].append(noun)
                continue
            longest = duration(max(lacking.values()) * MINUTE_MS)
            nodes = hostlist.some(set(map(owner_of, lacking))).replace("{}", "")
            count = f"{len(lacking):,} of its {len(self.spells):,} GPUs"
            gaps[f"{count}, on {nodes}, gave no {{}} for up to {longest}."].append(noun)
        return (words.replace("{}", " or ".join(nouns)) for words, nouns in gaps.items())

    @cached_property
    def _due(self) -> Ints:
        """By GPU and hour that is checked, a bit for each whole minute in which the job had it."""
        start_ms, end_ms = self._checked
        hours_ms = np.arange(start_ms - start_ms % HOUR_MS, end_ms, HOUR_MS)
        spells_ms = self._all.clip(start_ms, end_ms)
        first = (-((hours_ms - spells_ms[:, :1]) // MINUTE_MS)).clip(0, 60)
        beyond = ((spells_ms[:, 1:] - hours_ms) // MINUTE_MS).clip(first, 60)
        counts = [len(own) for own in self.spells.values()]
        firsts = np.cumsum(counts) - counts
        return np.asarray(np.bitwise_or.reduceat((1 << beyond) - (1 << first), firsts))

    def _lacking_minutes(self, heard: HeardMinutes) -> dict[str, int]:
        """By GPU, how many of the minutes that are due have no reading."""
        if not self.spells:
            return {}
        gpus, row_of = list(self.spells), {gpu: row for row, gpu in enumerate(heard.gpus)}
        # The spare row is for those that were never heard.
        hours = np.pad(heard.hours, ((0, 1), (0, 0)))[[row_of.get(gpu, -1) for gpu in gpus]]
        lacking = self._due & ~hours
        # One minute alone may be a slow scrape's, unless the GPU has no other.
        follows = lacking << 1 | np.pad(lacking >> _LAST_BIT, ((0, 0), (1, 0)))[:, :-1]
        has_none = self._due.any(axis=1) & (lacking == self._due).all(axis=1)
        rows = np.flatnonzero((lacking & follows).any(axis=1) | has_none)
        counts = np.bitwise_count(lacking[rows]).sum(axis=1)
        return {gpus[row]: count for row, count in zip(rows.tolist(), counts.tolist(), strict=True)}
