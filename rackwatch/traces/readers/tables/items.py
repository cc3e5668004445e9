"""The one step from a table's batches to blocks, events and inventory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rackwatch.collectors.formats.job_changes import JobChanges
from rackwatch.collectors.formats.xid_gauge import XidGauge
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.catalogue import CATALOGUE
from rackwatch.core.devices import DeviceKind, gpu_name, owner_of, pci_address
from rackwatch.core.errors import InputError
from rackwatch.core.records import Item
from rackwatch.core.times import LATEST_MS
from rackwatch.traces.readers.base import DEFAULT_NODE, Hints, Warn
from rackwatch.traces.readers.tables.batches import MAX_COLUMNS, MAX_DEVICES, Batch, Losses, once
from rackwatch.traces.readers.tables.cells import Numbers, distinct, tidy
from rackwatch.traces.readers.tables.faults import LOST_HANDLE, Faults
from rackwatch.traces.readers.tables.headers import NAMELESS
from rackwatch.traces.readers.tables.jobs import sightings
from rackwatch.traces.readers.tables.layout import Layout, Plan, Source
from rackwatch.traces.readers.tables.long import widened
from rackwatch.traces.readers.tables.subjects import Namer, Subjects
from rackwatch.traces.readers.tables.timing import Sweeps, come_in_bursts, timed

_Device = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class _Rows:
    """The rows of a batch that are about one kind of device."""

    batch: Batch
    chosen: Bools
    subjects: Subjects
    subject: Ints
    time_ms: Ints

    def of(self, column: Floats) -> Floats:
        return column if len(column) == len(self.subject) else column[self.chosen]


class TableReader:
    """A reader that turns one table's batches into blocks, events and inventory."""

    def __init__(self, source: str, hints: Hints, warn: Warn, losses: Losses) -> None:
        self._source, self._hints, self._warn, self._losses = source, hints, once(warn), losses
        self.layout = lru_cache(8)(self._layout)
        self._namer = Namer(hints, losses.strict)
        self._subjects: dict[tuple[tuple[str, ...], _Device, bool], Subjects] = {}
        self._sweeps: dict[_Device, Sweeps] = {}
        self._faults = Faults()
        self._xids = XidGauge()
        self._jobs = JobChanges(may_lack_gpus=True)
        self._latest: tuple[str, int] | None = None  # The node and time of the last row.
        self._catalogued = False
        self._devices = 0

    def read(self, batches: Iterable[Batch]) -> Iterator[Item]:
        empty = True
        for item in self._items(batches):
            empty = False
            yield item
        if empty:
            raise InputError("; ".join(["there are no readings", *self._losses.messages()]))
        for message in self._losses.messages():
            self._warn(message)
        if not self._catalogued:
            self._warn(
                "no column is a metric that Rackwatch knows; name some with --column THEIRS=OURS"
            )

    def _layout(self, names: tuple[str, ...]) -> Layout:
        self._losses.limit("columns", len(names), MAX_COLUMNS)
        layout = Layout(names, self._hints.renames)
        for header in layout.headers:
            if header.has_odd_unit():
                self._warn(f"the unit of {header.name!r} does not fit, so it keeps its own name")
        return layout

    def _wide(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            layout = self.layout(batch.names)
            if layout.long and len(batch):
                yield from widened(batch, layout, self._losses)
            else:
                yield batch

    def _items(self, batches: Iterable[Batch]) -> Iterator[Item]:
        wide = self._wide(batches)
        for batch, time_ms in timed(wide, lambda b: self.layout(b.names), self._hints, self._warn):
            layout = self.layout(batch.names)
            if time_ms is None and self._losses.strict:
                raise InputError("there is no timestamp column")
            if len(batch):
                for device in layout.groups:
                    yield from self._group(batch, layout, device, time_ms)
            for _, text in batch.remarks:  # No row of the batch took them.
                self._lost(text, *self._latest or (self._hints.node or DEFAULT_NODE, 0))
            yield from self._faults.finished()
        yield from self._faults.rest()
        yield from self._jobs.inventories()  # Only now, since the rows may be in any order.

    def _group(
        self, batch: Batch, layout: Layout, device: _Device, time_ms: Floats | None
    ) -> Iterator[Item]:
        """The columns whose headers name one device, or name none."""
        columns = layout.groups[device]
        if device and layout.headers[columns[0]].name == NAMELESS:
            raise InputError(
                f"the column {batch.names[columns[0]]!r} names a device but no metric;"
                f" say which with, for example, --column {NAMELESS}=temperature_c"
            )
        roles = {role: at for role, at in layout.roles.items() if role != "time"}
        key = tuple(roles), device, layout.about_gpus[device]
        if key not in self._subjects:
            self._subjects[key] = Subjects(self._namer, list(roles), dict(device), key[2])
        subjects = self._subjects[key]
        known = len(subjects.all)
        order = np.arange(len(batch)) if time_ms is None else np.nan_to_num(time_ms, nan=LATEST_MS)
        subject = subjects.of([batch.columns[at] for at in roles.values()], order.astype(np.int64))
        self._devices += len(subjects.all) - known
        self._losses.limit("devices", self._devices, MAX_DEVICES)
        sort = subjects.sort_of[subject]
        usable = np.array([each.kind is not None for each in subjects.sorts])[sort]
        if time_ms is None:
            sweeps = self._sweeps.setdefault(device, Sweeps(self._hints.interval_s))
            time_ms = np.zeros(len(batch))
            time_ms[usable] = sweeps.time_ms(subjects.name_of[subject[usable]])
        dated = np.isfinite(time_ms)
        if not dated.all():
            cause = "the time is not a date or an epoch number"
            self._skip(batch, columns, ~dated, cause, layout.roles["time"])
        for number, each in enumerate(subjects.sorts):
            chosen = dated & (sort == number)
            if not chosen.any():
                continue
            if each.kind is None:
                self._skip(batch, columns, chosen, each.problem, min(roles.values(), default=0))
                continue
            rows = _Rows(batch, chosen, subjects, subject[chosen], time_ms[chosen].astype(np.int64))
            yield from subjects.inventories(rows.subject, rows.time_ms)
            yield from self._samples(
                rows, each.kind, layout.plan(columns, each.kind, alone=each.alone)
            )
            if each.kind == "gpu":
                self._read_remarks(rows)
                self._read_jobs(rows, layout, columns)
                if (
                    len(subjects.all) == 1
                    and not device
                    and not (roles.keys() - {"model", "firmware", "cluster"})
                    and come_in_bursts(rows.time_ms)
                ):
                    self._warn("the rows seem to be of several GPUs, but name none; all are gpu0")

    def _skip(self, batch: Batch, columns: list[int], rows: Bools, cause: str, shown: int) -> None:
        """A row with nothing in it is no loss."""
        filled = np.zeros(len(batch), bool)
        for at in columns:
            texts, index = distinct(batch.columns[at].filter(rows))
            filled[rows] |= np.array([bool(tidy(text)) for text in texts.to_pylist()])[index]
        self._losses.add_rows("row", cause, batch, filled, shown)

    def _samples(self, rows: _Rows, kind: DeviceKind, plan: Plan) -> Iterator[Item]:
        faults: dict[str, dict[int, Bools]] = {}  # By code and column.

        def read(source: Source) -> Floats:
            numbers = source.reader.read(rows.batch.columns[source.column], rows.batch.grouping)
            for code, found in numbers.faults.items():
                faults.setdefault(code, {})[source.column] = found[rows.chosen]
            return self._checked(rows, source, numbers)

        tables = {
            owner: {
                name: self._merged(rows, sources, [*map(read, sources)])
                for name, sources in metrics.items()
            }
            for owner, metrics in plan.metrics.items()
        }
        if plan.reason_flags:
            gpu = tables.setdefault(kind, {})
            mask = _mask([(read(source), bit) for source, bit in plan.reason_flags])
            given = gpu.get("clock_event_reasons", mask)
            gpu["clock_event_reasons"] = np.where(np.isnan(given), mask, given)
        subjects, name = rows.subjects, rows.subjects.name_of[rows.subject]
        for owner, table in tables.items():
            named = name if owner == kind else subjects.plant_of[rows.subject]
            yield from self._block(owner, table, rows, named)
        if plan.xid:
            self._catalogued = True
            yield from self._xids.events(list(subjects.names), name, rows.time_ms, read(plan.xid))
        for code, cells in faults.items():
            counts = np.sum(list(cells.values()), axis=0)
            if kind == "gpu" and counts.any():
                self._faults.add_rows(list(subjects.names), code, name, rows.time_ms, counts)

    def _checked(self, rows: _Rows, source: Source, numbers: Numbers) -> Floats:
        if numbers.unreadable is not None:
            cause = "it is not a number in a known unit"
            unreadable = numbers.unreadable & rows.chosen
            self._losses.add_rows("cell", cause, rows.batch, unreadable, source.column)
        return rows.of(numbers.values)

    def _merged(self, rows: _Rows, sources: list[Source], columns: list[Floats]) -> Floats:
        values, names = columns[0], rows.batch.names
        for source, more in zip(sources[1:], columns[1:], strict=True):
            if names[source.column] == names[sources[0].column]:
                differing = rows.chosen.copy()
                differing[rows.chosen] = (values > more) | (values < more)
                cause = "an earlier column has the same name"
                self._losses.add_rows("cell", cause, rows.batch, differing, source.column)
            values = np.where(np.isnan(values), more, values)
        return values

    def _block(
        self, kind: DeviceKind, table: dict[str, Floats], rows: _Rows, name: Ints
    ) -> Iterator[Block]:
        columns: dict[str, Floats] = {}
        blank = np.ones(len(name), bool)
        for metric, values in table.items():
            missing = np.isnan(values)
            if metric in CATALOGUE[kind] or not missing.all():
                columns[metric] = values
                blank &= missing
        if blank.all():
            return
        self._catalogued |= any(metric in CATALOGUE[kind] for metric in columns)
        kept = ~blank if blank.any() else slice(None)
        used = np.bincount(name[kept], minlength=len(rows.subjects.names)) > 0
        yield Block(
            Schema(self._source, kind, tuple(columns)),
            tuple(rows.subjects.names[used]),
            (np.cumsum(used) - 1)[name[kept]],
            rows.time_ms[kept],
            np.ascontiguousarray(np.array(list(columns.values())).T[kept]),
        )

    def _read_jobs(self, rows: _Rows, layout: Layout, columns: list[int]) -> None:
        devices, device = rows.subjects.names.tolist(), rows.subjects.name_of[rows.subject]
        for said, jobs, job in sightings(rows.batch, layout, columns):
            kept = said[rows.chosen]
            self._jobs.add(devices, device[kept], rows.time_ms[kept], jobs, job[rows.chosen][kept])

    def _read_remarks(self, rows: _Rows) -> None:
        """A line between rows belongs to the node and the time of the row before it."""

        def node_and_time(row: int) -> tuple[str, int]:
            return owner_of(rows.subjects.all[rows.subject[row]].name), int(rows.time_ms[row])

        positions = np.flatnonzero(rows.chosen)
        for before, text in rows.batch.remarks:
            row = int(np.searchsorted(positions, before)) - 1
            self._lost(
                text, *(node_and_time(row) if row >= 0 else self._latest or node_and_time(0))
            )
        rows.batch.remarks.clear()
        self._latest = node_and_time(-1)

    def _lost(self, text: str, node: str, time_ms: int) -> None:
        match = LOST_HANDLE.search(text)
        assert match
        pci = pci_address(match["pci"] or "")
        if match["index"]:
            self._faults.add(gpu_name(node, int(match["index"])), "gpu.lost", time_ms)
        else:
            self._faults.add(self._namer.name_at(node, pci) if pci else node, "gpu.lost", time_ms)


def _mask(flags: list[tuple[Floats, int]]) -> Floats:
    mask = np.sum([(values > 0) * bit for values, bit in flags], axis=0)
    return np.where(np.all([np.isnan(values) for values, _ in flags], axis=0), np.nan, mask)
