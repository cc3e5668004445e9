"""The jobs that a table names: in a column of their own, or in the labels of its headers."""

from collections.abc import Iterator, Sequence

import numpy as np

from rackwatch.collectors.formats.series import jobs_named, jobs_of
from rackwatch.core.arrays import Bools, Ints
from rackwatch.traces.readers.tables.batches import Batch
from rackwatch.traces.readers.tables.cells import distinct, is_missing, tidy
from rackwatch.traces.readers.tables.layout import Layout
from rackwatch.traces.readers.tables.long import SEPARATOR, joined

# The rows that say something, the jobs that are named, and each row's place among those.
Sightings = tuple[Bools, Sequence[tuple[str, ...]], Ints]


def sightings(batch: Batch, layout: Layout, columns: list[int]) -> Iterator[Sightings]:
    """`columns` hold one device's readings, or those of the devices that the rows name."""
    if layout.jobs:
        texts, which = distinct(joined([batch.columns[at] for at in layout.jobs]))
        yield np.ones(len(batch), bool), [*map(_first_named, texts.to_pylist())], which
        return
    labelled = {at: jobs_of(layout.headers[at].labels) for at in columns}
    # Grafana gives each series a column, which is blank outside its job.
    names = {layout.headers[at].name for at, jobs in labelled.items() if jobs}
    for at, jobs in labelled.items():
        if layout.headers[at].name in names:
            texts, which = distinct(batch.columns[at])
            filled = np.array([not is_missing(tidy(text)) for text in texts.to_pylist()])
            yield filled[which], [jobs], np.zeros(len(batch), np.int64)


def _first_named(cells: str) -> tuple[str, ...]:
    texts = (text for text in map(tidy, cells.split(SEPARATOR)) if not is_missing(text))
    return next(filter(None, map(jobs_named, texts)), ())
