"""What a site of a given size would need, by multiplying measured costs."""

import math

from benchmarks import stages
from benchmarks.ledger import Result
from rackwatch.core.catalogue import CATALOGUE

HEADER = [
    "GPUs",
    "Samples a second",
    "Partitions",
    "Detectors",
    "Writers",
    "Brokers",
    "ClickHouse cores",
    "From agents (Mbit/s)",
    "Between servers (Mbit/s)",
    "Raw (GB a day)",
    "Rollups (GB a day)",
]
GPUS = (16_384, 10**5, 10**6)

_BUSY = 0.5  # The other half of each core is for catching up and for queries.
_REPLICAS = 3
_READERS = 2  # Writers and detectors.
_INSERT_BYTES = 8  # A sample goes to ClickHouse uncompressed.
_BROKER_CORES = 8
_BROKER_BYTES_PER_S = 100e6  # Assumed, not measured.


def row(gpus: int, staged: Result, kafka: Result, hour: Result) -> list[str]:
    """`kafka` gives the CPU, `staged` each role's share of it, and `hour` the bytes on disk."""
    per_s = gpus * len(CATALOGUE["gpu"])
    broker_s = kafka.figures["broker_cpu_s"] / kafka.figures["counted"]
    overhead = max(1, (1 / kafka.figures["rate"] - broker_s) / staged.figures["all"])

    def cores(cpu_s_per_sample: float) -> int:
        return math.ceil(per_s * cpu_s_per_sample / _BUSY)

    def bytes_per_s(run: Result, figure: str) -> float:
        return per_s * run.figures[figure] / run.figures["samples"]

    detectors, writers, engine_cores = (
        cores(overhead * staged.figures[role])
        for role in (stages.DETECT, stages.WRITE, stages.ENGINE)
    )
    sent = bytes_per_s(kafka, "wire_bytes")
    written = _REPLICAS * sent / _BROKER_BYTES_PER_S
    figures = [
        gpus,
        per_s,
        2 * max(detectors, writers),
        detectors,
        writers,
        math.ceil(max(_REPLICAS, cores(_REPLICAS * broker_s) / _BROKER_CORES, written)),
        engine_cores,
        sent * 8 / 1e6,
        ((_REPLICAS - 1 + _READERS) * sent + _INSERT_BYTES * per_s) * 8 / 1e6,
        bytes_per_s(hour, "sample_bytes") * 86_400 / 1e9,
        bytes_per_s(hour, "other_bytes") * 86_400 / 1e9,
    ]
    return [f"{figure:,.0f}" for figure in figures]
