"""Writes telemetry to a file: a trace of frames, or a wide table as CSV or Parquet."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import InputError
from rackwatch.core.records import Event, Inventory, Item
from rackwatch.traces.job_column import JOB_COLUMN, JobColumn

SUFFIXES = (".csv", ".parquet", ".rwt")

_KEY_COLUMNS = ("timestamp", "kind", "device")
_BATCH_BYTES = 8 * 2**20
_CELLS_AT_ONCE = 2**21
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(slots=True)
class Written:
    """The counts of what an export wrote, and any second file that it needed."""

    samples: int = 0
    events: int = 0
    sidecar: Path | None = None  # The trace that has what a table cannot hold.

    def count(self, item: Item) -> None:
        if isinstance(item, Block):
            self.samples += item.sample_count
        elif isinstance(item, Event):
            self.events += 1


def write(items: Iterable[Item], path: Path, suffix: str | None = None) -> Written:
    """The suffix picks the format. A failure leaves whatever was at `path` as it was."""
    suffix = suffix or path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: end the name in {', '.join(SUFFIXES)} to pick the format")
    written = Written()
    try:
        with _replacing(path) as file:
            if suffix == ".rwt":
                for item in items:
                    written.count(item)
                    _write_frames(item, file)
            else:
                _write_table(items, path, file, written, as_text=suffix == ".csv")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    return written


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_frames(item: Item, file: IO[bytes]) -> None:
    file.writelines(frame for _, frame in frames.encode(item))


def _write_table(
    items: Iterable[Item], path: Path, file: IO[bytes], written: Written, as_text: bool
) -> None:
    # The header needs every metric's name, so the samples wait on disk until the last is known.
    sidecar = path.with_name(f"{path.name}.events.rwt")
    schemas: dict[Schema, None] = {}
    reports: list[Inventory] = []
    with tempfile.TemporaryFile(dir=path.parent) as spool, _replacing(sidecar) as records:
        for item in items:
            written.count(item)
            if isinstance(item, Block):
                schemas[item.schema] = None
                _write_frames(item, spool)
            elif isinstance(item, Event | Inventory):
                written.sidecar = sidecar
                _write_frames(item, records)
            if isinstance(item, Inventory) and item.tells_jobs:
                reports.append(item)
        metrics = list(dict.fromkeys(name for schema in schemas for name in schema.metrics))
        jobs = JobColumn(reports) if reports else None
        keys = (*_KEY_COLUMNS, JOB_COLUMN) if jobs else _KEY_COLUMNS
        if clashes := [name for name in metrics if name in keys]:
            raise InputError(f"{path}: a table cannot hold a metric named {clashes[0]!r}; use .rwt")
        spool.seek(0)
        table = _Table(metrics, jobs, as_text)
        with table.writer(file) as writer:
            for blocks in _read_back(spool):
                for rows in table.in_time_order(blocks):
                    writer.write_batch(rows)
    if not written.sidecar:
        sidecar.unlink()


def _read_back(spool: IO[bytes]) -> Iterator[list[Block]]:
    decoder = frames.Decoder()
    for batch in frames.batches(frames.split(spool), _BATCH_BYTES):
        decoded = decoder.decode(batch)
        for error in decoded.refused.values():
            raise error
        yield decoded.blocks


class _Table:
    def __init__(self, metrics: list[str], jobs: JobColumn | None, as_text: bool) -> None:
        import pyarrow as pa

        self._jobs, self._as_text = jobs, as_text
        self._columns = {name: number for number, name in enumerate(metrics)}
        types = (pa.string() if as_text else pa.timestamp("ms", "UTC"), pa.string(), pa.string())
        self._schema = pa.schema(
            [
                *zip(_KEY_COLUMNS, types, strict=True),
                *([(JOB_COLUMN, pa.string())] if jobs else []),
                *((self._inert(name), pa.float64()) for name in metrics),
            ]
        )

    def _inert(self, text: str) -> str:
        """A spreadsheet shows a cell that starts with an apostrophe, and never runs it."""
        return f"'{text}" if self._as_text and text.startswith(_FORMULA_STARTS) else text

    def writer(self, file: IO[bytes]) -> Any:
        from pyarrow import csv, parquet

        if self._as_text:
            return csv.CSVWriter(file, self._schema)
        return parquet.ParquetWriter(file, self._schema, compression="zstd")

    def in_time_order(self, blocks: list[Block]) -> Iterator[Any]:
        """Record batches of bounded size, however wide the table is."""
        import pyarrow as pa

        lengths = [len(block) for block in blocks]
        starts = np.cumsum([0, *lengths])
        time_ms = np.concatenate([block.time_ms for block in blocks])
        kinds = np.repeat(np.array([block.schema.kind for block in blocks], object), lengths)
        devices = np.concatenate(
            [np.array([*map(self._inert, b.devices)], object)[b.device_index] for b in blocks]
        )
        texts = [kinds, devices]
        if self._jobs:
            texts.append(np.concatenate([self._jobs.cells(b, self._inert) for b in blocks]))
        columns = [np.array([self._columns[name] for name in b.schema.metrics]) for b in blocks]
        order = np.argsort(time_ms, kind="stable")
        step = max(1, _CELLS_AT_ONCE // len(self._columns))
        for rows in np.split(order, range(step, len(order), step)):
            values = np.full((len(self._columns), len(rows)), np.nan)
            for block, start, places in zip(blocks, starts, columns, strict=False):
                at = np.flatnonzero((rows >= start) & (rows < start + len(block)))
                values[np.ix_(places, at)] = block.values[rows[at] - start].T
            times: Any = time_ms[rows]
            if self._as_text:
                times = np.datetime_as_string(times.astype("datetime64[ms]"), timezone="UTC")
            cells = [pa.array(column, from_pandas=True) for column in values]
            keys = (column[rows] for column in texts)
            yield pa.record_batch([times, *keys, *cells], schema=self._schema)
