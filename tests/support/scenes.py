"""Small made-up clusters whose readings a test sets by hand."""

import numpy as np

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.records import Event
from rackwatch.core.settings.base import parse
from rackwatch.core.settings.site import Site
from rackwatch.models.registry import check_rules
from rackwatch.traces.replay import replay_items

START_MS = 1_750_000_000_000

HEALTHY = {
    "gpu": {
        "temperature_c": (60, 1),
        "power_w": (650, 5),
        "utilization_pct": (100, 0),
        "clock_event_reasons": (4, 0),
        "ecc_uncorrected_total": (0, 0),
        "row_remap_failed": (0, 0),
        "nvlink_errors_total": (7, 0),
        "pcie_replays_total": (3, 0),
    },
    "loop": {
        "flow_lpm": (80, 0.5),
        "supply_temperature_c": (23, 0.1),
        "return_temperature_c": (40, 0.1),
        "pressure_drop_kpa": (110, 1),
        "leak": (0, 0),
    },
}


class Scene:
    """`racks` racks on one CDU, each with `nodes` nodes of four GPUs, all healthy at first."""

    def __init__(self, racks=1, nodes=4, seconds=600, interval_s=1.0, **settings):
        self.seconds = np.arange(0, seconds, interval_s)
        self.events = []
        self._rng = np.random.default_rng(7)
        self._series = {}
        self.settings = {"racks": [], **settings}
        for rack in range(1, racks + 1):
            names = [f"n{(rack - 1) * nodes + i}" for i in range(1, nodes + 1)]
            self.settings["racks"].append(
                {"name": f"r{rack}", "profile": "gb200-nvl72", "nodes": names, "cdu": "cdu1"}
            )
            self.add("loop", f"r{rack}")
            for device in (f"{name}/gpu{i}" for name in names for i in range(4)):
                self.add("gpu", device)

    def add(self, kind, device, **levels):
        chosen = {name: (level, 0) for name, level in levels.items()} or HEALTHY[kind]
        self._series[kind, device] = {
            name: np.round(self._rng.normal(level, noise, len(self.seconds)), 2)
            for name, (level, noise) in chosen.items()
        }

    def set(self, prefix, start=0, end=np.inf, **values):
        """Sets readings of the devices whose names start so. A function is given the seconds."""
        during = (self.seconds >= start) & (self.seconds < end)
        matched = [s for (_, device), s in self._series.items() if device.startswith(prefix)]
        assert matched
        for series in matched:
            for name, value in values.items():
                column = series.setdefault(name, np.full(len(self.seconds), np.nan))
                column[during] = value(self.seconds[during]) if callable(value) else value
        return self

    def mute(self, prefix, start, end=np.inf):
        during = (self.seconds >= start) & (self.seconds < end)
        for (_, device), series in self._series.items():
            if device.startswith(prefix):
                for column in series.values():
                    column[during] = np.nan
        return self

    def event(self, second, device, code, **details):
        self.events.append(Event(START_MS + int(second * 1000), device, code, "text", details))
        return self

    def blocks(self):
        time_ms = START_MS + np.round(self.seconds * 1000).astype(np.int64)
        for (kind, device), series in self._series.items():
            values = np.column_stack(list(series.values()))
            if np.isnan(values).all():
                continue
            index = np.zeros(len(time_ms), np.int64)
            yield Block(Schema("test", kind, tuple(series)), (device,), index, time_ms, values)

    @property
    def site(self):
        return check_rules(parse(Site, self.settings), "test")

    def replay(self):
        return replay_items([*self.blocks(), *self.events], self.site)


def found(report):
    return [(each.kind, each.target, each.severity) for each in report.incidents]


def targets(report, action_type):
    return [action.target for action in report.actions if action.type == action_type]


def second(time_ms):
    return (time_ms - START_MS) / 1000
