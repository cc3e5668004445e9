"""A workload as a Prometheus would send it on, from a dcgm-exporter on each node."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from benchmarks import remote_write
from benchmarks.feeds import Form, Round
from benchmarks.remote_write import field, label
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.protobuf import snappy
from rackwatch.core.records import Inventory
from rackwatch.traces.simulator.workloads import Second

# By their stored names: the exporter's default fields, and last three that show the faults.
FIELDS = {
    "sm_clock_mhz": "DCGM_FI_DEV_SM_CLOCK",
    "memory_clock_mhz": "DCGM_FI_DEV_MEM_CLOCK",
    "memory_temperature_c": "DCGM_FI_DEV_MEMORY_TEMP",
    "temperature_c": "DCGM_FI_DEV_GPU_TEMP",
    "power_w": "DCGM_FI_DEV_POWER_USAGE",
    "energy_j_total": "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
    "pcie_replays_total": "DCGM_FI_DEV_PCIE_REPLAY_COUNTER",
    "utilization_pct": "DCGM_FI_DEV_GPU_UTIL",
    "memory_utilization_pct": "DCGM_FI_DEV_MEM_COPY_UTIL",
    "encoder_utilization_pct": "DCGM_FI_DEV_ENC_UTIL",
    "decoder_utilization_pct": "DCGM_FI_DEV_DEC_UTIL",
    "memory_free_mib": "DCGM_FI_DEV_FB_FREE",
    "memory_used_mib": "DCGM_FI_DEV_FB_USED",
    "DCGM_FI_DEV_FB_RESERVED": "DCGM_FI_DEV_FB_RESERVED",
    "row_remaps_uncorrected_total": "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS",
    "row_remaps_corrected_total": "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS",
    "row_remap_failed": "DCGM_FI_DEV_ROW_REMAP_FAILURE",
    "DCGM_FI_DEV_VGPU_LICENSE_STATUS": "DCGM_FI_DEV_VGPU_LICENSE_STATUS",
    "engine_active_ratio": "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
    "tensor_active_ratio": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "dram_active_ratio": "DCGM_FI_PROF_DRAM_ACTIVE",
    "pcie_tx_bytes_per_s": "DCGM_FI_PROF_PCIE_TX_BYTES",
    "pcie_rx_bytes_per_s": "DCGM_FI_PROF_PCIE_RX_BYTES",
    "clock_event_reasons": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS",
    "ecc_uncorrected_total": "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
    "nvlink_replays_total": "DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL",
}
SCALES = {"energy_j_total": 1000}  # The exporter counts millijoules.

_UNSIMULATED = {"DCGM_FI_DEV_FB_RESERVED": 480, "DCGM_FI_DEV_VGPU_LICENSE_STATUS": 0}
_SCHEMA = Schema("remote_write", "gpu", tuple(FIELDS))
_SCALES = np.array([SCALES.get(metric, 1) for metric in FIELDS])
_NAMES = [label("__name__", name) for name in FIELDS.values()]
_STALE = b"\x09" + struct.pack("<Q", 0x7FF0000000000002)
_SHARDS, _REQUEST_SAMPLES, _DEADLINE_S = 4, 2000, 5  # The last two are Prometheus's defaults.
_LONGEST_SCRAPE_MS = 100
_pack_value = struct.Struct("<Bd").pack

Series = tuple[bytes, int]  # Its labels as they are on the wire, and its shard.


@dataclass(frozen=True)
class Scrapes(Form):
    """Remote write with dcgm-exporter's labels."""

    path, headers = remote_write.PATH, remote_write.HEADERS
    connections = _SHARDS
    due_ms = 1000 + _LONGEST_SCRAPE_MS
    max_lag_s = 20  # A scrape whose series have changed is held for 10 s by design.

    @property
    def warm_up_s(self) -> int:
        """Whole intervals, until every first scrape has been joined, judged and stored."""
        return self.interval_s * (1 + -(-15 // self.interval_s))

    def rounds(self, seconds: Iterable[Second]) -> Iterator[Round]:
        prometheus = _Prometheus(self.interval_s)
        for second, following in pairwise(chain(seconds, [None])):
            yield prometheus.round(second, is_last=following is None)


class _Exporter:
    """One node's series, which change with its jobs and its GPUs."""

    def __init__(self, number: int, inventory: Inventory) -> None:
        self.inventory, self._number = inventory, number
        self._gpus = {gpu.index: gpu for gpu in inventory.gpus}
        self._listed: tuple | None = None
        self.series: list[Series] = []

    def relist(self, slots: list[int]) -> list[Series]:
        """Lists the series of these GPUs, field by field. Gives those that have ended."""
        if self._listed == (slots, self.inventory.jobs):
            return []
        self._listed, before = (slots, self.inventory.jobs), self.series
        around = [self._labels(slot) for slot in slots]
        texts = (head + name + tail for name in _NAMES for head, tail in around)
        self.series = [(text, zlib.crc32(text) % _SHARDS) for text in texts]
        kept = set(self.series)
        return [each for each in before if each not in kept]

    def _labels(self, slot: int) -> tuple[bytes, bytes]:
        """Those that sort before `__name__`, and those that sort after."""
        inventory, gpu = self.inventory, self._gpus[slot]
        labels = {
            "DCGM_FI_DRIVER_VERSION": inventory.driver,
            "Hostname": inventory.node,
            "UUID": gpu.uuid,
            "device": f"nvidia{slot}",
            "gpu": str(slot),
            "instance": f"10.42.{self._number // 250}.{self._number % 250 + 2}:9400",
            "job": "nvidia-dcgm-exporter",
            "modelName": gpu.model,
            "pci_bus_id": f"0000{gpu.pci.upper()}.0",
        }
        for job in inventory.jobs.get(slot, ()):
            pod = f"train-{job.partition(':')[2]}-worker-{self._number}"
            labels |= {"container": "main", "namespace": "research", "pod": pod}
        texts = [label(*pair) for pair in sorted(labels.items())]
        return b"".join(texts[:3]), b"".join(texts[3:])


class _Prometheus:
    """Scrapes each node at its own offset, and deals the samples to shards that send when full."""

    def __init__(self, interval_s: int) -> None:
        self._interval_s, self._elapsed_s = interval_s, 0
        self._rng = np.random.default_rng(0)
        self._exporters: dict[str, _Exporter] = {}
        self._offsets_ms = np.zeros(0, int)
        self._queues: list[list[bytes]] = [[] for _ in range(_SHARDS)]
        self._sent_s = [0] * _SHARDS

    def round(self, second: Second, is_last: bool) -> Round:
        for each in (item for item in second.items if isinstance(item, Inventory)):
            if each.node not in self._exporters:
                self._exporters[each.node] = _Exporter(len(self._exporters), each)
            self._exporters[each.node].inventory = each
        if not self._elapsed_s:
            self._offsets_ms = self._rng.integers(0, 1000 * self._interval_s, len(self._exporters))
        [block] = second.blocks
        scraped = self._scraped(block, second.time_ms)
        stale_markers = self._queue(scraped)
        self._elapsed_s += 1
        return Round([scraped] if len(scraped) else [], self._send(is_last), stale_markers)

    def _scraped(self, block: Block, time_ms: int) -> Block:
        """The rows of the nodes whose turn it is, with the times of their scrapes."""
        offsets_ms = self._offsets_ms[self._places(block)[0]]
        due = offsets_ms // 1000 == self._elapsed_s % self._interval_s
        read, values = block.values[due], np.empty((np.count_nonzero(due), len(FIELDS)))
        for metric, column in zip(FIELDS, values.T, strict=True):
            place = block.schema.columns.get(metric)
            column[:] = _UNSIMULATED[metric] if place is None else read[:, place]
        times_ms = time_ms + offsets_ms[due] % 1000
        return Block(_SCHEMA, block.devices, block.device_index[due], times_ms, values)

    def _places(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each row's node and slot."""
        return np.divmod(block.device_index, len(block.devices) // len(self._exporters))

    def _queue(self, scraped: Block) -> int:
        """In the order in which the scrapes end, which varies. Gives the stale markers."""
        (nodes, slots), exporters = self._places(scraped), list(self._exporters.values())
        due, firsts, counts = np.unique(nodes, return_index=True, return_counts=True)
        ends_ms = scraped.time_ms[firsts] + self._rng.uniform(0, _LONGEST_SCRAPE_MS, len(due))
        sent, stale_markers = (scraped.values * _SCALES).round(6), 0
        for turn in np.argsort(ends_ms):
            exporter, rows = exporters[due[turn]], slice(firsts[turn], firsts[turn] + counts[turn])
            ended = exporter.relist(slots[rows].tolist())
            time = b"\x10" + remote_write.varint(int(scraped.time_ms[firsts[turn]]))
            zero, head = field(2, time), bytes([0x12, len(_STALE + time)])
            for (text, shard), value in zip(exporter.series, sent[rows].T.flat, strict=True):
                sample = head + _pack_value(9, value) + time if value else zero  # Zero is left off.
                self._queues[shard].append(field(1, text + sample))
            for text, shard in ended:
                self._queues[shard].append(field(1, text + head + _STALE + time))
            stale_markers += len(ended)
        return stale_markers

    def _send(self, everything: bool) -> list[bytes]:
        """The shards' requests, in the order in which they fill."""
        requests = []
        for shard, queue in enumerate(self._queues):
            is_late = self._elapsed_s - self._sent_s[shard] >= _DEADLINE_S
            whole = len(queue) - len(queue) % _REQUEST_SAMPLES
            count = len(queue) if everything or (is_late and not whole) else whole
            for start in range(0, count, _REQUEST_SAMPLES):
                message = b"".join(queue[start : start + _REQUEST_SAMPLES])
                requests.append((start, shard, snappy(message)))
                self._sent_s[shard] = self._elapsed_s
            del queue[:count]
        return [body for *_, body in sorted(requests)]
