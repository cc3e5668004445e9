"""A table with a row for each sample, turned into one with a column for each metric."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackwatch.core.arrays import Ints
from rackwatch.traces.readers.tables.batches import MAX_COLUMNS, Batch, Losses
from rackwatch.traces.readers.tables.cells import distinct, tidy
from rackwatch.traces.readers.tables.layout import Layout

SEPARATOR = "\x1f"
_MAX_CELLS = 2**22


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    texts = [pc.fill_null(column.cast(pa.string()), "") for column in columns]
    return pc.binary_join_element_wise(*texts, SEPARATOR)


def widened(batch: Batch, layout: Layout, losses: Losses) -> Iterator[Batch]:
    metric, value, *unit = layout.long
    texts, which = distinct(joined([batch.columns[at] for at in (metric, *unit)]))
    losses.limit("metrics", len(texts), MAX_COLUMNS)
    names = []
    for text in texts.to_pylist():
        name, _, stated = map(tidy, text.partition(SEPARATOR))
        names.append(f"{name} [{stated}]" if name and stated else name)
    nameless = np.array([not name for name in names])[which]
    if nameless.any():
        cells, index = distinct(batch.columns[value])
        filled = np.array([bool(tidy(cell)) for cell in cells.to_pylist()])[index]
        losses.add_rows("row", "it names no metric", batch, nameless & filled, value)
    keys = sorted(layout.keys - set(layout.long))
    same = distinct(joined([batch.columns[at] for at in keys]))[1] if keys else np.zeros_like(which)
    parts = [np.flatnonzero(~nameless)]
    while parts:
        rows = parts.pop()
        if not len(rows):
            continue
        present, column = np.unique(which[rows], return_inverse=True)
        repeat = _repeats(same[rows] * len(present) + column)
        _, first, row = np.unique(
            same[rows] * len(rows) + repeat, return_index=True, return_inverse=True
        )
        if len(first) > 1 and len(first) * len(present) > _MAX_CELLS:
            parts += reversed(np.array_split(rows, 2))
            continue
        origin = np.full((len(present), len(first)), -1)
        origin[column, row] = rows
        yield Batch(
            (*(batch.names[at] for at in keys), *(names[at] for at in present)),
            [batch.columns[at].take(rows[first]) for at in keys]
            + [batch.columns[value].take(pa.array(cells, mask=cells < 0)) for cells in origin],
            _Places(batch, rows[first]),
            batch.grouping,
        )


class _Places:
    def __init__(self, batch: Batch, origins: Ints) -> None:
        self._place, self._origins = batch.place, origins

    def __call__(self, row: int) -> str:
        return f"the sample that starts at {self._place(int(self._origins[row]))}"


def _repeats(keys: Ints) -> Ints:
    """How often each key has come before. A repeated sample gets a row of its own."""
    order = np.argsort(keys, kind="stable")
    repeats = np.empty_like(keys)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return repeats
