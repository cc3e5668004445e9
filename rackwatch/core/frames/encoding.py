"""Turns blocks and records into frames."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rackwatch.core.arrays import Ints, numbered
from rackwatch.core.blocks import Block
from rackwatch.core.devices import owner_of
from rackwatch.core.frames.layouts import KEY_COLUMNS, encode_layout
from rackwatch.core.frames.wire import JOB_SUMMARY, RECORD_TYPES, SAMPLES, owner_of_record, pack
from rackwatch.core.job_summaries import JobSummary
from rackwatch.core.records import Event, Inventory, Item, Tick, to_json

_TYPE_NUMBERS: dict[type, int] = {shape: number for number, shape in RECORD_TYPES.items()}
_TYPE_NUMBERS[JobSummary] = JOB_SUMMARY
_TARGET_MATRIX_BYTES = 2**20


def encode_record(record: Event | Inventory | Tick | JobSummary) -> bytes:
    return pack(_TYPE_NUMBERS[type(record)], b"", to_json(record))


def encode(item: Item | JobSummary) -> Iterator[tuple[str, bytes]]:
    """The item's frames, each with the node, rack, CDU or job that it is about."""
    if isinstance(item, Block):
        yield from _encode_block(item)
    elif isinstance(item, JobSummary):
        yield item.job, encode_record(item)
    else:
        yield owner_of_record(item), encode_record(item)


def _encode_block(block: Block) -> Iterator[tuple[str, bytes]]:
    """Sorts once for all owners, since a fleet's block has thousands."""
    used = np.flatnonzero(np.bincount(block.device_index))
    names = list(map(block.devices.__getitem__, used.tolist()))
    owners: dict[str, int] = {}
    number, place = np.zeros((2, len(block.devices)), np.int64)  # An owner's, and a place in it.
    number[used] = numbered(map(owner_of, names), owners)
    by_owner, name_edges = _runs(number[used], len(owners))
    place[used[by_owner]] = np.arange(len(used)) - np.repeat(name_edges[:-1], np.diff(name_edges))
    devices = tuple(map(names.__getitem__, by_owner.tolist()))
    order, edges = _runs(number[block.device_index], len(owners))
    width = KEY_COLUMNS + len(block.schema.metrics)
    matrix = np.empty((len(block), width), "<f8")
    matrix[:, 0], matrix[:, 1] = block.time_ms[order], place[block.device_index[order]]
    matrix[:, KEY_COLUMNS:] = block.values[order]
    step = _TARGET_MATRIX_BYTES // (8 * width)
    spans = zip(owners, pairwise(name_edges.tolist()), pairwise(edges.tolist()), strict=True)
    for owner, own, (first, end) in spans:
        layout = encode_layout(block.schema, devices[slice(*own)])
        for start in range(first, end, step):
            yield owner, pack(SAMPLES, layout, matrix[start : min(start + step, end)].tobytes())


def _runs(owner: Ints, owner_count: int) -> tuple[Ints, Ints]:
    """The order that brings each owner's entries together, and the edges of those runs."""
    order = np.argsort(owner, kind="stable")
    return order, np.searchsorted(owner[order], np.arange(owner_count + 1))
