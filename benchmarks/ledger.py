"""What was sent, metric by metric, to hold the store against."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.pipeline.store import Store
from rackwatch.pipeline.store.samples.layouts import PLACES

HOTTEST, HOTTEST_MS = 10, 30_000


class Moment(NamedTuple):
    at_s: float
    cpu_s: float
    memory_mb: float
    behind_s: float  # Late sending, plus the lag of the slower of writer and detectors.


@dataclass
class Result:
    figures: dict[str, float] = field(default_factory=dict)
    checks: dict[str, bool] = field(default_factory=dict)
    answers: dict[str, tuple[float, list]] = field(default_factory=dict)  # Milliseconds and values.
    timeline: list[Moment] = field(default_factory=list)
    version: str = ""

    def describe(self, ledger: "Ledger") -> None:
        """Adds the figures of what was sent, and checks the answers of any queries."""
        self.figures |= {"samples": ledger.samples, "per_s": ledger.samples / ledger.seconds}
        self.figures |= {"constant_share": ledger.constant_share, "gpus": ledger.gpus}
        if self.answers:
            hottest_c, hour_c = sorted(self.answers["hottest"][1]), self.answers["hour"][1]
            self.checks["The hottest GPUs are as hot as was sent"] = hottest_c == ledger.hottest_c
            self.checks["One GPU's last hour is as was sent"] = hour_c == list(ledger.hour_c)


class Ledger:
    """It takes a second at a time, in which a device has at most one row."""

    def __init__(self) -> None:
        self.samples = self.seconds = self.gpus = self.latest_ms = 0
        self.gpu = ""  # One to ask about.
        self.hour_c = deque(maxlen=3600)  # That GPU's temperatures.
        self._recent = deque(maxlen=HOTTEST_MS // 1000 + 2)
        self._by_schema = {}
        self._series = {}  # Each one's latest value, and whether it has ever changed.

    def add(self, blocks: Iterable[Block]) -> None:
        self.seconds += 1
        for block in blocks:
            counts, sums = np.full(len(block.schema.metrics), len(block)), block.values.sum(axis=0)
            if np.isnan(sums).any():
                counts, sums = (~np.isnan(block.values)).sum(axis=0), np.nansum(block.values, 0)
            self._by_schema[block.schema] = self._by_schema.get(block.schema, 0) + np.array(
                [counts, sums]
            )
            self.samples += int(counts.sum())
            self.latest_ms = max(self.latest_ms, int(block.time_ms.max()))
            if block.schema.kind == "gpu":
                self.gpu, self.gpus = block.devices[0], len(block.devices)
                temperatures_c = block.values[:, block.schema.columns["temperature_c"]].copy()
                self.hour_c += temperatures_c[block.device_index == 0].tolist()
                self._recent.append((block.device_index, block.time_ms, temperatures_c))
            key, rows = (block.schema, block.devices), block.device_index
            if key not in self._series:
                first = np.full((len(block.devices), len(block.schema.metrics)), np.nan)
                self._series[key] = first, np.zeros(first.shape, bool)
            latest, changed = self._series[key]
            changed[rows] |= np.abs(block.values - latest[rows]) > 0
            latest[rows] = block.values

    @cached_property
    def owners(self) -> int:
        """How many nodes, racks and CDUs it has heard of."""
        return len({owner_of(name) for _, devices in self._series for name in devices})

    @property
    def hottest_c(self) -> list[float]:
        gpus, time_ms, temperatures_c = map(np.concatenate, zip(*self._recent, strict=True))
        peaks_c, recent = np.full(gpus.max() + 1, -np.inf), time_ms > self.latest_ms - HOTTEST_MS
        np.fmax.at(peaks_c, gpus[recent], temperatures_c[recent])
        return sorted(peaks_c.tolist())[-HOTTEST:]

    @property
    def constant_share(self) -> float:
        """Of all series, those that never changed."""
        return 1 - np.concatenate([each.ravel() for _, each in self._series.values()]).mean()

    def matches(self, totals: Iterable[tuple[str, str, int, float]]) -> bool:
        """Counts must be exact. Sums are added in another order, so they may differ by rounding."""
        sent = _by_metric(
            (schema.kind, metric, count, total)
            for schema, (counts, sums) in self._by_schema.items()
            for metric, count, total in zip(schema.metrics, counts, sums, strict=True)
        )
        found = _by_metric(totals)
        return sent.keys() == found.keys() and all(
            found[key][0] == count and math.isclose(found[key][1], total, rel_tol=1e-10)
            for key, (count, total) in sent.items()
        )

    def check(self, store: Store) -> dict[str, bool]:
        raw, minutes = self.matches(_raw_totals(store)), self.matches(_totals(store, "rollups"))
        return {
            "Raw rows have every metric's count and sum": raw,
            "Rollups have every metric's count and sum": minutes,
        }

    def check_hours(self, store: Store) -> dict[str, bool]:
        hours = self.matches(_totals(store, "hourly_rollups"))
        return {"Hourly rollups have every metric's count and sum": hours}


def _totals(store: Store, table: str):
    return store.database.rows(
        f"SELECT kind, metric, sum(count), sum(sum) FROM {table} FINAL GROUP BY kind, metric"
    )


def _by_metric(totals):
    merged = defaultdict(lambda: np.zeros(2))
    for kind, metric, count, total in totals:
        if count:
            merged[kind, metric] += (count, total)
    return merged


def _raw_totals(store: Store):
    database = store.database
    for table, columns in database.rows(
        """SELECT table, groupArray(name) FROM system.columns WHERE database = currentDatabase()
        AND endsWith(table, '_samples') AND type = 'Nullable(Float64)' GROUP BY table"""
    ):
        pairs = ", ".join(f"count(`{name}`), sum(`{name}`)" for name in columns)
        (row,) = database.rows(f"SELECT {pairs} FROM {table} FINAL")
        for name, count, total in zip(columns, row[::2], row[1::2], strict=True):
            yield table.removesuffix("_samples"), name, count, total
    counts = ", ".join(f"countIf(NOT isNaN({place}))" for place in PLACES)
    sums = ", ".join(f"sumIf({place}, NOT isNaN({place}))" for place in PLACES)
    for kind, metrics, *figures in database.rows(
        f"""SELECT kind, metrics, counts, sums FROM (
            SELECT chunk, [{counts}] AS counts, [{sums}] AS sums
            FROM packed_samples FINAL GROUP BY chunk
        ) AS summed JOIN (SELECT chunk, kind, metrics FROM chunks FINAL) AS names USING chunk"""
    ):
        yield from ((kind, *each) for each in zip(metrics, *figures, strict=False))


def merges_per_row(store: Store) -> float:
    """How many merges the average raw row has been through."""
    return store.database.rows(
        """SELECT sum(rows * level) / sum(rows) FROM system.parts
        WHERE active AND database = currentDatabase() AND endsWith(table, '_samples')"""
    )[0][0]


def stored_bytes(store: Store) -> dict[str, int]:
    """On disk as they stand, with no merge forced: raw samples, and every other table."""
    (sizes,) = store.database.rows(
        """SELECT sumIf(bytes_on_disk, endsWith(table, '_samples') AS is_raw),
            sumIf(bytes_on_disk, NOT is_raw), sumIf(bytes_on_disk, table = 'hourly_rollups')
        FROM system.parts WHERE active AND database = currentDatabase()"""
    )
    return dict(zip(("sample_bytes", "other_bytes", "hourly_bytes"), sizes, strict=True))
