"""The host's CPU use, memory, temperatures and uptime."""

import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from rackwatch.collectors.setup import Polled, Setup
from rackwatch.core.blocks import Block, Schema
from rackwatch.core.errors import UnavailableError
from rackwatch.core.records import Item

_INTERVAL_S = 10
_HOST = Schema(
    "host",
    "host",
    ("cpu_utilization_pct", "memory_used_mib", "memory_total_mib", "temperature_c", "uptime_s"),
)
# Arm servers, Grace among them, give their CPUs' temperatures as ACPI thermal zones.
_CPU_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "acpitz")


def make(setup: Setup) -> list[Polled]:
    return [Polled("host", Host(setup), _INTERVAL_S)]


class Host:
    """The source for the host's CPU use, memory, temperatures and uptime."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._sensors: list[Path] | None = None
        self._ticks = (0, 0)  # Busy and all. So the first reading is the mean since the boot.

    def read(self, now_ms: int) -> list[Item]:
        proc = self._setup.proc
        try:
            kib = dict(re.findall(r"(Mem\w+): +([0-9]+)", (proc / "meminfo").read_text()))
            total_mib = int(kib["MemTotal"]) / 1024
            used_mib = total_mib - int(kib["MemAvailable"]) / 1024
            uptime_s = float((proc / "uptime").read_text().split()[0])
            row = [self._cpu_pct(), used_mib, total_mib, self._hottest_c(), uptime_s]
        except (OSError, LookupError, ValueError) as error:
            raise UnavailableError(f"{proc} is not Linux's, or is hidden: {error!r}") from None
        return [Block.at(now_ms, _HOST, [self._setup.node], np.array([row]))]

    def close(self) -> None:
        pass

    def _cpu_pct(self) -> float:
        with (self._setup.proc / "stat").open() as file:
            ticks = [int(word) for word in file.readline().split()[1:9]]  # Guests are in `user`.
        before, total = self._ticks, sum(ticks)
        self._ticks = total - ticks[3] - ticks[4], total  # Less idle, and waiting for I/O.
        if total <= before[1]:
            return math.nan
        return min(100, max(0, 100 * (self._ticks[0] - before[0]) / (total - before[1])))

    def _hottest_c(self) -> float:
        if self._sensors is None:
            self._sensors = _cpu_sensors(self._setup.sysfs)
        readings = []
        for sensor in self._sensors:
            with suppress(OSError, ValueError):  # A sensor may be listed and have nothing to say.
                readings.append(int(sensor.read_text()) / 1000)
        return max(readings, default=math.nan)


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cpu_sensors(sysfs: Path) -> list[Path]:
    chips = [(_text(chip / "name"), chip) for chip in sysfs.glob("class/hwmon/*")]
    best = next((name for name in _CPU_CHIPS if name in dict(chips)), None)
    sensors = [path for name, chip in chips if name == best for path in chip.glob("temp*_input")]
    # Reading a core's own sensor interrupts that core, and the package's is the hottest anyway.
    labels = {path: _text(path.with_name(path.name.replace("input", "label"))) for path in sensors}
    return [path for path in sensors if not labels[path].startswith("Core ")] or sensors
