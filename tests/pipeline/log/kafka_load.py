"""A fleet's agents as one process. It notes each round that Kafka has acknowledged, and after a
crash or an outage goes on from there, as an agent does from its spool."""

import sys
import time
from pathlib import Path

import numpy as np

from rackwatch.collectors.kafka_sink import KafkaSink
from rackwatch.core import frames
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.base import load
from rackwatch.core.settings.site import Site
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology

ROUND_MS, MINUTE_MS, HOUR_MS = 250, 60_000, 3_600_000
RACKS = {f"r{rack}": [f"r{rack}n{node}" for node in range(4)] for rack in range(12)}
NODES = [node for nodes in RACKS.values() for node in nodes]
FAST_NODE, SLOW_NODE, FAILING_GPU = "r0n3", "r1n3", "r2n3/gpu1"
METRICS = ("energy_j_total", "power_w", "row_remap_failed")  # The first holds the round's number.

_DEVICES = tuple(f"{node}/gpu{index}" for node in NODES for index in range(8))
_SKEW_MS = np.repeat([HOUR_MS * {FAST_NODE: 30, SLOW_NODE: -3}.get(n, 0) for n in NODES], 8)
_FAST = _SKEW_MS > 0


def readings(start_ms, number):
    """One round. Its late part goes to a minute that only 20 rounds touch, so that a rollup which
    a crash has spoilt is not mended by later samples."""
    index = np.arange(len(_DEVICES))
    failing = index == _DEVICES.index(FAILING_GPU)
    values = np.column_stack(
        [np.full(len(index), number), 600 + (7 * number + index) % 50, failing]
    )
    time_ms = start_ms + number * ROUND_MS + _SKEW_MS
    live = Block(Schema("load", "gpu", METRICS), _DEVICES, index, time_ms, values.astype(float))
    past_ms = (start_ms - 24 * HOUR_MS) // MINUTE_MS * MINUTE_MS
    past_ms += number // 20 * MINUTE_MS + number % 20 * 1000
    late = Block.at(past_ms, Schema("late", "gpu", METRICS[:2]), _DEVICES, live.values[:, :2])
    return [live.take(~_FAST | (number % 20 == 0)), late.take(index // 8 % 4 == 0)]


def storable(start_ms, rounds):
    """The times and powers of the first rounds, but for those from the future."""
    blocks = [block for number in range(rounds) for block in readings(start_ms, number)]
    kept = [block.take(~_FAST[block.device_index]) for block in blocks]
    return np.concatenate([b.time_ms for b in kept]), np.concatenate([b.values[:, 1] for b in kept])


def main(site_file, journal, start_ms):
    site = load(Site, site_file)
    sink = KafkaSink(site.kafka, Topology(site).log_key)
    with journal.open("ab", buffering=0) as acknowledged:
        while True:
            first = acknowledged.tell()
            due = range(first, min(first + 40, (now_ms() - start_ms) // ROUND_MS))
            blocks = (block for number in due for block in readings(start_ms, number))
            try:
                sink.send([frame for block in blocks for frame in frames.encode(block)])
                acknowledged.write(b"." * len(due))
            except UnavailableError as error:
                print(error, file=sys.stderr)
            time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
