"""InfiniBand and RoCE ports, from /sys/class/infiniband."""

import math
from pathlib import Path

from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.readings import Reading, as_blocks
from rackwatch.collectors.sources.sysfs import adapters, read_number
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import PortSettings

_ACTIVE = 4
_BYTES_PER_WORD = 4

# Each file's metric, and its width in bits. A counter that is full stops, and so looks quiet.
_ERRORS = {
    "symbol_error": ("symbol_errors_total", 16),
    "port_rcv_errors": ("rx_errors_total", 16),
    "port_xmit_discards": ("tx_discards_total", 16),
    "link_downed": ("downs_total", 8),
    "link_error_recovery": ("recoveries_total", 8),
    "local_link_integrity_errors": ("integrity_errors_total", 4),
    "excessive_buffer_overrun_errors": ("buffer_overruns_total", 4),
    "port_rcv_remote_physical_errors": ("port_rcv_remote_physical_errors", 16),
    "port_rcv_switch_relay_errors": ("port_rcv_switch_relay_errors", 16),
    "port_rcv_constraint_errors": ("port_rcv_constraint_errors", 8),
    "port_xmit_constraint_errors": ("port_xmit_constraint_errors", 8),
}
_TRAFFIC = {
    "port_xmit_data": ("tx_bytes_total", _BYTES_PER_WORD),
    "port_rcv_data": ("rx_bytes_total", _BYTES_PER_WORD),
    "port_xmit_packets": ("tx_packets_total", 1),
    "port_rcv_packets": ("rx_packets_total", 1),
    "port_xmit_wait": ("tx_wait_total", 1),
}
# In hw_counters/. Each of the first kind makes the adapter send something again.
_RETRIES = ("local_ack_timeout_err", "packet_seq_err", "implied_nak_seq_err", "rnr_nak_retry_err")
_TRANSPORT = (
    *_RETRIES,
    "out_of_sequence",
    "out_of_buffer",
    "roce_adp_retrans",
    "roce_slow_restart",
)


def _read_port(port: Path) -> dict[str, float]:
    state = read_number(f"{port}/state")
    values = {
        "up": math.nan if math.isnan(state) else float(state == _ACTIVE),
        # A port that is down still shows a rate, which it never negotiated.
        "rate_gbps": read_number(f"{port}/rate") if state == _ACTIVE else math.nan,
    }
    for file, (metric, scale) in _TRAFFIC.items():
        values[metric] = read_number(f"{port}/counters/{file}") * scale
    full = []
    for file, (metric, bits) in _ERRORS.items():
        count = values[metric] = read_number(f"{port}/counters/{file}")
        if not math.isnan(count):
            full.append(count == 2**bits - 1)
    values["counters_saturated"] = sum(full) if full else math.nan
    values |= {file: read_number(f"{port}/hw_counters/{file}") for file in _TRANSPORT}
    values["retries_total"] = sum(values[file] for file in _RETRIES)
    return values


class Infiniband:
    """The source for InfiniBand and RoCE ports, which it reads from sysfs."""

    def __init__(self, settings: PortSettings, node: str, sysfs: Path) -> None:
        self._settings, self._node, self._sysfs = settings, node, sysfs
        self._last: dict[str, dict[str, float]] = {}

    def read(self, now_ms: int) -> list[Item]:
        # An adapter that has fallen off the bus takes its files with it.
        ports = {
            device: dict.fromkeys(values, math.nan) | {"up": 0.0}
            for device, values in self._last.items()
        }
        for adapter in adapters(self._sysfs, "infiniband", "ports", self._settings.ignore):
            for port in sorted(adapter.glob("ports/*")):
                ports[f"{self._node}/{adapter.name}:{port.name}"] = _read_port(port)
        if not ports:
            raise AbsentError(f"no InfiniBand or RoCE adapter under {self._sysfs}")
        self._last = ports
        return as_blocks("infiniband", now_ms, (Reading("link", *port) for port in ports.items()))

    def close(self) -> None:
        pass


def make(setup: Setup) -> list[Polled]:
    settings = setup.site.agent.ports
    return [
        Polled("infiniband", Infiniband(settings, setup.node, setup.sysfs), settings.interval_s)
    ]
