"""Ethernet ports: their state and traffic from sysfs, FEC and pause counters from the driver."""

import math
import re
from collections import defaultdict
from pathlib import Path

from rackwatch.collectors.setup import Polled, Setup
from rackwatch.collectors.source import AbsentError
from rackwatch.collectors.sources.ethernet.ethtool import Ethtool, PhyCounters
from rackwatch.collectors.sources.ethernet.fec import FecHistory
from rackwatch.collectors.sources.readings import Reading, as_blocks
from rackwatch.collectors.sources.sysfs import adapters, read_number, read_text
from rackwatch.core.records import Item
from rackwatch.core.settings.sources import PortSettings

_ETHERNET = 1  # ARPHRD_ETHER. IP over InfiniBand is read as InfiniBand.
_REPRESENTOR = re.compile(r"(?:c[0-9]+)?pf[0-9]+(?:[sv]f[0-9]+)?")
_FILES = {
    "up": "carrier",  # Unreadable while an administrator has the port down, which is no fault.
    "downs_total": "carrier_down_count",
    "tx_bytes_total": "statistics/tx_bytes",
    "rx_bytes_total": "statistics/rx_bytes",
    "tx_packets_total": "statistics/tx_packets",
    "rx_packets_total": "statistics/rx_packets",
    "rx_errors_total": "statistics/rx_errors",
    "tx_discards_total": "statistics/tx_dropped",
}


def _is_port(interface: Path) -> bool:
    return read_number(f"{interface}/type") == _ETHERNET and not _REPRESENTOR.fullmatch(
        read_text(f"{interface}/phys_port_name")
    )


class Ethernet:
    """The source for Ethernet ports' state, traffic, and FEC and pause counters."""

    def __init__(
        self, settings: PortSettings, node: str, sysfs: Path, ethtool: Ethtool | None = None
    ) -> None:
        self._settings, self._node, self._sysfs = settings, node, sysfs
        # This kernel's drivers know nothing of the ports in a copy of another's files.
        self._ethtool = ethtool or (Ethtool() if sysfs.is_relative_to("/sys") else None)
        self._fec: dict[str, FecHistory] = defaultdict(FecHistory)

    def read(self, now_ms: int) -> list[Item]:
        # Bridges, bonds and containers' interfaces have no `device`.
        found = adapters(self._sysfs, "net", "device", self._settings.ignore)
        readings = [self._read_port(port, now_ms) for port in filter(_is_port, found)]
        if not readings:
            raise AbsentError(f"no Ethernet adapter under {self._sysfs}")
        return as_blocks("ethernet", now_ms, readings)

    def _read_port(self, port: Path, now_ms: int) -> Reading:
        values = {metric: read_number(f"{port}/{file}") for metric, file in _FILES.items()}
        speed_mbps = read_number(f"{port}/speed")
        known = values["up"] == 1 and 0 < speed_mbps < 2**31
        rate_gbps = speed_mbps / 1000 if known else math.nan
        phy = self._ethtool.counters(port.name) if self._ethtool else PhyCounters()
        ucr, mtbpe_s = self._fec[port.name].ratios(now_ms, phy, rate_gbps)
        values |= {
            "rate_gbps": rate_gbps,
            "rx_pauses_total": phy.rx_pauses,
            "tx_pauses_total": phy.tx_pauses,
            "fec_corrected_total": phy.corrected,
            "fec_uncorrectable_total": phy.uncorrectable,
            "ucr": ucr,
            "mtbpe_s": mtbpe_s,
        }
        return Reading("link", f"{self._node}/{port.name}", values)

    def close(self) -> None:
        if self._ethtool:
            self._ethtool.close()


def make(setup: Setup) -> list[Polled]:
    settings = setup.site.agent.ports
    return [Polled("ethernet", Ethernet(settings, setup.node, setup.sysfs), settings.interval_s)]
