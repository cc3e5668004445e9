"""What follows from node_exporter's raw figures: use of CPU and memory, uptime, and boots."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rackwatch.collectors.formats.counts import rows_by_device
from rackwatch.core.arrays import Floats
from rackwatch.core.blocks import Block
from rackwatch.core.records import Event, Item

BOOT_METRICS = ("boot_time_s", "clock_s")

_SLACK_S = 60  # Less than any server takes to reboot, and more than a clock's daily drift.


class HostFigures:
    """A follower of hosts' blocks, which adds the figures that the agent would have sent."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], Floats] = {}  # By topic and host.

    def items(self, block: Block) -> Iterator[Item]:
        """Each host's rows must be in time order."""
        given = block.schema.columns

        def read(metric: str) -> Floats:
            return (
                block.values[:, given[metric]] if metric in given else np.full(len(block), np.nan)
            )

        figures = {"memory_used_mib": read("memory_total_mib") - read("memory_available_mib")}
        ticks = np.column_stack([read("cpu_s_total"), read("cpu_idle_s_total")])
        total_s, idle_s = (ticks - self._before("cpu", block, ticks)).T
        total_s = np.where((total_s > 0) & (idle_s >= 0), total_s, np.nan)
        figures["cpu_utilization_pct"] = np.clip(100 * (1 - idle_s / total_s), 0, 100)

        # A step of the host's clock moves its boot time, and leaves its uptime as it was.
        time_s, boot_s, clock_s = block.time_ms / 1000, *map(read, BOOT_METRICS)
        uptime_s = np.where(np.isnan(clock_s), time_s, clock_s) - boot_s
        figures["uptime_s"] = np.where(uptime_s >= 0, uptime_s, np.nan)
        now = np.column_stack([time_s, boot_s, uptime_s])
        gap_s, moved_s, aged_s = (now - self._before("boot", block, now)).T
        since_last_reading = (uptime_s > -_SLACK_S) & (uptime_s < gap_s + _SLACK_S)
        only_stepped = (aged_s >= 0) & (aged_s < _SLACK_S)
        for row in np.flatnonzero((abs(moved_s) > _SLACK_S) & since_last_reading & ~only_stepped):
            # It is after the last reading of the old boot, whatever the clocks say.
            ago_s = np.clip(uptime_s[row], 0, max(0, gap_s[row] - 0.001))
            host = block.devices[block.device_index[row]]
            boot_ms = int(block.time_ms[row]) - round(1000 * ago_s)
            yield Event(boot_ms, host, "node.boot", "node_exporter gives a new boot time")

        new = {m: v for m, v in figures.items() if m not in given and not np.isnan(v).all()}
        schema = replace(block.schema, metrics=(*block.schema.metrics, *new))
        yield replace(block, schema=schema, values=np.column_stack([block.values, *new.values()]))

    def _before(self, topic: str, block: Block, readings: Floats) -> Floats:
        """For each row that has all its readings, its host's last such row."""
        before = np.full(readings.shape, np.nan)
        for own in rows_by_device(block.device_index, np.isfinite(readings.sum(axis=1))):
            key = topic, block.devices[block.device_index[own[0]]]
            before[own[0]], before[own[1:]] = self._last.get(key, np.nan), readings[own[:-1]]
            self._last[key] = readings[own[-1]].copy()
        return before
