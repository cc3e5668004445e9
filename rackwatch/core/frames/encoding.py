"""Turns blocks and records into frames."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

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
    owned: dict[str, list[str]] = defaultdict(list)
    numbers: dict[str, int] = {}
    keys = np.zeros((len(block.devices), 2), np.int64)  # An owner's number, and a place in it.
    used = np.unique(block.device_index)
    found = []
    for device in map(block.devices.__getitem__, used.tolist()):
        owner = owner_of(device)
        found.append((numbers.setdefault(owner, len(numbers)), len(owned[owner])))
        owned[owner].append(device)
    keys[used] = np.array(found, np.int64).reshape(-1, 2)
    number, place = keys[block.device_index].T
    order = np.argsort(number, kind="stable")
    edges = np.searchsorted(number[order], np.arange(len(owned) + 1)).tolist()
    width = KEY_COLUMNS + len(block.schema.metrics)
    matrix = np.empty((len(block), width), "<f8")
    matrix[:, 0], matrix[:, 1] = block.time_ms[order], place[order]
    matrix[:, KEY_COLUMNS:] = block.values[order]
    step = _TARGET_MATRIX_BYTES // (8 * width)
    for (owner, devices), (first, end) in zip(owned.items(), pairwise(edges), strict=True):
        layout = encode_layout(block.schema, tuple(devices))
        for start in range(first, end, step):
            yield owner, pack(SAMPLES, layout, matrix[start : min(start + step, end)].tobytes())
